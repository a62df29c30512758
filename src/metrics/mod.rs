//! From an engine's page to one value: no I/O, no clock.
//!
//! ```text
//! Table + Query -> Lookup -> Wanted -> Scanner(bytes) -> Page -> Figures -> Meter -> a value or an Absence
//! ```

mod absence;
mod histogram;
mod line;
mod lookup;
mod meter;
pub mod orca;
mod page;
mod progress;
mod table;
#[cfg(test)]
mod tests;

pub use absence::Absence;
pub use histogram::{Histogram, Statistic};
pub use lookup::{Candidate, Figures, Found, Lookup, Query};
pub use meter::{Measure, Meter};
pub use page::{Page, PageError, Scanner, Wanted};
pub use progress::{ProgressMeter, ProgressSeries};
pub use table::{Aggregation, Kind, Labels, Table};
