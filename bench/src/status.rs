//! `inferscale status -A` and `report -A` on a thousand autoscalers with full histories, beside `kubectl get`.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use testbed::manifests::autoscaler_path;
use testbed::{Load, wait_for};

use crate::figures::{Figures, Target, quantile};
use crate::rig::{Rig, Scaler};

const NAMESPACE: &str = "status";
const AUTOSCALERS: usize = 1000;

pub fn run(figures: &mut Figures) -> Result<()> {
    let rig = Rig::start()?;
    let (client, first) = (&rig.cluster.client, Scaler::Hpa.name(0));
    client.create_namespace(NAMESPACE)?;
    rig.deploy(NAMESPACE, std::slice::from_ref(&first), 1, &Load::vllm(25.0))?;
    client.create(NAMESPACE, &Scaler::Hpa.manifest(&first, rig.port))?;

    // The others get the status that the controller wrote for the first, with its history filled up.
    let (controller, mut status) = (rig.controller(&[])?, json!(null));
    wait_for("a change", Duration::from_secs(60), || {
        status = client.get(&autoscaler_path(NAMESPACE, &first))?["status"].take();
        Ok(status["changes"].is_array())
    })?;
    drop(controller);
    for (list, length) in [("scalingHistory", 5), ("changes", 40)] {
        status[list] = json!(vec![status[list][0].clone(); length]);
    }
    status["usage"] = testbed::usage::two_months(16.0, 0..7, 0..0);
    for name in (1..AUTOSCALERS).map(|index| Scaler::Hpa.name(index)) {
        client.create(NAMESPACE, &Scaler::Hpa.manifest(&name, rig.port))?;
        client.patch(&format!("{}/status", autoscaler_path(NAMESPACE, &name)), &json!({"status": status}))?;
    }

    let binary = std::env::current_exe()?.with_file_name("inferscale");
    let ours = |command| {
        testbed::run(Command::new(&binary).args([command, "-A"]).env("KUBECONFIG", &client.kubeconfig), "")
    };
    let (status, report) = (|| ours("status"), || ours("report"));
    let theirs = || client.kubectl(&["get", "podautoscalers", "-A"], "");
    let mut times = [Vec::new(), Vec::new(), Vec::new()];
    for _ in 0..5 {
        for (command, times) in
            [&status as &dyn Fn() -> Result<String>, &report, &theirs].into_iter().zip(&mut times)
        {
            let began = Instant::now();
            ensure!(command()?.lines().count() > AUTOSCALERS, "autoscalers are missing from the list");
            times.push(began.elapsed().as_secs_f64());
        }
    }
    let [status, report, theirs] = times.map(|times| quantile(&times, 0.5));
    figures.check("status -A on 1,000 autoscalers", status, "s", Target::AtMost(2.0));
    figures.note("status -A against kubectl get -A", status / theirs, "x");
    figures.check("report -A on 1,000 autoscalers", report, "s", Target::AtMost(3.0));
    figures.note("report -A against kubectl get -A", report / theirs, "x");
    Ok(())
}
