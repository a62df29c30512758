//! Scale-downs while replies are being streamed.

use std::time::Duration;

use serde_json::json;
use testbed::Load;
use testbed::manifests::{merged, pod_source};
use testbed::traffic::client::Completion;

use super::traffic::{RUNNING, Traffic, draining_engine};
use super::workloads::service;
use crate::scene::*;

/// Runs at least 20 users, three for each pod, on replies of 20 to 40 s, and lowers `maxReplicas` one by one until one pod is left.
/// The load asks for more pods than that all along, so the pods that go are busy ones.
fn shrink_under_load<'a>(scene: &'a Scene, pods: u32, arguments: &[&str]) -> Traffic<'a> {
    let mut traffic = Traffic::start(scene, json!({}));
    scene.create(&service("chat"));
    let engine = draining_engine(&[arguments, &["--token-milliseconds=1000"]].concat());
    scene.fleet_with("chat", pods, &Load::default(), engine);
    let address = "chat:8000".to_owned();
    let stream = Completion { address, tokens: 20..40, stream: true, patience: Duration::from_secs(60) };
    traffic.await_service(&stream.address);
    traffic.add_users((3 * pods as usize).max(20), &stream);
    scene.create(&merged(
        quick("chat", "KPA", pod_source(RUNNING, "0.5")),
        json!({"spec": {"maxReplicas": pods}}),
    ));
    scene.reports("chat", "ScalingLimited", "TooManyReplicas");
    for gone in 1..pods {
        scene.edit("chat", json!({"spec": {"maxReplicas": pods - gone}}));
        scene.reaches("chat", (pods - gone).into());
        traffic.until("a pod to get SIGTERM", |traffic| traffic.running_at_sigterm().len() == gone as usize);
    }
    scene.until("the pods to go", || scene.pods("chat").len() == 1);
    traffic.finish();
    traffic
}

#[test]
#[ignore = "needs a cluster with real pods"]
fn ten_scale_downs_cut_no_stream_with_the_documented_settings() {
    let scene = Scene::anywhere("draining");
    let traffic = shrink_under_load(&scene, 11, &["--shutdown-timeout=90"]);
    let (running, cut) = (traffic.running_at_sigterm(), traffic.failures());
    println!(
        "draining: {} scale-downs cut {} of {} streams; running at each SIGTERM: {running:?}",
        running.len(),
        cut.len(),
        traffic.sent().len()
    );
    assert!(cut.is_empty(), "{cut:#?}");
    assert!(running.iter().sum::<usize>() >= 10, "too few streams outlasted the hook to show anything");
}

/// This shows that the scenario above can fail, and that the stand-in engine is no kinder than vLLM.
#[test]
#[ignore = "needs a cluster with real pods"]
fn without_a_shutdown_timeout_a_scale_down_cuts_the_streams_that_outlast_the_hook() {
    let scene = Scene::anywhere("cutting");
    let traffic = shrink_under_load(&scene, 2, &[]);
    let (running, cut) = (traffic.running_at_sigterm()[0], traffic.failures());
    println!(
        "draining: with no --shutdown-timeout, {running} streams ran at SIGTERM and {} were cut",
        cut.len()
    );
    assert!(running > 0 && cut.len() == running, "{cut:#?}");
    assert_has(&format!("{cut:?}"), "abort");
}
