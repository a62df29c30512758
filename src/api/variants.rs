//! `spec.variants`, and the terms on which each pool of such a model is bought.

use std::ops::RangeInclusive;

use super::spec::{Spec, Variant};
use super::{Findings, object_name};
use crate::core::{MAIN_POOL, Purchase};
use crate::text::{clip, number};

pub const PREFILL_POOL: &str = "prefill";
const MOST_VARIANTS: usize = 7;
const PRICES: RangeInclusive<f64> = 1e-9..=1e9;
const CAPACITIES: RangeInclusive<f64> = 0.01..=100.0;

pub fn field(index: usize) -> String {
    format!("spec.variants[{index}]")
}

/// The variants that can be told apart, each with its place in the spec.
pub fn named<'a>(spec: &'a Spec, findings: &mut Findings) -> Vec<(usize, &'a Variant)> {
    let (written, mut named) =
        (spec.variants.as_deref().unwrap_or_default(), Vec::<(usize, &Variant)>::new());
    if written.len() > MOST_VARIANTS {
        findings
            .error("spec.variants", format!("has {} variants; the limit is {MOST_VARIANTS}", written.len()));
    }
    for (index, variant) in written.iter().enumerate().take(MOST_VARIANTS) {
        let mut taken =
            [MAIN_POOL, PREFILL_POOL].into_iter().chain(named.iter().map(|(_, earlier)| &*earlier.name));
        let name = match taken.any(|name| name == variant.name) {
            true => Err(format!("`{}` is the name of another pool; choose another", clip(&variant.name, 63))),
            false => object_name(&variant.name),
        };
        named.extend(findings.take(format!("{}.name", field(index)), name).map(|()| (index, variant)));
    }
    named
}

pub fn main_price(spec: &Spec, findings: &mut Findings) -> Option<f64> {
    findings.take("spec.pricePerHour", figure(spec.price_per_hour.as_ref()?, PRICES, "2.95"))
}

/// The main pool's terms. Nothing without variants.
pub fn main_purchase(spec: &Spec, price: Option<f64>, findings: &mut Findings) -> Option<Purchase> {
    let share = spec
        .max_interruptible_share
        .and_then(|share| findings.within("spec.maxInterruptibleShare", share, 0..=100));
    let variants = spec.variants.as_deref().unwrap_or_default();
    if spec.max_interruptible_share.is_some() && variants.iter().all(|one| one.interruptible != Some(true)) {
        findings.warn("spec.maxInterruptibleShare", "has no effect, as no variant is interruptible");
    }
    if spec.price_per_hour.is_none() && !variants.is_empty() {
        findings.error(
            "spec.pricePerHour",
            "is required with variants; give the price of one main replica, such as \"2.95\"",
        );
    }
    let usual = Purchase::default();
    (!variants.is_empty()).then(|| Purchase {
        price: price.unwrap_or(usual.price),
        is_capacity_written: variants.iter().all(|one| one.capacity.is_some()),
        max_interruptible_share: share
            .map_or(usual.max_interruptible_share, |share| f64::from(share) / 100.0),
        ..usual
    })
}

pub fn purchase(at: &str, written: &Variant, main: Purchase, findings: &mut Findings) -> Purchase {
    let price = findings.take(format!("{at}.pricePerHour"), figure(&written.price_per_hour, PRICES, "1.25"));
    let capacity = written
        .capacity
        .as_ref()
        .and_then(|text| findings.take(format!("{at}.capacity"), figure(text, CAPACITIES, "0.4")));
    let is_interruptible = written.interruptible == Some(true);
    if is_interruptible && main.max_interruptible_share == 0.0 && written.min_replicas.unwrap_or(0) == 0 {
        findings.warn(at, "can never be chosen for its price, as maxInterruptibleShare is 0; raise that, or remove the variant");
    }
    Purchase {
        price: price.unwrap_or(main.price),
        capacity: capacity.unwrap_or(1.0),
        is_capacity_written: capacity.is_some(),
        is_interruptible,
        ..main
    }
}

fn figure(text: &str, range: RangeInclusive<f64>, example: &str) -> Result<f64, String> {
    let limits = if range == PRICES {
        "above 0".to_owned()
    } else {
        format!("from {} to {}", number(*range.start()), number(*range.end()))
    };
    let figure = text.parse().ok().filter(|figure| range.contains(figure));
    figure.ok_or_else(|| {
        format!("`{}` is not a number {limits}; write one like \"{example}\", with no unit", clip(text, 40))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use testbed::manifests::{autoscaler, merged, pod_source};

    use crate::api::{Config, Metadata, joined};

    fn problems(spec: Value, variant: Value) -> String {
        let spot = json!({"name": "spot", "scaleTargetRef": {"kind": "Deployment", "name": "spot"}, "maxReplicas": 4, "pricePerHour": "1"});
        let base = merged(
            autoscaler("chat", "KPA", pod_source("q", "1"))["spec"].take(),
            json!({"pricePerHour": "2", "variants": [merged(spot, variant)]}),
        );
        let (config, findings) = Config::parse(&Metadata::default(), &merged(base, spec));
        assert_eq!(config.is_some(), findings.errors.is_empty());
        joined(&[findings.errors, findings.warnings].concat())
    }

    #[test]
    fn a_price_or_capacity_that_is_no_positive_number_is_refused() {
        assert_eq!(problems(json!({}), json!({"capacity": "0.4"})), "");
        for text in ["0", "0.0", "-1", "NaN", "inf", "$2", "1,5", ""] {
            assert!(
                problems(json!({"pricePerHour": text}), json!({})).starts_with("spec.pricePerHour: `"),
                "{text}"
            );
            for field in ["pricePerHour", "capacity"] {
                assert!(
                    problems(json!({}), json!({field: text}))
                        .starts_with(&format!("spec.variants[0].{field}: `")),
                    "{text}"
                );
            }
        }
    }

    #[test]
    fn a_bad_variant_is_named_by_its_own_field() {
        for (spec, variant, expected) in [
            (json!({"pricePerHour": null}), json!({}), "spec.pricePerHour: is required with variants"),
            (json!({}), json!({"name": "main"}), "spec.variants[0].name: `main` is the name of another pool"),
            (
                json!({}),
                json!({"scaleTargetRef": {"name": "chat"}}),
                "spec.variants[0]: has the same replicas as the main pool",
            ),
            (json!({}), json!({"minReplicas": 5}), "spec.variants[0].minReplicas: 5 is above maxReplicas 4"),
            (
                json!({"maxInterruptibleShare": 101}),
                json!({}),
                "spec.maxInterruptibleShare: 101 is out of range",
            ),
            (
                json!({"maxInterruptibleShare": 0}),
                json!({"interruptible": true}),
                "spec.variants[0]: can never be chosen",
            ),
        ] {
            let found = problems(spec, variant);
            assert!(found.starts_with(expected), "{found}");
        }
    }
}
