//! One pool's memory, and the order in which its rules apply.

use std::time::Duration;

use serde_json::Value;

use super::blend::Blend;
use super::bounce::{BounceDay, Shrinks};
use super::brakes::{Changes, Cooldowns, apply_bounds};
use super::evidence::{PodHistory, PoolEvidence};
use super::lost::LostReplicas;
use super::zero::{
    LastReplica, Need, cannot_start, is_every_pod_idle, is_wanted, sleep_below_activation, would_see_requests,
};
use crate::core::decision::Trail;
use crate::core::strategy::{Round, Strategy};
use crate::core::{
    Basis, Bounds, Checkpoint, Hold, Limits, Partner, PodCounts, Policy, Proposal, Reason, Select,
    SignalLoad, Snapshot, Way, WorkloadSnapshot, Zero,
};

/// After a longer gap between rounds the cooldown has holes, so it starts again.
const LONGEST_GAP: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct State {
    /// What survives a restart. While there is a run, `percent` and `learnt` are newer in the run.
    lasting: Checkpoint,
    /// Whether a pod has served since the workload was last at zero.
    awake: bool,
    run: Option<Box<Run>>,
}

/// What is remembered through an unbroken run of rounds under one policy.
struct Run {
    policy: Policy,
    epoch: u64,
    /// One for each pool of a model with variants, and otherwise one.
    histories: Vec<PodHistory>,
    strategy: Box<dyn Strategy>,
    /// What each part of the strategy last asked for, while it could see.
    answers: Vec<Option<u32>>,
    /// Since when no signal has had a value.
    blind_since: Option<Duration>,
    lost: LostReplicas,
    /// The replicas on nodes that had been given notice, at the last round.
    leaving: u32,
    cooldowns: Cooldowns,
    changes: Changes,
    shrinks: Shrinks,
    last: LastRound,
}

#[derive(Clone, Copy)]
struct LastRound {
    at: Duration,
    found: u32,
    proposed: u32,
    /// No lost pod, pin, bound or budget was the reason for it.
    is_for_load: bool,
}

impl State {
    /// A state that remembers no reading, and so shrinks nothing for one full cooldown.
    pub fn resume(checkpoint: Checkpoint) -> Self {
        Self { lasting: checkpoint, ..Self::default() }
    }

    /// Its checkpoint, but for what the strategy has learnt and what only the model knows.
    pub fn facts(&self) -> Checkpoint {
        let percent = |run: &Run| {
            let is_percent = |place: &usize| {
                run.histories.iter().any(|history| history.percent().nth(*place) == Some(true))
            };
            (0..run.policy.signals.len())
                .filter(is_percent)
                .map(|place| run.policy.signals[place].name.clone())
                .collect()
        };
        Checkpoint {
            target: self.lasting.target.clone(),
            zero: self.lasting.zero,
            bounce_day: self.lasting.bounce_day,
            percent: self.run.as_deref().map_or_else(|| self.lasting.percent.clone(), percent),
            ..Checkpoint::default()
        }
    }

    pub fn learnt(&self) -> Value {
        self.run.as_ref().map_or_else(|| self.lasting.learnt.clone(), |run| run.strategy.learnt())
    }

    /// Cuts the last round's proposal down to what a budget allows, over every other rule.
    pub fn limit(&mut self, proposal: &mut Proposal, replicas: u32) {
        if replicas >= proposal.desired {
            return;
        }
        Trail { replicas: proposal.desired, steps: &mut proposal.steps }.apply(replicas, Reason::Budget);
        proposal.desired = replicas;
        // The state of a model with variants is that of the whole, which another pool can make up for.
        if proposal.mix.is_some() {
            return;
        }
        self.run.iter_mut().for_each(|run| (run.last.proposed, run.last.is_for_load) = (replicas, false));
        if replicas == 0 && proposal.current > 0 {
            self.note_preempted();
        }
    }

    /// A budget takes the last replica while it is in use.
    pub fn note_preempted(&mut self) {
        self.lasting.zero = Some(Zero { preempted: true, ..Zero::default() });
    }

    /// Keeps track of whose doing it is that the workload is at zero. Under a minimum of 0 that is a size like
    /// any other, and not a way to switch the autoscaler off, so the autoscaler adopts a zero that it finds.
    fn note_zero(&mut self, limits: &Limits, workload: &WorkloadSnapshot) {
        let still_at = |zero: Zero| workload.revision.map_or(Some(zero), |revision| zero.still_at(revision));
        let found = Zero { wakes_only_on_edit: !limits.was_meant_to_wake(), ..Zero::default() };
        let adopted = || Some(found).filter(|_| limits.min == 0).and_then(still_at);
        self.lasting.zero =
            self.lasting.zero.and_then(still_at).or_else(adopted).filter(|_| workload.replicas == 0);
        self.awake &= workload.replicas > 0;
    }

