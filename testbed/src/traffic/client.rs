//! A client in a pod. It reaches engines as any client does, by a Service's name, and never sends a request twice.
//!
//! | Request | Effect |
//! |---|---|
//! | `POST /send` | Sends one [`Completion`], and answers at once with its number. |
//! | `POST /repeat` | Starts a user who sends a [`Completion`] again and again. |
//! | `POST /stop` | Lets every such user finish its request, and send no more. |
//! | `POST /record` | Records an engine's [`Event`]. |
//! | `GET /record/N` | Gives the record from entry `N` on. |

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use http::Request;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::record::{Event, REQUEST_ID, Record, http_client};
use crate::node::lock;
use crate::serve::{reply, serve};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Completion {
    /// A Service's `name:port`.
    pub address: String,
    /// Each request asks for a random number of tokens in this range.
    pub tokens: std::ops::Range<usize>,
    pub stream: bool,
    /// The request fails after this long without a byte.
    pub patience: Duration,
}

struct State {
    http: reqwest::Client,
    began: Instant,
    requests: AtomicU64,
    is_stopped: AtomicBool,
    record: Mutex<Vec<Record>>,
}

pub async fn run(address: SocketAddr) -> Result<()> {
    let state = Arc::new(State {
        http: http_client()?,
        began: Instant::now(),
        requests: AtomicU64::default(),
        is_stopped: AtomicBool::default(),
        record: Mutex::default(),
    });
    let handler = move |_, request| {
        let answer = state.clone().obey(request);
        async {
            Some(match answer.await {
                Ok(answer) => reply(200, answer.to_string()),
                Err(error) => reply(400, format!("{error:#}")),
            })
        }
    };
    serve(tokio::net::TcpListener::bind(address).await?, None, handler).await;
    Ok(())
}

impl State {
    async fn obey(self: Arc<Self>, request: Request<Incoming>) -> Result<Value> {
        let path = request.uri().path().to_owned();
        let body = request.into_body().collect().await?.to_bytes();
        if let Some(first) = path.strip_prefix("/record/") {
            return Ok(json!(lock(&self.record).get(first.parse()?..).unwrap_or_default()));
        }
        match path.as_str() {
            "/health" => {}
            "/record" => self.note(serde_json::from_slice(&body)?),
            "/stop" => self.is_stopped.store(true, Ordering::Relaxed),
            "/send" => {
                let (completion, number) = (serde_json::from_slice(&body)?, self.next_number());
                tokio::spawn(async move { self.send(number, &completion).await });
                return Ok(number.into());
            }
            "/repeat" => {
                let completion = serde_json::from_slice(&body)?;
                tokio::spawn(async move {
                    while !self.is_stopped.load(Ordering::Relaxed) {
                        // The second is the least time between two requests, should they fail at once.
                        let pause = tokio::time::sleep(Duration::from_secs(1));
                        tokio::join!(self.send(self.next_number(), &completion), pause);
                    }
                });
            }
            _ => bail!("{path} is not a path of the client"),
        }
        Ok(Value::Null)
    }

    fn next_number(&self) -> u64 {
        self.requests.fetch_add(1, Ordering::Relaxed)
    }

    fn note(&self, event: Event) {
        lock(&self.record).push(Record { seconds: self.began.elapsed().as_secs_f64(), event });
    }

    async fn send(&self, request: u64, completion: &Completion) {
        self.note(Event::Sent { request });
        self.note(match self.complete(request, completion).await {
            Ok(()) => Event::Completed { request },
            Err(error) => Event::Failed { request, cause: format!("{error:#}") },
        });
    }

    async fn complete(&self, number: u64, completion: &Completion) -> Result<()> {
        let tokens = fastrand::usize(completion.tokens.clone());
        let body = json!({"model": "stand-in/model", "prompt": "Go on.", "max_tokens": tokens, "stream": completion.stream});
        let request = self.http.post(format!("http://{}/v1/completions", completion.address));
        let request = request.header(REQUEST_ID, number).header("content-type", "application/json");
        let mut response = timeout(completion.patience, request.body(body.to_string()).send()).await??;
        let mut bytes = Vec::new();
        while let Some(chunk) = timeout(completion.patience, response.chunk()).await?? {
            bytes.extend(chunk);
        }
        let text = String::from_utf8(bytes)?;
        ensure!(response.status() == 200, "{}: {text}", response.status());
        check_whole(&text, tokens, completion.stream)
    }
}

/// An aborted reply has the status 200 too, so only its text tells.
fn check_whole(reply: &str, tokens: usize, is_stream: bool) -> Result<()> {
    let parts: Vec<_> = match is_stream {
        true => {
            let events = reply.strip_suffix("data: [DONE]\n\n").context("the stream has no end")?;
            events.lines().filter_map(|line| line.strip_prefix("data: ")).collect()
        }
        false => vec![reply],
    };
    let (mut received, mut reason) = (0, Value::Null);
    for part in parts {
        let mut choice = serde_json::from_str::<Value>(part)?["choices"][0].take();
        received += choice["text"].as_str().map_or(0, str::len);
        reason = choice["finish_reason"].take();
    }
    ensure!(
        received == tokens && reason == "length",
        "{received} of {tokens} tokens, finish_reason {reason}"
    );
    Ok(())
}
