//! `inferscale check`

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;

use super::live::{Reach, table};
use super::options::kubernetes_name;
use super::output::{Format, Styled, Tone, print_json};
use crate::cluster::read;
use crate::inspect::check::{Checked, Outcome, check};
use crate::sources::Context;
use crate::text::count;

/// Validate manifests and, with a cluster, try their metrics on the live pods
///
/// Exits 1 on an error. Warnings alone exit 0.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  inferscale check -f autoscaler.yaml\n  helm template ./chart | inferscale check --offline -f -"
)]
pub struct Args {
    /// A YAML or JSON file, a folder of them, or - for standard input; repeatable
    #[arg(short, long = "filename", value_name = "FILE", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
    /// Do not look for a cluster
    #[arg(long, env = "INFERSCALE_OFFLINE")]
    offline: bool,
    /// The namespace of manifests that name none [default: the kubeconfig's]
    #[arg(short, long, value_name = "NS", value_parser = kubernetes_name)]
    namespace: Option<String>,
    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    reach: Reach,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    args.reach.names.load()?;
    let cluster = match cluster(&args).await {
        Err(error) if args.reach.connection.is_named() && !args.offline => return Err(error),
        found => found,
    };
    let outcome = check(&args.files, cluster, args.namespace.as_deref()).await?;
    match args.output {
        Format::Json => print_json(&outcome)?,
        Format::Text => outcome.text().print()?,
    };
    Ok(ExitCode::from(u8::from(outcome.results.iter().any(|result| !result.findings.errors.is_empty()))))
}

async fn cluster(args: &Args) -> Result<Arc<Context>> {
    anyhow::ensure!(!args.offline, "--offline");
    let context = args.reach.context().await?;
    read(|| context.api.client.apiserver_version()).await?;
    Ok(context)
}

impl Outcome {
    fn text(&self) -> Styled {
        let mut text = Styled::default();
        let (mut errors, mut warnings) = (0u64, 0u64);
        for Checked { file, name, findings, live } in &self.results {
            let at = name.as_ref().map_or(file.clone(), |name| format!("{file}: {name}"));
            errors += findings.errors.len() as u64;
            warnings += findings.warnings.len() as u64;
            for (tone, label, problems) in
                [(Tone::Bad, "error", &findings.errors), (Tone::Caution, "warning", &findings.warnings)]
            {
                for problem in problems {
                    text += &format!("{at}: ");
                    text.paint(tone, label);
                    text += &format!(": {problem}\n");
                }
            }
            if findings.errors.is_empty() && name.is_some() {
                text += &format!("{at}: ");
                text.paint(Tone::Good, "valid");
                text += "\n";
            }
            if let Some(look) = live {
                look.sources.iter().for_each(|source| text += &table(source, "  "));
                text += &match (look.decision.current, look.decision.desired) {
                    _ if look.set_to_zero => {
                        "  It would leave the workload at 0, where someone set it.\n".into()
                    }
                    (current, desired) if current == desired => {
                        format!("  It would stay at {current}: {}\n", look.decision)
                    }
                    (current, desired) => {
                        format!("  It would scale from {current} to {desired}: {}\n", look.decision)
                    }
                };
            }
        }
        let named = self.results.iter().filter(|result| result.name.is_some()).count();
        let mut autoscalers = count((named - self.budgets) as u64, "PodAutoscaler");
        if self.budgets > 0 {
            autoscalers += &format!(", {}", count(self.budgets as u64, "GPUBudget"));
        }
        text += &format!("{autoscalers}, {}, {}", count(errors, "error"), count(warnings, "warning"));
        if self.skipped > 0 {
            text += &format!("; {} of another kind skipped", count(self.skipped as u64, "document"));
        }
        if let Some(why) = &self.no_cluster {
            text += &format!("\nNo metric was tried on live pods ({why}).");
        }
        text
    }
}
