//! The decision core: readings in, a [`Decision`] with its reasons out.
//!
//! Nothing here reads a clock, a socket or a Kubernetes type. Time is a [`Duration`] since any
//! origin that the caller likes, so the controller, the simulator and the tests run the same code.
//!
//! ```text
//! each source:  reading -> window -> strategy -> Advice
//! together:     largest advice -> cooldowns -> rate limits -> bounds -> Decision
//! ```
//!
//! [`Duration`]: std::time::Duration

mod apa;
mod decider;
mod decision;
mod hpa;
mod input;
mod kpa;
mod limits;
mod settings;
pub mod slo;
#[cfg(test)]
mod tests;
mod window;

pub use decider::Decider;
pub use decision::{Advice, Decision, Rule, Step, Working};
pub use input::{Bounds, Fleet, Input, PodTally, Reading, Signal};
pub use settings::{Change, Direction, RatePolicy, Select, Settings, Strategy};

/// Absorbs binary rounding: 0.9 / 0.3 is a hair above 3, and must not buy a fourth replica.
const EPSILON: f64 = 1e-9;

/// Rounds a number of replicas up. The cast saturates, so no reading can overflow it.
pub(crate) fn ceil(replicas: f64) -> u32 {
    (replicas - EPSILON).ceil() as u32
}

/// Rounds a number of replicas down.
pub(crate) fn floor(replicas: f64) -> u32 {
    (replicas + EPSILON).floor() as u32
}
