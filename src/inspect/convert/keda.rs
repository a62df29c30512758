//! A KEDA ScaledObject.

use std::cmp::Reverse;

use serde_json::{Value, json};

use super::auth::Context;
use super::draft::{self, Draft};
use super::field::{Field, Level};
use super::{cron, metadata, prometheus};
use crate::api::{PAUSED, PINNED_REPLICAS};
use crate::text::{clip, seconds};

const DEFAULT_MAX: u32 = 100;
const DEFAULT_POLLING_SECONDS: u32 = 30;
const DEFAULT_COOLDOWN_SECONDS: u32 = 300;
/// How often Kubernetes asks KEDA for a metric, and KEDA the trigger unless it caches.
const SYNC_SECONDS: u32 = 15;
const LONGEST_INTERVAL_SECONDS: u32 = 3600;
/// Kubernetes' default, and ours.
const STABILIZATION_SECONDS: u32 = 300;
const COOLDOWN: &str = "autoscaling.aibrix.ai/scale-down-cooldown-window";

/// `objects` is the whole input, where the TriggerAuthentications are.
pub fn draft<'a>(root: &Field<'a>, objects: &'a [Value]) -> Option<Draft> {
    let version = root.key("apiVersion").required();
    version.parsed("it as keda.sh/v1alpha1", |text| (text == "keda.sh/v1alpha1").then_some(()))?;
    let spec = root.key("spec").required();
    let (reference, advanced) = (spec.key("scaleTargetRef"), spec.key("advanced"));
    let hpa = advanced.key("horizontalPodAutoscalerConfig");
    let (written_min, idle) = (spec.key("minReplicaCount"), spec.key("idleReplicaCount"));
    let mut draft = Draft {
        metadata: metadata::convert(&root.key("metadata")),
        target: draft::target(&reference, reference.key("kind").text().or(Some("Deployment".into()))),
        min: minimum(&written_min, &idle),
        max: maximum(&spec.key("maxReplicaCount")),
        sources: Vec::new(),
        schedules: Vec::new(),
        behavior: draft::behavior(&hpa.key("behavior")),
        fallback: Value::Null,
    };
    let polling = spec.key("pollingInterval").whole().unwrap_or(DEFAULT_POLLING_SECONDS).max(1);
    let context = Context {
        objects,
        namespace: root.peek()["metadata"]["namespace"].as_str(),
        reaches_zero: draft.min == 0,
    };
    let scaling = cron::Scaling {
        min: draft.min,
        max: draft.max,
        stabilization_seconds: stabilization(&draft),
        cooldown_seconds: spec.key("cooldownPeriod").whole().unwrap_or(DEFAULT_COOLDOWN_SECONDS),
    };
    triggers(&spec.key("triggers"), polling, &context, &scaling, &mut draft);
    draft.keep_one_if_nothing_wakes(&idle.clone().or(written_min.clone()));
    if draft.min == 0 && !written_min.is_set() && !idle.is_set() {
        written_min.note("is not set, which to KEDA means 0; raise minReplicas to keep a replica warm");
    }
    cooldown(&spec.key("cooldownPeriod"), scaling.cooldown_seconds, &mut draft);
    step_to_zero(&hpa.key("behavior").key("scaleDown"), &draft);
    step_to_a_schedule(&hpa.key("behavior").key("scaleUp"), &draft);
    pauses(&root.key("metadata").key("annotations"), &mut draft);
    draft.fallback = fallback(&spec.key("fallback"), polling.min(SYNC_SECONDS));

    let modifiers = advanced.key("scalingModifiers");
    if modifiers.key("formula").text().is_some() {
        modifiers.error("a formula replaces the triggers' thresholds, and has no counterpart; write it as the query of one prometheus trigger, with `target` as its threshold");
    } else if !modifiers.entries().is_empty() {
        modifiers.dropped("does nothing without a formula; remove it");
    }
    let restore = advanced.key("restoreToOriginalReplicaCount");
    if restore.flag() == Some(true) {
        restore.dropped("deleting a PodAutoscaler leaves the replicas as they are; set this to false before you delete the ScaledObject, or KEDA resizes the workload");
    }
    let initial = spec.key("initialCooldownPeriod");
    if initial.whole() > Some(0) {
        initial.dropped("a new PodAutoscaler removes nothing for one scale-down cooldown; for longer, use `inferscale pin --for`");
    }
    hpa.key("name").dropped("no HorizontalPodAutoscaler is created; update whatever refers to it");
    reference
        .key("envSourceContainerName")
        .dropped("nothing is read from a container's environment; use a Secret");
    Some(draft)
}

