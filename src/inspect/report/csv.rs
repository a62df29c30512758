//! A report as CSV, with a line for each model.

use anyhow::Result;
use serde_json::{Value, json};

use super::UsageReport;

/// Each column, and where a row's JSON has it.
const COLUMNS: [(&str, &str); 21] = [
    ("namespace", "/namespace"),
    ("name", "/name"),
    ("shadow", "/shadow"),
    ("from", "/from"),
    ("through", "/through"),
    ("gpuHours", "/gpuHours"),
    ("cost", "/cost"),
    ("unpricedGpuHours", "/unpricedGpuHours"),
    ("requests", "/requests"),
    ("lateRequests", "/lateRequests"),
    ("withinObjective", "/withinObjective"),
    ("objective", "/objective"),
    ("missingHours", "/missingHours"),
    ("blindHours", "/blindHours"),
    ("baseline", "/baseline/description"),
    ("savedGpuHours", "/saving/gpuHours"),
    ("savedCost", "/saving/cost"),
    ("estimatedSavedGpuHours", "/estimatedSaving/gpuHours"),
    ("estimatedSavedCost", "/estimatedSaving/cost"),
    ("sharedHours", "/sharedHours"),
    ("problem", "/problem"),
];

impl UsageReport {
    pub fn to_csv(&self) -> Result<String> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(COLUMNS.map(|(name, _)| name))?;
        for row in &self.rows {
            let row = json!(row);
            writer
                .write_record(COLUMNS.map(|(_, place)| cell(row.pointer(place).unwrap_or(&Value::Null))))?;
        }
        Ok(String::from_utf8(writer.into_inner()?)?)
    }
}

/// A spreadsheet runs text that looks like a formula, and changes a name such as `007` or `1e3`, unless an
/// apostrophe comes first.
fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text)
            if text.starts_with(['=', '+', '-', '@', '\t', '\r'])
                || text.parse::<f64>().is_ok_and(f64::is_finite) =>
        {
            format!("'{text}")
        }
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
