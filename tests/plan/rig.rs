//! What a controller does around [`plan`], for a [`World`]: take a snapshot, and carry the answer out.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;

use super::world::{self, CAPACITY, OUTPUT, PROMPT, TARGET, World};
use super::*;

pub const INTERVAL: f64 = 2.0;
/// The place of the queue among the signals of an objective.
pub const QUEUE: usize = 1;

pub struct Rig {
    pub world: World,
    pub policy: Policy,
    pub state: OnePool,
    /// The load is read as one fleet total.
    pub total: bool,
    /// What a scrape of a pod that does not serve comes to.
    pub while_down: Gap,
    /// Pods show their running requests, from which costs are learnt. Otherwise those stay as given.
    pub teaches: bool,
    pub id: &'static str,
    pub generation: i64,
    /// Each pod's last scrape: its time, its requests and the late ones.
    pub scraped: BTreeMap<u64, [f64; 3]>,
}

/// A model with only its main pool, and no budget.
#[derive(Default)]
pub struct OnePool(ModelState);

impl OnePool {
    pub fn resume(checkpoint: Checkpoint) -> Self {
        Self(ModelState::resume([(MAIN_POOL, checkpoint)]))
    }

    pub fn checkpoint(&self) -> Checkpoint {
        self.0.checkpoints().next().unwrap_or_default().1
    }

    pub fn plan(&mut self, policy: &Policy, snapshot: &Snapshot) -> Proposal {
        let seen = Observation::Read { policy, snapshot, gpus: PoolGpus::default() };
        let pools = [PoolInput { name: MAIN_POOL, phase: Phase::Whole, seen }];
        plan(&mut self.0, &pools, snapshot.now, BudgetInput::NoBudget).remove(0).proposal.unwrap()
    }
}

/// What a new process makes of a model, from its stored status.
pub fn restarted(model: &ModelState) -> ModelState {
    let mut status = Status::default();
    status.store(model);
    Status::of(&json!({"status": status})).restore(None)
}

/// A checkpoint that knows the world's costs, and has watched calm days for so long that it keeps no headroom.
pub fn experienced() -> Checkpoint {
    let costs = json!({"secondsPerPromptToken": 1.0 / CAPACITY / PROMPT, "secondsPerGeneratedToken": 0.0});
    let learnt = json!({"costs": costs, "headroom": 1.0, "observedSeconds": 1e6});
    Checkpoint { learnt, ..Checkpoint::default() }
}

impl Rig {
    /// At the strategy's defaults, from 1 to 100 replicas, with pods that start in 30 s.
    pub fn new(strategy: StrategyKind, replicas: u32, load: f64) -> Self {
        let mut policy = Policy::new(strategy, 1, 100);
        // The world has no prefix cache and no cap on its queues.
        policy.signals =
            strategy.needs.iter().take(6).map(|need| Signal::new(need.name, need.usual)).collect();
        if strategy.takes_objective() {
            policy.objective = Some(Objective {
                time_to_first_token: Some(Duration::from_secs(2)),
                time_per_output_token: None,
                share: 0.95,
                phase: Phase::Whole,
            });
        } else {
            policy.signals.push(Signal::new("load", TARGET));
        }
        Self {
            world: World::new(replicas, load, 30.0),
            policy,
            state: OnePool::resume(experienced()),
            total: false,
            while_down: Gap::Refusing,
            teaches: false,
            id: "workload",
            generation: 1,
            scraped: BTreeMap::new(),
        }
    }

    /// As [`Self::new`], with short windows and no cooldown, so that a wrong answer shows at once.
    pub fn quick(strategy: StrategyKind, replicas: u32, load: f64) -> Self {
        let mut rig = Self::new(strategy, replicas, load);
        let settings = &mut rig.policy.settings;
        (settings.window, settings.panic_window) = (Duration::from_secs(4), Duration::from_secs(2));
        settings.down.cooldown = Duration::ZERO;
        rig
    }

