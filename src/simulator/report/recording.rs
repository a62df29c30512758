//! Latency and fleet size through one replay, in memory that does not grow with the requests.

use anyhow::Result;
use hdrhistogram::Histogram;
use serde::Serialize;

use crate::simulator::cluster::Cluster;
use crate::simulator::engine::Event;
use crate::simulator::impact::RequestImpact;
use crate::simulator::replay::Observer;

/// Latencies are counted in microseconds.
const UNITS: f64 = 1e6;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Quantiles {
    pub p50: f64,
    pub p95: f64,
    pub p99: f64,
}

impl Quantiles {
    pub(super) fn of(histogram: &Histogram<u32>) -> Option<Self> {
        let at = |share| quantile(histogram, share);
        Some(Self { p50: at(0.5)?, p95: at(0.95)?, p99: at(0.99)? })
    }
}

fn quantile(histogram: &Histogram<u32>, share: f64) -> Option<f64> {
    (!histogram.is_empty()).then(|| histogram.value_at_quantile(share) as f64 / UNITS)
}

/// One step of a timeline. Requests belong to the step in which they arrived.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Moment {
    /// Ready and starting pods, on average.
    pub replicas: Option<f64>,
    /// At the objective's percentile.
    pub ttft_seconds: Option<f64>,
    pub missed_requests: u64,
}

#[derive(Clone)]
struct Step {
    ttft: Histogram<u32>,
    missed: u64,
    replicas: f64,
    rounds: f64,
}

pub(super) struct Recording {
    step_seconds: f64,
    steps: Vec<Step>,
    pub ttft: Histogram<u32>,
    pub tpot: Histogram<u32>,
    pub failed: u64,
    pub impact: RequestImpact,
    pub peak_replicas: u32,
}

impl Recording {
    pub fn new(seconds: f64, step_seconds: f64) -> Result<Self> {
        let step = Step { ttft: Histogram::new(2)?, missed: 0, replicas: 0.0, rounds: 0.0 };
        Ok(Self {
            step_seconds,
            steps: vec![step; (seconds / step_seconds) as usize + 1],
            ttft: Histogram::new(3)?,
            tpot: Histogram::new(3)?,
            failed: 0,
            impact: RequestImpact::default(),
            peak_replicas: 0,
        })
    }

    pub fn timeline(&self, share: f64) -> Vec<Moment> {
        let moment = |step: &Step| Moment {
            replicas: (step.rounds > 0.0).then(|| step.replicas / step.rounds),
            ttft_seconds: quantile(&step.ttft, share),
            missed_requests: step.missed,
        };
        self.steps.iter().map(moment).collect()
    }

    fn fleet(&mut self, now: f64, replicas: u32) {
        self.peak_replicas = self.peak_replicas.max(replicas);
        let step = self.step(now);
        step.replicas += f64::from(replicas);
        step.rounds += 1.0;
    }

    fn step(&mut self, at: f64) -> &mut Step {
        let index = ((at / self.step_seconds) as usize).min(self.steps.len() - 1);
        &mut self.steps[index]
    }
}

fn record(histogram: &mut Histogram<u32>, seconds: f64) {
    let value = (seconds * UNITS) as u64;
    if histogram.record(value).is_err() {
        histogram.saturating_record(value);
    }
}

impl Observer for Recording {
    fn request(&mut self, event: &Event, within_objective: bool) {
        let (request, waited) = match *event {
            Event::FirstToken { .. } => return,
            Event::Finished { request, ttft, latency } => {
                request.time_per_token(latency - ttft).inspect(|tpot| record(&mut self.tpot, *tpot));
                (request, Some(ttft))
            }
            Event::GaveUp { request, waited } => {
                self.failed += 1;
                // Leaving out those that timed out would make an overload's quantiles look better.
                (request, waited)
            }
        };
        self.step(request.at).missed += u64::from(!within_objective);
        if let Some(waited) = waited {
            record(&mut self.ttft, waited);
            record(&mut self.step(request.at).ttft, waited);
        }
    }

    fn impact(&mut self, impact: RequestImpact) {
        self.impact.add(impact);
    }

    fn round(&mut self, now: f64, cluster: &Cluster) {
        self.fleet(now, cluster.replicas());
    }

    fn round_of_pools(&mut self, now: f64, [prefill, decode]: [u32; 2]) {
        self.fleet(now, prefill + decode);
    }
}
