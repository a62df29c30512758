//! `inferscale convert`

use std::process::ExitCode;

use anyhow::{Result, bail};

/// Turn a KEDA ScaledObject or a HorizontalPodAutoscaler into a PodAutoscaler
#[derive(clap::Args)]
#[command(after_help = "Example:\n  inferscale convert -f scaledobject.yaml")]
pub struct Args {}

pub fn run(_: Args) -> Result<ExitCode> {
    bail!("convert is not built yet")
}
