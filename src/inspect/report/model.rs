//! One model's row of a report.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ReportOptions;
use super::figures::{SavingFigures, UsageFigures, rounded};
use crate::api::status::UsageRecord;
use crate::api::{Config, Metadata};
use crate::core::usage::{Baseline, BaselineKind, DAY, Saving, Usage, UsageRows};
use crate::text::{long_span, rough};

/// Less than this is the rounding of the stored figures.
const LEAST_MISSING_SECONDS: f64 = 60.0;
/// In one chart.
const MOST_STEPS: i64 = 100;
const NO_RECORD: &str =
    "nothing is recorded; that takes a running controller that is no shadow, and this release's CRD";

/// A PodAutoscaler, parsed only as far as a report needs.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct StoredAutoscaler {
    metadata: StoredMetadata,
    spec: Value,
    status: Option<StoredStatus>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct StoredMetadata {
    namespace: String,
    name: String,
    annotations: BTreeMap<String, String>,
}

#[derive(Clone, Default, Deserialize)]
struct StoredStatus {
    usage: Option<Value>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelRow {
    pub namespace: String,
    pub name: String,
    pub target: Option<String>,
    pub shadow: bool,
    pub objective: Option<String>,
    /// The share of requests that must be in time.
    pub objective_share: Option<f64>,
    pub from: Option<Timestamp>,
    pub through: Option<Timestamp>,
    pub live_since: Option<Timestamp>,
    #[serde(flatten)]
    pub figures: UsageFigures,
    pub baseline: Option<NamedBaseline>,
    /// The saving against the other kind, for a reader who doubts the first.
    pub other_baseline: Option<OtherBaseline>,
    /// Why it has no figures.
    pub problem: Option<String>,
    /// Its part of the totals.
    #[serde(skip)]
    pub(super) unshared: UsageFigures,
    pub days: Vec<DayRow>,
    /// The stored rows to draw, and the span in which they lie.
    #[serde(skip)]
    pub(super) timeline: Option<(UsageRows, std::ops::Range<i64>)>,
}

#[derive(Serialize)]
pub struct OtherBaseline {
    #[serde(flatten)]
    pub baseline: NamedBaseline,
    pub saving: SavingFigures,
}

#[derive(Serialize)]
pub struct NamedBaseline {
    pub kind: &'static str,
    pub gpus: f64,
    pub description: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DayRow {
    /// In UTC.
    pub date: Date,
    pub gpu_hours: Option<f64>,
    pub cost: Option<f64>,
    pub requests: Option<u64>,
    pub within_objective: Option<f64>,
    pub missing_hours: f64,
}

impl ModelRow {
    pub(super) fn new(
        StoredAutoscaler { metadata, spec, status }: StoredAutoscaler,
        options: &ReportOptions,
    ) -> Self {
        let StoredMetadata { namespace, name, annotations } = metadata;
        let config = Config::parse(&Metadata { annotations, ..Metadata::default() }, &spec).0;
        let main = config.as_ref().map(Config::main);
        let objective = main.and_then(|main| main.objective);
        let mut row = Self {
            namespace,
            name,
            target: main.map(|main| main.target.to_string()),
            shadow: main.is_some_and(|main| main.is_shadow),
            objective: objective.map(|objective| objective.to_string()),
            objective_share: objective.map(|objective| objective.share),
            ..Self::default()
        };
        let record = UsageRecord::read(status.and_then(|status| status.usage).as_ref());
        row.problem =
            record.map_err(|error| error.to_string()).and_then(|record| row.fill(record, options)).err();
        row
    }

