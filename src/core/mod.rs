//! The round: a [`Snapshot`] in, a [`Proposal`] with its reasons out.
//!
//! Nothing here reads a clock, a socket or a Kubernetes type, so the controller, the shadow, `check`,
//! the simulator and the tests all run the same [`step`].
//!
//! ```text
//! readings -> screen -> evidence -> strategy -> holds -> cooldowns -> rate limits -> fallback -> bounds -> pin
//! ```

mod allocate;
mod checkpoint;
mod decision;
mod ledger;
mod oscillation;
mod phase;
mod policy;
mod pool;
mod schedule;
mod settings;
mod snapshot;
mod strategy;
#[cfg(test)]
mod tests;
mod window;

pub use allocate::{Budget, Claim, Order, allocate};
pub use checkpoint::{Checkpoint, Zero};
pub use decision::{Basis, Forecast, Proposal, Reason, SloSizing, Step, TargetSizing, Way};
pub use ledger::Ledger;
pub use oscillation::OscillationDetector;
pub use phase::Phase;
pub use policy::{Bounds, Fallback, Hold, Limits, Objective, Pin, Policy, Signal, TargetValue};
pub use pool::{Evidence, PodCounts, SignalLoad, State, step};
pub use schedule::Schedule;
pub use settings::{Change, Direction, RatePolicy, Select, Settings};
pub use snapshot::{
    Gap, Partner, Pod, Reading, Readings, Revision, Sample, Snapshot, Tail, WorkloadSnapshot,
};
#[cfg(test)]
pub use strategy::Use;
pub use strategy::{Need, StrategyKind};

/// Absorbs binary rounding: 0.9 / 0.3 is a hair above 3, and must not buy a fourth replica.
const EPSILON: f64 = 1e-9;

/// Rounds a number of replicas up. The cast saturates, so no reading can overflow it.
pub fn ceil(replicas: f64) -> u32 {
    (replicas - EPSILON).ceil() as u32
}

/// Rounds a number of replicas down.
fn floor(replicas: f64) -> u32 {
    (replicas + EPSILON).floor() as u32
}
