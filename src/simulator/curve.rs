//! Requests drawn from curves of requests a second.

use std::collections::HashMap;

use anyhow::{Context, Result};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, Gamma};

use super::engine::Request;
use super::shape::Lengths;
use super::traffic::{Recorder, Traffic, check_size};

/// The requests of this many seconds are sorted in memory.
const SLICE_SECONDS: f64 = 600.0;

/// A span in which one client sends at one rate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Piece {
    pub start: f64,
    pub end: f64,
    pub client: u32,
    pub rate: f64,
    /// The coefficient of variation of the gaps between its requests: 1 is Poisson.
    pub burstiness: f64,
}

/// In order of start. Pieces that overlap begin and end together.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Curve(pub Vec<Piece>);

impl Curve {
    /// The pieces, in groups that begin and end together.
    pub fn spans(&self) -> impl Iterator<Item = &[Piece]> {
        self.0.chunk_by(|a, b| a.start == b.start)
    }

    pub fn between(&self, start: f64, end: f64) -> Self {
        let inside = self.0.iter().filter(|piece| (start..end).contains(&piece.start));
        Self(inside.map(|piece| Piece { end: piece.end.min(end), ..*piece }).collect())
    }

    /// Each client's gaps are gamma-distributed. A gap is counted in requests' worth of time, so it
    /// carries over a change of rate.
    pub fn generate(&self, factor: f64, lengths: Lengths, seed: u64) -> Result<Traffic> {
        self.draw(factor, lengths, seed)?
            .context("the curve is too low to give a request; check its unit, or raise --multiply")
    }

    /// As [`Self::generate`], for a curve that may give no request.
    pub fn draw(&self, factor: f64, lengths: Lengths, seed: u64) -> Result<Option<Traffic>> {
        check_size(self.0.iter().map(|piece| factor * piece.rate * (piece.end - piece.start)).sum())?;
        let (mut gaps, mut sizes) = (Xoshiro256PlusPlus::seed_from_u64(seed), fastrand::Rng::with_seed(seed));
        let (mut recorder, mut due, mut times) = (Recorder::new()?, HashMap::new(), Vec::new());
        for span in self.spans() {
            let (mut start, end) = (span[0].start, span[0].end);
            while start < end {
                let seconds = SLICE_SECONDS.min(end - start);
                for piece in span {
                    let (rate, variance) = (factor * piece.rate, piece.burstiness.max(0.01).powi(2));
                    let (gap, spanning) =
                        (Gamma::new(1.0 / variance, variance)?, Gamma::new(1.0 / variance + 1.0, variance)?);
                    // A client is met in the midst of a gap, or all would open with a burst.
                    let next = due
                        .entry(piece.client)
                        .or_insert_with(|| gaps.random::<f64>() * spanning.sample(&mut gaps));
                    while *next < rate * seconds {
                        times.push(start + *next / rate);
                        *next += gap.sample(&mut gaps);
                    }
                    *next -= rate * seconds;
                }
                times.sort_by(f64::total_cmp);
                for at in times.drain(..) {
                    let (prompt, output) = lengths.draw(&mut sizes);
                    recorder.push(Request { at, prompt, output })?;
                }
                start += SLICE_SECONDS;
            }
        }
        recorder.span().0.is_finite().then(|| recorder.finish()).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_come_at_each_pieces_rate_and_burstiness() {
        for burstiness in [0.5, 1.0, 4.0] {
            let piece = |start, rate| Piece { start, end: start + 2000.0, client: 0, rate, burstiness };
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
