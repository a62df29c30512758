//! KEDA's `prometheus` trigger, as a source.

use std::time::Duration;

use serde_json::{Map, Value, json};
use url::form_urlencoded;

use super::auth::{self, Context};
use super::draft;
use super::field::Field;
use crate::api::{Polling, parse_quantity, promql};
use crate::text::{duration, parse_duration};

/// What KEDA's operator allows a trigger with no timeout, unless it has `KEDA_HTTP_DEFAULT_TIMEOUT`.
const DEFAULT_TIMEOUT: &str = "3s";

pub fn source<'a>(trigger: &Field<'a>, interval_seconds: u32, context: &Context<'a>) -> Option<Value> {
    let settings = trigger.key("metadata");
    let [endpoint, query] = ["serverAddress", "query"].map(|key| settings.key(key).required().text());
    let threshold = draft::quantity(&settings.key("threshold"));
    let (endpoint, query, threshold) = (endpoint?, query?, threshold?);
    let is_value = trigger.key("metricType").parsed("AverageValue or Value", |text| {
        ["AverageValue", "Value"].contains(&text).then_some(text == "Value")
    });
    let mut source = json!({
        "metricSourceType": "prometheus", "endpoint": endpoint, "path": path(&settings),
        "targetMetric": at_least_zero(&settings.key("query"), &query), "targetValue": draft::literal(&query, threshold.clone()),
        "targetType": draft::target_type(&trigger.key("metricType"), &query, &threshold, is_value == Some(true)),
        "activationValue": activation(&settings.key("activationThreshold"), context.reaches_zero),
        "absent": absent(&settings.key("ignoreNullValues")),
        "interval": format!("{interval_seconds}s"),
        "timeout": timeout(&settings.key("timeout")),
        "headers": headers(&settings),
    });
    settings.key("metricName").dropped("only named the metric for KEDA's HPA; a source goes by its query");
    auth::apply(trigger, context, &mut source)?;

    let is_insecure = settings.key("unsafeSsl").flag() == Some(true);
    if !endpoint.starts_with("https:") {
        if is_insecure || !source["tls"].is_null() {
            settings
                .key("serverAddress")
                .note("is not https, so its TLS settings do nothing and are left out");
        }
        source["tls"] = Value::Null;
    } else if is_insecure && source["tls"]["caSecretRef"].is_null() {
        source["tls"]["insecureSkipVerify"] = true.into();
    } else if is_insecure {
        settings.key("unsafeSsl").dropped("the server is checked against the CA; to skip that, put tls.insecureSkipVerify in place of caSecretRef");
    }
    Some(source)
}

/// KEDA reads a result below zero as 0. To a source it is missing, and so shrinks nothing.
fn at_least_zero(written: &Field, query: &str) -> String {
    if !promql::may_be_negative(query) {
        return query.to_owned();
    }
    if !promql::gives_series(query) {
        written.note("may be negative, which KEDA reads as 0, but which here is missing and holds the replicas; put clamp_min(..., 0) around it, with vector(...) inside if it is a scalar");
        return query.to_owned();
    }
    written.note("may be negative, which KEDA reads as 0, so it became clamp_min(..., 0); without that, a negative result holds the replicas");
    let end_of_comment = if query.contains('#') { "\n" } else { "" };
    format!("clamp_min({query}{end_of_comment}, 0)")
}

/// KEDA's `namespace` is one more parameter of the query, for Thanos' tenancy proxy.
fn path(settings: &Field) -> Option<String> {
    let namespace = settings.key("namespace").text().map(|namespace| ("namespace".to_owned(), namespace));
    let parameters = namespace.into_iter().chain(pairs(&settings.key("queryParameters")));
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
    (!query.is_empty()).then(|| format!("/api/v1/query?{query}"))
}

/// `a=1,b=2`. The text stays out of the error, as it may hold a credential.
fn pairs(field: &Field) -> Vec<(String, String)> {
    let pair = |pair: &str| pair.split_once('=').map(|(key, value)| (key.trim().into(), value.trim().into()));
    let pairs = field.text().map_or(Some(Vec::new()), |text| text.split(',').map(pair).collect());
    pairs.unwrap_or_else(|| {
        field.error("cannot be read; write name=value, with commas between");
        Vec::new()
    })
}

fn headers(settings: &Field) -> Map<String, Value> {
    let written = settings.key("customHeaders");
    let tenant = settings.key("cortexOrgID").text().map(|tenant| ("X-Scope-OrgID".to_owned(), tenant));
    let mut headers = Map::new();
    for (name, value) in tenant.into_iter().chain(pairs(&written)) {
        if name.eq_ignore_ascii_case("authorization") {
            written.error("holds an Authorization header, which a manifest may not; move it to a Secret and a TriggerAuthentication");
        } else if headers.insert(name, value.into()).is_some() {
            written.dropped("names a header twice, and only the last value is kept; join the values");
        }
    }
    headers
}

fn activation(written: &Field, reaches_zero: bool) -> Option<String> {
    let (text, value) = written.parsed("a number", |text| Some((text.to_owned(), parse_quantity(text)?)))?;
    if value < 0.0 {
        written.dropped("below zero it keeps the trigger active for good; write minReplicas: 1 for that");
    } else if value > 0.0 && reaches_zero {
        written.note("activationValue only gates waking: KEDA also goes to zero at or below it, but here the reading must be 0; if it never is, write the query as `(QUERY) > N` and keep absent: zero");
    }
    (value > 0.0).then_some(text)
}

fn absent(written: &Field) -> Option<&'static str> {
    let is_zero = written.flag().unwrap_or(true);
    if is_zero {
        let why = if written.is_set() { "is true" } else { "is true by default" };
        written.note(format!(
            "{why}, and became absent: zero, so an empty result shrinks the fleet; remove that to hold the replicas instead. NaN and negative results, which KEDA also takes for 0, hold them"
        ));
    }
    is_zero.then_some("zero")
}

fn timeout(written: &Field) -> String {
    let parse = |text: &str| text.parse().map(Duration::from_millis).or_else(|_| parse_duration(text)).ok();
    let span = written.parsed("milliseconds, or a duration such as 5s", parse).filter(|span| !span.is_zero());
    let Some(span) = span else { return DEFAULT_TIMEOUT.into() };
    let allowed = span.clamp(*Polling::TIMEOUTS.start(), *Polling::TIMEOUTS.end());
    if allowed != span {
        written.note(format!("is outside the range that a source takes, and became {}", duration(allowed)));
    }
    format!("{}ms", allowed.as_millis())
}
