//! Replicas that are a leader and its workers. Several platforms put a kind of their own in front of such groups,
//! so their labels are understood on the pods of any kind.

use std::collections::HashMap;

use super::interface::Pods;
use crate::cluster::{Pod, Selector};
use crate::core::NameHash;

/// The name of a pod's LeaderWorkerSet.
pub const GROUP_SET: &str = "leaderworkerset.sigs.k8s.io/name";
pub const WORKER_INDEX: &str = "leaderworkerset.sigs.k8s.io/worker-index";

/// How one platform labels its groups.
struct Grouping {
    /// The labels that the pods of all of a workload's groups share.
    set: &'static [&'static str],
    /// The label that tells one group from the next.
    group: &'static str,
    is_worker: fn(&Pod) -> bool,
}

const GROUPINGS: [Grouping; 4] = [
    Grouping { set: &[GROUP_SET], group: "leaderworkerset.sigs.k8s.io/group-index", is_worker: |_| false },
    Grouping {
        set: &["rbg.workloads.x-k8s.io/group-name", "rbg.workloads.x-k8s.io/role-name"],
        group: "rbg.workloads.x-k8s.io/role-instance-name",
        is_worker: |pod| pod.label("rbg.workloads.x-k8s.io/component-name") == Some("worker"),
    },
    // Dynamo, where Grove runs its pods.
    Grouping {
        set: &["grove.io/podcliquescalinggroup"],
        group: "grove.io/podcliquescalinggroup-replica-index",
        is_worker: |pod| pod.label("grove.io/podclique").is_some_and(|clique| clique.ends_with("-wkr")),
    },
    // A KAITO Workspace is one replica, and the pods of its StatefulSet are that replica's nodes.
    Grouping {
        set: &["inferenceset.kaito.sh/created-by"],
        group: "kaito.sh/workspace",
        is_worker: |pod| pod.ordinal() > 0,
    },
];

fn grouping(pod: &Pod) -> Option<&'static Grouping> {
    GROUPINGS.iter().find(|one| one.set.iter().chain([&one.group]).all(|key| pod.label(key).is_some()))
}

pub fn is_leader(pod: &Pod) -> bool {
    pod.label(WORKER_INDEX).is_none_or(|index| index == "0")
        && grouping(pod).is_none_or(|one| !(one.is_worker)(pod))
}

/// Selects all the pods of the groups that this pod's is one of, if it is in one.
pub fn set_of(pod: &Pod) -> Option<Selector> {
    grouping(pod)?
        .set
        .iter()
        .filter_map(|key| Some(Selector::equal(key, pod.label(key)?)))
        .reduce(Selector::and)
}

/// What a worker has in common with its leader, and with no other. Without a platform's labels that is their controller.
pub fn group_of(pod: &Pod) -> [Option<NameHash>; 2] {
    match grouping(pod) {
        Some(one) => [pod.label(one.set[0]), pod.label(one.group)],
        None => [None, pod.owner.as_ref().map(|(_, uid)| uid.as_str())],
    }
    .map(|part| part.map(NameHash::of))
}

/// Each pod is a replica, unless its labels put it in one group with another.
pub fn by_group(serving: Pods) -> Vec<Pods> {
    let (mut groups, mut places) = (Vec::<Pods>::new(), HashMap::new());
    for pod in serving {
        let place =
            grouping(&pod).map_or(groups.len(), |_| *places.entry(group_of(&pod)).or_insert(groups.len()));
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(pod);
    }
    groups
}
