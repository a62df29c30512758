//! `removeIdlestFirst`: tells the ReplicaSet controller which pods to remove.

use std::ops::Range;

use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde_json::json;

use super::Shared;
use crate::cluster::{ApiError, DELETION_COST, Pod, encode};
use crate::sources::Observation;

/// The costs that this controller writes. A pod with any other cost is someone else's to rank.
const OURS: Range<i32> = -1_000_000..-900_000;
const AT_ONCE: usize = 8;

/// Marks the `leaving` idlest pods, and clears marks left on the others by an earlier shrink.
pub async fn mark(shared: &Shared, observations: &[Observation], leaving: usize) -> Result<(), ApiError> {
    let patches = changes(observations, leaving).into_iter().map(|(pod, cost)| {
        let path = format!("/api/v1/namespaces/{}/pods/{}", encode(&pod.namespace), encode(&pod.name));
        (path, json!({"metadata": {"annotations": {DELETION_COST: cost.map(|cost| cost.to_string())}}}))
    });
    let send = |(path, patch): (String, serde_json::Value)| async move {
        match shared.gate.pass(shared.context.api.send(Method::PATCH, &path, &patch)).await {
            Ok(_) | Err(ApiError { code: Some(404), .. }) => Ok(()),
            Err(error) => Err(error),
        }
    };
    stream::iter(patches.collect::<Vec<_>>()).map(send).buffer_unordered(AT_ONCE).try_collect().await
}

/// A pod is as busy as its highest share of any target. One with a value missing may be the busiest.
fn changes(observations: &[Observation], leaving: usize) -> Vec<(&Pod, Option<i32>)> {
    let per_pod: Vec<_> =
        observations.iter().filter(|one| one.samples.iter().any(|sample| sample.pod().is_some())).collect();
    let busy = |index: usize| {
        let share = |one: &&Observation| {
            one.samples
                .get(index)
                .and_then(|sample| sample.value.as_ref().ok())
                .map_or(f64::INFINITY, |value| value / one.target)
        };
        per_pod.iter().map(share).fold(0.0, f64::max)
    };
    let samples = per_pod.first().into_iter().flat_map(|one| one.samples.iter().enumerate());
    let mut pods: Vec<_> =
        samples.filter_map(|(index, sample)| Some((busy(index), &**sample.pod()?))).collect();
    pods.retain(|(_, pod)| pod.deletion_cost.is_none_or(|cost| OURS.contains(&cost)));
    pods.sort_by(|a, b| a.0.total_cmp(&b.0));
    let costs = pods
        .into_iter()
        .zip(OURS)
        .enumerate()
        .map(|(rank, ((busy, pod), cost))| (pod, (rank < leaving && busy.is_finite()).then_some(cost)));
    costs.filter(|(pod, cost)| pod.deletion_cost != *cost).collect()
}
