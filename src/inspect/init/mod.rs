//! A PodAutoscaler for each inference workload. Nothing here changes the cluster.
//!
//! ```text
//! objects -> the engine in each workload -> what to scale -> prefill joined to decode -> a manifest, checked
//! ```

mod draft;
mod engines;
mod models;
mod probe;
mod selection;
mod server;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context as _, Result, ensure};
use futures::{StreamExt, stream};
use serde_json::Value;

pub use self::draft::InitOptions;
use self::draft::{draft, is_shadow, refers_to};
use self::models::{Model, PassedOver, Pool, models};
pub use self::selection::WorkloadFilter;
use self::server::EngineEndpoint;
use super::objects::{Object, Objects};
use super::platforms::{self, OWNERS, target_of};
use super::rivals::{Rivals, is_autoscaler};
use crate::api::joined;
use crate::api::manifest::{self, Manifest};
use crate::cluster::{Devices, list};
use crate::metrics::Table;
use crate::sources::Context;
use crate::text::{clip, count};

#[derive(Default)]
pub struct InitOutcome {
    pub drafts: Vec<DraftedAutoscaler>,
    /// What it is, and why.
    pub passed_over: Vec<(String, String)>,
    /// The workloads with no engine and no GPU, which are not worth a line each.
    pub others: Vec<String>,
}

pub struct DraftedAutoscaler {
    pub summary: String,
    pub yaml: String,
    pub warnings: Vec<String>,
}

/// With a `cluster`, a pod whose spec names no engine is asked which it runs.
pub async fn init(
    objects: &Objects,
    selection: Option<&WorkloadFilter>,
    options: &InitOptions,
    table: &Table,
    cluster: Option<&Context>,
) -> Result<InitOutcome> {
    let is_chosen = |object: Object| selection.is_none_or(|selection| selection.covers(object));
    if let Some(selection) = selection {
        ensure!(objects.iter().any(is_chosen), "{}", selection.not_found(objects));
    }
    let (mut outcome, mut passed_over, mut servers) = (InitOutcome::default(), Vec::new(), Vec::new());
    let is_suspect = |workload: Object| is_chosen(workload) && (selection.is_some() || has_gpus(workload));
    let examine = async |workload| match (EngineEndpoint::of(workload, table), cluster) {
        (None, Some(context)) if is_suspect(workload) => (workload, probe::probe(context, workload).await),
        (server, _) => (workload, server),
    };
    for (workload, server) in stream::iter(objects.iter().filter(|one| is_workload(*one)))
        .map(examine)
        .buffered(8)
        .collect::<Vec<_>>()
        .await
    {
        match server {
            Some(server) => servers.push((workload, server)),
            None if is_suspect(workload) => passed_over.push(PassedOver(workload, NO_ENGINE.into())),
            None => outcome.others.extend(is_chosen(workload).then(|| title(workload))),
        }
    }
    passed_over.extend(owners_without_workloads(objects));

    let (mut rivals, mut names) = (Rivals::default(), HashSet::new());
    let is_rival = |one: &Object| is_autoscaler(one.document) && one.kind != "PodAutoscaler";
    objects.iter().filter(is_rival).for_each(|one| rivals.add(one.document, one.namespace));
    for model in models(servers, &mut passed_over) {
        if model.pools().any(|pool| is_chosen(pool.workload) || is_chosen(pool.target)) {
            let drafter = Drafter { objects, rivals: &rivals, options, may_replace: selection.is_some() };
            match drafter.propose(&model, &mut names) {
                Ok(proposal) => outcome.drafts.push(proposal),
                Err(why) => passed_over.push(PassedOver(model.main.target, format!("{why:#}"))),
            }
        }
    }
    let chosen = passed_over.into_iter().filter(|PassedOver(object, _)| is_chosen(*object));
    outcome.passed_over = chosen.map(|PassedOver(object, why)| (title(object), why)).collect();
    Ok(outcome)
}

const NO_ENGINE: &str = "no known engine was found in it; if it runs one, give its pods the label model.aibrix.ai/engine, such as vllm";

fn title(object: Object) -> String {
    if object.namespace.is_empty() { object.to_string() } else { format!("{object} in {}", object.namespace) }
}

/// One that is a part of another, as a LeaderWorkerSet's StatefulSets are, does not count by itself.
fn is_workload(object: Object) -> bool {
    let is_part = object.owner().is_some_and(|owner| owner.kind == "Pod" || owner.pod_spec().is_some());
    let is_worker = object.kind == "PodClique" && object.name.ends_with("-wkr");
    object.pod_spec().is_some() && !is_part && !is_worker && !["Job", "DaemonSet"].contains(&object.kind)
}

fn has_gpus(workload: Object) -> bool {
    workload.pod_spec().is_some_and(|spec| {
        Devices::of_pod_spec(spec).gpus() > 0 || !list(&spec["resourceClaims"]).is_empty()
    })
}

