//! A model's recent latencies at its objective's percentile, for the dashboard.

use std::time::Duration;

use crate::core::Objective;
use crate::metrics::Histogram;
use crate::sources::Survey;

/// Older requests fade away over this time.
const MEMORY: Duration = Duration::from_secs(60);
/// The `latency` label of each, and its histogram's logical name.
const LATENCIES: [(&str, &str); 2] =
    [("first_token", "time_to_first_token_seconds"), ("output_token", "output_token_seconds")];

#[derive(Default)]
pub struct RecentLatencies {
    histograms: [Histogram; 2],
    at: Duration,
}

/// One of the latencies that an objective limits.
#[derive(Clone, Copy, Debug)]
pub struct Latency {
    pub label: &'static str,
    pub limit: Duration,
    /// Nothing without recent requests.
    pub seconds: Option<f64>,
}

impl RecentLatencies {
    /// Adds the requests that the `surveys` timed.
    pub fn follow(&mut self, now: Duration, objective: &Objective, surveys: &[&Survey]) -> Vec<Latency> {
        let kept = (-now.saturating_sub(std::mem::replace(&mut self.at, now)).div_duration_f64(MEMORY)).exp();
        let limits = [objective.time_to_first_token, objective.time_per_output_token];
        let latency =
            |((histogram, (label, metric)), limit): ((&mut Histogram, (_, &str)), Option<Duration>)| {
                let limit = limit?;
                histogram.fade(kept);
                if histogram.count < 0.1 {
                    *histogram = Histogram::default();
                }
                let sources =
                    surveys.iter().filter_map(|survey| survey.sources.iter().find(|one| one.name == metric));
                sources
                    .flat_map(|source| &source.all)
                    .flat_map(|reply| &reply.timed)
                    .for_each(|new| histogram.add(new));
                Some(Latency { label, limit, seconds: histogram.quantile(objective.share) })
            };
        self.histograms.iter_mut().zip(LATENCIES).zip(limits).filter_map(latency).collect()
    }
}
