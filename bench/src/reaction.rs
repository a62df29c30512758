//! How soon a fivefold load step is answered, and what steady autoscalers cost the API server.

use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use testbed::Load;
use testbed::manifests::autoscaler_path;

use crate::figures::{Figures, Target, quantile};
use crate::noise::Noise;
use crate::rig::{Reactions, Rig, Scaler, TARGET};

/// Two replicas at 78% of target; five times that needs 8.
const CALM: f64 = 2.0 * 0.78 * TARGET;
const FULL: i32 = 8;
/// The longest default window, so that no strategy gains from one that is still filling.
const WARM_UP: Duration = Duration::from_secs(185);
/// Fills our HPA's window.
const SHORT_WARM_UP: Duration = Duration::from_secs(20);
const COUNTED: Duration = Duration::from_secs(120);

/// Workloads of each kind at one time.
const FEW: usize = 25;
/// The median of 25 random phases can be off by half, so the two HPAs get more steps during the warm-up.
const EARLIER_WAVES: usize = 3;
/// Two of Kubernetes' syncs.
const SPREAD: Duration = Duration::from_secs(30);

/// New pods take ten minutes, as a model's do.
fn stepped() -> Load {
    Load { startup_seconds: 600.0, ..Load::vllm(5.0 * CALM) }
}

pub fn run(figures: &mut Figures) -> Result<()> {
    let rig = Rig::start()?;
    let _controller = rig.controller(&["--namespace=few,noisy"])?;
    let noise = Noise::start(&rig)?;

    eprintln!("Reaction, {FEW} workloads at a time for each strategy");
    rig.cluster.client.create_namespace("few")?;
    let groups = populate(&rig, "few", &Scaler::ALL.map(|scaler| (scaler, 0..FEW)), &Load::vllm(CALM))?;
    let began = Instant::now();
    let earlier = (1..=EARLIER_WAVES).map(|index| wave(&rig, index)).collect::<Result<Vec<_>>>()?;
    sleep(WARM_UP.saturating_sub(began.elapsed()));
    let mut few = rig.step("few", &groups, &stepped(), FULL, SPREAD, Duration::from_secs(200));
    for wave in earlier {
        for (all, more) in few.iter_mut().zip(wave) {
            all.first.extend(more.first);
            all.full.extend(more.full);
        }
    }

    let few = report(figures, "few", &Scaler::ALL, &few);

    eprintln!("Reaction and API requests, 500 autoscalers on each side");
    let scalers = [Scaler::Kubernetes, Scaler::Hpa, Scaler::QuickKpa];
    let _many =
        rig.controller(&["--namespace=many", "--leader-elect", "--leader-elect-namespace=inferscale"])?;
    rig.cluster.client.create_namespace("many")?;
    let sizes = [(scalers[0], 0..500), (scalers[1], 0..250), (scalers[2], 0..250)];
    let mut groups = populate(&rig, "many", &sizes, &Load { jitter: 0.1, ..Load::vllm(CALM) })?;
    sleep(SHORT_WARM_UP);
    count_requests(figures, &rig)?;
    groups.iter_mut().for_each(|group| group.truncate(100));
    let many = rig.step("many", &groups, &stepped(), FULL, Duration::from_secs(60), Duration::from_secs(90));
    let many = report(figures, "500", &scalers, &many);
    figures.check("500 against few: HPA's first write", many.0 / few.0, "x", Target::AtMost(1.5));
    figures.check("500 against few: KPA 60s/6s's full size", many.1 / few.1, "x", Target::AtMost(1.5));
    noise.finish(figures, &rig);
    Ok(())
}

/// Steps new workloads under both HPAs, and takes their autoscalers away again.
fn wave(rig: &Rig, index: usize) -> Result<Vec<Reactions>> {
    let sizes = [Scaler::Kubernetes, Scaler::Hpa].map(|scaler| (scaler, index * FEW..(index + 1) * FEW));
    let groups = populate(rig, "few", &sizes, &Load::vllm(CALM))?;
    sleep(SHORT_WARM_UP);
    let reactions = rig.step("few", &groups, &stepped(), FULL, SPREAD, Duration::from_secs(90));
    let theirs = groups[0]
        .iter()
        .map(|name| format!("/apis/autoscaling/v2/namespaces/few/horizontalpodautoscalers/{name}"));
    for path in theirs.chain(groups[1].iter().map(|name| autoscaler_path("few", name))) {
        rig.cluster.client.delete(&path)?;
    }
    Ok(reactions)
}

fn populate(
    rig: &Rig,
    namespace: &str,
    sizes: &[(Scaler, Range<usize>)],
    load: &Load,
) -> Result<Vec<Vec<String>>> {
    let groups: Vec<Vec<_>> = sizes
        .iter()
        .map(|(scaler, indices)| indices.clone().map(|index| scaler.name(index)).collect())
        .collect();
    rig.deploy(namespace, &groups.concat(), 2, load)?;
    for ((scaler, _), names) in sizes.iter().zip(&groups) {
        names.iter().try_for_each(|name| {
            rig.cluster.client.create(namespace, &scaler.manifest(name, rig.port)).map(drop)
        })?;
    }
    Ok(groups)
}

/// Gives HPA's median to the first write, and quick KPA's to the full size.
fn report(figures: &mut Figures, run: &str, scalers: &[Scaler], reactions: &[Reactions]) -> (f64, f64) {
    for (scaler, Reactions { first, full }) in scalers.iter().zip(reactions) {
        for (what, times) in [("first write", first), ("full size", full)] {
            figures.note(format!("{run}: {}, {what}, median", scaler.label()), quantile(times, 0.5), "s");
            figures.note(format!("{run}: {}, {what}, p95", scaler.label()), quantile(times, 0.95), "s");
        }
    }
    let [kubernetes, hpa, kpa] = [0, 1, 2]
        .map(|group| (quantile(&reactions[group].first, 0.5), quantile(&reactions[group].full, 0.5)));
    figures.check(
        format!("{run}: HPA's first write is sooner than Kubernetes' by"),
        kubernetes.0 / hpa.0,
        "x",
        Target::AtLeast(5.0),
    );
    figures.check(
        format!("{run}: KPA 60s/6s's full size is sooner than Kubernetes' by"),
        kubernetes.1 / kpa.1,
        "x",
        Target::AtLeast(3.0),
    );
    (hpa.0, kpa.1)
}

/// From the audit log. Ours includes the Lease and any watch that was renewed.
fn count_requests(figures: &mut Figures, rig: &Rig) -> Result<()> {
    let (mark, began) = (rig.cluster.audit_mark()?, Instant::now());
    sleep(COUNTED);
    let minutes = began.elapsed().as_secs_f64() / 60.0;
    let mut calls = rig.cluster.audit_since(mark)?;
    calls.retain(|call| !matches!(call.object_ref.namespace.as_str(), "few" | "noisy"));
    let ours = calls.iter().filter(|call| call.is_from("inferscale")).count() as f64 / minutes;
    let theirs = calls.iter().filter(|call| call.user_agent.contains("horizontal-pod-autoscaler")).count()
        as f64
        / minutes;
    figures.note("500: Kubernetes' HPA, API requests", theirs, "a minute");
    figures.note("500: inferscale, API requests", ours, "a minute");
    figures.check("500: API requests against Kubernetes'", ours / theirs, "x", Target::AtMost(0.1));
    Ok(())
}
