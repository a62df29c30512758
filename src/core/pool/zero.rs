//! The first replica and the last: a model in use stays up, and a model that is asked for wakes.

use crate::core::decision::Trail;
use crate::core::{
    Basis, Health, Lifecycle, Policy, Progress, Readings, Reason, Signal, SignalLoad, Snapshot, Zero,
};

/// What a round knows of whether the model is needed at all.
pub struct Need {
    pub is_wanted: bool,
    /// It may go to zero, none of its pods can start, and a request for it would show.
    pub is_futile: bool,
    /// Since it was last at zero.
    pub has_served: bool,
}

pub enum LastReplica {
    Kept(Reason),
    LetGo(Reason),
    FollowsTheLoad,
}

impl Need {
    pub fn last_replica(&self, current: u32, zero: Option<Zero>, basis: &Basis) -> LastReplica {
        let is_blind = basis.answers().all(|answer| answer.is_none());
        match zero {
            _ if self.is_wanted && current == 0 => LastReplica::Kept(Reason::AskedFor),
            _ if self.is_wanted => LastReplica::Kept(Reason::InUse),
            // With no pod left to read, its last sign of life is that it was in use.
            Some(zero) if zero.preempted && is_blind => LastReplica::Kept(Reason::Preempted),
            // What a window remembers of requests that have gone wakes nothing.
            _ if current == 0 => LastReplica::LetGo(Reason::Idle),
            _ if self.is_futile => LastReplica::LetGo(Reason::NobodyWaits),
            _ if current > 0 && !self.has_served => LastReplica::Kept(Reason::WakingUp),
            _ => LastReplica::FollowsTheLoad,
        }
    }
}

/// Whether this round shows that someone wants the model, however little.
///
/// It goes by the round's own readings, which no window has averaged away, and by the servers' counters,
/// which also show a request that came and went between two rounds.
pub fn is_wanted(policy: &Policy, snapshot: &Snapshot, loads: &[SignalLoad], current: u32) -> bool {
    let asks = |((signal, readings), load): ((&Signal, &Readings), &SignalLoad)| {
        let Readings::Total(Ok(sample)) = readings else { return false };
        let least = signal.activation.unwrap_or(0.0);
        // The size of a crowd waits to be borne out, but one request would have been believed.
        let is_usable = load.measured.is_some() || load.unconfirmed;
        (is_usable && sample.value > least) || (sample.shows_requests && (current > 0 || least == 0.0))
    };
    policy.signals.iter().zip(&snapshot.readings).zip(loads).any(asks)
        || (current > 0 && snapshot.pods.iter().any(|pod| pod.progress == Progress::Working))
}

pub fn is_every_pod_idle(snapshot: &Snapshot) -> bool {
    !snapshot.pods.is_empty() && snapshot.pods.iter().all(|pod| pod.progress == Progress::Idle)
}

/// Whether pods are failing, and none of the others could start to serve.
pub fn cannot_start(snapshot: &Snapshot, health: &[Health]) -> bool {
    let mut pods = snapshot.pods.iter().zip(health);
    health.contains(&Health::Failing)
        && pods.all(|(pod, health)| *health == Health::Failing || pod.lifecycle == Lifecycle::Unplaced)
}

/// Whether a request for a model whose pods do not serve would show. With no fleet total to show one, that
/// is taken on trust only of a model that has not served since it was at zero.
pub fn would_see_requests(loads: &[SignalLoad], snapshot: &Snapshot, has_served: bool) -> bool {
    let is_total = |(_, readings): &(_, &Readings)| matches!(readings, Readings::Total(_));
    let mut totals = loads.iter().zip(&snapshot.readings).filter(is_total).peekable();
    match totals.peek() {
        Some(_) => totals.all(|(load, _)| load.measured.is_some()),
        None => !has_served,
    }
}

/// Leaves the largest answer of the signals that may wake the workload.
pub fn sleep_below_activation(policy: &Policy, loads: &[SignalLoad], basis: &Basis, trail: &mut Trail) {
    let sleeps = |place: &usize| {
        let activation = policy.signals.get(*place).and_then(|signal| signal.activation);
        activation.is_some_and(|least| loads[*place].measured.is_some_and(|value| value <= least))
    };
    if let Some(place) = (0..loads.len()).find(sleeps) {
        let waking = basis.parts().filter(|(place, _)| !sleeps(place)).filter_map(|(_, answer)| answer);
        trail.apply(waking.max().unwrap_or(0), Reason::BelowActivation(place));
    }
}
