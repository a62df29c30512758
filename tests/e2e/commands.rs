//! `explain`, `check` and `run --shadow`.

use std::process::Command;

use serde_json::{Value, json};
use testbed::manifests::{merged, pod_source};
use testbed::{Fault, Load, Options, run};

use crate::scene::*;

fn offline(input: &str) -> anyhow::Result<String> {
    run(
        Command::new(BINARY)
            .args(["check", "-f", "-"])
            .env("KUBECONFIG", "/nonexistent")
            .env_remove("KUBERNETES_SERVICE_HOST"),
        input,
    )
}

#[test]
fn check_needs_no_cluster_and_names_the_file_and_field() {
    let clean = std::fs::read_to_string(testbed::repository("config/samples/vllm.yaml")).unwrap();
    let said = offline(&clean).unwrap();
    assert_has(&said, "(stdin): vllm: valid\n1 PodAutoscaler, 0 errors, 0 warnings\nNo metric was tried");
    assert_eq!(
        offline(&format!("\u{feff}---\n# only a comment\n---\n{clean}---\n").replace('\n', "\r\n")).unwrap(),
        said
    );

    let error = offline(&format!(
        "kind: Service\n---\n{}",
        clean.replace("minReplicas", "minReplica").replace("\"0.1\"", "0.1")
    ))
    .unwrap_err()
    .to_string();
    assert_has(&error, "exit status: 1");
    assert_has(
        &error,
        "(stdin): vllm: error: spec.minReplica: is not a known field; did you mean minReplicas?",
    );
    assert_has(&error, "spec.metricsSources[0].targetValue: 0.1 needs quotes");
    assert_has(&error, "2 errors, 0 warnings; 1 document of another kind skipped");
    assert_has(&offline("").unwrap(), "warning: file: is empty");
    assert_has(&offline("a: [").unwrap_err().to_string(), "is not valid YAML");
}

#[test]
fn explain_shows_the_controllers_own_record_beside_each_pods_value() {
    let scene = Scene::local("explain", &[]);
    let faults = vec![Fault::Status(500), Fault::Page("num_requests_waiting 2".into())];
    scene.fleet_with("chat", 4, &Load { faults, ..Load::vllm(4.0) }, labelled("vllm"));
    scene.create(&merged(
        quick("chat", "APA", pod_source("num_requests_waiting", "10")),
        json!({"metadata": {"annotations": {COOLDOWN: "1h"}}}),
    ));
    scene.reports("chat", "ScalingActive", "SomePodsSilent");

    let explained = || {
        serde_json::from_str::<Value>(&scene.inferscale(&["explain", "chat", "-o", "json"], "").unwrap())
            .unwrap()
    };
    // The API server writes 10.0 as 10.
    let record =
        |decision: &Value| serde_json::from_str::<Value>(&decision.to_string().replace(".0,", ",")).unwrap();
    scene.until("one record in both", || {
        record(&explained()["decision"]) == record(&scene.autoscaler("chat")["status"]["decision"])
    });
    assert_eq!(
        (&explained()["decidedBy"], &explained()["decision"]["desired"]),
        (&json!("controller"), &json!(4))
    );

    // As a kubectl plugin.
    let folder = scene.cluster().path("plugins");
    std::fs::create_dir(&folder).unwrap();
    std::os::unix::fs::symlink(BINARY, folder.join("kubectl-inferscale")).unwrap();
    let mut kubectl = testbed::tool("kubectl").unwrap();
    kubectl
        .env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()))
        .env("KUBECONFIG", &scene.client.kubeconfig);
    let text = run(
        kubectl.args([
            "inferscale",
            "explain",
            "chat",
            "--arithmetic",
            "-n",
            "explain",
            "--context",
            "testbed",
        ]),
        "",
    )
    .unwrap();
    assert!(!text.contains('\u{1b}'));
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let parts = [
        "explain/chat: APA on Deployment/chat, 4 replicas, 4 ready",
        "- - HttpError: HTTP 500",
        "num_requests_waiting exact name 2",
        "vllm:num_requests_waiting name table, vllm 1",
        "total num_requests_waiting, 3 of 4 pods 4 filled in for the pods without a value 14",
        "size 14 / 10, rounded up 2 held by the cooldown after a start, 59m",
        "up: num_requests_waiting must average above 44 in total (now 14)",
        "down: the load is low enough; wait about 59m",
    ];
    parts.iter().for_each(|part| assert_has(&text, part));
    assert_has(&scene.inferscale(&["explain", "caht"], "").unwrap_err().to_string(), "the nearest is chat");
}

