//! One look at a live workload from outside the cluster, with the controller's own collector and core.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::apps::v1::ReplicaSet;
use kube::api::{ListParams, PartialObjectMeta};
use serde::Serialize;

use super::options::{Names, Trust};
use super::output::columns;
use crate::api::{Policy, TargetRef};
use crate::cluster::{
    Api, ApiError, Connection, Members, PodObject, Scale, TargetKind, Trouble, controller_uid,
};
use crate::metrics::Found;
use crate::scaling::{Decider, Decision, Input};
use crate::sources::{Collector, Context, Engines, Observation, http::Http};
use crate::text::number;

/// Longer than the controller's: each request makes a detour through the API server.
const TIMEOUT: Duration = Duration::from_secs(5);
const BETWEEN_SAMPLES: Duration = Duration::from_secs(2);

/// The flags of a command that reads live pods.
#[derive(Clone, Debug, clap::Args)]
pub struct Reach {
    #[command(flatten)]
    pub connection: Connection,
    /// Connect to pods' own addresses, not through the API server's proxy
    #[arg(long, env = "INFERSCALE_DIRECT")]
    direct: bool,
    // Off by default: the author of a spec could otherwise have any Secret that the caller can read sent to them.
    /// Read the tokens that sources name, with your own rights, and send them where the spec says
    #[arg(long, env = "INFERSCALE_SEND_TOKENS")]
    send_tokens: bool,
    #[command(flatten)]
    pub names: Names,
    #[command(flatten)]
    trust: Trust,
}

impl Reach {
    pub async fn context(&self) -> Result<Arc<Context>> {
        let (table, default_engine) = self.names.load()?;
        let api = self.connection.connect().await?;
        let http = Http::new(TIMEOUT, self.trust.guard());
        let http = if self.direct { http } else { http.through(api.clone()) };
        Ok(Arc::new(Context {
            api,
            http,
            table,
            default_engine,
            send_tokens: self.send_tokens,
            started: tokio::time::Instant::now(),
            on_scrape: Box::new(drop),
        }))
    }
}

