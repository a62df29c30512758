//! `spec.objective`, as it is written.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::KubeSchema;
use serde::{Deserialize, Serialize};

use super::source_spec::{Protocol, SecretKey, SecretName, Tls};

#[derive(Clone, Debug, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("has(self.timeToFirstToken) || has(self.timePerOutputToken)")
    .message("give timeToFirstToken, timePerOutputToken or both"))]
pub struct ObjectiveSpec {
    /// How long a request may wait for its first token, such as 2s or 500ms.
    #[schemars(length(min = 1, max = 32))]
    pub time_to_first_token: Option<String>,
    /// How long a request's tokens after the first may take, on average, such as 50ms.
    #[schemars(length(min = 1, max = 32))]
    pub time_per_output_token: Option<String>,
    /// The percentage of requests that must keep to them, from 50 to 99.99. Defaults to 95.
    #[schemars(range(min = 50, max = 99.99))]
    pub percentile: Option<f64>,
    /// The port of the engine's metrics page: a number, or the name of a container port. Defaults to
    /// the pod's port named metrics, else its only port.
    pub port: Option<IntOrString>,
    /// Defaults to /metrics.
    pub path: Option<String>,
    /// Defaults to http.
    pub protocol_type: Option<Protocol>,
    /// How to check the server's certificate under https.
    pub tls: Option<Tls>,
    /// A token to send as a bearer, for a server started with an API key.
    pub bearer_token_secret_ref: Option<SecretKey>,
    /// A Secret with the keys username and password, to send as basic authentication.
    pub basic_auth_secret_ref: Option<SecretName>,
    /// Headers to send. Host and Authorization are refused.
    pub headers: Option<BTreeMap<String, String>>,
    /// How long one read may take, from 100ms to 2m. Defaults to the controller's scrape timeout.
    #[schemars(length(min = 1, max = 32))]
    pub timeout: Option<String>,
}
