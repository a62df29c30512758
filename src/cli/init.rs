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
    /// The time within which 99% of requests must get their first token
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = duration_within(Duration::from_millis(1), Objective::LONGEST))]
    ttft: Duration,
    /// Make each a shadow, which decides and reports but moves nothing
    #[arg(long)]
    shadow: bool,
    #[command(flatten)]
    reach: Reach,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let (table, _) = args.reach.names.load()?;
    let mut objects = Objects::default();
    let cluster = if args.files.is_empty() { Some(args.reach.context().await?) } else { None };
    if let Some(context) = &cluster {
        let scope = args.scope.namespace(context.api.client.default_namespace());
        objects
            .add_listed(&context.api, scope)
            .await?
            .iter()
            .for_each(|trouble| say(&format!("warning: {trouble}")));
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
    let hint = if cluster.is_some() && passed_over.is_empty() && !args.scope.all_namespaces {
        "; try another namespace with -n, or all with -A"
    } else {
        ""
    };
    ensure!(!drafts.is_empty(), "no inference workload was found to write an autoscaler for{hint}");
    print(&drafts.iter().map(|one| one.yaml.as_str()).collect::<Vec<_>>().join("---\n"))
}
