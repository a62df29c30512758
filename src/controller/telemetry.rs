//! The controller's own metrics.

use std::fmt;
use std::sync::atomic::Ordering;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::budgets::metrics::{BudgetFigures, BudgetSeries};
use super::lock;
use super::series::{Autoscalers, Gauges};

type Labelled = Family<[(&'static str, String); 1], Counter>;

pub struct Telemetry {
    registry: Registry,
    scrapes: Histogram,
    decisions: Histogram,
    errors: Labelled,
    api_requests: Labelled,
    rounds: Counter,
    missed_rounds: Counter,
    unpooled: Counter,
    leader: Gauge,
    autoscalers: Autoscalers,
    budgets: BudgetSeries,
}

impl Telemetry {
    pub fn new() -> Self {
        let latency = || Histogram::new(exponential_buckets(0.001, 2.0, 14));
        let mut this = Self {
            registry: Registry::with_prefix("inferscale"),
            scrapes: latency(),
            decisions: latency(),
            errors: Family::default(),
            api_requests: Family::default(),
            rounds: Counter::default(),
            missed_rounds: Counter::default(),
            unpooled: Counter::default(),
            leader: Gauge::default(),
            autoscalers: Autoscalers::default(),
            budgets: BudgetSeries::default(),
        };
        let registry = &mut this.registry;
        registry.register("scrape_duration_seconds", "Time to read one page", this.scrapes.clone());
        registry.register(
            "decision_duration_seconds",
            "Time from a round being due to its decision",
            this.decisions.clone(),
        );
        registry.register("errors", "Failed reads and writes, by condition reason", this.errors.clone());
        registry.register("api_requests", "Requests to the API server", this.api_requests.clone());
        registry.register("rounds", "Rounds begun", this.rounds.clone());
        registry.register(
            "rounds_missed",
            "Rounds skipped because the one before was still running",
            this.missed_rounds.clone(),
        );
        registry.register(
            "unpooled_scrapes",
            "Scrapes on a connection of their own, for lack of open files",
            this.unpooled.clone(),
        );
        registry.register("leader", "Whether this process is the one that decides", this.leader.clone());
        registry.register_collector(Box::new(this.autoscalers.clone()));
        registry.register_collector(Box::new(this.budgets.clone()));
        this
    }

    pub fn budgets(&self, figures: Vec<BudgetFigures>) {
        *lock(&self.budgets.0) = figures;
    }

    pub fn scraped(&self, took: Duration) {
        self.scrapes.observe(took.as_secs_f64());
    }

    pub fn decided(&self, took: Duration) {
        self.decisions.observe(took.as_secs_f64());
    }

    pub fn error(&self, cause: &str) {
        self.errors.get_or_create(&[("cause", cause.to_owned())]).inc();
    }

    pub fn api_request(&self, method: &http::Method) {
        self.api_requests.get_or_create(&[("method", method.to_string())]).inc();
    }

    /// A round begins, this many intervals after the last.
    pub fn round(&self, intervals: u64) {
        self.rounds.inc();
        self.missed_rounds.inc_by(intervals.saturating_sub(1));
    }

    pub fn autoscaler(&self, namespace: &str, name: &str) -> Gauges {
        self.autoscalers.add(namespace, name)
    }

    /// OpenMetrics text.
    pub fn encode(&self, leader: bool, unpooled: u64) -> Result<String, fmt::Error> {
        self.leader.set(leader.into());
        self.unpooled.inner().store(unpooled, Ordering::Relaxed);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).map(|()| text)
    }
}
