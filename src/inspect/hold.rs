//! Sets and clears the annotations that pause and pin.

use anyhow::Result;
use kube::api::{Patch, PatchParams};
use serde_json::{Map, Value, json};

use super::list;
use crate::api::{Config, Metadata, PAUSED, PINNED_REPLICAS, PINNED_UNTIL, joined};
use crate::cluster::{Api, once};
use crate::core::Hold;

/// No hold resumes. A pin leaves a pause in place, for when it ends. Gives what the user should know.
pub async fn set(api: &Api, namespace: &str, name: &str, hold: Option<Hold>) -> Result<Option<String>> {
    let pause = if matches!(hold, Some(Hold::Pinned(_))) { &[] } else { PAUSED };
    let keys = [pause, PINNED_REPLICAS, PINNED_UNTIL].concat();
    let mut annotations: Map<_, _> = keys.into_iter().map(|key| (key.to_owned(), Value::Null)).collect();
    match hold {
        Some(Hold::Paused) => annotations[PAUSED[0]] = json!("true"),
        Some(Hold::Pinned(pin)) => {
            annotations[PINNED_REPLICAS[0]] = json!(pin.replicas.to_string());
            annotations[PINNED_UNTIL[0]] = json!(pin.until);
        }
        None => {}
    }
    let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
    let patched = match once(api.of_kind(&list::resource(), Some(namespace)).patch(
        name,
        &PatchParams::default(),
        &patch,
    ))
    .await
    {
        Ok(patched) => patched,
        Err(error) => {
            if error.code == Some(404) {
                list::named(api, Some(namespace), Some(name)).await?;
            }
            return Err(error.trouble("ApiUnavailable", &format!("annotate PodAutoscaler {name}")).into());
        }
    };
    Ok(match Config::parse(&Metadata::of(&patched.metadata), &patched.data["spec"]) {
        (None, findings) => {
            Some(format!("nothing moves while its spec is invalid: {}", joined(&findings.errors)))
        }
        (Some(config), _) if config.limits.paused && hold != Some(Hold::Paused) => {
            Some("it is also paused, and stays so after the pin".into())
        }
        _ => None,
    })
}
