use super::*;

#[test]
fn the_written_name_wins_and_the_table_needs_an_engine_label() {
    let both =
        "num_requests_waiting 1\nvllm:num_requests_waiting 2\nvllm:num_requests_waiting_by_reason 40\n";
    assert_eq!(read("num_requests_waiting", Some("vllm"), both), Ok(1.0));
    assert_eq!(read("vllm:num_requests_waiting", None, both), Ok(2.0));
    let prefixed = "vllm:num_requests_waiting 2\n";
    assert_eq!(read("num_requests_waiting", Some("vLLM"), prefixed), Ok(2.0));
    for engine in [None, Some("sglang"), Some("nonesuch")] {
        assert!(matches!(read("num_requests_waiting", engine, prefixed), Err(Absence::NotFound(_))));
    }
}

#[test]
fn a_raw_name_never_falls_back_and_two_spellings_are_never_added() {
    let new = "vllm:kv_cache_usage_perc 0.25\n";
    assert!(matches!(read("vllm:gpu_cache_usage_perc", Some("vllm"), new), Err(Absence::NotFound(_))));
    assert_eq!(
        read("gpu_cache_usage_perc", Some("vllm"), &format!("vllm:gpu_cache_usage_perc 0.5\n{new}")),
        Ok(0.25)
    );
}

#[test]
fn each_engine_answers_the_logical_queue() {
    let pages = [
        ("sglang", "sglang:num_queue_reqs 3"),
        ("sglang", "sglang_num_queue_reqs 3"),
        ("trtllm", "trtllm_num_requests_waiting 3"),
        (
            "trtllm",
            "nv_trt_llm_request_metrics{request_type=\"waiting\"} 3\nnv_trt_llm_request_metrics{request_type=\"max\"} 64",
        ),
        ("xllm", "num_waiting_requests 3"),
        ("tgi", "tgi_queue_size 3"),
        ("tei", "te_queue_size 3"),
        ("llama.cpp", "llamacpp:requests_deferred 3"),
    ];
    for (engine, page) in pages {
        assert_eq!(read("num_requests_waiting", Some(engine), page), Ok(3.0), "{page}");
    }
}

#[test]
fn a_throughput_gauge_falls_back_on_its_counters_rate() {
    let pages = ["vllm:prompt_tokens_total 1000", "vllm:prompt_tokens_total 3900"];
    assert_eq!(
        read_all(&table(), &Query::named("avg_prompt_throughput_toks_per_s"), Some("vllm"), &pages),
        Ok(290.0)
    );
}

#[test]
fn sglangs_tokens_count_as_they_are_made_where_it_shows_that() {
    let page = |decoded: u32| {
        format!(
            "sglang:generation_tokens_total 70\nsglang:realtime_tokens_total{{mode=\"prefill_compute\"}} {}\n\
             sglang:realtime_tokens_total{{mode=\"decode\"}} {decoded}\n",
            9 * decoded
        )
    };
    let query = Query::named("generation_tokens_total");
    assert_eq!(read_all(&table(), &query, Some("sglang"), &[&page(100), &page(600)]), Ok(50.0));
}

#[test]
fn ratios_are_known_by_logical_and_by_raw_name() {
    for (name, ratio) in [
        ("gpu_cache_usage_perc", true),
        ("sglang:token_usage", true),
        ("tgi_queue_size", false),
        ("x", false),
    ] {
        assert_eq!(Lookup::new(&table(), &Query::named(name), None).ratio, ratio, "{name}");
    }
}

#[test]
fn a_missing_name_comes_with_the_one_to_write() {
    let names = ["vllm:num_requests_waiting", "vllm:kv_cache_usage_perc", "up", "go_threads"]
        .map(String::from)
        .into();
    let suggest = |name, engine| table().suggest(name, &names, "pod", engine);
    assert_eq!(
        suggest("num_requests_waiting", None),
        "`num_requests_waiting` is not exposed; the pod has `vllm:num_requests_waiting`. \
         Write that name, or label the pod `model.aibrix.ai/engine=vllm`."
    );
    assert!(
        suggest("vllm:gpu_cache_usage_perc", None)
            .contains("has `vllm:kv_cache_usage_perc`. Write that name, or write")
    );
    assert!(suggest("vllm:num_request_wating", None).contains("did you mean `vllm:num_requests_waiting`?"));
    for unrelated in ["vllm:num_requests_running", "queue_depth"] {
        assert!(suggest(unrelated, None).contains("has nothing like it"), "{unrelated}");
    }
    assert!(suggest("other", Some("vlm")).contains("`vlm` is not in the name table"));
}

#[test]
fn a_users_table_adds_engines_and_rows_and_replaces_one_cell() {
    let mut table = table();
    let yaml = "
metrics:
  gpu_cache_usage_perc:
    engines: {Acme: {name: acme_cache_percent, scale: 0.01}, vllm: [patched_cache]}
  depth: {kind: gauge, combine: max, engines: {acme: acme_depth}}";
    table.extend(yaml).unwrap();
    let read = |name, engine, page| read_all(&table, &Query::named(name), Some(engine), &[page]);
    assert_eq!(read("kv_cache_usage_perc", "acme", "acme_cache_percent 50"), Ok(0.5));
    assert_eq!(read("kv_cache_usage_perc", "vllm", "vllm:kv_cache_usage_perc 1\npatched_cache 0.1"), Ok(0.1));
    assert_eq!(read("kv_cache_usage_perc", "sglang", "sglang:token_usage 0.2"), Ok(0.2));
    assert_eq!(read("depth", "acme", "acme_depth{a=\"1\"} 2\nacme_depth{a=\"2\"} 5"), Ok(5.0));
}

#[test]
fn a_bad_table_names_its_fault() {
    let cases = [
        ("version: 2", "version 2 is not known"),
        ("metric: {}", "unknown field `metric`"),
        ("metrics: {num_request_waiting: {engines: {a: b}}}", "did you mean `num_requests_waiting`"),
        ("metrics: {x: {kind: gauge, engines: {a: 'b{c=1}'}}}", "labels go in matchLabels"),
        ("metrics: {x: {kind: gauge, engines: {a: {name: b, scale: 0}}}}", "must be above 0"),
        ("metrics: {x: {kind: gauge, aliases: [gpu_cache_usage_perc]}}", "already names the row"),
    ];
    for (yaml, fault) in cases {
        let error = table().extend(yaml).unwrap_err().to_string();
        assert!(error.contains(fault), "{yaml}: {error}");
    }
}
