//! Validates manifests and, with a cluster, tries their metrics on the live pods.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use kube::api::DynamicObject;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::budgets::Budgets;
use super::look::{Look, look};
use super::objects::Objects;
use super::rivals::{Rivals, is_autoscaler};
use super::services;
use super::{list, neighbours, platforms, schedules};
use crate::api::manifest::{self, BudgetManifest, Manifest, Manifests};
use crate::api::status::Status;
use crate::api::{Config, Findings, PoolConfig, TargetRef};
use crate::cluster::{ReplicaTemplate, Trouble, Workload, read};
use crate::core::{MAIN_POOL, MemberId, ModelState};
use crate::files;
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

/// What the manifests of one run are checked against. Each part is gathered once, and looked up by key.
struct Checker<'a> {
    cluster: Option<&'a Arc<Context>>,
    /// For documents that name none.
    namespace: &'a str,
    now: Timestamp,
    webhooks: Vec<String>,
    budgets: Budgets,
    /// The documents of other kinds in the files.
    written: Objects,
    /// The same, laid over those of the cluster in the manifests' namespaces.
    objects: Objects,
    /// By namespace, the first reason why some of those could not be listed.
    unlisted: HashMap<String, Trouble>,
    /// The cluster's autoscalers in the manifests' namespaces.
    applied: Rivals,
    /// Those in the files.
    services: Vec<Value>,
}

/// `namespace` is for manifests that name none.
pub async fn check(
    paths: &[PathBuf],
    cluster: Result<Arc<Context>>,
    namespace: Option<&str>,
) -> Result<Outcome> {
    let load = |path: PathBuf| {
        let file = if path == Path::new("-") { "(stdin)".into() } else { path.display().to_string() };
        (file, manifest::load(&path))
    };
    let paths = files::expand(paths)?;
    Ok(check_files(paths.into_iter().map(load).collect(), cluster, namespace, Timestamp::now()).await)
}

async fn check_files(
    files: Vec<(String, Result<Manifests>)>,
    cluster: Result<Arc<Context>>,
    namespace: Option<&str>,
    now: Timestamp,
) -> Outcome {
    let mut outcome =
        Outcome { no_cluster: cluster.as_ref().err().map(ToString::to_string), ..Outcome::default() };
    let loaded: Vec<_> = files.iter().filter_map(|(_, found)| found.as_ref().ok()).collect();
    let checker = Checker::new(&loaded, cluster.as_ref().ok(), namespace, now).await;
    for (file, found) in files {
        let mut findings = Findings::default();
        match found {
            Ok(found)
                if found.autoscalers.is_empty() && found.budgets.is_empty() && found.others.is_empty() =>
            {
                findings.warn("file", "is empty, so nothing was checked");
            }
            Ok(found) => {
                outcome.skipped += found.others.len();
                outcome.budgets += found.budgets.len();
                for BudgetManifest { name, findings, .. } in found.budgets {
                    let name = Some(clip(&name, 253));
                    outcome.results.push(Checked { file: file.clone(), name, findings, live: None });
                }
                // Separate files are often alternatives, so only the documents of one are held together.
                let mut beside = Rivals::default();
                let documents = found
                    .autoscalers
                    .iter()
                    .map(|one| &one.document)
                    .chain(found.others.iter().filter(|one| is_autoscaler(one)));
                documents.for_each(|document| beside.add(document, checker.namespace));
                for manifest in found.autoscalers {
                    outcome.results.push(checker.one(file.clone(), manifest, &beside).await);
                }
                continue;
            }
            Err(error) => findings.error("file", format!("{error:#}")),
        }
        outcome.results.push(Checked { file, name: None, findings, live: None });
    }
    outcome
}

