//! The activator as a process on loopback, and a stand-in for the Service that it sends to.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::{Process, Scratch, World, free_port, http_get, series_sum, wait_for};

pub struct Activator {
    pub process: Process,
    pub address: String,
    pub metrics: String,
    _log: Scratch,
}

impl Activator {
    pub fn start(binary: &Path, upstream: &str, arguments: &[&str]) -> Result<Self> {
        Self::start_with(Command::new(binary), upstream, arguments)
    }

    /// `command` runs the binary with the arguments that are added to it.
    pub fn start_with(mut command: Command, upstream: &str, arguments: &[&str]) -> Result<Self> {
        let [address, metrics] = [free_port()?, free_port()?].map(|port| format!("127.0.0.1:{port}"));
        let log = Scratch::new()?;
        command.args([
            "activator",
            "--listen",
            &address,
            "--metrics-listen",
            &metrics,
            "--upstream",
            &format!("http://{upstream}"),
        ]);
        let mut process = Process::start(command.args(arguments), &log.path("activator.log"))?;
        process.wait_until("the activator", || http_get(&format!("http://{metrics}/readyz")).is_ok())?;
        Ok(Self { process, address, metrics, _log: log })
    }

    /// The requests that it has, and those of them that it holds.
    pub fn counts(&self) -> Result<[f64; 2]> {
        let page = http_get(&format!("http://{}/metrics", self.metrics))?;
        Ok(["requests", "held_requests"]
            .map(|name| series_sum(&page, &format!("inferscale_activator_{name}")).unwrap_or(f64::NAN)))
    }

    /// Waits until the last thing that it has logged about the upstream's pods contains `part`.
    pub fn until_it_says_of_pods(&self, part: &str) -> Result<()> {
        let is_of_pods = |line: &&str| line.contains("ready pod") || line.contains("pods are not known");
        let says =
            || Ok(self.process.log().lines().rfind(is_of_pods).is_some_and(|line| line.contains(part)));
        wait_for(part, Duration::from_secs(60), says).with_context(|| self.process.log())
    }

    /// How many requests that may wake the model it has had.
    pub fn arrivals(&self) -> Result<Option<f64>> {
        let page = http_get(&format!("http://{}/metrics", self.metrics))?;
        Ok(series_sum(&page, "inferscale_activator_arrivals_total"))
    }
}

/// Refuses connections while a workload of real programs has no ready pod, and else gives each to one.
pub struct Service {
    pub address: SocketAddr,
    _task: JoinSet<()>,
}

impl Service {
    pub fn start(world: &Arc<World>, namespace: &str, app: &str) -> Result<Self> {
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()?));
        let (world, namespace, app, mut task) =
            (world.clone(), namespace.to_owned(), app.to_owned(), JoinSet::new());
        let forward = async move {
            let (mut listener, mut connections) = (None, JoinSet::new());
            loop {
                let pods = || world.addresses(&namespace, &app);
                match &listener {
                    _ if pods().is_empty() => listener = None,
                    None => listener = TcpListener::bind(address).await.ok(),
                    Some(listener) => {
                        let accepted =
                            tokio::time::timeout(Duration::from_millis(50), listener.accept()).await;
                        if let (Ok(Ok((mut client, _))), Some(pod)) = (accepted, fastrand::choice(pods())) {
                            connections.spawn(async move {
                                tokio::io::copy_bidirectional(
                                    &mut client,
                                    &mut TcpStream::connect((pod, 8000)).await?,
                                )
                                .await
                            });
                        }
                        continue;
                    }
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        task.spawn_on(forward, crate::runtime().handle());
        Ok(Self { address, _task: task })
    }
}
