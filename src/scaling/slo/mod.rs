//! SLO: the fleet that keeps a latency objective, with no target to choose.
//!
//! ```text
//! samples -> round -> capacity: tokens priced in replica time -> demand -> level -> forecast, margin, floor
//!                  -> compliance: how full a replica may run
//!
//! replicas = (demand expected one start-up time ahead + margin) / utilization + backlog
//! ```

mod capacity;
mod compliance;
mod forecast;
mod level;
mod plan;
mod recurring;
mod round;
#[cfg(test)]
mod tests;

use std::fmt;
use std::time::Duration;

use self::capacity::{Capacity, Costs, Span};
use self::compliance::{Compliance, UTILIZATION};
use self::forecast::{Forecast, Horizon};
pub use self::plan::{Learnt, Plan};
use self::plan::{Peaks, Sizing};
pub use self::round::{EngineSample, FirstTokens};
use self::round::{Pods, Round};
use super::decision::Trail;
use super::window::Extreme;
use super::{PodTally, Rule, ceil};
use crate::text::{count, duration, number};

/// The logical names that make up an [`EngineSample`].
pub const METRICS: [&str; 6] = [
    "num_requests_running",
    "num_requests_waiting",
    "prompt_tokens_total",
    "generation_tokens_total",
    "time_to_first_token_seconds",
    "kv_cache_usage_perc",
];

/// Assumed until a pod's timestamps say otherwise.
const USUAL_STARTUP_SECONDS: f64 = 120.0;
/// Nothing shrinks until the strategy has watched this long.
const SETTLING: Duration = Duration::from_secs(300);
/// The span over which the mix of requests is averaged.
const MIX_SECONDS: f64 = 100.0;
/// The span over which the pods with a standing queue are averaged.
const SATURATION_SECONDS: f64 = 30.0;
/// The share of the objective that a burst may spend in the fleet's queue. The rest is for reading
/// the prompt, and for the luck of the balancer.
const SLACK: f64 = 0.15;
/// A batch swells before a queue forms, and a round's counts are lumpier than the arrivals were.
/// Each is worth a little more slack: these seconds, and this share of a round.
const BATCH_SLACK_SECONDS: f64 = 0.45;
const ROUND_SLACK: f64 = 0.125;
/// The share of the late requests allowed that is planned for. The rest is for surprises.
const BUDGET_SPENT: f64 = 0.75;
/// After this long, half of the margin that the bursts ask for is granted.
const HALF_TRUSTED_SECONDS: f64 = 600.0;
/// How long a floor from before a restart stands: time for hourly peaks to show themselves again.
const INHERITED_FLOOR_SECONDS: f64 = 3.0 * 3600.0;
/// How far under a whole number of replicas the total must fall to give one back.
const BAND: f64 = 0.1;
/// At first, a fleet is shrunk only if it exceeds this many more margins, and this rise of demand in
/// a usual start-up time. Both fade with the time constant.
const DOUBTED_MARGINS: f64 = 10.0;
const DOUBTED_DRIFT: f64 = 0.4;
const DOUBT_SECONDS: f64 = 1600.0;
/// The share of the inherited fleet that demand must fill to count as the peak it was sized for.
const REACHED: f64 = 0.9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Objective {
    pub time_to_first_token: Duration,
    /// The share of requests that must be within it; below 1.
    pub share: f64,
}

impl Objective {
    /// The share of requests that may be late.
    fn budget(&self) -> f64 {
        (1.0 - self.share).max(1e-6)
    }
}

/// "p95 time to first token under 2s"
impl fmt::Display for Objective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "p{} time to first token under {}",
            number(self.share * 100.0),
            duration(self.time_to_first_token)
        )
    }
}