impl<'a> Checker<'a> {
    async fn new(
        files: &[&Manifests],
        cluster: Option<&'a Arc<Context>>,
        namespace: Option<&'a str>,
        now: Timestamp,
    ) -> Self {
        let namespace =
            namespace.or(cluster.map(|context| context.api.client.default_namespace())).unwrap_or("default");
        let (mut webhooks, mut budgets, mut applied) = (Vec::new(), Vec::new(), Rivals::default());
        let (mut written, mut objects, mut unlisted) =
            (Objects::default(), Objects::default(), HashMap::new());
        if let Some(Context { api, .. }) = cluster.map(Arc::as_ref) {
            (webhooks, budgets) = (neighbours::aibrix_webhooks(api).await, neighbours::budgets(api).await);
            let valid = files.iter().flat_map(|file| &file.autoscalers).filter(|one| one.config.is_some());
            for namespace in
                valid.map(|one| one.namespace.as_deref().unwrap_or(namespace)).collect::<HashSet<_>>()
            {
                let troubles =
                    objects.add_listed(api, Some(namespace)).await.unwrap_or_else(|trouble| vec![trouble]);
                unlisted.extend(troubles.into_iter().next().map(|trouble| (namespace.to_owned(), trouble)));
            }
        }
        objects
            .iter()
            .filter(|one| is_autoscaler(one.document))
            .for_each(|one| applied.add(one.document, one.namespace));
        let others = || files.iter().flat_map(|file| &file.others);
        for document in others() {
            [&mut written, &mut objects].into_iter().for_each(|all| all.add(document.clone(), namespace));
        }
        let written_budgets = files.iter().flat_map(|file| &file.budgets);
        let budgets = Budgets::new(
            budgets,
            written_budgets.filter_map(|one| Some((one.name.clone(), one.terms.clone()?))),
        );
        Self {
            cluster,
            namespace,
            now,
            webhooks,
            budgets,
            written,
            objects,
            unlisted,
            applied,
            services: others().filter(|one| one["kind"] == "Service").cloned().collect(),
        }
    }

    async fn one(&self, file: String, manifest: Manifest, beside: &Rivals) -> Checked {
        let Manifest { name, namespace, config, mut findings, document } = manifest;
        let (namespace, mut live) = (namespace.as_deref().unwrap_or(self.namespace), None);
        neighbours::note_webhooks(&self.webhooks, &document["spec"], &mut findings);
        let Some(config) = config else {
            return Checked { file, name: Some(clip(&name, 253)), findings, live };
        };
        for pool in config.pools() {
            [beside, &self.applied]
                .iter()
                .for_each(|rivals| rivals.note(namespace, &name, pool, &mut findings));
            platforms::note(&self.objects, namespace, pool, &mut findings);
            note_what_cannot_work(pool, self.now, &mut findings);
        }

        if let Some(trouble) = self.unlisted.get(namespace) {
            findings.warn(
                "spec.scaleTargetRef",
                format!("something that overwrites the replicas may have been missed: {trouble}"),
            );
        }

        // A workload in the files is about to replace the one in the cluster.
        let mut templates: Vec<_> =
            config.pools().map(|pool| self.written_template(namespace, &pool.target)).collect();
        let mut devices: Vec<_> =
            templates.iter().map(|template| template.as_ref().map(ReplicaTemplate::devices)).collect();
        if let Some(context) = self.cluster {
            let looks =
                look(context, namespace, &config, remembered(context, namespace, &name, &config).await).await;
            for (((pool, look), devices), template) in
                config.pools().zip(looks).zip(&mut devices).zip(&mut templates)
            {
                let field = format!("{}.scaleTargetRef", pool.field);
                match look {
                    Err(_) if pool.target.is_built_in_without_scale() => {}
                    Err(trouble) if trouble.reason == "NotScalable" => findings.error(field, trouble.message),
                    // The workload, or its CRD, may be in the same commit as its autoscaler.
                    Err(trouble) => findings.warn(field, format!("no metric was tried: {trouble}")),
                    Ok(look) => {
                        note_what_was_seen(&look, pool, &mut findings);
                        look.startup
                            .into_iter()
                            .for_each(|startup| schedules::note_late(&pool.limits, startup, &mut findings));
                        *template = template.take().or(look.template.clone());
                        *devices = devices.take().or(look.devices.clone());
                        live = live.or((pool.name == MAIN_POOL).then_some(look));
                    }
                }
            }
        }
        self.note_services(namespace, &config, &templates, &mut findings).await;
        let member =
            MemberId { namespace: namespace.into(), name: name.as_str().into(), ..MemberId::default() };
        self.budgets.note(&member, &config, &devices, self.now, &mut findings);
        Checked { file, name: Some(clip(&name, 253)), findings, live }
    }

    /// `templates` are those of the pools, where they are known. A Service in the files replaces the cluster's.
    async fn note_services(
        &self,
        namespace: &str,
        config: &Config,
        templates: &[Option<ReplicaTemplate>],
        findings: &mut Findings,
    ) {
        let labels = |place: usize| templates[place].as_ref()?.labels();
        let Some(main) = labels(0).filter(|_| config.main().purchase.is_some()) else { return };
        let is_here = |service: &&Value| {
            service["metadata"]["namespace"].as_str().unwrap_or(self.namespace) == namespace
        };
        let mut all: Vec<_> = self.services.iter().filter(is_here).cloned().collect();
        if let Some(context) = self.cluster {
            let mut applied = neighbours::services_in(&context.api, namespace).await;
            applied.retain(|one| {
                all.iter().all(|written| written["metadata"]["name"] != one["metadata"]["name"])
            });
            all.extend(applied);
        }
        for (place, pool) in config.pools().enumerate().skip(1).filter(|(_, pool)| pool.purchase.is_some()) {
            if let Some(fault) = labels(place).and_then(|own| services::unselected(all.iter(), main, own)) {
                findings.warn(format!("{}.scaleTargetRef", pool.field), fault);
            }
        }
    }

