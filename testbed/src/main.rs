//! The demo, and the stand-in engine for clusters with real nodes.

mod demo;

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};
use testbed::node::{PodId, run_engine};

#[derive(Parser)]
struct Cli {
    /// The inferscale binary [default: the one beside this program]
    #[arg(long, global = true)]
    binary: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Scale a Deployment up and down on a local cluster
    Demo {
        /// Leave the cluster up afterwards, until Ctrl-C
        #[arg(long)]
        keep: bool,
    },
    /// Be one pod's stand-in engine
    Engine {
        #[arg(long, env = "POD_NAMESPACE")]
        namespace: String,
        #[arg(long, env = "POD_APP")]
        app: String,
        #[arg(long, env = "POD_NAME")]
        name: String,
        #[arg(long, default_value = "0.0.0.0:8000")]
        listen: SocketAddr,
    },
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    let binary = || {
        let binary = cli.binary.clone().map_or_else(
            || std::env::current_exe().map(|own| own.with_file_name("inferscale")),
            std::path::absolute,
        )?;
        ensure!(binary.exists(), "{} is not built", binary.display());
        Ok(binary)
    };
    match &cli.command {
        Command::Demo { keep } => demo::run(&binary()?, *keep),
        Command::Engine { namespace, app, name, listen } => {
            let pod = PodId { namespace: namespace.clone(), app: app.clone(), name: name.clone() };
            testbed::runtime()
                .block_on(async { run_engine(kube::Client::try_default().await?, pod, *listen).await })
        }
    }
}
