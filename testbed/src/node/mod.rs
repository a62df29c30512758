//! The stand-in node: gives each pod a loopback address, marks it Ready after its start-up delay, and
//! answers at its ports.

mod container;
mod engine;
mod launched;
mod load;
mod world;

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{ContainerPort, Pod};
use kube::api::{Api, DeleteParams, Patch, PatchParams};
use kube::runtime::watcher::{self, Event};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

pub use self::container::run_engine;
pub use self::launched::Launcher;
pub use self::load::{Fault, Load};
pub(crate) use self::world::lock;
pub use self::world::{Counts, LOAD_ANNOTATION, PodId, Renderer, World};
use crate::Options;
use crate::serve::serve;

const RETRY: Duration = Duration::from_millis(300);
/// A deleted pod goes on answering, with no load, as a real one does while it drains.
const DRAIN: Duration = Duration::from_secs(2);

pub(crate) struct Node {
    world: Arc<World>,
    options: Options,
    tls: TlsAcceptor,
    /// Holding this claims `127.<network>.0.0/16` among the clusters on this machine.
    claim: (u8, std::net::TcpListener),
    addresses: Mutex<HashMap<IpAddr, Arc<PodId>>>,
    /// Keeps a large fleet from flooding the API server.
    writes: Semaphore,
}

impl Node {
    pub fn new(world: Arc<World>, options: Options, tls: TlsAcceptor) -> Result<Arc<Self>> {
        let claim = (100..=250).find_map(|network| {
            Some((network, std::net::TcpListener::bind((Ipv4Addr::new(127, network, 0, 1), 9999)).ok()?))
        });
        Ok(Arc::new(Self {
            world,
            options,
            tls,
            claim: claim.context("no free loopback range")?,
            addresses: Mutex::default(),
            writes: Semaphore::new(16),
        }))
    }

    pub fn network(&self) -> u8 {
        self.claim.0
    }

    pub async fn run(self: Arc<Self>, client: kube::Client) {
        let shared = async {
            if let Some(port) = self.options.shared_port {
                self.clone().listen(shared_listener(port).expect("the shared port"), false).await;
            }
        };
        tokio::join!(self.world.follow_loads(Api::all(client.clone())), self.follow_pods(client), shared);
    }

