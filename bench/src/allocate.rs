//! The time of one allocation, and how it grows with the members.

use std::hint::black_box;
use std::time::Instant;

use inferscale::harness::core::{Budget, Claim, MemberEntry, allocate};

use crate::figures::{Figures, Target, quantile};

pub fn run(figures: &mut Figures) {
    let [few, many] = [100, 1000].map(|members| {
        let (claims, budget) = contested(members);
        let timed = |_| {
            let began = Instant::now();
            black_box(allocate(&claims, &budget));
            began.elapsed().as_secs_f64() * 1e3
        };
        quantile(&(0..200).map(timed).collect::<Vec<_>>(), 0.5)
    });
    figures.check("allocating 12,000 GPUs among 1,000 members", many, "ms", Target::AtMost(10.0));
    figures.note("allocating among 1,000 members against 100", many / few, "x");
}

/// Seeded claims that ask for about twice the budget.
fn contested(members: u32) -> (Vec<Claim>, Budget) {
    let mut random = fastrand::Rng::with_seed(1);
    let entry = |_| MemberEntry { priority: random.i32(0..4), guaranteed: 4, ..MemberEntry::default() };
    let budget = Budget { gpus: 12 * members, entries: (0..members).map(entry).collect() };
    let claim = |entry| {
        let (gpus_per_replica, demand, current) =
            (1 << random.u32(..3), random.u32(1..20), random.u32(1..10));
        let gpus_held = current * gpus_per_replica;
        Claim {
            entry,
            gpus_per_replica,
            min: 1,
            demand,
            next: demand,
            current,
            gpus_held,
            ..Claim::default()
        }
    };
    ((0..budget.entries.len()).map(claim).collect(), budget)
}