fn minimum(written: &Field, idle: &Field) -> u32 {
    match (written.whole(), idle.whole()) {
        (None, None) | (None | Some(0 | 1), Some(0)) => 0,
        (min, Some(idle_replicas)) => {
            let min = min.unwrap_or(0);
            idle.dropped(format!(
                "there is one minimum, and it stays {min}; write minReplicas: {idle_replicas} if every size from there up will do"
            ));
            min
        }
        (Some(min), None) => min,
    }
}

fn maximum(written: &Field) -> u32 {
    if !written.is_set() {
        written.note(format!(
            "is not set, which to KEDA means {DEFAULT_MAX}; lower maxReplicas to the GPUs you have"
        ));
    }
    written.whole().unwrap_or(DEFAULT_MAX)
}

fn triggers<'a>(
    triggers: &Field<'a>,
    polling: u32,
    context: &Context<'a>,
    scaling: &cron::Scaling,
    draft: &mut Draft,
) {
    let mut afterwards = Vec::new();
    for (index, trigger) in triggers.items().iter().enumerate() {
        // Only a formula refers to it.
        trigger.key("name").skip();
        let is_cached = trigger.key("useCachedMetrics").flag() == Some(true);
        let interval =
            if is_cached { polling.min(LONGEST_INTERVAL_SECONDS) } else { polling.min(SYNC_SECONDS) };
        let before = draft.sources.len() + draft.schedules.len();
        match trigger.key("type").required().text().as_deref() {
            Some("prometheus") => draft.sources.extend(prometheus::source(trigger, interval, context)),
            Some(name @ ("cpu" | "memory")) => draft.sources.extend(resource(name, trigger, draft.min)),
            Some("cron") => {
                if let Some(schedules) = cron::schedules(trigger, index, scaling) {
                    draft.schedules.extend(schedules.windows);
                    afterwards.extend(schedules.afterwards);
                }
            }
            Some(other) => trigger.dropped(format!(
                "KEDA's `{}` scaler has no counterpart; read the same figure with a pod, domain or prometheus source",
                clip(other, 60)
            )),
            None => {}
        }
        if before == draft.sources.len() + draft.schedules.len() {
            trigger.skip();
        }
    }
    if afterwards.is_empty() || draft.schedules.len() + afterwards.len() <= cron::MOST_SCHEDULES {
        draft.schedules.extend(afterwards);
    } else {
        triggers.note("KEDA keeps a cron trigger's replicas for a while after each window, but the schedules for that would be too many, so the replicas go when the window ends; make the windows end later");
    }
    // Where windows overlap KEDA takes the largest, and we take the first.
    draft.schedules.sort_by_key(|schedule| Reverse(schedule["minReplicas"].as_u64()));
    if draft.sources.is_empty() && !draft.schedules.is_empty() {
        triggers.error("schedules only move the bounds, and a PodAutoscaler needs a source as well; add a prometheus or cpu trigger");
    } else if draft.sources.is_empty() {
        triggers.error(draft::NO_SOURCE);
    }
}

fn resource(name: &str, trigger: &Field, min: u32) -> Option<Value> {
    let settings = trigger.key("metadata");
    if settings.key("containerName").text().is_some() {
        trigger.dropped(draft::ONE_CONTAINER);
        return None;
    }
    if min == 0 {
        trigger.note("KEDA goes to zero whatever this reads, but here any use keeps one replica; remove the source if the workload must reach zero");
    }
    // The older spelling, which the newer overrides.
    let older = settings.key("type");
    older.skip();
    let metric_type = trigger.key("metricType");
    let metric_type = if older.is_set() { metric_type.or(older) } else { metric_type };
    let is_utilization = metric_type.required().parsed("Utilization or AverageValue", |text| {
        ["Utilization", "AverageValue"].contains(&text).then_some(text == "Utilization")
    })?;
    let value = settings.key("value").required();
    Some(match is_utilization {
        true => draft::utilization_source(name, value.whole()?),
        false => draft::usage_source(name, draft::quantity(&value)?),
    })
}

fn stabilization(draft: &Draft) -> u32 {
    let window = draft.behavior["scaleDown"]["stabilizationWindowSeconds"].as_u64();
    window.and_then(|window| window.try_into().ok()).unwrap_or(STABILIZATION_SECONDS)
}

/// KEDA has one wait for the step to zero and Kubernetes another for the rest. The longer serves for
/// both, so that no replica goes sooner than it did.
fn cooldown(written: &Field, to_zero: u32, draft: &mut Draft) {
    if draft.min > 0 {
        return written.dropped("KEDA applies it only to the step to zero; to slow other steps, set behavior.scaleDown.stabilizationWindowSeconds");
    }
    let others = stabilization(draft);
    if to_zero > others {
        // The annotation takes up to a day, and `behavior`, which would override it, an hour.
        draft.behavior["scaleDown"]["stabilizationWindowSeconds"] = Value::Null;
        draft.metadata["annotations"][COOLDOWN] = format!("{to_zero}s").into();
    }
    if to_zero != others {
        written.note(format!(
            "KEDA waits {} before zero and {} before other steps down; here one cooldown covers both, and it is the longer",
            seconds(to_zero),
            seconds(others)
        ));
    }
}

