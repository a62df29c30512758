//! Carries a proposal out, and remembers what stood in its way.

use super::report::PoolReport;
use crate::cluster::{Member, Trouble};
use crate::controller::condition::ConditionState;
use crate::controller::target::{Target, View};
use crate::controller::writers::Writers;
use crate::controller::{Shared, deletion_cost};
use crate::core::Proposal;

/// A write that failed is tried again after about this many rounds.
const RETRY_ROUNDS: std::ops::RangeInclusive<u32> = 4..=6;

#[derive(Default)]
pub struct Actor {
    pub writers: Writers,
    /// The last write's failure, and the rounds until the next try.
    failed: Option<(Trouble, u32)>,
    unmarked: Option<Trouble>,
}

/// One round's proposal, and what carrying it out takes.
pub struct ScaleOrder<'a> {
    pub proposal: &'a Proposal,
    pub view: &'a View,
    /// The pods to rank, if the idlest are to go first.
    pub idlest_of: Option<&'a [Member]>,
    /// How storing the checkpoints went, which a zero depends on.
    pub stored: &'a Result<(), Trouble>,
}

impl Actor {
    /// Whether the next [`Self::act`] will try its write, and not wait after a failure.
    pub fn is_ready(&self) -> bool {
        self.failed.as_ref().is_none_or(|(_, rounds_left)| *rounds_left == 1)
    }

    pub async fn act(
        &mut self,
        shared: &Shared,
        order: ScaleOrder<'_>,
        target: &mut Target,
        report: &mut PoolReport,
    ) {
        let Proposal { current, desired, .. } = *order.proposal;
        self.failed.take_if(|(_, rounds_left)| {
            *rounds_left -= 1;
            *rounds_left == 0 || current == desired
        });
        if current != desired && self.failed.is_none() {
            match Box::pin(self.write(shared, &order, target)).await {
                Ok(false) => {}
                Ok(true) => {
                    self.writers.wrote(desired);
                    report.set_replicas(desired);
                    report.scaled = Some(Ok(()));
                }
                Err(trouble) => {
                    shared.telemetry.error(trouble.reason);
                    report.scaled = Some(Err(trouble.clone()));
                    self.failed = Some((trouble, fastrand::u32(RETRY_ROUNDS)));
                }
            }
        }
        match (&self.failed, self.unmarked.as_ref().filter(|_| order.idlest_of.is_some())) {
            (Some((trouble, _)), _) => report.able = trouble.clone().into(),
            (None, Some(trouble)) => {
                report.able =
                    ConditionState::yes(trouble.reason, format!("shrank without regard to load: {trouble}"))
            }
            (None, None) => {}
        }
    }

    /// False if the replicas changed under the proposal, which is then dropped.
    async fn write(
        &mut self,
        shared: &Shared,
        order: &ScaleOrder<'_>,
        target: &mut Target,
    ) -> Result<bool, Trouble> {
        let Proposal { current, desired, ref loads, .. } = *order.proposal;
        if desired == 0 {
            order.stored.clone()?;
        }
        if let Some(servers) = order.idlest_of.filter(|_| desired < current) {
            let marked = deletion_cost::mark(shared, servers, loads, (current - desired) as usize).await;
            self.unmarked =
                marked.err().map(|error| error.trouble("DeletionCostNotSet", "mark the idlest pods"));
        }
        target.write(shared, order.view, desired).await
    }
}
