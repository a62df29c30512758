//! Kubernetes quantities and percentages. `k8s-openapi` keeps a quantity as a string, and the crates
//! that parse one bring a decimal type for exactness that a ratio of loads has no use for.

use crate::core::TargetValue;
use crate::text::clip;

/// A `targetValue` as the user wrote it, above zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WrittenTarget {
    /// A bare number, whose unit depends on the source.
    Plain(f64),
    /// A number that came with a suffix, multiplied out.
    Quantity(f64),
    Percent(f64),
}

impl WrittenTarget {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (target, value) = match text.strip_suffix('%') {
            Some(number) => (Self::Percent as fn(f64) -> Self, number.trim_end().parse().ok()),
            None if text.parse::<f64>().is_ok() => (Self::Plain as _, parse_quantity(text)),
            None => (Self::Quantity as _, parse_seconds(text).or_else(|| parse_quantity(text))),
        };
        match value {
            Some(value) if (1e-12..1e24).contains(&value) => Ok(target(value)),
            _ if text.contains(',') => {
                Err(format!("`{}` has a comma; write 0.5 or 1500, not 0,5 or 1,500", clip(text, 40)))
            }
            _ => Err(format!(
                "`{}` is not a number above zero; write one like 60, 0.5, 500m, 2Gi, 50% or 50ms",
                clip(text, 40)
            )),
        }
    }

    /// `ratio`: the table knows the metric to run from 0 to 1.
    pub fn meaning(self, ratio: bool) -> TargetValue {
        match self {
            Self::Percent(percent) => TargetValue::Percent(percent),
            Self::Plain(value) if ratio && value > 1.0 && value <= 100.0 => TargetValue::Percent(value),
            Self::Plain(value) | Self::Quantity(value) => TargetValue::Absolute(value),
        }
    }
}

/// `50ms` or `2s`, in seconds. `2m` is a quantity, and so no duration.
pub fn parse_seconds(text: &str) -> Option<f64> {
    let is_number = |text: &&str| text.strip_suffix('m').unwrap_or(text).parse::<f64>().is_ok();
    parse_quantity(text.strip_suffix('s').filter(is_number)?)
}

/// `1.5`, `2e3`, `250m`, `64Mi`.
pub fn parse_quantity(text: &str) -> Option<f64> {
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    const DECIMAL: [(char, i32); 9] =
        [('n', -9), ('u', -6), ('m', -3), ('k', 3), ('M', 6), ('G', 9), ('T', 12), ('P', 15), ('E', 18)];
    let binary = || {
        let (number, power) =
            BINARY.iter().zip(1..).find_map(|(suffix, power)| Some((text.strip_suffix(suffix)?, power)))?;
        Some(number.parse::<f64>().ok()? * 1024f64.powi(power))
    };
    // Through text, so that 100m is the very float that 0.1 is.
    let decimal = || {
        DECIMAL
            .iter()
            .find_map(|(suffix, power)| format!("{}e{power}", text.strip_suffix(*suffix)?).parse().ok())
    };
    text.parse().ok().or_else(binary).or_else(decimal).filter(|value: &f64| value.is_finite())
}
