//! `bench quality`, which `make quality` runs: SLO with its one set of defaults, simulated against a
//! fixed fleet and against the other strategies tuned in hindsight.

mod budget;
mod days;
mod hours;
mod prefill;
mod zero;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use inferscale::harness::Setup;
use inferscale::harness::trace::{self, Options};

use self::hours::{LONGEST_SECONDS, TrafficSource, verdict};
use crate::name_of;
use crate::record::ResultsPage;

/// The names under which the SLO benchmarks are recorded.
pub const DAYS: &str = "slo-days";
pub const HOURS: &str = "slo-hours";

/// Benchmark the SLO strategy on whole days, or on a folder of traces; exit 1 if it misses a target
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  bench quality --curve model.csv.gz --cache baselines.json\n  bench quality traces/"
)]
pub struct Args {
    /// A folder of traces, in any format that `simulate` reads; the daily shape is added to them
    #[arg(required_unless_present = "curve")]
    traces: Option<PathBuf>,
    /// A CSV of seconds, client, requests_per_second and cv, a row for each ten minutes; repeatable
    #[arg(long, value_name = "FILE")]
    curve: Vec<PathBuf>,
    /// Run this benchmark on the curves, in place of the days
    #[arg(long, requires = "curve")]
    suite: Option<Suite>,
    /// Which week of the curves to run
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..=52))]
    week: u32,
    /// Compare the days with a fixed fleet alone, which takes seconds
    #[arg(long, conflicts_with = "record")]
    fixed_only: bool,
    /// Keep the days' baselines in this file
    #[arg(long, value_name = "FILE")]
    cache: Option<PathBuf>,
    /// The same seed gives the same result
    #[arg(long, env = "INFERSCALE_SEED", default_value_t = Setup::default().seed)]
    seed: u64,
    #[command(flatten)]
    page: ResultsPage,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Suite {
    Budget,
    Prefill,
    Zero,
}

pub fn run(args: Args) -> Result<ExitCode> {
    // Every file is read before the minutes of simulation begin, so that a bad one fails at once.
    let read = |path: PathBuf| {
        trace::read_file(&path, Options { seconds: Some(LONGEST_SECONDS), ..Options::default() })
            .map(|(name, trace)| TrafficSource::Trace(name, trace.traffic))
    };
    let files = args.traces.as_deref().map(files).transpose()?.unwrap_or_default();
    let traces: Vec<_> = files.into_iter().map(read).collect::<Result<_>>()?;
    let curve = |path: &PathBuf| {
        let name = path.file_prefix().unwrap_or_default().to_string_lossy().into_owned();
        let curve = std::fs::File::open(path).map_err(Into::into).and_then(days::read);
        Ok((name, curve.with_context(|| format!("cannot read the curve {}", path.display()))?))
    };
    let curves: Vec<_> = args.curve.iter().map(curve).collect::<Result<_>>()?;

    let on_curves = args.suite.as_ref().map_or(DAYS.to_owned(), name_of);
    for (name, runs) in [(on_curves.as_str(), !curves.is_empty()), (HOURS, !traces.is_empty())] {
        if runs {
            args.page.check(name)?;
        }
    }

    let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len} settings, {eta} left")?;
    let (progress, mut passed) =
        (&ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear), true);
    let mut report = |name: &str, (text, met): (String, bool)| {
        passed &= met;
        progress.suspend(|| println!("{}", text.trim_end()));
        args.page.write(name, &format!("```text\n{}\n```", text.trim_end()))
    };
    if let Some(suite) = args.suite {
        report(
            &on_curves,
            match suite {
                Suite::Budget => budget::run(&curves, args.seed, progress)?,
                Suite::Zero => zero::run(&curves, args.seed, progress)?,
                Suite::Prefill => prefill::run(&curves, args.seed, progress)?,
            },
        )?;
    } else if !curves.is_empty() {
        let (days, cache) = (7 * (args.week - 1)..7 * args.week, args.cache.as_deref());
        let run = days::Run { days, seed: args.seed, with_rivals: !args.fixed_only, cache, progress };
        let (cells, hopeless) = run.cells(&curves)?;
        report(DAYS, days::verdict(&cells, &hopeless))?;
    }
    if !traces.is_empty() {
        let mut cells = Vec::new();
        for load in traces.into_iter().chain([TrafficSource::Daily]) {
            cells.extend(load.cells(args.seed, progress)?);
        }
        report(HOURS, verdict(&cells))?;
    }
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The folder's files in order of name, without hidden ones and the notes that come with data.
fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let unreadable = || format!("cannot list {}; name a folder of traces", folder.display());
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder).with_context(unreadable)? {
        let entry = entry.with_context(unreadable)?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let aside =
            name.ends_with(".md") || [".", "readme", "license"].iter().any(|start| name.starts_with(start));
        files.extend(Some(entry.path()).filter(|path| !aside && path.is_file()));
    }
    ensure!(!files.is_empty(), "{} holds no trace", folder.display());
    files.sort();
    Ok(files)
}
