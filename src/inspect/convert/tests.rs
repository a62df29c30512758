use serde_json::{Value, json};
use testbed::manifests::merged;

use super::Level::{Dropped, Error, Note, Warning};
use super::*;
use crate::files::objects;

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

fn hpa(spec: &str) -> Value {
    let base = "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: chat},
        spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: chat}, maxReplicas: 8}}";
    merged(yaml(base), json!({"spec": yaml(spec)}))
}

fn trigger(patch: &str) -> Value {
    let base = "{type: prometheus, metadata: {serverAddress: 'https://prometheus:9090', query: sum(queue),
        threshold: '5', ignoreNullValues: 'false'}}";
    merged(yaml(base), yaml(patch))
}

fn scaled(spec: &str, triggers: &[Value]) -> Value {
    let base = json!({"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": {"name": "chat"},
        "spec": {"scaleTargetRef": {"name": "chat"}, "minReplicaCount": 1, "maxReplicaCount": 8, "triggers": triggers}});
    merged(base, json!({"spec": yaml(spec)}))
}

/// The first object's manifest, or null, and its notes.
fn converted(objects: &[Value]) -> (Value, Vec<super::Note>) {
    let conversion = convert(objects).0.remove(0);
    (conversion.manifest.as_deref().map(yaml).unwrap_or_default(), conversion.notes)
}

/// `part` is in the manifest, and there are just these notes, each on a field that ends so.
#[track_caller]
fn assert_gives(objects: &[Value], pointer: &str, part: &str, expected: &[(Level, &str)]) {
    let (manifest, notes) = converted(objects);
    assert_eq!(manifest.pointer(pointer).unwrap_or(&Value::Null), &yaml(part), "{objects:?}\n{notes:#?}");
    let fits = |(note, (level, field)): (&super::Note, &(Level, &str))| {
        note.level == *level && note.field.ends_with(field)
    };
    assert!(notes.len() == expected.len() && notes.iter().zip(expected).all(fits), "{objects:?}\n{notes:#?}");
    assert_eq!(manifest.is_null(), expected.iter().any(|(level, _)| *level == Error));
}

#[test]
fn an_hpas_metrics_keep_their_meaning_in_every_version() {
    let gives = |metric: &str, [kind, name, target]: [&str; 3], rest: &str| {
        let source = format!("metricSourceType: {kind}, targetMetric: '{name}', targetValue: '{target}'");
        let object = hpa(&format!("metrics: [{metric}]"));
        assert_gives(&[object], "/spec/metricsSources", &format!("[{{{source}, {rest}}}]"), &[]);
    };
    for (name, written, target) in [
        ("cpu", "target: {type: Utilization, averageUtilization: 70}", "70%"),
        ("cpu", "target: {type: AverageValue, averageValue: 2}", "2000m"),
        ("memory", "target: {averageValue: 1500}", "1.5k"),
        ("memory", "targetAverageValue: 2Gi", "2Gi"),
    ] {
        let metric = format!("{{type: Resource, resource: {{name: {name}, {written}}}}}");
        gives(&metric, ["resource", name, target], "");
    }
    let ratio = "vllm:kv_cache_usage_perc";
    for (written, name, target) in [
        ("metric: {name: queue}, target: {averageValue: 500m}", "queue", "500m"),
        (&format!("metricName: '{ratio}', targetAverageValue: 80"), ratio, "80000m"),
    ] {
        gives(&format!("{{type: Pods, pods: {{{written}}}}}"), ["custom", name, target], "");
    }
    let (labels, selector) =
        ("matchLabels: {a: b}", "matchExpressions: [{key: a, operator: In, values: [b]}]");
    for (written, rest) in [
        ("metric: {name: q}, target: {type: Value, value: 3}", "targetType: Value"),
        ("metricName: q, metricSelector: {matchLabels: {a: b}}, targetAverageValue: 3", labels),
        (&format!("metric: {{name: q, selector: {{{selector}}}}}, target: {{averageValue: 3}}"), labels),
    ] {
        gives(&format!("{{type: External, external: {{{written}}}}}"), ["external", "q", "3"], rest);
    }
}

