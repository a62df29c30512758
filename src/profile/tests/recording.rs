use proptest::prelude::*;

use super::engine::{Dialect, Run, USUAL};
use super::{assert_near, read, table};
use crate::profile::{Comparison, FIGURES, Profile, Recorder, Sample};

/// One server's pages, a second apart. `None` is a sample that it missed.
fn record<'a>(pages: impl IntoIterator<Item = Option<&'a str>>) -> Profile {
    let mut recorder = Recorder::default();
    for (page, second) in pages.into_iter().zip(0..) {
        recorder.round(
            second.into(),
            vec![Sample { server: "a".into(), is_new: false, reading: page.map(read) }],
        );
    }
    recorder.profile()
}

#[test]
fn only_what_happened_during_the_run_is_in_it() {
    let page = |[fast, all, sum]: [u32; 3]| {
        let name = "vllm:time_to_first_token_seconds";
        format!(
            "{name}_bucket{{le=\"1\"}} {fast}\n{name}_bucket{{le=\"3\"}} {all}\n{name}_bucket{{le=\"+Inf\"}} {all}\n\
            {name}_count {all}\n{name}_sum {sum}\nvllm:generation_tokens_total {}\n",
            all * 10
        )
    };
    let profile = record([Some(&*page([900, 900, 9])), None, Some(&page([950, 1000, 129]))]);
    let ttft = profile.time_to_first_token.unwrap();
    assert_eq!((ttft.mean, ttft.p50, ttft.p90), (1.2, Some(1.0), Some(2.6)));
    assert_eq!(profile.generation_tokens_per_second.unwrap().mean, 500.0);
    assert_eq!((profile.seconds, profile.samples, profile.missed_samples), (2.0, 3, 1));
}

#[test]
fn every_engine_is_told_by_its_names_and_what_it_lacks_is_absent() {
    let cases = [
        (
            "llamacpp",
            "llamacpp:tokens_predicted_total 100;llamacpp:tokens_predicted_seconds_total 2",
            None,
            Some(0.02),
        ),
        (
            "lmdeploy",
            "lmdeploy:generation_tokens_total 100;lmdeploy:request_success_total 4",
            Some(4.0),
            None,
        ),
        ("nim", "generation_tokens_total 100;request_success_total 4", Some(4.0), None),
        ("ray", "ray_vllm_generation_tokens_total 100;ray_vllm_request_success_total 4", Some(4.0), None),
        (
            "sglang",
            "sglang:generation_tokens_total{tp_rank=\"0\"} 100;sglang:generation_tokens_total{tp_rank=\"1\"} 100;\
            sglang:num_requests_total 4;sglang:inter_token_latency_seconds_sum 2;sglang:inter_token_latency_seconds_count 100",
            Some(4.0),
            Some(0.02),
        ),
        (
            "tgi",
            "tgi_request_generated_tokens_sum 100;tgi_request_generated_tokens_count 4;tgi_request_success 4;\
            tgi_request_mean_time_per_token_duration_sum 0.08;tgi_request_mean_time_per_token_duration_count 4",
            Some(4.0),
            Some(0.02),
        ),
        (
            "trtllm",
            "trtllm_generation_tokens_total 100;trtllm_request_success_total 4;\
            trtllm_time_per_output_token_seconds_sum 0.08;trtllm_time_per_output_token_seconds_count 4",
            Some(4.0),
            Some(0.02),
        ),
        (
            "vllm",
            "vllm:generation_tokens_total 100;vllm:request_success_total{finished_reason=\"stop\"} 3;\
            vllm:request_success_total{finished_reason=\"length\"} 1;\
            vllm:time_per_output_token_seconds_sum 2;vllm:time_per_output_token_seconds_count 100",
            Some(4.0),
            Some(0.02),
        ),
        ("xllm", "num_processing_tokens_total_generated 100;server_request_total_ok 4", Some(4.0), None),
    ];
    let gateways = ["activator", "dynamo", "epp", "production-stack"];
    let embedding = record([Some(""), Some("te_request_success{method=\"single\"} 4")]);
    assert_eq!(
        (embedding.engine.as_deref(), embedding.requests, embedding.generation_tokens),
        (Some("tei"), Some(4.0), None)
    );
    assert!(
        table()
            .engines()
            .filter(|name| !gateways.contains(name) && *name != "tei")
            .eq(cases.map(|case| case.0))
    );
    for (engine, page, requests, token_seconds) in cases {
        let profile = record([Some(""), Some(&*page.replace(';', "\n"))]);
        assert_eq!(profile.engine.as_deref(), Some(engine));
        assert_eq!((profile.requests, profile.generation_tokens), (requests, Some(100.0)), "{engine}");
        assert_eq!(profile.time_per_output_token.map(|time| time.mean), token_seconds, "{engine}");
        let json = profile.to_json().unwrap();
        assert!(
            ["queueTime", "promptTokens", "busySeconds", "null"].iter().all(|word| !json.contains(word)),
            "{json}"
        );
    }
}

