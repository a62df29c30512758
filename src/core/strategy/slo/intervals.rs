//! What each pod did between two of its samples, and the sum of that over the fleet.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::core::strategy::{Need, Round, Use};
use crate::core::{Evidence, Phase, Pod, PodCounts, Progress, Sample, SignalLoad};

const fn need(name: &'static str, usual: f64, purpose: Use) -> Need {
    Need { name, usual, purpose }
}

pub const NEEDS: [Need; 11] = [
    need("num_requests_running", 32.0, Use::Required),
    need("num_requests_waiting", 8.0, Use::Required),
    need("prompt_tokens_total", 25_000.0, Use::Required),
    need("generation_tokens_total", 5000.0, Use::Decoding),
    need("time_to_first_token_seconds", 50.0, Use::FirstToken),
    need("kv_cache_usage_perc", 0.5, Use::Required),
    need("requests_refused_total", 8.0, Use::IfPresent),
    need("prompt_tokens_cached_total", 25_000.0, Use::IfPresent),
    need("iteration_tokens_total", 200.0, Use::CountIfPresent),
    need("output_token_seconds", 5000.0, Use::OutputToken),
    need("request_success_total", 50.0, Use::Prefilling),
];

/// A pod that missed a scrape is still compared; an older sample says little about now.
const KEEP: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gauges {
    at: Duration,
    /// Earlier than `at` while a newer length of the queue waits to be borne out.
    waiting_at: Duration,
    pub running: f64,
    pub waiting: f64,
    pub cache_usage: f64,
}

/// Requests, and those of them that were slower than the bounds either side of the objective.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timed {
    pub count: f64,
    maybe_late: f64,
    surely_late: f64,
    /// Where the objective lies between the two bounds, from 0 to 1.
    position: f64,
}

impl Timed {
    pub fn over(seconds: f64, Sample { value, tail, .. }: Sample) -> Self {
        let count = value * seconds;
        let (maybe_late, surely_late) = (count * tail.maybe_late, count * tail.surely_late);
        Self { count, maybe_late, surely_late, position: tail.position }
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
        self.position = if other.count > 0.0 { other.position } else { self.position };
    }

    /// Of requests that were timed elsewhere.
    pub fn with_share(count: f64, late_share: f64) -> Self {
        Self { count, maybe_late: count * late_share, surely_late: count * late_share, position: 0.0 }
    }

    pub fn add_late(&mut self, count: f64) {
        self.add(&Self { count, maybe_late: count, surely_late: count, position: self.position });
    }

    pub fn fade(&mut self, kept: f64) {
        self.count *= kept;
        self.maybe_late *= kept;
        self.surely_late *= kept;
    }
}

/// What one pod did between two samples.
#[derive(Clone, Copy, Debug)]
pub struct Interval {
    pub seconds: f64,
    pub before: Gauges,
    pub after: Gauges,
    /// Those that were computed. Two counters that move at different moments can leave it below zero.
    pub prompt_tokens: f64,
    pub generated_tokens: f64,
    pub requests: f64,
    pub refused: f64,
    /// Zero if the engine does not count them.
    pub steps: f64,
    pub first_tokens: Timed,
    /// Of the tokens after the first.
    pub paces: Timed,
    /// The pod showed requests and got nothing done. It is in a long step, or its gauges are stuck.
    pub is_frozen: bool,
}

impl Interval {
    /// Without the work that the other pool did.
    fn of(self, phase: Phase, finished: f64) -> Self {
        // Older SGLang counts no request as running on a prefill pod, so its queues show that it is at work.
        let at_work =
            |gauges: Gauges| Gauges { running: gauges.running.max(gauges.waiting.min(1.0)), ..gauges };
        match phase {
            Phase::Whole => self,
            Phase::Decode => Self { prompt_tokens: 0.0, ..self },
            Phase::Prefill => {
                let (before, after) = (at_work(self.before), at_work(self.after));
                Self { before, after, generated_tokens: 0.0, steps: 0.0, requests: finished, ..self }
            }
        }
    }

