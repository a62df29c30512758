//! Starting, draining, billing and the baselines.

use super::super::baseline::{Schedule, cheapest_fixed, foresight};
use super::super::cluster::Cluster;
use super::super::demand::Demand;
use super::super::engine::Event;
use super::super::replay::{Observer, Scaler, replay, score_if_met};
use super::*;

/// The replicas to ask for at each time.
struct Script(fn(f64) -> u32);

impl Scaler for Script {
    fn initial(&self) -> u32 {
        self.0(-1.0)
    }

    fn decide(&mut self, now: f64, _: &Cluster) -> u32 {
        self.0(now)
    }
}

impl Observer for Vec<Event> {
    fn request(&mut self, event: &Event, _: bool) {
        self.push(*event);
    }
}

fn tiny(at: f64) -> Request {
    Request { at, prompt: 10, output: 1 }
}

#[test]
fn a_starting_pod_is_paid_for_and_serves_nothing() {
    let mut events = Vec::new();
    let mut script = Script(|now| if now < 100.0 { 0 } else { 2 });
    let score =
        replay(&Traffic::of([0.0, 1000.0].map(tiny)), &Setup::default(), &mut script, &mut events).unwrap();
    assert_near(score.replica_hours * 3600.0, 2.0 * 900.0, 1e-9);
    assert!(
        matches!(events[0], Event::Finished { ttft, .. } if (220.0..220.1).contains(&ttft)),
        "{events:?}"
    );
    assert_eq!((score.attained, score.scale_events), (0.5, 1));
}

#[test]
fn a_removed_pod_finishes_its_requests_and_is_paid_for_until_then() {
    let long = Request { at: 0.0, prompt: 10, output: 5000 };
    let mut events = Vec::new();
    let traffic = Traffic::of([long, tiny(1000.0)]);
    let score =
        replay(&traffic, &Setup::default(), &mut Script(|now| (now < 10.0).into()), &mut events).unwrap();
    let [Event::Finished { latency, .. }, Event::GaveUp { .. }] = events[..] else { panic!("{events:?}") };
    assert!(latency > 50.0);
    assert_near(score.replica_hours * 3600.0, latency, 1e-9);
}

#[test]
fn every_request_is_accounted_for_under_overload_and_churn() {
    let engine = Engine { timeout_seconds: 20.0, cache_tokens: 4000, ..Engine::default() };
    for balancer in [Balancer::LeastRequests, Balancer::RoundRobin, Balancer::Random] {
        let setup = Setup { engine, balancer, startup_seconds: 10.0, ..Setup::default() };
        let (traffic, mut events) = (chat(10.0, 300.0), Vec::new());
        replay(&traffic, &setup, &mut Script(|now| (now / 14.0) as u32 % 4), &mut events).unwrap();
        let count = |kind: fn(&Event) -> bool| events.iter().filter(|event| kind(event)).count();
        assert_eq!(events.len() as u64, traffic.len());
        assert!(count(|event| matches!(event, Event::GaveUp { waited: Some(_), .. })) > 0);
        assert!(count(|event| matches!(event, Event::GaveUp { waited: None, .. })) > 0);
    }
}

#[test]
fn a_replay_that_may_end_early_gives_the_verdict_of_a_whole_one() {
    // Each long prompt is late on any fleet. One in a hundred is exactly what 99% allows.
    for (late, met) in [(0, true), (3, true), (4, false), (200, false)] {
        let prompt = |index| if index < late { 50_000 } else { 10 };
        let request = |index| Request { prompt: prompt(index), ..tiny(10.0 * f64::from(index)) };
        let (traffic, setup) = (Traffic::of((0..300).map(request)), Setup::default());
        let whole = replay(&traffic, &setup, &mut Schedule::fixed(1), &mut ()).unwrap();
        let early = score_if_met(&traffic, &setup, &mut Schedule::fixed(1), &mut ()).unwrap();
        assert_eq!((setup.goal.met_by(&whole), early), (met, met.then_some(whole)), "{late} late");
    }
}

#[test]
fn the_fixed_fleet_is_the_smallest_that_meets_the_objective_and_foresight_is_cheaper() {
    let (traffic, setup) =
        (Shape::Step.generate(Lengths::default(), 30.0, 1200.0, 1).unwrap(), Setup::default());
    let demand = Demand::of(&traffic, &setup).unwrap();
    let fixed = cheapest_fixed(&traffic, &setup, &demand).unwrap().unwrap();
    let score = |mut schedule: Schedule| replay(&traffic, &setup, &mut schedule, &mut ()).unwrap();
    let steady = score(Schedule::fixed(fixed));
    assert!(setup.goal.met_by(&steady) && !setup.goal.met_by(&score(Schedule::fixed(fixed - 1))));

    let planned = foresight(&traffic, &setup, &demand, fixed).unwrap().unwrap();
    assert!(setup.goal.met_by(&planned));
    let floor = demand.mean_replicas * traffic.seconds() / 3600.0;
    assert!((floor..0.75 * steady.replica_hours).contains(&planned.replica_hours), "{planned:?}");
}