#[test]
fn a_metric_with_no_counterpart_is_named_and_alone_gives_no_manifest() {
    for (metric, field) in [
        ("{type: Object, object: {metric: {name: q}}}", "metrics[0]"),
        ("{type: ContainerResource, containerResource: {name: cpu}}", "metrics[0]"),
        ("{type: Resource, resource: {name: nvidia.com/gpu}}", "resource"),
        (
            "{type: Pods, pods: {metric: {name: q, selector: {matchExpressions: [{key: a, operator: Exists}]}}}}",
            "matchExpressions[0]",
        ),
    ] {
        let alone = hpa(&format!("metrics: [{metric}]"));
        assert_gives(&[alone], "", "null", &[(Error, "spec.metrics"), (Dropped, field)]);
        let beside = hpa(&format!("{{metrics: [{metric}], targetCPUUtilizationPercentage: 50}}"));
        assert_gives(&[beside], "/spec/metricsSources/0/targetValue", "50%", &[(Dropped, field)]);
    }
}

#[test]
fn version_one_gives_up_what_it_keeps_in_annotations() {
    let annotations = json!({
        "autoscaling.alpha.kubernetes.io/metrics": r#"[{"type":"Pods","pods":{"metricName":"q","targetAverageValue":"4"}}]"#,
        "autoscaling.alpha.kubernetes.io/behavior": r#"{"ScaleUp":{"Policies":[{"Type":"Pods","Value":1,"PeriodSeconds":60}],"Tolerance":null}}"#,
        "autoscaling.alpha.kubernetes.io/conditions": "[]",
    });
    let patch = json!({"apiVersion": "autoscaling/v1", "metadata": {"annotations": annotations}});
    let old = [merged(hpa("{}"), patch)];
    let behavior = "{scaleUp: {policies: [{type: Pods, value: 1, periodSeconds: 60}]}}";
    assert_gives(&old, "/spec/behavior", behavior, &[]);
    let sources = "[{metricSourceType: custom, targetMetric: q, targetValue: '4'}]";
    assert_gives(&old, "/spec/metricsSources", sources, &[]);
    assert_gives(&old, "/metadata", "{name: chat}", &[]);
    assert_gives(&[hpa("{}")], "/spec/metricsSources/0/targetValue", "80%", &[(Note, "metrics")]);
}

