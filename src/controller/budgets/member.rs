//! Plans an autoscaler under whichever budget governs it, and puts the budget's answer into words.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::cached::{CachedBudget, KnownBudgets};
use crate::api::budget::{Share, Terms};
use crate::api::status::Membership;
use crate::controller::Shared;
use crate::controller::autoscaler::Autoscaler;
use crate::controller::condition::ConditionState;
use crate::controller::pool::Shortage;
use crate::controller::report::{BudgetReport, ModelReport};
use crate::core::{Claim, Grant, Ledger, MemberId, ModelState, PoolInput, PoolPlan, Proposal, Under, plan};
use crate::text::count;

/// The most holders that a message names.
const NAMED: usize = 3;

pub struct Member {
    shared: Arc<Shared>,
    id: MemberId,
    /// The uid of the budget in whose ledger it is.
    budget: Option<String>,
    /// Its stored status says that it is in a budget, and nothing has shown otherwise.
    was_member: bool,
}

impl Member {
    pub fn new(shared: &Arc<Shared>, autoscaler: &Autoscaler) -> Self {
        let was_member = autoscaler.status.condition("GPUBudget").is_some();
        Self { shared: shared.clone(), id: autoscaler.member_id(), budget: None, was_member }
    }

    /// What its budget counts, if it has one.
    pub fn resource(&self, budgets: &KnownBudgets) -> Option<String> {
        budgets.naming(&self.id).next().map(|(_, terms)| terms.resource.clone())
    }

    /// The proposal for each pool.
    pub fn plan(
        &mut self,
        budgets: &KnownBudgets,
        model: &mut ModelState,
        pools: &[PoolInput],
        report: &mut ModelReport,
    ) -> Vec<Option<Proposal>> {
        let (shared, member) = (&self.shared, &self.id);
        let (governing, now) = (budgets.naming(member).next(), shared.context.started.elapsed());
        let before = std::mem::replace(&mut self.budget, governing.map(|(budget, _)| budget.uid.clone()));
        if let Some(left) = before.filter(|before| self.budget.as_ref() != Some(before)) {
            shared.ledgers.withdraw(&left, member);
        }
        self.was_member &= budgets.denied.is_some();

        let plans = match (governing, &budgets.denied) {
            (Some((budget, terms)), _) => shared.ledgers.with(budget, terms, |ledger| {
                let plans = plan(model, pools, now, Under::Budget { ledger, member });
                for (plan, report) in plans.iter().zip(&mut report.pools) {
                    let held_back = plan.share.filter(|(claim, grant)| grant.replicas < claim.next);
                    report.shortage = held_back.map(|share| self.shortage(budget, terms, ledger, share, now));
                }
                report.budget = Some(self.describe(budgets, budget, terms, &plans));
                plans
            }),
            (None, Some(denied)) if self.was_member => {
                let message =
                    format!("{denied}. Until then, it does not grow past what its budget last granted");
                let condition = ConditionState::no("BudgetUnreadable", message);
                report.budget = Some(BudgetReport { membership: None, condition });
                plan(model, pools, now, Under::UnreadableBudget)
            }
            (None, _) => plan(model, pools, now, Under::NoBudget),
        };
        plans.into_iter().map(|plan| plan.proposal).collect()
    }

    fn describe(
        &self,
        budgets: &KnownBudgets,
        budget: &CachedBudget,
        terms: &Terms,
        plans: &[PoolPlan],
    ) -> BudgetReport {
        let (name, shares) = (&budget.name, || plans.iter().filter_map(|plan| plan.share));
        let share =
            shares().fold(Share::default(), |sum, one| sum.plus(&one.into())).priced(terms.price_per_hour);
        let condition = if let Some(denied) = &budgets.denied {
            ConditionState::no(
                "BudgetUnreadable",
                format!("{denied}. GPUBudget {name} stays in force as it was last read"),
            )
        } else if let Some((other, _)) = budgets.naming(&self.id).nth(1) {
            ConditionState::no(
                "SeveralBudgets",
                format!(
                    "GPUBudgets {name} and {} both name this autoscaler, and only the first, the older, applies; take it out of one",
                    other.name
                ),
            )
        } else if shares().any(|(claim, _)| claim.gpus_per_replica == 0) {
            ConditionState::no(
                "NoGPURequest",
                format!(
                    "its pods ask for no {}, so GPUBudget {name} does not limit them; add the limit to the pod template, or correct resourceName",
                    terms.resource
                ),
            )
        } else {
            ConditionState::yes("Member", format!("in GPUBudget {name}: {share}"))
        };
        BudgetReport { membership: Some(Membership { name: name.clone(), share }), condition }
    }

    fn shortage(
        &self,
        CachedBudget { name, .. }: &CachedBudget,
        Terms { budget, .. }: &Terms,
        ledger: &mut Ledger,
        (claim, grant): (Claim, Grant),
        now: Duration,
    ) -> Shortage {
        let size = format!("GPUBudget {name} has {}", count(budget.gpus, "GPU"));
        if !ledger.has_heard_all() {
            let why = "not every member has been read yet";
            return Shortage { obstacle: format!("{size} and {why}"), holders: format!("{size}; {why}") };
        }
        let mut held = BTreeMap::<_, u64>::new();
        for (id, other, _) in ledger.all(now).filter(|(id, other, _)| **id != self.id && other.gpus_held > 0)
        {
            *held.entry((id, budget.entries[other.entry].priority)).or_default() +=
                u64::from(other.gpus_held);
        }
        let mut others: Vec<_> = held.into_iter().collect();
        others.sort_by_key(|(_, gpus)| Reverse(*gpus));
        let named = others.iter().take(NAMED).map(|((id, priority), gpus)| {
            format!("{}/{} holds {gpus} at priority {priority}", id.namespace, id.name)
        });
        let rest = others.get(NAMED..).filter(|rest| !rest.is_empty()).map(|rest| {
            format!(
                "{} hold {}",
                count(rest.len() as u64, "other"),
                rest.iter().map(|(_, gpus)| gpus).sum::<u64>()
            )
        });
        let waiting = if grant.replicas < grant.granted { ", and waits for other pods to go" } else { "" };
        let (gpus, priority) = (claim.gpus(grant.granted), budget.entries[claim.entry].priority);
        let own = format!("this one is granted {gpus} at priority {priority}{waiting}");
        Shortage {
            obstacle: format!("GPUBudget {name} allows {}{waiting}", grant.granted),
            holders: [size, own].into_iter().chain(named).chain(rest).collect::<Vec<_>>().join("; "),
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.budget.iter().for_each(|budget| self.shared.ledgers.withdraw(budget, &self.id));
    }
}
