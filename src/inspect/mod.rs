//! What the commands on autoscalers find out, and do. Nothing here prints.

mod budgets;
pub mod check;
pub mod convert;
pub mod explain;
pub mod hold;
pub mod init;
pub mod list;
mod look;
mod neighbours;
mod objects;
mod platforms;
pub mod report;
mod rivals;
mod schedules;
mod services;
pub mod status;

pub use look::SourceLook;
pub use objects::Objects;
