//! Once a shrink has had to be undone, later ones go in steps.
//!
//! Running requests, cache usage and queues all fall as a fleet grows. Read on 40 replicas they may ask
//! for 4, where 9 are needed. A shrink straight to 4 overloads the fleet, whose queues order 40 again. In
//! steps, it goes to 34, 29 and so on, and each new size is measured before the next.

use std::time::Duration;

use crate::core::decision::Trail;
use crate::core::{Reason, Settings, Snapshot, USUAL_STARTUP, floor};

/// The share of the replicas that one step removes, and at least one.
pub const STEP_SHARE: f64 = 0.15;
/// A workload shrinks in steps for this many days after its last bounce.
const DAYS: u64 = 7;

/// Follows the sizes that a pool is found at.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shrinks {
    last: Option<Shrink>,
}

#[derive(Clone, Copy, Debug)]
struct Shrink {
    at: Duration,
    to: u32,
}

/// The day of a pool's last bounce, counted from 1970. It survives a restart.
pub type BounceDay = Option<i64>;

/// The time for pods to start, and for the readings to show the size that the fleet then has.
fn time_to_measure(settings: &Settings, snapshot: &Snapshot) -> Duration {
    snapshot.workload.startup.unwrap_or(USUAL_STARTUP).max(settings.window)
}

impl Shrinks {
    /// Takes note of a change that the autoscaler made for its load. A bounce is a growth by a quarter, and by two
    /// replicas or more, soon after a shrink.
    pub fn record(
        &mut self,
        settings: &Settings,
        snapshot: &Snapshot,
        from: u32,
        to: u32,
        day: &mut BounceDay,
    ) {
        let span = time_to_measure(settings, snapshot) + settings.window + settings.up.cooldown;
        let recent = self.last.filter(|last| snapshot.now <= last.at + span);
        if to < from {
            // A model that sleeps and is woken has not been sized wrongly.
            self.last = Some(Shrink { at: snapshot.now, to }).filter(|_| to > 0);
        } else if recent.is_some_and(|last| to >= last.to.saturating_add((last.to / 4).max(2))) {
            *day = Some(today(snapshot));
        }
    }

    /// Keeps the trail from going further down than one step.
    pub fn apply(
        &self,
        settings: &Settings,
        snapshot: &Snapshot,
        current: u32,
        day: &mut BounceDay,
        trail: &mut Trail,
    ) {
        if day.take_if(|day| today(snapshot).abs_diff(*day) > DAYS).is_some() || day.is_none() {
            return;
        }
        let next = self.last.map_or(Duration::ZERO, |last| last.at + time_to_measure(settings, snapshot));
        let left = next.checked_sub(snapshot.now).filter(|left| !left.is_zero());
        let step = if left.is_some() { 0 } else { floor(STEP_SHARE * f64::from(current)).max(1) };
        trail.apply_for(trail.replicas.max(current.saturating_sub(step)), Reason::ShrinksInSteps, left);
    }
}

fn today(snapshot: &Snapshot) -> i64 {
    snapshot.date.as_second().div_euclid(86_400)
}
