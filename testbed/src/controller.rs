//! `inferscale run` as a child process.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::{Cluster, Process, free_port, http_get};

pub struct Controller {
    pub process: Process,
    /// Of its own HTTP server.
    pub address: String,
}

impl Controller {
    /// Returns once it is ready.
    pub fn start(cluster: &Cluster, binary: &Path, kubeconfig: &Path, arguments: &[&str]) -> Result<Self> {
        Self::start_with(cluster, Command::new(binary), kubeconfig, arguments)
    }

    /// `command` is the binary, or something that ends up running it.
    pub fn start_with(
        cluster: &Cluster,
        mut command: Command,
        kubeconfig: &Path,
        arguments: &[&str],
    ) -> Result<Self> {
        let address = format!("127.0.0.1:{}", free_port()?);
        command
            .args(["run", "--listen", &address])
            .args(arguments)
            .env("KUBECONFIG", kubeconfig)
            .current_dir(cluster.path(""));
        let mut process = Process::start(&mut command, &cluster.path(&format!("inferscale-{address}.log")))?;
        process.wait_until("the controller", || http_get(&format!("http://{address}/readyz")).is_ok())?;
        Ok(Self { process, address })
    }

    pub fn metrics(&self) -> Result<String> {
        http_get(&format!("http://{}/metrics", self.address))
    }

    pub fn metric(&self, prefix: &str) -> Result<Option<f64>> {
        Ok(series_sum(&self.metrics()?, prefix))
    }
}

/// The sum of a page's series that begin with `prefix`; nothing if there is none.
pub fn series_sum(page: &str, prefix: &str) -> Option<f64> {
    let lines = page.lines().filter(|line| line.starts_with(prefix));
    lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).reduce(|a, b| a + b)
}
