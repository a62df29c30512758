//! Servers that misbehave, and a controller that is short of files.

use std::process::Command;

use serde_json::json;
use testbed::{Fault, Load};

use crate::scene::*;

#[test]
fn each_hostile_reply_is_a_named_failure_of_that_pod_alone_in_bounded_memory() {
    // Time enough that an unoptimised build reaches the size limits first.
    let scene = Scene::local("hostile", &["--scrape-interval", "2s", "--scrape-timeout", "15s"]);
    let elsewhere = scene.server("elsewhere", &Load::vllm(1000.0));
    let cases = [
        ("endless", Fault::Endless, "ReplyTooLarge: the reply is larger than the limit of 16 MiB"),
        ("bomb", Fault::GzipBomb, "ReplyTooLarge: the reply is larger than the limit of 16 MiB"),
        ("drip", Fault::Drip, "ScrapeTimeout"),
        (
            "redirect",
            Fault::Redirect(format!("http://{elsewhere}/metrics")),
            "RedirectRefused: redirect refused: it leads to another host",
        ),
        ("loop", Fault::Redirect("/metrics".into()), "round in circles"),
        ("flood", Fault::Flood(QUEUE.into()), "more than 20000 series"),
    ];
    for (name, fault, _) in &cases {
        scene.fleet(name, 2, &Load { faults: vec![fault.clone()], ..Load::vllm(100.0) });
        scene.create(&on_queue(name, json!({"maxReplicas": 3})));
    }
    for (name, _, cause) in cases {
        let message = scene.reports(name, "ScalingActive", "SomePodsSilent");
        assert!(message.contains(cause) && message.contains(", 1 of "), "{message}");
        scene.reaches(name, 3);
    }
    assert_eq!(scene.cluster().world.counts(&scene.namespace, "elsewhere").pages, 0);
    // Two of these replies are a gibibyte each.
    let peak = scene.controllers[0].process.memory_mib("VmHWM").unwrap();
    assert!(peak < 100.0, "{peak} MiB");
}

#[test]
fn past_the_open_file_limit_every_pod_is_still_read_and_the_log_says_so() {
    let mut scene = Scene::bare(Stage::shared(), "open-files");
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"ulimit -n 80 && exec "$0" "$@""#, BINARY]);
    scene.start_with(limited, &scene.stage().account.clone(), &["--scrape-interval", "1s"]);
    scene.fleet("chat", 90, &Load::vllm(915.0));
    scene.create(&on_queue("chat", json!({"maxReplicas": 100})));
    scene.reaches("chat", 92);
    assert_has(&scene.first_reason("chat"), "90 of 90 pods");
    assert_has(&scene.controllers[0].process.log(), "open-file limit");
    assert!(scene.controllers[0].metric("inferscale_unpooled_scrapes_total").unwrap() >= Some(50.0));
}