fn owners_without_workloads(objects: &Objects) -> impl Iterator<Item = PassedOver<'_>> {
    let workloads = objects.iter().filter(|one| one.pod_spec().is_some());
    let owners: HashSet<_> = workloads
        .flat_map(|one| one.lineage().chain(target_of(one).into_iter().flat_map(Object::lineage)))
        .map(Object::key)
        .collect();
    objects.iter().filter(move |one| OWNERS.contains(&one.kind) && !owners.contains(&one.key())).map(
        |owner| {
            let no_workload = || {
                "no workload of it was found; run init on the cluster, once its operator has made one".into()
            };
            PassedOver(owner, target_of(owner).err().unwrap_or_else(no_workload))
        },
    )
}

struct Drafter<'a> {
    objects: &'a Objects,
    /// HPAs and ScaledObjects.
    rivals: &'a Rivals,
    options: &'a InitOptions,
    /// Whether a manifest may replace an autoscaler that is not as `init` would write it.
    may_replace: bool,
}

impl Drafter<'_> {
    /// `names` are the namespaces and names that earlier manifests have taken.
    fn propose(&self, model: &Model, names: &mut HashSet<(String, String)>) -> Result<DraftedAutoscaler> {
        let Pool { target, server, .. } = &model.main;
        let namespace = target.namespace;
        let existing = || target.all_beside("autoscaling.aibrix.ai", "PodAutoscaler");
        let scales_it = |one: &Object| {
            let specs = [one.spec(), &one.spec()["prefill"]].into_iter().chain(list(&one.spec()["variants"]));
            specs.into_iter().any(|spec| model.pools().any(|pool| refers_to(spec, pool.target)))
        };
        let earlier = existing().find(scales_it);
        let is_free = |name: &String| {
            existing().all(|one| one.name != name) && names.insert((namespace.to_owned(), name.clone()))
        };
        let name = earlier.map(|one| one.name.to_owned());
        let name = name.or_else(|| {
            [target.name.to_owned(), format!("{}-{}", target.name, target.kind.to_lowercase())]
                .into_iter()
                .find(is_free)
        });
        let name = name.context("its name is that of another PodAutoscaler; write its manifest by hand")?;

        let (document, mut warnings) = (draft(model, &name, self.options, earlier), Vec::new());
        if let Some(earlier) = earlier {
            ensure!(refers_to(earlier.spec(), *target), "it is a pool of {earlier}");
            let (old, new) = (earlier.spec(), &document["spec"]);
            let fields = [old, new].into_iter().filter_map(Value::as_object).flat_map(|spec| spec.keys());
            let mut changed: BTreeSet<_> =
                fields.filter(|field| old[field] != new[field]).map(|field| clip(field, 40)).collect();
            changed.extend(
                (self.options.is_shadow && !is_shadow(earlier)).then(|| "the shadow annotation".to_owned()),
            );
            if let Some(changed) = changed.into_iter().reduce(|a, b| format!("{a}, {b}")) {
                let command = self.options.command_for(*target);
                ensure!(
                    self.may_replace,
                    "it already has {earlier}, with other settings ({changed}); to replace that, run `{command}`"
                );
                warnings.push(format!("this replaces {earlier}, which has other settings ({changed})"));
            }
        }
        let yaml = serde_saphyr::to_string(&document)?;
        let Manifest { config, mut findings, .. } =
            manifest::parse(&yaml)?.autoscalers.pop().context("no manifest")?;
        let config =
            config.with_context(|| format!("its manifest would be invalid: {}", joined(&findings.errors)))?;
        for pool in config.pools() {
            platforms::note(self.objects, namespace, pool, &mut findings);
            self.rivals.note(namespace, &name, pool, &mut findings);
        }
        warnings
            .extend([findings.errors, findings.warnings].concat().into_iter().map(|problem| problem.message));
        warnings.extend(model.pools().flat_map(Pool::warnings));

        let pool = |(pool, config): (&Pool, &crate::api::PoolConfig)| {
            let (now, limits) = (count(pool.replicas(), "replica"), &config.limits);
            format!(
                "{} on port {}, {now} now, {} to {}",
                pool.server.engine.name, pool.server.port, limits.min, limits.max
            )
        };
        let pools: Vec<_> = model.pools().zip(config.pools()).map(pool).collect();
        let joint = model
            .prefill
            .as_ref()
            .map(|prefill| format!("; prefill {}: ", prefill.target))
            .unwrap_or_default();
        if !server.engine.thresholds.is_empty() {
            warnings.push(format!("{} lacks the metrics for SLO, so it scales on thresholds; set their targetValue from a load test", server.engine.name));
        }
        Ok(DraftedAutoscaler {
            summary: format!("{}: {}", title(*target), pools.join(&joint)),
            yaml,
            warnings,
        })
    }
}

impl Pool<'_> {
    fn warnings(&self) -> impl Iterator<Item = String> {
        let Self { target, server, .. } = self;
        let switch = server
            .switch
            .map(|fix| format!("{} seems to show no metrics; for {target}, {fix}", server.engine.name));
        let at_zero = (self.replicas() == 0)
            .then(|| format!("{target} has 0 replicas, and stays there until you scale it up"));
        let local = server.is_local.then(|| format!("{} listens only inside the pods of {target}, so its metrics cannot be read; give it --host 0.0.0.0", server.engine.name));
        switch.into_iter().chain(local).chain(at_zero)
    }
}
