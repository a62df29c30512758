//! A Prometheus query that only sums or averages one metric over the pods, as `convert` carries them over.

use std::collections::VecDeque;
use std::time::Duration;

use crate::core::{Gap, Reading, Sample};
use crate::text::parse_duration;

/// What a query does with the pods' values.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Aggregate {
    pub is_mean: bool,
    /// That of a `rate` or an `avg_over_time`; otherwise zero.
    pub range: Duration,
    /// `targetType: Value`, under which the result is multiplied by the ready replicas.
    pub is_level: bool,
    pub absent_is_zero: bool,
}

#[derive(Debug, PartialEq)]
pub struct SimpleQuery<'a> {
    pub metric: &'a str,
    pub is_rate: bool,
    pub aggregate: Aggregate,
}

impl<'a> SimpleQuery<'a> {
    /// Reads `sum by (labels) (rate(name{labels}[1m])) or vector(0)`, of which all but the name is optional.
    pub fn parse(query: &'a str) -> Option<Self> {
        let (mut rest, mut aggregate, mut is_rate) = (query.trim(), Aggregate::default(), false);
        if let Some((series, _)) =
            rest.rsplit_once(" or ").filter(|(_, zero)| zero.trim_end().ends_with("vector(0)"))
        {
            (rest, aggregate.absent_is_zero) = (series.trim(), true);
        }
        let grouped = |text: &'a str| Some(text.trim_start().strip_prefix("by")?.split_once(')')?.1);
        if let Some((name, after)) =
            ["sum", "avg"].into_iter().find_map(|name| Some((name, rest.strip_prefix(name)?)))
        {
            let before_labels = after
                .rsplit_once("by")
                .filter(|(_, labels)| inside(labels).is_some_and(|all| !all.contains(['(', ')'])));
            let call = grouped(after).or(before_labels.map(|(call, _)| call)).unwrap_or(after);
            if let Some(argument) = inside(call) {
                (rest, aggregate.is_mean) = (argument, name == "avg");
            }
        }
        for function in ["rate", "irate", "avg_over_time"] {
            if let Some(argument) = rest.strip_prefix(function).and_then(inside) {
                let (series, range) = argument.strip_suffix(']')?.rsplit_once('[')?;
                let range = if function == "irate" { Duration::ZERO } else { parse_duration(range).ok()? };
                (rest, aggregate.range, is_rate) = (series.trim(), range, function != "avg_over_time");
            }
        }
        let metric = match rest.split_once('{') {
            Some((name, labels)) => {
                (labels.ends_with('}') && !labels.contains('{')).then_some(name.trim())?
            }
            None => rest,
        };
        crate::metrics::Table::is_metric_name(metric).then_some(Self { metric, is_rate, aggregate })
    }
}

/// What is between the brackets that `text` begins and ends with.
fn inside(text: &str) -> Option<&str> {
    Some(text.trim().strip_prefix('(')?.strip_suffix(')')?.trim())
}

/// One query's results over time.
#[derive(Default)]
pub struct QueryResults(VecDeque<(Duration, f64)>);

impl QueryResults {
    /// The result where the values of that many `pods` have that `sum`.
    pub fn read(&mut self, aggregate: Aggregate, now: Duration, sum: f64, pods: usize) -> Reading {
        if pods == 0 {
            self.0.clear();
            return if aggregate.absent_is_zero { Ok(Sample::new(now, 0.0)) } else { Err(Gap::Unknown) };
        }
        self.0.retain(|(at, _)| *at + aggregate.range > now && *at != now);
        self.0.push_back((now, if aggregate.is_mean { sum / pods as f64 } else { sum }));
        Ok(Sample::new(now, self.0.iter().map(|(_, value)| value).sum::<f64>() / self.0.len() as f64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_or_a_mean_of_one_metric_is_read_in_any_spelling_and_nothing_else_is() {
        for (query, expected) in [
            ("sum(vllm:q{model=\"by (x)\"})", Some((false, false, 0))),
            (" avg by (model) ( vllm:q ) ", Some((true, false, 0))),
            ("sum(vllm:q) by (model) or on() vector(0)", Some((false, false, 0))),
            ("sum(rate(vllm:q{a=\"b\"}[2m]))", Some((false, true, 120))),
            ("avg(avg_over_time(vllm:q[30s]))", Some((true, false, 30))),
            ("vllm:q", Some((false, false, 0))),
            ("max(vllm:q)", None),
            ("sum(vllm:q) / 2", None),
            ("sum(vllm:q) + sum(vllm:q)", None),
            ("sum(vllm:q{a=\"b\"}) / sum(up{a=\"b\"})", None),
            ("sum(increase(vllm:q[1m]))", None),
        ] {
            let found = SimpleQuery::parse(query).filter(|one| one.metric == "vllm:q");
            assert_eq!(
                found.map(|one| (one.aggregate.is_mean, one.is_rate, one.aggregate.range.as_secs())),
                expected,
                "{query}"
            );
        }
    }

    #[test]
    fn a_result_is_the_mean_over_its_range_and_is_missing_with_no_pod() {
        let (aggregate, mut results) = (
            Aggregate { is_mean: true, range: Duration::from_secs(4), ..Aggregate::default() },
            QueryResults::default(),
        );
        let read = |(second, sum, pods)| {
            results.read(aggregate, Duration::from_secs(second), sum, pods).ok().map(|one| one.value)
        };
        assert_eq!(
            [(0, 20.0, 2), (2, 60.0, 2), (4, 60.0, 2), (6, 0.0, 0)].map(read),
            [Some(10.0), Some(20.0), Some(30.0), None]
        );
    }
}
