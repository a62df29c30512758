//! KEDA's `cron` trigger, as schedules.
//!
//! Only expressions that repeat every week have a counterpart, and those are sets of minutes of the
//! week. The cron crates answer "when next?" in their own dialects, and do not give that set.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde_json::{Value, json};

use super::field::Field;

const DAY: u32 = 24 * 60;
const WEEK: u32 = 7 * DAY;
const DAYS: [&str; 7] = ["Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"];
/// The CRD's limit.
pub const MOST_SCHEDULES: usize = 64;
/// How many stretches of time a note lists.
const MOST_NAMED: usize = 3;

/// Minutes of the week, counted from Sunday's midnight.
type Minutes = BTreeSet<u32>;

/// What a cron trigger takes from its ScaledObject.
pub struct Scaling {
    pub min: u32,
    pub max: u32,
    /// For this long after a window has closed, Kubernetes keeps all its replicas.
    pub stabilization_seconds: u32,
    /// For this long, KEDA keeps the last of them.
    pub cooldown_seconds: u32,
}

pub struct Schedules {
    pub windows: Vec<Value>,
    /// A schedule's minimum ends with its window, and no cooldown follows. These keep the replicas as long as KEDA did.
    pub afterwards: Vec<Value>,
}

pub fn schedules(trigger: &Field, index: usize, scaling: &Scaling) -> Option<Schedules> {
    let settings = trigger.key("metadata");
    let [starts, ends, zone] = ["start", "end", "timezone"].map(|key| settings.key(key).required().text());
    let desired = settings.key("desiredReplicas").required().whole();
    let (starts, ends, desired) = (minutes_of_week(&starts?), minutes_of_week(&ends?), desired?);
    let hours = starts.zip(ends).map(|(starts, ends)| (open(&starts, &ends), open_in_keda(&starts, &ends)));
    let Some((open, in_keda)) = hours.filter(|(open, _)| (1..=MOST_SCHEDULES).contains(&windows(open).len()))
    else {
        trigger.dropped("start and end do not make weekly windows; write spec.schedules by hand, with startDate and endDate for days of the year");
        return None;
    };
    if open != in_keda {
        trigger.note(difference(&open, &in_keda));
    }
    if desired > scaling.max {
        settings.key("desiredReplicas").note(format!("is above the maximum, and became {}", scaling.max));
    }

    let replicas = desired.min(scaling.max).max(scaling.min);
    let write = |suffix: &str, minutes: &Minutes, replicas| {
        named_schedules(&format!("cron-{index}{suffix}"), zone.as_deref(), minutes, replicas)
    };
    let mut afterwards = Vec::new();
    let mut covered = open.clone();
    for (suffix, seconds, kept) in [
        ("-stabilization", scaling.stabilization_seconds, replicas),
        ("-cooldown", scaling.cooldown_seconds, replicas.min(1)),
    ] {
        if kept > scaling.min {
            let added = &after(&open, seconds) - &covered;
            afterwards.extend(write(suffix, &added, kept));
            covered.extend(added);
        }
    }
    Some(Schedules { windows: write("", &open, replicas), afterwards })
}

fn named_schedules(name: &str, zone: Option<&str>, minutes: &Minutes, replicas: u32) -> Vec<Value> {
    let windows = windows(minutes);
    let schedule = |(part, ((start, end), days)): (usize, (&(u32, u32), &BTreeSet<u32>))| {
        let days: Vec<_> =
            (0..).zip(DAYS).filter(|(day, _)| days.contains(day)).map(|(_, name)| name).collect();
        json!({
            "name": if windows.len() == 1 { name.to_owned() } else { format!("{name}-{part}") },
            "timezone": zone, "daysOfWeek": (days.len() < DAYS.len()).then_some(days),
            "startTime": clock(*start), "endTime": clock(*end), "minReplicas": replicas,
        })
    };
    windows.iter().enumerate().map(schedule).collect()
}

fn clock(minute: u32) -> String {
    format!("{:02}:{:02}", minute % DAY / 60, minute % 60)
}

/// From each start until the next end. Where both fall on one minute, it is an end.
fn open(starts: &Minutes, ends: &Minutes) -> Minutes {
    let last = |set: &Minutes, minute: u32| {
        set.range(..=minute).next_back().map(|found| found + WEEK).or(set.last().copied())
    };
    (0..WEEK).filter(|minute| last(starts, *minute) > last(ends, *minute)).collect()
}

/// KEDA looks only ahead, so the two agree only if starts and ends alternate.
fn open_in_keda(starts: &Minutes, ends: &Minutes) -> Minutes {
    let next = |set: &Minutes, minute: u32| {
        set.range(minute + 1..).next().copied().or(set.first().map(|first| first + WEEK))
    };
    (0..WEEK).filter(|minute| next(ends, *minute) <= next(starts, *minute)).collect()
}

fn difference(open: &Minutes, in_keda: &Minutes) -> String {
    let moment = |minute: u32| format!("{} {}", DAYS[(minute % WEEK / DAY) as usize], clock(minute));
    let list = |verb: &str, minutes: Minutes| {
        let stretches = stretches(&minutes);
        let named = stretches
            .iter()
            .take(MOST_NAMED)
            .map(|one| format!("{} to {}", moment(one.start), moment(one.end)));
        let more = stretches.len().checked_sub(MOST_NAMED).filter(|more| *more > 0);
        let parts: Vec<_> = named.chain(more.map(|more| format!("and {more} more times a week"))).collect();
        (!parts.is_empty()).then(|| format!("it is {verb} from {}", parts.join(", ")))
    };
    let parts = [list("also active", in_keda - open), list("not active", open - in_keda)];
    format!(
        "its starts and ends do not alternate, and the schedules run from each start to the next end; KEDA is active whenever the next end comes no later than the next start, so {}; edit spec.schedules if you want KEDA's hours",
        parts.into_iter().flatten().collect::<Vec<_>>().join(", and ")
    )
}

/// The minutes that begin within `seconds` of a window's end.
fn after(open: &Minutes, seconds: u32) -> Minutes {
    let length = seconds.div_ceil(60).min(WEEK);
    let since_open = |minute: u32| {
        let last = open.range(..=minute).next_back().map(|found| minute - found);
        last.or(open.last().map(|found| minute + WEEK - found))
    };
    (0..WEEK).filter(|minute| since_open(*minute).is_some_and(|since| since <= length)).collect()
}

/// Each unbroken run of minutes. One that passes Sunday's midnight ends beyond `WEEK`.
fn stretches(minutes: &Minutes) -> Vec<Range<u32>> {
    let has = |minute: u32| minutes.contains(&(minute % WEEK));
    let starts = minutes.iter().filter(|minute| !has(**minute + WEEK - 1));
    starts.map(|start| *start..*start + (*start..).take_while(|minute| has(*minute)).count() as u32).collect()
}

/// The days on which each pair of clock times opens. A schedule lasts a day at most, so a longer stretch is cut
/// into days.
fn windows(minutes: &Minutes) -> BTreeMap<(u32, u32), BTreeSet<u32>> {
    let mut windows = BTreeMap::<_, BTreeSet<_>>::new();
    for Range { start, end } in stretches(minutes) {
        for from in (start..end).step_by(DAY as usize) {
            windows.entry((from % DAY, end.min(from + DAY) % DAY)).or_default().insert(from % WEEK / DAY);
        }
    }
    windows
}

fn minutes_of_week(expression: &str) -> Option<Minutes> {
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
