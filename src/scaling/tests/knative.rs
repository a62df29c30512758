//! KPA against decisions recorded from Knative's own autoscaler.

use std::time::Duration;

use serde_json::Value;

use crate::scaling::kpa::Kpa;
use crate::scaling::window::Extreme;
use crate::scaling::{Settings, Strategy};

#[test]
fn kpa_makes_every_decision_that_knative_made() {
    let Some(files) = crate::test_support::shared_files("kpa-vectors") else { return };
    let mut checked = 0;
    for file in &files {
        let vector: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        let setting = |name: &str| vector["settings"][name].as_f64().unwrap();
        let seconds = |name| Duration::from_secs_f64(setting(name));
        let mut settings = Settings::defaults(Strategy::Kpa);
        settings.window = seconds("stableWindowSeconds");
        settings.panic_window = seconds("panicWindowSeconds");
        settings.panic_threshold = setting("panicThreshold");
        settings.set_up_rate(setting("maxScaleUpRate"));
        settings.set_down_rate(setting("maxScaleDownRate"));

        let (mut kpa, mut delay) = (Kpa::default(), Extreme::highest());
        for row in vector["rows"].as_array().unwrap() {
            let (now, total) = (Duration::from_secs(row[0].as_u64().unwrap()), row[2].as_f64().unwrap());
            kpa.record(&settings, now, total);
            let Some(expected) = row[6].as_u64() else { continue };
            let ready = row[1].as_u64().unwrap() as u32;
            let answer = kpa.answer(&settings, now, ready, setting("target"), total).answer();
            let desired = delay.record(now, answer, seconds("scaleDownDelaySeconds"));

            let at = format!("{} {row}", file.display());
            assert_eq!(u64::from(desired), expected, "{at}");
            assert_eq!(Some(kpa.panicking()), row[5].as_bool(), "{at}");
            for (mean, column) in kpa.means(&settings).into_iter().zip([3, 4]) {
                assert!((mean - row[column].as_f64().unwrap()).abs() < 2e-6, "{mean} at {at}");
            }
            checked += 1;
        }
    }
    assert!(checked >= files.len(), "the vectors held no decisions");
    println!("{checked} decisions agree");
}
