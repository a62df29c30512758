//! Pods, readings and outages as they really come, for every strategy that they can touch.

use std::ops::RangeInclusive;

use jiff::civil::time;

use super::rig::{QUEUE, readings, set};
use super::*;

/// `exactly` for a strategy with a target. One with an objective adds what clears the queues.
fn right(strategy: StrategyKind, exactly: u32, with_objective: RangeInclusive<u32>) -> RangeInclusive<u32> {
    if strategy.takes_objective() { with_objective } else { exactly..=exactly }
}

fn highest(run: Vec<u32>) -> u32 {
    run.into_iter().max().unwrap()
}

#[test]
fn pods_that_are_ready_while_they_load_order_no_more() {
    for strategy in every_strategy() {
        for gap in [Gap::Unknown, Gap::Refusing] {
            // pods, load before and after, and the right size
            for (pods, before, load, size) in
                [(2, 1.9, 3.9, right(strategy, 4, 4..=12)), (4, 3.5, 5.55, right(strategy, 6, 5..=12))]
            {
                let mut rig = Rig { while_down: gap, ..Rig::quick(strategy, pods, before) };
                (rig.world.probes, rig.world.startup) = (false, 3600.0);
                rig.run(180);
                rig.world.load = load;
                let most = highest(rig.run(1800));
                assert!(
                    size.contains(&most) && size.contains(&rig.world.replicas),
                    "{strategy:?} {gap:?} {pods}: {most}"
                );
            }
        }
    }
}

#[test]
fn a_strategy_that_has_yet_to_learn_its_costs_doubles_only_the_pods_that_answer() {
    let mut rig = Rig {
        state: OnePool::default(),
        while_down: Gap::Unknown,
        ..Rig::new(StrategyKind::for_objectives(), 2, 8.0)
    };
    (rig.world.probes, rig.world.startup) = (false, 3600.0);
    assert_eq!(highest(rig.run(600)), 4);
}

#[test]
fn a_pod_that_a_guess_ordered_orders_no_other_by_its_silence() {
    for strategy in StrategyKind::for_targets() {
        // Twelve pods read 11.5. Each new one shows `value` for two rounds, and then hangs.
        // What they really show may order more; from the first silence on, one guess may, and then nothing.
        for (value, size) in [(0.0, 14..=14), (11.5, 14..=28)] {
            let mut rig = Rig { while_down: Gap::Unknown, ..Rig::quick(strategy, 12, 13.8) };
            (rig.world.probes, rig.world.startup) = (false, 1e6);
            let mut run = Vec::new();
            for _ in 0..300 {
                let is_new: Vec<_> = rig
                    .world
                    .pods
                    .iter()
                    .map(|pod| (0.0..=4.0).contains(&(rig.world.now + 1e6 - pod.serves_from)))
                    .collect();
                let show = |snapshot: &mut Snapshot| {
                    let now = snapshot.now;
                    let new = readings(snapshot, 0).iter_mut().zip(is_new).filter(|(_, is_new)| *is_new);
                    new.for_each(|(reading, _)| *reading = Ok(Sample::new(now, value)));
                };
                run.push(rig.round_with(show).desired);
            }
            let (early, most) = (highest(run[..20].to_vec()), highest(run));
            assert!(size.contains(&most) && most == early, "{strategy:?} {value}: {early}, then {most}");
        }
    }
}

#[test]
fn overloaded_pods_that_fail_their_probe_are_still_counted() {
    for strategy in every_strategy() {
        for (unready, known_to_have_been_ready) in [(2, true), (4, true), (4, false)] {
            let mut rig = Rig::quick(strategy, 4, 12.0);
            rig.world.startup = 3600.0;
            for pod in &mut rig.world.pods[..unready] {
                (pod.unready_until, pod.been_ready) = (f64::INFINITY, known_to_have_been_ready);
            }
            let run = rig.run(120);
            assert!(
                run.iter().all(|replicas| *replicas >= 4)
                    && right(strategy, 12, 12..=20).contains(&highest(run.clone())),
                "{strategy:?} {run:?}"
            );
        }
    }
}

