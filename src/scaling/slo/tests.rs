//! The strategy on made-up pages. `simulator::tests::slo` closes the loop with the engine model.

use proptest::prelude::*;

use super::*;
use crate::test_support::seeded;

const OBJECTIVE: Objective = Objective { time_to_first_token: Duration::from_secs(2), share: 0.95 };

/// A prompt token takes a millisecond, a generated one nothing: 1000 tokens a second fill a pod.
const LEARNT: Learnt = Learnt {
    costs: Some(Costs { seconds_per_prompt_token: 1e-3, seconds_per_generated_token: 0.0 }),
    startup_seconds: Some(60.0),
    margin: 0.0,
    peaks: None,
    utilization: 1.0,
    observed_seconds: 1e6,
};

/// A pod that has read `rate` prompt tokens a second, in prompts of 100, for `seconds`.
fn steady(pod: u64, rate: f64, seconds: f64) -> EngineSample {
    EngineSample {
        pod,
        // Never seen running, so that the costs stay as they were given.
        running: 0.0,
        waiting: 0.0,
        cache_usage: 0.0,
        prompt_tokens: rate * seconds,
        generated_tokens: 0.0,
        first_tokens: FirstTokens { count: rate * seconds / 100.0, ..FirstTokens::default() },
    }
}

/// The last plan of `seconds` in which ten replicas are ready and `samples` gives their pages.
fn run(slo: Slo, seconds: u64, samples: impl Fn(f64) -> Vec<EngineSample>) -> Plan {
    pursue(&OBJECTIVE, slo, seconds, samples)
}

fn pursue(
    objective: &Objective,
    mut slo: Slo,
    seconds: u64,
    samples: impl Fn(f64) -> Vec<EngineSample>,
) -> Plan {
    let plan = |now| {
        let seen =
            Observation { objective, samples: &samples(now as f64), pods: 10, replicas: 10, startup: None };
        slo.plan(Duration::from_secs(now), 10, &seen)
    };
    (0..=seconds).step_by(2).map(plan).fold(None, |_, plan| Some(plan)).unwrap()
}

fn all_at(rate: f64) -> impl Fn(f64) -> Vec<EngineSample> {
    move |now| (0..10).map(|pod| steady(pod, rate, now)).collect()
}

#[test]
fn a_plan_shows_its_arithmetic() {
    assert_eq!(
        run(Slo::resume(&LEARNT), 400, all_at(450.0)).to_string(),
        "10 of 10 pods: demand is 4.5 replicas (one serves 10 requests a second), 4.5 expected in 1m; \
         (4.5 + 0 for bursts) / 1 + 0 for queues = 4.5, so 5"
    );
}

#[test]
fn after_a_restart_it_grows_at_once_and_shrinks_only_after_watching() {
    let overloaded =
        |now| (0..10).map(|pod| EngineSample { waiting: 5.0 * now, ..steady(pod, 1000.0, now) }).collect();
    assert_eq!(run(Slo::resume(&LEARNT), 8, overloaded).answer(), 16);

    let plan = run(Slo::resume(&LEARNT), 200, all_at(100.0));
    assert_eq!((plan.wanted, plan.answer(), plan.steps.last().unwrap().seconds_left), (1, 10, Some(100)));
}

#[test]
fn a_rising_load_is_ordered_for_one_start_up_time_ahead() {
    // Demand is t / 200 replicas.
    let rising = |now: f64| (0..10).map(|pod| steady(pod, now / 4.0, now)).collect();
    let ahead = |startup| {
        let slo = Slo::resume(&Learnt { startup_seconds: Some(startup), ..LEARNT });
        run(slo, 2000, rising).sizing.unwrap().expected
    };
    assert!((9.8..10.5).contains(&ahead(30.0)), "{}", ahead(30.0));
    assert!((10.9..11.8).contains(&ahead(300.0)), "{}", ahead(300.0));
}

/// Two replicas' worth of load, and nine for a minute from each of `starts`.
fn peaking(starts: &[f64]) -> impl Fn(f64) -> Vec<EngineSample> {
    move |now| {
        let peak_seconds: f64 = starts.iter().map(|start| (now - start).clamp(0.0, 60.0)).sum();
        (0..10).map(|pod| steady(pod, 1.0, 200.0 * now + 700.0 * peak_seconds)).collect()
    }
}

const STRICT: Objective = Objective { share: 0.99, ..OBJECTIVE };

