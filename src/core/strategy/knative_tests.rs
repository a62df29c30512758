//! KPA against decisions recorded from Knative's own autoscaler.

use std::time::Duration;

use serde_json::Value;

use crate::core::Settings;
use crate::core::strategy::kpa::Knative;
use crate::core::window::{Extreme, Total};

#[test]
#[ignore = "reads ../shared"]
fn kpa_makes_every_decision_that_knative_made() {
    let read = |file: &std::path::PathBuf| serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    assert_eq!(agree(crate::test_support::shared_files("kpa-vectors").iter().map(read)), 6000);
}

/// Worked out from Knative's rules: a burst starts a panic, which holds its answer for one stable window.
#[test]
fn kpa_panics_on_a_burst_and_calms_down_a_window_later() {
    let settings = serde_json::json!({"target": 10, "stableWindowSeconds": 4, "panicWindowSeconds": 2, "panicThreshold": 2,
        "maxScaleUpRate": 3, "maxScaleDownRate": 2, "scaleDownDelaySeconds": 0});
    // second, ready pods, fleet total, stable mean, panic mean, panicking, answer
    let rows = serde_json::json!([
        [0, 1, 10, 10, 10, false, 1],
        [1, 1, 90, 50, 50, true, 3],
        [2, 3, 50, 50, 70, true, 7],
        [3, 7, 10, 40, 30, true, 7],
        [4, 7, 10, 40, 10, true, 7],
        [5, 7, 10, 20, 10, true, 7],
        [6, 7, 10, 10, 10, true, 7],
        [7, 7, 10, 10, 10, false, 3],
    ]);
    assert_eq!(agree([serde_json::json!({"settings": settings, "rows": rows})]), 8);
}

/// Gives the number of decisions that were checked.
fn agree(vectors: impl IntoIterator<Item = Value>) -> usize {
    let mut checked = 0;
    for vector in vectors {
        let setting = |name: &str| vector["settings"][name].as_f64().unwrap();
        let seconds = |name| Duration::from_secs_f64(setting(name));
        let mut settings = Settings::defaults(super::StrategyKind::named("KPA").unwrap());
        settings.window = seconds("stableWindowSeconds");
        settings.panic_window = seconds("panicWindowSeconds");
        settings.panic_threshold = setting("panicThreshold");
        settings.set_up_rate(setting("maxScaleUpRate"));
        settings.set_down_rate(setting("maxScaleDownRate"));

        let (mut kpa, mut delay) = (Knative::default(), Extreme::highest());
        for row in vector["rows"].as_array().unwrap() {
            let (now, total) = (Duration::from_secs(row[0].as_u64().unwrap()), row[2].as_f64().unwrap());
            kpa.record(&settings, now, Total { low: total, high: total }, 0.0);
            let Some(expected) = row[6].as_u64() else { continue };
            let ready = row[1].as_u64().unwrap() as u32;
            let answer = kpa.answer(&settings, now, ready, setting("target")).answer();
            let desired = delay.record(now, answer, seconds("scaleDownDelaySeconds"));

            let at = format!("{} {row}", vector["settings"]);
            assert_eq!(u64::from(desired), expected, "{at}");
            assert_eq!(Some(kpa.panicking()), row[5].as_bool(), "{at}");
            for (mean, column) in kpa.means(&settings).into_iter().zip([3, 4]) {
                assert!((mean - row[column].as_f64().unwrap()).abs() < 2e-6, "{mean} at {at}");
            }
            checked += 1;
        }
    }
    checked
}
