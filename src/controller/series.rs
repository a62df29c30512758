//! The metrics that each autoscaler has.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use super::latency::Latency;
use super::lock;
use super::pool::PoolReport;
use super::report::ModelReport;
use super::shadow::FleetDifference;
use crate::api::PREFILL_POOL;
use crate::core::MAIN_POOL;
use crate::core::usage::Usage;

/// One autoscaler's series, which go when this does.
pub struct Gauges {
    all: Autoscalers,
    key: (String, String),
    /// Tells a recreated autoscaler's series from those of the one that it replaces.
    owner: u64,
    ups: u32,
    downs: u32,
}

/// What a round leaves for its autoscaler's series.
#[derive(Debug)]
pub struct GaugeValues {
    pub report: ModelReport,
    pub shadow: Option<FleetDifference>,
    /// Since this process began to count. Nothing until it has.
    pub usage: Option<Usage>,
    pub objective_share: Option<f64>,
    pub latencies: Vec<Latency>,
}

#[derive(Debug)]
struct State {
    owner: u64,
    figures: GaugeValues,
    ups: u32,
    downs: u32,
}

impl Gauges {
    /// Counts the change of the replicas that a round made, if it made one.
    pub fn count_change(&mut self, report: &PoolReport) {
        if let (Some(Ok(())), Some(decision)) = (&report.scaled, &report.decision) {
            *(if decision.desired > decision.current { &mut self.ups } else { &mut self.downs }) += 1;
        }
    }

    pub fn set(&self, figures: GaugeValues) {
        let state = State { owner: self.owner, figures, ups: self.ups, downs: self.downs };
        lock(&self.all.0).insert(self.key.clone(), state);
    }
}

impl Drop for Gauges {
    fn drop(&mut self) {
        let mut all = lock(&self.all.0);
        if all.get(&self.key).is_some_and(|state| state.owner == self.owner) {
            all.remove(&self.key);
        }
    }
}

/// Written out from the last reports, so that a value that is missing is absent and not stale.
#[derive(Clone, Debug, Default)]
pub struct Autoscalers(Arc<Mutex<BTreeMap<(String, String), State>>>);

impl Autoscalers {
    pub fn add(&self, namespace: &str, name: &str) -> Gauges {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Gauges {
            all: self.clone(),
            key: (namespace.to_owned(), name.to_owned()),
            owner: NEXT.fetch_add(1, Ordering::Relaxed),
            ups: 0,
            downs: 0,
        }
    }
}

