use std::time::Duration;

use serde_json::{Value, json};

use super::manifest::{self, Manifest};
use super::*;
use crate::core::{Change, Select};

/// A valid manifest with the values at these JSON pointers replaced.
fn with(edits: &[(&str, Value)]) -> Manifest {
    let mut document = json!({
        "apiVersion": "autoscaling.aibrix.ai/v1alpha1", "kind": "PodAutoscaler",
        "metadata": {"name": "chat", "namespace": "prod", "annotations": {}},
        "spec": {
            "scaleTargetRef": {"kind": "Deployment", "name": "chat"}, "maxReplicas": 8, "scalingStrategy": "KPA",
            "metricsSources": [{"metricSourceType": "pod", "port": "8000", "targetMetric": "q", "targetValue": "10"}],
        },
    });
    for (pointer, value) in edits {
        let pointer = pointer.replace("SOURCE", "/spec/metricsSources/0");
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        document.pointer_mut(parent).unwrap()[key] = value.clone();
    }
    manifest::parse(&document.to_string()).unwrap().autoscalers.remove(0)
}

fn config(edits: &[(&str, Value)]) -> PoolConfig {
    let manifest = with(edits);
    manifest.config.unwrap_or_else(|| panic!("{:?}", manifest.findings)).main().clone()
}

fn annotated(annotations: Value) -> (&'static str, Value) {
    ("/metadata/annotations", annotations)
}

#[test]
fn each_bad_field_is_named_once() {
    let night = |extra: Value| {
        let mut schedule = json!({"name": "n", "startTime": "22:00", "endTime": "06:00", "minReplicas": 2});
        schedule.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        json!([schedule])
    };
    let cases = [
        ("/spec/minReplicas", json!(9), "spec.minReplicas: 9 is above maxReplicas 8"),
        ("/spec/minReplicas", json!(-1), "spec.minReplicas: -1 is too low"),
        ("/spec/maxReplicas", json!("8"), "spec.maxReplicas: must not have quotes"),
        ("/spec/maxReplicas", Value::Null, "spec.maxReplicas: is required"),
        ("/spec/minReplica", json!(2), "spec.minReplica: is not a known field; did you mean minReplicas?"),
        ("/spec/scalingStrategy", json!("kpa"), "did you mean KPA?"),
        ("/kind", json!("PodAutoScaler"), "did you mean PodAutoscaler?"),
        ("/spec/metricsSources", Value::Null, "spec.metricsSources: needs at least one source"),
        ("/spec/metricsSources", json!([]), "spec.metricsSources: is empty"),
        ("/spec/observeWindowSeconds", json!(0), "write 1 to 3600"),
        ("/spec/scaleTargetRef/namespace", json!("other"), "spec.scaleTargetRef.namespace: `other` is not"),
        ("/spec/scaleTargetRef/name", json!("../secrets/x"), "spec.scaleTargetRef.name: "),
        ("/spec/scaleTargetRef/apiVersion", json!("apps/v1/x"), "spec.scaleTargetRef.apiVersion: "),
        ("/spec/subTargetSelector", json!({"roleName": "prefill"}), "only for a StormService"),
        ("SOURCE/targetValue", json!(0.5), "targetValue: 0.5 needs quotes"),
        ("SOURCE/targetValue", json!("0"), "targetValue: `0` is not a number above zero"),
        ("SOURCE/targetValue", json!("-3"), "targetValue: `-3`"),
        ("SOURCE/targetValue", json!("NaN"), "targetValue: `NaN`"),
        ("SOURCE/targetValue", json!("lots"), "targetValue: `lots`"),
        ("SOURCE/targetValue", json!("0,5"), "has a comma"),
        ("SOURCE/targetMetric", json!("q{a=\"b\"}"), "put labels in matchLabels"),
        ("SOURCE/port", json!("70000"), "port: `70000` is not a port"),
        ("SOURCE/path", json!("/a b"), "is not a URL path"),
        ("SOURCE/path", json!("/%2E%2e/secrets"), "is not a URL path"),
        ("SOURCE/metricSourceType", json!("prometheus"), "endpoint: is required"),
        ("SOURCE/metricSourceType", json!("resource"), "write cpu or memory"),
        ("SOURCE/tls", json!({"insecureSkipVerify": true}), "set protocolType: https"),
        ("/spec/schedules", night(json!({"timezone": "Mars/Base"})), "spec.schedules[0].timezone: "),
        ("/spec/schedules", night(json!({"daysOfWeek": ["Mon-Fri"]})), "spec.schedules[0].daysOfWeek: "),
        ("/spec/schedules", night(json!({"minReplicas": 9})), "9 would be above maxReplicas 8"),
        ("/spec/schedules", night(json!({"startTime": "9:00"})), "write HH:MM"),
        ("/spec/schedules", night(json!({"name": "Night Shift"})), "spec.schedules[0].name: "),
        (
            "/metadata/annotations",
            json!({"kpa.autoscaling.aibrix.ai/tolerance": "10"}),
            "tolerance]: `10` is not a share",
        ),
        (
            "/metadata/annotations",
            json!({"kpa.autoscaling.aibrix.ai/scale-down-delay": "soon"}),
            "delay]: `soon`",
        ),
        (
            "/metadata/annotations",
            json!({"autoscaling.aibrix.ai/max-scale-down-rate": "0.5"}),
            "factor of 1 or more",
        ),
        ("/metadata/annotations", json!({"autoscaling.aibrix.ai/scale-to-zero": true}), "true needs quotes"),
    ];
    for (pointer, value, expected) in cases {
        let manifest = with(&[(pointer, value)]);
        let said = joined(&manifest.findings.errors);
        assert!(
            manifest.config.is_none() && manifest.findings.errors.len() == 1 && said.contains(expected),
            "{pointer}: {said}"
        );
    }
}

