//! One entry of `schedules`, validated.

use jiff::civil::{Date, Time, Weekday};
use jiff::tz::TimeZone;

use super::{Findings, object_name, spec};
use crate::core::Schedule;
use crate::text::clip;

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// `base` is the spec's own bounds, which stand in for one that the schedule leaves out.
pub fn parse(at: &str, spec: &spec::Schedule, base: (u32, u32), findings: &mut Findings) -> Option<Schedule> {
    let mut bound = |name: &str, value: Option<i32>, base| match value {
        Some(value) => findings.within(&format!("{at}.{name}"), value, 0..=u32::MAX),
        None => Some(base),
    };
    let (min, max) =
        (bound("minReplicas", spec.min_replicas, base.0), bound("maxReplicas", spec.max_replicas, base.1));
    if spec.min_replicas.is_none() && spec.max_replicas.is_none() {
        findings.error(at, "changes nothing; give it minReplicas, maxReplicas or both");
    } else if let Some((min, max)) = min.zip(max).filter(|(min, max)| min > max) {
        findings.error(
            format!("{at}.minReplicas"),
            format!("{min} would be above maxReplicas {max}; set both in the schedule"),
        );
    }
    if spec.name.contains('.') || object_name(&spec.name).is_err() {
        findings
            .error(format!("{at}.name"), "must be lower-case letters, digits and -, such as office-hours");
    }
    let zone = match spec.timezone.as_deref().map(str::trim) {
        None | Some("") => Ok(TimeZone::UTC),
        Some(name) => TimeZone::get(name).map_err(|_| {
            format!("`{}` is not an IANA time zone; write one like Europe/Paris", clip(name, 60))
        }),
    };
    let zone = findings.take(format!("{at}.timezone"), zone);
    let days = findings.take(
        format!("{at}.daysOfWeek"),
        spec.days_of_week.iter().flatten().map(|day| weekday(day)).collect(),
    );
    let [first, last] = [("startDate", &spec.start_date), ("endDate", &spec.end_date)]
        .map(|(field, text)| findings.take(format!("{at}.{field}"), date(text.as_ref()?)));
    let dates = first.unwrap_or(Date::MIN)..=last.unwrap_or(Date::MAX);
    if dates.is_empty() {
        findings.error(format!("{at}.endDate"), "is before startDate; swap them");
    }
    let whole_days = spec.start_time.is_none() && spec.end_time.is_none() && first.or(last).is_some();
    let [start, end] = [("startTime", &spec.start_time), ("endTime", &spec.end_time)].map(|(field, text)| {
        let time = match text {
            Some(text) => time_of_day(text),
            None if whole_days => Ok(Time::MIN),
            None => Err("is required; only a schedule with a date may leave both times out".into()),
        };
        findings.take(format!("{at}.{field}"), time)
    });
    Some(Schedule {
        name: spec.name.as_str().into(),
        min: min?,
        max: max?,
        zone: zone?,
        days: days?,
        dates,
        start: start?,
        end: end?,
    })
}

fn weekday(text: &str) -> Result<Weekday, String> {
    let word = text.trim().to_lowercase();
    let offset = DAYS.iter().position(|day| word.len() >= 3 && day.starts_with(&word));
    let day = offset.and_then(|offset| Weekday::from_monday_zero_offset(offset as i8).ok());
    day.ok_or_else(|| {
        format!(
            "`{}` is not a day; list each of Mon, Tue, Wed, Thu, Fri, Sat, Sun on its own",
            clip(text, 40)
        )
    })
}

fn date(text: &str) -> Result<Date, String> {
    let date = Date::strptime("%Y-%m-%d", text).ok().filter(|_| text.len() == 10);
    date.ok_or_else(|| format!("`{}` is not a date; write YYYY-MM-DD, such as 2027-11-26", clip(text, 40)))
}

fn time_of_day(text: &str) -> Result<Time, String> {
    let time = Time::strptime("%H:%M", text).ok().filter(|_| text.len() == 5);
    time.ok_or_else(|| format!("`{}` is not a time of day; write HH:MM, from 00:00 to 23:59", clip(text, 40)))
}
