//! `inferscale activator`

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::options::duration_within;
use super::output::Format;
use super::run::{address, start_logging};
use crate::activator::{self, NoWake, Options, Origin, WakeRules};
use crate::api::parse_quantity;
use crate::cluster::Connection;

const DAY: Duration = Duration::from_secs(86_400);

/// Proxy a model's requests, and hold them while it starts from zero
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  inferscale activator --listen :8000 --metrics-listen :9090 --upstream http://chat.prod.svc:8000"
)]
pub struct Args {
    /// Where clients send their requests
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: SocketAddr,
    /// Serves /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR", value_parser = address)]
    metrics_listen: SocketAddr,
    /// The model's Service
    #[arg(long, value_name = "URL")]
    upstream: Origin,
    /// How long a request is held before it gets a 503
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration_within(Duration::from_millis(1), DAY))]
    hold_timeout: Duration,
    /// The most requests that are held; more get a 503
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    max_held: u32,
    /// The largest body of a request; larger ones get a 413
    #[arg(long, value_name = "BYTES", default_value = "32Mi", value_parser = bytes)]
    max_body: u64,
    /// Held requests to release a second
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=1000))]
    release_rate: u32,
    /// A path that never wakes the model. While that is down it gets a 503, or a 200 with BODY; repeatable
    #[arg(long, value_name = "PATH[=BODY]")]
    no_wake: Vec<NoWake>,
    /// Every request whose path begins with this wakes the model, even a HEAD or one for a file; repeatable
    #[arg(long, value_name = "PREFIX", value_parser = prefix)]
    wake: Vec<String>,
    /// How long it goes on taking connections after SIGTERM
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = duration_within(Duration::ZERO, DAY))]
    shutdown_delay: Duration,
    /// The format of the log
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: Format,
    #[command(flatten)]
    cluster: Connection,
}

fn prefix(text: &str) -> Result<String, &'static str> {
    text.starts_with('/').then(|| text.to_owned()).ok_or("write the start of a path, such as /api/")
}

fn bytes(text: &str) -> Result<u64, &'static str> {
    parse_quantity(text.trim())
        .filter(|bytes| *bytes >= 1.0)
        .map(|bytes| bytes as u64)
        .ok_or("write a size such as 32Mi")
}

pub fn run(args: Args) -> Result<ExitCode> {
    start_logging(args.log_format, "info")?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let options = Options {
        listen: args.listen,
        metrics_listen: args.metrics_listen,
        upstream: args.upstream,
        hold_timeout: args.hold_timeout,
        max_held: args.max_held,
        max_body_bytes: args.max_body,
        release_rate: args.release_rate,
        wake_rules: WakeRules { no_wake: args.no_wake, wake: args.wake },
        shutdown_delay: args.shutdown_delay,
    };
    let outcome = runtime.block_on(activator::run(options, args.cluster));
    // A name look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome.map(|()| ExitCode::SUCCESS)
}
