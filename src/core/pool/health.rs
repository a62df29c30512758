//! Whether a pod can serve, judged from what Kubernetes and the pod's own replies have said over time.

use std::time::Duration;

use crate::core::{Gap, Lifecycle, Pod, Progress, Reading};

/// How long a pod must be asleep, or both silent and not Ready, before it counts as no capacity.
pub const LOST_AFTER: Duration = Duration::from_secs(30);
/// How long an engine must show work and make no progress before it counts as stalled.
pub const STALLED_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    /// It has never been Ready or shown a load.
    #[default]
    Starting,
    /// It has served, and nothing shows that it has stopped for good. It may be silent or restarting.
    InService,
    Lost,
    Asleep,
    Stalled,
    /// It is in a crash loop, or its image cannot be pulled.
    Failing,
}

impl Health {
    /// Whether the pod keeps its place although it is no capacity, so that another must be ordered beside it.
    pub fn is_out_of_service(self) -> bool {
        matches!(self, Self::Lost | Self::Asleep)
    }
}

/// What is remembered of one pod, in order to judge its health.
#[derive(Clone, Copy, Debug, Default)]
pub struct HealthRecord {
    /// As of the last round.
    pub health: Health,
    pub has_served: bool,
    /// Since when it has been silent and not Ready.
    missing_since: Option<Duration>,
    frozen_since: Option<Duration>,
    asleep_since: Option<Duration>,
}

impl HealthRecord {
    /// `readings` are the pod's own, one for each signal that is read per pod. There may be none.
    pub fn update(&mut self, now: Duration, pod: &Pod, readings: impl Iterator<Item = Reading>) {
        let (mut is_read, mut answers, mut shows_load, mut refuses) = (false, false, false, true);
        for reading in readings {
            is_read = true;
            answers |= reading.is_ok();
            refuses &= reading == Err(Gap::Refusing);
            // A server may show a page of zeros for minutes while its model loads.
            shows_load |= reading.is_ok_and(|sample| sample.value > 0.0);
        }
        self.has_served |= pod.been_ready || shows_load;

        // A container that is being started again is back no later than a new pod would be.
        let is_missing = self.has_served && !answers && !pod.ready && pod.lifecycle == Lifecycle::Normal;
        self.missing_since = self.missing_since.or(Some(now)).filter(|_| is_missing);
        self.frozen_since = match pod.progress {
            Progress::Frozen => self.frozen_since.or(Some(now)),
            Progress::Unknown => self.frozen_since,
            Progress::Idle | Progress::Working | Progress::Asleep => None,
        };
        self.asleep_since = match pod.progress {
            Progress::Asleep => self.asleep_since.or(Some(now)),
            Progress::Unknown => self.asleep_since,
            _ => None,
        };
        let has_lasted = |since: Option<Duration>, span| since.is_some_and(|since| since + span <= now);

        // With no readiness probe, a pod in a crash loop is Ready for each of its attempts.
        let is_still_down = if is_read { refuses } else { !pod.ready };
        let is_failing =
            pod.lifecycle == Lifecycle::Failing || (self.health == Health::Failing && is_still_down);
        self.health = if is_failing && !(answers && self.has_served) {
            Health::Failing
        } else if !self.has_served {
            Health::Starting
        } else if has_lasted(self.asleep_since, LOST_AFTER) {
            Health::Asleep
        } else if has_lasted(self.missing_since, LOST_AFTER) {
            Health::Lost
        } else if pod.progress == Progress::Frozen && has_lasted(self.frozen_since, STALLED_AFTER) {
            Health::Stalled
        } else {
            Health::InService
        };
    }
}
