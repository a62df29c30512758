//! Finding resources in the cluster: autoscalers by name or all of them, and any kind as documents.

use anyhow::{Result, anyhow, bail};
use kube::api::{ApiResource, ListParams};
use kube::core::{ObjectList, Request};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api::PodAutoscaler;
use crate::cluster::{Api, ApiError, read};
use crate::text::close;

/// "namespace prod", or "any namespace".
pub fn place(namespace: Option<&str>) -> String {
    namespace.map_or("any namespace".into(), |namespace| format!("namespace {namespace}"))
}

pub fn resource() -> ApiResource {
    ApiResource::erase::<PodAutoscaler>(&())
}

/// Resources of one kind, each with the `apiVersion` and `kind` that a list leaves out of its items.
pub async fn documents(
    api: &Api,
    kind: &ApiResource,
    namespace: Option<&str>,
) -> Result<Vec<Value>, ApiError> {
    let (objects, all) = (api.of_kind(kind, namespace), ListParams::default());
    let document = |object| {
        let mut document = json!(object);
        (document["apiVersion"], document["kind"]) = (json!(kind.api_version), json!(kind.kind));
        document
    };
    Ok(read(|| objects.list(&all)).await?.into_iter().map(document).collect())
}

/// The autoscalers of a namespace, or of all, parsed only as far as `T` needs.
pub async fn autoscalers<T: DeserializeOwned + Clone>(api: &Api, namespace: Option<&str>) -> Result<Vec<T>> {
    let request = Request::new(api.of_kind(&resource(), namespace).resource_url());
    let list = read(|| async {
        let request = request.list(&ListParams::default()).map_err(kube::Error::BuildRequest)?;
        api.client.request::<ObjectList<T>>(request).await
    });
    Ok(list.await.map_err(|error| match error.code {
        Some(404) => anyhow!("the cluster has no PodAutoscaler CRD; install it with `inferscale crd | kubectl apply --server-side -f -`"),
        _ => error.trouble("ApiUnavailable", "list podautoscalers").into(),
    })?.items)
}

/// With a `name`, those that have it, of which there must be one.
pub async fn named(
    api: &Api,
    namespace: Option<&str>,
    name: Option<&str>,
) -> Result<Vec<kube::api::DynamicObject>> {
    let all: Vec<kube::api::DynamicObject> = autoscalers(api, namespace).await?;
    let (chosen, others): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|found| name.is_none() || found.metadata.name.as_deref() == name);
    if let Some(name) = name.filter(|_| chosen.is_empty()) {
        let near = close(name, others.iter().filter_map(|other| other.metadata.name.as_deref()));
        let hint = near.map_or("try another with -n".into(), |near| format!("the nearest is {near}"));
        bail!("there is no PodAutoscaler {name} in {}; {hint}", place(namespace));
    }
    Ok(chosen)
}
