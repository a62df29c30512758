//! The fleet that a shadow would be running, beside the one that is.

use std::time::Duration;

use super::autoscaler::Autoscaler;
use crate::api::status::Decision;
use crate::text::number;

/// Replica-hours that the shadow would have run above, and below, the real fleet.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FleetDifference {
    pub more: f64,
    pub fewer: f64,
}

impl std::iter::Sum for FleetDifference {
    fn sum<I: Iterator<Item = Self>>(pools: I) -> Self {
        pools.fold(Self::default(), |sum, pool| Self {
            more: sum.more + pool.more,
            fewer: sum.fewer + pool.fewer,
        })
    }
}

#[derive(Default)]
pub struct Shadow {
    /// The time of the last round, with the shadow's replicas and the real ones.
    last: Option<(Duration, u32, u32)>,
    pub difference: FleetDifference,
}

impl Shadow {
    /// Forgets the imagined fleet, and keeps the difference.
    pub fn restart(&mut self) {
        self.last = None;
    }

    /// The replicas that it would be running, where `actual` ones are.
    pub fn replicas(&self, actual: u32) -> u32 {
        self.last.map_or(actual, |(_, replicas, _)| replicas)
    }

    /// Takes up a round's answer, and says whether the two fleets now differ in a new way.
    pub fn follow(&mut self, now: Duration, desired: u32, actual: u32) -> bool {
        let (then, replicas, was) =
            self.last.replace((now, desired, actual)).unwrap_or((now, actual, actual));
        let hours = (now - then).as_secs_f64() / 3600.0;
        self.difference.more += f64::from(replicas.saturating_sub(was)) * hours;
        self.difference.fewer += f64::from(was.saturating_sub(replicas)) * hours;
        (desired, actual) != (replicas, was) && (desired != actual || replicas != was)
    }

    pub fn log(&self, autoscaler: &Autoscaler, pool: &str, actual: u32, decision: &Decision) {
        let (more, fewer) = (number(self.difference.more), number(self.difference.fewer));
        tracing::info!(
            namespace = autoscaler.namespace,
            name = autoscaler.name,
            pool,
            actual,
            desired = decision.desired,
            replica_hours_more = self.difference.more,
            replica_hours_fewer = self.difference.fewer,
            "shadow: would run {} where there are {actual} (so far {more} replica-hours more, {fewer} fewer): {decision}",
            decision.desired
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_replicas_more_for_half_an_hour_are_one_replica_hour() {
        let mut shadow = Shadow::default();
        let follow =
            |second: &u64| shadow.follow(Duration::from_secs(*second), 4, if *second < 1800 { 2 } else { 8 });
        let news = (0..=3600).step_by(2).filter(follow).count();
        assert_eq!(
            (number(shadow.difference.more), number(shadow.difference.fewer), news),
            ("1".into(), "2".into(), 2)
        );
    }
}