#[test]
fn a_peak_that_came_twice_is_provided_for_and_a_single_spike_is_forgotten() {
    let hours_later =
        |starts: &[f64]| pursue(&STRICT, Slo::resume(&LEARNT), 12_000, peaking(starts)).answer();
    assert_eq!(hours_later(&[1200.0, 4800.0]), 9);
    // Wherever it falls, also across the end of a period.
    for start in (4500..5100).step_by(50) {
        assert_eq!(hours_later(&[start.into()]), 3, "a spike at {start}");
    }
}

#[test]
fn recurring_peaks_are_remembered_for_three_hours_however_often_it_restarts() {
    let mut plan = pursue(&STRICT, Slo::resume(&LEARNT), 6000, peaking(&[1200.0, 4800.0]));
    let mut after_restart = || {
        plan = pursue(&STRICT, Slo::resume(&plan.learnt), 5000, peaking(&[]));
        plan.answer()
    };
    assert_eq!([(); 4].map(|()| after_restart()), [9, 9, 3, 3]);
}

#[test]
fn missing_data_never_shrinks_the_fleet() {
    for learnt in [LEARNT, Learnt { costs: None, ..LEARNT }] {
        let outage = |now| if now < 100.0 { all_at(10.0)(now) } else { Vec::new() };
        assert_eq!(run(Slo::resume(&learnt), 1000, outage).answer(), 10);
        let broken =
            |now| (0..10).map(|pod| EngineSample { waiting: f64::NAN, ..steady(pod, 10.0, now) }).collect();
        assert_eq!(run(Slo::resume(&learnt), 1000, broken).answer(), 10);
    }
    // Six silent pods count as full, and the four others have 0.4 between them.
    let plan = run(Slo::resume(&LEARNT), 1000, |now| all_at(100.0)(now)[..4].to_vec());
    assert_eq!((plan.pods.silent, plan.answer()), (6, 7));
}

#[test]
fn engines_that_are_stuck_with_a_queue_are_not_taken_for_idle() {
    let stuck = |_| (0..10).map(|pod| EngineSample { waiting: 50.0, ..steady(pod, 0.0, 0.0) }).collect();
    assert!(run(Slo::resume(&LEARNT), 1000, stuck).answer() >= 10);
}

#[test]
fn an_engine_that_restarts_is_not_a_fall_in_demand() {
    let restarting =
        |now: f64| (0..10).map(|pod| steady(pod, 450.0, (now + 10.0 * pod as f64) % 100.0)).collect();
    assert_eq!(run(Slo::resume(&LEARNT), 1000, restarting).answer(), 5);
}

#[test]
fn a_fleet_that_never_had_a_request_shrinks_once_it_has_been_watched() {
    assert_eq!([200, 400].map(|seconds| run(Slo::default(), seconds, all_at(0.0)).answer()), [10, 0]);
}

#[test]
fn lateness_inside_a_bucket_follows_an_exponential_tail() {
    let late = |limit, buckets: &[(f64, f64)]| {
        let objective = Objective { time_to_first_token: Duration::from_secs_f64(limit), share: 0.95 };
        FirstTokens::around(&objective, 1000.0, buckets.iter().copied()).map(|tokens| tokens.late().round())
    };
    let buckets = [(1.0, 900.0), (3.0, 999.0)];
    assert_eq!([1.0, 2.0, 3.0, 4.0].map(|limit| late(limit, &buckets)), [100.0, 10.0, 1.0, 1.0].map(Some));
    assert_eq!(late(2.0, &[]), None);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..seeded() })]

    #[test]
    fn any_pages_and_any_status_give_a_plan_that_a_status_can_hold(
        figures in prop::collection::vec(prop_oneof![Just(0.0), 0.0..50.0, 0.0..1e17, any::<f64>()], 31),
    ) {
        let costs = Some(Costs { seconds_per_prompt_token: figures[0], seconds_per_generated_token: figures[1] });
        let floor = recurring::Floor { share: figures[5], replicas: figures[6] };
        let peaks = Some(Peaks { floor, observed_seconds: figures[7] });
        let learnt = Learnt { costs, peaks, startup_seconds: Some(figures[2]), margin: figures[3], utilization: figures[4], ..LEARNT };
        let samples = |now: f64| {
            let figure = |index: u64| figures[(now as usize / 20 + index as usize) % figures.len()];
            let sample = |pod: u64| EngineSample {
                running: figure(pod),
                waiting: figure(pod + 1),
                cache_usage: figure(pod + 2),
                generated_tokens: figures[pod as usize] * now,
                ..steady(pod, figures[pod as usize + 5], now)
            };
            (0..10).map(sample).collect()
        };
        let json = serde_json::to_string(&run(Slo::resume(&learnt), 200, samples)).unwrap();
        prop_assert!(!json.contains("null"), "{json}");
    }
}
