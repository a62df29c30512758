//! A LeaderWorkerSet. A replica is a leader, which serves, and its workers.

use serde_json::Value;

use super::generic;
use super::interface::TargetKind;
use crate::api::TargetRef;
use crate::cluster::{Devices, Selector, devices::count_or};

const WORKER_INDEX: &str = "leaderworkerset.sigs.k8s.io/worker-index";

pub const KIND: TargetKind = TargetKind {
    matches: |target| target.kind == "LeaderWorkerSet",
    selector,
    serves: |pod| pod.label(WORKER_INDEX).is_none_or(|index| index == "0"),
    devices,
    ..generic::KIND
};

/// The published selector leaves out the workers, and a shortage of GPUs may hit only those.
fn selector(target: &TargetRef, published: Option<Selector>) -> Option<Selector> {
    let with_workers = published.and_then(|selector| selector.without(WORKER_INDEX));
    with_workers.or_else(|| Some(Selector::equal("leaderworkerset.sigs.k8s.io/name", &target.name)))
}

fn devices(spec: &Value) -> Option<Devices> {
    let group = spec.get("leaderWorkerTemplate").filter(|group| group.is_object())?;
    let worker = Devices::of_template(&group["workerTemplate"]);
    let leader = group.get("leaderTemplate").map_or(worker.clone(), Devices::of_template);
    Some(leader.plus(&worker, count_or(&group["size"], 1).saturating_sub(1)))
}
