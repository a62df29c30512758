//! What each model used, served and saved in a period, from the statuses alone.

mod csv;
mod figures;
mod html;
mod model;
#[cfg(test)]
mod tests;
mod words;

use std::collections::HashMap;
use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

pub use self::figures::Figures;
pub use self::model::{ModelRow, StoredAutoscaler};
pub use self::words::COLUMNS;
use crate::core::usage::BaselineKind;

/// What a report is asked for.
pub struct Request {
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
    pub total: Figures,
    #[serde(skip)]
    zone: TimeZone,
}

#[derive(Serialize)]
pub struct NamespaceRow {
    pub namespace: String,
    #[serde(flatten)]
    pub figures: Figures,
}

impl UsageReport {
    pub fn new(autoscalers: Vec<StoredAutoscaler>, request: &Request) -> Self {
        let mut rows: Vec<_> = autoscalers.into_iter().map(|one| ModelRow::new(one, request)).collect();
        rows.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        mark_those_counted_twice(&mut rows);
        let total = |rows: &[ModelRow]| {
            Figures::total(rows.iter().filter(|row| row.counted_under.is_none()).map(|row| &row.figures))
        };
        let namespace =
            |rows: &[ModelRow]| NamespaceRow { namespace: rows[0].namespace.clone(), figures: total(rows) };
        Self {
            from: rows.iter().filter_map(|row| row.from).min(),
            through: rows.iter().filter_map(|row| row.through).max(),
            namespaces: rows.chunk_by(|a, b| a.namespace == b.namespace).map(namespace).collect(),
            total: total(&rows),
            rows,
            zone: request.zone.clone(),
        }
    }
}

/// A shadow records the same pods as the autoscaler that it watches, and the totals must have them once.
fn mark_those_counted_twice(rows: &mut [ModelRow]) {
    let mut order: Vec<_> = rows.iter_mut().filter(|row| row.figures.gpu_hours.is_some()).collect();
    order.sort_by_key(|row| (row.shadow, row.from));
    let mut first = HashMap::new();
    for row in order {
        let Some(target) = &row.target else { continue };
        let name = first.entry((row.namespace.clone(), target.clone())).or_insert_with(|| row.name.clone());
        row.counted_under = (row.shadow && *name != row.name).then(|| name.clone());
    }
}
