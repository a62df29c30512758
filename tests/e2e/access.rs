//! The ways into a server that asks for credentials, and a source's own pace.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use serde_json::{Value, json};
use testbed::manifests::merged;
use testbed::prometheus::{GuardedPrometheus, PASSWORD, USERNAME};
use testbed::serve::{Server, reply, with_header};
use testbed::{Fault, Load};

use crate::scene::*;

const LOOPBACK: [&str; 2] = ["--allow-endpoint", "127.0.0.0/8"];
const TENANT: &str = "tenant-7f3a";

#[test]
fn a_prometheus_behind_a_password_a_tenant_and_a_certificate_scales_and_no_credential_shows() {
    let mut scene = Scene::bare(Stage::shared(), "access");
    let account = scene
        .release(&["rbac.secrets[0].namespace=access", "rbac.secrets[0].names={login,wrong,cert,account}"]);
    scene.start_as(&account, &LOOPBACK);
    let gateway = scene.server("gateway", &Load::gauge("held", 25.0));
    let prometheus = GuardedPrometheus::start(scene.cluster(), &[gateway], TENANT).unwrap();
    let (certificate, key) = &prometheus.authority.client;
    let secret = |name: &str| {
        let data = json!({"username": USERNAME, "password": format!("{PASSWORD}\n"), "tls.crt": certificate, "tls.key": key});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
    };
    let account_token = json!({"type": "kubernetes.io/service-account-token", "metadata": {"annotations": {"kubernetes.io/service-account.name": "x"}}});
    for (name, patch) in [
        ("login", json!({"type": "kubernetes.io/basic-auth"})),
        ("cert", json!({"type": "kubernetes.io/tls"})),
        ("wrong", json!({"stringData": {"password": "gue55ed", "tls.key": "gue55ed"}})),
        ("ungranted", json!({})),
        ("account", account_token),
    ] {
        scene.create(&merged(secret(name), patch));
    }

    let elsewhere = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    elsewhere.set_nonblocking(true).unwrap();
    let location = format!("https://localhost:{}/", elsewhere.local_addr().unwrap().port());
    let handler = move |_, _| std::future::ready(Some(with_header(reply(307, ""), "location", &location)));
    let redirect =
        Server::start("127.0.0.1:0", Some(prometheus.authority.acceptor.clone()), handler).unwrap();

    let at = |port: u16| json!({"endpoint": format!("https://localhost:{port}")});
    let create = |name: &str, extra: Value| {
        let source = json!({"metricSourceType": "prometheus", "targetMetric": "sum(held)", "targetValue": "10",
            "headers": {"X-Scope-OrgID": TENANT}, "basicAuthSecretRef": {"name": "login"},
            "tls": {"ca": prometheus.authority.pem, "clientCertSecretRef": {"name": "cert"}}});
        scene.fleet(name, 1, &Load::default());
        scene.create(&quick(name, "KPA", merged(merged(source, at(prometheus.front.address.port())), extra)));
    };
    let login = |name| json!({"basicAuthSecretRef": {"name": name}});
    let cert = |name| json!({"tls": {"clientCertSecretRef": {"name": name}}});
    let refusals = [
        ("no-tenant", json!({"headers": null}), "HttpError", "HTTP 403"),
        ("wrong-password", login("wrong"), "HttpError", "HTTP 401"),
        ("ungranted-login", login("ungranted"), "Forbidden", "cannot get resource \"secrets\""),
        ("ungranted-cert", cert("ungranted"), "Forbidden", "cannot get resource \"secrets\""),
        ("account-login", login("account"), "SecretUnusable", "never sent"),
        ("account-cert", cert("account"), "SecretUnusable", "never sent"),
        ("wrong-key", cert("wrong"), "SecretUnusable", "is not PEM"),
        ("redirected", at(redirect.address.port()), "RedirectRefused", "another port"),
    ];
    create("fronted", json!({}));
    create("direct", at(prometheus.port));
    create("no-cert", merged(json!({"tls": {"clientCertSecretRef": null}}), at(prometheus.port)));
    refusals.iter().for_each(|(name, extra, ..)| create(name, extra.clone()));
    scene.reaches("fronted", 3);
    scene.reaches("direct", 3);
    for (name, _, reason, part) in &refusals {
        assert_has(&scene.reports(name, "ScalingActive", reason), part);
        assert_eq!(scene.replicas(name), Some(1));
    }
    scene.reports("no-cert", "ScalingActive", "TlsFailed");
    assert_eq!(elsewhere.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);

    let explain = |flags: &[&str]| {
        scene
            .inferscale(&[&["explain", "fronted", "--arithmetic"], &LOOPBACK[..], flags].concat(), "")
            .unwrap()
    };
    assert_has(&explain(&[]), "TokenNotSent");
    let explained = explain(&["--send-tokens"]);
    assert!(!explained.contains("TokenNotSent"), "{explained}");
    let shown = [
        explained,
        scene.kubectl(&["get", "podautoscalers", "-o", "jsonpath={.items[*].status}"], "").unwrap(),
        scene.kubectl(&["get", "events", "-o", "json"], "").unwrap(),
        scene.controllers[0].process.log(),
        scene.controllers[0].metrics().unwrap(),
    ];
    let encoded = "cmVhZGVyOnBhNTUtdzByZA";
    for credential in [PASSWORD, encoded, "gue55ed", TENANT, key.lines().nth(1).unwrap()] {
        shown.iter().for_each(|text| assert!(!text.contains(credential), "{credential} in {text}"));
    }
}

#[test]
fn an_absent_series_is_zero_on_request_but_a_failed_read_is_not() {
    let scene = Scene::local("absent", &LOOPBACK);
    let endpoint =
        scene.server("gateway", &Load { fault: Some(Fault::Status(500)), ..Load::gauge("other", 1.0) });
    scene.fleet("chat", 2, &Load::default());
    let source = json!({"metricSourceType": "domain", "endpoint": endpoint, "targetMetric": "held", "targetValue": "10", "absent": "zero"});
    scene.create(&quick("chat", "KPA", source));
    scene.reports("chat", "ScalingActive", "HttpError");
    assert_eq!(scene.replicas("chat"), Some(2));
    scene.load("gateway", &Load::gauge("other", 1.0));
    scene.reaches("chat", 1);
}

#[test]
fn a_slow_source_is_read_once_an_interval_at_each_address_and_its_reading_stands() {
    let scene = Scene::local("interval", &[&LOOPBACK[..], &["--scrape-timeout", "1s"]].concat());
    let asked = Arc::new(AtomicU32::new(0));
    let count = asked.clone();
    let handler = move |_, _| {
        count.fetch_add(1, SeqCst);
        async {
            tokio::time::sleep(Duration::from_millis(1500)).await;
            Some(reply(200, "waiting_seconds 0.14\n"))
        }
    };
    let server = Server::start("127.0.0.1:0", None, handler).unwrap();
    scene.fleet("chat", 2, &Load::default());
    let source = json!({"metricSourceType": "domain", "endpoint": format!("localhost:{}", server.address.port()),
        "targetMetric": "waiting_seconds", "targetValue": "50ms", "interval": "1h", "timeout": "1m", "eachAddress": true});
    scene.create(&quick("chat", "KPA", source));
    scene.reaches("chat", 3);
    scene.reports("chat", "ScalingActive", "MetricsAvailable");
    assert_eq!(asked.load(SeqCst), 1);
}
