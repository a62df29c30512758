//! Ten minutes in which pods and autoscalers never stop coming and going, under names never used before.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use testbed::manifests::{autoscaler_path, deployment, deployment_path, merged};
use testbed::{Fault, Load};

use crate::figures::{Figures, Target, quantile};
use crate::rig::{Rig, Scaler, TARGET};

const NAMESPACE: &str = "soak";
const DURATION: Duration = Duration::from_secs(600);
const WORKLOADS: usize = 40;

pub fn run(figures: &mut Figures) -> Result<()> {
    let rig = Rig::start()?;
    let (client, world) = (&rig.cluster.client, &rig.cluster.world);
    client.create_namespace(NAMESPACE)?;
    let controller = rig.controller(&[
        "--scrape-interval=500ms",
        "--leader-elect",
        "--leader-elect-namespace=inferscale",
    ])?;
    let mut random = fastrand::Rng::with_seed(1);
    let (mut live, mut samples, began) = (VecDeque::new(), Vec::new(), Instant::now());
    let quick = json!({"metadata": {"annotations": {"autoscaling.aibrix.ai/scale-down-cooldown-window": "3s"}},
        "spec": {"observeWindowSeconds": 4, "panicWindowSeconds": 2, "maxReplicas": 6}});

    // Each second, one workload is replaced and another gets a new load, now and then with a broken pod.
    for second in (0..).take_while(|_| began.elapsed() < DURATION) {
        let scaler = [Scaler::Kpa, Scaler::Apa, Scaler::Hpa][second % 3];
        let name = scaler.name(second);
        live.push_back(name.clone());
        for name in [&name, &live[random.usize(..live.len())]] {
            let faults = [Fault::Hang, Fault::Status(500), Fault::HangUp]
                .into_iter()
                .filter(|_| random.u8(..20) == 0)
                .collect();
            world.set_load(NAMESPACE, name, Load { faults, ..Load::vllm(random.f64() * 5.0 * TARGET) });
        }
        client.create(NAMESPACE, &deployment(&name, 2))?;
        client.create(NAMESPACE, &merged(scaler.manifest(&name, rig.port), quick.clone()))?;
        if let Some(oldest) = (live.len() > WORKLOADS).then(|| live.pop_front()).flatten() {
            client.delete(&autoscaler_path(NAMESPACE, &oldest))?;
            client.delete(&deployment_path(NAMESPACE, &oldest))?;
        }
        let series = controller.metrics()?.lines().filter(|line| !line.starts_with('#')).count();
        samples.push([
            controller.process.memory_mib("VmRSS")?,
            controller.process.open_files()? as f64,
            series as f64,
        ]);
        std::thread::sleep(Duration::from_secs(second as u64 + 1).saturating_sub(began.elapsed()));
    }

    figures.note("soak: autoscalers created", samples.len() as f64, "");
    let events: usize = (0..samples.len())
        .map(|second| {
            rig.changes(NAMESPACE, &[Scaler::Kpa, Scaler::Apa, Scaler::Hpa][second % 3].name(second))
                .len()
                .saturating_sub(1)
        })
        .sum();
    figures.check("soak: scale events", events as f64, "", Target::AtLeast(300.0));
    // The first fifth is the warm-up.
    let fifth = samples.len() / 5;
    for (index, (what, unit, most)) in
        [("memory", "MiB", 1.1), ("open files", "", 1.2), ("metric series", "", 1.05)].into_iter().enumerate()
    {
        let median =
            |part: &[[f64; 3]]| quantile(&part.iter().map(|sample| sample[index]).collect::<Vec<_>>(), 0.5);
        let (early, late) = (median(&samples[fifth..2 * fifth]), median(&samples[4 * fifth..]));
        figures.note(format!("soak: {what}, minutes 2 to 4"), early, unit);
        figures.note(format!("soak: {what}, minutes 8 to 10"), late, unit);
        figures.check(format!("soak: {what} grew by"), late / early, "x", Target::AtMost(most));
    }
    Ok(())
}
