//! Finding the cluster as `kubectl` does.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use http::{Method, Uri, header};
use ipnet::IpNet;
use kube::Config;
use kube::config::{ExecAuthCluster, Kubeconfig};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::Api;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, else the pod's service account]
    #[arg(long, env = "INFERSCALE_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, env = "INFERSCALE_CONTEXT", value_name = "NAME")]
    pub context: Option<String>,
}

impl Connection {
    pub async fn connect(&self) -> Result<Api> {
        self.connect_counting(|_| {}).await
    }

    /// `count` hears of every request, watches included.
    pub async fn connect_counting(&self, count: impl Fn(&Method) + Send + Sync + 'static) -> Result<Api> {
        let mut config = self.config()?;
        // A write that is retried behind our back could land after the lease has gone.
        config.default_retry = false;
        let agent = concat!("inferscale/", env!("CARGO_PKG_VERSION"));
        config.headers.push((header::USER_AGENT, header::HeaderValue::from_static(agent)));
        Ok(Api::new(config.try_into().context("cannot use the kubeconfig")?, count))
    }

    fn config(&self) -> Result<Config> {
        let file = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => Kubeconfig::read(),
        };
        match file {
            Ok(file) => from_kubeconfig(file, self.context.clone()).context("cannot use the kubeconfig"),
            Err(error) => Config::incluster()
                .ok()
                .filter(|_| !self.is_named())
                .with_context(|| format!("no cluster found: {error}; set KUBECONFIG or pass --kubeconfig")),
        }
    }

    /// Whether the user named a cluster by flag.
    pub fn is_named(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }
}

/// `kube`'s own loader always reads `NO_PROXY`, and fails on the stray comma that `NO_PROXY=a,$NO_PROXY` leaves.
fn from_kubeconfig(file: Kubeconfig, context: Option<String>) -> Result<Config> {
    let name = context.or(file.current_context).context("it has no current context; pass --context")?;
    let context = file.contexts.into_iter().find_map(|one| one.context.filter(|_| one.name == name));
    let context = context.with_context(|| format!("it has no context `{name}`"))?;
    let cluster =
        file.clusters.into_iter().find_map(|one| one.cluster.filter(|_| one.name == context.cluster));
    let cluster = cluster.with_context(|| format!("it has no cluster `{}`", context.cluster))?;
    let user = file.auth_infos.into_iter().find(|one| Some(&one.name) == context.user.as_ref());
    // This reads the authority's file, if the cluster names one.
    let loaded = ExecAuthCluster::try_from(&cluster)?;
    let certificates =
        |pem| CertificateDer::pem_slice_iter(pem).map(|one| one.map(|one| one.to_vec())).collect();

    let server = cluster.server.context("its cluster has no server")?;
    let mut config = Config::new(server.parse().context("its cluster's server is not a URL")?);
    config.default_namespace = context.namespace.unwrap_or(config.default_namespace);
    config.root_cert = loaded.certificate_authority_data.as_deref().map(certificates).transpose()?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.disable_compression = cluster.disable_compression == Some(true);
    config.tls_server_name = cluster.tls_server_name;
    config.auth_info = user.and_then(|user| user.auth_info).unwrap_or_default();
    if let Some(exec) = config.auth_info.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some(loaded);
    }
    let proxy = cluster.proxy_url.filter(|url| !url.is_empty()).or_else(|| {
        variable("HTTPS_PROXY")
            .filter(|_| is_proxied(&config.cluster_url, &variable("NO_PROXY").unwrap_or_default()))
    });
    let with_scheme = |proxy: String| if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
    config.proxy_url =
        proxy.map(|proxy| with_scheme(proxy).parse()).transpose().context("its proxy is not a URL")?;
    Ok(config)
}

fn variable(name: &str) -> Option<String> {
    [name, &name.to_lowercase()].into_iter().flat_map(std::env::var).find(|value| !value.is_empty())
}

/// Whether `kubectl` would reach `server` through `HTTPS_PROXY`.
fn is_proxied(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().to_lowercase();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>().ok();
    let port = format!(":{}", server.port_u16().unwrap_or(443));
    let covers = |entry: &str| match address {
        _ if entry == "*" || entry == host => true,
        Some(address) => {
            entry.parse() == Ok(address) || entry.parse().is_ok_and(|range: IpNet| range.contains(&address))
        }
        None => !entry.is_empty() && host.ends_with(&format!(".{}", entry.trim_start_matches(['*', '.']))),
    };
    let is_exempt = |entry: &str| covers(entry) || entry.strip_suffix(&port).is_some_and(covers);
    let is_local = host == "localhost" || address.is_some_and(|address| address.is_loopback());
    server.scheme_str() == Some("https")
        && !is_local
        && !no_proxy.to_lowercase().split(',').map(str::trim).any(is_exempt)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_environments_proxy_is_for_https_to_other_machines_that_are_not_exempt() {
        for (server, no_proxy, expected) in [
            ("https://api.example", ",.api.example, ,ample,api.example:6443,", true),
            ("https://api.example", ",other,, Example:443,", false),
            ("https://api.example", "*.example", false),
            ("https://10.0.0.1", "0.1,10.1.0.0/16", true),
            ("https://10.0.0.1:6443", "10.0.0.1:6443", false),
            ("https://[fd00::1]", "fd00::/8", false),
            ("http://api.example", "", false),
            ("https://localhost:6443", "", false),
            ("https://127.0.0.1:6443", "", false),
            ("https://[::1]:6443", "", false),
        ] {
            assert_eq!(is_proxied(&server.parse().unwrap(), no_proxy), expected, "{server} {no_proxy}");
        }
    }
}
