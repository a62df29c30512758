//! A pod, trimmed to what scraping and counting need.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Range;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Lifecycle;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use super::command_line::CommandLine;
use super::containers::{ContainerFailure, ContainerStatus};
use super::scheduling::toleration;
use super::{Devices, PodClaim, Shutdown};
use crate::api::{Port, parse_quantity};
use crate::core::{self, BoundPod, NameHash, Toleration};
use crate::text::clip;

pub const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
/// The costs that this controller writes. A pod with any other cost is someone else's to rank.
pub const OUR_DELETION_COSTS: Range<i32> = -1_000_000..-900_000;
pub const ENGINE_LABELS: [&str; 2] = ["model.aibrix.ai/engine", "llm-d.ai/engine-type"];
/// vLLM's, SGLang's and TensorRT-LLM's. vLLM does not put this limit on its page.
const BATCH_FLAGS: [&str; 3] = ["--max-num-seqs", "--max-running-requests", "--max-batch-size"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    labels: Box<[(String, String)]>,
    /// The name and uid of its controller.
    pub owner: Option<(String, String)>,
    pub ip: Option<IpAddr>,
    pub node: Option<NameHash>,
    /// Its phase is Running.
    pub is_running: bool,
    /// Terminating, failed or finished: it will serve no new request, and has given up its place.
    pub gone: bool,
    /// Failed or finished, so that it holds nothing.
    pub has_ended: bool,
    pub ready: bool,
    /// Now, or at any time before.
    pub been_ready: bool,
    pub created: Option<Timestamp>,
    /// When it got its node, if that is recorded.
    pub placed: Option<Timestamp>,
    /// When it last became ready, while it is.
    pub ready_since: Option<Timestamp>,
    pub unplaced: Option<Box<Unplaced>>,
    pub failure: Option<Box<ContainerFailure>>,
    is_restarting: bool,
    pub deletion_cost: Option<i32>,
    /// Cores and bytes requested; none unless every container states its own.
    pub cpu_request: Option<f64>,
    pub memory_request: Option<f64>,
    /// The most requests that its engine runs at once, where its command line says.
    pub batch_limit: Option<u32>,
    /// What it asks for, and holds if it has a node. Nothing once it has ended.
    pub devices: Devices,
    /// Their devices are not among those until the claims have been looked up.
    pub claims: Box<[PodClaim]>,
    pub(super) tolerations: Box<[Toleration]>,
    pub shutdown: Shutdown,
    ports: Box<[(Option<String>, u16)]>,
}

/// Why a pod has no node.
#[derive(Clone, Debug, PartialEq)]
pub struct Unplaced {
    /// Kubernetes' own.
    pub reason: &'static str,
    pub message: String,
}

impl Pod {
    pub fn lifecycle(&self) -> core::Lifecycle {
        match self {
            Self { unplaced: Some(_), .. } => core::Lifecycle::Unplaced,
            Self { failure: Some(_), .. } => core::Lifecycle::Failing,
            Self { is_restarting: true, .. } => core::Lifecycle::Restarting,
            _ => core::Lifecycle::Normal,
        }
    }

    /// Where it holds its `gpus`, if it has a node and any.
    pub fn bound(&self, gpus: u32) -> Option<BoundPod> {
        Some(BoundPod { id: self.id(), node: self.node.filter(|_| gpus > 0)?, gpus })
    }

    pub fn is_ours_to_rank(&self) -> bool {
        self.deletion_cost.is_none_or(|cost| OUR_DELETION_COSTS.contains(&cost))
    }

    pub fn id(&self) -> NameHash {
        NameHash::of(&self.uid)
    }

    /// The number that ends the name of a StatefulSet's pod.
    pub(super) fn ordinal(&self) -> u32 {
        self.name.rsplit('-').next().and_then(|number| number.parse().ok()).unwrap_or(0)
    }

    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    pub fn engine(&self) -> Option<&str> {
        ENGINE_LABELS.iter().find_map(|key| self.label(key).filter(|value| !value.is_empty()))
    }

    pub fn port(&self, port: &Port) -> Option<u16> {
        let named = |wanted: &str| {
            self.ports.iter().find(|(name, _)| name.as_deref() == Some(wanted)).map(|port| port.1)
        };
        match (port, &*self.ports) {
            (Port::Number(number), _) | (Port::Default, [(_, number)]) => Some(*number),
            (Port::Name(name), _) => named(name),
            (Port::Default, _) => named("metrics"),
        }
    }
}

