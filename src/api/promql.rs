//! What a query or a metric's name suggests of its meaning.
//!
//! These only ever lead to advice. A parser would refuse the dialects of Thanos, Mimir and
//! VictoriaMetrics, so the query is read as words.

/// How the names of metrics begin that only a running engine has.
const ENGINE_PREFIXES: [&str; 10] =
    ["te_", "vllm:", "vllm_", "ray_vllm", "sglang:", "sglang_", "tgi_", "trtllm_", "llamacpp:", "lmdeploy:"];
/// The production stack's router gives its own metrics vLLM's prefix. These move with no engine
/// running. Its others are kept for each engine, and so can wake nothing.
const ROUTER_PREFIXES: [&str; 3] = ["vllm:num_incoming_requests", "vllm:semantic_cache_", "vllm_pii_"];
/// How those end that do not grow with the fleet.
const LEVEL_SUFFIXES: [&str; 8] =
    ["_seconds", "_latency", "_ms", "_perc", "_percent", "_ratio", "_utilization", "_usage"];
/// Words that, anywhere in a name, suggest the same.
const LEVEL_WORDS: [&str; 20] = [
    "saturation",
    "utilization",
    "utilisation",
    "util",
    "occupancy",
    "ratio",
    "fraction",
    "perc",
    "percent",
    "percentage",
    "pct",
    "latency",
    "ttft",
    "average",
    "avg",
    "mean",
    "p50",
    "p90",
    "p95",
    "p99",
];
/// Words of a name whose one series already stands for the whole fleet, so that `sum` makes no total of it.
const FLEET_WORDS: [&str; 3] = ["pool", "saturation", "average"];
/// Functions whose result may be below zero although their argument is not.
const SIGNED: [&str; 7] = ["delta", "idelta", "deriv", "predict_linear", "ln", "log2", "log10"];
const KEYWORDS: [&str; 8] = ["or", "and", "unless", "bool", "offset", "sum", "avg", "max"];
const LABEL_LISTS: [&str; 6] = ["by", "without", "on", "ignoring", "group_left", "group_right"];

#[derive(Debug, PartialEq)]
enum Word {
    Function(String),
    Metric(String),
    Divide,
    Minus,
}

/// Without label matchers, ranges, lists of labels, strings, comments and numbers.
fn words(query: &str) -> Vec<Word> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || "_:.".contains(c);
    let past = |text: &'_ str, end: char| text.find(end).map_or(text.len(), |at| at + 1);
    let (mut words, mut rest) = (Vec::new(), query);
    while let Some(first) = rest.chars().next() {
        let mut length = match first {
            '{' => past(rest, '}'),
            '[' => past(rest, ']'),
            '#' => past(rest, '\n'),
            '"' | '\'' | '`' => 1 + past(&rest[1..], first),
            _ => rest.find(|c| !is_name(c)).unwrap_or(rest.len()).max(first.len_utf8()),
        };
        let (word, after) = rest.split_at(length);
        let (after, lower) = (after.trim_start(), word.to_lowercase());
        if first == '/' {
            words.push(Word::Divide);
        } else if first == '-' {
            words.push(Word::Minus);
        } else if first.is_ascii_digit() && lower.ends_with('e') && after.starts_with('-') {
            // The sign of an exponent, as in 1e-3.
            length = past(rest, '-');
        } else if LABEL_LISTS.contains(&&*lower) && after.starts_with('(') {
            length = past(rest, ')');
        } else if first.is_ascii_alphabetic() {
            let is_call = after.starts_with('(') || KEYWORDS.contains(&&*lower);
            words.push(if is_call { Word::Function(lower) } else { Word::Metric(lower) });
        }
        rest = &rest[length..];
    }
    words
}

fn metrics(words: &[Word]) -> impl Iterator<Item = &str> {
    words.iter().filter_map(|word| if let Word::Metric(name) = word { Some(name.as_str()) } else { None })
}

/// What it looks like, if that is something other than a total.
pub fn level(query: &str) -> Option<&'static str> {
    let words = words(query);
    let calls =
        |word: Option<&Word>, wanted: &str| matches!(word, Some(Word::Function(name)) if name == wanted);
    let is_summed = words.iter().any(|word| calls(Some(word), "sum"));
    let divisor = words.iter().position(|word| *word == Word::Divide).map_or(&[][..], |at| &words[at..]);
    if words.iter().any(|word| calls(Some(word), "histogram_quantile")) {
        Some("a latency")
    } else if metrics(divisor).next().is_some() {
        Some("a ratio")
    } else if calls(words.first(), "avg") {
        Some("a mean")
    } else {
        let is_level = |name: &str| LEVEL_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
        (!is_summed && metrics(&words).any(is_level)).then_some("a latency or a ratio")
    }
}

/// Like [`level`], on weaker signs, which are enough for a warning and not for an error.
pub fn likely_level(query: &str) -> Option<&'static str> {
    let words = words(query);
    let has = |name: &str, list: &[&str]| name.split(['_', ':', '.']).any(|part| list.contains(&part));
    let is_summed = calls_any(&words, &["sum"]);
    let is_count = |name: &str| ["_total", "_count", "_sum", "_bucket"].iter().any(|end| name.ends_with(end));
    let is_level =
        |name: &str| has(name, &LEVEL_WORDS) && !is_count(name) && (!is_summed || has(name, &FLEET_WORDS));
    let is_averaged =
        !is_summed && calls_any(&words, &["avg", "quantile", "histogram_avg", "histogram_fraction"]);
    level(query).or((is_averaged || metrics(&words).any(is_level)).then_some("a ratio, a mean or a latency"))
}