#[test]
fn a_hold_that_has_run_out_leaves_the_record_before_the_minutes_refresh() {
    let scene = Scene::local("expiry", &[]);
    scene.fleet("chat", 4, &Load::vllm(25.0));
    let slow = json!({"metadata": {"annotations": {COOLDOWN: "1h"}}});
    scene.create(&merged(on_queue("chat", json!({"observeWindowSeconds": 10})), slow));
    let record = || scene.autoscaler("chat")["status"]["decision"].to_string();
    scene.until("panic mode", || record().contains("panic mode"));
    testbed::wait_for("the cooldown alone", std::time::Duration::from_secs(45), || {
        Ok(record().contains("cooldown") && !record().contains("panic mode"))
    })
    .unwrap();
}

/// No controller runs here: these pods can be reached only through the API server.
#[test]
fn check_tries_each_metric_through_the_api_servers_pod_proxy() {
    let scene = Scene::bare(Stage::start(&Options { behind_proxy: true, ..Options::default() }), "laptop");
    scene.fleet(
        "chat",
        2,
        &Load {
            faults: vec![Fault::SlashAndGzip],
            orca: "TEXT named_metrics.q={share}".into(),
            ..Load::vllm(45.0)
        },
    );
    let check = |sources: Value| {
        scene.inferscale(
            &["check", "-f", "-"],
            &on_queue("chat", json!({"metricsSources": sources})).to_string(),
        )
    };
    let said = check(json!([pod_source(QUEUE, "10")])).unwrap();
    assert_has(
        &said,
        "It would scale from 2 to 5: 2 of 2 pods: vllm:num_requests_waiting totals 45, target 10 a pod, so 5",
    );
    let orca = merged(pod_source("q", "15"), json!({"metricSourceType": "orca"}));
    assert_has(
        &check(json!([pod_source("vllm:generation_tokens_total", "1000"), orca])).unwrap(),
        "the largest is 3",
    );
    let error = check(json!([pod_source("num_requests_waiting", "10")])).unwrap_err().to_string();
    assert_has(
        &error,
        "error: spec.metricsSources[0]: MetricNotFound: `num_requests_waiting` is not exposed",
    );
    assert_eq!(scene.replicas("chat"), Some(2));
}

#[test]
fn a_shadow_reports_how_it_would_differ_and_writes_nothing_though_it_could() {
    let mut scene = Scene::bare(Stage::shared(), "shadow");
    let account = scene.release(&["rbac.removeIdlestFirst=true"]);
    let mark = scene.cluster().audit_mark().unwrap();
    scene.start_as(&account, &["--shadow", "--leader-elect", "--leader-elect-namespace=shadow"]);
    for (name, replicas, total) in [("small", 2, 45.0), ("large", 4, 5.0)] {
        scene.fleet(name, replicas, &Load::vllm(total));
        scene.create(&on_queue(name, json!({"removeIdlestFirst": true})));
    }
    scene.create(&on_queue("no-target", json!({})));
    let shadow = &scene.controllers[0];
    for line in ["would run 5 where there are 2", "would run 1 where there are 4", "TargetNotFound"] {
        scene.until(line, || shadow.process.log().contains(line));
    }
    for (name, direction) in [("small", "more"), ("large", "fewer")] {
        let series = format!(
            "inferscale_shadow_replica_hours_total{{namespace=\"shadow\",name=\"{name}\",direction=\"{direction}\"}}"
        );
        scene.until(&series, || shadow.metric(&series).unwrap() > Some(0.0));
    }
    let calls: Vec<_> = scene
        .cluster()
        .audit_since(mark)
        .unwrap()
        .into_iter()
        .filter(|call| call.is_from("shadow"))
        .collect();
    assert!(!calls.is_empty() && !calls.iter().any(|call| call.is_write()), "{calls:?}");
    assert_eq!([scene.replicas("small"), scene.replicas("large")], [Some(2), Some(4)]);
}

