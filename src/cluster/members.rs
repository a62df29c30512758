//! Which of the selected pods belong to a target, which of them serve, and as which replica.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1::ReplicaSet;
use kube::api::{ListParams, PartialObjectMeta};

use super::kinds::{Pods, group_of, set_of};
use super::{
    Api, ApiError, Devices, Ownership, Pod, PodObject, Scale, Selector, TargetKind, TargetResource, Trouble,
    controller_uid, read,
};
use crate::api::TargetRef;
use crate::core::Surge;

/// The start-up time is the median of this many of the newest pods.
const NEWEST_PODS: usize = 5;
/// A pod that became ready later than this has failed a probe at some point; it did not just start.
const LONGEST_STARTUP: Duration = Duration::from_secs(3600);

/// Labels in which the old pods of a rollout differ from the new ones. The first two are those of ReplicaSets.
const REVISION_LABELS: [&str; 4] = [
    "pod-template-hash",
    "rollouts-pod-template-hash",
    "leaderworkerset.sigs.k8s.io/template-revision-hash",
    "controller-revision-hash",
];

/// The workload, in replicas. Failed and terminating pods are in none of these counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fleet {
    /// What the workload has been told to run.
    pub replicas: u32,
    pub ready: u32,
    /// Those that exist, Ready or not.
    pub created: u32,
}

/// A pod that serves requests, or will.
#[derive(Clone, Debug)]
pub struct Member {
    pub pod: Arc<Pod>,
    /// Pods that share this number make up one replica.
    pub replica: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Members {
    /// In order of replica, then name.
    pub servers: Vec<Member>,
    pub fleet: Fleet,
    /// Every live pod, workers included.
    pub all: Vec<Arc<Pod>>,
    /// The same, by replica. The first of each serves.
    pub groups: Vec<Pods>,
    /// Workers whose leader is gone.
    pub leaderless: Pods,
    pub terminating: Pods,
    /// By all the pods that have a node, the terminating ones included.
    pub held: Devices,
    /// By the terminating ones alone.
    pub leaving: Devices,
}

impl Members {
    /// `grand_owner` gives the uid of the controller of the ReplicaSet with a given name and uid.
    pub fn of(
        target: &TargetRef,
        scale: &Scale,
        mut all: Vec<Arc<Pod>>,
        grand_owner: impl Fn(&str, &str) -> Option<String>,
    ) -> Self {
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all.dedup_by(|a, b| a.name == b.name);
        let kind = TargetKind::of(target);
        let owned = |pod: &Pod| match (kind.ownership, &pod.owner) {
            (Ownership::AllSelected, _) => true,
            (_, None) => false,
            (Ownership::Direct, Some((_, uid))) => *uid == scale.uid,
            (Ownership::ThroughReplicaSets, Some((name, uid))) => {
                grand_owner(name, uid).is_some_and(|uid| uid == scale.uid)
            }
        };
        let is_selected =
            |pod: &Pod| scale.selector.as_ref().is_some_and(|selector| selector.matches(pod)) && owned(pod);
        let led: HashSet<_> = all
            .iter()
            .filter(|pod| is_selected(pod) && set_of(pod).is_some())
            .map(|pod| group_of(pod))
            .collect();
        all.retain(|pod| is_selected(pod) || (!(kind.serves)(pod) && led.contains(&group_of(pod))));
        let held = Self::held_by(&all);
        let terminating: Pods = all.extract_if(.., |pod| pod.gone).collect();
        let leaving = Self::held_by(&terminating);

        let mut fleet = Fleet { replicas: scale.replicas, ..Fleet::default() };
        let mut servers = Vec::new();
        let (serving, workers): (Pods, Pods) = all.iter().cloned().partition(|pod| (kind.serves)(pod));
        let (mut groups, mut leaderless) = ((kind.group_pods)(target, serving), Vec::new());
        for (replica, pods) in groups.iter().enumerate() {
            fleet.created += 1;
            fleet.ready += u32::from(pods.iter().any(|pod| pod.ready));
            servers.extend(pods.iter().map(|pod| Member { pod: pod.clone(), replica }));
        }
        let leaders = servers.iter().filter(|_| !workers.is_empty());
        let replicas: HashMap<_, _> = leaders.map(|one| (group_of(&one.pod), one.replica)).collect();
        for worker in workers {
            replicas
                .get(&group_of(&worker))
                .map_or(&mut leaderless, |replica| &mut groups[*replica])
                .push(worker);
        }
        Self { servers, fleet, all, groups, leaderless, terminating, held, leaving }
    }

