//! What scaling saved, against a fleet that the model could really have had instead.
//!
//! `maxReplicas` is no such fleet, and neither is a moment's peak, which an overshoot would raise. Only the time in
//! which the autoscaler set the replicas counts.

use super::{DAY, Usage, UsageHistory};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BaselineKind {
    /// The mean of the fleet that the model had while the autoscaler was a shadow.
    Before,
    /// A fixed fleet of the size that the busiest hour had.
    Peak,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Baseline {
    pub kind: BaselineKind,
    pub gpus: f64,
}

/// It is below zero where the baseline would have used less.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Saving {
    pub gpu_seconds: f64,
    pub baseline_gpu_seconds: f64,
}

impl Baseline {
    /// The `wanted` kind, or else the fleet before, which is what was really paid for. A shadow of less than a day may
    /// have seen only the peak or the trough, so it stands only until a day of scaling has shown the busiest hour.
    /// Nothing if the autoscaler scaled no GPUs in that `usage`, which is a part of the `history`.
    pub fn choose(usage: &Usage, history: &UsageHistory, wanted: Option<BaselineKind>) -> Option<Self> {
        let seconds = Some(usage.scaling_seconds()).filter(|seconds| *seconds >= 1.0)?;
        let (before, peak) =
            (history.before.mean_gpus(), usage.peak_gpus.max(usage.scaling_gpu_seconds() / seconds));
        let kind = wanted.unwrap_or(match before {
            Some(_) if history.before.seconds >= DAY as f64 || history.scaling_seconds() < DAY as f64 => {
                BaselineKind::Before
            }
            _ => BaselineKind::Peak,
        });
        let gpus = if kind == BaselineKind::Before { before? } else { peak };
        (gpus > 0.0).then_some(Self { kind, gpus })
    }

    pub fn saving(&self, usage: &Usage) -> Saving {
        let baseline_gpu_seconds = self.gpus * usage.scaling_seconds();
        Saving { gpu_seconds: baseline_gpu_seconds - usage.scaling_gpu_seconds(), baseline_gpu_seconds }
    }
}

impl Saving {
    /// What a shadow would have saved of the real fleet, if that held any GPUs.
    pub fn estimated(usage: &Usage) -> Option<Self> {
        (usage.shadow_gpu_seconds > 0.0).then_some(Self {
            gpu_seconds: usage.shadow_gpu_seconds - usage.proposed_gpu_seconds,
            baseline_gpu_seconds: usage.shadow_gpu_seconds,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::BaselineKind::{Before, Peak};
    use super::*;
    use crate::core::usage::FleetBefore;

    /// At a mean of 4 GPUs, and with a peak of 6.
    fn scaling(hours: f64) -> Usage {
        Usage {
            seconds: hours * 3600.0,
            gpu_seconds: hours * 4.0 * 3600.0,
            peak_gpus: 6.0,
            ..Usage::default()
        }
    }

    /// A shadow of some GPUs for some hours, and then `hours` of scaling.
    fn history(before: Option<(f64, f64)>, hours: f64) -> UsageHistory {
        let before = before
            .map(|(gpus, hours)| FleetBefore { seconds: hours * 3600.0, gpu_seconds: gpus * hours * 3600.0 });
        let mut history = UsageHistory { before: before.unwrap_or_default(), ..UsageHistory::default() };
        history.days.rows.insert(0, scaling(hours));
        history
    }

    #[test]
    fn a_short_period_of_an_old_autoscaler_does_not_bring_back_a_short_shadow() {
        let baseline = Baseline::choose(&scaling(12.0), &history(Some((8.0, 0.1)), 720.0), None);
        assert_eq!(baseline.unwrap().kind, Peak);
    }

    #[test]
    fn the_baseline_is_the_fleet_before_if_that_was_watched_for_a_day() {
        for (hours, before, wanted, expected) in [
            (48.0, None, None, Some((Peak, 96.0))),
            (48.0, Some((8.0, 24.0)), None, Some((Before, 192.0))),
            (48.0, Some((8.0, 0.1)), None, Some((Peak, 96.0))),
            (48.0, Some((5.0, 24.0)), None, Some((Before, 48.0))),
            (48.0, Some((3.0, 24.0)), None, Some((Before, -48.0))),
            (48.0, Some((3.0, 0.1)), None, Some((Peak, 96.0))),
            (2.0, Some((8.0, 0.1)), None, Some((Before, 8.0))),
            (48.0, Some((8.0, 24.0)), Some(Peak), Some((Peak, 96.0))),
            (48.0, None, Some(Before), None),
            (0.0, Some((8.0, 24.0)), None, None),
        ] {
            let baseline = Baseline::choose(&scaling(hours), &history(before, hours), wanted);
            let saved = baseline.map(|one| (one.kind, one.saving(&scaling(hours)).gpu_seconds / 3600.0));
            assert_eq!(saved, expected, "{hours} {before:?} {wanted:?}");
        }
    }

    #[test]
    fn a_weekend_pinned_at_zero_is_not_the_autoscalers_saving() {
        let usage = Usage { seconds: 96.0 * 3600.0, held_seconds: 48.0 * 3600.0, ..scaling(48.0) };
        assert_eq!(
            Baseline::choose(&usage, &history(None, 48.0), None).unwrap().saving(&usage).gpu_seconds,
            96.0 * 3600.0
        );
    }
}
