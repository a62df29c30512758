//! `spec.prefill`: a second pool, whose config is the main one's with another target and other bounds.

use super::spec::{Prefill, Spec};
use super::{Config, Findings};
use crate::core::{Phase, StrategyKind};

const AT: &str = "spec.prefill";
const OWN_FIELDS: [&str; 4] = ["scaleTargetRef", "subTargetSelector", "minReplicas", "maxReplicas"];

/// `parse` gives the config of one pool.
pub fn with_pools(
    spec: &Spec,
    findings: &mut Findings,
    parse: impl Fn(&Spec, Phase, &mut Findings) -> Option<Config>,
) -> Option<Config> {
    let Some(written) = &spec.prefill else { return parse(spec, Phase::Whole, findings) };
    let decode = parse(spec, Phase::Decode, findings)?;
    if decode.objective.is_none_or(|objective| objective.time_to_first_token.is_none()) {
        let strategy = StrategyKind::for_objectives().name;
        findings.error(AT, format!("needs scalingStrategy {strategy}, with objective.timeToFirstToken"));
    }
    findings.within(&format!("{AT}.minReplicas"), written.min_replicas.unwrap_or(1), 1..=u32::MAX)?;

    // What it shares with the main pool has been reported once.
    let mut own = Findings::default();
    let prefill = parse(&as_spec(spec, written), Phase::Prefill, &mut own);
    for (all, problems) in [(&mut findings.errors, own.errors), (&mut findings.warnings, own.warnings)] {
        for mut problem in problems {
            if let Some(field) = problem
                .field
                .strip_prefix("spec.")
                .filter(|field| OWN_FIELDS.iter().any(|own| field.starts_with(own)))
            {
                problem.field = format!("{AT}.{field}");
                all.push(problem);
            }
        }
    }
    let mut prefill = prefill?;
    if prefill.target.replicas() == decode.target.replicas() {
        findings.error(AT, "has the same replicas as the decode pool; name another workload, or another role of a StormService in pool mode");
    }
    prefill.limits.pin = None;
    Some(Config { prefill: Some(Box::new(prefill)), ..decode })
}

fn as_spec(main: &Spec, prefill: &Prefill) -> Spec {
    Spec {
        scale_target_ref: prefill.scale_target_ref.as_ref().unwrap_or(&main.scale_target_ref).clone(),
        sub_target_selector: prefill.sub_target_selector.clone(),
        min_replicas: prefill.min_replicas,
        max_replicas: prefill.max_replicas,
        metrics_sources: None,
        schedules: None,
        fallback: None,
        prefill: None,
        ..main.clone()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::api::{Config, Metadata, joined};

    fn parse(prefill: Value) -> Result<Config, String> {
        let spec = json!({"scaleTargetRef": {"kind": "Deployment", "name": "decode"}, "maxReplicas": 8, "scalingStrategy": "SLO",
            "objective": {"timeToFirstToken": "2s", "timePerOutputToken": "50ms"}, "prefill": prefill});
        let (config, findings) = Config::parse(&Metadata::default(), &spec);
        config.ok_or_else(|| joined(&findings.errors))
    }

    #[test]
    fn each_pool_has_its_own_target_bounds_and_part_of_the_objective() {
        let config =
            parse(json!({"scaleTargetRef": {"kind": "Deployment", "name": "prefill"}, "maxReplicas": 3}))
                .unwrap();
        let pools = config.pools().map(|pool| {
            (&*pool.target.name, pool.limits.max, pool.objective.unwrap().time_per_output_token.is_some())
        });
        assert_eq!(pools.collect::<Vec<_>>(), [("decode", 8, true), ("prefill", 3, false)]);
    }

    #[test]
    fn a_bad_pool_is_refused_by_its_own_field() {
        for (prefill, expected) in [
            (json!({"maxReplicas": 3}), "spec.prefill: has the same replicas"),
            (json!({"minReplicas": 0, "maxReplicas": 3}), "spec.prefill.minReplicas: 0 is too low"),
            (json!({"minReplicas": 4, "maxReplicas": 3}), "spec.prefill.minReplicas: 4 is above"),
            (
                json!({"scaleTargetRef": {"kind": "Deployment", "name": "P"}, "maxReplicas": 3}),
                "spec.prefill.scaleTargetRef.name",
            ),
        ] {
            let error = parse(prefill).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
