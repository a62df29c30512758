//! Collectors against small servers on loopback.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use serde_json::{Value, json};
use testbed::manifests::merged;
use testbed::serve::{Authority, Server, reply};
use tokio::sync::Semaphore;

use super::addresses::EachAddress;
use super::http::{Credentials, Http, Terms};
use super::page::Lookups;
use super::*;
use crate::api::{Config, Findings, Metadata, PoolConfig, joined};
use crate::cluster::{Member, Members, Pod};
use crate::core::{Gap, Reading, TargetValue};
use crate::metrics::Query;

const PATIENT: Duration = Duration::from_secs(60);

fn parse(extra: Value) -> (Option<PoolConfig>, Findings) {
    let source = merged(json!({"metricSourceType": "pod", "targetMetric": "q", "targetValue": "10"}), extra);
    let spec = json!({"scaleTargetRef": {"kind": "Deployment", "name": "chat"}, "maxReplicas": 8,
        "scalingStrategy": "KPA", "metricsSources": [source]});
    let (config, findings) = Config::parse(&Metadata::default(), &spec);
    (config.map(|config| config.main().clone()), findings)
}

/// Only 127.0.0.1 to 127.0.0.3 pass its guard, and its API server is never asked.
fn context(timeout: Duration) -> Arc<Context> {
    let _inside = testbed::runtime().enter();
    let no_api =
        tower::service_fn(|_| async { Err::<::http::Response<kube::client::Body>, _>("no API server") });
    Arc::new(Context {
        api: Api { client: kube::Client::new(no_api, "default") },
        http: Http::new(timeout, Guard::allowing(&["127.0.0.0/30".parse().unwrap()])),
        table: Table::load(None).unwrap(),
        default_engine: None,
        send_tokens: false,
        started: Instant::now(),
        on_scrape: Box::new(|_| {}),
    })
}

fn collector(timeout: Duration, source: Value) -> Collector {
    Collector::new(context(timeout), "default", &parse(source).0.unwrap())
}

fn round(collector: &mut Collector, pods: &[&str]) -> Vec<Reading> {
    let member = |(replica, name): (usize, &&str)| {
        let pod = json!({"metadata": {"name": name, "uid": name}, "status": {"podIP": "127.0.0.1"}});
        Member { pod: Pod::from_json(pod).into(), replica }
    };
    let members = Members { servers: pods.iter().enumerate().map(member).collect(), ..Members::default() };
    let survey = testbed::runtime().block_on(collector.collect(members, None));
    survey.sources[0].all.iter().map(|reply| reply.reading).collect()
}

#[test]
fn a_bad_value_is_refused_by_field_and_a_headers_value_is_not_repeated() {
    for (extra, expected) in [
        (json!({"interval": "soon"}), ".interval: `soon` is not a duration"),
        (json!({"interval": "0s"}), ".interval: `0s` is out of range; write 1s to 1h"),
        (json!({"timeout": "3000"}), ".timeout: `3000` is out of range; write 0.1s to 2m"),
        (json!({"headers": {"X-Key": "hunter2\r\nX: y"}}), ".headers: the value of `X-Key`"),
        (json!({"headers": {"X-Key: hunter2": ""}}), ".headers: the name that begins `X-Key`"),
        (json!({"headers": {"hOst": "hunter2"}}), ".headers: `Host`"),
        (json!({"headers": {"Authorization": "hunter2"}}), "use bearerTokenSecretRef or basicAuthSecretRef"),
        (json!({"headers": {"Content-Length": "0"}}), "belongs to the connection"),
        (json!({"headers": {"a": "1", "A": "2"}}), "is given twice"),
        (json!({"basicAuthSecretRef": {"name": "other/key"}}), ".basicAuthSecretRef.name"),
        (
            json!({"basicAuthSecretRef": {"name": "a"}, "bearerTokenSecretRef": {"name": "a", "key": "k"}}),
            "remove one",
        ),
        (
            json!({"protocolType": "https", "tls": {"clientCertSecretRef": {"name": ""}}}),
            "clientCertSecretRef.name",
        ),
        (json!({"tls": {"clientCertSecretRef": {"name": "a"}}}), "set protocolType: https"),
        (json!({"absent": "one"}), ".absent"),
        (json!({"targetValue": "5ks"}), ".targetValue: `5ks`"),
        (json!({"activationValue": "-1s"}), ".activationValue: `-1s`"),
        (
            json!({"metricSourceType": "resource", "targetMetric": "cpu", "targetValue": "500ms"}),
            "is a duration",
        ),
    ] {
        let (config, findings) = parse(extra);
        let errors = joined(&findings.errors);
        assert!(config.is_none() && errors.contains(expected), "{errors:?} lacks {expected:?}");
        assert!(!errors.contains("hunter2"), "{errors}");
    }
    assert!(!format!("{:?}", parse(json!({"headers": {"X-Key": "hunter2"}})).0.unwrap()).contains("hunter2"));
}

