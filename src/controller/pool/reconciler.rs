//! Keeps one pool's connections and short-term notes from round to round. It decides nothing.

use std::sync::Arc;

use super::abandoned::AbandonedRounds;
use super::actor::{Actor, ScaleOrder};
use super::health;
use super::reader::{Gathered, Located, RoundInput, SourceReader, locate};
use super::report::{MixReport, PoolReport};
use crate::api::budget::GpuKind;
use crate::api::status::{Decision, Gpus, MixStatus, ScheduledBounds};
use crate::api::{PoolConfig, TargetRef};
use crate::cluster::{Devices, Members, Pod, Scale, Trouble};
use crate::controller::autoscaler::DUPLICATE;
use crate::controller::capacity::Capacity;
use crate::controller::condition::ConditionState;
use crate::controller::deletion_cost::Preferences;
use crate::controller::draining::Draining;
use crate::controller::node_wait::NodeWait;
use crate::controller::shadow::Shadow;
use crate::controller::store::Stale;
use crate::controller::target::Target;
use crate::core::{NameHash, Observation, OscillationDetector, PoolGpus, PoolLayout, Proposal};
use crate::sources::Survey;

const NO_SCHEDULE_WAKES: &str = "spec.schedules: no window is left that would wake the workload, so a minimum of 0 \
    acts as 1; extend a schedule's endDate, or add a fleet-total source";

pub struct PoolReconciler {
    pub name: String,
    pub shadow: Shadow,
    /// It stands while the pool's rounds are abandoned and another pool's go on.
    pub last_report: PoolReport,
    /// Nothing until a spec has named a valid one. It outlives a later spec that does not.
    target: Option<Target>,
    sources: Option<SourceReader>,
    notes: WorkloadNotes,
    /// Those that last held GPUs. They go on holding them for a while after their workload is deleted.
    pods: Vec<Arc<Pod>>,
    abandoned: AbandonedRounds,
}

/// These are true of one workload, and start anew for another of the same name.
#[derive(Default)]
struct WorkloadNotes {
    uid: Option<String>,
    actor: Actor,
    capacity: Capacity,
    draining: Draining,
    node_wait: NodeWait,
    oscillations: OscillationDetector,
}

/// What a round got of a pool. It owns what an [`Observation`] borrows.
pub enum PoolReading {
    Gathered(Box<Gathered>),
    /// The spec is invalid, so only the workload was looked at.
    Located(Box<Located>),
    /// There is no workload, or it is another autoscaler's. These pods are left.
    Orphaned(Vec<Arc<Pod>>),
    Unreadable,
    Abandoned,
}

/// A proposal, and the pods that a budget needs to be among those that it removes.
pub struct Resize {
    pub proposal: Proposal,
    pub victims: Vec<NameHash>,
}

impl PoolReading {
    /// Its workload and pods, if it has any that could be read.
    pub fn workload(&self) -> Option<(&Scale, &Members)> {
        match self {
            Self::Gathered(read) => Some((&read.view.scale, &read.survey.members)),
            Self::Located(found) => Some((&found.view.scale, &found.members)),
            _ => None,
        }
    }

    pub fn survey(&self) -> Option<&Survey> {
        if let Self::Gathered(read) = self { Some(&read.survey) } else { None }
    }

    /// Every pod that it has, the terminating ones included, if that is known.
    pub fn pods(&self) -> Option<impl Iterator<Item = &Arc<Pod>>> {
        let lists = match self {
            Self::Orphaned(pods) => [&pods[..], &[]],
            _ => self.workload().map(|(_, members)| [&members.all[..], &members.terminating])?,
        };
        Some(lists.into_iter().flatten())
    }

    /// Whether it is a shadow's, and another autoscaler counts the same pods.
    pub fn is_counted_elsewhere(&self) -> bool {
        match self {
            Self::Gathered(read) => read.is_counted_elsewhere,
            Self::Located(found) => found.is_counted_elsewhere,
            _ => false,
        }
    }

