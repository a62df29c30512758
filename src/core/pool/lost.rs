//! Lost replicas keep their place, but are no capacity.
//!
//! The strategy and the cooldowns know only of the *usable* replicas, and the lost ones are added to their
//! answer. With two of four lost and a load that needs four, that is 4 + 2 = 6. When Kubernetes evicts the two
//! and makes new pods for them, the answer is 4 again, which cancels those.

use crate::core::decision::Trail;
use crate::core::{Basis, Reason, SignalLoad};

#[derive(Clone, Copy, Debug, Default)]
pub struct LostReplicas {
    pub count: u32,
    /// While Kubernetes' own replacements have yet to be cancelled, the usable replicas before they came.
    usable_before: Option<u32>,
}

impl LostReplicas {
    /// `proposed` is the size that the last round asked for.
    pub fn update(&mut self, count: u32, proposed: u32) {
        if count < self.count {
            self.usable_before = Some(proposed.saturating_sub(self.count));
        }
        self.count = count;
    }

    /// A tolerance would keep the pods that come in the place of lost ones, though their load is already
    /// ordered for. Until they have gone, this gives the most that the cooldown should hear. It lowers the
    /// trail only while no load is unknown.
    pub fn cancel_duplicates(
        &mut self,
        basis: &Basis,
        loads: &[SignalLoad],
        usable: u32,
        trail: &mut Trail,
    ) -> Option<u32> {
        let enough = |before: u32| before.max(basis.wanted());
        self.usable_before.take_if(|before| enough(*before) >= usable);
        let enough = enough(self.usable_before?);
        if loads.iter().all(|load| load.counts.is_none_or(|counts| counts.kept() == 0)) {
            trail.apply(trail.replicas.min(enough), Reason::LostPodsReplaced);
        }
        Some(enough)
    }

    /// The size that has `usable` replicas beside the lost ones. A fault that loses every new pod must not
    /// order without end, so this never grows a fleet past twice what its load needs.
    pub fn added_to(self, usable: u32, current: u32) -> u32 {
        usable.saturating_add(self.count).min(usable.saturating_mul(2).max(current))
    }
}
