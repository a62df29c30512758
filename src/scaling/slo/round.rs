//! Turns each pod's counters into what happened between two rounds of samples.

use std::collections::BTreeMap;

use super::{Objective, Observation};
use crate::scaling::PodTally;

/// One pod's page. The counters are totals since the engine started.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EngineSample {
    /// Tells this pod from the others, from round to round.
    pub pod: u64,
    pub running: f64,
    pub waiting: f64,
    pub cache_usage: f64,
    pub prompt_tokens: f64,
    pub generated_tokens: f64,
    pub first_tokens: FirstTokens,
}

/// The two buckets of the time-to-first-token histogram that lie either side of the objective.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FirstTokens {
    pub count: f64,
    /// Slower than the bound under the objective.
    pub maybe_late: f64,
    /// Slower than the bound over the objective.
    pub surely_late: f64,
    /// Where the objective lies between the two bounds, from 0 to 1.
    pub position: f64,
}

impl FirstTokens {
    /// From rising bounds with their cumulative counts. `None` if there are no buckets.
    pub fn around(
        objective: &Objective,
        count: f64,
        buckets: impl Iterator<Item = (f64, f64)>,
    ) -> Option<Self> {
        let limit = objective.time_to_first_token.as_secs_f64();
        let mut under = None;
        for (bound, within) in buckets {
            if bound >= limit {
                let (lower, below) = under.unwrap_or((0.0, 0.0));
                let position = (limit - lower) / (bound - lower);
                return Some(Self {
                    count,
                    maybe_late: count - below,
                    surely_late: count - within,
                    position,
                });
            }
            under = Some((bound, within));
        }
        // Past the last bound nothing more is known, and the cautious reading is that all are late.
        under.map(|(_, below)| Self {
            count,
            maybe_late: count - below,
            surely_late: count - below,
            position: 0.0,
        })
    }

    /// The requests that missed the objective.
    ///
    /// A latency's tail falls off about exponentially. Prometheus' straight line through vLLM's
    /// bucket from 1 s to 2.5 s would call a third of it late at 2 s, when few are.
    pub fn late(&self) -> f64 {
        self.maybe_late.powf(1.0 - self.position) * self.surely_late.powf(self.position)
    }

    pub fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.maybe_late += other.maybe_late;
        self.surely_late += other.surely_late;
        self.position = other.position;
    }

    pub fn fade(&mut self, kept: f64) {
        self.count *= kept;
        self.maybe_late *= kept;
        self.surely_late *= kept;
    }

    fn since(&self, earlier: &Self) -> Self {
        Self {
            count: self.count - earlier.count,
            maybe_late: (self.maybe_late - earlier.maybe_late).max(0.0),
            surely_late: (self.surely_late - earlier.surely_late).max(0.0),
            position: self.position,
        }
    }
}

/// What one pod did between two samples.
#[derive(Clone, Copy, Debug)]
pub struct Interval {
    pub seconds: f64,
    pub before: EngineSample,
    pub after: EngineSample,
}

impl Interval {
    pub fn prompt_tokens(&self) -> f64 {
        self.after.prompt_tokens - self.before.prompt_tokens
    }

    pub fn generated_tokens(&self) -> f64 {
        self.after.generated_tokens - self.before.generated_tokens
    }

    pub fn first_tokens(&self) -> FirstTokens {
        self.after.first_tokens.since(&self.before.first_tokens)
    }

    /// The mean of a gauge at the two ends.
    pub fn mean(&self, gauge: impl Fn(&EngineSample) -> f64) -> f64 {
        gauge(&self.before).midpoint(gauge(&self.after))
    }
}

/// The whole fleet's round.
#[derive(Clone, Debug, Default)]
pub struct Round {
    pub seconds: f64,
    pub pods: PodTally,
    /// These four are a second.
    pub prompt_tokens: f64,
    pub generated_tokens: f64,
    pub requests: f64,
    pub queue_growth: f64,
    pub running: f64,
    /// Pods that did anything.
    pub busy: u32,
    /// The length of each queue that stood throughout.
    pub queues: Vec<f64>,
}

impl Round {
    /// A pod that answered counts as warming until it is added.
    pub fn new(seconds: f64, seen: &Observation) -> Self {
        let warming = seen.samples.iter().filter(|sample| sample.is_sane()).count() as u32;
        Self {
            seconds,
            pods: PodTally { answered: 0, warming, silent: seen.pods.saturating_sub(warming) },
            ..Self::default()
        }
    }

    pub fn add(&mut self, interval: &Interval) {
        let Interval { seconds, before, after } = interval;
        self.pods.answered += 1;
        self.pods.warming -= 1;
        self.prompt_tokens += interval.prompt_tokens() / seconds;
        self.generated_tokens += interval.generated_tokens() / seconds;
        self.requests += interval.first_tokens().count / seconds;
        self.queue_growth += (after.waiting - before.waiting) / seconds;
        self.running += after.running;
        self.busy += u32::from(after.running + after.waiting + interval.generated_tokens() > 0.0);
        self.queues.extend(Some(before.waiting.min(after.waiting)).filter(|queue| *queue > 0.0));
    }
}

/// The last sample of each pod, and a note `N` that the caller keeps on it.
#[derive(Clone, Debug, Default)]
pub struct Pods<N> {
    known: BTreeMap<u64, (f64, EngineSample, N)>,
}

impl<N: Default> Pods<N> {
    /// Calls `each` for every pod that has an earlier sample to compare with.
    pub fn compare(&mut self, now: f64, samples: &[EngineSample], mut each: impl FnMut(&Interval, &mut N)) {
        /// A pod that missed a scrape is still compared; an older sample says little about now.
        const KEEP_SECONDS: f64 = 120.0;

        for &after in samples.iter().filter(|sample| sample.is_sane()) {
            let (then, last, note) =
                self.known.entry(after.pod).or_insert_with(|| (now, after, N::default()));
            let interval = Interval { seconds: now - *then, before: *last, after };
            (*then, *last) = (now, after);
            let grown =
                [interval.prompt_tokens(), interval.generated_tokens(), interval.first_tokens().count];
            if grown.iter().any(|growth| *growth < 0.0) {
                // The engine restarted.
                *note = N::default();
            } else if interval.seconds > 0.0 {
                each(&interval, note);
            }
        }
        self.known.retain(|_, (then, ..)| now - *then <= KEEP_SECONDS);
    }
}

impl EngineSample {
    /// Whether every figure is one that an engine could report.
    fn is_sane(&self) -> bool {
        let FirstTokens { count, maybe_late, surely_late, position } = self.first_tokens;
        [
            self.running,
            self.waiting,
            self.cache_usage,
            self.prompt_tokens,
            self.generated_tokens,
            count,
            maybe_late,
            surely_late,
            position,
        ]
        .into_iter()
        .all(|figure| (0.0..1e18).contains(&figure))
    }
}