#[test]
fn a_scaled_objects_settings_are_carried_over_or_named() {
    let cooldown = "/metadata/annotations/autoscaling.aibrix.ai~1scale-down-cooldown-window";
    let cases: &[(&str, &str, &str, &[_])] = &[
        ("{}", "/spec/scaleTargetRef", "{apiVersion: apps/v1, kind: Deployment, name: chat}", &[]),
        (
            "scaleTargetRef: {kind: statefulset}",
            "/spec/scaleTargetRef/kind",
            "StatefulSet",
            &[(Note, "kind")],
        ),
        ("minReplicaCount: null", "/spec/minReplicas", "0", &[(Note, "minReplicaCount")]),
        ("maxReplicaCount: null", "/spec/maxReplicas", "100", &[(Note, "maxReplicaCount")]),
        ("idleReplicaCount: 0", "/spec/minReplicas", "0", &[]),
        (
            "{idleReplicaCount: 0, minReplicaCount: 3}",
            "/spec/minReplicas",
            "3",
            &[(Dropped, "idleReplicaCount")],
        ),
        ("cooldownPeriod: 900", cooldown, "null", &[(Dropped, "cooldownPeriod")]),
        ("{cooldownPeriod: 7200, minReplicaCount: 0}", cooldown, "7200s", &[(Note, "cooldownPeriod")]),
        ("{cooldownPeriod: 30, minReplicaCount: 0}", cooldown, "null", &[(Note, "cooldownPeriod")]),
        (
            "{minReplicaCount: 0, advanced: {horizontalPodAutoscalerConfig: {behavior: {scaleDown: {stabilizationWindowSeconds: 60}}}}}",
            "/spec/behavior",
            "null",
            &[(Note, "cooldownPeriod")],
        ),
        (
            "advanced: {horizontalPodAutoscalerConfig: {behavior: {scaleUp: {tolerance: 0.05}}}}",
            "/spec/behavior",
            "{scaleUp: {tolerance: '0.05'}}",
            &[],
        ),
        ("pollingInterval: 5", "/spec/metricsSources/0/interval", "5s", &[]),
        ("pollingInterval: 60", "/spec/metricsSources/0/interval", "15s", &[]),
        ("advanced: {scalingModifiers: {}}", "/spec/minReplicas", "1", &[]),
        (
            "advanced: {scalingModifiers: {formula: a + b, target: '2'}}",
            "",
            "null",
            &[(Error, "scalingModifiers")],
        ),
        (
            "{minReplicas: 2, advanced: {new: {a: 1}}}",
            "/spec/minReplicas",
            "1",
            &[(Dropped, "spec.minReplicas"), (Dropped, "advanced.new")],
        ),
        ("minReplicaCount: 9", "", "null", &[(Error, "PodAutoscaler spec.minReplicas")]),
        ("maxReplicaCount: '${MAX}'", "", "null", &[(Error, "maxReplicaCount")]),
    ];
    for (spec, pointer, part, notes) in cases {
        assert_gives(&[scaled(spec, &[trigger("{}")])], pointer, part, notes);
    }
}

#[test]
fn a_fallback_is_kept_only_if_it_raises_the_replicas() {
    for (behavior, part, notes) in [
        ("null", "{replicas: 4, after: 45s}", &[(Note, "fallback")][..]),
        ("currentReplicas", "null", &[]),
        ("currentReplicasIfLower", "null", &[(Dropped, "fallback")]),
    ] {
        let spec = format!("fallback: {{failureThreshold: 3, replicas: 4, behavior: {behavior}}}");
        assert_gives(&[scaled(&spec, &[trigger("{}")])], "/spec/fallback", part, notes);
    }
}

#[test]
fn a_triggers_settings_are_carried_over_or_named() {
    let cases: &[(&str, &str, &str, &[_])] = &[
        ("{}", "absent", "null", &[]),
        ("metadata: {ignoreNullValues: null}", "absent", "zero", &[(Note, "ignoreNullValues")]),
        ("metricType: Value", "targetType", "Value", &[]),
        ("useCachedMetrics: true", "interval", "30s", &[]),
        ("metadata: {activationThreshold: '2.5'}", "activationValue", "'2.5'", &[]),
        ("metadata: {timeout: '1500'}", "timeout", "1500ms", &[]),
        ("{}", "timeout", "3s", &[]),
        ("metadata: {timeout: '0'}", "timeout", "3s", &[]),
        ("metadata: {timeout: 5m}", "timeout", "120000ms", &[(Note, "timeout")]),
        ("metadata: {timeout: '30'}", "timeout", "100ms", &[(Note, "timeout")]),
        ("metadata: {unsafeSsl: 'true'}", "tls", "{insecureSkipVerify: true}", &[]),
        (
            "metadata: {unsafeSsl: 'true', serverAddress: 'http://p'}",
            "tls",
            "null",
            &[(Note, "serverAddress")],
        ),
        ("metadata: {customHeaders: 'X-A=1, X-B=b='}", "headers", "{X-A: '1', X-B: 'b='}", &[]),
        (
            "metadata: {customHeaders: 'Authorization=Bearer x'}",
            "headers",
            "null",
            &[(Error, "customHeaders")],
        ),
        (
            "metadata: {namespace: a, queryParameters: 'b=c d'}",
            "path",
            "/api/v1/query?namespace=a&b=c+d",
            &[],
        ),
        (
            "metadata: {query: 'histogram_quantile(0.9, x)'}",
            "targetType",
            "AverageValue",
            &[(Warning, "metricType")],
        ),
        ("metadata: {threshold: '0'}", "", "null", &[(Error, "threshold"), (Error, "triggers")]),
        ("metadata: {treshold: '1'}", "targetValue", "'5'", &[(Dropped, "treshold")]),
        ("metadata: {awsRegion: eu-west-1}", "", "null", &[(Error, "triggers"), (Dropped, "triggers[0]")]),
        ("type: kafka", "", "null", &[(Error, "triggers"), (Dropped, "triggers[0]")]),
    ];
    for (patch, field, part, notes) in cases {
        let pointer = format!("/spec/metricsSources/0/{field}");
        assert_gives(&[scaled("{}", &[trigger(patch)])], &pointer, part, notes);
    }
    for (written, target) in [
        ("{type: cpu, metricType: Utilization, metadata: {value: '60'}}", "60%"),
        ("{type: cpu, metadata: {type: AverageValue, value: '1.1'}}", "1100m"),
        ("{type: memory, metricType: AverageValue, metadata: {value: 1Gi}}", "1Gi"),
    ] {
        assert_gives(&[scaled("{}", &[yaml(written)])], "/spec/metricsSources/0/targetValue", target, &[]);
    }
}

