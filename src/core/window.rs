//! Sliding windows over time. A sample exactly one span old has left its window.

use std::collections::VecDeque;
use std::time::Duration;

/// A fleet total, where some pods gave no value.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Total {
    /// What may order replicas.
    pub low: f64,
    /// What keeps them.
    pub high: f64,
}

impl Total {
    /// As one figure, for a fleet that is meant to carry `capacity`.
    pub fn within(self, capacity: f64) -> f64 {
        self.low.max(self.high.min(capacity))
    }
}

/// Recent fleet totals, in a ring buffer.
#[derive(Clone, Debug, Default)]
pub struct Window {
    samples: VecDeque<(Duration, Total)>,
}

impl Window {
    /// Adds a sample and forgets those that are `keep` old.
    pub fn record(&mut self, now: Duration, total: Total, keep: Duration) {
        while self.samples.pop_front_if(|(at, _)| *at + keep <= now).is_some() {}
        self.samples.push_back((now, total));
    }

    /// The mean over the `span` that ends at the newest sample; a window not yet full averages
    /// what it has.
    pub fn mean(&self, span: Duration) -> Total {
        let Some(&(now, _)) = self.samples.back() else { return Total::default() };
        let first = self.samples.partition_point(|(at, _)| *at + span <= now).min(self.samples.len() - 1);
        let add = |(low, high): (f64, f64), (_, total): &(_, Total)| (low + total.low, high + total.high);
        let ((low, high), count) =
            (self.samples.range(first..).rev().fold((0.0, 0.0), add), (self.samples.len() - first) as f64);
        Total { low: low / count, high: high / count }
    }
}

/// The highest, or the lowest, recent value.
#[derive(Clone, Debug)]
pub struct Extreme<T> {
    highest: bool,
    /// Oldest and most extreme first: an entry that a newer one matches can never win again.
    entries: VecDeque<(Duration, T)>,
}

impl<T: Copy + PartialOrd> Extreme<T> {
    pub fn highest() -> Self {
        Self { highest: true, entries: VecDeque::new() }
    }

    pub fn lowest() -> Self {
        Self { highest: false, entries: VecDeque::new() }
    }

    /// Adds a value and returns the extreme of the last `span`.
    pub fn record(&mut self, now: Duration, value: T, span: Duration) -> T {
        while self.entries.front().is_some_and(|(at, _)| *at + span <= now) {
            self.entries.pop_front();
        }
        while self.entries.back().is_some_and(|(_, old)| self.reaches(value, *old)) {
            self.entries.pop_back();
        }
        self.entries.push_back((now, value));
        self.entries[0].1
    }

    /// The extreme of the last `span`.
    pub fn peek(&self, now: Duration, span: Duration) -> Option<T> {
        self.entries.iter().find(|(at, _)| *at + span > now).map(|(_, value)| *value)
    }

    /// The extreme of the last `span`, and each that will follow it if nothing is added, with its time left.
    pub fn to_come(&self, now: Duration, span: Duration) -> impl Iterator<Item = (T, Duration)> {
        self.entries.iter().filter_map(move |(at, value)| Some((*value, (*at + span).checked_sub(now)?)))
    }

    /// How long until nothing in the window holds the fleet at `level`.
    pub fn holds_for(&self, now: Duration, level: T, span: Duration) -> Duration {
        let last = self.entries.iter().rev().find(|(_, value)| self.reaches(*value, level));
        last.map_or(Duration::ZERO, |(at, _)| (*at + span).saturating_sub(now))
    }

    fn reaches(&self, value: T, level: T) -> bool {
        if self.highest { value >= level } else { value <= level }
    }
}
