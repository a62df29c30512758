//! `inferscale init`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::live::Reach;
use super::options::{Scope, duration_within};
use super::output::{print, say};
use crate::core::Objective;
use crate::files;
use crate::inspect::Objects;
use crate::inspect::init::{DraftedAutoscaler, InitOptions, InitOutcome, WorkloadFilter, init};
use crate::text::{count, first_few};

/// Print a PodAutoscaler for each inference workload, and apply nothing
///
/// Manifests go to standard output. Standard error says what was found, what would overwrite the replicas, and why a
/// workload was passed over. Exits 1 if there is no manifest.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  inferscale init -A --shadow | kubectl apply -f -\n  inferscale init deployment/chat --ttft 1s -n prod\n  helm template ./chart | inferscale init -f -"
)]
pub struct Args {
    /// Only this workload, or those of this owner, such as deployment/chat or isvc/chat [default: all]
    #[arg(value_name = "KIND/NAME")]
    selection: Option<WorkloadFilter>,
    #[command(flatten)]
    scope: Scope,
    /// Read the workloads from a YAML or JSON file, a folder of them, or - for standard input, and use no cluster; repeatable
    #[arg(short, long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The time within which 99% of requests must get their first token [default: that of the present autoscaler, or 2s]
    #[arg(long, value_name = "DURATION", value_parser = latency)]
    ttft: Option<Duration>,
    /// Make each a shadow, which decides and reports but moves nothing
    #[arg(long)]
    shadow: bool,
    #[command(flatten)]
    reach: Reach,
}

/// Latencies are often given in milliseconds, so a bare number is not taken for seconds.
fn latency(text: &str) -> Result<Duration, String> {
    if text.trim().parse::<f64>().is_ok() {
        return Err("give a unit, as in 500ms or 2s".into());
    }
    duration_within(Duration::from_millis(1), Objective::LONGEST)(text)
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let (table, _) = args.reach.names.load()?;
    let mut objects = Objects::default();
    let cluster = if args.files.is_empty() { Some(args.reach.context().await?) } else { None };
    if let Some(context) = &cluster {
        let scope = args.scope.namespace(context.api.client.default_namespace());
        if let [first, others @ ..] = &objects.add_listed(&context.api, scope).await?[..] {
            let others = if others.is_empty() {
                String::new()
            } else {
                format!(". The same goes for {}", count(others.len() as u64, "other kind"))
            };
            let narrower = if scope.is_none() { ". Rights in one namespace are enough with -n" } else { "" };
            say(&format!("warning: {first}{others}{narrower}"));
        }
    }
    for path in files::expand(&args.files)? {
        let unreadable =
            || format!("{} is not valid YAML; if it is a template, render it first", path.display());
        for document in files::objects(&files::read_text(&path)?)
            .map_err(files::without_excerpt)
            .with_context(unreadable)?
        {
            objects.add(document, args.scope.namespace.as_deref().unwrap_or_default());
        }
    }
    let options = InitOptions { time_to_first_token: args.ttft, is_shadow: args.shadow };
    let InitOutcome { drafts, passed_over, others } =
        init(&objects, args.selection.as_ref(), &options, &table, cluster.as_deref()).await?;

    for DraftedAutoscaler { summary, warnings, .. } in &drafts {
        say(summary);
        warnings.iter().for_each(|warning| say(&format!("  warning: {warning}")));
    }
    passed_over.iter().for_each(|(what, why)| say(&format!("passed over {what}: {why}")));
    if !others.is_empty() {
        let names = first_few(others.iter().map(String::as_str));
        say(&format!(
            "passed over {} with no engine and no GPU: {names}",
            count(others.len() as u64, "workload")
        ));
    }
    let why = match (passed_over.is_empty(), cluster.is_some()) {
        (false, _) => "no manifest was written, for the reasons above",
        (true, false) => {
            "no inference workload was found in the files; each needs its apiVersion, kind, name and pod template"
        }
        (true, true) if args.scope.all_namespaces => "no inference workload was found",
        (true, true) => "no inference workload was found; try another namespace with -n, or all with -A",
    };
    ensure!(!drafts.is_empty(), why);
    print(&drafts.iter().map(|one| one.yaml.as_str()).collect::<Vec<_>>().join("---\n"))
}
