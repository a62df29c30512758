//! From a running model to a report: `init`, a shadow, `explain` and `report`.

mod browser;
mod diagnoses;
mod platforms;
mod shadow;
mod tutorial;
mod usage;

use serde_json::Value;

use crate::scene::Scene;

/// One autoscaler's row of `inferscale report`.
pub fn report_row(scene: &Scene, name: &str) -> Value {
    let report: Value =
        serde_json::from_str(&scene.inferscale(&["report", "-o", "json"], "").unwrap()).unwrap();
    report["rows"].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap().clone()
}
