//! SLO: the fleet that keeps a latency objective, with no target to choose.
//!
//! ```text
//! samples -> intervals -> capacity: tokens priced in replica time -> demand -> forecast, tried on imagined fleets
//!                      -> compliance: the price of a late request --------------------------------> margin
//!
//! replicas = (demand expected one start-up time ahead + margin) / utilization + backlog
//! ```

mod capacity;
mod compliance;
mod forecast;
mod intervals;
mod level;
mod trials;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::capacity::{Capacity, Costs, Span};
use self::compliance::{Account, Compliance};
use self::forecast::{Forecaster, Moment};
use self::intervals::{Activity, Interval, NEEDS, Pods, Timed};
use super::{Recipe, Round, Strategy};
use crate::core::decision::Trail;
use crate::core::{
    Basis, Forecast, Objective, Partner, Phase, Reason, SignalLoad, SloSizing, TargetSizing, ceil,
};

pub const RECIPE: Recipe = Recipe {
    name: "SLO",
    start: |learnt| Box::new(Learnt::deserialize(learnt).map_or_else(|_| Slo::default(), Slo::resume)),
    defaults: |_| {},
    rate_period: Some(Duration::from_secs(10)),
    needs: &NEEDS,
    has_panic_window: false,
    reads_resources_as_kubernetes: false,
    cancels_orders: true,
};

/// The share of the objective that a burst may spend in the fleet's queue. The rest is for reading
/// the prompt, and for the luck of the balancer.
const SLACK: f64 = 0.35;
/// The span over which the mix of requests, and the pods with a standing queue, are averaged.
const MIX_SECONDS: f64 = 60.0;

/// The strategy's part of a checkpoint. Release 0.1.0's has other figures too, which its margin covers.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Learnt {
    #[serde(skip_serializing_if = "Option::is_none")]
    costs: Option<Costs>,
    #[serde(skip_serializing_if = "Option::is_none")]
    startup_seconds: Option<f64>,
    margin: f64,
    observed_seconds: f64,
    account: Account,
}

#[derive(Clone, Debug, Default)]
struct Slo {
    pods: Pods<(Span, f64)>,
    capacity: Capacity,
    forecast: Forecaster,
    compliance: Compliance,
    costs: Option<Costs>,
    startup_seconds: Option<f64>,
    /// Recent prompt tokens, generated tokens and requests, which give the work in one request.
    mix: [f64; 3],
    /// The recent mean of the pods with a standing queue.
    saturated: f64,
    /// Whether the last demand was more than the pods could serve.
    is_short: bool,
    /// How long the pods have been seen to do nothing.
    idle_seconds: f64,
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
            margin: self.forecast.margin(),
            observed_seconds: self.observed_seconds.round(),
            account: self.compliance.account,
        })
    }
}

impl Slo {
    /// Carries on from a checkpoint. Anyone may have edited that, so a figure that cannot be is dropped.
    fn resume(learnt: Learnt) -> Self {
        let sane = |value: &f64| (0.0..1e9).contains(value);
        let mut slo = Self {
            costs: learnt.costs.filter(|costs| sane(&costs.of(1.0, 0.0)) && sane(&costs.of(0.0, 1.0))),
            startup_seconds: learnt.startup_seconds.filter(sane),
            forecast: Forecaster::resume(Some(learnt.margin).filter(sane)),
            observed_seconds: Some(learnt.observed_seconds).filter(sane).unwrap_or(0.0),
            ..Self::default()
        };
        slo.compliance.account = Some(learnt.account).filter(Account::is_possible).unwrap_or_default();
        slo
    }

