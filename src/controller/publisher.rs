//! Writes a report to the status, to events and to the log, as seldom as keeps them true.
//!
//! A new status is compared with the last one written, never with the stored one, so a CRD that
//! prunes fields causes no loop.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::api::{ApiResource, PatchParams};
use serde_json::json;
use tokio::task::JoinSet;

use super::Shared;
use super::autoscaler::Autoscaler;
use super::condition::ConditionState;
use super::events::event;
use super::pool::PoolReport;
use super::report::ModelReport;
use super::status_diff::{matters, readings_differ};
use super::usage::UsageRecorder;
use crate::api::PodAutoscaler;
use crate::api::status::{Decision, HISTORY_LENGTH, PoolStatus, ScalingEvent, Status, history};
use crate::cluster::{ApiError, FIELD_MANAGER, json_patch, once};
use crate::core::{Checkpoint, MAIN_POOL, ModelState};

/// Readings alone are written this often.
const READINGS_EVERY: Duration = Duration::from_secs(60);
/// A condition that flaps gets this many writes at once, and then one every `REFILL`.
const BURST: u32 = 10;
const REFILL: Duration = Duration::from_secs(10);
/// Passing or wanted states, which get no warning.
const QUIET: [&str; 4] = ["Paused", "WaitingForSamples", "NoReadyPods", "ScalingDisabled"];

pub struct Publisher {
    pub usage: UsageRecorder,
    /// What the resource should show; its history is kept even while writes fail.
    latest: Status,
    written: Status,
    /// Those of the checkpoints in `latest`.
    facts: Vec<Checkpoint>,
    /// The one write under way. Rounds do not wait for it.
    writing: JoinSet<Result<Status, ApiError>>,
    /// Changes of the replicas that have no event yet.
    unannounced: Vec<ScalingEvent>,
    readings_due: Option<Duration>,
    /// When the allowance of writes will be full again.
    refilled_at: Duration,
    reported_failure: Option<ApiError>,
}

impl Publisher {
    pub fn new(stored: &Status, model: &ModelState) -> Self {
        Self {
            usage: UsageRecorder::new(stored),
            latest: stored.clone(),
            written: stored.clone(),
            facts: facts(model).collect(),
            writing: JoinSet::new(),
            unannounced: Vec::new(),
            readings_due: None,
            refilled_at: Duration::ZERO,
            reported_failure: None,
        }
    }

    /// Notes how a round's change of the replicas went, if it tried one. `scalingHistory` is the main target's alone.
    pub fn record(&mut self, Autoscaler { namespace, name, .. }: &Autoscaler, report: &PoolReport) {
        let Some((outcome, decision)) = report.scaled.as_ref().zip(report.decision.as_ref()) else { return };
        let status = &mut self.latest;
        let event = ScalingEvent {
            timestamp: Time(Timestamp::now()),
            previous_scale: whole(decision.current),
            new_scale: whole(decision.desired),
            reason: report.labelled(decision),
            success: outcome.is_ok(),
            error: outcome.as_ref().err().map(ToString::to_string),
        };
        if event.success {
            tracing::info!(
                namespace,
                name,
                from = event.previous_scale,
                to = event.new_scale,
                "scaled: {}",
                event.reason
            );
            status.last_scale_time = Some(event.timestamp.clone());
            status.changes = status.known_changes();
            history::record(&mut status.changes, history::Change::from(&event).in_pool(&report.name));
            self.unannounced.push(event.clone());
        }
        let repeats =
            !event.success && status.scaling_history.last().is_some_and(|last| last.error == event.error);
        if report.name == MAIN_POOL && !repeats {
            status.scaling_history.push(event);
            status.scaling_history.drain(..status.scaling_history.len().saturating_sub(HISTORY_LENGTH));
        }
    }

    /// Writes the status now, and returns once the API server has it.
    pub async fn flush(
        &mut self,
        shared: &Arc<Shared>,
        autoscaler: &Arc<Autoscaler>,
        report: &ModelReport,
        model: &ModelState,
    ) -> Result<(), ApiError> {
        if let Some(Ok(Ok(written))) = self.writing.join_next().await {
            self.written = written;
        }
        self.update(autoscaler, report, Time(Timestamp::now()));
        self.latest.store(model);
        self.written = self.write(shared, autoscaler).await?;
        Ok(())
    }

    pub fn publish(
        &mut self,
        shared: &Arc<Shared>,
        autoscaler: &Arc<Autoscaler>,
        report: &ModelReport,
        model: &ModelState,
        now: Duration,
    ) {
        let Autoscaler { namespace, name, .. } = &**autoscaler;
        self.update(autoscaler, report, Time(Timestamp::now()));
        match self.writing.try_join_next() {
            Some(Ok(Ok(written))) => (self.written, self.reported_failure) = (written, None),
            Some(Ok(Err(error))) => {
                shared.telemetry.error("StatusWriteFailed");
                if self.reported_failure.replace(error.clone()).as_ref() != Some(&error) {
                    tracing::warn!(
                        namespace,
                        name,
                        "{}",
                        error.trouble("ApiUnavailable", "write the status")
                    );
                }
            }
            _ => {}
        }

        // After a start every counter is at its first sample and every reading is new. Writing either
        // would be a write for each autoscaler at once.
        let starting = self.readings_due.is_none() && report.main().active.reason == "WaitingForSamples";
        let due = *self.readings_due.get_or_insert_with(|| now + READINGS_EVERY.mul_f64(fastrand::f64()));
        // What is learnt drifts all the time, so the checkpoint is built only when it may be written.
        if due <= now || !facts(model).eq(self.facts.iter().cloned()) {
            self.facts = facts(model).collect();
            self.latest.store(model);
        }
        let worth_it = matters(&self.written, &self.latest)
            || (due <= now && (self.usage.has_news() || readings_differ(&self.written, &self.latest)));
        let allowed = !starting && self.refilled_at < now + REFILL * BURST;
        if self.writing.is_empty() && (!self.unannounced.is_empty() || (allowed && worth_it)) {
            self.refilled_at = self.refilled_at.clamp(now, now + REFILL * BURST) + REFILL;
            self.readings_due = Some(now + stays_true(&self.latest));
            self.latest.store(model);
            let write = self.write(shared, autoscaler);
            self.writing.spawn(write);
        }
    }

