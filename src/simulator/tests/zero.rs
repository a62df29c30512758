//! Cold starts behind a proxy, and streams on removed pods.

use indicatif::ProgressBar;

use super::super::manifest::Candidate;
use super::super::proxy::ProxyGauge;
use super::super::report::Comparison;
use super::super::tune::{Options, tune};
use super::manifests::{candidate, read, reader};
use super::*;

const SLO: &str = "scalingStrategy: SLO\n  objective: {timeToFirstToken: 2s}";

/// With a minimum of 0, and `more` fields in its source.
fn behind_activator(strategy: &str, more: &str) -> Candidate {
    read(&format!(
        "apiVersion: autoscaling.aibrix.ai/v1alpha1
kind: PodAutoscaler
metadata: {{name: llama}}
spec:
  scaleTargetRef: {{kind: Deployment, name: llama}}
  minReplicas: 0
  maxReplicas: 4
  {strategy}
  metricsSources:
  - {{metricSourceType: external, protocolType: http, endpoint: 'activator:9090', path: /metrics,
     targetMetric: inferscale_activator_requests, targetValue: '50', {more}}}"
    ))
    .unwrap()
}

fn short(at: f64) -> Request {
    Request { at, prompt: 10, output: 10 }
}

fn from_zero(candidate: Candidate, times: &[f64]) -> Comparison {
    let traffic = Traffic::of(times.iter().copied().map(short));
    Comparison::new(
        "load",
        &traffic,
        &Setup::default(),
        &[candidate],
        Some(0),
        &indicatif::ProgressBar::hidden(),
    )
    .unwrap()
}

#[test]
fn every_strategy_wakes_for_a_held_request_even_the_last_and_sleeps_between() {
    for strategy in [SLO, "scalingStrategy: KPA", "scalingStrategy: APA", "scalingStrategy: HPA"] {
        let report = from_zero(behind_activator(strategy, ""), &[0.0, 60.0, 200.0, 3001.0]);
        let row = &report.rows[0];
        assert_eq!((row.failed_requests, row.cold_start_share, row.scale_events), (0, 0.75, 3), "{strategy}");
        assert_eq!(row.impact.longest_cold_start_seconds, 122.0, "{strategy}");
        assert!(row.gpu_hours < 0.25, "{strategy}: {}", row.gpu_hours);
        assert!(report.to_text().contains("3 requests (75.00%) waited for a cold start, the longest for 2m"));
    }
}

#[test]
fn requests_at_or_under_the_activation_value_wake_nothing() {
    let failed = |times: &[f64]| {
        from_zero(behind_activator(SLO, "activationValue: '2'"), times).rows[0].failed_requests
    };
    assert_eq!((failed(&[0.0, 1.0]), failed(&[0.0, 1.0, 2.0])), (2, 0));
}

#[test]
fn a_proxys_gauge_is_known_by_name_or_in_a_plain_sum() {
    let table = reader().table;
    for (query, gauge) in [
        ("inferscale_activator_held_requests", Some(ProxyGauge::Held)),
        ("sum(inferscale_activator_requests{job=\"a\"}) or vector(0)", Some(ProxyGauge::All)),
        ("llm_d_epp_flow_control_queue_size", Some(ProxyGauge::Held)),
        ("dynamo_frontend_inflight_requests", Some(ProxyGauge::All)),
        ("inferscale_activator_requests{job=\"a\"} / other{job=\"a\"}", None),
        ("vllm:num_requests_waiting", None),
    ] {
        assert_eq!(ProxyGauge::named(query, &table), gauge, "{query}");
    }
}

#[test]
fn a_tuned_manifest_keeps_the_source_that_wakes_it() {
    let (given, options) = (behind_activator(SLO, ""), Options { everything: false, initial: Some(1) });
    let traffic = Traffic::of([0.0, 4.0].map(short));
    let tuned =
        tune(&traffic, &Setup::default(), &reader(), &given, options, &ProgressBar::hidden()).unwrap();
    assert_eq!(tuned.manifest["spec"]["metricsSources"][1]["endpoint"], "activator:9090");
}

#[test]
fn a_drain_cuts_the_streams_that_outlast_it_and_ends_the_pods_bill() {
    // Each of two pods has a stream of 176 s when one is removed, at 120 s.
    let long = Request { at: 0.0, prompt: 10, output: 15_000 };
    let traffic = Traffic::of([long, long, short(300.0)]);
    let candidates =
        [candidate("num_requests_running", "50", "observeWindowSeconds: 60\n  minReplicas: 1").unwrap()];
    for (drain_seconds, cut, drained, words) in [
        (
            None,
            0,
            57.0,
            "had 1 stream running; vLLM's default drain of 0s would cut them, and the longest needed 57s",
        ),
        (Some(0.0), 1, 0.0, "a drain of 0s cut 1"),
        (Some(30.0), 1, 30.0, "a drain of 30s cut 1"),
        (Some(90.0), 0, 57.0, "cut 0"),
    ] {
        let setup = Setup { drain_seconds, ..Setup::default() };
        let report = Comparison::new(
            "load",
            &traffic,
            &setup,
            &candidates,
            Some(2),
            &indicatif::ProgressBar::hidden(),
        )
        .unwrap();
        let (row, impact) = (&report.rows[0], report.rows[0].impact);
        assert_eq!((impact.streams_on_removed_pods, impact.cut_streams, row.failed_requests), (1, cut, cut));
        assert_eq!(impact.longest_drain_seconds.ceil(), drained);
        assert_near(row.gpu_hours * 3600.0, 420.0 + impact.longest_drain_seconds, 1e-9);
        assert!(report.to_text().contains(words), "{}", report.to_text());
    }
}
