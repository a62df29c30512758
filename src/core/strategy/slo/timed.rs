//! Requests as a latency histogram has them, and how many of them were over a limit.

use crate::core::{Sample, Tail};

/// Requests, and those of them that were slower than the bounds either side of the objective.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timed {
    pub count: f64,
    /// The sum of their latencies.
    pub seconds: f64,
    maybe_late: f64,
    surely_late: f64,
    bounds: [f64; 2],
}

impl Timed {
    pub fn over(seconds: f64, Sample { value, tail, .. }: Sample) -> Self {
        let (count, Tail { maybe_late, surely_late, bounds, mean_seconds }) = (value * seconds, tail);
        let [seconds, maybe_late, surely_late] =
            [mean_seconds, maybe_late, surely_late].map(|each| count * each);
        Self { count, seconds, maybe_late, surely_late, bounds }
    }

    /// Of requests that were timed elsewhere.
    pub fn with_share(count: f64, late_share: f64) -> Self {
        Self { count, maybe_late: count * late_share, surely_late: count * late_share, ..Self::default() }
    }

    /// The share that took longer than `limit`.
    ///
    /// A latency's tail falls off about exponentially. Prometheus' straight line through vLLM's
    /// bucket from 1 s to 2.5 s would call a third of it late at 2 s, when few are.
    pub fn late_share(&self, limit: f64) -> f64 {
        if self.count <= 0.0 {
            return 0.0;
        }
        let ([lower, upper], limit) = (self.bounds, limit.max(0.0));
        let [mean, maybe, surely] =
            [self.seconds, self.maybe_late, self.surely_late].map(|sum| sum / self.count);
        if limit >= upper {
            return surely;
        }
        let position = (limit - lower) / (upper - lower);
        let tail = if limit < lower {
            maybe.powf(limit / lower)
        } else {
            maybe.powf(1.0 - position) * surely.powf(position)
        };
        // Requests that crowd into the bucket have no tail to follow, but a mean above the limit takes this many.
        tail.max((mean - limit) / (upper - limit)).min(1.0)
    }

    /// How many of a `part` of these requests took longer than `limit`. The buckets settle that for most of them.
    /// The others are too few to estimate from, and so are taken to be late as often as their like in the whole.
    pub fn late_among(&self, part: &Self, limit: f64) -> f64 {
        let unsure =
            |one: &Self| if limit < self.bounds[0] { one.count } else { one.maybe_late } - one.surely_late;
        let share =
            (self.late_share(limit) * self.count - self.surely_late) / unsure(self).max(f64::MIN_POSITIVE);
        part.surely_late + share.clamp(0.0, 1.0) * unsure(part)
    }

    pub fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.seconds += other.seconds;
        self.maybe_late += other.maybe_late;
        self.surely_late += other.surely_late;
        self.bounds = if other.count > 0.0 { other.bounds } else { self.bounds };
    }

    pub fn add_late(&mut self, count: f64) {
        self.add(&Self { bounds: self.bounds, ..Self::with_share(count, 1.0) });
    }

    pub fn fade(&mut self, kept: f64) {
        for sum in [&mut self.count, &mut self.seconds, &mut self.maybe_late, &mut self.surely_late] {
            // A trace of one request long ago would otherwise stay a tail for hours.
            *sum = if *sum < 1e-9 { 0.0 } else { *sum * kept };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of 1,000 requests with that mean, from the buckets around 2 s.
    fn late(mean: f64, buckets: [(f64, f64); 2], limit: f64) -> f64 {
        let tail = Tail::around(2.0, 1000.0, 1000.0 * mean, buckets.into_iter()).unwrap();
        (1000.0 * Timed::over(2.0, Sample { value: 500.0, tail, ..Sample::default() }).late_share(limit))
            .round()
    }

    #[test]
    fn lateness_inside_a_bucket_and_under_it_follows_an_exponential_tail() {
        let at = |limit| late(0.4, [(1.0, 900.0), (3.0, 999.0)], limit);
        assert_eq!([-1.0, 0.5, 1.0, 2.0, 3.0, 4.0].map(at), [1000.0, 316.0, 100.0, 10.0, 1.0, 1.0]);
        assert_eq!(Tail::around(2.0, 1000.0, 400.0, [].into_iter()), None);
    }

    #[test]
    fn requests_that_are_all_in_one_bucket_are_judged_by_their_mean() {
        assert_eq!([1.5, 2.4].map(|mean| late(mean, [(1.0, 0.0), (2.5, 1000.0)], 2.0)), [0.0, 800.0]);
        assert_eq!(late(2.4, [(1.0, 0.0), (2.5, 999.0)], 2.0), 800.0);
    }

    #[test]
    fn a_sum_that_the_buckets_rule_out_makes_no_request_late() {
        assert_eq!([1e6, f64::NAN].map(|mean| late(mean, [(1.0, 990.0), (2.5, 1000.0)], 2.0)), [0.0; 2]);
    }
}
