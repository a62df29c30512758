//! AIBrix's RayClusterFleet. A replica is a Ray cluster, whose head serves.

use serde_json::Value;

use super::generic;
use super::interface::TargetKind;
use crate::cluster::devices::{Devices, count_or, list};

pub const KIND: TargetKind = TargetKind {
    matches: |target| target.kind == "RayClusterFleet",
    serves: |pod| pod.label("ray.io/node-type") == Some("head"),
    devices,
    ..generic::KIND
};

fn devices(spec: &Value) -> Option<Devices> {
    let cluster = &spec["template"]["spec"];
    let head = cluster.get("headGroupSpec").filter(|head| head.is_object())?;
    let add = |sum: Devices, workers: &Value| {
        let pods = count_or(&workers["replicas"], 0).saturating_mul(count_or(&workers["numOfHosts"], 1));
        sum.plus(&Devices::of_template(&workers["template"]), pods)
    };
    Some(list(&cluster["workerGroupSpecs"]).iter().fold(Devices::of_template(&head["template"]), add))
}
