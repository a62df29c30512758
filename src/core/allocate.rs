//! Shares a budget of GPUs among the workloads that ask for them.
//!
//! ```text
//! minimums -> guarantees -> each priority, from the highest -> grants -> what is free now -> orders
//! ```

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

/// A replica that a member has keeps its place against an equal's claim that is this much better, and
/// half a replica more. Loads that merely waver then move nothing.
const INCUMBENCY: f64 = 0.95;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Budget {
    pub gpus: u32,
    /// In GPUs. Several claims may share one.
    pub guarantees: Vec<u32>,
}

/// What one workload asks of a budget. Figures are in replicas, but for the two that say otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Claim {
    /// Differs from every other's, and settles ties.
    pub id: u64,
    pub priority: i32,
    /// Its place in the budget's guarantees.
    pub guarantee: Option<usize>,
    pub gpus_per_replica: u32,
    pub min: u32,
    pub wanted: u32,
    pub current: u32,
    /// Those of its current replicas, and of any pods that have yet to go.
    pub gpus_held: u32,
    /// It keeps what it has against its equals.
    pub is_firm: bool,
    /// These many are its own against its equals, whether or not it has them yet.
    pub promised: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Order {
    /// The replicas that are its due.
    pub granted: u32,
    /// Those to set now. They are fewer while others still hold the GPUs.
    pub replicas: u32,
}

impl Claim {
    pub fn gpus(&self, replicas: u32) -> u64 {
        u64::from(replicas) * u64::from(self.gpus_per_replica)
    }

    pub fn least(&self) -> u32 {
        self.min.min(self.wanted)
    }

    /// When its replica after `granted` comes up among equals, so that shares follow the asks.
    fn turn(&self, granted: u32) -> u64 {
        let (place, wanted) = (f64::from(granted), f64::from(self.wanted));
        let is_held = granted < self.current;
        let turn = match is_held {
            _ if granted < self.promised || (is_held && self.is_firm) => place / wanted * 1e-12,
            true => INCUMBENCY * (place + 0.01) / wanted,
            false => (place + 0.5) / wanted,
        };
        // Floats that are not negative order as their bits do.
        turn.to_bits()
    }
}

/// One order for each claim.
pub fn allocate(claims: &[Claim], budget: &Budget) -> Vec<Order> {
    let first = |claim: &Claim| if claim.gpus_per_replica == 0 { claim.wanted } else { claim.least() };
    let mut granted: Vec<_> = claims.iter().map(first).collect();
    let mut ranked: Vec<_> = (0..claims.len()).collect();
    ranked.sort_unstable_by_key(|place| (Reverse(claims[*place].priority), claims[*place].id));
    let taken =
        |places: &[usize], granted: &[u32]| sum(places.iter().map(|at| claims[*at].gpus(granted[*at])));
    let mut left = u64::from(budget.gpus).saturating_sub(taken(&ranked, &granted));

    let mut guaranteed = BTreeMap::<_, Vec<_>>::new();
    for (place, claim) in claims.iter().enumerate() {
        if let Some(guarantee) = claim.guarantee {
            guaranteed.entry((Reverse(claim.priority), guarantee)).or_default().push(place);
        }
    }
    for ((_, guarantee), places) in guaranteed {
        let due = budget.guarantees.get(guarantee).map_or(0, |gpus| u64::from(*gpus));
        let due = due.saturating_sub(taken(&places, &granted)).min(left);
        left -= due - share(claims, &places, due, &mut granted);
    }
    for equals in ranked.chunk_by(|a, b| claims[*a].priority == claims[*b].priority) {
        left = share(claims, equals, left, &mut granted);
    }
    shrink_first(claims, &ranked, &granted, budget.gpus)
}

fn sum(gpus: impl Iterator<Item = u64>) -> u64 {
    gpus.fold(0, u64::saturating_add)
}

/// Gives out whole replicas in turn, for as long as any fits. Gives back the GPUs that are left.
fn share(claims: &[Claim], places: &[usize], mut gpus: u64, granted: &mut [u32]) -> u64 {
    let next = |place: usize, granted: u32| {
        let claim = &claims[place];
        (granted < claim.wanted).then(|| Reverse((claim.turn(granted), claim.id, place)))
    };
    let mut turns: BinaryHeap<_> = places.iter().filter_map(|place| next(*place, granted[*place])).collect();
    while let Some(Reverse((.., place))) = turns.pop() {
        if let Some(rest) = gpus.checked_sub(claims[place].gpus(1)) {
            (gpus, granted[place]) = (rest, granted[place] + 1);
            turns.extend(next(place, granted[place]));
        }
    }
    gpus
}

/// Cuts and minimums take effect at once. Other growth waits until its GPUs are free.
fn shrink_first(claims: &[Claim], ranked: &[usize], granted: &[u32], gpus: u32) -> Vec<Order> {
    let at_once = |(claim, granted): (&Claim, &u32)| Order {
        granted: *granted,
        replicas: claim.current.max(claim.least()).min(*granted),
    };
    let mut orders: Vec<_> = claims.iter().zip(granted).map(at_once).collect();
    let used = claims.iter().zip(&orders).map(|(claim, order)| {
        let held = u64::from(claim.gpus_held).max(claim.gpus(claim.current));
        held.saturating_add(claim.gpus(order.replicas.saturating_sub(claim.current)))
    });
    let mut free = u64::from(gpus).saturating_sub(sum(used));
    for place in ranked {
        let (claim, order) = (&claims[*place], &mut orders[*place]);
        let fitting = free.checked_div(claim.gpus(1)).unwrap_or(u64::MAX);
        let more = u64::from(order.granted - order.replicas).min(fitting) as u32;
        order.replicas += more;
        free -= claim.gpus(more);
    }
    orders
}