    pub fn held_by(pods: &[Arc<Pod>]) -> Devices {
        pods.iter()
            .filter(|pod| pod.node.is_some())
            .fold(Devices::default(), |sum, pod| sum.plus(&pod.devices, 1))
    }

    /// Selects the workers that a `selector` may have left out. Scaling adapters select only their groups' leaders.
    pub fn selectors_of_workers(selector: &Selector, candidates: &[Arc<Pod>]) -> Vec<Selector> {
        let mut sets = Vec::new();
        for set in candidates.iter().filter(|pod| selector.matches(pod)).filter_map(|pod| set_of(pod)) {
            if set != *selector && !sets.contains(&set) {
                sets.push(set);
            }
        }
        sets
    }

    /// Whether its pods come from more than one template.
    pub(super) fn is_rolling_out(&self) -> bool {
        let mut revisions =
            self.servers.iter().map(|one| REVISION_LABELS.iter().find_map(|key| one.pod.label(key)));
        revisions.next().is_some_and(|first| revisions.any(|other| other != first))
    }

    /// What its rollout may add, if it is in one. For a kind that does not say, that is what its ReplicaSets
    /// have added. Other kinds remove pods one by one, so pods beyond their replicas are those of a shrink.
    pub fn surge(&self, scale: &Scale) -> Surge {
        let has_replica_sets =
            self.all.iter().any(|pod| REVISION_LABELS[..2].iter().any(|key| pod.label(key).is_some()));
        let added = Surge::Replicas(if has_replica_sets {
            self.fleet.created.saturating_sub(self.fleet.replicas)
        } else {
            0
        });
        if self.is_rolling_out() { scale.surge.unwrap_or(added) } else { Surge::default() }
    }

    /// A target's replicas and pods, read with plain requests where the controller has watches.
    pub async fn list(api: &Api, namespace: &str, target: &TargetRef) -> Result<(Scale, Self), Trouble> {
        let resource = TargetResource::discover(api, target).await?;
        let workload = resource.get(api, namespace, target).await?;
        let target = &target.under(workload.roles.replica_mode);
        let scale = resource.scale(api, namespace, target, &workload).await?;
        let (mut pods, mut sets) = (Vec::new(), Vec::new());
        if let Some(selector) = &scale.selector {
            let selected = ListParams::default().labels(&selector.to_string());
            let failed = |what| move |error: ApiError| error.trouble("ApiUnavailable", what);
            let all = api.of::<PodObject>(Some(namespace));
            let list = async |selector: &Selector| {
                let params = ListParams::default().labels(&selector.to_string());
                let listed = read(|| all.list(&params)).await.map_err(failed("list pods"))?;
                Ok::<Pods, Trouble>(listed.into_iter().map(|pod| Arc::new(pod.into())).collect())
            };
            pods = list(selector).await?;
            for workers in Self::selectors_of_workers(selector, &pods) {
                pods.extend(list(&workers).await?);
            }
            if resource.kind.ownership == Ownership::ThroughReplicaSets {
                let all = api.of::<PartialObjectMeta<ReplicaSet>>(Some(namespace));
                sets = read(|| all.list(&selected)).await.map_err(failed("list replicasets"))?.items;
            }
        }
        let grand_owner = |_: &str, uid: &str| {
            controller_uid(&sets.iter().find(|set| set.metadata.uid.as_deref() == Some(uid))?.metadata)
        };
        let members = Self::of(target, &scale, pods, grand_owner);
        Ok((scale, members))
    }

    /// What one more replica may take: the most of what the templates say and what a running one has. A
    /// Deployment whose rollout is paused goes on creating pods from its old template.
    pub fn per_replica(&self, scale: &Scale) -> Devices {
        let of_pods =
            |pods: &Pods| pods.iter().fold(Devices::default(), |sum, pod| sum.plus(&pod.devices, 1));
        let written = scale.template.as_ref().map(|template| template.devices());
        let written = written.or_else(|| self.groups.is_empty().then(|| scale.last_replica.clone()));
        self.groups
            .iter()
            .map(of_pods)
            .fold(written.unwrap_or_default(), |most, one| most.merged(&one, u32::max))
    }