    pub fn snapshot(&mut self) -> Snapshot {
        let (world, now) = (&self.world, Duration::from_secs_f64(self.world.now));
        let pod = |(replica, pod): (usize, &world::Pod)| {
            let ready = world.is_ready(pod);
            let lifecycle = match world.now {
                now if now < pod.unplaced_until => Lifecycle::Unplaced,
                now if now < pod.failing_until => Lifecycle::Failing,
                now if now < pod.restarting_until && !ready => Lifecycle::Restarting,
                _ => Lifecycle::Normal,
            };
            let progress = match (world.serves(pod), pod.page.gauge + pod.page.waiting > 0.0) {
                _ if self.total || !world.answers(pod) => Progress::Unknown,
                (_, false) => Progress::Idle,
                (true, true) => Progress::Working,
                (false, true) => Progress::Frozen,
            };
            Pod { id: pod.id, replica, ready, been_ready: pod.been_ready || ready, lifecycle, progress }
        };
        let revision = Some(Revision { generation: self.generation, digest: world.replicas });
        let startup = Some(Duration::from_secs_f64(world.startup));
        Snapshot {
            now,
            date: jiff::Timestamp::UNIX_EPOCH + now,
            interval: Duration::from_secs_f64(INTERVAL),
            epoch: 0,
            workload: WorkloadSnapshot {
                id: self.id.into(),
                replicas: world.replicas,
                revision,
                startup,
                ..WorkloadSnapshot::default()
            },
            pods: world.pods.iter().enumerate().map(pod).collect(),
            readings: self.readings(now),
        }
    }

    fn readings(&mut self, now: Duration) -> Vec<Readings> {
        let (world, sample) = (&self.world, |value| Ok(Sample::new(now, value)));
        if self.total {
            return vec![Readings::Total(sample(world.load * TARGET))];
        }
        let mut signals = vec![Vec::with_capacity(world.pods.len()); self.policy.signals.len()];
        for pod @ world::Pod { id, page, .. } in &world.pods {
            let readings = if !world.answers(pod) {
                [Err(if world.now >= pod.serves_from { Gap::Unknown } else { self.while_down }); 6]
            } else if self.policy.objective.is_none() {
                [sample(page.gauge); 6]
            } else {
                let last =
                    self.scraped.insert(*id, [world.now, page.requests, page.late]).ok_or(Gap::Pending);
                let requests = last.map(|[then, requests, late]| {
                    let (requests, late) =
                        if page.requests < requests { (0.0, 0.0) } else { (requests, late) };
                    let late = ((page.late - late) / (page.requests - requests).max(1e-9)).clamp(0.0, 1.0);
                    let tail =
                        Tail { maybe_late: late, surely_late: late, bounds: [1.0, 2.5], mean_seconds: 0.1 };
                    Sample { tail, ..Sample::new(now, (page.requests - requests) / (world.now - then)) }
                });
                let tokens = |each: f64| requests.map(|requests| Sample::new(now, requests.value * each));
                let running = if self.teaches { page.running } else { 0.0 };
                [
                    sample(running),
                    sample(page.waiting),
                    tokens(PROMPT),
                    tokens(OUTPUT),
                    requests,
                    sample(running / 64.0),
                ]
            };
            signals.iter_mut().zip(readings).for_each(|(signal, reading)| signal.push(reading));
        }
        signals.into_iter().map(Readings::Pods).collect()
    }

    pub fn scale(&mut self, replicas: u32) {
        self.generation += i64::from(replicas != self.world.replicas);
        self.world.scale(replicas);
    }

    /// One round on a snapshot that `tamper` has had its way with; then the time until the next passes.
    pub fn round_with(&mut self, tamper: impl FnOnce(&mut Snapshot)) -> Proposal {
        let mut snapshot = self.snapshot();
        tamper(&mut snapshot);
        let proposal = self.state.plan(&self.policy, &snapshot);
        self.scale(proposal.desired);
        self.world.advance(INTERVAL);
        proposal
    }

    pub fn round(&mut self) -> Proposal {
        self.round_with(|_| {})
    }

    /// The replicas after each round.
    pub fn run(&mut self, seconds: u32) -> Vec<u32> {
        (0..seconds / 2).map(|_| self.round().desired).collect()
    }

    /// The replicas at the end.
    pub fn after(&mut self, seconds: u32) -> u32 {
        self.run(seconds);
        self.world.replicas
    }

    /// A new process, which has only the checkpoint as it is stored.
    pub fn restart(&mut self, stored: &Checkpoint) {
        self.state = OnePool(restarted(&OnePool::resume(stored.clone()).0));
        self.scraped.clear();
    }

    pub fn mute(&mut self, pods: std::ops::Range<usize>, seconds: f64) {
        self.world.pods[pods].iter_mut().for_each(|pod| pod.mute_until = self.world.now + seconds);
    }

    /// The next round, in words.
    pub fn says(&mut self) -> String {
        Decision::of(&self.round(), &self.policy).unwrap().to_string()
    }
}

/// The readings of one signal: one for each pod, or the one of a fleet total.
pub fn readings(snapshot: &mut Snapshot, signal: usize) -> &mut [Reading] {
    match &mut snapshot.readings[signal] {
        Readings::Pods(pods) => pods,
        Readings::Total(total) => std::slice::from_mut(total),
    }
}

pub fn set(reading: &mut Reading, value: f64) {
    *reading = reading.map(|sample| Sample { value, largest: value, ..sample });
}
