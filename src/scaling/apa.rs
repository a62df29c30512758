//! APA: the right size for the mean load, left alone inside the tolerances.

use std::time::Duration;

use super::window::Window;
use super::{Fleet, Settings, Signal, Working};

#[derive(Clone, Debug, Default)]
pub struct Apa {
    totals: Window,
}

impl Apa {
    pub fn advise(
        &mut self,
        settings: &Settings,
        now: Duration,
        fleet: Fleet,
        signal: &Signal,
        measured: f64,
    ) -> Working {
        let total = signal.filled(measured, fleet.replicas);
        self.totals.record(now, total, settings.window);
        let mean = self.totals.mean(settings.window);
        let mut working = Working::new(measured, total, mean, settings.window, signal.target);
        // Against the replicas ordered, not the ready ones: a starting pod already counts.
        working.trail().tolerate(
            settings,
            mean / (signal.target * f64::from(fleet.replicas)),
            fleet.replicas,
        );
        working
    }
}
