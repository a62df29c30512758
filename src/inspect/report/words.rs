//! A report's figures in words, as the terminal and the page both show them.

use jiff::Timestamp;

use super::figures::{HOUR, SavingFigures};
use super::{ModelRow, UsageFigures, UsageReport};
use crate::text::{count, first_few, long_span, rough};

pub const COLUMNS: [&str; 8] =
    ["Model", "GPU-hours", "Cost", "Requests", "In time", "Hours saved", "Money saved", "Missing"];
const ABSENT: &str = "-";
/// The share of the time in which requests may go uncounted without a remark, as they do at each restart.
const USUAL_BLINDNESS: f64 = 0.02;

/// A line of the report's table.
pub struct ReportLine<'a> {
    pub title: String,
    pub figures: &'a UsageFigures,
    /// Nothing for a total.
    pub model: Option<&'a ModelRow>,
}

/// With commas between the thousands.
fn amount(value: f64, decimals: usize) -> String {
    let mut text = format!("{:.decimals$}", value.abs());
    for place in (1..text.find('.').unwrap_or(text.len())).rev().skip(2).step_by(3) {
        text.insert(place, ',');
    }
    if value < 0.0 && text.contains(|digit| ('1'..='9').contains(&digit)) { format!("-{text}") } else { text }
}

fn hours(hours: f64) -> String {
    amount(hours, if hours.abs() < 10.0 { 2 } else { usize::from(hours.abs() < 1000.0) })
}

/// Rounded down, so that a miss never reads as the objective.
fn percent(share: f64) -> String {
    format!("{:.2}%", (share * 1e4 + 1e-6).floor() / 100.0)
}

fn span(hours: f64) -> String {
    long_span(hours * HOUR)
}

impl SavingFigures {
    fn in_words(&self) -> String {
        let money = self.cost.map(|cost| format!(", worth {}", amount(cost.abs(), 2))).unwrap_or_default();
        let (size, share) = (hours(self.gpu_hours.abs()), amount(100.0 * self.share.abs(), 0));
        format!("{size} GPU-hours {} ({share}%){money}", if self.gpu_hours < 0.0 { "more" } else { "fewer" })
    }
}

impl UsageFigures {
    /// Those of [`COLUMNS`] after the first. An estimate stands in for a saving only where there is no real one.
    pub fn cells(&self) -> Vec<String> {
        let saving =
            self.saving.map(|real| ("", real)).or(self.estimated_saving.map(|estimate| ("est. ", estimate)));
        let cells = [
            self.gpu_hours.map(hours),
            self.cost.map(|cost| amount(cost, 2) + if self.unpriced_gpu_hours > 0.0 { "+" } else { "" }),
            self.requests.map(|requests| amount(requests as f64, 0)),
            self.within_objective.map(percent),
            saving.map(|(mark, one)| {
                format!("{mark}{} ({}%)", hours(one.gpu_hours), amount(100.0 * one.share, 0))
            }),
            saving.and_then(|(mark, one)| Some(format!("{mark}{}", amount(one.cost?, 2)))),
            match (self.gpu_hours, self.missing_hours) {
                (None, _) => Some("all".to_owned()),
                (_, missing) => (missing > 0.0).then(|| span(missing)),
            },
        ];
        cells.map(|cell| cell.unwrap_or_else(|| ABSENT.to_owned())).into()
    }
}

impl ModelRow {
    pub fn title(&self) -> String {
        format!("{}/{}{}", self.namespace, self.name, if self.shadow { " (shadow)" } else { "" })
    }

    pub(super) fn meets_objective(&self) -> Option<bool> {
        Some(self.figures.within_objective? >= self.objective_share?)
    }
}

impl UsageReport {
    fn clock_time(&self, time: Timestamp) -> String {
        time.to_zoned(self.zone.clone()).strftime("%a %-d %b %Y, %R %Z").to_string()
    }

    pub fn period(&self) -> Option<String> {
        Some(format!("From {} to {}", self.clock_time(self.from?), self.clock_time(self.through?)))
    }

    /// The whole report in a few sentences.
    pub fn summary(&self) -> Vec<String> {
        let UsageFigures { gpu_hours, cost, requests, within_objective, saving, estimated_saving, .. } =
            &self.total;
        let Some(gpu_hours) = gpu_hours else { return vec!["Nothing was recorded in this period.".into()] };
        let counted = self.rows.iter().filter(|row| row.unshared.gpu_hours.is_some());
        let is_whole = self.total.unpriced_gpu_hours == 0.0;
        let cost = cost.map(|cost| {
            format!(", which cost {}{}", if is_whole { "" } else { "at least " }, amount(cost, 2))
        });
        let in_time = within_objective
            .map(|share| format!(", and {} of those with an objective were in time", percent(share)));
        let sentences = [
            Some(format!(
                "{} used {} GPU-hours{}.",
                count(counted.count() as u64, "model"),
                hours(*gpu_hours),
                cost.unwrap_or_default()
            )),
            requests.map(|requests| {
                format!("There were {} requests{}.", amount(requests as f64, 0), in_time.unwrap_or_default())
            }),
            saving.map(|saving| format!("Against the baselines, scaling used {}.", saving.in_words())),
            estimated_saving
                .map(|saving| format!("By estimate, the shadows would have used {}.", saving.in_words())),
        ];
        sentences.into_iter().flatten().collect()
    }