#[test]
fn a_minimum_of_zero_becomes_one_only_if_nothing_could_wake_the_workload() {
    let engines = || trigger("metadata: {query: 'sum(vllm:num_requests_waiting)'}");
    let external = "{type: External, external: {metricName: tgi_wait_seconds, targetAverageValue: 3}}";
    let external = hpa(&format!("{{minReplicas: 0, metrics: [{external}]}}"));
    for (object, min, notes) in [
        (scaled("minReplicaCount: null", &[engines()]), "1", &[(Note, "minReplicaCount")][..]),
        (scaled("idleReplicaCount: 0", &[engines()]), "1", &[(Note, "idleReplicaCount")]),
        (scaled("minReplicaCount: 0", &[engines(), trigger("{}")]), "0", &[]),
        (scaled("minReplicaCount: 0", &[engines(), cron("0 8 * * *", "0 9 * * *", 2)]), "0", &[]),
        (external, "1", &[(Warning, "targetAverageValue"), (Note, "minReplicas")]),
    ] {
        assert_gives(&[object], "/spec/minReplicas", min, notes);
    }
}

#[test]
fn credentials_stay_references_to_their_secrets() {
    let entry = |(parameter, key): &(&str, &str)| json!({"parameter": parameter, "name": "s", "key": key});
    let refs = |pairs: &[(&str, &str)]| json!({"secretTargetRef": Vec::from_iter(pairs.iter().map(entry))});
    let login = |[user, password]: [&str; 2]| refs(&[("username", user), ("password", password)]);
    let (grant, dropped) = ((Note, "authenticationRef"), (Dropped, "secretTargetRef[0]"));
    let refused = [(Error, "triggers"), (Dropped, "triggers[0]")];
    let cases: &[(&str, Value, &str, &str, &[_])] = &[
        ("bearer", refs(&[("bearerToken", "t")]), "bearerTokenSecretRef", "{name: s, key: t}", &[grant]),
        ("basic", login(["username", "password"]), "basicAuthSecretRef", "{name: s}", &[grant]),
        ("basic", login(["u", "p"]), "basicAuthSecretRef", "{name: s}", &[dropped, grant]),
        (
            "tls",
            refs(&[("cert", "tls.crt"), ("key", "tls.key"), ("ca", "ca.crt")]),
            "tls",
            "{clientCertSecretRef: {name: s}, caSecretRef: {name: s, key: ca.crt}}",
            &[grant],
        ),
        ("", refs(&[("bearerToken", "t")]), "bearerTokenSecretRef", "null", &[dropped, grant]),
        ("bearer", refs(&[]), "", "null", &[(Error, "authModes")]),
        ("custom", refs(&[]), "", "null", &refused),
        ("", json!({"podIdentity": {"provider": "gcp"}}), "", "null", &refused),
    ];
    for (modes, spec, field, part, notes) in cases {
        let patch = format!("{{authenticationRef: {{name: auth}}, metadata: {{authModes: '{modes}'}}}}");
        let auth = json!({"kind": "TriggerAuthentication", "metadata": {"name": "auth"}, "spec": spec});
        let pointer = format!("/spec/metricsSources/0/{field}");
        assert_gives(&[scaled("{}", &[trigger(&patch)]), auth], &pointer, part, notes);
    }
}