/// One round of what the engines and their pods show.
#[derive(Clone, Copy, Debug)]
pub struct Observation<'a> {
    pub objective: &'a Objective,
    /// Of the pods that answered.
    pub samples: &'a [EngineSample],
    /// The pods that were asked, and the replicas that they make up.
    pub pods: u32,
    pub replicas: u32,
    /// How long recent pods took to become ready.
    pub startup: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct Slo {
    pods: Pods<(Span, f64)>,
    capacity: Capacity,
    forecast: Forecast,
    compliance: Compliance,
    costs: Option<Costs>,
    startup_seconds: Option<f64>,
    /// Recent prompt tokens, generated tokens and requests, which give the work in one request.
    mix: [f64; 3],
    /// The recent mean of the pods with a standing queue.
    saturated: f64,
    /// The most pods that were busy at once.
    busiest: Extreme,
    /// The fleet as it was found, less any shrinking since.
    inherited: u32,
    /// Whether a steady demand has filled that fleet, which explains its size.
    peak_seen: bool,
    /// A margin from before a restart, which fades as its evidence would have.
    remembered_margin: f64,
    remembered_peaks: Option<Peaks>,
    last_round: Option<f64>,
    /// Seconds with data since this process began, and ever.
    watched_seconds: f64,
    observed_seconds: f64,
}

impl Default for Slo {
    fn default() -> Self {
        Self {
            pods: Pods::default(),
            capacity: Capacity::default(),
            forecast: Forecast::default(),
            compliance: Compliance::default(),
            costs: None,
            startup_seconds: None,
            mix: [0.0; 3],
            saturated: 0.0,
            busiest: Extreme::highest(),
            inherited: u32::MAX,
            peak_seen: false,
            remembered_margin: 0.0,
            remembered_peaks: None,
            last_round: None,
            watched_seconds: 0.0,
            observed_seconds: 0.0,
        }
    }
}

impl Slo {
    /// Carries on from a status. Anyone may have edited that, so a figure that cannot be is dropped.
    pub fn resume(learnt: &Learnt) -> Self {
        let sane = |value: &f64| (0.0..1e9).contains(value);
        let mut slo = Self {
            costs: learnt.costs.filter(|costs| sane(&costs.of(1.0, 0.0)) && sane(&costs.of(0.0, 1.0))),
            startup_seconds: learnt.startup_seconds.filter(sane),
            remembered_margin: Some(learnt.margin).filter(sane).unwrap_or(0.0),
            remembered_peaks: learnt.peaks.filter(|Peaks { floor, observed_seconds }| {
                (0.0..=1.0).contains(&floor.share)
                    && sane(&floor.replicas)
                    && (0.0..=learnt.observed_seconds).contains(observed_seconds)
            }),
            observed_seconds: Some(learnt.observed_seconds).filter(sane).unwrap_or(0.0),
            ..Self::default()
        };
        if UTILIZATION.contains(&learnt.utilization) {
            slo.compliance.utilization = learnt.utilization;
        }
        slo
    }

    pub fn plan(&mut self, now: Duration, current: u32, seen: &Observation) -> Plan {
        let objective = seen.objective;
        self.startup_seconds = seen.startup.map(|startup| startup.as_secs_f64()).or(self.startup_seconds);
        self.inherited = self.inherited.min(current);
        let round = self.observe(now.as_secs_f64(), seen);
        // A replica may be several pods, and all that is measured is measured in pods.
        let replicas_per_pod = f64::from(seen.replicas.max(1)) / f64::from(seen.pods.max(1));
        let sizing = self
            .costs
            .filter(|_| round.pods.answered > 0)
            .map(|costs| self.size(&round, costs, replicas_per_pod, objective));

        let wanted = match sizing {
            // A mean only nears zero, and a thousandth of a replica is no reason to keep one.
            Some(sizing) => ceil(sizing.total - 1e-3),
            None if round.pods.answered == 0 => current,
            None => self.without_costs(now, &round, current, replicas_per_pod),
        };
        let mut steps = Vec::new();
        let mut trail = Trail { replicas: wanted, steps: &mut steps };
        if wanted < current {
            self.restrain(&mut trail, current, &round, sizing, objective);
        } else if sizing.is_some_and(|sizing| sizing.backlog == 0.0) && !self.forecast.is_warm() {
            trail.apply(current, Rule::JustStarted, || "the first samples, while no queue is long".into());
        }
        if let Some(sizing) = sizing {
            self.compliance.trim(round.seconds, f64::from(seen.replicas) - sizing.total, objective);
            let settled = self.watched_seconds >= SETTLING.as_secs_f64();
            let steadily = self.forecast.margin() < sizing.demand / 3.0;
            self.peak_seen |= settled && steadily && sizing.demand >= REACHED * f64::from(self.inherited);
        }
        Plan {
            pods: round.pods,
            learnt: Learnt {
                costs: self.costs,
                startup_seconds: self.startup_seconds,
                margin: self.margin(),
                peaks: self.peaks(),
                utilization: self.compliance.utilization,
                observed_seconds: self.observed_seconds.round(),
            },
            sizing,
            wanted,
            steps,
            within_objective: self.compliance.late_share().map(|late| 1.0 - late),
            late_without_queueing: self.compliance.unattainable(objective),
        }
    }

