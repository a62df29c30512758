//! The PodAutoscaler in the making, and the parts that both kinds of input write alike.

use std::sync::LazyLock;

use kube::Resource;
use serde_json::{Map, Value, json};

use super::field::{Field, Level};
use crate::api::{PodAutoscaler, parse_quantity, promql};
use crate::metrics::{Lookup, Query, Table};

pub struct Draft {
    pub metadata: Value,
    pub target: Value,
    pub min: u32,
    pub max: u32,
    pub sources: Vec<Value>,
    pub schedules: Vec<Value>,
    pub behavior: Value,
    pub fallback: Value,
}

impl Draft {
    /// Raises a minimum of 0 that is invalid, because every query needs a running engine.
    pub fn keep_one_if_nothing_wakes(&mut self, minimum: &Field) {
        let is_total =
            |source: &&Value| matches!(source["metricSourceType"].as_str(), Some("prometheus" | "external"));
        let totals = self.sources.iter().filter(is_total);
        let mut queries = totals.filter_map(|source| source["targetMetric"].as_str()).peekable();
        let schedule_wakes = self.schedules.iter().any(|schedule| schedule["minReplicas"] != 0);
        if self.min == 0
            && !schedule_wakes
            && queries.peek().is_some()
            && queries.all(promql::reads_only_engines)
        {
            self.min = 1;
            minimum.note("a minimum of 0 became 1: every query reads the engines' own metrics, which are gone at 0, so nothing could wake the workload; to reach 0, add a source on a gateway's queue or a schedule, and write minReplicas: 0");
        }
    }

    pub fn into_manifest(self) -> Value {
        let mut manifest = json!({
            "apiVersion": PodAutoscaler::api_version(&()), "kind": PodAutoscaler::kind(&()), "metadata": self.metadata,
            "spec": {
                "scaleTargetRef": self.target, "minReplicas": self.min, "maxReplicas": self.max, "scalingStrategy": "HPA",
                "metricsSources": self.sources, "schedules": self.schedules, "behavior": self.behavior, "fallback": self.fallback,
            },
        });
        prune(&mut manifest);
        manifest
    }
}

/// Takes out the fields that are null or hold nothing, and says whether anything is left.
fn prune(value: &mut Value) -> bool {
    match value {
        Value::Null => false,
        Value::Array(items) => {
            items.retain_mut(prune);
            !items.is_empty()
        }
        Value::Object(fields) => {
            fields.retain(|_, field| prune(field));
            !fields.is_empty()
        }
        _ => true,
    }
}

pub fn target(reference: &Field, kind: Option<String>) -> Value {
    let api_version = reference.key("apiVersion");
    let version = match api_version.text() {
        Some(old) if ["extensions/v1beta1", "apps/v1beta1", "apps/v1beta2"].contains(&&*old) => {
            api_version.note(format!("{old} is no longer served, and became apps/v1"));
            None
        }
        written => written,
    };
    let usual = kind.as_deref().and_then(crate::api::miscased_kind);
    if let Some(usual) = usual {
        reference.key("kind").note(format!("is in the wrong letter case, and became {usual}"));
    }
    let (kind, name) = (usual.or(kind.as_deref()), reference.key("name").required().text());
    json!({"apiVersion": version.as_deref().unwrap_or("apps/v1"), "kind": kind, "name": name})
}

pub fn behavior(behavior: &Field) -> Value {
    let policy = |policy: &Field| {
        let [value, period] = ["value", "periodSeconds"].map(|key| policy.key(key).required().whole());
        json!({"type": policy.key("type").required().text(), "value": value, "periodSeconds": period})
    };
    let rules = ["scaleUp", "scaleDown"].map(|direction| {
        let rules = behavior.key(direction);
        let rules = json!({
            "stabilizationWindowSeconds": rules.key("stabilizationWindowSeconds").whole(),
            "selectPolicy": rules.key("selectPolicy").text(),
            "policies": rules.key("policies").items().iter().map(policy).collect::<Vec<_>>(),
            "tolerance": rules.key("tolerance").text(),
        });
        (direction.to_owned(), rules)
    });
    Value::Object(Map::from_iter(rules))
}

/// A quantity above zero, as it was written.
pub fn quantity(field: &Field) -> Option<String> {
    field.clone().required().parsed("a number above zero, such as 5 or 500m", |text| {
        parse_quantity(text).filter(|value| *value > 0.0).map(|_| text.to_owned())
    })
}

pub fn utilization_source(resource: &str, percent: u32) -> Value {
    resource_source(resource, format!("{percent}%"))
}

/// Under HPA a bare number would be a percentage of CPU or MiB of memory, so it is given a suffix.
pub fn usage_source(resource: &str, quantity: String) -> Value {
    let target = match quantity.parse::<f64>() {
        Ok(cores) if resource == "cpu" => in_thousandths(cores),
        Ok(bytes) => format!("{}k", bytes / 1000.0),
        Err(_) => quantity,
    };
    resource_source(resource, target)
}

/// AverageValue is the default, but must be written out for a query that does not look like a total.
pub fn target_type(written: &Field, query: &str, target: &str, is_value: bool) -> Option<&'static str> {
    if is_value {
        return Some("Value");
    }
    // A replica that can take less than one of something is most likely measured by a share.
    let is_share = parse_quantity(target).is_some_and(|target| target < 1.0) && !promql::adds_up(query);
    let what = promql::likely_level(query).or(is_share.then_some("a ratio, since its target is below 1"))?;
    written.say(Level::Warning, format!("the metric looks like {what}, but AverageValue takes it for the fleet's total, so the fleet is value / target whatever its size; that is kept, but you probably mean targetType: Value"));
    Some("AverageValue")
}

/// A bare 80 for a metric that is known to run from 0 to 1 would be taken for 80%. To Kubernetes it is 80.
pub fn literal(metric: &str, target: String) -> String {
    static TABLE: LazyLock<Option<Table>> = LazyLock::new(|| Table::load(None).ok());
    let is_ratio = || TABLE.iter().any(|table| Lookup::new(table, &Query::named(metric), None).ratio);
    match target.parse() {
        Ok(value) if value > 1.0 && is_ratio() => in_thousandths(value),
        _ => target,
    }
}

/// Rounded up, as Kubernetes does.
fn in_thousandths(value: f64) -> String {
    let exact = parse_quantity(&format!("{value}k")).unwrap_or(value * 1000.0);
    format!("{}m", exact.ceil())
}

fn resource_source(resource: &str, target: String) -> Value {
    json!({"metricSourceType": "resource", "targetMetric": resource, "targetValue": target})
}

pub const ONE_CONTAINER: &str =
    "a resource source reads whole pods; scale on the pod, or write a prometheus source for that container";
pub const NO_SOURCE: &str =
    "none became a source, and a PodAutoscaler needs one; see what was dropped, and docs/sources.md";
