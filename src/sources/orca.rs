//! ORCA probes: a one-token completion whose reply header carries the pod's load.
//!
//! A probe waits in the engine's queue like any request, so it outlives the round that sent it.
//! Each pod has at most one in flight, and its last report stands until that one lands.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use http::HeaderValue;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::http::{Link, Request, Terms, success};
use super::page::{PerPod, link_to};
use super::{Context, Failure, Reply};
use crate::api::PodEndpoint;
use crate::cluster::{Member, Pod};
use crate::metrics::orca::LoadReport;
use crate::metrics::{Found, Lookup, Query};

/// Unless the source has its own timeout. After this the probe is dropped, which takes it out of the engine's queue, and a new one is sent.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Probes {
    pods: PerPod<Prober>,
}

#[derive(Default)]
struct Prober {
    idle: Option<Session>,
    /// The last report, and when it came.
    last: Option<(Duration, LoadReport)>,
    /// Holds one task at most, and ends it when the pod is forgotten.
    flight: JoinSet<Result<(Session, LoadReport), Failure>>,
}

/// What a successful probe leaves for the next; after a failure the model is looked up again.
struct Session {
    link: Link,
    model: String,
}

impl Probes {
    /// For each member, one reply for each query.
    pub async fn read(
        &mut self,
        context: &Arc<Context>,
        endpoint: &PodEndpoint,
        terms: &Arc<Terms>,
        queries: &[Query],
        members: &[Member],
    ) -> Vec<Vec<Reply>> {
        let combine = |query: &Query| {
            let known = Query { name: LoadReport::bare(&query.name).to_owned(), ..query.clone() };
            Lookup::new(&context.table, &known, None).exact().combine
        };
        let combines: &Vec<_> = &queries.iter().map(combine).collect();
        let reads =
            self.pods.align(members, |_| Prober::default()).zip(members).map(|(prober, member)| async move {
                let report = prober.report(context, endpoint, terms, &member.pod).await;
                let reply = |(query, combine): (&Query, &_)| match &report {
                    Ok((at, report)) => {
                        let value = report.value(&query.name, *combine).map_err(Failure::from);
                        let via = value.is_ok().then(|| (query.name.clone(), Found::Exact));
                        Reply { via, ..Reply::new(Some(member), *at, value) }
                    }
                    Err(failure) => Reply::failed(Some(member), failure.clone()),
                };
                queries.iter().zip(combines).map(reply).collect()
            });
        join_all(reads.collect::<Vec<_>>()).await
    }
}

impl Prober {
    async fn report(
        &mut self,
        context: &Arc<Context>,
        endpoint: &PodEndpoint,
        terms: &Arc<Terms>,
        pod: &Arc<Pod>,
    ) -> Result<&(Duration, LoadReport), Failure> {
        if self.flight.is_empty() {
            self.flight.spawn(probe(
                context.clone(),
                endpoint.clone(),
                terms.clone(),
                pod.clone(),
                self.idle.take(),
            ));
        }
        let Ok(Some(landed)) = tokio::time::timeout(context.http.timeout, self.flight.join_next()).await
        else {
            return self.last.as_ref().ok_or(Failure::ProbePending);
        };
        self.last = None;
        let (session, report) = landed.map_err(|error| Failure::of(&error))??;
        self.idle = Some(session);
        Ok(self.last.insert((context.started.elapsed(), report)))
    }
}

async fn probe(
    context: Arc<Context>,
    endpoint: PodEndpoint,
    terms: Arc<Terms>,
    pod: Arc<Pod>,
    session: Option<Session>,
) -> Result<(Session, LoadReport), Failure> {
    let mut session = match session {
        Some(session) => session,
        None => Session {
            model: model(&context, &endpoint, &terms, &pod).await?,
            link: link_to(&pod, &endpoint, &endpoint.path)?,
        },
    };
    let mut body = json!({"model": session.model, "max_tokens": 1, "stream": false});
    if endpoint.path.contains("/chat/") {
        body["messages"] = json!([{"role": "user", "content": "."}]);
    } else {
        body["prompt"] = json!(".");
    }
    let mut request = Request::post("application/json", body.to_string());
    // JSON would keep only the last of a key that data-parallel engines repeat.
    request.headers.insert("endpoint-load-metrics-format", HeaderValue::from_static("TEXT"));
    let (head, _) =
        context.http.reply(&mut session.link, &terms, request, terms.timeout.unwrap_or(PATIENCE)).await?;
    success(&head)?;
    let report =
        LoadReport::parse(head.headers.get("endpoint-load-metrics").ok_or(Failure::NoReport)?.as_bytes())?;
    Ok((session, report))
}

async fn model(
    context: &Context,
    endpoint: &PodEndpoint,
    terms: &Terms,
    pod: &Arc<Pod>,
) -> Result<String, Failure> {
    let prefix = endpoint.path.split_once("/v1/").map_or("", |(prefix, _)| prefix);
    let mut link = link_to(pod, endpoint, &format!("{prefix}/v1/models"))?;
    let (head, body) = context
        .http
        .reply(&mut link, terms, Request::get("application/json"), context.http.timeout_of(terms))
        .await?;
    success(&head)?;
    let models: Value = serde_json::from_slice(&body).unwrap_or_default();
    models["data"][0]["id"]
        .as_str()
        .map(str::to_owned)
        .ok_or(Failure::Malformed("a list of models, at /v1/models"))
}
