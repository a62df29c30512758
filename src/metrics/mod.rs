//! From an engine's page to one value: no I/O, no clock.
//!
//! ```text
//! Table + Query -> Plan -> Wanted -> Scanner(bytes) -> Page -> Snapshot -> Meter -> a value or an Absence
//! ```

mod absence;
mod histogram;
mod line;
mod meter;
pub mod orca;
mod page;
mod plan;
mod table;
#[cfg(test)]
mod tests;

pub use absence::Absence;
pub use histogram::{Histogram, Statistic};
pub use meter::Meter;
pub use page::{Page, PageError, Scanner, Wanted};
pub use plan::{Candidate, Found, Plan, Query, Snapshot};
pub use table::{Aggregation, Kind, Labels, Table};
