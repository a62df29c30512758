//! What would have to change for a fleet to grow, and to shrink.

use std::time::Duration;

use jiff::Timestamp;

use crate::api::status::{Advice, Decision, Rule};
use crate::api::{Config, PoolConfig};
use crate::core::{Hold, ceil};
use crate::text::{duration, number, seconds};

/// With variants, the sizes in the advice are the model's, in replicas of the main pool.
pub fn to_move_model(config: &Config, decision: &Decision, age: u32) -> Vec<String> {
    let Some(part) = decision.steps.iter().position(|step| step.rule == Rule::Mix) else {
        return to_move(config.main(), decision, age);
    };
    let (mut whole, mut model) =
        (Decision { steps: decision.steps[..part].to_vec(), ..decision.clone() }, config.main().clone());
    let wanted =
        whole.leading().map(|(_, working)| working.answer()).max(whole.plan.as_ref().map(|plan| plan.wanted));
    whole.desired = whole.last_step().map(|step| step.replicas).or(wanted).unwrap_or(whole.desired);
    whole.current = whole.desired;
    let capacity = |pool: &PoolConfig| Some(pool.purchase?.capacity * f64::from(pool.limits.max));
    model.limits.max = ceil(config.pools().filter_map(capacity).sum());
    to_move(&model, &whole, age)
}