#[test]
fn a_field_that_a_source_does_not_use_is_a_warning() {
    for (field, extra) in [
        ("eachAddress", json!({"eachAddress": true})),
        (
            "eachAddress",
            json!({"metricSourceType": "domain", "endpoint": "10.0.0.1:80", "eachAddress": true}),
        ),
        ("absent", json!({"metricSourceType": "orca", "absent": "zero"})),
        ("headers", json!({"metricSourceType": "external", "headers": {"a": "b"}})),
        ("basicAuthSecretRef", json!({"metricSourceType": "custom", "basicAuthSecretRef": {"name": "a"}})),
    ] {
        let (config, findings) = parse(extra);
        assert!(config.is_some() && joined(&findings.warnings).contains(&format!(".{field}: has no effect")));
    }
}

#[test]
fn only_ms_and_s_make_a_value_a_duration() {
    for (text, value) in [("50ms", 0.05), ("2s", 2.0), ("1.5s", 1.5), ("2m", 0.002)] {
        let config = parse(json!({"targetValue": text, "activationValue": text})).0.unwrap();
        let source = &config.sources[0];
        assert_eq!(
            (source.target.meaning(true), source.activation),
            (TargetValue::Absolute(value), Some(value))
        );
    }
}

#[test]
fn absent_zero_covers_a_good_reply_and_no_other() {
    let empty = r#"{"status": "success", "data": {"resultType": "vector", "result": []}}"#;
    for (kind, status, body, expected) in [
        ("domain", 200, "other 1\n", Some(0.0)),
        ("domain", 200, "q{model=\"b\"} 4\n", Some(0.0)),
        ("domain", 200, "q{model=\"a\"} 4\n", Some(4.0)),
        ("domain", 200, "q{model=\"a\"} NaN\n", None),
        ("domain", 200, "", None),
        ("domain", 200, "<html>Sign in</html>\n", None),
        ("domain", 500, "other 1\n", None),
        ("prometheus", 200, empty, Some(0.0)),
        ("prometheus", 503, empty, None),
        ("prometheus", 200, "{}", None),
    ] {
        let server =
            Server::start("127.0.0.1:0", None, move |_, _| async move { Some(reply(status, body)) }).unwrap();
        let source = json!({"metricSourceType": kind, "endpoint": server.address, "absent": "zero", "matchLabels": {"model": "a"}});
        let mut collector = collector(PATIENT, source);
        for _ in 0..2 {
            assert_eq!(round(&mut collector, &[])[0].ok().map(|sample| sample.value), expected, "{body}");
        }
    }
}

