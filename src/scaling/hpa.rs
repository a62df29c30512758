//! HPA: Kubernetes' replica calculation, over a window of fleet totals.
//!
//! Kubernetes fills in a pod without a value as 0 when the others are above target, and as the
//! target when they are below. A window cannot know which of the two a later round will need, so it
//! keeps both totals: the fleet grows only if the low one says so, and shrinks only if the high one
//! does. On a steady load that is Kubernetes' answer.

use std::time::Duration;

use super::window::Window;
use super::{Fleet, Rule, Settings, Signal, Working};
use crate::text::count;

#[derive(Clone, Debug, Default)]
pub struct Hpa {
    low: Window,
    high: Window,
}

impl Hpa {
    pub fn advise(
        &mut self,
        settings: &Settings,
        now: Duration,
        fleet: Fleet,
        signal: &Signal,
        measured: f64,
    ) -> Working {
        let (answered, missing, pending) = match signal.pods() {
            Some(pods) => (pods.answered, pods.silent + pods.warming + fleet.unready, fleet.pending),
            None => (fleet.replicas, 0, 0),
        };
        let filled = measured + f64::from(missing) * signal.target;
        self.low.record(now, measured, settings.window);
        self.high.record(now, filled, settings.window);
        let (low, high) = (self.low.mean(settings.window), self.high.mean(settings.window));
        let ratio = |total: f64, pods: u32| total / (signal.target * f64::from(pods));

        let rising = ratio(low, answered) > 1.0;
        let (total, mean, counted) = if rising {
            (measured, low, answered + missing + pending)
        } else {
            (filled, high, answered + missing)
        };
        let mut working = Working::new(measured, total, mean, settings.window, signal.target);
        let mut trail = working.trail();
        let ratio = ratio(mean, counted);
        trail.tolerate(settings, ratio, fleet.replicas);
        let crossed = (ratio > 1.0) != rising;
        // Kubernetes checks the direction only after filling in. Checking always keeps surge pods
        // from raising an underloaded fleet, and pods that were never created from cutting a busy one.
        let against = if rising { trail.replicas < fleet.replicas } else { trail.replicas > fleet.replicas };
        if crossed || against {
            match counted - answered {
                0 => trail.apply(fleet.replicas, Rule::AlreadyOrdered, || "the pods already ordered".into()),
                n => trail
                    .apply(fleet.replicas, Rule::PodsWithoutValue, || count(n, "pod") + " without a value"),
            }
        }
        working
    }
}
