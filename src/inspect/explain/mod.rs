//! What is wrong with a model, why its autoscaler is at its size, and what would move it.

mod diagnosis;
mod pods;
mod to_move;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::DynamicObject;
use serde::Serialize;

use self::diagnosis::{Diagnosis, diagnose};
pub use self::pods::PodRow;
use self::to_move::to_move_model;
use super::list;
use super::look::{Look, SourceLook, look};
use crate::api::status::{
    Decision, Gpus, Membership, MixStatus, PoolStatus, Status, UsageRecord, history::Change,
};
use crate::api::{Config, Metadata, Problem};
use crate::sources::Context;
use crate::text::long_span;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub namespace: String,
    pub name: String,
    pub diagnosis: Diagnosis,
    /// The worst comes first.
    pub pods: Vec<PodRow>,
    pub shadow: bool,
    pub target: Option<String>,
    pub strategy: Option<String>,
    pub replicas: Option<u32>,
    pub ready: Option<u32>,
    /// What stops the autoscaler, or stopped this command from reading the pods.
    pub problems: Vec<String>,
    pub sources: Vec<SourceLook>,
    pub decision: Option<Decision>,
    /// `controller`, or `explain` where the status has no record for the present spec.
    pub decided_by: Option<&'static str>,
    pub decision_age_seconds: u32,
    pub to_move: Vec<String>,
    pub conditions: Vec<Condition>,
    pub gpus: Option<Gpus>,
    pub budget: Option<Membership>,
    pub prefill: Option<PoolStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mix: Option<MixStatus>,
    /// The one whose window is open.
    pub schedule: Option<String>,
    /// Those of the span that was asked for, if one was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Vec<Change>>,
}

/// Every autoscaler of a namespace, or of all; with a `name`, those that have it.
pub async fn explain_all(
    context: &Arc<Context>,
    namespace: Option<&str>,
    name: Option<&str>,
    since: Option<Duration>,
) -> Result<Vec<Explanation>> {
    let chosen = list::named(&context.api, namespace, name).await?;
    Ok(stream::iter(chosen).map(|resource| explain(context, resource, since)).buffered(8).collect().await)
}

async fn explain(
    context: &Arc<Context>,
    DynamicObject { metadata, data, .. }: DynamicObject,
    since: Option<Duration>,
) -> Explanation {
    let (config, findings) = Config::parse(&Metadata::of(&metadata), &data["spec"]);
    let (namespace, status) = (metadata.namespace.unwrap_or_default(), Status::of(&data));
    let observed =
        status.condition("Ready").is_some_and(|ready| ready.observed_generation == metadata.generation);
    let now = Timestamp::now();
    let changes = since.map(|span| {
        let is_recent =
            |change: &Change| now.duration_since(change.time.0).as_secs_f64() <= span.as_secs_f64();
        status.known_changes().into_iter().filter(is_recent).collect()
    });
    let mut out = Explanation {
        gpus: status.gpus,
        budget: status.budget.clone(),
        prefill: status.prefill.clone(),
        mix: status.mix.clone(),
        schedule: config.as_ref().and_then(|config| Some(config.main().limits.at(now).schedule?.to_string())),
        changes,
        name: metadata.name.unwrap_or_default(),
        target: config.as_ref().map(|config| {
            config.main().target.to_string()
                + if config.main().purchase.is_some() { " and its variants" } else { "" }
        }),
        strategy: data["spec"]["scalingStrategy"].as_str().map(str::to_owned),
        problems: findings.errors.iter().map(Problem::to_string).collect(),
        namespace,
        ..Explanation::default()
    };
    if !observed {
        out.problems.push("no controller has reported on this spec yet; is inferscale running, and watching this namespace?".into());
    }
    // A controller that can count the pods keeps writing their usage.
    let is_able = status.condition("AbleToScale").is_some_and(|able| able.status == "True");
    let usage = UsageRecord::read(status.usage.as_ref()).unwrap_or_default();
    if let Some(through) = usage.through().filter(|_| observed && is_able && usage.is_overdue(now)) {
        let silence = long_span(now.duration_since(through).as_secs_f64());
        out.problems.push(format!("no controller has reported on it for {silence}; is inferscale running?"));
    }
    let mut unread = None;
    if let Some(config) = &config {
        let recorded = status.decision.clone().filter(|_| observed);
        let stopped = ["AbleToScale", "ScalingActive"]
            .iter()
            .filter_map(|kind| status.condition(kind))
            .any(|one| observed && one.status != "True" && one.reason != "Paused");
        let looking = look(context, &out.namespace, config, status.restore(Some(config)));
        let (looks, pods) = futures::join!(looking, pods::examine(context, &out.namespace, config));
        let mut looks = looks.into_iter();
        (out.pods, out.shadow) = (pods, config.main().is_shadow);
        let with_variants = |mut main: Look, others: std::vec::IntoIter<Result<Look, _>>| {
            for (other, _) in others.zip(config.pools().skip(1)).filter(|(_, pool)| pool.purchase.is_some()) {
                other.into_iter().for_each(|other| main.add_pods_of(other));
            }
            main
        };
        match looks.next().expect("a main pool").map(|main| with_variants(main, looks)) {
            Ok(look) => {
                (out.replicas, out.ready, out.sources) =
                    (Some(look.replicas), Some(look.ready), look.sources);
                (out.decision, out.decided_by) =
                    if stopped { (None, None) } else { (Some(look.decision), Some("explain")) };
            }
            Err(trouble) if observed && is_able && trouble.reason == "Forbidden" => {
                unread = Some(trouble.message)
            }
            Err(trouble) => out.problems.push(trouble.message),
        }
        if let Some((decision, time)) = recorded.zip(status.decision_time) {
            (out.decision, out.decided_by) = (Some(decision), Some("controller"));
            out.decision_age_seconds =
                Timestamp::now().duration_since(time.0).as_secs().try_into().unwrap_or(0);
        }
        out.to_move = out
            .decision
            .as_ref()
            .map(|decision| to_move_model(config, decision, out.decision_age_seconds))
            .unwrap_or_default();
    }
    out.conditions = status.conditions;
    let facts = diagnosis::Facts {
        problems: &out.problems,
        unread: unread.as_deref(),
        conditions: if observed { &out.conditions } else { &[] },
        decision: out.decision.as_ref(),
        objective: config.as_ref().and_then(|config| config.main().objective),
        pods: &out.pods,
    };
    out.diagnosis = diagnose(&facts);
    out.problems.extend(unread);
    pods::sort_worst_first(&mut out.pods, out.diagnosis.pod.as_deref());
    out
}
