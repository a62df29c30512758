//! A real llama.cpp server, and clients that keep their own account of what it did.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use testbed::{Process, http_get, runtime};

use super::model::WORDS;

pub const PROMPT_TOKENS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(180);

pub struct Server {
    pub address: String,
    _process: Process,
}

/// Clients that each wait for their answer, and share a number of requests.
#[derive(Clone, Copy)]
pub struct Traffic {
    pub requests: usize,
    pub clients: usize,
    pub output_tokens: usize,
    pub pause: Duration,
}

pub struct Answer {
    /// By the client's clock.
    pub seconds: f64,
    /// The tokens that it holds.
    pub tokens: usize,
    /// The server's account of this one request.
    pub timings: Value,
}

impl Server {
    /// With one slot, so that a second request waits.
    pub fn start(model: &Path, host: &str, port: u16) -> Self {
        let address = format!("{host}:{port}");
        let mut command = testbed::tool("llama-server").unwrap();
        command.arg("--model").arg(model).args(["--host", host, "--port", &port.to_string(), "--metrics"]);
        command.args(["--parallel", "1", "--threads", "1", "--threads-http", "16", "--ctx-size", "1024"]);
        let mut process =
            Process::start(&mut command, &model.with_file_name(format!("{address}.log"))).unwrap();
        process.wait_until("llama-server", || http_get(&format!("http://{address}/health")).is_ok()).unwrap();
        Self { address, _process: process }
    }

    pub fn send(&self, traffic: Traffic) -> Vec<Answer> {
        self.send_while(traffic, || true)
    }

    pub fn send_while(&self, traffic: Traffic, wanted: impl Fn() -> bool) -> Vec<Answer> {
        let (began, taken) = (Instant::now(), AtomicUsize::new(0));
        let client = || async {
            let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0);
            let (http, mut answers) = (http.timeout(PATIENCE).build().unwrap(), Vec::new());
            while wanted()
                && began.elapsed() < PATIENCE
                && taken.fetch_add(1, Ordering::Relaxed) < traffic.requests
            {
                answers.push(self.complete(&http, traffic.output_tokens).await);
                tokio::time::sleep(traffic.pause).await;
            }
            answers
        };
        let all = futures::future::join_all((0..traffic.clients).map(|_| client()));
        runtime().block_on(all).into_iter().flatten().collect()
    }

    async fn complete(&self, http: &reqwest::Client, output_tokens: usize) -> Answer {
        let prompt: Vec<_> = WORDS.cycle().take(PROMPT_TOKENS).collect();
        let body = json!({"prompt": prompt, "n_predict": output_tokens, "temperature": 0, "ignore_eos": true,
            "cache_prompt": false, "return_tokens": true});
        let began = Instant::now();
        let reply =
            http.post(format!("http://{}/completion", self.address)).body(body.to_string()).send().await;
        let body = reply.unwrap().error_for_status().unwrap().bytes().await.unwrap();
        let seconds = began.elapsed().as_secs_f64();
        let mut reply: Value = serde_json::from_slice(&body).unwrap();
        Answer {
            seconds,
            tokens: reply["tokens"].as_array().unwrap().len(),
            timings: reply["timings"].take(),
        }
    }
}