/// Whether it sums, counts or takes a rate, any of which may well give a total below 1.
pub fn adds_up(query: &str) -> bool {
    calls_any(&words(query), &["sum", "count", "rate", "irate", "increase"])
}

/// Whether its result may be below zero although no series that it reads is.
pub fn may_be_negative(query: &str) -> bool {
    let is_clamped = query.trim().strip_prefix("clamp_min(").is_some_and(|rest| {
        let mut depth = 1;
        let end = rest.find(|c| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            depth == 0
        });
        let floor =
            rest.strip_suffix(')').and_then(|rest| rest.rsplit(',').next()?.trim().parse::<f64>().ok());
        end.map(|end| end + 1) == Some(rest.len()) && floor >= Some(0.0)
    });
    let words = words(query);
    !is_clamped && (words.contains(&Word::Minus) || calls_any(&words, &SIGNED))
}

/// Whether its result is surely series, and not a bare number.
pub fn gives_series(query: &str) -> bool {
    let words = words(query);
    metrics(&words).next().is_some() && !calls_any(&words, &["scalar"])
}

fn calls_any(words: &[Word], functions: &[&str]) -> bool {
    words.iter().any(|word| matches!(word, Word::Function(name) if functions.contains(&name.as_str())))
}

/// Whether it reads some metric, and only such as `is_meant` accepts.
fn reads_only(query: &str, is_meant: impl Fn(&str) -> bool) -> bool {
    let words = words(query);
    metrics(&words).next().is_some() && metrics(&words).all(is_meant)
}

/// Whether all that it reads goes when the engines' pods do.
pub fn reads_only_engines(query: &str) -> bool {
    reads_only(query, |name| {
        let begins = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        begins(&ENGINE_PREFIXES) && !begins(&ROUTER_PREFIXES)
    })
}

/// Whether all that it reads is of Dynamo's frontend, which with no worker answers 404 and counts nothing.
pub fn reads_only_dynamos_frontend(query: &str) -> bool {
    reads_only(query, |name| name.starts_with("dynamo_frontend_"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn latencies_ratios_and_means_are_told_from_totals() {
        for (query, expected) in [
            ("histogram_quantile(0.95, sum by (le) (rate(x_bucket[1m])))", Some("a latency")),
            ("sum(rate(x_sum[1m])) / sum(rate(x_count[1m]))", Some("a ratio")),
            ("AVG by (model) (vllm:num_requests_waiting)", Some("a mean")),
            ("max(vllm:kv_cache_usage_perc)", Some("a latency or a ratio")),
            ("gateway_p95_seconds", Some("a latency or a ratio")),
            ("sum(vllm:kv_cache_usage_perc)", None),
            ("sum(avg by (pod) (queue{model=\"meta/llama\"})) / 60 or vector(0)", None),
            ("avg_over_time(queue[1m:10s])", None),
            ("é{", None),
        ] {
            assert_eq!(level(query), expected, "{query}");
        }
    }

    #[test]
    fn a_word_in_a_name_or_a_mean_further_in_suggests_a_level() {
        for (query, expected) in [
            ("max(llm_d_epp_flow_control_pool_saturation{stage=\"decode\"})", true),
            ("sum(inference_extension_flow_control_pool_saturation)", true),
            ("sum(inference_pool_average_queue_size)", true),
            ("max(DCGM_FI_DEV_GPU_UTIL)", true),
            ("model:ttft:p95", true),
            ("ceil(avg(queue))", true),
            ("sum(DCGM_FI_DEV_GPU_UTIL)", false),
            ("rate(request_latency_count[1m])", false),
            ("max(inference_pool_ready_pods)", false),
            ("max(generation_queue)", false),
        ] {
            assert_eq!(likely_level(query).is_some(), expected, "{query}");
        }
    }

    #[test]
    fn a_difference_or_a_slope_may_be_negative_unless_all_of_it_is_clamped() {
        for (query, expected) in [
            ("sum(queue)-5", true),
            ("deriv(queue[5m])", true),
            ("clamp_min(a, 0) - clamp_min(b, 0)", true),
            ("clamp_min(a - b, -1)", true),
            ("clamp_min(sum(a) - sum(b), 0)", false),
            ("sum(queue{model=\"llama-3\"}) * 1e-3 # per-pod", false),
            ("label_replace(queue, 'a', 'b-$1', \"c\", `[a-z]`)", false),
            ("é\"", false),
        ] {
            assert_eq!(may_be_negative(query), expected, "{query}");
        }
    }

    #[test]
    fn a_query_of_engines_alone_is_told_from_one_of_a_gateway() {
        let queries = [
            "sum by (model) (vllm:a{x=\"y\"}) or vector(0)",
            "sum(vllm:a) + sum(gateway_queue)",
            "vector(1)",
        ];
        assert_eq!(queries.map(reads_only_engines), [true, false, false]);
    }

    #[test]
    fn of_the_routers_names_only_those_that_move_with_no_engine_can_wake_a_fleet() {
        let queries = [
            "sum(rate(vllm:num_incoming_requests_total[1m]))",
            "sum(vllm:current_qps)",
            "sum(ray_vllm_num_requests_waiting)",
        ];
        assert_eq!(queries.map(reads_only_engines), [false, true, true]);
    }
}
