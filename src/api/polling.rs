//! How often a source is read, and how long a read may take.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::Findings;
use super::source_spec::MetricSource;
use crate::text::{clip, duration, parse_duration};

const INTERVALS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(3600);

/// What is not given is the controller's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Polling {
    pub interval: Option<Duration>,
    pub timeout: Option<Duration>,
}

impl Polling {
    /// Prometheus itself gives up on a query after two minutes.
    pub const TIMEOUTS: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(120);

    pub(super) fn parse(at: &str, spec: &MetricSource, findings: &mut Findings) -> Self {
        let mut take = |field, text: &Option<String>, range| {
            findings.take(format!("{at}.{field}"), within(text.as_ref()?, range))
        };
        Self {
            interval: take("interval", &spec.interval, INTERVALS),
            timeout: take("timeout", &spec.timeout, Self::TIMEOUTS),
        }
    }
}

fn within(text: &str, range: RangeInclusive<Duration>) -> Result<Duration, String> {
    Some(parse_duration(text)?).filter(|span| range.contains(span)).ok_or_else(|| {
        let [least, most] = [*range.start(), *range.end()].map(duration);
        format!("`{}` is out of range; write {least} to {most}", clip(text, 32))
    })
}
