//! One autoscaler's loop: a round for each of its workloads, and one report of them.

use std::sync::Arc;

use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::Shared;
use super::autoscaler::Autoscaler;
use super::budgets::Seat;
use super::cache::tag;
use super::lane::{Lane, Turn};
use super::publisher::Publisher;
use super::report::Report;
use crate::api::Config;
use crate::core::Phase;

struct Worker {
    shared: Arc<Shared>,
    publisher: Publisher,
    main: Lane,
    /// With the report of its last round that was not void.
    prefill: Option<Box<(Lane, Report)>>,
}

pub async fn run(shared: Arc<Shared>, first: Arc<Autoscaler>) {
    let (namespace, name, uid) = (first.namespace.clone(), first.name.clone(), first.uid.clone());
    let gauges = shared.telemetry.autoscaler(&namespace, &name);
    let checkpoint = first.status.restore(first.parsed.config.as_ref());
    let seat = Seat::new(&shared, &uid, 0, first.status.gpus.map_or(0, |gpus| gpus.held.max(gpus.ordered)));
    let mut worker = Worker {
        shared: shared.clone(),
        publisher: Publisher::new(&first.status, checkpoint.clone()),
        main: Lane::new(&shared, checkpoint, seat),
        prefill: None,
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
        let Some(autoscaler) =
            shared.watches.autoscalers.get(&namespace, &name).filter(|found| found.uid == uid)
        else {
            continue;
        };

        let mut report = Report::of_spec(&autoscaler.parsed.findings);
        match &autoscaler.parsed.config {
            Some(config) if !worker.round(&autoscaler, config, tick, &mut report).await => continue,
            Some(_) => {}
            None => {
                let lanes = [&mut worker.main]
                    .into_iter()
                    .chain(worker.prefill.as_mut().map(|prefill| &mut prefill.0));
                lanes.for_each(|lane| lane.seat.stand_still(&autoscaler, true));
            }
        }
        gauges.set(&report, shared.shadow.then_some(worker.main.shadow.tally));
        worker.publisher.publish(
            &shared,
            &autoscaler,
            &report,
            tick.saturating_duration_since(shared.context.started),
        );
    }
}

impl Worker {
    /// False if it is void. Prefill goes first, as requests do.
    async fn round(
        &mut self,
        autoscaler: &Arc<Autoscaler>,
        config: &Config,
        tick: Instant,
        report: &mut Report,
    ) -> bool {
        let mut turn = Turn { autoscaler, config, tick, partner: Default::default() };
        self.prefill.take_if(|_| config.prefill.is_none());
        if let Some(config) = &config.prefill {
            let (lane, last) = &mut **self.prefill.get_or_insert_with(|| {
                let seat = Seat::new(&self.shared, &autoscaler.uid, 1, 0);
                Box::new((
                    Lane::new(&self.shared, self.publisher.prefill_checkpoint(), seat),
                    Report::default(),
                ))
            });
            let (own, mut report) =
                (Turn { config, partner: self.main.as_partner, ..turn }, Box::<Report>::default());
            if Box::pin(lane.run(own, &mut self.publisher, &mut report)).await {
                self.publisher.record(autoscaler, Phase::Prefill, &report);
                *last = *report;
            }
            turn.partner = lane.as_partner;
        }
        let stands = self.main.run(turn, &mut self.publisher, report).await;
        self.publisher.record(autoscaler, Phase::Whole, report);
        self.prefill.iter().for_each(|prefill| report.absorb(&prefill.1));
        stands
    }
}
