//! A load as sums, and its flow through a fleet.

use super::fleet::{Flow, FluidFleet, Served};
use crate::simulator::Setup;
use crate::simulator::engine::Request;
use crate::simulator::replay::Score;

/// Shorter slots would show nothing more, since the engines' batches take up shorter bursts.
pub const SLOT_SECONDS: f64 = 2.0;
pub const SLOTS_A_ROUND: usize = 5;

/// A load, as what arrives in each slot of time.
pub struct FluidLoad {
    slots: Vec<Flow>,
    /// The share of requests that an idle replica would serve within the objective.
    pub attainable: f64,
}

impl FluidLoad {
    pub fn lasting(seconds: f64) -> Self {
        Self { slots: vec![Flow::default(); (seconds / SLOT_SECONDS) as usize + 1], attainable: 1.0 }
    }

    pub fn add(&mut self, request: &Request) {
        let slot = ((request.at / SLOT_SECONDS) as usize).min(self.slots.len() - 1);
        self.slots[slot] += Flow::of(request);
    }

    /// `decide` gets the time, the fleet, and what that has served since the last round.
    pub(super) fn run(
        &self,
        setup: &Setup,
        initial: u32,
        mut decide: impl FnMut(f64, &FluidFleet, &Served) -> u32,
    ) -> Score {
        let (mut fleet, mut served) = (FluidFleet::new(setup, initial), Served::default());
        let (mut requests, mut late, mut scale_events) = (0.0, 0.0, 0);
        for (round, slots) in self.slots.chunks(SLOTS_A_ROUND).enumerate() {
            let replicas = decide((round * SLOTS_A_ROUND) as f64 * SLOT_SECONDS, &fleet, &served);
            scale_events += u32::from(replicas != fleet.replicas());
            fleet.scale(replicas);
            served = Served::default();
            for arrivals in slots {
                served += fleet.serve(*arrivals, SLOT_SECONDS);
                requests += arrivals.requests;
            }
            late += served.late;
        }
        let attained = self.attainable * (1.0 - late / requests.max(1.0));
        Score { replica_hours: fleet.replica_seconds / 3600.0, attained, scale_events }
    }

    /// For a fleet whose size follows the time alone.
    pub fn score_sizes(&self, setup: &Setup, replicas_at: impl Fn(f64) -> u32) -> Score {
        self.run(setup, replicas_at(0.0), |now, _, _| replicas_at(now))
    }
}
