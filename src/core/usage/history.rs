//! Usage by day for two months, and in finer steps for the last day.

use std::collections::BTreeMap;

use super::Usage;

pub const KEPT_DAYS: usize = 62;
/// In seconds. Days begin at midnight UTC.
pub const DAY: i64 = 86_400;
const HOUR: i64 = 3600;
/// A young history has a row a minute. Its rows are joined into longer ones as it grows.
const STEPS: [i64; 4] = [60, 300, 900, HOUR];
/// A whole day of hours, and the hour that has begun.
const RECENT_ROWS: usize = 25;

#[derive(Clone, Debug, PartialEq)]
pub struct UsageHistory {
    pub days: UsageRows,
    pub recent: UsageRows,
    pub before: FleetBefore,
    /// When it first set the replicas itself, in seconds since 1970.
    pub live_since: Option<i64>,
}

/// The real fleet, for as long as the autoscaler had only ever been a shadow.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FleetBefore {
    pub seconds: f64,
    pub gpu_seconds: f64,
}

impl FleetBefore {
    pub fn mean_gpus(&self) -> Option<f64> {
        Some(self.gpu_seconds / self.seconds).filter(|gpus| gpus.is_normal())
    }
}

/// Spans of one length, by their start in seconds since 1970. One in which nothing was counted has no row.
#[derive(Clone, Debug, PartialEq)]
pub struct UsageRows {
    pub step: i64,
    pub rows: BTreeMap<i64, Usage>,
}

impl Default for UsageHistory {
    fn default() -> Self {
        let [days, recent] = [DAY, STEPS[0]].map(UsageRows::new);
        Self { days, recent, before: FleetBefore::default(), live_since: None }
    }
}

impl UsageHistory {
    /// Adds the usage of the span that ends at `end`, in seconds since 1970.
    pub fn record(&mut self, end: f64, usage: Usage) {
        if usage.scaling_seconds() > 0.0 {
            self.live_since.get_or_insert((end - usage.seconds) as i64);
        } else if self.live_since.is_none() {
            self.before.seconds += usage.shadow_seconds;
            self.before.gpu_seconds += usage.shadow_gpu_seconds;
        }
        self.days.add(end, usage);
        self.recent.add(end, usage);
        self.recent.lengthen_steps();
        for (hour, usage) in self.recent.rows.iter().filter(|_| self.recent.step == HOUR) {
            if let Some(day) = self.days.rows.get_mut(&self.days.start_of(*hour)) {
                day.peak_gpus = day.peak_gpus.max(usage.scaling_gpu_seconds() / HOUR as f64);
            }
        }
        self.days.keep_last(KEPT_DAYS);
        self.recent.keep_last(RECENT_ROWS);
    }

    /// Whether the recent rows reach back to `time`, or to the beginning of the history.
    pub fn is_recent(&self, time: i64) -> bool {
        self.recent.step < HOUR
            || self.recent.rows.len() < RECENT_ROWS
            || self.recent.rows.first_key_value().is_some_and(|(start, _)| *start <= time)
    }

    /// In all the days that are kept.
    pub fn scaling_seconds(&self) -> f64 {
        self.days.rows.values().map(Usage::scaling_seconds).sum()
    }
}

impl UsageRows {
    fn new(step: i64) -> Self {
        Self { step, rows: BTreeMap::new() }
    }

    /// Recent rows with none yet. A `step` that cannot be is taken for an hour.
    pub fn recent(step: i64) -> Self {
        Self::new(if STEPS.contains(&step) { step } else { HOUR })
    }

    pub fn start_of(&self, time: i64) -> i64 {
        time - time.rem_euclid(self.step)
    }

    /// A span that crosses the end of a row is shared by time.
    fn add(&mut self, end: f64, usage: Usage) {
        let mut from = end - usage.seconds;
        while from < end {
            let start = self.start_of(from.floor() as i64);
            let until = end.min((start + self.step) as f64);
            self.rows.entry(start).or_default().add(usage, (until - from) / usage.seconds);
            from = until;
        }
    }

    fn lengthen_steps(&mut self) {
        for step in STEPS {
            let ends = self.rows.keys().next().zip(self.rows.keys().next_back());
            if step > self.step
                && ends.is_some_and(|(first, last)| last - first >= self.step * RECENT_ROWS as i64)
            {
                for (start, usage) in std::mem::replace(self, Self::new(step)).rows {
                    self.rows.entry(self.start_of(start)).or_default().add(usage, 1.0);
                }
            }
        }
    }

    /// By count and not by age, so that a clock that leaps ahead wipes nothing.
    fn keep_last(&mut self, rows: usize) {
        while self.rows.len() > rows {
            self.rows.pop_first();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Records each minute up to `minutes`, with the GPUs that `gpus` gives for it.
    fn after(minutes: i64, gpus: impl Fn(i64) -> f64) -> UsageHistory {
        let mut history = UsageHistory::default();
        for minute in 0..minutes {
            let usage = Usage { seconds: 60.0, gpu_seconds: 60.0 * gpus(minute), ..Usage::default() };
            history.record((minute * 60 + 90) as f64, usage);
        }
        history
    }

    #[test]
    fn rows_lengthen_with_age_and_lose_nothing_until_they_are_too_old() {
        for (minutes, step, is_whole) in
            [(20, 60, true), (30, 300, true), (200, 900, true), (1400, HOUR, true), (1600, HOUR, false)]
        {
            let history = after(minutes, |_| 2.0);
            let [days, recent] =
                [&history.days, &history.recent].map(|all| all.rows.values().copied().sum::<Usage>());
            assert_eq!((history.recent.step, history.is_recent(0)), (step, is_whole), "{minutes}");
            assert_eq!(
                (days.gpu_seconds, recent.gpu_seconds == days.gpu_seconds),
                (120.0 * minutes as f64, is_whole)
            );
        }
        assert_eq!(after(64 * 1440, |_| 1.0).days.rows.keys().next(), Some(&(3 * DAY)));
    }

    #[test]
    fn a_span_across_midnight_is_shared_between_the_days() {
        let mut history = UsageHistory::default();
        history.record((DAY + 10) as f64, Usage { seconds: 40.0, requests: 400.0, ..Usage::default() });
        assert_eq!(history.days.rows.values().map(|day| day.requests).collect::<Vec<_>>(), [300.0, 100.0]);
    }

    #[test]
    fn a_days_peak_is_the_mean_of_an_hour_so_a_short_overshoot_barely_shows() {
        let history = after(1439, |minute| if (610..616).contains(&minute) { 24.0 } else { 4.0 });
        assert_eq!(history.days.rows[&0].peak_gpus, 6.0);
    }

    #[test]
    fn the_fleet_before_is_that_of_the_first_time_as_a_shadow() {
        let mut history = UsageHistory::default();
        let live = |gpus: f64| Usage { seconds: 60.0, gpu_seconds: 60.0 * gpus, ..Usage::default() };
        let shadow = |gpus| Usage { shadow_seconds: 60.0, shadow_gpu_seconds: 60.0 * gpus, ..live(gpus) };
        for (minute, usage) in [shadow(6.0), shadow(10.0), live(3.0), shadow(3.0)].into_iter().enumerate() {
            history.record(60.0 * (minute + 1) as f64, usage);
        }
        assert_eq!((history.before.mean_gpus(), history.live_since), (Some(8.0), Some(120)));
    }
}
