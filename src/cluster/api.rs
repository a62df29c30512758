//! Finding the cluster as `kubectl` does, and making single calls to it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use http::{Method, Request, header};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Trouble;
use crate::text::clip;

const TIMEOUT: Duration = Duration::from_secs(10);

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
    pub async fn connect_counting(&self, count: impl Fn(&Method) + Clone + Send + 'static) -> Result<Api> {
        let mut config = self.config().await?;
        // A write that is retried behind our back could land after the lease has gone.
        config.default_retry = false;
        let agent = concat!("inferscale/", env!("CARGO_PKG_VERSION"));
        config.headers.push((header::USER_AGENT, header::HeaderValue::from_static(agent)));
        let counter = tower::util::MapRequestLayer::new(move |request: Request<kube::client::Body>| {
            count(request.method());
            request
        });
        let builder = kube::client::ClientBuilder::try_from(config).context("cannot use the kubeconfig")?;
        Ok(Api { client: builder.with_layer(&counter).build() })
    }

    async fn config(&self) -> Result<Config> {
        let file = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => Kubeconfig::read(),
        };
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        match file {
            Ok(file) => {
                Config::from_custom_kubeconfig(file, &options).await.context("cannot use the kubeconfig")
            }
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

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// The HTTP status; none if no reply came.
    pub code: Option<u16>,
    pub message: String,
}

impl ApiError {
    pub fn unanswered(message: impl Into<String>) -> Self {
        Self { code: None, message: message.into() }
    }

    /// A refusal is always `Forbidden`; the API server's own words name the verb and the resource.
    pub fn trouble(&self, otherwise: &'static str, doing: &str) -> Trouble {
        match self.code {
            Some(403) => Trouble::new("Forbidden", format!("cannot {doing}: {self}; grant that right")),
            _ => Trouble::new(otherwise, format!("cannot {doing}: {self}")),
        }
    }
}

impl From<&kube::core::Status> for ApiError {
    fn from(status: &kube::core::Status) -> Self {
        Self { code: Some(status.code), message: clip(&status.message, 400) }
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::from(&*status),
            kube::Error::SerdeError(_) => Self::unanswered("the reply was not what was asked for"),
            other => {
                let cause = anyhow::Error::from(other).root_cause().to_string();
                Self::unanswered(format!("the API server did not answer: {}", clip(&cause, 200)))
            }
        }
    }
}

#[derive(Clone)]
pub struct Api {
    pub client: Client,
}

impl Api {
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        self.call(Request::get(path).body(Vec::new())).await
    }

    /// A PATCH is a JSON patch if `body` is a list, and a merge patch if it is a map.
    pub async fn send(&self, method: Method, path: &str, body: &Value) -> Result<Value, ApiError> {
        let content_type = match (&method, body) {
            (&Method::PATCH, Value::Array(_)) => "application/json-patch+json",
            (&Method::PATCH, _) => "application/merge-patch+json",
            _ => "application/json",
        };
        let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, content_type);
        self.call(request.body(body.to_string().into_bytes())).await
    }

    async fn call<T: DeserializeOwned>(
        &self,
        request: http::Result<Request<Vec<u8>>>,
    ) -> Result<T, ApiError> {
        let request = request.map_err(|error| ApiError::unanswered(error.to_string()))?;
        match tokio::time::timeout(TIMEOUT, Box::pin(self.client.request(request))).await {
            Ok(reply) => Ok(reply?),
            Err(_) => {
                Err(ApiError::unanswered(format!("the API server did not answer in {}s", TIMEOUT.as_secs())))
            }
        }
    }
}

/// Makes any text one path segment or one query value.
pub fn encode(text: &str) -> impl std::fmt::Display + '_ {
    const RESERVED: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    percent_encoding::utf8_percent_encode(text, RESERVED)
}
