//! A stand-in inference server's replies.

use std::io::Write;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use futures::{FutureExt, StreamExt, stream};
use http::{Method, Request};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::{Value, json};

use super::world::{Part, lock};
use super::{Fault, PodId, World};
use crate::serve::{Reply, reply, streamed, with_header};

const MODEL: &str = "stand-in/model";
/// Even a reply that is meant never to end does.
const LONGEST: Duration = Duration::from_secs(60);

pub async fn answer(world: Arc<World>, pod: Arc<PodId>, request: Request<Incoming>) -> Option<Reply> {
    let path = request.uri().path();
    let is_page = request.method() == Method::GET && path != "/v1/models";
    let part = world.part(&pod, is_page);
    let authorization = request.headers().get("authorization").and_then(|value| value.to_str().ok());
    // Any token where none is due is refused too, so that tests notice one that leaks.
    if authorization != part.load.token.as_ref().map(|token| format!("Bearer {token}")).as_deref() {
        return Some(reply(401, "unauthorized"));
    }
    if !is_page {
        return if request.method() == Method::GET {
            Some(reply(200, json!({"data": [{"id": MODEL}]}).to_string()))
        } else {
            complete(world, pod, &part, request).await
        };
    }
    if part.load.endpoint.as_ref().is_some_and(|(_, own)| own != path) {
        return Some(reply(404, "not found"));
    }
    let page = || part.rendered.clone().unwrap_or_else(|| part.fill(&part.load.page));
    Some(match &part.fault {
        None => {
            let (page, padding) = (Bytes::from(page()), lock(&world.padding).clone());
            let length = (page.len() + padding.len()).to_string();
            with_header(
                with_header(streamed(stream::iter([page, padding])), "content-length", &length),
                "content-type",
                "text/plain; version=0.0.4",
            )
        }
        Some(Fault::Page(page)) => reply(200, part.fill(page)),
        Some(Fault::Status(status)) => reply(*status, page()),
        Some(Fault::Hang) => return tokio::time::sleep(LONGEST).then(|()| async { None }).await,
        Some(Fault::HangUp) => return None,
        Some(Fault::Endless) => streamed(stream::repeat(Bytes::from("x".repeat(1 << 16))).take(1 << 14)),
        Some(Fault::Drip) => streamed(
            stream::iter(0..600).then(|_| tokio::time::sleep(LONGEST / 600).map(|()| Bytes::from("#"))),
        ),
        Some(Fault::GzipBomb) => {
            // A gzip stream may be many members in a row: this one is a gibibyte.
            static MEMBER: LazyLock<Bytes> = LazyLock::new(|| gzip(&vec![b'x'; 1 << 20]));
            with_header(streamed(stream::repeat(MEMBER.clone()).take(1024)), "content-encoding", "gzip")
        }
        Some(Fault::Flood(name)) => {
            let name = name.clone();
            streamed(stream::iter(0..1000).map(move |a| {
                (0..1000).map(|b| format!("{name}{{a=\"{a}\",b=\"{b}\"}} 1\n")).collect::<String>().into()
            }))
        }
        Some(Fault::Redirect(location)) => with_header(reply(302, ""), "location", location),
        Some(Fault::SlashAndGzip) if path.ends_with('/') => {
            with_header(reply(200, gzip(page().as_bytes())), "content-encoding", "gzip")
        }
        Some(Fault::SlashAndGzip) => with_header(reply(307, ""), "location", &format!("{path}/")),
    })
}

/// Like vLLM, it reports its load only when asked, on a non-streaming completion for its own model.
async fn complete(
    world: Arc<World>,
    pod: Arc<PodId>,
    part: &Part,
    request: Request<Incoming>,
) -> Option<Reply> {
    let asked = request.headers().contains_key("endpoint-load-metrics-format");
    let body: Value = serde_json::from_slice(&request.into_body().collect().await.ok()?.to_bytes()).ok()?;
    if body["model"] != MODEL || body["max_tokens"] != 1 || body["stream"] == true {
        return Some(reply(400, "expected a one-token completion"));
    }
    let work = Duration::from_secs_f64(part.load.completion_seconds);
    // Spawned, so that the count falls even if the client hangs up.
    let generation = tokio::spawn(async move {
        world.count_completion(&pod, true);
        tokio::time::sleep(work).await;
        world.count_completion(&pod, false);
    });
    generation.await.ok()?;
    let completion = reply(200, json!({"choices": [{"text": "."}]}).to_string());
    Some(if asked && !part.load.orca.is_empty() {
        with_header(completion, "endpoint-load-metrics", &part.fill(&part.load.orca))
    } else {
        completion
    })
}

impl Part {
    fn fill(&self, template: &str) -> String {
        template.replace("{share}", &self.share.to_string()).replace("{counter}", &self.counter.to_string())
    }
}

fn gzip(bytes: &[u8]) -> Bytes {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap_or_default().into()
}
