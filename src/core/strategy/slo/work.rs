//! The work's mean over a few seconds, and the highest that this has been lately.
//!
//! All figures are in fully busy replicas.

use std::collections::VecDeque;
use std::time::Duration;

use crate::core::SloArithmetic;
use crate::core::window::Extreme;

/// Shorter bursts are taken up by the engines' batches.
const MEAN_SECONDS: f64 = 20.0;
/// The earlier peak counts as no more than this multiple of the recent one, so that a model that has gone quiet shrinks.
const EARLIER_AT_MOST: f64 = 4.0;
/// A checkpoint keeps one peak for each factor of this size.
const STORED_PRECISION: f64 = 1.05;

const SPANS: [Duration; 2] = [SloArithmetic::RECENT, SloArithmetic::EARLIER];

/// What one round found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    /// What the pods served, queued and refused, at the learnt prices.
    pub priced: f64,
    /// The replicas with a standing queue, which are full whatever the prices say, and what clears those queues.
    pub full: f64,
    /// What the pods without a value may be carrying besides. It keeps replicas, and orders none.
    pub unseen: f64,
}

/// For each of the `SPANS`, the highest work and then each lower one that will follow it, with its seconds left.
pub type StoredPeaks = [Vec<(f64, u32)>; 2];

#[derive(Clone, Debug)]
pub struct WorkHistory {
    /// The last rounds that had a value, with their lengths.
    rounds: VecDeque<(f64, Work)>,
    /// One for each of the `SPANS`.
    peaks: [Extreme<f64>; 2],
    /// From a checkpoint, until the first round gives them a time.
    inherited: Option<StoredPeaks>,
    /// The last round's, on a clock that is ahead by the longer span, so that an inherited peak has a time on it.
    now: Option<Duration>,
}

impl WorkHistory {
    pub fn resume(stored: StoredPeaks) -> Self {
        let inherited =
            Some(stored).filter(|peaks| peaks.iter().flatten().all(|(work, _)| (0.0..1e9).contains(work)));
        Self {
            rounds: VecDeque::new(),
            peaks: [Extreme::highest(), Extreme::highest()],
            inherited,
            now: None,
        }
    }

    pub fn stored(&self) -> StoredPeaks {
        let Some(now) = self.now else { return self.inherited.clone().unwrap_or_default() };
        let class = |work: f64| (work + 1.0).log(STORED_PRECISION).floor();
        [0, 1].map(|place| {
            let all: Vec<_> = self.peaks[place].to_come(now, SPANS[place]).collect();
            let alike = all.chunk_by(|(a, _), (b, _)| class(*a) == class(*b));
            alike
                .map(|alike| {
                    ((alike[0].0 * 100.0).round() / 100.0, alike[alike.len() - 1].1.as_secs() as u32)
                })
                .collect()
        })
    }

    /// `seconds` are those since the last round, with a value or without.
    pub fn record(&mut self, now: Duration, seconds: f64, work: Work) {
        let now = now + SloArithmetic::EARLIER;
        for (place, stored) in self.inherited.take().into_iter().flatten().enumerate() {
            for (work, seconds_left) in stored {
                let left = Duration::from_secs(seconds_left.into()).min(SPANS[place]);
                self.peaks[place].record(now - SPANS[place] + left, work, SPANS[place]);
            }
        }
        if self.now.replace(now).is_some_and(|last| (now - last).as_secs_f64() > seconds + MEAN_SECONDS) {
            self.rounds.clear();
        }
        self.rounds.push_back((seconds, work));
        while self.rounds.front().is_some_and(|(oldest, _)| self.seconds() - oldest >= MEAN_SECONDS) {
            self.rounds.pop_front();
        }
        if self.is_warm() {
            let mean = self.mean();
            self.peaks.iter_mut().zip(SPANS).for_each(|(peaks, span)| _ = peaks.record(now, mean, span));
        }
    }

    /// Whether it has a whole mean. A shorter one is too noisy to be remembered.
    pub fn is_warm(&self) -> bool {
        self.seconds() >= MEAN_SECONDS
    }

    pub fn mean(&self) -> f64 {
        self.mean_of(|work| work.priced).max(self.mean_of(|work| work.full))
    }

    pub fn unseen(&self) -> f64 {
        self.mean_of(|work| work.unseen).max(self.rounds.back().map_or(0.0, |(_, work)| work.unseen))
    }

    pub fn recent_peak(&self) -> f64 {
        self.peak(0).max(self.mean())
    }

    /// What the spare replicas are measured against. Bursts come in spells, so it reaches further back.
    pub fn earlier_peak(&self) -> f64 {
        let recent = self.recent_peak();
        self.peak(1).clamp(recent, EARLIER_AT_MOST * recent)
    }

    fn peak(&self, place: usize) -> f64 {
        self.now.and_then(|now| self.peaks[place].peek(now, SPANS[place])).unwrap_or(0.0)
    }

    fn seconds(&self) -> f64 {
        self.rounds.iter().map(|(seconds, _)| seconds).sum()
    }

    /// A queue that falls by more than was served can take the sum below zero.
    fn mean_of(&self, part: impl Fn(&Work) -> f64) -> f64 {
        (self.rounds.iter().map(|(seconds, work)| seconds * part(work)).sum::<f64>() / self.seconds())
            .max(0.0)
    }
}
