//! `metrics`, `profile` and `compare`, against stand-in engines whose counters the test sets.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use testbed::{Fault, Load, Options, run};

use crate::scene::*;

/// `inferscale profile`, once it has its baseline.
pub struct Profiling {
    child: Child,
    stderr: BufReader<ChildStderr>,
}

impl Profiling {
    pub fn start(command: &mut Command) -> Self {
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().unwrap();
        let mut profiling = Self { stderr: BufReader::new(child.stderr.take().unwrap()), child };
        assert_has(&profiling.line(), "profiling ");
        profiling
    }

    /// Around `cat`, which lasts until [`Self::finish`].
    pub fn around_cat(url: &str, file: &Path) -> Self {
        let mut command = Command::new(BINARY);
        Self::start(
            command.args(["profile", url, "--interval", "100ms", "--output"]).arg(file).args(["--", "cat"]),
        )
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.stderr.read_line(&mut line).unwrap();
        line
    }

    fn interrupt(&self) {
        kill_process(Pid::from_child(&self.child), Signal::INT).unwrap();
    }

    /// Closes its input, and gives its exit status and output.
    pub fn finish(mut self) -> (i32, String) {
        drop(self.child.stdin.take());
        let mut text = String::new();
        self.child.stdout.take().unwrap().read_to_string(&mut text).unwrap();
        (self.child.wait().unwrap().code().unwrap(), text)
    }
}

