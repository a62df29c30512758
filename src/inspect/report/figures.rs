//! Usage in a report's units. A figure that is not known is absent, and never zero.

use serde::Serialize;

use crate::core::usage::{Saving, Usage};

pub(super) const HOUR: f64 = 3600.0;

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageFigures {
    pub gpu_hours: Option<f64>,
    pub cost: Option<f64>,
    /// The part of the GPU-hours that has no price, and so is not in the cost.
    pub unpriced_gpu_hours: f64,
    pub requests: Option<u64>,
    pub late_requests: Option<u64>,
    /// From 0 to 1.
    pub within_objective: Option<f64>,
    /// The time in which nothing was counted, and the further time in which no request was.
    pub missing_hours: f64,
    pub blind_hours: f64,
    /// The time in which another autoscaler counted the same pods, which the totals leave out.
    pub shared_hours: f64,
    pub saving: Option<SavingFigures>,
    /// What a shadow would have saved.
    pub estimated_saving: Option<SavingFigures>,
    #[serde(skip)]
    pub(super) usage: Usage,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SavingFigures {
    pub gpu_hours: f64,
    pub cost: Option<f64>,
    pub baseline_gpu_hours: f64,
    /// Of the baseline.
    pub share: f64,
}

impl UsageFigures {
    /// `gpu_price` is for the GPU time that had no price when it was counted.
    pub(super) fn new(mut usage: Usage, missing_seconds: f64, gpu_price: Option<f64>) -> Self {
        if let Some(price) = gpu_price {
            usage.cost += price * std::mem::take(&mut usage.unpriced_gpu_seconds) / HOUR;
        }
        let is_counted = usage.seconds > 0.0;
        let is_priced = usage.cost > 0.0 || (gpu_price.is_some() && is_counted);
        let (requests, within_objective) = (usage.counted_requests(), usage.within_objective());
        Self {
            gpu_hours: is_counted.then(|| rounded(usage.gpu_seconds / HOUR)),
            cost: is_priced.then(|| rounded(usage.cost)),
            unpriced_gpu_hours: rounded(usage.unpriced_gpu_seconds / HOUR),
            requests: requests.map(|requests| requests.round() as u64),
            late_requests: within_objective.map(|_| usage.late_requests.min(usage.requests).round() as u64),
            within_objective: within_objective.map(rounded),
            missing_hours: rounded(missing_seconds / HOUR),
            blind_hours: rounded(usage.blind_seconds / HOUR),
            shared_hours: rounded(usage.shared_seconds / HOUR),
            saving: None,
            estimated_saving: None,
            usage,
        }
    }

    /// A saved GPU-hour is worth what those that were used cost on average, or else the `gpu_price`.
    pub(super) fn priced(&self, saving: Saving, gpu_price: Option<f64>) -> SavingFigures {
        let paid = self.usage.cost / (self.usage.gpu_seconds - self.usage.unpriced_gpu_seconds) * HOUR;
        let price = Some(paid).filter(|price| price.is_normal()).or(gpu_price);
        let hours = saving.gpu_seconds / HOUR;
        SavingFigures::new(hours, price.map(|price| price * hours), saving.baseline_gpu_seconds / HOUR)
    }

    pub(super) fn total<'a>(rows: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let saving =
            |of: fn(&Self) -> Option<SavingFigures>| rows.clone().filter_map(of).reduce(SavingFigures::plus);
        let missing_seconds = rows.clone().map(|row| row.missing_hours * HOUR).sum();
        Self {
            saving: saving(|row| row.saving),
            estimated_saving: saving(|row| row.estimated_saving),
            ..Self::new(rows.map(|row| row.usage).sum(), missing_seconds, None)
        }
    }
}

impl SavingFigures {
    fn new(gpu_hours: f64, cost: Option<f64>, baseline_gpu_hours: f64) -> Self {
        let share = if baseline_gpu_hours > 0.0 { gpu_hours / baseline_gpu_hours } else { 0.0 };
        let [gpu_hours, baseline_gpu_hours, share] = [gpu_hours, baseline_gpu_hours, share].map(rounded);
        Self { gpu_hours, cost: cost.map(rounded), baseline_gpu_hours, share }
    }

    fn plus(self, other: Self) -> Self {
        let cost = self.cost.into_iter().chain(other.cost).reduce(|a, b| a + b);
        Self::new(self.gpu_hours + other.gpu_hours, cost, self.baseline_gpu_hours + other.baseline_gpu_hours)
    }
}

pub(super) fn rounded(figure: f64) -> f64 {
    // Adding zero takes the sign off a negative zero.
    (figure * 1e6).round() / 1e6 + 0.0
}
