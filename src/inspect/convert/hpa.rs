//! A HorizontalPodAutoscaler of any version.

use serde_json::{Map, Value, json};

use super::draft::{self, Draft};
use super::field::Field;
use super::metadata;

const VERSIONS: [&str; 4] =
    ["autoscaling/v1", "autoscaling/v2", "autoscaling/v2beta1", "autoscaling/v2beta2"];
/// What the API server gives an HPA with no metrics.
const DEFAULT_CPU_PERCENT: u32 = 80;
/// The older versions keep what they have no field for in annotations, as JSON.
const FOLDED: [(&str, &str); 2] = [
    ("autoscaling.alpha.kubernetes.io/metrics", "metrics"),
    ("autoscaling.alpha.kubernetes.io/behavior", "behavior"),
];

/// The name of the ScaledObject that KEDA made this HPA for.
pub fn scaled_object(hpa: &Value) -> Option<&str> {
    let owners = hpa["metadata"]["ownerReferences"].as_array()?;
    owners.iter().find(|owner| owner["kind"] == "ScaledObject")?["name"].as_str()
}

/// With the annotations that stand for fields moved into the spec.
pub fn unfolded(hpa: &Value) -> Value {
    let mut hpa = hpa.clone();
    for (annotation, field) in FOLDED {
        let text = hpa["metadata"]["annotations"][annotation].as_str();
        let Some(value) = text.and_then(|text| serde_json::from_str(text).ok()) else { continue };
        if hpa["spec"].is_object() && hpa["spec"][field].is_null() {
            hpa["spec"][field] = in_camel_case(value);
            hpa["metadata"]["annotations"].as_object_mut().map(|all| all.shift_remove(annotation));
        }
    }
    hpa
}

/// The behaviour annotation has Go's field names. The metrics are a list, whose label keys stay as they are.
fn in_camel_case(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    let field = |(mut key, value): (String, Value)| {
        key.get_mut(..1).into_iter().for_each(str::make_ascii_lowercase);
        match value {
            Value::Array(items) => (key, items.into_iter().map(in_camel_case).collect()),
            value => (key, in_camel_case(value)),
        }
    };
    Value::Object(fields.into_iter().map(field).collect())
}

pub fn draft(root: &Field) -> Option<Draft> {
    let version = root.key("apiVersion").required();
    version.parsed("autoscaling/v2", |text| VERSIONS.contains(&text).then_some(()))?;
    if let Some(name) = scaled_object(root.peek()) {
        let message = format!("its metrics are KEDA's, and go when KEDA does; convert ScaledObject {name}");
        root.key("metadata").key("ownerReferences").error(message);
        return None;
    }
    for (annotation, _) in FOLDED {
        let annotation = root.key("metadata").key("annotations").key(annotation);
        if annotation.is_set() {
            annotation
                .error("is not JSON, or repeats the spec; export it with `kubectl get hpa.v2.autoscaling`");
        }
    }

    let spec = root.key("spec").required();
    let metrics = spec.key("metrics");
    let mut sources: Vec<_> = metrics.items().iter().filter_map(source).collect();
    if let Some(percent) = spec.key("targetCPUUtilizationPercentage").whole() {
        sources.push(draft::utilization_source("cpu", percent));
    } else if metrics.items().is_empty() {
        metrics.note(format!("names none, which to Kubernetes means CPU at {DEFAULT_CPU_PERCENT}%"));
        sources.push(draft::utilization_source("cpu", DEFAULT_CPU_PERCENT));
    }
    if sources.is_empty() {
        metrics.error(draft::NO_SOURCE);
    }
    let reference = spec.key("scaleTargetRef");
    let mut draft = Draft {
        metadata: metadata::convert(&root.key("metadata")),
        target: draft::target(&reference, reference.key("kind").required().text()),
        min: spec.key("minReplicas").whole().unwrap_or(1),
        max: spec.key("maxReplicas").required().whole()?,
        sources,
        schedules: Vec::new(),
        behavior: draft::behavior(&spec.key("behavior")),
        fallback: Value::Null,
    };
    draft.keep_one_if_nothing_wakes(&spec.key("minReplicas"));
    Some(draft)
}

fn source(metric: &Field) -> Option<Value> {
    let kind = metric.key("type").required();
    let source = match kind.text()?.as_str() {
        "Resource" => resource(&metric.key("resource")),
        "Pods" => named("custom", &metric.key("pods")),
        "External" => named("external", &metric.key("external")),
        "Object" => {
            metric.dropped("no source reads another object's metric; write its query as a prometheus source");
            None
        }
        "ContainerResource" => {
            metric.dropped(draft::ONE_CONTAINER);
            None
        }
        _ => {
            kind.error("is not a type of metric; write Resource, Pods or External");
            None
        }
    };
    if source.is_none() {
        metric.skip();
    }
    source
}

/// A target's figure, where v2 or v2beta1 has it. Kubernetes goes by which is set, and not by `type`.
fn figure<'a>(metric: &Field<'a>, v2: &str, v2beta1: &str) -> Field<'a> {
    metric.key("target").key("type").skip();
    metric.key(v2beta1).or(metric.key("target").key(v2))
}

fn resource(metric: &Field) -> Option<Value> {
    let name = metric.key("name").required().text()?;
    if !matches!(name.as_str(), "cpu" | "memory") {
        metric.dropped(
            "the resource metrics API has only cpu and memory; read a GPU through a prometheus source",
        );
        return None;
    }
    let usage = figure(metric, "averageValue", "targetAverageValue");
    if usage.is_set() {
        return Some(draft::usage_source(&name, draft::quantity(&usage)?));
    }
    let percent = figure(metric, "averageUtilization", "targetAverageUtilization").required().whole()?;
    Some(draft::utilization_source(&name, percent))
}

fn named(source_type: &str, metric: &Field) -> Option<Value> {
    let name = metric.key("metricName").or(metric.key("metric").key("name")).required().text()?;
    let selector = metric.key("metricSelector").or(metric.key("selector"));
    let labels = labels(&selector.or(metric.key("metric").key("selector")))?;
    let (average, value) =
        (figure(metric, "averageValue", "targetAverageValue"), figure(metric, "value", "targetValue"));
    let is_total = source_type == "external";
    let is_value = is_total && !average.is_set() && value.is_set();
    let target = draft::quantity(if is_value { &value } else { &average })?;
    Some(json!({
        "metricSourceType": source_type, "targetMetric": name, "matchLabels": labels,
        "targetValue": draft::literal(&name, target.clone()),
        "targetType": is_total.then(|| draft::target_type(&average, &name, &target, is_value)),
    }))
}

/// Nothing if the selector cannot be kept, as a wider one would count other workloads' load.
fn labels(selector: &Field) -> Option<Map<String, Value>> {
    let label = |(key, value): (&str, Field)| (key.to_owned(), value.text().unwrap_or_default().into());
    let mut labels: Map<_, _> = selector.key("matchLabels").entries().into_iter().map(label).collect();
    for expression in selector.key("matchExpressions").items() {
        let key = expression.key("key").required().text()?;
        match (expression.key("operator").text().as_deref(), &expression.key("values").items()[..]) {
            (Some("In"), [value]) if !labels.contains_key(&key) => {
                labels.extend([label((&key, value.clone()))])
            }
            _ => {
                expression.dropped(
                    "matchLabels cannot say this, so the metric is left out; write it as a prometheus source",
                );
                return None;
            }
        }
    }
    Some(labels)
}
