//! One source's result for one round, and its sum over the pods.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Context, Failure};
use crate::api::Source;
use crate::cluster::{Member, Pod, Trouble};
use crate::metrics::{Absence, Found, Snapshot};
use crate::scaling::{Decision, PodTally, Reading, Signal};
use crate::text::{clip, count};

/// What one pod, or one endpoint, gave.
#[derive(Clone, Debug)]
pub struct Sample {
    /// None for a fleet total.
    pub member: Option<Member>,
    pub value: Result<f64, Failure>,
    /// The raw name that was read, and how it was found.
    pub via: Option<(String, Found)>,
    /// The largest single series, which tells a ratio from a percentage.
    pub(super) largest: f64,
    /// It has no value because it is new, not because it is broken.
    pub(super) warming: bool,
    /// The series as the page has them, for a query of the SLO strategy.
    pub(super) snapshot: Option<Box<Snapshot>>,
}

impl Sample {
    pub(super) fn new(member: Option<&Member>, value: Result<f64, Failure>) -> Self {
        let largest = *value.as_ref().unwrap_or(&0.0);
        Self { member: member.cloned(), value, via: None, largest, warming: false, snapshot: None }
    }

    pub fn pod(&self) -> Option<&Arc<Pod>> {
        self.member.as_ref().map(|member| &member.pod)
    }
}

#[derive(Clone, Debug)]
pub struct Observation {
    pub name: String,
    /// In the metric's own unit.
    pub target: f64,
    pub reading: Reading,
    pub samples: Vec<Sample>,
    /// How the target was understood, where that is not plain.
    pub note: Option<String>,
}

impl Observation {
    pub(super) fn new(source: &Source, target: f64, samples: Vec<Sample>, note: Option<String>) -> Self {
        let reading = match samples.as_slice() {
            [Sample { member: None, value, .. }] => {
                value.as_ref().map_or(Reading::Blind, |total| Reading::Total(*total))
            }
            pods => tally(pods, target),
        };
        Self { name: clip(&source.query.name, 120), target, reading, samples, note }
    }

    pub fn signal(&self) -> Signal<'_> {
        Signal { name: &self.name, target: self.target, reading: self.reading }
    }

    /// Whether `decision` had no value from this source, which is at `place` in the spec.
    pub fn is_blind(&self, decision: &Decision, place: usize) -> bool {
        match decision.sources.get(place) {
            Some(advice) => advice.working.is_none(),
            // SLO gives no advice by source.
            None => self.samples.iter().all(|sample| sample.snapshot.is_none()),
        }
    }

    pub fn failures(&self) -> impl Iterator<Item = (&Sample, &Failure)> {
        self.samples.iter().filter_map(|sample| Some((sample, sample.value.as_ref().err()?)))
    }

    /// The commonest failure, with its fix. Nothing if everything answered.
    pub fn trouble(&self, context: &Context) -> Option<Trouble> {
        if self.samples.is_empty() {
            return Some(Trouble::new(
                "NoReadyPods",
                format!("{}: the target has no ready pod to read", self.name),
            ));
        }
        let mut by_reason: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (sample, failure) in self.failures() {
            by_reason.entry(failure.reason()).or_default().push((sample, failure));
        }
        let (reason, alike) = by_reason.into_iter().max_by_key(|(_, alike)| alike.len())?;
        let (sample, _) = alike[0];
        let cause = self.cause(sample, context)?;
        let message = match sample.pod() {
            Some(pod) => format!(
                "{cause} ({}, {} of {}, such as {})",
                self.name,
                alike.len(),
                count(self.samples.len() as u64, "pod"),
                pod.name
            ),
            None => format!("{cause} ({})", self.name),
        };
        Some(Trouble::new(reason, message))
    }

    /// Why one sample has no value, with the name to write if that is the cause.
    pub fn cause(&self, sample: &Sample, context: &Context) -> Option<String> {
        Some(match (sample.value.as_ref().err()?, sample.pod()) {
            (Failure::Absent(Absence::NotFound(Some(names))), pod) => {
                let holder = if pod.is_some() { "pod" } else { "endpoint" };
                context.table.suggest(&self.name, names, holder, pod.and_then(|pod| pod.engine()))
            }
            (failure, _) => failure.to_string(),
        })
    }
}

/// A replica of several pods carries their mean, with those that gave no value filled in as the
/// core fills in a whole replica.
fn tally(samples: &[Sample], target: f64) -> Reading {
    let (mut sum, mut pods) = (0.0, PodTally::default());
    let replica = |sample: &Sample| sample.member.as_ref().map(|member| member.replica);
    for group in samples.chunk_by(|a, b| replica(a) == replica(b)) {
        let values = || group.iter().filter_map(|sample| sample.value.as_ref().ok());
        let (answered, all) = (values().count() as f64, group.len() as f64);
        if answered > 0.0 {
            let measured: f64 = values().sum();
            sum += (measured + (all - answered) * (measured / answered).max(target)) / all;
            pods.answered += 1;
        } else if group.iter().all(|sample| sample.warming) {
            pods.warming += 1;
        } else {
            pods.silent += 1;
        }
    }
    Reading::Pods { sum, pods }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_of_several_pods_counts_once() {
        let sample = |replica, value: Option<f64>| {
            Sample::new(Some(&Member { pod: Arc::default(), replica }), value.ok_or(Failure::Timeout))
        };
        let samples = [
            sample(0, Some(10.0)),
            sample(0, Some(30.0)),
            sample(1, Some(2.0)),
            sample(1, None),
            sample(2, None),
        ];
        assert_eq!(
            tally(&samples, 10.0),
            Reading::Pods { sum: 26.0, pods: PodTally { answered: 2, silent: 1, warming: 0 } }
        );
    }
}
