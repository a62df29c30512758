//! Turns the pods of successive rounds into the usage between them.
//!
//! The time up to which all is counted is stored with the totals. A new process goes on from there, so it counts
//! nothing twice, and it fills the gap from the times at which the pods got their nodes.

use super::Usage;

/// A longer gap may hide pods that came and went, and is left out as missing.
const LONGEST_GAP_SECONDS: f64 = 900.0;
/// Requests are counted between two pages of a pod that are at most this far apart.
const LONGEST_SILENCE_SECONDS: f64 = 120.0;

/// A pod that has a node.
#[derive(Clone, Copy, Debug)]
pub struct PodUsage {
    /// When it got the node, in seconds since 1970.
    pub since: f64,
    pub gpus: f64,
    /// Its part of one replica.
    pub replicas: f64,
    pub price_per_hour: Option<f64>,
}

/// The requests of one round.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RequestCounts {
    pub requests: f64,
    /// Nothing without an objective.
    pub late: Option<f64>,
    /// The share of the pods whose requests are not among them.
    pub unseen_share: f64,
}

/// Who sets the replicas.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ScalingMode {
    Scaling,
    /// It is paused, pinned, blind, overruled by another writer, or refused its pods.
    Held,
    Shadow {
        proposed_gpus: f64,
    },
}

pub struct RoundUsage<'a> {
    /// In seconds since 1970.
    pub now: f64,
    pub pods: &'a [PodUsage],
    /// Nothing if they could not be counted.
    pub served: Option<RequestCounts>,
    pub mode: ScalingMode,
    /// Another autoscaler counts the same pods.
    pub is_shared: bool,
}

/// The time up to which all is counted, and the GPUs that were held then.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LastRound {
    pub time: f64,
    pub gpus: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct UsageMeter {
    pub last: Option<LastRound>,
    /// Whether the last round was this process's own, and its requests were counted.
    is_reading: bool,
    /// The last round was another process's, so nothing is known to have set the replicas since.
    is_resumed: bool,
}

impl UsageMeter {
    pub fn resume(through: f64, gpus: f64) -> Self {
        Self { last: Some(LastRound { time: through, gpus }), is_reading: false, is_resumed: true }
    }

    /// The usage since the last round, unless that is too long ago or the clock has gone back.
    pub fn measure(
        &mut self,
        RoundUsage { now, pods, served, mode, is_shared }: RoundUsage,
    ) -> Option<Usage> {
        if self.last.is_some_and(|last| (0.0..LONGEST_GAP_SECONDS).contains(&(last.time - now))) {
            return None;
        }
        let was_reading = std::mem::replace(&mut self.is_reading, served.is_some());
        let mode = if std::mem::take(&mut self.is_resumed) { ScalingMode::Held } else { mode };
        let this_round = LastRound { time: now, gpus: pods.iter().map(|pod| pod.gpus).sum() };
        let LastRound { time: then, gpus: gpus_then } = self.last.replace(this_round)?;
        let seconds = Some(now - then).filter(|seconds| (0.0..=LONGEST_GAP_SECONDS).contains(seconds))?;

        let mut usage = Usage { seconds, ..Usage::default() };
        pods.iter().for_each(|pod| usage.add_pod(pod, now - pod.since.clamp(then, now)));
        usage.add_departed(pods, gpus_then, then);
        let is_whole = served.is_some() && was_reading && seconds <= LONGEST_SILENCE_SECONDS;
        let RequestCounts { requests, late, unseen_share } = served.unwrap_or_default();
        usage.blind_seconds = if is_whole { unseen_share * seconds } else { seconds };
        usage.shared_seconds = if is_shared { seconds } else { 0.0 };
        (usage.requests, usage.late_requests) = (requests, late.unwrap_or_default());
        usage.unjudged_requests = if late.is_some() { 0.0 } else { requests };
        match mode {
            ScalingMode::Scaling => {}
            ScalingMode::Held => (usage.held_seconds, usage.held_gpu_seconds) = (seconds, usage.gpu_seconds),
            ScalingMode::Shadow { proposed_gpus } => {
                (usage.shadow_seconds, usage.shadow_gpu_seconds) = (seconds, usage.gpu_seconds);
                usage.proposed_gpu_seconds = proposed_gpus * seconds;
            }
        }
        Some(usage)
    }
}

impl Usage {
    fn add_pod(&mut self, pod: &PodUsage, seconds: f64) {
        self.gpu_seconds += pod.gpus * seconds;
        self.replica_seconds += pod.replicas * seconds;
        match pod.price_per_hour {
            Some(price) => self.cost += price * seconds / 3600.0,
            None => self.unpriced_gpu_seconds += pod.gpus * seconds,
        }
    }