#[test]
fn pods_that_restart_keep_their_place_and_are_not_ordered_again() {
    for strategy in every_strategy() {
        for (probes, controller_restarts) in [(true, false), (false, false), (true, true)] {
            // The three others go on reading 9.8, or take over the load of all six.
            for (load, size) in [(2.94, 6..=6), (5.88, right(strategy, 6, 6..=11))] {
                let mut rig = Rig::quick(strategy, 6, 5.88);
                (rig.world.probes, rig.world.startup) = (probes, 3600.0);
                assert_eq!(rig.after(400), 6);
                (3..6).for_each(|pod| rig.world.restart(pod, 3600.0));
                rig.world.load = load;
                if controller_restarts {
                    rig.restart(&rig.state.checkpoint());
                }
                let run = rig.run(600);
                assert!(
                    run.iter().all(|replicas| size.contains(replicas)),
                    "{strategy:?} {probes} {load}: {:?}",
                    sizes(run)
                );
            }
        }
    }
}

#[test]
fn pods_that_have_never_served_are_cancelled_when_the_load_goes() {
    for strategy in every_strategy() {
        let mut rig = Rig::quick(strategy, 2, 1.5);
        rig.world.startup = 3600.0;
        rig.scale(8);
        assert_eq!(rig.after(400), 2, "{strategy:?}");
    }
}

#[test]
fn the_pod_of_a_wake_up_gets_to_start() {
    for strategy in StrategyKind::for_targets() {
        for controller_restarts in [false, true] {
            let mut rig = Rig { total: true, ..Rig::quick(strategy, 0, 0.0) };
            (rig.policy.limits.min, rig.policy.limits.may_reach_zero, rig.world.startup) = (0, true, 300.0);
            rig.policy.settings.down.cooldown = Duration::from_secs(10);
            rig.world.load = 3.0;
            assert!(rig.after(6) > 0);
            rig.world.load = 0.0;
            if controller_restarts {
                rig.restart(&rig.state.checkpoint());
            }
            assert_eq!(rig.after(298), 1, "{strategy:?}");
            assert!(rig.world.pods[0].been_ready);
            assert_eq!(rig.after(20), 0, "{strategy:?}");
        }
    }
}

/// Four pods on cache usage, with a target written as 90.
fn on_cache(strategy: StrategyKind, usage: f64) -> Rig {
    let mut rig = Rig::quick(strategy, 4, 0.4 * usage);
    rig.policy.signals[0].target = TargetValue::Percent(90.0);
    rig
}

#[test]
fn one_sample_above_any_ratio_changes_no_unit() {
    for strategy in StrategyKind::for_targets() {
        for (pods, value) in [(1, 3.0), (4, 3.0), (4, 90.0), (1, 1e9)] {
            let mut rig = on_cache(strategy, 0.9);
            let mut run = rig.run(20);
            let bad = |snapshot: &mut Snapshot| {
                readings(snapshot, 0)[..pods].iter_mut().for_each(|one| set(one, value))
            };
            run.push(rig.round_with(bad).desired);
            assert_eq!(rig.state.checkpoint().percent, [""; 0]);
            assert_eq!(sizes([run, rig.run(120)].concat()), [4], "{strategy:?} {pods} {value}");
        }
    }
}

#[test]
fn servers_that_go_on_reporting_percentages_are_read_so_even_once_idle_and_after_a_restart() {
    for strategy in StrategyKind::for_targets() {
        let mut rig = on_cache(strategy, 90.0);
        assert_eq!(sizes(rig.run(60)), [4], "{strategy:?}");
        rig.world.load = 0.4 * 1.5;
        rig.restart(&rig.state.checkpoint());
        assert_eq!(rig.after(60), 1, "{strategy:?}");

        // One pod in percent among three that are not is converted, and decides nothing for them.
        let mut rig = on_cache(strategy, 0.9);
        assert!(
            (0..60).all(|_| rig.round_with(|snapshot| set(&mut readings(snapshot, 0)[0], 90.0)).desired == 4)
        );
    }
}

