//! Adds each round's pods and requests to an autoscaler's usage.

use jiff::Timestamp;

use super::autoscaler::DUPLICATE;
use super::pool::{PoolReading, PoolReport};
use super::report::ModelReport;
use crate::api::status::{Status, UsageRecord};
use crate::api::{Config, PoolConfig, SourceKind};
use crate::cluster::Pod;
use crate::core::Phase;
use crate::core::usage::{PodUsage, RequestCounter, RequestCounts, RoundUsage, Usage};
use crate::sources::Survey;

/// Well inside the longest gap that a new process fills.
const IDLE_WRITE_SECONDS: f64 = 600.0;

pub struct UsageRecorder {
    /// Nothing while the status holds a later release's record, which is left as it is.
    record: Option<UsageRecord>,
    requests: RequestCounter,
    unstored: Usage,
    /// What this process has seen for itself, which leaves out the gap that it found at its start.
    pub own: Option<Usage>,
}

/// What one round found of a model.
pub struct ModelRound<'a> {
    pub config: Option<&'a Config>,
    pub readings: &'a [PoolReading],
    pub report: &'a ModelReport,
    /// What the strategy counted, if it has an objective.
    pub judged: Option<RequestCounts>,
}

impl ModelRound<'_> {
    /// What was read of the pools that answer requests, which a prefill pool does not.
    pub fn serving(&self) -> Vec<&Survey> {
        let pools = self.readings.iter().zip(self.config.iter().flat_map(|config| config.pools()));
        pools
            .filter(|(_, pool)| pool.phase != Phase::Prefill)
            .filter_map(|(reading, _)| reading.survey())
            .collect()
    }
}

impl UsageRecorder {
    pub fn new(stored: &Status) -> Self {
        Self {
            record: UsageRecord::read(stored.usage.as_ref()).ok(),
            requests: RequestCounter::default(),
            unstored: Usage::default(),
            own: None,
        }
    }

    pub fn store(&mut self, status: &mut Status) {
        status.usage = self.record.as_ref().and_then(UsageRecord::stored).or(status.usage.take());
        self.unstored = Usage::default();
    }

    /// Whether what was counted since it was last stored is worth a write. Time alone seldom is.
    pub fn has_news(&self) -> bool {
        let Usage { seconds, gpu_seconds, cost, requests, .. } = self.unstored;
        gpu_seconds + cost + requests > 0.0 || seconds >= IDLE_WRITE_SECONDS
    }

    /// A round in which any pool could not be counted adds nothing, and the next one fills the gap. A duplicate's
    /// pods are counted by the older autoscaler.
    pub fn add(&mut self, round: &ModelRound, now: Timestamp) {
        let gpu_price = gpu_price(round);
        let Some(pods) = pods(round, gpu_price).filter(|_| round.report.main().able.reason != DUPLICATE)
        else {
            return;
        };
        let served = self.served(round);
        let Some(record) = &mut self.record else { return };
        let end = now.as_duration().as_secs_f64();
        let (mode, is_shared) =
            (round.report.mode(), round.readings.iter().any(PoolReading::is_counted_elsewhere));
        let usage = record.meter.measure(RoundUsage { now: end, pods: &pods, served, mode, is_shared });
        usage.into_iter().for_each(|usage| record.history.record(end, usage));
        self.unstored.add(usage.unwrap_or_default(), 1.0);
        record.since.get_or_insert(now);
        record.gpu_price = gpu_price.or(record.gpu_price.filter(|_| may_have_a_price(round)));
        match &mut self.own {
            Some(own) => own.add(usage.unwrap_or_default(), 1.0),
            None => self.own = Some(Usage::default()),
        }
    }

    fn served(&mut self, round: &ModelRound) -> Option<RequestCounts> {
        let (main, surveys) =
            (round.config?.main(), Some(round.serving()).filter(|surveys| !surveys.is_empty())?);
        let is_idle = surveys.iter().all(|survey| survey.members.fleet.ready == 0) && !round.report.is_down();
        if main.objective.is_some() {
            // Should the objective go, the totals from before it would count this time again.
            self.requests = RequestCounter::default();
            return round
                .judged
                .or(is_idle.then_some(RequestCounts { late: Some(0.0), ..RequestCounts::default() }));
        }
        let totals = || surveys.iter().flat_map(|survey| survey.finished());
        let requests = self.requests.count(totals());
        let reads_pages = main.sources.iter().any(|source| matches!(source.kind, SourceKind::Pod(_)));
        (totals().any(|(_, total)| total.is_some()) || (is_idle && reads_pages))
            .then_some(RequestCounts { requests, ..RequestCounts::default() })
    }
}

/// What one of the main pool's GPUs costs an hour: by the spec, or else by the budget.
fn gpu_price(ModelRound { config, report, .. }: &ModelRound) -> Option<f64> {
    let written = config.and_then(|config| config.main().price).zip(gpus_per_replica(report.main()));
    written.map(|(price, gpus)| price / gpus).or(report.budget.as_ref().and_then(|budget| budget.gpu_price))
}

/// Whether a price may be in force though none could be worked out, as when the spec is invalid.
fn may_have_a_price(ModelRound { config, report, .. }: &ModelRound) -> bool {
    config.is_none_or(|config| config.main().price.is_some())
        || report.budget.as_ref().is_some_and(|budget| budget.membership.is_none())
}

fn gpus_per_replica(pool: &PoolReport) -> Option<f64> {
    pool.gpus.map(|gpus| f64::from(gpus.per_replica)).filter(|gpus| *gpus > 0.0)
}

/// Those of every pool that have a node, the terminating ones included. Nothing if a pool could not be read.
fn pods(
    ModelRound { config, readings, report, .. }: &ModelRound,
    gpu_price: Option<f64>,
) -> Option<Vec<PodUsage>> {
    let mut all = Vec::new();
    for (place, (reading, pool)) in readings.iter().zip(&report.pools).enumerate() {
        let price =
            config.and_then(|config| config.pools().nth(place)).and_then(|own: &PoolConfig| own.price);
        let pods = reading.pods()?;
        let pods_per_replica =
            reading.workload().and_then(|(_, members)| members.groups.first().map(Vec::len));
        let usage = |pod: &Pod| {
            let gpus = f64::from(pod.devices.gpus());
            let replicas = gpus_per_replica(pool)
                .map_or(1.0 / pods_per_replica.unwrap_or(1) as f64, |whole| gpus / whole);
            // Kubernetes cuts its times off at the second.
            let since = pod.placed.or(pod.created).map_or(0.0, |time| time.as_second() as f64 + 0.5);
            let price_per_hour = price.map(|price| price * replicas).or(gpu_price.map(|price| price * gpus));
            PodUsage { since, gpus, replicas, price_per_hour }
        };
        all.extend(pods.filter(|pod| pod.node.is_some() && !pod.has_ended).map(|pod| usage(pod)));
    }
    Some(all)
}