    fn pursue(&mut self, round: &Round, objective: &Objective) -> SloSizing {
        let (current, snapshot) = (round.replicas, round.snapshot);
        let startup = snapshot.workload.startup.map(|startup| startup.as_secs_f64());
        self.startup_seconds = startup.or(self.startup_seconds);
        // A pool that could keep up has queues when the other is short, and they say nothing of its own size.
        let is_excused = round.partner.is_short && !self.is_short;
        let mut seen = self.observe(round, objective, is_excused);
        let hidden =
            Some(round.partner).filter(|prefill| objective.phase == Phase::Decode && prefill.is_behind);
        seen.upstream_arrivals = hidden.map(|prefill| prefill.arrivals);
        // A replica may be several pods, and all that is measured is measured in pods.
        let replicas = snapshot.pods.chunk_by(|a, b| a.replica == b.replica).count();
        let replicas_per_pod = replicas.max(1) as f64 / snapshot.pods.len().max(1) as f64;
        let sized = self.costs.filter(|_| seen.pods.answered > 0);
        let sized = sized.map(|costs| self.forecast(&seen, costs, current, replicas_per_pod, objective));
        let forecast = sized.map(|(forecast, _)| forecast);

        let wanted = match forecast {
            // A mean only nears zero, and a thousandth of a replica is no reason to keep one.
            Some(forecast) => ceil(forecast.total - 1e-3),
            None if seen.pods.answered == 0 => current,
            None => without_costs(&seen, current, replicas_per_pod),
        };
        self.is_short =
            forecast.is_some_and(|sum| sum.demand > f64::from(seen.pods.serving()) * replicas_per_pod);
        let is_queueing = forecast.map_or(wanted > current, |sum| sum.backlog > 0.0);
        let as_partner = Partner {
            is_short: self.is_short,
            is_behind: self.is_short || is_queueing || (seen.pods.answered == 0 && current > 0),
            arrivals: seen.requests + seen.queue_growth + seen.refusals,
            late_share: self.compliance.late_first_tokens(),
        };
        let mut steps = Vec::new();
        let mut trail = Trail { replicas: wanted, steps: &mut steps };
        let without_value = Reason::PodsWithoutValue(seen.pods.kept().max(1));
        // The margin would keep a replica for hours. With a minimum of zero, the cooldown is the time to wait.
        let may_sleep = round.policy.limits.at(snapshot.date).least() == 0;
        let is_idle = seen.pods.answered > 0 && seen.pods.kept() + seen.busy == 0 && seen.requests == 0.0;
        self.idle_seconds = if is_idle { self.idle_seconds + seen.seconds } else { 0.0 };
        // The cooldown keeps no order, so each lull between requests would cancel the pods that are starting.
        let awaits_pods = seen.pods.starting > 0
            && wanted > 1
            && self.idle_seconds < self.startup_seconds.unwrap_or(SloSizing::USUAL_STARTUP_SECONDS);
        let is_idle = is_idle && !awaits_pods;
        match sized {
            _ if may_sleep && is_idle => trail.apply(0, Reason::Idle),
            Some((sizing, _)) if !self.forecast.is_warm() && (wanted < current || sizing.backlog == 0.0) => {
                trail.apply(current, Reason::FirstSamples)
            }
            Some((sizing, kept)) if kept > 1e-3 => {
                trail.at_least(ceil(sizing.total + kept).min(current), without_value)
            }
            None if seen.pods.silent > 0 => trail.at_least(current, without_value),
            _ => {}
        }
        if may_sleep && seen.pods.answered > 0 && !is_idle {
            trail.at_least(1, Reason::InUse);
        }
        SloSizing {
            extras: extras(round),
            pods: seen.pods,
            frozen_pods: seen.frozen,
            token_seconds: self.costs.map(|costs| [costs.of(1.0, 0.0), costs.of(0.0, 1.0)]),
            startup_seconds: self.startup_seconds,
            margin: self.forecast.margin(),
            observed_seconds: self.observed_seconds.round(),
            forecast,
            wanted,
            steps,
            within_objective: self
                .compliance
                .late_share()
                .filter(|_| seen.pods.answered > 0)
                .map(|late| 1.0 - late),
            as_partner,
            late_without_queueing: self.compliance.unattainable(objective),
        }
    }

