//! CPU and memory as the fleet grows, beside Prometheus, and with a tenth of the pods hanging.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::json;
use testbed::manifests::{autoscaler_path, merged};
use testbed::prometheus::Prometheus;
use testbed::usage::two_months;
use testbed::{Controller, Fault, Load, Process};

use crate::figures::{Figures, Target, quantile};
use crate::parse::METRICS;
use crate::rig::{Rig, Scaler, TARGET, source};

const NAMESPACE: &str = "fleet";
const PODS_EACH: usize = 10;
const SETTLE: Duration = Duration::from_secs(15);
/// One whole period of the status refresh.
const MEASURED: Duration = Duration::from_secs(60);
const ONE_ROUND: Target = Target::AtMost(2.0);

struct Usage {
    cores: f64,
    scrapes_a_second: f64,
    missed_rounds: f64,
    errors: f64,
    peak_mib: f64,
    stand_in_cores: f64,
}

pub fn run(figures: &mut Figures, pods: usize) -> Result<()> {
    let Some(page) = crate::parse::page()? else { return Ok(()) };
    let rig = Rig::start()?;
    // The real page, with a queue that carries the load, and tokens that keep the pods from looking stalled.
    let (mut moving, mut still) = (String::new(), String::new());
    for line in page.split_inclusive('\n') {
        match line.rsplit_once(' ').zip(line.split('{').next()) {
            Some(((series, _), name)) if name == METRICS[0] => moving += &format!("{series} {{share}}\n"),
            Some(((series, _), name)) if name == METRICS[2] => moving += &format!("{series} {{counter}}\n"),
            _ => still += line,
        }
    }
    *rig.cluster.world.padding.lock().unwrap_or_else(std::sync::PoisonError::into_inner) = still.into();
    let calm =
        Load { total: 0.95 * TARGET * PODS_EACH as f64, jitter: 0.05, page: moving, ..Load::default() };
    rig.cluster.client.create_namespace(NAMESPACE)?;

    let mut controller = rig.controller(&[])?;
    sleep(Duration::from_secs(5));
    figures.check("idle: memory", controller.process.memory_mib("VmRSS")?, "MiB", Target::AtMost(20.0));

    let names: Vec<_> = (0..pods / PODS_EACH).map(|index| Scaler::Hpa.name(index)).collect();
    let (small, large) = names.split_at(names.len() / 10);
    let mut usages = Vec::new();
    for (added, total) in [(small, pods / 10), (large, pods)] {
        eprintln!("{total} pods");
        // Stopped while pods are created, and so measured from a cold start with the whole fleet to list.
        drop(controller);
        grow(&rig, added, &calm)?;
        controller = rig.controller(&["--default-engine=vllm"])?;
        sleep(SETTLE);
        let usage = measure(&controller, MEASURED)?;
        usage.report(figures, &format!("{total} pods"));
        usages.push(usage);
        if usages.len() == 1 {
            against_prometheus(figures, &rig, &controller)?;
        }
    }
    figures.check(
        "ten times the pods: CPU grows by",
        usages[1].cores / usages[0].cores,
        "x",
        Target::AtMost(10.0),
    );
    figures.check(
        "ten times the pods: memory grows by",
        usages[1].peak_mib / usages[0].peak_mib,
        "x",
        Target::AtMost(10.0),
    );

    eprintln!("A tenth of the pods hanging");
    let surge = Load { total: calm.total * 5.0, startup_seconds: 600.0, ..calm.clone() };
    let react = |names: &[String]| {
        let reactions = rig.step(
            NAMESPACE,
            &[names.to_vec()],
            &surge,
            PODS_EACH as i32 + 1,
            Duration::from_secs(20),
            Duration::from_secs(30),
        );
        quantile(&reactions[0].first, 0.5)
    };
    let sample = large.len() / 15;
    let healthy = react(&large[..sample]);
    small.iter().for_each(|name| {
        rig.cluster.world.set_load(NAMESPACE, name, Load { fault: Some(Fault::Hang), ..calm.clone() })
    });
    sleep(Duration::from_secs(5));
    let usage = measure(&controller, MEASURED / 3)?;
    figures.check("hanging: rounds missed", usage.missed_rounds, "", Target::AtMost(0.0));
    figures.note("hanging: CPU", usage.cores, "cores");
    figures.note("hanging: peak memory", usage.peak_mib, "MiB");
    figures.check("first write with no pod hanging, median", healthy, "s", ONE_ROUND);
    figures.check(
        "first write of the others with a tenth hanging, median",
        react(&large[sample..2 * sample]),
        "s",
        ONE_ROUND,
    );
    Ok(())
}

