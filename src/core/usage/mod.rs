//! What a model has used and served, and what that saved.
//!
//! ```text
//! each round's pods and requests -> UsageMeter -> Usage -> UsageHistory, by day and by hour -> Saving
//! ```

mod counter;
mod history;
mod meter;
mod saving;

pub use counter::RequestCounter;
pub use history::{DAY, FleetBefore, KEPT_DAYS, UsageHistory, UsageRows};
pub use meter::{LastRound, PodUsage, RequestCounts, RoundUsage, ScalingMode, UsageMeter};
pub use saving::{Baseline, BaselineKind, Saving};

/// The figures of a span of time. All but the peak add up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// For how long the pods could be counted. The rest of the span is missing.
    pub seconds: f64,
    pub gpu_seconds: f64,
    pub replica_seconds: f64,
    pub cost: f64,
    /// Those that had no price at the time, and so are not in the cost.
    pub unpriced_gpu_seconds: f64,
    /// The part of `seconds` in which requests could not be counted.
    pub blind_seconds: f64,
    pub requests: f64,
    /// Those that were held against no objective.
    pub unjudged_requests: f64,
    pub late_requests: f64,
    /// The part of `seconds` and of `gpu_seconds` in which the size of the fleet was not the autoscaler's choice.
    pub held_seconds: f64,
    pub held_gpu_seconds: f64,
    /// The part in which it was a shadow, and what it would have used in that time.
    pub shadow_seconds: f64,
    pub shadow_gpu_seconds: f64,
    pub proposed_gpu_seconds: f64,
    /// The part in which another autoscaler counted the same pods.
    pub shared_seconds: f64,
    /// The highest mean of the GPUs in a whole hour of scaling.
    pub peak_gpus: f64,
}

impl Usage {
    /// Each figure, under the name that it is stored by.
    pub fn figures(&mut self) -> [(&'static str, &mut f64); 16] {
        [
            ("seconds", &mut self.seconds),
            ("gpuSeconds", &mut self.gpu_seconds),
            ("replicaSeconds", &mut self.replica_seconds),
            ("cost", &mut self.cost),
            ("unpricedGpuSeconds", &mut self.unpriced_gpu_seconds),
            ("blindSeconds", &mut self.blind_seconds),
            ("requests", &mut self.requests),
            ("unjudgedRequests", &mut self.unjudged_requests),
            ("lateRequests", &mut self.late_requests),
            ("heldSeconds", &mut self.held_seconds),
            ("heldGpuSeconds", &mut self.held_gpu_seconds),
            ("shadowSeconds", &mut self.shadow_seconds),
            ("shadowGpuSeconds", &mut self.shadow_gpu_seconds),
            ("proposedGpuSeconds", &mut self.proposed_gpu_seconds),
            ("peakGpus", &mut self.peak_gpus),
            ("sharedSeconds", &mut self.shared_seconds),
        ]
    }

    /// Adds a `share` of another span.
    pub fn add(&mut self, mut other: Self, share: f64) {
        let peak = self.peak_gpus.max(other.peak_gpus);
        self.figures()
            .into_iter()
            .zip(other.figures())
            .for_each(|((_, own), (_, more))| *own += *more * share);
        self.peak_gpus = peak;
    }

    /// Without the part that another autoscaler has counted too.
    pub fn unshared(self) -> Self {
        let mut own = Self::default();
        own.add(self, (1.0 - self.shared_seconds / self.seconds).max(0.0));
        Self { shared_seconds: 0.0, ..own }
    }

    /// For how long the autoscaler set the replicas itself.
    pub fn scaling_seconds(&self) -> f64 {
        (self.seconds - self.held_seconds - self.shadow_seconds).max(0.0)
    }

    pub fn scaling_gpu_seconds(&self) -> f64 {
        (self.gpu_seconds - self.held_gpu_seconds - self.shadow_gpu_seconds).max(0.0)
    }

    /// Nothing if they could not be counted at any time.
    pub fn counted_requests(&self) -> Option<f64> {
        (self.requests > 0.0 || self.seconds > self.blind_seconds).then_some(self.requests)
    }

    /// Nothing if no request was held against an objective.
    pub fn within_objective(&self) -> Option<f64> {
        let judged = self.requests - self.unjudged_requests;
        (judged >= 0.5).then(|| (1.0 - self.late_requests / judged).max(0.0))
    }
}

impl std::iter::Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(spans: I) -> Self {
        let mut sum = Self::default();
        spans.for_each(|span| sum.add(span, 1.0));
        sum
    }
}
