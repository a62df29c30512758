//! The usage history, in and out of a status.
//!
//! Its rows are lines of CSV. As objects, 62 days would take four times the room, and a thousand lines of `kubectl describe`.

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{Timestamp, Unit};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::core::usage::{DAY, FleetBefore, Usage, UsageHistory, UsageMeter, UsageRows};
use crate::text::number;

const VERSION: u64 = 1;
/// A running controller writes its usage at least this often.
const USUAL_DELAY_SECONDS: i64 = 720;

/// All that is kept of a model's usage.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UsageRecord {
    /// When the first round was counted.
    pub since: Option<Timestamp>,
    pub meter: UsageMeter,
    pub history: UsageHistory,
    /// What one of the main pool's GPUs costs an hour now.
    pub gpu_price: Option<f64>,
}

/// A status holds a record that a later release wrote.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("its usage is stored in another version of the format; use the release that wrote it")]
pub struct UnknownVersion;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Stored {
    version: u64,
    since: Option<Timestamp>,
    through: Option<Timestamp>,
    /// Those that were held at that time.
    gpus: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    gpu_price: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    live_since: Option<Timestamp>,
    before_seconds: f64,
    before_gpu_seconds: f64,
    /// The names of the figures that follow the start in each row.
    columns: String,
    days: String,
    recent_step_seconds: i64,
    recent: String,
}

impl UsageRecord {
    /// Anyone may have edited the status, so a row or a figure that cannot be is left out.
    pub fn read(stored: Option<&Value>) -> Result<Self, UnknownVersion> {
        let Some(stored) = stored.filter(|stored| stored["version"].is_u64()) else {
            return Ok(Self::default());
        };
        if stored["version"] != VERSION {
            return Err(UnknownVersion);
        }
        let stored = Stored::deserialize(stored).unwrap_or_default();
        let rows = |text: &str, mut all: UsageRows| {
            let read = text.lines().filter_map(|line| read_row(&stored.columns, line));
            all.rows = read.filter(|(start, _)| all.start_of(*start) == *start).collect();
            all
        };
        let resume = |through: Timestamp| {
            UsageMeter::resume(through.as_duration().as_secs_f64(), possible(stored.gpus).unwrap_or_default())
        };
        Ok(Self {
            since: stored.since,
            meter: stored.through.map(resume).unwrap_or_default(),
            history: UsageHistory {
                days: rows(&stored.days, UsageHistory::default().days),
                recent: rows(&stored.recent, UsageRows::recent(stored.recent_step_seconds)),
                before: FleetBefore {
                    seconds: possible(stored.before_seconds).unwrap_or_default(),
                    gpu_seconds: possible(stored.before_gpu_seconds).unwrap_or_default(),
                },
                live_since: stored.live_since.map(Timestamp::as_second),
            },
            gpu_price: stored.gpu_price.and_then(possible),
        })
    }

    /// The time up to which all is counted.
    pub fn through(&self) -> Option<Timestamp> {
        Timestamp::from_millisecond((self.meter.last?.time * 1e3).round() as i64).ok()
    }

    /// Whether a controller should have written it again by `now`.
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.through().is_some_and(|through| now.as_second() - through.as_second() > USUAL_DELAY_SECONDS)
    }

    /// Nothing until a round has been counted.
    pub fn stored(&self) -> Option<Value> {
        let UsageHistory { days, recent, before, live_since } = &self.history;
        let [before_seconds, before_gpu_seconds] =
            [before.seconds, before.gpu_seconds].map(|sum| (sum * 1e3).round() / 1e3);
        Some(json!(Stored {
            version: VERSION,
            since: self.since.and_then(|since| since.round(Unit::Second).ok()),
            through: self.through(),
            gpus: self.meter.last?.gpus,
            gpu_price: self.gpu_price,
            live_since: live_since.and_then(|second| Timestamp::from_second(second).ok()),
            before_seconds,
            before_gpu_seconds,
            columns: Usage::default().figures().map(|(name, _)| name).join(","),
            days: write_rows(days),
            recent_step_seconds: recent.step,
            recent: write_rows(recent),
        }))
    }
}

fn possible(figure: f64) -> Option<f64> {
    Some(figure).filter(|figure| (0.0..1e15).contains(figure))
}

/// A line such as `2027-01-05,86400,691200,345600,576,,,1203311,,4211,,,,,,12`, in UTC. A zero is left empty.
fn write_rows(UsageRows { step, rows }: &UsageRows) -> String {
    let line = |(start, usage): (&i64, &Usage)| {
        let start = Timestamp::from_second(*start).ok()?.strftime(if *step == DAY { "%F" } else { "%FT%R" });
        let figures = { *usage }.figures().map(|(name, figure)| match *figure {
            ..1e-6 => String::new(),
            cost @ 100.0.. if name == "cost" => ((cost * 100.0).round() / 100.0).to_string(),
            figure => number(figure),
        });
        Some(format!("{start},{}\n", figures.join(",").trim_end_matches(',')))
    };
    rows.iter().filter_map(line).collect()
}