    fn observe(&mut self, now: f64, seen: &Observation) -> Round {
        let mut round = Round::new(self.last_round.replace(now).map_or(0.0, |last| now - last), seen);
        self.pods.compare(now, seen.samples, |interval, (span, calm_seconds)| {
            self.capacity.observe(interval, span);
            self.compliance.observe(interval, calm_seconds, seen.objective);
            round.add(interval);
        });
        if round.pods.answered > 0 {
            self.watched_seconds += round.seconds;
            self.observed_seconds += round.seconds;
            self.remembered_margin *= (-round.seconds / forecast::MEMORY_SECONDS).exp();
            self.costs = self.capacity.costs(round.seconds).or(self.costs);
            if round.requests > 0.0 || round.generated_tokens > 0.0 {
                for (mean, rate) in
                    self.mix.iter_mut().zip([round.prompt_tokens, round.generated_tokens, round.requests])
                {
                    blend(mean, rate, round.seconds / MIX_SECONDS);
                }
            }
            blend(&mut self.saturated, round.queues.len() as f64, round.seconds / SATURATION_SECONDS);
        }
        round
    }

    fn startup(&self) -> f64 {
        self.startup_seconds.unwrap_or(USUAL_STARTUP_SECONDS)
    }

    fn margin(&self) -> f64 {
        // A few minutes hold few bursts, and one of them is weak grounds for buying replicas.
        let trust = self.observed_seconds / (self.observed_seconds + HALF_TRUSTED_SECONDS);
        let expected = self.forecast.expected();
        let for_peaks = self.peaks().map_or(0.0, |peaks| peaks.floor.at(expected) - expected);
        (self.forecast.margin().max(for_peaks) * trust).max(self.remembered_margin)
    }

    /// The higher of this process's floor and the one that it inherited.
    fn peaks(&self) -> Option<Peaks> {
        let own = Peaks { floor: self.forecast.floor(), observed_seconds: self.observed_seconds.round() };
        let stands = |peaks: &Peaks| self.observed_seconds < peaks.observed_seconds + INHERITED_FLOOR_SECONDS;
        let height = |peaks: &Peaks| peaks.floor.at(self.forecast.expected());
        let known = self.remembered_peaks.filter(stands).into_iter().chain([own]);
        known.filter(|peaks| peaks.floor.replicas > 0.0).max_by(|a, b| height(a).total_cmp(&height(b)))
    }

