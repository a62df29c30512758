//! SLO: the fleet that keeps a latency objective, with no target to choose.
//!
//! ```text
//! samples -> intervals -> capacity: tokens priced in replica time -> work: its recent and its earlier peak
//!                      -> lateness ---------------------------------> headroom
//!
//! replicas = recent peak + (headroom - 1) x earlier peak, rounded up
//! ```
//!
//! On a steady load the two peaks are one, and that is the headroom times the peak.

mod capacity;
mod headroom;
mod intervals;
mod lateness;
mod supply;
mod timed;
mod variants;
mod work;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::capacity::{Capacity, Costs, Span};
use self::headroom::Headroom;
use self::intervals::{Activity, Interval, NEEDS, Pods};
use self::lateness::Lateness;
use self::supply::SupplyClock;
use self::timed::Timed;
use self::variants::{StoredVariant, Variants};
use self::work::{StoredPeaks, Work, WorkHistory};
use super::{Recipe, Round, Strategy};
use crate::core::decision::Trail;
use crate::core::usage::RequestCounts;
use crate::core::{
    Basis, Objective, Partner, Phase, Reason, SignalLoad, SloArithmetic, SloSizing, TargetSizing,
    USUAL_STARTUP, ceil,
};

pub const RECIPE: Recipe = Recipe {
    name: "SLO",
    start: |learnt| Box::new(Slo::resume(Learnt::deserialize(learnt).unwrap_or_default())),
    defaults: |_| {},
    rate_period: Some(Duration::from_secs(10)),
    needs: &NEEDS,
    has_panic_window: false,
    reads_resources_as_kubernetes: false,
};

/// The span over which the mix of requests is averaged.
const MIX_SECONDS: f64 = 60.0;

/// The strategy's part of a checkpoint. Earlier releases stored other figures beside the costs, which are passed over.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Learnt {
    #[serde(skip_serializing_if = "Option::is_none")]
    costs: Option<Costs>,
    #[serde(skip_serializing_if = "Option::is_none")]
    startup_seconds: Option<f64>,
    observed_seconds: f64,
    #[serde(flatten)]
    headroom: Headroom,
    #[serde(flatten)]
    supply_clock: SupplyClock,
    highest_work: StoredPeaks,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    variants: BTreeMap<String, StoredVariant>,
}

#[derive(Clone, Debug, Default)]
struct PodMemory {
    span: Span,
    /// For how long it has had no queue.
    calm_seconds: f64,
}

#[derive(Clone, Debug)]
struct Slo {
    pods: Pods<PodMemory>,
    capacity: Capacity,
    /// With variants, each pool has its own in place of that.
    variants: Variants,
    work: WorkHistory,
    lateness: Lateness,
    headroom: Headroom,
    costs: Option<Costs>,
    startup_seconds: Option<f64>,
    /// Recent rates of prompt tokens, generated tokens and requests, which give the work in one request.
    mix: [f64; 3],
    /// Recent rates of timed first tokens, and of the seconds that they took.
    first_tokens: [f64; 2],
    /// Whether the last work was more than the pods could serve.
    is_short: bool,
    supply_clock: SupplyClock,
    observed_seconds: f64,
}

impl Strategy for Slo {
    fn size(&mut self, round: &Round) -> Basis {
        match &round.policy.objective {
            Some(objective) => Basis::Objective(Box::new(self.pursue(round, objective))),
            None => Basis::Targets(Vec::new()),
        }
    }

    fn learnt(&self) -> Value {
        serde_json::json!(Learnt {
            costs: self.costs,
            startup_seconds: self.startup_seconds,
            observed_seconds: self.observed_seconds.round(),
            headroom: self.headroom,
            supply_clock: self.supply_clock,
            highest_work: self.work.stored(),
            variants: self.variants.stored(),
        })
    }
}

impl Slo {
    /// Carries on from a checkpoint. Anyone may have edited that, so a figure that cannot be is dropped.
    fn resume(learnt: Learnt) -> Self {
        let sane = |value: &f64| (0.0..1e9).contains(value);
        Self {
            pods: Pods::default(),
            capacity: Capacity::default(),
            variants: Variants::resume(learnt.variants),
            work: WorkHistory::resume(learnt.highest_work),
            lateness: Lateness::default(),
            headroom: Some(learnt.headroom).filter(Headroom::is_possible).unwrap_or_default(),
            costs: learnt.costs.filter(Costs::are_possible),
            startup_seconds: learnt.startup_seconds.filter(sane),
            mix: [0.0; 3],
            first_tokens: [0.0; 2],
            is_short: false,
            supply_clock: Some(learnt.supply_clock).filter(SupplyClock::is_possible).unwrap_or_default(),
            observed_seconds: Some(learnt.observed_seconds).filter(sane).unwrap_or(0.0),
        }
    }

