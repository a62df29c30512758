//! Schedules that are valid, and yet will not do what they were written for.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::api::Findings;
use crate::core::Limits;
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
    let raising =
        limits.schedules.iter().enumerate().filter(|(_, one)| one.min > limits.min && one.start != one.end);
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
            let message = format!(
                "opens too late: pods take {} to start, so those that it orders at {opens} are ready at about {ready}; to have \
                 them by {wanted}, write {earlier}",
                duration(startup)
            );
            findings.warn(format!("spec.schedules[{index}].startTime"), message);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use testbed::manifests::{autoscaler, merged, pod_source};

    use super::*;
    use crate::api::{Config, Metadata};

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
            let spec = merged(
                autoscaler("chat", "KPA", pod_source("q", "1"))["spec"].take(),
                json!({"schedules": [schedule]}),
            );
            let (config, mut findings) = Config::parse(&Metadata::default(), &spec);
            note_late(&config.unwrap().main().limits, Duration::from_secs(startup_seconds), &mut findings);
            let said = findings.warnings.first().map(|one| one.message.as_str());
            assert_eq!(
                said.map(|said| said.ends_with(advice.unwrap_or("nothing"))),
                advice.map(|_| true),
                "{start} {said:?}"
            );
        }
    }
}