#[test]
fn targets_are_numbers_quantities_or_percentages() {
    // text, is a ratio, servers report percent, value
    let cases = [
        ("60", false, false, 60.0),
        (" 100m ", false, false, 0.1),
        ("2Gi", false, false, 2_147_483_648.0),
        ("1e3", false, false, 1000.0),
        ("50%", false, false, 0.5),
        ("50%", false, true, 50.0),
        ("50", true, false, 0.5),
        ("50", true, true, 50.0),
        ("1", true, false, 1.0),
        ("101", true, false, 101.0),
    ];
    for (text, ratio, reports_percent, value) in cases {
        assert_eq!(
            WrittenTarget::parse(text).unwrap().meaning(ratio).value(reports_percent),
            value,
            "{text}"
        );
    }
}

#[test]
fn a_resource_targets_unit_follows_the_strategy_unless_it_is_written() {
    use ResourceUnit::*;
    let cases = [
        ("KPA", "cpu", "50", Millicores, 50.0),
        ("HPA", "cpu", "50", PercentOfRequests, 50.0),
        ("HPA", "cpu", "500m", Millicores, 500.0),
        ("APA", "cpu", "50%", PercentOfRequests, 50.0),
        ("APA", "memory", "1Ki", Bytes, 1024.0),
        ("HPA", "memory", "1", Bytes, 1_048_576.0),
    ];
    for (strategy, name, written, unit, value) in cases {
        let source = json!([{"metricSourceType": "resource", "targetMetric": name, "targetValue": written}]);
        let source = config(&[("/spec/scalingStrategy", json!(strategy)), ("/spec/metricsSources", source)])
            .sources
            .remove(0);
        assert_eq!(
            (source.kind, source.target),
            (SourceKind::Resource(unit), WrittenTarget::Quantity(value))
        );
    }
}

