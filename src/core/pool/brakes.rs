//! The brakes that every strategy shares: cooldowns, rate policies and bounds.

use std::collections::VecDeque;
use std::time::Duration;

use crate::core::decision::Trail;
use crate::core::window::Extreme;
use crate::core::{Bounds, Change, Direction, Hold, RatePolicy, Reason, Select, Settings, Way, ceil, floor};

#[derive(Clone, Debug)]
pub struct Cooldowns {
    highest: Extreme<u32>,
    lowest: Extreme<u32>,
    started: Option<Duration>,
}

impl Cooldowns {
    pub fn new() -> Self {
        Self { highest: Extreme::highest(), lowest: Extreme::lowest(), started: None }
    }

    /// Remembers `recommended`, and keeps the trail from moving further than the windows allow.
    pub fn apply(
        &mut self,
        settings: &Settings,
        now: Duration,
        current: u32,
        recommended: u32,
        trail: &mut Trail,
    ) {
        let (up, down) = (settings.up.cooldown, settings.down.cooldown);
        let first = self.started.is_none();
        let started = *self.started.get_or_insert(now);
        if first {
            // Nothing is known of the time before, so one high reading is no proof of a whole window.
            self.lowest.record(now, current, up);
        }
        let highest = self.highest.record(now, recommended, down);
        let lowest = self.lowest.record(now, recommended, up);

        if trail.replicas > current {
            let held = lowest.clamp(current, trail.replicas);
            let left = self.lowest.holds_for(now, held, up);
            trail.apply_for(held, Reason::Cooldown(Way::Up), Some(left));
        } else {
            let held = highest.clamp(trail.replicas, current);
            let left = self.highest.holds_for(now, held, down);
            trail.apply_for(held, Reason::Cooldown(Way::Down), Some(left));
            if now < started + down {
                let left = Some(started + down - now);
                trail.apply_for(current, Reason::CooldownAfterStart, left);
            }
        }
    }
}

/// Recent changes of the replicas, which rate policies count from.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    changes: VecDeque<(Duration, i64)>,
}

impl Changes {
    pub fn record(&mut self, settings: &Settings, now: Duration, from: u32, to: u32) {
        let policies = settings.up.policies.iter().chain(&settings.down.policies);
        let keep = policies.map(|policy| policy.period).max().unwrap_or_default();
        self.changes.retain(|(at, _)| *at + keep > now);
        self.changes.push_back((now, i64::from(to) - i64::from(from)));
    }

    pub fn apply(&self, settings: &Settings, now: Duration, current: u32, trail: &mut Trail) {
        let up = trail.replicas > current;
        let (direction, way) = if up { (&settings.up, Way::Up) } else { (&settings.down, Way::Down) };
        if direction.select == Select::Disabled {
            return trail.apply(current, Reason::Disabled(way));
        }
        let Some((limit, policy)) = self.limit(direction, up, now, current) else { return };
        let held = limit.clamp(current.min(trail.replicas), current.max(trail.replicas));
        trail.apply(held, Reason::RatePolicy(way, policy));
    }

    fn limit(
        &self,
        direction: &Direction,
        up: bool,
        now: Duration,
        current: u32,
    ) -> Option<(u32, RatePolicy)> {
        let limits = direction.policies.iter().map(|policy| {
            let recent = self.changes.iter().filter(|(at, _)| *at + policy.period > now);
            let start = (i64::from(current) - recent.map(|(_, change)| change).sum::<i64>()).max(0) as f64;
            let limit = match (policy.change, up) {
                (Change::Pods(pods), true) => ceil(start + f64::from(pods)),
                (Change::Pods(pods), false) => floor(start - f64::from(pods)),
                // No share of zero replicas would ever wake a workload.
                (Change::Share(share), true) => ceil(start.max(1.0) * (1.0 + share)),
                (Change::Share(share), false) => floor(start * (1.0 - share)),
            };
            (limit, *policy)
        });
        if up == (direction.select == Select::Max) {
            limits.max_by_key(|(limit, _)| *limit)
        } else {
            limits.min_by_key(|(limit, _)| *limit)
        }
    }
}

pub fn apply_bounds(bounds: &Bounds, current: u32, trail: &mut Trail) {
    trail.at_least(bounds.min, Reason::MinReplicas);
    if !bounds.may_reach_zero {
        trail.at_least(1, Reason::NothingWakes);
    }
    trail.apply(trail.replicas.min(bounds.max), Reason::MaxReplicas);
    match bounds.hold {
        Some(hold @ Hold::Paused) => trail.apply(current, Reason::Held(hold)),
        Some(hold @ Hold::Pinned(pin)) => trail.apply(pin.replicas, Reason::Held(hold)),
        None => {}
    }
}
