//! One autoscaler's loop: read every pool, plan for the whole model, act on each pool, and publish.

use std::sync::Arc;

use futures::future::join_all;
use jiff::Timestamp;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::Shared;
use super::autoscaler::Autoscaler;
use super::budgets::{BudgetClient, SeenPool};
use super::latency::RecentLatencies;
use super::pool::{PoolReading, PoolReconciler, PoolReport, Resize, RoundInput};
use super::publisher::Publisher;
use super::report::ModelReport;
use super::series::{GaugeValues, Gauges};
use super::store::{Stale, tag};
use super::usage::ModelRound;
use crate::api::Config;
use crate::core::{BudgetInput, ModelState, PoolPlan, plan};

struct Worker {
    /// Outlives a bad spec, an outage and a missing target.
    model: ModelState,
    /// What its budget knows of it while its annotation makes it a shadow.
    unmanaged: Option<ModelState>,
    latencies: RecentLatencies,
    /// In the order of the spec's pools.
    pools: Vec<PoolReconciler>,
    budget: BudgetClient,
    publisher: Publisher,
    gauges: Gauges,
}

pub async fn run(shared: Arc<Shared>, first: Arc<Autoscaler>) {
    let (namespace, name, uid) = (first.namespace.clone(), first.name.clone(), first.uid.clone());
    let model = first.status.restore(first.parsed.config.as_ref());
    let mut worker = Worker {
        pools: model.facts().map(|(pool, _)| PoolReconciler::new(pool)).collect(),
        budget: BudgetClient::new(&shared, &first),
        publisher: Publisher::new(&first.status, &model),
        gauges: shared.telemetry.autoscaler(&namespace, &name),
        model,
        unmanaged: None,
        latencies: RecentLatencies::default(),
    };
    drop(first);

    // Workloads are spread over the interval, so that their scrapes do not all fall at once.
    let phase = shared.interval.mul_f64((tag(&uid) % 1024) as f64 / 1024.0);
    let mut ticks = interval_at(Instant::now() + phase, shared.interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let mut last_tick = None;
    loop {
        // The time it was due, not the time it fired: windows then hold the same number of samples each round.
        let tick = ticks.tick().await;
        let gap = last_tick.replace(tick).map_or(shared.interval, |last| tick - last);
        shared.telemetry.round(gap.div_duration_f64(shared.interval).round() as u64);
        let found = shared.watches.autoscalers.get(&namespace, &name).filter(|found| found.uid == uid);
        if let Some(autoscaler) = &found {
            // Boxed, so that a worker that is waiting for its tick does not keep the room for a round.
            Box::pin(worker.round(RoundInput { shared: &shared, autoscaler, tick })).await;
        }
    }
}

impl Worker {
    async fn round(&mut self, round: RoundInput<'_>) {
        let RoundInput { shared, autoscaler, tick } = round;
        self.follow_spec(round);
        let configs: Vec<_> = autoscaler.parsed.config.iter().flat_map(Config::pools).collect();
        let mut report = ModelReport::new(
            &autoscaler.parsed.findings,
            self.pools.iter().map(PoolReconciler::blank_report).collect(),
            round.is_shadow(),
        );

        let each = self.pools.iter_mut().zip(&mut report.pools).enumerate();
        let mut readings = join_all(
            each.map(|(place, (pool, report))| pool.read(round, configs.get(place).copied(), report)),
        )
        .await;
        let plans = self.plan(round, &readings, &mut report).unwrap_or_else(|stale| {
            let each = self.pools.iter_mut().zip(&mut report.pools);
            readings = each.map(|(pool, report)| pool.give_up(round, stale.clone(), report)).collect();
            Vec::new()
        });
        if plans.iter().any(|plan| plan.proposal.is_some()) {
            shared.telemetry.decided(tick.elapsed());
        }

        let judged = plans.first().and_then(|main| main.proposal.as_ref()?.slo_sizing()?.served);

        // The pools that are to be acted on, each with its place.
        let mut decided = Vec::new();
        for (place, PoolPlan { proposal, victims, .. }) in plans.into_iter().enumerate() {
            let (pool, report) = (&mut self.pools[place], &mut report.pools[place]);
            let (PoolReading::Gathered(read), Some(proposal)) = (&readings[place], proposal) else {
                continue;
            };
            match pool.review(round, configs[place], read, &proposal, report).await {
                Ok(()) => {
                    decided.extend(report.decision.is_some().then_some((place, Resize { proposal, victims })))
                }
                Err(stale) => readings[place] = pool.give_up(round, stale, report),
            }
        }
        // Variants are sized together, so where one has abandoned its round, all have.
        let is_mixed = |place: &usize| configs.get(*place).is_some_and(|config| config.purchase.is_some());
        if (0..readings.len()).filter(is_mixed).any(|place| matches!(readings[place], PoolReading::Abandoned))
        {
            (0..readings.len()).filter(is_mixed).for_each(|place| readings[place] = PoolReading::Abandoned);
        }
        let config = autoscaler.parsed.config.as_ref();
        let model = ModelRound { config, readings: &readings, report: &report, judged };
        self.publisher.usage.add(&model, Timestamp::now());
        let objective = config.and_then(|config| config.main().objective);
        let latencies =
            objective.map(|objective| self.latencies.follow(round.now(), &objective, &model.serving()));
        let is_abandoned = |reading: &PoolReading| matches!(reading, PoolReading::Abandoned);
        if readings.iter().all(is_abandoned) {
            return;
        }
        for place in (0..readings.len()).filter(|place| is_abandoned(&readings[*place])) {
            report.pools[place] = self.pools[place].last_report.clone();
        }
        let mut stored = Ok(());
        if !round.is_shadow()
            && decided
                .iter()
                .any(|(place, Resize { proposal, .. })| self.pools[*place].is_about_to_stop(proposal))
        {
            let written = Box::pin(self.publisher.flush(shared, autoscaler, &report, &self.model)).await;
            stored = written
                .map_err(|error| error.trouble("ScaleFailed", "record in the status that the zero is ours"));
        }
        for (place, order) in &decided {
            let (PoolReading::Gathered(read), report) = (&readings[*place], &mut report.pools[*place]) else {
                continue;
            };
            self.pools[*place].act(round, configs[*place], read, order, &stored, report).await;
            self.publisher.record(autoscaler, report);
        }

        self.gauges.count_change(report.main());
        for (pool, report) in self.pools.iter_mut().zip(&report.pools) {
            pool.last_report = PoolReport { scaled: None, ..report.clone() };
        }
        self.publisher.publish(shared, autoscaler, &report, &self.model, round.now());
        self.gauges.set(GaugeValues {
            report,
            shadow: round.is_shadow().then(|| self.pools.iter().map(|pool| pool.shadow.difference).sum()),
            usage: self.publisher.usage.own,
            objective_share: objective.map(|objective| objective.share),
            latencies: latencies.unwrap_or_default(),
        });
    }

    /// A shadow beside live autoscalers must take nothing from them. Its budget hears only of the real pods, and
    /// it is itself planned under no budget.
    fn plan(
        &mut self,
        round: RoundInput,
        readings: &[PoolReading],
        report: &mut ModelReport,
    ) -> Result<Vec<PoolPlan>, Stale> {
        let config = round.autoscaler.parsed.config.as_ref();
        let phase = |place: usize| config.and_then(|config| config.pools().nth(place)).map(|pool| pool.phase);
        let seen = |readings| {
            let each = self.pools.iter().zip(readings).enumerate();
            each.map(|(place, (pool, reading))| SeenPool {
                pool,
                reading,
                phase: phase(place).unwrap_or_default(),
            })
        };
        if round.shared.shadow || !round.is_shadow() {
            self.unmanaged = None;
            return self.budget.plan(round, &mut self.model, &seen(readings).collect::<Vec<_>>(), report);
        }
        let real: Vec<_> = readings.iter().map(PoolReading::as_unmanaged).collect();
        let unmanaged = self.unmanaged.get_or_insert_with(|| ModelState::resume(self.model.facts()));
        self.budget.plan(round, unmanaged, &seen(&real[..]).collect::<Vec<_>>(), report)?;
        let inputs: Vec<_> = seen(readings).map(|pool| pool.input(None)).collect();
        Ok(plan(&mut self.model, &inputs, round.now(), BudgetInput::NoBudget))
    }

    /// Gives each of the spec's pools a reconciler. An invalid spec removes none, as it may have lost a
    /// pool by mistake.
    fn follow_spec(&mut self, round: RoundInput) {
        let parsed = &round.autoscaler.parsed;
        for (name, target) in &parsed.targets {
            let place = self.pools.iter().position(|pool| pool.name == *name).unwrap_or_else(|| {
                self.pools.push(PoolReconciler::new(name));
                self.pools.len() - 1
            });
            self.pools[place].set_target(round, target);
        }
        if let Some(config) = &parsed.config {
            let place = |pool: &PoolReconciler| config.pools().position(|config| config.name == pool.name);
            self.pools.retain(|pool| place(pool).is_some());
            self.pools.sort_by_key(place);
        }
    }
}
