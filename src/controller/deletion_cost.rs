//! `removeIdlestFirst`: tells the ReplicaSet controller which pods to remove.

use std::ops::Range;

use futures::{StreamExt, TryStreamExt, stream};
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::Shared;
use crate::cluster::{ApiError, DELETION_COST, Member, Pod, PodObject, once};
use crate::core::{Evidence, SignalLoad};

/// The costs that this controller writes. A pod with any other cost is someone else's to rank.
const OURS: Range<i32> = -1_000_000..-900_000;
const AT_ONCE: usize = 8;

/// Marks the `leaving` idlest pods, and clears marks left on the others by an earlier shrink.
pub async fn mark(
    shared: &Shared,
    servers: &[Member],
    loads: &[SignalLoad],
    leaving: usize,
) -> Result<(), ApiError> {
    let send = |(namespace, name, cost): (String, String, Option<i32>)| async move {
        let patch = json!({"metadata": {"annotations": {DELETION_COST: cost.map(|cost| cost.to_string())}}});
        let pods = shared.context.api.of::<PodObject>(Some(&namespace));
        match shared.gate.pass(once(pods.patch(&name, &PatchParams::default(), &Patch::Merge(patch)))).await {
            Ok(_) | Err(ApiError { code: Some(404), .. }) => Ok(()),
            Err(error) => Err(error),
        }
    };
    let changes = changes(servers, loads, leaving).into_iter();
    let changes: Vec<_> =
        changes.map(|(pod, cost)| (pod.namespace.clone(), pod.name.clone(), cost)).collect();
    stream::iter(changes).map(send).buffer_unordered(AT_ONCE).try_collect().await
}

/// A pod is as busy as its highest share of any target. One with a value missing may be the busiest.
fn changes<'a>(servers: &'a [Member], loads: &[SignalLoad], leaving: usize) -> Vec<(&'a Pod, Option<i32>)> {
    let busy = |index: usize| {
        let share = |load: &SignalLoad| match load.pods.get(index)? {
            Evidence::Counted(sample) => Some(sample.value / load.target),
            _ => Some(f64::INFINITY),
        };
        loads.iter().filter_map(share).reduce(f64::max)
    };
    let mut pods: Vec<_> =
        servers.iter().enumerate().filter_map(|(index, member)| Some((busy(index)?, &*member.pod))).collect();
    pods.retain(|(_, pod)| pod.deletion_cost.is_none_or(|cost| OURS.contains(&cost)));
    pods.sort_by(|a, b| a.0.total_cmp(&b.0));
    let costs = pods
        .into_iter()
        .zip(OURS)
        .enumerate()
        .map(|(rank, ((busy, pod), cost))| (pod, (rank < leaving && busy.is_finite()).then_some(cost)));
    costs.filter(|(pod, cost)| pod.deletion_cost != *cost).collect()
}
