//! Waking real servers from zero, and stopping them under load.

use std::process::Command;

use testbed::activator::{Activator, Service};

use super::*;
use crate::zero::{charts_flags, resting};

#[test]
#[ignore = "needs vLLM: make test-vllm"]
fn the_openai_client_gets_a_whole_stream_from_a_workload_at_zero_which_then_returns_there() {
    let scene = deploy("vllm-zero", 0, &[], json!({}), json!({}));
    let (service, flags) =
        (Service::start(&scene.cluster().world, "vllm-zero", "chat").unwrap(), charts_flags(&scene));
    let flags: Vec<_> = flags.iter().map(String::as_str).collect();
    let activators =
        [(); 2].map(|()| Activator::start(BINARY.as_ref(), &service.address.to_string(), &flags).unwrap());
    scene.create(&resting(&activators, "15s"));
    scene.reports("chat", "ScalingActive", "MetricsAvailable");
    assert_eq!(scene.replicas("chat"), Some(0));

    let mut client = Command::new(
        std::path::Path::new(testbed::tool("vllm").unwrap().get_program()).with_file_name("python"),
    );
    client.arg(testbed::repository("testbed/vllm/stream.py")).args([&activators[1].address, vllm::MODEL]);
    let client = std::thread::spawn(move || testbed::run(&mut client, ""));
    scene.until("the request", || activators[1].counts().unwrap() == [1.0; 2]);
    let began = Instant::now();
    scene.reaches("chat", 1);
    let ordered = began.elapsed();
    assert_eq!(client.join().unwrap().unwrap().trim(), "100 length");
    let answered = began.elapsed();
    scene.reaches("chat", 0);
    println!(
        "ordered after {ordered:.1?}, answered after {answered:.0?}, and at zero after {:.0?}",
        began.elapsed()
    );
    scene.until("the history", || scene.history("chat") == [1, 0]);
}

/// Takes one of two servers away that many times, under streams of about 15 s. Gives those that were cut.
fn cut_by_scale_downs(scene: &Scene, times: u32, reason: &str) -> usize {
    scene.create(&autoscaler("chat", "KPA", pod_source(QUEUE, "1000")));
    let pin = |replicas: &str| drop(scene.inferscale(&["pin", "chat", replicas], "").unwrap());
    pin("2");
    until_serving(scene, 2, || {});
    let mut traffic = Traffic::to(
        &scene.cluster().world,
        &scene.namespace,
        "chat",
        Lengths { shared: 0, prompt: 20, output: 1200 },
    );
    traffic.add_clients(2);
    scene.until("answers", || traffic.answers().len() >= 2);
    println!("{}", scene.reports("chat", "DrainsSafely", reason));
    for _ in 0..times {
        pin("2");
        until_serving(scene, 2, || {});
        scene.until("a stream on each server", || traffic.busy_servers() == 2);
        pin("1");
        until_serving(scene, 1, || {});
    }
    scene.until("the last to drain", || traffic.busy_servers() == 1);
    let answers = traffic.answers();
    let cut = answers.iter().filter(|answer| !answer.is_whole).count();
    println!("{times} scale-downs cut {cut} of {} streams", answers.len());
    cut
}

#[test]
#[ignore = "needs vLLM: make test-vllm"]
fn ten_scale_downs_cut_no_stream_with_the_documented_settings() {
    const FLAGS: &[&str] = &["--shutdown-timeout=90"];
    let container = json!({"args": FLAGS, "lifecycle": {"preStop": {"sleep": {"seconds": 10}}}});
    let scene = deploy("vllm-drained", 2, FLAGS, container, json!({"terminationGracePeriodSeconds": 120}));
    assert_eq!(cut_by_scale_downs(&scene, 10, "TimeToDrain"), 0);
}

#[test]
#[ignore = "needs vLLM: make test-vllm"]
fn at_the_engines_defaults_the_warning_appears_and_a_stream_is_cut() {
    let scene = deploy("vllm-cut", 2, &[], json!({}), json!({"terminationGracePeriodSeconds": 30}));
    assert!(cut_by_scale_downs(&scene, 1, "RequestsMayBeCut") > 0);
}
