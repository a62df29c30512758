//! Cumulative histograms: their growth between two samples, and statistics of that.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The figure to take from a histogram.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Statistic {
    #[default]
    Mean,
    P50,
    P90,
    P95,
    P99,
}

impl Statistic {
    pub fn quantile(self) -> Option<f64> {
        match self {
            Self::Mean => None,
            Self::P50 => Some(0.5),
            Self::P90 => Some(0.9),
            Self::P95 => Some(0.95),
            Self::P99 => Some(0.99),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Histogram {
    pub count: f64,
    pub sum: f64,
    /// Finite upper bounds, rising, each with the observations at or under it.
    pub buckets: Vec<(f64, f64)>,
}

impl Histogram {
    /// What was observed after `earlier`. A count that fell means a restart: all of it is new.
    pub fn since(&self, earlier: &Self) -> Self {
        if self.count < earlier.count {
            return self.clone();
        }
        let grown = |&(bound, count): &(f64, f64)| (bound, (count - earlier.at_or_under(bound)).max(0.0));
        Self {
            count: self.count - earlier.count,
            sum: (self.sum - earlier.sum).max(0.0),
            buckets: self.buckets.iter().map(grown).collect(),
        }
    }

    pub fn add(&mut self, other: &Self) {
        if self.bounds().eq(other.bounds()) {
            self.buckets.iter_mut().zip(&other.buckets).for_each(|(own, other)| own.1 += other.1);
        } else {
            let mut bounds: Vec<f64> = self.bounds().chain(other.bounds()).collect();
            bounds.sort_by(f64::total_cmp);
            bounds.dedup();
            let sum = |bound| (bound, self.at_or_under(bound) + other.at_or_under(bound));
            self.buckets = bounds.into_iter().map(sum).collect();
        }
        self.count += other.count;
        self.sum += other.sum;
    }

    /// Keeps a share of every observation.
    pub fn fade(&mut self, kept: f64) {
        let counts = self.buckets.iter_mut().map(|bucket| &mut bucket.1);
        counts.chain([&mut self.count, &mut self.sum]).for_each(|figure| *figure *= kept);
    }

    pub(super) fn bounds(&self) -> impl Iterator<Item = f64> {
        self.buckets.iter().map(|bucket| bucket.0)
    }

    /// The observations known to be at or under `bound`.
    pub fn at_or_under(&self, bound: f64) -> f64 {
        let above = self.buckets.partition_point(|bucket| bucket.0 <= bound);
        self.buckets[..above].last().map_or(0.0, |bucket| bucket.1)
    }

    /// Nothing without observations.
    pub fn mean(&self) -> Option<f64> {
        (self.count > 0.0).then(|| self.sum / self.count)
    }

    /// Interpolated inside its bucket, as `histogram_quantile` does; past the last bound it is that
    /// bound. Nothing without observations or buckets.
    pub fn quantile(&self, quantile: f64) -> Option<f64> {
        let rank = (self.count > 0.0).then_some(quantile * self.count)?;
        let (mut lower, mut below) = (0.0, 0.0);
        for (index, &(bound, count)) in self.buckets.iter().enumerate() {
            if count >= rank && count > below {
                let share = (rank - below) / (count - below);
                let straight = lower + (bound - lower) * share;
                return Some(if index == 0 { straight.min(self.in_first_bucket(share)) } else { straight });
            }
            (lower, below) = (bound, count);
        }
        self.buckets.last().map(|bucket| bucket.0)
    }

    /// The value that `share` of the first bucket's observations are under, going by the sum.
    ///
    /// That bucket can be thousands of times wider than what is in it: vLLM's for queue time ends at
    /// 0.3 s, and waits of 20 µs are no p95 of 0.285 s. Its mean is at most what the other buckets
    /// leave of the sum, and waits fall off about exponentially from their mean.
    fn in_first_bucket(&self, share: f64) -> f64 {
        let next_counts = self.buckets.iter().skip(1).map(|bucket| bucket.1).chain([self.count]);
        let others: f64 =
            self.buckets.iter().zip(next_counts).map(|(&(bound, count), next)| bound * (next - count)).sum();
        let mean = (self.sum - others) / self.buckets[0].1;
        // A sum that the buckets contradict bounds nothing.
        if mean < 0.0 || share >= 1.0 { f64::INFINITY } else { -mean * (-share).ln_1p() }
    }
}
