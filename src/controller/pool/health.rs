//! Names the pods that are failing, lost, stalled or asleep.

use crate::cluster::{Members, Pod};
use crate::controller::condition::ConditionState;
use crate::core::{Health, LOST_AFTER, STALLED_AFTER};
use crate::text::{count, duration, first_few};

/// The `PodsHealthy` condition. `health` is that of each of the members' servers.
pub fn condition(members: &Members, health: &[Health]) -> ConditionState {
    let those = |wanted: Health| -> Vec<&Pod> {
        let servers = members.servers.iter().zip(health);
        servers.filter(|(_, health)| **health == wanted).map(|(member, _)| &*member.pod).collect()
    };
    // A group's worker that fails stops its leader from serving, so every pod is looked at.
    let failing: Vec<&Pod> =
        members.all.iter().map(|pod| &**pod).filter(|pod| pod.failure.is_some()).collect();
    let failure = failing.first().and_then(|pod| pod.failure.as_ref());
    let failure = failure.map(|failure| format!("cannot run: {}, {}", failure.reason, failure.detail));
    let lost = format!("lost: silent and not Ready for {} or more", duration(LOST_AFTER));
    let stalled =
        format!("stalled: showing requests, but no new token for {} or more", duration(STALLED_AFTER));
    let kinds = [
        ("PodsFailing", failing, failure.unwrap_or_default()),
        ("PodsLost", those(Health::Lost), lost),
        ("PodsStalled", those(Health::Stalled), stalled),
        ("PodsAsleep", those(Health::Asleep), "asleep: holding GPUs, and serving nothing until woken".into()),
    ];
    let found: Vec<_> = kinds.iter().filter(|(_, pods, _)| !pods.is_empty()).collect();
    let Some((reason, ..)) = found.first() else {
        return ConditionState::yes("NoPodInTrouble", "no pod is failing, lost or stalled");
    };
    let sentences = found.iter().map(|(_, pods, what)| {
        format!(
            "{} {what} ({})",
            count(pods.len() as u64, "pod"),
            first_few(pods.iter().map(|pod| &*pod.name))
        )
    });
    ConditionState::no(reason, sentences.collect::<Vec<_>>().join(". "))
}
