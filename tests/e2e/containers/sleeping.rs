//! A model that goes to sleep and is woken again and again, by requests at the worst moments.

use std::ops::Range;
use std::time::{Duration, Instant};

use serde_json::json;
use testbed::traffic::client::Completion;
use testbed::{Load, wait_for};

use super::cluster::{Activator, name_of, previous};
use super::traffic::{PRE_STOP, Traffic, draining_engine};
use super::workloads::{apply_zero_sample, is_terminating, service};
use crate::scene::*;

const SLEEPS: usize = 20;

/// How far the last pod has got when the next request comes.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Moment {
    PreStop,
    AfterSigterm,
    AfterExit,
}

const MOMENTS: [Moment; 5] =
    [Moment::PreStop, Moment::AfterSigterm, Moment::AfterExit, Moment::AfterSigterm, Moment::PreStop];

fn pause(seconds: Range<f64>) {
    std::thread::sleep(Duration::from_secs_f64(
        seconds.start + fastrand::f64() * (seconds.end - seconds.start),
    ));
}

/// From a single token, which no scrape is likely to see running, to three seconds of them.
fn send_random(traffic: &Traffic) -> u64 {
    let (address, tokens) = ("chat-activator:8000".to_owned(), if fastrand::bool() { 1..2 } else { 2..60 });
    traffic.send(&Completion {
        address,
        tokens,
        stream: fastrand::bool(),
        patience: Duration::from_secs(600),
    })
}

/// Sends requests at random times, until one is served by a pod that is there to stay.
fn use_model(scene: &Scene, traffic: &mut Traffic) {
    let mut sent = Vec::new();
    traffic.until("a new pod to serve", |traffic| {
        sent.push(send_random(traffic));
        pause(0.0..3.0);
        let pods = scene.pods("chat");
        let stays = |name: &str| pods.iter().any(|pod| name_of(pod) == name && !is_terminating(pod));
        sent.iter().flat_map(|request| traffic.served_by(*request)).any(stays)
    });
}

/// Waits for the workload to go to zero, and gives the name of its last pod as soon as that has been deleted.
fn await_sleep(scene: &Scene) -> String {
    let mut last = None;
    scene.until("the model to sleep", || {
        let staying = scene.pods("chat").into_iter().find(|pod| !is_terminating(pod));
        let is_asleep = staying.is_none();
        last = staying.or(last.take());
        is_asleep
    });
    name_of(&last.expect("a pod was serving")).to_owned()
}

fn await_moment(traffic: &mut Traffic, pod: &str, moment: Moment) {
    match moment {
        Moment::PreStop => pause(0.0..PRE_STOP.as_secs_f64()),
        Moment::AfterSigterm => {
            traffic.until("SIGTERM", |traffic| traffic.signalled_at(pod).is_some());
            pause(0.0..3.0);
        }
        Moment::AfterExit => {
            traffic.until("the engine to exit", |traffic| traffic.exited_at(pod).is_some());
            pause(0.0..5.0);
        }
    }
}

/// The moment at which a request really came, by the client's record.
fn moment_of(traffic: &Traffic, request: u64, pod: &str) -> Moment {
    let has_happened = |time: Option<f64>| time.is_some_and(|time| time < traffic.sent_at(request).unwrap());
    match (has_happened(traffic.signalled_at(pod)), has_happened(traffic.exited_at(pod))) {
        (false, _) => Moment::PreStop,
        (true, false) => Moment::AfterSigterm,
        (true, true) => Moment::AfterExit,
    }
}

#[test]
#[ignore = "needs a cluster with real pods"]
fn across_twenty_sleeps_no_request_fails_or_is_served_twice_and_each_wakes_the_model() {
    let scene = Scene::anywhere("sleeping");
    let mut traffic = Traffic::start(&scene, json!({}));
    scene.create(&service("chat"));
    scene.fleet_with("chat", 1, &Load::default(), draining_engine(&["--shutdown-timeout=90"]));
    let _activator = Activator::install(&scene);
    traffic.await_service("chat-activator:8000");
    apply_zero_sample(&scene, &previous(), "10s");

    let (mut moments, mut delays, mut ignored) = (Vec::new(), Vec::new(), Vec::new());
    for moment in MOMENTS.into_iter().cycle().take(SLEEPS) {
        use_model(&scene, &mut traffic);
        let pod = await_sleep(&scene);
        await_moment(&mut traffic, &pod, moment);
        assert_eq!(scene.replicas("chat"), Some(0), "it woke with no request");
        // No other request follows until this one has had its effect.
        let (request, sent) = (send_random(&traffic), Instant::now());
        let woken = wait_for("a wake-up", Duration::from_secs(30), || Ok(scene.replicas("chat") > Some(0)));
        let delay = sent.elapsed();
        traffic.refresh();
        moments.push(moment_of(&traffic, request, &pod));
        match woken {
            Ok(()) => delays.push(delay),
            Err(_) => ignored.push((request, moment_of(&traffic, request, &pod))),
        }
    }
    use_model(&scene, &mut traffic);
    traffic.finish();

    let count = |moment| moments.iter().filter(|other| **other == moment).count();
    let (sent, failures) = (traffic.sent(), traffic.failures());
    let twice: Vec<_> = sent.iter().filter(|request| traffic.served_by(**request).len() > 1).collect();
    delays.sort();
    println!(
        "sleeping: {SLEEPS} sleeps and {} requests, of which {} failed and {} were served twice. The first after a sleep came \
         {} times during preStop, {} after SIGTERM and {} after the exit, and woke the model {} times, within {:.1?}",
        sent.len(),
        failures.len(),
        twice.len(),
        count(Moment::PreStop),
        count(Moment::AfterSigterm),
        count(Moment::AfterExit),
        delays.len(),
        delays.last().copied().unwrap_or_default(),
    );
    assert!(
        failures.is_empty() && twice.is_empty() && ignored.is_empty(),
        "failed: {failures:#?}\nserved twice: {twice:?}\nwoke nothing: {ignored:?}"
    );
    assert!(sent.iter().all(|request| traffic.served_by(*request).len() == 1), "the record lacks a reply");
    assert!(count(Moment::PreStop) >= 4 && count(Moment::AfterSigterm) >= 4, "{moments:?}");
}
