//! The chart, the kustomize base, and every manifest that the project publishes.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use serde_json::{Value, json};
use testbed::manifests::merged;
use testbed::{Client, Cluster, Load, Options, repository, run, tool};

use crate::scene::*;

const CRD: &str = "autoscaling.aibrix.ai_podautoscalers.yaml";

fn read(path: &str) -> String {
    std::fs::read_to_string(repository(path)).unwrap()
}

fn documents(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple::<Value>(yaml)
        .unwrap()
        .into_iter()
        .filter(|document| !document.is_null())
        .collect()
}

fn helm(arguments: &[&str]) -> anyhow::Result<String> {
    run(tool("helm")?.args(arguments).current_dir(repository("")), "")
}

fn template(arguments: &[&str]) -> anyhow::Result<Vec<Value>> {
    let base = [
        "template",
        "inferscale",
        "charts/inferscale",
        "--namespace",
        "inferscale",
        "--kube-version",
        "1.34.0",
    ];
    Ok(documents(&helm(&[&base, arguments].concat())?))
}

fn files(folder: &str) -> Vec<PathBuf> {
    std::fs::read_dir(repository(folder))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file())
        .collect()
}

#[test]
fn generated_files_are_current() {
    for (file, flags) in [(CRD, &[][..]), ("autoscaling.inferscale.dev_gpubudgets.yaml", &["--gpu-budget"])] {
        let crd = run(Command::new(BINARY).arg("crd").args(flags), "").unwrap();
        for folder in ["crds", "charts/inferscale/crds"] {
            assert!(read(&format!("{folder}/{file}")) == crd, "{folder}/ is stale; run `make generate`");
        }
    }
    assert!(
        documents(&read("config/base/inferscale.yaml")) == template(&["--include-crds"]).unwrap(),
        "config/base is stale; run `make generate`"
    );
    assert_eq!(documents(&read("charts/inferscale/Chart.yaml"))[0]["appVersion"], env!("CARGO_PKG_VERSION"));
}

#[test]
fn the_chart_lints_refuses_unknown_values_and_needs_no_cluster_role_for_listed_namespaces() {
    helm(&["lint", "--strict", "charts/inferscale", "--values", "tests/fixtures/every-value.yaml"]).unwrap();
    assert_has(&template(&["--set", "replica=3"]).unwrap_err().to_string(), "replica");
    assert_has(&template(&["--set", "rbac.secrets[0].namespace=prod"]).unwrap_err().to_string(), "names");
    let kinds: Vec<_> = template(&["--values", "tests/fixtures/every-value.yaml"])
        .unwrap()
        .iter()
        .map(|object| object["kind"].to_string())
        .collect();
    for kind in ["Role", "ServiceMonitor", "PrometheusRule", "NetworkPolicy", "PodDisruptionBudget"] {
        assert!(kinds.contains(&format!("\"{kind}\"")), "{kind}");
    }
    assert!(!kinds.iter().any(|kind| kind.contains("Cluster")), "{kinds:?}");
}

#[test]
fn values_that_lack_the_charts_defaults_are_refused_with_the_way_to_upgrade() {
    for missing in ["enabled=null", "serviceAccount=null"] {
        assert_has(&template(&["--set", missing]).unwrap_err().to_string(), "--reset-then-reuse-values");
    }
}

fn may(client: &Client, user: &str, verb: &str, group: &str, resource: &str) -> bool {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let attributes = json!({"namespace": "default", "verb": verb, "group": group, "resource": resource, "subresource": subresource});
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {"user": user, "resourceAttributes": attributes}});
    client.create("", &review).unwrap()["status"]["allowed"] == true
}

