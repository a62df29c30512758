//! Pods that are lost, stalled or failing, for every strategy.

use super::*;

const FOREVER: f64 = f64::INFINITY;

fn lose(rig: &mut Rig, pods: std::ops::Range<usize>) {
    rig.world.pods[pods].iter_mut().for_each(|pod| pod.vanished_until = FOREVER);
}

/// Each strategy on its pods' own readings, and those with a target on a fleet total as well.
fn every_way_to_read(replicas: u32, load: f64) -> impl Iterator<Item = Rig> {
    let totals = StrategyKind::for_targets().map(|strategy| (strategy, true));
    let ways = every_strategy().map(|strategy| (strategy, false)).chain(totals);
    ways.map(move |(strategy, total)| {
        let mut rig = Rig { total, ..Rig::new(strategy, replicas, load) };
        rig.world.startup = 600.0;
        assert_eq!(rig.after(900), replicas, "{strategy:?}");
        rig
    })
}

#[test]
fn the_overload_that_a_lost_node_leaves_is_ordered_once() {
    for lost in 1..=3 {
        for mut rig in every_way_to_read(4, 3.8) {
            let name = (rig.policy.settings.strategy, rig.total, lost);
            lose(&mut rig, 0..lost as usize);
            let (early, ordered) = (rig.after(28), rig.after(40));
            if rig.policy.objective.is_none() {
                assert_eq!((early, ordered), (4, 4 + lost), "{name:?}");
            } else {
                // An objective adds its headroom, which the late requests have raised a little.
                assert!((4 + lost..=5 + lost).contains(&ordered), "{name:?}: {ordered}");
            }
            let before = rig.after(230);
            rig.world.evict();
            let after = rig.run(60);
            assert_eq!(sizes(after), [before - lost], "{name:?}");
        }
    }
}

#[test]
fn the_pods_that_an_eviction_makes_are_cancelled_though_a_write_is_lost_or_a_scrape_fails() {
    for strategy in StrategyKind::for_targets() {
        for (load_at_eviction, mute_seconds) in [(3.3, 0.0), (3.8, 6.0)] {
            let mut rig = Rig::new(strategy, 4, 3.8);
            rig.policy.settings.window = Duration::from_secs(4);
            rig.run(900);
            lose(&mut rig, 0..2);
            assert_eq!(rig.after(280), 6);
            rig.world.load = load_at_eviction;
            rig.run(4);
            rig.world.evict();
            rig.mute(0..1, mute_seconds);
            // The first round's write meets a conflict, as the workload's status is changing.
            rig.round();
            rig.scale(6);
            rig.world.load = 4.0;
            assert_eq!(rig.after(20), 4, "{strategy:?}, {load_at_eviction}");
        }
    }
}

#[test]
fn a_lost_pod_keeps_its_place_and_orders_nothing_while_the_others_have_room() {
    for strategy in every_strategy() {
        let mut rig = Rig::new(strategy, 4, 1.5);
        rig.policy.limits.min = 4;
        rig.run(900);
        lose(&mut rig, 0..2);
        rig.run(40);
        rig.policy.limits.min = 1;
        assert_eq!(sizes(rig.run(900)), [4], "{strategy:?}");
        assert_eq!(rig.round().health, [Health::Lost, Health::Lost, Health::InService, Health::InService]);
    }
}

#[test]
fn a_lost_pod_that_returns_cancels_its_replacement() {
    for mut rig in every_way_to_read(4, 3.6) {
        lose(&mut rig, 0..2);
        assert_eq!(rig.after(60), 6);
        assert!(rig.says().ends_with("so 4; held at 6 by 2 lost replicas on top of that"));
        rig.world.pods.iter_mut().for_each(|pod| pod.vanished_until = 0.0);
        rig.world.advance(2.0);
        assert_eq!(rig.after(20), 4, "{:?}", rig.policy.settings.strategy);
    }
}

#[test]
fn a_fault_that_loses_every_new_pod_orders_no_more_than_twice_the_load() {
    for strategy in StrategyKind::for_targets() {
        let mut rig = Rig::quick(strategy, 4, 3.8);
        let each_round = |_| {
            rig.world
                .pods
                .iter_mut()
                .skip(2)
                .filter(|pod| pod.been_ready)
                .for_each(|pod| pod.vanished_until = FOREVER);
            rig.round().desired
        };
        assert_eq!(sizes((0..900).map(each_round).collect()), [4, 6, 8], "{strategy:?}");
    }
}

#[test]
fn a_round_with_no_usable_replica_leaves_the_window_of_a_fleet_total_whole() {
    for strategy in StrategyKind::for_targets() {
        let mut rig = Rig { total: true, ..Rig::quick(strategy, 2, 1.9) };
        rig.policy.settings.window = Duration::from_secs(120);
        rig.run(20);
        lose(&mut rig, 0..2);
        assert_eq!(rig.after(40), 4, "{strategy:?}");
        assert!(rig.says().starts_with("load totals 19, target 10 a pod, so 2"), "{}", rig.says());
    }
}

