//! Tells the ReplicaSet controller which pods to remove: those that a budget needs gone, then those that free
//! whole nodes, then the idlest.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::{Shared, census};
use crate::cluster::{ApiError, DELETION_COST, Member, OUR_DELETION_COSTS, Pod, PodObject, once};
use crate::core::{Evidence, NameHash, Proposal, SignalLoad};

const AT_ONCE: usize = 8;

/// The reasons to prefer some pods to others in a shrink.
#[derive(Clone, Copy)]
pub struct Preferences<'a> {
    pub victims: &'a [NameHash],
    pub frees_nodes: bool,
    pub idlest_first: bool,
}

impl Preferences<'_> {
    pub fn are_any(&self) -> bool {
        !self.victims.is_empty() || self.frees_nodes || self.idlest_first
    }
}

/// Marks the pods that are to go, and clears marks left on the others by an earlier shrink.
pub async fn mark(
    shared: &Shared,
    servers: &[Member],
    proposal: &Proposal,
    preferences: Preferences<'_>,
) -> Result<(), ApiError> {
    let send = |(namespace, name, cost): (String, String, Option<i32>)| async move {
        let patch = json!({"metadata": {"annotations": {DELETION_COST: cost.map(|cost| cost.to_string())}}});
        let pods = shared.context.api.of::<PodObject>(Some(&namespace));
        match shared.gate.pass(once(pods.patch(&name, &PatchParams::default(), &Patch::Merge(patch)))).await {
            Ok(_) | Err(ApiError { code: Some(404), .. }) => Ok(()),
            Err(error) => Err(error),
        }
    };
    let is_ours = |pod: &&Pod| pod.is_ours_to_rank();
    let (pods, mut order) =
        (servers.iter().map(|member| &*member.pod).filter(is_ours), preferences.victims.to_vec());
    let mut idlest =
        if preferences.idlest_first { idlest_first(servers, &proposal.loads) } else { Vec::new() };
    idlest.retain(is_ours);
    if preferences.frees_nodes {
        let rest = pods.clone().filter(|pod| !idlest.iter().any(|idle| idle.uid == pod.uid));
        let all: Vec<_> = idlest.iter().copied().chain(rest).collect();
        // A shrink does not wait for a list of other pods that is out of date.
        order.extend(
            census::emptying_order(shared, &all, proposal.lasting()).into_iter().flatten().map(|pod| pod.id),
        );
    }
    order.extend(idlest.iter().map(|pod| pod.id()));
    let costs = costs(order, servers.len() as u32, proposal.current, proposal.desired);
    let changes =
        pods.map(|pod| (pod, costs.get(&pod.id()).copied())).filter(|(pod, cost)| pod.deletion_cost != *cost);
    let changes: Vec<_> =
        changes.map(|(pod, cost)| (pod.namespace.clone(), pod.name.clone(), cost)).collect();
    stream::iter(changes).map(send).buffer_unordered(AT_ONCE).try_collect().await
}

/// The costs of the first pods in `order`, as many as are to go. The ReplicaSet may have yet to act on the last shrink:
/// with 10 pods still there, a step from 6 replicas to 5 marks five of them.
fn costs(order: Vec<NameHash>, pods: u32, current: u32, desired: u32) -> HashMap<NameHash, i32> {
    let mut costs = HashMap::new();
    for pod in order {
        let next = costs.len() as u32;
        if next < pods.max(current) - desired {
            costs.entry(pod).or_insert(OUR_DELETION_COSTS.start.saturating_add_unsigned(next));
        }
    }
    costs
}

/// A pod is as busy as its highest share of any target. One with a value missing may be the busiest, and is left out.
fn idlest_first<'a>(servers: &'a [Member], loads: &[SignalLoad]) -> Vec<&'a Pod> {
    let busy = |index: usize| {
        let share = |load: &SignalLoad| match load.pods.get(index)? {
            Evidence::Counted(sample) => Some(sample.value / load.target),
            _ => Some(f64::INFINITY),
        };
        loads.iter().filter_map(share).reduce(f64::max).filter(|busy| busy.is_finite())
    };
    let mut pods: Vec<_> =
        servers.iter().enumerate().filter_map(|(index, member)| Some((busy(index)?, &*member.pod))).collect();
    pods.sort_by(|a, b| a.0.total_cmp(&b.0));
    pods.into_iter().map(|(_, pod)| pod).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shrink_keeps_the_marks_of_one_that_the_replica_set_has_yet_to_act_on() {
        let order: Vec<_> = (0..10).map(|pod| NameHash::of(&pod.to_string())).collect();
        for (pods, current, desired, marked) in [(10, 10, 6, 4), (10, 6, 5, 5), (6, 6, 5, 1)] {
            let costs = costs(order.clone(), pods, current, desired);
            assert!(costs.len() == marked && order[..marked].iter().all(|pod| costs.contains_key(pod)));
        }
    }
}
