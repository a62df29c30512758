//! Plans an autoscaler under whichever budget governs it.

use std::sync::Arc;

use super::cached::KnownBudgets;
use super::messages;
use crate::controller::Shared;
use crate::controller::autoscaler::Autoscaler;
use crate::controller::condition::ConditionState;
use crate::controller::pool::Shortage;
use crate::controller::report::{BudgetReport, ModelReport};
use crate::core::{Allotment, BudgetInput, MemberId, ModelState, PoolInput, Proposal, Reason, plan};

pub struct BudgetClient {
    shared: Arc<Shared>,
    id: MemberId,
    /// The uid of the budget in whose ledger it is.
    budget: Option<String>,
    /// Its stored status says that it is in a budget, and nothing has shown otherwise.
    was_member: bool,
}

impl BudgetClient {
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
                let plans = plan(model, pools, now, BudgetInput::Budget { ledger, member });
                for (plan, report) in plans.iter().zip(&mut report.pools) {
                    let held_back = plan.share.filter(Allotment::is_held_back);
                    report.shortage =
                        held_back.map(|share| messages::shortage(member, budget, terms, ledger, share, now));
                }
                report.budget = Some(messages::membership(member, budgets, budget, terms, ledger, &plans));
                plans
            }),
            (None, Some(denied)) if self.was_member => {
                let message =
                    format!("{denied}. Until then, it does not grow past what its budget last granted");
                let condition = ConditionState::no("BudgetUnreadable", message);
                report.budget = Some(BudgetReport { membership: None, condition });
                let plans = plan(model, pools, now, BudgetInput::UnreadableBudget);
                for (plan, report) in plans.iter().zip(&mut report.pools) {
                    let mut steps = plan.proposal.iter().flat_map(|proposal| &proposal.steps);
                    let why = || "its GPUBudget cannot be read, and granted no more".to_owned();
                    let is_held_back = steps.any(|step| step.reason == Reason::Budget);
                    report.shortage = is_held_back.then(|| Shortage { obstacle: why(), holders: why() });
                }
                plans
            }
            (None, _) => plan(model, pools, now, BudgetInput::NoBudget),
        };
        plans.into_iter().map(|plan| plan.proposal).collect()
    }
}

impl Drop for BudgetClient {
    fn drop(&mut self) {
        self.budget.iter().for_each(|budget| self.shared.ledgers.withdraw(budget, &self.id));
    }
}
