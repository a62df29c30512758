//! What a user may tune, already parsed, with each strategy's defaults.

use std::time::Duration;

use super::StrategyKind;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub strategy: StrategyKind,
    /// The span that readings are averaged over.
    pub window: Duration,
    pub panic_window: Duration,
    pub panic_threshold: f64,
    pub up: Direction,
    pub down: Direction,
    /// Whether a shrink that has to be undone makes later ones go in steps.
    pub steps_after_bounce: bool,
}

/// The brakes on one direction of change.
#[derive(Clone, Debug, PartialEq)]
pub struct Direction {
    pub tolerance: f64,
    pub cooldown: Duration,
    /// The factor by which the size may differ from the ready pods, for a strategy that limits so.
    pub ready_rate: f64,
    /// No policy means no limit.
    pub policies: Vec<RatePolicy>,
    pub select: Select,
}

/// How far the replicas may move from where they stood one `period` ago.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RatePolicy {
    pub change: Change,
    pub period: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Pods(u32),
    /// A share of the replicas: 1.0 doubles them going up, and removes them all going down.
    Share(f64),
}

/// Which policy counts where there are several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Select {
    Max,
    Min,
    Disabled,
}

impl Settings {
    pub fn defaults(strategy: StrategyKind) -> Self {
        let direction = |cooldown, ready_rate| Direction {
            tolerance: 0.1,
            cooldown: Duration::from_secs(cooldown),
            ready_rate,
            policies: Vec::new(),
            select: Select::Max,
        };
        let mut settings = Self {
            strategy,
            window: Duration::from_secs(180),
            panic_window: Duration::from_secs(60),
            panic_threshold: 2.0,
            up: direction(0, 1000.0),
            down: direction(300, 2.0),
            steps_after_bounce: !strategy.takes_objective(),
        };
        (strategy.defaults)(&mut settings);
        settings
    }

    /// Lets the fleet grow `rate`-fold at a time, in the strategy's own terms.
    pub fn set_up_rate(&mut self, rate: f64) {
        self.up.set_rate(self.strategy, rate, rate - 1.0);
    }

    /// Lets the fleet shrink `rate`-fold at a time, in the strategy's own terms.
    pub fn set_down_rate(&mut self, rate: f64) {
        self.down.set_rate(self.strategy, rate, 1.0 - 1.0 / rate);
    }

    /// The mean fleet totals past which `replicas` are too many, and too few.
    pub fn thresholds(&self, target: f64, replicas: u32) -> (f64, f64) {
        let capacity = target * f64::from(replicas);
        (
            (capacity * (1.0 - self.down.tolerance)).min(capacity - target).max(0.0),
            capacity * (1.0 + self.up.tolerance),
        )
    }

    /// Whether `ratio`, the load over what the fleet should carry, is too near 1 to act on.
    pub(super) fn tolerates(&self, ratio: f64) -> bool {
        (1.0 - self.down.tolerance - super::EPSILON..=1.0 + self.up.tolerance + super::EPSILON)
            .contains(&ratio)
    }
}

impl Direction {
    fn set_rate(&mut self, strategy: StrategyKind, rate: f64, share: f64) {
        match strategy.rate_period {
            Some(period) => self.policies = vec![RatePolicy { change: Change::Share(share), period }],
            None => self.ready_rate = rate,
        }
    }
}