/// KEDA takes an idle workload to zero itself, past the HPA and its `behavior`. Here every step follows `behavior`.
fn step_to_zero(written: &Field, draft: &Draft) {
    if draft.min > 0 {
        return;
    }
    let rules = &draft.behavior["scaleDown"];
    let removes_all = |policy: &Value| {
        policy["value"].as_u64() >= Some(if policy["type"] == "Percent" { 100 } else { draft.max.into() })
    };
    let policies = rules["policies"].as_array().map_or(&[][..], Vec::as_slice);
    let is_one_step = match rules["selectPolicy"].as_str() {
        Some("Disabled") => {
            return written.key("selectPolicy").say(Level::Warning, "KEDA goes to zero after cooldownPeriod whatever behavior says, but here Disabled stops that step too, so the workload never sleeps; remove it, and set a long scale-down cooldown instead");
        }
        Some("Min") => policies.iter().all(removes_all),
        _ => policies.is_empty() || policies.iter().any(removes_all),
    };
    if !is_one_step {
        written.key("policies").note("KEDA goes to zero in one step after cooldownPeriod whatever behavior says, but here these limit every step, so an idle workload reaches zero later, one period for each step; remove them if it must sleep as soon as it did");
    }
}

/// To KEDA a cron trigger is one more metric, which `behavior` slows. A schedule's minimum applies at once.
fn step_to_a_schedule(written: &Field, draft: &Draft) {
    let rules = &draft.behavior["scaleUp"];
    let is_slowed = rules["selectPolicy"] == "Disabled"
        || rules["stabilizationWindowSeconds"].as_u64() > Some(0)
        || rules["policies"].get(0).is_some();
    if is_slowed && !draft.schedules.is_empty() {
        written.note("does not slow the step to a schedule's minimum, as it did for KEDA's cron trigger; all those replicas start when the window opens");
    }
}

/// KEDA takes any value but a false one for true.
fn is_on(annotation: &Field) -> bool {
    let text = annotation.text().unwrap_or_default();
    annotation.is_set() && !["0", "f", "F", "false", "False", "FALSE"].contains(&text.as_str())
}

fn pauses(annotations: &Field, draft: &mut Draft) {
    let [paused, pinned, scale_in, scale_out] = metadata::KEDA_PAUSES.map(|key| annotations.key(key));
    let held = "the PodAutoscaler starts out held too; `inferscale resume` lets it go";
    if is_on(&paused) {
        draft.metadata["annotations"][PAUSED[0]] = "true".into();
        paused.note(held);
    }
    if let Some(replicas) = pinned.whole() {
        draft.metadata["annotations"][PINNED_REPLICAS[0]] = replicas.to_string().into();
        pinned.note(held);
    }
    let still_grows = draft.min == 0 || !draft.schedules.is_empty();
    let exception = ". Unlike in KEDA, the workload still wakes from zero, and a schedule still raises it; `inferscale pause` stops those too";
    for (annotation, direction, caveat) in
        [(scale_in, "scaleDown", ""), (scale_out, "scaleUp", if still_grows { exception } else { "" })]
    {
        if is_on(&annotation) {
            draft.behavior[direction]["selectPolicy"] = "Disabled".into();
            annotation.note(format!(
                "became behavior.{direction}.selectPolicy: Disabled; remove that to resume{caveat}"
            ));
        }
    }
}

fn fallback(written: &Field, interval: u32) -> Value {
    if !written.is_set() {
        return Value::Null;
    }
    let [failures, replicas] =
        ["failureThreshold", "replicas"].map(|key| written.key(key).required().whole());
    match written.key("behavior").text().as_deref() {
        // What a blind autoscaler does anyway.
        Some("currentReplicas") => Value::Null,
        None | Some("static" | "currentReplicasIfHigher") if replicas != Some(0) => {
            written.note("applies once every source is blind, not just one, and never lowers the replicas");
            // KEDA falls back at the failure after the threshold, which is that many intervals after the first.
            json!({"replicas": replicas, "after": failures.map(|failures| format!("{}s", failures.saturating_mul(interval)))})
        }
        _ => {
            written.dropped("a blind autoscaler holds its replicas, and a fallback can only raise them; set spec.fallback if that is wanted");
            Value::Null
        }
    }
}
