//! Leader election on a Lease.
//!
//! `kube-lease-manager` goes on reporting leadership while its renewals fail, and gives no deadline
//! to fence writes with. This follows client-go instead: the leader's term ends well before its lease,
//! and a candidate times the lease on its own clock, so clocks need not agree.

use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::gate::{Gate, Term};
use crate::cluster::{Api, ApiError, encode};

const LEASE: Duration = Duration::from_secs(15);
/// How long after sending a successful renewal the leader goes on writing.
const TERM: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_secs(1);
const ATTEMPT: Duration = Duration::from_secs(4);

pub struct Election {
    /// Defaults to the kubeconfig's, or the pod's own.
    pub namespace: Option<String>,
    pub name: String,
}

#[derive(Clone)]
pub struct Lease {
    api: Api,
    collection: String,
    name: String,
    identity: String,
}

impl Lease {
    pub fn new(api: Api, Election { namespace, name }: Election) -> Self {
        let namespace = namespace.unwrap_or_else(|| api.client.default_namespace().to_owned());
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "inferscale".into());
        let collection = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", encode(&namespace));
        Self { api, collection, name, identity: format!("{host}_{:016x}", fastrand::u64(..)) }
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection, encode(&self.name))
    }

    /// Keeps `gate` open for as long as this process leads.
    pub async fn campaign(self, gate: Gate) {
        let (mut held, mut watched, mut reported) = (None, None, None);
        loop {
            let began = Instant::now();
            // After its term a leader reads before it writes, so that one woken late writes nothing at all.
            let own = held.take().filter(|_| gate.is_open());
            let attempt = timeout(ATTEMPT, self.attempt(own, &mut watched)).await;
            match attempt.unwrap_or_else(|_| Err(ApiError::unanswered("the API server did not answer"))) {
                Ok(lease) => {
                    gate.set(if lease.is_some() { Term::Until(began + TERM) } else { Term::Closed });
                    (held, reported) = (lease, None);
                }
                // Another candidate wrote first.
                Err(ApiError { code: Some(409), .. }) => {}
                Err(error) if reported.as_ref() == Some(&error) => {}
                Err(error) => {
                    tracing::warn!(
                        "{}",
                        error.trouble("ApiUnavailable", &format!("hold Lease {}", self.name))
                    );
                    reported = Some(error);
                }
            }
            sleep(if held.is_some() { RENEW_EVERY } else { LOOK_EVERY }).await;
        }
    }

    /// The lease as written, or nothing if another holds it. `watched` is its spec as last seen, and since when.
    async fn attempt(
        &self,
        own: Option<Value>,
        watched: &mut Option<(Value, Instant)>,
    ) -> Result<Option<Value>, ApiError> {
        let mut lease = match own {
            Some(lease) => lease,
            None => match self.api.get::<Value>(&self.path()).await {
                Err(ApiError { code: Some(404), .. }) => json!({"metadata": {"name": self.name}}),
                found => found?,
            },
        };
        let spec = lease["spec"].clone();
        let since =
            watched.take().filter(|(seen, _)| *seen == spec).map_or_else(Instant::now, |(_, since)| since);
        *watched = Some((spec.clone(), since));
        let holder = spec["holderIdentity"].as_str().unwrap_or_default();
        let lasts = spec["leaseDurationSeconds"].as_u64().map_or(LEASE, Duration::from_secs);
        if !holder.is_empty() && holder != self.identity && since.elapsed() < lasts {
            return Ok(None);
        }

        let now = format!("{:.6}", Timestamp::now());
        let taking = holder != self.identity;
        lease["spec"] = json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": LEASE.as_secs(),
            "renewTime": now,
            "acquireTime": if taking { json!(now) } else { spec["acquireTime"].clone() },
            "leaseTransitions": spec["leaseTransitions"].as_u64().map_or(0, |count| count + u64::from(taking)),
        });
        let (method, path) = if lease["metadata"]["uid"].is_null() {
            (Method::POST, self.collection.clone())
        } else {
            (Method::PUT, self.path())
        };
        self.api.send(method, &path, &lease).await.map(Some)
    }

    /// Hands the lease over at once, if this process holds it.
    pub async fn release(&self) {
        let release = async {
            let mut lease: Value = self.api.get(&self.path()).await?;
            if lease["spec"]["holderIdentity"] == *self.identity {
                lease["spec"]["holderIdentity"] = Value::Null;
                self.api.send(Method::PUT, &self.path(), &lease).await?;
            }
            Ok::<_, ApiError>(())
        };
        if !matches!(timeout(ATTEMPT, release).await, Ok(Ok(()))) {
            tracing::warn!("could not release the lease; a standby takes over when it runs out");
        }
    }
}