#[test]
fn an_endpoint_and_a_path_make_one_url() {
    let cases = [
        ("domain", "opt:8080", Some("metrics/a"), "http://opt:8080/metrics/a"),
        ("external", "opt", None, "http://opt:8000/metrics"),
        ("external", "https://opt:1/stats?x=1", None, "https://opt:1/stats?x=1"),
        ("domain", "opt:1", Some("//evil/@x?y"), "http://opt:1/evil/@x?y"),
        ("prometheus", "http://mimir:9009/prometheus/", None, "http://mimir:9009/prometheus/api/v1/query"),
    ];
    for (kind, endpoint, path, expected) in cases {
        let edits = [
            ("SOURCE/metricSourceType", json!(kind)),
            ("SOURCE/endpoint", json!(endpoint)),
            ("SOURCE/path", json!(path)),
        ];
        let (SourceKind::Page(url, _) | SourceKind::Prometheus(url, _)) =
            config(&edits).sources.remove(0).kind
        else {
            panic!()
        };
        assert_eq!(url.as_str(), expected);
    }
}

#[test]
fn older_spellings_are_read_and_newer_ones_win() {
    let old = json!({
        "kpa.autoscaling.aibrix.ai/tolerance": "0.3", "autoscaling.aibrix.ai/down-fluctuation-tolerance": "0.2",
        "kpa.autoscaling.aibrix.ai/scale-up-cooldown": "5s", "kpa.autoscaling.aibrix.ai/scale-down-delay": "3m",
        "kpa.autoscaling.aibrix.ai/panic-threshold": "1.5", "kpa.autoscaling.aibrix.ai/stable-window": "30s",
        "apa.autoscaling.aibrix.ai/window": "40s", "kpa.autoscaling.aibrix.ai/panic-window": "4s",
    });
    let read = |edits: &[(&str, Value)]| {
        let s = config(edits).settings;
        let seconds = [s.up.cooldown, s.down.cooldown, s.window, s.panic_window].map(|span| span.as_secs());
        ([s.up.tolerance, s.down.tolerance, s.panic_threshold, s.up.ready_rate, s.down.ready_rate], seconds)
    };
    assert_eq!(read(&[]), ([0.0, 0.0, 2.0, 1000.0, 2.0], [0, 300, 180, 60]));
    assert_eq!(read(&[annotated(old.clone())]), ([0.3, 0.2, 1.5, 1000.0, 2.0], [5, 180, 30, 4]));
    assert_eq!(read(&[annotated(old.clone()), ("/spec/scalingStrategy", json!("APA"))]).1[2], 40);

    let mut both = old;
    let newer = [
        ("scale-up-tolerance", "0.05"),
        ("scale-down-tolerance", "6%"),
        ("scale-up-cooldown-window", "1s"),
        ("scale-down-cooldown-window", "2s"),
        ("panic-threshold", "3"),
        ("max-scale-up-rate", "4"),
        ("max-scale-down-rate", "5"),
    ];
    for (key, value) in newer {
        both[format!("autoscaling.aibrix.ai/{key}")] = json!(value);
    }
    let edits =
        [annotated(both), ("/spec/observeWindowSeconds", json!(20)), ("/spec/panicWindowSeconds", json!(3))];
    assert_eq!(read(&edits), ([0.05, 0.06, 3.0, 4.0, 5.0], [1, 2, 20, 3]));
}

#[test]
fn an_unknown_annotation_is_a_warning_with_the_nearest_key() {
    let manifest =
        with(&[annotated(json!({"autoscaling.aibrix.ai/scale-down-delay": "1m", "example.com/x": "1"}))]);
    assert!(manifest.config.is_some());
    assert!(
        joined(&manifest.findings.warnings)
            .ends_with("the nearest is kpa.autoscaling.aibrix.ai/scale-down-delay")
    );
    assert_eq!(manifest.findings.warnings.len(), 1);
}

#[test]
fn a_setting_under_labels_is_a_warning_that_names_it() {
    let key = "kpa.autoscaling.aibrix.ai/scale-down-delay";
    let manifest = with(&[("/metadata/labels", json!({key: "3m", "model.aibrix.ai/name": "chat"}))]);
    assert_eq!(
        joined(&manifest.findings.warnings),
        format!(
            "metadata.labels[{key}]: is a label, and so has no effect; move it under metadata.annotations"
        )
    );
    assert_eq!(manifest.config.unwrap().main().settings.down.cooldown, Duration::from_secs(300));
}

