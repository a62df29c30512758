//! APA: the right size for the mean load, left alone inside the tolerances.

use std::time::Duration;

use super::{Recipe, Round, Strategy};
use crate::core::window::Window;
use crate::core::{Basis, TargetSizing};

pub const RECIPE: Recipe = Recipe {
    name: "APA",
    start: |_| Box::new(Apa::default()),
    defaults: |settings| {
        settings.set_up_rate(2.0);
        settings.set_down_rate(2.0);
    },
    rate_period: Some(Duration::from_secs(10)),
    needs: &[],
    has_panic_window: false,
    reads_resources_as_kubernetes: false,
};

#[derive(Default)]
struct Apa(Vec<Window>);

impl Strategy for Apa {
    fn size(&mut self, round: &Round) -> Basis {
        let (settings, replicas) = (&round.policy.settings, round.replicas);
        round.each_signal(&mut self.0, |totals, load, measured| {
            let (total, capacity) = (load.total(measured, replicas), load.capacity(replicas));
            totals.record(round.snapshot.now, total, settings.window);
            let mean = totals.mean(settings.window).within(capacity);
            let mut working = TargetSizing::new(total.high, mean, settings.window, load.target);
            // Against the replicas ordered, not the ready ones: a starting pod already counts.
            working.trail().tolerate(settings, mean / capacity, replicas);
            working
        })
    }
}
