//! HPA: Kubernetes' replica calculation, over a window of fleet totals.
//!
//! Kubernetes fills in a pod without a value as 0 when the others are above target, and as the
//! target when they are below. A window cannot know which of the two a later round will need, so it
//! keeps both totals: the fleet grows only if the low one says so, and shrinks only if the high one
//! does. On a steady load that is Kubernetes' answer.

use std::time::Duration;

use super::{Recipe, Round, Strategy};
use crate::core::window::{Total, Window};
use crate::core::{Basis, Change, PodCounts, RatePolicy, Reason, SignalLoad, TargetSizing};

/// Kubernetes' sync period, which its default policies count in.
const PERIOD: Duration = Duration::from_secs(15);

pub const RECIPE: Recipe = Recipe {
    name: "HPA",
    start: |_| Box::new(Hpa::default()),
    defaults: |settings| {
        let policy = |change| RatePolicy { change, period: PERIOD };
        settings.window = PERIOD;
        settings.up.policies = vec![policy(Change::Pods(4)), policy(Change::Share(1.0))];
        settings.down.policies = vec![policy(Change::Share(1.0))];
    },
    rate_period: Some(PERIOD),
    needs: &[],
    has_panic_window: false,
    reads_resources_as_kubernetes: true,
};

#[derive(Default)]
struct Hpa(Vec<Window>);

impl Strategy for Hpa {
    fn size(&mut self, round: &Round) -> Basis {
        round.each_signal(&mut self.0, |totals, load, measured| size(totals, round, load, measured))
    }
}

fn size(totals: &mut Window, round: &Round, load: &SignalLoad, measured: f64) -> TargetSizing {
    let (settings, now, replicas) = (&round.policy.settings, round.snapshot.now, round.replicas);
    let counts = load.counts.unwrap_or(PodCounts { answered: replicas, ..PodCounts::default() });
    let filled = counts.keeping(measured, load.target) + load.padding;
    totals.record(now, Total { low: measured, high: filled }, settings.window);
    let Total { low, high } = totals.mean(settings.window);
    let ratio = |total: f64, pods: u32| total / (load.target * f64::from(pods));

    let rising = ratio(low, counts.answered) > 1.0;
    let (total, mean, counted) = if rising {
        (measured, low, counts.serving() + counts.starting)
    } else {
        (filled, high, counts.serving())
    };
    let mut working = TargetSizing::new(total, mean, settings.window, load.target);
    let mut trail = working.trail();
    let ratio = ratio(mean, counted);
    trail.tolerate(settings, ratio, replicas);
    let crossed = (ratio > 1.0) != rising;
    // Kubernetes checks the direction only after filling in. Checking always keeps surge pods
    // from raising an underloaded fleet, and pods that were never created from cutting a busy one.
    let against = if rising { trail.replicas < replicas } else { trail.replicas > replicas };
    if crossed || against {
        let without_value = counted - counts.answered;
        let reason =
            if without_value == 0 { Reason::AlreadyOrdered } else { Reason::PodsWithoutValue(without_value) };
        trail.apply(replicas, reason);
    }
    working
}
