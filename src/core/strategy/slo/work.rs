//! The work's mean over a few seconds, and the highest that this has been lately.
//!
//! All figures are in fully busy replicas.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;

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

/// For each of the `SPANS`, the highest work and then each lower one that will follow it, with the Unix time at
/// which it runs out.
pub type StoredPeaks = [Vec<(f64, i64)>; 2];

#[derive(Clone, Debug)]
pub struct WorkHistory {
    /// The last rounds that had a value, with their lengths.
    rounds: VecDeque<(f64, Work)>,
    last_value: Duration,
    /// One for each of the `SPANS`.
    peaks: [Extreme<f64>; 2],
    /// From a checkpoint, until the first round places them on its clock.
    inherited: Option<StoredPeaks>,
    /// This round's, on a clock that is ahead by the longer span, so that an inherited peak has a time on it.
    now: Duration,
    date: i64,
}

impl WorkHistory {
    pub fn resume(mut stored: StoredPeaks) -> Self {
        stored.iter_mut().for_each(|peaks| peaks.retain(|(work, _)| (0.0..1e9).contains(work)));
        Self {
            rounds: VecDeque::new(),
            last_value: Duration::ZERO,
            peaks: [Extreme::highest(), Extreme::highest()],
            inherited: Some(stored),
            now: Duration::ZERO,
            date: 0,
        }
    }

    pub fn stored(&self) -> StoredPeaks {
        let class = |work: f64| (work + 1.0).log(STORED_PRECISION).floor();
        let of_span = |place: usize| {
            let all: Vec<_> = self.peaks[place].to_come(self.now, SPANS[place]).collect();
            let merged = |alike: &[(f64, Duration)]| {
                ((alike[0].0 * 100.0).round() / 100.0, self.date + alike[alike.len() - 1].1.as_secs() as i64)
            };
            all.chunk_by(|(a, _), (b, _)| class(*a) == class(*b)).map(merged).collect()
        };
        self.inherited.clone().unwrap_or_else(|| [0, 1].map(of_span))
    }

    /// Begins a round, whether or not it will have a value.
    pub fn advance(&mut self, now: Duration, date: Timestamp) {
        (self.now, self.date) = (now + SloArithmetic::EARLIER, date.as_second());
        for (place, stored) in self.inherited.take().into_iter().flatten().enumerate() {
            for (work, until) in stored {
                let left = Duration::from_secs(until.saturating_sub(self.date).try_into().unwrap_or(0));
                self.peaks[place].record(
                    self.now - SPANS[place] + left.min(SPANS[place]),
                    work,
                    SPANS[place],
                );
            }
        }
    }

    /// `seconds` are those since the last round.
    pub fn record(&mut self, seconds: f64, work: Work) {
        let gap = self.now.saturating_sub(std::mem::replace(&mut self.last_value, self.now));
        if gap.as_secs_f64() > seconds + MEAN_SECONDS {
            self.rounds.clear();
        }
        self.rounds.push_back((seconds, work));
        while self.rounds.front().is_some_and(|(oldest, _)| self.seconds() - oldest >= MEAN_SECONDS) {
            self.rounds.pop_front();
        }
        if self.is_warm() {
            let mean = self.mean();
            self.peaks.iter_mut().zip(SPANS).for_each(|(peaks, span)| _ = peaks.record(self.now, mean, span));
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
        self.peaks[place].peek(self.now, SPANS[place]).unwrap_or(0.0)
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
