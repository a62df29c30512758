//! Replays requests through a model of a fleet, scaled by the controller's own decision core.
//!
//! ```text
//! trace, curve or shape -> Traffic -> replay(Cluster of engines <-> Scaler) -> Score
//!                                 report: several replays side by side
//!                                 search: many replays, for the cheapest setting, screened on a fluid model
//!                                  fleet: several models in lock-step, under one budget
//! ```

pub mod autoscaler;
pub mod baseline;
mod calibration;
pub mod cluster;
pub mod curve;
pub mod demand;
pub mod design;
pub mod engine;
pub mod fleet;
mod fluid;
pub mod gauge;
pub mod history;
pub mod impact;
pub mod input;
pub mod manifest;
mod pod;
pub mod proxy;
mod query;
pub mod replay;
pub mod report;
pub mod search;
pub mod shape;
mod spot;
#[cfg(test)]
mod tests;
pub mod trace;
pub mod traffic;
pub mod tune;
pub mod variants;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;

pub use self::cluster::Balancer;
pub use self::engine::Engine;
use self::replay::Score;
pub use self::shape::{Lengths, Shape};
pub use self::spot::SpotOffer;
pub use self::traffic::{MAX_SECONDS, Traffic};
use crate::core::{Objective, Phase};
use crate::text::{duration, number};

/// The largest fleet that is simulated.
pub const MAX_REPLICAS: u32 = 2000;

/// Everything about a replay except the load and the autoscaler.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Setup {
    pub engine: Engine,
    pub balancer: Balancer,
    pub startup_seconds: f64,
    /// The time that a removed pod gets, if not all that it needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain_seconds: Option<f64>,
    /// The controller's scrape interval.
    pub interval_seconds: f64,
    pub gpus_per_replica: f64,
    #[serde(rename = "objective")]
    pub goal: Goal,
    pub seed: u64,
    #[serde(skip)]
    pub variants: BTreeMap<String, VariantSetup>,
}

/// What is known of a variant beside its manifest.
#[derive(Clone, Debug, Default)]
pub struct VariantSetup {
    /// Without one, it has the main pool's, at its `capacity` times the speed.
    pub engine: Option<Engine>,
    /// With the notice that it gives, in seconds.
    pub offer: Option<(SpotOffer, f64)>,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            engine: Engine::default(),
            balancer: Balancer::LeastRequests,
            startup_seconds: 120.0,
            drain_seconds: None,
            interval_seconds: 2.0,
            gpus_per_replica: 1.0,
            goal: Goal { ttft_seconds: 2.0, tpot_seconds: None, share: 0.99 },
            seed: 1,
            variants: BTreeMap::new(),
        }
    }
}

impl Setup {
    /// Refuses traffic that lasts so many `seconds` that its rounds would take too long to run.
    pub fn check_length(&self, seconds: f64) -> Result<()> {
        ensure!(
            seconds / self.interval_seconds <= MAX_SECONDS / 2.0,
            "the load lasts more than 1.3 million decisions; shorten --duration, or lengthen --scrape-interval"
        );
        Ok(())
    }
}

/// The objective that a replay is scored against.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Goal {
    pub ttft_seconds: f64,
    pub tpot_seconds: Option<f64>,
    /// The share of requests that must keep to both limits.
    pub share: f64,
}

impl Goal {
    /// Whether one request kept to the limits. A reply of one token has no `tpot`.
    fn admits(&self, ttft: f64, tpot: Option<f64>) -> bool {
        ttft <= self.ttft_seconds && self.tpot_seconds.zip(tpot).is_none_or(|(limit, tpot)| tpot <= limit)
    }

    pub fn objective(&self) -> Objective {
        Objective {
            time_to_first_token: Some(Duration::from_secs_f64(self.ttft_seconds)),
            time_per_output_token: self.tpot_seconds.map(Duration::from_secs_f64),
            share: self.share,
            phase: Phase::Whole,
        }
    }

    pub fn met_by(&self, score: &Score) -> bool {
        score.attained >= self.share
    }
}

/// "99% of requests with a first token within 2s"
impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (share, ttft) = (number(self.share * 100.0), seconds(self.ttft_seconds));
        write!(f, "{share}% of requests with a first token within {ttft}")?;
        self.tpot_seconds.map_or(Ok(()), |tpot| write!(f, " and at most {} a token after it", seconds(tpot)))
    }
}

pub fn seconds(seconds: f64) -> String {
    duration(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

pub fn three_digits(value: f64) -> f64 {
    format!("{value:.2e}").parse().unwrap_or(value)
}

/// A share as a percentage, rounded down so that a miss never prints as the objective.
pub fn percent(share: f64) -> String {
    format!("{:.2}%", (share * 1e4 + 1e-9).floor() / 100.0)
}

/// Maps `items` on every core, and keeps their order. Jobs here are few and long, so scoped
/// threads do all that a thread pool would.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], job: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    let mut results: Vec<_> = items.iter().map(|_| None).collect();
    let queue = Mutex::new(items.iter().zip(&mut results));
    let take = || queue.lock().ok()?.next();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from).min(items.len()) {
            scope.spawn(|| {
                while let Some((item, result)) = take() {
                    *result = Some(job(item));
                }
            });
        }
    });
    results.into_iter().flatten().collect()
}
