//! The strategies that size against a target, and the brakes after them.

use super::rig::{readings, set};
use super::*;

fn without_cooldown(strategy: StrategyKind, replicas: u32, load: f64) -> Rig {
    let mut rig = Rig::new(strategy, replicas, load);
    rig.policy.settings.down.cooldown = Duration::ZERO;
    rig
}

#[test]
fn a_steady_load_settles_at_the_total_over_the_target() {
    for strategy in StrategyKind::for_targets() {
        for (ready, load, right) in
            [(1, 290.0 / 60.0, 5), (8, 7.12 / 0.5, 15), (1, 0.9 / 0.3, 3), (20, 3.5, 4)]
        {
            let run = Rig::new(strategy, ready, load).run(1200);
            assert_eq!(run.last(), Some(&right), "{strategy:?} {load}");
            assert!(run.iter().all(|&size| size <= right.max(ready)), "{strategy:?} overshot");
        }
    }
}

#[test]
fn pods_that_take_ten_minutes_to_start_are_ordered_once() {
    for strategy in StrategyKind::for_targets() {
        let mut rig = Rig::new(strategy, 2, 4.0);
        rig.world.startup = 600.0;
        assert_eq!(sizes(rig.run(1200)), [4], "{strategy:?}");
    }
}

#[test]
fn a_silent_pod_counts_as_the_larger_of_the_mean_and_the_target() {
    for strategy in ["KPA", "APA"].map(kind) {
        for (load, total) in [(8.0, 80.0), (0.4, 22.0)] {
            let mut rig = Rig::new(strategy, 4, 4.0);
            rig.round();
            rig.world.load = load;
            rig.mute(0..2, 60.0);
            rig.world.advance(2.0);
            let Some(Basis::Targets(workings)) = rig.round().basis else { panic!() };
            assert_eq!(workings[0].as_ref().unwrap().total, total);
        }
    }
}

#[test]
fn a_replica_of_several_pods_counts_once() {
    let proposal = Rig::new(kind("APA"), 6, 6.0).round_with(|snapshot| {
        snapshot.workload.replicas = 3;
        snapshot.pods.iter_mut().for_each(|pod| pod.replica /= 2);
        for (reading, value) in
            readings(snapshot, 0).iter_mut().zip([Some(10.0), Some(14.0), Some(2.0), None, None, None])
        {
            *reading = value.map(|value| Sample::new(Duration::ZERO, value)).ok_or(Gap::Unknown);
        }
    });
    let load = &proposal.loads[0];
    assert_eq!(
        (load.measured, load.counts),
        (Some(14.0), Some(PodCounts { answered: 2, silent: 1, ..PodCounts::default() }))
    );
    // The second replica's silent pod counts as the target, and so does all of the third.
    assert_eq!(load.total(14.0, 3).high, 12.0 + 6.0 + 10.0);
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
        let mut rig = without_cooldown(kind("HPA"), answered + silent, 1.0);
        rig.mute(0..silent as usize, 60.0);
        rig.world.scale(answered + silent + pending);
        let proposal = rig.round_with(|snapshot| {
            snapshot.workload.replicas = replicas;
            readings(snapshot, 0).iter_mut().for_each(|reading| set(reading, sum / f64::from(answered)));
        });
        assert_eq!(proposal.desired, answer, "{replicas} {answered} {sum}");
    }
}

#[test]
fn hpa_does_not_shrink_when_silent_pods_come_back() {
    let mut rig = without_cooldown(kind("HPA"), 4, 4.2);
    rig.mute(0..3, 40.0);
    assert_eq!(sizes(rig.run(100)), [4]);
}

#[test]
fn growth_follows_each_strategys_rate_limit() {
    let grown = |name| {
        let mut rig = Rig::new(kind(name), 1, 30.0);
        rig.world.startup = 0.0;
        // A lone pod's first sample is read again.
        assert_eq!(rig.round().desired, 1);
        rig.run(40)
    };
    assert_eq!(sizes(grown("KPA")), [30]);
    assert_eq!(grown("APA")[..11], [2, 2, 2, 2, 2, 4, 4, 4, 4, 4, 8]);
    assert_eq!(sizes(grown("HPA")), [5, 10, 20]);
}

#[test]
fn select_policy_picks_the_bolder_or_the_tamer_policy_or_none() {
    for (select, size) in [(Select::Max, 10), (Select::Min, 18), (Select::Disabled, 20)] {
        let mut rig = without_cooldown(kind("HPA"), 20, 1.0);
        let policy = |change| RatePolicy { change, period: Duration::from_secs(60) };
        rig.policy.settings.down.policies = vec![policy(Change::Pods(2)), policy(Change::Share(0.5))];
        rig.policy.settings.down.select = select;
        assert_eq!(sizes(rig.run(60)), [size]);
    }
}

