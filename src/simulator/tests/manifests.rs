//! Reading manifests for a replay, and tuning them.

use indicatif::ProgressBar;
use serde_json::json;

use super::super::autoscaler::Autoscaler;
use super::super::gauge::Metric;
use super::super::manifest::{Candidate, Reader};
use super::super::pod::Latency;
use super::super::replay::{Score, replay};
use super::super::tune::{Options, tune};
use super::*;
use crate::api::manifest::parse;
use crate::metrics::Table;

pub fn reader() -> Reader {
    Reader { table: Table::load(None).unwrap() }
}

pub fn read(text: &str) -> Result<Candidate> {
    reader().read(parse(text)?.autoscalers.remove(0))
}

/// A KPA manifest with one pod source, and `more` lines of spec.
pub fn candidate(metric: &str, target: &str, more: &str) -> Result<Candidate> {
    read(&format!(
        "apiVersion: autoscaling.aibrix.ai/v1alpha1
kind: PodAutoscaler
metadata:
  name: llama
  annotations: {{kpa.autoscaling.aibrix.ai/scale-down-delay: 1m}}
spec:
  scaleTargetRef: {{kind: Deployment, name: llama}}
  scalingStrategy: KPA
  maxReplicas: 12
  metricsSources: [{{metricSourceType: pod, port: 8000, targetMetric: '{metric}', targetValue: '{target}'}}]
  {more}"
    ))
}

fn score(candidate: &Candidate, traffic: &Traffic, initial: u32) -> Score {
    replay(traffic, &Setup::default(), &mut Autoscaler::new(&candidate.design, initial), &mut ()).unwrap()
}

#[test]
fn any_name_that_the_controller_reads_finds_its_part_of_the_model() {
    for (name, target, metric, value) in [
        ("gpu_cache_usage_perc", "50", Metric::Cache, 0.5),
        ("sglang:token_usage", "500m", Metric::Cache, 0.5),
        ("vllm:num_requests_waiting", "50", Metric::Waiting, 50.0),
        ("avg_prompt_throughput_toks_per_s", "5k", Metric::PromptTokens, 5000.0),
        ("vllm:time_to_first_token_seconds", "1", Metric::Latency(Latency::FirstToken), 1.0),
    ] {
        let source = candidate(name, target, "").unwrap().design.sources[0];
        assert_eq!((source.metric, source.target), (metric, value), "{name}");
    }
    let error = format!("{:#}", candidate("my_metric", "1", "").unwrap_err());
    assert!(error.contains("no `my_metric`") && error.contains("num_requests_running"), "{error}");
}

#[test]
fn a_steady_load_settles_at_its_total_over_the_target() {
    // 12 requests a second of 1200 tokens in and 250 out: each of these asks for 3.5 replicas.
    for (metric, target) in [
        ("request_success_total", "3.43"),
        ("prompt_tokens_total", "4114"),
        ("generation_tokens_total", "857"),
    ] {
        let traffic = chat(12.0, 900.0);
        let score = score(&candidate(metric, target, "").unwrap(), &traffic, 4);
        assert_near(score.replica_hours * 3600.0 / traffic.seconds(), 4.0, 0.02);
    }
}

#[test]
fn a_latency_source_grows_an_overloaded_fleet() {
    let traffic = chat(12.0, 300.0);
    let score = score(&candidate("time_to_first_token_seconds", "1", "").unwrap(), &traffic, 1);
    assert!(score.replica_hours * 3600.0 / traffic.seconds() > 3.0, "{score:?}");
}

#[test]
fn schedules_follow_the_clock_from_the_given_start() {
    let schedule = "schedules: [{name: day, startTime: '09:00', endTime: '17:00', minReplicas: 5}]";
    let traffic = Traffic::of([0.0, 600.0].map(|at| Request { at, prompt: 10, output: 1 }));
    let mut given = candidate("num_requests_running", "10", schedule).unwrap();
    given.set_start("2024-01-01T08:55:00Z".parse().unwrap());
    let score = score(&reader().rewrite(&given, &given.design).unwrap(), &traffic, 1);
    assert_near(score.replica_hours * 3600.0, 300.0 + 5.0 * 300.0, 1e-9);
}

#[test]
fn a_tuned_manifest_meets_the_objective_for_less_and_keeps_the_users_fields() {
    let traffic = Shape::Daily.generate(Lengths::default(), 8.0, 900.0, 1).unwrap();
    let given = candidate("vllm:num_requests_running", "3", "removeIdlestFirst: true").unwrap();
    let options = Options { everything: false, initial: Some(2) };
    let outcome =
        tune(&traffic, &Setup::default(), &reader(), &given, options, &ProgressBar::hidden()).unwrap();

    let (before, after) =
        (score(&given, &traffic, 2), score(&read(&outcome.manifest.to_string()).unwrap(), &traffic, 2));
    assert!(outcome.meets_objective && after.attained >= 0.99, "{after:?}");
    assert!(after.replica_hours < 0.7 * before.replica_hours, "{after:?} against {before:?}");
    let spec = &outcome.manifest["spec"];
    assert_eq!(spec["metricsSources"][0]["targetMetric"], "vllm:num_requests_running");
    assert_eq!(
        (&spec["metricsSources"][0]["port"], &spec["removeIdlestFirst"]),
        (&json!(8000), &json!(true))
    );
    let annotations: Vec<_> =
        outcome.manifest["metadata"]["annotations"].as_object().unwrap().keys().collect();
    assert_eq!(annotations, ["autoscaling.aibrix.ai/scale-down-cooldown-window"]);
}

#[test]
fn tune_chooses_on_the_first_half_and_says_when_that_fails_on_the_second() {
    // The prompts stay the same, and the replies get twenty times as long.
    let request = |second: u32| Request {
        at: f64::from(second) / 2.0,
        prompt: 4000,
        output: if second < 1900 { 100 } else { 2000 },
    };
    let given = candidate("prompt_tokens_total", "1000", "").unwrap();
    let options = Options { everything: false, initial: None };
    let traffic = Traffic::of((0..3800).map(request));
    let outcome =
        tune(&traffic, &Setup::default(), &reader(), &given, options, &ProgressBar::hidden()).unwrap();
    let summary = outcome.summary.join("\n");
    assert!(
        outcome.meets_objective && summary.contains("first 16m, where it kept 100.00% within"),
        "{summary}"
    );
    assert!(summary.contains("misses the objective on traffic that it was not chosen on"), "{summary}");
}

#[test]
fn only_a_scale_down_behavior_switches_the_steps_off() {
    for (more, has_steps) in
        [("", true), ("behavior: {scaleUp: {}}", true), ("behavior: {scaleDown: {}}", false)]
    {
        assert_eq!(
            candidate("num_requests_running", "3", more).unwrap().design.settings.steps_after_bounce,
            has_steps
        );
    }
}