#[test]
fn a_kubeconfig_gives_its_namespace_its_inline_authority_and_its_credential_plugin() {
    let scene = Scene::bare(Stage::shared(), "kubeconfig");
    scene.create(&on_queue("chat", json!({})));
    let flat = scene.client.kubectl(&["config", "view", "--flatten", "-o", "json"], "").unwrap();
    let mut config: Value = serde_json::from_str(&flat).unwrap();
    let version = "client.authentication.k8s.io/v1";
    let credential =
        json!({"apiVersion": version, "kind": "ExecCredential", "status": config["users"][0]["user"]});
    // It answers only if it is told of the cluster.
    let script = format!("case $KUBERNETES_EXEC_INFO in *https://*) echo '{credential}';; esac");
    config["users"][0]["user"] = json!({"exec": {"apiVersion": version, "command": "sh", "args": ["-c", script],
        "interactiveMode": "Never", "provideClusterInfo": true}});
    config["contexts"][0]["context"]["namespace"] = json!(scene.namespace);
    let file = scene.cluster().path("plugin.kubeconfig");
    std::fs::write(&file, config.to_string()).unwrap();

    let status =
        |flags: &[&str]| run(Command::new(BINARY).arg("status").args(flags).env("KUBECONFIG", &file), "");
    assert_has(&status(&[]).unwrap(), "chat");
    assert_has(&status(&["--context", "other"]).unwrap_err().to_string(), "has no context `other`");
}

#[test]
fn terminal_escapes_from_the_cluster_reach_no_output_no_log_and_no_status() {
    const HOSTILE: &str = "x\u{1b}[2J\u{9b}2J\r\nforged";
    let mut scene = Scene::local("escapes", &[]);
    scene.start(&["--shadow", "--log-format=json"]);
    scene.fleet("chat", 1, &Load::vllm(5.0));
    let secret = json!({"bearerTokenSecretRef": {"name": HOSTILE, "key": "token"}});
    let source = json!({"metricsSources": [merged(pod_source(QUEUE, "10"), secret)]});
    scene.create(&on_queue("chat", source));
    scene.until("a status", || scene.autoscaler("chat")["status"]["conditions"].is_array());
    scene.controllers.iter().for_each(|one| scene.until("a log", || one.process.log().contains("forged")));
    let assert_clean = |text: &str| {
        assert_has(text, "forged");
        assert!(
            !text.contains(|c: char| c.is_control() && c != '\n') && !text.contains("\nforged"),
            "{text:?}"
        );
    };
    scene.controllers.iter().for_each(|controller| assert_clean(&controller.process.log()));
    assert_clean(&scene.reports("chat", "ValidSpec", "InvalidSpec"));

    // Whoever may write a status can put anything there.
    scene.controllers.clear();
    let status = format!("{}/status", testbed::manifests::autoscaler_path(&scene.namespace, "chat"));
    let budget =
        json!({"name": HOSTILE.replace('\n', ""), "priority": 0, "asked": 1, "granted": 1, "held": 1});
    scene.client.patch(&status, &json!({"status": {"metrics": HOSTILE, "budget": budget}})).unwrap();
    for command in ["explain", "status"] {
        for format in ["text", "json"] {
            assert_clean(&scene.inferscale(&[command, "-o", format], "").unwrap());
        }
    }
}

#[test]
fn check_refuses_a_target_that_cannot_be_scaled() {
    let scene = Scene::bare(Stage::shared(), "unscalable");
    // Our own CRD stands for any that has no scale subresource.
    for (version, kind) in [("autoscaling.aibrix.ai/v1alpha1", "PodAutoscaler"), ("apps/v1", "DaemonSet")] {
        let manifest = on_queue("chat", json!({"scaleTargetRef": {"apiVersion": version, "kind": kind}}));
        let error = scene.inferscale(&["check", "-f", "-"], &manifest.to_string()).unwrap_err().to_string();
        assert_has(&error, "has no scale subresource");
        assert_has(&error, "1 error, 0 warnings");
    }
}

#[test]
fn check_and_explain_know_what_the_clusters_budget_holds_back() {
    let scene = Scene::local("held-back", &[]);
    crate::budget::create_budget(&scene, "held-back", 4, &[json!({})]);
    scene.fleet_with("chat", 1, &Load::vllm(55.0), crate::controls::with_gpus("chat", 2));
    scene.create(&on_queue("chat", json!({})));
    scene.reports("chat", "ScalingLimited", "BudgetExhausted");
    scene.until_ready("chat", 2);
    let explained = || scene.inferscale(&["explain", "chat", "--direct"], "").unwrap();
    scene.until("the shortfall", || {
        explained().contains("it needs more and not fewer: the load asks for 6, and it gets 2")
    });

    let day =
        json!({"schedules": [{"name": "day", "startTime": "09:00", "endTime": "17:00", "minReplicas": 3}]});
    let said =
        scene.inferscale(&["check", "--direct", "-f", "-"], &on_queue("chat", day).to_string()).unwrap();
    assert_has(
        &said,
        "warning: spec.schedules[0].minReplicas: 3 needs 6 GPUs, but GPUBudget held-back has only 4",
    );
}
