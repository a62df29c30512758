//! Schedules that are valid, and yet will not do what they were written for.

use std::time::Duration;

use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};

use crate::api::Findings;
use crate::core::{Limits, Schedule};
use crate::text::duration;

/// A replica that is there sooner than this is not worth a warning.
const LEAST_STARTUP: Duration = Duration::from_secs(30);

pub fn note_ended(limits: &Limits, now: Timestamp, findings: &mut Findings) {
    for (index, schedule) in limits.schedules.iter().enumerate().filter(|(_, one)| one.has_ended(now)) {
        let last = *schedule.dates.end();
        let cause = if last <= schedule.zone.to_datetime(now).date() {
            format!("its last day was {last}")
        } else {
            format!("none of its daysOfWeek is left before its endDate, {last}")
        };
        let message = format!("will not open again, as {cause}; remove it, or correct its dates");
        findings.warn(format!("spec.schedules[{index}]"), message);
    }
}

/// A window only orders its replicas when it opens. A spec does not say when they are needed, so that is taken to be
/// the next full hour.
pub fn note_late(limits: &Limits, startup: Duration, findings: &mut Findings) {
    let raising = limits.schedules.iter().enumerate().filter(|(_, one)| {
        one.min > limits.min
            && one.start != one.end
            && !limits.schedules.iter().any(|other| hands_over(other, one))
    });
    let minutes = |minutes: i64| SignedDuration::from_mins(minutes);
    let needed = minutes(startup.as_secs().div_ceil(60) as i64);
    for (index, schedule) in raising.filter(|_| startup >= LEAST_STARTUP) {
        let (start, to_the_hour) = (schedule.start, minutes(i64::from(60 - schedule.start.minute()) % 60));
        let length = minutes(start.duration_until(schedule.end).as_mins().rem_euclid(24 * 60));
        let wanted_at = if length <= to_the_hour { start } else { start.wrapping_add(to_the_hour) };
        let [opens, ready, wanted, earlier] =
            [start, start.wrapping_add(needed), wanted_at, wanted_at.wrapping_sub(needed)]
                .map(|time| time.strftime("%R").to_string());
        if needed >= length || (needed > to_the_hour && length > to_the_hour) {
            let is_dated = !schedule.days.is_empty() || schedule.dates != (Date::MIN..=Date::MAX);
            let days = if is_dated && wanted_at.wrapping_sub(needed) > start {
                ", and move its daysOfWeek and dates a day earlier"
            } else {
                ""
            };
            let message = format!(
                "opens too late: pods take {} to start, so those that it orders at {opens} are ready at about {ready}; to have \
                 them by {wanted}, write {earlier}{days}",
                duration(startup)
            );
            findings.warn(format!("spec.schedules[{index}].startTime"), message);
        }
    }
}

/// Whether the `earlier` window already holds enough replicas on each day, when the `later` one opens.
fn hands_over(earlier: &Schedule, later: &Schedule) -> bool {
    let since_opening = |time| earlier.start.duration_until(time).as_mins().rem_euclid(24 * 60);
    let has_its_days = earlier.days.is_empty()
        || (earlier.start < later.start
            && !later.days.is_empty()
            && later.days.iter().all(|day| earlier.days.contains(day)));
    earlier.min >= later.min
        && earlier.zone == later.zone
        && has_its_days
        && (1..=since_opening(earlier.end)).contains(&since_opening(later.start))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use testbed::manifests::{autoscaler, merged, pod_source};

    use super::*;
    use crate::api::{Config, Metadata};

    fn warning(schedules: serde_json::Value, startup_seconds: u64) -> Option<String> {
        let spec = merged(
            autoscaler("chat", "KPA", pod_source("q", "1"))["spec"].take(),
            json!({"schedules": schedules}),
        );
        let (config, mut findings) = Config::parse(&Metadata::default(), &spec);
        note_late(&config.unwrap().main().limits, Duration::from_secs(startup_seconds), &mut findings);
        findings.warnings.pop().map(|one| one.message)
    }

    #[test]
    fn a_step_down_is_not_late_and_a_start_before_midnight_moves_the_days() {
        let day = json!({"name": "day", "startTime": "08:30", "endTime": "18:00", "minReplicas": 4});
        let evening =
            |min| json!({"name": "evening", "startTime": "18:00", "endTime": "22:00", "minReplicas": min});
        assert_eq!([3, 5].map(|min| warning(json!([day, evening(min)]), 300).is_some()), [false, true]);
        let monday = json!({"name": "a", "startTime": "00:00", "endTime": "06:00", "daysOfWeek": ["Mon"], "minReplicas": 4});
        assert!(
            warning(json!([monday]), 300)
                .unwrap()
                .ends_with("write 23:55, and move its daysOfWeek and dates a day earlier")
        );
    }

    #[test]
    fn a_window_whose_replicas_would_miss_the_hour_gets_the_time_to_write() {
        for (start, end, min, startup_seconds, advice) in [
            ("09:00", "17:00", 4, 250, Some("ready at about 09:05; to have them by 09:00, write 08:55")),
            ("08:58", "17:00", 4, 250, Some("by 09:00, write 08:55")),
            ("00:00", "06:00", 4, 600, Some("by 00:00, write 23:50")),
            ("09:10", "09:14", 4, 300, Some("by 09:10, write 09:05")),
            ("08:55", "17:00", 4, 250, None),
            ("08:30", "17:00", 4, 250, None),
            ("09:00", "17:00", 4, 5, None),
            ("22:00", "06:00", 0, 250, None),
        ] {
            let schedule = json!({"name": "day", "startTime": start, "endTime": end, "minReplicas": min});
            let said = warning(json!([schedule]), startup_seconds);
            let said = said.as_deref();
            assert_eq!(
                said.map(|said| said.ends_with(advice.unwrap_or("nothing"))),
                advice.map(|_| true),
                "{start} {said:?}"
            );
        }
    }
}
