//! Sets and clears the annotations that pause and pin.

use std::time::Duration;

use anyhow::Result;
use kube::api::{Patch, PatchParams};
use serde_json::{Map, Value, json};

use super::list;
use crate::api::status::Status;
use crate::api::status::hold::{PinAnswer, pin_answer};
use crate::api::{Config, Metadata, PAUSED, PINNED_REPLICAS, PINNED_UNTIL, joined};
use crate::cluster::{Api, once, read};
use crate::core::Hold;

/// How long the controller gets to say what a budget makes of a pin.
const PATIENCE: Duration = Duration::from_secs(15);
const LOOK_EVERY: Duration = Duration::from_millis(250);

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
        (Some(config), _) if config.main().is_shadow => {
            Some("it is a shadow, so it moves nothing either way".into())
        }
        (Some(config), _) if config.main().limits.paused && hold != Some(Hold::Paused) => {
            Some("it is also paused, and stays so after the pin".into())
        }
        _ => None,
    })
}

/// Why a budget keeps an autoscaler from the size that it has just been pinned at, if one does.
pub async fn budget_obstacle(api: &Api, namespace: &str, name: &str, pinned: u32) -> Option<String> {
    let (autoscalers, began) = (api.of_kind(&list::resource(), Some(namespace)), tokio::time::Instant::now());
    loop {
        let status = match read(|| autoscalers.get(name)).await {
            Ok(autoscaler) => Status::of(&autoscaler.data),
            Err(error) => {
                return Some(format!("a GPUBudget may allow fewer, and its status cannot be read: {error}"));
            }
        };
        status.condition("GPUBudget")?;
        let said = status.condition("ScalingActive").and_then(|active| pin_answer(&active.message, pinned));
        match said {
            Some(PinAnswer::Held) => return None,
            Some(PinAnswer::HeldBack(obstacle)) => return Some(obstacle.to_owned()),
            None if began.elapsed() < PATIENCE => tokio::time::sleep(LOOK_EVERY).await,
            None => return Some("its GPUBudget may allow fewer, and no controller has said how many".into()),
        }
    }
}
