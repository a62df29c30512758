//! One entry of `metricsSources` as users write it. The doc comments here are what `kubectl explain` prints.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::metrics::{Aggregation, Statistic};

#[derive(Clone, Debug, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("!(self.metricSourceType in ['domain', 'prometheus']) || has(self.endpoint)")
    .message("endpoint is required for a domain or prometheus source").field_path(".endpoint"))]
#[serde(rename_all = "camelCase")]
pub struct MetricSource {
    /// pod: each pod's metrics page. orca: each pod's load report header. resource, custom: the
    /// Kubernetes metrics APIs, per pod. external: external.metrics.k8s.io, or the page at endpoint.
    /// domain: the page at endpoint. prometheus: an instant query at endpoint.
    pub metric_source_type: SourceType,
    /// The metric's name, exactly as it is exposed, or a logical name from the name table for pods
    /// with an engine label. For prometheus, the query.
    #[schemars(length(min = 1, max = 8192))]
    pub target_metric: String,
    /// What one replica should carry, in quotes: a number or quantity such as "60", "0.5", "500m",
    /// "2Gi" or "50%", or a duration in ms or s, such as "50ms".
    #[schemars(length(max = 64))]
    #[x_kube(validation = Rule::new(r"self.matches('^ *[+]?(0*[1-9][0-9]*[.]?[0-9]*|0*[.][0-9]*[1-9][0-9]*)([eE][-+]?[0-9]+|[numkMGTPE]|[KMGTPE]i|m?s| ?%)? *$')")
        .message("targetValue must be a number above zero, such as 60, 0.5, 500m, 2Gi, 50% or 50ms"))]
    pub target_value: String,
    /// AverageValue, the default, takes the reading for the fleet's total. Value takes it for a latency
    /// or a ratio of the whole fleet, and asks for ready replicas x value / target.
    pub target_type: Option<TargetType>,
    /// A workload at zero wakes only while this source is above it: a number, or a duration in ms or s.
    #[schemars(length(max = 64))]
    pub activation_value: Option<String>,
    /// Defaults to http.
    pub protocol_type: Option<Protocol>,
    /// A port number, or the name of a container port. Defaults to the pod's port named metrics,
    /// else its only port.
    pub port: Option<IntOrString>,
    /// Defaults to /metrics; to /v1/completions for orca; to /api/v1/query for prometheus.
    pub path: Option<String>,
    /// A host:port or a URL, for external, domain and prometheus sources.
    pub endpoint: Option<String>,
    /// Read only the series with these labels.
    pub match_labels: Option<BTreeMap<String, String>>,
    /// How one pod's series combine. Defaults to what the name table says, else sum.
    pub aggregation: Option<Aggregation>,
    /// The figure to take from a histogram's recent requests. Defaults to mean.
    pub statistic: Option<Statistic>,
    /// How to check the server's certificate under https.
    pub tls: Option<Tls>,
    /// A token to send as a bearer, for a server started with an API key.
    pub bearer_token_secret_ref: Option<SecretKey>,
    /// A Secret with the keys username and password, to send as basic authentication.
    pub basic_auth_secret_ref: Option<SecretName>,
    /// Headers to send, such as X-Scope-OrgID. Host and Authorization are refused.
    pub headers: Option<BTreeMap<String, String>>,
    /// How often to read this source, from 1s to 1h. In between, its last reading stands. Defaults to
    /// every round.
    #[schemars(length(min = 1, max = 32))]
    pub interval: Option<String>,
    /// How long one read may take, from 100ms to 2m. Defaults to the controller's scrape timeout.
    #[schemars(length(min = 1, max = 32))]
    pub timeout: Option<String>,
    /// zero takes a series that a good page lacks, or an empty query result, for 0. A failed read is
    /// still missing.
    pub absent: Option<Absent>,
    /// Read every address behind the endpoint's name, and add them up.
    pub each_address: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Absent {
    Zero,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SourceType {
    Pod,
    Resource,
    Custom,
    External,
    Domain,
    Prometheus,
    Orca,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TargetType {
    AverageValue,
    Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Http,
    Https,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tls {
    /// The certificate authorities to trust, as PEM. Without any, an endpoint is checked against the
    /// system's and a pod is not checked.
    pub ca: Option<String>,
    /// As ca, from a Secret.
    pub ca_secret_ref: Option<SecretKey>,
    /// Accept any certificate from an endpoint.
    pub insecure_skip_verify: Option<bool>,
    /// A Secret with the keys tls.crt and tls.key, to show to the server.
    pub client_cert_secret_ref: Option<SecretName>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SecretName {
    /// The name of a Secret in this namespace.
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct SecretKey {
    /// The name of a Secret in this namespace.
    pub name: String,
    /// The key in that Secret.
    pub key: String,
}
