//! Validates manifests and, with a cluster, tries their metrics on the live pods.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result};
use serde::Serialize;
use serde_json::Value;

use super::look::{Look, look};
use super::{list, neighbours};
use crate::api::manifest::{self, BudgetManifest, Manifest};
use crate::api::status::Status;
use crate::api::{Config, Findings, PoolConfig};
use crate::cluster::read;
use crate::core::{MAIN_POOL, ModelState};
use crate::sources::Context;
use crate::text::clip;

/// These say that the command could not look, not that the controller could not.
const UNPROVEN: [&str; 5] =
    ["NoReadyPods", "TokenNotSent", "Forbidden", "ApiUnavailable", "WaitingForSamples"];

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub results: Vec<Checked>,
    /// How many of the results are GPUBudgets.
    pub budgets: usize,
    /// Documents of other kinds.
    pub skipped: usize,
    /// Why no metric was tried, if none was.
    pub no_cluster: Option<String>,
}

#[derive(Serialize)]
pub struct Checked {
    pub file: String,
    /// Null for a finding about the file itself.
    pub name: Option<String>,
    #[serde(flatten)]
    pub findings: Findings,
    pub live: Option<Look>,
}

/// `namespace` is for manifests that name none.
pub async fn check(
    paths: &[PathBuf],
    cluster: Result<Arc<Context>>,
    namespace: Option<&str>,
) -> Result<Outcome> {
    let mut outcome =
        Outcome { no_cluster: cluster.as_ref().err().map(ToString::to_string), ..Outcome::default() };
    let cluster = cluster.ok();
    let webhooks = match &cluster {
        Some(context) => neighbours::aibrix_webhooks(&context.api).await,
        None => Vec::new(),
    };
    for path in paths.iter().map(|path| expand(path)).collect::<Result<Vec<_>>>()?.concat() {
        let file = if path == Path::new("-") { "(stdin)".into() } else { path.display().to_string() };
        let mut findings = Findings::default();
        match manifest::load(&path) {
            Ok(found) if found.autoscalers.is_empty() && found.budgets.is_empty() && found.skipped == 0 => {
                findings.warn("file", "is empty, so nothing was checked");
            }
            Ok(found) => {
                outcome.skipped += found.skipped;
                outcome.budgets += found.budgets.len();
                for BudgetManifest { name, findings, .. } in found.budgets {
                    outcome.results.push(Checked {
                        file: file.clone(),
                        name: Some(clip(&name, 253)),
                        findings,
                        live: None,
                    });
                }
                // Separate files are often alternatives, so only the documents of one are held together.
                let beside: Vec<_> =
                    found.autoscalers.iter().map(|one| one.document.clone()).chain(found.rivals).collect();
                for mut manifest in found.autoscalers {
                    neighbours::note_webhooks(&webhooks, &manifest.document["spec"], &mut manifest.findings);
                    outcome
                        .results
                        .push(one(file.clone(), manifest, &beside, cluster.as_ref(), namespace).await);
                }
                continue;
            }
            Err(error) => findings.error("file", format!("{error:#}")),
        }
        outcome.results.push(Checked { file, name: None, findings, live: None });
    }
    Ok(outcome)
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

async fn one(
    file: String,
    manifest: Manifest,
    beside: &[Value],
    context: Option<&Arc<Context>>,
    namespace: Option<&str>,
) -> Checked {
    let Manifest { name, config, mut findings, .. } = manifest;
    let default =
        namespace.or(context.map(|context| context.api.client.default_namespace())).unwrap_or("default");
    let namespace = manifest.namespace.as_deref().unwrap_or(default);
    if let Some(config) = &config {
        let applied = match context {
            Some(context) => neighbours::autoscalers_in(&context.api, namespace).await,
            None => Vec::new(),
        };
        let beside = beside
            .iter()
            .filter(|other| other["metadata"]["namespace"].as_str().unwrap_or(default) == namespace);
        config.pools().for_each(|pool| {
            neighbours::note_rivals(&name, &pool.target, beside.clone().chain(&applied), &mut findings)
        });
    }
    let mut live = None;
    if let Some((context, config)) = context.zip(config) {
        let looks =
            look(context, namespace, &config, remembered(context, namespace, &name, &config).await).await;
        for (pool, look) in config.pools().zip(looks) {
            match look {
                // The workload may be in the same commit as its autoscaler.
                Err(trouble) => findings.warn(
                    format!("{}.scaleTargetRef", pool.field),
                    format!("no metric was tried: {trouble}"),
                ),
                Ok(look) => {
                    note_what_was_seen(&look, pool, &mut findings);
                    live = live.or((pool.name == MAIN_POOL).then_some(look));
                }
            }
        }
    }
    Checked { file, name: Some(clip(&name, 253)), findings, live }
}

/// What the controller remembers, if the manifest has been applied before.
async fn remembered(context: &Context, namespace: &str, name: &str, config: &Config) -> ModelState {
    let autoscalers = context.api.of_kind(&list::resource(), Some(namespace));
    let stored = read(|| autoscalers.get(name)).await;
    stored.map(|stored| Status::of(&stored.data).restore(Some(config))).unwrap_or_default()
}

fn note_what_was_seen(look: &Look, config: &PoolConfig, findings: &mut Findings) {
    if let Some(note) = &look.note {
        findings.warn(format!("{}.maxReplicas", config.field), note);
    }
    if let Some(advice) = &look.cuts_requests {
        findings.warn(format!("{}.scaleTargetRef", config.field), advice);
    }
    let implied = config.sources.iter().filter(|source| source.query.implied).count();
    for (index, source) in look.sources.iter().enumerate() {
        let Some(why) = &source.failure else { continue };
        let field = match index.checked_sub(implied) {
            Some(index) => format!("spec.metricsSources[{index}]"),
            None if config.name != MAIN_POOL => config.field.clone(),
            None => "spec.objective".into(),
        };
        let message = format!("{}: {}", why.reason, why.message);
        if UNPROVEN.contains(&why.reason) {
            findings.warn(field, message)
        } else {
            findings.error(field, message)
        }
    }
}
