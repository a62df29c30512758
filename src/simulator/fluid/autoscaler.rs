//! The controller's own plan, on the readings of a fluid fleet.

use std::time::Duration;

use super::fleet::{FluidFleet, Served};
use super::load::{FluidLoad, SLOT_SECONDS, SLOTS_A_ROUND};
use crate::core::{
    self, BudgetInput, Lifecycle, MAIN_POOL, ModelState, Observation, PoolGpus, PoolInput, Progress,
    Readings, Sample, Snapshot, plan,
};
use crate::simulator::design::{Design, Source};
use crate::simulator::gauge::Metric;
use crate::simulator::pod::Latency;
use crate::simulator::proxy::ProxyGauge;
use crate::simulator::query::QueryResults;
use crate::simulator::replay::Score;
use crate::simulator::{MAX_REPLICAS, Setup};

const ROUND_SECONDS: f64 = SLOTS_A_ROUND as f64 * SLOT_SECONDS;

/// For a design with targets. Each of its sources is read as one total of the whole fleet.
pub fn score_design(load: &FluidLoad, setup: &Setup, design: &Design, initial: u32) -> Score {
    let ((policy, _), mut state) = (design.wiring(), ModelState::default());
    let mut snapshot = Snapshot { interval: Duration::from_secs_f64(ROUND_SECONDS), ..Snapshot::default() };
    snapshot.workload.startup = Some(Duration::from_secs_f64(setup.startup_seconds));
    let mut results: Vec<_> = design.sources.iter().map(|_| QueryResults::default()).collect();
    load.run(setup, initial.min(design.limits.max).max(design.limits.min), |seconds, fleet, served| {
        let (now, ready) = (Duration::from_secs_f64(seconds), fleet.ready().count as usize);
        (snapshot.now, snapshot.date) = (now, design.start.saturating_add(now).unwrap_or(design.start));
        snapshot.workload.replicas = fleet.replicas();
        let progress = if served.finished.requests > 0.0 { Progress::Working } else { Progress::Idle };
        snapshot.pods.clear();
        snapshot.pods.extend((0..fleet.replicas() as usize).map(|replica| core::Pod {
            id: replica as u64,
            replica,
            ready: replica < ready,
            been_ready: replica < ready,
            lifecycle: Lifecycle::Normal,
            progress: if replica < ready { progress } else { Progress::Unknown },
        }));
        let read = |(source, results): (&Source, &mut QueryResults)| {
            let sum = total(source.metric, setup, fleet, served);
            Readings::Total(
                source
                    .aggregate
                    .map_or(Ok(Sample::new(now, sum)), |aggregate| results.read(aggregate, now, sum, ready)),
            )
        };
        snapshot.readings.clear();
        snapshot.readings.extend(design.sources.iter().zip(&mut results).map(read));
        let seen = Observation::Read { policy: &policy, snapshot: &snapshot, gpus: PoolGpus::default() };
        let pools = [PoolInput { name: MAIN_POOL, phase: design.phase, seen }];
        let proposal = plan(&mut state, &pools, now, BudgetInput::NoBudget).swap_remove(0).proposal;
        proposal.map_or(fleet.replicas(), |proposal| proposal.desired.min(MAX_REPLICAS))
    })
}

/// A latency is the mean one, whatever statistic the source asks for.
fn total(
    metric: Metric,
    setup: &Setup,
    fleet: &FluidFleet,
    Served { started, finished, .. }: &Served,
) -> f64 {
    let (ready, count) = (fleet.ready(), f64::from(fleet.ready().count));
    let reading = started.prompt_tokens / started.requests.max(1e-9) / setup.engine.prefill_tokens_per_second;
    let decoding = ready.seconds_per_token * finished.output_tokens / finished.requests.max(1e-9);
    let in_prefill = started.prompt_tokens / setup.engine.prefill_tokens_per_second / ROUND_SECONDS;
    match metric {
        Metric::Running => ready.running.requests + in_prefill,
        Metric::Waiting => ready.waiting.requests,
        Metric::Cache => count * ready.cache_usage(&setup.engine),
        Metric::PromptTokens => started.prompt_tokens / ROUND_SECONDS,
        Metric::GeneratedTokens => finished.output_tokens / ROUND_SECONDS,
        Metric::Requests => finished.requests / ROUND_SECONDS,
        Metric::Steps => count / ready.seconds_per_token.max(setup.engine.step_seconds),
        Metric::Latency(Latency::Queue) => count * ready.queue_seconds,
        Metric::Latency(Latency::Prefill) => count * reading,
        Metric::Latency(Latency::FirstToken) => count * (ready.queue_seconds + reading),
        Metric::Latency(Latency::PerToken) => count * ready.seconds_per_token,
        Metric::Latency(Latency::EndToEnd) => count * (ready.queue_seconds + reading + decoding),
        Metric::Proxy(ProxyGauge::Held) if ready.count > 0 => 0.0,
        Metric::Proxy(_) => ready.waiting.requests + ready.running.requests,
    }
}
