//! A week's changes of the replicas, in a bounded space. It rides on writes that are made anyway.

use std::sync::Arc;

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ScalingEvent;
use crate::api::PREFILL_POOL;
use crate::core::MAIN_POOL;
use crate::text::clip;

const ENTRIES: usize = 40;
/// The newest entries stay, however small.
const NEWEST: usize = 5;
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(7 * 24);
/// Steps in one direction within this time of the first are one entry.
const RUN: SignedDuration = SignedDuration::from_mins(5);
const REASON_LENGTH: usize = 300;
/// The bytes of an entry with no reason.
const SHORTEST_ENTRY: usize = 60;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// When its first step was made.
    pub time: Time,
    /// The replicas before.
    pub from: i32,
    /// The replicas after its last step.
    pub to: i32,
    /// The arithmetic of its last step. It is empty where the status had no room for it.
    pub reason: Arc<str>,
    /// Whether it was the prefill pool that changed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    prefill: bool,
    /// The variant that changed, if it was one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    variant: Option<String>,
}

impl Change {
    pub fn in_pool(self, name: &str) -> Self {
        Self {
            prefill: name == PREFILL_POOL,
            variant: (![MAIN_POOL, PREFILL_POOL].contains(&name)).then(|| name.to_owned()),
            ..self
        }
    }

    pub fn pool(&self) -> &str {
        if self.prefill { PREFILL_POOL } else { self.variant.as_deref().unwrap_or(MAIN_POOL) }
    }
}

impl From<&ScalingEvent> for Change {
    fn from(event: &ScalingEvent) -> Self {
        let reason = clip(&event.reason, REASON_LENGTH).into();
        Self {
            time: event.timestamp.clone(),
            from: event.previous_scale,
            to: event.new_scale,
            reason,
            prefill: false,
            variant: None,
        }
    }
}

/// Adds a change. When there is no room, the one that is smallest for its age goes.
pub fn record(history: &mut Vec<Change>, mut change: Change) {
    let now = change.time.0;
    let (age, rises) = (|old: &Change| now.duration_since(old.time.0), |one: &Change| one.to > one.from);
    if let Some(first) = history.pop_if(|last| {
        (last.to, last.pool()) == (change.from, change.pool())
            && rises(last) == rises(&change)
            && age(last) < RUN
    }) {
        (change.time, change.from) = (first.time, first.from);
    }
    history.retain(|old| age(old) <= KEPT_FOR);
    history.push(change);
    while history.len() > ENTRIES {
        let weight = |place: &usize| {
            let old = &history[*place];
            f64::from(old.to.abs_diff(old.from)) / (12.0 + age(old).as_secs_f64().max(0.0) / 3600.0)
        };
        history
            .remove((0..history.len() - NEWEST).min_by(|a, b| weight(a).total_cmp(&weight(b))).unwrap_or(0));
    }
}

/// Frees that many bytes if it can, oldest first: by emptying reasons, and if that is too little by dropping entries.
pub(super) fn shorten(history: &mut Vec<Change>, mut bytes: usize) {
    for change in history.iter_mut() {
        if bytes > 0 {
            bytes = bytes.saturating_sub(std::mem::take(&mut change.reason).len());
        }
    }
    history.drain(..bytes.div_ceil(SHORTEST_ENTRY).min(history.len().saturating_sub(NEWEST)));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(changes: impl IntoIterator<Item = (i64, i32, i32)>) -> Vec<(i64, i32, i32)> {
        let mut history = Vec::new();
        for (minute, from, to) in changes {
            let time = Time(jiff::Timestamp::from_second(minute * 60).unwrap());
            record(&mut history, Change { time, from, to, reason: "".into(), prefill: false, variant: None });
        }
        history.iter().map(|one| (one.time.0.as_second() / 60, one.from, one.to)).collect()
    }

    #[test]
    fn quick_steps_in_one_direction_are_one_entry_and_a_week_is_kept() {
        assert_eq!(after([(0, 2, 4), (1, 4, 8), (2, 8, 7), (9, 7, 6)]), [(0, 2, 8), (2, 8, 7), (9, 7, 6)]);
        assert_eq!(after([(0, 2, 4), (10_081, 4, 8)]), [(10_081, 4, 8)]);
    }

    #[test]
    fn last_nights_growth_outlives_twelve_hours_of_small_changes() {
        let small = (1..=360).map(|step| (step * 2, 20 + step as i32 % 2, 21 - step as i32 % 2));
        let history = after([(0, 8, 20)].into_iter().chain(small));
        assert_eq!((history.len(), history[0], history[39].0), (40, (0, 8, 20), 720));
    }
}