/// The parts of the API's pod that are worth parsing.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = "k8s_openapi::api::core::v1::Pod")]
pub struct PodObject {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    termination_grace_period_seconds: Option<u64>,
    node_name: String,
    tolerations: Vec<serde_json::Value>,
    resource_claims: Vec<ClaimReference>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimReference {
    name: String,
    resource_claim_name: Option<String>,
    resource_claim_template_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    image: String,
    ports: Vec<ContainerPort>,
    resources: Resources,
    restart_policy: String,
    command: Vec<String>,
    args: Vec<String>,
    lifecycle: Option<Box<Lifecycle>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerPort {
    name: Option<String>,
    container_port: u16,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: BTreeMap<String, String>,
    limits: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    #[serde(rename = "podIP")]
    pod_ip: String,
    start_time: Option<Timestamp>,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
    resource_claim_statuses: Vec<ClaimReference>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    last_transition_time: Option<Timestamp>,
}

impl Container {
    fn devices(&self) -> Devices {
        let all = self.resources.requests.iter().chain(&self.resources.limits);
        Devices::of_container(all.filter_map(|(name, count)| Some((name.as_str(), parse_quantity(count)?))))
    }

    fn command_line(&self) -> CommandLine {
        CommandLine::new([&self.command[..], &self.args].concat())
    }
}

impl Spec {
    /// That of the engine's container. A sidecar's hook and flags do nothing for the engine.
    fn shutdown(&self) -> Shutdown {
        let lines = self.containers.iter().map(|one| (one, one.command_line()));
        let engine = lines.rev().max_by_key(|(one, line)| {
            (
                Shutdown::starts_vllm(line),
                one.devices().gpus() > 0,
                one.image.contains("vllm"),
                !one.ports.is_empty(),
            )
        });
        let grace_seconds =
            self.termination_grace_period_seconds.unwrap_or(30).try_into().unwrap_or(u32::MAX);
        let hook = engine.as_ref().and_then(|(one, _)| one.lifecycle.as_ref()?.pre_stop.as_ref());
        Shutdown::new(grace_seconds, hook, &engine.map(|(_, line)| line).unwrap_or_default())
    }
}

impl From<PodObject> for Pod {
    fn from(PodObject { metadata, spec, status }: PodObject) -> Self {
        let sidecars = spec.init_containers.iter().filter(|container| container.restart_policy == "Always");
        let containers = || spec.containers.iter().chain(sidecars.clone());
        let request =
            |name: &str| containers().map(|one| parse_quantity(one.resources.requests.get(name)?)).sum();
        let condition = |kind: &str, is: &str| {
            status.conditions.iter().find(|one| one.r#type == kind && one.status == is)
        };
        let ready = condition("Ready", "True");
        // The kubelet first reports a pod as not Ready when it starts it. Any later time is that of a fall.
        let fell = condition("Ready", "False")
            .and_then(|unready| unready.last_transition_time)
            .zip(status.start_time);
        let fell =
            fell.filter(|(fell, started)| fell.duration_since(*started).as_secs() > 2).map(|(fell, _)| fell);
        let unplaced = condition("PodScheduled", "False").and_then(|one| {
            let reason =
                ["Unschedulable", "SchedulingGated"].into_iter().find(|reason| *reason == one.reason)?;
            Some(Box::new(Unplaced { reason, message: clip(&one.message, 400) }))
        });
        let all_statuses = status.init_container_statuses.iter().chain(&status.container_statuses);
        let mut troubled = all_statuses.filter(|_| ready.is_none());
        let failure = troubled.clone().find_map(|container| container.failure(fell)).map(Box::new);
        let is_restarting = fell.is_some_and(|fell| troubled.any(|container| container.is_restarting(fell)));
        let ended = matches!(status.phase.as_str(), "Failed" | "Succeeded");
        let devices = (!ended).then(|| {
            Devices::of_pod(
                containers().map(Container::devices),
                spec.init_containers.iter().map(Container::devices),
            )
        });
        let claim = |written: &ClaimReference| match written.resource_claim_template_name.clone() {
            Some(template) => {
                let made = status.resource_claim_statuses.iter().find(|made| made.name == written.name);
                Some(PodClaim::Own {
                    template,
                    claim: made.and_then(|made| made.resource_claim_name.clone()),
                })
            }
            None => written.resource_claim_name.clone().map(PodClaim::Shared),
        };
        let has_node = unplaced.is_none() && !(spec.node_name.is_empty() && status.pod_ip.is_empty());
        let owner =
            metadata.owner_references.into_iter().flatten().find(|owner| owner.controller == Some(true));
        // A StatefulSet cannot replace a pod until its kubelet has removed it, which that of a lost node never does.
        let is_stuck = ready.is_none()
            && owner.as_ref().is_some_and(|owner| owner.kind == "StatefulSet")
            && condition("DisruptionTarget", "True")
                .is_some_and(|one| one.reason == "DeletionByTaintManager");
        Self {
            namespace: metadata.namespace.unwrap_or_default(),
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            labels: metadata.labels.into_iter().flatten().collect(),
            owner: owner.map(|owner| (owner.name, owner.uid)),
            ip: status.pod_ip.parse().ok(),
            node: has_node.then(|| NameHash::of(&spec.node_name)),
            tolerations: spec.tolerations.iter().map(toleration).collect(),
            is_running: status.phase == "Running",
            claims: spec.resource_claims.iter().filter(|_| !ended).filter_map(claim).collect(),
            gone: (metadata.deletion_timestamp.is_some() && !is_stuck) || ended,
            has_ended: ended,
            devices: devices.unwrap_or_default(),
            ready: ready.is_some(),
            been_ready: ready.is_some() || fell.is_some(),
            created: metadata.creation_timestamp.map(|time| time.0),
            placed: condition("PodScheduled", "True")
                .and_then(|one| one.last_transition_time)
                .or(status.start_time),
            ready_since: ready.and_then(|ready| ready.last_transition_time),
            unplaced,
            failure,
            is_restarting,
            deletion_cost: metadata.annotations.and_then(|all| all.get(DELETION_COST)?.parse().ok()),
            cpu_request: request("cpu"),
            memory_request: request("memory"),
            batch_limit: spec.containers.iter().find_map(|one| one.command_line().number(&BATCH_FLAGS)),
            shutdown: spec.shutdown(),
            ports: containers()
                .flat_map(|one| &one.ports)
                .map(|port| (port.name.clone(), port.container_port))
                .collect(),
        }
    }
}

#[cfg(test)]
impl Pod {
    pub fn from_json(pod: serde_json::Value) -> Self {
        PodObject::deserialize(pod).unwrap().into()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ports_and_requests_include_sidecars_but_not_init_containers() {
        let container = |port: &str, number: u16, policy: &str| json!({"ports": [{"name": port, "containerPort": number}], "restartPolicy": policy, "resources": {"requests": {"cpu": "250m"}}});
        let spec = json!({"containers": [container("http", 8000, "")],
            "initContainers": [container("metrics", 9000, "Always"), container("setup", 1, "")]});
        let pod = Pod::from_json(json!({"metadata": {}, "spec": spec}));
        let ports = [Port::Default, Port::Name("http".into()), Port::Name("setup".into())]
            .map(|port| pod.port(&port));
        assert_eq!(ports, [Some(9000), Some(8000), None]);
        assert_eq!((pod.cpu_request, pod.memory_request), (Some(0.5), None));
    }

    #[test]
    fn a_pod_that_turned_unready_after_its_start_has_been_ready() {
        for (changed, been_ready) in [("00:00:01", false), ("00:05:00", true)] {
            let unready = json!({"type": "Ready", "status": "False", "lastTransitionTime": format!("2026-01-01T{changed}Z")});
            let status = json!({"startTime": "2026-01-01T00:00:00Z", "conditions": [unready]});
            assert_eq!(Pod::from_json(json!({"metadata": {}, "status": status})).been_ready, been_ready);
        }
    }

    #[test]
    fn an_unplaced_pod_holds_no_gpu() {
        for (reason, node) in [("Unschedulable", ""), ("SchedulingGated", ""), ("", ""), ("", "n1")] {
            let spec =
                json!({"nodeName": node, "containers": [{"resources": {"limits": {"nvidia.com/gpu": "1"}}}]});
            let status =
                json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": reason}]});
            let pod = Pod::from_json(json!({"metadata": {}, "spec": spec, "status": status}));
            assert_eq!(
                (pod.bound(1).is_none(), pod.unplaced.is_none()),
                (node.is_empty(), reason.is_empty()),
                "{reason}"
            );
        }
    }

    #[test]
    fn a_stateful_sets_pod_that_is_evicted_from_a_lost_node_keeps_its_place() {
        for (kind, reason, gone) in [
            ("StatefulSet", "DeletionByTaintManager", false),
            ("StatefulSet", "EvictionByEvictionAPI", true),
            ("ReplicaSet", "DeletionByTaintManager", true),
        ] {
            let owner =
                json!({"apiVersion": "apps/v1", "kind": kind, "name": "a", "uid": "u", "controller": true});
            let metadata = json!({"deletionTimestamp": "2026-01-01T00:00:00Z", "ownerReferences": [owner]});
            let status =
                json!({"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": reason}]});
            assert_eq!(
                Pod::from_json(json!({"metadata": metadata, "status": status})).gone,
                gone,
                "{kind} {reason}"
            );
        }
    }

    #[test]
    fn the_batch_limit_is_read_from_any_spelling_of_the_command_line() {
        for (args, limit) in [
            (json!(["model", "--max-num-seqs", "16"]), Some(16)),
            (json!(["--max_batch_size=8"]), Some(8)),
            (
                json!(["-c", "python -m sglang.launch_server \\\n  --max-running-requests \"48\" --port 1"]),
                Some(48),
            ),
            (json!(["-c", "ARGS='--max-num-seqs 4'; vllm serve $ARGS"]), Some(4)),
            (json!(["-c", "vllm serve m", "--max-num-seqs=4"]), None),
            (json!(["--max-num-seqs", "$(LIMIT)"]), None),
            (json!(["--max-num-batched-tokens", "2048"]), None),
        ] {
            assert_eq!(
                Pod::from_json(json!({"metadata": {}, "spec": {"containers": [{"args": args}]}})).batch_limit,
                limit
            );
        }
    }

    #[test]
    fn the_time_to_shut_down_is_read_from_the_hook_and_the_command_line() {
        let exec = |script: &str| json!({"exec": {"command": ["sh", "-c", script]}});
        for (hook, args, expected) in [
            (json!(null), json!([]), (Some(0), Some(0))),
            (json!({"sleep": {"seconds": 10}}), json!(["--shutdown-timeout", "90"]), (Some(10), Some(90))),
            (exec("/bin/sleep 15"), json!(["--shutdown_timeout=$(T)"]), (Some(15), None)),
            (exec("while busy; do sleep 1; done"), json!(["--config", "a.yaml"]), (None, None)),
        ] {
            let spec = json!({"containers": [{"args": args, "lifecycle": {"preStop": hook}}]});
            let shutdown = Pod::from_json(json!({"metadata": {}, "spec": spec})).shutdown;
            assert_eq!((shutdown.pre_stop_seconds, shutdown.vllm_seconds), expected);
        }
    }

    #[test]
    fn a_sidecars_hook_and_flags_do_not_count_for_the_engine() {
        let sidecar = json!({"args": ["--shutdown-timeout=90", "--config", "a.yaml"], "lifecycle": {"preStop": {"sleep": {"seconds": 60}}}});
        for engine in [
            json!({"command": ["vllm", "serve", "m"]}),
            json!({"resources": {"limits": {"nvidia.com/gpu": "1"}}}),
            json!({"image": "vllm/vllm-openai"}),
            json!({"ports": [{"containerPort": 8000}]}),
        ] {
            let shutdown =
                Pod::from_json(json!({"metadata": {}, "spec": {"containers": [sidecar, engine]}})).shutdown;
            assert_eq!((shutdown.pre_stop_seconds, shutdown.vllm_seconds), (Some(0), Some(0)), "{engine}");
        }
    }

    #[test]
    fn aibrixs_engine_label_comes_before_llm_ds() {
        let engine =
            |labels| Pod::from_json(json!({"metadata": {"labels": labels}})).engine().map(str::to_owned);
        assert_eq!(engine(json!({"llm-d.ai/engine-type": "sglang"})).unwrap(), "sglang");
        assert_eq!(
            engine(json!({"llm-d.ai/engine-type": "sglang", "model.aibrix.ai/engine": "vllm"})).unwrap(),
            "vllm"
        );
    }
}
