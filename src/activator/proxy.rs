//! One request's way through: refused, held, or passed on once.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri, Version, header};
use http_body::Body;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use tokio::time::{Instant, timeout_at};

use super::backend::{Connection, Download};
use super::client::Client;
use super::gauges::{Counted, Gauges};
use super::headers;
use super::origin::Origin;
use super::sockets::Sockets;
use super::upload::{Upload, UploadError};
use super::upstream::{Unavailable, Upstream};
use super::wake::{WakeRules, WhileAsleep};

const RETRY_AFTER: HeaderValue = HeaderValue::from_static("10");

type Reply = Response<Either<Download, Full<Bytes>>>;

pub struct Options {
    pub listen: SocketAddr,
    pub metrics_listen: SocketAddr,
    pub upstream: Origin,
    pub hold_timeout: Duration,
    pub max_held: u32,
    pub max_body_bytes: u64,
    /// Held requests a second.
    pub release_rate: u32,
    pub wake_rules: WakeRules,
    pub shutdown_delay: Duration,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
enum Failure {
    #[error("the client hung up while its request was held")]
    HungUp,
    #[error("the model is starting, and too many requests are waiting for it")]
    Full,
    #[error("the activator has as many requests as its limit on open files allows")]
    NoSocket,
    #[error("the model did not start in time")]
    TimedOut,
    #[error("the model is not running, and this request does not start it")]
    Asleep,
    #[error("the model failed before it answered; the request may have reached it, and was not sent again")]
    UpstreamFailed,
    #[error("only requests for a path are passed on")]
    NoPath,
    #[error(transparent)]
    Upload(#[from] UploadError),
}

impl Failure {
    /// `None` if there is nobody to answer.
    fn status_and_cause(self) -> Option<(StatusCode, &'static str)> {
        Some(match self {
            Self::HungUp => return None,
            Self::Full | Self::NoSocket => (StatusCode::SERVICE_UNAVAILABLE, "full"),
            Self::TimedOut => (StatusCode::SERVICE_UNAVAILABLE, "timed_out"),
            Self::Asleep => (StatusCode::SERVICE_UNAVAILABLE, "asleep"),
            Self::UpstreamFailed => (StatusCode::BAD_GATEWAY, "upstream_failed"),
            Self::NoPath | Self::Upload(UploadError::Broken) => (StatusCode::BAD_REQUEST, "bad_request"),
            Self::Upload(UploadError::TooLarge) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::Upload(UploadError::TooSlow) => (StatusCode::REQUEST_TIMEOUT, "too_slow"),
        })
    }
}

pub struct Proxy {
    pub options: Options,
    pub gauges: Arc<Gauges>,
    pub sockets: Sockets,
    pub upstream: Arc<Upstream>,
}

impl Proxy {
    pub fn new(options: Options, sockets: Sockets) -> Self {
        let upstream = Upstream::new(options.upstream.address.clone(), options.release_rate, sockets.clone());
        Self { upstream: upstream.into(), gauges: Arc::default(), sockets, options }
    }

