//! A model in use stays up, and a model that is asked for wakes, under every strategy.

use jiff::civil::{Date, date, time};

use super::*;

/// What the proxy in front of the model shows.
#[derive(Clone, Copy)]
enum Proxy {
    Holds(f64),
    /// A request came and went since the last round.
    Counted,
}

/// A source on the pods, and one on a proxy with a target of 200.
fn behind_a_proxy(strategy: StrategyKind, replicas: u32) -> Rig {
    let mut rig = Rig::new(strategy, replicas, 0.0);
    (rig.policy.limits.min, rig.policy.limits.may_reach_zero) = (0, true);
    rig.policy.settings.down.cooldown = Duration::from_secs(20);
    rig.policy.signals.push(Signal { is_extra: strategy.takes_objective(), ..Signal::new("held", 200.0) });
    rig
}

fn round(rig: &mut Rig, proxy: Proxy) -> u32 {
    let show = |snapshot: &mut Snapshot| {
        let sample = match proxy {
            Proxy::Holds(requests) => Sample::new(snapshot.now, requests),
            Proxy::Counted => Sample { shows_requests: true, ..Sample::new(snapshot.now, 0.0) },
        };
        *snapshot.readings.last_mut().unwrap() = Readings::Total(Ok(sample));
    };
    rig.round_with(show).desired
}

fn run(rig: &mut Rig, seconds: u32, proxy: Proxy) -> Vec<u32> {
    sizes((0..seconds / 2).map(|_| round(rig, proxy)).collect())
}

#[test]
fn requests_that_no_gauge_catches_keep_the_last_replica_for_a_cooldown() {
    for strategy in every_strategy() {
        let mut rig = behind_a_proxy(strategy, 1);
        for _ in 0..50 {
            assert_eq!(round(&mut rig, Proxy::Counted), 1, "{strategy:?}");
            assert_eq!(run(&mut rig, 16, Proxy::Holds(0.0)), [1], "{strategy:?}");
        }
        assert_eq!(run(&mut rig, 6, Proxy::Holds(0.0)), [1, 0], "{strategy:?}");
    }
}

#[test]
fn a_pod_whose_counters_move_stays_though_its_gauges_read_zero() {
    for strategy in every_strategy() {
        let mut rig = Rig::quick(strategy, 1, 0.0);
        (rig.policy.limits.min, rig.policy.limits.may_reach_zero) = (0, true);
        let working = |snapshot: &mut Snapshot| snapshot.pods[0].progress = Progress::Working;
        assert!((0..100).all(|_| rig.round_with(working).desired == 1), "{strategy:?}");
        assert_eq!(rig.after(10), 0, "{strategy:?}");
    }
}

#[test]
fn no_brake_and_no_rounding_delays_the_first_replica() {
    let brakes: [fn(&mut Settings); 5] = [
        |settings| settings.up.cooldown = Duration::from_secs(60),
        |settings| settings.up.select = Select::Disabled,
        |settings| {
            settings.up.policies =
                vec![RatePolicy { change: Change::Pods(0), period: Duration::from_secs(600) }]
        },
        |settings| settings.window = Duration::from_secs(3600),
        |settings| (settings.up.tolerance, settings.down.tolerance) = (1.0, 1.0),
    ];
    for strategy in every_strategy() {
        for (place, brake) in brakes.iter().enumerate() {
            for request in [Proxy::Holds(1.0), Proxy::Holds(1e-7), Proxy::Holds(5000.0), Proxy::Counted] {
                let mut rig = behind_a_proxy(strategy, 0);
                brake(&mut rig.policy.settings);
                assert_eq!(run(&mut rig, 600, Proxy::Holds(0.0)), [0], "{strategy:?} {place}");
                assert_eq!(round(&mut rig, request), 1, "{strategy:?} {place}");
            }
        }
    }
}

#[test]
fn a_counted_request_does_not_wake_a_model_that_has_an_activation_value() {
    for strategy in every_strategy() {
        let mut rig = behind_a_proxy(strategy, 0);
        rig.policy.signals.last_mut().unwrap().activation = Some(5.0);
        let answers =
            [Proxy::Counted, Proxy::Holds(5.0), Proxy::Holds(6.0)].map(|proxy| round(&mut rig, proxy));
        assert_eq!(answers, [0, 0, 1], "{strategy:?}");
    }
}

