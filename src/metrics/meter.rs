//! Successive snapshots of one metric on one server, turned into a value each time.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::{Absence, Aggregation, Candidate, Histogram, Snapshot, Statistic};

#[derive(Clone, Debug, Default)]
pub struct Meter {
    /// The raw name, time and content of the last counter or histogram snapshot.
    last: Option<Box<(String, Duration, Snapshot)>>,
    /// What each series of a histogram gained in each recent round that had requests.
    recent: VecDeque<(Duration, u64, Histogram)>,
}

impl Meter {
    /// A gauge's value, a counter's rate per second, or a histogram's statistic over `window`.
    pub fn read(
        &mut self,
        candidate: &Candidate,
        snapshot: Snapshot,
        statistic: Statistic,
        window: Duration,
        now: Duration,
    ) -> Result<f64, Absence> {
        let combine = candidate.combine;
        if let Snapshot::Gauge(series) = &snapshot {
            return combine
                .of(series.values().copied())
                .ok_or(Absence::NoSeriesMatch)
                .and_then(Absence::check);
        }
        let last = self.last.take().filter(|last| last.0 == candidate.raw && last.1 < now);
        let value = match (&snapshot, last.as_deref()) {
            (Snapshot::Counter(series), Some((_, then, Snapshot::Counter(earlier)))) => {
                let seconds = (now - *then).as_secs_f64();
                // A counter that fell was reset, so all that it holds is new.
                let grown = |value: f64, before: f64| if value < before { value } else { value - before };
                let rates = series
                    .iter()
                    .filter_map(|(key, value)| Some(grown(*value, *earlier.get(key)?) / seconds));
                combine.of(rates).ok_or(Absence::FirstSample)
            }
            (Snapshot::Histogram(series), Some((_, _, Snapshot::Histogram(earlier))))
                if series.keys().any(|key| earlier.contains_key(key)) =>
            {
                self.recent.retain(|(at, ..)| *at + window > now);
                let gains =
                    series.iter().filter_map(|(key, new)| Some((now, *key, new.since(earlier.get(key)?))));
                self.recent.extend(gains.filter(|(.., gain)| gain.count > 0.0));
                self.statistic(statistic, combine)
            }
            _ => {
                self.recent.clear();
                Err(Absence::FirstSample)
            }
        };
        self.last = Some(Box::new((candidate.raw.clone(), now, snapshot)));
        value.and_then(Absence::check)
    }

    /// `max` and `min` compare the series; otherwise their observations are pooled.
    fn statistic(&self, statistic: Statistic, combine: Aggregation) -> Result<f64, Absence> {
        if self.recent.is_empty() {
            // The server answered and had no requests: that is idleness, not missing data.
            return Ok(0.0);
        }
        let apart = matches!(combine, Aggregation::Max | Aggregation::Min);
        let mut pools: BTreeMap<u64, Histogram> = BTreeMap::new();
        for (_, key, gain) in &self.recent {
            pools.entry(if apart { *key } else { 0 }).or_default().add(gain);
        }
        let figure =
            |pool: &Histogram| statistic.quantile().map_or_else(|| pool.mean(), |q| pool.quantile(q));
        combine.of(pools.values().filter_map(figure)).ok_or(Absence::NoBuckets)
    }
}