    /// The mean of a gauge at the two ends.
    pub fn mean(&self, gauge: impl Fn(&Gauges) -> f64) -> f64 {
        gauge(&self.before).midpoint(gauge(&self.after))
    }
}

/// The whole fleet's intervals in one round.
#[derive(Clone, Debug, Default)]
pub struct Activity {
    pub seconds: f64,
    pub pods: PodCounts,
    /// These five are a second.
    pub prompt_tokens: f64,
    pub generated_tokens: f64,
    pub requests: f64,
    pub queue_growth: f64,
    pub refusals: f64,
    /// Requests a second at a prefill pool that is holding some of them back from this one.
    pub upstream_arrivals: Option<f64>,
    pub running: f64,
    /// Pods that did anything.
    pub busy: u32,
    /// Pods whose gauges may be stuck. Their queues are left out of these figures.
    pub frozen: u32,
    /// The length of each queue that stood throughout.
    pub queues: Vec<f64>,
}

impl Activity {
    /// A queue that is no longer than the requests of `passing_seconds` does not count as standing.
    fn add(&mut self, interval: &Interval, passing_seconds: f64) {
        let Interval { seconds, before, after, .. } = interval;
        self.pods.answered += 1;
        self.prompt_tokens += interval.prompt_tokens / seconds;
        self.generated_tokens += interval.generated_tokens / seconds;
        self.requests += interval.requests / seconds;
        self.refusals += interval.refused / seconds;
        self.running += after.running;
        self.busy += u32::from(after.running + after.waiting + interval.generated_tokens > 0.0);
        if interval.is_frozen {
            self.frozen += 1;
            return;
        }
        let queue_seconds = after.waiting_at.saturating_sub(before.waiting_at).as_secs_f64();
        self.queue_growth += (after.waiting - before.waiting) / queue_seconds.max(*seconds);
        let passing = if passing_seconds > 0.0 { passing_seconds * interval.requests / seconds } else { 0.0 };
        self.queues.extend(Some(before.waiting.min(after.waiting)).filter(|queue| *queue > passing));
    }
}

/// The last gauges of each pod, and a note `N` that the caller keeps on it.
#[derive(Clone, Debug, Default)]
pub struct Pods<N> {
    known: BTreeMap<u64, (Gauges, N)>,
    last_round: Option<Duration>,
}

impl<N: Default> Pods<N> {
    /// Calls `each` for every pod that gave all its signals, and has an earlier sample to compare with.
    pub fn compare(&mut self, round: &Round, mut each: impl FnMut(&Interval, &mut N)) -> Activity {
        let now = round.snapshot.now;
        let seconds = self.last_round.replace(now).map_or(0.0, |last| (now - last).as_secs_f64());
        let mut activity = Activity { seconds, ..Activity::default() };
        let phase = round.policy.objective.map(|objective| objective.phase).unwrap_or_default();
        // A decode pod with room to spare counts a request as waiting until its cache has come: in vLLM
        // for the transfer, and in SGLang for all of its prefill too.
        let handover = round.policy.objective.filter(|_| phase == Phase::Decode);
        let passing_seconds =
            handover.and_then(|objective| objective.time_to_first_token).unwrap_or_default().as_secs_f64();
        let find = |need: &Need| {
            round.policy.signals.iter().position(|signal| !signal.is_extra && signal.name == need.name)
        };
        let loads = NEEDS.each_ref().map(|need| find(need).and_then(|place| round.loads.get(place)));
        for (index, pod) in round.snapshot.pods.iter().enumerate() {
            let sample = |load: Option<&SignalLoad>| match load.and_then(|load| load.pods.get(index)) {
                Some(Evidence::Counted(sample)) => Ok(*sample),
                other => Err(other.copied().unwrap_or(Evidence::Unproven)),
            };
            match self.interval(pod, phase, loads.map(sample)) {
                Ok((interval, note)) => {
                    each(&interval, note);
                    let busy = activity.busy;
                    activity.add(&interval, passing_seconds);
                    // A prompt that is read in one step is over before vLLM sets its gauges.
                    if phase == Phase::Prefill && interval.requests > 0.0 {
                        activity.busy = busy + 1;
                    }
                }
                Err(evidence) => activity.pods.add(evidence),
            }
        }
        self.known.retain(|_, (last, _)| now <= last.at + KEEP);
        activity
    }

