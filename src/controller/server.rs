//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Router, routing::get};
use http::{StatusCode, header};
use tokio::net::TcpListener;

use super::Shared;
use super::store::Stale;

/// For this long a watch may go unanswered before the process counts as unhealthy.
const PATIENCE: Duration = Duration::from_secs(30);

pub async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    let routes = Router::new()
        .route("/healthz", get(healthy))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics));
    if let Err(error) = axum::serve(listener, routes.with_state(shared)).await {
        tracing::error!("the HTTP server stopped: {error}");
    }
}

/// A refusal is an answer, and no new process would get another.
async fn healthy(State(shared): State<Arc<Shared>>) -> (StatusCode, String) {
    verdict(shared.watches.outages().into_iter().filter(|(_, unanswered)| *unanswered > PATIENCE))
}

/// A standby is ready too, or a rolling update would wait for it for ever.
async fn ready(State(shared): State<Arc<Shared>>) -> (StatusCode, String) {
    verdict(shared.watches.outages().into_iter())
}

fn verdict(outages: impl Iterator<Item = (Stale, Duration)>) -> (StatusCode, String) {
    let line = |(stale, _)| match stale {
        Stale::ForNow(_) => "a list is under way\n".to_owned(),
        Stale::Failing(trouble) => format!("{trouble}\n"),
    };
    let text: String = outages.map(line).collect();
    if text.is_empty() { (StatusCode::OK, "ok\n".into()) } else { (StatusCode::SERVICE_UNAVAILABLE, text) }
}

async fn metrics(State(shared): State<Arc<Shared>>) -> Response {
    match shared.telemetry.encode(
        shared.shadow || shared.gate.is_open(),
        shared.context.http.sockets.overflow.load(Ordering::Relaxed),
    ) {
        Ok(text) => {
            ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
                .into_response()
        }
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