fn to_move(config: &PoolConfig, decision: &Decision, age: u32) -> Vec<String> {
    let bounds = config.limits.at(Timestamp::now());
    if let Some(hold) = bounds.hold {
        let wait = if matches!(hold, Hold::Pinned(pin) if pin.until.is_some()) { "wait, or " } else { "" };
        return vec![format!("it is held by {hold}; {wait}run `inferscale resume`")];
    }
    let of_schedule =
        bounds.schedule.as_ref().map(|name| format!(" under schedule {name}")).unwrap_or_default();
    let settings = &config.settings;
    let seeing = || decision.sources.iter().filter_map(|advice| Some((advice, advice.working.as_ref()?)));
    // Lost pods keep their place, but the load is measured against the others.
    let replies = decision.sources.iter().filter_map(|advice| advice.pods);
    let lost = replies.chain(decision.plan.iter().map(|plan| plan.pods)).map(|pods| pods.lost).max();
    let usable = decision.desired.saturating_sub(lost.unwrap_or(0));
    let thresholds = |advice: &Advice| settings.thresholds(advice.target, usable);
    let stays = |cooldown: Duration| {
        if cooldown.is_zero() {
            String::new()
        } else {
            format!(", and stay there for {}", duration(cooldown))
        }
    };
    let blind: Vec<_> = decision
        .sources
        .iter()
        .filter(|advice| advice.working.is_none())
        .map(|advice| advice.metric.as_str())
        .chain(decision.plan.iter().filter(|plan| plan.pods.answered == 0).map(|_| "the engines' metrics"))
        .collect();
    // The size that the load asks for, before any rule.
    let of_objective = decision.plan.iter().filter(|plan| plan.pods.answered > 0).map(|plan| plan.wanted);
    let wanted = seeing().map(|(_, working)| working.wanted).chain(of_objective).max();
    let wants_fewer = wanted.is_some_and(|wanted| wanted < usable);
    let held_by = decision.last_step().filter(|step| !matches!(step.rule, Rule::Tolerance | Rule::LostPods));
    let shortfall = wanted.filter(|wanted| *wanted > usable).zip(held_by);

    let total = decision.plan.as_ref().map(|plan| match plan.sizing {
        Some(sizing) => format!("(now {})", number(sizing.total)),
        None => "(not known yet)".to_owned(),
    });

    let up = if decision.last_step().is_some_and(|step| step.rule == Rule::Budget) {
        "its GPUBudget must grant more; the condition ScalingLimited says what is in the way".to_owned()
    } else if decision.desired >= bounds.max {
        format!("raise maxReplicas, which is {}{of_schedule}", bounds.max)
    } else if let Some((_, step)) = shortfall {
        format!("the load is high enough; it is held by {}", step.by)
    } else if wanted.is_none() {
        format!("{} must have a value", blind.join(" or "))
    } else if let Some(total) = &total {
        format!("the replicas that the load needs must pass {usable} {total}")
    } else {
        let each = seeing().map(|(advice, working)| {
            format!(
                "{} must average above {} in total (now {})",
                advice.metric,
                number(thresholds(advice).1),
                number(working.mean)
            )
        });
        each.collect::<Vec<_>>().join(", or ") + &stays(settings.up.cooldown)
    };
    let waiting = decision
        .all_steps()
        .filter_map(|step| Some((step.seconds_left?, step)))
        .max_by_key(|(left, _)| *left);
    let down = match waiting {
        _ if let Some((wanted, _)) = shortfall => {
            format!("it needs more and not fewer: the load asks for {wanted}, and it gets {usable}")
        }
        _ if decision.desired == 0 => "it is at zero".into(),
        _ if decision.desired <= bounds.min => {
            format!("lower minReplicas, which is {}{of_schedule}", bounds.min)
        }
        _ if decision.desired == 1 && !bounds.may_reach_zero => {
            "add a source or schedule that can wake it from 0".into()
        }
        _ if !blind.is_empty() => format!("{} must have a value", blind.join(" and ")),
        Some((left, step)) if wants_fewer => format!(
            "the load is low enough; wait about {} for {}",
            seconds(left.saturating_sub(age)),
            step.by
        ),
        _ if let Some(total) = &total => match decision.last_step().filter(|_| wants_fewer) {
            Some(step) => format!("the load is low enough; it is held by {}", step.by),
            None => format!(
                "the replicas that the load needs must fall below {} {total}",
                usable.saturating_sub(1)
            ),
        },
        _ => {
            let each = seeing().map(|(advice, working)| {
                format!(
                    "{} must average {} or less in total (now {})",
                    advice.metric,
                    number(thresholds(advice).0),
                    number(working.mean)
                )
            });
            each.collect::<Vec<_>>().join(", and ") + &stays(settings.down.cooldown)
        }
    };
    vec![format!("up: {up}"), format!("down: {down}")]
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::Metadata;

    /// What would move a fleet of 5 whose load asks for `wanted`, under an objective and under a target.
    fn advice(wanted: u32, rule: &str, seconds_left: Option<u32>) -> [Vec<String>; 2] {
        let spec = json!({"scaleTargetRef": {"kind": "Deployment", "name": "chat"}, "scalingStrategy": "SLO",
            "maxReplicas": if rule == "MaxReplicas" { 5 } else { 20 }, "objective": {"timeToFirstToken": "2s"}});
        let config = Config::parse(&Metadata::default(), &spec).0.unwrap();
        let load = f64::from(wanted) - 0.5;
        let plan = json!({"pods": {"answered": 5, "silent": 0, "warming": 0}, "wanted": wanted, "steps": [],
            "learnt": {"margin": 0, "utilization": 1, "observedSeconds": 60},
            "sizing": {"demand": load, "expected": load, "backlog": 0, "total": load}});
        let working = json!({"measured": load, "total": load, "mean": load, "windowSeconds": 60, "wanted": wanted, "steps": []});
        [(plan, json!([])), (Value::Null, json!([{"metric": "q", "target": 1, "working": working}]))].map(
            |(plan, sources)| {
                let steps =
                    json!([{"rule": rule, "replicas": 5, "by": "the rule", "secondsLeft": seconds_left}]);
                let decision =
                    json!({"current": 5, "desired": 5, "sources": sources, "plan": plan, "steps": steps});
                to_move(config.main(), &serde_json::from_value(decision).unwrap(), 0)
            },
        )
    }

    #[test]
    fn an_overloaded_model_needs_more_whatever_holds_it_back() {
        for (rule, seconds_left, up) in [
            ("Budget", None, "up: its GPUBudget must grant more"),
            ("MaxReplicas", None, "up: raise maxReplicas"),
            ("ScaleUpRate", None, "up: the load is high enough; it is held by the rule"),
            ("ScaleUpCooldown", Some(30), "up: the load is high enough; it is held by the rule"),
        ] {
            for lines in advice(12, rule, seconds_left) {
                assert!(lines[0].starts_with(up), "{lines:?}");
                assert_eq!(
                    lines[1],
                    "down: it needs more and not fewer: the load asks for 12, and it gets 5"
                );
            }
        }
    }

    #[test]
    fn lost_pods_are_no_part_of_the_total_that_would_move_the_fleet() {
        let source =
            json!({"metricSourceType": "pod", "port": "8000", "targetMetric": "q", "targetValue": "10"});
        let spec = json!({"scaleTargetRef": {"kind": "Deployment", "name": "chat"}, "scalingStrategy": "HPA",
            "maxReplicas": 20, "metricsSources": [source]});
        let config = Config::parse(&Metadata::default(), &spec).0.unwrap();
        let working =
            json!({"measured": 40, "total": 40, "mean": 40, "windowSeconds": 60, "wanted": 4, "steps": []});
        let pods = json!({"answered": 2, "silent": 0, "warming": 0, "lost": 2});
        let decision = json!({"current": 6, "desired": 6, "steps": [{"rule": "LostPods", "replicas": 6, "by": ""}],
            "sources": [{"metric": "q", "target": 10, "pods": pods, "working": working}]});
        let lines = to_move(config.main(), &serde_json::from_value(decision).unwrap(), 0);
        assert_eq!(lines[0], "up: q must average above 44 in total (now 40)");
        assert!(lines[1].starts_with("down: q must average 30 or less"), "{lines:?}");
    }

    #[test]
    fn the_load_is_low_enough_only_when_it_asks_for_fewer() {
        for (wanted, is_low) in [(2, true), (5, false)] {
            for lines in advice(wanted, "ScaleDownCooldown", Some(30)) {
                assert_eq!(lines[1].contains("the load is low enough"), is_low, "{lines:?}");
            }
        }
    }
}
