//! Pauses, pins, the fallback and the fields that change how a total is read.

use jiff::civil::{Time, date};
use jiff::{Timestamp, tz::TimeZone};

use super::*;

fn at(second: i64) -> Option<Timestamp> {
    Timestamp::from_second(second).ok()
}

#[test]
fn a_pause_moves_nothing_not_even_for_a_bound_and_keeps_the_windows_warm() {
    for strategy in StrategyKind::ALL {
        let mut rig = Rig::new(*strategy, 3, 6.0);
        (rig.policy.limits.paused, rig.policy.limits.max) = (true, 2);
        assert_eq!(sizes(rig.run(600)), [3], "{strategy:?}");
        assert!(rig.says().ends_with("held at 3 by the pause"));
        (rig.policy.limits.paused, rig.policy.limits.max) = (false, 100);
        assert!(rig.round().desired > 3, "{strategy:?}");
    }
}

#[test]
fn a_pin_overrides_bounds_a_pause_and_someones_zero_and_ends_on_time() {
    for strategy in StrategyKind::ALL {
        for (found, pinned) in [(3, 12), (0, 12), (3, 0)] {
            let mut rig = Rig::new(*strategy, found, 2.0);
            let limits = &mut rig.policy.limits;
            (limits.min, limits.max, limits.paused) = (4, 4, true);
            limits.pin = Some(Pin { replicas: pinned, until: at(rig.world.now as i64 + 100) });
            assert_eq!(sizes(rig.run(50)), [pinned], "{strategy:?}");
            rig.restart(&rig.state.checkpoint());
            rig.policy.limits.paused = false;
            assert_eq!((sizes(rig.run(50)), rig.round().desired), (vec![pinned], 4), "{strategy:?}");
        }
    }
}

#[test]
fn the_fallback_raises_a_fleet_that_has_been_blind_for_long_enough_and_never_lowers_one() {
    for strategy in StrategyKind::ALL {
        for (replicas, expected) in [(8, 8), (2, 4), (500, 100)] {
            let mut rig = Rig::new(*strategy, 4, 3.8);
            rig.run(60);
            let settled = rig.world.replicas;
            rig.policy.limits.fallback = Some(Fallback { replicas, after: Duration::from_secs(20) });
            rig.mute(0..settled as usize, 1e6);
            assert_eq!(
                (sizes(rig.run(20)), rig.round().desired),
                (vec![settled], expected.max(settled)),
                "{strategy:?}"
            );
        }
    }
}

#[test]
fn one_source_that_sees_or_pods_that_are_only_starting_do_not_set_the_fallback_off() {
    for strategy in StrategyKind::ALL {
        let mut rig = Rig::new(*strategy, 0, 0.5);
        rig.world.startup = 600.0;
        rig.scale(1);
        rig.policy.limits.fallback = Some(Fallback { replicas: 8, after: Duration::from_secs(20) });
        assert_eq!(sizes(rig.run(500)), [1], "{strategy:?}");
    }
    let mut rig = Rig::new(StrategyKind::ALL[0], 4, 2.0);
    rig.policy.limits.fallback = Some(Fallback { replicas: 8, after: Duration::ZERO });
    rig.mute(0..3, 1e6);
    assert_eq!(sizes(rig.run(100)), [4]);
}

/// The sizes under a fleet-wide reading of `ratio` times the target, with pods that never start.
fn under_a_total(strategy: StrategyKind, replicas: u32, ratio: f64, edit: impl Fn(&mut Signal)) -> u32 {
    let mut rig = Rig::quick(strategy, replicas, ratio);
    (rig.total, rig.world.startup) = (true, 1e6);
    (rig.policy.limits.min, rig.policy.limits.may_reach_zero) = (0, true);
    edit(&mut rig.policy.signals[0]);
    rig.after(120)
}

#[test]
fn a_latency_is_multiplied_by_the_ready_replicas_and_not_by_those_it_ordered() {
    for strategy in StrategyKind::for_targets() {
        let level =
            |replicas, ratio| under_a_total(strategy, replicas, ratio, |signal| signal.is_level = true);
        assert_eq!(
            [level(8, 1.5), level(8, 1.0), level(0, 0.5), level(0, 0.0)],
            [12, 8, 1, 0],
            "{strategy:?}"
        );
    }
}

#[test]
fn a_workload_at_zero_wakes_only_above_the_activation_value() {
    for strategy in StrategyKind::for_targets() {
        let gated = |replicas, ratio| {
            under_a_total(strategy, replicas, ratio, |signal| signal.activation = Some(0.5 * world::TARGET))
        };
        assert_eq!([gated(0, 0.5), gated(0, 0.6), gated(1, 0.4)], [0, 1, 1], "{strategy:?}");
    }
}

#[test]
fn a_schedules_dates_are_inclusive_in_its_own_zone() {
    let schedule = Schedule {
        name: "sale".into(),
        min: 8,
        max: 9,
        zone: TimeZone::get("Asia/Tokyo").unwrap(),
        days: Vec::new(),
        dates: date(2027, 11, 26)..=date(2027, 11, 27),
        start: Time::MIN,
        end: Time::MIN,
    };
    let open = ["25T14:59", "25T15:00", "27T14:59", "27T15:00"]
        .map(|time| schedule.is_open(format!("2027-11-{time}Z").parse().unwrap()));
    assert_eq!(open, [false, true, true, false]);
}
