//! The chart's activator, with the rights that the chart gives it.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use serde_json::json;
use testbed::activator::Activator;

use crate::scene::*;

fn render(scene: &Scene, values: &str) -> String {
    let chart = ["template", "charts/inferscale", "--kube-version=1.34.0", "-s", "templates/activator.yaml"];
    let values = format!("activators[0].name=chat,{values}");
    scene.client.helm(&[&chart[..], &["-n", &scene.namespace, "--set", &values]].concat()).unwrap()
}

#[test]
fn the_charts_rights_let_the_activator_see_that_the_last_pod_is_terminating() {
    let scene = Scene::bare(Stage::shared(), "activator-rights");
    // The Service is called localhost so that its name resolves, to this listener.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let objects = render(&scene, &format!("activators[0].upstream=http://localhost:{port}"));
    scene.kubectl(&["apply", "-f", "-"], &objects).unwrap();
    scene.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "localhost"},
        "spec": {"ports": [{"port": port, "targetPort": 8000}]}}));
    scene.create(&json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {"name": "pods", "labels": {"kubernetes.io/service-name": "localhost"}}, "ports": [{"port": 8000}],
        "endpoints": [{"addresses": ["192.0.2.1"], "conditions": {"ready": false, "serving": true, "terminating": true}}]}));

    let pod = &scene.workload("chat-activator")["spec"]["template"]["spec"];
    assert_eq!(pod["automountServiceAccountToken"], true);
    let account = pod["serviceAccountName"].as_str().unwrap();
    let kubeconfig = scene.cluster().kubeconfig_of(&scene.namespace, account).unwrap();
    let mut config: serde_json::Value =
        serde_saphyr::from_str(&std::fs::read_to_string(&kubeconfig).unwrap()).unwrap();
    config["contexts"][0]["context"]["namespace"] = scene.namespace.as_str().into();
    std::fs::write(&kubeconfig, config.to_string()).unwrap();
    let flag = format!("--kubeconfig={}", kubeconfig.display());
    let activator = Activator::start(BINARY.as_ref(), &format!("localhost:{port}"), &[&flag]).unwrap();
    activator.until_it_says_of_pods("has 0 ready pods").unwrap();

    let mut client = TcpStream::connect(&activator.address).unwrap();
    client.write_all(b"POST /v1/completions HTTP/1.1\r\nhost: a\r\n\r\n").unwrap();
    scene.until("the request to be held", || activator.counts().unwrap() == [1.0; 2]);
    scene.kubectl(&["delete", "endpointslice", "pods"], "").unwrap();
    activator.until_it_says_of_pods("has no EndpointSlices").unwrap();
    scene.until("the request to be passed on", || activator.counts().unwrap() == [1.0, 0.0]);
    assert!(!activator.process.log().contains("forbidden"));

    let user = format!("--as=system:serviceaccount:{}:{account}", scene.namespace);
    for resource in ["services", "pods", "secrets"] {
        assert_has(&scene.kubectl(&["get", resource, &user], "").unwrap_err().to_string(), "Forbidden");
    }
}

#[test]
fn the_chart_grants_rights_only_in_the_namespace_of_a_service_that_the_upstream_names() {
    let scene = Scene::bare(Stage::shared(), "edge");
    for (upstream, values, namespace, has_token) in [
        ("chat", "", Some("edge"), true),
        ("chat.edge:8000/v1", "", Some("edge"), true),
        ("Chat.prod.svc.cluster.local:8000", "", Some("prod"), true),
        ("chat.prod", "activators[0].namespace=prod", Some("prod"), true),
        ("chat.prod", "namespaces={prod}", Some("prod"), true),
        ("chat.prod.svc", "rbac.create=false,activators[0].serviceAccountName=mine", None, true),
        ("chat.prod.svc", "rbac.create=false", None, false),
        ("chat.example", "", None, false),
        ("chat-0.chat.prod.svc", "", None, false),
        ("10.0.0.1:8000", "", None, false),
    ] {
        let objects = render(&scene, &format!("activators[0].upstream=http://{upstream},{values}"));
        let objects: Vec<serde_json::Value> = serde_saphyr::from_multiple(&objects).unwrap();
        let of_kind = |kind: &str| objects.iter().find(|object| object["kind"] == kind);
        let role =
            of_kind("Role").map(|role| (&role["metadata"]["namespace"], &role["rules"][0]["resourceNames"]));
        assert_eq!(json!(role), json!(namespace.map(|namespace| (namespace, ["chat"]))), "{upstream}");
        let pod = &of_kind("Deployment").unwrap()["spec"]["template"]["spec"];
        assert_eq!(pod["automountServiceAccountToken"], has_token, "{upstream}");
    }
}
