//! The headroom, which follows the late requests.
//!
//! It has two factors. The slow one is the account of the error budget: with 1% allowed, a day on which
//! 2% are late raises it by a third, and a day on which none is lowers it by a ninth. The boost answers a
//! miss that goes on, within the hour, and is gone again a few hours after it.

use serde::{Deserialize, Serialize};

use crate::core::Objective;

const FIRST: f64 = 1.25;
const HIGHEST: f64 = 4.0;
/// The share of the allowed late requests that is meant to be spent. The rest is for a surprise.
const AIM: f64 = 0.6;
/// What a day's allowed late requests, spent beyond the aim, add to the slow factor's logarithm.
const DAILY_GAIN: f64 = 0.2;
/// What an hour does to the boost's logarithm, for each allowed share that is late beyond the aim...
const HOURLY_GAIN: f64 = 0.5;
/// ...up to this many, so that a short burst adds little however bad it is.
const STEEPEST: f64 = 3.0;
/// How long replicas may be overdue, and how long their late requests linger once they have come.
const PATIENCE_SECONDS: f64 = 300.0;

const HOUR: f64 = 3600.0;
const DAY: f64 = 24.0 * HOUR;

/// Whether the replicas that were wanted are there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fleet {
    Whole,
    /// They are on their way, or have just come. Late requests count, but the cure for them is already ordered.
    Growing,
    /// A bound, a budget or a lack of nodes keeps them away, and more headroom would not help.
    KeptSmall,
}

/// Follows for how long a fleet has lacked replicas, or has had them all.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FleetClock {
    lacking_seconds: f64,
    /// Until the queues have drained, and the late requests have left the recent ones.
    recovering_seconds: f64,
}

impl FleetClock {
    pub fn is_possible(&self) -> bool {
        (0.0..1e15).contains(&self.lacking_seconds)
            && (0.0..=PATIENCE_SECONDS).contains(&self.recovering_seconds)
    }

    pub fn record(&mut self, seconds: f64, is_lacking: bool) {
        *self = match is_lacking {
            true => {
                Self { lacking_seconds: self.lacking_seconds + seconds, recovering_seconds: PATIENCE_SECONDS }
            }
            false => Self {
                lacking_seconds: 0.0,
                recovering_seconds: (self.recovering_seconds - seconds).max(0.0),
            },
        };
    }

    pub fn fleet(self, startup_seconds: f64) -> Fleet {
        if self.lacking_seconds > startup_seconds + PATIENCE_SECONDS {
            Fleet::KeptSmall
        } else if self.recovering_seconds > 0.0 {
            Fleet::Growing
        } else {
            Fleet::Whole
        }
    }
}

/// The requests of one round.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome {
    pub requests: f64,
    pub late_share: f64,
    /// The share that would be late on a fleet of any size.
    pub unavoidable_share: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Headroom {
    headroom: f64,
    boost: f64,
    /// These two fade over a day, and give the requests that a day has.
    requests: f64,
    seconds: f64,
}

impl Default for Headroom {
    fn default() -> Self {
        Self { headroom: FIRST, boost: 1.0, requests: 0.0, seconds: 0.0 }
    }
}

impl Headroom {
    pub fn is_possible(&self) -> bool {
        [self.headroom, self.boost].iter().all(|factor| (1.0..=HIGHEST).contains(factor))
            && [self.requests, self.seconds].iter().all(|sum| (0.0..1e15).contains(sum))
    }

    pub fn value(&self) -> f64 {
        self.headroom * self.boost
    }

    pub fn follow(&mut self, seconds: f64, outcome: Outcome, objective: &Objective, fleet: Fleet) {
        let Outcome { requests, late_share, unavoidable_share: unavoidable } = outcome;
        if fleet == Fleet::KeptSmall {
            return;
        }
        let kept = (1.0 - seconds / DAY).max(0.0);
        (self.requests, self.seconds) = (self.requests * kept + requests, self.seconds * kept + seconds);
        // Where the objective is out of reach, up to as many again may be late for lack of replicas.
        let allowed = if unavoidable < objective.budget() { objective.budget() } else { 2.0 * unavoidable };
        let excess = (late_share - (AIM * allowed).max(unavoidable.midpoint(allowed))) / allowed;
        let days = requests * self.seconds / (self.requests * DAY).max(f64::MIN_POSITIVE);
        self.headroom = (self.headroom * (DAILY_GAIN * excess * days).exp()).clamp(1.0, HIGHEST);
        let steepest = if fleet == Fleet::Whole { STEEPEST } else { 0.0 };
        let boosted = self.boost * (HOURLY_GAIN * excess.min(steepest) * seconds / HOUR).exp();
        self.boost = boosted.clamp(1.0, HIGHEST / self.headroom);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::Phase;

    /// After each of some spans of minutes, with their shares of late and of unavoidably late requests.
    fn after<const N: usize>(spans: [(u32, f64, f64); N]) -> [f64; N] {
        let objective = Objective {
            time_to_first_token: None,
            time_per_output_token: None,
            share: 0.99,
            phase: Phase::Whole,
        };
        let mut headroom = Headroom::default();
        spans.map(|(minutes, late_share, unavoidable_share)| {
            let outcome = Outcome { requests: 600.0, late_share, unavoidable_share };
            (0..minutes).for_each(|_| headroom.follow(60.0, outcome, &objective, Fleet::Whole));
            assert!(headroom.is_possible());
            (headroom.value() * 100.0).round() / 100.0
        })
    }

    #[test]
    fn it_stands_at_the_aim_and_falls_to_one_on_calm_days() {
        assert_eq!(after([(1440, 0.006, 0.0), (1440, 0.0, 0.0), (1440, 0.0, 0.0)]), [1.25, 1.11, 1.0]);
    }

    #[test]
    fn a_miss_that_goes_on_is_answered_within_the_hour_and_mostly_forgotten_by_the_evening() {
        assert_eq!(after([(60, 0.02, 0.0), (180, 0.0, 0.0), (600, 1.0, 0.0)]), [2.55, 1.25, 4.0]);
    }

    #[test]
    fn one_minute_in_which_all_are_late_adds_a_few_percent() {
        assert_eq!(after([(1, 1.0, 0.0), (30, 0.006, 0.0), (10, 0.0, 0.0)]), [1.3, 1.3, 1.27]);
    }

    #[test]
    fn requests_that_no_fleet_could_serve_in_time_raise_nothing() {
        assert_eq!(after([(1440, 0.0075, 0.005), (1440, 0.3, 0.2)]), [1.25, 1.25]);
    }
}