    /// What a budget is told of a shadow's pool: the real pods, which it has no say over.
    pub fn as_unmanaged(&self) -> Self {
        match self {
            Self::Gathered(read) if read.is_counted_elsewhere => Self::Orphaned(Vec::new()),
            Self::Gathered(read) => Self::Located(Box::new(read.located())),
            Self::Located(found) => Self::Located(found.clone()),
            Self::Orphaned(pods) => Self::Orphaned(pods.clone()),
            Self::Unreadable => Self::Unreadable,
            Self::Abandoned => Self::Abandoned,
        }
    }

    /// `kind` is what the pool's budget counts, if it has one.
    pub fn observation(&self, kind: Option<&GpuKind>) -> Observation<'_> {
        let count = |devices: &Devices| kind.map_or_else(|| devices.gpus(), |kind| devices.of_kind(kind));
        let gpus = |members: &Members, scale: &Scale| PoolGpus {
            per_replica: count(&members.per_replica(scale)),
            held: count(&members.held),
            terminating: count(&members.leaving),
            surge: members.surge(scale),
        };
        match self {
            Self::Gathered(read) => Observation::Read {
                policy: &read.policy,
                snapshot: &read.snapshot,
                gpus: gpus(&read.survey.members, &read.view.scale),
            },
            Self::Located(found) => Observation::Unmanaged {
                replicas: found.view.scale.replicas,
                gpus: gpus(&found.members, &found.view.scale),
            },
            Self::Orphaned(pods) => {
                let gpus = PoolGpus { held: count(&Members::held_by(pods)), ..PoolGpus::default() };
                Observation::Unmanaged { replicas: 0, gpus }
            }
            Self::Unreadable => Observation::Unreadable,
            Self::Abandoned => Observation::Abandoned,
        }
    }
}

