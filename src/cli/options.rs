//! Flags that several commands share.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use ipnet::IpNet;

use crate::metrics::Table;
use crate::sources::Guard;
use crate::text::{duration, parse_duration};

/// The namespaces that a command covers.
#[derive(Clone, Debug, clap::Args)]
pub struct Scope {
    /// The namespace [default: the kubeconfig's]
    #[arg(short, long, value_name = "NS", value_parser = kubernetes_name)]
    pub namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
}

impl Scope {
    /// Nothing for all of them.
    pub fn namespace<'a>(&'a self, default: &'a str) -> Option<&'a str> {
        (!self.all_namespaces).then(|| self.namespace.as_deref().unwrap_or(default))
    }
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Metric names")]
pub struct Names {
    /// YAML that adds to or overrides the built-in name table
    #[arg(long, env = "INFERSCALE_ENGINE_TABLE", value_name = "FILE")]
    engine_table: Option<PathBuf>,
    /// The engine of pods that have no engine label, such as vllm [default: none]
    #[arg(long, env = "INFERSCALE_DEFAULT_ENGINE", value_name = "NAME")]
    default_engine: Option<String>,
}

impl Names {
    /// The table, and the default engine by its name there.
    pub fn load(&self) -> Result<(Table, Option<String>)> {
        let table = Table::load(self.engine_table.as_deref())?;
        let known = |name: &str| {
            let engines = || table.engines().collect::<Vec<_>>().join(", ");
            table.engine(name).map(str::to_owned).with_context(|| {
                format!("--default-engine {name} is not in the name table, which has {}", engines())
            })
        };
        let default_engine =
            self.default_engine.as_deref().filter(|name| !name.is_empty()).map(known).transpose()?;
        Ok((table, default_engine))
    }
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Trust")]
pub struct Trust {
    /// Let an endpoint be a loopback, link-local or unspecified address in this range; repeatable
    #[arg(long, env = "INFERSCALE_ALLOW_ENDPOINT", value_name = "CIDR", value_delimiter = ',', value_parser = network)]
    allow_endpoint: Vec<IpNet>,
    /// Reach https endpoints through this HTTP proxy, but for those in NO_PROXY
    #[arg(long, env = "INFERSCALE_ENDPOINT_PROXY", value_name = "URL", hide_env_values = true, value_parser = proxy)]
    endpoint_proxy: Option<reqwest::Proxy>,
}

impl Trust {
    pub fn guard(&self) -> Guard {
        Guard::allowing(&self.allow_endpoint).through(self.endpoint_proxy.clone())
    }
}

fn proxy(text: &str) -> Result<reqwest::Proxy, String> {
    let proxy =
        reqwest::Proxy::https(text).map_err(|_| "write a URL, such as http://proxy.example.com:3128")?;
    Ok(proxy.no_proxy(reqwest::NoProxy::from_env()))
}

fn network(text: &str) -> Result<IpNet, String> {
    let text = text.trim();
    text.parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .map_err(|_| "write an address or a range, such as 127.0.0.0/8".into())
}

/// A parser of durations from `least` to `most`.
pub fn duration_within(least: Duration, most: Duration) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    move |text| {
        let span = parse_duration(text)?;
        (least..=most)
            .contains(&span)
            .then_some(span)
            .ok_or_else(|| format!("write {} to {}", duration(least), duration(most)))
    }
}

/// A parser of numbers in a range.
pub fn within(range: RangeInclusive<f64>) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let value = text.trim().parse().ok().filter(|value| range.contains(value));
        value.ok_or_else(|| format!("write a number from {} to {}", range.start(), range.end()))
    }
}

/// A parser of durations in a range, which gives seconds.
pub fn seconds(range: RangeInclusive<f64>) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let value = Some(parse_duration(text)?.as_secs_f64()).filter(|value| range.contains(value));
        value.ok_or_else(|| format!("write a duration from {}s to {}s", range.start(), range.end()))
    }
}

/// Names go into API paths.
pub fn kubernetes_name(text: &str) -> Result<String, String> {
    crate::api::object_name(text.trim()).map(|()| text.trim().to_owned())
}

/// A name, or `kind/name` as `kubectl get -o name` prints it.
pub fn autoscaler_name(text: &str) -> Result<String, String> {
    kubernetes_name(text.rsplit('/').next().unwrap_or(text))
}
