//! What a round proposes, with its reasons as data. The status is a view of this.

use std::sync::Arc;
use std::time::Duration;

use super::usage::RequestCounts;
use super::{
    Bounds, Health, Hold, Market, Offer, Partner, PodCounts, RatePolicy, Settings, SignalLoad, ceil,
};

#[derive(Clone, Debug)]
pub struct Proposal {
    pub current: u32,
    pub desired: u32,
    /// What `desired` would be with no rate limit and no budget.
    pub demand: u32,
    /// The part of that which the present load, the bounds or a pin call for. The rest is only being held on to.
    pub need: u32,
    pub bounds: Bounds,
    /// One for each of the policy's signals.
    pub loads: Vec<SignalLoad>,
    /// One for each of the snapshot's pods.
    pub health: Vec<Health>,
    /// How the strategy came to its answer. Nothing if someone set the workload to zero.
    pub basis: Option<Basis>,
    /// The rules that then changed that answer, in order.
    pub steps: Vec<Step>,
    /// For a pool of a model with variants. The basis is then the whole model's.
    pub mix: Option<Arc<MixPlan>>,
}

/// How a model's capacity is divided among its variants.
#[derive(Clone, Debug)]
pub struct MixPlan {
    /// The model's size, in replicas of the main pool.
    pub whole: Proposal,
    /// The same, with the part of the last replica that is needed.
    pub capacity: f64,

    pub market: Market,
    /// Those that could be read. The main one comes first.
    pub pools: Vec<MixedPool>,
}

#[derive(Clone, Debug)]
pub struct MixedPool {
    pub name: String,
    /// Before its budget has had its say.
    pub replicas: u32,
    pub ready: u32,
    pub offer: Offer,
    /// Whether the offer's capacity was measured.
    pub is_learnt: bool,
    pub why: Why,
    /// It is full, and the other pools give what it lacks.
    pub is_made_up_for: bool,
}

/// Why a variant has the replicas that it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Why {
    Cheapest,
    NextCheapest,
    Rounding,
    NotNeeded,
    Minimum,
    Maximum,
    Share,
    ShareLimit,
    Full,
    Budget,
    Notice,
    UntilReplaced,
    Unfit,
    Trial,
    NewlyBack,
}

/// What SLO knows of one variant.
#[derive(Clone, Copy, Debug, Default)]
pub struct LearntPool {
    /// In replicas of the main pool, once it has been measured against another.
    pub capacity: Option<f64>,
    pub is_unfit: bool,
    /// It has served too little to tell either of those, and has not yet had long to do so.
    pub is_unproven: bool,
    /// The model's requests have shown what they cost somewhere.
    pub can_be_compared: bool,
    /// This round's, in replicas of the main pool.
    pub work_per_pod: Option<f64>,
}

#[derive(Clone, Debug)]
pub enum Basis {
    /// For each signal that has a value. The largest answer wins.
    Targets(Vec<Option<TargetSizing>>),
    Objective(Box<SloSizing>),
}

/// One signal's arithmetic against its target.
#[derive(Clone, Debug)]
pub struct TargetSizing {
    /// This round's fleet total, with the pods that gave no value filled in.
    pub total: f64,
    pub mean: f64,
    pub window: Duration,
    /// The mean over the target, rounded up.
    pub wanted: u32,
    pub steps: Vec<Step>,
}

/// The arithmetic of sizing for an objective.
#[derive(Clone, Debug)]
pub struct SloSizing {
    /// In pods. One counts as answering only if it gave every signal.
    pub pods: PodCounts,
    /// Those among the answering ones that show requests and got nothing done, so that their load is unknown.
    pub frozen_pods: u32,
    /// A replica's seconds for a prompt token, and for a generated one.
    pub token_seconds: Option<[f64; 2]>,
    pub startup_seconds: Option<f64>,
    pub headroom: f64,
    pub observed_seconds: f64,
    /// Nothing until the prices are known, or while no pod answers.
    pub arithmetic: Option<SloArithmetic>,
    pub wanted: u32,
    pub steps: Vec<Step>,
    pub within_objective: Option<f64>,
    /// The requests of this round, refused ones included. Nothing if no pod answered.
    pub served: Option<RequestCounts>,
    /// Present only when it is more than the objective allows.
    pub late_without_queueing: Option<f64>,
    pub as_partner: Partner,
    /// One for each pool of a model with variants.
    pub pools: Vec<LearntPool>,
    /// The place of each of the user's own signals, with its arithmetic if it has a value.
    pub extras: Vec<(usize, Option<TargetSizing>)>,
}

