use super::*;

#[test]
fn series_combine_as_the_table_says() {
    let two = |name: &str, a: f64, b: f64| {
        format!("{name}{{model_name=\"a\"}} {a}\n{name}{{model_name=\"b\"}} {b}\n")
    };
    assert_eq!(read("vllm:num_requests_waiting", None, &two("vllm:num_requests_waiting", 3.0, 4.0)), Ok(7.0));
    assert_eq!(
        read("vllm:gpu_cache_usage_perc", None, &two("vllm:gpu_cache_usage_perc", 0.25, 0.75)),
        Ok(0.5)
    );
    assert_eq!(read("unknown", None, &two("unknown", 1.0, 2.0)), Ok(3.0));
}

#[test]
fn sglang_copies_count_once_and_parts_are_not_added_to_their_total() {
    let page = r#"
sglang:num_queue_reqs{dp_rank="0",tp_rank="0",priority=""} 5
sglang:num_queue_reqs{dp_rank="0",tp_rank="1",priority=""} 5
sglang:num_queue_reqs{dp_rank="0",tp_rank="0",priority="1"} 5
sglang:num_queue_reqs{dp_rank="1",tp_rank="2",priority=""} 2"#;
    assert_eq!(read("sglang:num_queue_reqs", None, page), Ok(7.0));
    let query = Query {
        match_labels: [("priority".into(), "1".into())].into(),
        ..Query::named("sglang:num_queue_reqs")
    };
    assert_eq!(read_all(&table(), &query, None, &[page]), Ok(5.0));
}

#[test]
fn match_labels_and_aggregation_choose_and_combine() {
    let page = "q{m=\"a\\\"b\",e=\"0\"} 1\nq{m=\"a\\\"b\",e=\"1\"} 3\nq{m=\"c\"} 100";
    let query = |model: &str, aggregation| Query {
        match_labels: [("m".into(), model.into())].into(),
        aggregation: Some(aggregation),
        ..Query::named("q")
    };
    use Aggregation::*;
    for (aggregation, value) in [(Sum, 4.0), (Avg, 2.0), (Max, 3.0), (Min, 1.0)] {
        assert_eq!(read_all(&table(), &query("a\"b", aggregation), None, &[page]), Ok(value));
    }
    assert_eq!(read_all(&table(), &query("z", Sum), None, &[page]), Err(Absence::NoSeriesMatch));
}

#[test]
fn what_is_not_a_load_is_never_a_zero() {
    let cases = [
        ("q NaN", Absence::NotANumber),
        ("q +Inf", Absence::NotANumber),
        ("q{a=\"1\"} 4\nq{a=\"2\"} NaN", Absence::NotANumber),
        ("q{a=\"1\"} 1e308\nq{a=\"2\"} 1e308", Absence::NotANumber),
        ("q -1", Absence::Negative),
        ("", Absence::NotMetrics),
        ("<html>\n<body>q 1</body>\nError 502 Bad Gateway\n</html>", Absence::NotMetrics),
    ];
    for (page, absence) in cases {
        assert_eq!(read("q", None, page), Err(absence), "{page}");
    }
}

#[test]
fn a_counter_is_its_rate_per_series_across_resets() {
    let rate = |name, pages: &[&str]| read_all(&table(), &Query::named(name), None, pages);
    assert_eq!(rate("c_total", &["c_total 5"]), Err(Absence::FirstSample));
    let pages = [
        "c_total{e=\"0\"} 1000\nc_total{e=\"1\"} 1000",
        "c_total{e=\"1\"} 20\nc_total{e=\"0\"} 1100\nc_total{e=\"2\"} 9e9",
    ];
    assert_eq!(rate("c_total", &pages), Ok(12.0));
    assert_eq!(rate("c", &["# TYPE c counter\nc 0", "# TYPE c counter\nc 50"]), Ok(5.0));
    assert_eq!(rate("c_total", &["# TYPE c_total gauge\nc_total 7"]), Ok(7.0));
    assert_eq!(
        rate("h_count", &["# TYPE h histogram\nh_count 0", "# TYPE h histogram\nh_count 30"]),
        Ok(3.0)
    );
    assert_eq!(rate("c_total", &["c_total 0", "", "c_total 100"]), Ok(5.0));
}

fn histogram(under_1: u32, under_2: u32, count: u32, sum: f64) -> String {
    format!(
        "h_sum {sum}\nh_bucket{{le=\"2.0\"}} {under_2}\nh_bucket{{le=\"1\"}} {under_1}\n\
         h_bucket{{le=\"+Inf\"}} {count}\nh_count {count}\n"
    )
}

#[test]
fn a_histogram_speaks_of_recent_requests_only() {
    let old = histogram(0, 0, 1000, 90_000.0);
    let new = histogram(50, 100, 1100, 90_100.0);
    let read = |statistic, pages: &[&str]| {
        read_all(&table(), &Query { statistic, ..Query::named("h") }, None, pages)
    };
    assert_eq!(read(Statistic::Mean, &[&old]), Err(Absence::FirstSample));
    assert_eq!(read(Statistic::Mean, &[&old, &new]), Ok(1.0));
    assert_eq!(read(Statistic::P50, &[&old, &new]), Ok(1.0));
    assert_eq!(read(Statistic::P90, &[&old, &new, &new]), Ok(1.8));
    assert_eq!(read(Statistic::P99, &[&old, &new, &new, &new, &new]), Ok(0.0), "idle");
    assert_eq!(read(Statistic::Mean, &[&old, &histogram(2, 2, 2, 1.0)]), Ok(0.5), "restarted");
    assert_eq!(read(Statistic::P99, &[&histogram(0, 0, 0, 0.0), &old]), Ok(2.0), "past the last bound");
}

#[test]
fn a_summarys_quantiles_are_never_added_up() {
    let page = |count: u32| {
        format!(
            "# TYPE s summary\ns{{quantile=\"0.5\"}} 1\ns{{quantile=\"0.9\"}} 4\ns_sum {}\ns_count {count}",
            count * 2
        )
    };
    let read = |query: Query| read_all(&table(), &query, None, &[&page(1), &page(5)]);
    assert_eq!(read(Query::named("s")), Ok(2.0));
    assert_eq!(read(Query { statistic: Statistic::P90, ..Query::named("s") }), Err(Absence::NoBuckets));
    assert_eq!(
        read(Query { match_labels: [("quantile".into(), "0.9".into())].into(), ..Query::named("s") }),
        Ok(4.0)
    );
}
