//! SLO on made-up pages. `simulator::tests::slo` closes the loop with the engine model.

use serde_json::json;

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

/// It knows the prices, and has the first headroom.
fn ten_at(load: f64) -> Rig {
    let mut rig = Rig::new(StrategyKind::for_objectives(), 10, load);
    rig.restart(&knowing(json!({})));
    rig
}

fn knowing(more: serde_json::Value) -> Checkpoint {
    let costs = json!({"costs": super::rig::experienced().learnt["costs"]});
    Checkpoint { learnt: testbed::manifests::merged(costs, more), ..Checkpoint::default() }
}

#[test]
fn a_plan_shows_its_arithmetic() {
    let mut rig = ten_at(4.5);
    watch(&mut rig, 1000, |_| 4.5, |_| {});
    assert_eq!(
        rig.says(),
        "10 of 10 pods: work peaked at 4.5 replicas in the last 10m (now 4.5; one serves 5 requests a second); \
         4.5 x headroom 1.25 = 5.625, so 6"
    );
    watch(&mut rig, 700, |_| 2.0, |_| {});
    assert_eq!(
        rig.says(),
        "6 of 6 pods: work peaked at 2 replicas in the last 10m, and reached 4.5 in the last 2h (now 2; one serves 5 \
         requests a second); 2 + (headroom 1.25 - 1) x 4.5 = 3.125, so 4; held at 6 by the scale-down cooldown (3m20s left)"
    );
}

#[test]
fn after_a_restart_it_grows_at_once_and_shrinks_only_after_watching() {
    assert_eq!(watch(&mut ten_at(15.0), 8, |_| 15.0, |_| {}).answer(), 19);
    let mut rig = ten_at(0.7);
    assert_eq!((rig.after(280), rig.after(60)), (10, 1));
}

#[test]
fn a_peak_counts_whole_for_a_quarter_of_an_hour_and_in_the_spare_replicas_for_two_hours() {
    let mut rig = ten_at(7.8);
    rig.run(600);
    rig.world.load = 2.3;
    assert_eq!([880, 60, 6400, 300].map(|seconds| rig.after(seconds)), [10, 5, 5, 3]);
}

#[test]
fn a_model_that_has_gone_quiet_is_at_one_replica_after_a_quarter_of_an_hour() {
    let mut rig = ten_at(7.8);
    rig.run(3600);
    rig.world.load = 0.01;
    assert_eq!(rig.after(940), 1);
}

#[test]
fn restarts_neither_forget_a_peak_nor_keep_it_for_longer() {
    let run = |restarts: bool| {
        let mut rig = ten_at(7.8);
        rig.run(600);
        rig.world.load = 2.3;
        let each = |_| {
            if restarts {
                rig.restart(&rig.state.checkpoint());
            }
            rig.after(1000)
        };
        (0..9).map(each).collect::<Vec<_>>()
    };
    assert_eq!([run(false), run(true)], [[5, 5, 5, 5, 5, 5, 5, 3, 3]; 2]);
}

#[test]
fn a_checkpoint_of_the_last_release_gives_its_prices_and_one_that_cannot_be_gives_nothing_else() {
    for more in [
        json!({"margin": 3.0, "account": {"requests": 1e6, "late": 1e5, "seconds": 1e4}}),
        json!({"headroom": 1e9, "highestWork": [[[-1.0, 60]], [[1e300, 60]]]}),
    ] {
        let mut rig = ten_at(4.5);
        rig.restart(&knowing(more));
        let arithmetic = watch(&mut rig, 30, |_| 4.5, |_| {}).arithmetic.unwrap();
        assert_eq!((arithmetic.peak, arithmetic.earlier_peak, arithmetic.headroom), (4.5, 4.5, 1.25));
    }
}

#[test]
fn late_requests_on_a_fleet_that_is_kept_small_do_not_pile_up_as_headroom() {
    let mut rig = Rig::new(StrategyKind::for_objectives(), 4, 8.0);
    rig.policy.limits.max = 4;
    rig.run(86_400);
    let slo = rig.round().slo_sizing().cloned().unwrap();
    assert!(slo.within_objective < Some(0.01) && slo.headroom < 1.1, "{slo:?}");
}

#[test]
fn a_headroom_that_keeps_the_fleet_at_its_maximum_falls_while_nothing_is_late() {
    let mut rig = ten_at(2.9);
    rig.restart(&knowing(json!({"headroom": 1.25, "boost": 3.2})));
    rig.policy.limits.max = 8;
    assert_eq!((rig.after(600), rig.after(15_000)), (8, 4));
}

#[test]
fn a_peak_runs_out_while_the_controller_is_away() {
    let mut rig = ten_at(7.8);
    rig.run(600);
    (rig.world.now, rig.world.load) = (rig.world.now + 8000.0, 0.7);
    rig.restart(&rig.state.checkpoint());
    assert_eq!(rig.after(320), 1);
}