/// The figures that size a fleet for an objective. Work is in fully busy replicas.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SloArithmetic {
    /// The mean of the last few seconds.
    pub work: f64,
    /// The highest such mean in the last `RECENT`, and in the last `EARLIER`.
    pub peak: f64,
    pub earlier_peak: f64,
    pub headroom: f64,
    pub requests_per_second_per_replica: Option<f64>,
}

/// A rule that changed the answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub reason: Reason,
    pub replicas: u32,
    /// For how long it goes on holding, if nothing changes.
    pub left: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    /// `load` is over what the fleet should carry.
    Tolerance {
        band: f64,
        load: f64,
    },
    Panic,
    PodsWithoutValue(u32),
    AlreadyOrdered,
    /// These three hold the place of their signal in the policy.
    Blind(usize),
    Partial(usize),
    Unconfirmed(usize),
    LostPods(u32),
    LostPodsReplaced,
    LeavingPods(u32),
    Notice,
    Mix(Why),
    FrozenPods(u32),
    AskedFor,
    WakingUp,
    NobodyWaits,
    Preempted,
    Cooldown(Way),
    CooldownAfterStart,
    ShrinksInSteps,
    RateOnReady {
        way: Way,
        rate: f64,
        ready: u32,
    },
    RatePolicy(Way, RatePolicy),
    Disabled(Way),
    MinReplicas,
    MaxReplicas,
    NothingWakes,
    FirstSamples,
    BelowActivation(usize),
    Fallback,
    Held(Hold),
    OtherPoolBehind,
    Budget,
    Idle,
    InUse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Up,
    Down,
}

/// A number of replicas, and the rules that have changed it so far.
pub(super) struct Trail<'a> {
    pub replicas: u32,
    pub steps: &'a mut Vec<Step>,
}

impl Trail<'_> {
    /// Moves to `replicas`. A rule that changes nothing leaves no step.
    pub fn apply(&mut self, replicas: u32, reason: Reason) {
        self.apply_for(replicas, reason, None);
    }

    pub fn at_least(&mut self, replicas: u32, reason: Reason) {
        self.apply(self.replicas.max(replicas), reason);
    }

    /// As [`Self::apply`], for a rule that ends after `left`.
    pub fn apply_for(&mut self, replicas: u32, reason: Reason, left: Option<Duration>) {
        if replicas != self.replicas {
            self.replicas = replicas;
            self.steps.push(Step { reason, replicas, left });
        }
    }

    /// Stays at `current` if `load` is inside the tolerances.
    pub fn tolerate(&mut self, settings: &Settings, load: f64, current: u32) {
        if settings.tolerates(load) {
            let direction = if load > 1.0 { &settings.up } else { &settings.down };
            self.apply(current, Reason::Tolerance { band: direction.tolerance, load });
        }
    }
}

impl TargetSizing {
    /// The plain sum, before any rule.
    pub(super) fn new(total: f64, mean: f64, window: Duration, target: f64) -> Self {
        Self { total, mean, window, wanted: ceil(mean / target), steps: Vec::new() }
    }

    pub(super) fn trail(&mut self) -> Trail<'_> {
        Trail { replicas: self.answer(), steps: &mut self.steps }
    }

    pub fn answer(&self) -> u32 {
        self.steps.last().map_or(self.wanted, |step| step.replicas)
    }
}

impl SloArithmetic {
    /// The default scale-down cooldown holds a size for five minutes more.
    pub const RECENT: Duration = Duration::from_secs(600);
    pub const EARLIER: Duration = Duration::from_secs(7200);

    /// The replicas on top of the peak.
    pub fn spare(&self) -> f64 {
        (self.headroom - 1.0) * self.earlier_peak
    }

