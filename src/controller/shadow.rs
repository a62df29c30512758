//! `--shadow`: the fleet that this controller would be running, beside the one that is.

use std::time::Duration;

use super::autoscaler::Autoscaler;
use crate::scaling::{Decider, Decision, Fleet, Input, Reading, Signal};
use crate::text::number;

/// Replica-hours that the shadow would have run above, and below, the real fleet.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub more: f64,
    pub fewer: f64,
}

#[derive(Default)]
pub struct Shadow {
    /// The time of the last round, with the shadow's replicas and the real ones.
    last: Option<(Duration, u32, u32)>,
    pub tally: Tally,
}

impl Shadow {
    /// Forgets the imagined fleet, and keeps the tally.
    pub fn restart(&mut self) {
        self.last = None;
    }

    /// Cooldowns and rate limits must count from what this controller would have ordered, not from
    /// what the other one did. Loads are fleet totals, so they hold for a fleet of either size.
    pub fn decide(&mut self, decider: &mut Decider, real: &Input) -> (Decision, bool) {
        let actual = real.fleet.replicas;
        let (then, replicas, was) = self.last.unwrap_or((real.now, actual, actual));
        let hours = (real.now - then).as_secs_f64() / 3600.0;
        self.tally.more += f64::from(replicas.saturating_sub(was)) * hours;
        self.tally.fewer += f64::from(was.saturating_sub(replicas)) * hours;

        let decision = if replicas == actual {
            decider.decide(real)
        } else {
            let as_total = |signal| Signal {
                reading: Signal::total(signal, actual).map_or(Reading::Blind, Reading::Total),
                ..*signal
            };
            let signals: Vec<_> = real.signals.iter().map(as_total).collect();
            decider.decide(&Input {
                fleet: Fleet { replicas, ready: replicas, ..Fleet::default() },
                signals: &signals,
                ..*real
            })
        };
        if decision.desired != replicas {
            decider.scaled(real.now, replicas, decision.desired);
        }
        self.last = Some((real.now, decision.desired, actual));
        let news =
            (decision.desired, actual) != (replicas, was) && (decision.desired != actual || replicas != was);
        (decision, news)
    }

    pub fn log(&self, autoscaler: &Autoscaler, actual: u32, decision: &Decision) {
        let (more, fewer) = (number(self.tally.more), number(self.tally.fewer));
        tracing::info!(
            namespace = autoscaler.namespace,
            name = autoscaler.name,
            actual,
            desired = decision.desired,
            replica_hours_more = self.tally.more,
            replica_hours_fewer = self.tally.fewer,
            "shadow: would run {} where there are {actual} (so far {more} replica-hours more, {fewer} fewer): {decision}",
            decision.desired
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scaling::{Bounds, Settings, Strategy};

    #[test]
    fn two_replicas_more_for_half_an_hour_are_one_replica_hour() {
        let (mut shadow, mut decider) = (Shadow::default(), Decider::new(Settings::defaults(Strategy::Hpa)));
        let signals = &[Signal { name: "load", target: 10.0, reading: Reading::Total(40.0) }];
        let bounds = Bounds { min: 1, max: 9, schedule: None, may_reach_zero: false };
        let mut news = 0;
        for second in (0..=3600).step_by(2) {
            let replicas = if second < 1800 { 2 } else { 8 };
            let input = Input {
                now: Duration::from_secs(second),
                fleet: Fleet { replicas, ready: replicas, ..Fleet::default() },
                bounds,
                signals,
                engines: None,
            };
            let (decision, is_news) = shadow.decide(&mut decider, &input);
            assert_eq!(decision.desired, 4);
            news += u32::from(is_news);
        }
        assert_eq!(
            (number(shadow.tally.more), number(shadow.tally.fewer), news),
            ("1".into(), "2".into(), 2)
        );
    }
}
