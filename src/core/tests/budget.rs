//! What `allocate` promises, on seeded inputs, and what a ledger adds to it.

use fastrand::Rng;

use super::*;

fn seeded(check: impl Fn(&[Claim], &Budget, &mut Rng)) {
    for seed in 0..2000 {
        let mut random = Rng::with_seed(seed);
        let claim = |id: usize| {
            let (gpus_per_replica, current) = ([0, 1, 1, 2, 4, 8][random.usize(..6)], random.u32(..6));
            Claim {
                id: id as u64,
                priority: random.i32(-1..2),
                guarantee: Some(id),
                gpus_per_replica,
                min: random.u32(..3),
                wanted: random.u32(..12),
                current,
                gpus_held: (current + random.u32(..2)) * gpus_per_replica,
                is_firm: random.u8(..4) == 0,
                promised: random.u32(..2) * random.u32(..8),
            }
        };
        let claims: Vec<_> = (0..1 + seed as usize % 7).map(claim).collect();
        let guarantees = claims.iter().map(|_| random.u32(..3) * random.u32(..8)).collect();
        check(&claims, &Budget { gpus: random.u32(..80), guarantees }, &mut random);
    }
}

fn total(claims: &[Claim], replicas: impl Fn(usize) -> u32) -> u64 {
    claims.iter().enumerate().map(|(place, claim)| claim.gpus(replicas(place))).sum()
}

/// The replicas that a claim's minimum and guarantee cover.
fn due(claim: &Claim, budget: &Budget) -> u32 {
    let guaranteed =
        budget.guarantees[claim.id as usize].checked_div(claim.gpus_per_replica).unwrap_or(u32::MAX);
    guaranteed.max(claim.min).min(claim.wanted)
}

#[test]
fn nothing_beyond_the_minimums_is_granted_or_ordered_over_the_budget() {
    seeded(|claims, budget, _| {
        let orders = allocate(claims, budget);
        let most = total(claims, |at| claims[at].least()).max(budget.gpus.into());
        assert!(total(claims, |at| orders[at].granted) <= most, "{claims:?} {budget:?}");
        let each = || claims.iter().zip(&orders);
        assert!(each().all(|(claim, order)| (claim.least()..=order.granted).contains(&order.replicas)
            && order.granted <= claim.wanted));
        if each()
            .any(|(claim, order)| claim.gpus(order.replicas) > claim.gpus(claim.current.max(claim.least())))
        {
            let held: u64 = claims.iter().map(|claim| u64::from(claim.gpus_held)).sum();
            let added = total(claims, |at| orders[at].replicas.saturating_sub(claims[at].current));
            assert!(held + added <= budget.gpus.into(), "{claims:?} {budget:?}");
        }
    });
}

#[test]
fn guarantees_that_fit_are_kept() {
    seeded(|claims, budget, _| {
        if total(claims, |at| due(&claims[at], budget)) <= budget.gpus.into() {
            let kept = |(claim, order): (&Claim, Order)| order.granted >= due(claim, budget);
            assert!(claims.iter().zip(allocate(claims, budget)).all(kept), "{claims:?} {budget:?}");
        }
    });
}

#[test]
fn nothing_is_idle_while_a_member_wants_it_and_a_replica_fits() {
    seeded(|claims, budget, _| {
        let orders = allocate(claims, budget);
        let idle = u64::from(budget.gpus).saturating_sub(total(claims, |at| orders[at].granted));
        let content =
            |(claim, order): (&Claim, &Order)| order.granted == claim.wanted || claim.gpus(1) > idle;
        assert!(claims.iter().zip(&orders).all(content), "{claims:?} {budget:?}");
    });
}

#[test]
fn the_order_of_the_input_changes_nothing() {
    seeded(|claims, budget, random| {
        let (orders, mut shuffled) = (allocate(claims, budget), claims.to_vec());
        random.shuffle(&mut shuffled);
        assert!(
            shuffled
                .iter()
                .zip(allocate(&shuffled, budget))
                .all(|(claim, order)| order == orders[claim.id as usize])
        );
    });
}

#[test]
fn asking_for_more_takes_nothing_from_a_higher_priority_or_a_guarantee() {
    seeded(|claims, budget, random| {
        let (mut claims, greedy) = (claims.to_vec(), random.usize(..claims.len()));
        // Up to its own due, it only takes back what it had lent.
        claims[greedy].wanted = due(&Claim { wanted: 1000, ..claims[greedy] }, budget);
        let before = allocate(&claims, budget);
        claims[greedy].wanted = u32::MAX;
        for ((claim, before), after) in claims.iter().zip(before).zip(allocate(&claims, budget)) {
            let kept = if claim.priority > claims[greedy].priority {
                before.granted
            } else {
                before.granted.min(due(claim, budget))
            };
            let fits = total(&claims, |at| due(&claims[at], budget)) <= budget.gpus.into();
            assert!(after.granted >= kept || !fits, "{claims:?} {budget:?}");
        }
    });
}

fn of(id: u64, wanted: u32, current: u32) -> Claim {
    Claim { id, gpus_per_replica: 1, min: 1, wanted, current, gpus_held: current, ..Claim::default() }
}

#[test]
fn equals_share_by_what_they_ask_and_a_holder_wins_a_near_tie() {
    let firm = |claim| Claim { is_firm: true, ..claim };
    for (gpus, claims, expected) in [
        (12, [of(0, 20, 1), of(1, 10, 1)], [8, 4]),
        (8, [of(0, 8, 7), of(1, 8, 1)], [4, 4]),
        (9, [of(0, 9, 4), of(1, 8, 5)], [4, 5]),
        (8, [firm(of(0, 7, 7)), of(1, 50, 1)], [7, 1]),
        (8, [firm(of(0, 7, 7)), Claim { priority: 1, ..of(1, 50, 1) }], [1, 7]),
        (1, [of(0, 7, 1), of(1, 7, 0)], [1, 1]),
    ] {
        let orders = allocate(&claims, &Budget { gpus, guarantees: Vec::new() });
        assert_eq!([orders[0].granted, orders[1].granted], expected, "{claims:?}");
    }
}

#[test]
fn a_namespaces_autoscalers_share_its_one_guarantee() {
    let tenant = |id| Claim { guarantee: Some(0), ..of(id, 9, 1) };
    let orders = allocate(
        &[tenant(0), tenant(1), Claim { priority: 1, ..of(2, 9, 1) }],
        &Budget { gpus: 10, guarantees: vec![4] },
    );
    assert_eq!(orders.iter().map(|order| order.granted).collect::<Vec<_>>(), [2, 2, 6]);
}

#[test]
fn equals_whose_loads_swing_wildly_trade_at_most_once_in_five_minutes() {
    let (mut ledger, mut random, mut replicas, mut changes) =
        (Ledger::default(), Rng::with_seed(1), [4, 4], Vec::new());
    ledger.set_budget(&Budget { gpus: 8, guarantees: Vec::new() });
    (0..2).for_each(|id| ledger.post(of(id, 8, 4)));
    for round in 0..3600 {
        let member = round as usize % 2;
        ledger.post(of(member as u64, random.u32(8..24), replicas[member]));
        let ordered = ledger.order(member as u64, Duration::from_secs(round), true).replicas;
        changes.extend((member == 0 && ordered != replicas[0]).then_some(ordered > replicas[0]));
        replicas[member] = ordered;
    }
    changes.dedup();
    assert!((1..=12).contains(&changes.len()), "{changes:?}");
}
