//! `inferscale status`

use std::process::ExitCode;

use anyhow::Result;
use jiff::Timestamp;

use super::options::Scope;
use super::output::{Format, columns, print, print_json};
use crate::api::budget::{MemberStatus, NODES_READABLE};
use crate::cluster::Connection;
use crate::inspect::list::place;
use crate::inspect::status::{BudgetLine, LastChange, Line, Overview, overview};
use crate::text::{clip, count, number};

/// Show a line for each autoscaler: replicas, GPUs, load, what holds it and its last change
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  inferscale status -A\n  inferscale status -n prod -o json")]
pub struct Args {
    #[command(flatten)]
    scope: Scope,
    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let api = args.connection.connect().await?;
    let scope = args.scope.namespace(api.client.default_namespace());
    let overview = overview(&api, scope).await?;
    match args.output {
        Format::Json => print_json(&overview),
        Format::Text if overview.items.is_empty() => {
            print(&format!("There is no PodAutoscaler in {}.", place(scope)))
        }
        Format::Text => print(&text(&overview, args.scope.all_namespaces)),
    }
}

fn text(Overview { items, totals, budgets }: &Overview, with_namespace: bool) -> String {
    let header = [
        "NAMESPACE",
        "NAME",
        "STRATEGY",
        "REPLICAS",
        "GPUS HELD/ORDERED",
        "LOAD/TARGET",
        "HELD BY",
        "LAST CHANGE",
    ];
    let row = |line: &Line| {
        let cells = [
            Some(line.namespace.clone()),
            Some(line.name.clone()),
            Some(line.strategy.clone()),
            line.replicas.map(|replicas| {
                let replicas = line.mix.as_ref().map_or(replicas.to_string(), |mix| mix.replicas());
                line.prefill_replicas.map_or(replicas.clone(), |more| format!("{replicas} + {more} prefill"))
            }),
            line.gpus.map(|gpus| format!("{}/{}", gpus.held, gpus.ordered)),
            line.load.clone(),
            line.held_by.clone(),
            line.last_change
                .as_ref()
                .map(|LastChange { time, from, to }| format!("{from} -> {to}, {} ago", age(*time))),
        ];
        cells.map(|cell| cell.map_or("-".to_owned(), |cell| clip(&cell, 253)))
    };
    let rows = [header.map(str::to_owned)].into_iter().chain(items.iter().map(row));
    format!(
        "{}\n{}, {} not ready; {}; {} held, {} ordered",
        columns("", rows.map(|row| row[usize::from(!with_namespace)..].to_vec())),
        count(totals.autoscalers, "autoscaler"),
        totals.not_ready,
        count(totals.replicas, "replica"),
        count(totals.gpus_held, "GPU"),
        totals.gpus_ordered,
    ) + &items.iter().filter_map(mix).collect::<String>()
        + &budgets.iter().map(budget).collect::<String>()
}

fn mix(Line { namespace, name, mix, .. }: &Line) -> Option<String> {
    let (mix, capacity) = (mix.as_ref()?, number(mix.as_ref()?.capacity));
    Some(format!(
        "\n\n{namespace}/{name}, sized for the capacity of {capacity} main replicas\n{}",
        columns("  ", mix.table()).trim_end()
    ))
}

fn budget(BudgetLine { name, gpus, status }: &BudgetLine) -> String {
    let header = ["MEMBER", "PRIORITY", "ASKED", "GRANTED", "HELD", "COST/H"].map(str::to_owned).to_vec();
    let rows = status.members.iter().map(|MemberStatus { namespace, name, priority, share }| {
        let figures = [(*priority).into(), share.asked, share.granted, share.held]
            .map(|figure: i64| figure.to_string());
        [&[format!("{namespace}/{name}")], &figures[..], &[share.cost_per_hour.clone().unwrap_or("-".into())]]
            .concat()
    });
    let gpus = gpus.map_or("an unknown size".to_owned(), |gpus| gpus.to_string());
    let nodes = status
        .conditions
        .iter()
        .find(|one| one.type_ == NODES_READABLE)
        .map(|one| format!("  {}\n", one.message));
    let nodes = nodes.unwrap_or_default();
    format!(
        "\n\nGPUBudget {name}, of {gpus}: {}\n{nodes}{}",
        status.total,
        columns("  ", [header].into_iter().chain(rows)).trim_end()
    )
}

/// In one unit, as kubectl gives it.
fn age(time: Timestamp) -> String {
    let seconds = Timestamp::now().duration_since(time).as_secs().max(0);
    let (unit, name) = [(86_400, 'd'), (3600, 'h'), (60, 'm')]
        .into_iter()
        .find(|(unit, _)| seconds >= 2 * unit)
        .unwrap_or((1, 's'));
    format!("{}{name}", seconds / unit)
}
