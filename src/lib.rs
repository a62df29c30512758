//! inferscale: a Kubernetes autoscaler for LLM inference servers.
//!
//! The product is the `inferscale` binary. This library exists so that it can be benchmarked and
//! fuzzed; only [`main`] is a stable interface.

mod activator;
mod api;
mod cli;
mod cluster;
mod controller;
mod core;
mod files;
#[doc(hidden)]
pub mod harness;
mod inspect;
mod metrics;
mod net;
mod page;
mod profile;
mod simulator;
mod sources;
#[cfg(test)]
mod test_support;
mod text;

/// Runs the command line on this process's arguments.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