    fn end_run(&mut self) {
        self.lasting = Checkpoint { learnt: self.learnt(), ..self.facts() };
        self.run = None;
    }
}

/// One round of one pool.
pub fn step(state: &mut State, policy: &Policy, snapshot: &Snapshot, partner: Partner) -> Proposal {
    decide(state, policy, snapshot, partner, None).0
}

/// One round of a model with variants, in replicas of its main pool. Also gives each pool's own evidence.
pub fn step_blended(
    state: &mut State,
    policy: &Policy,
    blend: &Blend,
    partner: Partner,
) -> (Proposal, Vec<PoolEvidence>) {
    decide(state, policy, &blend.snapshot(), partner, Some(blend))
}

/// The evidence of the whole, and with variants that of each pool.
fn weigh(
    histories: &mut Vec<PodHistory>,
    percent: &[String],
    policy: &Policy,
    snapshot: &Snapshot,
    blend: Option<&Blend>,
) -> (PoolEvidence, Vec<PoolEvidence>) {
    let signals = &policy.signals;
    histories.resize_with(blend.map_or(1, |blend| blend.parts.len()), || {
        PodHistory::new(signals, percent, &snapshot.pods)
    });
    let Some(blend) = blend else { return (histories[0].weigh(signals, snapshot), Vec::new()) };
    let each = blend.weigh(histories, signals);
    (blend.merge(signals, &each), each)
}