pub fn can_scale_and_little_else(client: &Client) {
    let account = "system:serviceaccount:inferscale:inferscale";
    assert!(may(client, account, "update", "apps", "deployments/scale"));
    let refused = [
        ("list", "", "secrets"),
        ("get", "", "secrets"),
        ("update", "apps", "deployments"),
        ("patch", "apps", "deployments"),
        ("patch", "", "pods"),
        ("delete", "", "pods"),
        ("create", "", "pods"),
        ("create", "", "pods/eviction"),
        ("create", "", "pods/exec"),
        ("watch", "", "secrets"),
        ("delete", "apps", "deployments"),
        ("patch", "apps", "statefulsets"),
        ("update", "coordination.k8s.io", "leases"),
        ("get", "", "pods/proxy"),
        ("patch", "orchestration.aibrix.ai", "stormservices"),
        ("update", "autoscaling.aibrix.ai", "podautoscalers"),
    ];
    for (verb, group, resource) in refused {
        assert!(!may(client, account, verb, group, resource), "{verb} {resource}");
    }
}

#[test]
fn by_default_the_account_can_scale_and_little_else() {
    let stage = Stage::shared();
    can_scale_and_little_else(&stage.cluster.client);
    for role in ["view", "edit"] {
        let binding = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": role},
            "roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [{"kind": "User", "name": role}]});
        stage.cluster.client.create("default", &binding).unwrap();
    }
    let on_autoscalers =
        |user, verb| may(&stage.cluster.client, user, verb, "autoscaling.aibrix.ai", "podautoscalers");
    testbed::wait_for("the roles to aggregate", std::time::Duration::from_secs(60), || {
        Ok(on_autoscalers("view", "list")
            && on_autoscalers("edit", "create")
            && on_autoscalers("edit", "get"))
    })
    .unwrap();
    assert!(!on_autoscalers("view", "create"));
}

#[test]
fn a_platforms_values_reach_the_pod() {
    let of_kind = |objects: &[Value], kind: &str| {
        objects.iter().find(|one| one["kind"] == kind && one["metadata"]["name"] != "chat-activator").cloned()
    };
    let objects = template(&["--values", "tests/fixtures/every-value.yaml"]).unwrap();
    assert!(objects.iter().all(|object| object["metadata"]["labels"]["cost-centre"] == "4100"));
    assert_eq!(of_kind(&objects, "ServiceAccount"), None);
    assert_eq!(of_kind(&objects, "RoleBinding").unwrap()["subjects"][0]["name"], "platform");
    let endpoint = &of_kind(&objects, "ServiceMonitor").unwrap()["spec"]["endpoints"][0];
    assert!(endpoint["relabelings"].is_array() && endpoint["metricRelabelings"].is_array());
    let deployment = of_kind(&objects, "Deployment").unwrap();
    let (pod, container) =
        (&deployment["spec"]["template"]["spec"], &deployment["spec"]["template"]["spec"]["containers"][0]);
    assert_eq!(
        container["image"],
        format!("mirror.example.com/team/inferscale:0.1.0@sha256:{}", "0123456789abcdef".repeat(4))
    );
    assert_eq!(
        (&pod["serviceAccountName"], &pod["securityContext"]["runAsUser"]),
        (&json!("platform"), &json!(1000))
    );
    assert_eq!(
        pod["topologySpreadConstraints"][0]["labelSelector"]["matchLabels"]["app.kubernetes.io/name"],
        "inferscale"
    );
    assert_eq!(
        (pod["volumes"].as_array().unwrap().len(), container["volumeMounts"].as_array().unwrap().len()),
        (2, 2)
    );
    assert_eq!(container["args"].as_array().unwrap().last().unwrap(), "--scrape-timeout=3s");
    assert_has(&container["env"].to_string(), r#""NO_PROXY","value":".svc,.cluster.local,10.0.0.0/8""#);
    let scene = Scene::bare(Stage::shared(), "every-value");
    scene
        .kubectl(
            &["apply", "--dry-run=server", "--validate=strict", "-f", "-"],
            &merged(deployment, json!({"metadata": {"namespace": null}})).to_string(),
        )
        .unwrap();

    let pod = |arguments: &[&str]| {
        of_kind(&template(arguments).unwrap(), "Deployment").unwrap()["spec"]["template"]["spec"].take()
    };
    assert_eq!(
        pod(&[])["securityContext"],
        json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}})
    );
    let left = pod(&["--set", "podSecurityContext=null,securityContext=null"]);
    assert!(left["securityContext"].is_null() && left["containers"][0]["securityContext"].is_null());
    assert_eq!(template(&["--set", "enabled=false"]).unwrap(), [(); 0].map(|()| Value::Null));
    assert_has(
        &template(&["--set", "serviceAccount.create=false"]).unwrap_err().to_string(),
        "serviceAccount.name",
    );
}

