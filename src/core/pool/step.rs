//! One pool's memory, and the order in which its rules apply.

use std::time::Duration;

use serde_json::Value;

use super::brakes::{Changes, Cooldowns, apply_bounds};
use super::evidence::PodHistory;
use crate::core::decision::Trail;
use crate::core::strategy::{Round, Strategy};
use crate::core::{
    Basis, Bounds, Checkpoint, Hold, Partner, Policy, Proposal, Reason, Select, SignalLoad, Snapshot, Way,
    Zero,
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
    history: PodHistory,
    strategy: Box<dyn Strategy>,
    /// What each part of the strategy last asked for, while it could see.
    answers: Vec<Option<u32>>,
    /// Since when no signal has had a value.
    blind_since: Option<Duration>,
    cooldowns: Cooldowns,
    changes: Changes,
    last: LastRound,
}

#[derive(Clone, Copy)]
struct LastRound {
    at: Duration,
    found: u32,
    proposed: u32,
}

impl State {
    /// A state that remembers no reading, and so shrinks nothing for one full cooldown.
    pub fn resume(checkpoint: Checkpoint) -> Self {
        Self { lasting: checkpoint, ..Self::default() }
    }

    /// Its checkpoint, but for what the strategy has learnt and what only the model knows.
    pub fn facts(&self) -> Checkpoint {
        let percent = |run: &Run| {
            let signals = run.policy.signals.iter().zip(run.history.percent());
            signals.filter(|(_, percent)| *percent).map(|(signal, _)| signal.name.clone()).collect()
        };
        Checkpoint {
            target: self.lasting.target.clone(),
            zero: self.lasting.zero,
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
        self.run.iter_mut().for_each(|run| run.last.proposed = replicas);
        if replicas == 0 && proposal.current > 0 {
            self.lasting.zero = Some(Zero { preempted: true, ..Zero::default() });
        }
    }

    fn end_run(&mut self) {
        self.lasting = Checkpoint { learnt: self.learnt(), ..self.facts() };
        self.run = None;
    }
}

/// One round of one pool.
pub fn step(state: &mut State, policy: &Policy, snapshot: &Snapshot, partner: Partner) -> Proposal {
    let workload = &snapshot.workload;
    if state.lasting.target.as_deref().is_some_and(|target| *target != *workload.id) {
        *state = State::default();
    }
    state.lasting.target.get_or_insert_with(|| workload.id.to_string());
    if state.run.as_ref().is_some_and(|run| !run.goes_on(policy, snapshot)) {
        state.end_run();
    }

    let (current, bounds) = (workload.imagined.unwrap_or(workload.replicas), policy.limits.at(snapshot.date));
    let ours = state.lasting.zero.filter(|_| workload.replicas == 0);
    state.lasting.zero =
        ours.and_then(|zero| workload.revision.map_or(Some(zero), |revision| zero.still_at(revision)));
    state.awake &= workload.replicas > 0;
    let pinned_up = matches!(bounds.hold, Some(Hold::Pinned(pin)) if pin.replicas > 0);
    if workload.replicas == 0 && policy.limits.min > 0 && state.lasting.zero.is_none() && !pinned_up {
        state.end_run();
        let loads = PodHistory::new(&policy.signals, &[], &snapshot.pods).weigh(&policy.signals, snapshot);
        return Proposal {
            current: 0,
            desired: 0,
            demand: 0,
            need: 0,
            bounds,
            loads,
            basis: None,
            steps: Vec::new(),
        };
    }

    let run = state.run.get_or_insert_with(|| Run::new(&state.lasting, policy, snapshot));
    run.note_change(current);
    let mut loads = run.history.weigh(&policy.signals, snapshot);
    if current != workload.replicas {
        loads.iter_mut().for_each(|load| load.imagine(workload.replicas, current));
    }
    state.awake |= run.history.has_served() || workload.hides_pods || workload.imagined.is_some();
    let basis = run.strategy.size(&Round { policy, snapshot, partner, replicas: current, loads: &loads });

    let mut steps = Vec::new();
    let mut trail = Trail { replicas: basis.answers().flatten().max().unwrap_or(current), steps: &mut steps };
    let mut recommended = run.recommend(&basis, current, &mut trail);
    if current == 0 {
        sleep_below_activation(policy, &loads, &basis, &mut trail);
    }
    let fallback = run.fallback(policy, &loads, &basis, snapshot.now);
    recommended = recommended.max(fallback);
    if current > 0 && !state.awake {
        // The cooldown hears this too, so the pod gets that long to serve once it is up.
        trail.at_least(1, Reason::WakingUp);
        recommended = recommended.max(1);
    }
    let is_blind = basis.answers().all(|answer| answer.is_none());
    if is_blind && state.lasting.zero.is_some_and(|zero| zero.preempted) {
        // With no pod left to read, its last sign of life is that it was in use.
        trail.at_least(1, Reason::Preempted);
        recommended = recommended.max(1);
    }
    hold_what_is_in_doubt(&loads, current, &mut trail);
    if partner.is_behind {
        trail.at_least(current, Reason::OtherPoolBehind);
    }
    let serving = loads.iter().map(|load| load.serving).max().unwrap_or(current);
    run.cooldowns.apply(&policy.settings, snapshot.now, current, serving, recommended, &mut trail);
    let demand =
        bounded(policy, &bounds, current, without_rate_limits(policy, &basis, current, &trail).max(fallback));
    let waking = u32::from(current == 0);
    let need = match bounds.hold {
        Some(Hold::Paused) => 0,
        _ => bounded(policy, &bounds, current, basis.wanted().max(fallback).max(waking)).min(demand),
    };
    run.changes.apply(&policy.settings, snapshot.now, current, &mut trail);
    trail.at_least(fallback, Reason::Fallback);
    apply_bounds(&bounds, policy.limits.may_reach_zero, current, &mut trail);

    let desired = trail.replicas;
    run.last = LastRound { at: snapshot.now, found: current, proposed: desired };
    state.awake &= desired > 0;
    if desired == 0 && current > 0 && workload.imagined.is_none() {
        state.lasting.zero = Some(Zero::default());
    }
    Proposal { current, desired, demand, need, bounds, loads, basis: Some(basis), steps }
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

fn bounded(policy: &Policy, bounds: &Bounds, current: u32, replicas: u32) -> u32 {
    let mut unrecorded = Trail { replicas, steps: &mut Vec::new() };
    apply_bounds(bounds, policy.limits.may_reach_zero, current, &mut unrecorded);
    unrecorded.replicas
}

/// Leaves the largest answer of the signals that may wake the workload.
fn sleep_below_activation(policy: &Policy, loads: &[SignalLoad], basis: &Basis, trail: &mut Trail) {
    let sleeps = |place: &usize| {
        let activation = policy.signals.get(*place).and_then(|signal| signal.activation);
        activation.is_some_and(|least| loads[*place].measured.is_some_and(|value| value <= least))
    };
    if let Some(place) = (0..loads.len()).find(sleeps) {
        let waking = basis.parts().filter(|(place, _)| !sleeps(place)).filter_map(|(_, answer)| answer);
        trail.apply(waking.max().unwrap_or(0), Reason::BelowActivation(place));
    }
}

/// Whatever a window's mean says, what cannot be seen in this round is not given up in it.
fn hold_what_is_in_doubt(loads: &[SignalLoad], current: u32, trail: &mut Trail) {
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
            history: PodHistory::new(&policy.signals, &lasting.percent, &snapshot.pods),
            strategy: (policy.settings.strategy.start)(&lasting.learnt),
            answers: Vec::new(),
            blind_since: None,
            cooldowns: Cooldowns::new(),
            changes: Changes::default(),
            last: LastRound { at: snapshot.now, found: 0, proposed: 0 },
        })
    }

    fn goes_on(&self, policy: &Policy, snapshot: &Snapshot) -> bool {
        snapshot.now <= self.last.at + LONGEST_GAP + snapshot.interval * 2
            && snapshot.epoch == self.epoch
            && self.policy.measures_like(policy)
    }

    /// Rate limits count the proposals that took effect, whether or not anyone heard that they had.
    fn note_change(&mut self, current: u32) {
        let LastRound { at, found: from, proposed: to } = self.last;
        if from != to && current == to {
            self.changes.record(&self.policy.settings, at, from, to);
        }
    }

    /// The replicas that the fallback asks for, if any. Pods that are absent or still starting have
    /// nothing to say, and are not blind.
    fn fallback(&mut self, policy: &Policy, loads: &[SignalLoad], basis: &Basis, now: Duration) -> u32 {
        let should_answer = loads.iter().any(|load| load.counts.is_none_or(|counts| counts.serving() > 0));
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
