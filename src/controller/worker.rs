//! One autoscaler's loop: collect, decide, scale, report.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::autoscaler::{Autoscaler, DUPLICATE, Parsed};
use super::cache::{Stale, tag};
use super::capacity::Capacity;
use super::publisher::Publisher;
use super::report::{Report, Verdict};
use super::shadow::Shadow;
use super::target::{Target, View};
use super::writers::Writers;
use super::{Shared, deletion_cost};
use crate::api::Policy;
use crate::api::status::ScheduledBounds;
use crate::cluster::Trouble;
use crate::scaling::{Decider, Decision, Input};
use crate::sources::{Collector, Engines, Observation};

/// After a longer gap between decisions the cooldown has holes, so it starts again.
const LONGEST_GAP: Duration = Duration::from_secs(30);
/// A write that failed is tried again after this many rounds.
const RETRY_ROUNDS: u32 = 5;

struct Worker {
    shared: Arc<Shared>,
    target: Option<Target>,
    target_uid: Option<String>,
    session: Option<Session>,
    /// Whether the target is at zero by this autoscaler's doing, and so is not paused.
    zeroed_it: bool,
    shadow: Shadow,
}

/// All that is remembered about one target under one spec. It is dropped when either changes.
struct Session {
    parsed: Arc<Parsed>,
    decided_at: Duration,
    collector: Collector,
    decider: Decider,
    writers: Writers,
    capacity: Capacity,
    /// The last write's failure, and the rounds until the next try.
    failed: Option<(Trouble, u32)>,
    unmarked: Option<Trouble>,
}

pub async fn run(shared: Arc<Shared>, first: Arc<Autoscaler>) {
    let (namespace, name, uid) = (first.namespace.clone(), first.name.clone(), first.uid.clone());
    let last_change = first.status.scaling_history.iter().rfind(|event| event.success);
    let zeroed_it = last_change.is_some_and(|event| event.new_scale == 0)
        && first.status.condition("ScalingActive").is_none_or(|active| active.reason != "ScalingDisabled");
    let mut publisher = Publisher::new(&first.status);
    let gauges = shared.telemetry.autoscaler(&namespace, &name);
    let mut worker = Worker {
        shared: shared.clone(),
        target: None,
        target_uid: None,
        session: None,
        zeroed_it,
        shadow: Shadow::default(),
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
        let outcome = match &autoscaler.parsed.policy {
            Some(policy) => worker.round(&autoscaler, policy, tick, &mut report).await,
            None => {
                (worker.target, worker.session) = (None, None);
                Ok(())
            }
        };
        match outcome {
            Err(Stale::ForNow) => continue,
            Err(Stale::Failing(trouble)) => report.able = trouble.into(),
            Ok(()) => {}
        }
        gauges.set(&report, shared.shadow.then_some(worker.shadow.tally));
        publisher.publish(
            &shared,
            &autoscaler,
            &report,
            tick.saturating_duration_since(shared.context.started),
        );
    }
}

impl Worker {
    async fn round(
        &mut self,
        autoscaler: &Autoscaler,
        policy: &Policy,
        tick: Instant,
        report: &mut Report,
    ) -> Result<(), Stale> {
        let (shared, namespace) = (&*self.shared, autoscaler.namespace.as_str());
        let (watches, context) = (&shared.watches, &shared.context);
        let now = tick.saturating_duration_since(context.started);
        self.session.take_if(|session| !session.fits(policy, now, shared.interval));
        watches.autoscalers.check(namespace)?;
        if let Some(senior) = watches.senior_to(autoscaler, &policy.target) {
            let message = format!(
                "PodAutoscaler {senior} is older and already scales {}; delete one of the two",
                policy.target
            );
            return Err(Trouble::new(DUPLICATE, message).into());
        }
        self.zeroed_it &= self.target.take_if(|target| target.reference != policy.target).is_none();
        let target = self.target.get_or_insert_with(|| Target::new(shared, namespace, &policy.target));
        let view = target.view(shared).await?;
        let members = watches.members(namespace, &policy.target, &view.scale)?;
        report.fleet = Some(members.fleet);
        report.able = Verdict::yes("TargetFound", format!("{} can be scaled", policy.target));

        if self.target_uid.replace(view.scale.uid.clone()).is_some_and(|uid| uid != view.scale.uid) {
            (self.session, self.zeroed_it) = (None, false);
        }
        self.zeroed_it &= view.scale.replicas == 0;
        if view.scale.replicas == 0 && policy.limits.min > 0 && !self.zeroed_it {
            self.session = None;
            report.active = Verdict::no(
                "ScalingDisabled",
                format!("{} was set to 0 replicas; scale it up to resume", policy.target),
            );
            return Ok(());
        }
        let session = self.session.get_or_insert_with(|| {
            self.shadow.restart();
            Session::new(shared, autoscaler, policy)
        });
        let observations = session.collector.collect(&members, view.scale.selector.as_ref()).await;
        for (_, failure) in
            observations.iter().flat_map(Observation::failures).filter(|(_, failure)| failure.is_fault())
        {
            shared.telemetry.error(failure.reason());
        }

        // A round can last as long as the scrape timeout. What was edited meanwhile voids it.
        let latest = watches.autoscalers.get(namespace, &autoscaler.name).filter(|latest| !latest.deleting);
        let (before, view) = (view.scale, target.view(shared).await?);
        let same_spec = latest.is_some_and(|latest| Arc::ptr_eq(&latest.parsed, &autoscaler.parsed));
        if !same_spec || (&before.uid, before.replicas) != (&view.scale.uid, view.scale.replicas) {
            return Err(Stale::ForNow);
        }

        // A pod that left during the round is not a silent one: its load is in the others' readings.
        let mut silent =
            observations.iter().flat_map(Observation::failures).filter_map(|(sample, _)| sample.pod());
        if silent.any(|pod| watches.is_gone(pod)) {
            return Err(Stale::ForNow);
        }

        let bounds = policy.limits.at(Timestamp::now());
        let signals: Vec<_> = observations.iter().map(Observation::signal).collect();
        let engines =
            policy.objective.as_ref().map(|objective| Engines::new(objective, &members, &observations));
        let engines = engines.as_ref().map(Engines::seen);
        let input = Input { now, fleet: members.fleet, bounds, signals: &signals, engines };
        let decision = if shared.shadow {
            let (decision, news) = self.shadow.decide(&mut session.decider, &input);
            if news {
                self.shadow.log(autoscaler, view.scale.replicas, &decision);
            }
            decision
        } else {
            session.decider.decide(&input)
        };
        session.decided_at = now;
        shared.telemetry.decided(tick.elapsed());

        report.observed(context, &observations, &decision);
        if view.scale.selector.is_none() && report.active.reason == "NoReadyPods" {
            report.active = Verdict::no(
                "NoSelector",
                format!(
                    "{} does not say which pods are its own; set labelSelectorPath in its CRD",
                    policy.target
                ),
            );
        }
        report.max_replicas = Some(bounds.max);
        report.scheduled = policy.limits.has_schedules().then(|| ScheduledBounds::from(bounds));
        if !shared.shadow {
            report.sole_writer =
                session.writers.check(now, &policy.target, &view, watches.hpa_on(namespace, &policy.target));
            // SLO's metrics have no targets to weigh them by; its first two are the requests in flight.
            let telling = if policy.objective.is_some() { &observations[..2] } else { &observations };
            let idlest = policy.remove_idlest_first.then_some(telling);
            session.act(shared, target, &view, &decision, idlest, report).await;
            self.zeroed_it |= report.scaled == Some(Ok(())) && decision.desired == 0;
        }
        report.capacity = session
            .capacity
            .check(&context.api, now, namespace, &policy.target, &view.workload, &members)
            .await;
        report.decision = Some(decision);
        Ok(())
    }
}