    /// Pods that have gone leave no trace. Each is taken to have lasted until a newer pod took its place, or
    /// else for half of the span, and to have been like those that are left.
    fn add_departed(&mut self, pods: &[PodUsage], gpus_then: f64, then: f64) {
        let (newer, older): (Vec<_>, Vec<&PodUsage>) = pods.iter().partition(|pod| pod.since > then);
        let mut departed = gpus_then - older.iter().map(|pod| pod.gpus).sum::<f64>();
        let mut gpu_seconds = 0.0;
        for pod in newer {
            let replaced = pod.gpus.min(departed).max(0.0);
            gpu_seconds += replaced * (pod.since - then).min(self.seconds);
            departed -= replaced;
        }
        gpu_seconds += departed.max(0.0) * self.seconds / 2.0;
        let unknown = PodUsage { since: then, gpus: 1.0, replicas: 0.0, price_per_hour: None };
        let like = pods.iter().find(|pod| pod.gpus > 0.0).unwrap_or(&unknown);
        self.add_pod(like, gpu_seconds / like.gpus);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn measure(meter: &mut UsageMeter, now: f64, since: &[f64]) -> Option<Usage> {
        let pod =
            |since: &f64| PodUsage { since: *since, gpus: 2.0, replicas: 1.0, price_per_hour: Some(36.0) };
        let pods: Vec<_> = since.iter().map(pod).collect();
        meter.measure(RoundUsage {
            now,
            pods: &pods,
            served: Some(RequestCounts::default()),
            mode: ScalingMode::Scaling,
            is_shared: false,
        })
    }

    #[test]
    fn a_gap_is_filled_from_the_pods_own_times_and_has_no_requests_and_no_saving() {
        // Two pods of two GPUs were counted up to 1000, and it is now 1100.
        for (since, pod_seconds) in [
            (&[0.0, 0.0][..], 200.0),
            (&[0.0, 0.0, 1080.0], 220.0),
            (&[0.0, 1080.0], 200.0),
            (&[0.0], 150.0),
            (&[0.0, 5000.0], 200.0),
        ] {
            let usage = measure(&mut UsageMeter::resume(1000.0, 4.0), 1100.0, since).unwrap();
            assert_eq!(
                [usage.gpu_seconds, usage.replica_seconds, (usage.cost * 100.0).round(), usage.blind_seconds],
                [2.0 * pod_seconds, pod_seconds, pod_seconds, 100.0],
                "{since:?}"
            );
            assert_eq!(usage.scaling_seconds(), 0.0);
        }
    }

    #[test]
    fn silent_pods_make_their_share_of_the_time_blind() {
        let (mut meter, served) =
            (UsageMeter::default(), Some(RequestCounts { unseen_share: 0.875, ..RequestCounts::default() }));
        let [_, usage] = [0.0, 8.0].map(|now| {
            meter.measure(RoundUsage { now, pods: &[], served, mode: ScalingMode::Scaling, is_shared: false })
        });
        assert_eq!(usage.unwrap().blind_seconds, 7.0);
    }

    #[test]
    fn a_long_gap_is_missing_and_a_clock_that_goes_back_counts_nothing_twice() {
        let mut meter = UsageMeter::resume(0.0, 2.0);
        let seconds = [5000.0, 5002.0, 4990.0, 5004.0, 10.0, 12.0]
            .map(|now| measure(&mut meter, now, &[0.0]).map(|usage| usage.seconds));
        assert_eq!(seconds, [None, Some(2.0), None, Some(2.0), None, Some(2.0)]);
    }

    #[test]
    fn any_number_of_crashes_keeps_the_total_within_a_percent_of_the_pods_lifetimes() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let lives: Vec<_> = (0..30)
                .map(|_| (6000.0 * random.f64(), 300.0 + 900.0 * random.f64()))
                .map(|(at, life)| (at, at + life))
                .collect();
            let (mut running, mut down_until) = ((UsageMeter::default(), 0.0), 0.0);
            let mut stored = running;
            for now in (0..=7400).step_by(2).map(f64::from) {
                if now < 7200.0 && random.u32(..200) == 0 {
                    let meter = stored.0.last.map(|last| UsageMeter::resume(last.time, last.gpus));
                    (running, down_until) = ((meter.unwrap_or_default(), stored.1), now + 20.0);
                }
                if now >= down_until {
                    let since: Vec<_> = lives
                        .iter()
                        .filter(|life| (life.0..life.1).contains(&now))
                        .map(|life| life.0)
                        .collect();
                    running.1 += measure(&mut running.0, now, &since).map_or(0.0, |usage| usage.gpu_seconds);
                    let has_changed =
                        running.0.last.map(|last| last.gpus) != stored.0.last.map(|last| last.gpus);
                    stored = if has_changed || now % 60.0 == 0.0 { running } else { stored };
                }
            }
            let truth: f64 = lives.iter().map(|(from, until)| 2.0 * (until - from)).sum();
            assert!((running.1 / truth - 1.0).abs() < 0.01, "seed {seed}: {} for {truth}", running.1);
        }
    }
}
