//! `inferscale quality`, which `make quality` runs.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::output::print;
use super::scenario::read_trace;
use super::tune::progress_bar;
use crate::simulator::Setup;
use crate::simulator::quality::{LONGEST_SECONDS, Load, verdict};
use crate::simulator::trace::Options;

/// Benchmark the SLO strategy on a folder of traces and the daily shape; exit 1 if it misses a target
#[derive(clap::Args)]
#[command(after_help = "Example:\n  inferscale quality traces/")]
pub struct Args {
    /// A folder of traces, in any format that `simulate` reads
    traces: PathBuf,
    /// The same seed gives the same result
    #[arg(long, env = "INFERSCALE_SEED", default_value_t = Setup::default().seed)]
    seed: u64,
}

pub fn run(args: Args) -> Result<ExitCode> {
    // Every file is read before the minutes of simulation begin, so that a bad one fails at once.
    let read = |path: PathBuf| {
        read_trace(&path, Options { time_unit: None, seconds: Some(LONGEST_SECONDS) })
            .map(|(name, trace)| Load::Trace(name, trace.workload))
    };
    let traces: Vec<_> = files(&args.traces)?.into_iter().map(read).collect::<Result<_>>()?;
    let progress = progress_bar()?;
    let mut cells = Vec::new();
    for load in traces.into_iter().chain([Load::Daily]) {
        cells.extend(load.cells(args.seed, &progress)?);
    }
    drop(progress);
    let (text, passed) = verdict(&cells);
    print(&text)?;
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