#[test]
fn a_latency_is_not_multiplied_by_lost_replicas() {
    for strategy in StrategyKind::for_targets() {
        let mut rig = Rig { total: true, ..Rig::quick(strategy, 4, 1.0) };
        (rig.policy.signals[0].is_level, rig.world.startup) = (true, 1e6);
        lose(&mut rig, 0..2);
        assert_eq!(rig.after(60), 4, "{strategy:?}");
        rig.world.load = 2.0;
        assert_eq!(rig.after(60), 6, "{strategy:?}");
    }
}

#[test]
fn engines_that_keep_showing_their_last_batch_and_queue_order_nothing() {
    for strategy in every_strategy() {
        for teaches in [false, true] {
            let mut rig = Rig { teaches, ..Rig::quick(strategy, 4, 3.7) };
            rig.policy.limits.fallback = Some(Fallback { replicas: 9, after: Duration::ZERO });
            let size = rig.after(900);
            let costs = rig.state.checkpoint().learnt["costs"].clone();
            rig.world.load = 0.0;
            for pod in &mut rig.world.pods {
                (pod.hung_until, pod.page.waiting) = (FOREVER, 300.0);
            }
            assert_eq!(sizes(rig.run(1800)), [size], "{strategy:?}");
            assert_eq!(rig.round().health, vec![Health::Stalled; size as usize]);
            assert_eq!(rig.state.checkpoint().learnt["costs"], costs);
        }
    }
}

#[test]
fn what_gauges_that_stick_above_the_target_have_ordered_goes_again() {
    for strategy in StrategyKind::for_targets() {
        let mut rig = Rig::quick(strategy, 4, 3.7);
        rig.run(20);
        (rig.world.load, rig.world.startup) = (0.0, 600.0);
        for pod in &mut rig.world.pods {
            (pod.hung_until, pod.page.gauge) = (FOREVER, 19.0);
        }
        // Idle pods that answer let it see that there is no load.
        assert_eq!((rig.after(50), rig.after(1800)), (8, 4), "{strategy:?}");
    }
}

/// Once it is idle, SGLang leaves its gauges as they are for up to 30 s.
#[test]
fn a_pod_that_often_shows_a_finished_request_does_not_stop_a_shrink() {
    for strategy in every_strategy() {
        let mut rig = Rig::new(strategy, 8, 0.7);
        for _ in 0..60 {
            rig.world.pods[0].hung_until = rig.world.now + if rig.world.replicas > 1 { 20.0 } else { 0.0 };
            rig.run(60);
        }
        assert!(rig.world.replicas <= 2, "{strategy:?}: {}", rig.world.replicas);
    }
}

#[test]
fn a_stalled_pod_keeps_its_place_whatever_its_gauges_say_and_the_others_still_order() {
    for strategy in StrategyKind::for_targets() {
        let mut rig = Rig::quick(strategy, 4, 3.9);
        rig.run(20);
        (rig.world.pods[0].hung_until, rig.world.load) = (FOREVER, 2.9);
        assert_eq!(sizes(rig.run(64)), [4], "{strategy:?}");
        rig.world.pods[0].page.gauge = 90.0;
        assert_eq!(sizes(rig.run(60)), [4], "{strategy:?}");
        rig.world.load = 5.9;
        assert_eq!(rig.after(20), 6, "{strategy:?}");
    }
}

#[test]
fn failing_pods_are_already_ordered_and_go_with_the_load() {
    for strategy in every_strategy() {
        let mut rig = Rig::quick(strategy, 4, 3.7);
        rig.run(400);
        (2..4).for_each(|pod| rig.world.crash(pod, 1e6));
        rig.world.advance(2.0);
        if !strategy.takes_objective() {
            assert_eq!(sizes(rig.run(600)), [4], "{strategy:?}");
        }
        rig.world.load = 0.5;
        assert!(rig.after(3600) <= 2, "{strategy:?}");
    }
}

#[test]
fn a_fleet_whose_pods_have_all_begun_to_crash_is_blind_and_stays() {
    for strategy in every_strategy() {
        let mut rig = Rig::quick(strategy, 4, 3.7);
        (rig.policy.limits.min, rig.policy.limits.may_reach_zero) = (0, true);
        rig.run(400);
        (0..4).for_each(|pod| rig.world.crash(pod, 1e6));
        assert_eq!(sizes(rig.run(600)), [4], "{strategy:?}");
    }
}

#[test]
fn a_sleeping_pod_is_no_capacity_and_one_replica_is_ordered_beside_it() {
    for strategy in every_strategy() {
        let mut rig = Rig::quick(strategy, 4, 3.8);
        rig.run(900);
        (rig.world.pods[0].hung_until, rig.world.pods[0].page) = (FOREVER, Default::default());
        for _ in 0..900 {
            rig.world.advance(2.0);
            let mut snapshot = rig.snapshot();
            snapshot.pods[0].progress = Progress::Asleep;
            let desired = rig.state.plan(&rig.policy, &snapshot).desired;
            rig.scale(desired);
        }
        let awake = rig.world.replicas - 1;
        assert!((4..=4 + u32::from(strategy.takes_objective())).contains(&awake), "{strategy:?}: {awake}");
    }
}