    fn observe(&mut self, round: &Round, objective: &Objective, is_excused: bool) -> Activity {
        let mut seen = self.pods.compare(round, |interval, (span, calm_seconds)| {
            if !is_excused {
                self.capacity.observe(interval, span);
            }
            // Where a prefill pod times no first tokens, the decode pods do.
            let first_tokens = match interval.first_tokens.count {
                0.0 => Timed::with_share(interval.requests, round.partner.late_share),
                _ => interval.first_tokens,
            };
            self.compliance.observe(&Interval { first_tokens, ..*interval }, calm_seconds, objective);
        });
        if is_excused {
            seen.queues.clear();
        }
        if seen.pods.answered > 0 {
            self.observed_seconds += seen.seconds;
            self.compliance.settle(seen.seconds, objective, is_excused);
            if seen.requests > 0.0 || seen.generated_tokens > 0.0 {
                for (mean, rate) in
                    self.mix.iter_mut().zip([seen.prompt_tokens, seen.generated_tokens, seen.requests])
                {
                    blend(mean, rate, seen.seconds / MIX_SECONDS);
                }
            }
            blend(&mut self.saturated, seen.queues.len() as f64, seen.seconds / MIX_SECONDS);
            self.capacity.refit(seen.seconds);
            let stated = round.snapshot.workload.batch_limit;
            self.costs = self.capacity.costs(stated, objective, [self.mix[0], self.mix[1]]).or(self.costs);
        }
        seen
    }

    /// Also gives the replicas that pods without a value keep, on top of the forecast.
    fn forecast(
        &mut self,
        seen: &Activity,
        costs: Costs,
        current: u32,
        replicas_per_pod: f64,
        objective: &Objective,
    ) -> (Forecast, f64) {
        let [prompt, generated, requests] = self.mix;
        let request_seconds =
            Some(costs.of(prompt.max(0.0), generated) / requests).filter(|work| work.is_normal());
        let work = |requests: f64| requests * request_seconds.unwrap_or(0.0);

        // Throughput stops rising at saturation, so what was queued or refused is added to it.
        let measured =
            costs.of(seen.prompt_tokens, seen.generated_tokens) + work(seen.queue_growth + seen.refusals);
        let measured = seen.upstream_arrivals.map_or(measured, |arrivals| measured.max(work(arrivals)));
        let demand = seen.pods.ordering(measured) * replicas_per_pod;
        // This stays out of the forecast, where a margin on top of it would order more.
        let unseen = seen.pods.keeping(measured, 1.0) * replicas_per_pod - demand;
        let limit = objective.time_to_first_token.map_or(seen.seconds, |limit| limit.as_secs_f64());
        let startup_seconds = self.startup_seconds.unwrap_or(SloSizing::USUAL_STARTUP_SECONDS);
        self.forecast.observe(Moment {
            seconds: seen.seconds,
            demand,
            unseen,
            startup_seconds,
            slack_seconds: SLACK * limit,
            ordered: f64::from(current) * SloSizing::UTILIZATION,
            price: self.compliance.price(objective),
        });

        // A queue stays on its pod. The most that others can do is take that pod's new requests.
        let clearing =
            |queue: &f64| ((work(*queue) - limit).max(0.0) / startup_seconds.max(MIX_SECONDS)).min(1.0);
        let backlog = seen.queues.iter().map(clearing).fold(0.0, |sum, share| sum + share) * replicas_per_pod;

        // Whatever the costs say, a pod with a standing queue is full.
        let expected = self.forecast.expected().max(self.saturated * replicas_per_pod);
        let forecast = Forecast {
            demand: self.forecast.recent(),
            expected,
            backlog,
            total: (expected + self.forecast.margin()) / SloSizing::UTILIZATION + backlog,
            requests_per_second_per_replica: request_seconds
                .map(|seconds| 1.0 / (seconds * replicas_per_pod)),
        };
        (forecast, unseen.max(self.forecast.unseen()))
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

/// Moves a running mean towards `value`.
fn blend(mean: &mut f64, value: f64, share: f64) {
    *mean += (value - *mean) * share.min(1.0);
}
