//! `inferscale convert`, against the API server and its own autoscaler.

use std::process::Command;

use serde_json::{Value, json};
use testbed::manifests::{condition, deployment, merged};
use testbed::{Load, run};

use crate::scene::*;

const SCALED_OBJECTS: &str = r#"
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata: {name: mimir}
spec:
  secretTargetRef:
    - {parameter: username, name: login, key: username}
    - {parameter: password, name: login, key: password}
    - {parameter: cert, name: client, key: tls.crt}
    - {parameter: key, name: client, key: tls.key}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: chat
  labels: {tier: "1", canary: "no"}
  annotations: {autoscaling.keda.sh/paused-replicas: "2"}
spec:
  scaleTargetRef: {name: chat}
  cooldownPeriod: 1800
  fallback: {failureThreshold: 3, replicas: 4}
  triggers:
    - type: prometheus
      metricType: Value
      authenticationRef: {name: mimir}
      metadata:
        serverAddress: https://mimir.invalid/prometheus
        query: |
          histogram_quantile(0.95,
            sum by (le) (rate(gateway_seconds_bucket{model="chat"}[1m])))
        threshold: "0.5"
        activationThreshold: "0.1"
        authModes: tls,basic
        customHeaders: X-Scope-OrgID=chat
        namespace: chat
        timeout: "2500"
    - type: cron
      metadata: {timezone: Asia/Tokyo, start: 0 18 * * 5, end: 30 10 * * 1, desiredReplicas: "3"}
    - {type: cpu, metricType: Utilization, metadata: {value: "70"}}
"#;

fn convert(input: &str) -> anyhow::Result<String> {
    run(Command::new(BINARY).args(["convert", "-f", "-"]), input)
}

fn hpa(name: &str, metric: Value, spec: Value) -> Value {
    let base = json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": name}, "spec": {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}, "maxReplicas": 20, "metrics": [metric]}});
    merged(base, json!({"spec": spec}))
}

#[test]
fn the_api_server_accepts_what_is_converted() {
    let scene = Scene::bare(Stage::shared(), "convert");
    let accepted = |input: &str| {
        scene
            .kubectl(&["apply", "--dry-run=server", "-o", "json", "-f", "-"], &convert(input).unwrap())
            .unwrap()
    };
    assert_has(&accepted(SCALED_OBJECTS), "clientCertSecretRef");

    let spec = json!({"behavior": {"scaleUp": {"stabilizationWindowSeconds": 77}}});
    scene.create(&hpa("exported", Metric::Pods.json("exported"), spec));
    let exports = ["v1", "v2"].map(|version| {
        convert(&scene.kubectl(&["get", &format!("hpa.{version}.autoscaling"), "-o", "yaml"], "").unwrap())
            .unwrap()
    });
    assert_eq!(exports[0], exports[1]);
    assert_has(&exports[0], "stabilizationWindowSeconds: 77");
    scene.kubectl(&["apply", "--dry-run=server", "-f", "-"], &exports[0]).unwrap();
}

#[test]
fn an_object_that_cannot_work_fails_by_name_and_gives_no_manifest() {
    let object = hpa("ingress", json!({"type": "Object", "object": {}}), json!({}));
    let failure = convert(&object.to_string()).unwrap_err().to_string();
    assert_has(&failure, "HorizontalPodAutoscaler ingress: not converted");
    assert_has(&failure, "dropped: spec.metrics[0]: ");
    assert!(!failure.contains("scalingStrategy"), "{failure}");
    assert_has(&convert("kind: Service").unwrap_err().to_string(), "holds no ScaledObject");
}

/// Memory stands for resources, as Kubernetes sets a young pod's CPU aside by the clock.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Metric {
    Pods,
    ExternalAverage,
    ExternalValue,
    MemoryAverage,
    MemoryUtilization,
}

impl Metric {
    /// Each has a target of 100, and a pod requests 100 bytes.
    fn json(self, load: &str) -> Value {
        let average = json!({"type": "AverageValue", "averageValue": "100"});
        let external =
            |target| json!({"type": "External", "external": {"metric": {"name": load}, "target": target}});
        let memory = |target| json!({"type": "Resource", "resource": {"name": "memory", "target": target}});
        match self {
            Self::Pods => json!({"type": "Pods", "pods": {"metric": {"name": "load"}, "target": average}}),
            Self::ExternalAverage => external(average),
            Self::ExternalValue => external(json!({"type": "Value", "value": "100"})),
            Self::MemoryAverage => memory(average),
            Self::MemoryUtilization => memory(json!({"type": "Utilization", "averageUtilization": 100})),
        }
    }
}

