//! The three metrics APIs, answered from the stand-in loads with no lag.
//!
//! A pod's share of its load is its CPU in cores, its memory in bytes and every custom metric. An
//! external metric is the total of the load that has its name, with `-` for `_`, in two items.

use std::sync::Arc;

use anyhow::Result;
use http::Uri;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::node::World;
use crate::serve::{reply, serve, with_header};
use crate::{Client, runtime};

const APIS: [(&str, &str); 3] = [
    ("metrics.k8s.io", "v1beta1"),
    ("custom.metrics.k8s.io", "v1beta2"),
    ("external.metrics.k8s.io", "v1beta1"),
];

pub fn start(client: &Client, world: Arc<World>, tls: TlsAcceptor, tasks: &mut JoinSet<()>) -> Result<()> {
    let listener = runtime().block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let port = listener.local_addr()?.port();
    tasks.spawn(serve(listener, Some(tls), move |_, request| {
        let answer = answer(&world, request.uri());
        let not_found = json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": 404, "reason": "NotFound", "message": "no such metric"});
        let answer = answer.map_or_else(|| reply(404, not_found.to_string()), |body| reply(200, body.to_string()));
        std::future::ready(Some(with_header(answer, "content-type", "application/json")))
    }));
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "metrics"}, "spec": {"type": "ExternalName", "externalName": "localhost"}});
    crate::wait_for("kube-system", std::time::Duration::from_secs(30), || {
        client.create("kube-system", &service).map(|_| true)
    })?;
    for (group, version) in APIS {
        let spec = json!({"group": group, "version": version, "insecureSkipTLSVerify": true, "groupPriorityMinimum": 100, "versionPriority": 100,
            "service": {"namespace": "kube-system", "name": "metrics", "port": port}});
        client.create("", &json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": format!("{version}.{group}")}, "spec": spec}))?;
    }
    crate::wait_for("the metrics APIs", std::time::Duration::from_secs(60), || {
        APIS.iter()
            .try_for_each(|(group, version)| client.get(&format!("/apis/{group}/{version}")).map(drop))
            .map(|()| true)
    })
}

fn answer(world: &World, uri: &Uri) -> Option<Value> {
    let url = reqwest::Url::parse(&format!("https://metrics{uri}")).ok()?;
    let path: Vec<_> = url.path_segments()?.collect();
    let ["apis", group, version, rest @ ..] = path.as_slice() else { return None };
    let api_version = format!("{group}/{version}");
    let now = format!("{:.0}", jiff::Timestamp::now());
    let milli = |value: f64| format!("{:.0}m", value * 1000.0);
    let shares = |namespace: &str| {
        let selector = url.query_pairs().find(|(key, _)| key == "labelSelector")?.1;
        Some(world.shares(namespace, selector.split(',').find_map(|term| term.strip_prefix("app="))?))
    };
    let (kind, items): (_, Vec<Value>) = match (*group, rest) {
        (_, []) => {
            let name = if *group == "custom.metrics.k8s.io" { "pods/load" } else { "pods" };
            let resource = json!({"name": name, "singularName": "", "namespaced": true, "kind": "MetricValueList", "verbs": ["get"]});
            return Some(
                json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": api_version, "resources": [resource]}),
            );
        }
        ("metrics.k8s.io", ["namespaces", namespace, "pods"]) => {
            let item = |(pod, share)| {
                json!({"metadata": {"name": pod}, "timestamp": now, "window": "15s",
                "containers": [{"name": "engine", "usage": {"cpu": milli(share), "memory": milli(share)}}]})
            };
            ("PodMetricsList", shares(namespace)?.into_iter().map(item).collect())
        }
        ("custom.metrics.k8s.io", ["namespaces", namespace, "pods", _, metric]) => {
            let item = |(pod, share)| {
                json!({"describedObject": {"kind": "Pod", "apiVersion": "v1", "namespace": namespace, "name": pod},
                "metric": {"name": metric}, "timestamp": now, "value": milli(share)})
            };
            ("MetricValueList", shares(namespace)?.into_iter().map(item).collect())
        }
        ("external.metrics.k8s.io", ["namespaces", namespace, metric]) => {
            let total = world.load(namespace, &metric.replace('_', "-"))?.total;
            (
                "ExternalMetricValueList",
                vec![json!({"metricName": metric, "timestamp": now, "value": milli(total / 2.0)}); 2],
            )
        }
        _ => return None,
    };
    Some(json!({"kind": kind, "apiVersion": api_version, "metadata": {}, "items": items}))
}
