//! The round as a whole, in a closed loop with a made-up workload.

mod arithmetic;
mod budget;
mod budget_faults;
mod budget_injection;
mod controls;
mod faults;
mod injection;
mod knative;
mod objective;
mod properties;
mod rig;
mod sharing;
mod world;
mod zero;

use std::time::Duration;

use self::rig::{OnePool, Rig};
use super::*;

fn kind(name: &str) -> StrategyKind {
    StrategyKind::named(name).unwrap()
}

fn every_strategy() -> impl Iterator<Item = StrategyKind> {
    StrategyKind::ALL.iter().copied()
}

/// The sizes that a run went through.
fn sizes(mut run: Vec<u32>) -> Vec<u32> {
    run.dedup();
    run
}
