//! What was gained during a run, kept in a few consecutive batches.
//!
//! Neighbouring requests are alike, so their own spread understates how far a mean can be trusted.
//! The spread between batches does not: this is the method of batch means.

use std::collections::BTreeMap;

use super::Estimate;
use crate::metrics::Histogram;

/// At this many, neighbours are joined: a run of any length has 10 to 20, in constant memory.
const MAX_BATCHES: usize = 20;
const MIN_BATCHES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quantity {
    Requests,
    PromptTokens,
    GenerationTokens,
    PromptSeconds,
    GenerationSeconds,
    PromptLength,
    GenerationLength,
    OutputToken,
    FirstToken,
    Queue,
    Prefill,
    Inference,
    EndToEnd,
    /// In the totals of a run, this and those below are integrals over time.
    Running,
    Waiting,
    /// The servers that are running a request.
    BusyServers,
    /// 1 while any server is running a request.
    Busy,
    /// 1 while none is.
    Idle,
    Seconds,
}

/// One number that a batch holds about a quantity.
#[derive(Clone, Copy, Debug)]
pub enum Term {
    Sum(Quantity),
    Count(Quantity),
}

#[derive(Clone, Debug, Default)]
pub struct Batch(BTreeMap<Quantity, Histogram>);

/// A plain number, in the form that lets it be added and subtracted as a histogram is.
pub fn amount(value: f64) -> Histogram {
    Histogram { count: value, sum: value, buckets: Vec::new() }
}

impl Batch {
    pub fn add(&mut self, quantity: Quantity, gain: &Histogram) {
        self.0.entry(quantity).or_default().add(gain);
    }

    fn join(&mut self, other: &Self) {
        other.0.iter().for_each(|(quantity, gain)| self.add(*quantity, gain));
    }

    fn get(&self, term: Term) -> Option<f64> {
        match term {
            Term::Sum(quantity) => self.0.get(&quantity).map(|gain| gain.sum),
            Term::Count(quantity) => self.0.get(&quantity).map(|gain| gain.count),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct RunTotals {
    batches: Vec<Batch>,
    whole: Batch,
    rounds: u64,
    /// A batch holds two to this power of rounds.
    joins: u32,
}

impl RunTotals {
    pub fn push(&mut self, round: Batch) {
        self.whole.join(&round);
        if self.rounds >> self.joins == MAX_BATCHES as u64 {
            let mut halves = std::mem::take(&mut self.batches).into_iter();
            while let (Some(mut first), Some(second)) = (halves.next(), halves.next()) {
                first.join(&second);
                self.batches.push(first);
            }
            self.joins += 1;
        }
        match self.batches.get_mut((self.rounds >> self.joins) as usize) {
            Some(open) => open.join(&round),
            None => self.batches.push(round),
        }
        self.rounds += 1;
    }

    /// Nothing for a quantity that no server reported.
    pub fn total(&self, term: Term) -> Option<f64> {
        self.whole.get(term).filter(|total| total.is_finite())
    }

    pub fn quantile(&self, quantity: Quantity, quantile: f64) -> Option<f64> {
        self.whole.0.get(&quantity)?.quantile(quantile).filter(|value| value.is_finite() && *value >= 0.0)
    }

    /// One total over another, with the standard error of a ratio estimator.
    pub fn ratio(&self, above: Term, below: Term) -> Option<Estimate> {
        let divisor = self.total(below)?;
        let mean = Some(self.total(above)? / divisor).filter(|mean| mean.is_finite())?;
        let residuals: Vec<f64> = (self.batches.iter())
            .filter_map(|batch| Some((batch.get(above)?, batch.get(below)?)))
            .filter(|(above, below)| *above > 0.0 || *below > 0.0)
            .map(|(above, below)| above - mean * below)
            .collect();
        let (n, squares) = (residuals.len() as f64, residuals.iter().map(|r| r * r).sum::<f64>());
        let error = (squares * n / (n - 1.0)).sqrt() / divisor;
        let standard_error = (residuals.len() >= MIN_BATCHES && error.is_finite()).then_some(error);
        Some(Estimate { mean, standard_error })
    }
}