    /// `samples` are in the order of [`NEEDS`].
    fn interval(
        &mut self,
        pod: &Pod,
        phase: Phase,
        samples: [Result<Sample, Evidence>; NEEDS.len()],
    ) -> Result<(Interval, &mut N), Evidence> {
        let at = samples.iter().flatten().map(|sample| sample.at).max().unwrap_or_default();
        let [
            running,
            waiting,
            prompt,
            generated,
            first_tokens,
            cache,
            refused,
            cached,
            steps,
            paces,
            finished,
        ] = samples;
        let [refused, cached, steps, paces, finished] =
            [refused, cached, steps, paces, finished].map(Result::unwrap_or_default);
        let (running, waiting) = (running?.value, waiting?);
        let after =
            Gauges { at, waiting_at: waiting.at, running, waiting: waiting.value, cache_usage: cache?.value };
        let (last, note) = self.known.entry(pod.id).or_insert_with(|| (after, N::default()));
        let before = std::mem::replace(last, after);
        let seconds = after.at.saturating_sub(before.at).as_secs_f64();
        let interval = Interval {
            seconds,
            before,
            after,
            prompt_tokens: (prompt?.value - cached.value) * seconds,
            generated_tokens: generated?.value * seconds,
            requests: first_tokens?.value * seconds,
            refused: refused.value * seconds,
            steps: steps.value * seconds,
            first_tokens: Timed::over(seconds, first_tokens?),
            paces: Timed::over(seconds, paces),
            is_frozen: pod.progress == Progress::Frozen,
        };
        if seconds > 0.0 {
            Ok((interval.of(phase, finished.value * seconds), note))
        } else {
            Err(Evidence::Unproven)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::Tail;

    #[test]
    fn requests_on_their_way_to_a_decode_pod_are_not_a_standing_queue() {
        let standing = |waiting, passing_seconds| {
            let at = Duration::ZERO;
            let gauges = Gauges { at, waiting_at: at, running: 40.0, waiting, cache_usage: 0.3 };
            let interval = Interval {
                seconds: 2.0,
                before: gauges,
                after: gauges,
                prompt_tokens: 0.0,
                generated_tokens: 4000.0,
                requests: 10.0,
                refused: 0.0,
                steps: 0.0,
                first_tokens: Timed::default(),
                paces: Timed::default(),
                is_frozen: false,
            };
            let mut activity = Activity::default();
            activity.add(&interval, passing_seconds);
            activity.queues.len()
        };
        assert_eq!([standing(4.0, 2.0), standing(11.0, 2.0), standing(4.0, 0.0)], [0, 1, 1]);
    }

    #[test]
    fn lateness_inside_a_bucket_follows_an_exponential_tail() {
        let late = |limit, buckets: &[(f64, f64)]| {
            let tail = Tail::around(limit, 1000.0, buckets.iter().copied())?;
            Some(Timed::over(2.0, Sample { value: 500.0, tail, ..Sample::default() }).late().round())
        };
        let buckets = [(1.0, 900.0), (3.0, 999.0)];
        assert_eq!(
            [1.0, 2.0, 3.0, 4.0].map(|limit| late(limit, &buckets)),
            [100.0, 10.0, 1.0, 1.0].map(Some)
        );
        assert_eq!(late(2.0, &[]), None);
    }
}