fn decide(
    state: &mut State,
    policy: &Policy,
    snapshot: &Snapshot,
    partner: Partner,
    blend: Option<&Blend>,
) -> (Proposal, Vec<PoolEvidence>) {
    let workload = &snapshot.workload;
    if state.lasting.target.as_deref().is_some_and(|target| *target != *workload.id) {
        *state = State::default();
    }
    state.lasting.target.get_or_insert_with(|| workload.id.to_string());
    if state.run.as_ref().is_some_and(|run| !run.goes_on(policy, snapshot)) {
        state.end_run();
    }

    let (current, mut bounds) =
        (blend.map_or(workload.current(), |blend| blend.size), policy.limits.at(snapshot.date));
    bounds.max = blend.map_or(bounds.max, |blend| blend.most.max(bounds.min));
    state.note_zero(&policy.limits, workload);
    let pinned_up = matches!(bounds.hold, Some(Hold::Pinned(pin)) if pin.replicas > 0);
    if workload.replicas == 0 && state.lasting.zero.is_none() && !pinned_up {
        state.end_run();
        let (PoolEvidence { loads, health, .. }, each) = weigh(&mut Vec::new(), &[], policy, snapshot, blend);
        let steps = Vec::new();
        let proposal = Proposal {
            current: 0,
            desired: 0,
            demand: 0,
            need: 0,
            bounds,
            loads,
            health,
            basis: None,
            steps,
            mix: None,
        };
        return (proposal, each);
    }
    bounds.may_reach_zero |= current == 0 && state.lasting.zero.is_some_and(|zero| zero.wakes_only_on_edit);

    let run = state.run.get_or_insert_with(|| Run::new(&state.lasting, policy, snapshot));
    run.note_change(snapshot, current, &mut state.lasting.bounce_day);
    let (PoolEvidence { mut loads, health, lost, .. }, each) =
        weigh(&mut run.histories, &state.lasting.percent, policy, snapshot, blend);
    // A replica whose node has been given notice still carries its load, and is replaced like a lost one.
    let leaving = if workload.imagined.is_some() { 0 } else { workload.supply.leaving };
    let given_notice = leaving.saturating_sub(std::mem::replace(&mut run.leaving, leaving));
    run.lost.update((lost + leaving).min(current), run.last.proposed);
    let usable = current - run.lost.count;
    if blend.is_none() && current != workload.replicas {
        loads.iter_mut().for_each(|load| load.imagine(workload.replicas.saturating_sub(lost), usable));
    }
    state.awake |= run.histories.iter().any(PodHistory::has_served)
        || workload.hides_pods
        || workload.imagined.is_some();
    let pools = &blend.map(Blend::pools).unwrap_or_default();
    let basis =
        run.strategy.size(&Round { policy, snapshot, partner, replicas: usable, loads: &loads, pools });

    let mut steps = Vec::new();
    let mut trail = Trail { replicas: basis.answers().flatten().max().unwrap_or(usable), steps: &mut steps };
    let without_duplicates = run.lost.cancel_duplicates(&basis, &loads, usable, &mut trail);
    let mut recommended =
        run.recommend(&basis, usable, &mut trail).min(without_duplicates.unwrap_or(u32::MAX));
    if current == 0 {
        sleep_below_activation(policy, &loads, &basis, &mut trail);
    }
    let is_wanted = is_wanted(policy, snapshot, &loads, current);
    let usage = Need {
        is_wanted,
        is_futile: bounds.least() == 0
            && cannot_start(snapshot, &health)
            && would_see_requests(&loads, snapshot, state.awake),
        has_served: state.awake,
    };
    // The cooldown hears this too, so a pod gets that long to serve once it is up.
    match usage.last_replica(current, state.lasting.zero, &basis) {
        LastReplica::Kept(reason) => {
            trail.at_least(1, reason);
            recommended = recommended.max(1);
        }
        LastReplica::LetGo(reason) => {
            trail.apply(0, reason);
            recommended = 0;
        }
        LastReplica::FollowsTheLoad => {}
    }
    let fallback = run.fallback(policy, &loads, &basis, snapshot.now);
    recommended = recommended.max(fallback);
    hold_what_is_in_doubt(&basis, &loads, usable, &mut trail);
    if partner.is_behind {
        trail.at_least(usable, Reason::OtherPoolBehind);
    }
    let first_replica = u32::from(usable == 0 && trail.replicas > 0);
    run.cooldowns.apply(&policy.settings, snapshot.now, usable, recommended, &mut trail);
    if given_notice > 0 {
        trail.at_least((usable + given_notice).min(basis.wanted()), Reason::Notice);
    }
    let is_unused = !is_wanted && (bounds.least() == 0 || is_every_pod_idle(snapshot));
    if policy.settings.steps_after_bounce && !is_unused && without_duplicates.is_none() {
        run.shrinks.apply(&policy.settings, snapshot, usable, &mut state.lasting.bounce_day, &mut trail);
    }

    let with_lost = |usable: u32| match leaving {
        0 => run.lost.added_to(usable, current),
        _ => usable.max(bounds.least()).saturating_add(run.lost.count),
    };
    let least = fallback.max(with_lost(first_replica));
    let demand =
        bounded(&bounds, current, with_lost(without_rate_limits(policy, &basis, usable, &trail)).max(least));
    let wanted = basis.wanted().max(u32::from(current == 0 || is_wanted));
    let need = match bounds.hold {
        Some(Hold::Paused) => 0,
        _ => bounded(&bounds, current, with_lost(wanted).max(fallback)).min(demand),
    };
    trail.apply(
        with_lost(trail.replicas),
        if leaving > 0 { Reason::LeavingPods(run.lost.count) } else { Reason::LostPods(run.lost.count) },
    );
    run.changes.apply(&policy.settings, snapshot.now, current, &mut trail);
    trail.at_least(with_lost(first_replica), Reason::AskedFor);
    trail.at_least(fallback, Reason::Fallback);
    apply_bounds(&bounds, current, &mut trail);

    let desired = trail.replicas;
    let follows_load = if desired > current { desired <= basis.wanted() } else { desired >= basis.wanted() };
    let is_for_load = follows_load && without_duplicates.is_none() && bounds.hold.is_none();
    run.last = LastRound { at: snapshot.now, found: current, proposed: desired, is_for_load };
    state.awake &= desired > 0;
    if desired == 0 && current > 0 && workload.imagined.is_none() {
        state.lasting.zero = Some(Zero::default());
    }
    (
        Proposal {
            current,
            desired,
            demand,
            need,
            bounds,
            loads,
            health,
            basis: Some(basis),
            steps,
            mix: None,
        },
        each,
    )
}

/// Where the `trail` would go with no rate limit. Cooldowns still count, and so does a direction that
/// is disabled, since no wait would get the pool past that.
fn without_rate_limits(policy: &Policy, basis: &Basis, current: u32, trail: &Trail) -> u32 {
    let is_cooling = trail.steps.iter().any(|step| step.reason == Reason::Cooldown(Way::Up));
    let unlimited = basis.wanted_past_rate_limit().filter(|_| trail.replicas > 0 && !is_cooling);
    let wanted = trail.replicas.max(unlimited.unwrap_or(0));
    let direction = if wanted > current { &policy.settings.up } else { &policy.settings.down };
    if direction.select == Select::Disabled { current } else { wanted }
}

