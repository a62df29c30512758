//! Which of the selected pods belong to a target, which of them serve, and as which replica.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Pod, Scale};
use crate::api::TargetRef;
use crate::scaling::Fleet;

pub const WORKER_INDEX: &str = "leaderworkerset.sigs.k8s.io/worker-index";

/// A ready pod that serves requests.
#[derive(Clone, Debug)]
pub struct Member {
    pub pod: Arc<Pod>,
    /// Pods that share this number make up one replica.
    pub replica: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Members {
    /// In order of replica, then name.
    pub ready: Vec<Member>,
    pub fleet: Fleet,
    /// Every live pod, workers included.
    pub all: Vec<Arc<Pod>>,
}

impl Members {
    /// `grand_owner` gives the uid of the controller of the ReplicaSet with a given name and uid.
    pub fn of(
        target: &TargetRef,
        scale: &Scale,
        mut all: Vec<Arc<Pod>>,
        grand_owner: impl Fn(&str, &str) -> Option<String>,
    ) -> Self {
        let owned = |pod: &Pod| match (target.group.as_str(), target.kind.as_str(), &pod.owner) {
            ("apps", "Deployment", Some((name, uid))) => {
                grand_owner(name, uid).is_some_and(|uid| uid == scale.uid)
            }
            ("apps", _, owner) => owner.as_ref().is_some_and(|(_, uid)| *uid == scale.uid),
            _ => true,
        };
        all.retain(|pod| {
            !pod.gone && scale.selector.as_ref().is_some_and(|selector| selector.matches(pod)) && owned(pod)
        });
        all.sort_by(|a, b| a.name.cmp(&b.name));

        let mut fleet = Fleet { replicas: scale.replicas, ..Fleet::default() };
        let mut ready = Vec::new();
        for (replica, pods) in
            replicas(target, all.iter().filter(|pod| serves(target, pod))).into_iter().enumerate()
        {
            match (pods.iter().any(|pod| pod.ready), pods.iter().all(|pod| pod.pending)) {
                (true, _) => fleet.ready += 1,
                (false, true) => fleet.pending += 1,
                (false, false) => fleet.unready += 1,
            }
            ready.extend(
                pods.into_iter().filter(|pod| pod.ready).map(|pod| Member { pod: pod.clone(), replica }),
            );
        }
        Self { ready, fleet, all }
    }
}

fn serves(target: &TargetRef, pod: &Pod) -> bool {
    let is_first = |label| pod.label(label).is_none_or(|index| index == "0");
    match target.kind.as_str() {
        "RayClusterFleet" => pod.label("ray.io/node-type") == Some("head"),
        "LeaderWorkerSet" => is_first(WORKER_INDEX),
        "StormService" => is_first("stormservice.orchestration.aibrix.ai/pod-group-index"),
        _ => true,
    }
}

/// One more replica of a StormService is a whole role set; one more of a role is one pod in every
/// role set. Counting such pods singly would multiply the answer by the pods in a replica.
fn replicas<'a>(target: &TargetRef, serving: impl Iterator<Item = &'a Arc<Pod>>) -> Vec<Vec<&'a Arc<Pod>>> {
    if target.kind != "StormService" {
        return serving.map(|pod| vec![pod]).collect();
    }
    let mut sets: Vec<Vec<&Arc<Pod>>> = Vec::new();
    let mut places = HashMap::new();
    for pod in serving {
        let set = pod.label("roleset-name").unwrap_or(if target.scales_role { "" } else { &pod.name });
        let place = *places.entry(set).or_insert(sets.len());
        sets.resize_with(sets.len().max(place + 1), Vec::new);
        sets[place].push(pod);
    }
    if !target.scales_role {
        return sets;
    }
    let longest = sets.iter().map(Vec::len).max().unwrap_or(0);
    (0..longest).map(|nth| sets.iter().filter_map(|set| set.get(nth).copied()).collect()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::cluster::Selector;

    fn members(kind: &str, scales_role: bool, pods: Vec<Value>) -> Members {
        let group = if kind == "Deployment" { "apps" } else { "example.com" };
        let target = TargetRef {
            group: group.into(),
            version: "v1".into(),
            kind: kind.into(),
            name: "x".into(),
            role: None,
            scales_role,
        };
        let scale = Scale {
            uid: "ours".into(),
            version: "1".into(),
            replicas: 9,
            selector: Selector::parse("!other"),
        };
        let pods = pods.into_iter().map(|pod| Arc::new(Pod::from_json(pod))).collect();
        Members::of(&target, &scale, pods, |name, _| Some(name.to_owned()))
    }

    fn pod(name: &str, owner: &str, phase: &str, ready: &str, labels: Value) -> Value {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner, "uid": "u", "controller": true});
        json!({"metadata": {"name": name, "labels": labels, "ownerReferences": [owner]},
            "status": {"phase": phase, "conditions": [{"type": "Ready", "status": ready}]}})
    }

    #[test]
    fn a_deployment_counts_only_its_own_live_pods() {
        let mut terminating = pod("e", "ours", "Running", "True", json!({}));
        terminating["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
        let states = [
            ("a", "ours", "Running", "True"),
            ("b", "ours", "Running", "False"),
            ("c", "ours", "Pending", "False"),
            ("d", "ours", "Failed", "False"),
            ("f", "a-canary", "Running", "True"),
        ];
        let pods = states.map(|(name, owner, phase, ready)| pod(name, owner, phase, ready, json!({})));
        let members = members("Deployment", false, pods.into_iter().chain([terminating]).collect());
        assert_eq!(members.fleet, Fleet { replicas: 9, ready: 1, pending: 1, unready: 1 });
    }

    #[test]
    fn a_storm_services_pods_group_into_what_one_more_replica_would_add() {
        let pods = || {
            ["a1", "a2", "a3", "b1", "b2", "b3"]
                .map(|name| pod(name, "", "Running", "True", json!({"roleset-name": name[..1]})))
                .into()
        };
        assert_eq!(members("StormService", false, pods()).fleet.ready, 2);
        assert_eq!(members("StormService", true, pods()).fleet.ready, 3);
    }
}
