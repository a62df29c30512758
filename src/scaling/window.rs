//! Sliding windows over time. A sample exactly one span old has left its window.

use std::collections::VecDeque;
use std::time::Duration;

/// Recent fleet totals, in a ring buffer.
#[derive(Clone, Debug, Default)]
pub struct Window {
    samples: VecDeque<(Duration, f64)>,
}

impl Window {
    /// Adds a sample and forgets those that are `keep` old.
    pub fn record(&mut self, now: Duration, value: f64, keep: Duration) {
        while self.samples.front().is_some_and(|(at, _)| *at + keep <= now) {
            self.samples.pop_front();
        }
        self.samples.push_back((now, value));
    }

    /// The mean over the `span` that ends at the newest sample; a window not yet full averages
    /// what it has. NaN before the first sample.
    pub fn mean(&self, span: Duration) -> f64 {
        let Some(&(now, newest)) = self.samples.back() else { return f64::NAN };
        let older = self.samples.iter().rev().skip(1).take_while(|(at, _)| *at + span > now);
        let (sum, count) = older.fold((newest, 1.0), |(sum, count), (_, value)| (sum + value, count + 1.0));
        sum / count
    }
}

/// The highest, or the lowest, recent recommendation.
#[derive(Clone, Debug)]
pub struct Extreme {
    highest: bool,
    /// Oldest and most extreme first: an entry that a newer one matches can never win again.
    entries: VecDeque<(Duration, u32)>,
}

impl Extreme {
    pub fn highest() -> Self {
        Self { highest: true, entries: VecDeque::new() }
    }

    pub fn lowest() -> Self {
        Self { highest: false, entries: VecDeque::new() }
    }

    /// Adds a recommendation and returns the extreme of the last `span`.
    pub fn record(&mut self, now: Duration, value: u32, span: Duration) -> u32 {
        while self.entries.front().is_some_and(|(at, _)| *at + span <= now) {
            self.entries.pop_front();
        }
        while self.entries.back().is_some_and(|(_, old)| self.reaches(value, *old)) {
            self.entries.pop_back();
        }
        self.entries.push_back((now, value));
        self.entries[0].1
    }

    /// How long until nothing in the window holds the fleet at `level`.
    pub fn holds_for(&self, now: Duration, level: u32, span: Duration) -> Duration {
        let last = self.entries.iter().rev().find(|(_, value)| self.reaches(*value, level));
        last.map_or(Duration::ZERO, |(at, _)| (*at + span).saturating_sub(now))
    }

    fn reaches(&self, value: u32, level: u32) -> bool {
        if self.highest { value >= level } else { value <= level }
    }
}