impl Session {
    fn new(shared: &Shared, autoscaler: &Autoscaler, policy: &Policy) -> Self {
        let mut collector = Collector::new(shared.context.clone(), &autoscaler.namespace, policy);
        let status = &autoscaler.status;
        let same_spec = status
            .condition("ValidSpec")
            .is_some_and(|valid| valid.observed_generation == autoscaler.generation);
        if let Some(decision) = status.decision.as_ref().filter(|_| same_spec) {
            collector.resume(decision);
        }
        let mut decider = Decider::new(policy.settings.clone());
        status.decision.iter().for_each(|decision| decider.resume(decision));
        Self {
            parsed: autoscaler.parsed.clone(),

            decided_at: shared.context.started.elapsed(),
            collector,
            decider,
            writers: Writers::default(),
            capacity: Capacity::default(),
            failed: None,
            unmarked: None,
        }
    }

    fn fits(&self, policy: &Policy, now: Duration, interval: Duration) -> bool {
        self.parsed.policy.as_ref().is_some_and(|old| old.measures_like(policy))
            && now <= self.decided_at + LONGEST_GAP + interval * 2
    }

    /// `idlest` holds the readings to rank pods by, if the idlest are to go first.
    async fn act(
        &mut self,
        shared: &Shared,
        target: &mut Target,
        view: &View,
        decision: &Decision,
        idlest: Option<&[Observation]>,
        report: &mut Report,
    ) {
        let Decision { current, desired, .. } = *decision;
        self.failed.take_if(|(_, rounds_left)| {
            *rounds_left -= 1;
            *rounds_left == 0 || current == desired
        });
        if current != desired && self.failed.is_none() {
            if let Some(observations) = idlest.filter(|_| desired < current) {
                let marked =
                    Box::pin(deletion_cost::mark(shared, observations, (current - desired) as usize)).await;
                self.unmarked =
                    marked.err().map(|error| error.trouble("DeletionCostNotSet", "mark the idlest pods"));
            }
            match Box::pin(target.write(shared, view, desired)).await {
                Ok(false) => {}
                Ok(true) => {
                    self.decider.scaled(self.decided_at, current, desired);
                    self.writers.wrote(desired);
                    report.fleet =
                        report.fleet.map(|fleet| crate::scaling::Fleet { replicas: desired, ..fleet });
                    report.scaled = Some(Ok(()));
                }
                Err(trouble) => {
                    shared.telemetry.error(trouble.reason);
                    report.scaled = Some(Err(trouble.clone()));
                    self.failed = Some((trouble, RETRY_ROUNDS));
                }
            }
        }
        match (&self.failed, self.unmarked.as_ref().filter(|_| idlest.is_some())) {
            (Some((trouble, _)), _) => report.able = trouble.clone().into(),
            (None, Some(trouble)) => {
                report.able =
                    Verdict::yes(trouble.reason, format!("shrank without regard to load: {trouble}"))
            }
            (None, None) => {}
        }
    }
}
