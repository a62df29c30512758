//! SLO with a minimum of zero, beside a source that counts the requests at a proxy.

use super::*;

const EXTRA: usize = 6;

/// With a target of 10 held requests, and the default cooldown of 300 s.
fn sleepy(replicas: u32, load: f64) -> Rig {
    let mut rig = Rig::new(StrategyKind::for_objectives(), replicas, load);
    (rig.policy.limits.min, rig.policy.limits.may_reach_zero) = (0, true);
    rig.policy.signals.push(Signal { is_extra: true, ..Signal::new("held", 10.0) });
    rig
}

fn round(rig: &mut Rig, held: Option<f64>) -> Proposal {
    rig.round_with(|snapshot| {
        let reading = held.map(|held| Sample::new(snapshot.now, held)).ok_or(Gap::Unknown);
        snapshot.readings[EXTRA] = Readings::Total(reading);
    })
}

fn run(rig: &mut Rig, seconds: u32, held: Option<f64>) -> Vec<u32> {
    (0..seconds / 2).map(|_| round(rig, held).desired).collect()
}

fn seconds_until_asleep(rig: &mut Rig) -> usize {
    rig.world.load = 0.0;
    2 * run(rig, 900, Some(0.0)).iter().filter(|size| **size > 0).count()
}

fn asleep() -> Rig {
    let mut rig = sleepy(1, 0.0);
    assert_eq!(sizes(run(&mut rig, 400, Some(0.0))), [1, 0]);
    rig
}

#[test]
fn it_sleeps_one_cooldown_after_the_last_request() {
    for load in [0.001, 0.5, 2.5] {
        let mut rig = sleepy(3, load);
        assert!(!run(&mut rig, 900, Some(0.0)).contains(&0), "{load}");
        let seconds = seconds_until_asleep(&mut rig);
        assert!((298..=304).contains(&seconds), "{load}: {seconds}");
    }
}

#[test]
fn it_wakes_in_the_first_round_and_sizes_the_order_by_what_waits() {
    for (held, first, order) in [(1.0, 1, 1), (15.0, 2, 2), (45.0, 1, 5), (300.0, 1, 30)] {
        let run = run(&mut asleep(), 28, Some(held));
        assert_eq!((run[0], run[13]), (first, order), "{held}: {run:?}");
    }
}

#[test]
fn after_a_wake_for_one_request_it_keeps_one_replica_and_sleeps_again() {
    let mut rig = asleep();
    assert_eq!(sizes(run(&mut rig, 30, Some(1.0))), [1]);
    let seconds = seconds_until_asleep(&mut rig);
    assert!((296..=306).contains(&seconds), "{seconds}");
}

#[test]
fn its_costs_last_through_zero_and_a_restart() {
    let mut rig = Rig { state: OnePool::default(), teaches: true, ..sleepy(2, 1.5) };
    run(&mut rig, 600, Some(0.0));
    seconds_until_asleep(&mut rig);
    let stored = rig.state.checkpoint();
    assert!(rig.world.replicas == 0 && stored.learnt["costs"].is_object(), "{stored:?}");
    rig.restart(&stored);
    assert_eq!(sizes(run(&mut rig, 600, Some(0.0))), [0]);
    assert_eq!(sizes(run(&mut rig, 30, Some(1.0))), [1]);
    rig.world.load = 0.5;
    run(&mut rig, 8, Some(0.0));
    assert!(round(&mut rig, Some(0.0)).slo_sizing().unwrap().arithmetic.is_some());
    assert_eq!(rig.state.checkpoint().learnt["costs"], stored.learnt["costs"]);
}

#[test]
fn a_blind_extra_source_lets_nothing_shrink() {
    assert_eq!(sizes(run(&mut sleepy(3, 0.0), 900, None)), [3]);
}

#[test]
fn a_lull_between_requests_cancels_no_order() {
    let mut rig = sleepy(4, 3.5);
    rig.policy.settings.down.cooldown = Duration::from_secs(10);
    run(&mut rig, 600, Some(0.0));
    // Three of the four are starting when the requests stop.
    rig.scale(1);
    rig.scale(4);
    rig.world.load = 0.0;
    let lull = run(&mut rig, 8, Some(0.0));
    assert!(lull.iter().all(|size| *size >= 3), "{lull:?}");
    assert!(seconds_until_asleep(&mut rig) <= 60);
}
