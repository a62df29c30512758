//! What real engines put on their pages, and leave off them.

use super::*;
use crate::core::Use;

fn read_as(engine: &str, name: &str, statistic: Statistic, pages: &[&str]) -> Result<f64, Absence> {
    read_all(&table(), &Query { statistic, ..Query::named(name) }, Some(engine), pages)
}

fn has_every_need_of_an_objective(page: &[u8]) {
    let page = Page::parse(page, &Wanted::everything()).unwrap();
    let kinds = crate::core::StrategyKind::for_objectives()
        .needs
        .iter()
        .filter(|need| {
            matches!(need.purpose, Use::Required | Use::Decoding | Use::FirstToken | Use::OutputToken)
        })
        .map(|need| {
            let lookup = Lookup::new(&table(), &Query { implied: true, ..Query::named(need.name) }, None);
            matches!(
                lookup.figures(lookup.resolve(&page).expect(need.name), &page).unwrap(),
                Figures::Histogram(_)
            ) == matches!(need.purpose, Use::FirstToken | Use::OutputToken)
        });
    assert!(kinds.into_iter().all(|as_needed| as_needed));
}

#[test]
fn a_vllm_page_has_what_an_objective_needs_with_no_engine_label() {
    has_every_need_of_an_objective(crate::test_support::VLLM_PAGE.as_bytes());
}

#[test]
#[ignore = "reads ../shared"]
fn a_real_vllm_page_has_what_an_objective_needs() {
    let files = crate::test_support::shared_files("expositions");
    has_every_need_of_an_objective(
        &std::fs::read(files.iter().find(|file| file.ends_with("vllm-v1-full.txt")).unwrap()).unwrap(),
    );
}

#[test]
fn a_quantile_in_the_first_bucket_is_no_more_than_the_sum_allows() {
    let page = |first: u32, count: u32, sum: f64| {
        format!(
            "q_bucket{{le=\"0.3\"}} {first}\nq_bucket{{le=\"0.5\"}} {count}\nq_count {count}\nq_sum {sum}\n"
        )
    };
    // requests in the first bucket, of 100; their sum; the p95
    for (first, sum, p95) in
        [(100, 0.002, 6e-5), (100, 2.0, 0.06), (100, 25.0, 0.285), (98, 0.6, 0.0), (50, 0.0, 0.48)]
    {
        let read = read_as("vllm", "q", Statistic::P95, &[&page(0, 0, 0.0), &page(first, 100, sum)]).unwrap();
        assert!((read - p95).abs() <= 0.01 * p95 + 1e-12, "{first} {sum}: {read}");
    }
}

#[test]
fn sglangs_priorities_add_up_on_counters_and_histograms() {
    let page = |each: u32| {
        let series = [("", 0), ("1", each), ("5", each)].map(|(priority, count)| {
            let at = format!("{{priority=\"{priority}\"}}");
            format!(
                "sglang:prompt_tokens_total{at} {}\nsglang:queue_time_seconds_count{at} {count}\nsglang:queue_time_seconds_sum{at} {}\n",
                count * 100,
                count * 3
            )
        });
        series.concat()
    };
    for (name, value) in [
        ("prompt_tokens_total", 40.0),
        ("sglang:prompt_tokens_total", 40.0),
        ("request_queue_time_seconds", 3.0),
    ] {
        assert_eq!(read_as("sglang", name, Statistic::Mean, &[&page(1), &page(3)]), Ok(value), "{name}");
    }
}

#[test]
fn sglangs_prefill_and_decode_queues_count_as_waiting() {
    for prefix in ["sglang:", "sglang_"] {
        let queues = ["", "prefill_bootstrap_", "prefill_inflight_", "decode_prealloc_", "decode_transfer_"];
        let series = queues.iter().zip([1, 2, 4, 8, 16]).flat_map(|(queue, length)| {
            [(0, ""), (1, ""), (0, "3")].map(|(rank, priority)| {
                format!(
                    "{prefix}num_{queue}queue_reqs{{tp_rank=\"{rank}\",priority=\"{priority}\"}} {length}\n"
                )
            })
        });
        let page: String = series.collect();
        assert_eq!(read("num_requests_waiting", Some("sglang"), &page), Ok(31.0));
        assert_eq!(
            read(&format!("{prefix}num_queue_reqs"), Some("sglang"), &page),
            Ok(1.0),
            "the name as written"
        );
    }
}

