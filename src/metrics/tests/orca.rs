use proptest::prelude::*;

use crate::metrics::orca::{LoadReport, ReportError};
use crate::metrics::{Absence, Aggregation};

fn value(header: &str, key: &str, combine: Aggregation) -> Result<f64, Absence> {
    LoadReport::parse(header.as_bytes()).unwrap().value(key, combine)
}

#[test]
fn a_key_is_found_in_either_format_with_or_without_its_prefix() {
    let headers = [
        "TEXT cpu_utilization=0.5, named_metrics.kv=1e-05, broken, named_metrics.x=?",
        r#"JSON {"cpu_utilization": 0.5, "named_metrics": {"kv": 1e-05}}"#,
        r#"json {"cpuUtilization": "0.5", "namedMetrics": {"kv": 0.00001}}"#,
    ];
    for header in headers {
        for (key, expected) in [("kv", 1e-5), ("named_metrics.kv", 1e-5), ("cpu_utilization", 0.5)] {
            assert_eq!(value(header, key, Aggregation::Sum), Ok(expected), "{header}");
        }
        assert!(matches!(value(header, "x", Aggregation::Sum), Err(Absence::NotFound(_))));
    }
}

#[test]
fn repeats_combine_and_nan_is_no_value() {
    let header = "TEXT named_metrics.q=1.0, named_metrics.q=3.0, named_metrics.n=nan, named_metrics.n=1";
    assert_eq!(value(header, "q", Aggregation::Sum), Ok(4.0));
    assert_eq!(value(header, "q", Aggregation::Avg), Ok(2.0));
    assert_eq!(value(header, "n", Aggregation::Max), Err(Absence::NotANumber));
    assert_eq!(LoadReport::parse(b"BIN CQAA"), Err(ReportError::UnknownFormat));
    assert_eq!(LoadReport::parse(b"JSON [1]"), Err(ReportError::BadJson));
}

proptest! {
    #![proptest_config(crate::test_support::seeded())]

    #[test]
    fn both_formats_read_back_what_was_written(metrics in prop::collection::btree_map("[a-z_]{1,9}", 0..1_000_000u32, 1..6)) {
        let pairs: Vec<_> = metrics.iter().map(|(key, value)| format!("named_metrics.{key}={:e}", f64::from(*value))).collect();
        let json = serde_json::json!({"named_metrics": metrics});
        for header in [format!("TEXT {}", pairs.join(", ")), format!("JSON {json}")] {
            for (key, written) in &metrics {
                prop_assert_eq!(value(&header, key, Aggregation::Sum), Ok(f64::from(*written)));
            }
        }
    }

    #[test]
    fn any_header_gives_a_usable_value_or_a_reason(header in "(TEXT |JSON )(q|=|,|1|-|e999|inf|[{}\":é ]){0,30}") {
        if let Ok(Ok(value)) = LoadReport::parse(header.as_bytes()).map(|report| report.value("q", Aggregation::Sum)) {
            prop_assert!(value.is_finite() && value >= 0.0);
        }
    }
}