#[test]
fn another_namespaces_trigger_authentication_is_not_used() {
    let object = scaled("{}", &[trigger("authenticationRef: {name: auth}")]);
    let object = merged(object, yaml("metadata: {namespace: ours}"));
    let auth = yaml("{kind: TriggerAuthentication, metadata: {name: auth, namespace: theirs}}");
    assert_gives(&[object, auth], "", "null", &[(Error, "authenticationRef"), (Error, "triggers")]);
}

fn cron(start: &str, end: &str, replicas: u32) -> Value {
    json!({"type": "cron", "metadata": {"timezone": "Europe/Paris", "start": start, "end": end, "desiredReplicas": replicas.to_string()}})
}

/// Each schedule whose name has the `suffix` after the trigger's number, as its times and its days.
fn windows(manifest: &Value, suffix: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let is_chosen =
        |schedule: &&Value| text(&schedule["name"]).replace(|c: char| !c.is_alphabetic(), "")[4..] == *suffix;
    let window = |schedule: &Value| {
        let days =
            schedule["daysOfWeek"].as_array().into_iter().flatten().map(|day| format!(" {}", text(day)));
        let [start, end] = ["startTime", "endTime"].map(|key| text(&schedule[key]));
        format!("{start}-{end}{}", days.collect::<String>())
    };
    manifest["spec"]["schedules"].as_array().into_iter().flatten().filter(is_chosen).map(window).collect()
}

#[test]
fn a_cron_trigger_is_open_from_each_start_to_the_next_end_and_kedas_other_hours_are_named() {
    let cases: &[(&str, &str, &[&str], &str)] = &[
        ("0 8 * * *", "30 18 * * *", &["08:00-18:30"], ""),
        ("0 18 * * 5", "0 6 * * 1", &["18:00-06:00 Sun", "18:00-18:00 Fri Sat"], ""),
        ("0 9,14 * * 0", "0 12,17 * * 0", &["09:00-12:00 Sun", "14:00-17:00 Sun"], ""),
        (
            "0 8 * * 1-5",
            "0 18 * * *",
            &["08:00-18:00 Mon Tue Wed Thu Fri"],
            "so it is also active from Fri 18:00 to Sun 18:00;",
        ),
        (
            "0 22 * * MON-wed",
            "0 6 * * *",
            &["22:00-06:00 Mon Tue Wed"],
            "also active from Thu 06:00 to Mon 06:00;",
        ),
        (
            "*/15 9 * * *",
            "0 10 * * *",
            &["09:00-10:00"],
            "not active from Sun 09:00 to Sun 09:45, Mon 09:00 to Mon 09:45, Tue 09:00 to Tue 09:45, and 4 more",
        ),
        ("0 8,12 * * 1", "0 12,18 * * 1", &["08:00-12:00 Mon"], "also active from Mon 12:00 to Mon 18:00;"),
        ("0 8 1 * *", "0 9 1 * *", &[], "do not make weekly windows"),
        ("0 8 * * *", "0 8 * * *", &[], "do not make weekly windows"),
        ("*/0 8 * * *", "0 25 * * *", &[], "do not make weekly windows"),
    ];
    for (start, end, expected, note) in cases {
        let (manifest, notes) = converted(&[scaled("{}", &[cron(start, end, 3), trigger("{}")])]);
        assert_eq!(windows(&manifest, ""), *expected, "{start} to {end}");
        assert_eq!(notes.len(), usize::from(!note.is_empty()), "{notes:?}");
        assert!(notes.iter().all(|given| given.message.contains(note)), "{notes:?}");
    }
}