    async fn follow_pods(self: &Arc<Self>, client: kube::Client) {
        let mut events =
            watcher::watcher(Api::<Pod>::all(client.clone()), watcher::Config::default()).boxed();
        // Dropping a pod's sender stops the pod.
        let mut running: HashMap<String, (PodId, oneshot::Sender<()>)> = HashMap::new();
        let (mut tasks, mut listed, mut hosts) = (JoinSet::new(), HashSet::new(), (2..u16::MAX).cycle());
        while let Some(event) = events.next().await {
            while tasks.try_join_next().is_some() {}
            match event {
                Ok(Event::Apply(pod) | Event::InitApply(pod))
                    if self.options.scheduler && !is_bound(&pod) => {}
                Ok(Event::Apply(pod) | Event::InitApply(pod))
                    if pod.metadata.deletion_timestamp.is_none() =>
                {
                    let (uid, id) = (pod.metadata.uid.clone().unwrap_or_default(), PodId::of(&pod));
                    listed.insert(uid.clone());
                    if running.contains_key(&uid) {
                        continue;
                    }
                    let load = self.world.load(&id.namespace, &id.app).unwrap_or_default();
                    let siblings = || {
                        running
                            .values()
                            .filter(|(other, _)| (&other.namespace, &other.app) == (&id.namespace, &id.app))
                            .count()
                    };
                    let [high, low] = hosts.next().unwrap_or_default().to_be_bytes();
                    let address = load
                        .capacity
                        .is_none_or(|capacity| siblings() < capacity)
                        .then_some(Ipv4Addr::new(127, self.network(), high, low));
                    let (stop, stopped) = oneshot::channel();
                    tasks.spawn(self.clone().run_pod(
                        client.clone(),
                        pod,
                        address,
                        load.startup_seconds,
                        stopped,
                    ));
                    running.insert(uid, (id, stop));
                }
                Ok(Event::Apply(pod) | Event::InitApply(pod) | Event::Delete(pod)) => {
                    running.remove(pod.metadata.uid.as_deref().unwrap_or_default());
                    if is_bound(&pod) && pod.metadata.deletion_grace_period_seconds > Some(0) {
                        tasks.spawn(remove_after_grace(client.clone(), pod));
                    }
                }
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitDone) => running.retain(|uid, _| listed.contains(uid)),
                Err(_) => tokio::time::sleep(RETRY).await,
            }
        }
    }

    /// A pod without an address is one that found no node.
    async fn run_pod(
        self: Arc<Self>,
        client: kube::Client,
        pod: Pod,
        address: Option<Ipv4Addr>,
        startup: f64,
        stopped: oneshot::Receiver<()>,
    ) {
        let id = Arc::new(PodId::of(&pod));
        let pods = Api::<Pod>::namespaced(client, &id.namespace);
        let Some(address) = address else {
            let message = "0/1 nodes are available: 1 Insufficient nvidia.com/gpu.";
            let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message});
            return self.report(&pods, &id.name, json!({"conditions": [condition]})).await;
        };
        let shown = if self.options.behind_proxy { crate::egress::disguise(address) } else { address };
        let now = || format!("{:.0}", jiff::Timestamp::now());
        let started = now();
        let status = |ready: &str| {
            json!({"phase": "Running", "podIP": shown, "podIPs": [{"ip": shown}], "startTime": started,
                "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": now()}]})
        };
        let spec = pod.spec.unwrap_or_default();
        if let Some(launch) = self.world.launcher(&id) {
            let process = launch(address).expect("the pod's program");
            let is_probed = spec.containers.iter().any(|container| container.readiness_probe.is_some());
            let life = async {
                self.report(&pods, &id.name, status(if is_probed { "False" } else { "True" })).await;
                launched::until_healthy(address).await;
                self.world.route(&id, address, true);
                if is_probed {
                    self.report(&pods, &id.name, status("True")).await;
                }
                std::future::pending::<()>().await;
            };
            tokio::select! { () = life => {}, _ = stopped => {} }
            self.world.route(&id, address, false);
            let grace = spec.termination_grace_period_seconds.unwrap_or_default().unsigned_abs();
            let hooks = spec
                .containers
                .iter()
                .filter_map(|one| one.lifecycle.as_ref()?.pre_stop.as_ref()?.sleep.as_ref());
            let pre_stop = hooks.map(|sleep| sleep.seconds.unsigned_abs()).max().unwrap_or(0).min(grace);
            tokio::time::sleep(Duration::from_secs(pre_stop)).await;
            return launched::stop(process, Duration::from_secs(grace - pre_stop)).await;
        }

        lock(&self.addresses).insert(address.into(), id.clone());
        let mut listeners = JoinSet::new();
        let ports = match self.world.load(&id.namespace, &id.app).and_then(|load| load.endpoint.clone()) {
            Some((port, _)) => {
                vec![ContainerPort { container_port: port.into(), ..ContainerPort::default() }]
            }
            None => spec.containers.into_iter().flat_map(|container| container.ports).flatten().collect(),
        };
        for port in ports.into_iter().filter(|_| self.options.shared_port.is_none()) {
            match TcpListener::bind((address, port.container_port as u16)).await {
                Ok(listener) => drop(
                    listeners.spawn(self.clone().listen(listener, port.name.as_deref() == Some("https"))),
                ),
                Err(error) => {
                    eprintln!("pod {} cannot listen on {address}:{}: {error}", id.name, port.container_port)
                }
            }
        }

        let life = async {
            if startup > 0.0 {
                self.report(&pods, &id.name, status("False")).await;
                tokio::time::sleep(Duration::from_secs_f64(startup)).await;
            }
            // It takes its share before it is seen to be ready, so that no round counts load twice.
            self.world.set_serving(&id, true);
            self.report(&pods, &id.name, status("True")).await;
            std::future::pending::<()>().await;
        };
        tokio::select! { () = life => {}, _ = stopped => {} }
        self.world.set_serving(&id, false);
        tokio::time::sleep(DRAIN).await;
        lock(&self.addresses).remove(&address.into());
    }

    async fn listen(self: Arc<Self>, listener: TcpListener, tls: bool) {
        serve(listener, tls.then(|| self.tls.clone()), move |address, request| {
            let (world, pod) = (self.world.clone(), lock(&self.addresses).get(&address).cloned());
            async move { engine::answer(world, pod?, request).await }
        })
        .await;
    }

    async fn report(&self, pods: &Api<Pod>, name: &str, status: Value) {
        let _turn = self.writes.acquire().await;
        while let Err(error) =
            pods.patch_status(name, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await
        {
            if matches!(error, kube::Error::Api(status) if status.is_not_found()) {
                return;
            }
            tokio::time::sleep(RETRY).await;
        }
    }
}

/// Every address, but only on the loopback device.
fn shared_listener(port: u16) -> std::io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.bind_device(Some(b"lo"))?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::UNSPECIFIED, port).into())?;
    socket.listen(4096)
}

fn is_bound(pod: &Pod) -> bool {
    pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some())
}

/// A pod that has a node stays until its kubelet says that it has stopped.
async fn remove_after_grace(client: kube::Client, pod: Pod) {
    let (id, grace) = (PodId::of(&pod), pod.metadata.deletion_grace_period_seconds.unwrap_or_default());
    tokio::time::sleep(Duration::from_secs(grace.unsigned_abs())).await;
    let preconditions = Some(kube::api::Preconditions { uid: pod.metadata.uid, resource_version: None });
    let at_once = DeleteParams { preconditions, ..DeleteParams::default().grace_period(0) };
    // It fails only where the pod has gone already.
    let _ = Api::<Pod>::namespaced(client, &id.namespace).delete(&id.name, &at_once).await;
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}