/// A target's replicas and pods, read with plain requests where the controller has watches.
pub async fn members(api: &Api, namespace: &str, target: &TargetRef) -> Result<(Scale, Members), Trouble> {
    let kind = TargetKind::discover(api, target).await?;
    let scale = kind.scale(api, namespace, target, &kind.get(api, namespace, target).await?).await?;
    let (mut pods, mut sets) = (Vec::new(), Vec::new());
    if let Some(selector) = &scale.selector {
        let selected = ListParams::default().labels(&selector.to_string());
        let failed = |what| move |error| ApiError::from(error).trouble("ApiUnavailable", what);
        pods = kube::Api::<PodObject>::namespaced(api.client.clone(), namespace)
            .list(&selected)
            .await
            .map_err(failed("list pods"))?
            .items;
        if target.kind == "Deployment" {
            let all = kube::Api::<PartialObjectMeta<ReplicaSet>>::namespaced(api.client.clone(), namespace);
            sets = all.list(&selected).await.map_err(failed("list replicasets"))?.items;
        }
    }
    let grand_owner = |_: &str, uid: &str| {
        controller_uid(&sets.iter().find(|set| set.metadata.uid.as_deref() == Some(uid))?.metadata)
    };
    let members =
        Members::of(target, &scale, pods.into_iter().map(|pod| Arc::new(pod.into())).collect(), grand_owner);
    Ok((scale, members))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Look {
    pub replicas: u32,
    pub ready: u32,
    pub sources: Vec<SourceLook>,
    /// From this one reading: it knows no earlier window, panic or cooldown.
    pub decision: Decision,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceLook {
    pub metric: String,
    /// Null under SLO, whose metrics have none.
    pub target: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// Why the source as a whole has no value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Why>,
    pub readings: Vec<ReadingLook>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReadingLook {
    /// Null for a fleet total.
    pod: Option<String>,
    raw_name: Option<String>,
    found_by: Option<String>,
    value: Option<f64>,
    failure: Option<Why>,
}

#[derive(Serialize)]
pub struct Why {
    pub reason: &'static str,
    pub message: String,
}

/// `earlier` is the controller's last decision, if it has made one on this spec.
pub async fn look(
    context: &Arc<Context>,
    namespace: &str,
    policy: &Policy,
    earlier: Option<&Decision>,
) -> Result<Look, Trouble> {
    let (scale, members) = members(&context.api, namespace, &policy.target).await?;
    let mut collector = Collector::new(context.clone(), namespace, policy);
    earlier.into_iter().for_each(|decision| collector.resume(decision));
    let mut observations = collector.collect(&members, scale.selector.as_ref()).await;
    if observations.iter().flat_map(Observation::failures).any(|(_, failure)| !failure.is_fault()) {
        tokio::time::sleep(BETWEEN_SAMPLES).await;
        observations = collector.collect(&members, scale.selector.as_ref()).await;
    }
    let signals: Vec<_> = observations.iter().map(Observation::signal).collect();
    let engines = policy.objective.as_ref().map(|objective| Engines::new(objective, &members, &observations));
    let input = Input {
        now: Duration::ZERO,
        fleet: members.fleet,
        bounds: policy.limits.at(jiff::Timestamp::now()),
        signals: &signals,
        engines: engines.as_ref().map(Engines::seen),
    };
    let decision = Decider::new(policy.settings.clone()).decide(&input);
    let sources = observations
        .iter()
        .zip(0..)
        .map(|(one, place)| {
            SourceLook::new(context, one, one.is_blind(&decision, place), policy.objective.is_none())
        })
        .collect();
    // A workload that someone set to zero is left there, whatever the sources say.
    let decision = if scale.replicas == 0 && policy.limits.min > 0 { Decision::default() } else { decision };
    Ok(Look { replicas: scale.replicas, ready: members.fleet.ready, sources, decision })
}

impl SourceLook {
    fn new(context: &Context, observation: &Observation, blind: bool, has_target: bool) -> Self {
        let reading = |sample: &crate::sources::Sample| ReadingLook {
            pod: sample.pod().map(|pod| pod.name.clone()),
            raw_name: sample.via.as_ref().map(|(raw, _)| raw.clone()),
            found_by: sample.via.as_ref().map(|(_, found)| match found {
                Found::Exact => "exact name".to_owned(),
                Found::Table(engine) => format!("name table, {engine}"),
            }),
            value: sample.value.as_ref().ok().copied(),
            failure: sample.value.as_ref().err().map(|failure| Why {
                reason: failure.reason(),
                message: failure
                    .detail()
                    .map(str::to_owned)
                    .or_else(|| observation.cause(sample, context))
                    .unwrap_or_default(),
            }),
        };
        Self {
            metric: observation.name.clone(),
            target: has_target.then_some(observation.target),
            note: observation.note.clone(),
            failure: observation
                .trouble(context)
                .filter(|_| blind)
                .map(|Trouble { reason, message }| Why { reason, message }),
            readings: observation.samples.iter().map(reading).collect(),
        }
    }

    /// A heading, and a row for each pod.
    pub fn table(&self, indent: &str) -> String {
        let target =
            self.target.map(|target| format!(", target {} a pod", number(target))).unwrap_or_default();
        let mut text = format!("{indent}{}{target}\n", self.metric);
        text.extend(self.note.iter().map(|note| format!("{indent}({note})\n")));
        if self.readings.is_empty() {
            return text + indent + "  no ready pod\n";
        }
        let mut said = BTreeSet::new();
        let rows = self.readings.iter().map(|reading| {
            let cell =
                |cell: &Option<String>, otherwise: &str| cell.clone().unwrap_or_else(|| otherwise.to_owned());
            let value = reading
                .failure
                .as_ref()
                .map(|why| {
                    let message = if said.insert(&why.message) { &why.message } else { "as above" };
                    format!("{}: {message}", why.reason)
                })
                .or(reading.value.map(number));
            vec![
                cell(&reading.pod, "(fleet)"),
                cell(&reading.raw_name, "-"),
                cell(&reading.found_by, "-"),
                cell(&value, "-"),
            ]
        });
        text + &columns(
            &format!("{indent}  "),
            std::iter::once(["POD", "RAW NAME", "FOUND BY", "VALUE"].map(String::from).into()).chain(rows),
        )
    }
}
