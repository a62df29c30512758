//! What a query or a metric's name suggests of its meaning.
//!
//! These only ever lead to advice. A parser would refuse the dialects of Thanos, Mimir and
//! VictoriaMetrics, so the query is read as words.

/// How the names of metrics begin that only a running engine has.
const ENGINE_PREFIXES: [&str; 9] =
    ["vllm:", "vllm_", "ray_vllm", "sglang:", "sglang_", "tgi_", "trtllm_", "llamacpp:", "lmdeploy:"];
/// The production stack's router gives its own metrics vLLM's prefix. These move with no engine
/// running. Its others are kept for each engine, and so can wake nothing.
const ROUTER_PREFIXES: [&str; 3] = ["vllm:num_incoming_requests", "vllm:semantic_cache_", "vllm_pii_"];
/// How those end that do not grow with the fleet.
const LEVEL_SUFFIXES: [&str; 8] =
    ["_seconds", "_latency", "_ms", "_perc", "_percent", "_ratio", "_utilization", "_usage"];
const KEYWORDS: [&str; 8] = ["or", "and", "unless", "bool", "offset", "sum", "avg", "max"];
const LABEL_LISTS: [&str; 6] = ["by", "without", "on", "ignoring", "group_left", "group_right"];

#[derive(Debug, PartialEq)]
enum Word {
    Function(String),
    Metric(String),
    Divide,
}

/// Without label matchers, ranges, lists of labels and numbers.
fn words(query: &str) -> Vec<Word> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || "_:.".contains(c);
    let past = |text: &'_ str, end: char| text.find(end).map_or(text.len(), |at| at + 1);
    let (mut words, mut rest) = (Vec::new(), query);
    while let Some(first) = rest.chars().next() {
        let mut length = match first {
            '{' => past(rest, '}'),
            '[' => past(rest, ']'),
            _ => rest.find(|c| !is_name(c)).unwrap_or(rest.len()).max(first.len_utf8()),
        };
        let (word, after) = rest.split_at(length);
        let (after, lower) = (after.trim_start(), word.to_lowercase());
        if first == '/' {
            words.push(Word::Divide);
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

/// Whether all that it reads goes when the engines' pods do.
pub fn reads_only_engines(query: &str) -> bool {
    let words = words(query);
    let is_engines = |name: &str| {
        let begins = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        begins(&ENGINE_PREFIXES) && !begins(&ROUTER_PREFIXES)
    };
    metrics(&words).next().is_some() && metrics(&words).all(is_engines)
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
