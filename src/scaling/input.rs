//! What one round of observation hands to the core.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    /// Must never run backwards.
    pub now: Duration,
    pub fleet: Fleet,
    pub bounds: Bounds<'a>,
    /// The same sources, in the same order, every round.
    pub signals: &'a [Signal<'a>],
    /// Under SLO, which reads this in place of the signals.
    pub engines: Option<super::slo::Observation<'a>>,
}

/// The workload, in replicas. Failed and terminating pods are in none of these counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fleet {
    /// What the workload has been told to run.
    pub replicas: u32,
    pub ready: u32,
    /// Pods that are not running yet.
    pub pending: u32,
    /// Pods that run but are not ready: loading a model, or failing their probe.
    pub unready: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds<'a> {
    pub min: u32,
    pub max: u32,
    /// The schedule that set these bounds, if one did.
    pub schedule: Option<&'a str>,
    /// Whether the last replica may go when `min` is 0.
    pub may_reach_zero: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Signal<'a> {
    pub name: &'a str,
    /// What one replica should carry; above zero.
    pub target: f64,
    pub reading: Reading,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    /// The sum over the pods that gave a value.
    Pods {
        sum: f64,
        pods: PodTally,
    },
    /// One figure for the whole fleet.
    Total(f64),
    Blind,
}

/// How the ready pods replied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PodTally {
    /// Pods that gave a value.
    pub answered: u32,
    /// Pods that should have given a value and did not.
    pub silent: u32,
    /// New pods with no value yet: the first sample of a counter, or a server that is still loading.
    pub warming: u32,
}

impl PodTally {
    pub fn all(self) -> u32 {
        self.answered + self.silent + self.warming
    }
}

/// Readings past this are broken, and a window's sum of them could overflow.
const LARGEST_READING: f64 = 1e30;

impl Signal<'_> {
    /// The load that was measured, or nothing if there is no usable figure.
    pub(super) fn measured(&self) -> Option<f64> {
        match self.reading {
            Reading::Pods { sum, pods } if pods.answered > 0 => Some(sum),
            Reading::Total(total) => Some(total),
            _ => None,
        }
        .filter(|load| (0.0..LARGEST_READING).contains(load))
    }

    /// The fleet total, with pods that gave no value filled in.
    pub fn total(&self, replicas: u32) -> Option<f64> {
        self.measured().map(|measured| self.filled(measured, replicas))
    }

    pub(super) fn pods(&self) -> Option<PodTally> {
        match self.reading {
            Reading::Pods { pods, .. } => Some(pods),
            _ => None,
        }
    }

    /// The fleet total, given the `measured` part of it.
    ///
    /// A silent pod counts as `max(mean, target)`. A warming pod keeps its own place but never
    /// adds one: two pods at twice the target and two still loading are 4 replicas' worth, not 8.
    pub(super) fn filled(&self, measured: f64, replicas: u32) -> f64 {
        let Some(pods) = self.pods() else { return measured };
        let stand_in = (measured / f64::from(pods.answered)).max(self.target);
        let total = measured + f64::from(pods.silent) * stand_in;
        let with_warming = total + f64::from(pods.warming) * self.target;
        total.max(with_warming.min(f64::from(replicas) * self.target))
    }
}
