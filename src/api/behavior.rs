//! `spec.behavior`, laid over a strategy's settings.

use std::time::Duration;

use super::spec::{Behavior, PolicyType, ScalingRules, SelectPolicy};
use super::{Findings, annotations, source::int_or_string};
use crate::core::{Change, Direction, RatePolicy, Select, Settings};

pub fn apply(behavior: &Behavior, settings: &mut Settings, findings: &mut Findings) {
    if let Some(rules) = &behavior.scale_up {
        apply_rules("spec.behavior.scaleUp", rules, &mut settings.up, findings);
    }
    if let Some(rules) = &behavior.scale_down {
        apply_rules("spec.behavior.scaleDown", rules, &mut settings.down, findings);
        settings.steps_after_bounce = false;
    }
}

fn apply_rules(at: &str, rules: &ScalingRules, direction: &mut Direction, findings: &mut Findings) {
    let seconds = |seconds: u32| Duration::from_secs(seconds.into());
    if let Some(window) = rules.stabilization_window_seconds {
        let window = findings.within(&format!("{at}.stabilizationWindowSeconds"), window, 0..=3600);
        direction.cooldown = window.map_or(direction.cooldown, seconds);
    }
    if let Some(tolerance) = &rules.tolerance {
        let tolerance =
            findings.take(format!("{at}.tolerance"), annotations::tolerance(&int_or_string(tolerance)));
        direction.tolerance = tolerance.unwrap_or(direction.tolerance);
    }
    direction.select = match rules.select_policy {
        None | Some(SelectPolicy::Max) => Select::Max,
        Some(SelectPolicy::Min) => Select::Min,
        Some(SelectPolicy::Disabled) => Select::Disabled,
    };
    if let Some(policies) = &rules.policies {
        let parsed = policies.iter().enumerate().filter_map(|(index, policy)| {
            let value = findings.within(&format!("{at}.policies[{index}].value"), policy.value, 1..=u32::MAX);
            let period = findings.within(
                &format!("{at}.policies[{index}].periodSeconds"),
                policy.period_seconds,
                1..=1800,
            );
            let change = match policy.r#type {
                PolicyType::Pods => Change::Pods(value?),
                PolicyType::Percent => Change::Share(f64::from(value?) / 100.0),
            };
            Some(RatePolicy { change, period: seconds(period?) })
        });
        direction.policies = parsed.collect();
    }
}
