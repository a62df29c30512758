//! One workload's place in whichever budget names its autoscaler.

use std::cmp::Reverse;
use std::sync::Arc;

use super::{Book, Owner, naming};
use crate::api::budget::{Share, Terms};
use crate::cluster::{Members, Scale};
use crate::controller::autoscaler::Autoscaler;
use crate::controller::cache::{Stale, tag};
use crate::controller::report::Verdict;
use crate::controller::{Shared, lock};
use crate::core::{Claim, Order};
use crate::text::count;

/// The most holders that a message names.
const NAMED: usize = 3;

pub struct Seat {
    shared: Arc<Shared>,
    id: u64,
    /// The uid of the budget that it is in.
    budget: Option<String>,
    /// As last seen.
    gpus_held: u32,
}

/// What a budget says to one round.
#[derive(Clone, Debug)]
pub struct Standing {
    pub budget: String,
    pub replicas: u32,
    pub share: Share,
    pub price_per_hour: Option<f64>,
    /// What is wrong with its membership, if anything is.
    pub fault: Option<Verdict>,
    /// Who holds the rest, while it is held back.
    pub shortage: Option<String>,
}

impl Seat {
    pub fn id(uid: &str, pool: usize) -> u64 {
        tag((uid, pool))
    }

    /// `gpus_held` is what the stored status says.
    pub fn new(shared: &Arc<Shared>, uid: &str, pool: usize, gpus_held: u32) -> Self {
        Self { shared: shared.clone(), id: Self::id(uid, pool), budget: None, gpus_held }
    }

    /// Nothing if no budget names the autoscaler.
    pub fn ask(
        &mut self,
        autoscaler: &Autoscaler,
        claim: Claim,
        scale: &Scale,
        members: &Members,
    ) -> Result<Option<Standing>, Stale> {
        let is_shadow = self.shared.shadow;
        self.gpus_held = members.held.gpus();
        self.post(autoscaler, |terms, entry| {
            let resource = &terms.resource;
            let gpus_per_replica = members.per_replica(scale).count(resource);
            let ordered = claim.current.saturating_mul(gpus_per_replica);
            let held =
                members.held.count(resource).max(ordered.saturating_add(members.leaving.count(resource)));
            terms.rank(
                entry,
                Claim { gpus_per_replica, gpus_held: if is_shadow { ordered } else { held }, ..claim },
            )
        })
    }

    /// For a round that could not decide. A workload that nothing can shrink keeps its GPUs, and they
    /// still count, so a broken spec is no way out of a budget.
    pub fn stand_still(&mut self, autoscaler: &Autoscaler, has_workload: bool) {
        self.gpus_held *= u32::from(has_workload);
        let gpus = self.gpus_held;
        let claim =
            Claim { gpus_per_replica: 1, wanted: gpus, current: gpus, gpus_held: gpus, ..Claim::default() };
        // With the budgets unknown, no other member gets an order either.
        let _ = self.post(autoscaler, |terms, entry| Claim { min: gpus, ..terms.rank(entry, claim) });
    }

    fn post(
        &mut self,
        autoscaler: &Autoscaler,
        claim: impl FnOnce(&Terms, usize) -> Claim,
    ) -> Result<Option<Standing>, Stale> {
        let (shared, Autoscaler { namespace, name, .. }) = (&self.shared, autoscaler);
        let budgets = shared.watches.budgets()?;
        let mut found = naming(&budgets, namespace, name);
        let governing = found.next();
        if let Some(left) = self.budget.take_if(|uid| governing.is_none_or(|(budget, ..)| budget.uid != *uid))
        {
            shared.books.leave(&left, self.id);
        }
        let Some((budget, terms, entry)) = governing else { return Ok(None) };
        let (claim, now) = (Claim { id: self.id, ..claim(terms, entry) }, shared.context.started.elapsed());
        self.gpus_held = claim.gpus_held;

        let mut books = lock(&shared.books.0);
        let book = books.entry(self.budget.get_or_insert_with(|| budget.uid.clone()).clone()).or_default();
        book.owners
            .entry(self.id)
            .or_insert_with(|| Owner { namespace: namespace.clone(), name: name.clone() });
        book.ledger.set_budget(&terms.budget);
        book.ledger.post(claim);
        let all_heard = claim.wanted <= claim.current || book.all_heard(shared, &budgets, budget, now);
        let order = book.ledger.order(self.id, now, all_heard);

        let fault = match found.next() {
            Some((other, ..)) => Some(Verdict::no(
                "SeveralBudgets",
                format!(
                    "GPUBudgets {} and {} both name this autoscaler, and only the first, the older, applies; take it out of one",
                    budget.name, other.name
                ),
            )),
            None if claim.gpus_per_replica == 0 => Some(Verdict::no(
                "NoGPURequest",
                format!(
                    "its pods ask for no {}, so GPUBudget {} does not limit them; add the limit to the pod template, or correct resourceName",
                    terms.resource, budget.name
                ),
            )),
            None => None,
        };
        let shortage = (order.replicas < claim.wanted).then(|| {
            let why = match all_heard {
                false => "not every member has been read yet".to_owned(),
                true => holders(book, claim, order, now),
            };
            format!("GPUBudget {} has {}; {why}", budget.name, count(terms.budget.gpus, "GPU"))
        });
        let (replicas, share, price_per_hour) = (order.replicas, (claim, order).into(), terms.price_per_hour);
        Ok(Some(Standing { budget: budget.name.clone(), replicas, share, price_per_hour, fault, shortage }))
    }
}

fn holders(book: &mut Book, own: Claim, order: Order, now: std::time::Duration) -> String {
    let mut others: Vec<_> = book
        .ledger
        .all(now)
        .map(|(claim, _)| claim)
        .filter(|other| other.id != own.id && other.gpus_held > 0)
        .collect();
    others.sort_by_key(|other| Reverse(other.gpus_held));
    let named = others.iter().take(NAMED).filter_map(|other| {
        let Owner { namespace, name } = book.owners.get(&other.id)?;
        Some(format!("{namespace}/{name} holds {} at priority {}", other.gpus_held, other.priority))
    });
    let rest = others.get(NAMED..).filter(|rest| !rest.is_empty()).map(|rest| {
        format!(
            "{} hold {}",
            count(rest.len() as u64, "other"),
            rest.iter().map(|other| u64::from(other.gpus_held)).sum::<u64>()
        )
    });
    let waiting = if order.replicas < order.granted { ", and waits for other pods to go" } else { "" };
    let own =
        format!("this one is granted {} at priority {}{waiting}", own.gpus(order.granted), own.priority);
    [own].into_iter().chain(named).chain(rest).collect::<Vec<_>>().join("; ")
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.budget.iter().for_each(|budget| self.shared.books.leave(budget, self.id));
    }
}
