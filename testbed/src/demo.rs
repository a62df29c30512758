//! `make demo`: the main job, narrated.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use testbed::manifests::{autoscaler_path, condition, deployment, deployment_path};
use testbed::{Client, Cluster, Controller, Load, Options, wait_for};

/// Requests waiting, and the replicas that the sample should settle at for them.
const ACTS: [(f64, u64); 4] = [(8.0, 1), (47.0, 5), (120.0, 8), (15.0, 2)];

fn load(total: f64) -> Load {
    Load { startup_seconds: 3.0, ..Load::vllm(total) }
}

pub fn run(binary: &Path, keep: bool) -> Result<()> {
    println!(
        "Starting etcd, kube-apiserver, kube-controller-manager and a stand-in node (its pods are simulated)"
    );
    let cluster = Cluster::start(&Options::default())?;
    let client = &cluster.client;
    println!(
        "$ helm install inferscale charts/inferscale\n$ inferscale run    # with the chart's service account"
    );
    let _controller = Controller::start(&cluster, binary, &cluster.install_chart("inferscale", &[])?, &[])?;
    client.set_load("default", "chat", &load(ACTS[0].0))?;
    client.create("default", &deployment("chat", 1))?;
    print!(
        "$ kubectl apply -f config/samples/demo.yaml\n{}",
        client.kubectl(&["apply", "-f", "config/samples/demo.yaml"], "")?
    );

    println!("\nTIME  LOAD  REPLICAS  READY  REASON");
    let (began, mut shown) = (Instant::now(), String::new());
    for (total, settled) in ACTS {
        client.set_load("default", "chat", &load(total))?;
        wait_for(&format!("{settled} ready replicas"), Duration::from_secs(90), || {
            let (replicas, ready, reason) = state(client)?;
            if reason != shown {
                println!(
                    "{:>3}s  {total:>4}  {replicas:>8}  {ready:>5}  {reason}",
                    began.elapsed().as_secs()
                );
                shown.clone_from(&reason);
            }
            let all_read = reason.starts_with(&format!("{settled} of {settled} "));
            Ok((replicas, ready) == (settled, settled) && all_read)
        })?;
    }
    print!("\n$ kubectl get podautoscalers\n{}", client.kubectl(&["get", "podautoscalers"], "")?);

    if keep {
        println!(
            "\nThe cluster stays up until Ctrl-C. In another terminal:\n\n  export KUBECONFIG={}",
            client.kubeconfig.display()
        );
        let kubectl = PathBuf::from(testbed::tool("kubectl")?.get_program());
        let folders = [binary, &kubectl].map(|program| program.parent().unwrap_or(program).display());
        println!("  export PATH={}:{}:$PATH", folders[0], folders[1]);
        println!("  kubectl describe podautoscaler chat\n  inferscale explain chat");
        println!("  kubectl edit configmap chat    # change \"total\", the load");
        println!("\ndocs/tutorial.md goes on from here.");
        loop {
            std::thread::park();
        }
    }
    Ok(())
}

fn state(client: &Client) -> Result<(u64, u64, String)> {
    let autoscaler = client.get(&autoscaler_path("default", "chat"))?;
    let workload = client.get(&deployment_path("default", "chat"))?;
    let [replicas, ready] = [&workload["spec"]["replicas"], &workload["status"]["readyReplicas"]]
        .map(|count| count.as_u64().unwrap_or(0));
    Ok((
        replicas,
        ready,
        condition(&autoscaler, "Ready")["message"].as_str().unwrap_or("no decision yet").to_owned(),
    ))
}
