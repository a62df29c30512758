//! A model's PodAutoscaler, as a document.

use std::time::Duration;

use kube::Resource;
use serde_json::{Value, json};

use super::models::{Model, Pool};
use crate::api::{PodAutoscaler, SHADOW, boolean};
use crate::inspect::objects::Object;
use crate::text::duration;

const USUAL_FIRST_TOKEN: &str = "2s";
const PERCENTILE: u32 = 99;
/// A workload may grow to twice its present size, and to at least this.
const LEAST_MAXIMUM: u64 = 4;

/// What the user asks of every autoscaler.
pub struct InitOptions {
    /// Nothing keeps that of an earlier autoscaler, or else takes the usual one.
    pub time_to_first_token: Option<Duration>,
    pub is_shadow: bool,
}

impl InitOptions {
    /// The command that writes the same manifest for one `target`.
    pub fn command_for(&self, target: Object) -> String {
        let namespace =
            if target.namespace.is_empty() { String::new() } else { format!(" -n {}", target.namespace) };
        let shadow = if self.is_shadow { " --shadow" } else { "" };
        let limit =
            self.time_to_first_token.map(|limit| format!(" --ttft {}", duration(limit))).unwrap_or_default();
        format!("inferscale init {target}{namespace}{limit}{shadow}")
    }
}

pub fn is_shadow(autoscaler: Object) -> bool {
    autoscaler.annotation(SHADOW[0]).is_some_and(|text| boolean(text) == Ok(true))
}

/// `earlier` is the autoscaler that it would replace.
pub fn draft(
    Model { main, prefill }: &Model,
    name: &str,
    options: &InitOptions,
    earlier: Option<Object>,
) -> Value {
    let mut metadata = json!({"name": name});
    if !main.target.namespace.is_empty() {
        metadata["namespace"] = json!(main.target.namespace);
    }
    // An apply removes only the annotations that an apply has set.
    if options.is_shadow || earlier.is_some_and(is_shadow) {
        metadata["annotations"] = json!({SHADOW[0]: options.is_shadow.to_string()});
    }
    let (mut spec, thresholds) = (target_and_bounds(main), main.server.engine.thresholds);
    if thresholds.is_empty() {
        let kept = earlier.and_then(|earlier| earlier.spec()["objective"]["timeToFirstToken"].as_str());
        let limit =
            options.time_to_first_token.map_or(kept.unwrap_or(USUAL_FIRST_TOKEN).to_owned(), duration);
        let objective = json!({"timeToFirstToken": limit, "percentile": PERCENTILE});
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

/// The bounds and the price that someone has already chosen for the target are kept. KServe's own HPA has no bounds, with 1 for both.
fn target_and_bounds(pool @ Pool { target, .. }: &Pool) -> Value {
    let ours = target
        .all_beside("autoscaling.aibrix.ai", "PodAutoscaler")
        .flat_map(|one| [one.spec(), &one.spec()["prefill"]]);
    let specs = ours.chain(target.all_beside("autoscaling", "HorizontalPodAutoscaler").map(Object::spec));
    let specs: Vec<_> = specs.filter(|spec| refers_to(spec, *target)).collect();
    let bounds = |spec: &Value| {
        Some((spec["minReplicas"].as_u64().unwrap_or(1).max(1), spec["maxReplicas"].as_u64()?))
    };
    let chosen = specs.iter().copied().filter_map(bounds).find(|(min, max)| min <= max && *max > 1);
    let (min, max) = chosen.unwrap_or((1, pool.replicas().saturating_mul(2).max(LEAST_MAXIMUM)));
    let reference =
        json!({"apiVersion": target.document["apiVersion"], "kind": target.kind, "name": target.name});
    let mut fields = json!({"scaleTargetRef": reference, "minReplicas": min, "maxReplicas": max});
    if let Some(price) = specs.iter().find_map(|spec| spec.get("pricePerHour")) {
        fields["pricePerHour"] = price.clone();
    }
    fields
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
