//! KEDA's `cron` trigger, as schedules.
//!
//! Only expressions that repeat every week have a counterpart, and those are sets of minutes of the
//! week. The cron crates answer "when next?" in their own dialects, and do not give that set.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::field::Field;

const DAY: u32 = 24 * 60;
const WEEK: u32 = 7 * DAY;
const DAYS: [&str; 7] = ["Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"];
/// The CRD's limit.
const MOST_SCHEDULES: usize = 64;

pub fn schedules(trigger: &Field, index: usize, min: u32, max: u32) -> Vec<Value> {
    let settings = trigger.key("metadata");
    let [starts, ends, zone] = ["start", "end", "timezone"].map(|key| settings.key(key).required().text());
    let desired = settings.key("desiredReplicas").required().whole();
    let (Some(starts), Some(ends), Some(desired)) = (starts, ends, desired) else { return Vec::new() };
    let windows =
        minutes_of_week(&starts).zip(minutes_of_week(&ends)).map(|(starts, ends)| windows(&starts, &ends));
    let Some(windows) = windows.filter(|windows| (1..=MOST_SCHEDULES).contains(&windows.len())) else {
        trigger.dropped("start and end do not make weekly windows; write spec.schedules by hand, with startDate and endDate for days of the year");
        return Vec::new();
    };
    if desired > max {
        settings.key("desiredReplicas").note(format!("is above the maximum, and became {max}"));
    }
    let clock = |minute: u32| format!("{:02}:{:02}", minute / 60, minute % 60);
    let schedule = |(part, ((start, end), days)): (usize, (&(u32, u32), &BTreeSet<u32>))| {
        let days: Vec<_> =
            (0..).zip(DAYS).filter(|(day, _)| days.contains(day)).map(|(_, name)| name).collect();
        json!({
            "name": if windows.len() == 1 { format!("cron-{index}") } else { format!("cron-{index}-{part}") },
            "timezone": zone, "daysOfWeek": (days.len() < DAYS.len()).then_some(days),
            "startTime": clock(*start), "endTime": clock(*end), "minReplicas": desired.min(max).max(min),
        })
    };
    windows.iter().enumerate().map(schedule).collect()
}

/// The days on which each pair of clock times opens. KEDA is active from a start until the next end,
/// and a schedule lasts a day at most, so a longer stretch is cut into days.
fn windows(starts: &BTreeSet<u32>, ends: &BTreeSet<u32>) -> BTreeMap<(u32, u32), BTreeSet<u32>> {
    let next = |set: &BTreeSet<u32>, after: u32| {
        set.range(after + 1..).next().copied().or(set.first().map(|first| first + WEEK))
    };
    let mut windows = BTreeMap::<_, BTreeSet<_>>::new();
    let openings: BTreeSet<_> = ends.iter().filter_map(|end| Some(next(starts, *end)? % WEEK)).collect();
    for start in openings.into_iter().filter(|start| !ends.contains(start)) {
        let end = next(ends, start).unwrap_or(start);
        for from in (start..end).step_by(DAY as usize) {
            windows.entry((from % DAY, end.min(from + DAY) % DAY)).or_default().insert(from % WEEK / DAY);
        }
    }
    windows
}

/// Counted from Sunday's midnight.
fn minutes_of_week(expression: &str) -> Option<BTreeSet<u32>> {
    let fields: Vec<_> = expression.split_whitespace().collect();
    let [minutes, hours, "*" | "?", "*" | "?", days] = fields[..] else { return None };
    let (minutes, hours, days) =
        (values(minutes, 59, &[])?, values(hours, 23, &[])?, values(days, 6, &DAYS)?);
    let hours = days.iter().flat_map(|day| hours.iter().map(move |hour| day * DAY + hour * 60));
    Some(hours.flat_map(|hour| minutes.iter().map(move |minute| hour + minute)).collect())
}

/// `*`, `5`, `1-5`, `mon-fri`, `*/15`, `5/15`, and lists of them.
fn values(field: &str, most: u32, names: &[&str]) -> Option<BTreeSet<u32>> {
    let value = |text: &str| {
        let named =
            (0..).zip(names).find(|(_, name)| name.eq_ignore_ascii_case(text)).map(|(value, _)| value);
        named.or_else(|| text.parse().ok()).filter(|value| *value <= most)
    };
    let mut values = BTreeSet::new();
    for term in field.split(',') {
        let (range, step) = term.split_once('/').map_or((term, None), |(range, step)| (range, Some(step)));
        let range = match range.split_once('-') {
            _ if matches!(range, "*" | "?") => 0..=most,
            Some((first, last)) => value(first)?..=value(last)?,
            None if step.is_some() => value(range)?..=most,
            None => value(range)?..=value(range)?,
        };
        let step =
            step.map_or(Some(1), |step| step.parse().ok()).filter(|step| *step > 0 && !range.is_empty())?;
        values.extend(range.step_by(step));
    }
    Some(values)
}
