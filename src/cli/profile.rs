//! `inferscale profile`

mod progress;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, MissedTickBehavior};

use self::progress::Progress;
use super::access::Access;
use super::options::duration_within;
use super::output::{columns, print};
use crate::profile::{Destination, FIGURES, Locator, Profile, RunningJob, Sampler, Servers};
use crate::text::{clip, count, duration};

const DAY: Duration = Duration::from_secs(86_400);

/// Measure an engine's speed, queue and throughput from the change in its own metrics
///
/// It sends no load. It watches for a duration, or for as long as a command runs, and then exits with
/// that command's status. On Ctrl-C it keeps what it has.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  inferscale profile deploy/chat -n prod --duration 60s --output run.json
  inferscale profile http://localhost:8000 --output run.json -- python eval.py --limit 200")]
pub struct Args {
    /// A URL, deploy/NAME, sts/NAME or pod/NAME
    target: String,
    /// How long to watch
    #[arg(long, default_value = "60s", conflicts_with = "command")]
    #[arg(value_parser = duration_within(Duration::from_millis(100), 30 * DAY))]
    duration: Duration,
    /// The time between samples
    #[arg(long, value_name = "DURATION", default_value = "500ms")]
    #[arg(value_parser = duration_within(Duration::from_millis(20), DAY))]
    interval: Duration,
    /// A file to store the profile in, or `json` to print it as JSON; repeatable
    #[arg(short, long, value_name = "FILE|json")]
    output: Vec<PathBuf>,
    /// The command to profile around
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    access: Access,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let (as_json, files) = outputs(&args.output)?;
    let target = Locator::parse(&args.target)?.with_context(|| {
        format!("`{}` is not a URL, deploy/NAME, sts/NAME or pod/NAME", clip(&args.target, 200))
    })?;
    let (table, default_engine) = args.access.names.load()?;
    let servers = Servers::find(target, &args.access.scrape_options()).await?;
    let sampler = Sampler::start(servers, table, default_engine).await?;
    let (profile, status) = watch(sampler, &args, as_json).await?;

    // Printed even if a file cannot be written, and stored even if nobody reads what is printed.
    let stored = files.iter().try_for_each(|file| file.write(&profile));
    let printed = print(&if as_json { profile.to_json()? } else { text(&profile) });
    stored?;
    ensure!(
        status != 0 || profile.engine.is_some(),
        "the page of {} stayed empty; check the port and the path, and send the engine a request",
        profile.target
    );
    if status == 0 { printed } else { Ok(status.into()) }
}

/// Whether to print JSON, and the files to write.
fn outputs(given: &[PathBuf]) -> Result<(bool, Vec<Destination>)> {
    let (mut as_json, mut files) = (false, Vec::new());
    for output in given {
        match output.to_str() {
            Some("json" | "-") => as_json = true,
            Some("text") => as_json = false,
            Some(format @ ("yaml" | "wide" | "name")) => {
                bail!("the formats are text and json; for a file named {format}, write ./{format}")
            }
            _ => files.push(Destination::check(output)?),
        }
    }
    Ok((as_json, files))
}

/// Samples until the time is up, the command ends or a signal comes. Also gives the exit status.
async fn watch(mut sampler: Sampler, args: &Args, as_json: bool) -> Result<(Profile, u8)> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let progress = Progress::start(&sampler.profile(), args.command.is_empty().then_some(args.duration))?;
    let mut job = match args.command.split_first() {
        Some((program, arguments)) => Some(RunningJob::start(program, arguments, as_json)?),
        None => None,
    };
    let end = async {
        match &mut job {
            Some(job) => job.wait().await,
            None => tokio::time::sleep(args.duration).await,
        }
    };
    let sampling = async {
        let mut ticks = tokio::time::interval_at(Instant::now() + args.interval, args.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            sampler.sample(false).await.iter().for_each(|warning| progress.warn(warning));
            progress.show(&sampler.profile());
        }
    };
    // Ctrl-C reaches the command too, and its end must not be taken for a natural one.
    let signalled = tokio::select! {
        biased;
        _ = interrupt.recv() => Some(SignalKind::interrupt()),
        _ = terminate.recv() => Some(SignalKind::terminate()),
        () = end => None,
        () = sampling => None,
    };
    let stop = async {
        match job {
            Some(job) => job.finish().await.map(Some),
            None => Ok(None),
        }
    };
    let (warnings, job) = tokio::join!(sampler.sample(true), stop);
    warnings.iter().for_each(|warning| progress.warn(warning));

    let mut profile = Profile { interrupted: signalled.is_some(), job: job?, ..sampler.profile() };
    if let (Some(busy), Some(job)) = (&mut profile.busy_seconds, &profile.job) {
        *busy = busy.min(job.wall_seconds);
    }
    let status = signalled.map(|signal| 128 + signal.as_raw_value() as u8);
    let status = status.or(profile.job.as_ref().map(|job| job.exit_code)).unwrap_or(0);
    Ok((profile, status))
}

fn text(profile: &Profile) -> String {
    let mut facts = vec![
        profile.engine.clone().unwrap_or_else(|| "no metrics".into()),
        count(profile.servers, "server"),
        duration(Duration::try_from_secs_f64(profile.seconds).unwrap_or_default()),
    ];
    facts.extend((profile.restarts > 0).then(|| count(profile.restarts, "restart")));
    let missed = profile.missed_samples;
    facts.extend((missed > 0).then(|| format!("{missed} of {} missed", count(profile.samples, "sample"))));
    facts.extend(profile.interrupted.then(|| "interrupted".into()));
    let failed = profile.job.iter().filter(|job| job.exit_code != 0);
    facts.extend(failed.map(|job| format!("{} ended with status {}", job.program, job.exit_code)));

    let (mut rows, mut absent) = (Vec::new(), Vec::new());
    for figure in FIGURES {
        match (figure.of)(profile) {
            Some(found) => {
                let values = [Some(found.mean), found.p50, found.p90, found.p95, found.p99];
                let cells = values.into_iter().flatten().map(|value| figure.unit.show(value));
                rows.push(std::iter::once(figure.name.to_owned()).chain(cells).collect::<Vec<_>>());
            }
            None if figure.name.starts_with("job") => {}
            None => absent.push(figure.name),
        }
    }
    let width = rows.iter().map(Vec::len).max().unwrap_or(2);
    let heading = ["FIGURE", "VALUE", "P50", "P90", "P95", "P99"].map(String::from).into_iter().take(width);
    let table = columns("", std::iter::once(heading.collect()).chain(rows));
    let absent = match absent.join(", ") {
        list if list.is_empty() => list,
        list => format!("Not reported, or not observed: {list}"),
    };
    format!("{}: {}\n\n{table}\n{absent}", profile.target, facts.join(", "))
}
