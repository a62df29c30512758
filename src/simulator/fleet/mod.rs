//! Several models, each with its own load, under one GPUBudget.
//!
//! ```text
//! manifests -> Roster + loads -> Models -> lockstep(members <-> the controller's Ledger) -> Report
//! ```

mod lockstep;
mod member;
mod report;
mod roster;
#[cfg(test)]
mod tests;

use anyhow::Result;

pub(super) use self::lockstep::{Outcome, replay, replay_until};
pub use self::report::Report;
pub use self::roster::Roster;
use super::autoscaler::Design;
use super::demand::Demand;
use super::{Setup, Workload};
use crate::core::Claim;

/// A model starts as if it had been running: with this many times the replicas...
const OPENING_HEADROOM: f64 = 2.0;
/// ...that its first seconds keep busy. Peak-sized fleets would not fit a shared pool together.
const OPENING_SECONDS: f64 = 600.0;

/// One model's traffic.
pub struct Load {
    pub workload: Workload,
    /// When its first request comes, on the clock that all models share.
    pub begins: f64,
}

impl Load {
    /// A curve may open with silence, which must not move its peaks against the others'.
    pub fn of_curve(workload: Workload, curve_start: f64) -> Self {
        Self { begins: (workload.origin - curve_start).max(0.0), workload }
    }

    pub fn ends(&self) -> f64 {
        self.begins + self.workload.seconds()
    }

    /// The replicas to have ready at first.
    pub(super) fn opening(&self, setup: &Setup) -> Result<u32> {
        let Demand { replicas, slot_seconds, .. } = Demand::of(&self.workload, setup)?;
        let seconds = OPENING_SECONDS.min(self.ends());
        let slots = ((seconds - self.begins) / slot_seconds).ceil() as usize;
        let busy = replicas.iter().take(slots).sum::<f64>() * slot_seconds / seconds;
        Ok(((OPENING_HEADROOM * busy).ceil() as u32).max(1))
    }
}

pub struct Model {
    pub(super) name: String,
    pub(super) design: Design,
    pub(super) setup: Setup,
    pub(super) load: Load,
    /// The replicas that are ready at first, as far as its bounds and the budget allow.
    pub(super) initial: u32,
    /// Its priority, guarantee and GPUs a replica; `min` is the most that its minimum may claim.
    pub(super) standing: Claim,
}
