//! Keeps each budget's status and metrics true to its ledger.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ApiResource, PatchParams};
use serde_json::json;

use super::{Book, BudgetEntry, Owner, naming};
use crate::api::budget::{BudgetStatus, GpuBudget, MemberStatus, Share, Terms};
use crate::api::joined;
use crate::cluster::{ApiError, FIELD_MANAGER, json_patch, once};
use crate::controller::report::Verdict;
use crate::controller::{Shared, lock};
use crate::core::{Claim, Order};

/// A large status is written less often.
const PAUSE_PER_MEMBER: Duration = Duration::from_millis(20);

/// A budget's name and size, with its present status.
pub type Account = (String, u32, BudgetStatus);

pub async fn keep(shared: Arc<Shared>) {
    let mut next_write = HashMap::new();
    loop {
        tokio::time::sleep(shared.interval).await;
        let decides = shared.shadow || shared.gate.is_open();
        let budgets = shared.watches.budgets().ok().filter(|_| decides).unwrap_or_default();
        let (now, mut accounts) = (shared.context.started.elapsed(), Vec::new());
        next_write.retain(|_, due| *due > now);
        for budget in &budgets {
            let Some(status) = status(&shared, &budgets, budget, now) else { continue };
            if status != budget.status && !shared.shadow && !next_write.contains_key(&budget.uid) {
                next_write.insert(budget.uid.clone(), now + PAUSE_PER_MEMBER * status.members.len() as u32);
                if let Err(error) = write(&shared, budget, &status).await {
                    shared.telemetry.error("StatusWriteFailed");
                    tracing::warn!(
                        budget = budget.name,
                        "{}",
                        error.trouble("ApiUnavailable", "write the status")
                    );
                    next_write.insert(budget.uid.clone(), now + 10 * shared.interval);
                }
            }
            accounts
                .extend(budget.terms.as_ref().map(|terms| (budget.name.clone(), terms.budget.gpus, status)));
        }
        shared.telemetry.budgets(accounts);
    }
}

/// Nothing for another release's budget, or while a member has yet to be heard.
fn status(
    shared: &Shared,
    budgets: &[Arc<BudgetEntry>],
    budget: &BudgetEntry,
    now: Duration,
) -> Option<BudgetStatus> {
    let conditions = |verdict: Verdict| {
        vec![verdict.into_condition(
            "Ready",
            &budget.status.conditions,
            budget.generation,
            &Time(Timestamp::now()),
        )]
    };
    let Some(terms) = &budget.terms else {
        let conditions = conditions(Verdict::no("InvalidSpec", joined(&budget.findings.errors)));
        return Some(BudgetStatus { conditions, ..BudgetStatus::default() });
    };
    if terms.members.first().is_some_and(|first| !shared.watches.covers(&first.namespace)) {
        return None;
    }
    let claims: Vec<(Owner, Claim, Order)> = {
        let (mut books, mut empty) = (lock(&shared.books.0), Book::default());
        let book = books.get_mut(&budget.uid).unwrap_or(&mut empty);
        book.all_heard(shared, budgets, budget, now).then_some(())?;
        book.ledger
            .all(now)
            .filter_map(|(claim, order)| Some((book.owners.get(&claim.id)?.clone(), claim, order)))
            .collect()
    };
    let mut shares = BTreeMap::<_, (i32, Share)>::new();
    for (owner, claim, order) in &claims {
        let (priority, share) = shares.entry(owner).or_default();
        (*priority, *share) = (claim.priority, Share::from((*claim, *order)).plus(share));
    }
    let total = shares
        .values()
        .fold(Share::default(), |total, (_, share)| total.plus(share))
        .priced(terms.price_per_hour);
    let member = |(Owner { namespace, name }, (priority, share)): (&Owner, (i32, Share))| MemberStatus {
        namespace: namespace.clone(),
        name: name.clone(),
        priority,
        share: share.priced(terms.price_per_hour),
    };
    let verdict = fault(shared, budgets, budget, terms, &claims).unwrap_or_else(|| {
        Verdict::yes(
            if total.asked > total.granted { "BudgetExhausted" } else { "WithinBudget" },
            total.to_string(),
        )
    });
    Some(BudgetStatus {
        total,
        members: shares.into_iter().map(member).collect(),
        conditions: conditions(verdict),
    })
}

fn fault(
    shared: &Shared,
    budgets: &[Arc<BudgetEntry>],
    budget: &BudgetEntry,
    terms: &Terms,
    claims: &[(Owner, Claim, Order)],
) -> Option<Verdict> {
    let minimums =
        claims.iter().fold(0_u64, |sum, (_, claim, _)| sum.saturating_add(claim.gpus(claim.least())));
    if minimums > terms.budget.gpus.into() {
        let message = format!(
            "the members' minimums, and those that cannot scale, take {minimums} GPUs of {}, and are not cut; lower them, or set minimumLimit",
            terms.budget.gpus
        );
        return Some(Verdict::no("MinimumsOverBudget", message));
    }
    if let Some(member) = terms.members.iter().find(|member| !shared.watches.covers(&member.namespace)) {
        let message = format!(
            "the controller does not watch namespace {}, so its GPUs are not counted; give one release all the members' namespaces",
            member.namespace
        );
        return Some(Verdict::no("NamespaceNotWatched", message));
    }
    let namespaces: std::collections::BTreeSet<_> =
        terms.members.iter().map(|member| &member.namespace).filter(|_| budgets.len() > 1).collect();
    let named = namespaces.into_iter().flat_map(|namespace| shared.watches.autoscalers.find(namespace, []));
    let shared_with =
        named.filter(|one| terms.entry_for(&one.namespace, &one.name).is_some()).filter_map(|one| {
            let (other, ..) =
                naming(budgets, &one.namespace, &one.name).find(|(other, ..)| other.uid != budget.uid)?;
            Some(format!(
                "GPUBudget {} also names {}/{}, and only the older applies; take it out of one",
                other.name, one.namespace, one.name
            ))
        });
    let without = claims.iter().filter(|(_, claim, _)| claim.gpus_per_replica == 0).map(|(owner, ..)| {
        format!(
            "the pods of {}/{} ask for no {}, and are not limited",
            owner.namespace, owner.name, terms.resource
        )
    });
    let warnings = Some(joined(&budget.findings.warnings)).filter(|text| !text.is_empty());
    let faults = [
        ("SeveralBudgets", shared_with.min()),
        ("NoGPURequest", without.min()),
        ("ValidWithWarnings", warnings),
    ];
    faults.into_iter().find_map(|(reason, message)| Some(Verdict::yes(reason, message?)))
}

async fn write(shared: &Shared, budget: &BudgetEntry, status: &BudgetStatus) -> Result<(), ApiError> {
    let budgets = shared.context.api.of_kind(&ApiResource::erase::<GpuBudget>(&()), None);
    let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
    let patch = json!([{"op": "test", "path": "/metadata/uid", "value": budget.uid}, {"op": "add", "path": "/status", "value": status}]);
    shared.gate.pass(once(budgets.patch_status(&budget.name, &params, &json_patch(patch)?))).await.map(drop)
}
