//! `inferscale pause`, `resume` and `pin`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use jiff::{Timestamp, Unit};

use super::options::{autoscaler_name, duration_within, kubernetes_name};
use super::output::{print, say};
use crate::api::pinned_replicas;
use crate::cluster::Connection;
use crate::core::{Hold, Pin};
use crate::inspect::hold;
use crate::text::clip;

const YEAR: Duration = Duration::from_secs(365 * 86_400);

#[derive(clap::Args)]
pub struct Args {
    /// The PodAutoscaler
    #[arg(value_parser = autoscaler_name)]
    name: String,
    /// The namespace [default: the kubeconfig's]
    #[arg(short, long, value_name = "NS", value_parser = kubernetes_name)]
    namespace: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct PinArgs {
    #[command(flatten)]
    args: Args,
    /// The size to hold
    #[arg(value_parser = pinned_replicas, help_heading = None)]
    replicas: u32,
    /// End the pin after this long, such as 2h [default: at `inferscale resume`]
    #[arg(long = "for", value_name = "DURATION", help_heading = None, value_parser = duration_within(Duration::from_secs(1), YEAR))]
    span: Option<Duration>,
}

pub async fn pin(PinArgs { args, replicas, span }: PinArgs) -> Result<ExitCode> {
    let until = span.map(|span| Timestamp::now().checked_add(span)?.round(Unit::Second)).transpose()?;
    run(args, Some(Hold::Pinned(Pin { replicas, until }))).await
}

pub async fn run(Args { name, namespace, connection }: Args, hold: Option<Hold>) -> Result<ExitCode> {
    let api = connection.connect().await?;
    let namespace = namespace.as_deref().unwrap_or(api.client.default_namespace());
    if let Some(caution) = hold::set(&api, namespace, &name, hold).await? {
        say(&format!("warning: {caution}"));
    }
    let done = match hold {
        None => "resumed".to_owned(),
        Some(Hold::Paused) => "paused".to_owned(),
        Some(Hold::Pinned(Pin { replicas, until: None })) => format!("pinned at {replicas}"),
        Some(Hold::Pinned(Pin { replicas, until: Some(until) })) => {
            format!("pinned at {replicas} until {until}")
        }
    };
    let obstacle = match hold {
        Some(Hold::Pinned(pin)) => hold::budget_obstacle(&api, namespace, &name, pin.replicas).await,
        _ => None,
    };
    let but = obstacle.map(|obstacle| format!(", but {}", clip(&obstacle, 400))).unwrap_or_default();
    print(&format!("{namespace}/{name} {done}{but}"))
}