#[test]
fn a_workload_that_was_installed_at_zero_follows_a_raised_minimum() {
    for strategy in every_strategy() {
        for (can_be_woken, controller_restarts) in
            [(true, false), (true, true), (false, false), (false, true)]
        {
            let mut rig = Rig::new(strategy, 0, 0.0);
            (rig.policy.limits.min, rig.policy.limits.may_reach_zero) = (0, can_be_woken);
            assert_eq!(sizes(rig.run(60)), [0], "{strategy:?}");
            if controller_restarts {
                rig.restart(&rig.state.checkpoint());
            }
            rig.policy.limits.min = 1;
            assert_eq!(rig.round().desired, 1, "{strategy:?} {can_be_woken} {controller_restarts}");
        }
    }
}

/// From `start` to `end` o'clock, up to and including the `last` day.
fn daily(min: u32, start: i8, end: i8, last: Date) -> Schedule {
    let (start, end, zone) = (time(start, 0, 0, 0), time(end, 0, 0, 0), jiff::tz::TimeZone::UTC);
    Schedule { name: "s".into(), min, max: 9, zone, days: Vec::new(), dates: Date::MIN..=last, start, end }
}

#[test]
fn only_a_schedule_that_will_still_raise_the_minimum_lets_the_last_replica_go() {
    let (today, for_ever) = (date(2027, 3, 10), Date::MAX);
    let next_year = Schedule { dates: date(2028, 3, 1)..=date(2028, 3, 1), ..daily(1, 9, 10, for_ever) };
    for (place, (min, schedules, may_sleep)) in [
        (0, vec![daily(1, 9, 10, for_ever)], true),
        (0, vec![daily(1, 9, 10, date(2027, 3, 1))], false),
        (0, vec![daily(1, 9, 10, today)], false),
        (0, vec![daily(1, 18, 19, today)], true),
        (0, vec![next_year], true),
        (0, vec![daily(0, 8, 11, for_ever), daily(1, 9, 10, for_ever)], false),
        (2, vec![daily(0, 11, 13, today)], true),
        (2, vec![daily(0, 0, 0, date(2027, 6, 1))], true),
        (2, vec![daily(0, 0, 0, for_ever)], false),
    ]
    .into_iter()
    .enumerate()
    {
        let limits = Limits { min, max: 9, schedules, ..Limits::default() };
        assert_eq!(limits.at("2027-03-10T12:00Z".parse().unwrap()).least() == 0, may_sleep, "{place}");
    }
}

#[test]
fn a_workload_whose_last_schedule_has_ended_runs_one_replica() {
    for strategy in every_strategy() {
        for replicas in [0, 3] {
            let mut rig = Rig::quick(strategy, replicas, 0.0);
            (rig.policy.limits.min, rig.policy.limits.schedules) =
                (0, vec![daily(1, 9, 10, date(1969, 1, 1))]);
            assert_eq!(rig.after(600), 1, "{strategy:?} {replicas}");
        }
    }
}

#[test]
fn a_failing_pod_holds_a_wake_up_only_while_someone_waits() {
    for strategy in every_strategy() {
        for (probes, controller_restarts) in [(true, false), (true, true), (false, false)] {
            let mut rig = behind_a_proxy(strategy, 0);
            rig.world.probes = probes;
            assert_eq!(run(&mut rig, 4, Proxy::Holds(1.0)), [1]);
            rig.world.crash(0, 1e6);
            assert_eq!(run(&mut rig, 600, Proxy::Holds(1.0)), [1], "{strategy:?}");
            if controller_restarts {
                rig.restart(&rig.state.checkpoint());
            }
            if !probes {
                // It is Ready again for its next attempt.
                rig.world.pods[0].failing_until = 0.0;
            }
            assert_eq!(run(&mut rig, 24, Proxy::Holds(0.0)), [1, 0], "{strategy:?} {probes}");
            assert_eq!(run(&mut rig, 600, Proxy::Holds(0.0)), [0], "{strategy:?}");
            assert_eq!(round(&mut rig, Proxy::Holds(1.0)), 1, "{strategy:?}");
        }
    }
}

#[test]
fn a_wake_up_whose_pod_finds_no_node_stays_ordered() {
    for strategy in every_strategy() {
        let mut rig = behind_a_proxy(strategy, 0);
        assert_eq!(round(&mut rig, Proxy::Counted), 1);
        (rig.world.pods[0].unplaced_until, rig.world.pods[0].serves_from) = (1e6, 1e6);
        assert_eq!(run(&mut rig, 900, Proxy::Holds(0.0)), [1], "{strategy:?}");
    }
}
