//! Development tooling for inferscale: a real control plane on loopback, with a stand-in node.
//!
//! No container runs. The node gives each pod a loopback address, marks it Ready, and answers there
//! as an inference server would under the [`Load`] of the pod's workload.

pub mod activator;
pub mod audit;
mod client;
mod cluster;
mod controller;
mod egress;
pub mod manifests;
mod metrics_api;
pub mod node;
mod process;
pub mod prometheus;
mod relay;
pub mod serve;
pub mod traffic;
pub mod usage;
pub mod vllm;
mod wait;

use std::path::{Path, PathBuf};

pub use client::Client;
pub use cluster::{Cluster, Options};
pub use controller::{Controller, series_sum};
pub use node::{Fault, Load, World};
pub use process::{Process, Scratch, free_port, run, tool};
pub use relay::{Mishap, Relay};
pub use serve::serve_page;
pub use wait::{http_get, http_get_within, wait_for};

/// A path in the checkout.
pub fn repository(path: &str) -> PathBuf {
    let member = Path::new(env!("CARGO_MANIFEST_DIR"));
    member.parent().unwrap_or(member).join(path)
}

/// A path in the reference data beside the checkout, which need not be there. A test that reads it is
/// marked `#[ignore]`, and `make test` includes it where the data is there.
pub fn shared(path: &str) -> PathBuf {
    repository("../shared").join(path)
}

/// The one runtime behind every blocking call here.
pub fn runtime() -> &'static tokio::runtime::Runtime {
    static RUNTIME: std::sync::LazyLock<tokio::runtime::Runtime> = std::sync::LazyLock::new(|| {
        #[allow(deprecated, reason = "kube is built on ring")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        let _ = rustix::process::setrlimit(
            rustix::process::Resource::Nofile,
            rustix::process::Rlimit { current: limit.maximum, ..limit },
        );
        tokio::runtime::Runtime::new().expect("a tokio runtime")
    });
    &RUNTIME
}
