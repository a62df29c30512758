//! One budget's latest claims, for members whose rounds come at different moments.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Budget, Claim, Order, allocate};

/// An order counts as carried out for this long, since a write that timed out may have landed.
const RESERVED_FOR: Duration = Duration::from_secs(30);
/// What a member won from an equal is its own for this long, which covers a usual start-up.
const SETTLED_FOR: Duration = Duration::from_secs(300);
/// The two above are looked at this often.
const REFRESH: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    budget: Budget,
    seats: BTreeMap<u64, Seat>,
    /// When the orders were worked out, unless a claim has changed since.
    allocated: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Seat {
    claim: Claim,
    order: Order,
    /// Until when these replicas count as ordered.
    reserved: (Duration, u32),
    /// Until when these are its own against its equals.
    promised: (Duration, u32),
}

impl Seat {
    fn claim_at(&self, now: Duration) -> Claim {
        let (claim, (until, reserved)) = (self.claim, self.reserved);
        let more = if now < until { reserved.saturating_sub(claim.current) } else { 0 };
        Claim {
            current: claim.current + more,
            gpus_held: claim.gpus_held.saturating_add(more.saturating_mul(claim.gpus_per_replica)),
            promised: if now < self.promised.0 { self.promised.1 } else { 0 },
            ..claim
        }
    }
}

impl Ledger {
    pub fn set_budget(&mut self, budget: &Budget) {
        if self.budget != *budget {
            (self.budget, self.allocated) = (budget.clone(), None);
        }
    }

    pub fn post(&mut self, claim: Claim) {
        let seat = self.seats.entry(claim.id).or_default();
        // A write holds only for the version that it was based on, so any change settles what became of it.
        if claim.current != seat.claim.current {
            seat.reserved = Default::default();
        }
        if std::mem::replace(&mut seat.claim, claim) != claim {
            self.allocated = None;
        }
    }

    pub fn withdraw(&mut self, id: u64) {
        if self.seats.remove(&id).is_some() {
            self.allocated = None;
        }
    }

    /// Each claim with its order, as things stand.
    pub fn all(&mut self, now: Duration) -> impl Iterator<Item = (Claim, Order)> {
        self.allocate(now);
        self.seats.values().map(|seat| (seat.claim, seat.order))
    }

    /// The order for a claim that has been posted, which the caller will carry out. Until every member
    /// has been heard, nobody knows what is free, and only minimums grow.
    pub fn order(&mut self, id: u64, now: Duration, all_heard: bool) -> Order {
        self.allocate(now);
        let Some(&Seat { claim, mut order, reserved, .. }) = self.seats.get(&id) else {
            return Order::default();
        };
        if !all_heard && claim.gpus_per_replica > 0 {
            order.replicas = order.replicas.min(claim.current.max(claim.least()));
        }
        if order.replicas > claim.current {
            let standing = if now < reserved.0 { reserved.1 } else { 0 };
            self.seats
                .entry(id)
                .and_modify(|seat| seat.reserved = (now + RESERVED_FOR, order.replicas.max(standing)));
        }
        if order.replicas > claim.current || order.replicas < claim.current.min(claim.wanted) {
            self.promise(claim.priority, now);
        }
        order
    }

    /// Once replicas move among equals that are short, those who gain keep their gain. That holds from the
    /// loser's cut on, or it could win its GPUs back before the other has ordered them.
    fn promise(&mut self, priority: i32, now: Duration) {
        let is_short =
            |seat: &Seat| seat.claim.priority == priority && seat.order.granted < seat.claim.wanted;
        let short = self.seats.values().filter(|seat| is_short(seat)).count();
        for seat in self.seats.values_mut().filter(|seat| seat.claim.priority == priority) {
            if seat.order.granted > seat.claim.current && short > is_short(seat).into() {
                seat.promised = (now + SETTLED_FOR, seat.order.granted);
            }
        }
    }

    fn allocate(&mut self, now: Duration) {
        if self.allocated.is_none_or(|then| then + REFRESH <= now) {
            let claims: Vec<_> = self.seats.values().map(|seat| seat.claim_at(now)).collect();
            self.seats
                .values_mut()
                .zip(allocate(&claims, &self.budget))
                .for_each(|(seat, order)| seat.order = order);
            self.allocated = Some(now);
        }
    }
}
