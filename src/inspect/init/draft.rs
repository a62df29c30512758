//! A model's PodAutoscaler, as a document.

use std::time::Duration;

use kube::Resource;
use serde_json::{Value, json};

use super::models::{Model, Pool};
use crate::api::{PodAutoscaler, SHADOW};
use crate::inspect::objects::Object;
use crate::text::duration;

const PERCENTILE: u32 = 99;
/// A workload may grow to twice its present size, and to at least this.
const LEAST_MAXIMUM: u64 = 4;

/// What the user asks of every autoscaler.
pub struct Wishes {
    pub time_to_first_token: Duration,
    pub is_shadow: bool,
}

pub fn draft(Model { main, prefill }: &Model, name: &str, wishes: &Wishes) -> Value {
    let mut metadata = json!({"name": name});
    if !main.target.namespace.is_empty() {
        metadata["namespace"] = json!(main.target.namespace);
    }
    if wishes.is_shadow {
        metadata["annotations"] = json!({SHADOW[0]: "true"});
    }
    let (mut spec, thresholds) = (target_and_bounds(main), main.server.engine.thresholds);
    if thresholds.is_empty() {
        let objective =
            json!({"timeToFirstToken": duration(wishes.time_to_first_token), "percentile": PERCENTILE});
        (spec["scalingStrategy"], spec["objective"]) = (json!("SLO"), with_endpoint(objective, main));
    } else {
        let source = |(metric, target): &(&str, &str)| {
            with_endpoint(
                json!({"metricSourceType": "pod", "targetMetric": metric, "targetValue": target}),
                main,
            )
        };
        (spec["scalingStrategy"], spec["metricsSources"]) =
            (json!("HPA"), thresholds.iter().map(source).collect());
    }
    if let Some(prefill) = prefill {
        spec["prefill"] = target_and_bounds(prefill);
        if prefill.server.port != main.server.port {
            spec["prefill"]["port"] = json!(prefill.server.port.to_string());
        }
    }
    json!({"apiVersion": PodAutoscaler::api_version(&()), "kind": PodAutoscaler::kind(&()), "metadata": metadata, "spec": spec})
}

/// Whether a resource's `scaleTargetRef` is the `target`.
pub fn refers_to(spec: &Value, target: Object) -> bool {
    spec["scaleTargetRef"]["kind"] == target.kind && spec["scaleTargetRef"]["name"] == target.name
}

/// Bounds that someone has already chosen for the target are kept. KServe's own HPA has none, with 1 for both.
fn target_and_bounds(pool @ Pool { target, .. }: &Pool) -> Value {
    let ours = target
        .all_beside("autoscaling.aibrix.ai", "PodAutoscaler")
        .flat_map(|one| [one.spec(), &one.spec()["prefill"]]);
    let specs = ours.chain(target.all_beside("autoscaling", "HorizontalPodAutoscaler").map(Object::spec));
    let bounds = |spec: &Value| {
        Some((spec["minReplicas"].as_u64().unwrap_or(1).max(1), spec["maxReplicas"].as_u64()?))
    };
    let chosen =
        specs.filter(|spec| refers_to(spec, *target)).filter_map(bounds).find(|(min, max)| min < max);
    let (min, max) = chosen.unwrap_or((1, pool.replicas().saturating_mul(2).max(LEAST_MAXIMUM)));
    let reference =
        json!({"apiVersion": target.document["apiVersion"], "kind": target.kind, "name": target.name});
    json!({"scaleTargetRef": reference, "minReplicas": min, "maxReplicas": max})
}

fn with_endpoint(mut fields: Value, Pool { server, .. }: &Pool) -> Value {
    fields["port"] = json!(server.port.to_string());
    if server.path != "/metrics" {
        fields["path"] = json!(server.path);
    }
    if server.is_https {
        fields["protocolType"] = json!("https");
    }
    fields
}
