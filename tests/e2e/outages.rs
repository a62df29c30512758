//! An API server that stalls, throttles or is out of reach, and a controller that dies between two writes.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};
use testbed::{Client, Load, Mishap, Relay, http_get};

use crate::scene::*;

/// A controller that reaches the API server through a relay.
pub fn relayed(namespace: &str) -> (Scene, Relay) {
    let mut scene = Scene::bare(Stage::shared(), namespace);
    let relay = Relay::start(&Client::new(&scene.stage().account).unwrap()).unwrap();
    scene.start_as(&relay.kubeconfig, &[]);
    (scene, relay)
}

fn passes(scene: &Scene, route: &str) -> bool {
    http_get(&format!("http://{}/{route}", scene.controllers[0].address)).is_ok()
}

fn is_pod_watch(request: &str) -> bool {
    request.contains("/pods?") && request.contains("watch=true")
}

#[test]
fn a_stalled_pod_watch_shrinks_nothing_and_is_noticed() {
    let (scene, relay) = relayed("stalled-watch");
    each_strategy(|name, strategy| {
        scene.fleet(name, 2, &Load::vllm(19.0));
        scene.create(&on_queue(name, json!({"scalingStrategy": strategy})));
        scene.reports(name, "ScalingActive", "MetricsAvailable");
    });
    relay.set(|request| is_pod_watch(request).then_some(Mishap::Silence));
    // As the fleet grows, the two pods that it knows of show less and less of the load.
    let (names, mut sizes) = (["kpa", "apa", "hpa"], [Some(2); 3]);
    names.iter().for_each(|name| scene.load(name, &Load::vllm(79.0)));
    let mut until = |what, done: &dyn Fn() -> bool| {
        scene.until(what, || {
            let now = names.map(|name| scene.replicas(name));
            assert!(now.iter().zip(sizes).all(|(now, before)| *now >= before), "{sizes:?} to {now:?}");
            sizes = now;
            done()
        })
    };
    until("the stall to be noticed", &|| !passes(&scene, "readyz"));
    relay.mend();
    until("the right size", &|| names.iter().all(|name| scene.replicas(name) == Some(8)));
    scene.load("apa", &Load::vllm(19.0));
    scene.reaches("apa", 2);
}

#[test]
fn a_watch_that_stalls_while_nothing_happens_is_noticed_too() {
    let (scene, relay) = relayed("quiet-watch");
    relay.set(|request| is_pod_watch(request).then_some(Mishap::Silence));
    scene.until("the stall to be noticed", || !passes(&scene, "readyz"));
    assert_has(&scene.controllers[0].process.log(), "the watch has gone quiet");
}

#[test]
fn a_list_that_is_never_answered_is_tried_again_and_shows_in_both_probes() {
    let (scene, relay) = relayed("hung-list");
    let is_list = |request: &str| request.contains("/deployments?") && !request.contains("watch=true");
    relay.set(move |request| is_list(request).then_some(Mishap::Silence));
    scene.fleet("chat", 1, &Load::vllm(25.0));
    scene.create(&on_queue("chat", json!({})));
    assert_has(&scene.reports("chat", "AbleToScale", "ApiUnavailable"), "did not answer in 10s");
    assert!(!passes(&scene, "readyz"));
    scene.until("/healthz to fail", || !passes(&scene, "healthz"));
    assert!(relay.heard(is_list).len() >= 3);
    relay.mend();
    scene.reaches("chat", 3);
    assert!(passes(&scene, "healthz") && passes(&scene, "readyz"));
}

#[test]
fn retry_after_is_heeded_with_jitter() {
    let (scene, relay) = relayed("throttled");
    let picks: [fn(&str) -> bool; 2] =
        [|request| request.contains("/deployments?"), |request| request.contains("/scale")];
    scene.fleet("chat", 1, &Load::vllm(25.0));
    for (index, pick) in picks.into_iter().enumerate() {
        relay.set(move |request| pick(request).then_some(Mishap::Throttle(3)));
        if index == 0 {
            scene.create(&on_queue("chat", json!({})));
        }
        scene.until("four tries", || relay.heard(pick).len() >= 4);
        let pauses: Vec<_> = relay.heard(pick)[..4].windows(2).map(|pair| pair[1] - pair[0]).collect();
        assert!(pauses.iter().all(|pause| *pause >= Duration::from_secs(3)), "{pauses:?}");
    }
    assert!(passes(&scene, "healthz"));
    relay.mend();
    scene.reaches("chat", 3);
}

/// A schedule with no replicas that is open now, or one that is not.
pub fn night(is_open: bool) -> Value {
    let clock = |hours: i64| (Timestamp::now() + hours.hours()).strftime("%H:%M").to_string();
    let (start, end) = if is_open { (clock(-22), clock(1)) } else { (clock(2), clock(3)) };
    json!({"minReplicas": 2, "schedules": [{"name": "night", "timezone": "UTC", "startTime": start, "endTime": end, "minReplicas": 0}]})
}

