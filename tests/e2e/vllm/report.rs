//! From `init` to `report`, beside what the clients measured.

use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use super::serve;
use super::traffic::{Lengths, Traffic};
use crate::adopting::report_row;

#[test]
#[ignore = "needs vLLM: make test-vllm"]
fn the_reports_requests_and_share_in_time_are_the_clients_through_an_overload_and_a_scale_up() {
    const FLAGS: [&str; 2] = ["--max-num-seqs", "16"];
    let container = json!({"command": ["vllm", "serve", testbed::vllm::MODEL], "args": FLAGS, "resources": {"limits": {"nvidia.com/gpu": 1}}});
    let scene = serve("vllm-report", &FLAGS, container);
    scene.kubectl(&["apply", "-f", "-"], &scene.inferscale(&["init"], "").unwrap()).unwrap();
    scene.reports("chat", "ScalingActive", "MetricsAvailable");

    // One server takes about 7 of these a second. The queue grows slowly, so that many wait about as long as the limit.
    let mut traffic = Traffic::to(
        &scene.cluster().world,
        &scene.namespace,
        "chat",
        Lengths { shared: 0, prompt: 1000, output: 60 },
    );
    traffic.add_arrivals(|at| match at {
        ..70.0 => 3.0,
        ..260.0 => 7.5,
        _ => 1e-4,
    });
    sleep(Duration::from_secs(150));
    println!("{}", scene.inferscale(&["explain", "chat"], "").unwrap());
    sleep(Duration::from_secs(110));
    scene.until("the last answer", || traffic.busy_servers() == 0);
    // The status is written once a minute.
    sleep(Duration::from_secs(70));

    let (answers, row) = (traffic.answers(), report_row(&scene, "chat"));
    let within = |seconds: f64| {
        let in_time = answers
            .iter()
            .filter(|answer| answer.first_token.is_some_and(|wait| wait.as_secs_f64() <= seconds));
        in_time.count() as f64 / answers.len() as f64
    };
    println!("{}", scene.inferscale(&["report"], "").unwrap());
    println!(
        "clients: {} requests, {:.4} in time, {:.4} between 1 s and 2.5 s; report: {} and {}; sizes {:?}",
        answers.len(),
        within(2.0),
        within(2.5) - within(1.0),
        row["requests"],
        row["withinObjective"],
        scene.history("chat")
    );
    assert!(within(2.0) < 0.98 && !scene.history("chat").is_empty());
    assert!((row["requests"].as_f64().unwrap() / answers.len() as f64 - 1.0).abs() <= 0.02);
    assert!((row["withinObjective"].as_f64().unwrap() / within(2.0) - 1.0).abs() <= 0.02);
}
