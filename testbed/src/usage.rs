//! A made-up `status.usage` that is as long as one gets, for reports on more time than a test has.

use std::ops::Range;

use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};

/// The 62 days up to now, of a model that peaks at about `gpus` on weekdays, at 2.50 a GPU-hour. It was a shadow on the
/// days `shadow`, beside a fixed fleet, and nothing was counted on the days `missing`. Day 0 is the oldest.
pub fn two_months(gpus: f64, shadow: Range<i64>, missing: Range<i64>) -> Value {
    let now = Timestamp::now().as_second();
    let first = (now / 86_400 - 61) * 86_400;
    let time = |second: i64| Timestamp::UNIX_EPOCH + second.seconds();
    let row = |start: i64, step: i64| {
        let (day, seconds) = ((start - first) / 86_400, step.min(now - start).max(1) as f64);
        let hour = if step == 3600 { 0.7 + 0.3 * ((start / 3600 % 24) as f64 / 3.82).sin() } else { 0.7 };
        let needed = gpus * seconds * hour * if day % 7 < 5 { 1.0 } else { 0.5 };
        let is_shadow = shadow.contains(&day);
        let held = if is_shadow { gpus * seconds } else { needed };
        let (requests, late) = (2.0 * needed, 0.002 * needed * (1 + day * day % 11) as f64);
        let as_shadow = if is_shadow { [seconds, held, needed, 0.0] } else { [0.0, 0.0, 0.0, gpus] };
        let figures =
            [seconds, held, held / 2.0, held * 2.5 / 3600.0, requests, late].into_iter().chain(as_shadow);
        let figures: Vec<_> = figures.map(|figure| format!("{figure:.0}")).collect();
        let start = time(start).strftime(if step == 3600 { "%FT%R" } else { "%F" });
        (!missing.contains(&day)).then(|| format!("{start},{}\n", figures.join(",")))
    };
    let rows = |from: i64, step: i64| {
        (from..=now).step_by(step as usize).filter_map(|start| row(start, step)).collect::<String>()
    };
    let before = (shadow.end - shadow.start) as f64 * 86_400.0;
    json!({"version": 1, "since": time(first), "through": time(now), "gpus": gpus, "gpuPrice": 2.5,
        "liveSince": (shadow.end < 62).then(|| time(first + shadow.end * 86_400)), "beforeSeconds": before, "beforeGpuSeconds": before * gpus,
        "columns": "seconds,gpuSeconds,replicaSeconds,cost,requests,lateRequests,shadowSeconds,shadowGpuSeconds,proposedGpuSeconds,peakGpus",
        "days": rows(first, 86_400), "recentStepSeconds": 3600, "recent": rows((now / 3600 - 24) * 3600, 3600)})
}
