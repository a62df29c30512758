//! Two pools under one autoscaler, beside a fixed ratio and beside an autoscaler each.

use anyhow::{Result, bail};
use indicatif::ProgressBar;

use crate::simulator::curve::Curve;

/// The table, and whether every target was met.
pub fn run(_curves: &[(String, Curve)], _seed: u64, _progress: &ProgressBar) -> Result<(String, bool)> {
    bail!("not built yet")
}
