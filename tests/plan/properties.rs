use proptest::prelude::*;
use serde_json::json;

use super::rig::{experienced, readings};
use super::{Checkpoint, Decision, Gap, OnePool, Rig, Sample, StrategyKind, sizes};

fn any_figure() -> impl Strategy<Value = f64> {
    prop_oneof![4 => 0.0..500.0, 1 => Just(0.0), 1 => 0.0..1e24, 1 => any::<f64>(), 1 => Just(f64::NAN), 1 => Just(f64::INFINITY)]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_readings_and_any_checkpoint_stay_in_bounds_and_give_a_record_that_ends_at_the_answer(
        strategy in 0..StrategyKind::ALL.len(), start in 1..12u32, min in 0..5u32, room in 1..20u32, total in any::<bool>(),
        figures in prop::collection::vec(any_figure(), 31),
    ) {
        let mut rig = Rig::quick(StrategyKind::ALL[strategy], start, 1.0);
        rig.total = total && rig.policy.objective.is_none();
        (rig.policy.limits.min, rig.policy.limits.max) = (min, min + room);
        let mut learnt = experienced().learnt;
        for (pointer, figure) in ["/costs/secondsPerPromptToken", "/headroom", "/observedSeconds"].iter().zip(&figures) {
            *learnt.pointer_mut(pointer).unwrap() = json!(figure);
        }
        learnt["highestWork"] = json!([[[figures[3], 9999]], [[figures[4], 5]]]);
        learnt["requests"] = json!(figures[5]);
        rig.state = OnePool::resume(Checkpoint { learnt, ..Checkpoint::default() });
        for round in 0..60 {
            let proposal = rig.round_with(|snapshot| {
                for signal in 0..snapshot.readings.len() {
                    let now = snapshot.now;
                    for (pod, reading) in readings(snapshot, signal).iter_mut().enumerate() {
                        let figure = figures[(round / 7 + signal * 5 + pod) % figures.len()];
                        *reading = if (round + pod) % 11 == 0 { Err(Gap::Unknown) } else { Ok(Sample::new(now, figure)) };
                    }
                }
            });
            let decision = Decision::of(&proposal, &rig.policy).unwrap();
            prop_assert!((min..=min + room).contains(&decision.desired));
            let wanted = decision.leading().map(|(_, working)| working.wanted).or(decision.plan.as_ref().map(|plan| plan.wanted));
            prop_assert_eq!(decision.last_step().map(|step| step.replicas).or(wanted).unwrap_or(decision.current), decision.desired);
            let stored = json!([decision, rig.state.checkpoint()]).to_string();
            prop_assert!(!stored.contains("null"), "{stored}");
        }
    }

    #[test]
    fn a_constant_load_moves_the_fleet_one_way(strategy in 0..3usize, start in 1..40u32, load in 0.0..40.0) {
        let mut rig = Rig::new(StrategyKind::for_targets().nth(strategy).unwrap(), start, load);
        let run = sizes([vec![start], rig.run(700)].concat());
        prop_assert!(run.is_sorted() || run.iter().rev().is_sorted(), "{run:?}");
    }
}