#[test]
fn a_manifest_in_aibrixs_manner_is_valid() {
    let found = manifest::parse(include_str!("../../tests/fixtures/aibrix-style.yaml")).unwrap().autoscalers;
    assert!(found.len() == 2 && found.iter().all(|one| one.config.is_some()), "{found:?}");
}

#[test]
fn a_status_with_no_checkpoint_gives_what_its_other_fields_show() {
    let restored = |edits: &[(&str, Value)], status: Value| {
        let model = status::Status::of(&json!({"status": status})).restore(with(edits).config.as_ref());
        model.checkpoints().next().unwrap().1
    };
    let condition = |kind: &str, reason: &str, message: &str| json!([{"type": kind, "status": "True", "reason": reason, "message": message, "lastTransitionTime": "2026-01-01T00:00:00Z"}]);
    let to_zero = json!([{"timestamp": "2026-01-01T00:00:00Z", "previousScale": 2, "newScale": 0, "reason": "", "success": true}]);
    for (status, is_ours) in [
        (json!({"actualScale": 0, "scalingHistory": to_zero}), true),
        (json!({"actualScale": 2, "desiredScale": 0}), true),
        (json!({"actualScale": 2, "desiredScale": 2, "scalingHistory": to_zero}), false),
        (json!({"actualScale": 0, "desiredScale": 0}), false),
        (
            json!({"actualScale": 0, "scalingHistory": to_zero, "conditions": condition("ScalingActive", "ScalingDisabled", "")}),
            false,
        ),
        (
            json!({"actualScale": 0, "scalingHistory": to_zero, "conditions": condition("AbleToScale", "TargetFound", "Deployment/other can be scaled")}),
            false,
        ),
        (
            json!({"actualScale": 0, "scalingHistory": to_zero, "checkpoint": {"version": 1, "target": "uid"}}),
            false,
        ),
        (json!({"actualScale": 0, "scalingHistory": to_zero, "checkpoint": {"version": 2}}), true),
    ] {
        assert_eq!(restored(&[], status.clone()).zero.is_some(), is_ours, "{status}");
    }
    for (recorded, percent) in [(50.0, &["q"][..]), (0.5, &[])] {
        let decision = json!({"current": 1, "desired": 1, "steps": [], "sources": [{"metric": "q", "target": recorded}]});
        assert_eq!(
            restored(&[("SOURCE/targetValue", json!("50%"))], json!({"decision": decision})).percent,
            percent
        );
    }
}

#[test]
fn behavior_overrides_only_what_it_gives() {
    let down = json!({"stabilizationWindowSeconds": 7, "selectPolicy": "Min", "tolerance": "50m",
        "policies": [{"type": "Percent", "value": 25, "periodSeconds": 60}]});
    let settings =
        config(&[("/spec/scalingStrategy", json!("HPA")), ("/spec/behavior", json!({"scaleDown": down}))])
            .settings;
    assert_eq!(
        (settings.down.cooldown, settings.down.select, settings.down.tolerance),
        (Duration::from_secs(7), Select::Min, 0.05)
    );
    assert_eq!(settings.down.policies[0].change, Change::Share(0.25));
    assert_eq!(settings.up.policies.len(), 2);
}

#[test]
fn schedules_follow_their_zone_past_midnight_and_through_clock_changes() {
    // start, end, days, instant, open. New York's clocks change on 8 March and 1 November 2026.
    let cases = [
        ("09:00", "18:00", vec!["Mon"], "2026-01-05T14:00Z", true),
        ("09:00", "18:00", vec!["Mon"], "2026-01-05T13:59Z", false),
        ("09:00", "18:00", vec!["Mon"], "2026-01-05T23:00Z", false),
        ("09:00", "18:00", vec!["monday"], "2026-07-06T13:00Z", true),
        ("22:00", "06:00", vec!["Fri"], "2026-01-10T10:00Z", true),
        ("22:00", "06:00", vec!["Fri"], "2026-01-09T10:00Z", false),
        ("00:00", "00:00", vec!["Sun"], "2026-01-12T04:59Z", true),
        ("02:00", "02:30", vec!["Sun"], "2026-03-08T07:10Z", true),
        ("00:00", "01:30", vec!["Sun"], "2026-11-01T05:10Z", true),
        ("00:00", "01:30", vec!["Sun"], "2026-11-01T06:10Z", false),
    ];
    for (start, end, days, instant, open) in cases {
        let schedule = json!([{"name": "s", "timezone": "America/New_York", "daysOfWeek": days,
            "startTime": start, "endTime": end, "minReplicas": 4}]);
        let limits = config(&[("/spec/schedules", schedule)]).limits;
        let bounds = limits.at(instant.parse().unwrap());
        assert_eq!(
            (bounds.min, bounds.max, bounds.schedule.is_some()),
            (if open { 4 } else { 1 }, 8, open),
            "{start} {instant}"
        );
    }
}

