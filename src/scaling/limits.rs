//! The brakes that every strategy shares: cooldowns, rate policies and bounds.

use std::collections::VecDeque;
use std::time::Duration;

use super::decision::Trail;
use super::window::Extreme;
use super::{Bounds, Change, Direction, RatePolicy, Rule, Select, Settings, ceil, floor};
use crate::text::{count, duration, number};

#[derive(Clone, Debug)]
pub struct Cooldowns {
    highest: Extreme,
    lowest: Extreme,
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
            trail.apply_for(held, Rule::ScaleUpCooldown, Some(left), || "the scale-up cooldown".into());
        } else {
            let held = highest.clamp(trail.replicas, current);
            let left = self.highest.holds_for(now, held, down);
            trail.apply_for(held, Rule::ScaleDownCooldown, Some(left), || "the scale-down cooldown".into());
            if now < started + down {
                let left = Some(started + down - now);
                trail.apply_for(current, Rule::JustStarted, left, || "the cooldown after a start".into());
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
        let (direction, rule, word) = if up {
            (&settings.up, Rule::ScaleUpRate, "up")
        } else {
            (&settings.down, Rule::ScaleDownRate, "down")
        };
        if direction.select == Select::Disabled {
            return trail.apply(current, rule, || format!("selectPolicy Disabled on scale-{word}"));
        }
        let Some((limit, policy)) = self.limit(direction, up, now, current) else { return };
        let held = limit.clamp(current.min(trail.replicas), current.max(trail.replicas));
        trail.apply(held, rule, || {
            let change = match policy.change {
                Change::Pods(pods) => count(pods, "pod"),
                Change::Share(share) => format!("{}%", number(share * 100.0)),
            };
            format!("the scale-{word} limit of {change} per {}", duration(policy.period))
        });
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

pub fn apply_bounds(bounds: Bounds, current: u32, trail: &mut Trail) {
    let named = |field: &str| match bounds.schedule {
        Some(schedule) => format!("{field} under schedule {schedule}"),
        None => field.to_owned(),
    };
    trail.apply(trail.replicas.max(bounds.min), Rule::MinReplicas, || named("minReplicas"));
    if trail.replicas == 0 && current > 0 && !bounds.may_reach_zero {
        trail.apply(1, Rule::NothingWakes, || {
            "the lack of a source or schedule that could wake it from 0".into()
        });
    }
    trail.apply(trail.replicas.min(bounds.max), Rule::MaxReplicas, || named("maxReplicas"));
}
