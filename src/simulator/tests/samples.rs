//! The manifests that we publish, with a start-up of five minutes.

use super::super::autoscaler::Autoscaler;
use super::super::curve::{Curve, Piece};
use super::super::manifest::Reader;
use super::super::replay::replay;
use super::super::{Lengths, in_parallel};
use super::*;

#[test]
fn the_samples_hold_steady_and_a_short_cooldown_on_a_queue_does_only_by_shrinking_in_steps() {
    let rates = [12.0, 14.0, 13.0, 18.0, 20.0, 17.0, 11.0, 12.0, 15.0, 14.0, 12.0, 13.0];
    let piece = |(turn, rate)| Piece {
        start: 600.0 * f64::from(turn),
        end: 600.0 * f64::from(turn + 1),
        rate,
        burstiness: 1.0,
    };
    let traffic = Curve((0..).zip(rates).map(piece).collect()).generate(1.0, Lengths::default(), 1).unwrap();
    let reader = Reader { table: crate::metrics::Table::load(None).unwrap() };
    let names =
        ["demo", "apa", "hpa", "kpa", "llamacpp", "orca", "sglang", "slo", "tgi", "trtllm", "vllm", "xllm"];
    let oscillates = |&(name, has_steps): &(&str, bool)| {
        let manifest =
            crate::api::manifest::load(&testbed::repository(&format!("config/samples/{name}.yaml")))?
                .autoscalers
                .remove(0);
        let mut design = reader.read(manifest)?.design;
        design.settings.steps_after_bounce &= has_steps;
        let mut autoscaler = Autoscaler::new(&design, 5);
        replay(&traffic, &Setup { startup_seconds: 300.0, ..Setup::default() }, &mut autoscaler, &mut ())?;
        anyhow::Ok(autoscaler.oscillation().is_some())
    };
    // The demo's is made to move within seconds.
    assert!(oscillates(&("demo", false)).unwrap());
    assert_eq!(in_parallel(&names.map(|name| (name, true)), oscillates).unwrap(), [false; 12]);
}