    /// How long recent pods took to become Ready.
    pub fn startup(&self) -> Option<Duration> {
        let started = |Member { pod, .. }: &Member| {
            let took = Duration::try_from(pod.ready_since?.duration_since(pod.created?)).ok()?;
            (took <= LONGEST_STARTUP).then_some((pod.created, took))
        };
        let mut pods: Vec<_> = self.servers.iter().filter_map(started).collect();
        pods.sort_unstable();
        let mut newest: Vec<_> = pods.iter().rev().take(NEWEST_PODS).map(|(_, took)| *took).collect();
        newest.sort_unstable();
        newest.get(newest.len() / 2).copied()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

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
            ..Scale::default()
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
        assert_eq!(members.fleet, Fleet { replicas: 9, ready: 1, created: 3 });
    }

    #[test]
    fn the_start_up_time_is_the_median_of_the_newest_pods_that_did_not_flap() {
        let of = |pods: &[(i64, i64)]| {
            let member = |&(created, took): &(i64, i64)| {
                let mut pod = Pod::default();
                [pod.created, pod.ready_since] =
                    [created, created + took].map(|at| jiff::Timestamp::from_second(at).ok());
                Member { pod: Arc::new(pod), replica: 0 }
            };
            Members { servers: pods.iter().map(member).collect(), ..Members::default() }
                .startup()
                .map(|took| took.as_secs())
        };
        assert_eq!(
            of(&[(1, 900), (2, 900), (3, 900), (4, 50), (5, 70), (6, 60), (7, 80), (8, 90_000)]),
            Some(70)
        );
        assert_eq!(of(&[(1, 90_000), (2, -5)]), None);
    }

    #[test]
    fn pods_beyond_the_replicas_are_a_surge_only_where_replica_sets_hold_them() {
        for (label, surge) in [("rollouts-pod-template-hash", 2), ("controller-revision-hash", 0)] {
            let pods = (0..11).map(|index| {
                pod(&index.to_string(), "", "Running", "True", json!({label: (index % 2).to_string()}))
            });
            assert_eq!(
                members("Other", false, pods.collect()).surge(&Scale::default()),
                Surge::Replicas(surge)
            );
        }
    }

    #[test]
    fn workers_count_with_their_leader_although_the_selector_leaves_them_out() {
        let member = |group: u32, worker: u32| {
            let mut labels = json!({"leaderworkerset.sigs.k8s.io/name": "x", "leaderworkerset.sigs.k8s.io/group-index": group.to_string(),
                "leaderworkerset.sigs.k8s.io/worker-index": worker.to_string()});
            if worker > 0 {
                labels["other"] = json!("");
            }
            let mut pod = pod(&format!("x-{group}-{worker}"), "", "Running", "True", labels);
            pod["spec"] =
                json!({"nodeName": "n", "containers": [{"resources": {"limits": {"nvidia.com/gpu": "2"}}}]});
            pod
        };
        let members = members("Adapter", false, (0..8).map(|pod| member(pod / 4, pod % 4)).collect());
        assert_eq!(
            (members.servers.len(), members.held.gpus(), members.per_replica(&Scale::default()).gpus()),
            (2, 16, 8)
        );
    }

    #[test]
    fn each_platforms_groups_are_one_replica_with_the_gpus_of_all_their_pods() {
        let groupings: [fn(&str, bool) -> Value; 3] = [
            |group, is_worker| {
                json!({"rbg.workloads.x-k8s.io/group-name": "x", "rbg.workloads.x-k8s.io/role-name": "decode",
                "rbg.workloads.x-k8s.io/role-instance-name": group, "rbg.workloads.x-k8s.io/component-name": if is_worker { "worker" } else { "leader" }})
            },
            |group, is_worker| {
                json!({"grove.io/podcliquescalinggroup": "x", "grove.io/podcliquescalinggroup-replica-index": group,
                "grove.io/podclique": if is_worker { "x-wkr" } else { "x-ldr" }})
            },
            |group, _| json!({"inferenceset.kaito.sh/created-by": "x", "kaito.sh/workspace": group}),
        ];
        for labels in groupings {
            let member = |(group, index): (&str, u32)| {
                let mut pod =
                    pod(&format!("{group}-{index}"), "", "Running", "True", labels(group, index > 0));
                pod["spec"] = json!({"nodeName": "n", "containers": [{"resources": {"limits": {"nvidia.com/gpu": "2"}}}]});
                pod
            };
            let pods =
                ["a", "b"].into_iter().flat_map(|group| (0..3).map(move |index| member((group, index))));
            let members = members("Adapter", false, pods.collect());
            assert_eq!(
                (members.servers.len(), members.fleet.ready, members.per_replica(&Scale::default()).gpus()),
                (2, 2, 6),
                "{}",
                labels("a", true)
            );
        }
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
