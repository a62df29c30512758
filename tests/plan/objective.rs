//! SLO on made-up pages. `simulator::tests::slo` closes the loop with the engine model.

use super::rig::{QUEUE, readings, set};
use super::*;

/// Ten pods, whatever is decided, under a `load` that follows the time. Gives the last answer's arithmetic.
fn watch(
    rig: &mut Rig,
    seconds: u32,
    load: impl Fn(f64) -> f64,
    tamper: impl Fn(&mut Snapshot),
) -> SloSizing {
    let (began, mut last) = (rig.world.now, None);
    for _ in 0..=seconds / 2 {
        let mut snapshot = rig.snapshot();
        tamper(&mut snapshot);
        last = rig.state.plan(&rig.policy, &snapshot).slo_sizing().cloned();
        rig.world.load = load(rig.world.now - began);
        rig.world.advance(2.0);
    }
    last.unwrap()
}

fn ten_at(load: f64) -> Rig {
    Rig::new(StrategyKind::for_objectives(), 10, load)
}

#[test]
fn a_plan_shows_its_arithmetic() {
    let mut rig = ten_at(4.5);
    watch(&mut rig, 1000, |_| 4.5, |_| {});
    assert_eq!(
        rig.says(),
        "10 of 10 pods: demand is 4.5 replicas (one serves 5 requests a second), 4.5 expected in 30s; \
         (4.5 + 0 for bursts) / 0.98 + 0 for queues = 4.59, so 5"
    );
}

#[test]
fn after_a_restart_it_grows_at_once_and_shrinks_only_after_watching() {
    assert!((16..=18).contains(&watch(&mut ten_at(15.0), 8, |_| 15.0, |_| {}).answer()));
    let mut rig = ten_at(0.9);
    assert_eq!((rig.after(280), rig.after(600)), (10, 1));
}

#[test]
fn a_rising_load_is_ordered_for_one_start_up_time_ahead() {
    let ahead = |startup| {
        let mut rig = ten_at(0.0);
        rig.world.startup = startup;
        watch(&mut rig, 2000, |now| now / 200.0, |_| {}).forecast.unwrap().expected
    };
    assert!((9.6..10.3).contains(&ahead(30.0)), "{}", ahead(30.0));
    assert!(ahead(300.0) > ahead(30.0) + 0.5, "{}", ahead(300.0));
}

/// Two replicas' worth of load, and `peak` for half a minute from each of `starts`. Gives the sizes.
fn peaking(peak: f64, seconds: u32, starts: &[u32]) -> Vec<u32> {
    let mut rig = Rig::new(StrategyKind::for_objectives(), 3, 2.0);
    (rig.world.startup, rig.policy.objective.as_mut().unwrap().share) = (300.0, 0.99);
    let round = |now| {
        rig.world.load =
            if starts.iter().any(|start| (*start..start + 30).contains(&now)) { peak } else { 2.0 };
        rig.round().desired
    };
    (0..seconds).step_by(2).map(round).collect()
}

#[test]
fn what_one_short_burst_orders_is_cancelled_before_it_starts() {
    let run = peaking(12.0, 6000, &[3000]);
    assert!(run[1500..1650].iter().any(|size| *size > 6), "{:?}", sizes(run));
    assert!(run[1700..].iter().all(|size| *size <= 6) && run[2999] <= 4, "{:?}", sizes(run));
}

#[test]
fn a_burst_that_recurs_is_provided_for() {
    let run = peaking(6.0, 5400, &[900, 1800, 2700, 3600, 4500]);
    assert!(run[2240..].iter().all(|size| *size >= 6), "{:?}", sizes(run));
}

#[test]
fn a_stored_margin_outlives_the_cooldown_after_a_restart() {
    let mut rig = Rig::new(StrategyKind::for_objectives(), 8, 4.5);
    let mut stored = super::rig::experienced();
    stored.learnt["margin"] = 3.0.into();
    (rig.world.startup, rig.policy.objective.as_mut().unwrap().share) = (300.0, 0.99);
    rig.restart(&stored);
    assert_eq!((sizes(rig.run(1800)), rig.after(10_000)), (vec![8], 5));
}

/// Adds a signal of which every pod has `value` a second.
fn with(name: &str, value: f64, load: f64) -> SloSizing {
    let mut rig = ten_at(load);
    rig.policy.signals.push(Signal::new(name, 1e6));
    let add = |snapshot: &mut Snapshot| {
        snapshot.readings.truncate(6);
        snapshot.readings.push(Readings::Pods(vec![Ok(Sample::new(snapshot.now, value)); 10]));
    };
    watch(&mut rig, 400, |_| load, add)
}

#[test]
fn refused_requests_are_demand_and_misses_and_cached_tokens_are_free() {
    let refusing = with("requests_refused_total", 5.0, 10.0);
    assert_eq!(
        (refusing.forecast.unwrap().demand.round(), (refusing.within_objective.unwrap() * 100.0).round()),
        (20.0, 50.0)
    );
    assert_eq!(with("prompt_tokens_cached_total", 3000.0, 8.0).forecast.unwrap().demand.round(), 2.0);
}

#[test]
fn missing_data_never_shrinks_the_fleet() {
    for knows_costs in [true, false] {
        let rig = || if knows_costs { ten_at(0.1) } else { Rig { state: OnePool::default(), ..ten_at(0.1) } };
        let mut outage = rig();
        outage.run(100);
        outage.mute(0..10, 1e6);
        assert_eq!(sizes(outage.run(900)), [10]);
        let broken =
            |snapshot: &mut Snapshot| readings(snapshot, QUEUE).iter_mut().for_each(|one| set(one, f64::NAN));
        assert_eq!(watch(&mut rig(), 1000, |_| 0.1, broken).answer(), 10);
    }
    // Six silent pods count as full, and the four others have 0.4 between them.
    let mut rig = ten_at(1.0);
    rig.mute(0..6, 1e6);
    let slo = watch(&mut rig, 1000, |_| 1.0, |_| {});
    assert_eq!((slo.pods.silent, slo.answer()), (6, 7));
}

#[test]
fn engines_that_are_stuck_with_a_queue_are_not_taken_for_idle() {
    let stuck = |snapshot: &mut Snapshot| readings(snapshot, QUEUE).iter_mut().for_each(|one| set(one, 50.0));
    assert!(watch(&mut ten_at(0.0), 1000, |_| 0.0, stuck).answer() >= 10);
}

#[test]
fn an_engine_that_restarts_is_not_a_fall_in_demand() {
    let mut rig = ten_at(4.5);
    let mut last = 0;
    for turn in 0..100 {
        rig.world.restart(turn % 10, 0.0);
        last = watch(&mut rig, 8, |_| 4.5, |_| {}).answer();
    }
    assert_eq!(last, 5);
}

#[test]
fn a_fleet_that_never_had_a_request_shrinks_once_it_has_been_watched() {
    let mut rig = Rig { state: OnePool::default(), ..ten_at(0.0) };
    assert_eq!((rig.after(280), rig.after(600)), (10, 1));
}
