//! The pools that a spec describes. Each is the main one's spec with another target and other bounds.

use super::Findings;
use super::objective_spec::ObjectiveSpec;
use super::spec::{Prefill, Spec, Variant};
use super::variants::{self, PREFILL_POOL};
use crate::core::{MAIN_POOL, Phase, Purchase, StrategyKind};

const OWN_FIELDS: [&str; 5] = ["port", "scaleTargetRef", "subTargetSelector", "minReplicas", "maxReplicas"];

pub struct PoolSpec {
    pub name: String,
    /// The field that holds its target and bounds.
    pub field: String,
    pub phase: Phase,
    pub spec: Spec,
    pub purchase: Option<Purchase>,
    pub price: Option<f64>,
}

/// The main pool comes first.
pub fn of(spec: &Spec, findings: &mut Findings) -> Vec<PoolSpec> {
    let phase = if spec.prefill.is_some() { Phase::Decode } else { Phase::Whole };
    let price = variants::main_price(spec, findings);
    let purchase = variants::main_purchase(spec, price, findings);
    let mut pools = vec![PoolSpec {
        name: MAIN_POOL.into(),
        field: "spec".into(),
        phase,
        spec: spec.clone(),
        purchase,
        price,
    }];
    pools.extend(spec.prefill.as_ref().map(|written| prefill(spec, written, findings)));
    for (index, written) in variants::named(spec, findings) {
        pools.push(variant(&pools[0], variants::field(index), written, findings));
    }
    pools
}

/// It reads the same sources as the main pool.
fn variant(main: &PoolSpec, field: String, written: &Variant, findings: &mut Findings) -> PoolSpec {
    let spec = Spec {
        scale_target_ref: written.scale_target_ref.clone(),
        sub_target_selector: None,
        min_replicas: Some(written.min_replicas.unwrap_or(0)),
        max_replicas: written.max_replicas,
        schedules: None,
        fallback: None,
        ..main.spec.clone()
    };
    let purchase = main.purchase.map(|main| variants::purchase(&field, written, main, findings));
    PoolSpec {
        name: written.name.clone(),
        field,
        phase: main.phase,
        spec,
        purchase,
        price: purchase.map(|own| own.price),
    }
}

fn prefill(main: &Spec, written: &Prefill, findings: &mut Findings) -> PoolSpec {
    const AT: &str = "spec.prefill";
    let objective = main.objective.as_ref().filter(|_| main.scaling_strategy.takes_objective());
    if objective.is_none_or(|objective| objective.time_to_first_token.is_none()) {
        let strategy = StrategyKind::for_objectives().name;
        findings.error(AT, format!("needs scalingStrategy {strategy}, with objective.timeToFirstToken"));
    }
    let min = findings.within(&format!("{AT}.minReplicas"), written.min_replicas.unwrap_or(1), 1..=u32::MAX);
    let spec = Spec {
        scale_target_ref: written.scale_target_ref.as_ref().unwrap_or(&main.scale_target_ref).clone(),
        sub_target_selector: written.sub_target_selector.clone(),
        min_replicas: min.and(written.min_replicas),
        max_replicas: written.max_replicas,
        metrics_sources: None,
        objective: main
            .objective
            .clone()
            .map(|own| ObjectiveSpec { port: written.port.clone().or(own.port), ..own }),
        schedules: None,
        fallback: None,
        ..main.clone()
    };
    PoolSpec {
        name: PREFILL_POOL.into(),
        field: AT.into(),
        phase: Phase::Prefill,
        spec,
        purchase: None,
        price: None,
    }
}

impl PoolSpec {
    /// Passes on what was found in this pool's spec, under the fields that the user wrote. What it shares
    /// with the main pool is reported for that pool alone.
    pub fn report(&self, own: Findings, all: &mut Findings) {
        for (problems, all) in [(own.errors, &mut all.errors), (own.warnings, &mut all.warnings)] {
            for mut problem in problems {
                let has_own_port = self.spec.prefill.as_ref().is_some_and(|own| own.port.is_some());
                if self.phase == Phase::Prefill && has_own_port && problem.field == "spec.objective.port" {
                    problem.field = "spec.port".into();
                }
                let field = problem.field.strip_prefix("spec.");
                match field.filter(|field| OWN_FIELDS.iter().any(|own| field.starts_with(own))) {
                    Some(field) => problem.field = format!("{}.{field}", self.field),
                    None if self.name != MAIN_POOL => continue,
                    None => {}
                }
                all.push(problem);
            }
        }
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
    fn an_invalid_spec_still_names_its_valid_targets() {
        let spec = json!({"scaleTargetRef": {"kind": "Deployment", "name": "Decode"}, "maxReplicas": 0, "scalingStrategy": "SLO",
            "prefill": {"scaleTargetRef": {"kind": "Deployment", "name": "reader"}, "maxReplicas": 3}});
        let targets = Config::targets(&Metadata::default(), &spec);
        let targets: Vec<_> = targets.iter().map(|(pool, target)| (&**pool, &*target.name)).collect();
        assert_eq!(targets, [("prefill", "reader")]);
    }

    #[test]
    fn a_bad_pool_is_refused_by_its_own_field() {
        for (prefill, expected) in [
            (json!({"maxReplicas": 3}), "spec.prefill: has the same replicas"),
            (json!({"port": 70000, "maxReplicas": 3}), "spec.prefill.port"),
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