fn with_behavior(spec: &str, behavior: &str, triggers: &[Value]) -> Value {
    let advanced = format!("advanced: {{horizontalPodAutoscalerConfig: {{behavior: {{{behavior}}}}}}}");
    scaled(&format!("{{{spec}, {advanced}}}"), triggers)
}

#[test]
fn after_a_cron_window_all_its_replicas_stay_for_the_stabilization_window_and_one_for_the_cooldown() {
    let at_zero = "minReplicaCount: 0, cooldownPeriod: 1800";
    let cases: &[(_, _, _, &[_], &[_])] = &[
        (at_zero, "null", "0 18 * * 5", &["18:00-18:05 Fri"], &["18:05-18:30 Fri"]),
        (at_zero, "0", "50 23 * * 5", &[], &["23:50-00:20 Fri"]),
        (at_zero, "3600", "0 18 * * 5", &["18:00-19:00 Fri"], &[]),
        ("minReplicaCount: 0, cooldownPeriod: 61", "0", "0 18 * * 5", &[], &["18:00-18:02 Fri"]),
        ("minReplicaCount: 0, cooldownPeriod: 86400", "0", "0 18 * * 6", &[], &["18:00-18:00 Sat"]),
        ("minReplicaCount: 1, cooldownPeriod: 1800", "600", "0 18 * * 5", &["18:00-18:10 Fri"], &[]),
        ("minReplicaCount: 3", "600", "0 18 * * 5", &[], &[]),
    ];
    for (spec, window, end, all, one) in cases {
        let behavior = format!("scaleDown: {{stabilizationWindowSeconds: {window}}}");
        let (manifest, _) =
            converted(&[with_behavior(spec, &behavior, &[cron("0 8 * * 5", end, 3), trigger("{}")])]);
        assert_eq!(
            [windows(&manifest, "stabilization"), windows(&manifest, "cooldown")],
            [*all, *one],
            "{spec} {window}"
        );
        for schedule in manifest["spec"]["schedules"].as_array().unwrap() {
            assert_eq!(schedule["minReplicas"], if schedule["name"] == "cron-0-cooldown" { 1 } else { 3 });
        }
    }
    let twice_an_hour = scaled("{}", &[cron("0,30 * * * *", "10,40 * * * *", 3), trigger("{}")]);
    assert_gives(&[twice_an_hour], "/spec/schedules/48", "null", &[(Note, "triggers")]);
}

#[test]
fn a_behavior_that_delays_the_step_to_zero_is_named() {
    let [slow, all] = [("Pods", 1), ("Percent", 100)]
        .map(|(kind, value)| format!("{{type: {kind}, value: {value}, periodSeconds: 600}}"));
    let cases: &[(u32, &str, &[_])] = &[
        (0, "selectPolicy: Disabled", &[(Warning, "selectPolicy")]),
        (0, &format!("policies: [{slow}]"), &[(Note, "policies")]),
        (0, "policies: [{type: Percent, value: 50, periodSeconds: 60}]", &[(Note, "policies")]),
        (0, &format!("selectPolicy: Min, policies: [{slow}, {all}]"), &[(Note, "policies")]),
        (0, &format!("policies: [{slow}, {all}]"), &[]),
        (0, "policies: [{type: Pods, value: 8, periodSeconds: 60}]", &[]),
        (1, "selectPolicy: Disabled", &[]),
    ];
    for (min, rules, notes) in cases {
        let object = with_behavior(
            &format!("minReplicaCount: {min}"),
            &format!("scaleDown: {{{rules}}}"),
            &[trigger("{}")],
        );
        assert_gives(&[object], "/spec/behavior/scaleDown", &format!("{{{rules}}}"), notes);
    }
}

