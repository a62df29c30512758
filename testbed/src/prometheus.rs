//! A real Prometheus, scraping given addresses.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use crate::{Cluster, Process, free_port, http_get, tool};

pub struct Prometheus {
    pub process: Process,
    pub address: String,
}

impl Prometheus {
    pub fn start(cluster: &Cluster, targets: &[String], interval: Duration) -> Result<Self> {
        let address = format!("127.0.0.1:{}", free_port()?);
        let file = |ending: &str| cluster.path(&format!("prometheus-{address}.{ending}"));
        let job =
            json!({"job_name": "inferscale", "honor_labels": true, "static_configs": [{"targets": targets}]});
        let config = json!({"global": {"scrape_interval": format!("{}ms", interval.as_millis())}, "scrape_configs": [job]});
        std::fs::write(file("yaml"), config.to_string())?;
        let mut command = tool("prometheus")?;
        command
            .arg("--config.file")
            .arg(file("yaml"))
            .arg("--storage.tsdb.path")
            .arg(file("data"))
            .args(["--web.listen-address", &address]);
        let mut process = Process::start(&mut command, &file("log"))?;
        process.wait_until("Prometheus", || http_get(&format!("http://{address}/-/ready")).is_ok())?;
        Ok(Self { process, address })
    }

    /// The series of an instant query.
    pub fn query(&self, query: &str) -> Result<Vec<Value>> {
        let url = reqwest::Url::parse_with_params(
            &format!("http://{}/api/v1/query", self.address),
            [("query", query)],
        )?;
        let mut reply: Value = serde_json::from_str(&http_get(url.as_str())?)?;
        Ok(serde_json::from_value(reply["data"]["result"].take())?)
    }
}