#[test]
fn one_absurd_sample_moves_nothing_and_is_not_remembered() {
    for strategy in every_strategy() {
        for signal in 0..Rig::new(strategy, 1, 1.0).policy.signals.len() {
            for (pods, value, total) in [(1, 1e6, false), (4, 1e6, false), (1, 1e20, false), (1, 1e6, true)] {
                if total && strategy.takes_objective() {
                    continue;
                }
                let [mut rig, mut twin] =
                    [(); 2].map(|()| Rig { total, teaches: true, ..Rig::new(strategy, 4, 3.5) });
                assert_eq!(rig.run(180), twin.run(180));
                let bad = |snapshot: &mut Snapshot| {
                    readings(snapshot, signal)[..pods].iter_mut().for_each(|one| set(one, value))
                };
                assert_eq!(rig.round_with(bad).desired, twin.round().desired);
                assert_eq!(rig.run(600), twin.run(600), "{strategy:?} {signal} {pods} {value}");
                assert_eq!(rig.state.checkpoint(), twin.state.checkpoint());
            }
        }
    }
}

#[test]
fn a_second_absurd_sample_soon_after_the_first_moves_nothing_either() {
    for strategy in StrategyKind::for_targets() {
        let mut rig = Rig::quick(strategy, 4, 3.5);
        for _ in 0..2 {
            assert_eq!(sizes(rig.run(10)), [4]);
            assert_eq!(rig.round_with(|snapshot| set(&mut readings(snapshot, 0)[0], 1e6)).desired, 4);
        }
    }
}

#[test]
fn a_pod_that_refused_and_then_times_out_is_not_guessed_to_be_loaded() {
    for strategy in StrategyKind::for_targets() {
        let mut rig = Rig::quick(strategy, 2, 1.75);
        rig.world.probes = false;
        rig.run(20);
        rig.world.restart(1, 3600.0);
        rig.run(20);
        rig.while_down = Gap::Unknown;
        assert_eq!(sizes(rig.run(60)), [2], "{strategy:?}");
    }
}

#[test]
fn a_bad_sample_that_stands_for_many_rounds_does_not_bear_itself_out() {
    for strategy in every_strategy() {
        let (mut rig, signal) =
            (Rig::new(strategy, 4, 3.8), if strategy.takes_objective() { QUEUE } else { 0 });
        rig.run(180);
        let standing = Ok(Sample::new(Duration::from_secs_f64(rig.world.now), 1e6));
        assert!(
            (0..10).all(|_| rig.round_with(|snapshot| readings(snapshot, signal)[0] = standing).desired == 4)
        );
    }
}

#[test]
fn a_rise_that_several_pods_see_is_acted_on_at_once_and_a_lone_one_a_round_later() {
    for strategy in StrategyKind::for_targets() {
        for (pods, waits) in [(2, false), (1, true)] {
            let mut rig = Rig::quick(strategy, pods, 0.8 * f64::from(pods));
            rig.run(20);
            rig.world.load *= 5.0;
            rig.round();
            assert_eq!(rig.round().desired == pods, waits, "{strategy:?}");
            assert!(rig.round().desired > pods);
        }
    }
}

#[test]
fn a_partial_total_may_only_add() {
    for strategy in StrategyKind::for_targets() {
        for (load, size) in [(0.5, 4), (4.01, 4), (7.9, 8)] {
            // Low readings fill the window, and only the cooldown after the start has kept the fleet up.
            let mut rig = Rig { total: true, ..Rig::new(strategy, 4, 0.5) };
            rig.run(298);
            rig.world.load = load;
            let partial = |snapshot: &mut Snapshot| readings(snapshot, 0)[0].as_mut().unwrap().partial = true;
            let run: Vec<_> = (0..150).map(|_| rig.round_with(partial).desired).collect();
            assert!(
                run.iter().all(|replicas| *replicas >= 4) && run[149].abs_diff(size) <= 1,
                "{strategy:?} {load}: {:?}",
                sizes(run)
            );
        }
    }
}