    fn pursue(&mut self, round: &Round, objective: &Objective) -> SloSizing {
        let (current, snapshot) = (round.replicas, round.snapshot);
        let startup = snapshot.workload.startup.map(|startup| startup.as_secs_f64());
        self.startup_seconds = startup.or(self.startup_seconds);
        self.work.advance(snapshot.now, snapshot.date);
        let seen = self.observe(round, objective);
        // A replica may be several pods, and all that is measured is measured in pods.
        let replicas = snapshot.pods.chunk_by(|a, b| a.replica == b.replica).count();
        let replicas_per_pod = replicas.max(1) as f64 / snapshot.pods.len().max(1) as f64;
        let capacity_per_pod = replicas_per_pod * self.variants.mean_capacity(round);
        let costs = self.costs.filter(|_| seen.pods.answered > 0);
        let arithmetic = costs.map(|costs| self.arithmetic(round, &seen, costs, replicas_per_pod));

        let wanted = match arithmetic {
            Some(arithmetic) => ceil(arithmetic.total()),
            None if seen.pods.answered == 0 => current,
            None => without_costs(&seen, current, capacity_per_pod),
        };
        let serving = f64::from(seen.pods.serving()) * capacity_per_pod;
        self.is_short = arithmetic.is_some_and(|arithmetic| arithmetic.work > serving);
        if seen.pods.answered > 0 {
            self.supply_clock.record(seen.seconds, ceil(serving) < wanted);
        }
        let limit = objective.time_to_first_token.map_or(seen.seconds, |limit| limit.as_secs_f64());
        let is_queueing = match arithmetic.and_then(|arithmetic| arithmetic.requests_per_second_per_replica) {
            Some(rate) => seen.queues.iter().any(|queue| *queue > limit * rate * capacity_per_pod),
            None => wanted > current,
        };

        let mut steps = Vec::new();
        let mut trail = Trail { replicas: wanted, steps: &mut steps };
        let without_value = Reason::PodsWithoutValue(seen.pods.kept().max(1));
        // The peak would keep a replica for longer. With a minimum of zero, the cooldown is the time to wait.
        let may_sleep = round.policy.limits.at(snapshot.date).least() == 0;
        let is_idle = seen.pods.answered > 0 && seen.pods.kept() + seen.busy == 0;
        match arithmetic {
            _ if may_sleep && is_idle => trail.apply(0, Reason::Idle),
            Some(_) if !self.work.is_warm() && (wanted < current || !is_queueing) => {
                trail.apply(current, Reason::FirstSamples)
            }
            Some(arithmetic) if self.work.unseen() > 0.0 => {
                let with_unseen = arithmetic.work * arithmetic.headroom + self.work.unseen();
                trail.at_least(ceil(with_unseen).min(current), without_value)
            }
            None if seen.pods.silent > 0 => trail.at_least(current, without_value),
            _ => {}
        }
        if may_sleep && seen.pods.answered > 0 && !is_idle {
            trail.at_least(1, Reason::InUse);
        }
        let [timed, timed_seconds] = self.first_tokens;
        SloSizing {
            extras: extras(round),
            pools: self.variants.learnt(round, costs),
            pods: seen.pods,
            frozen_pods: seen.frozen,
            token_seconds: self.costs.map(|costs| [costs.of(1.0, 0.0), costs.of(0.0, 1.0)]),
            startup_seconds: self.startup_seconds,
            headroom: self.headroom.value(),
            observed_seconds: self.observed_seconds.round(),
            arithmetic,
            wanted,
            steps,
            within_objective: self
                .lateness
                .late_share()
                .filter(|_| seen.pods.answered > 0)
                .map(|late| 1.0 - late),
            served: (seen.pods.answered > 0).then(|| {
                let unseen = seen.pods.silent - seen.pods.stalled;
                RequestCounts {
                    unseen_share: f64::from(unseen) / f64::from(seen.pods.answered + unseen),
                    ..self.lateness.served()
                }
            }),
            as_partner: Partner {
                is_short: self.is_short,
                is_behind: self.is_short || is_queueing || (seen.pods.answered == 0 && current > 0),
                arrivals: seen.requests + seen.queue_growth + seen.refusals,
                late_share: self.lateness.late_first_tokens(),
                first_token_seconds: if timed > 0.0 { timed_seconds / timed } else { 0.0 },
                unqueued_seconds: self.lateness.unqueued_seconds(),
            },
            late_without_queueing: self.lateness.unattainable(objective),
        }
    }

    fn startup_seconds(&self) -> f64 {
        self.startup_seconds.unwrap_or(USUAL_STARTUP.as_secs_f64())
    }

