//! One pool's step: from what was read of one workload to the size that it should have.
//!
//! ```text
//! readings -> screen -> evidence -> strategy -> holds -> cooldowns -> rate limits -> fallback -> bounds -> pin
//! ```

mod brakes;
mod evidence;
mod screen;
mod step;

pub use evidence::{Evidence, PodCounts, SignalLoad};
pub(super) use step::{State, step};