/// The size that Kubernetes' controller chose first. Its events keep that, however late we look.
fn first_decision(scene: &Scene, name: &str) -> u64 {
    let namespace = &scene.namespace;
    let mut size = None;
    scene.until(&format!("Kubernetes to decide on {name}"), || {
        let path = format!("/apis/autoscaling/v2/namespaces/{namespace}/horizontalpodautoscalers/{name}");
        let hpa = scene.client.get(&path).unwrap();
        size = if hpa["status"]["lastScaleTime"].is_null() {
            let has_decided = condition(&hpa, "ScalingActive")["status"] == "True";
            hpa["status"]["desiredReplicas"].as_u64().filter(|_| has_decided)
        } else {
            let selector = format!("reason%3DSuccessfulRescale,involvedObject.name%3D{name}");
            let events =
                scene.client.get(&format!("/api/v1/namespaces/{namespace}/events?fieldSelector={selector}"));
            let message = events.unwrap()["items"][0]["message"].as_str().map(str::to_owned);
            message.and_then(|text| text.strip_prefix("New size: ")?.split(';').next()?.parse().ok())
        };
        size.is_some()
    });
    size.unwrap()
}

#[test]
fn a_converted_hpa_decides_as_kubernetes_does_on_the_same_readings() {
    use Metric::*;
    let at_once = json!({"behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}}});
    let with = |spec: Value| merged(at_once.clone(), spec);
    let policy =
        |kind: &str, value: u32| json!({"policies": [{"type": kind, "value": value, "periodSeconds": 600}]});
    // The metric, the replicas, the reading in percent of the target, the spec, and the size to expect.
    let mut cases = vec![
        (Pods, 12, 91, at_once.clone(), 12),
        (ExternalAverage, 8, 87, at_once.clone(), 7),
        (Pods, 2, 500, at_once.clone(), 6),
        (Pods, 2, 180, json!({}), 4),
        (Pods, 2, 30, json!({}), 2),
        (Pods, 2, 190, with(json!({"maxReplicas": 3})), 3),
        (Pods, 3, 10, with(json!({"minReplicas": 2})), 2),
        (ExternalAverage, 2, 300, with(json!({"behavior": {"scaleUp": policy("Pods", 1)}})), 3),
        (ExternalAverage, 4, 10, with(json!({"behavior": {"scaleDown": policy("Percent", 50)}})), 2),
        (ExternalValue, 2, 190, with(json!({"behavior": {"scaleUp": {"selectPolicy": "Disabled"}}})), 2),
    ];
    for metric in [Pods, ExternalAverage, ExternalValue, MemoryAverage, MemoryUtilization] {
        for (percent, size) in [(30, 1), (60, 2), (108, 3), (112, 4), (190, 6)] {
            cases.push((metric, 3, percent, at_once.clone(), size));
        }
    }

    let mut scene = Scene::bare(Stage::shared(), "convert-same");
    let names = |index: usize| ["theirs", "ours"].map(|side| format!("{side}-{index}"));
    for (index, (metric, replicas, percent, ..)) in cases.iter().enumerate() {
        let total = if *metric == ExternalValue { *percent } else { percent * replicas };
        // No new pod becomes ready, so the readings stay as they are. A `Value` does not fall here as pods
        // are added, and would go on raising the fleet until the first of five steps had left its history.
        let load = Load { capacity: Some(*replicas as usize), ..Load::vllm(total.into()) };
        for name in names(index) {
            scene.client.set_load(&scene.namespace, &name, &load).unwrap();
            let mut workload = deployment(&name, *replicas);
            workload["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["memory"] =
                json!("100");
            scene.create(&workload);
        }
    }
    let mut to_convert = Vec::new();
    for (index, (metric, replicas, _, spec, _)) in cases.iter().enumerate() {
        let [theirs, ours] = names(index).map(|name| {
            scene.until_ready(&name, *replicas);
            scene.until("the load", || scene.cluster().world.load(&scene.namespace, &name).is_some());
            hpa(&name, metric.json(&name), spec.clone())
        });
        scene.create(&theirs);
        to_convert.push(ours);
    }
    let manifests = convert(&json!({"kind": "List", "items": to_convert}).to_string()).unwrap();
    scene.kubectl(&["create", "-f", "-"], &manifests).unwrap();
    scene.start(&["--scrape-interval=1s"]);

    for (index, case @ (_, replicas, _, _, expected)) in cases.iter().enumerate() {
        let [theirs, ours] = names(index);
        assert_eq!(first_decision(&scene, &theirs), *expected, "Kubernetes: {case:?}");
        let moves = *expected != u64::from(*replicas);
        scene.until(&format!("a decision on {case:?}"), || match moves {
            true => !scene.history(&ours).is_empty(),
            false => condition(&scene.autoscaler(&ours), "ScalingActive")["status"] == "True",
        });
        assert_eq!(scene.history(&ours).first(), moves.then_some(expected), "ours: {case:?}");
    }
}