    pub fn total(&self) -> f64 {
        self.peak + self.spare()
    }
}

impl SloSizing {
    pub fn answer(&self) -> u32 {
        self.steps.last().map_or(self.wanted, |step| step.replicas)
    }
}

impl Basis {
    /// The place of each signal with a target, and its arithmetic if it has a value.
    pub fn workings(&self) -> impl Iterator<Item = (usize, Option<&TargetSizing>)> {
        let (all, extras) = match self {
            Self::Targets(workings) => (&workings[..], &[][..]),
            Self::Objective(slo) => (&[][..], &slo.extras[..]),
        };
        all.iter()
            .map(Option::as_ref)
            .enumerate()
            .chain(extras.iter().map(|(place, working)| (*place, working.as_ref())))
    }

    /// What each part asks for, by the place of its first signal; nothing from one that is blind.
    pub(super) fn parts(&self) -> impl Iterator<Item = (usize, Option<u32>)> {
        let slo = match self {
            Self::Targets(_) => None,
            Self::Objective(slo) => Some((0, (slo.pods.answered > 0).then(|| slo.answer()))),
        };
        slo.into_iter()
            .chain(self.workings().map(|(place, working)| (place, working.map(TargetSizing::answer))))
    }

    /// The most that any part with a value wanted, before any rule.
    pub(super) fn wanted(&self) -> u32 {
        let slo = match self {
            Self::Objective(slo) if slo.pods.answered > 0 => slo.wanted,
            _ => 0,
        };
        self.workings().filter_map(|(_, sizing)| Some(sizing?.wanted)).fold(slo, u32::max)
    }

    /// The most that any signal wanted before the strategy's own limit on growth.
    pub(super) fn wanted_past_rate_limit(&self) -> Option<u32> {
        let is_limit = |step: &Step| matches!(step.reason, Reason::RateOnReady { way: Way::Up, .. });
        let sizings = self.workings().filter_map(|(_, sizing)| sizing);
        sizings.filter(|sizing| sizing.steps.iter().any(is_limit)).map(|sizing| sizing.wanted).max()
    }

    pub(super) fn answers(&self) -> impl Iterator<Item = Option<u32>> {
        self.parts().map(|(_, answer)| answer)
    }
}

impl Proposal {
    /// Whether some of the load could not be seen, so that the demand may be higher than it says.
    pub fn lacks_readings(&self) -> bool {
        let is_incomplete = |load: &SignalLoad| {
            load.partial || load.unconfirmed || load.counts.is_some_and(|counts| counts.kept() > 0)
        };
        self.basis.as_ref().is_some_and(|basis| basis.answers().any(|answer| answer.is_none()))
            || self.loads.iter().any(is_incomplete)
            || self.is_warming_up()
    }

    /// What the load asks for, before it is rounded up.
    pub(super) fn exact(&self) -> Option<f64> {
        let basis = self.basis.as_ref()?;
        let of_objective = self.slo_sizing().map_or(Some(0.0), |slo| Some(slo.arithmetic?.total()))?;
        basis.workings().try_fold(of_objective, |most, (place, sizing)| {
            Some(most.max(sizing?.mean / self.loads[place].target))
        })
    }

    /// The replicas that will be left once cooldowns and rate limits have passed, if the load stays as it is.
    pub fn lasting(&self) -> u32 {
        if self.bounds.hold.is_some() || self.lacks_readings() {
            self.desired
        } else {
            self.need.min(self.desired)
        }
    }

    /// Whether the strategy holds the size because it has seen too little yet.
    pub(super) fn is_warming_up(&self) -> bool {
        self.slo_sizing().is_some_and(|slo| slo.steps.iter().any(|step| step.reason == Reason::FirstSamples))
    }

    /// What the pools of another phase need to know of this one. One that was not decided on is behind.
    pub(super) fn as_partner(&self) -> Partner {
        self.slo_sizing().map_or(Partner::UNKNOWN, |slo| slo.as_partner)
    }

    pub fn slo_sizing(&self) -> Option<&SloSizing> {
        match &self.basis {
            Some(Basis::Objective(slo)) => Some(slo),
            _ => None,
        }
    }
}
