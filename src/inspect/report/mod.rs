//! What each model used, served and saved in a period, from the statuses alone.

mod csv;
mod figures;
mod html;
mod model;
#[cfg(test)]
mod tests;
mod words;

use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

pub use self::figures::UsageFigures;
pub use self::model::{ModelRow, StoredAutoscaler};
pub use self::words::COLUMNS;
use crate::core::usage::BaselineKind;

/// What a report is asked for.
pub struct ReportOptions {
    pub period: Range<Timestamp>,
    pub now: Timestamp,
    /// The zone of the clock times that it gives.
    pub zone: TimeZone,
    pub baseline: Option<BaselineKind>,
    /// Of a GPU-hour that has no other price.
    pub gpu_price: Option<f64>,
}

#[derive(Serialize)]
pub struct UsageReport {
    /// The earliest and the latest time that any row covers.
    pub from: Option<Timestamp>,
    pub through: Option<Timestamp>,
    pub rows: Vec<ModelRow>,
    pub namespaces: Vec<NamespaceRow>,
    pub total: UsageFigures,
    #[serde(skip)]
    zone: TimeZone,
}

#[derive(Serialize)]
pub struct NamespaceRow {
    pub namespace: String,
    #[serde(flatten)]
    pub figures: UsageFigures,
}

impl UsageReport {
    pub fn new(autoscalers: Vec<StoredAutoscaler>, options: &ReportOptions) -> Self {
        let mut rows: Vec<_> = autoscalers.into_iter().map(|one| ModelRow::new(one, options)).collect();
        rows.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        let total = |rows: &[ModelRow]| UsageFigures::total(rows.iter().map(|row| &row.unshared));
        let namespace =
            |rows: &[ModelRow]| NamespaceRow { namespace: rows[0].namespace.clone(), figures: total(rows) };
        Self {
            from: rows.iter().filter_map(|row| row.from).min(),
            through: rows.iter().filter_map(|row| row.through).max(),
            namespaces: rows.chunk_by(|a, b| a.namespace == b.namespace).map(namespace).collect(),
            total: total(&rows),
            rows,
            zone: options.zone.clone(),
        }
    }
}
