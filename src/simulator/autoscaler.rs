//! The controller's part in a replay: sample the pods of each pool, and ask the core for its plan.

use std::time::Duration;

use jiff::Timestamp;

use super::MAX_REPLICAS;
use super::cluster::Cluster;
use super::design::{Design, Source};
use super::gauge::Gauge;
use super::pod::Latency;
use super::replay::Scaler;
use crate::api::status::SloStatus;
use crate::core::{
    self, BudgetInput, Checkpoint, Lifecycle, ModelState, NameHash, Observation, OscillationDetector, Phase,
    Policy, PoolGpus, PoolInput, PoolPlan, Progress, Snapshot, Supply, Zero, plan,
};

/// A model with `N` pools.
pub struct Autoscaler<'a, const N: usize = 1> {
    pub pools: [PoolSampler<'a>; N],
    state: ModelState,
    /// The last round's, for each pool.
    plans: Vec<PoolPlan>,
}

pub struct PoolSampler<'a> {
    pub design: &'a Design,
    /// The replicas that are ready when the load begins.
    pub initial: u32,
    /// What a budget would count.
    pub gpus: PoolGpus,
    name: String,
    policy: Policy,
    gauges: Vec<Gauge>,
    snapshot: Snapshot,
    /// The requests that had been submitted at the last round.
    arrivals: u64,
    oscillations: OscillationDetector,
    /// The first time that the controller would have reported `Oscillating`, its message.
    oscillation: Option<String>,
}

impl<'a> PoolSampler<'a> {
    pub(super) fn new(name: String, design: &'a Design, initial: u32) -> Self {
        let (policy, gauges) = design.wiring();
        Self {
            design,
            initial: initial.min(design.limits.max).max(design.limits.min).min(MAX_REPLICAS),
            gpus: PoolGpus::default(),
            name,
            policy,
            gauges,
            snapshot: Snapshot::default(),
            arrivals: 0,
            oscillations: OscillationDetector::default(),
            oscillation: None,
        }
    }

    /// The histograms that it reads.
    pub fn latencies(&self) -> Vec<Latency> {
        self.gauges.iter().filter_map(Gauge::latency).collect()
    }

    pub(super) fn sample(&mut self, now: Duration, cluster: &Cluster) {
        let (snapshot, ready, setup) = (&mut self.snapshot, cluster.ready(), cluster.setup);
        snapshot.now = now;
        snapshot.date = self.design.start.checked_add(snapshot.now).unwrap_or(Timestamp::MAX);
        snapshot.interval = Duration::from_secs_f64(setup.interval_seconds);
        snapshot.workload.replicas = cluster.replicas();
        snapshot.workload.startup = Some(Duration::from_secs_f64(setup.startup_seconds));
        self.oscillations.record(snapshot.now, cluster.replicas());
        if self.oscillation.is_none() {
            self.oscillation = self.oscillations.diagnosis(&self.policy, snapshot.workload.startup);
        }
        // Pods become ready in the order of their ids.
        let starting = (cluster.next_id()..).map(|id| (id, false));
        let pods = ready.iter().map(|pod| (pod.id, true)).chain(starting).take(cluster.replicas() as usize);
        // Simulated engines never freeze, and the plan asks only whether any of them is working.
        let has_arrivals = std::mem::replace(&mut self.arrivals, cluster.arrivals()) < self.arrivals;
        let is_working = has_arrivals || ready.iter().any(|pod| pod.in_flight() > 0);
        let is_read = self.design.objective.is_some()
            || self.design.sources.iter().any(|source| !source.is_proxy() && source.aggregate.is_none());
        let progress = match (is_read, is_working) {
            (false, _) => Progress::Unknown,
            (true, false) => Progress::Idle,
            (true, true) => Progress::Working,
        };
        snapshot.pods.clear();
        // The pods of two variants must not share an id.
        let first_id = NameHash::of(&self.name).0 << 32;
        snapshot.pods.extend(pods.enumerate().map(|(replica, (id, ready))| core::Pod {
            id: first_id + id,
            replica,
            ready,
            been_ready: ready,
            lifecycle: Lifecycle::Normal,
            progress: if ready { progress } else { Progress::Unknown },
        }));
        snapshot.readings.clear();
        snapshot.readings.extend(self.gauges.iter_mut().map(|gauge| gauge.read(snapshot.now, cluster)));
    }

