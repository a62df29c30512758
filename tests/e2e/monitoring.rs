//! The controller's own metrics, and the alerts and dashboard built on them.

use std::time::Duration;

use serde_json::{Value, json};
use testbed::manifests::{autoscaler, autoscaler_path, merged, pod_source};
use testbed::prometheus::Prometheus;
use testbed::{Fault, Load, repository, run, tool};

use crate::scene::*;

#[test]
fn promtool_passes_the_alert_rules() {
    let output = run(
        tool("promtool").unwrap().args(["test", "rules"]).arg(repository("tests/fixtures/alerts-test.yaml")),
        "",
    )
    .unwrap();
    assert_has(&output, "SUCCESS");
}

#[test]
fn every_dashboard_query_has_data_in_a_real_prometheus_and_series_go_with_their_autoscaler() {
    let mut scene = Scene::local("dashboard", &[]);
    scene.start(&["--shadow"]);
    let addresses: Vec<_> = scene.controllers.iter().map(|controller| controller.address.clone()).collect();
    let prometheus = Prometheus::start(scene.cluster(), &addresses, Duration::from_millis(500)).unwrap();
    crate::budget::create_budget(&scene, "dashboard", 8, &[json!({})]);
    scene.fleet("chat", 1, &Load::vllm(25.0));
    scene.create(&on_queue("chat", json!({})));
    scene.fleet_with("slo", 1, &Load::serving(5.0), crate::controls::with_gpus("slo", 1));
    let objective = json!({"metricsSources": null, "objective": {"timeToFirstToken": "2s"}});
    scene.create(&merged(autoscaler("slo", "SLO", json!({})), json!({"spec": objective})));
    // A query as a label value, to show that quotes and backslashes stay text.
    let query = json!({"metricSourceType": "prometheus", "endpoint": prometheus.address, "targetMetric": r#"up{a=~"\\d"}"#, "targetValue": "1"});
    scene.fleet("blind", 1, &Load::vllm(0.0));
    scene.create(&on_queue("blind", json!({"metricsSources": [pod_source("nonesuch", "1"), query]})));

    let read =
        |file: &str| std::fs::read_to_string(repository("charts/inferscale/files").join(file)).unwrap();
    let dashboard: Value = serde_json::from_str(&read("dashboard.json")).unwrap();
    let panels =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let variables =
        dashboard["templating"]["list"].as_array().unwrap().iter().filter_map(|variable| {
            variable["query"].as_str()?.strip_prefix("label_values(")?.rsplit_once(',')
        });
    let alerts = read("alerts.yaml");
    let alerted_on = alerts
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("inferscale_"));
    for query in panels
        .map(|target| target["expr"].as_str().unwrap())
        .chain(variables.map(|(series, _)| series))
        .chain(alerted_on)
    {
        let query =
            query.replace("$__rate_interval", "1m").replace("$namespace", "dashboard").replace("$name", ".*");
        scene.until(&query, || !prometheus.query(&query).unwrap().is_empty());
    }

    let controller = &scene.controllers[0];
    let series = |metric: &str, name: &str| {
        controller
            .metric(&format!("inferscale_autoscaler_{metric}{{namespace=\"dashboard\",name=\"{name}\""))
            .unwrap()
    };
    scene.until("the readings", || {
        [
            series("observed", "chat").map(f64::round),
            series("target", "chat"),
            series("current_replicas", "chat"),
        ] == [25.0, 10.0, 3.0].map(Some)
    });
    assert_eq!((series("blind", "blind"), series("observed", "blind")), (Some(2.0), None));
    scene.client.delete(&autoscaler_path(&scene.namespace, "chat")).unwrap();
    scene.until("its series to go", || !controller.metrics().unwrap().contains("name=\"chat\""));
}

#[test]
fn an_objective_whose_pods_all_fail_is_blind_in_each_pool_and_shows_no_share_in_time() {
    let scene = Scene::local("blind-objective", &[]);
    let mut healthy = Load::serving(20.0);
    healthy.page += "# TYPE vllm:request_success_total counter\nvllm:request_success_total {counter}\n";
    let failing = Load { fault: Some(Fault::Status(500)), ..healthy.clone() };
    scene.fleet("chat", 2, &healthy);
    scene.fleet("reader", 1, &healthy);
    let prefill = json!({"scaleTargetRef": {"kind": "Deployment", "name": "reader"}, "maxReplicas": 1});
    let spec = json!({"metricsSources": null, "objective": {"timeToFirstToken": "2s"}, "maxReplicas": 2, "prefill": prefill});
    scene.create(&merged(autoscaler("chat", "SLO", json!({})), json!({"spec": spec})));
    let blind = || {
        ["objective", "prefill/objective"].map(|source| {
            let labels = format!(r#"namespace="blind-objective",name="chat",source="{source}""#);
            scene.controllers[0].metric(&format!("inferscale_autoscaler_blind{{{labels}")).unwrap()
        })
    };
    let status = || scene.inferscale(&["status"], "").unwrap();
    scene.until("a share in time", || blind() == [Some(0.0); 2] && status().contains("100% in time"));

    scene.load("reader", &failing);
    scene.until("the prefill pool to be blind", || blind() == [Some(0.0), Some(1.0)]);
    scene.load("chat", &failing);
    scene.until("both to be blind", || blind() == [Some(1.0); 2] && status().contains("<unknown>"));
    assert_eq!(scene.autoscaler("chat")["status"]["decision"]["plan"]["withinObjective"], Value::Null);
    assert_has(
        &scene.inferscale(&["explain", "chat"], "").unwrap(),
        "down: the engines' metrics must have a value",
    );

    // The alert fires on these very series.
    let page = scene.controllers[0].metrics().unwrap();
    let series = page.lines().filter(|line| line.starts_with("inferscale_autoscaler_blind{")).map(|line| {
        let (series, value) = line.rsplit_once(' ').unwrap();
        json!({"series": series, "values": format!("{value}x15")})
    });
    let alerts = ["its objective", "its objective in the prefill pool"].map(|metric| {
        json!({"exp_labels": {"severity": "warning", "namespace": "blind-objective", "name": "chat", "metric": metric},
            "exp_annotations": {"summary": format!("blind-objective/chat has no value for {metric}.")}})
    });
    let test = json!({"rule_files": [repository("charts/inferscale/files/alerts.yaml")], "tests": [{"interval": "1m",
        "input_series": series.collect::<Vec<_>>(),
        "alert_rule_test": [{"eval_time": "12m", "alertname": "InferscaleBlind", "exp_alerts": alerts}]}]});
    let file = scene.cluster().path("blind-objective.json");
    std::fs::write(&file, test.to_string()).unwrap();
    assert_has(&run(tool("promtool").unwrap().args(["test", "rules"]).arg(file), "").unwrap(), "SUCCESS");
}
