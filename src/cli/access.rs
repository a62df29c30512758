//! The flags that `metrics` and `profile` share.

use std::path::PathBuf;

use super::options::{Names, kubernetes_name};
use crate::api::Port;
use crate::cluster::Connection;
use crate::profile::ScrapeOptions;

/// The flags of a command that reads an engine's page.
#[derive(Clone, Debug, clap::Args)]
pub struct Access {
    /// The namespace [default: the kubeconfig's]
    #[arg(short, long, value_name = "NS", value_parser = kubernetes_name)]
    namespace: Option<String>,
    /// The pods' port, by number or name [default: the one named metrics, else the only one]
    #[arg(long, value_parser = port)]
    port: Option<Port>,
    /// The pods' path
    #[arg(long, default_value = "/metrics")]
    path: String,
    /// Speak HTTPS to the pods
    #[arg(long)]
    https: bool,
    /// Connect to pods' own addresses, not through the API server's proxy
    #[arg(long, env = "INFERSCALE_DIRECT")]
    direct: bool,
    /// The engine's API key. The API server's proxy cannot carry one, so pods are then read directly
    #[arg(long, env = "INFERSCALE_API_KEY", value_name = "KEY", hide_env_values = true)]
    api_key: Option<String>,
    /// The certificate authority of the engine's HTTPS, as PEM
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    pub names: Names,
}

fn port(text: &str) -> Result<Port, String> {
    match text.parse::<std::num::NonZeroU16>() {
        Ok(number) => Ok(Port::Number(number.get())),
        Err(_) if text.contains(|c: char| c.is_ascii_lowercase()) => kubernetes_name(text).map(Port::Name),
        Err(_) => Err("write 1 to 65535, or a container port's name".into()),
    }
}

impl Access {
    pub fn scrape_options(&self) -> ScrapeOptions {
        let Self { namespace, port, path, https, direct, api_key, ca_file, connection, .. } = self.clone();
        ScrapeOptions { connection, namespace, port, path, https, direct, api_key, ca_file }
    }
}