#[test]
fn zero_needs_something_that_wakes_the_workload() {
    let may =
        |edit: (&str, Value)| config(&[("/spec/minReplicas", json!(0)), edit]).limits.was_meant_to_wake();
    assert!(!may(("/spec/maxReplicas", json!(3))));
    assert!(may(("SOURCE/metricSourceType", json!("external"))));
    assert!(may(annotated(json!({"autoscaling.aibrix.ai/scale-to-zero": "true"}))));
    assert!(may((
        "/spec/schedules",
        json!([{"name": "s", "startTime": "09:00", "endTime": "10:00", "minReplicas": 1}])
    )));
    assert!(!may((
        "/spec/schedules",
        json!([{"name": "s", "startTime": "09:00", "endTime": "10:00", "maxReplicas": 2}])
    )));
}

#[test]
fn other_kinds_and_empty_documents_are_skipped_and_lists_are_opened() {
    let ours = with(&[]).document;
    let text = format!(
        "# a comment\n---\n---\nkind: Service\n---\n{ours}\n---\n{}\n",
        json!({"kind": "List", "items": [ours]})
    );
    let found = manifest::parse(&text).unwrap();
    assert_eq!((found.autoscalers.len(), found.others.len()), (2, 1));
}

#[test]
#[ignore = "reads ../shared"]
fn every_aibrix_sample_is_valid() {
    for file in crate::test_support::shared_files("aibrix/manifests") {
        let found = manifest::load(&file).unwrap().autoscalers;
        assert!(
            !found.is_empty() && found.iter().all(|one| one.config.is_some()),
            "{}: {found:?}",
            file.display()
        );
    }
}

fn our_schema() -> Value {
    crd::crd::<PodAutoscaler>()["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take()
}

fn fields<'a>(at: &str, schema: &'a Value) -> Vec<(String, &'a Value)> {
    let schema = schema.get("items").unwrap_or(schema);
    let children = schema["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, child)| (format!("{at}.{key}"), child));
    children.flat_map(|(path, child)| fields(&path, child).into_iter().chain([(path, child)])).collect()
}

#[test]
fn every_field_has_a_description() {
    let schema = our_schema();
    let bare: Vec<_> =
        fields("", &schema).into_iter().filter(|(_, field)| !field["description"].is_string()).collect();
    assert!(bare.is_empty(), "{bare:?}");
}

#[test]
#[ignore = "reads ../shared"]
fn the_schema_has_every_field_of_aibrixs() {
    let files = crate::test_support::shared_files("aibrix");
    let text =
        std::fs::read_to_string(files.iter().find(|file| file.ends_with("crd.yaml")).unwrap()).unwrap();
    let theirs: Value = serde_saphyr::from_str(&text).unwrap();
    let ours = our_schema();
    let ours: std::collections::BTreeMap<_, _> = fields("", &ours).into_iter().collect();
    for (path, field) in fields("", &theirs["spec"]["versions"][0]["schema"]["openAPIV3Schema"]) {
        if path.matches('.').count() > 1 {
            let our = ours.get(&path).unwrap_or_else(|| panic!("{path} is missing"));
            assert!(our["type"] == field["type"] || our["x-kubernetes-int-or-string"] == true, "{path}");
        }
    }
}