    /// Learns from the round's samples what tokens cost, and how much headroom it takes.
    fn observe(&mut self, round: &Round, objective: &Objective) -> Activity {
        // A pool that could keep up has queues when the other is short, and they say nothing of its own size.
        let is_excused = round.partner.is_short && !self.is_short;
        self.lateness.hold_against(objective, &round.partner);
        self.variants.begin(round, objective);
        let mut seen = self.pods.compare(round, |index, interval, PodMemory { span, calm_seconds }| {
            if !is_excused && !self.variants.observe(round, index, interval, span, *calm_seconds) {
                self.capacity.observe(interval, span);
            }
            // Where a prefill pod times no first tokens, the decode pods do.
            let first_tokens = match interval.first_tokens.count {
                0.0 => Timed::with_share(interval.requests, round.partner.late_share),
                _ => interval.first_tokens,
            };
            self.lateness.observe(&Interval { first_tokens, ..*interval }, calm_seconds, objective);
        });
        if is_excused {
            seen.queues.clear();
        }
        if seen.pods.answered == 0 {
            return seen;
        }
        self.observed_seconds += seen.seconds;
        let outcome = self.lateness.settle(seen.seconds);
        // A shadow's fleet serves nothing, so the real one's lateness says nothing of its headroom.
        if !is_excused && round.snapshot.workload.imagined.is_none() {
            let supply = self.supply_clock.supply(self.startup_seconds());
            self.headroom.follow(seen.seconds, outcome, objective, supply);
        }
        let share = seen.seconds / MIX_SECONDS;
        if seen.requests > 0.0 || seen.generated_tokens > 0.0 {
            blend(&mut self.mix, [seen.prompt_tokens, seen.generated_tokens, seen.requests], share);
        }
        if seen.first_tokens.count > 0.0 {
            blend(&mut self.first_tokens, [seen.first_tokens.count, seen.first_tokens.seconds], share);
        }
        self.capacity.refit(seen.seconds);
        self.lateness.is_engine_too_slow = self.capacity.is_too_slow_for(objective);
        let stated = round.snapshot.workload.batch_limit;
        let of_variants = self.variants.refit(round, objective, seen.seconds, self.mix);
        self.costs = of_variants.or_else(|| self.capacity.costs(stated, objective, self.mix)).or(self.costs);
        seen
    }

    fn arithmetic(
        &mut self,
        round: &Round,
        seen: &Activity,
        costs: Costs,
        replicas_per_pod: f64,
    ) -> SloArithmetic {
        let [prompt, generated, requests] = self.mix;
        let request_seconds =
            Some(costs.of(prompt.max(0.0), generated) / requests).filter(|work| work.is_normal());
        let work_of = |requests: f64| requests * request_seconds.unwrap_or(0.0);

        // Throughput stops rising at saturation, so what was queued or refused is added to it.
        let mut measured =
            costs.of(seen.prompt_tokens, seen.generated_tokens) + work_of(seen.queue_growth + seen.refusals);
        if round.partner.is_behind && round.policy.objective.is_some_and(|own| own.phase == Phase::Decode) {
            measured = measured.max(work_of(round.partner.arrivals));
        }
        let priced = seen.pods.ordering(measured) * replicas_per_pod;
        let capacity = self.variants.mean_capacity(round);
        let unseen = seen.pods.keeping(measured, capacity) * replicas_per_pod - priced;
        // A queue that clients give up on stops growing, and stays on its pod. The most that another replica can
        // do is take that pod's new requests.
        let startup_seconds = self.startup_seconds().max(MIX_SECONDS);
        let clearing = |queue: &f64| (work_of(*queue) / startup_seconds).min(1.0);
        let full = seen.queues.iter().map(|queue| capacity + clearing(queue)).sum::<f64>() * replicas_per_pod;
        self.work.record(seen.seconds, Work { priced, full, unseen });

        // The figures that are shown are those that are used, so that a calculator gives the same answer.
        let [work, peak, earlier_peak, headroom] =
            [self.work.mean(), self.work.recent_peak(), self.work.earlier_peak(), self.headroom.value()]
                .map(|figure| (figure * 100.0).round() / 100.0);
        let requests_per_second_per_replica =
            request_seconds.map(|seconds| 1.0 / (seconds * replicas_per_pod));
        SloArithmetic { work, peak, earlier_peak, headroom, requests_per_second_per_replica }
    }
}

/// What waits at a gateway is needed now, so each round's reading is taken as it is.
fn extras(round: &Round) -> Vec<(usize, Option<TargetSizing>)> {
    let working = |load: &SignalLoad| {
        let total = load.total(load.measured?, round.replicas).within(load.capacity(round.replicas));
        Some(TargetSizing::new(total, total, round.snapshot.interval, load.target))
    };
    let each = round.policy.signals.iter().zip(round.loads).enumerate();
    each.filter(|(_, (signal, _))| signal.is_extra).map(|(place, (_, load))| (place, working(load))).collect()
}

/// Before the costs are known: up to double for a long queue or for refusals, else one for each busy pod.
fn without_costs(seen: &Activity, current: u32, replicas_per_pod: f64) -> u32 {
    let unserved =
        seen.queues.iter().sum::<f64>() / seen.running.max(1.0) + seen.refusals / seen.requests.max(1.0);
    if unserved < 0.5 {
        return ceil(f64::from(seen.busy + seen.pods.kept()) * replicas_per_pod).min(current);
    }
    let answering = (f64::from(seen.pods.answered) * replicas_per_pod).min(current.into());
    ceil(answering * (1.0 + unserved.min(1.0))).max(current)
}

/// Moves running means towards `values`.
fn blend<const N: usize>(means: &mut [f64; N], values: [f64; N], share: f64) {
    means.iter_mut().zip(values).for_each(|(mean, value)| *mean += (value - *mean) * share.min(1.0));
}