#[test]
fn what_held_keda_back_from_growing_and_does_not_here_is_named() {
    let triggers = [cron("0 8 * * *", "0 9 * * *", 2), trigger("{}")];
    let slowed = with_behavior("minReplicaCount: 1", "scaleUp: {stabilizationWindowSeconds: 60}", &triggers);
    assert_gives(&[slowed], "/spec/schedules/0/minReplicas", "2", &[(Note, "scaleUp")]);
    for (min, still_wakes) in [(0, true), (1, false)] {
        let paused = yaml("metadata: {annotations: {autoscaling.keda.sh/paused-scale-out: 'true'}}");
        let (_, notes) =
            converted(&[merged(scaled(&format!("minReplicaCount: {min}"), &triggers[1..]), paused)]);
        assert_eq!(notes[0].message.contains("still wakes"), still_wakes);
    }
}

#[test]
fn a_query_that_may_go_negative_reads_zero_there_or_is_named() {
    let noted = &[(Note, "query")][..];
    for (query, expected, notes) in [
        ("sum(queue) - 5", "clamp_min(sum(queue) - 5, 0)", noted),
        ("sum(delta(queue[1m])) # growth", "clamp_min(sum(delta(queue[1m])) # growth\n, 0)", noted),
        ("scalar(sum(queue)) - 5", "scalar(sum(queue)) - 5", noted),
        ("clamp_min(sum(queue) - 5, 0)", "clamp_min(sum(queue) - 5, 0)", &[]),
    ] {
        let object = scaled("{}", &[merged(trigger("{}"), json!({"metadata": {"query": query}}))]);
        assert_gives(&[object], "/spec/metricsSources/0/targetMetric", &json!(expected).to_string(), notes);
    }
}

#[test]
fn a_ratio_with_no_metric_type_is_warned_of_whether_its_name_or_its_threshold_shows_it() {
    for (query, threshold, is_ratio) in [
        ("max(llm_d_epp_flow_control_pool_saturation)", "0.8", true),
        ("sum(inference_extension_flow_control_pool_saturation)", "0.8", true),
        ("100 * max(gateway_saturation)", "80", true),
        ("max(gateway_pressure)", "0.8", true),
        ("sum(vllm:kv_cache_usage_perc)", "0.8", false),
        ("rate(gateway_requests_total[1m])", "0.5", false),
        ("max(gateway_queue)", "5", false),
    ] {
        let object =
            scaled("{}", &[trigger(&format!("metadata: {{query: '{query}', threshold: '{threshold}'}}"))]);
        let (written, notes) =
            if is_ratio { ("AverageValue", &[(Warning, "metricType")][..]) } else { ("null", &[][..]) };
        assert_gives(&[object], "/spec/metricsSources/0/targetType", written, notes);
    }
}

#[test]
fn a_hand_written_source_on_a_saturation_stays_valid_with_a_warning() {
    let (mut written, _) = converted(&[scaled("{}", &[trigger("{}")])]);
    written["spec"]["metricsSources"][0]["targetMetric"] = "max(pool_saturation)".into();
    let findings = manifest::parse(&written.to_string()).unwrap().autoscalers.remove(0).findings;
    assert!(findings.errors.is_empty());
    assert_eq!(findings.warnings[0].field, "spec.metricsSources[0].targetType");
}

#[test]
fn the_largest_of_overlapping_windows_comes_first() {
    let triggers = [cron("0 8 * * *", "0 18 * * *", 2), cron("0 11 * * *", "0 13 * * *", 20), trigger("{}")];
    let first = "/spec/schedules/0/minReplicas";
    assert_gives(&[scaled("{}", &triggers)], first, "8", &[(Note, "desiredReplicas")]);
    assert_gives(&[scaled("{}", &triggers[..1])], "", "null", &[(Error, "triggers")]);
}