    /// What a reader must know of one model's figures, each under a heading.
    pub fn remarks(&self, row: &ModelRow) -> Vec<(&'static str, String)> {
        let ModelRow { figures, days, .. } = row;
        let dates = |dates: Vec<String>| first_few(dates.iter().map(String::as_str));
        let with_gaps = days
            .iter()
            .filter(|day| day.missing_hours > 0.0)
            .map(|day| day.date.strftime("%-d %b").to_string());
        let judged = days.iter().filter_map(|day| Some((day.within_objective?, day.date)));
        let worst = judged.min_by(|a, b| a.0.total_cmp(&b.0)).filter(|_| days.len() > 1);
        let worst = worst.map(|(share, date)| {
            format!("; the worst day was {}, with {}", date.strftime("%-d %b"), percent(share))
        });
        let outcome = match row.meets_objective() {
            Some(true) => "met",
            Some(false) => "missed",
            None => "no request was held against it",
        };
        let is_blind = figures.blind_hours * HOUR > (USUAL_BLINDNESS * figures.usage.seconds).max(30.0);
        let held_hours = Some(figures.usage.held_seconds / HOUR).filter(|hours| *hours * 60.0 >= 1.0);
        let remarks = [
            ("No figures", row.problem.clone()),
            ("Objective", row.objective.as_ref().filter(|_| figures.gpu_hours.is_some()).map(|objective| format!("{objective}: {outcome}{}", worst.unwrap_or_default()))),
            ("Recorded since", row.from.filter(|from| self.from.is_some_and(|first| from.duration_since(first).as_hours() >= 1)).map(|from| self.clock_time(from))),
            ("Recorded until", row.through.filter(|through| self.through.is_some_and(|last| last.duration_since(*through).as_mins() >= 3)).map(|through| self.clock_time(through))),
            ("Live since", row.live_since.filter(|since| Some(*since) > row.from && figures.usage.shadow_seconds > 0.0).map(|since| self.clock_time(since))),
            ("Baseline", row.baseline.as_ref().map(|baseline| baseline.description.clone())),
            ("Other baseline", row.other_baseline.as_ref().map(|other| format!("{}; against that, {}", other.baseline.description, other.saving.in_words()))),
            ("Estimate", figures.estimated_saving.map(|saving| format!(
                "it would have used {}, against the {} GPUs that really ran; its other figures are those of the real fleet",
                saving.in_words(),
                rough(figures.usage.shadow_gpu_seconds / figures.usage.shadow_seconds)
            ))),
            ("Not in the totals", (figures.shared_hours > 0.0).then(|| format!("the {} in which another autoscaler counted the same pods", span(figures.shared_hours)))),
            ("Missing", (figures.missing_hours > 0.0).then(|| format!(
                "{}, on {}, when no controller could count its pods; that time is in no figure",
                span(figures.missing_hours),
                dates(with_gaps.collect())
            ))),
            ("Requests not counted", is_blind.then(|| format!("for {}, when its pods were silent or showed no count of requests", span(figures.blind_hours)))),
            ("Held", held_hours.map(|hours| format!("for {} it was paused, without metrics, overruled or short of GPUs, and that time saves nothing", span(hours)))),
        ];
        remarks.into_iter().filter_map(|(heading, text)| Some((heading, text?))).collect()
    }

    /// What a reader must know of the whole.
    pub fn notes(&self) -> Vec<String> {
        let unpriced =
            self.rows.iter().filter(|row| row.figures.unpriced_gpu_hours > 0.0).map(|row| row.name.as_str());
        let note = format!(
            "{} GPU-hours have no price ({}). Set spec.pricePerHour, or give --gpu-price.",
            hours(self.total.unpriced_gpu_hours),
            first_few(unpriced)
        );
        (self.total.unpriced_gpu_hours > 0.0).then_some(note).into_iter().collect()
    }

    /// A row for each model, and totals where they add anything.
    pub fn table(&self) -> Vec<ReportLine<'_>> {
        let mut table = Vec::new();
        for (rows, total) in self.rows.chunk_by(|a, b| a.namespace == b.namespace).zip(&self.namespaces) {
            table.extend(rows.iter().map(|row| ReportLine {
                title: row.title(),
                figures: &row.figures,
                model: Some(row),
            }));
            table.extend((rows.len() > 1).then(|| ReportLine {
                title: format!("All in {}", total.namespace),
                figures: &total.figures,
                model: None,
            }));
        }
        table.extend((self.namespaces.len() > 1).then(|| ReportLine {
            title: "All".to_owned(),
            figures: &self.total,
            model: None,
        }));
        table
    }
}
