//! Several autoscalers on one load, beside the baselines: the data behind the table, JSON and page.

mod findings;
mod html;
mod recording;
mod table;

use std::collections::BTreeMap;

use anyhow::Result;
use indicatif::ProgressBar;
use serde::Serialize;

use self::recording::Recording;
pub use self::recording::{Moment, Quantiles};
pub use self::table::aligned;
use super::autoscaler::Autoscaler;
use super::baseline::{self, Schedule};
use super::demand::Demand;
use super::design::Design;
use super::impact::RequestImpact;
use super::manifest::Candidate;
use super::replay::pools;
use super::replay::{Score, replay, score_if_met};
use super::variants::{self, Sizing};
use super::{Setup, Traffic, in_parallel};
use crate::api::status::{MixStatus, SloStatus};
use crate::text::count;

/// The points in a plot.
const MOMENTS: usize = 240;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    /// Always true, for whoever finds the JSON without its command.
    simulated: bool,
    load: TrafficSummary,
    setup: Setup,
    initial_replicas: u32,
    pub rows: Vec<Row>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct TrafficSummary {
    name: String,
    requests: u64,
    seconds: f64,
    mean_prompt_tokens: f64,
    mean_output_tokens: f64,
    /// The replicas that the load would keep fully busy, on average. No fleet can use fewer.
    mean_busy_replicas: f64,
    /// The time between the points of every timeline.
    step_seconds: f64,
    requests_per_second: Vec<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum RowKind {
    Autoscaler,
    Fixed,
    Foresight,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub name: String,
    pub kind: RowKind,
    pub description: String,
    pub gpu_hours: f64,
    pub mean_replicas: f64,
    pub peak_replicas: u32,
    pub within_objective: f64,
    pub meets_objective: bool,
    /// Requests that timed out in a queue, were longer than the cache, or were cut.
    pub failed_requests: u64,
    #[serde(flatten)]
    pub impact: RequestImpact,
    /// The share of requests that waited for a cold start.
    pub cold_start_share: f64,
    pub scale_events: u32,
    pub ttft_seconds: Option<Quantiles>,
    pub tpot_seconds: Option<Quantiles>,
    /// What a strategy with an objective had learnt by the end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<SloStatus>,
    /// Why its fleet kept reversing direction, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oscillation: Option<String>,
    /// The part of `gpu_hours` that a prefill pool used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefill_gpu_hours: Option<f64>,
    /// For a model with variants.
    #[serde(flatten)]
    pub variants: Option<VariantCosts>,
    pub timeline: Vec<Moment>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VariantCosts {
    /// At the manifest's prices.
    pub cost: f64,
    /// By the pool's name.
    pub replica_hours: BTreeMap<String, f64>,
    /// As it was at the end.
    pub mix: Option<MixStatus>,
}

enum Job<'a> {
    /// With the fixed fleet's replicas and row.
    Foresight(u32, &'a Row),
    Autoscaler(&'a Candidate),
}

impl Comparison {
    /// Autoscalers start from `initial` replicas, or else from the cheapest fixed fleet.
    pub fn new(
        name: &str,
        traffic: &Traffic,
        setup: &Setup,
        candidates: &[Candidate],
        initial: Option<u32>,
        progress: &ProgressBar,
    ) -> Result<Self> {
        progress.set_length(candidates.len() as u64 + 2);
        let demand = Demand::of(traffic, setup)?;
        let slots_a_step = demand.requests.len().div_ceil(MOMENTS);
        let step_seconds = slots_a_step as f64 * demand.slot_seconds;
        let run = Run { traffic, setup, step_seconds };
        let judge = |schedule: &mut Schedule| run.row_if_met(schedule);
        let fixed = baseline::cheapest_fixed_by(&judge, setup, &demand)?.map(|(replicas, row)| {
            let description = format!("{}, the fewest that meet the objective", count(replicas, "replica"));
            (replicas, Row { name: "fixed fleet".into(), description, ..row })
        });
        progress.inc(1);
        let of_load = (demand.mean_replicas.ceil() as u32).max(1);
        let initial = initial.unwrap_or(fixed.as_ref().map_or(of_load, |(replicas, _)| *replicas));

        // The planner takes longest, so it goes first.
        let planner = fixed.iter().map(|(replicas, row)| Job::Foresight(*replicas, row));
        let jobs: Vec<_> = planner.chain(candidates.iter().map(Job::Autoscaler)).collect();
        let row = |job: &Job| match *job {
            Job::Autoscaler(Candidate { name, design, .. }) if let Some(prefill) = &design.prefill => {
                run.row_of_pools(name, [prefill, design], initial)
            }
            Job::Autoscaler(candidate) if !candidate.variants.is_empty() => {
                run.row_of_variants(candidate, initial)
            }
            Job::Autoscaler(Candidate { name, design, .. }) => run.row(name, design, initial),
            Job::Foresight(replicas, fixed) => Ok(Row {
                name: "perfect foresight".into(),
                kind: RowKind::Foresight,
                description: "the cheapest schedule found with the whole load known in advance".into(),
                ..baseline::foresight_by(&judge, setup, &demand, replicas)?.unwrap_or_else(|| fixed.clone())
            }),
        };
        let mut rows = in_parallel(&jobs, |job| row(job).inspect(|_| progress.inc(1)))?;
        if let Some((_, fixed)) = fixed {
            let foresight = rows.remove(0);
            rows.extend([fixed, foresight]);
        }
        keep_the_bound(&mut rows);

        let rate = |slots: &[u32]| {
            slots.iter().copied().map(f64::from).sum::<f64>() / (slots.len() as f64 * demand.slot_seconds)
        };
        let load = TrafficSummary {
            name: name.to_owned(),
            requests: traffic.len(),
            seconds: traffic.seconds(),
            mean_prompt_tokens: demand.mean_prompt,
            mean_output_tokens: demand.mean_output,
            mean_busy_replicas: demand.mean_replicas,
            step_seconds,
            requests_per_second: demand.requests.chunks(slots_a_step).map(rate).collect(),
        };
        let mut notes = findings::of(setup, &demand, candidates, &rows);
        notes.extend(findings::impacts(setup, &rows));
        Ok(Self { simulated: true, load, setup: setup.clone(), initial_replicas: initial, rows, notes })
    }
}

/// The planner's search is coarse, and on a flat load an autoscaler can undercut it. Foresight could
/// have given that autoscaler's orders, so they become its schedule. Two pools are another fleet, which it does not bound.
pub fn keep_the_bound(rows: &mut [Row]) {
    let Some((bound, others)) = rows.split_last_mut().filter(|(last, _)| last.kind == RowKind::Foresight)
    else {
        return;
    };
    for row in others
        .iter()
        .filter(|row| row.meets_objective && row.prefill_gpu_hours.is_none() && row.variants.is_none())
    {
        if row.gpu_hours < bound.gpu_hours {
            let description = format!("the orders of {}, since no cheaper schedule was found", row.name);
            *bound = Row {
                name: bound.name.clone(),
                kind: bound.kind,
                description,
                plan: None,
                oscillation: None,
                ..row.clone()
            };
        }
    }
}

struct Run<'a> {
    traffic: &'a Traffic,
    setup: &'a Setup,
    step_seconds: f64,
}

impl Run<'_> {
    fn row(&self, name: &str, design: &Design, initial: u32) -> Result<Row> {
        let mut recording = Recording::new(self.traffic.seconds(), self.step_seconds)?;
        let mut autoscaler = Autoscaler::new(design, initial);
        let score = replay(self.traffic, self.setup, &mut autoscaler, &mut recording)?;
        let row = self.scored(name, RowKind::Autoscaler, design.to_string(), score, &recording);
        Ok(Row { plan: autoscaler.slo_status(), oscillation: autoscaler.oscillation(), ..row })
    }

    /// The replica-hours of a schedule that meets the objective, and a row that has yet to be named.
    fn row_if_met(&self, schedule: &mut Schedule) -> Result<Option<(f64, Row)>> {
        let mut recording = Recording::new(self.traffic.seconds(), self.step_seconds)?;
        let score = score_if_met(self.traffic, self.setup, schedule, &mut recording)?;
        Ok(score.map(|score| {
            (score.replica_hours, self.scored("", RowKind::Fixed, String::new(), score, &recording))
        }))
    }

    fn row_of_pools(&self, name: &str, designs: [&Design; 2], initial: u32) -> Result<Row> {
        let mut recording = Recording::new(self.traffic.seconds(), self.step_seconds)?;
        let mut both = Autoscaler::of_pools(designs, [initial; 2]);
        let (score, [prefill_hours, _]) = pools::replay(self.traffic, self.setup, &mut both, &mut recording)?;
        let description = format!("{}, on a prefill and a decode pool", designs[1]);
        Ok(Row {
            prefill_gpu_hours: Some(prefill_hours * self.setup.gpus_per_replica),
            plan: both.slo_status(),
            oscillation: both.oscillation(),
            ..self.scored(name, RowKind::Autoscaler, description, score, &recording)
        })
    }

    fn row_of_variants(&self, candidate: &Candidate, initial: u32) -> Result<Row> {
        let (mut recording, pools) = (
            Recording::new(self.traffic.seconds(), self.step_seconds)?,
            variants::pools_of(candidate, self.setup, initial),
        );
        let outcome = variants::replay(self.traffic, &pools, Sizing::Together, &mut recording)?;
        let replica_hours = pools.into_iter().map(|pool| pool.name).zip(outcome.replica_hours).collect();
        let description = format!("{}, with variants", candidate.design);
        Ok(Row {
            variants: Some(VariantCosts { cost: outcome.cost, replica_hours, mix: outcome.mix }),
            plan: outcome.plan,
            ..self.scored(&candidate.name, RowKind::Autoscaler, description, outcome.score, &recording)
        })
    }

    fn scored(
        &self,
        name: &str,
        kind: RowKind,
        description: String,
        score: Score,
        recording: &Recording,
    ) -> Row {
        Row {
            name: name.to_owned(),
            kind,
            description,
            gpu_hours: score.replica_hours * self.setup.gpus_per_replica,
            mean_replicas: score.replica_hours * 3600.0 / self.traffic.seconds(),
            peak_replicas: recording.peak_replicas,
            within_objective: score.attained,
            meets_objective: self.setup.goal.met_by(&score),
            failed_requests: recording.failed,
            impact: recording.impact,
            cold_start_share: recording.impact.cold_start_requests as f64 / self.traffic.len() as f64,
            scale_events: score.scale_events,
            ttft_seconds: Quantiles::of(&recording.ttft),
            tpot_seconds: Quantiles::of(&recording.tpot),
            plan: None,
            oscillation: None,
            prefill_gpu_hours: None,
            variants: None,
            timeline: recording.timeline(self.setup.goal.share),
        }
    }
}