    /// `None` if the client hung up while it was held.
    pub async fn answer(&self, request: Request<Incoming>, client: &Client) -> Option<Reply> {
        let while_asleep = self.options.wake_rules.apply(&request);
        client.set_may_be_sending(!request.body().is_end_stream());
        let outcome = self.pass_on(request, client, &while_asleep).await;
        let leaves_body_unread = outcome.is_err() && client.may_be_sending();
        let mut reply = match (outcome, while_asleep) {
            (Ok(reply), _) => reply.map(Either::Left),
            (Err(Failure::Asleep | Failure::NoSocket), WhileAsleep::Answer(body)) => own_reply(body),
            (Err(Failure::Asleep), WhileAsleep::AllowPreflight(headers)) => {
                let mut reply = own_reply(Bytes::new());
                *reply.headers_mut() = headers;
                reply
            }
            (Err(failure), _) => self.refuse(failure)?,
        };
        if leaves_body_unread || self.sockets.are_scarce() || self.gauges.is_draining.load(Relaxed) {
            reply.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        Some(reply)
    }

    async fn pass_on(
        &self,
        request: Request<Incoming>,
        client: &Client,
        while_asleep: &WhileAsleep,
    ) -> Result<Response<Download>, Failure> {
        let (mut head, body) = request.into_parts();
        let origin = &self.options.upstream;
        let path = head
            .uri
            .path_and_query()
            .filter(|path| head.method != Method::CONNECT && path.path().starts_with('/'));
        head.uri = match (path.ok_or(Failure::NoPath)?, origin.prefix.as_str()) {
            (path, "") => path.clone().into(),
            (path, prefix) => Uri::try_from(format!("{prefix}{path}")).map_err(|_| Failure::NoPath)?,
        };
        head.version = Version::HTTP_11;
        let body = Upload::begin(body, self.options.max_body_bytes).await?;
        client.set_may_be_sending(!body.is_read_whole());
        headers::forward(
            &mut head.headers,
            origin.host.clone(),
            client.address.clone(),
            body.size_hint().exact(),
        );

        let wakes = matches!(while_asleep, WhileAsleep::Wake);
        let counted = wakes.then(|| {
            self.gauges.arrivals.inc();
            Counted::new(&self.gauges.requests)
        });
        let (mut request, deadline) =
            (Request::from_parts(head, body), Instant::now() + self.options.hold_timeout);
        loop {
            let found = match while_asleep {
                WhileAsleep::Wake => self.upstream.at_once().await,
                other => Box::pin(self.upstream.without_holding(other)).await,
            };
            let mut connection = match found {
                Ok(connection) => connection,
                Err(Unavailable::NoSocket) => return Err(Failure::NoSocket),
                Err(Unavailable::Down) if wakes => Box::pin(self.hold(client, deadline)).await?,
                Err(Unavailable::Down) => return Err(Failure::Asleep),
            };
            let mut error = match connection.sender.try_send_request(request).await {
                Ok(mut reply) => {
                    headers::drop_hop_by_hop(reply.headers_mut());
                    *reply.version_mut() = Version::HTTP_11;
                    return Ok(reply.map(|body| Download::new(body, connection, counted)));
                }
                Err(error) => error,
            };
            // It comes back only if not one byte of it was written.
            request = match error.take_message().filter(|_| Instant::now() < deadline) {
                Some(unsent) => unsent,
                None => {
                    let error = error.into_error();
                    let of_upload = error.source().and_then(|cause| cause.downcast_ref::<UploadError>());
                    return Err(of_upload.map_or(Failure::UpstreamFailed, |cause| Failure::Upload(*cause)));
                }
            };
        }
    }

    async fn hold(&self, client: &Client, deadline: Instant) -> Result<Connection, Failure> {
        if self.gauges.held.get() >= self.options.max_held.into() {
            return Err(Failure::Full);
        }
        if self.sockets.are_scarce() {
            return Err(Failure::NoSocket);
        }
        let _held = Counted::new(&self.gauges.held);
        let _second_handle = self.sockets.count_one();
        tokio::select! {
            biased;
            Ok(()) = client.hangs_up() => Err(Failure::HungUp),
            turn = timeout_at(deadline, self.upstream.in_turn()) => turn.map_err(|_| Failure::TimedOut),
        }
    }

    /// In the shape of OpenAI's errors, which its clients show.
    fn refuse(&self, failure: Failure) -> Option<Reply> {
        let (status, cause) = failure.status_and_cause()?;
        self.gauges.refusals.get_or_create(&[("cause", cause)]).inc();
        let error = serde_json::json!({"error": {"message": failure.to_string(), "type": "activator_error", "code": cause}});
        let mut reply = own_reply(error.to_string().into());
        *reply.status_mut() = status;
        if status == StatusCode::SERVICE_UNAVAILABLE {
            reply.headers_mut().insert(header::RETRY_AFTER, RETRY_AFTER);
        }
        Some(reply)
    }
}

fn own_reply(body: Bytes) -> Reply {
    let kind = if body.starts_with(b"{") { "application/json" } else { "text/plain" };
    let mut reply = Response::new(Either::Right(Full::new(body)));
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    reply
}
