//! The fluid model beside the replays that it stands in for.

use super::super::autoscaler::Autoscaler;
use super::super::baseline::Schedule;
use super::super::demand::Demand;
use super::super::design::Design;
use super::super::fluid::score_design;
use super::super::gauge::Metric;
use super::super::replay::replay;
use super::*;
use crate::core::StrategyKind;

#[test]
fn it_scores_fleets_and_thresholds_much_as_a_replay_does() {
    let (traffic, setup) =
        (Shape::Daily.generate(Lengths::default(), 40.0, 7200.0, 1).unwrap(), Setup::default());
    let fluid = Demand::of(&traffic, &setup).unwrap().fluid;
    let fixed = [5, 6, 8].map(|replicas| {
        [
            fluid.score_sizes(&setup, |_| replicas),
            replay(&traffic, &setup, &mut Schedule::fixed(replicas), &mut ()).unwrap(),
        ]
    });
    let sources = [
        (Metric::Running, 10.0),
        (Metric::Cache, 0.05),
        (Metric::PromptTokens, 5000.0),
        (Metric::PromptTokens, 9000.0),
    ];
    let scaled = sources.map(|(metric, target)| {
        let design = Design::new(StrategyKind::ALL[0], 1, 100).with_source(metric, target);
        [
            score_design(&fluid, &setup, &design, 4),
            replay(&traffic, &setup, &mut Autoscaler::new(&design, 4), &mut ()).unwrap(),
        ]
    });
    for [fluid, replayed] in fixed.into_iter().chain(scaled) {
        let (hours, late) =
            (fluid.replica_hours / replayed.replica_hours, fluid.attained - replayed.attained);
        assert!(
            (hours - 1.0).abs() < 0.1 && late.abs() < 0.01 + 0.2 * (1.0 - replayed.attained),
            "{fluid:?}, {replayed:?}"
        );
    }
    assert!(fixed[0][1].attained < 0.9 && fixed[2][1].attained > 0.99);
}
