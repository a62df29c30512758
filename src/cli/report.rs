//! `inferscale report`

use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::civil::Date;
use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, ToSpan};

use super::options::{Scope, within};
use super::output::{columns, print, print_json};
use crate::cluster::Connection;
use crate::core::usage::{BaselineKind, DAY, KEPT_DAYS};
use crate::inspect::list;
use crate::inspect::report::{COLUMNS, ReportOptions, UsageReport};
use crate::text::parse_duration;

/// Show what each model cost, how many of its requests were in time, and what scaling saved
///
/// The figures come from the autoscalers' statuses, which keep 62 days. Times are given in the zone that TZ names.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  inferscale report -A\n  inferscale report -A --month 2027-01 --html january.html\n  inferscale report -n prod --since 7d -o csv"
)]
pub struct Args {
    #[command(flatten)]
    scope: Scope,
    /// How far back to go, up to 62d
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = since)]
    since: Duration,
    /// Report on one calendar month of UTC instead, such as 2027-01
    #[arg(long, value_name = "YYYY-MM", conflicts_with = "since", value_parser = month)]
    month: Option<Range<Timestamp>>,
    /// What to measure the saving against [default: before, if a shadow ran for a day or this is the first day of scaling; otherwise peak]
    #[arg(long, value_name = "KIND")]
    baseline: Option<Baseline>,
    /// What a GPU costs an hour, for models that have no pricePerHour
    #[arg(long, value_name = "PRICE", value_parser = within(0.0..=1e9))]
    gpu_price: Option<f64>,
    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// Also write the report, with charts, as one HTML page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Csv,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Baseline {
    /// The fleet that the model had while its autoscaler was a shadow
    Before,
    /// A fixed fleet of the size that its busiest hour used
    Peak,
}

fn since(text: &str) -> Result<Duration, String> {
    let span = parse_duration(text)?;
    let is_kept = (60..=DAY as u64 * KEPT_DAYS as u64).contains(&span.as_secs());
    is_kept
        .then_some(span)
        .ok_or_else(|| format!("write 1m to {KEPT_DAYS}d, which is as long as a status keeps its usage"))
}

fn month(text: &str) -> Result<Range<Timestamp>, String> {
    let midnight = |day: Date| Offset::UTC.to_timestamp(day.into());
    let period = || {
        let first: Date = format!("{}-01", text.trim()).parse()?;
        Ok(midnight(first)?..midnight(first.checked_add(1.month())?)?)
    };
    period().map_err(|_: jiff::Error| "write a year and a month, such as 2027-01".into())
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let api = args.connection.connect().await?;
    let scope = args.scope.namespace(api.client.default_namespace());
    let (autoscalers, now) = (list::autoscalers(&api, scope).await?, Timestamp::now());
    let request = ReportOptions {
        period: args.month.unwrap_or(now.checked_sub(args.since)?..Timestamp::MAX),
        now,
        zone: TimeZone::system(),
        baseline: args.baseline.map(|kind| match kind {
            Baseline::Before => BaselineKind::Before,
            Baseline::Peak => BaselineKind::Peak,
        }),
        gpu_price: args.gpu_price,
    };
    let report = UsageReport::new(autoscalers, &request);
    if let Some(path) = &args.html {
        std::fs::write(path, report.to_html()).with_context(|| format!("cannot write {}", path.display()))?;
    }
    match args.output {
        Format::Json => print_json(&report),
        Format::Csv => print(&report.to_csv()?),
        Format::Text if report.rows.is_empty() => {
            print(&format!("There is no PodAutoscaler in {}.", list::place(scope)))
        }
        Format::Text => print(&text(&report)),
    }
}

fn text(report: &UsageReport) -> String {
    let rows = report.table().into_iter().map(|line| [vec![line.title], line.figures.cells()].concat());
    let table = columns("", [COLUMNS.map(str::to_uppercase).into()].into_iter().chain(rows));
    let remarks = report.rows.iter().filter_map(|row| {
        let lines: String =
            report.remarks(row).iter().map(|(heading, text)| format!("  {heading}: {text}\n")).collect();
        (!lines.is_empty()).then(|| format!("{}\n{lines}", row.title()))
    });
    let closing: String =
        report.summary().into_iter().chain(report.notes()).map(|line| line + "\n").collect();
    let parts = report
        .period()
        .map(|period| period + "\n")
        .into_iter()
        .chain([table])
        .chain(remarks)
        .chain([closing]);
    parts.collect::<Vec<_>>().join("\n")
}
