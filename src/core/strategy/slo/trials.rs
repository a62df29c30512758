//! Imagined fleets of every size, each with a queue of its own, that are given the real demand.
//!
//! A burst is late only for as much of it as waits too long, so no single height describes what it
//! needed. A queue does: it gives the work that each size would have served late, lately and over hours.

/// Bursts come in spells, so the recent past counts for most...
const SHORT_MEMORY_SECONDS: f64 = 500.0;
pub const LONG_MEMORY_SECONDS: f64 = 21_600.0;
/// ...and the hours before it for this share.
const LONG_SHARE: f64 = 0.3;
/// A longer queue would have been met with more replicas.
const LONGEST_QUEUE_SECONDS: f64 = 120.0;
/// Each size is about 13% above the last, up to 3,000 replicas.
const SIZES: u32 = 65;
const SIZES_PER_E: f64 = 8.0;

/// Work in replica-seconds, as each of the two memories has it.
#[derive(Clone, Copy, Debug, Default)]
struct Work {
    short: f64,
    long: f64,
}

impl Work {
    fn add(&mut self, work: f64) {
        (self.short, self.long) = (self.short + work, self.long + work);
    }

    fn share_of(self, all: Self) -> f64 {
        (1.0 - LONG_SHARE) * self.short / all.short.max(1e-9) + LONG_SHARE * self.long / all.long.max(1e-9)
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Trial {
    size: f64,
    queue: f64,
    late: Work,
}

/// One round's demand.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub seconds: f64,
    /// Below zero where the real queues have fallen by more than was served.
    pub work: f64,
    /// How long it may wait.
    pub slack_seconds: f64,
}

#[derive(Clone, Debug)]
pub struct Trials {
    trials: Vec<Trial>,
    all: Work,
}

impl Default for Trials {
    fn default() -> Self {
        let trial = |place| Trial { size: (f64::from(place) / SIZES_PER_E).exp_m1(), ..Trial::default() };
        Self { trials: (0..SIZES).map(trial).collect(), all: Work::default() }
    }
}

impl Trials {
    /// Each fleet has `base` replicas beside its size. What is late counts only against the sizes
    /// under `known`. Gives the smallest size that kept up.
    pub fn serve(&mut self, arrival: Arrival, base: f64, known: f64) -> f64 {
        let (work, mut enough) = (arrival.work.max(0.0), 0.0);
        self.all.add(work);
        for trial in self.trials.iter_mut().rev() {
            let fleet = base + trial.size;
            let queue = trial.queue + arrival.work - fleet * arrival.seconds;
            let late = (queue - fleet * arrival.slack_seconds).clamp(0.0, work);
            trial.queue = queue.min(fleet * LONGEST_QUEUE_SECONDS).max(0.0);
            if late == 0.0 {
                enough = trial.size;
            } else if trial.size < known {
                trial.late.add(late);
            }
        }
        enough
    }

    /// Takes it that this much `work` needed that `size` some time ago. Where that `is_a_guess`, a size just
    /// under it was only a little late, so that it is let go by degrees.
    pub fn presume(&mut self, size: f64, work: f64, is_a_guess: bool) {
        self.all.long += work;
        // Rounded down, since what is only presumed must order nothing.
        let enough = self.trials.partition_point(|trial| trial.size <= size).saturating_sub(1);
        let size = self.trials[enough].size;
        for trial in &mut self.trials[..enough] {
            trial.late.long += work * if is_a_guess { (1.0 - trial.size / size).powi(2) } else { 1.0 };
        }
    }

    pub fn fade(&mut self, seconds: f64) {
        let [short, long] = [SHORT_MEMORY_SECONDS, LONG_MEMORY_SECONDS].map(|span| (-seconds / span).exp());
        for work in self.trials.iter_mut().map(|trial| &mut trial.late).chain([&mut self.all]) {
            (work.short, work.long) = (work.short * short, work.long * long);
        }
    }

    /// The size that costs least, when serving all of the work late would cost `price` replicas.
    pub fn cheapest(&self, price: f64) -> f64 {
        let costs =
            self.trials.iter().map(|trial| (trial.size + price * trial.late.share_of(self.all), trial.size));
        costs.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(0.0, |(_, size)| size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A demand of 1 for 1,000 s, with a burst of this much work in one of them.
    fn after_a_burst(burst: f64, known: f64) -> Trials {
        let mut trials = Trials::default();
        for second in 0..1000 {
            let work = if second == 500 { burst } else { 1.0 };
            trials.serve(Arrival { seconds: 1.0, work, slack_seconds: 1.0 }, 1.0, known);
        }
        trials
    }

    #[test]
    fn a_burst_is_provided_for_as_far_as_its_late_work_would_cost_more() {
        let margins = [0.1, 100.0, 1e6].map(|price| after_a_burst(40.0, f64::MAX).cheapest(price));
        // 20 replicas do it in its own second and the one of slack.
        assert!(margins[0] == 0.0 && (2.0..6.0).contains(&margins[1]), "{margins:?}");
        assert!((19.0..22.0).contains(&margins[2]), "{margins:?}");
    }

    #[test]
    fn nothing_is_provided_for_what_the_slack_absorbs_or_past_what_is_known() {
        assert_eq!(after_a_burst(2.0, f64::MAX).cheapest(1e6), 0.0);
        assert!((5.0..6.0).contains(&after_a_burst(40.0, 5.0).cheapest(1e6)));
    }
}
