//! SLO, and the simulator's engine, beside a load test of the same server.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};
use testbed::manifests::{autoscaler, merged};

use super::traffic::{Lengths, Traffic};
use super::{deploy, serve, until_serving};
use crate::profiling::Profiling;
use crate::scene::*;

const FLAGS: [&str; 2] = ["--max-num-seqs", "16"];

fn traffic(scene: &Scene, lengths: Lengths) -> Traffic {
    Traffic::to(&scene.cluster().world, &scene.namespace, "chat", lengths)
}

/// The requests a second that a saturated server finishes.
fn load_test(scene: &Scene, lengths: Lengths) -> f64 {
    let mut traffic = traffic(scene, lengths);
    traffic.add_clients(32);
    sleep(Duration::from_secs(5));
    let before = traffic.answers().len();
    sleep(Duration::from_secs(25));
    (traffic.answers().len() - before) as f64 / 25.0
}

#[test]
#[ignore = "needs vLLM: make test-vllm"]
fn slo_learns_an_unhit_batch_limit_and_a_cached_prefix_and_keeps_its_objective_through_a_threefold_rise() {
    let scene = serve("vllm-slo", &FLAGS, json!({"args": FLAGS}));
    let lengths = Lengths { shared: 1024, prompt: 1000, output: 60 };
    let capacity = load_test(&scene, lengths);
    sleep(Duration::from_secs(3));
    let spec = json!({"spec": {"maxReplicas": 4, "metricsSources": null, "objective": {"timeToFirstToken": "2500ms"}}});
    scene.create(&merged(autoscaler("chat", "SLO", json!({})), spec));

    // Half of one server for 100 s, and then a rise to three times that over four minutes.
    let mut traffic = traffic(&scene, lengths);
    traffic.add_arrivals(move |at| capacity * (0.5 + ((at - 100.0) / 240.0).clamp(0.0, 1.0)));
    let learnt = || {
        let explained = scene.inferscale(&["explain", "chat", "--arithmetic"], "").unwrap();
        println!("{}", &explained[explained.find("The controller's decision").unwrap()..]);
        scene.autoscaler("chat")["status"]["decision"]["plan"]["sizing"]["requestsPerSecondPerReplica"]
            .as_f64()
            .unwrap()
    };
    sleep(Duration::from_secs(130));
    let early = learnt();
    sleep(Duration::from_secs(240));
    let late = learnt();
    let answers = traffic.answers();
    let in_time =
        answers.iter().filter(|answer| answer.first_token.is_some_and(|wait| wait.as_secs_f64() <= 2.5));
    let within = in_time.count() as f64 / answers.len() as f64;
    println!(
        "load test {capacity:.2}/s, learnt {early:.2} and {late:.2}; {within:.4} of {} in time; sizes {:?}",
        answers.len(),
        scene.history("chat")
    );
    assert!((late / capacity - 1.0).abs() <= 0.15);
    assert!(within >= 0.95 && scene.replicas("chat") <= Some(3));
}

#[test]
#[ignore = "needs vLLM: make test-vllm"]
fn slo_sizes_an_embedding_server_whose_gauges_show_nothing() {
    const POOLING: [&str; 4] = ["--runner", "pooling", "--convert", "embed"];
    let scene = deploy("vllm-embed", 3, &POOLING, json!({}), json!({}));
    until_serving(&scene, 3, || {});
    // A server takes 82 ms to read one of these, and 11 ms for each step.
    let mut traffic = traffic(&scene, Lengths { shared: 0, prompt: 900, output: 0 });
    traffic.add_arrivals(|_| 15.0);
    let spec = json!({"metadata": {"annotations": {COOLDOWN: "10s"}},
        "spec": {"maxReplicas": 4, "metricsSources": null, "objective": {"timeToFirstToken": "1s"}}});
    scene.create(&merged(autoscaler("chat", "SLO", json!({})), spec));
    sleep(Duration::from_secs(200));

    let plan = scene.autoscaler("chat")["status"]["decision"]["plan"].take();
    let answers = traffic.answers();
    let in_time = answers.iter().filter(|answer| answer.first_token.is_some_and(|wait| wait.as_secs() < 1));
    let within = in_time.count() as f64 / answers.len() as f64;
    println!(
        "{within:.4} of {} in time; sizes {:?}; {}",
        answers.len(),
        scene.history("chat"),
        plan["sizing"]
    );
    assert!(plan["sizing"]["total"].as_f64().is_some_and(|total| (1.0..=3.0).contains(&total)));
    assert!(within >= 0.95 && scene.history("chat").iter().all(|size| (2..=3).contains(size)));
}

#[test]
#[ignore = "needs vLLM: make test-vllm"]
fn a_profile_at_any_load_gives_the_simulator_the_servers_capacity() {
    let scene = serve("vllm-profile", &FLAGS, json!({}));
    let address = format!("{}:8000", scene.cluster().world.addresses(&scene.namespace, "chat")[0]);
    let mut ratios = Vec::new();
    for (prompt, output) in [(1000, 60), (200, 100)] {
        let lengths = Lengths { shared: 0, prompt, output };
        let capacity = load_test(&scene, lengths);
        for share in [0.2, 0.7, 1.1] {
            let file =
                std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("vllm-{prompt}-{share}.json"));
            let mut traffic = traffic(&scene, lengths);
            traffic.add_arrivals(move |_| share * capacity);
            sleep(Duration::from_secs(3));
            let profiling = Profiling::around_cat(&address, &file);
            sleep(Duration::from_secs(17));
            assert_eq!(profiling.finish().0, 0);
            drop(traffic);

            let trace: String = (0..20).map(|at| format!("{at},{prompt},{output}\n")).collect();
            let mut simulate = Command::new(BINARY);
            simulate
                .args(["simulate", "--trace", "-", "--max-batch", FLAGS[1], "-o", "json", "--profile"])
                .arg(&file);
            let report = testbed::run(&mut simulate, &format!("time,input,output\n{trace}")).unwrap();
            let load = serde_json::from_str::<Value>(&report).unwrap()["load"].take();
            let simulated =
                20.0 / load["seconds"].as_f64().unwrap() / load["meanBusyReplicas"].as_f64().unwrap();
            println!(
                "{prompt} in, {output} out, profiled at {share} of {capacity:.2}/s: simulated {simulated:.2}/s"
            );
            ratios.push(capacity / simulated);
        }
    }
    assert!(ratios.iter().all(|ratio| (ratio - 1.0).abs() <= 0.2), "{ratios:?}");
}
