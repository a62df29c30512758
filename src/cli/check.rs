//! `inferscale check`

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use serde::Serialize;

use super::live::{self, Look, Reach};
use super::options::kubernetes_name;
use super::output::{Format, Tone, paint, print, print_json};
use crate::api::manifest::{self, Manifest};
use crate::api::{Findings, Problem};
use crate::sources::Context;
use crate::text::{clip, count};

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

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    results: Vec<Checked>,
    /// Documents of other kinds.
    skipped: usize,
    /// Why no metric was tried, if none was.
    no_cluster: Option<String>,
}

#[derive(Serialize)]
struct Checked {
    file: String,
    /// Null for a finding about the file itself.
    name: Option<String>,
    #[serde(flatten)]
    findings: Findings,
    live: Option<Look>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    args.reach.names.load()?;
    let mut outcome = Outcome::default();
    let context = match cluster(&args).await {
        Ok(context) => Some(context),
        Err(error) if args.reach.connection.is_named() && !args.offline => return Err(error),
        Err(error) => {
            outcome.no_cluster = Some(error.to_string());
            None
        }
    };
    for file in args.files.iter().map(|path| expand(path)).collect::<Result<Vec<_>>>()?.concat() {
        let shown = if file == Path::new("-") { "(stdin)".into() } else { file.display().to_string() };
        match manifest::load(&file) {
            Ok(found) if found.autoscalers.is_empty() && found.skipped == 0 => {
                let warnings = vec![Problem {
                    field: "file".into(),
                    message: "is empty, so nothing was checked".into(),
                }];
                outcome.results.push(Checked {
                    file: shown,
                    name: None,
                    findings: Findings { errors: Vec::new(), warnings },
                    live: None,
                });
            }
            Ok(found) => {
                outcome.skipped += found.skipped;
                for manifest in found.autoscalers {
                    outcome.results.push(
                        check(shown.clone(), manifest, context.as_ref(), args.namespace.as_deref()).await,
                    );
                }
            }
            Err(error) => {
                let findings = Findings {
                    errors: vec![Problem { field: "file".into(), message: format!("{error:#}") }],
                    warnings: Vec::new(),
                };
                outcome.results.push(Checked { file: shown, name: None, findings, live: None });
            }
        }
    }
    match args.output {
        Format::Json => print_json(&outcome)?,
        Format::Text => print(&outcome.text())?,
    };
    Ok(ExitCode::from(u8::from(outcome.results.iter().any(|result| !result.findings.errors.is_empty()))))
}

async fn cluster(args: &Args) -> Result<Arc<Context>> {
    anyhow::ensure!(!args.offline, "--offline");
    let context = args.reach.context().await?;
    context.api.get::<serde_json::Value>("/version").await?;
    Ok(context)
}

/// A folder stands for the manifests in it, as with `kubectl apply -f`.
fn expand(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = std::fs::read_dir(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    files.retain(|file| {
        file.extension().is_some_and(|ending| {
            ["yaml", "yml", "json"].iter().any(|known| ending.eq_ignore_ascii_case(known))
        })
    });
    files.sort();
    Ok(files)
}

async fn check(
    file: String,
    manifest: Manifest,
    context: Option<&Arc<Context>>,
    namespace: Option<&str>,
) -> Checked {
    let Manifest { name, policy, mut findings, .. } = manifest;
    let mut live = None;
    if let Some((context, policy)) = context.zip(policy) {
        let namespace =
            manifest.namespace.as_deref().or(namespace).unwrap_or(context.api.client.default_namespace());
        match live::look(context, namespace, &policy, None).await {
            // The workload may be in the same commit as its autoscaler.
            Err(trouble) => findings.warnings.push(Problem {
                field: "spec.scaleTargetRef".into(),
                message: format!("no metric was tried: {trouble}"),
            }),
            Ok(look) => {
                for (index, why) in look
                    .sources
                    .iter()
                    .enumerate()
                    .filter_map(|(index, source)| Some((index, source.failure.as_ref()?)))
                {
                    // These say that the command could not look, not that the controller could not.
                    let unproven = matches!(
                        why.reason,
                        "NoReadyPods" | "TokenNotSent" | "Forbidden" | "ApiUnavailable" | "WaitingForSamples"
                    );
                    let problems = if unproven { &mut findings.warnings } else { &mut findings.errors };
                    problems.push(Problem {
                        field: match look.decision.plan {
                            Some(_) => "spec.objective".into(),
                            None => format!("spec.metricsSources[{index}]"),
                        },
                        message: format!("{}: {}", why.reason, why.message),
                    });
                }
                live = Some(look);
            }
        }
    }
    Checked { file, name: Some(clip(&name, 253)), findings, live }
}

impl Outcome {
    fn text(&self) -> String {
        let mut text = String::new();
        let (mut errors, mut warnings) = (0u64, 0u64);
        for Checked { file, name, findings, live } in &self.results {
            let at = name.as_ref().map_or(file.clone(), |name| format!("{file}: {name}"));
            errors += findings.errors.len() as u64;
            warnings += findings.warnings.len() as u64;
            text.extend(
                findings
                    .errors
                    .iter()
                    .map(|problem| format!("{at}: {}: {problem}\n", paint(Tone::Bad, "error"))),
            );
            text.extend(
                findings
                    .warnings
                    .iter()
                    .map(|problem| format!("{at}: {}: {problem}\n", paint(Tone::Caution, "warning"))),
            );
            if findings.errors.is_empty() && name.is_some() {
                text += &format!("{at}: {}\n", paint(Tone::Good, "valid"));
            }
            if let Some(look) = live {
                text.extend(look.sources.iter().map(|source| source.table("  ")));
                text += &match (look.decision.current, look.decision.desired) {
                    _ if look.decision == Default::default() => {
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
        let autoscalers =
            count(self.results.iter().filter(|result| result.name.is_some()).count() as u64, "PodAutoscaler");
        text += &format!("{autoscalers}, {}, {}", count(errors, "error"), count(warnings, "warning"));
        if self.skipped > 0 {
            text += &format!("; {} of another kind skipped", count(self.skipped as u64, "document"));
        }
        text + &self
            .no_cluster
            .as_ref()
            .map(|why| format!("\nNo metric was tried on live pods ({why})."))
            .unwrap_or_default()
    }
}
