//! Built-in loads: Poisson arrivals of chat-sized requests at a rate that follows a curve.

use std::f64::consts::TAU;

use anyhow::{Context, Result};

use super::engine::Request;
use super::traffic::{Recorder, Traffic, check_size};

/// The mean tokens of a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lengths {
    pub prompt: f64,
    pub output: f64,
}

impl Default for Lengths {
    fn default() -> Self {
        Self { prompt: 1200.0, output: 250.0 }
    }
}

impl Lengths {
    pub fn draw(self, random: &mut fastrand::Rng) -> (u32, u32) {
        (length(random, self.prompt), length(random, self.output))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Shape {
    /// A quarter of the peak rate, with the peak through the middle third
    Step,
    /// A quarter of the peak rate, with the peak for one minute in every ten
    Burst,
    /// One day: a fifth of the peak rate at night, rising smoothly to the peak and back
    Daily,
}

impl Shape {
    pub fn name(self) -> &'static str {
        match self {
            Self::Step => "step",
            Self::Burst => "burst",
            Self::Daily => "daily",
        }
    }

    pub fn default_seconds(self) -> f64 {
        match self {
            Self::Step | Self::Burst => 3600.0,
            Self::Daily => 86_400.0,
        }
    }

    /// The rate at time `at` of `seconds`, as a share of the peak.
    fn level(self, at: f64, seconds: f64) -> f64 {
        match self {
            Self::Step if (1.0..2.0).contains(&(3.0 * at / seconds)) => 1.0,
            Self::Burst if (300.0..360.0).contains(&(at % 600.0)) => 1.0,
            Self::Step | Self::Burst => 0.25,
            Self::Daily => 0.6 - 0.4 * (TAU * at / seconds).cos(),
        }
    }

    pub fn generate(self, lengths: Lengths, peak_rate: f64, seconds: f64, seed: u64) -> Result<Traffic> {
        check_size(peak_rate * seconds)?;
        let mut random = fastrand::Rng::with_seed(seed);
        let mut recorder = Recorder::new()?;
        let mut at = exponential(&mut random) / peak_rate;
        while at < seconds {
            // Thinning a stream at the peak rate gives exact Poisson arrivals at any lower one.
            if random.f64() < self.level(at, seconds) {
                let (prompt, output) = lengths.draw(&mut random);
                recorder.push(Request { at, prompt, output })?;
            }
            at += exponential(&mut random) / peak_rate;
        }
        recorder.finish().context("raise --rate or --duration")
    }
}

/// An exponential variate with mean 1.
pub fn exponential(random: &mut fastrand::Rng) -> f64 {
    -(1.0 - random.f64()).ln()
}

/// A gamma variate of shape 2: few tiny requests and a long tail, as in real chat traffic.
fn length(random: &mut fastrand::Rng, mean: f64) -> u32 {
    ((exponential(random) + exponential(random)) * mean / 2.0).ceil() as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_shape_arrives_at_its_stated_rate() {
        let cases = [
            (Shape::Step, 0.0..400.0, 10.0),
            (Shape::Step, 400.0..800.0, 40.0),
            (Shape::Step, 800.0..1200.0, 10.0),
            (Shape::Burst, 900.0..960.0, 40.0),
            (Shape::Burst, 400.0..880.0, 10.0),
            (Shape::Daily, 550.0..650.0, 40.0),
            (Shape::Daily, 0.0..1200.0, 24.0),
        ];
        for (shape, during, expected) in cases {
            let requests = shape.generate(Lengths::default(), 40.0, 1200.0, 1).unwrap().to_vec();
            let count = requests.iter().filter(|r| during.contains(&r.at)).count();
            let rate = count as f64 / (during.end - during.start);
            assert!((rate / expected - 1.0).abs() < 0.06, "{shape:?} during {during:?}: {rate}");
        }
    }
}
