use proptest::prelude::*;
use proptest::strategy::Strategy as Generator;

use super::{Bounds, Reading, Rig, STRATEGIES, Settings, pods, sizes, without_cooldown};

fn any_reading() -> impl Generator<Value = Reading> {
    let value =
        || prop_oneof![4 => 0.0..500.0, 1 => any::<f64>(), 1 => Just(f64::NAN), 1 => Just(f64::INFINITY)];
    prop_oneof![
        Just(Reading::Blind),
        value().prop_map(Reading::Total),
        (value(), 0..9u32, 0..9u32, 0..9u32).prop_map(|(sum, a, s, w)| pods(sum, a, s, w)),
    ]
}

proptest! {
    #![proptest_config(crate::test_support::seeded())]

    #[test]
    fn any_readings_stay_in_bounds_and_the_record_ends_at_the_answer(
        strategy in 0..3usize, start in 0..30u32, min in 0..5u32, room in 1..20u32,
        readings in prop::collection::vec(any_reading(), 1..60),
    ) {
        let mut rig = Rig::new(without_cooldown(STRATEGIES[strategy]), start, 10.0);
        rig.bounds = Bounds { min, max: min + room, ..rig.bounds };
        for reading in readings {
            let decision = rig.round(&[reading]);
            prop_assert!((min..=min + room).contains(&decision.desired));
            let unchanged = decision.leading().map_or(decision.current, |(_, working)| working.wanted);
            prop_assert_eq!(decision.last_step().map_or(unchanged, |step| step.replicas), decision.desired);
            let stored = serde_json::to_string(&decision).unwrap();
            prop_assert!(!stored.contains("null"), "{stored}");
        }
    }

    #[test]
    fn missing_data_never_shrinks_a_fleet_that_is_at_target(
        strategy in 0..3usize, size in 1..20u32, silent in prop::collection::vec(0..20u32, 1..200),
    ) {
        let mut rig = Rig::new(without_cooldown(STRATEGIES[strategy]), size, 10.0);
        for silent in silent {
            let answered = size.saturating_sub(silent);
            let reading = pods(10.0 * f64::from(answered), answered, size - answered, 0);
            prop_assert_eq!(rig.round(&[reading]).desired, size);
        }
    }

    #[test]
    fn a_constant_load_moves_the_fleet_one_way(strategy in 0..3usize, start in 1..40u32, total in 0.0..400.0) {
        let mut run = vec![start];
        run.extend(Rig::new(Settings::defaults(STRATEGIES[strategy]), start, 10.0).run(700, total, true));
        let run = sizes(run);
        prop_assert!(run.is_sorted() || run.iter().rev().is_sorted(), "{run:?}");
    }
}
