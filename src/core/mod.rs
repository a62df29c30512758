//! The decisions: what was seen of a model's pools goes in, and a [`Proposal`] for each comes out.
//!
//! Nothing here reads a clock, a socket or a Kubernetes type, so the controller, the shadow, `check`,
//! the simulator and the tests all call the same [`plan`].

mod budget;
mod checkpoint;
mod decision;
mod market;
mod mix;
mod model;
mod nodes;
mod oscillation;
mod phase;
mod policy;
mod pool;
mod schedule;
mod settings;
mod snapshot;
mod strategy;
pub mod usage;
mod window;

pub use budget::{
    Allotment, Budget, Claim, Control, Grant, Ledger, MemberEntry, MemberId, Obstacle, OnNodes, PoolGpus,
    PoolSize, Surge, allocate, allocate_on, budget_for,
};
pub use checkpoint::{Checkpoint, Holding, MixMemory, MixedPoolMemory, Zero};
pub use decision::{
    Basis, LearntPool, MixPlan, MixedPool, Proposal, Reason, SloArithmetic, SloSizing, Step, TargetSizing,
    Way, Why,
};
pub use market::{Market, Offer};
pub use model::{BudgetInput, Enrolment, MAIN_POOL, ModelState, Observation, PoolInput, PoolPlan, plan};
pub use nodes::{
    BoundPod, BoundReplica, Constraints, GpuNode, Inventory, Labels, NameHash, Node, NodeUsage, Operator,
    PodShape, PoolLayout, Requirement, ShrinkingPool, Taint, Toleration, removal_order,
};
pub use oscillation::OscillationDetector;
pub use phase::Phase;
pub use policy::{Bounds, Fallback, Hold, Limits, Objective, Pin, Policy, Purchase, Signal, TargetValue};
pub use pool::{Evidence, Health, LOST_AFTER, PodCounts, STALLED_AFTER, STEP_SHARE, SignalLoad};
pub use schedule::Schedule;
pub use settings::{Change, Direction, RatePolicy, Select, Settings};
pub use snapshot::{
    Gap, Lifecycle, Partner, Pod, Progress, Reading, Readings, Revision, Sample, Snapshot, Supply, Tail,
    WorkloadSnapshot,
};
#[cfg(test)]
pub use strategy::Use;
pub use strategy::{Need, StrategyKind};

/// How long a pod is taken to need to start, until one has shown it.
const USUAL_STARTUP: std::time::Duration = std::time::Duration::from_secs(120);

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
