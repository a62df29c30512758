//! Requests drawn from curves of requests a second.

use anyhow::{Result, ensure};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, Gamma};

use super::engine::Request;
use super::shape::Lengths;
use super::traffic::{Recorder, Traffic, check_size};

/// A span in which requests come at one rate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Piece {
    pub start: f64,
    pub end: f64,
    pub rate: f64,
    /// The coefficient of variation of the gaps between its requests: 1 is Poisson.
    pub burstiness: f64,
}

/// In order of start.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Curve(pub Vec<Piece>);

impl Curve {
    pub fn between(&self, start: f64, end: f64) -> Self {
        let inside = self.0.iter().filter(|piece| (start..end).contains(&piece.start));
        Self(inside.map(|piece| Piece { end: piece.end.min(end), ..*piece }).collect())
    }

    /// The gaps are gamma-distributed. A gap is counted in requests' worth of time, so it carries over a
    /// change of rate.
    pub fn generate(&self, factor: f64, lengths: Lengths, seed: u64) -> Result<Traffic> {
        check_size(self.0.iter().map(|piece| factor * piece.rate * (piece.end - piece.start)).sum())?;
        let (mut gaps, mut sizes) = (Xoshiro256PlusPlus::seed_from_u64(seed), fastrand::Rng::with_seed(seed));
        let (mut recorder, mut due) = (Recorder::new()?, None);
        for &Piece { start, end, rate, burstiness } in &self.0 {
            let (rate, variance) = (factor * rate, burstiness.max(0.01).powi(2));
            let (gap, spanning) =
                (Gamma::new(1.0 / variance, variance)?, Gamma::new(1.0 / variance + 1.0, variance)?);
            // The load is met in the midst of a gap, or it would open with a burst.
            let next = due.get_or_insert_with(|| gaps.random::<f64>() * spanning.sample(&mut gaps));
            while *next < rate * (end - start) {
                let (prompt, output) = lengths.draw(&mut sizes);
                recorder.push(Request { at: start + *next / rate, prompt, output })?;
                *next += gap.sample(&mut gaps);
            }
            *next -= rate * (end - start);
        }
        ensure!(
            recorder.span().0.is_finite(),
            "the curve is too low to give a request; check its unit, or raise --multiply"
        );
        recorder.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_come_at_each_pieces_rate_and_burstiness() {
        for burstiness in [0.5, 1.0, 4.0] {
            let piece = |start, rate| Piece { start, end: start + 2000.0, rate, burstiness };
            let curve = Curve(vec![piece(0.0, 5.0), piece(2000.0, 20.0)]);
            let requests = curve.generate(2.0, Lengths::default(), 1).unwrap().to_vec();
            let late: Vec<_> = requests.iter().map(|request| request.at).filter(|at| *at > 2000.0).collect();
            let gaps = || late.windows(2).map(|pair| pair[1] - pair[0]);
            let mean = gaps().sum::<f64>() / late.len() as f64;
            let deviation = (gaps().map(|gap| (gap - mean).powi(2)).sum::<f64>() / late.len() as f64).sqrt();
            let found = [
                (requests.len() - late.len()) as f64 / 20_000.0,
                0.025 / mean,
                deviation / mean / burstiness,
            ];
            assert!(found.iter().all(|ratio| (ratio - 1.0).abs() < 0.08), "{burstiness}: {found:?}");
        }
    }
}
