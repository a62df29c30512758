//! A cluster with the chart installed, groups of like workloads, and a record of every change of replicas.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};
use testbed::manifests::{autoscaler, deployment, merged, pod_source};
use testbed::{Cluster, Controller, Load, Options, wait_for};
use tokio::task::JoinSet;

pub const TARGET: f64 = 10.0;

/// Who scales a group of workloads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scaler {
    Kubernetes,
    Hpa,
    /// With windows of 60 s and 6 s.
    QuickKpa,
    Kpa,
    Apa,
}

impl Scaler {
    pub const ALL: [Self; 5] = [Self::Kubernetes, Self::Hpa, Self::QuickKpa, Self::Kpa, Self::Apa];

    pub fn label(self) -> &'static str {
        ["Kubernetes' HPA", "HPA", "KPA 60s/6s", "KPA", "APA"][self as usize]
    }

    pub fn name(self, index: usize) -> String {
        format!("{}-{index}", ["kubernetes", "hpa", "quick-kpa", "kpa", "apa"][self as usize])
    }

    pub fn manifest(self, name: &str, port: u16) -> Value {
        let ours = |strategy| {
            autoscaler(name, strategy, source("vllm:num_requests_waiting", &TARGET.to_string(), port))
        };
        match self {
            Self::Hpa => ours("HPA"),
            Self::Kpa => ours("KPA"),
            Self::Apa => ours("APA"),
            Self::QuickKpa => {
                merged(ours("KPA"), json!({"spec": {"observeWindowSeconds": 60, "panicWindowSeconds": 6}}))
            }
            Self::Kubernetes => {
                json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": name}, "spec": {
                "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}, "maxReplicas": 20,
                "metrics": [{"type": "Pods", "pods": {"metric": {"name": "load"}, "target": {"type": "AverageValue", "averageValue": TARGET.to_string()}}}]}})
            }
        }
    }
}

pub fn source(metric: &str, target: &str, port: u16) -> Value {
    merged(pod_source(metric, target), json!({"port": port.to_string()}))
}

/// By namespace and name: when the replicas changed, and to what. The first entry is the creation.
type Changes = HashMap<(String, String), Vec<(Instant, i32)>>;

pub struct Rig {
    pub cluster: Cluster,
    /// Of every pod.
    pub port: u16,
    account: PathBuf,
    changes: Arc<Mutex<Changes>>,
    _watch: JoinSet<()>,
}

/// Seconds from a load step to the first write of more replicas, and to the order for the full size.
/// Infinite where that did not come.
#[derive(Default)]
pub struct Reactions {
    pub first: Vec<f64>,
    pub full: Vec<f64>,
}

fn lock(changes: &Mutex<Changes>) -> MutexGuard<'_, Changes> {
    changes.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Rig {
    pub fn start() -> Result<Self> {
        let port = testbed::free_port()?;
        let cluster = Cluster::start(&Options { shared_port: Some(port), ..Options::default() })?;
        let account = cluster.install_chart("inferscale", &[])?;
        let (changes, mut watch) = (Arc::<Mutex<Changes>>::default(), JoinSet::new());
        let (record, api) = (changes.clone(), kube::Api::<Deployment>::all(cluster.client.kube.clone()));
        let follow = watcher(api, watcher::Config::default()).default_backoff().applied_objects().for_each(
            move |deployment| {
                if let Ok(deployment) = deployment {
                    let replicas = deployment.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1);
                    let mut all = lock(&record);
                    let seen = all
                        .entry((deployment.namespace().unwrap_or_default(), deployment.name_any()))
                        .or_default();
                    if seen.last().is_none_or(|(_, last)| *last != replicas) {
                        seen.push((Instant::now(), replicas));
                    }
                }
                std::future::ready(())
            },
        );
        watch.spawn_on(follow, testbed::runtime().handle());
        Ok(Self { cluster, port, account, changes, _watch: watch })
    }

    /// The binary beside this one, at its defaults but for `arguments`.
    pub fn controller(&self, arguments: &[&str]) -> Result<Controller> {
        Controller::start(
            &self.cluster,
            &std::env::current_exe()?.with_file_name("inferscale"),
            &self.account,
            arguments,
        )
    }

    /// Creates Deployments, and waits for their pods.
    pub fn deploy(&self, namespace: &str, names: &[String], replicas: u32, load: &Load) -> Result<()> {
        let world = &self.cluster.world;
        let wanted = world.serving(namespace) + names.len() * replicas as usize;
        for name in names {
            world.set_load(namespace, name, load.clone());
            self.cluster.client.create(namespace, &deployment(name, replicas))?;
        }
        wait_for(&format!("{wanted} pods"), Duration::from_secs(1200), || {
            Ok(world.serving(namespace) >= wanted)
        })
    }

    pub fn changes(&self, namespace: &str, name: &str) -> Vec<(Instant, i32)> {
        lock(&self.changes).get(&(namespace.to_owned(), name.to_owned())).cloned().unwrap_or_default()
    }

    /// Gives each workload `load` at a random moment within `spread`, and waits up to `patience` for
    /// all to have ordered `full` replicas. One `Reactions` for each group.
    pub fn step(
        &self,
        namespace: &str,
        groups: &[Vec<String>],
        load: &Load,
        full: i32,
        spread: Duration,
        patience: Duration,
    ) -> Vec<Reactions> {
        let mut plan: Vec<_> =
            groups.iter().flatten().map(|name| (spread.mul_f64(fastrand::f64()), name)).collect();
        plan.sort();
        let (began, mut stepped) = (Instant::now(), HashMap::new());
        for (offset, name) in plan {
            std::thread::sleep(offset.saturating_sub(began.elapsed()));
            self.cluster.world.set_load(namespace, name, load.clone());
            stepped.insert(name, Instant::now());
        }
        let delay = |name: &String, least: i32| {
            let change = self
                .changes(namespace, name)
                .into_iter()
                .find(|(at, replicas)| *at > stepped[name] && *replicas >= least);
            change.map_or(f64::INFINITY, |(at, _)| (at - stepped[name]).as_secs_f64())
        };
        // One that never gets there shows as an infinite time.
        let _ = wait_for("the full size", patience, || {
            Ok(stepped.keys().all(|name| delay(name, full).is_finite()))
        });
        let more = |name: &String| self.changes(namespace, name).first().map_or(0, |(_, start)| start + 1);
        let reactions = |names: &Vec<String>| Reactions {
            first: names.iter().map(|name| delay(name, more(name))).collect(),
            full: names.iter().map(|name| delay(name, full)).collect(),
        };
        groups.iter().map(reactions).collect()
    }
}
