use super::*;

#[test]
fn a_steady_load_settles_at_the_total_over_the_target() {
    for strategy in STRATEGIES {
        for (ready, total, target, right) in
            [(1, 290.0, 60.0, 5), (8, 7.12, 0.5, 15), (1, 0.9, 0.3, 3), (20, 35.0, 10.0, 4)]
        {
            let run = Rig::new(Settings::defaults(strategy), ready, target).run(1200, total, true);
            assert_eq!(run.last(), Some(&right), "{strategy:?} {total}/{target}");
            assert!(run.iter().all(|&size| size <= right.max(ready)), "{strategy:?} overshot");
        }
    }
}

#[test]
fn pods_that_take_ten_minutes_to_start_are_ordered_once() {
    for strategy in STRATEGIES {
        let mut rig = Rig::new(Settings::defaults(strategy), 2, 10.0);
        assert_eq!(sizes(rig.run(600, 40.0, false)), [4], "{strategy:?}");
        assert_eq!(sizes(rig.run(600, 40.0, true)), [4], "{strategy:?}");
    }
}

#[test]
fn ready_pods_that_are_still_loading_neither_add_nor_lose_a_place() {
    for strategy in STRATEGIES {
        for sum in [40.0, 20.0] {
            let mut rig = Rig::new(without_cooldown(strategy), 4, 10.0);
            assert!((0..300).all(|_| rig.round(&[pods(sum, 2, 0, 2)]).desired == 4), "{strategy:?} {sum}");
        }
    }
}

#[test]
fn a_silent_pod_counts_as_the_larger_of_the_mean_and_the_target() {
    for strategy in [Strategy::Kpa, Strategy::Apa] {
        for (sum, total) in [(40.0, 80.0), (2.0, 22.0)] {
            let decision = Rig::new(Settings::defaults(strategy), 4, 10.0).round(&[pods(sum, 2, 2, 0)]);
            assert_eq!(decision.leading().unwrap().1.total, total);
        }
    }
}

#[test]
fn hpa_fills_in_pods_as_kubernetes_does() {
    // replicas, answered, silent, pending, sum at a target of 10, answer
    let cases = [
        (4, 4, 0, 0, 43.0, 4),   // inside the tolerance
        (4, 4, 0, 0, 45.0, 5),   // just outside it
        (4, 2, 2, 0, 2.0, 3),    // going down, missing pods count as the target
        (4, 2, 2, 0, 30.0, 4),   // going up they count as 0, and the ratio crosses 1
        (4, 2, 1, 1, 60.0, 6),   // still above 1 with both at 0
        (4, 2, 0, 2, 10.0, 1),   // going down, pending pods are left out
        (4, 6, 0, 0, 45.0, 4),   // surge pods do not raise an underloaded fleet
        (10, 2, 0, 0, 60.0, 10), // pods that were never created do not cut a busy one
    ];
    for (replicas, answered, silent, pending, sum, answer) in cases {
        let mut rig = Rig::new(without_cooldown(Strategy::Hpa), replicas, 10.0);
        rig.fleet = Fleet { replicas, ready: answered + silent, pending, unready: 0 };
        assert_eq!(
            rig.round(&[pods(sum, answered, silent, 0)]).desired,
            answer,
            "{replicas} {answered} {sum}"
        );
    }
}

#[test]
fn hpa_does_not_shrink_when_silent_pods_come_back() {
    let mut rig = Rig::new(without_cooldown(Strategy::Hpa), 4, 10.0);
    for _ in 0..20 {
        rig.round(&[pods(10.5, 1, 3, 0)]);
    }
    assert_eq!(sizes(rig.run(60, 42.0, true)), [4]);
}

#[test]
fn growth_follows_each_strategys_rate_limit() {
    let grown = |strategy| Rig::new(Settings::defaults(strategy), 1, 1.0).run(40, 30.0, true);
    assert_eq!(sizes(grown(Strategy::Kpa)), [30]);
    assert_eq!(grown(Strategy::Apa)[..11], [2, 2, 2, 2, 2, 4, 4, 4, 4, 4, 8]);
    assert_eq!(sizes(grown(Strategy::Hpa)), [5, 10, 20]);
}

#[test]
fn select_policy_picks_the_bolder_or_the_tamer_policy_or_none() {
    for (select, size) in [(Select::Max, 10), (Select::Min, 18), (Select::Disabled, 20)] {
        let mut settings = without_cooldown(Strategy::Hpa);
        let policy = |change| RatePolicy { change, period: Duration::from_secs(60) };
        settings.down.policies = vec![policy(Change::Pods(2)), policy(Change::Share(0.5))];
        settings.down.select = select;
        assert_eq!(sizes(Rig::new(settings, 20, 1.0).run(60, 1.0, true)), [size]);
    }
}

