//! The loads, and the pods that share them. A pod's `app` label names its load.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use bytes::Bytes;
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::runtime::{WatchStreamExt, watcher};

use super::{Fault, Launcher, Load};

/// Names the load of a pod whose labels are not a test's to choose.
pub const LOAD_ANNOTATION: &str = "testbed/load";

/// A pod's namespace, `app` label and name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodId {
    pub namespace: String,
    pub app: String,
    pub name: String,
}

impl PodId {
    pub fn of(pod: &k8s_openapi::api::core::v1::Pod) -> Self {
        Self {
            namespace: pod.namespace().unwrap_or_default(),
            app: pod
                .annotations()
                .get(LOAD_ANNOTATION)
                .or(pod.labels().get("app"))
                .cloned()
                .unwrap_or_default(),
            name: pod.name_any(),
        }
    }
}

/// Writes a page from a pod's name and the number of ready pods, where a template will not do.
pub type Renderer = Arc<dyn Fn(&str, usize) -> String + Send + Sync>;

/// What a workload's pods have been asked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub pages: u64,
    pub completions: u64,
    /// The most completions that one pod had in flight.
    pub most_in_flight: u32,
}

#[derive(Default)]
pub struct World {
    workloads: Mutex<HashMap<(String, String), Workload>>,
    /// Served after every page, to give it a real page's size.
    pub padding: Mutex<Bytes>,
}

#[derive(Default)]
struct Workload {
    load: Option<Arc<Load>>,
    renderer: Option<Renderer>,
    launcher: Option<Launcher>,
    /// Of the launched pods that have loaded and are not being stopped.
    addresses: Vec<Ipv4Addr>,
    /// In the order in which they became ready.
    serving: Vec<Serving>,
    counts: Counts,
}

struct Serving {
    name: String,
    counter: f64,
    counted_at: Instant,
    in_flight: u32,
}

