//! All that one round saw of one pool, as plain data.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// Since any origin that the caller likes. It must never run backwards.
    pub now: Duration,
    /// The time of day, for schedules alone.
    pub date: Timestamp,
    /// The time between rounds.
    pub interval: Duration,
    /// Changes when the list of pods that earlier rounds were given turns out to have been stale.
    pub epoch: u64,
    pub workload: WorkloadSnapshot,
    /// The pods that serve or are meant to, in order of replica. A terminating one is gone.
    pub pods: Vec<Pod>,
    /// One for each of the policy's signals.
    pub readings: Vec<Readings>,
}

/// What a pool needs to know of those that serve another phase of the same requests.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Partner {
    /// Its demand is more than its pods can serve.
    pub is_short: bool,
    /// It is short, has long queues or cannot be seen, and so may hide demand from the other.
    pub is_behind: bool,
    /// Requests a second, served or not.
    pub arrivals: f64,
    /// The share of its recent first tokens that were late.
    pub late_share: f64,
    /// Their mean time, which a client waits on top of this pool's. Zero if it times none.
    pub first_token_seconds: f64,
    /// The same on its pods with no queue.
    pub unqueued_seconds: f64,
}

impl Partner {
    pub const UNKNOWN: Self = Self {
        is_short: false,
        is_behind: true,
        arrivals: 0.0,
        late_share: 0.0,
        first_token_seconds: 0.0,
        unqueued_seconds: 0.0,
    };

    /// The two as one.
    pub(super) fn and(self, other: Self) -> Self {
        Self {
            is_short: self.is_short || other.is_short,
            is_behind: self.is_behind || other.is_behind,
            arrivals: self.arrivals + other.arrivals,
            late_share: self.late_share.max(other.late_share),
            first_token_seconds: self.first_token_seconds.max(other.first_token_seconds),
            unqueued_seconds: self.unqueued_seconds.max(other.unqueued_seconds),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct WorkloadSnapshot {
    /// Tells it from any other, also from one that had the same name.
    pub id: Arc<str>,
    /// What it has been told to run.
    pub replicas: u32,
    /// Nothing if the edit that set those replicas has not been seen yet.
    pub revision: Option<Revision>,
    /// The replicas that a shadow would be running. Its cooldowns and limits count from these.
    pub imagined: Option<u32>,
    /// It does not say which pods are its own, so an empty list of them means nothing.
    pub hides_pods: bool,
    /// How long its recent pods took to become Ready.
    pub startup: Option<Duration>,
    /// The most requests that a pod runs at once, where its command line says.
    pub batch_limit: Option<u32>,
    pub supply: Supply,
}

/// What the cluster has made of a workload's replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Supply {
    /// Those whose pods all have a node.
    pub placed: u32,
    /// Those on a node that has been given notice, unless they are lost already.
    pub leaving: u32,
    /// Those that are Ready and not leaving.
    pub ready: u32,
    /// Replicas were ordered that get no node, or whose pods are not even created.
    pub is_stuck: bool,
    /// A node autoscaler has said that it is adding a node for them.
    pub node_is_coming: bool,
    /// A shrink to fewer than these would remove pods that serve, and not only those that are unplaced or failing.
    pub anchored: u32,
    /// We can say which pods a shrink removes.
    pub can_choose: bool,
}

impl WorkloadSnapshot {
    /// The replicas that a round starts from.
    pub fn current(&self) -> u32 {
        self.imagined.unwrap_or(self.replicas)
    }
}

/// Which edit of the workload this is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Revision {
    /// One more with each edit.
    pub generation: i64,
    /// Of all that an edit can change.
    pub digest: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Pod {
    /// Tells it from the others, from round to round and through a restart of its engine.
    pub id: u64,
    /// Pods that share this number make up one replica.
    pub replica: usize,
    pub ready: bool,
    /// Now, or at any time before.
    pub been_ready: bool,
    pub lifecycle: Lifecycle,
    pub progress: Progress,
}

/// What Kubernetes says of a pod, beside whether it is Ready.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lifecycle {
    #[default]
    Normal,
    /// It finds no node, or waits at a scheduling gate.
    Unplaced,
    /// It was Ready, and the kubelet is starting a container of it again.
    Restarting,
    /// It is in a crash loop, or its image cannot be pulled.
    Failing,
}

/// What a server has done since its last page, by its own counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    /// There are no two pages to compare, or they lack the counters.
    #[default]
    Unknown,
    Idle,
    /// Its gauges show requests, but nothing has moved.
    Frozen,
    Working,
    /// It has been put to sleep. It stays Ready and keeps its GPUs, but serves nothing.
    Asleep,
}

#[derive(Clone, Debug)]
pub enum Readings {
    /// One for each of the snapshot's pods.
    Pods(Vec<Reading>),
    /// One figure for the whole fleet.
    Total(Reading),
}

pub type Reading = Result<Sample, Gap>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sample {
    /// When it was taken. A sample that stands for several rounds keeps its time.
    pub at: Duration,
    /// A gauge's value, or a rate a second since the sample before.
    pub value: f64,
    /// The largest single series in it, which tells a ratio from a percentage.
    pub largest: f64,
    /// Something may have been left out, so the truth is this or more.
    pub partial: bool,
    /// Of a proxy: it has a request in flight, or has counted one since the sample before, whatever its value is.
    pub shows_requests: bool,
    /// For a latency that is held against an objective. `value` is then the requests a second.
    pub tail: Tail,
}

/// The shares of some requests that were slower than the histogram's bounds either side of a limit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tail {
    pub maybe_late: f64,
    pub surely_late: f64,
    /// In seconds.
    pub bounds: [f64; 2],
    /// No more than the shares allow if none took longer than the upper bound, so that a wrong sum does little.
    pub mean_seconds: f64,
}

/// Why there is no sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    /// The server is there, and a value is on its way.
    Pending,
    /// The server takes no connection or says that it is not serving, so it carries no load.
    Refusing,
    /// A timeout, an error, or a reply without the value: it may be carrying anything.
    Unknown,
}

impl Sample {
    pub fn new(at: Duration, value: f64) -> Self {
        Self { at, value, largest: value, ..Self::default() }
    }
}

impl Tail {
    /// Of `count` requests that took `seconds` in all, from rising bounds with their cumulative counts. Nothing without buckets.
    pub fn around(
        limit: f64,
        count: f64,
        seconds: f64,
        buckets: impl Iterator<Item = (f64, f64)>,
    ) -> Option<Self> {
        let slower = |within: f64| if count > 0.0 { (1.0 - within / count).clamp(0.0, 1.0) } else { 0.0 };
        let between = |[(lower, below), (upper, within)]: [(f64, f64); 2]| {
            let (maybe_late, surely_late) = (slower(below), slower(within));
            let mean = if count > 0.0 { seconds / count } else { 0.0 };
            let mean_seconds = mean.min(lower + maybe_late * (upper - lower)).max(0.0);
            Self { maybe_late, surely_late, bounds: [lower, upper], mean_seconds }
        };
        let mut under = None;
        for bucket @ (bound, _) in buckets {
            if bound >= limit {
                return Some(between([under.unwrap_or((0.0, 0.0)), bucket]));
            }
            under = Some(bucket);
        }
        // Past the last bound nothing more is known, and the cautious reading is that all are late.
        under.map(|last| between([last; 2]))
    }
}