impl Drop for Profiling {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn stored(file: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap()
}

/// The exit status, and all that was printed with runs of spaces as one.
pub fn outcome(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// Of 50 tokens each.
fn page(requests: u32, token_seconds: f64) -> String {
    let (tokens, name) = (requests * 50, "vllm:inter_token_latency_seconds");
    format!(
        "vllm:request_success_total {requests}\nvllm:generation_tokens_total {tokens}\n{name}_count {tokens}\n{name}_sum {}\n",
        f64::from(tokens) * token_seconds
    )
}

fn serving(requests: u32, token_seconds: f64) -> Load {
    Load { page: page(requests, token_seconds), ..Load::default() }
}

#[test]
fn metrics_lists_a_url_with_its_key_and_a_saved_page_alike() {
    let scene = Scene::bare(Stage::shared(), "listing");
    let address = scene.server("chat", &Load { token: Some("open sesame".into()), ..Load::vllm(7.0) });
    let metrics =
        |key| outcome(Command::new(BINARY).args(["metrics", &address]).env("INFERSCALE_API_KEY", key));
    let (status, text) = metrics("open sesame");
    assert_eq!(status, 0, "{text}");
    assert_has(&text, &format!("http://{address}/metrics: vllm, 4 metrics RAW NAME LOGICAL NAME KIND VALUE"));
    assert_has(&text, "vllm:num_requests_waiting num_requests_waiting gauge 7");
    assert_has(&metrics("").1, "HTTP 401; put the engine's key in INFERSCALE_API_KEY");

    let saved = |page: &str| run(Command::new(BINARY).args(["metrics", "-", "-o", "json"]), page);
    let listed: Value = serde_json::from_str(&saved("\u{feff}tgi_queue_size 3\r\n").unwrap()).unwrap();
    let row = json!({"name": "tgi_queue_size", "logicalName": "num_requests_waiting", "kind": "gauge", "value": 3.0});
    assert_eq!(listed, json!({"source": "standard input", "engine": "tgi", "metrics": [row]}));
    assert_has(&saved("<html>Sign in</html>").unwrap_err().to_string(), "holds no metrics");
}

#[test]
fn a_profile_through_the_pod_proxy_survives_a_restart_a_new_pod_and_ctrl_c() {
    let scene = Scene::bare(Stage::start(&Options { behind_proxy: true, ..Options::default() }), "restarts");
    let (world, requests) = (&scene.cluster().world, Arc::new(Mutex::new(HashMap::<String, u32>::new())));
    let shared = requests.clone();
    let render = move |pod: &str, _| page(*shared.lock().unwrap().get(pod).unwrap_or(&30), 0.02);
    world.set_renderer("restarts", "chat", Arc::new(render));
    scene.fleet("chat", 1, &Load::default());
    let name = |pod: &Value| pod["metadata"]["name"].as_str().unwrap().to_owned();
    let first = name(&scene.pods("chat")[0]);
    for target in ["deploy/chat".to_owned(), format!("pod/{first}")] {
        assert_has(&scene.inferscale(&["metrics", &target], "").unwrap(), &format!("pod/{first}: vllm"));
    }

    let file = scene.cluster().path("run.json");
    let mut command = Command::new(BINARY);
    command.args(["profile", "deploy/chat", "-n", "restarts", "--duration", "10m", "--interval", "50ms"]);
    let profiling =
        Profiling::start(command.arg("--output").arg(&file).env("KUBECONFIG", &scene.client.kubeconfig));
    for count in [130, 5] {
        requests.lock().unwrap().insert(first.clone(), count);
        let pages = world.counts("restarts", "chat").pages;
        scene.until("two more samples", || world.counts("restarts", "chat").pages >= pages + 2);
    }
    scene.client.delete(&format!("/api/v1/namespaces/restarts/pods/{first}")).unwrap();
    let is_replacement =
        |pod: &Value| name(pod) != first && pod["status"]["conditions"][0]["status"] == "True";
    scene.until("another pod", || scene.pods("chat").iter().any(is_replacement));

    profiling.interrupt();
    let (status, text) = profiling.finish();
    assert_eq!(status, 130);
    assert_has(&text, "deployment/chat in restarts: vllm, 2 servers");
    let profile = stored(&file);
    let found = ["requests", "generationTokens", "restarts", "interrupted"].map(|field| &profile[field]);
    assert_eq!(json!(found), json!([100.0 + 5.0 + 30.0, 6750.0, 1, true]));
}

#[test]
fn compare_exits_with_1_for_a_regression_between_profiles_around_a_command() {
    let scene = Scene::bare(Stage::shared(), "regression");
    let address = scene.server("chat", &serving(0, 0.0));
    let [base, slow, short] =
        [("base", 40, 0.02), ("slow", 40, 0.03), ("short", 2, 0.03)].map(|(name, count, time)| {
            let file = scene.cluster().path(&format!("{name}.json"));
            scene.load("chat", &serving(0, 0.0));
            let profiling = Profiling::around_cat(&address, &file);
            scene.load("chat", &serving(count, time));
            let (status, text) = profiling.finish();
            assert_eq!((status, &stored(&file)["job"]["program"]), (0, &json!("cat")));
            assert_has(&text, "Not reported, or not observed: time per prompt token");
            file
        });
    let missing = scene.cluster().path("missing.json");
    let cases: [(&Path, &[&str], i32, &str); 7] = [
        (&base, &[], 0, "Verdict: no regression"),
        (&slow, &[], 1, "time per output token 20ms 30ms +50.0%"),
        (&slow, &["-o", "json"], 1, "\"verdict\": \"engine\""),
        (&slow, &["--threshold", "1000000%"], 0, "no regression"),
        (&short, &[], 0, "too thin"),
        (&short, &["--strict"], 1, "too thin"),
        (&missing, &[], 2, "cannot open"),
    ];
    for (new, flags, expected, words) in cases {
        let (status, text) = outcome(Command::new(BINARY).arg("compare").args([&*base, new]).args(flags));
        assert_has(&text, words);
        assert_eq!(status, expected, "{text}");
    }
}

#[test]
fn a_command_keeps_its_arguments_and_its_status_and_does_not_outlive_an_interrupt() {
    let scene = Scene::bare(Stage::shared(), "job");
    let address = scene.server("chat", &serving(1, 0.02));
    let around = |script: &str| {
        let mut command = Command::new(BINARY);
        command.args(["profile", &address, "-o", "json", "--", "sh", "-c", script, "a b; $HOME"]);
        Profiling::start(&mut command)
    };
    let mut failing = around("echo \"$0\"; exit 7");
    assert_eq!(failing.line(), "a b; $HOME\n");
    let (status, json) = failing.finish();
    assert_eq!((status, &serde_json::from_str::<Value>(&json).unwrap()["job"]["exitCode"]), (7, &json!(7)));

    let mut endless = around("echo started; exec sleep 600");
    assert_eq!(endless.line(), "started\n");
    endless.interrupt();
    let (status, json) = endless.finish();
    assert_eq!(
        (status, &serde_json::from_str::<Value>(&json).unwrap()["job"]["exitCode"]),
        (130, &json!(143))
    );
}

#[test]
fn a_profile_that_cannot_succeed_says_why_before_it_runs_the_command() {
    let scene = Scene::bare(Stage::shared(), "refusals");
    let good = scene.server("good", &serving(1, 0.02));
    let other = scene.server("other", &Load::gauge("temperature", 1.0));
    let broken = scene.server("broken", &Load { fault: Some(Fault::Status(404)), ..Load::default() });
    scene.fleet("empty", 0, &Load::default());
    let marker = scene.cluster().path("ran");
    let cases: [(&[&str], &str); 8] = [
        (&[&other], "has none of the names of an engine in the name table"),
        (&[&broken], "HTTP 404; check the path"),
        (&[&good, "--output", "/nonexistent/run.json"], "cannot write /nonexistent/run.json"),
        (&[&good, "-o", "yaml"], "the formats are text and json"),
        (&["chat"], "is not a URL, deploy/NAME"),
        (&["deploy/empty"], "has no ready pod"),
        (&["deploy/absent"], "absent"),
        (&["deploy/good", "--port", "grpc"], "no port named grpc"),
    ];
    for (arguments, words) in cases {
        let mut command = Command::new(BINARY);
        command.args(["profile", "-n", "refusals"]).args(arguments).args(["--", "touch"]).arg(&marker);
        let (status, text) = outcome(command.env("KUBECONFIG", &scene.client.kubeconfig));
        assert_has(&text, words);
        assert_eq!((status, marker.exists()), (1, false), "{text}");
    }
    assert_has(
        &outcome(Command::new(BINARY).args(["profile", &good, "--", "true && true"])).1,
        "no shell syntax",
    );
}
