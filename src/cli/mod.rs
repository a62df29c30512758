//! The command line: one file a subcommand.

mod access;
mod activator;
mod check;
mod compare;
mod convert;
mod explain;
mod fleet;
mod hold;
mod init;
mod live;
mod load;
mod metrics;
mod options;
mod output;
mod profile;
mod report;
mod run;
mod scenario;
mod simulate;
mod status;
mod tune;
mod variants;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// A Kubernetes autoscaler for LLM inference servers.
#[derive(Parser)]
#[command(name = "inferscale", version, max_term_width = 110)]
#[command(
    after_help = "Linked or copied to kubectl-inferscale on your PATH, it also runs as `kubectl inferscale`."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Activator(activator::Args),
    Init(init::Args),
    Status(status::Args),
    Report(report::Args),
    Explain(explain::Args),
    /// Keep an autoscaler reading and reporting, and let it move nothing
    #[command(after_help = "Example:\n  inferscale pause chat -n prod")]
    Pause(hold::Args),
    /// End a pause or a pin
    #[command(after_help = "Example:\n  inferscale resume chat -n prod")]
    Resume(hold::Args),
    /// Hold a workload at one size, over its bounds and schedules
    #[command(after_help = "Example:\n  inferscale pin chat 12 --for 2h")]
    Pin(hold::PinArgs),
    Check(check::Args),
    Convert(convert::Args),
    Metrics(metrics::Args),
    Profile(profile::Args),
    Compare(compare::Args),
    Simulate(simulate::Args),
    Tune(tune::Args),
    /// Print the PodAutoscaler CRD, or the GPUBudget one
    #[command(after_help = "Example:\n  inferscale crd | kubectl apply --server-side -f -")]
    Crd {
        /// Print the GPUBudget CRD
        #[arg(long)]
        gpu_budget: bool,
    },
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(inferscale completions bash)")]
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
}

pub fn main() -> ExitCode {
    let program = std::env::args_os().next().map(std::path::PathBuf::from).unwrap_or_default();
    let as_plugin = program.file_name().is_some_and(|name| name == "kubectl-inferscale");
    let matches =
        Cli::command().bin_name(if as_plugin { "kubectl inferscale" } else { "inferscale" }).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    // Fails only if one is installed already.
    #[allow(deprecated, reason = "kube is built on ring, and one provider in the binary is enough")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    match dispatch(cli.command) {
        Ok(code) => code,
        // `inferscale ... | head`
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|io| io.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            output::say(&format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn dispatch(command: Command) -> Result<ExitCode> {
    match command {
        Command::Run(args) => block_on(run::run(args)),
        Command::Explain(args) => block_on(explain::run(args)),
        Command::Activator(args) => activator::run(args),
        Command::Init(args) => block_on(init::run(args)),
        Command::Report(args) => block_on(report::run(args)),
        Command::Status(args) => block_on(status::run(args)),
        Command::Pause(args) => block_on(hold::run(args, Some(crate::core::Hold::Paused))),
        Command::Resume(args) => block_on(hold::run(args, None)),
        Command::Pin(args) => block_on(hold::pin(args)),
        Command::Check(args) => block_on(check::run(args)),
        Command::Convert(args) => convert::run(args),
        Command::Metrics(args) => block_on(metrics::run(args)),
        Command::Profile(args) => block_on(profile::run(args)),
        Command::Compare(args) => compare::run(args),
        Command::Simulate(args) => simulate::run(args),
        Command::Tune(args) => tune::run(args),
        Command::Crd { gpu_budget: true } => output::print(&crate::api::budget_crd_yaml()?),
        Command::Crd { gpu_budget: false } => output::print(&crate::api::crd_yaml()?),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "inferscale", &mut script);
            output::print(&String::from_utf8_lossy(&script))
        }
    }
}

fn block_on<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    // One thread a core would be hundreds on a GPU node, each with its own allocator arena.
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(4);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let outcome = runtime.block_on(command);
    // A name look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_an_example_and_every_flag_of_run_a_variable() {
        Cli::command().debug_assert();
        for command in Cli::command().get_subcommands() {
            let example = format!("inferscale {}", command.get_name());
            assert!(
                command.get_after_help().is_some_and(|help| help.to_string().contains(&example)),
                "{example}"
            );
        }
        for flag in Cli::command().find_subcommand("run").unwrap().get_arguments() {
            let variable =
                format!("INFERSCALE_{}", flag.get_long().unwrap().replace('-', "_").to_uppercase());
            assert_eq!(flag.get_env().and_then(|name| name.to_str()), Some(variable.as_str()));
        }
    }
}
