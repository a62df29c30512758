//! Traffic through the real controller on the local cluster: the simulator must foretell what it
//! does, and the SLO strategy must learn in it.

#[path = "../../src/simulator/engine.rs"]
#[allow(dead_code, reason = "the simulator uses the rest")]
mod engine;
mod live;

#[path = "../../src/core/phase.rs"]
#[allow(dead_code, reason = "these pods serve whole requests")]
mod core;

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use engine::{Engine, Request};
use live::Fleet;
use serde_json::{Value, json};
use testbed::manifests::{
    autoscaler, autoscaler_path, condition, deployment, deployment_path, merged, pod_source,
};
use testbed::{Cluster, Controller, Load, Options, run, wait_for};

const BINARY: &str = env!("CARGO_BIN_EXE_inferscale");
const STARTUP_SECONDS: f64 = 4.0;
const PATIENCE: Duration = Duration::from_secs(30);

fn cluster() -> Result<Cluster> {
    let cluster = Cluster::start(&Options::default())?;
    cluster.client.apply_crds("-", &run(Command::new(BINARY).arg("crd"), "")?)?;
    Ok(cluster)
}

fn controller(cluster: &Cluster) -> Result<Controller> {
    Controller::start(cluster, Path::new(BINARY), &cluster.client.kubeconfig, &[])
}

/// A ready Deployment of model engines.
fn deploy<'a>(cluster: &'a Cluster, name: &'a str, replicas: u32) -> Result<Fleet<'a>> {
    cluster.world.set_load("default", name, Load { startup_seconds: STARTUP_SECONDS, ..Load::default() });
    let fleet = Fleet::new(cluster, name);
    cluster.client.create("default", &deployment(name, replicas))?;
    wait_for("the pods", PATIENCE, || Ok(cluster.world.shares("default", name).len() == replicas as usize))?;
    Ok(fleet)
}

fn replicas(cluster: &Cluster, name: &str) -> Result<f64> {
    Ok(cluster.client.get(&deployment_path("default", name))?["spec"]["replicas"]
        .as_f64()
        .unwrap_or(f64::NAN))
}

/// Poisson arrivals for `seconds`, at a rate that may change.
fn traffic(seconds: f64, rate: fn(f64) -> f64) -> Vec<Request> {
    let (mut random, mut at) = (fastrand::Rng::with_seed(1), 0.0);
    let next = || {
        let request = Request { at, prompt: random.u32(200..2200), output: random.u32(20..180) };
        at -= (1.0 - random.f64()).ln() / rate(at);
        request
    };
    std::iter::repeat_with(next).take_while(|request| request.at < seconds).collect()
}

#[test]
fn the_simulator_foretells_the_controller_through_a_step() -> Result<()> {
    const SECONDS: u32 = 60;
    let requests = traffic(SECONDS.into(), |at| if (10.0..36.0).contains(&at) { 24.0 } else { 9.0 });
    let manifest = merged(
        autoscaler("step", "KPA", pod_source("vllm:prompt_tokens_total", "4400")),
        json!({"metadata": {"annotations": {"autoscaling.aibrix.ai/scale-down-cooldown-window": "6s"}},
            "spec": {"observeWindowSeconds": 8, "panicWindowSeconds": 8}}),
    );
    let cluster = cluster()?;

    let rows: String = requests.iter().map(|r| format!("{},{},{}\n", r.at, r.prompt, r.output)).collect();
    std::fs::write(cluster.path("step.csv"), format!("time,prompt,output\n{rows}"))?;
    let mut simulate = Command::new(BINARY);
    simulate.args([
        "simulate",
        "-f-",
        "-ojson",
        "--initial-replicas=3",
        &format!("--startup={STARTUP_SECONDS}s"),
    ]);
    let report = run(simulate.arg("--trace").arg(cluster.path("step.csv")), &manifest.to_string())?;
    let simulated = &serde_json::from_str::<Value>(&report)?["rows"][0];

    let fleet = deploy(&cluster, "step", 3)?;
    let _controller = controller(&cluster)?;
    cluster.client.create("default", &manifest)?;
    let sizes = std::thread::scope(|scope| {
        scope.spawn(|| fleet.serve(requests));
        let began = Instant::now();
        let sample = |second: u32| {
            std::thread::sleep(
                Duration::from_secs_f64(f64::from(second) + 0.5).saturating_sub(began.elapsed()),
            );
            replicas(&cluster, "step")
        };
        (0..SECONDS).map(sample).collect::<Result<Vec<_>>>()
    })?;

    let peak = sizes.iter().copied().fold(0.0, f64::max);
    let mean = sizes.iter().sum::<f64>() / f64::from(SECONDS);
    let within = fleet.share_within(2.0);
    let figure = |name: &str| simulated[name].as_f64().unwrap_or(f64::NAN);
    let [foretold_peak, foretold_mean, foretold_within] =
        ["peakReplicas", "meanReplicas", "withinObjective"].map(figure);
    let comparison = format!(
        "cluster: peak {peak}, mean {mean:.2}, within {within:.3}; \
         simulator: peak {foretold_peak}, mean {foretold_mean:.2}, within {foretold_within:.3}; sizes {sizes:?}"
    );
    println!("{comparison}");
    // The controller's rounds fall anywhere in the simulator's two seconds.
    assert!(peak >= 6.0 && (peak - foretold_peak).abs() <= 1.0, "{comparison}");
    assert!((mean / foretold_mean - 1.0).abs() < 0.15, "{comparison}");
    assert!((within - foretold_within).abs() < 0.15, "{comparison}");
    Ok(())
}

