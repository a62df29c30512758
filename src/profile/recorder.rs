//! Rounds of readings from several servers, turned into gains that survive restarts and gaps.

use std::collections::{BTreeMap, BTreeSet};

use super::totals::{Batch, Quantity, RunTotals, amount};
use super::{Profile, Reading, summary};
use crate::metrics::Histogram;

/// Past this many remembered series of one server, those that have left its page are forgotten.
const MAX_SERIES: usize = 50_000;

pub struct Sample {
    /// Tells this server from every other in the run.
    pub server: String,
    /// It was started during the run, so all that it has counted belongs to the run.
    pub is_new: bool,
    /// None if it did not answer.
    pub reading: Option<Reading>,
}

#[derive(Default)]
pub struct Recorder {
    servers: BTreeMap<String, Server>,
    engines: BTreeSet<String>,
    totals: RunTotals,
    /// The time and the gauges of the last round.
    last: Option<(f64, BTreeMap<Quantity, f64>)>,
    restarts: u32,
    samples: u32,
    missed: u32,
}

#[derive(Default)]
struct Server {
    process_start: Option<f64>,
    /// Kept when a series leaves the page, so that its return is not taken for growth from zero.
    totals: BTreeMap<(Quantity, u64), Histogram>,
    /// Quantities whose value at the start is not known yet.
    without_baseline: BTreeSet<Quantity>,
}

impl Recorder {
    /// `now` is in seconds, from any origin.
    pub fn round(&mut self, now: f64, samples: Vec<Sample>) {
        let (mut gains, mut levels) = (Batch::default(), BTreeMap::new());
        for Sample { server, is_new, reading } in samples {
            self.samples = self.samples.saturating_add(1);
            let Some(reading) = reading else {
                self.missed = self.missed.saturating_add(1);
                continue;
            };
            self.engines.extend(reading.engine.clone());
            let busy = reading.gauges.get(&Quantity::Running).map(|running| f64::from(*running > 0.0));
            for (quantity, level) in
                reading.gauges.clone().into_iter().chain(busy.map(|busy| (Quantity::BusyServers, busy)))
            {
                *levels.entry(quantity).or_default() += level;
            }
            if is_new || self.servers.contains_key(&server) {
                let restarted = self.servers.entry(server).or_default().advance(reading, &mut gains);
                self.restarts += u32::from(restarted);
            } else {
                let Reading { process_start, totals, unusable, .. } = reading;
                self.servers.insert(server, Server { process_start, totals, without_baseline: unusable });
            }
        }
        if let Some(busy) = levels.get(&Quantity::BusyServers).map(|servers: &f64| servers.min(1.0)) {
            levels.extend([(Quantity::Busy, busy), (Quantity::Idle, 1.0 - busy)]);
        }
        if let Some((then, earlier)) = self.last.take() {
            gains.add(Quantity::Seconds, &amount(now - then));
            // Only the requests are gauges: a counter that a page declares as one is not integrated.
            for (quantity, level) in levels.range(Quantity::Running..) {
                let mean = f64::midpoint(*earlier.get(quantity).unwrap_or(level), *level);
                gains.add(*quantity, &amount(mean * (now - then)));
            }
            self.totals.push(gains);
        }
        self.last = Some((now, levels));
    }

    /// The run so far. Its target, start and job are for the caller to fill in.
    pub fn profile(&self) -> Profile {
        let engines: Vec<_> = self.engines.iter().map(String::as_str).collect();
        Profile {
            engine: (!engines.is_empty()).then(|| engines.join("+")),
            servers: self.servers.len() as u32,
            restarts: self.restarts,
            samples: self.samples,
            missed_samples: self.missed,
            ..summary::of(&self.totals)
        }
    }
}

impl Server {
    /// Adds what the server gained since its last reading, and says whether it restarted.
    fn advance(&mut self, reading: Reading, gains: &mut Batch) -> bool {
        let pairs = reading.totals.iter().filter_map(|(key, new)| Some((self.totals.get(key)?, new)));
        let fell: Vec<bool> =
            pairs.filter(|(old, _)| old.count > 0.0).map(|(old, new)| new.count < old.count).collect();
        // After a restart, a series that was small may already have passed its old value. One series
        // that falls among many is one worker's own reset, which `since` handles.
        let most_fell = fell.iter().filter(|fell| **fell).count() * 2 > fell.len();
        let started_anew =
            self.process_start.zip(reading.process_start).is_some_and(|(old, new)| (new - old).abs() > 1.0);
        let restarted = most_fell || started_anew;
        if restarted {
            *self = Self::default();
        }
        for (key @ (quantity, _), new) in &reading.totals {
            match self.totals.get(key) {
                Some(old) => gains.add(*quantity, &new.since(old)),
                None if self.without_baseline.contains(quantity) => {}
                // Engines add a series when its first request ends.
                None => gains.add(*quantity, new),
            }
        }
        self.without_baseline.retain(|quantity| reading.unusable.contains(quantity));
        self.process_start = reading.process_start.or(self.process_start);
        if self.totals.len() > MAX_SERIES {
            self.totals.clear();
        }
        self.totals.extend(reading.totals);
        restarted
    }
}
