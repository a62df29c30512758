//! Follows which of the upstream Service's pods are ready.
//!
//! The Service's own address will not do. While no pod is ready, kube-proxy sends connections to those that are
//! terminating, and it goes on doing so for a moment after a new pod has become ready. vLLM accepts such a request and
//! answers 200 with `finish_reason: abort`, just as for one that it had begun, so the request cannot be sent again.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use kube::runtime::watcher::{Config, Event};
use kube::runtime::{WatchStreamExt, reflector, watcher};
use tokio::time::{Instant, sleep, timeout};

use super::origin::ServicePort;
use crate::cluster::{Api, ApiError};

/// A watch that has gone quiet is noticed 5 s after this.
const WATCH_SECONDS: u32 = 25;
/// `kube`'s watcher waits in silence for an API server that never answers. A fresh list finds that out.
const LIST_AGAIN: Duration = Duration::from_secs(60);
const LIST_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(3);

/// The addresses of the ready pods, or why they are not known.
pub type ReadyPods = Result<BTreeSet<SocketAddr>, String>;

/// Calls `publish` whenever the answer may have changed.
pub async fn follow(api: Api, service: ServicePort, mut publish: impl FnMut(ReadyPods)) -> Infallible {
    loop {
        let began = Instant::now();
        let Ok(Err(error)) = timeout(LIST_AGAIN, watch(&api, &service, &mut publish)).await else { continue };
        // Watches that have run for a while end for routine reasons, and the known pods serve until the next list.
        let is_routine = began.elapsed() > 2 * LIST_TIMEOUT;
        if !is_routine {
            publish(Err(error.to_string()));
            sleep(RETRY).await;
        }
    }
}

/// `kube`'s watcher does not say when it has recovered from an error, so each error ends it.
async fn watch(api: &Api, wanted: &ServicePort, publish: &mut impl FnMut(ReadyPods)) -> Result<Infallible> {
    let namespace = Some(wanted.namespace.as_deref().unwrap_or(api.client.default_namespace()));
    let config = || Config::default().timeout(WATCH_SECONDS);
    let ((services, service_writer), (slices, slice_writer)) = (reflector::store(), reflector::store());
    let by_name = config().fields(&format!("metadata.name={}", wanted.name));
    let by_label = config().labels(&format!("kubernetes.io/service-name={}", wanted.name));
    let events = stream::select(
        watcher(api.of::<Service>(namespace), by_name).reflect(service_writer).map_ok(ends_a_list),
        watcher(api.of::<EndpointSlice>(namespace), by_label).reflect(slice_writer).map_ok(ends_a_list),
    );
    let mut events = pin!(events.map_err(explain));

    let lists =
        events.by_ref().try_filter(|is_end| std::future::ready(*is_end)).take(2).try_collect::<Vec<_>>();
    timeout(LIST_TIMEOUT, lists).await.context("the API server does not answer")??;
    loop {
        let (service, slices) = (services.state().pop(), slices.state());
        let slices: Vec<_> = slices.iter().map(AsRef::as_ref).collect();
        publish(ready_pods(service.as_deref(), &slices, wanted.port).map_err(|why| why.to_string()));
        events.try_next().await?.context("the watch has ended")?;
    }
}

fn ends_a_list<K>(event: Event<K>) -> bool {
    matches!(event, Event::InitDone)
}

fn explain(error: watcher::Error) -> anyhow::Error {
    let error = match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => ApiError::from(error),
        watcher::Error::WatchError(status) => ApiError::from(&*status),
        other => return other.into(),
    };
    error.trouble("ApiUnavailable", "list and watch the Service and its EndpointSlices").into()
}

