//! inferscale: a Kubernetes autoscaler for LLM inference servers.
#![allow(dead_code, unused_imports)]

mod api;
mod cluster;
mod files;
mod metrics;
mod scaling;
mod sources;
#[cfg(test)]
mod test_support;
mod text;
