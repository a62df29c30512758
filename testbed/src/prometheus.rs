//! A real Prometheus, scraping given addresses.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use crate::serve::{Authority, Server, reply};
use crate::{Cluster, Process, free_port, http_get, tool};

pub const USERNAME: &str = "reader";
pub const PASSWORD: &str = "pa55-w0rd";
const PASSWORD_BCRYPT: &str = "$2b$04$FYtraiIl85G0ltCWFM3k6OEe6sa1rxuL2hRwjMTTYZd3R7WsXR6Ru";

pub struct Prometheus {
    pub process: Process,
    pub address: String,
}

impl Prometheus {
    pub fn start(cluster: &Cluster, targets: &[String], interval: Duration) -> Result<Self> {
        let Self { mut process, address } = Self::launch(cluster, targets, interval, &json!({}))?;
        process.wait_until("Prometheus", || http_get(&format!("http://{address}/-/ready")).is_ok())?;
        Ok(Self { process, address })
    }

    fn launch(cluster: &Cluster, targets: &[String], interval: Duration, web: &Value) -> Result<Self> {
        let address = format!("127.0.0.1:{}", free_port()?);
        let file = |ending: &str| cluster.path(&format!("prometheus-{address}.{ending}"));
        let job =
            json!({"job_name": "inferscale", "honor_labels": true, "static_configs": [{"targets": targets}]});
        let config = json!({"global": {"scrape_interval": format!("{}ms", interval.as_millis())}, "scrape_configs": [job]});
        std::fs::write(file("yaml"), config.to_string())?;
        std::fs::write(file("web"), web.to_string())?;
        let mut command = tool("prometheus")?;
        command
            .arg("--config.file")
            .arg(file("yaml"))
            .arg("--web.config.file")
            .arg(file("web"))
            .arg("--storage.tsdb.path")
            .arg(file("data"))
            .args(["--web.listen-address", &address]);
        Ok(Self { process: Process::start(&mut command, &file("log"))?, address })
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

/// One that asks for a password and a client certificate, on `localhost`.
pub struct GuardedPrometheus {
    pub port: u16,
    /// Prometheus has no tenants, so this relay asks for `X-Scope-OrgID` too, as Mimir would.
    pub front: Server,
    pub authority: Authority,
    _process: Process,
}

impl GuardedPrometheus {
    pub fn start(cluster: &Cluster, targets: &[String], tenant: &'static str) -> Result<Self> {
        let authority = Authority::new()?;
        let file = |pem: &str| {
            let path = cluster.path(&format!("prometheus-{}.pem", fastrand::u64(..)));
            std::fs::write(&path, pem).map(|()| path)
        };
        let (cert, key, ca) = (file(&authority.server.0)?, file(&authority.server.1)?, file(&authority.pem)?);
        let tls = json!({"cert_file": cert, "key_file": key, "client_ca_file": ca,
            "client_auth_type": "RequireAndVerifyClientCert"});
        let web = json!({"tls_server_config": tls, "basic_auth_users": {USERNAME: PASSWORD_BCRYPT}});
        let Prometheus { mut process, address } =
            Prometheus::launch(cluster, targets, Duration::from_millis(500), &web)?;
        let port = address.parse::<std::net::SocketAddr>()?.port();
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([reqwest::Certificate::from_pem(authority.pem.as_bytes())?])
            .identity(reqwest::Identity::from_pem(
                [&*authority.client.0, &*authority.client.1].concat().as_bytes(),
            )?)
            .build()?;
        process.wait_until("Prometheus", || {
            let ready =
                client.get(format!("https://localhost:{port}/-/ready")).basic_auth(USERNAME, Some(PASSWORD));
            crate::runtime()
                .block_on(async { ready.send().await.is_ok_and(|reply| reply.status().is_success()) })
        })?;
        let relay = move |_, request: http::Request<_>| {
            let is_tenant = request.headers().get("x-scope-orgid").is_some_and(|value| value == tenant);
            let onward = client
                .get(format!("https://localhost:{port}{}", request.uri()))
                .headers(request.headers().clone());
            async move {
                if !is_tenant {
                    return Some(reply(403, "no org id"));
                }
                let answer = onward.send().await.ok()?;
                Some(reply(answer.status().as_u16(), answer.bytes().await.ok()?))
            }
        };
        let front = Server::start("127.0.0.1:0", Some(authority.mutual_acceptor.clone()), relay)?;
        Ok(Self { port, front, authority, _process: process })
    }
}