#[test]
fn between_polls_a_sample_stands_with_its_time_until_a_pod_leaves() {
    let asked = Arc::new(AtomicU32::new(0));
    let count = asked.clone();
    let handler =
        move |_, _| std::future::ready(Some(reply(200, format!("q {}\n", count.fetch_add(1, SeqCst)))));
    let server = Server::start("127.0.0.1:0", None, handler).unwrap();
    let mut collector = collector(PATIENT, json!({"port": server.address.port(), "interval": "1h"}));
    let first = round(&mut collector, &["a", "b"]);
    assert!(first.iter().all(Result::is_ok));
    assert_eq!(round(&mut collector, &["a", "new", "b"]), [first[0], Err(Gap::Pending), first[1]]);
    assert_eq!(asked.load(SeqCst), 2);
    assert_eq!(round(&mut collector, &["a"])[0].unwrap().value, 2.0);
}

#[test]
fn a_read_with_a_long_timeout_outlives_its_round_and_one_with_a_short_one_fails() {
    let gate = Arc::new(Semaphore::new(0));
    let held = gate.clone();
    let handler = move |_, _| {
        let gate = held.clone();
        async move { gate.acquire().await.ok().map(|_| reply(200, "q 7\n")) }
    };
    let server = Server::start("127.0.0.1:0", None, handler).unwrap();
    let source =
        |timeout| json!({"metricSourceType": "domain", "endpoint": server.address, "timeout": timeout});
    assert_eq!(round(&mut collector(PATIENT, source("100ms")), &[]), [Err(Gap::Unknown)]);
    let mut slow = collector(Duration::from_millis(10), source("2m"));
    assert_eq!(round(&mut slow, &[]), [Err(Gap::Pending)]);
    gate.add_permits(1);
    testbed::wait_for("the reading", PATIENT, || {
        Ok(round(&mut slow, &[])[0].is_ok_and(|one| one.value == 7.0))
    })
    .unwrap();
}

#[test]
fn each_address_is_guarded_is_asked_by_name_and_has_its_own_counter() {
    let authority = Authority::new().unwrap();
    let handler = |address: IpAddr, request: ::http::Request<_>| {
        assert_ne!(address, IpAddr::from([127, 0, 0, 4]), "the guard refuses it");
        let by_name = request.headers()["host"].as_bytes().starts_with(b"localhost:");
        std::future::ready(by_name.then(|| reply(200, "q 5\n# TYPE n_total counter\nn_total 1000\n")))
    };
    let start = |address: &str| Server::start(address, Some(authority.acceptor.clone()), handler).unwrap();
    let first = start("127.0.0.1:0");
    let port = first.address.port();
    let _others = [2, 4].map(|last| start(&format!("127.0.0.{last}:{port}")));

    let (context, queries) = (context(PATIENT), [Query::named("q"), Query::named("n_total")]);
    let lookups = Arc::new(Lookups::of_endpoint(&context, &queries, PATIENT));
    let mut all =
        EachAddress::new(format!("https://localhost:{port}/metrics").parse().unwrap(), Some(lookups));
    let credentials = Credentials { ca: Some(authority.pem.clone()), ..Credentials::default() };
    let terms = Terms { credentials, ..Terms::default() };
    // The gauge's sum and the counter's rate, each with whether it is partial.
    for (lasts, expected) in [
        (&[1][..], [Some((5.0, false)), None]),
        (&[1, 2], [Some((10.0, false)), Some((0.0, true))]),
        (&[1, 2], [Some((10.0, false)), Some((0.0, false))]),
        (&[1, 2, 4], [Some((10.0, true)), Some((0.0, true))]),
        (&[2], [Some((5.0, false)), Some((0.0, false))]),
        (&[4], [None, None]),
    ] {
        let addresses = lasts.iter().map(|last| IpAddr::from([127, 0, 0, *last])).collect();
        let replies = testbed::runtime().block_on(all.read_at(&addresses, &context, &terms, &queries));
        let read: Vec<_> =
            replies.iter().map(|reply| reply.reading.ok().map(|one| (one.value, one.partial))).collect();
        assert_eq!(read, expected, "{lasts:?}");
    }
}
