//! GPU budgets: which one an autoscaler is in, and the ledger that its rounds ask before they act.

pub mod metrics;
mod seat;
pub mod status;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use kube::api::DynamicObject;
use serde::Deserialize;

pub use self::seat::{Seat, Standing};
use super::cache::Entry;
use super::{Shared, lock};
use crate::api::Findings;
use crate::api::budget::{BudgetStatus, Terms};
use crate::core::Ledger;

/// A GPUBudget as the cache holds it.
pub struct BudgetEntry {
    pub name: String,
    uid: String,
    generation: Option<i64>,
    pub created: Option<Timestamp>,
    terms: Option<Terms>,
    findings: Findings,
    status: BudgetStatus,
}

impl Entry for BudgetEntry {
    type Object = DynamicObject;
    const OPTIONAL: bool = true;

    fn trim(DynamicObject { metadata, data, .. }: DynamicObject, _: Option<&Self>) -> Self {
        let (terms, findings) = Terms::parse(&data["spec"]);
        Self {
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            generation: metadata.generation,
            created: metadata.creation_timestamp.map(|time| time.0),
            terms,
            findings,
            status: BudgetStatus::deserialize(&data["status"]).unwrap_or_default(),
        }
    }
}

/// The budgets that name an autoscaler, each with its terms and the entry that does. The first governs.
fn naming<'a>(
    budgets: &'a [Arc<BudgetEntry>],
    namespace: &'a str,
    name: &'a str,
) -> impl Iterator<Item = (&'a BudgetEntry, &'a Terms, usize)> {
    budgets.iter().filter_map(|budget| {
        let terms = budget.terms.as_ref()?;
        Some((&**budget, terms, terms.entry_for(namespace, name)?))
    })
}

/// By the budget's uid. A book goes with its last seat, so a new term as leader starts with none.
#[derive(Default)]
pub struct Books(Mutex<HashMap<String, Book>>);

#[derive(Default)]
struct Book {
    ledger: Ledger,
    /// Whose each claim is.
    owners: HashMap<u64, Owner>,
    /// When, and under which generation of the budget, it was last found whether every member had posted.
    heard: Option<(Duration, Option<i64>, bool)>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Owner {
    namespace: String,
    name: String,
}

impl Book {
    fn all_heard(
        &mut self,
        shared: &Shared,
        budgets: &[Arc<BudgetEntry>],
        budget: &BudgetEntry,
        now: Duration,
    ) -> bool {
        let is_fresh = |(then, generation, _): &(Duration, _, _)| {
            *generation == budget.generation && now < *then + shared.interval / 2
        };
        let (.., heard) = *self.heard.insert(self.heard.filter(is_fresh).unwrap_or_else(|| {
            let namespaces: BTreeSet<_> = budget
                .terms
                .iter()
                .flat_map(|terms| &terms.members)
                .map(|member| &member.namespace)
                .collect();
            let all =
                namespaces.into_iter().flat_map(|namespace| shared.watches.autoscalers.find(namespace, []));
            let mut members = all.filter(|one| {
                !one.deleting
                    && naming(budgets, &one.namespace, &one.name)
                        .next()
                        .is_some_and(|(first, ..)| first.uid == budget.uid)
            });
            let has_posted = members.all(|one| {
                let pools = one.parsed.config.as_ref().map_or(1, |config| config.pools().count());
                (0..pools).all(|pool| self.owners.contains_key(&Seat::id(&one.uid, pool)))
            });
            (now, budget.generation, has_posted)
        }));
        heard
    }
}

impl Books {
    fn leave(&self, budget: &str, id: u64) {
        let mut books = lock(&self.0);
        let Some(book) = books.get_mut(budget) else { return };
        book.owners.remove(&id);
        book.ledger.withdraw(id);
        if book.owners.is_empty() {
            books.remove(budget);
        }
    }
}
