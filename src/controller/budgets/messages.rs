//! Puts what a budget granted a member into words.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::cached::{CachedBudget, KnownBudgets};
use crate::api::budget::{Share, Terms};
use crate::api::status::Membership;
use crate::controller::Shared;
use crate::controller::condition::ConditionState;
use crate::controller::pool::Shortage;
use crate::controller::report::BudgetReport;
use crate::core::{Allotment, Enrolment, Ledger, MemberId, Obstacle, PoolPlan};
use crate::text::{count, first_few};

/// The most holders that a message names.
const NAMED: usize = 3;

/// `ledgers` are those of the budgets `naming` the member. Its figures are of the budget of its first pool that has one.
pub fn membership(
    shared: &Shared,
    budgets: &KnownBudgets,
    naming: &[(&CachedBudget, &Terms)],
    ledgers: &[&mut Ledger],
    enrolments: &[Enrolment],
    plans: &[PoolPlan],
) -> BudgetReport {
    let Some(first) = enrolments.iter().find_map(|pool| pool.ledger) else {
        let names = first_few(naming.iter().map(|(budget, _)| budget.name.as_str()));
        let message =
            format!("its pods do not run on the nodes of GPUBudget {names}, and so are not limited");
        return BudgetReport {
            membership: None,
            condition: ConditionState::yes("OnOtherNodes", message),
            gpu_price: None,
        };
    };
    let ((CachedBudget { name, .. }, terms), ledger) = (naming[first], &ledgers[first]);
    let shares = |place: usize| {
        let own = plans.iter().zip(enrolments).filter(move |(_, pool)| pool.ledger == Some(place));
        own.filter_map(|(plan, _)| plan.share)
    };
    let share_in = |place: usize| {
        shares(place)
            .fold(Share::default(), |sum, one| sum.plus(&one.into()))
            .priced(naming[place].1.price_per_hour)
    };
    let condition = if let Some(denied) = &budgets.denied {
        ConditionState::no(
            "BudgetUnreadable",
            format!("{denied}. GPUBudget {name} stays in force as it was last read"),
        )
    } else if !ledger.has_heard_all() {
        let message =
            format!("GPUBudget {name} has yet to read every member, and grants nothing new until then");
        ConditionState { holds: None, reason: "WaitingForMembers", message }
    } else if let Some((other, _)) =
        naming[first + 1..].iter().find(|(_, other)| terms.covers_the_nodes_of(other))
    {
        ConditionState::no(
            "SeveralBudgets",
            format!(
                "GPUBudgets {name} and {} both name this autoscaler, and only the first, the older, applies; take it out of one",
                other.name
            ),
        )
    } else if shares(first).any(|one| one.claim.gpus_per_replica == 0) {
        let fix = "give the pod template a limit or a ResourceClaimTemplate that exists, or correct resourceName or deviceClassName";
        let fix = shared.watches.hardware.claims_denial().map_or(fix.to_owned(), |denied| denied.message);
        let message =
            format!("its pods ask for no {}, so GPUBudget {name} does not limit them; {fix}", terms.kind);
        ConditionState::no("NoGPURequest", message)
    } else {
        let joined = (0..naming.len()).filter(|place| *place == first || shares(*place).next().is_some());
        let parts = joined.map(|place| format!("in GPUBudget {}: {}", naming[place].0.name, share_in(place)));
        ConditionState::yes("Member", parts.collect::<Vec<_>>().join("; "))
    };
    BudgetReport {
        membership: Some(Membership { name: name.clone(), share: share_in(first) }),
        condition,
        gpu_price: terms.price_per_hour,
    }
}

pub fn shortage(
    member: &MemberId,
    CachedBudget { name, .. }: &CachedBudget,
    ledger: &mut Ledger,
    Allotment { claim, grant }: Allotment,
    now: Duration,
) -> Shortage {
    let size = format!("GPUBudget {name} has {}", count(ledger.size(now).gpus, "GPU"));
    if !ledger.has_heard_all() {
        let why = "not every member has been read yet";
        return Shortage {
            obstacle: format!("{size} and {why}"),
            holders: format!("{size}; {why}"),
            is_refused: false,
        };
    }
    let others = ledger.all(now).filter(|(id, other)| *id != member && other.claim.gpus_bound > 0);
    let mut held = BTreeMap::<_, u64>::new();
    for (id, other) in others.map(|(id, other)| (id.clone(), other.claim)).collect::<Vec<_>>() {
        *held.entry((id, ledger.priority(&other))).or_default() += u64::from(other.gpus_bound);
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
    let waiting = match grant.obstacle {
        _ if grant.replicas < grant.granted => ", which it gets once other pods have gone or been placed",
        Some(Obstacle::NoRoom) => {
            ", as no node has room for another replica, and no cut is sure to make any (only with rbac.removeIdlestFirst can a cut choose its pods)"
        }
        Some(Obstacle::Refused) => {
            ", as its last pods were not placed; it is tried again later, or when its template changes"
        }
        None if claim.gpus(1) > claim.gpus_per_replica.into() => ", with the surge of its rollout",
        None => "",
    };
    let (gpus, priority) = (grant.gpus, ledger.priority(&claim));
    let own = format!("this one is granted {gpus} at priority {priority}{waiting}");
    Shortage {
        obstacle: format!("GPUBudget {name} allows {}{waiting}", grant.granted),
        holders: [size, own].into_iter().chain(named).chain(rest).collect::<Vec<_>>().join("; "),
        is_refused: grant.obstacle == Some(Obstacle::Refused),
    }
}
