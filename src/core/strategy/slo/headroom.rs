//! The headroom, which follows the late requests.
//!
//! It has two factors. The slow one is the account of the error budget: with 1% allowed, a day on which
//! 2% are late raises it by a third, and a day on which none is lowers it by a ninth. The boost answers a
//! miss that goes on, within the hour, and is gone again a few hours after it.

use serde::{Deserialize, Serialize};

use super::supply::Supply;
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
/// A round's requests count as no more than this many times a usual round's. Otherwise the first ones after an
/// idle start would count as the whole day's.
const BUSIEST: f64 = 5.0;

const HOUR: f64 = 3600.0;
const DAY: f64 = 24.0 * HOUR;

/// The requests of one round.
#[derive(Clone, Copy, Debug, Default)]
pub struct RoundLateness {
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

    pub fn follow(&mut self, seconds: f64, outcome: RoundLateness, objective: &Objective, supply: Supply) {
        let RoundLateness { requests, late_share, unavoidable_share: unavoidable } = outcome;
        let kept = (1.0 - seconds / DAY).max(0.0);
        (self.requests, self.seconds) = (self.requests * kept + requests, self.seconds * kept + seconds);
        // Where the objective is out of reach, up to as many again may be late for lack of replicas.
        let allowed = if unavoidable < objective.budget() { objective.budget() } else { 2.0 * unavoidable };
        let excess = (late_share - (AIM * allowed).max(unavoidable.midpoint(allowed))) / allowed;
        let days = requests * self.seconds / (self.requests * DAY).max(f64::MIN_POSITIVE);
        let days = days.min(BUSIEST * seconds / DAY);
        let excess = if supply == Supply::KeptSmall { excess.min(0.0) } else { excess };
        self.headroom = (self.headroom * (DAILY_GAIN * excess * days).exp()).clamp(1.0, HIGHEST);
        let steepest = if supply == Supply::Whole { STEEPEST } else { 0.0 };
        let boosted = self.boost * (HOURLY_GAIN * excess.min(steepest) * seconds / HOUR).exp();
        self.boost = boosted.clamp(1.0, HIGHEST / self.headroom);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::Phase;

    const OBJECTIVE: Objective = Objective {
        time_to_first_token: None,
        time_per_output_token: None,
        share: 0.99,
        phase: Phase::Whole,
    };

    /// After each of some spans of minutes, with their shares of late and of unavoidably late requests.
    fn after<const N: usize>(spans: [(u32, f64, f64); N]) -> [f64; N] {
        let mut headroom = Headroom::default();
        spans.map(|(minutes, late_share, unavoidable_share)| {
            let outcome = RoundLateness { requests: 600.0, late_share, unavoidable_share };
            (0..minutes).for_each(|_| headroom.follow(60.0, outcome, &OBJECTIVE, Supply::Whole));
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
    fn an_idle_start_does_not_make_the_first_late_requests_count_as_a_days() {
        let mut headroom = Headroom::default();
        let busy = RoundLateness { requests: 600.0, late_share: 0.5, unavoidable_share: 0.0 };
        for round in [RoundLateness::default(); 60].into_iter().chain([busy; 2]) {
            headroom.follow(60.0, round, &OBJECTIVE, Supply::Growing);
        }
        assert!((1.25..1.35).contains(&headroom.value()), "{headroom:?}");
    }

    #[test]
    fn requests_that_no_fleet_could_serve_in_time_raise_nothing() {
        assert_eq!(after([(1440, 0.0075, 0.005), (1440, 0.3, 0.2)]), [1.25, 1.25]);
    }
}