    /// For a pool that has been told to run more `replicas` than its cluster could place.
    pub(super) fn set_supply(&mut self, replicas: u32, supply: Supply) {
        (self.snapshot.workload.replicas, self.snapshot.workload.supply) = (replicas, supply);
    }

    pub(super) fn input(&self) -> PoolInput<'_> {
        let seen = Observation::Read { policy: &self.policy, snapshot: &self.snapshot, gpus: self.gpus };
        PoolInput { name: &self.name, phase: self.design.phase, seen }
    }
}

impl<'a> Autoscaler<'a> {
    pub fn new(design: &'a Design, initial: u32) -> Self {
        Self::of_pools([design], [initial])
    }
}

impl<'a, const N: usize> Autoscaler<'a, N> {
    pub fn of_pools(designs: [&'a Design; N], initial: [u32; N]) -> Self {
        let pools =
            std::array::from_fn(|place| PoolSampler::new(place.to_string(), designs[place], initial[place]));
        Self { pools, state: ModelState::default(), plans: Vec::new() }
    }

    /// For a model that a budget has left with no replica from the start.
    pub(super) fn start_preempted(&mut self) {
        let checkpoint =
            Checkpoint { zero: Some(Zero { preempted: true, ..Zero::default() }), ..Checkpoint::default() };
        self.state = ModelState::resume(self.pools.iter().map(|pool| (&pool.name, checkpoint.clone())));
    }

    /// The replicas to set in each pool.
    pub(super) fn round(&mut self, seconds: f64, clusters: [&Cluster; N], budget: BudgetInput) -> [u32; N] {
        let now = Duration::from_secs_f64(seconds);
        self.pools.iter_mut().zip(clusters).for_each(|(pool, cluster)| pool.sample(now, cluster));
        self.plans = plan(&mut self.state, &self.pools.each_ref().map(PoolSampler::input), now, budget);
        std::array::from_fn(|place| {
            let proposal = self.plans[place].proposal.as_ref();
            proposal.map_or(clusters[place].replicas(), |proposal| proposal.desired.min(MAX_REPLICAS))
        })
    }

    /// Whether a budget gave the last round less than it would have set.
    pub(super) fn is_held_back(&self) -> bool {
        self.plans.iter().flat_map(|plan| plan.share).any(|share| share.is_held_back())
    }

    /// The replicas that its first pool is going to keep.
    pub(super) fn lasting(&self) -> Option<u32> {
        Some(self.plans.first()?.proposal.as_ref()?.lasting())
    }

    /// What a strategy with an objective last worked out, for the pool that requests reach last.
    pub fn slo_status(&self) -> Option<SloStatus> {
        let sizing = self.plans.last()?.proposal.as_ref()?.slo_sizing()?;
        Some(SloStatus::of(sizing, &self.pools.last()?.policy))
    }

    /// The message of `Oscillating`, if the controller would ever have reported it.
    pub fn oscillation(&self) -> Option<String> {
        self.pools.iter().rev().find_map(|pool| pool.oscillation.clone())
    }
}

impl Scaler for Autoscaler<'_> {
    fn initial(&self) -> u32 {
        self.pools[0].initial
    }

    fn decide(&mut self, seconds: f64, cluster: &Cluster) -> u32 {
        self.round(seconds, [cluster], BudgetInput::NoBudget)[0]
    }

    fn latencies(&self) -> Vec<Latency> {
        self.pools[0].latencies()
    }

    fn removes_idlest_first(&self) -> bool {
        self.pools[0].design.idlest_first
    }

    fn has_proxy(&self) -> bool {
        self.pools[0].design.sources.iter().any(Source::is_proxy)
    }

    fn phase(&self) -> Phase {
        self.pools[0].design.phase
    }
}
