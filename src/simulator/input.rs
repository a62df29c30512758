//! What a simulation is given: traffic from a trace, a curve or a shape, and autoscalers from files.

use std::path::Path;

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::manifest::Candidate;
use super::trace::{self, Rates, ReadCurve, Start};
use super::{Lengths, Shape, Traffic};
use crate::text::number;

/// Traffic, with what a report says about it.
pub struct Input {
    pub name: String,
    pub traffic: Traffic,
    /// The moment of a curve's first value, or else of the first request.
    pub start: Start,
    /// The seconds from then to the first request, as a curve may open with silence.
    pub silence: f64,
    /// What had to be assumed.
    pub notes: Vec<String>,
}

impl Input {
    /// Sets the clock that the candidates' schedules follow, for a replay that begins `after` the load's start.
    pub fn set_clocks(&mut self, candidates: &mut [Candidate], after: f64) -> Result<()> {
        if candidates.iter().any(|candidate| !candidate.design.limits.schedules.is_empty()) {
            self.notes.push(self.start.note()?);
        }
        candidates.iter_mut().for_each(|candidate| candidate.set_start(self.start.plus(after).time));
        Ok(())
    }
}

pub struct InputOptions {
    /// How to read a file. Its `seconds` also cut a curve, and are the length of a shape.
    pub file: trace::Options,
    /// When the load begins, whatever its file says.
    pub start: Option<Timestamp>,
    pub multiply: Option<f64>,
    /// Of the requests of a curve or a shape.
    pub lengths: Lengths,
    /// Of the requests of a curve.
    pub burstiness: f64,
    pub seed: u64,
}

impl InputOptions {
    pub fn trace(&self, path: &Path) -> Result<Input> {
        let (name, trace::Trace { mut traffic, mut start, notes }) =
            trace::read_file(path, self.file.clone())?;
        if let Some(factor) = self.multiply {
            traffic = traffic.multiply(factor, self.seed)?;
            start = start.plus(traffic.origin);
        }
        Ok(Input { name: self.with_factor(name), traffic, start: self.start_or(start), silence: 0.0, notes })
    }

    pub fn curve_file(&self, path: &Path) -> Result<Input> {
        let (name, input) = trace::open_file(path)?;
        let rates = Rates::read(input, &self.file)
            .with_context(|| format!("cannot read the curve {}", path.display()))?;
        self.curve(name, rates)
    }

    pub fn curve(&self, name: String, rates: Rates) -> Result<Input> {
        let ReadCurve { curve, start, mut notes } =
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
        Ok(Input {
            name: self.with_factor(name),
            start: self.start_or(start),
            silence: traffic.origin,
            traffic,
            notes,
        })
    }

    pub fn shape(&self, shape: Shape, peak_rate: f64) -> Result<Input> {
        let rate = peak_rate * self.multiply.unwrap_or(1.0);
        let seconds = self.file.seconds.unwrap_or(shape.default_seconds());
        let traffic = shape.generate(self.lengths, rate, seconds, self.seed)?;
        let name = format!("{}, peak {}/s", shape.name(), number(rate));
        Ok(Input { name, traffic, start: self.start_or(Start::default()), silence: 0.0, notes: Vec::new() })
    }

    fn start_or(&self, own: Start) -> Start {
        self.start.map_or(own, Start::exact)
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
