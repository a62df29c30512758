//! Notices others that write a target's replicas.

use std::time::Duration;

use super::condition::ConditionState;
use super::store::Stale;
use super::target::View;
use crate::api::TargetRef;
use crate::cluster::FIELD_MANAGER;

/// How long a writer stays named after its last write.
const MEMORY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Writers {
    /// The replicas as last seen or set.
    expected: Option<u32>,
    last_other: Option<(Duration, String)>,
}

impl Writers {
    pub fn wrote(&mut self, replicas: u32) {
        self.expected = Some(replicas);
    }

    /// Whoever created the workload owns its replicas too, so owning alone does not count: a manager
    /// is named when the replicas change under us, or when it claims them alongside us.
    pub fn check(
        &mut self,
        now: Duration,
        target: &TargetRef,
        view: &View,
        hpa: Result<Option<String>, Stale>,
    ) -> ConditionState {
        let managers =
            if target.scales_role { &view.workload.roles.managers } else { &view.workload.replica_managers };
        let others: Vec<_> =
            managers.iter().map(String::as_str).filter(|manager| *manager != FIELD_MANAGER).collect();
        let changed = self
            .expected
            .replace(view.scale.replicas)
            .is_some_and(|expected| expected != view.scale.replicas);
        let shared = others.len() < managers.len() && !target.scales_role;
        if !others.is_empty() && (changed || shared) {
            self.last_other = Some((now, others.join(", ")));
        }
        match (hpa, self.last_other.as_ref().filter(|(at, _)| *at + MEMORY > now)) {
            (Ok(Some(hpa)), _) => ConditionState::no(
                "HorizontalPodAutoscaler",
                format!(
                    "HorizontalPodAutoscaler {hpa} also scales {target}, and the two undo each other; delete one"
                ),
            ),
            (_, Some((_, manager))) => ConditionState::no(
                "OtherFieldManager",
                format!(
                    "field manager {manager} also writes the replicas of {target}; remove replicas from what it applies"
                ),
            ),
            (Err(Stale::Failing(trouble)), _) => ConditionState { holds: None, ..trouble.into() },
            _ => ConditionState::yes("NoOtherWriter", "nothing else is seen to write the replicas"),
        }
    }
}
