//! How many requests are late, and how many of those no further replica would have helped.

use super::headroom::RoundLateness;
use super::intervals::Interval;
use super::timed::Timed;
use crate::core::usage::RequestCounts;
use crate::core::{Objective, Partner};

const RECENT_SECONDS: f64 = 60.0;
const UNAVOIDABLE_MEMORY_SECONDS: f64 = 7200.0;
/// Late requests to see on pods with nothing else to do before the objective is called unattainable.
const EVIDENCE: f64 = 5.0;

/// First tokens, and the pace of the tokens after them.
#[derive(Clone, Copy, Debug, Default)]
struct Latencies([Timed; 2]);

impl Latencies {
    fn fade(&mut self, seconds: f64, memory: f64) {
        let kept = (-seconds / memory).exp();
        self.0.iter_mut().for_each(|timed| timed.fade(kept));
    }

    /// A request may be late in both ways, so this errs on the high side.
    fn late_share(&self, limits: [f64; 2]) -> f64 {
        self.0.iter().zip(limits).map(|(timed, limit)| timed.late_share(limit)).sum::<f64>().min(1.0)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Lateness {
    recent: Latencies,
    /// The last round's part of those.
    round: Latencies,
    /// On pods that no further replica would have relieved.
    unavoidable: Latencies,
    /// A long prompt makes others queue behind it, and so is seldom among those. These times show it.
    prefills: Timed,
    /// In seconds, for each of the two.
    limits: [f64; 2],
    /// The same if neither pool had a queue.
    unqueued_limits: [f64; 2],
    /// The engine's steps are known to break the limit on a token at any load.
    pub is_engine_too_slow: bool,
}

impl Lateness {
    /// Begins a round. A client waits for both pools, so the `other` pool's time comes off the limit on the first token.
    pub fn hold_against(&mut self, objective: &Objective, other: &Partner) {
        let limits = [objective.time_to_first_token, objective.time_per_output_token];
        let [first_token, pace] = limits.map(|limit| limit.unwrap_or(Objective::LONGEST).as_secs_f64());
        self.limits = [first_token - other.first_token_seconds, pace];
        self.round = Latencies::default();
        self.unqueued_limits = [first_token - other.unqueued_seconds, pace];
    }

    /// The mean time to the first token on pods with no queue.
    pub fn unqueued_seconds(&self) -> f64 {
        let Timed { count, seconds, .. } = self.unavoidable.0[0];
        if count > 0.0 { seconds / count } else { 0.0 }
    }

    /// `calm_seconds` is kept for the pod between calls.
    pub fn observe(&mut self, interval: &Interval, calm_seconds: &mut f64, objective: &Objective) {
        let calm = interval.mean(|sample| sample.waiting) == 0.0 && interval.refused == 0.0;
        *calm_seconds = if calm { *calm_seconds + interval.seconds } else { 0.0 };
        let limit = objective.time_to_first_token.unwrap_or_default().as_secs_f64();
        let is_at_its_fastest = self.is_engine_too_slow || interval.mean(|sample| sample.running) <= 1.0;
        let is_unavoidable = [*calm_seconds > limit + interval.seconds, is_at_its_fastest];
        let mut first_tokens = interval.first_tokens;
        first_tokens.add_late(interval.refused);
        self.prefills.add(&interval.prefills);
        for (place, timed) in [first_tokens, interval.paces].iter().enumerate() {
            self.recent.0[place].add(timed);
            self.round.0[place].add(timed);
            if is_unavoidable[place] {
                self.unavoidable.0[place].add(timed);
            }
        }
    }

    /// The share of recent requests that were late; `None` if there were none.
    pub fn late_share(&self) -> Option<f64> {
        (self.recent.0[0].count >= 1.0).then(|| self.recent.late_share(self.limits))
    }

    /// The requests of the round. One that is late in both ways counts twice, unless all are late.
    pub fn served(&self) -> RequestCounts {
        let ([recent, round], limits) = ([self.recent.0, self.round.0], self.limits);
        let [first_tokens, paces] =
            [0, 1].map(|place| recent[place].late_among(&round[place], limits[place]));
        // Some engines time each token, and not each request.
        let requests_a_pace =
            if recent[1].count > 0.0 { (recent[0].count / recent[1].count).min(1.0) } else { 0.0 };
        let most = round[0].count.max(round[1].count * requests_a_pace);
        RequestCounts {
            requests: round[0].count,
            late: Some((first_tokens + paces * requests_a_pace).min(most)),
            unseen_share: 0.0,
        }
    }

    pub fn late_first_tokens(&self) -> f64 {
        self.recent.0[0].late_share(self.limits[0])
    }

    /// The share of requests that are late whatever the fleet, if it alone breaks the objective.
    pub fn unattainable(&self, objective: &Objective) -> Option<f64> {
        self.unavoidable().0.iter().zip(self.unqueued_limits).find_map(|(timed, limit)| {
            let share = timed.late_share(limit);
            // Less two standard deviations, so that an unlucky few do not raise the alarm.
            let late = share * timed.count;
            (late >= EVIDENCE && late - 2.0 * late.sqrt() > objective.budget() * timed.count).then_some(share)
        })
    }

    /// Ends a round of `seconds`.
    pub fn settle(&mut self, seconds: f64) -> RoundLateness {
        // Lateness inside a bucket is estimated from many requests at once, so they are counted as they
        // fade from the recent ones, and not round by round.
        let outcome = RoundLateness {
            requests: self.recent.0[0].count * -(-seconds / RECENT_SECONDS).exp_m1(),
            late_share: self.late_share().unwrap_or(0.0),
            unavoidable_share: self.unavoidable().late_share(self.unqueued_limits),
        };
        self.recent.fade(seconds, RECENT_SECONDS);
        self.unavoidable.fade(seconds, UNAVOIDABLE_MEMORY_SECONDS);
        self.prefills.fade((-seconds / UNAVOIDABLE_MEMORY_SECONDS).exp());
        outcome
    }

    fn unavoidable(&self) -> Latencies {
        let (Latencies([calm, paces]), limit) = (self.unavoidable, self.unqueued_limits[0]);
        Latencies([
            if self.prefills.late_share(limit) > calm.late_share(limit) { self.prefills } else { calm },
            paces,
        ])
    }
}
