//! Shares a budget's GPUs among the claims on it.
//!
//! The order of service is: guarantees; then minimums and first replicas, by priority; then demand, by
//! priority. Take a pool of 16, where `chat` has 6 guaranteed and needs 8, `batch` has a minimum of 2 and
//! needs 20, and `code` has a higher priority than both and needs 7. They get 6, 2 and 7, and the last GPU
//! goes to whichever of `chat` and `batch` has the smaller part of its demand, which is `batch`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::claim::{Claim, Control, Grant};
use super::membership::{Budget, MemberEntry};

/// One grant for each claim. Of two claims that tie, the earlier wins.
pub fn allocate(claims: &[Claim], budget: &Budget) -> Vec<Grant> {
    let priority = |place: &usize| budget.entries[claims[*place].entry].priority;
    let mut ranked: Vec<_> = (0..claims.len()).collect();
    ranked.sort_by_key(|place| (Reverse(priority(place)), claims[*place].entry));
    let by_entry: Vec<_> = ranked
        .chunk_by(|a, b| claims[*a].entry == claims[*b].entry)
        .map(|places| (&budget.entries[claims[places[0]].entry], places))
        .collect();
    let by_priority = || ranked.chunk_by(|a, b| priority(a) == priority(b));

    let mut essential = vec![0; claims.len()];
    by_entry.iter().for_each(|(entry, places)| find_essentials(claims, entry, places, &mut essential));
    let minimum = |place: usize| essential[place].min(claims[place].min);

    // What cannot be cut is granted whatever the pool's size. So is a minimum that has yet to be
    // reached, unless its extra pods could take GPUs that another entry is guaranteed.
    let is_guaranteed = |entry: &MemberEntry| entry.guaranteed > 0;
    let guarantees = budget.entries.iter().filter(|entry| is_guaranteed(entry)).count();
    let fixed = |(place, claim): (usize, &Claim)| match claim.control {
        _ if claim.gpus_per_replica == 0 => claim.asked(),
        Control::Unmanaged => claim.demand,
        _ if guarantees > usize::from(is_guaranteed(&budget.entries[claim.entry])) => {
            minimum(place).min(claim.current)
        }
        _ => minimum(place),
    };
    let mut shares = Shares { claims, granted: claims.iter().enumerate().map(fixed).collect() };

    // Guarantees are taken from the whole pool. A guarantee of 12 in 16 holds beside a minimum of 8.
    let mut unpromised = u64::from(budget.gpus);
    for (entry, places) in &by_entry {
        let due = u64::from(entry.guaranteed).min(unpromised);
        let unused = shares.give(places, due.saturating_sub(shares.gpus(places)), |place| essential[place]);
        unpromised -= due - shares.give(places, unused, |place| claims[place].demand);
    }
    let guaranteed = shares.granted.clone();

    let mut left = u64::from(budget.gpus).saturating_sub(shares.gpus(&ranked));
    left = by_priority().fold(left, |left, equals| shares.give(equals, left, |place| essential[place]));
    left = by_priority().fold(left, |left, equals| shares.give(equals, left, |place| claims[place].demand));
    by_priority().fold(left, |left, equals| shares.give(equals, left, |place| claims[place].next));

    // Cuts and minimums take effect at once.
    let at_once = |(place, (claim, &granted)): (usize, (&Claim, &u32))| {
        let minimum = minimum(place).min(granted);
        let kept = if claim.control == Control::Active { granted } else { claim.current };
        Grant { granted, minimum, replicas: claim.current.min(kept).max(minimum).min(claim.next) }
    };
    let mut grants: Vec<_> = claims.iter().zip(&shares.granted).enumerate().map(at_once).collect();
    let mut free = free_gpus(claims, &grants, budget).unwrap_or(0);
    for level in [&guaranteed, &essential, &shares.granted] {
        for &place in &ranked {
            let (claim, grant) = (&claims[place], &mut grants[place]);
            let wanted = level[place].min(grant.granted).min(claim.next).saturating_sub(grant.replicas);
            let more = u64::from(wanted).min(free.checked_div(claim.gpus(1)).unwrap_or(u64::MAX)) as u32;
            grant.replicas += more;
            free -= claim.gpus(more);
        }
    }
    grants
}