#[test]
fn a_series_that_is_born_on_first_use_is_idle_until_then() {
    let (tgi, sglang) = ("tgi_batch_current_max_tokens 0\n", "sglang:num_running_reqs 0\n");
    let trtllm = "trtllm_model_config_info{model_name=\"m\"} 1\n";
    for (engine, name, page) in [
        ("tgi", "num_requests_waiting", tgi),
        ("none", "tgi_queue_size", tgi),
        ("tgi", "request_success_total", tgi),
        ("tgi", "e2e_request_latency_seconds", tgi),
        ("sglang", "generation_tokens_total", sglang),
        ("trtllm", "num_requests_running", trtllm),
        ("trtllm", "kv_cache_usage_perc", trtllm),
        ("none", "trtllm_prompt_tokens_total", trtllm),
        ("none", "trtllm_time_to_first_token_seconds", trtllm),
        ("none", "sglang:time_to_first_token_seconds", sglang),
    ] {
        assert_eq!(read_as(engine, name, Statistic::P95, &[page]), Ok(0.0), "{name}");
        for other in ["", "up 1\n"] {
            assert!(
                read_as(engine, name, Statistic::P95, &[other]).is_err(),
                "{name} on a page that is not its engine's"
            );
        }
    }
    for (name, page) in [
        ("sglang:time_per_output_token_seconds", "sglang:num_requests_total 5\n"),
        ("sglang:num_queue_reqs", sglang),
        ("sglang:no_such_total", sglang),
    ] {
        assert!(read(name, Some("sglang"), page).is_err(), "{name}");
    }
}

#[test]
fn the_first_count_of_such_a_series_is_an_increase() {
    let idle = "tgi_queue_size 0\n";
    let born =
        format!("{idle}tgi_request_success 1\ntgi_request_duration_count 1\ntgi_request_duration_sum 4\n");
    for (name, value) in
        [("request_success_total", 0.1), ("tgi_request_success", 0.1), ("e2e_request_latency_seconds", 4.0)]
    {
        assert_eq!(read_as("tgi", name, Statistic::Mean, &[idle, &born]), Ok(value), "{name}");
        assert_eq!(read_as("tgi", name, Statistic::Mean, &[&born]), Err(Absence::FirstSample), "{name}");
    }
    let pages = ["sglang_num_running_reqs 0\n", "sglang_num_requests_total 1\n"];
    assert_eq!(read_as("sglang", "request_success_total", Statistic::Mean, &pages), Ok(0.1));
}

#[test]
fn a_total_that_is_wrong_once_spoils_one_value_at_most() {
    for wrong in [1e15, 0.0, 50_000.0] {
        let totals = [100_000.0, 100_100.0, wrong, 100_300.0, 100_400.0];
        let pages = totals.map(|total| {
            format!(
                "c_total {total}\nh_count {total}\nh_sum {}\n",
                total * if total == wrong { 9.0 } else { 2.0 }
            )
        });
        let pages = pages.each_ref().map(String::as_str);
        for after in [4, 5] {
            let read = |name| read_as("none", name, Statistic::Mean, &pages[..after]);
            assert_eq!((read("c_total"), read("h")), (Ok(10.0), Ok(2.0)), "{wrong} {after}");
        }
    }
}

#[test]
fn thousands_of_series_are_pooled_unless_each_has_its_own_bounds() {
    let page = |own_bounds: bool, count: u32| -> String {
        let series = |index: u32| {
            let bound = if own_bounds { index + 1 } else { 8 };
            format!(
                "h_bucket{{i=\"{index}\",le=\"{bound}\"}} {count}\nh_count{{i=\"{index}\"}} {count}\nh_sum{{i=\"{index}\"}} {}\n",
                count * 7
            )
        };
        (0..4000).map(series).collect()
    };
    let read =
        |own_bounds| read_as("none", "h", Statistic::P50, &[&page(own_bounds, 0), &page(own_bounds, 1)]);
    assert_eq!((read(false), read(true)), (Ok(4.0), Err(Absence::TooManyBounds(500))));
}

#[test]
fn a_table_of_twenty_thousand_rows_and_engines_is_read_whole() {
    let row = |n| format!("  m{n}: {{kind: gauge, aliases: [a{n}], engines: {{e{n}: r{n}}}}}\n");
    let mut table = table();
    table.extend(&format!("metrics:\n{}", (0..20_000).map(row).collect::<String>())).unwrap();
    assert_eq!(read_all(&table, &Query::named("a19999"), Some("E19999"), &["r19999 3"]), Ok(3.0));
}

/// What an objective needs, under vLLM's older names with this prefix.
fn page_with_prefix(prefix: &str) -> String {
    let series = [
        "num_requests_running 5",
        "num_requests_waiting 3",
        "gpu_cache_usage_perc 0.25",
        "prompt_tokens_total 900",
        "generation_tokens_total 90",
        "time_to_first_token_seconds_count 2",
        "time_to_first_token_seconds_sum 1",
        "time_per_output_token_seconds_count 90",
        "time_per_output_token_seconds_sum 3",
    ];
    series.map(|series| format!("{prefix}{series}\n")).concat()
}

fn read_for_an_objective(name: &str, page: &str) -> Result<f64, Absence> {
    read_all(&table(), &Query { implied: true, ..Query::named(name) }, None, &[page])
}

