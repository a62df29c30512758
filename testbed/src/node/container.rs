//! The stand-in engine as a pod's own process, for clusters with real nodes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::runtime::{WatchStreamExt, watcher};

use super::{PodId, World, engine, is_ready};
use crate::serve::{reply, serve};

/// Serves as `pod`. `/health` passes once the load's start-up delay has.
pub async fn run_engine(client: kube::Client, pod: PodId, address: SocketAddr) -> Result<()> {
    let (world, started) = (Arc::new(World::default()), Instant::now());
    let loads = world.follow_loads(Api::namespaced(client.clone(), &pod.namespace));
    let mut events = watcher(Api::<Pod>::namespaced(client, &pod.namespace), watcher::Config::default())
        .default_backoff()
        .boxed();
    let siblings = async {
        while let Some(event) = events.next().await {
            match event {
                Ok(watcher::Event::Apply(pod) | watcher::Event::InitApply(pod)) => {
                    world.set_serving(&PodId::of(&pod), is_ready(&pod))
                }
                Ok(watcher::Event::Delete(pod)) => world.set_serving(&PodId::of(&pod), false),
                _ => {}
            }
        }
    };
    let (serving, own, delay) = (world.clone(), Arc::new(pod.clone()), Arc::new(std::sync::OnceLock::new()));
    let server = serve(tokio::net::TcpListener::bind(address).await?, None, move |_, request| {
        if request.uri().path() != "/health" {
            return engine::answer(serving.clone(), own.clone(), request).left_future();
        }
        // The delay in force when the pod started: a later one is for later pods.
        let delay =
            serving.load(&own.namespace, &own.app).map(|load| *delay.get_or_init(|| load.startup_seconds));
        let ready = delay.is_some_and(|delay| started.elapsed().as_secs_f64() >= delay);
        std::future::ready(Some(reply(if ready { 200 } else { 503 }, ""))).right_future()
    });
    tokio::join!(loads, siblings, server);
    Ok(())
}