#[test]
fn our_zero_is_woken_from_after_a_crash_and_a_later_one_by_hand_is_not() {
    let (mut scene, relay) = relayed("zeros");
    // Nothing that it writes after the replicas arrives.
    let scaled = std::sync::atomic::AtomicBool::new(false);
    relay.set(move |request| {
        let was =
            scaled.fetch_or(request.contains("/scale") && !request.starts_with("GET"), Ordering::Relaxed);
        (was && request.contains("/status")).then_some(Mishap::Unavailable)
    });
    scene.fleet("chat", 1, &Load::vllm(0.0));
    scene.create(&on_queue("chat", night(true)));
    scene.reaches("chat", 0);
    scene.controllers.clear();
    assert_eq!(scene.history("chat"), [0; 0]);
    scene.edit("chat", json!({"spec": night(false)}));
    let checked = |scene: &Scene| {
        let mut resource = scene.autoscaler("chat");
        resource["status"].take();
        scene
            .inferscale(&["check", "-f", "-"], &resource.to_string())
            .unwrap_or_else(|error| error.to_string())
    };
    assert!(!checked(&scene).contains("where someone set it"), "{}", checked(&scene));
    scene.start(&[]);
    scene.until_ready("chat", 2);
    scene.until("the status to follow", || scene.history("chat").last() == Some(&2));

    scene.controllers.clear();
    scene.kubectl(&["scale", "deployment/chat", "--replicas=0"], "").unwrap();
    assert_has(&checked(&scene), "where someone set it");
    scene.start(&[]);
    scene.reports("chat", "ScalingActive", "ScalingDisabled");
    scene.stay(&["chat"], 0);
}

/// An HTTP proxy that tunnels every CONNECT to one server. Also gives their count.
pub fn tunnel_to(server: String) -> (String, Arc<AtomicUsize>) {
    let (listener, count) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicUsize::new(0)));
    let (address, counted) = (listener.local_addr().unwrap().to_string(), count.clone());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten().take(100) {
            BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).count();
            counted.fetch_add(1, Ordering::Relaxed);
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let server = TcpStream::connect(&server).unwrap();
            for (mut from, mut to) in
                [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)]
            {
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    (address, count)
}

#[test]
fn https_proxy_and_no_proxy_work_as_for_kubectl() {
    let scene = Scene::local("proxied", &[]);
    scene.fleet("chat", 1, &Load::vllm(5.0));
    scene.create(&on_queue("chat", json!({})));
    scene.reports("chat", "ScalingActive", "MetricsAvailable");
    let mut config: Value =
        serde_json::from_slice(&std::fs::read(&scene.client.kubeconfig).unwrap()).unwrap();
    let cluster = &mut config["clusters"][0]["cluster"];
    let port: u16 = cluster["server"].as_str().unwrap().rsplit(':').next().unwrap().parse().unwrap();
    // No proxy is used for a loopback address. This one is not, and yet is this machine.
    (cluster["server"], cluster["tls-server-name"]) =
        (json!(format!("https://0.0.0.0:{port}")), json!("kubernetes"));
    let file = scene.cluster().path("proxied.kubeconfig");
    std::fs::write(&file, config.to_string()).unwrap();
    let (proxy, tunnels) = tunnel_to(format!("127.0.0.1:{port}"));

    for (proxy, exempt, is_used) in [
        (format!("http://{proxy}"), "", true),
        (proxy.clone(), "example.com,", true),
        (proxy.clone(), "example.com, 0.0.0.0", false),
        (proxy.clone(), "0.0.0.0/8", false),
        (proxy.clone(), "*", false),
    ] {
        for (mut command, arguments) in [
            (testbed::tool("kubectl").unwrap(), ["get", "pods"]),
            (Command::new(BINARY), ["explain", "chat"]),
        ] {
            let before = tunnels.load(Ordering::Relaxed);
            command
                .env_clear()
                .envs([("HTTPS_PROXY", proxy.as_str()), ("NO_PROXY", exempt)])
                .env("KUBECONFIG", &file);
            command
                .env("KUBECACHEDIR", scene.cluster().path("cache"))
                .args(arguments)
                .args(["-n", "proxied"]);
            assert_has(&testbed::run(&mut command, "").unwrap(), "chat");
            assert_eq!(tunnels.load(Ordering::Relaxed) > before, is_used, "{command:?}");
        }
    }
}

#[test]
fn rounds_that_keep_being_abandoned_show_in_the_status_and_the_log() {
    let scene = Scene::local("abandoned", &["--scrape-timeout=1s"]);
    scene.fleet("chat", 2, &Load { faults: vec![testbed::Fault::Hang], ..Load::vllm(10.0) });
    scene.create(&on_queue("chat", json!({})));
    scene.reports("chat", "AbleToScale", "TargetFound");
    let is_over = std::sync::atomic::AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for edit in (0..1200).take_while(|_| !is_over.load(std::sync::atomic::Ordering::Relaxed)) {
                scene.edit(
                    "chat",
                    json!({"metadata": {"annotations": {"example.com/edit": edit.to_string()}}}),
                );
                std::thread::sleep(Duration::from_millis(100));
            }
        });
        assert_has(&scene.reports("chat", "AbleToScale", "RoundsAbandoned"), "keeps being edited");
        is_over.store(true, std::sync::atomic::Ordering::Relaxed);
    });
    scene.until("the log", || scene.controllers[0].process.log().contains("no round has finished"));
    scene.reports("chat", "AbleToScale", "TargetFound");
}
