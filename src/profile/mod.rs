//! What an engine did over a stretch of time, taken from the change in its own metrics.
//!
//! ```text
//! Page -> Reading -> Recorder -> RunTotals -> Profile <-> a file;  two Profiles -> a Comparison
//! ```
//!
//! `servers`, `sampler`, `job` and `file` do the I/O; the rest is pure.

mod comparison;
mod figures;
mod file;
mod inventory;
mod job;
mod reading;
mod record;
mod recorder;
mod sampler;
mod servers;
mod summary;
#[cfg(test)]
mod tests;
mod totals;

pub use comparison::{Comparison, Conclusion};
pub use figures::{Change, FIGURES, Unit};
pub use file::Destination;
pub use inventory::{Entry, Inventory};
pub use job::RunningJob;
use reading::{Reader, Reading};
pub use record::{Estimate, Job, Profile, Timing};
use recorder::{Recorder, Sample};
pub use sampler::Sampler;
pub use servers::{Locator, ScrapeOptions, Servers};