    /// The period is widened to the ends of the stored rows that it touches.
    fn fill(&mut self, record: UsageRecord, options: &ReportOptions) -> Result<(), String> {
        let (since, through) = record.since.zip(record.through()).ok_or(NO_RECORD)?;
        let since = since.min(through);
        let (history, [start, end]) =
            (&record.history, [options.period.start, options.period.end].map(Timestamp::as_second));
        let is_recent = history.is_recent(start);
        let mut rows = if is_recent { &history.recent } else { &history.days }.clone();
        // Days from before the oldest that is kept are no longer known, and so are not missing either.
        let oldest = history.days.rows.keys().next().copied().unwrap_or(i64::MIN);
        let from = rows.start_of(start).max(since.as_second()).max(oldest);
        let until = end.min(if record.is_overdue(options.now) { options.now } else { through }.as_second());
        if from > until || from >= end {
            return Err(format!(
                "nothing is recorded for this period; its record runs from {since:.0} to {through:.0}"
            ));
        }
        let first = rows.start_of(from);
        rows.rows.retain(|start, _| (first..end).contains(start));

        let gpu_price = record.gpu_price.or(options.gpu_price);
        let figures = |usage: Usage, span: i64| {
            let missing =
                Some(span as f64 - usage.seconds).filter(|seconds| *seconds >= LEAST_MISSING_SECONDS);
            UsageFigures::new(usage, missing.unwrap_or(0.0), gpu_price)
        };
        let mut usage: Usage = rows.rows.values().copied().sum();
        if is_recent {
            usage.peak_gpus = rows
                .rows
                .values()
                .map(|row| row.scaling_gpu_seconds() / rows.step as f64)
                .fold(0.0, f64::max);
        }
        self.figures = figures(usage, until - from);
        let baseline = Baseline::choose(&usage, history, options.baseline);
        self.figures.saving = baseline.map(|one| self.figures.priced(one.saving(&usage), gpu_price));
        let estimate = |usage: &Usage| {
            Some(self.figures.priced(Saving::estimated(usage).filter(|_| self.shadow)?, gpu_price))
        };
        let own = rows.rows.values().map(|row| row.unshared()).sum();
        self.unshared = UsageFigures {
            missing_hours: self.figures.missing_hours,
            saving: self.figures.saving,
            estimated_saving: estimate(&own),
            ..UsageFigures::new(own, 0.0, gpu_price)
        };
        self.figures.estimated_saving = estimate(&usage);
        let named = |one| NamedBaseline::new(one, rows.step.min(3600), history.before.seconds);
        self.baseline = baseline.map(named);
        self.other_baseline = [BaselineKind::Before, BaselineKind::Peak]
            .into_iter()
            .filter_map(|kind| Baseline::choose(&usage, history, Some(kind)))
            .find(|one| Some(*one) != baseline)
            .map(|one| OtherBaseline {
                baseline: named(one),
                saving: self.figures.priced(one.saving(&usage), gpu_price),
            });

        let day = |start: i64| {
            let usage = rows.rows.range(start..start + DAY).map(|(_, usage)| *usage).sum();
            let UsageFigures { gpu_hours, cost, requests, within_objective, missing_hours, .. } =
                figures(usage, until.min(start + DAY) - from.max(start));
            let date = Offset::UTC.to_datetime(Timestamp::from_second(start).ok()?).date();
            Some(DayRow { date, gpu_hours, cost, requests, within_objective, missing_hours })
        };
        self.days = (history.days.start_of(from)..until).step_by(DAY as usize).filter_map(day).collect();
        [self.from, self.through, self.live_since] =
            [Some(from), Some(until), history.live_since].map(|second| Timestamp::from_second(second?).ok());
        // A short record that a long silence follows is drawn by the day.
        let drawn = if (until - first) / rows.step > MOST_STEPS { history.days.clone() } else { rows };
        let span = drawn.start_of(from)..until;
        self.timeline = Some((drawn, span));
        Ok(())
    }
}

impl NamedBaseline {
    /// The peak is the mean over `peak_seconds`.
    fn new(Baseline { kind, gpus }: Baseline, peak_seconds: i64, shadow_seconds: f64) -> Self {
        let size = rough(gpus);
        let (kind, description) = match kind {
            BaselineKind::Before => {
                let span = long_span(shadow_seconds);
                ("before", format!("the {size} GPUs that it held before it went live, measured over {span}"))
            }
            BaselineKind::Peak => {
                let span = match peak_seconds / 60 {
                    1 => "minute".to_owned(),
                    60 => "hour".to_owned(),
                    minutes => format!("{minutes} minutes"),
                };
                ("peak", format!("a fixed fleet of {size} GPUs, which is what its busiest {span} used"))
            }
        };
        Self { kind, gpus: rounded(gpus), description }
    }
}
