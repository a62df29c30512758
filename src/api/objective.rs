//! `spec.objective`: the latency that a strategy is asked to keep, and the metrics that it reads for it.

use std::time::Duration;

use super::objective_spec::ObjectiveSpec;
use super::source_spec::{MetricSource, SourceType};
use super::spec::Spec;
use super::{Findings, Source, WrittenTarget};
use crate::core::{Need, Objective, Phase, StrategyKind};
use crate::text::{clip, number, parse_duration};

const AT: &str = "spec.objective";
const DEFAULT_PERCENTILE: f64 = 95.0;

/// The objective, and a source for each of the strategy's needs; nothing if it takes no objective.
pub fn parse(spec: &Spec, phase: Phase, findings: &mut Findings) -> (Option<Objective>, Vec<Source>) {
    let (strategy, name) = (spec.scaling_strategy, StrategyKind::for_objectives().name);
    let objective = match (strategy.takes_objective(), &spec.objective) {
        (true, Some(objective)) => objective,
        (true, None) => {
            findings.error(
                AT,
                format!("is required under {name}; write one like {{timeToFirstToken: 2s, percentile: 95}}"),
            );
            return Default::default();
        }
        (false, Some(_)) => {
            findings
                .error(AT, format!("is only for scalingStrategy {name}; remove it, or change the strategy"));
            return Default::default();
        }
        (false, None) => return Default::default(),
    };
    if spec.observe_window_seconds.or(spec.panic_window_seconds).is_some() {
        findings.warn(
            "spec.observeWindowSeconds",
            format!("windows have no effect under {name}, which chooses its own"),
        );
    }
    let written = [
        ("timeToFirstToken", &objective.time_to_first_token),
        ("timePerOutputToken", &objective.time_per_output_token),
    ];
    if written.iter().all(|(_, text)| text.is_none()) {
        findings.error(AT, "has no limit; write timeToFirstToken, timePerOutputToken or both");
    }
    let [time_to_first_token, time_per_output_token] =
        written.map(|(field, text)| findings.take(format!("{AT}.{field}"), limit(text.as_ref()?)));
    let share =
        findings.take(format!("{AT}.percentile"), share(objective.percentile.unwrap_or(DEFAULT_PERCENTILE)));
    let parsed =
        Objective { time_to_first_token, time_per_output_token, share: share.unwrap_or_default(), phase }
            .of(phase);
    (Some(parsed), sources(objective, strategy, &parsed, findings))
}

fn limit(text: &str) -> Result<Duration, String> {
    let range = Duration::from_millis(1)..=Objective::LONGEST;
    let limit = Some(parse_duration(text)?).filter(|limit| range.contains(limit));
    limit.ok_or_else(|| format!("`{}` is out of range; write 1ms to 1h", clip(text, 32)))
}

fn share(percentile: f64) -> Result<f64, String> {
    if (50.0..=99.99).contains(&percentile) {
        Ok(percentile / 100.0)
    } else {
        Err(format!(
            "{} is out of range; write a percentage from 50 to 99.99, such as 95",
            number(percentile)
        ))
    }
}

fn sources(
    objective: &ObjectiveSpec,
    strategy: StrategyKind,
    parsed: &Objective,
    findings: &mut Findings,
) -> Vec<Source> {
    let ObjectiveSpec { port, path, protocol_type, tls, bearer_token_secret_ref, .. } = objective.clone();
    let page = MetricSource {
        metric_source_type: SourceType::Pod,
        // These two are set for each need below.
        target_metric: "page".to_owned(),
        target_value: "1".to_owned(),
        protocol_type,
        port,
        path,
        target_type: None,
        activation_value: None,
        endpoint: None,
        match_labels: None,
        aggregation: None,
        statistic: None,
        tls,
        bearer_token_secret_ref,
        basic_auth_secret_ref: objective.basic_auth_secret_ref.clone(),
        headers: objective.headers.clone(),
        interval: None,
        timeout: objective.timeout.clone(),
        absent: None,
        each_address: None,
    };
    let Some(page) = Source::parse(AT, &page, strategy, findings) else { return Vec::new() };
    let source = |need: &Need| {
        let mut source = Source { target: WrittenTarget::Quantity(need.usual), ..page.clone() };
        (source.query.name, source.query.implied) = (need.name.to_owned(), true);
        (source.query.limit, source.query.optional) = (need.under(parsed)?, need.is_optional(parsed));
        Some(source)
    };
    strategy.needs.iter().filter_map(source).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::{Config, Metadata, PoolConfig, Port, SourceKind, joined};

    fn parse(strategy: &str, objective: Value) -> Result<PoolConfig, String> {
        let target = json!({"kind": "Deployment", "name": "llama"});
        let spec = json!({"scaleTargetRef": target, "maxReplicas": 8, "scalingStrategy": strategy, "objective": objective});
        let (policy, findings) = Config::parse(&Metadata::default(), &spec);
        policy.map(|config| config.main().clone()).ok_or_else(|| joined(&findings.errors))
    }

    #[test]
    fn an_objective_and_bounds_are_a_whole_spec() {
        let policy = parse("SLO", json!({"timeToFirstToken": "1500ms", "port": 8000})).unwrap();
        assert_eq!(policy.objective.unwrap().to_string(), "p95 time to first token under 1.5s");
        let paced = parse("SLO", json!({"timePerOutputToken": "50ms"})).unwrap();
        assert_eq!(paced.objective.unwrap().to_string(), "p95 time per output token under 0.05s");
        let limits = |config: &PoolConfig| {
            config.sources.iter().filter_map(|source| source.query.limit).collect::<Vec<_>>()
        };
        assert_eq!(limits(&policy), [1500, 3_600_000, 1500].map(Duration::from_millis));
        assert_eq!(limits(&paced), [Objective::LONGEST, Objective::LONGEST, Duration::from_millis(50)]);
        assert!(matches!(&policy.sources[5].kind, SourceKind::Pod(page) if page.port == Port::Number(8000)));
    }

    #[test]
    fn a_bad_objective_is_refused_by_field() {
        for (strategy, objective, expected) in [
            ("SLO", json!({"percentile": 99}), "spec.objective: has no limit"),
            ("SLO", json!({"timePerOutputToken": "soon"}), "timePerOutputToken: `soon` is not"),
            ("SLO", Value::Null, "spec.objective: is required"),
            ("KPA", json!({"timeToFirstToken": "2s"}), "spec.objective: is only for"),
            ("SLO", json!({"timeToFirstToken": "0s"}), "timeToFirstToken: `0s` is out of range"),
            ("SLO", json!({"timeToFirstToken": "fast"}), "timeToFirstToken: `fast` is not a duration"),
            (
                "SLO",
                json!({"timeToFirstToken": "2s", "percentile": 0.95}),
                "percentile: 0.95 is out of range",
            ),
            ("SLO", json!({"timeToFirstToken": "2s", "percentile": 100}), "percentile: 100 is out of range"),
            ("SLO", json!({"timeToFirstToken": "2s", "port": 70000}), "spec.objective.port"),
        ] {
            let error = parse(strategy, objective).unwrap_err();
            assert!(error.contains(expected), "{error:?} lacks {expected:?}");
        }
    }
}
