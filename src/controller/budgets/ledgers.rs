//! The ledger of each budget that has members, and the task that tells a new ledger whom to wait for.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use super::cached::{CachedBudget, KnownBudgets};
use crate::api::budget::Terms;
use crate::controller::store::Stale;
use crate::controller::{Shared, lock};
use crate::core::{Ledger, MemberId};

/// By the budget's uid. A ledger goes with its last member, so a new term as leader starts with none.
#[derive(Default)]
pub struct Ledgers(Mutex<HashMap<String, VersionedLedger>>);

struct VersionedLedger {
    ledger: Ledger,
    /// Of the budget whose terms it has. A caller may hold an older copy than another caller has brought.
    generation: Option<i64>,
}

impl Ledgers {
    pub fn with<R>(&self, budget: &CachedBudget, terms: &Terms, act: impl FnOnce(&mut Ledger) -> R) -> R {
        let mut ledgers = lock(&self.0);
        let new =
            || VersionedLedger { ledger: Ledger::new(terms.budget.clone()), generation: budget.generation };
        let VersionedLedger { ledger, generation } = ledgers.entry(budget.uid.clone()).or_insert_with(new);
        if budget.generation > *generation {
            *generation = budget.generation;
            ledger.set_budget(&terms.budget);
        }
        let outcome = act(ledger);
        if ledger.is_empty() {
            ledgers.remove(&budget.uid);
        }
        outcome
    }

    pub fn withdraw(&self, budget_uid: &str, member: &MemberId) {
        let mut ledgers = lock(&self.0);
        ledgers.get_mut(budget_uid).into_iter().for_each(|one| one.ledger.withdraw(member));
        ledgers.retain(|_, one| !one.ledger.is_empty());
    }
}

pub async fn start_ledgers(shared: Arc<Shared>) {
    loop {
        tokio::time::sleep(shared.interval / 2).await;
        let budgets = shared.watches.budgets().unwrap_or_default();
        for (budget, terms) in budgets.oldest_first.iter().filter_map(|one| Some((one, one.terms.as_ref()?)))
        {
            if shared.ledgers.with(budget, terms, |ledger| ledger.is_starting() && !ledger.is_empty())
                && let Some(expected) = governed_by(&shared, &budgets, budget, terms)
            {
                shared.ledgers.with(budget, terms, |ledger| ledger.check_reports(&expected));
            }
        }
    }
}

/// The autoscalers that a budget governs. Nothing while their list may be incomplete.
pub fn governed_by(
    shared: &Shared,
    budgets: &KnownBudgets,
    budget: &CachedBudget,
    terms: &Terms,
) -> Option<Vec<MemberId>> {
    let mut named = named_by(shared, terms)?;
    named.retain(|member| budgets.naming(member).next().is_some_and(|(first, _)| first.uid == budget.uid));
    Some(named)
}

/// The autoscalers that a budget names. Nothing while their list may be incomplete.
pub fn named_by(shared: &Shared, terms: &Terms) -> Option<Vec<MemberId>> {
    let namespaces: BTreeSet<_> = terms.budget.entries.iter().map(|entry| &entry.namespace).collect();
    let (autoscalers, mut named) = (&shared.watches.autoscalers, Vec::new());
    for namespace in namespaces {
        match autoscalers.check(namespace) {
            // A namespace that may not be read would be waited for without end.
            Err(Stale::Failing(trouble)) if trouble.reason == "Forbidden" => {}
            listed => drop(listed.ok()?),
        }
        named.extend(
            autoscalers.find(namespace, []).iter().filter(|one| !one.deleting).map(|one| one.member_id()),
        );
    }
    named.retain(|member| terms.budget.entry_for(member).is_some());
    Some(named)
}
