//! Puts what a budget granted a member into words.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::cached::{CachedBudget, KnownBudgets};
use crate::api::budget::{Share, Terms};
use crate::api::status::Membership;
use crate::controller::condition::ConditionState;
use crate::controller::pool::Shortage;
use crate::controller::report::BudgetReport;
use crate::core::{Allotment, Ledger, MemberId, PoolPlan};
use crate::text::count;

/// The most holders that a message names.
const NAMED: usize = 3;

pub fn membership(
    member: &MemberId,
    budgets: &KnownBudgets,
    budget: &CachedBudget,
    terms: &Terms,
    ledger: &Ledger,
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
    } else if !ledger.has_heard_all() {
        let message =
            format!("GPUBudget {name} has yet to read every member, and grants nothing new until then");
        ConditionState { holds: None, reason: "WaitingForMembers", message }
    } else if let Some((other, _)) = budgets.naming(member).nth(1) {
        ConditionState::no(
            "SeveralBudgets",
            format!(
                "GPUBudgets {name} and {} both name this autoscaler, and only the first, the older, applies; take it out of one",
                other.name
            ),
        )
    } else if shares().any(|one| one.claim.gpus_per_replica == 0) {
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

pub fn shortage(
    member: &MemberId,
    CachedBudget { name, .. }: &CachedBudget,
    Terms { budget, .. }: &Terms,
    ledger: &mut Ledger,
    Allotment { claim, grant }: Allotment,
    now: Duration,
) -> Shortage {
    let size = format!("GPUBudget {name} has {}", count(budget.gpus, "GPU"));
    if !ledger.has_heard_all() {
        let why = "not every member has been read yet";
        return Shortage { obstacle: format!("{size} and {why}"), holders: format!("{size}; {why}") };
    }
    let others = ledger.all(now).filter(|(id, other)| *id != member && other.claim.gpus_held > 0);
    let mut held = BTreeMap::<_, u64>::new();
    for (id, other) in others.map(|(id, other)| (id.clone(), other.claim)).collect::<Vec<_>>() {
        *held.entry((id, ledger.priority(&other))).or_default() += u64::from(other.gpus_held);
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
    let (gpus, priority) = (claim.gpus(grant.granted), ledger.priority(&claim));
    let own = format!("this one is granted {gpus} at priority {priority}{waiting}");
    Shortage {
        obstacle: format!("GPUBudget {name} allows {}{waiting}", grant.granted),
        holders: [size, own].into_iter().chain(named).chain(rest).collect::<Vec<_>>().join("; "),
    }
}