#[test]
fn kpa_limits_never_cancel_ordered_pods_or_keep_surge_pods() {
    let mut settings = without_cooldown(Strategy::Kpa);
    settings.set_up_rate(2.0);
    let mut rig = Rig::new(settings.clone(), 10, 10.0);
    rig.fleet = Fleet { replicas: 10, ready: 2, pending: 8, unready: 0 };
    assert_eq!(sizes(rig.run(400, 100.0, false)), [10]);

    let mut rig = Rig::new(settings, 4, 10.0);
    rig.fleet.ready = 6;
    assert_eq!(sizes(rig.run(400, 40.0, false)), [4]);
}

#[test]
fn nothing_shrinks_for_one_cooldown_after_a_start() {
    for strategy in STRATEGIES {
        let run = Rig::new(Settings::defaults(strategy), 8, 10.0).run(1200, 0.0, true);
        assert_eq!(run[149], 8, "{strategy:?}");
        assert_eq!(run.last(), Some(&1), "{strategy:?}");
    }
}

#[test]
fn the_scale_up_cooldown_ignores_a_burst_shorter_than_itself() {
    let mut settings = Settings::defaults(Strategy::Hpa);
    (settings.up.cooldown, settings.window) = (Duration::from_secs(20), Duration::from_secs(1));
    let mut rig = Rig::new(settings, 2, 10.0);
    assert_eq!(sizes(rig.run(18, 40.0, true)), [2]);
    rig.run(2, 20.0, true);
    assert_eq!(rig.run(20, 40.0, true), [2, 2, 2, 2, 2, 2, 2, 2, 2, 4]);
}

#[test]
fn a_blind_source_blocks_scale_down_only() {
    for strategy in STRATEGIES {
        let mut rig = Rig::new(without_cooldown(strategy), 4, 10.0);
        assert!((0..200).all(|_| rig.round(&[Reading::Total(0.0), Reading::Blind]).desired == 4));
        let mut rig = Rig::new(without_cooldown(strategy), 4, 10.0);
        assert_eq!(rig.round(&[Reading::Total(80.0), Reading::Blind]).desired, 8);
    }
}

#[test]
fn an_outage_does_not_use_up_the_cooldown_and_a_hiccup_does_not_restart_it() {
    let mut rig = Rig::new(Settings::defaults(Strategy::Hpa), 4, 10.0);
    rig.run(10, 40.0, true);
    assert!((0..300).all(|_| rig.round(&[Reading::Blind]).desired == 4));
    assert_eq!(sizes(rig.run(200, 10.0, true)), [4]);
    rig.round(&[Reading::Blind]);
    assert_eq!(sizes(rig.run(100, 10.0, true)), [4, 1]);
}

#[test]
fn bounds_apply_while_blind() {
    for (replicas, min, max, desired) in [(1, 3, 5, 3), (9, 3, 5, 5), (0, 0, 5, 0)] {
        let mut rig = Rig::new(Settings::defaults(Strategy::Apa), replicas, 10.0);
        rig.bounds = Bounds { min, max, ..rig.bounds };
        assert_eq!(rig.round(&[Reading::Blind]).desired, desired);
    }
}

#[test]
fn zero_is_reached_only_where_allowed_and_is_left_again() {
    for strategy in STRATEGIES {
        for may_reach_zero in [false, true] {
            let mut rig = Rig::new(Settings::defaults(strategy), 5, 100.0);
            rig.bounds = Bounds { min: 0, may_reach_zero, ..rig.bounds };
            for (total, size) in [(0.0, u32::from(!may_reach_zero)), (500.0, 5)] {
                for _ in 0..1000 {
                    rig.round(&[Reading::Total(total)]);
                    rig.start_pods();
                }
                assert_eq!(rig.fleet.replicas, size, "{strategy:?}");
            }
        }
    }
}

#[test]
fn a_decision_reads_as_its_arithmetic() {
    let mut rig = Rig::new(Settings::defaults(Strategy::Apa), 3, 10.0);
    rig.bounds.max = 4;
    let said = rig.round(&[pods(47.0, 3, 0, 0)]).to_string();
    assert_eq!(said, "3 of 3 pods: load totals 47, target 10 a pod, so 5; held at 4 by maxReplicas");
    assert_eq!(
        rig.round(&[pods(1.0, 2, 1, 0)]).to_string(),
        "2 of 3 pods: load totals 1, 11 with the others filled in, 29 on average over 3m, target 10 a pod, \
         so 3; held at 4 by the scale-down cooldown (4m58s left)"
    );
    assert_eq!(
        rig.round(&[pods(0.0, 0, 3, 0)]).to_string(),
        "0 of 3 pods: load has no value, so 4 as before"
    );
}