#[test]
fn lmdeploy_ray_and_nim_answer_logical_names_and_an_objective() {
    for (engine, prefix) in [("LMDeploy", "lmdeploy:"), ("ray-serve", "ray_vllm_"), ("nim", "")] {
        let page = page_with_prefix(prefix);
        has_every_need_of_an_objective(page.as_bytes());
        assert_eq!(read("num_requests_waiting", Some(engine), &page), Ok(3.0), "{engine}");
        assert_eq!(read("kv_cache_usage_perc", Some(engine), &page), Ok(0.25), "{engine}");
        let later = page.replace("prompt_tokens_total 900", "prompt_tokens_total 1000");
        for name in ["prompt_tokens_total", "avg_prompt_throughput_toks_per_s"] {
            assert_eq!(read_as(engine, name, Statistic::Mean, &[&page, &later]), Ok(10.0), "{engine} {name}");
        }
    }
}

#[test]
fn lmdeploys_api_queue_counts_as_waiting() {
    let page =
        "lmdeploy:num_requests_waiting{engine=\"0\"} 2\nlmdeploy:num_api_requests_waiting{engine=\"0\"} 40\n";
    assert_eq!(read("num_requests_waiting", Some("lmdeploy"), page), Ok(42.0));
    assert_eq!(read("lmdeploy:num_requests_waiting", Some("lmdeploy"), page), Ok(2.0));
}

#[test]
fn rays_replicas_on_one_pod_add_up_and_their_caches_average() {
    let page = [("a", 1, 0.25), ("b", 4, 0.75)].map(|(id, waiting, cache)| {
        let at = format!("{{ReplicaId=\"{id}\"}}");
        format!("ray_vllm_num_requests_waiting{at} {waiting}\nray_vllm_kv_cache_usage_perc{at} {cache}\n")
    });
    assert_eq!(read("num_requests_waiting", Some("ray"), &page.concat()), Ok(5.0));
    assert_eq!(read("kv_cache_usage_perc", Some("ray"), &page.concat()), Ok(0.5));
}

#[test]
fn nims_bare_names_neither_gain_nor_lose_a_prefix() {
    let (nim, vllm) = (page_with_prefix(""), page_with_prefix("vllm:"));
    assert_eq!(read("num_requests_waiting", None, &nim), Ok(3.0));
    for (name, engine, page) in [
        ("vllm:num_requests_waiting", Some("nim"), &nim),
        ("kv_cache_usage_perc", None, &nim),
        ("num_requests_waiting", Some("nim"), &vllm),
        ("num_requests_waiting", None, &vllm),
    ] {
        assert!(matches!(read(name, engine, page), Err(Absence::NotFound(_))), "{name} {engine:?}");
    }
    assert_eq!(read("gpu_cache_usage_perc", Some("vllm"), &vllm), Ok(0.25));
}

#[test]
fn an_objective_knows_an_unlabelled_idle_engine_and_takes_no_gateway_for_one() {
    assert_eq!(read_for_an_objective("prompt_tokens_total", "sglang:num_running_reqs 0\n"), Ok(0.0));
    assert_eq!(read_for_an_objective("num_requests_waiting", "tgi_batch_current_max_tokens 0\n"), Ok(0.0));
    for page in ["dynamo_frontend_queued_requests 7\n", "llm_d_epp_flow_control_queue_size 7\n"] {
        assert!(read_for_an_objective("num_requests_waiting", page).is_err(), "{page}");
    }
}

#[test]
fn a_gateway_is_idle_until_its_first_request_which_then_counts() {
    for (name, idle, first) in [
        ("llm_d_epp_flow_control_queue_size", "llm_d_epp_info 1\n", 1.0),
        ("inference_extension_flow_control_queue_size", "inference_extension_info 1\n", 1.0),
        ("dynamo_frontend_queued_requests", "dynamo_frontend_disconnected_clients 0\n", 1.0),
        ("vllm:num_incoming_requests_total", "router_cpu_usage_percent 2\n", 0.1),
    ] {
        assert_eq!(read(name, None, idle), Ok(0.0), "{name}");
        let born = format!("{idle}{name}{{model=\"m\"}} 1\n");
        assert_eq!(read_all(&table(), &Query::named(name), None, &[idle, &born]), Ok(first), "{name}");
        assert!(read(name, None, &page_with_prefix("vllm:")).is_err(), "{name} on an engine's page");
    }
}

#[test]
fn a_name_that_a_busy_gateway_lacks_is_missing() {
    for (name, page) in [
        ("llm_d_epp_flow_control_queue_size", "llm_d_epp_request_total 9\n"),
        ("llm_d_epp_flow_control_queue_size", "inference_extension_flow_control_queue_size 4\n"),
        ("dynamo_frontend_active_requests", "dynamo_frontend_inflight_requests 4\n"),
        ("vllm:num_incoming_requests_total", "router_cpu_usage_percent 2\nvllm:current_qps 4\n"),
    ] {
        assert!(matches!(read(name, None, page), Err(Absence::NotFound(_))), "{page}");
    }
}

#[test]
fn the_endpoint_pickers_two_spellings_of_its_queue_count_once() {
    let page = ["llm_d_epp", "inference_extension"].map(|prefix| {
        let name = format!("{prefix}_flow_control_queue_size");
        format!("{name}{{priority=\"0\"}} 2\n{name}{{priority=\"1\"}} 3\n")
    });
    assert_eq!(read("gateway_requests_waiting", Some("epp"), &page.concat()), Ok(5.0));
}
