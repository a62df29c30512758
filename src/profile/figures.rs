//! The figures of a profile by name, and how one of them changed between two profiles.

use serde::Serialize;

use super::{Estimate, Profile, Timing};
use crate::text::number;

/// Several figures are tested at once, each with few batches behind it, so two would cry wolf.
const STANDARD_ERRORS: f64 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Seconds,
    Number,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Number => number(value),
            Self::Seconds if value > 0.0 && value < 1.0 => format!("{}ms", number(value * 1e3)),
            Self::Seconds => format!("{}s", number(value)),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Figure {
    pub name: &'static str,
    pub unit: Unit,
    pub of: fn(&Profile) -> Option<Timing>,
}

const fn time(name: &'static str, of: fn(&Profile) -> Option<Timing>) -> Figure {
    Figure { name, unit: Unit::Seconds, of }
}

const fn plain(name: &'static str, of: fn(&Profile) -> Option<Timing>) -> Figure {
    Figure { name, unit: Unit::Number, of }
}

fn exact(value: Option<f64>) -> Option<Timing> {
    value.map(|mean| Timing { mean, ..Timing::default() })
}

fn estimated(value: Option<Estimate>) -> Option<Timing> {
    value.map(Timing::from)
}

pub const OUTPUT_TOKEN: Figure = time("time per output token", |run| run.time_per_output_token);
pub const PROMPT_TOKEN: Figure = time("time per prompt token", |run| run.time_per_prompt_token);
pub const FIRST_TOKEN: Figure = time("time to first token", |run| run.time_to_first_token);
pub const QUEUE: Figure = time("queue time", |run| run.queue_time);
pub const END_TO_END: Figure = time("end-to-end latency", |run| run.end_to_end_latency);
pub const PROMPT_TOKENS: Figure = plain("prompt tokens", |run| exact(run.prompt_tokens));
pub const GENERATED_TOKENS: Figure = plain("generated tokens", |run| exact(run.generation_tokens));
pub const PROMPT_LENGTH: Figure =
    plain("prompt tokens a request", |run| estimated(run.prompt_tokens_per_request));
pub const GENERATED_LENGTH: Figure =
    plain("generated tokens a request", |run| estimated(run.generation_tokens_per_request));
pub const PROMPT_RATE: Figure =
    plain("prompt tokens a second", |run| estimated(run.prompt_tokens_per_second));
pub const GENERATED_RATE: Figure =
    plain("generated tokens a second", |run| estimated(run.generation_tokens_per_second));
pub const CONCURRENCY: Figure = plain("requests running at once", |run| estimated(run.concurrency));
pub const WAITING: Figure = plain("requests waiting per running", |run| estimated(run.waiting_per_running));
pub const WALL: Figure = time("job wall time", |run| exact(run.job.as_ref().map(|job| job.wall_seconds)));

/// In the order in which they are printed.
pub const FIGURES: [Figure; 17] = [
    OUTPUT_TOKEN,
    PROMPT_TOKEN,
    time("prefill time", |run| run.prefill_time),
    FIRST_TOKEN,
    QUEUE,
    END_TO_END,
    plain("requests", |run| exact(run.requests)),
    PROMPT_TOKENS,
    GENERATED_TOKENS,
    PROMPT_LENGTH,
    GENERATED_LENGTH,
    PROMPT_RATE,
    GENERATED_RATE,
    CONCURRENCY,
    WAITING,
    time("engine busy time", |run| exact(run.busy_seconds)),
    WALL,
];

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub figure: String,
    pub unit: Unit,
    pub base: f64,
    pub new: f64,
    /// The difference that chance alone could give; none unless both runs could estimate it.
    pub noise: Option<f64>,
}

impl Figure {
    /// Of the mean. Nothing unless both profiles have it.
    pub fn change(&self, base: &Profile, new: &Profile) -> Option<Change> {
        let (base, new) = ((self.of)(base)?, (self.of)(new)?);
        let noise = base.standard_error.zip(new.standard_error).map(|(a, b)| STANDARD_ERRORS * a.hypot(b));
        Some(Change { figure: self.name.into(), unit: self.unit, base: base.mean, new: new.mean, noise })
    }

    pub fn tail_change(&self, base: &Profile, new: &Profile) -> Option<Change> {
        let (base, new) = ((self.of)(base)?.p95?, (self.of)(new)?.p95?);
        Some(Change { figure: format!("{}, p95", self.name), unit: self.unit, base, new, noise: None })
    }
}

impl Change {
    /// 0.1 for a tenth more; infinite for a rise from zero.
    pub fn growth(&self) -> f64 {
        if self.new == self.base { 0.0 } else { self.new / self.base - 1.0 }
    }

    pub fn is_beyond_noise(&self) -> bool {
        self.noise.is_none_or(|noise| (self.new - self.base).abs() > noise)
    }

    pub fn percent(&self) -> String {
        match self.growth() * 100.0 {
            percent if !percent.is_finite() => "from 0".into(),
            percent if percent.abs() < 0.05 => "0%".into(),
            percent => format!("{percent:+.1}%"),
        }
    }
}

impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [base, new] = [self.base, self.new].map(|value| self.unit.show(value));
        write!(f, "{} went from {base} to {new}", self.figure)?;
        if self.base > 0.0 { write!(f, " ({})", self.percent()) } else { Ok(()) }
    }
}