#[test]
fn kpa_limits_never_cancel_ordered_pods_or_keep_surge_pods() {
    let mut rig = without_cooldown(kind("KPA"), 2, 10.0);
    rig.policy.settings.set_up_rate(2.0);
    rig.world.startup = 600.0;
    rig.scale(10);
    assert_eq!(sizes(rig.run(400)), [10]);

    let mut rig = without_cooldown(kind("KPA"), 6, 4.0);
    for _ in 0..200 {
        let mut snapshot = rig.snapshot();
        snapshot.workload.replicas = 4;
        assert_eq!(rig.state.plan(&rig.policy, &snapshot).desired, 4);
        rig.world.advance(2.0);
    }
}

#[test]
fn nothing_shrinks_for_one_cooldown_after_a_start() {
    for strategy in every_strategy() {
        let run = Rig::new(strategy, 8, 0.0).run(1200);
        assert_eq!((run[149], run.last()), (8, Some(&1)), "{strategy:?}");
    }
}

#[test]
fn the_scale_up_cooldown_ignores_a_burst_shorter_than_itself() {
    let mut rig = Rig::new(kind("HPA"), 2, 4.0);
    (rig.policy.settings.up.cooldown, rig.policy.settings.window) =
        (Duration::from_secs(20), Duration::from_secs(1));
    assert_eq!(sizes(rig.run(18)), [2]);
    rig.round_with(|snapshot| readings(snapshot, 0).iter_mut().for_each(|reading| set(reading, 10.0)));
    assert_eq!(rig.run(20), [2, 2, 2, 2, 2, 2, 2, 2, 2, 4]);
}

#[test]
fn a_blind_source_blocks_scale_down_only() {
    for strategy in StrategyKind::for_targets() {
        for (load, size) in [(0.0, 4), (8.0, 8)] {
            let mut rig = Rig { total: true, ..without_cooldown(strategy, 4, load) };
            rig.policy.signals.push(Signal::new("other", 1.0));
            let mut round =
                || rig.round_with(|snapshot| snapshot.readings.push(Readings::Total(Err(Gap::Unknown))));
            assert!((0..200).all(|_| round().desired == size), "{strategy:?} {load}");
        }
    }
}

#[test]
fn an_outage_does_not_use_up_the_cooldown_and_a_hiccup_does_not_restart_it() {
    let mut rig = Rig::new(kind("HPA"), 4, 4.0);
    rig.run(10);
    rig.mute(0..4, 600.0);
    rig.world.load = 1.0;
    assert_eq!(sizes(rig.run(800)), [4]);
    rig.mute(0..4, 1.0);
    assert_eq!(sizes(rig.run(102)), [4, 1]);
}

#[test]
fn bounds_apply_while_blind() {
    for strategy in every_strategy() {
        for (replicas, min, max, desired) in [(1, 3, 5, 3), (9, 3, 5, 5), (0, 0, 5, 0)] {
            let mut rig = Rig::new(strategy, replicas, 1.0);
            (rig.policy.limits.min, rig.policy.limits.max) = (min, max);
            rig.mute(0..replicas as usize, 60.0);
            assert_eq!(rig.round().desired, desired);
        }
    }
}

#[test]
fn zero_is_reached_only_where_allowed_and_is_left_again() {
    for strategy in StrategyKind::for_targets() {
        for may_reach_zero in [false, true] {
            let mut rig = Rig { total: true, ..Rig::new(strategy, 5, 0.0) };
            (rig.policy.limits.min, rig.policy.limits.may_reach_zero) = (0, may_reach_zero);
            for (load, size) in [(0.0, u32::from(!may_reach_zero)), (5.0, 5)] {
                rig.world.load = load;
                assert_eq!(rig.after(2000), size, "{strategy:?}");
            }
        }
    }
}

#[test]
fn a_shadow_counts_its_limits_from_the_fleet_that_it_imagines() {
    let (mut rig, mut imagined) = (Rig::new(kind("HPA"), 2, 18.0), vec![2]);
    for _ in 0..30 {
        let mut snapshot = rig.snapshot();
        snapshot.workload.imagined = imagined.last().copied();
        imagined.push(rig.state.plan(&rig.policy, &snapshot).desired);
        rig.world.advance(2.0);
    }
    assert_eq!(sizes(imagined), [2, 6, 12, 18]);
}

#[test]
fn a_decision_reads_as_its_arithmetic() {
    let mut rig = Rig::new(kind("APA"), 3, 4.7);
    rig.policy.limits.max = 4;
    rig.world.load = 0.15;
    assert_eq!(rig.says(), "3 of 3 pods: load totals 47, target 10 a pod, so 5; held at 4 by maxReplicas");
    rig.mute(0..1, 60.0);
    assert_eq!(
        rig.says(),
        "2 of 3 pods: load totals 1, 11 with the others filled in, 29 on average over 3m, target 10 a pod, \
         so 3; held at 4 by the scale-down cooldown (4m58s left)"
    );
    rig.mute(0..3, 60.0);
    assert_eq!(rig.says(), "0 of 3 pods: load has no value, so 4 as before");
}
