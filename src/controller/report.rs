//! What a round found of a whole model, as conditions.

use super::condition::ConditionState;
use super::pool::PoolReport;
use crate::api::status::{Decision, Gpus, Membership, MixStatus};
use crate::api::{Findings, joined};
use crate::cluster::Fleet;
use crate::core::MAIN_POOL;
use crate::core::usage::ScalingMode;

#[derive(Debug)]
pub struct ModelReport {
    valid: ConditionState,
    /// The main one comes first.
    pub pools: Vec<PoolReport>,
    pub budget: Option<BudgetReport>,
    pub is_shadow: bool,
}

#[derive(Debug)]
pub struct BudgetReport {
    /// Nothing if the budget cannot be read and is not known.
    pub membership: Option<Membership>,
    pub condition: ConditionState,
    /// Of one GPU, for an hour.
    pub gpu_price: Option<f64>,
}

impl ModelReport {
    pub fn new(findings: &Findings, pools: Vec<PoolReport>, is_shadow: bool) -> Self {
        let valid = match (findings.errors.is_empty(), findings.warnings.is_empty()) {
            (false, _) => ConditionState::no("InvalidSpec", joined(&findings.errors)),
            (true, false) => ConditionState::yes("ValidWithWarnings", joined(&findings.warnings)),
            (true, true) => ConditionState::yes("Valid", "the spec is valid"),
        };
        Self { valid, pools, budget: None, is_shadow }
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

    /// Whether a pool is meant to serve, and has no pod that can.
    pub fn is_down(&self) -> bool {
        let is_refused = |pool: &PoolReport| {
            pool.capacity.holds == Some(false) && pool.fleet.is_some_and(|fleet| fleet.ready == 0)
        };
        self.pools
            .iter()
            .any(|pool| !self.is_stood_in_for(pool) && (pool.outage().is_some() || is_refused(pool)))
    }

    /// Whether the pool has the size that was decided from its load. A start is a part of that.
    fn follows_its_load(&self, pool: &PoolReport) -> bool {
        let is_starting = ["WaitingForSamples", "NoReadyPods"].contains(&pool.active.reason);
        let is_deciding = pool.active.holds == Some(true)
            || is_starting
            || (self.is_stood_in_for(pool) && pool.active.reason != "Paused");
        let has_room = pool.capacity.holds != Some(false)
            || self.is_shadow
            || pool.mix.as_ref().is_some_and(|mix| mix.is_made_up_for);
        pool.able.holds == Some(true)
            && is_deciding
            && has_room
            && pool.shortage.is_none()
            && pool.sole_writer.holds != Some(false)
    }

    /// Who sets the replicas in this round.
    pub fn mode(&self) -> ScalingMode {
        let is_in_charge = !self.is_down() && self.pools.iter().all(|pool| self.follows_its_load(pool));
        let decisions = self.pools.iter().map(|pool| pool.decision.as_ref().zip(pool.gpus));
        match decisions.collect::<Option<Vec<_>>>().filter(|_| is_in_charge) {
            None => ScalingMode::Held,
            Some(pools) if self.is_shadow => {
                let gpus = |(decision, gpus): &(&Decision, Gpus)| {
                    f64::from(decision.desired) * f64::from(gpus.per_replica)
                };
                ScalingMode::Shadow { proposed_gpus: pools.iter().map(gpus).sum() }
            }
            Some(_) => ScalingMode::Scaling,
        }
    }

    /// With the replicas that were really set.
    pub fn mix(&self) -> Option<MixStatus> {
        let mut mix = self.main().mix.as_ref()?.status.clone();
        for pool in &mut mix.pools {
            let fleet = self.pools.iter().find(|one| one.name == pool.name).and_then(|one| one.fleet);
            pool.replicas = fleet.map_or(pool.replicas, |fleet| fleet.replicas);
            pool.ready = fleet.filter(|_| self.is_shadow).map_or(pool.ready, |fleet| fleet.ready);
        }
        Some(mix)
    }

    /// Whether a pool has no Ready pod, and a variant of it has. It then has nothing to say of the model.
    fn is_stood_in_for(&self, pool: &PoolReport) -> bool {
        let serves =
            |pool: &PoolReport| pool.mix.is_some() && pool.fleet.is_some_and(|fleet| fleet.ready > 0);
        pool.mix.is_some() && !serves(pool) && self.pools.iter().any(serves)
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
        let serving = self.pools.iter().find(|pool| !self.is_stood_in_for(pool)).unwrap_or(self.main());
        let active = self.most_notable(
            |pool| if self.is_stood_in_for(pool) { serving } else { pool }.active.clone(),
            has_failed,
        );
        let able = worst(|pool| &pool.able);
        let (sole_writer, mut capacity) = (worst(|pool| &pool.sole_writer), worst(|pool| &pool.capacity));
        let is_made_up_for = |pool: &PoolReport| {
            !has_failed(&pool.capacity) || pool.mix.as_ref().is_some_and(|mix| mix.is_made_up_for)
        };
        if has_failed(&capacity) && self.pools.iter().all(is_made_up_for) {
            capacity = ConditionState::yes("OtherPoolsHaveRoom", capacity.message);
        }
        let (healthy, steady) = (worst(|pool| &pool.healthy), worst(|pool| &pool.steady));
        let limited = self.most_notable(PoolReport::limited, |limited| {
            limited.holds == Some(true) && limited.reason != "TooFewReplicas"
        });
        let mix = self.mix();
        let wasted = mix
            .as_ref()
            .and_then(|mix| mix.balancer.as_ref())
            .map(|why| ConditionState::no("EvenBalancer", why));
        let budget = self.budget.as_ref().map(|budget| budget.condition.clone());

        // Ready is False with the first thing that stops scaling. Otherwise it has the arithmetic, and for
        // a reason whatever most deserves a look, because `kubectl get` shows that.
        let outage = self
            .pools
            .iter()
            .filter(|pool| !self.is_stood_in_for(pool))
            .find_map(PoolReport::outage)
            .map(|_| &healthy);
        let stopped =
            [&valid, &able].into_iter().chain(outage).chain([&active]).find(|state| has_failed(state));
        let ready = stopped.cloned().unwrap_or_else(|| {
            let failed = [&healthy, &capacity, &sole_writer, &steady]
                .into_iter()
                .chain(&budget)
                .chain(&wasted)
                .find(|one| has_failed(one));
            let is_short =
                matches!(limited.reason, "TooManyReplicas" | "BudgetExhausted" | "ObjectiveUnattainable");
            let arithmetic = self.main().decision.as_ref().map(Decision::to_string).unwrap_or_default()
                + &mix.map(|mix| format!("; {} in all", mix.replicas())).unwrap_or_default();
            match self.main().decision.as_ref().zip(self.main().fleet).filter(|_| self.is_shadow) {
                Some((Decision { desired, .. }, Fleet { replicas, .. })) => ConditionState::yes(
                    "Shadow",
                    format!("would run {desired} where there are {replicas}: {arithmetic}"),
                ),
                None => ConditionState::yes(
                    failed.or(is_short.then_some(&limited)).map_or("Active", |state| state.reason),
                    arithmetic,
                ),
            }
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
        .chain(wasted.map(|wasted| ("Balanced", wasted)))
        .chain(
            self.pools
                .iter()
                .filter(|pool| pool.name == MAIN_POOL || pool.mix.is_some())
                .filter_map(|pool| pool.drains.clone())
                .min_by_key(|drains| drains.holds != Some(false))
                .map(|drains| ("DrainsSafely", drains)),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_size_that_the_autoscaler_chose_from_the_load_counts_as_scaling() {
        type Fault = fn(&mut PoolReport) -> &mut ConditionState;
        let stored: serde_json::Value =
            serde_json::from_str(include_str!("../../tests/fixtures/stored-0.1.0.json")).unwrap();
        let faults: [(Fault, _, _, _, _); 9] = [
            (|pool| &mut pool.steady, "Oscillating", 8, ScalingMode::Scaling, false),
            (|pool| &mut pool.active, "NoReadyPods", 0, ScalingMode::Scaling, false),
            (|pool| &mut pool.active, "Paused", 8, ScalingMode::Held, false),
            (|pool| &mut pool.active, "MetricNotFound", 8, ScalingMode::Held, false),
            (|pool| &mut pool.sole_writer, "HorizontalPodAutoscaler", 8, ScalingMode::Held, false),
            (|pool| &mut pool.capacity, "Unschedulable", 2, ScalingMode::Held, false),
            (|pool| &mut pool.capacity, "Unschedulable", 0, ScalingMode::Held, true),
            (|pool| &mut pool.healthy, "PodsFailing", 7, ScalingMode::Scaling, false),
            (|pool| &mut pool.healthy, "PodsFailing", 0, ScalingMode::Held, true),
        ];
        for (condition, reason, ready, mode, is_down) in faults {
            let mut pool = PoolReport {
                able: ConditionState::yes("", ""),
                active: ConditionState::yes("", ""),
                fleet: Some(Fleet { replicas: 8, ready, created: 8 }),
                gpus: Some(Gpus { held: ready, ordered: 8, per_replica: 1 }),
                decision: crate::api::status::Status::of(&stored["slo"]).decision,
                ..PoolReport::default()
            };
            *condition(&mut pool) = ConditionState::no(reason, "");
            let report = ModelReport::new(&Findings::default(), vec![pool], false);
            assert_eq!((report.mode(), report.is_down()), (mode, is_down), "{reason} {ready}");
        }
    }
}
