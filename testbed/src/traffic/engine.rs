//! A stand-in engine whose metrics count the requests that it really serves. Each token is one character.
//!
//! On SIGTERM it does what vLLM 0.35 does:
//!
//! 1. It goes on listening, and `/health` goes on passing, but every new request is aborted. An aborted reply has the
//!    status 200 and the `finish_reason` `abort`.
//! 2. Running requests get `--shutdown-timeout` to finish, which by default is no time at all. Then they are aborted too.
//! 3. It still listens and aborts while it tears down, and then exits.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http::Request;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use super::record::{Event, REQUEST_ID, http_client};
use crate::node::lock;
use crate::serve::{Reply, reply, serve, streamed, with_header};

/// Stands for the time that vLLM takes to free its GPUs.
const TEARDOWN: Duration = Duration::from_secs(4);
const PROMPT_TOKENS: u64 = 20;
const FIRST_TOKEN_BUCKETS: [f64; 5] = [0.25, 1.0, 2.5, 10.0, f64::INFINITY];

#[derive(Clone, clap::Args)]
pub struct Options {
    #[arg(long, env = "POD_NAME")]
    name: String,
    #[arg(long, default_value = "0.0.0.0:8000")]
    listen: SocketAddr,
    /// In seconds, as vLLM's flag of this name
    #[arg(long, default_value_t = 0)]
    shutdown_timeout: u64,
    /// The time that each token takes
    #[arg(long, default_value_t = 50)]
    token_milliseconds: u64,
    /// The `host:port` of the client that keeps the record
    #[arg(long)]
    record: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Serving,
    Draining,
    Aborting,
}

#[derive(Default)]
struct State {
    phase: Phase,
    running: usize,
    generated: u64,
    first_token_seconds: Vec<f64>,
}

struct Engine {
    options: Options,
    http: reqwest::Client,
    state: Mutex<State>,
}

/// A request that counts as running until this is dropped, as it is when the client hangs up.
struct Running(Arc<Engine>);

impl Drop for Running {
    fn drop(&mut self) {
        lock(&self.0.state).running -= 1;
    }
}

pub async fn run(options: Options) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let listener = tokio::net::TcpListener::bind(options.listen).await?;
    let engine = Arc::new(Engine { options, http: http_client()?, state: Mutex::default() });
    let serving = engine.clone();
    tokio::spawn(serve(listener, None, move |_, request| serving.clone().answer(request)));
    terminate.recv().await;
    engine.shut_down().await
}

impl Engine {
    async fn shut_down(&self) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(self.options.shutdown_timeout);
        let running = {
            let mut state = lock(&self.state);
            state.phase = if self.options.shutdown_timeout == 0 { Phase::Aborting } else { Phase::Draining };
            state.running
        };
        self.report(Event::Signalled { pod: self.options.name.clone(), running }).await?;
        while lock(&self.state).running > 0 && Instant::now() < deadline {
            sleep(Duration::from_millis(100)).await;
        }
        lock(&self.state).phase = Phase::Aborting;
        sleep(TEARDOWN).await;
        self.report(Event::Exited { pod: self.options.name.clone() }).await
    }

    async fn report(&self, event: Event) -> Result<()> {
        if let Some(address) = &self.options.record {
            let request = self.http.post(format!("http://{address}/record")).body(json!(event).to_string());
            request.send().await?.error_for_status()?;
        }
        Ok(())
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Option<Reply> {
        Some(match request.uri().path() {
            "/health" => reply(200, ""),
            "/metrics" => reply(200, lock(&self.state).page()),
            "/v1/models" => reply(200, json!({"data": [{"id": "stand-in/model"}]}).to_string()),
            "/v1/completions" | "/v1/chat/completions" => {
                self.complete(request).await.unwrap_or_else(|error| reply(500, format!("{error:#}")))
            }
            _ => reply(404, ""),
        })
    }

    async fn complete(self: Arc<Self>, request: Request<Incoming>) -> Result<Reply> {
        let number = request.headers().get(REQUEST_ID).and_then(|value| value.to_str().ok()?.parse().ok());
        let body: Value = serde_json::from_slice(&request.into_body().collect().await?.to_bytes())?;
        let running = self.admit();
        // No reply is generated that the record does not know of.
        if let (Some(_), Some(request)) = (&running, number) {
            self.report(Event::Started { request, pod: self.options.name.clone() }).await?;
        }
        let tokens = generate(running, body["max_tokens"].as_u64().unwrap_or(16));
        let choice =
            |text: &str, reason| json!({"choices": [{"index": 0, "text": text, "finish_reason": reason}]});
        if body["stream"] == true {
            let events = tokens.map(move |token| choice(token.text, token.finish_reason).to_string());
            let events = events.chain(stream::iter(["[DONE]".to_owned()]));
            let events = streamed(events.map(|event| Bytes::from(format!("data: {event}\n\n"))));
            return Ok(with_header(events, "content-type", "text/event-stream; charset=utf-8"));
        }
        let tokens: Vec<_> = tokens.collect().await;
        let text: String = tokens.iter().map(|token| token.text).collect();
        let whole = choice(&text, tokens.last().and_then(|token| token.finish_reason));
        Ok(with_header(reply(200, whole.to_string()), "content-type", "application/json"))
    }

    fn admit(self: &Arc<Self>) -> Option<Running> {
        let mut state = lock(&self.state);
        (state.phase == Phase::Serving).then(|| {
            state.running += 1;
            Running(self.clone())
        })
    }
}

struct Token {
    text: &'static str,
    finish_reason: Option<&'static str>,
}

/// The tokens of a reply. A request that was not admitted gets only its abort.
fn generate(running: Option<Running>, tokens: u64) -> impl Stream<Item = Token> {
    const ABORT: Token = Token { text: "", finish_reason: Some("abort") };
    let began = Instant::now();
    stream::unfold(Some((running, 1)), move |next| async move {
        let (Some(running), position) = next? else { return Some((ABORT, None)) };
        sleep(Duration::from_millis(running.0.options.token_milliseconds)).await;
        {
            let mut state = lock(&running.0.state);
            if state.phase == Phase::Aborting {
                return Some((ABORT, None));
            }
            state.generated += 1;
            state.first_token_seconds.extend((position == 1).then(|| began.elapsed().as_secs_f64()));
        }
        let is_last = position >= tokens;
        let token = Token { text: ".", finish_reason: is_last.then_some("length") };
        Some((token, (!is_last).then_some((Some(running), position + 1))))
    })
}

impl State {
    fn page(&self) -> String {
        let waits = &self.first_token_seconds;
        let mut page = String::new();
        for (kind, name, value) in [
            ("gauge", "num_requests_running", self.running as f64),
            ("gauge", "num_requests_waiting", 0.0),
            ("gauge", "kv_cache_usage_perc", self.running as f64 / 256.0),
            ("counter", "prompt_tokens_total", (waits.len() as u64 * PROMPT_TOKENS) as f64),
            ("counter", "generation_tokens_total", self.generated as f64),
        ] {
            page += &format!("# TYPE vllm:{name} {kind}\nvllm:{name} {value}\n");
        }
        let name = "vllm:time_to_first_token_seconds";
        page += &format!("# TYPE {name} histogram\n");
        for bound in FIRST_TOKEN_BUCKETS {
            let count = waits.iter().filter(|wait| **wait <= bound).count();
            page +=
                &format!("{name}_bucket{{le=\"{}\"}} {count}\n", bound.to_string().replace("inf", "+Inf"));
        }
        page + &format!("{name}_count {}\n{name}_sum {}\n", waits.len(), waits.iter().sum::<f64>().abs())
    }
}
