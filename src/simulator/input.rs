//! What a simulation is given: traffic from a trace, a curve or a shape, and autoscalers from files.

use std::path::Path;

use anyhow::{Context, Result};

use super::manifest::Candidate;
use super::trace::{self, Rates};
use super::{Lengths, Shape, Traffic};
use crate::text::number;

/// Traffic, with what a report says about it.
pub struct Input {
    pub name: String,
    pub traffic: Traffic,
    /// What had to be assumed.
    pub notes: Vec<String>,
}

pub struct InputOptions {
    /// How to read a file. Its `seconds` also cut a curve, and are the length of a shape.
    pub file: trace::Options,
    pub multiply: Option<f64>,
    /// Of the requests of a curve or a shape.
    pub lengths: Lengths,
    /// Of the requests of a curve.
    pub burstiness: f64,
    pub seed: u64,
}

impl InputOptions {
    pub fn trace(&self, path: &Path) -> Result<Input> {
        let (name, trace::Trace { mut traffic, notes }) = trace::read_file(path, self.file.clone())?;
        if let Some(factor) = self.multiply {
            traffic = traffic.multiply(factor, self.seed)?;
        }
        Ok(Input { name: self.with_factor(name), traffic, notes })
    }

    pub fn curve_file(&self, path: &Path) -> Result<Input> {
        let (name, input) = trace::open_file(path)?;
        let rates = Rates::read(input, self.file.time_unit)
            .with_context(|| format!("cannot read the curve {}", path.display()))?;
        self.curve(name, rates)
    }

    pub fn curve(&self, name: String, rates: Rates) -> Result<Input> {
        let (curve, mut notes) =
            rates.into_curve(self.burstiness).with_context(|| format!("cannot use {name}"))?;
        let kept = curve.between(0.0, self.file.seconds.unwrap_or(f64::INFINITY));
        let traffic = kept.generate(self.multiply.unwrap_or(1.0), self.lengths, self.seed)?;
        notes.push(format!(
            "A curve shows neither lengths nor short bursts. Assumed: {} tokens in and {} out on average (--prompt-tokens, \
             --output-tokens), and a burstiness of {} (--burstiness; 1 is Poisson, and real clients are often burstier).",
            number(self.lengths.prompt),
            number(self.lengths.output),
            number(self.burstiness)
        ));
        Ok(Input { name: self.with_factor(name), traffic, notes })
    }

    pub fn shape(&self, shape: Shape, peak_rate: f64) -> Result<Input> {
        let rate = peak_rate * self.multiply.unwrap_or(1.0);
        let seconds = self.file.seconds.unwrap_or(shape.default_seconds());
        let traffic = shape.generate(self.lengths, rate, seconds, self.seed)?;
        Ok(Input { name: format!("{}, peak {}/s", shape.name(), number(rate)), traffic, notes: Vec::new() })
    }

    fn with_factor(&self, name: String) -> String {
        name + &self.multiply.map(|factor| format!(" x{}", number(factor))).unwrap_or_default()
    }
}

/// Renames the candidates that share a name: after their files if those differ, and otherwise by number.
pub fn with_distinct_names(found: &[(Candidate, &Path)]) -> Vec<Candidate> {
    let distinct = |(index, (candidate, file)): (usize, &(Candidate, &Path))| {
        let namesakes = || found.iter().filter(|(other, _)| other.name == candidate.name);
        let name = match file.file_name() {
            _ if namesakes().count() == 1 => candidate.name.clone(),
            Some(own) if namesakes().filter(|(_, other)| other.file_name() == Some(own)).count() == 1 => {
                own.to_string_lossy().into_owned()
            }
            _ => format!("{} ({})", candidate.name, index + 1),
        };
        candidate.clone().named(name)
    };
    found.iter().enumerate().map(distinct).collect()
}