fn bounded(bounds: &Bounds, current: u32, replicas: u32) -> u32 {
    let mut unrecorded = Trail { replicas, steps: &mut Vec::new() };
    apply_bounds(bounds, current, &mut unrecorded);
    unrecorded.replicas
}

/// Whatever a window's mean says, what cannot be seen in this round is not given up in it.
fn hold_what_is_in_doubt(basis: &Basis, loads: &[SignalLoad], current: u32, trail: &mut Trail) {
    if let Basis::Objective(slo) = basis
        && slo.frozen_pods > 0
    {
        let with_frozen = slo.answer().saturating_add(slo.frozen_pods);
        trail.at_least(with_frozen.min(current), Reason::FrozenPods(slo.frozen_pods));
    }
    for (place, load) in loads.iter().enumerate() {
        let kept = load.counts.map_or(0, |counts| counts.kept());
        trail.at_least(kept.min(current), Reason::PodsWithoutValue(kept));
        if load.partial {
            trail.at_least(current, Reason::Partial(place));
        }
        if load.unconfirmed {
            trail.at_least(current, Reason::Unconfirmed(place));
        }
    }
}

impl Run {
    fn new(lasting: &Checkpoint, policy: &Policy, snapshot: &Snapshot) -> Box<Self> {
        Box::new(Self {
            policy: policy.clone(),
            epoch: snapshot.epoch,
            histories: Vec::new(),
            leaving: 0,
            strategy: (policy.settings.strategy.start)(&lasting.learnt),
            answers: Vec::new(),
            blind_since: None,
            lost: LostReplicas::default(),
            cooldowns: Cooldowns::new(),
            changes: Changes::default(),
            shrinks: Shrinks::default(),
            last: LastRound { at: snapshot.now, found: 0, proposed: 0, is_for_load: false },
        })
    }

    fn goes_on(&self, policy: &Policy, snapshot: &Snapshot) -> bool {
        snapshot.now <= self.last.at + LONGEST_GAP + snapshot.interval * 2
            && snapshot.epoch == self.epoch
            && self.policy.measures_like(policy)
    }

    /// Rate limits count the proposals that took effect, whether or not anyone heard that they had.
    fn note_change(&mut self, snapshot: &Snapshot, current: u32, bounce_day: &mut BounceDay) {
        let (settings, LastRound { at, found: from, proposed: to, is_for_load }) =
            (&self.policy.settings, self.last);
        if from != to && current == to {
            self.changes.record(settings, at, from, to);
            if is_for_load && settings.steps_after_bounce {
                self.shrinks.record(settings, snapshot, from, to, bounce_day);
            }
        }
    }

    /// The replicas that the fallback asks for, if any. Pods that are absent or still starting have
    /// nothing to say, and are not blind. Stalled pods order nothing, in this way either.
    fn fallback(&mut self, policy: &Policy, loads: &[SignalLoad], basis: &Basis, now: Duration) -> u32 {
        let owe_a_value = |counts: PodCounts| counts.serving() + counts.lost > counts.stalled;
        let should_answer = loads.iter().any(|load| load.counts.is_none_or(owe_a_value));
        let is_blind = should_answer && basis.answers().all(|answer| answer.is_none());
        self.blind_since = self.blind_since.or(Some(now)).filter(|_| is_blind);
        let due = policy
            .limits
            .fallback
            .zip(self.blind_since)
            .filter(|(fallback, since)| *since + fallback.after <= now);
        due.map_or(0, |(fallback, _)| fallback.replicas)
    }

    /// Lets no blind part be outvoted downwards, and gives what the cooldowns should hear.
    ///
    /// They hear a blind part repeat its last answer. Silence would let them run out during an
    /// outage; "the current size" would restart them on every failed scrape.
    fn recommend(&mut self, basis: &Basis, current: u32, trail: &mut Trail) -> u32 {
        let mut recommended = None;
        for (place, answer) in basis.parts() {
            self.answers.resize(self.answers.len().max(place + 1), None);
            let last = &mut self.answers[place];
            *last = answer.or(*last);
            if answer.is_none() {
                trail.at_least(current, Reason::Blind(place));
            }
            recommended = recommended.max(answer.or(Some(last.unwrap_or(current).min(current))));
        }
        recommended.unwrap_or(current)
    }
}