#[test]
fn the_network_policy_in_the_docs_applies_and_selects_the_charts_pods() {
    let scene = Scene::bare(Stage::shared(), "policy");
    let page = read("docs/platforms.md");
    let policy = page
        .split("```")
        .find_map(|block| block.strip_prefix("yaml\n").filter(|block| block.contains("NetworkPolicy")))
        .unwrap();
    scene.kubectl(&["apply", "--validate=strict", "-f", "-"], policy).unwrap();
    let labels = documents(policy)[0]["spec"]["ingress"][0]["from"][0]["podSelector"]["matchLabels"].take();
    let selector: Vec<_> = labels
        .as_object()
        .unwrap()
        .iter()
        .map(|(key, value)| format!("{key}={}", value.as_str().unwrap()))
        .collect();
    let pods = || {
        scene
            .client
            .kubectl(&["get", "pods", "-n", "inferscale", "-o", "name", "-l", &selector.join(",")], "")
            .unwrap()
    };
    scene.until("both of the chart's pods", || pods().lines().count() == 2);
}

#[test]
fn helm_installs_upgrades_and_uninstalls_and_leaves_workloads_alone() {
    let cluster = Cluster::start(&Options::default()).unwrap();
    // The API server admits the chart's pods only if they meet the restricted profile.
    cluster.client.kubectl(&["apply", "-f", "config/base/namespace.yaml"], "").unwrap();
    cluster.client.kubectl(&["apply", "--server-side", "--dry-run=server", "-k", "config/base"], "").unwrap();
    let account = cluster.install_chart("inferscale", &["--wait", "--timeout=120s"]).unwrap();
    let mut scene = Scene::bare(Arc::new(Stage { cluster, account }), "lifecycle");
    let values = [
        "--set",
        "defaultEngine=acme",
        "--set",
        "engineTable.metrics.num_requests_waiting.engines.acme=acme_backlog",
        "--set",
        "scrapeInterval=250ms",
        "--set",
        "networkPolicy.enabled=true",
        "--set",
        "dashboard.enabled=true",
        "--wait",
        "--timeout=120s",
    ];
    let crds = scene.client.helm(&["show", "crds", "charts/inferscale"]).unwrap();
    scene.client.kubectl(&["apply", "--server-side", "--force-conflicts", "-f", "-"], &crds).unwrap();
    scene.cluster().install_chart("inferscale", &values).unwrap();

    // Run what the pod would run: its arguments, with the mounted file put where this machine can read it.
    let table = scene.cluster().path("engines.yaml");
    std::fs::write(&table, scene.client.get("/api/v1/namespaces/inferscale/configmaps/inferscale").unwrap()["data"]["engines.yaml"].as_str().unwrap()).unwrap();
    let mut pod = scene.client.get("/apis/apps/v1/namespaces/inferscale/deployments/inferscale").unwrap();
    let arguments: Vec<String> =
        serde_json::from_value(pod["spec"]["template"]["spec"]["containers"][0]["args"].take()).unwrap();
    let arguments: Vec<_> = arguments[2..]
        .iter()
        .map(|argument| argument.replace("/etc/inferscale/engines.yaml", table.to_str().unwrap()))
        .collect();
    scene.start(&arguments.iter().map(String::as_str).collect::<Vec<_>>());
    scene.fleet("chat", 1, &Load::gauge("acme_backlog", 25.0));
    scene.create(&quick("chat", "KPA", testbed::manifests::pod_source("num_requests_waiting", "10")));
    scene.until_ready("chat", 3);

    scene.controllers.clear();
    scene.client.helm(&["uninstall", "inferscale", "--namespace", "inferscale"]).unwrap();
    scene.stay(&["chat"], 3);
    assert_eq!(scene.history("chat"), [3]);
    assert!(
        scene.client.get("/apis/rbac.authorization.k8s.io/v1/clusterroles/inferscale:inferscale").is_err()
    );
}