#[test]
fn a_held_scaled_object_stays_held() {
    for (annotation, pointer, part) in [
        ("paused: 'true'", "/metadata/annotations", "{autoscaling.aibrix.ai/paused: 'true'}"),
        ("paused: 'no'", "/metadata/annotations", "{autoscaling.aibrix.ai/paused: 'true'}"),
        ("paused-replicas: '0'", "/metadata/annotations", "{autoscaling.aibrix.ai/pinned-replicas: '0'}"),
        ("paused-scale-in: 'true'", "/spec/behavior", "{scaleDown: {selectPolicy: Disabled}}"),
    ] {
        let patch = yaml(&format!("metadata: {{annotations: {{autoscaling.keda.sh/{annotation}}}}}"));
        assert_gives(&[merged(scaled("{}", &[trigger("{}")]), patch)], pointer, part, &[(Note, "]")]);
    }
}

#[test]
fn an_export_loses_the_servers_fields_and_kedas_own_hpa() {
    let exported = "{status: {hpaName: x}, metadata: {uid: u, resourceVersion: '1', finalizers: [finalizer.keda.sh],
        labels: {team: a, scaledobject.keda.sh/name: chat}, annotations: {kubectl.kubernetes.io/last-applied-configuration: x}}}";
    let object = merged(scaled("{}", &[trigger("{}")]), yaml(exported));
    let its_hpa = merged(hpa("{}"), yaml("metadata: {ownerReferences: [{kind: ScaledObject, name: chat}]}"));
    let list = objects(&json!({"kind": "List", "items": [object, its_hpa]}).to_string()).unwrap();
    assert_gives(&list, "/metadata", "{name: chat, labels: {team: a}}", &[]);
    assert_eq!(convert(&list).0.len(), 1);
    assert_gives(&[its_hpa], "", "null", &[(Error, "ownerReferences")]);
}

#[test]
fn any_field_of_the_wrong_shape_gives_a_manifest_or_an_error() {
    fn pointers(at: String, value: &Value, all: &mut Vec<String>) {
        for (key, value) in value.as_object().into_iter().flatten() {
            pointers(format!("{at}/{key}"), value, all);
        }
        for (index, value) in value.as_array().into_iter().flatten().enumerate() {
            pointers(format!("{at}/{index}"), value, all);
        }
        all.push(at);
    }
    let keda = scaled(
        "{minReplicaCount: 0, fallback: {replicas: 2, failureThreshold: 1}}",
        &[trigger("{}"), cron("0 8 * * *", "0 9 * * *", 2)],
    );
    let plain = hpa(
        "{metrics: [{type: Pods, pods: {metric: {name: q}, target: {averageValue: 1}}}], behavior: {scaleUp: {selectPolicy: Max}}}",
    );
    let shapes = ["null", "''", "é", "-1", "1e30", "[1]", "{a: 1}"].map(yaml);
    for object in [keda, plain] {
        let mut all = Vec::new();
        pointers(String::new(), &object, &mut all);
        for (pointer, wrong) in all.iter().flat_map(|at| shapes.iter().map(move |wrong| (at, wrong))) {
            let mut broken = object.clone();
            *broken.pointer_mut(pointer).unwrap() = wrong.clone();
            for conversion in convert(&[broken]).0 {
                let has_error = conversion.notes.iter().any(|note| note.level == Error);
                assert_eq!(conversion.manifest.is_none(), has_error, "{pointer}: {conversion:?}");
            }
        }
    }
}

#[test]
fn two_objects_of_one_name_are_told_that_they_collide() {
    let conversions = convert(&[hpa("{}"), scaled("{}", &[trigger("{}")])]).0;
    let warnings =
        |conversion: &Conversion| conversion.notes.iter().filter(|note| note.level == Warning).count();
    assert_eq!(conversions.iter().map(warnings).collect::<Vec<_>>(), [0, 1]);
}