    fn write(
        &mut self,
        shared: &Arc<Shared>,
        autoscaler: &Arc<Autoscaler>,
    ) -> impl Future<Output = Result<Status, ApiError>> + use<> {
        self.usage.store(&mut self.latest);
        self.latest.fit();
        let is_new = |condition: &&Condition| {
            self.written.condition(&condition.type_).is_none_or(|old| old.reason != condition.reason)
        };
        let warnings = self.latest.conditions.iter().filter(|one| deserves_warning(one)).filter(is_new);
        let (warnings, scalings) = (warnings.cloned().collect(), std::mem::take(&mut self.unannounced));
        write(shared.clone(), autoscaler.clone(), self.latest.clone(), scalings, warnings)
    }

    fn update(&mut self, autoscaler: &Autoscaler, report: &ModelReport, time: Time) {
        let condition = |(kind, state): (_, ConditionState)| {
            state.into_condition(kind, &self.latest.conditions, autoscaler.generation, &time)
        };
        let conditions = report.conditions().map(condition).collect();
        let status = &mut self.latest;
        status.conditions = conditions;
        let (main, replicas) =
            (report.main(), |pool: &PoolReport| pool.fleet.map(|fleet| whole(fleet.replicas)));
        status.actual_scale = replicas(main);
        status.desired_scale =
            main.decision.as_ref().map(|decision| whole(decision.desired)).or(status.actual_scale);
        status.scheduled_bounds.clone_from(&main.scheduled);
        // What a workload held still counts while it cannot be looked at.
        status.gpus = report.gpus().or(status.gpus);
        status.budget = report.budget.as_ref().and_then(|budget| budget.membership.clone());
        status.predictive = None;
        status.set_other_pools(report.pools[1..].iter().map(|pool| {
            (&*pool.name, PoolStatus { actual_scale: replicas(pool), decision: pool.decision.clone() })
        }));
        status.mix = report.mix();
        status.metrics = main.metrics_column();
        status.decision.clone_from(&main.decision);
        status.decision_time = main.decision.as_ref().map(|_| time.clone());
    }
}

/// The part of each pool's checkpoint that is written as soon as it changes.
fn facts(model: &ModelState) -> impl Iterator<Item = Checkpoint> {
    model.facts().map(|(_, facts)| facts)
}

fn whole(replicas: u32) -> i32 {
    i32::try_from(replicas).unwrap_or(i32::MAX)
}

async fn write(
    shared: Arc<Shared>,
    autoscaler: Arc<Autoscaler>,
    status: Status,
    scalings: Vec<ScalingEvent>,
    warnings: Vec<Condition>,
) -> Result<Status, ApiError> {
    let _turn = shared.status_writes.acquire().await;
    let Autoscaler { namespace, name, uid, .. } = &*autoscaler;
    for ScalingEvent { previous_scale: from, new_scale: to, reason, .. } in scalings {
        event(
            &shared,
            &autoscaler,
            "Normal",
            "SuccessfulRescale",
            &format!("Scaled from {from} to {to}: {reason}"),
        )
        .await;
    }
    if !shared.shadow {
        let autoscalers =
            shared.context.api.of_kind(&ApiResource::erase::<PodAutoscaler>(&()), Some(namespace));
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
        let patch = json!([{"op": "test", "path": "/metadata/uid", "value": uid}, {"op": "add", "path": "/status", "value": status}]);
        shared
            .gate
            .pass(once(autoscalers.patch_status(name, &params.validation_ignore(), &json_patch(patch)?)))
            .await?;
    }
    for Condition { type_, reason, message, .. } in warnings {
        tracing::warn!(namespace, name, condition = type_, reason, "{message}");
        event(&shared, &autoscaler, "Warning", &reason, &message).await;
    }
    Ok(status)
}

fn deserves_warning(condition: &Condition) -> bool {
    let failed =
        condition.status == "False" && !matches!(condition.type_.as_str(), "Ready" | "ScalingLimited");
    (failed && !QUIET.contains(&condition.reason.as_str())) || condition.reason == "ValidWithWarnings"
}

/// How long a status may stand: a hold that has run out must not go on being given as the reason.
fn stays_true(status: &Status) -> Duration {
    let holds = status.decision.iter().flat_map(Decision::all_steps).filter_map(|step| step.seconds_left);
    holds.map(|left| Duration::from_secs(left.into())).fold(READINGS_EVERY, Duration::min)
}