/// Each claim's minimum, or its first replica, as far as the entry's `minimumLimit` covers them. The limit
/// goes to replicas that are running before any others, so that it does not move from model to model.
fn find_essentials(claims: &[Claim], entry: &MemberEntry, places: &[usize], essential: &mut [u32]) {
    let mut left = entry.minimum_limit.map_or(u64::MAX, u64::from);
    let running_first: fn(&Claim) -> u32 = |claim| claim.current.min(1);
    let [running, first, all]: [fn(&Claim) -> u32; 3] = [|claim| claim.current, |_| 1, |_| u32::MAX];
    for most in [running_first, running, first, all] {
        for &place in places.iter().filter(|place| claims[**place].control != Control::Unmanaged) {
            let claim = &claims[place];
            let wanted = claim.min.min(claim.asked()).max(claim.demand.min(1)).min(most(claim));
            let fitting = left.checked_div(claim.gpus(1)).unwrap_or(u64::MAX);
            let more = u64::from(wanted.saturating_sub(essential[place])).min(fitting) as u32;
            essential[place] += more;
            left -= claim.gpus(more);
        }
    }
}

/// The GPUs that no pod holds or is about to; nothing if too many are held. Where minimums have overdrawn
/// the pool, a guarantee does not wait for them, since they will never be given back.
pub(super) fn free_gpus(claims: &[Claim], grants: &[Grant], budget: &Budget) -> Option<u64> {
    let each = || claims.iter().zip(grants);
    let managed = each().filter(|(claim, _)| claim.control != Control::Unmanaged);
    let size = sum(managed.map(|(claim, grant)| claim.gpus(grant.granted))).max(budget.gpus.into());
    size.checked_sub(sum(each().map(|(claim, grant)| {
        u64::from(claim.gpus_held).saturating_add(claim.gpus(grant.replicas.saturating_sub(claim.current)))
    })))
}

fn sum(gpus: impl Iterator<Item = u64>) -> u64 {
    gpus.fold(0, u64::saturating_add)
}

struct Shares<'a> {
    claims: &'a [Claim],
    granted: Vec<u32>,
}

impl Shares<'_> {
    fn gpus(&self, places: &[usize]) -> u64 {
        sum(places.iter().map(|place| self.claims[*place].gpus(self.granted[*place])))
    }

    /// Gives out whole replicas in turn, up to `most` for each claim, for as long as any fits in `gpus`.
    /// Returns the GPUs that are left.
    fn give(&mut self, places: &[usize], mut gpus: u64, most: impl Fn(usize) -> u32) -> u64 {
        let next = |place: usize, granted: u32| {
            (granted < most(place))
                .then(|| Reverse((ServiceOrder::after(&self.claims[place], granted), place)))
        };
        let mut queue: BinaryHeap<_> =
            places.iter().filter_map(|place| next(*place, self.granted[*place])).collect();
        while let Some(Reverse((_, place))) = queue.pop() {
            if let Some(rest) = gpus.checked_sub(self.claims[place].gpus(1)) {
                gpus = rest;
                self.granted[place] += 1;
                queue.extend(next(place, self.granted[place]));
            }
        }
        gpus
    }
}

/// When a replica is served among equals. Each number is the part of the demand that it would meet, as a
/// float's bits, which order as the float does.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum ServiceOrder {
    Kept(u64),
    FirstReplica { must_start: bool },
    InProportion(u64),
}

impl ServiceOrder {
    /// A running replica comes up almost one replica sooner than a new one. Loads that merely waver then
    /// move nothing, and equal demands still end within one replica of each other.
    fn after(claim: &Claim, granted: u32) -> Self {
        let must_start = granted >= claim.current;
        let place = f64::from(granted) + if must_start { 0.99 } else { 0.01 };
        let part = (place / f64::from(claim.demand.max(1))).to_bits();
        match granted {
            _ if granted < claim.kept => Self::Kept(part),
            0 => Self::FirstReplica { must_start },
            _ => Self::InProportion(part),
        }
    }
}