#[test]
fn a_controller_that_was_frozen_moves_nothing_and_forgets_nothing() {
    for strategy in every_strategy() {
        for seconds in [10.0, 28.0, 60.0, 3600.0] {
            let mut rig = Rig::new(strategy, 4, 3.7);
            rig.run(400);
            let learnt = rig.state.checkpoint().learnt["costs"].clone();
            rig.world.advance(seconds);
            // Its first tick was due long before the samples that it takes.
            let overdue = rig.round_with(|snapshot| snapshot.now -= Duration::from_secs_f64(seconds)).desired;
            assert_eq!(sizes([vec![overdue], rig.run(600)].concat()), [4], "{strategy:?} {seconds}");
            assert_eq!(rig.state.checkpoint().learnt["costs"], learnt);
        }
    }
}

#[test]
fn what_was_learnt_outlives_an_edit_but_not_its_target() {
    let mut rig = Rig::new(StrategyKind::for_objectives(), 4, 3.5);
    rig.run(60);
    let costs = rig.state.checkpoint().learnt["costs"].clone();
    rig.policy.settings.up.cooldown = Duration::from_secs(5);
    rig.round();
    assert!(costs.is_object() && rig.state.checkpoint().learnt["costs"] == costs);
    for controller_restarts in [false, true] {
        let mut rig = Rig::new(StrategyKind::for_objectives(), 4, 3.5);
        rig.run(60);
        if controller_restarts {
            rig.restart(&rig.state.checkpoint());
        }
        rig.id = "another";
        assert_eq!(rig.round().slo_sizing().unwrap().token_seconds, None);
    }
}

#[test]
fn readings_from_a_stale_list_of_pods_shrink_nothing_once_it_is_known() {
    for strategy in every_strategy() {
        let mut rig = Rig::new(strategy, 8, 7.6);
        rig.run(400);
        let stale = |snapshot: &mut Snapshot| {
            snapshot.pods.truncate(2);
            for readings in &mut snapshot.readings {
                let Readings::Pods(pods) = readings else { unreachable!() };
                pods.truncate(2);
            }
        };
        for _ in 0..17 {
            let mut snapshot = rig.snapshot();
            stale(&mut snapshot);
            rig.state.plan(&rig.policy, &snapshot);
            rig.world.advance(2.0);
        }
        assert!((0..300).all(|_| rig.round_with(|snapshot| snapshot.epoch = 1).desired == 8), "{strategy:?}");
    }
}

/// At least two replicas, but none in the first ten minutes.
fn with_a_night(strategy: StrategyKind) -> Rig {
    let mut rig = Rig::quick(strategy, 2, 0.0);
    let (start, end, zone) = (time(0, 0, 0, 0), time(0, 10, 0, 0), jiff::tz::TimeZone::UTC);
    let night = Schedule {
        name: "night".into(),
        min: 0,
        max: 0,
        zone,
        days: Vec::new(),
        dates: jiff::civil::Date::MIN..=jiff::civil::Date::MAX,
        start,
        end,
    };
    rig.policy.limits =
        Limits { min: 2, max: 9, schedules: vec![night], may_reach_zero: true, ..Limits::default() };
    rig
}

#[test]
fn our_own_zero_is_woken_from_after_a_crash_at_any_round_and_after_edits() {
    for strategy in every_strategy() {
        for rounds_before_the_crash in [1, 2, 9] {
            let mut rig = with_a_night(strategy);
            assert_eq!(rig.after(2 * rounds_before_the_crash), 0);
            rig.restart(&rig.state.checkpoint());
            rig.world.advance(600.0);
            // A new image is two edits of a Deployment.
            let edited = Some(Revision { generation: rig.generation + 2, digest: 77 });
            assert_eq!(
                rig.round_with(|snapshot| snapshot.workload.revision = edited).desired,
                2,
                "{strategy:?}"
            );
        }
    }
}

#[test]
fn a_zero_that_someone_set_stays_though_ours_came_before_it() {
    for strategy in every_strategy() {
        for seen_awake in [true, false] {
            let mut rig = with_a_night(strategy);
            assert_eq!(rig.after(10), 0);
            rig.world.advance(600.0);
            rig.scale(3);
            if seen_awake {
                rig.round();
            }
            rig.restart(&rig.state.checkpoint());
            rig.scale(0);
            assert_eq!(sizes(rig.run(60)), [0], "{strategy:?} {seen_awake}");
            assert!(rig.round().basis.is_none());
        }
    }
}
