//! What a round found of a whole model, as conditions.

use super::condition::ConditionState;
use super::pool::PoolReport;
use crate::api::status::{Decision, Gpus, Membership};
use crate::api::{Findings, joined};

#[derive(Debug)]
pub struct ModelReport {
    valid: ConditionState,
    /// The main one comes first.
    pub pools: Vec<PoolReport>,
    pub budget: Option<BudgetReport>,
}

#[derive(Debug)]
pub struct BudgetReport {
    /// Nothing if the budget cannot be read and is not known.
    pub membership: Option<Membership>,
    pub condition: ConditionState,
}

impl ModelReport {
    pub fn new(findings: &Findings, pools: Vec<PoolReport>) -> Self {
        let valid = match (findings.errors.is_empty(), findings.warnings.is_empty()) {
            (false, _) => ConditionState::no("InvalidSpec", joined(&findings.errors)),
            (true, false) => ConditionState::yes("ValidWithWarnings", joined(&findings.warnings)),
            (true, true) => ConditionState::yes("Valid", "the spec is valid"),
        };
        Self { valid, pools, budget: None }
    }

    pub fn main(&self) -> &PoolReport {
        &self.pools[0]
    }

    /// Of all the pools whose pods could be counted, if the main one's could.
    pub fn gpus(&self) -> Option<Gpus> {
        let add = |sum: Gpus, pool: Gpus| Gpus {
            held: sum.held.saturating_add(pool.held),
            ordered: sum.ordered.saturating_add(pool.ordered),
            ..sum
        };
        Some(self.pools[1..].iter().filter_map(|pool| pool.gpus).fold(self.main().gpus?, add))
    }

    /// The condition of the first pool in which it `deserves_a_look`, else that of the main pool.
    fn most_notable(
        &self,
        of: impl Fn(&PoolReport) -> ConditionState,
        deserves_a_look: impl Fn(&ConditionState) -> bool,
    ) -> ConditionState {
        let found = self.pools.iter().map(|pool| (pool, of(pool))).find(|(_, state)| deserves_a_look(state));
        match found {
            Some((pool, state)) => ConditionState { message: pool.labelled(&state.message), ..state },
            None => of(self.main()),
        }
    }

    pub fn conditions(&self) -> impl Iterator<Item = (&'static str, ConditionState)> {
        let has_failed = |state: &ConditionState| state.holds == Some(false);
        let worst =
            |of: fn(&PoolReport) -> &ConditionState| self.most_notable(|pool| of(pool).clone(), has_failed);
        let mut valid = self.valid.clone();
        if let Some(warning) = self.main().warning {
            let earlier =
                if valid.reason == "Valid" { String::new() } else { format!("{}; ", valid.message) };
            valid = ConditionState::yes("ValidWithWarnings", earlier + warning);
        }
        self.main().notes.iter().for_each(|note| valid.message.extend(["; ", note]));
        let (able, active) = (worst(|pool| &pool.able), worst(|pool| &pool.active));
        let (sole_writer, capacity) = (worst(|pool| &pool.sole_writer), worst(|pool| &pool.capacity));
        let (healthy, steady) = (worst(|pool| &pool.healthy), worst(|pool| &pool.steady));
        let limited = self.most_notable(PoolReport::limited, |limited| {
            limited.holds == Some(true) && limited.reason != "TooFewReplicas"
        });
        let budget = self.budget.as_ref().map(|budget| budget.condition.clone());

        // Ready is False with the first thing that stops scaling. Otherwise it has the arithmetic, and for
        // a reason whatever most deserves a look, because `kubectl get` shows that.
        let outage = self.pools.iter().find_map(PoolReport::outage).map(|_| &healthy);
        let stopped =
            [&valid, &able].into_iter().chain(outage).chain([&active]).find(|state| has_failed(state));
        let ready = stopped.cloned().unwrap_or_else(|| {
            let failed = [&healthy, &capacity, &sole_writer, &steady]
                .into_iter()
                .chain(&budget)
                .find(|one| has_failed(one));
            let is_short =
                matches!(limited.reason, "TooManyReplicas" | "BudgetExhausted" | "ObjectiveUnattainable");
            ConditionState::yes(
                failed.or(is_short.then_some(&limited)).map_or("Active", |state| state.reason),
                self.main().decision.as_ref().map(Decision::to_string).unwrap_or_default(),
            )
        });
        [
            ("ValidSpec", valid),
            ("AbleToScale", able),
            ("ScalingActive", active),
            ("ScalingLimited", limited),
            ("SoleWriter", sole_writer),
            ("CapacityAvailable", capacity),
            ("PodsHealthy", healthy),
            ("Steady", steady),
            ("Ready", ready),
        ]
        .into_iter()
        .chain(budget.map(|budget| ("GPUBudget", budget)))
        .chain(self.main().drains.clone().map(|drains| ("DrainsSafely", drains)))
    }
}
