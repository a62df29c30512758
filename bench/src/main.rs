//! `make bench`, `make soak` and `make quality`. docs/performance.md has the method and the figures.

mod activator;
mod allocate;
mod figures;
mod fleet;
mod noise;
mod parse;
mod quality;
mod reaction;
mod rig;
mod soak;
mod sockets;
mod status;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand, ValueEnum};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    Activator,
    Allocate,
    Parse,
    Reaction,
    Fleet,
    Sockets,
    Soak,
    Status,
}

#[derive(Subcommand)]
enum Command {
    Quality(quality::Args),
}

#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[arg(value_delimiter = ',', default_value = "activator,allocate,parse,sockets,reaction,fleet,status")]
    parts: Vec<Part>,
    /// The pods of the largest fleet
    #[arg(long, default_value_t = 10_000)]
    pods: usize,
    /// Also write the figures here
    #[arg(long)]
    json: Option<PathBuf>,
    #[arg(long, hide = true)]
    clients_of: Option<std::net::SocketAddr>,
}

fn main() -> Result<ExitCode> {
    let cli = Cli::parse();
    if let Some(Command::Quality(args)) = cli.command {
        return quality::run(args);
    }
    if let Some(address) = cli.clients_of {
        return sockets::clients(address, cli.pods).map(|()| ExitCode::SUCCESS);
    }
    let mut figures = figures::Figures::default();
    for part in cli.parts {
        match part {
            Part::Activator => activator::run(&mut figures)?,
            Part::Allocate => allocate::run(&mut figures),
            Part::Parse => parse::run(&mut figures)?,
            Part::Reaction => reaction::run(&mut figures)?,
            Part::Fleet => fleet::run(&mut figures, cli.pods)?,
            Part::Sockets => sockets::run(&mut figures, cli.pods)?,
            Part::Status => status::run(&mut figures)?,
            Part::Soak => soak::run(&mut figures)?,
        }
    }
    let json = serde_json::to_string(&figures)?;
    println!("\n{}\n\n{json}", figures.table());
    if let Some(file) = cli.json {
        std::fs::write(file, json)?;
    }
    Ok(ExitCode::from(u8::from(figures.any_missed())))
}