#[test]
fn slo_learns_a_replicas_capacity_grows_the_fleet_and_remembers_across_a_restart() -> Result<()> {
    let cluster = cluster()?;
    let slo = |name: &str, limit: &str| {
        let spec = json!({"metricsSources": null, "objective": {"timeToFirstToken": limit}});
        cluster.client.create("default", &merged(autoscaler(name, "SLO", Value::Null), json!({"spec": spec})))
    };
    let status = |name: &str| cluster.client.get(&autoscaler_path("default", name));
    let plan = || Ok::<_, anyhow::Error>(status("chat")?["status"]["decision"]["plan"].take());
    let (chat, hopeless) = (deploy(&cluster, "chat", 3)?, deploy(&cluster, "hopeless", 3)?);
    let first = controller(&cluster)?;
    slo("chat", "2s")?;
    slo("hopeless", "50ms")?;

    // Three replicas are enough for the first minute, and too few for what follows it.
    let requests = traffic(76.0, |at| if at < 64.0 { 18.0 } else { 45.0 });
    let work: f64 = requests.iter().map(|request| Engine::default().work(request)).sum();
    let true_capacity = requests.len() as f64 / work;
    std::thread::scope(|scope| {
        scope.spawn(|| hopeless.serve(traffic(76.0, |_| 6.0)));
        chat.serve(requests);
    });

    let before = plan()?;
    let capacity = before["sizing"]["requestsPerSecondPerReplica"].as_f64().unwrap_or(f64::NAN);
    println!("learnt {capacity:.2} requests a second, truly {true_capacity:.2}");
    assert!((capacity / true_capacity - 1.0).abs() < 0.2, "truly {true_capacity}: {before}");
    assert!((3.0..=8.0).contains(&before["learnt"]["startupSeconds"].as_f64().unwrap_or(0.0)), "{before}");
    assert!((4.0..=12.0).contains(&replicas(&cluster, "chat")?), "{before}");
    let explained = run(
        Command::new(BINARY)
            .args(["explain", "chat", "--direct"])
            .env("KUBECONFIG", &cluster.client.kubeconfig),
        "",
    )?;
    println!("{explained}");
    assert!(explained.contains("work peaked at") && explained.contains("x headroom"), "{explained}");

    let unattainable = status("hopeless")?;
    assert_eq!(
        condition(&unattainable, "ScalingLimited")["reason"],
        "ObjectiveUnattainable",
        "{unattainable}"
    );
    assert_eq!(replicas(&cluster, "hopeless")?, 3.0);

    // No request arrives from here on, so the new controller can know the costs only from the status.
    drop(first);
    let (last, _second) = (plan()?, controller(&cluster)?);
    cluster.client.patch(&autoscaler_path("default", "chat"), &json!({"spec": {"maxReplicas": 19}}))?;
    wait_for("a decision by the new controller", PATIENCE, || {
        Ok(condition(&status("chat")?, "Ready")["observedGeneration"] == 2 && plan()?.is_object())
    })?;
    let after = plan()?;
    assert!(
        after["learnt"]["costs"].is_object() && after["learnt"]["costs"] == last["learnt"]["costs"],
        "{last}\n{after}"
    );
    Ok(())
}
