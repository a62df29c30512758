//! A compressed day whose rate follows a production curve, and whose mix of lengths swings once.

use std::f64::consts::TAU;

use anyhow::{Result, ensure};
use inferscale::harness::{Engine, Lengths, Recorder, Request, Traffic, exponential};

use crate::quality::production::Production;

pub const SECONDS: f64 = 4.0 * HOUR;
pub const PEAK_RATE: f64 = 60.0;
/// Each length changes threefold: long replies at the two ends of the day, and long prompts in its middle.
pub const ENDS: Lengths = Lengths { prompt: 800.0, output: 600.0 };
pub const MIDDLE: Lengths = Lengths { prompt: 2400.0, output: 200.0 };

const HOUR: f64 = 3600.0;
const HOURS: usize = 24;

/// Requests a second, hour by hour. Finer detail would be compressed into bursts that the day never had.
pub struct Day([f64; HOURS]);

impl Day {
    pub fn last_of(model: &Production) -> Result<Self> {
        let start = model.end() - HOURS as f64 * HOUR;
        let requests: [f64; HOURS] = std::array::from_fn(|hour| {
            let from = start + hour as f64 * HOUR;
            model.during(from..from + HOUR).requests()
        });
        let peak = requests.into_iter().fold(0.0, f64::max);
        ensure!(start >= 0.0 && peak.is_normal(), "the model must end in a whole day with requests");
        Ok(Self(requests.map(|requests| PEAK_RATE * requests / peak)))
    }

    fn rate(&self, at: f64) -> f64 {
        let hour = at / SECONDS * (HOURS - 1) as f64;
        let before = (hour as usize).min(HOURS - 2);
        between(self.0[before], self.0[before + 1], hour - before as f64)
    }

    pub fn generate(&self, seed: u64) -> Result<Traffic> {
        let (mut random, mut recorder, mut at) = (fastrand::Rng::with_seed(seed), Recorder::new()?, 0.0);
        while at < SECONDS {
            if random.f64() * PEAK_RATE < self.rate(at) {
                let share = (1.0 - (TAU * at / SECONDS).cos()) / 2.0;
                let lengths = Lengths {
                    prompt: between(ENDS.prompt, MIDDLE.prompt, share),
                    output: between(ENDS.output, MIDDLE.output, share),
                };
                let (prompt, output) = lengths.draw(&mut random);
                recorder.push(Request { at, prompt, output })?;
            }
            at += exponential(&mut random) / PEAK_RATE;
        }
        recorder.finish()
    }

    /// Pools that the first hour keeps half busy, so that no autoscaler begins in debt.
    pub fn opening(&self, engine: &Engine) -> [u32; 2] {
        let request = Request { at: 0.0, prompt: ENDS.prompt as u32, output: ENDS.output as u32 };
        let prefill = engine.work(&Request { output: 1, ..request });
        [prefill, engine.work(&request) - prefill].map(|work| (2.0 * work * self.0[0]).ceil() as u32)
    }
}

fn between(from: f64, to: f64, share: f64) -> f64 {
    from + (to - from) * share
}