type Series = Vec<(Vec<(&'static str, String)>, f64)>;
type Definition = (&'static str, &'static str, MetricType, fn(&State) -> Series);

const PER_AUTOSCALER: [Definition; 21] = [
    ("autoscaler_gpu_seconds", "GPU time that the model's pods have held.", MetricType::Counter, |state| {
        plain(state.figures.usage.map(|usage| usage.gpu_seconds))
    }),
    ("autoscaler_cost", "What that time has cost, where it has a price.", MetricType::Counter, |state| {
        plain(state.figures.usage.map(|usage| usage.cost).filter(|cost| *cost > 0.0))
    }),
    (
        "autoscaler_requests",
        "Requests that the model's engines have counted.",
        MetricType::Counter,
        |state| plain(state.figures.usage.and_then(|usage| usage.counted_requests())),
    ),
    ("autoscaler_late_requests", "Those that missed the objective.", MetricType::Counter, |state| {
        let usage = state.figures.usage.filter(|_| state.figures.objective_share.is_some());
        plain(usage.filter(|usage| usage.counted_requests().is_some()).map(|usage| usage.late_requests))
    }),
    (
        "autoscaler_objective_share",
        "The share of requests that must be in time.",
        MetricType::Gauge,
        |state| plain(state.figures.objective_share),
    ),
    ("autoscaler_objective_seconds", "The objective's limit on a latency.", MetricType::Gauge, |state| {
        per_latency(state, |latency| Some(latency.limit.as_secs_f64()))
    }),
    (
        "autoscaler_latency_seconds",
        "That latency at the objective's percentile, over about a minute.",
        MetricType::Gauge,
        |state| per_latency(state, |latency| latency.seconds),
    ),
    (
        "autoscaler_current_replicas",
        "Replicas that the workload is told to run.",
        MetricType::Gauge,
        |state| plain(state.figures.report.main().fleet.map(|fleet| fleet.replicas)),
    ),
    ("autoscaler_ready_replicas", "Replicas that are ready.", MetricType::Gauge, |state| {
        plain(state.figures.report.main().fleet.map(|fleet| fleet.ready))
    }),
    (
        "autoscaler_desired_replicas",
        "Replicas that the last decision asked for.",
        MetricType::Gauge,
        |state| plain(state.figures.report.main().decision.as_ref().map(|decision| decision.desired)),
    ),
    ("autoscaler_max_replicas", "The upper bound in force.", MetricType::Gauge, |state| {
        plain(state.figures.report.main().max_replicas)
    }),
    (
        "autoscaler_gpus_held",
        "GPUs that the workload's pods hold, terminating ones included.",
        MetricType::Gauge,
        |state| plain(state.figures.report.gpus().map(|gpus| gpus.held)),
    ),
    (
        "autoscaler_gpus_ordered",
        "GPUs of the replicas that the workload is told to run.",
        MetricType::Gauge,
        |state| plain(state.figures.report.gpus().map(|gpus| gpus.ordered)),
    ),
    (
        "autoscaler_prefill_replicas",
        "Replicas that the prefill pool is told to run.",
        MetricType::Gauge,
        |state| {
            let pool = state.figures.report.pools.iter().find(|pool| pool.name == PREFILL_POOL);
            plain(pool.and_then(|pool| pool.fleet).map(|fleet| fleet.replicas))
        },
    ),
    (
        "autoscaler_pool_replicas",
        "Replicas that each pool of a model with variants is told to run.",
        MetricType::Gauge,
        |state| {
            let pools = state.figures.report.mix().into_iter().flat_map(|mix| mix.pools);
            pools.map(|pool| (vec![("pool", pool.name)], pool.replicas.into())).collect()
        },
    ),
    ("autoscaler_observed", "A source's fleet total.", MetricType::Gauge, |state| {
        per_source(state, |advice| Some(advice.working.as_ref()?.total))
    }),
    ("autoscaler_target", "A source's target for one replica.", MetricType::Gauge, |state| {
        per_source(state, |advice| Some(advice.target))
    }),
    ("autoscaler_blind", "Whether a source has no value.", MetricType::Gauge, |state| {
        state.figures.report.pools.iter().flat_map(blindness).collect()
    }),
    (
        "autoscaler_condition",
        "Whether a condition is True; absent while it is Unknown.",
        MetricType::Gauge,
        |state| {
            let known = state
                .figures
                .report
                .conditions()
                .filter_map(|(kind, state)| Some((kind, state.reason, state.holds?)));
            known
                .map(|(kind, reason, holds)| {
                    (vec![("condition", kind.into()), ("reason", reason.into())], holds.into())
                })
                .collect()
        },
    ),
    ("autoscaler_scale_events", "Changes of the replicas.", MetricType::Counter, |state| {
        by_direction([("up", state.ups.into()), ("down", state.downs.into())])
    }),
    (
        "shadow_replica_hours",
        "Replica-hours that a shadow would have run above or below the real fleet.",
        MetricType::Counter,
        |state| {
            state
                .figures
                .shadow
                .map(|difference| by_direction([("more", difference.more), ("fewer", difference.fewer)]))
                .unwrap_or_default()
        },
    ),
];

fn plain(value: Option<impl Into<f64>>) -> Series {
    value.map(|value| (Vec::new(), value.into())).into_iter().collect()
}

fn per_latency(state: &State, value: impl Fn(&Latency) -> Option<f64>) -> Series {
    let series = |latency: &Latency| Some((vec![("latency", latency.label.to_owned())], value(latency)?));
    state.figures.latencies.iter().filter_map(series).collect()
}

fn by_direction(values: [(&str, f64); 2]) -> Series {
    values.map(|(direction, value)| (vec![("direction", direction.to_owned())], value)).into()
}

fn per_source(state: &State, value: impl Fn(&crate::api::status::Advice) -> Option<f64>) -> Series {
    let sources =
        state.figures.report.main().decision.iter().flat_map(|decision| decision.sources.iter().enumerate());
    sources
        .filter_map(|(index, advice)| {
            Some((vec![("source", index.to_string()), ("metric", advice.metric.clone())], value(advice)?))
        })
        .collect()
}

/// One series for each source of a pool, and one for the engines' metrics that an objective is judged by. At zero
/// replicas there is no pod to read, and that is no fault.
fn blindness(pool: &PoolReport) -> Series {
    let Some(decision) = &pool.decision else { return Vec::new() };
    let is_idle = pool.fleet.is_some_and(|fleet| fleet.replicas == 0);
    let sources = decision.sources.iter().enumerate().map(|(index, advice)| {
        (index.to_string(), &*advice.metric, advice.working.is_none() && !(is_idle && advice.pods.is_some()))
    });
    let objective = decision
        .plan
        .iter()
        .map(|plan| ("objective".to_owned(), "its objective", plan.pods.answered == 0 && !is_idle));
    let series = |(source, metric, is_blind): (String, &str, bool)| {
        let (source, metric) = match &*pool.name {
            MAIN_POOL => (source, metric.to_owned()),
            name => (format!("{name}/{source}"), format!("{metric} in the {name} pool")),
        };
        (vec![("source", source), ("metric", metric)], is_blind.into())
    };
    sources.chain(objective).map(series).collect()
}

impl Collector for Autoscalers {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (metric, help, kind, series) in PER_AUTOSCALER {
            let mut family = encoder.encode_descriptor(metric, help, None, kind)?;
            for ((namespace, name), state) in lock(&self.0).iter() {
                for (extra, value) in series(state) {
                    let labels =
                        [vec![("namespace", namespace.clone()), ("name", name.clone())], extra].concat();
                    let mut one = family.encode_family(&labels)?;
                    match kind {
                        MetricType::Counter => one
                            .encode_counter::<prometheus_client::encoding::NoLabelSet, _, f64>(
                                &value, None,
                            )?,
                        _ => one.encode_gauge(&value)?,
                    }
                }
            }
        }
        Ok(())
    }
}
