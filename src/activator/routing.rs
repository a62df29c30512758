//! Chooses between the upstream's own address and its Service's pods, and says so in the log.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::endpoints::{self, ReadyPods};
use super::proxy::Proxy;
use crate::cluster::Connection;
use crate::text::count;

/// How long the first clients wait for the Service's pods to be listed.
const FIRST_LIST: Duration = Duration::from_secs(5);

/// Sends requests straight to the ready pods from now on, if the upstream is a Service and they can be watched.
pub async fn follow_pods(proxy: &Proxy, cluster: &Connection) -> Result<()> {
    let (upstream, address) = (proxy.upstream.clone(), proxy.options.upstream.address.clone());
    let (listed, mut last) = (Arc::new(Notify::new()), None);
    let first_list = listed.clone();
    let mut publish = move |pods: ReadyPods| {
        if last.as_ref() == Some(&pods) {
            return;
        }
        upstream.route_to(&pods);
        match &pods {
            Ok(pods) => tracing::info!("the Service has {}", count(pods.len() as u64, "ready pod")),
            Err(why) => tracing::warn!(
                "the upstream's pods are not known: {why}. Requests go to {address}, which may pass them to a pod that is terminating"
            ),
        }
        last = Some(pods);
        listed.notify_one();
    };
    // Outside a pod, the user's kubeconfig may have nothing to do with the upstream.
    if !cluster.is_named() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
        tracing::info!(
            "running outside Kubernetes, so requests are held only while the upstream takes no connection"
        );
        return Ok(());
    }
    match (proxy.options.upstream.service.clone(), cluster.connect().await) {
        (_, Err(error)) if cluster.is_named() => return Err(error),
        (None, _) => publish(Err("--upstream is no Service's name, such as chat.prod.svc".into())),
        (_, Err(_)) => publish(Err("this pod has no service account token; mount one".into())),
        (Some(service), Ok(api)) => drop(tokio::spawn(endpoints::follow(api, service, publish))),
    }
    let _ = timeout(FIRST_LIST, first_list.notified()).await;
    Ok(())
}