fn grow(rig: &Rig, names: &[String], load: &Load) -> Result<()> {
    rig.deploy(NAMESPACE, names, PODS_EACH as u32, load)?;
    let sources = [(METRICS[0], "10"), (METRICS[1], "50"), (METRICS[2], "1000")]
        .map(|(metric, target)| source(metric, target, rig.port));
    for name in names {
        let manifest = merged(
            Scaler::Hpa.manifest(name, rig.port),
            json!({"spec": {"maxReplicas": PODS_EACH + 1, "metricsSources": sources}}),
        );
        rig.cluster.client.create(NAMESPACE, &manifest)?;
        let status = json!({"status": {"usage": two_months(16.0, 0..7, 0..0)}});
        rig.cluster.client.patch(&format!("{}/status", autoscaler_path(NAMESPACE, name)), &status)?;
    }
    Ok(())
}

fn measure(controller: &Controller, span: Duration) -> Result<Usage> {
    let read = || {
        let page = controller.metrics()?;
        let counter = |name| testbed::series_sum(&page, name).with_context(|| format!("no {name}"));
        let scrapes = counter("inferscale_scrape_duration_seconds_count")?;
        let missed = counter("inferscale_rounds_missed_total")?;
        // It has a series for each cause that has occurred.
        let errors = counter("inferscale_errors_total").unwrap_or(0.0);
        anyhow::Ok([controller.process.cpu_seconds()?, Process::own_cpu_seconds()?, scrapes, missed, errors])
    };
    let (before, began) = (read()?, Instant::now());
    sleep(span);
    let (after, seconds) = (read()?, began.elapsed().as_secs_f64());
    let [cpu, stand_in, scrapes, missed_rounds, errors] =
        std::array::from_fn(|index| after[index] - before[index]);
    let peak_mib = controller.process.memory_mib("VmHWM")?;
    Ok(Usage {
        cores: cpu / seconds,
        scrapes_a_second: scrapes / seconds,
        missed_rounds,
        errors,
        peak_mib,
        stand_in_cores: stand_in / seconds,
    })
}

impl Usage {
    fn microseconds_a_scrape(&self) -> f64 {
        1e6 * self.cores / self.scrapes_a_second
    }

    fn report(&self, figures: &mut Figures, run: &str) {
        figures.check(format!("{run}: CPU"), self.cores, "cores", Target::AtMost(1.0));
        figures.check(format!("{run}: peak memory"), self.peak_mib, "MiB", Target::AtMost(250.0));
        figures.check(format!("{run}: rounds missed"), self.missed_rounds, "", Target::AtMost(0.0));
        figures.check(format!("{run}: failed reads"), self.errors, "", Target::AtMost(0.0));
        figures.note(format!("{run}: scrapes"), self.scrapes_a_second, "a second");
        figures.note(format!("{run}: CPU a scrape"), self.microseconds_a_scrape(), "µs");
        figures.note(format!("{run}: the stand-in fleet's CPU"), self.stand_in_cores, "cores");
    }
}

/// Both scrape the same pods at the same time. The page is served uncompressed to both.
fn against_prometheus(figures: &mut Figures, rig: &Rig, controller: &Controller) -> Result<()> {
    let pods = rig.cluster.client.get(&format!("/api/v1/namespaces/{NAMESPACE}/pods"))?;
    let addresses = pods["items"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|pod| Some(format!("{}:{}", pod["status"]["podIP"].as_str()?, rig.port)));
    let prometheus = Prometheus::start(&rig.cluster, &addresses.collect::<Vec<_>>(), Duration::from_secs(2))?;
    // Its first scrapes create every series, which is no part of the steady cost.
    sleep(SETTLE * 2);
    let read = || {
        let page = testbed::http_get(&format!("http://{}/metrics", prometheus.address))?;
        let scrapes = testbed::series_sum(&page, "prometheus_target_interval_length_seconds_count")
            .context("Prometheus has not scraped")?;
        anyhow::Ok((prometheus.process.cpu_seconds()?, scrapes))
    };
    let (before, ours, after) =
        (read()?, measure(controller, MEASURED / 2)?.microseconds_a_scrape(), read()?);
    let theirs = 1e6 * (after.0 - before.0) / (after.1 - before.1);
    figures.note("side by side: Prometheus, CPU a scrape", theirs, "µs");
    figures.note("side by side: inferscale, CPU a scrape", ours, "µs");
    figures.check("side by side: CPU a scrape against Prometheus'", ours / theirs, "x", Target::AtMost(0.2));
    Ok(())
}
