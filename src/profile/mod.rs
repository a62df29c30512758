//! What an engine did over a stretch of time, taken from the change in its own metrics.

mod file;
mod record;

pub use record::{Estimate, Job, Profile, Timing};
