//! Scale events on a load that is flat but noisy. Every strategy gets the same ten series of noise.

use std::time::{Duration, Instant};

use anyhow::Result;
use testbed::Load;
use tokio::task::JoinSet;

use crate::figures::Figures;
use crate::rig::{Rig, Scaler, TARGET};

const NAMESPACE: &str = "noisy";
const SERIES: usize = 10;
/// Five replicas at 90% of target.
const MEAN: f64 = 4.5 * TARGET;
/// The noise's standard deviation as a share of the mean, and what a second keeps of it.
const DEVIATION: f64 = 0.15;
const MEMORY: f64 = 0.9;

pub struct Noise {
    began: Instant,
    _task: JoinSet<()>,
}

impl Noise {
    pub fn start(rig: &Rig) -> Result<Self> {
        rig.cluster.client.create_namespace(NAMESPACE)?;
        let workloads = || {
            Scaler::ALL
                .into_iter()
                .flat_map(|scaler| (0..SERIES).map(move |index| (scaler, scaler.name(index))))
        };
        rig.deploy(NAMESPACE, &workloads().map(|(_, name)| name).collect::<Vec<_>>(), 5, &Load::vllm(MEAN))?;
        for (scaler, name) in workloads() {
            rig.cluster.client.create(NAMESPACE, &scaler.manifest(&name, rig.port))?;
        }
        let (world, mut task) = (rig.cluster.world.clone(), JoinSet::new());
        let shake = async move {
            let (mut random, mut noise) = (fastrand::Rng::with_seed(1), [0.0; SERIES]);
            loop {
                for (index, noise) in noise.iter_mut().enumerate() {
                    let normal = (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
                    *noise = MEMORY * *noise + (1.0 - MEMORY * MEMORY).sqrt() * DEVIATION * normal;
                    Scaler::ALL.iter().for_each(|scaler| {
                        world.set_load(NAMESPACE, &scaler.name(index), Load::vllm(MEAN * (1.0 + *noise)))
                    });
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        task.spawn_on(shake, testbed::runtime().handle());
        Ok(Self { began: Instant::now(), _task: task })
    }

    pub fn finish(self, figures: &mut Figures, rig: &Rig) {
        let (end, hours) = (Instant::now(), self.began.elapsed().as_secs_f64() / 3600.0);
        figures.note("noise: duration", hours * 60.0, "minutes");
        for scaler in Scaler::ALL {
            let (mut events, mut replica_hours) = (0.0, 0.0);
            for changes in (0..SERIES).map(|index| rig.changes(NAMESPACE, &scaler.name(index))) {
                events += changes.len() as f64 - 1.0;
                let ends = changes.iter().skip(1).map(|(at, _)| *at).chain([end]);
                let spans = changes.iter().zip(ends).map(|((from, replicas), to)| {
                    to.saturating_duration_since(self.began.max(*from)).as_secs_f64() * f64::from(*replicas)
                });
                replica_hours += spans.sum::<f64>() / 3600.0;
            }
            figures.note(
                format!("noise: {}, scale events", scaler.label()),
                events / SERIES as f64,
                "a workload",
            );
            figures.note(
                format!("noise: {}, mean size", scaler.label()),
                replica_hours / hours / SERIES as f64,
                "replicas",
            );
        }
    }
}
