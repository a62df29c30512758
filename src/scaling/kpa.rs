//! KPA: Knative's algorithm. A long window sets the size; a short one catches bursts, and while it
//! does ("panic") the fleet never shrinks.

use std::time::Duration;

use super::window::Window;
use super::{Fleet, Rule, Settings, Signal, Working, ceil, floor};
use crate::text::{count, number};

#[derive(Clone, Debug, Default)]
pub struct Kpa {
    totals: Window,
    panic: Option<Panic>,
    started: bool,
}

#[derive(Clone, Copy, Debug)]
struct Panic {
    /// When the short window last passed the threshold.
    clock: Duration,
    /// The highest answer of this panic.
    held: u32,
}

impl Kpa {
    pub fn record(&mut self, settings: &Settings, now: Duration, total: f64) {
        self.totals.record(now, total, settings.window.max(settings.panic_window));
    }

    /// The means of the stable and the panic window, to six decimals as Knative has them.
    pub fn means(&self, settings: &Settings) -> [f64; 2] {
        [settings.window, settings.panic_window].map(|span| (self.totals.mean(span) * 1e6).round() / 1e6)
    }

    pub fn panicking(&self) -> bool {
        self.panic.is_some()
    }

    /// Knative's answer for the recorded totals, of which `total` is the newest.
    pub fn answer(
        &mut self,
        settings: &Settings,
        now: Duration,
        ready: u32,
        target: f64,
        total: f64,
    ) -> Working {
        let ready = ready.max(1);
        if !std::mem::replace(&mut self.started, true) && ready > 1 {
            self.panic = Some(Panic { clock: now, held: ready });
        }
        let [stable, burst] = self.means(settings);
        if f64::from(ceil(burst / target)) >= settings.panic_threshold * f64::from(ready) {
            self.panic = Some(Panic { clock: now, held: self.panic.map_or(0, |panic| panic.held) });
        } else if self.panic.is_some_and(|panic| panic.clock + settings.window < now) {
            self.panic = None;
        }

        let (mean, window) = if self.panicking() && ceil(burst / target) > ceil(stable / target) {
            (burst, settings.panic_window)
        } else {
            (stable, settings.window)
        };
        let mut working = Working::new(total, total, mean, window, target);
        let mut trail = working.trail();
        let (up, down) = (settings.up.ready_rate, settings.down.ready_rate);
        let limit =
            |name, rate| format!("max-scale-{name}-rate {} on {}", number(rate), count(ready, "ready pod"));
        trail.apply(trail.replicas.max(floor(f64::from(ready) / down)), Rule::ScaleDownRate, || {
            limit("down", down)
        });
        trail.apply(trail.replicas.min(ceil(f64::from(ready) * up)), Rule::ScaleUpRate, || limit("up", up));
        if let Some(panic) = &mut self.panic {
            panic.held = panic.held.max(trail.replicas);
            let left = (panic.clock + settings.window).saturating_sub(now);
            trail.apply_for(panic.held, Rule::Panic, Some(left), || "panic mode".into());
        }
        working
    }

    pub fn advise(
        &mut self,
        settings: &Settings,
        now: Duration,
        fleet: Fleet,
        signal: &Signal,
        measured: f64,
    ) -> Working {
        let total = signal.filled(measured, fleet.replicas);
        self.record(settings, now, total);
        // A rollout's surge pods are ready too; a panic that held them would keep them for good.
        let ready = fleet.ready.min(fleet.replicas);
        let mut working = Working { measured, ..self.answer(settings, now, ready, signal.target, total) };

        let ratio = working.mean / (signal.target * f64::from(fleet.replicas));
        let justified = working.wanted.min(fleet.replicas);
        let mut trail = working.trail();
        // The limit on growth counts ready pods. It must not cancel starting ones that the load needs.
        trail
            .apply(trail.replicas.max(justified), Rule::AlreadyOrdered, || "the pods already ordered".into());
        trail.tolerate(settings, ratio, fleet.replicas);
        working
    }
}
