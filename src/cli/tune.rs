//! `inferscale tune`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::output::{print, print_json, progress_bar, say};
use super::scenario::Scenario;
use crate::simulator::manifest::Candidate;
use crate::simulator::tune::{Options, tune};

/// Search for the cheapest target, window and cooldown that meet an objective on a load
///
/// The setting is chosen on the first half of the load, and reported on the second.
/// The manifest goes to standard output and the comparison to standard error. The exit status is 1
/// if no setting meets the objective; the nearest is still printed.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  inferscale tune -f kpa.yaml --trace requests.csv --ttft 2s --percentile 99 > tuned.yaml
  inferscale tune -f kpa.yaml --all --shape burst --startup 5m")]
pub struct Args {
    /// The PodAutoscaler to tune; - for standard input [default: a new one, as with --all]
    #[arg(short, long, value_name = "FILE")]
    filename: Option<PathBuf>,
    /// Try KPA, APA and HPA on each usual metric, not only the manifest's strategy and metrics
    #[arg(long)]
    all: bool,
    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
    #[command(flatten)]
    scenario: Scenario,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Yaml,
    Json,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut candidates = args.scenario.candidates(args.filename.as_slice())?;
    ensure!(candidates.len() <= 1, "the file holds {} PodAutoscalers; tune one at a time", candidates.len());
    let setup = args.scenario.setup(&candidates)?;
    let options =
        Options { everything: args.all || candidates.is_empty(), initial: args.scenario.initial_replicas() };
    let [copied, _] = Candidate::examples(&setup);
    let input = args.scenario.input(&setup, &mut candidates)?;
    let given = candidates.pop().unwrap_or(copied);

    let progress = progress_bar(&input.name, "steps")?;
    let outcome = tune(&input.traffic, &setup, &args.scenario.reader()?, &given, options, &progress)?;
    drop(progress);
    match args.output {
        Format::Yaml => print(&serde_saphyr::to_string(&outcome.manifest)?)?,
        Format::Json => print_json(&outcome.manifest)?,
    };
    input.notes.iter().chain(&outcome.summary).for_each(|line| say(line));
    Ok(if outcome.meets_objective { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
