//! KPA: Knative's algorithm. A long window sets the size; a short one catches bursts, and while it
//! does ("panic") the fleet never shrinks.

use std::time::Duration;

use super::{Recipe, Round, Strategy};
use crate::core::window::{Total, Window};
use crate::core::{Basis, Reason, Settings, SignalLoad, TargetSizing, Way, ceil, floor};

pub const RECIPE: Recipe = Recipe {
    name: "KPA",
    start: |_| Box::new(Kpa::default()),
    defaults: |settings| (settings.up.tolerance, settings.down.tolerance) = (0.0, 0.0),
    rate_period: None,
    needs: &[],
    has_panic_window: true,
    reads_resources_as_kubernetes: false,
};

#[derive(Default)]
struct Kpa(Vec<Knative>);

impl Strategy for Kpa {
    fn size(&mut self, round: &Round) -> Basis {
        round.each_signal(&mut self.0, |knative, load, measured| knative.size(round, load, measured))
    }
}

/// Knative's autoscaler, for one signal.
#[derive(Clone, Debug, Default)]
pub struct Knative {
    totals: Window,
    panic: Option<Panic>,
    started: bool,
    /// The newest total, and what the fleet was meant to carry then.
    newest: f64,
    capacity: f64,
}

#[derive(Clone, Copy, Debug)]
struct Panic {
    /// When the short window last passed the threshold.
    clock: Duration,
    /// The highest answer of this panic.
    held: u32,
}

impl Knative {
    pub fn record(&mut self, settings: &Settings, now: Duration, total: Total, capacity: f64) {
        (self.newest, self.capacity) = (total.high, capacity);
        self.totals.record(now, total, settings.window.max(settings.panic_window));
    }

    /// The means of the stable and the panic window, to six decimals as Knative has them.
    pub fn means(&self, settings: &Settings) -> [f64; 2] {
        [settings.window, settings.panic_window]
            .map(|span| (self.totals.mean(span).within(self.capacity) * 1e6).round() / 1e6)
    }

    pub fn panicking(&self) -> bool {
        self.panic.is_some()
    }

    /// Knative's answer for the recorded totals.
    pub fn answer(&mut self, settings: &Settings, now: Duration, ready: u32, target: f64) -> TargetSizing {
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
        let mut working = TargetSizing::new(self.newest, mean, window, target);
        let mut trail = working.trail();
        let (up, down) = (settings.up.ready_rate, settings.down.ready_rate);
        let limit = |way, rate| Reason::RateOnReady { way, rate, ready };
        trail.at_least(floor(f64::from(ready) / down), limit(Way::Down, down));
        trail.apply(trail.replicas.min(ceil(f64::from(ready) * up)), limit(Way::Up, up));
        if let Some(panic) = &mut self.panic {
            panic.held = panic.held.max(trail.replicas);
            let left = (panic.clock + settings.window).saturating_sub(now);
            trail.apply_for(panic.held, Reason::Panic, Some(left));
        }
        working
    }

    fn size(&mut self, round: &Round, load: &SignalLoad, measured: f64) -> TargetSizing {
        let (settings, now, replicas) = (&round.policy.settings, round.snapshot.now, round.replicas);
        self.record(settings, now, load.total(measured, replicas), load.capacity(replicas));
        // A rollout's surge pods serve too; a panic that held them would keep them for good.
        let mut working = self.answer(settings, now, load.serving.min(replicas), load.target);

        let ratio = working.mean / load.capacity(replicas);
        let justified = working.wanted.min(replicas);
        let mut trail = working.trail();
        // The limit on growth counts ready pods. It must not cancel starting ones that the load needs.
        trail.at_least(justified, Reason::AlreadyOrdered);
        trail.tolerate(settings, ratio, replicas);
        working
    }
}