#[test]
fn two_releases_side_by_side_each_scale_their_own_namespace() {
    let scenes = [("team-a", 25.0), ("team-b", 45.0)].map(|(namespace, total)| {
        let mut scene = Scene::bare(Stage::shared(), namespace);
        scene.start_as(
            &scene.release(&[]),
            &["--leader-elect", "--leader-elect-namespace", namespace, "--leader-elect-name", namespace],
        );
        scene.fleet("chat", 1, &Load::vllm(total));
        scene.create(&on_queue("chat", json!({})));
        scene
    });
    for (scene, replicas) in scenes.iter().zip([3, 5]) {
        scene.reaches("chat", replicas);
        let series = || scene.controllers[0].metric("inferscale_autoscaler_desired_replicas").unwrap();
        scene.until("its metrics to cover its own autoscaler alone", || series() == Some(replicas as f64));
    }
}

#[test]
fn every_sample_and_every_manifest_in_the_docs_is_valid_and_applies() {
    let scene = Scene::bare(Stage::shared(), "published");
    let mut manifests: Vec<String> =
        files("config/samples").iter().map(|file| std::fs::read_to_string(file).unwrap()).collect();
    let samples = manifests.len();
    for page in files("docs").into_iter().chain([repository("README.md")]) {
        let text = std::fs::read_to_string(page).unwrap_or_default();
        let blocks = text.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
        manifests.extend(blocks.filter(|block| block.contains("kind: PodAutoscaler")).map(str::to_owned));
    }
    assert!(samples > 0 && manifests.len() > samples);
    manifests.extend(
        read("charts/inferscale/templates/NOTES.txt")
            .split("<<EOF\n")
            .nth(1)
            .unwrap()
            .split("EOF")
            .next()
            .map(str::to_owned),
    );
    let all = manifests.join("\n---\n").replace("namespace: tutorial", "namespace: published");
    assert_has(
        &scene.inferscale(&["check", "--offline", "-f", "-"], &all).unwrap(),
        ", 0 errors, 0 warnings",
    );
    scene.kubectl(&["apply", "--dry-run=server", "--validate=strict", "-f", "-"], &all).unwrap();
}

/// What `make e2e-kind` runs in each pod, here in this process and with the rights that it gets there.
#[test]
fn the_stand_in_engine_for_real_nodes_serves_its_share_of_the_load() {
    let scene = Scene::bare(Stage::shared(), "engine");
    scene.create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}));
    scene.let_pods_view();
    scene.fleet("chat", 3, &Load::vllm(45.0));
    let client = testbed::Client::new(&scene.cluster().kubeconfig_of("engine", "default").unwrap()).unwrap();
    let name = scene.pods("chat")[0]["metadata"]["name"].as_str().unwrap().to_owned();
    let pod = testbed::node::PodId { namespace: "engine".into(), app: "chat".into(), name };
    let address = ([127, 0, 0, 1], testbed::free_port().unwrap()).into();
    let engine = testbed::runtime().spawn(testbed::node::run_engine(client.kube, pod, address));
    let get = |path| testbed::http_get(&format!("http://{address}{path}"));
    scene.until("its share", || {
        get("/health").is_ok()
            && get("/metrics").is_ok_and(|page| testbed::series_sum(&page, QUEUE) == Some(15.0))
    });
    engine.abort();
}