    /// The pods of one replica of a target, if the files hold its workload.
    fn written_template(&self, namespace: &str, target: &TargetRef) -> Option<ReplicaTemplate> {
        let workload = Workload::from(
            DynamicObject::deserialize(self.written.target(namespace, target)?.document).ok()?,
        );
        let target = target.under(workload.roles.replica_mode);
        match workload.roles.named_by(&target).ok()?.filter(|_| target.scales_role) {
            Some(role) => Some(role.template.times(workload.roles.sets)),
            None => workload.template.clone(),
        }
    }
}

/// What needs no cluster to tell, and yet does not make the spec invalid.
fn note_what_cannot_work(pool: &PoolConfig, now: Timestamp, findings: &mut Findings) {
    if pool.target.is_built_in_without_scale() {
        let TargetRef { group, version, kind, .. } = &pool.target;
        let message = format!(
            "{kind} in {} has no scale subresource; name a Deployment, StatefulSet or ReplicaSet in apps/v1, or give \
             the apiVersion of the kind's CRD",
            format!("{group}/{version}").trim_start_matches('/')
        );
        findings.error(format!("{}.scaleTargetRef", pool.field), message);
    }
    schedules::note_ended(&pool.limits, now, findings);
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
    // A variant rests at zero with nothing to read, while other pools serve.
    if config.purchase.is_some() && config.name != MAIN_POOL && look.replicas == 0 {
        return;
    }
    let implied = config.sources.iter().filter(|source| source.query.implied).count();
    let mut said = HashSet::new();
    for (index, source) in look.sources.iter().enumerate() {
        let Some(why) = &source.failure else { continue };
        let field = match index.checked_sub(implied) {
            Some(index) => format!("spec.metricsSources[{index}]"),
            None if config.name != MAIN_POOL => config.field.clone(),
            None => "spec.objective".into(),
        };
        // An objective's metrics are all on one page, so what keeps that from being read is said once.
        if !said.insert((field.clone(), why.reason)) && !why.reason.starts_with("Metric") {
            continue;
        }
        let message = format!("{}: {}", why.reason, why.message);
        if UNPROVEN.contains(&why.reason) {
            findings.warn(field, message)
        } else {
            findings.error(field, message)
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;
    use serde_json::json;
    use testbed::manifests::{autoscaler, deployment, merged, pod_source};

    use super::*;
    use crate::api::joined;

    /// The errors and the warnings of an autoscaler with that spec, beside other documents that are a file each.
    fn offline(spec: Value, others: &[Value]) -> [String; 2] {
        let own = merged(autoscaler("chat", "KPA", pod_source("q", "1")), json!({"spec": spec}));
        let files =
            [&own].into_iter().chain(others).map(|one| (String::new(), manifest::parse(&one.to_string())));
        // A Wednesday.
        let now = "2027-03-10T01:00:00Z".parse().unwrap();
        let outcome = block_on(check_files(files.collect(), Err(anyhow::anyhow!("offline")), None, now));
        let Findings { errors, warnings } = &outcome.results[0].findings;
        [joined(errors), joined(warnings)]
    }

    #[track_caller]
    fn assert_says(text: &str, expected: &str) {
        assert!(
            text.contains(expected) && text.is_empty() == expected.is_empty(),
            "`{expected}` in `{text}`"
        );
    }

    #[test]
    fn an_owner_in_the_files_is_checked_before_its_workload_exists_and_is_no_target_itself() {
        let reference =
            json!({"apiVersion": "serving.kserve.io/v1beta1", "kind": "InferenceService", "name": "chat"});
        let owner = merged(reference.clone(), json!({"name": null, "metadata": {"name": "chat"}}));
        let [errors, _] =
            offline(json!({"scaleTargetRef": {"name": "chat-predictor"}}), std::slice::from_ref(&owner));
        assert_says(&errors, "set `serving.kserve.io/autoscalerClass: external`");
        let made =
            merged(deployment("chat-predictor", 1), json!({"metadata": {"ownerReferences": [reference]}}));
        let [errors, _] = offline(json!({"scaleTargetRef": reference}), &[owner, made]);
        assert_says(&errors, "scale Deployment/chat-predictor of apps/v1 instead");
    }

    #[test]
    fn a_built_in_kind_that_cannot_be_scaled_is_an_error_with_no_cluster() {
        for (version, kind, error) in [
            ("apps/v1", "DaemonSet", "DaemonSet in apps/v1 has no scale subresource"),
            ("batch/v1", "Job", "has no scale subresource"),
            ("v1", "Service", "Service in v1 has no"),
            ("v1", "Deployment", "in apps/v1"),
            ("apps/v1", "LeaderWorkerSet", "the apiVersion of the kind's CRD"),
            ("apps/v1", "StatefulSet", ""),
            ("v1", "ReplicationController", ""),
            ("argoproj.io/v1alpha1", "Rollout", ""),
        ] {
            assert_says(
                &offline(json!({"scaleTargetRef": {"apiVersion": version, "kind": kind}}), &[])[0],
                error,
            );
        }
    }

    #[test]
    fn a_schedule_that_will_not_open_again_gets_a_warning() {
        let night = json!({"endDate": "2027-03-09", "startTime": "22:00", "endTime": "02:00"});
        for (schedule, warning) in [
            (json!({"startDate": "2026-11-27", "endDate": "2026-11-27"}), "its last day was 2026-11-27"),
            (
                json!({"endDate": "2027-03-10", "startTime": "00:10", "endTime": "00:20"}),
                "will not open again",
            ),
            (json!({"endDate": "2027-03-12", "daysOfWeek": ["Mon"]}), "none of its daysOfWeek is left"),
            (
                json!({"startDate": "2028-01-04", "endDate": "2028-01-05", "daysOfWeek": ["Sun"]}),
                "none of its",
            ),
            (json!({"endDate": "2027-03-09", "timezone": "America/New_York"}), ""),
            (json!({"startDate": "2030-01-01", "daysOfWeek": ["Mon"]}), ""),
            (json!({"startTime": "00:10", "endTime": "00:20", "daysOfWeek": ["Wed"]}), ""),
            (night, ""),
        ] {
            let schedule = merged(json!({"name": "sale", "minReplicas": 4}), schedule);
            let [errors, warnings] = offline(json!({"schedules": [schedule]}), &[]);
            assert_says(&errors, "");
            assert_says(&warnings, warning);
        }
    }

    #[test]
    fn a_minimum_that_its_budget_cannot_meet_gets_a_warning() {
        let budget = |gpus: u32, own: Value, other: Value| {
            let members =
                [merged(json!({"namespace": "default"}), own), merged(json!({"namespace": "b"}), other)];
            json!({"apiVersion": "autoscaling.inferscale.dev/v1alpha1", "kind": "GPUBudget", "metadata": {"name": "h100"},
                "spec": {"gpus": gpus, "members": members}})
        };
        let plain = |gpus| budget(gpus, json!({}), json!({}));
        let container = json!({"name": "engine", "resources": {"limits": {"nvidia.com/gpu": 2}}});
        let workload = merged(
            deployment("chat", 1),
            json!({"spec": {"replicas": null, "template": {"spec": {"containers": [container]}}}}),
        );
        let day = json!({"schedules": [{"name": "day", "startTime": "09:00", "endTime": "17:00", "minReplicas": 6}]});
        for (spec, others, warning) in [
            (
                &day,
                vec![plain(5)],
                "spec.schedules[0].minReplicas: 6 needs 6 GPUs at one GPU a replica, but GPUBudget h100 has only 5",
            ),
            (&day, vec![plain(11), workload.clone()], "6 needs 12 GPUs, but GPUBudget h100 has only 11"),
            (
                &day,
                vec![budget(16, json!({}), json!({"guaranteed": 12}))],
                "guarantees 12 of its 16 to other members",
            ),
            (&day, vec![budget(16, json!({"minimumLimit": 2}), json!({}))], "above its minimumLimit of 2"),
            (&json!({"minReplicas": 6}), vec![plain(5)], "spec.minReplicas: 6 needs 6 GPUs"),
            (&day, vec![plain(12), workload], ""),
            (
                &day,
                vec![budget(16, json!({"minimumLimit": 2, "guaranteed": 6}), json!({"guaranteed": 10}))],
                "",
            ),
            (&day, vec![budget(1, json!({"name": "another"}), json!({}))], ""),
        ] {
            assert_says(&offline(spec.clone(), &others)[1], warning);
        }
    }
}
