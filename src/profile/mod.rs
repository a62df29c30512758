//! What an engine did over a stretch of time, taken from the change in its own metrics.
//!
//! ```text
//! Page -> Reading -> Recorder -> Tally -> Profile <-> a file;  two Profiles -> a Comparison
//! ```
//!
//! Only `file` does I/O, and nothing here reads a clock.

mod figures;
mod file;
mod inventory;
mod reading;
mod record;
mod recorder;
mod summary;
mod tally;
#[cfg(test)]
mod tests;
mod verdict;

pub use figures::{Change, FIGURES, Unit};
pub use file::Destination;
pub use inventory::{Entry, Inventory};
pub use reading::{Reader, Reading};
pub use record::{Estimate, Job, Profile, Timing};
pub use recorder::{Recorder, Sample};
pub use verdict::{Comparison, Verdict};