fn ready_pods(
    service: Option<&Service>,
    slices: &[&EndpointSlice],
    port: u16,
) -> Result<BTreeSet<SocketAddr>> {
    let spec = service.and_then(|service| service.spec.as_ref()).context("there is no such Service")?;
    // A Service with a selector keeps an empty slice while it has no pod.
    ensure!(
        !slices.is_empty() && spec.type_.as_deref() != Some("ExternalName"),
        "the Service has no EndpointSlices"
    );
    let is_tcp = |protocol: &Option<String>| protocol.as_deref().is_none_or(|protocol| protocol == "TCP");
    let listed = spec.ports.iter().flatten().find(|one| one.port == i32::from(port) && is_tcp(&one.protocol));
    let port_name = match listed {
        // The name of a headless Service resolves to its pods, so the URL already gives their port.
        _ if spec.cluster_ip.as_deref() == Some("None") => None,
        Some(listed) => Some(listed.name.as_deref().unwrap_or_default()),
        None => bail!("the Service has no port {port}"),
    };
    let pod_port = |slice: &EndpointSlice| {
        let Some(name) = port_name else { return Some(port) };
        let named = slice.ports.iter().flatten().find(|one| one.name.as_deref().unwrap_or_default() == name);
        named?.port?.try_into().ok()
    };
    let mut pods = BTreeSet::new();
    for (slice, port) in slices.iter().filter_map(|slice| Some((slice, pod_port(slice)?))) {
        let ready = slice.endpoints.iter().filter(|endpoint| is_ready(endpoint));
        pods.extend(
            ready.filter_map(|one| Some(SocketAddr::new(one.addresses.first()?.parse().ok()?, port))),
        );
    }
    // A pod of a dual-stack Service has an address in each family.
    let prefers_v6 = spec.ip_families.iter().flatten().next().is_some_and(|family| family == "IPv6");
    if pods.iter().any(|pod| pod.is_ipv6() == prefers_v6) {
        pods.retain(|pod| pod.is_ipv6() == prefers_v6);
    }
    Ok(pods)
}

/// Under `publishNotReadyAddresses`, a pod that is loading or terminating is marked as ready too.
fn is_ready(endpoint: &Endpoint) -> bool {
    let conditions = endpoint.conditions.as_ref();
    conditions.is_none_or(|is| ![is.ready, is.serving].contains(&Some(false)) && is.terminating != Some(true))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn slice(ports: Value, endpoints: &[(&str, Value)]) -> EndpointSlice {
        let endpoints: Vec<_> =
            endpoints.iter().map(|(address, is)| json!({"addresses": [address], "conditions": is})).collect();
        let slice = json!({"metadata": {}, "addressType": "IPv4", "ports": ports, "endpoints": endpoints});
        serde_json::from_value(slice).unwrap()
    }

    fn pods(spec: Value, slices: &[&EndpointSlice], port: u16) -> String {
        let service = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        ready_pods(Some(&service), slices, port)
            .map_or_else(|why| why.to_string(), |pods| format!("{pods:?}"))
    }

    #[test]
    fn only_pods_that_are_ready_and_not_terminating_take_requests() {
        let endpoints = [
            ("10.0.0.1", json!({"ready": true, "serving": true, "terminating": false})),
            ("10.0.0.2", json!({"ready": false, "serving": true, "terminating": true})),
            ("10.0.0.3", json!({"ready": true, "serving": true, "terminating": true})),
            ("10.0.0.4", json!({"ready": false, "serving": false, "terminating": false})),
            ("10.0.0.5", json!({})),
            ("10.0.0.6", json!({"ready": true, "serving": false, "terminating": false})),
        ];
        let (spec, all) =
            (json!({"ports": [{"port": 80}]}), slice(json!([{"name": "", "port": 8000}]), &endpoints));
        assert_eq!(pods(spec.clone(), &[&all, &all], 80), "{10.0.0.1:8000, 10.0.0.5:8000}");
        assert_eq!(pods(spec, &[&slice(Value::Null, &[])], 80), "{}");
    }

    #[test]
    fn the_urls_port_and_the_services_family_choose_each_pods_address() {
        let target = |port: u16| json!([{"name": "metrics", "port": 9090}, {"name": "http", "port": port}]);
        let slices = [("10.0.0.1", 8000), ("10.0.0.2", 8001), ("fd00::1", 8000)]
            .map(|(address, port)| slice(target(port), &[(address, json!({}))]));
        let ports = json!([{"name": "metrics", "port": 90}, {"name": "quic", "port": 80, "protocol": "UDP"},
            {"name": "http", "port": 80}]);
        for (spec, port, expected) in [
            (json!({"ports": ports}), 80, "{10.0.0.1:8000, 10.0.0.2:8001}"),
            (json!({"ports": ports, "ipFamilies": ["IPv6", "IPv4"]}), 80, "{[fd00::1]:8000}"),
            (json!({"ports": ports, "clusterIP": "None"}), 80, "{10.0.0.1:80, 10.0.0.2:80}"),
            (json!({"ports": ports}), 8000, "the Service has no port 8000"),
            (json!({"ports": ports, "type": "ExternalName"}), 80, "the Service has no EndpointSlices"),
        ] {
            assert_eq!(pods(spec, &slices.each_ref(), port), expected);
        }
        assert_eq!(pods(json!({"ports": ports}), &[], 80), "the Service has no EndpointSlices");
    }
}
