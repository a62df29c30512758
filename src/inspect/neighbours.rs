//! Finds what else in the cluster would act on a manifest or its target: Services, budgets and AIBrix's webhooks.

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::Service;
use kube::api::ApiResource;
use serde_json::Value;

use super::list::documents;
use crate::api::Findings;
use crate::api::budget::GpuBudget;
use crate::cluster::Api;
use crate::text::clip;

const WEBHOOKS: [&str; 2] = ["mpodautoscaler-v1alpha1.kb.io", "vpodautoscaler-v1alpha1.kb.io"];
/// What AIBrix's webhooks know of a spec, a source and a schedule.
const AIBRIX_FIELDS: [&str; 22] = [
    "scaleTargetRef",
    "subTargetSelector",
    "minReplicas",
    "maxReplicas",
    "schedules",
    "metricsSources",
    "observeWindowSeconds",
    "panicWindowSeconds",
    "scalingStrategy",
    "predictive",
    "metricSourceType",
    "protocolType",
    "endpoint",
    "path",
    "port",
    "targetMetric",
    "targetValue",
    "name",
    "timezone",
    "daysOfWeek",
    "startTime",
    "endTime",
];

/// What the caller may not list is left unchecked, here and below.
pub async fn services_in(api: &Api, namespace: &str) -> Vec<Value> {
    documents(api, &ApiResource::erase::<Service>(&()), Some(namespace)).await.unwrap_or_default()
}

pub async fn budgets(api: &Api) -> Vec<Value> {
    documents(api, &ApiResource::erase::<GpuBudget>(&()), None).await.unwrap_or_default()
}

/// Each of AIBrix's webhooks on PodAutoscalers, with where it is configured.
pub async fn aibrix_webhooks(api: &Api) -> Vec<String> {
    let mut found = Vec::new();
    for kind in [
        ApiResource::erase::<MutatingWebhookConfiguration>(&()),
        ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
    ] {
        for configuration in documents(api, &kind, None).await.unwrap_or_default() {
            let names = configuration["webhooks"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|hook| hook["name"].as_str());
            let holder = configuration["metadata"]["name"].as_str().unwrap_or_default();
            found.extend(
                names
                    .filter(|name| WEBHOOKS.contains(name))
                    .map(|name| format!("{name} from {} {holder}", kind.kind)),
            );
        }
    }
    found
}

pub fn note_webhooks(webhooks: &[String], spec: &Value, findings: &mut Findings) {
    if webhooks.is_empty() {
        return;
    }
    let entries =
        ["metricsSources", "schedules"].into_iter().filter_map(|key| spec[key].as_array()).flatten();
    let mut fields =
        [spec].into_iter().chain(entries).filter_map(Value::as_object).flat_map(|fields| fields.keys());
    let fix = format!("once its autoscaler is off, remove {}", webhooks.join(" and "));
    match fields.find(|field| !AIBRIX_FIELDS.contains(&field.as_str())) {
        Some(field) => findings
            .error("spec", format!("AIBrix's webhooks would strip or refuse {}; {fix}", clip(field, 60))),
        None => {
            findings.warn("spec", format!("AIBrix's webhooks strip or refuse what it does not know; {fix}"))
        }
    }
}
