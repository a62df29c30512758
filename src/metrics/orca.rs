//! ORCA load reports: the value of an `endpoint-load-metrics` header, in TEXT or JSON.

use serde_json::Value;

use super::{Absence, Aggregation};

const NAMED: &str = "named_metrics.";

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReportError {
    #[error("the load report is neither TEXT nor JSON")]
    UnknownFormat,
    #[error("the load report's JSON is malformed")]
    BadJson,
}

/// Keys with their values, in order. A key may repeat, once per engine of the pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LoadReport(pub Vec<(String, f64)>);

impl LoadReport {
    pub fn parse(header: &[u8]) -> Result<Self, ReportError> {
        let header = String::from_utf8_lossy(header);
        let (format, body) = header.trim().split_once([' ', '\t']).unwrap_or((header.trim(), ""));
        if format.eq_ignore_ascii_case("TEXT") {
            let entry = |pair: &str| {
                let (key, value) = pair.split_once('=')?;
                Some((key.trim().to_owned(), value.trim().parse().ok()?))
            };
            Ok(Self(body.split(',').filter_map(entry).collect()))
        } else if format.eq_ignore_ascii_case("JSON") {
            Self::from_json(body)
        } else {
            Err(ReportError::UnknownFormat)
        }
    }

    fn from_json(body: &str) -> Result<Self, ReportError> {
        let Ok(Value::Object(fields)) = serde_json::from_str(body) else { return Err(ReportError::BadJson) };
        // Protobuf's JSON form may write a number as a string, and a field in lowerCamelCase.
        let number = |value: &Value| value.as_f64().or_else(|| value.as_str()?.parse().ok());
        let mut entries = Vec::new();
        for (field, value) in &fields {
            let field: String = field
                .chars()
                .flat_map(|c| {
                    c.is_ascii_uppercase().then_some('_').into_iter().chain([c.to_ascii_lowercase()])
                })
                .collect();
            match value {
                Value::Object(map) => {
                    entries.extend(
                        map.iter()
                            .filter_map(|(key, value)| Some((format!("{field}.{key}"), number(value)?))),
                    );
                }
                value => entries.extend(number(value).map(|number| (field, number))),
            }
        }
        Ok(Self(entries))
    }

    /// The key as the table would know it.
    pub fn bare(key: &str) -> &str {
        key.strip_prefix(NAMED).unwrap_or(key)
    }

    /// The value of `key`, written with or without `named_metrics.`.
    pub fn value(&self, key: &str, combine: Aggregation) -> Result<f64, Absence> {
        let of = |wanted: &str| {
            combine.of(self.0.iter().filter(|(key, _)| key == wanted).map(|(_, value)| *value))
        };
        let value = of(key).or_else(|| of(&format!("{NAMED}{key}")));
        let names =
            || self.0.iter().map(|(key, _)| Self::bare(key)).filter(|key| super::Table::is_metric_name(key));
        Absence::check(value.ok_or_else(|| {
            Absence::not_found(Some(names().map(|key| crate::text::clip(key, 100)).collect()))
        })?)
    }
}
