//! A ready pod: an engine, and the figures that its `/metrics` page would show.

use super::engine::{Engine, Event, Replica, Request};
use crate::core::Phase;
use crate::metrics::Histogram;

/// vLLM's bucket bounds, so that a strategy sees latency as coarsely as it would in a cluster.
const FIRST_TOKEN_BOUNDS: &[f64] = &[
    0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0, 20.0, 40.0,
    80.0, 160.0, 640.0, 2560.0,
];
const PER_TOKEN_BOUNDS: &[f64] = &[
    0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0, 20.0, 40.0, 80.0,
];
const REQUEST_BOUNDS: &[f64] = &[
    0.3, 0.5, 0.8, 1.0, 1.5, 2.0, 2.5, 5.0, 10.0, 15.0, 20.0, 30.0, 40.0, 50.0, 60.0, 120.0, 240.0, 480.0,
    960.0, 1920.0, 7680.0,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Latency {
    FirstToken,
    PerToken,
    Queue,
    Prefill,
    EndToEnd,
}

/// Every observation since the pod started.
#[derive(Clone, Debug)]
pub struct Observations {
    latency: Latency,
    bounds: &'static [f64],
    /// One count a bound, and one for what is past the last; not cumulative.
    counts: Vec<f64>,
    pub sum: f64,
}

impl Observations {
    fn new(latency: Latency) -> Self {
        let bounds = match latency {
            Latency::FirstToken => FIRST_TOKEN_BOUNDS,
            Latency::PerToken => PER_TOKEN_BOUNDS,
            Latency::Queue | Latency::Prefill | Latency::EndToEnd => REQUEST_BOUNDS,
        };
        Self { latency, bounds, counts: vec![0.0; bounds.len() + 1], sum: 0.0 }
    }

    fn observe(&mut self, event: &Event) {
        let (seconds, weight) = match (self.latency, *event) {
            (Latency::FirstToken, Event::FirstToken { ttft, .. }) => (ttft, 1.0),
            (Latency::Queue, Event::FirstToken { queued, .. }) => (queued, 1.0),
            (Latency::Prefill, Event::FirstToken { queued, ttft }) => (ttft - queued, 1.0),
            (Latency::EndToEnd, Event::Finished { latency, .. }) => (latency, 1.0),
            (Latency::PerToken, Event::Finished { request, ttft, latency }) if request.output > 1 => {
                let gaps = f64::from(request.output - 1);
                ((latency - ttft) / gaps, gaps)
            }
            _ => return,
        };
        self.counts[self.bounds.partition_point(|&bound| bound < seconds)] += weight;
        self.sum += seconds * weight;
    }

    pub fn count(&self) -> f64 {
        self.counts.iter().sum()
    }

    /// The count, and the two buckets nearest to `limit`: all of the histogram that an objective reads.
    pub fn around(&self, limit: f64) -> (f64, [(f64, f64); 2]) {
        let upper = self.bounds.partition_point(|bound| *bound < limit).clamp(1, self.bounds.len() - 1);
        let below: f64 = self.counts[..upper].iter().sum();
        (self.count(), [(self.bounds[upper - 1], below), (self.bounds[upper], below + self.counts[upper])])
    }

    /// The histogram as a page has it.
    pub fn export(&self) -> Histogram {
        Histogram { count: self.count(), sum: self.sum, buckets: self.buckets().collect() }
    }

    /// Each upper bound with the observations at or under it.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, f64)> {
        self.bounds.iter().zip(&self.counts).scan(0.0, |total, (bound, count)| {
            *total += count;
            Some((*bound, *total))
        })
    }
}

pub struct Pod {
    /// Rises with each pod that becomes ready.
    pub id: u64,
    pub replica: Replica,
    pub finished: f64,
    /// Only those that the autoscaler reads.
    histograms: Vec<Observations>,
}

impl Pod {
    pub fn new(id: u64, engine: Engine, latencies: &[Latency]) -> Self {
        let histograms = latencies.iter().copied().map(Observations::new).collect();
        Self { id, replica: Replica::new(engine), finished: 0.0, histograms }
    }

    pub fn of(self, phase: Phase) -> Self {
        Self { replica: self.replica.of(phase), ..self }
    }

    pub fn histogram(&self, latency: Latency) -> Option<&Observations> {
        self.histograms.iter().find(|histogram| histogram.latency == latency)
    }

    pub fn in_flight(&self) -> usize {
        self.replica.running() + self.replica.waiting()
    }

    /// Runs up to `now`, and then takes `request` if there is one.
    pub fn run(&mut self, now: f64, request: Option<Request>, observe: &mut impl FnMut(Event)) {
        let mut meter = |event: Event| {
            self.finished += f64::from(matches!(event, Event::Finished { .. }));
            self.histograms.iter_mut().for_each(|histogram| histogram.observe(&event));
            observe(event);
        };
        match request {
            Some(request) => self.replica.submit(now, request, &mut meter),
            None => self.replica.advance(now, &mut meter),
        }
    }
}
