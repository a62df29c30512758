//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Router, routing::get};
use http::{StatusCode, header};

use super::Shared;
use super::cache::Stale;

pub async fn serve(listener: tokio::net::TcpListener, shared: Arc<Shared>) {
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics));
    if let Err(error) = axum::serve(listener, routes.with_state(shared)).await {
        tracing::error!("the HTTP server stopped: {error}");
    }
}

/// A standby is ready too, or a rolling update would wait for it for ever.
async fn ready(State(shared): State<Arc<Shared>>) -> (StatusCode, String) {
    match shared.watches.autoscalers.check_all() {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(Stale::ForNow) => (StatusCode::SERVICE_UNAVAILABLE, "listing podautoscalers\n".into()),
        Err(Stale::Failing(trouble)) => (StatusCode::SERVICE_UNAVAILABLE, format!("{trouble}\n")),
    }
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
