//! What `check` and `explain` find out. Nothing here prints.

pub mod check;
pub mod convert;
pub mod explain;
mod look;

pub use look::SourceLook;