/// Fifteen requests a second, of which a pod serves eleven, one in each step. Its gauges show none.
#[test]
fn an_embedding_server_is_priced_by_its_steps_and_not_shrunk_while_it_learns() {
    for first in [1, 3, 8] {
        let mut rig =
            Rig { state: OnePool::default(), ..Rig::quick(StrategyKind::for_objectives(), first, 0.0) };
        rig.policy.signals.push(Signal::new("iteration_tokens_total", 200.0));
        let mut waiting = 0.0;
        let mut embed = |snapshot: &mut Snapshot| {
            let (now, ready) = (snapshot.now, snapshot.pods.iter().filter(|pod| pod.ready).count() as f64);
            let served = f64::min(waiting + 30.0, 22.0 * ready);
            waiting += 30.0 - served;
            let (rate, queue) = (served / 2.0 / ready, waiting / ready);
            let tail = Tail { mean_seconds: 1.0 / 11.0, bounds: [1.0, 2.5], ..Tail::default() };
            let of_pod = |value, pod: &Pod| {
                if pod.ready { Ok(Sample { tail, ..Sample::new(now, value) }) } else { Err(Gap::Refusing) }
            };
            let each = |value| Readings::Pods(snapshot.pods.iter().map(|pod| of_pod(value, pod)).collect());
            snapshot.readings = [0.0, queue, 1000.0 * rate, 0.0, rate, 0.0, rate].map(each).into();
        };
        let run: Vec<_> = (0..1800).map(|_| rig.round_with(&mut embed).desired).collect();
        assert!(run[..30].iter().all(|size| *size >= first), "from {first}, {:?}", &run[..30]);
        assert!(run[45..].iter().all(|size| (2..=3).contains(size)), "from {first}, {:?}", sizes(run));
    }
}

#[test]
fn the_times_of_prefill_and_decode_add_up() {
    for (seconds, decode_queue, within) in
        [([1.5, 1.5], 0.0, 0.0), ([1.5, 1.5], 1.0, 0.0), ([1.5, 0.2], 0.0, 1.0), ([0.2, 1.5], 0.0, 1.0)]
    {
        let (mut model, mut plans) = (ModelState::default(), Vec::new());
        let mut pools = [Phase::Prefill, Phase::Decode].map(|phase| {
            let mut rig = ten_at(1.0);
            rig.policy.objective = rig.policy.objective.map(|objective| objective.of(phase));
            (phase, rig)
        });
        for _ in 0..30 {
            let snapshots = [0, 1].map(|place| {
                pools[place].1.world.advance(2.0);
                let (mut snapshot, mean_seconds) = (pools[place].1.snapshot(), seconds[place]);
                let tail = Tail {
                    maybe_late: f64::from(mean_seconds > 1.0),
                    surely_late: 0.0,
                    bounds: [1.0, 2.5],
                    mean_seconds,
                };
                readings(&mut snapshot, 4).iter_mut().flatten().for_each(|sample| sample.tail = tail);
                readings(&mut snapshot, QUEUE)
                    .iter_mut()
                    .for_each(|one| set(one, decode_queue * place as f64));
                snapshot
            });
            let inputs = [0, 1].map(|place| {
                let (policy, snapshot) = (&pools[place].1.policy, &snapshots[place]);
                let seen = Observation::Read { policy, snapshot, gpus: PoolGpus::default() };
                PoolInput { name: [PREFILL_POOL, MAIN_POOL][place], phase: pools[place].0, seen }
            });
            plans = plan(&mut model, &inputs, snapshots[0].now, BudgetInput::NoBudget);
        }
        let in_time = |plan: &PoolPlan| plan.proposal.as_ref()?.slo_sizing()?.within_objective;
        assert_eq!(plans.iter().map(in_time).collect::<Vec<_>>(), [Some(within); 2], "{seconds:?}");
        let is_out_of_reach =
            plans[0].proposal.as_ref().unwrap().slo_sizing().unwrap().late_without_queueing.is_some();
        assert_eq!(is_out_of_reach, within == 0.0 && decode_queue == 0.0, "{seconds:?}");
    }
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
        (refusing.arithmetic.unwrap().work.round(), (refusing.within_objective.unwrap() * 100.0).round()),
        (20.0, 50.0)
    );
    assert_eq!(with("prompt_tokens_cached_total", 3000.0, 8.0).arithmetic.unwrap().work.round(), 2.0);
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
    assert_eq!(last, 6);
}

#[test]
fn a_fleet_that_never_had_a_request_shrinks_once_it_has_been_watched() {
    let mut rig = Rig { state: OnePool::default(), ..ten_at(0.0) };
    assert_eq!((rig.after(280), rig.after(600)), (10, 1));
}

#[test]
fn each_request_is_counted_once_with_the_late_ones_through_failed_scrapes() {
    let (mut rig, mut counted) = (ten_at(4.0), [0.0; 2]);
    let truth = |rig: &Rig| {
        rig.world.pods.iter().fold([0.0; 2], |sum, pod| [sum[0] + pod.page.requests, sum[1] + pod.page.late])
    };
    watch(&mut rig, 10, |_| 4.0, |_| {});
    let before = truth(&rig);
    for round in 0..600 {
        if round % 50 == 10 {
            rig.mute(0..3, 9.0);
        }
        let served = watch(&mut rig, 0, |_| 4.0, |_| {}).served.unwrap();
        rig.world.load = if (100..150).contains(&round) { 18.0 } else { 4.0 };
        rig.world.advance(2.0);
        counted = [counted[0] + served.requests, counted[1] + served.late.unwrap()];
    }
    let [requests, late] = [0, 1].map(|place| truth(&rig)[place] - before[place]);
    assert!(
        late > 1000.0
            && (counted[0] / requests - 1.0).abs() < 0.005
            && (counted[1] / late - 1.0).abs() < 0.02,
        "{counted:?} for {requests} and {late}"
    );
}

#[test]
fn a_shadow_keeps_its_headroom_beside_a_real_fleet_that_is_never_late() {
    let after_six_hours = |imagined| {
        watch(&mut ten_at(4.0), 6 * 3600, |_| 4.0, |snapshot| snapshot.workload.imagined = imagined).headroom
    };
    assert!(after_six_hours(Some(5)) == 1.25 && after_six_hours(None) < 1.23);
}
