//! Kubernetes' three metrics APIs. Each is asked once for a whole workload.
//!
//! `kube` has no types for them, and its dynamic calls cannot name a metric of `pods/*`.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::Value;

use super::{Failure, Reply};
use crate::api::{ResourceUnit, parse_quantity};
use crate::cluster::{Api, ApiError, Member, Selector, encode, once};
use crate::metrics::{Absence, Query};

/// A value for each pod that the API knows, by name.
pub type ByPod = HashMap<String, f64>;

#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub api: &'a Api,
    pub namespace: &'a str,
    pub timeout: Duration,
}

async fn items(caller: Caller<'_>, group: &str, path: String) -> Result<Vec<Value>, Failure> {
    let request = async {
        let request = http::Request::get(format!("/apis/{group}/{path}")).body(Vec::new());
        let request = request.map_err(|error| ApiError::unanswered(error.to_string()))?;
        once(caller.api.client.request::<Value>(request)).await
    };
    let reply = tokio::time::timeout(caller.timeout, request).await;
    match reply.map_err(|_| Failure::Timeout)?.map(|mut list| list.get_mut("items").map(Value::take)) {
        Ok(Some(Value::Array(items))) => Ok(items),
        Ok(_) => Ok(Vec::new()),
        Err(error) => Err(error
            .trouble("MetricsApiFailed", &format!("read {group} (is its adapter installed?)"))
            .into()),
    }
}

fn quantity(value: &Value) -> Option<f64> {
    value.as_str().map_or(value.as_f64(), parse_quantity)
}

fn label_selector(query: &Query) -> String {
    encode(
        &query.match_labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(","),
    )
    .to_string()
}

/// Cores or bytes in use.
pub async fn resource(caller: Caller<'_>, pods: &Selector, query: &Query) -> Result<ByPod, Failure> {
    let path = format!(
        "v1beta1/namespaces/{}/pods?labelSelector={}",
        encode(caller.namespace),
        encode(&pods.to_string())
    );
    let usage = |item: &Value| {
        let containers = item["containers"].as_array().filter(|containers| !containers.is_empty())?;
        let used = containers
            .iter()
            .map(|container| quantity(&container["usage"][&query.name]))
            .sum::<Option<f64>>()?;
        Some((item["metadata"]["name"].as_str()?.to_owned(), used))
    };
    Ok(items(caller, "metrics.k8s.io", path).await?.iter().filter_map(usage).collect())
}

/// Adapters serve one version or both; `version` remembers which answered.
pub async fn custom(
    caller: Caller<'_>,
    pods: &Selector,
    query: &Query,
    version: &mut Option<&'static str>,
) -> Result<ByPod, Failure> {
    let mut failure = Failure::NotReported;
    for tried in version.take().map_or(vec!["v1beta2", "v1beta1"], |known| vec![known]) {
        let (name, labels) = (encode(&query.name), label_selector(query));
        let path = format!(
            "{tried}/namespaces/{}/pods/*/{name}?labelSelector={}&metricLabelSelector={labels}",
            encode(caller.namespace),
            encode(&pods.to_string())
        );
        match items(caller, "custom.metrics.k8s.io", path).await {
            Ok(items) => {
                *version = Some(tried);
                let value = |item: &Value| {
                    Some((item["describedObject"]["name"].as_str()?.to_owned(), quantity(&item["value"])?))
                };
                return Ok(items.iter().filter_map(value).collect());
            }
            Err(Failure::Timeout) => return Err(Failure::Timeout),
            Err(other) => failure = other,
        }
    }
    Err(failure)
}

pub async fn external(caller: Caller<'_>, query: &Query) -> Result<f64, Failure> {
    let path = format!(
        "v1beta1/namespaces/{}/{}?labelSelector={}",
        encode(caller.namespace),
        encode(&query.name),
        label_selector(query)
    );
    let items = items(caller, "external.metrics.k8s.io", path).await?;
    let values = items.iter().map(|item| quantity(&item["value"]).unwrap_or(f64::NAN));
    Ok(Absence::check(query.aggregation.unwrap_or_default().of(values).ok_or(Failure::NotReported)?)?)
}

/// One member's share of a reply, in `unit` if the reply is of a resource.
pub fn reply(
    reply: &Result<ByPod, Failure>,
    at: Duration,
    member: &Member,
    query: &Query,
    unit: Option<ResourceUnit>,
) -> Reply {
    let value = || {
        // What a pod uses while it loads a model is no sign of traffic.
        if unit.is_some() && !member.pod.been_ready {
            return Err(Failure::NotReported);
        }
        let value =
            *reply.as_ref().map_err(Failure::clone)?.get(&member.pod.name).ok_or(Failure::NotReported)?;
        let request = if query.name == "cpu" { member.pod.cpu_request } else { member.pod.memory_request };
        Ok(Absence::check(match unit {
            None | Some(ResourceUnit::Bytes) => value,
            Some(ResourceUnit::Millicores) => value * 1000.0,
            Some(ResourceUnit::PercentOfRequests) => {
                100.0 * value
                    / request
                        .filter(|request| *request > 0.0)
                        .ok_or_else(|| Failure::NoRequest(query.name.clone()))?
            }
        })?)
    };
    Reply::new(Some(member), at, value())
}
