//! Against a real llama.cpp server. These are timed, so `make test-llama` runs them, one at a time.

mod model;
mod server;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::json;
use testbed::Load;
use testbed::manifests::{merged, pod_source, pod_template};

use self::server::{Answer, PROMPT_TOKENS, Server, Traffic};
use crate::profiling::{Profiling, outcome, stored};
use crate::scene::*;

const LAYERS: usize = 4;
const STEADY: Traffic = Traffic { requests: 30, clients: 1, output_tokens: 96, pause: Duration::ZERO };

/// The profiles stay there, to be looked at.
fn kept(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

fn model(layers: usize) -> PathBuf {
    let path = kept(&format!("random-{layers}.gguf"));
    model::write(&path, layers);
    path
}

/// It has served requests already, which a profile must leave out.
fn warm_server(layers: usize) -> Server {
    let server = Server::start(&model(layers), "127.0.0.1", testbed::free_port().unwrap());
    server.send(Traffic { requests: 3, ..STEADY });
    server
}

/// Also gives the clients' answers, and the seconds that they took in all.
fn profile(server: &Server, traffic: Traffic, name: &str) -> (PathBuf, Vec<Answer>, f64) {
    let file = kept(&format!("{name}.json"));
    let profiling = Profiling::around_cat(&server.address, &file);
    let began = Instant::now();
    let answers = server.send(traffic);
    let seconds = began.elapsed().as_secs_f64();
    let (status, text) = profiling.finish();
    assert_eq!(status, 0, "{text}");
    println!("{text}");
    (file, answers, seconds)
}

#[test]
#[ignore = "needs llama.cpp and a quiet machine: make test-llama"]
fn a_profile_agrees_with_the_tokens_and_times_that_the_client_saw() {
    let traffic = Traffic { pause: Duration::from_millis(50), ..STEADY };
    let (file, answers, wall) = profile(&warm_server(LAYERS), traffic, "agreement");
    let profile = stored(&file);
    let sum = |of: &dyn Fn(&Answer) -> f64| answers.iter().map(of).sum::<f64>();
    let reported = |field: &str| sum(&|answer| answer.timings[field].as_f64().unwrap()) / 1e3;
    let (prompt, generated) = ((answers.len() * PROMPT_TOKENS) as f64, sum(&|answer| answer.tokens as f64));
    let cases = [
        ("/promptTokens", prompt, 0.0),
        ("/generationTokens", generated, 0.0),
        ("/timePerOutputToken/mean", reported("predicted_ms") / generated, 0.03),
        // The server drops each request's fraction of a millisecond from its counter.
        ("/timePerPromptToken/mean", reported("prompt_ms") / prompt, 0.15),
        ("/generationTokensPerSecond/mean", generated / wall, 0.03),
        ("/busySeconds", sum(&|answer| answer.seconds), 0.1),
        ("/job/wallSeconds", wall, 0.03),
    ];
    for (field, client, tolerance) in cases {
        let found = profile.pointer(field).unwrap().as_f64().unwrap();
        println!("{field}: profile {found:.6}, client {client:.6}, {:+.2}%", (found / client - 1.0) * 100.0);
        assert!((found - client).abs() <= client * tolerance, "{field}");
    }
    assert_eq!(profile["engine"], "llamacpp");
    assert!(["requests", "queueTime", "timeToFirstToken"].iter().all(|field| profile.get(field).is_none()));
}

#[test]
#[ignore = "needs llama.cpp and a quiet machine: make test-llama"]
fn three_planted_regressions_get_three_verdicts_and_a_repeat_gets_none() {
    let (usual, larger) = (warm_server(LAYERS), warm_server(2 * LAYERS));
    let (base, ..) = profile(&usual, STEADY, "base");
    let cases = [
        ("repeat", &usual, STEADY, 0, "no regression"),
        ("slower-engine", &larger, STEADY, 1, "regression in the engine"),
        ("longer-queue", &usual, Traffic { clients: 4, ..STEADY }, 1, "regression in queueing"),
        (
            "slower-client",
            &usual,
            Traffic { pause: Duration::from_millis(200), ..STEADY },
            1,
            "regression outside",
        ),
    ];
    for (name, server, traffic, expected, verdict) in cases {
        let (new, ..) = profile(server, traffic, name);
        // The speed of a shared CPU drifts by more than the default threshold from one run to the next.
        let (status, text) =
            outcome(Command::new(BINARY).args(["compare", "--threshold", "30%"]).args([&base, &new]));
        assert_has(&text, &format!("Verdict: {verdict}"));
        assert_eq!(status, expected);
    }
}

#[test]
#[ignore = "needs llama.cpp and a quiet machine: make test-llama"]
fn the_controller_scales_real_servers_up_on_their_queue_and_down_when_it_empties() {
    let (scene, model) = (Scene::local("llama", &[]), model(LAYERS));
    // The stand-in node listens only at the ports that a pod declares, which leaves this one to llama.cpp.
    let container = merged(pod_template("chat")["spec"]["containers"][0].take(), json!({"ports": null}));
    let template = merged(labelled("llama.cpp"), json!({"spec": {"containers": [container]}}));
    scene.fleet_with("chat", 1, &Load::default(), template);
    let addresses =
        || scene.pods("chat").into_iter().filter_map(|pod| Some(pod["status"]["podIP"].as_str()?.to_owned()));
    let first = addresses().next().unwrap();
    let (loaded, mut others) = (Server::start(&model, &first, 8000), HashMap::new());
    let autoscaler = quick("chat", "KPA", pod_source("num_requests_waiting", "2"));
    scene.create(&merged(autoscaler, json!({"spec": {"maxReplicas": 5}})));
    scene.reports("chat", "ScalingActive", "MetricsAvailable");
    assert_eq!(scene.replicas("chat"), Some(1));

    // Long enough for a real server to be listening by the time its pod is ready.
    scene.load("chat", &Load { startup_seconds: 5.0, ..Load::default() });
    // One request runs and six wait, which at two a pod is three pods.
    let (traffic, wanted) = (Traffic { requests: 2000, clients: 7, ..STEADY }, AtomicBool::new(true));
    std::thread::scope(|scope| {
        scope.spawn(|| loaded.send_while(traffic, || wanted.load(Ordering::Relaxed)));
        scene.until("three real servers", || {
            for address in addresses().filter(|address| *address != first) {
                others.entry(address).or_insert_with_key(|address| Server::start(&model, address, 8000));
            }
            others.len() >= 2 && scene.replicas("chat") == Some(3)
        });
        scene.until_ready("chat", 3);
        scene.stay(&["chat"], 3);
        let explained = scene.inferscale(&["explain", "chat", "--arithmetic"], "").unwrap();
        println!("{explained}");
        assert_eq!(explained.matches("llamacpp:requests_deferred").count(), 3, "{explained}");
        wanted.store(false, Ordering::Relaxed);
    });
    scene.reaches("chat", 1);
    println!("sizes: {:?}", scene.history("chat"));
}
