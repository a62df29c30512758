//! One workload's round: gather a snapshot, step, ask the budget, act. An autoscaler with a prefill pool has two.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Shared;
use super::actor::{Actor, Order};
use super::autoscaler::{Autoscaler, DUPLICATE, Parsed};
use super::budgets::Seat;
use super::cache::Stale;
use super::capacity::Capacity;
use super::draining::Draining;
use super::publisher::Publisher;
use super::report::{Report, Verdict};
use super::shadow::Shadow;
use super::target::{Target, View};
use crate::api::Config;
use crate::api::status::{Decision, ScheduledBounds};
use crate::cluster::Trouble;
use crate::core::{Checkpoint, OscillationDetector, Partner, Policy, Proposal, State, step};
use crate::sources::{Collector, Survey};

/// A round that takes this much longer than its scrapes may has been frozen, and saw the past.
const LATEST: Duration = Duration::from_secs(15);

pub struct Lane {
    shared: Arc<Shared>,
    /// Outlives a bad spec, an outage and a missing target.
    pub state: State,
    pub seat: Seat,
    pub shadow: Shadow,
    /// What its last round has to say to the other pool.
    pub as_partner: Partner,
    session: Option<Session>,
}

/// What one round starts from.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub autoscaler: &'a Arc<Autoscaler>,
    pub config: &'a Config,
    pub tick: Instant,
    pub partner: Partner,
}

/// What it takes to read and write one target. None of it bears on a decision.
struct Session {
    parsed: Arc<Parsed>,
    policy: Policy,
    target: Target,
    /// The target as it was last found; another of its name starts the session anew.
    uid: Option<String>,
    collector: Collector,
    actor: Actor,
    capacity: Capacity,
    draining: Draining,
    oscillations: OscillationDetector,
}

impl Lane {
    pub fn new(shared: &Arc<Shared>, checkpoint: Checkpoint, seat: Seat) -> Self {
        let (shared, state) = (shared.clone(), State::resume(checkpoint));
        Self { shared, state, seat, shadow: Shadow::default(), as_partner: Partner::UNKNOWN, session: None }
    }

    /// False if the round is void, and `report` with it.
    pub async fn run(&mut self, turn: Turn<'_>, publisher: &mut Publisher, report: &mut Report) -> bool {
        match self.round(turn, publisher, report).await {
            Ok(()) => {}
            Err(Stale::ForNow) => return false,
            Err(Stale::Failing(trouble)) => {
                report.has_no_workload =
                    ["TargetNotFound", "RoleNotFound", DUPLICATE].contains(&trouble.reason);
                self.seat.stand_still(turn.autoscaler, !report.has_no_workload);
                (self.as_partner, report.able) = (Partner::UNKNOWN, trouble.into());
            }
        }
        true
    }

    async fn round(
        &mut self,
        turn: Turn<'_>,
        publisher: &mut Publisher,
        report: &mut Report,
    ) -> Result<(), Stale> {
        let Turn { autoscaler, config, tick, partner } = turn;
        let (shared, namespace) = (&self.shared, autoscaler.namespace.as_str());
        let now = tick.saturating_duration_since(shared.context.started);
        self.session.take_if(|session| session.target.written != config.target);
        let session = self.session.get_or_insert_with(|| Session::new(shared, autoscaler, config));
        session.follow(shared, autoscaler, config);
        let (view, survey, epoch) = session.gather(shared, autoscaler, tick, report).await?;
        let target = &session.target.reference.clone();
        if session.uid.replace(view.scale.uid.clone()).is_none_or(|uid| uid != view.scale.uid) {
            (session.actor, session.capacity, session.draining, session.oscillations) = Default::default();
            self.shadow.restart();
        }

        let mut snapshot = survey.snapshot(target, &view.scale, now, shared.interval);
        (snapshot.epoch, snapshot.partner) = (epoch, partner);
        snapshot.workload.imagined = shared.shadow.then(|| self.shadow.replicas(view.scale.replicas));
        let mut proposal = step(&mut self.state, &session.policy, &snapshot);
        report.standing =
            self.seat.ask(autoscaler, proposal.claim(&session.policy), &view.scale, &survey.members)?;
        if let Some(standing) = &report.standing {
            self.state.limit(&mut proposal, standing.replicas);
        }
        self.as_partner = proposal.as_partner();
        publisher.keep(
            config.objective.map(|objective| objective.phase).unwrap_or_default(),
            self.state.checkpoint(),
        );
        shared.telemetry.decided(tick.elapsed());

        let Some(decision) = Decision::of(&proposal, &session.policy) else {
            report.active = Verdict::no(
                "ScalingDisabled",
                format!("{target} was set to 0 replicas; scale it up to resume"),
            );
            report.held(proposal.bounds.hold, 0);
            self.shadow.restart();
            return Ok(());
        };
        if shared.shadow && self.shadow.follow(now, proposal.desired, view.scale.replicas) {
            self.shadow.log(autoscaler, view.scale.replicas, &decision);
        }
        if proposal.desired < proposal.current && !shared.shadow {
            Box::pin(shared.watches.confirm_members(namespace, target, &view.scale)).await?;
        }
        describe(shared, config, &view, &survey, &proposal, decision, report);
        session.oscillations.record(now, proposal.current);
        report.steady = match session.oscillations.diagnosis(&session.policy, snapshot.workload.startup) {
            Some(diagnosis) => Verdict::no("Oscillating", diagnosis),
            None => Verdict::yes("NoOscillation", "the fleet does not keep reversing direction"),
        };
        let (api, members) = (&shared.context.api, &survey.members);
        report.drains = session.draining.check(shared, namespace, config, members);
        if !shared.shadow {
            let hpa = shared.watches.hpa_on(namespace, target);
            report.sole_writer = session.actor.writers.check(now, target, &view, hpa);
            let idlest_of = config.remove_idlest_first.then_some(&members.servers[..]);
            let order = Order { autoscaler, proposal: &proposal, view: &view, idlest_of };
            session.actor.act(shared, order, &mut session.target, publisher, report).await;
        }
        report.capacity = session.capacity.check(api, now, namespace, target, &view.workload, members).await;
        Ok(())
    }
}

