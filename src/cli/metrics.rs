//! `inferscale metrics`

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::access::Access;
use super::output::{Format, columns, print, print_json};
use crate::files;
use crate::metrics::{Kind, Page, Wanted};
use crate::profile::{Entry, Inventory, Locator, Servers};
use crate::text::{clip, count, number};

/// List what an engine's page offers: raw name, logical name, kind and value
///
/// Either name can be a targetMetric; the logical one needs the pod's engine label. Of a workload,
/// the first ready pod that answers is read.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  inferscale metrics http://localhost:8000/metrics
  inferscale metrics deploy/chat -n prod
  inferscale metrics saved-page.txt -o json")]
pub struct Args {
    /// A URL, a file (- for standard input), deploy/NAME, sts/NAME or pod/NAME
    target: String,
    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    access: Access,
}

#[derive(Serialize)]
struct Listing {
    source: String,
    #[serde(flatten)]
    inventory: Inventory,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let (table, _) = args.access.names.load()?;
    let (source, page) = read(&args).await?;
    let inventory = Inventory::of(&table, &page);
    ensure!(
        !inventory.metrics.is_empty(),
        "{source} holds no metrics in Prometheus's text format; most engines serve them at /metrics"
    );
    if args.output == Format::Json {
        return print_json(&Listing { source, inventory });
    }
    let engine = inventory.engine.as_deref().unwrap_or("no engine in the name table");
    let heading = ["RAW NAME", "LOGICAL NAME", "KIND", "VALUE"].map(String::from).into();
    let rows = columns("", std::iter::once(heading).chain(inventory.metrics.iter().map(row)));
    print(&format!("{source}: {engine}, {}\n\n{rows}", count(inventory.metrics.len() as u64, "metric")))
}

async fn read(args: &Args) -> Result<(String, Page)> {
    let (path, wanted) = (Path::new(&args.target), Wanted::everything());
    let is_file = args.target == "-" || (path.exists() && !path.is_dir());
    if is_file {
        let name = if args.target == "-" { "standard input" } else { &args.target };
        let page = Page::parse(files::read_text(path)?.as_bytes(), &wanted);
        return Ok((name.to_owned(), page.with_context(|| format!("cannot read {name}"))?));
    }
    let target = Locator::parse(&args.target)?.with_context(|| {
        format!("`{}` is not a file, a URL, deploy/NAME, sts/NAME or pod/NAME", clip(&args.target, 200))
    })?;
    Servers::find(target, &args.access.scrape_options()).await?.any_page(&wanted).await
}

fn row(entry: &Entry) -> Vec<String> {
    let labels: Vec<_> = entry.match_labels.iter().map(|(name, value)| format!("{name}={value:?}")).collect();
    let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
    let kind = match entry.kind {
        Kind::Gauge => "gauge",
        Kind::Counter => "counter",
        Kind::Histogram => "histogram",
    };
    let value = match (entry.value, entry.observations) {
        (Some(mean), Some(observations)) => format!("mean {} of {}", number(mean), number(observations)),
        (Some(value), None) => number(value),
        (None, _) => format!("- ({})", entry.problem.as_deref().unwrap_or("nothing observed yet")),
    };
    let logical = entry.logical_name.as_deref().unwrap_or("-");
    vec![clip(&entry.name, 200) + &labels, logical.into(), kind.into(), value]
}