fn read_row(columns: &str, line: &str) -> Option<(i64, Usage)> {
    let (mut cells, mut usage) = (line.split(','), Usage::default());
    let start = Offset::UTC.to_timestamp(cells.next()?.parse::<DateTime>().ok()?).ok()?;
    for (column, cell) in columns.split(',').zip(cells).filter(|(_, cell)| !cell.is_empty()) {
        if let Some((_, figure)) = usage.figures().into_iter().find(|(name, _)| *name == column) {
            *figure = possible(cell.parse().ok()?)?;
        }
    }
    (usage.seconds > 0.0).then_some((start.as_second(), usage))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::status::Status;

    /// As this version of the format was first written.
    fn stored() -> Value {
        json!({"version": 1, "since": "2027-01-04T09:00:00Z", "through": "2027-01-05T10:30:00.25Z", "gpus": 8.0,
            "gpuPrice": 3.0, "liveSince": "2027-01-04T10:00:00Z", "beforeSeconds": 3600.0, "beforeGpuSeconds": 43200.0,
            "columns": "seconds,gpuSeconds,replicaSeconds,cost,unpricedGpuSeconds,blindSeconds,requests,unjudgedRequests,\
                lateRequests,heldSeconds,heldGpuSeconds,shadowSeconds,shadowGpuSeconds,proposedGpuSeconds,peakGpus,sharedSeconds",
            "days": "2027-01-04,54000,446400,223200,372,,4,812000,,950,,,3600,43200,28800,8\n2027-01-05,37800,302400,151200,252\n",
            "recentStepSeconds": 3600, "recent": "2027-01-05T10:00,1800,14400,7200,12\n"})
    }

    #[test]
    fn a_stored_record_opens_whole_and_is_written_back_unchanged() {
        let record = UsageRecord::read(Some(&stored())).unwrap();
        let first = record.history.days.rows.values().next().unwrap();
        assert_eq!(
            (first.late_requests, first.peak_gpus, record.history.before.mean_gpus()),
            (950.0, 8.0, Some(12.0))
        );
        assert_eq!(record.stored(), Some(stored()));
    }

    #[test]
    fn a_damaged_row_is_lost_alone_and_another_version_is_not_read() {
        for row in [
            "2027-01-06,NaN",
            "2027-01-06,60,-5",
            "2027-01-06,60,1e300",
            "2027-01-06T03:00,60",
            "soon,60",
            "2027-01-06",
        ] {
            let mut damaged = stored();
            damaged["days"] = json!(format!("{row}\n{}", damaged["days"].as_str().unwrap()));
            assert_eq!(UsageRecord::read(Some(&damaged)), UsageRecord::read(Some(&stored())), "{row}");
        }
        assert_eq!(UsageRecord::read(Some(&json!({"version": 2}))), Err(UnknownVersion));
        assert_eq!(Status::of(&json!({"status": {"gpus": "many", "usage": stored()}})).usage, Some(stored()));
    }

    #[test]
    fn two_busy_months_and_a_week_of_long_reasons_keep_a_status_under_16_kib() {
        let released: Value =
            serde_json::from_str(include_str!("../../../tests/fixtures/stored-0.1.0.json")).unwrap();
        let (mut status, mut record) =
            (Status::of(&released["slo"]), UsageRecord::read(Some(&stored())).unwrap());
        for hour in 0..70 * 24 {
            let mut usage = Usage::default();
            usage.figures().into_iter().for_each(|(_, figure)| *figure = 123_456.7);
            [usage.seconds, usage.blind_seconds, usage.held_seconds, usage.shadow_seconds] =
                [3600.0, 60.0, 600.0, 600.0];
            record.history.record(1.8e9 + f64::from(hour) * 3600.0, Usage { peak_gpus: 0.0, ..usage });
        }
        let change =
            json!({"time": "2027-01-05T10:30:00Z", "from": 100, "to": 120, "reason": "x".repeat(300)});
        (status.usage, status.changes) =
            (record.stored(), serde_json::from_value(json!(vec![change; 40])).unwrap());
        status.fit();
        assert!(json!(status).to_string().len() < 16 << 10, "{}", json!(status).to_string().len());
        assert_eq!(UsageRecord::read(status.usage.as_ref()).unwrap().history.days.rows.len(), 62);
    }
}