fn describe(
    shared: &Shared,
    config: &Config,
    view: &View,
    survey: &Survey,
    proposal: &Proposal,
    decision: Decision,
    report: &mut Report,
) {
    let failures =
        survey.sources.iter().zip(&proposal.loads).flat_map(|(replies, load)| replies.failures(load));
    failures
        .filter(|(_, failure)| failure.is_fault())
        .for_each(|(_, failure)| shared.telemetry.error(failure.reason()));
    report.observed(&shared.context, &survey.sources, &proposal.loads, &decision);
    if view.scale.selector.is_none() && report.active.reason == "NoReadyPods" {
        let message = format!(
            "{} does not say which pods are its own; set labelSelectorPath in its CRD",
            config.target
        );
        report.active = Verdict::no("NoSelector", message);
    }
    report.held(proposal.bounds.hold, proposal.desired);
    report.able.message.extend(view.scale.note(proposal.bounds.max).map(|note| format!("; {note}")));
    report.max_replicas = Some(proposal.bounds.max);
    report.scheduled = (!config.limits.schedules.is_empty()).then(|| ScheduledBounds::from(&proposal.bounds));
    report.decision = Some(decision);
}

impl Session {
    fn new(shared: &Shared, autoscaler: &Autoscaler, config: &Config) -> Self {
        Self {
            parsed: autoscaler.parsed.clone(),
            policy: config.policy(&shared.context.table),
            target: Target::new(shared, &autoscaler.namespace, &config.target),
            uid: None,
            collector: Collector::new(shared.context.clone(), &autoscaler.namespace, config),
            actor: Actor::default(),
            capacity: Capacity::default(),
            draining: Draining::default(),
            oscillations: OscillationDetector::default(),
        }
    }

    /// Takes up an edit of the resource.
    fn follow(&mut self, shared: &Shared, autoscaler: &Autoscaler, config: &Config) {
        if !Arc::ptr_eq(&self.parsed, &autoscaler.parsed) {
            (self.parsed, self.policy) = (autoscaler.parsed.clone(), config.policy(&shared.context.table));
            if !self.collector.fits(config) {
                self.collector = Collector::new(shared.context.clone(), &autoscaler.namespace, config);
            }
        }
    }

    /// The target, what its sources say, and the epoch of the list of its pods.
    async fn gather(
        &mut self,
        shared: &Shared,
        autoscaler: &Autoscaler,
        tick: Instant,
        report: &mut Report,
    ) -> Result<(View, Survey, u64), Stale> {
        let (watches, namespace) = (&shared.watches, autoscaler.namespace.as_str());
        watches.autoscalers.check(namespace)?;
        let View { scale: before, workload, .. } = self.target.view(shared).await?;
        let reference = &self.target.reference;
        if let Some(senior) = watches.senior_to(autoscaler, reference, &workload) {
            let message = format!(
                "PodAutoscaler {senior} is older and already scales {reference}; delete one of the two"
            );
            return Err(Trouble::new(DUPLICATE, message).into());
        }
        let (members, epoch) = watches.members(namespace, reference, &before)?;
        report.fleet = Some(members.fleet);
        report.gpus = [members.held.gpus(), members.per_replica(&before).gpus()];
        report.able = Verdict::yes("TargetFound", reference.can_be_scaled());
        let survey = self.collector.collect(members, before.selector.as_ref()).await;

        // A round can last as long as the scrape timeout. What was edited meanwhile voids it.
        let view = self.target.view(shared).await?;
        let latest = watches.autoscalers.get(namespace, &autoscaler.name).filter(|latest| !latest.deleting);
        let unedited = latest.is_some_and(|latest| Arc::ptr_eq(&latest.parsed, &autoscaler.parsed))
            && (&before.uid, before.replicas, before.role_sets)
                == (&view.scale.uid, view.scale.replicas, view.scale.role_sets);
        // A pod that left during the round is not a silent one: its load is in the others' readings.
        let silent =
            survey.sources.iter().flat_map(|replies| &replies.all).filter(|reply| reply.value.is_err());
        let one_left = silent.flat_map(|reply| &reply.pod).any(|pod| pod.been_ready && watches.is_gone(pod));
        let in_time = tick.elapsed() < shared.context.http.timeout + LATEST;
        if unedited && !one_left && in_time { Ok((view, survey, epoch)) } else { Err(Stale::ForNow) }
    }
}
