//! The activator's counts, and the port that shows them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use axum::{Router, routing::get};
use http::{StatusCode, header};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

#[derive(Default)]
pub struct Gauges {
    /// A request that begins and ends between two scrapes shows in no gauge, but it does show here.
    pub arrivals: Counter,
    pub requests: Gauge,
    pub held: Gauge,
    pub refusals: Family<[(&'static str, &'static str); 1], Counter>,
    pub is_draining: AtomicBool,
}

/// One in a gauge, for as long as this lives. A request that is cancelled is simply dropped.
pub struct Counted(Gauge);

impl Counted {
    pub fn new(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

pub async fn serve(listener: TcpListener, gauges: Arc<Gauges>) {
    let mut registry = Registry::with_prefix("inferscale_activator");
    registry.register("arrivals", "Requests that may wake the model", gauges.arrivals.clone());
    registry.register("requests", "Requests that are held or in flight", gauges.requests.clone());
    registry.register("held_requests", "Requests that wait for the upstream", gauges.held.clone());
    registry.register("refusals", "Requests that the activator answered itself", gauges.refusals.clone());
    let registry = Arc::new(registry);
    let metrics = move || async move {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
        Ok::<_, StatusCode>((
            [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
            text,
        ))
    };
    let ready = move || async move {
        match gauges.is_draining.load(Relaxed) {
            true => (StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
            false => (StatusCode::OK, "ok\n"),
        }
    };
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready));
    if let Err(error) = axum::serve(listener, routes).await {
        tracing::error!("the metrics server stopped: {error}");
    }
}