/// One pod's part in its workload, at one moment.
pub(super) struct Part {
    pub load: Arc<Load>,
    pub share: f64,
    pub counter: f64,
    pub fault: Option<Fault>,
    pub rendered: Option<String>,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl World {
    fn with<T>(&self, namespace: &str, app: &str, action: impl FnOnce(&mut Workload) -> T) -> T {
        action(lock(&self.workloads).entry((namespace.to_owned(), app.to_owned())).or_default())
    }

    /// Takes effect at once, where [`crate::Client::set_load`] goes through the API server.
    pub fn set_load(&self, namespace: &str, app: &str, load: Load) {
        self.with(namespace, app, |workload| workload.load = Some(Arc::new(load)));
    }

    pub fn set_renderer(&self, namespace: &str, app: &str, renderer: Renderer) {
        self.with(namespace, app, |workload| workload.renderer = Some(renderer));
    }

    /// The workload's pods are real programs from now on.
    pub fn set_launcher(&self, namespace: &str, app: &str, launcher: Launcher) {
        self.with(namespace, app, |workload| workload.launcher = Some(launcher));
    }

    pub(super) fn launcher(&self, pod: &PodId) -> Option<Launcher> {
        self.with(&pod.namespace, &pod.app, |workload| workload.launcher.clone())
    }

    /// Where a balancer would send requests for a workload of real programs.
    pub fn addresses(&self, namespace: &str, app: &str) -> Vec<Ipv4Addr> {
        self.with(namespace, app, |workload| workload.addresses.clone())
    }

    pub(super) fn route(&self, pod: &PodId, address: Ipv4Addr, serves: bool) {
        self.with(&pod.namespace, &pod.app, |workload| {
            workload.addresses.retain(|other| *other != address);
            workload.addresses.extend(serves.then_some(address));
        });
    }

    pub fn load(&self, namespace: &str, app: &str) -> Option<Arc<Load>> {
        self.with(namespace, app, |workload| workload.load.clone())
    }

    pub fn counts(&self, namespace: &str, app: &str) -> Counts {
        self.with(namespace, app, |workload| workload.counts)
    }

    /// Pages served, by all pods.
    pub fn pages(&self) -> u64 {
        lock(&self.workloads).values().map(|workload| workload.counts.pages).sum()
    }

    /// The ready pods of a namespace.
    pub fn serving(&self, namespace: &str) -> usize {
        lock(&self.workloads)
            .iter()
            .filter(|(key, _)| key.0 == namespace)
            .map(|(_, workload)| workload.serving.len())
            .sum()
    }

    /// Each ready pod's name and share, in the order in which they became ready.
    pub fn shares(&self, namespace: &str, app: &str) -> Vec<(String, f64)> {
        self.with(namespace, app, |workload| {
            workload.serving.iter().map(|pod| (pod.name.clone(), workload.share())).collect()
        })
    }

    pub(super) fn set_serving(&self, pod: &PodId, serving: bool) {
        self.with(&pod.namespace, &pod.app, |workload| {
            if !serving {
                workload.serving.retain(|other| other.name != pod.name);
            } else if workload.serving.iter().all(|other| other.name != pod.name) {
                workload.serving.push(Serving {
                    name: pod.name.clone(),
                    counter: 0.0,
                    counted_at: Instant::now(),
                    in_flight: 0,
                });
            }
        });
    }

    /// A pod that is not serving reports no load, as one that drains does.
    pub(super) fn part(&self, pod: &PodId, is_page: bool) -> Part {
        self.with(&pod.namespace, &pod.app, |workload| {
            let load = workload.load.clone().unwrap_or_default();
            workload.counts.pages += u64::from(is_page);
            let rendered = workload
                .renderer
                .as_ref()
                .filter(|_| is_page)
                .map(|render| render(&pod.name, workload.serving.len()));
            let share = workload.share();
            let Some((rank, own)) =
                workload.serving.iter_mut().enumerate().find(|(_, other)| other.name == pod.name)
            else {
                return Part { share: 0.0, counter: 0.0, fault: load.fault.clone(), rendered, load };
            };
            own.counter +=
                share * std::mem::replace(&mut own.counted_at, Instant::now()).elapsed().as_secs_f64();
            Part {
                share,
                counter: own.counter,
                fault: load.faults.get(rank).or(load.fault.as_ref()).cloned(),
                rendered,
                load,
            }
        })
    }

    pub(super) fn count_completion(&self, pod: &PodId, begins: bool) {
        self.with(&pod.namespace, &pod.app, |workload| {
            if let Some(own) = workload.serving.iter_mut().find(|other| other.name == pod.name) {
                own.in_flight = if begins { own.in_flight + 1 } else { own.in_flight.saturating_sub(1) };
                workload.counts.most_in_flight = workload.counts.most_in_flight.max(own.in_flight);
                workload.counts.completions += u64::from(begins);
            }
        });
    }

    /// Takes loads from ConfigMaps that have a `load` key.
    pub(super) async fn follow_loads(&self, maps: kube::Api<ConfigMap>) {
        let mut maps = watcher(maps, watcher::Config::default()).applied_objects().boxed();
        while let Some(map) = maps.next().await {
            let Ok(map) = map else {
                tokio::time::sleep(super::RETRY).await;
                continue;
            };
            match map.data.as_ref().and_then(|data| data.get("load")).map(|load| serde_json::from_str(load)) {
                Some(Ok(load)) => self.set_load(&map.namespace().unwrap_or_default(), &map.name_any(), load),
                Some(Err(error)) => eprintln!("ConfigMap {}: {error}", map.name_any()),
                None => {}
            }
        }
    }
}

impl Workload {
    fn share(&self) -> f64 {
        let Some(load) = &self.load else { return 0.0 };
        load.total / self.serving.len().max(1) as f64 * (1.0 + load.jitter * (2.0 * fastrand::f64() - 1.0))
    }
}