    fn size(&mut self, round: &Round, costs: Costs, replicas_per_pod: f64, objective: &Objective) -> Sizing {
        let [prompt, generated, requests] = self.mix;
        let request_seconds = Some(costs.of(prompt, generated) / requests).filter(|work| work.is_normal());
        let work = |requests: f64| requests * request_seconds.unwrap_or(0.0);

        // Throughput stops rising at saturation, so what went into the queues is added to it.
        let measured = costs.of(round.prompt_tokens, round.generated_tokens) + work(round.queue_growth);
        let PodTally { answered, silent, warming } = round.pods;
        let mean = measured / f64::from(answered);
        let demand = measured + f64::from(warming) * mean + f64::from(silent) * mean.max(1.0);
        let limit = objective.time_to_first_token.as_secs_f64();
        let horizon = Horizon {
            startup_seconds: self.startup(),
            slack_seconds: SLACK * limit + BATCH_SLACK_SECONDS + ROUND_SLACK * round.seconds,
            budget: objective.budget(),
        };
        self.forecast.observe(round.seconds, demand * replicas_per_pod, horizon);

        // Whatever the costs say, a pod with a standing queue is full.
        let expected = self.forecast.expected().max(self.saturated * replicas_per_pod);
        // A queue stays on its pod. The most that others can do is take that pod's new requests.
        let clearing = |queue: &f64| ((work(*queue) - limit).max(0.0) / (self.startup().max(60.0))).min(1.0);
        let backlog =
            round.queues.iter().map(clearing).fold(0.0, |sum, share| sum + share) * replicas_per_pod;
        Sizing {
            demand: self.forecast.recent(),
            expected,
            backlog,
            total: (expected + self.margin()) / self.compliance.utilization + backlog,
            requests_per_second_per_replica: request_seconds
                .map(|seconds| 1.0 / (seconds * replicas_per_pod)),
        }
    }

    /// Before the costs are known: up to double for a long queue, else one for each busy pod.
    fn without_costs(&mut self, now: Duration, round: &Round, current: u32, replicas_per_pod: f64) -> u32 {
        let queued = round.queues.iter().sum::<f64>() / round.running.max(1.0);
        let busy = f64::from(round.busy + round.pods.silent + round.pods.warming) * replicas_per_pod;
        let busiest = self.busiest.record(now, ceil(busy).min(current), SETTLING);
        let ready = f64::from(round.pods.all()) * replicas_per_pod;
        if queued >= 0.5 { ceil(ready.min(current.into()) * (1.0 + queued.min(1.0))) } else { busiest }
    }

    /// It takes more evidence to remove a replica than to add one.
    fn restrain(
        &self,
        trail: &mut Trail,
        current: u32,
        round: &Round,
        sizing: Option<Sizing>,
        objective: &Objective,
    ) {
        let at_least = |trail: &Trail, replicas: f64| ceil(replicas).min(current).max(trail.replicas);
        if let Some(sizing) = sizing {
            let band = sizing.total + BAND;
            if sizing.total >= BAND {
                trail.apply(at_least(trail, band), Rule::Tolerance, || "the band against flapping".into());
            }
            // Whoever sized the fleet may have known of peaks that have not come yet. The more
            // erratic the load and the slower a start, the longer that is respected.
            let doubt = (-self.observed_seconds / DOUBT_SECONDS).exp();
            let drift = DOUBTED_DRIFT * (self.startup() / USUAL_STARTUP_SECONDS).sqrt();
            let margins = if self.peak_seen { 0.0 } else { DOUBTED_MARGINS };
            let possible =
                sizing.total + doubt * (drift * sizing.expected + margins * self.forecast.margin());
            trail.apply(at_least(trail, possible.min(self.inherited.into())), Rule::ShortHistory, || {
                format!(
                    "having seen only {} of this load",
                    duration(Duration::from_secs(self.observed_seconds as u64 / 60 * 60))
                )
            });
            if sizing.backlog >= 0.5 {
                trail.apply(current, Rule::Backlog, || format!("queues too long for {objective}"));
            }
        }
        if sizing.is_none() && round.pods.silent > 0 {
            trail.apply(current, Rule::PodsWithoutValue, || {
                count(round.pods.silent, "pod") + " without a value"
            });
        }
        let left = SETTLING.saturating_sub(Duration::from_secs_f64(self.watched_seconds));
        if !left.is_zero() {
            trail
                .apply_for(current, Rule::JustStarted, Some(left), || "the first minutes of watching".into());
        }
    }
}

/// Moves a running mean towards `value`.
fn blend(mean: &mut f64, value: f64, share: f64) {
    *mean += (value - *mean) * share.min(1.0);
}