impl PoolReconciler {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            shadow: Shadow::default(),
            last_report: PoolReport { name: name.to_owned(), ..PoolReport::default() },
            target: None,
            sources: None,
            notes: WorkloadNotes::default(),
            pods: Vec::new(),
            abandoned: AbandonedRounds::default(),
        }
    }

    pub fn blank_report(&self) -> PoolReport {
        PoolReport { name: self.name.clone(), ..PoolReport::default() }
    }

    pub fn target(&self) -> Option<&TargetRef> {
        self.target.as_ref().map(|target| &target.reference)
    }

    /// Where its pods hold GPUs of a `kind`, if the `reading` shows that.
    pub fn layout(&self, round: RoundInput, reading: &PoolReading, kind: &GpuKind) -> Option<PoolLayout> {
        if let PoolReading::Orphaned(pods) = reading {
            // Those of a workload that was deleted with `--cascade=orphan` stay.
            let [terminating, incomplete] = [true, false].map(|gone| {
                pods.iter()
                    .filter(|pod| pod.gone == gone)
                    .filter_map(|pod| pod.bound(pod.devices.of_kind(kind)))
                    .collect()
            });
            return Some(PoolLayout { terminating, incomplete, ..PoolLayout::default() });
        }
        let (scale, members) = reading.workload()?;
        let layout = members.layout(self.target()?, scale, kind, self.notes.actor.may_mark(round.now()));
        // A shadow's replicas are on no node. The real pods only show what is left of the budget's nodes.
        let real = || PoolLayout { incomplete: layout.pods().copied().collect(), ..PoolLayout::default() };
        Some(if round.shared.shadow { real() } else { layout })
    }

    pub fn set_target(&mut self, round: RoundInput, reference: &TargetRef) {
        if self.target.as_ref().is_none_or(|target| target.written != *reference) {
            self.target = Some(Target::new(round.shared, &round.autoscaler.namespace, reference));
            (self.sources, self.notes, self.pods) = Default::default();
        }
    }

    /// With no `config` the spec is invalid, and the pool's pods are only counted.
    pub async fn read(
        &mut self,
        round: RoundInput<'_>,
        config: Option<&PoolConfig>,
        report: &mut PoolReport,
    ) -> PoolReading {
        let reading = self.try_read(round, config, report).await;
        let reading = reading.unwrap_or_else(|stale| self.give_up(round, stale, report));
        if config.is_none() {
            report.able = ConditionState::default();
        }
        reading
    }

    async fn try_read(
        &mut self,
        round: RoundInput<'_>,
        config: Option<&PoolConfig>,
        report: &mut PoolReport,
    ) -> Result<PoolReading, Stale> {
        let Some(target) = &mut self.target else { return Ok(PoolReading::Unreadable) };
        let located = locate(round, target, report).await?;
        self.pods.retain(|pod| round.shared.watches.current(pod).is_some_and(|now| now.gone));
        self.pods.extend(located.members.all.iter().filter(|pod| pod.devices != Devices::default()).cloned());
        let Some(config) = config else {
            self.abandoned = AbandonedRounds::default();
            return Ok(PoolReading::Located(Box::new(located)));
        };

        let sources = SourceReader::new(round, config, self.sources.take());
        let mut read = self.sources.insert(sources).gather(round, target, located, report).await?;
        let Scale { uid, replicas, .. } = &read.view.scale;
        if self.notes.uid.as_ref() != Some(uid) {
            self.notes = WorkloadNotes { uid: Some(uid.clone()), ..WorkloadNotes::default() };
            self.shadow.restart();
        }
        if !round.is_shadow() {
            self.shadow.restart();
        }
        read.snapshot.workload.imagined = round.is_shadow().then(|| self.shadow.replicas(*replicas));
        if config.purchase.is_some() {
            let (supply, members) = (&mut read.snapshot.workload.supply, &read.survey.members);
            supply.can_choose =
                members.follows_our_costs(&target.reference) && self.notes.actor.may_mark(round.now());
            supply.node_is_coming = Box::pin(self.notes.node_wait.node_is_coming(
                &round.shared.context.api,
                round.now(),
                members,
            ))
            .await;
        }
        Ok(PoolReading::Gathered(Box::new(read)))
    }

    /// Ends the pool's round early, and says why in its report unless the cause should pass by itself.
    pub fn give_up(&mut self, round: RoundInput, stale: Stale, report: &mut PoolReport) -> PoolReading {
        let trouble = match stale {
            Stale::Failing(trouble) => {
                self.abandoned = AbandonedRounds::default();
                trouble
            }
            Stale::ForNow(cause) => {
                round.shared.telemetry.error("RoundAbandoned");
                let Some(trouble) = self.abandoned.add(round.now(), cause) else {
                    return PoolReading::Abandoned;
                };
                trouble
            }
        };
        let reason = trouble.reason;
        report.able = trouble.into();
        if !["TargetNotFound", "RoleNotFound", DUPLICATE].contains(&reason) {
            return PoolReading::Unreadable;
        }
        // A duplicate's pods are counted by the older autoscaler.
        let left = self.pods.iter().filter(|_| reason != DUPLICATE);
        let watches = &round.shared.watches;
        self.pods = left.filter_map(|pod| watches.hardware.with_claims(watches.current(pod)?).ok()).collect();
        let held = Members::held_by(&self.pods);
        (report.fleet, report.gpus) = (None, Some(Gpus { held: held.gpus(), ..Gpus::default() }));
        PoolReading::Orphaned(self.pods.clone())
    }

    /// Puts the proposal into the report. Before a shrink it makes sure that the list of pods was up to
    /// date, because a stale one reads as a smaller load.
    pub async fn review(
        &mut self,
        round: RoundInput<'_>,
        config: &PoolConfig,
        read: &Gathered,
        proposal: &Proposal,
        report: &mut PoolReport,
    ) -> Result<(), Stale> {
        let (RoundInput { shared, autoscaler, .. }, Some(target)) = (round, &self.target) else {
            return Ok(());
        };
        let (Gathered { view, survey, policy, .. }, target) = (read, &target.reference);
        if proposal.desired < proposal.current && !round.is_shadow() {
            Box::pin(shared.watches.confirm_members(&autoscaler.namespace, target, &view.scale)).await?;
        }
        self.abandoned = AbandonedRounds::default();
        let Some(decision) = Decision::of(proposal, policy) else {
            let message = format!("{target} was set to 0 replicas; scale it up to resume");
            report.active = ConditionState::no("ScalingDisabled", message);
            report.held(proposal.bounds.hold, 0);
            self.shadow.restart();
            return Ok(());
        };
        if round.is_shadow() && self.shadow.follow(round.now(), proposal.desired, view.scale.replicas) {
            self.shadow.log(autoscaler, &self.name, view.scale.replicas, &decision);
        }

        let failures =
            survey.sources.iter().zip(&proposal.loads).flat_map(|(replies, load)| replies.failures(load));
        failures
            .filter(|(_, failure)| failure.is_fault())
            .for_each(|(_, failure)| shared.telemetry.error(failure.reason()));
        report.observed(&shared.context, &survey.sources, &proposal.loads, &decision);
        if view.scale.selector.is_none() && report.active.reason == "NoReadyPods" {
            let message =
                format!("{target} does not say which pods are its own; set labelSelectorPath in its CRD");
            report.active = ConditionState::no("NoSelector", message);
        }
        let whole = proposal.mix.as_ref().map_or(proposal, |mix| &mix.whole);
        report.held(proposal.bounds.hold, whole.desired);
        report.healthy = health::condition(&survey.members, &proposal.health);

        let bounds = &whole.bounds;
        let has_expired = bounds.min == 0 && !bounds.may_reach_zero && policy.limits.was_meant_to_wake();
        report.warning = has_expired.then_some(NO_SCHEDULE_WAKES);
        report.able.message.extend(view.scale.note(proposal.bounds.max).map(|note| format!("; {note}")));
        report.max_replicas = Some(proposal.bounds.max);
        report.scheduled =
            (!policy.limits.schedules.is_empty()).then(|| ScheduledBounds::from(&proposal.bounds));
        report.decision = Some(decision);
        report.mix = proposal.mix.as_ref().map(|mix| MixReport {
            status: MixStatus::of(mix),
            is_made_up_for: mix.pools.iter().any(|pool| pool.name == self.name && pool.is_made_up_for),
        });
        self.notes.oscillations.record(round.now(), whole.current);
        report.steady = match self.notes.oscillations.diagnosis(policy, read.snapshot.workload.startup) {
            Some(diagnosis) => ConditionState::no("Oscillating", diagnosis),
            None => ConditionState::yes("NoOscillation", "the fleet does not keep reversing direction"),
        };
        report.drains = self.notes.draining.check(shared, &autoscaler.namespace, config, &survey.members);
        if round.is_shadow() {
            // What others write while it is a shadow is not held against them once it is live.
            self.notes.actor = Actor::default();
            report.sole_writer = ConditionState::yes("Shadow", "a shadow writes no replicas, so others may");
        } else {
            let hpa = shared.watches.hpa_on(&autoscaler.namespace, target);
            report.sole_writer = self.notes.actor.writers.check(round.now(), target, view, hpa);
        }
        // Looking at this may take a request, which waits until the replicas have been set.
        report.capacity.clone_from(&self.last_report.capacity);
        Ok(())
    }

    /// Whether [`Self::act`] will take the workload to zero, which needs the checkpoints stored first.
    pub fn is_about_to_stop(&self, proposal: &Proposal) -> bool {
        proposal.desired == 0 && proposal.current > 0 && self.notes.actor.is_ready()
    }

    /// Carries out a proposal that has been reviewed. `stored` is how storing the checkpoints went.
    pub async fn act(
        &mut self,
        round: RoundInput<'_>,
        config: &PoolConfig,
        Gathered { view, survey, leaving, .. }: &Gathered,
        Resize { proposal, victims }: &Resize,
        stored: &Result<(), Trouble>,
        report: &mut PoolReport,
    ) {
        let (RoundInput { shared, autoscaler, .. }, Some(target)) = (round, &mut self.target) else { return };
        let (WorkloadNotes { actor, capacity, .. }, members) = (&mut self.notes, &survey.members);
        let (namespace, now) = (autoscaler.namespace.as_str(), round.now());
        if !round.is_shadow() {
            let victims = &[&victims[..], leaving].concat();
            let follows_costs = members.follows_our_costs(&target.reference);
            let preferences = Preferences {
                victims: if follows_costs && actor.may_mark(now) { victims } else { &[] },
                frees_nodes: follows_costs && shared.free_nodes,
                idlest_first: config.remove_idlest_first,
            };
            let order = ScaleOrder { proposal, view, now, servers: &members.servers, preferences, stored };
            actor.act(shared, order, target, report).await;
        }
        let found = capacity
            .check(&shared.context.api, now, namespace, &target.reference, &view.workload, members)
            .await;
        report.capacity =
            capacity.remembering(found, report.shortage.as_ref().is_some_and(|shortage| shortage.is_refused));
    }
}