#[test]
fn an_idle_engine_has_no_requests_and_no_latency() {
    let page = "vllm:e2e_request_latency_seconds_sum 9\nvllm:e2e_request_latency_seconds_count 3\nvllm:num_requests_running 0";
    let profile = record([Some(page), Some(page)]);
    assert_eq!(
        (profile.requests, profile.busy_seconds, profile.end_to_end_latency),
        (Some(0.0), Some(0.0), None)
    );
}

#[test]
fn counts_survive_restarts_gaps_and_series_that_come_and_go() {
    // Each page: requests by label, and after `@` the start of the process.
    let cases = [
        ("a=100 a=110 - a=3 a=5", 15.0, 1),
        ("a=100,b=50,c=1 a=2,b=2,c=2", 6.0, 1),
        ("a=1,@=10 a=7,@=99", 7.0, 1),
        ("a=100,b=100,c=100 a=101,b=101,c=1", 3.0, 0),
        ("a=100 a=100,b=2", 2.0, 0),
        ("a=100,b=100 a=101 a=102,b=101", 3.0, 0),
        ("a=100,b=100 a=1 a=1,b=1", 2.0, 1),
        ("a=NaN a=100 a=NaN a=104", 4.0, 0),
        ("- a=100 a=101", 1.0, 0),
    ];
    for (history, requests, restarts) in cases {
        let line = |series: &str| match series.split_once('=').unwrap() {
            ("@", time) => format!("process_start_time_seconds {time}\n"),
            (label, value) => format!("vllm:request_success_total{{engine=\"{label}\"}} {value}\n"),
        };
        let pages: Vec<Option<String>> = history
            .split(' ')
            .map(|page| (page != "-").then(|| page.split(',').map(line).collect()))
            .collect();
        let profile = record(pages.iter().map(Option::as_deref));
        assert_eq!((profile.requests, profile.restarts), (Some(requests), restarts), "{history}");
    }
}

#[test]
fn a_pod_born_during_the_run_counts_from_zero_and_concurrency_is_per_busy_pod() {
    let sample = |server: &str, is_new, requests: u32, running: u32| {
        let page = format!("vllm:request_success_total {requests}\nvllm:num_requests_running {running}");
        Sample { server: server.into(), is_new, reading: Some(read(&page)) }
    };
    let mut recorder = Recorder::default();
    recorder.round(0.0, vec![sample("old", false, 500, 6)]);
    recorder.round(
        1.0,
        vec![sample("old", false, 510, 6), sample("new", true, 7, 6), sample("idle", false, 90, 0)],
    );
    let profile = recorder.profile();
    assert_eq!((profile.requests, profile.servers), (Some(17.0), 3));
    assert_eq!((profile.concurrency.unwrap().mean, profile.busy_seconds), (6.0, Some(1.0)));
}

#[test]
fn busy_time_is_the_time_with_a_request_running_however_short_the_requests() {
    for dialect in [Dialect::Vllm, Dialect::LlamaCpp] {
        for (clients, output_tokens, tolerance) in [(1, 5, 1e-9), (1, 200, 1e-9), (3, 50, 0.05)] {
            let run = Run { dialect, clients, output_tokens, pause_seconds: 1.0, requests: 100, ..USUAL };
            let (mut busy, mut until) = (0.0, 0.0);
            for request in run.requests() {
                busy += (request.ended - request.began.max(until)).max(0.0);
                until = request.ended.max(until);
            }
            assert_near(run.profile().busy_seconds.unwrap(), busy, tolerance);
        }
    }
}

#[test]
fn the_standard_error_matches_the_spread_between_runs() {
    let times: Vec<_> =
        (0..40).map(|seed| Run { seed, ..USUAL }.profile().time_per_output_token.unwrap()).collect();
    let spread = (times.iter().map(|time| (time.mean - 0.01).powi(2)).sum::<f64>() / 40.0).sqrt();
    assert_near(times.iter().map(|time| time.standard_error.unwrap()).sum::<f64>() / 40.0, spread, 0.25);
}

proptest! {
    #![proptest_config(crate::test_support::seeded())]

    #[test]
    fn any_pages_give_a_profile_that_can_be_stored_read_and_compared(
        values in prop::collection::vec(prop::array::uniform7(prop::sample::select(
            vec!["0", "1", "7.5", "1e308", "1e-320", "-1", "NaN", "+Inf"])), 1..30),
    ) {
        let names = ["num_requests_running", "num_requests_waiting", "generation_tokens_total", "request_queue_time_seconds_sum",
            "e2e_request_latency_seconds_sum", "e2e_request_latency_seconds_count", "e2e_request_latency_seconds_bucket{le=\"1\"}"];
        let page = |values: &[&str; 7]| names.iter().zip(values).map(|(name, value)| format!("vllm:{name} {value}\n")).collect();
        let pages: Vec<String> = values.iter().map(page).collect();
        let profile = record(pages.iter().map(|page| Some(page.as_str())));
        prop_assert!(FIGURES.iter().filter_map(|figure| (figure.of)(&profile)).all(|found| found.mean.is_finite()));
        let stored = Profile::from_json(&profile.to_json().unwrap()).unwrap();
        prop_assert!(!Comparison::of(&stored, &stored, 0.1).verdict.is_regression());
    }
}
