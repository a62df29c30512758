//! What cold starts and scale-downs did to requests in one replay.

use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestImpact {
    /// Those that arrived while no pod was ready.
    pub cold_start_requests: u64,
    /// Until a pod was ready, or the client gave up.
    pub longest_cold_start_seconds: f64,
    /// Running or queued on a pod when it was removed.
    pub streams_on_removed_pods: u64,
    /// Those of them that outlasted the drain.
    pub cut_streams: u64,
    pub longest_drain_seconds: f64,
}

impl RequestImpact {
    pub fn note_wait(&mut self, seconds: f64) {
        self.add(Self { cold_start_requests: 1, longest_cold_start_seconds: seconds, ..Self::default() });
    }

    pub fn note_removal(&mut self, streams: usize, cut: usize, seconds: f64) {
        self.add(Self {
            streams_on_removed_pods: streams as u64,
            cut_streams: cut as u64,
            longest_drain_seconds: seconds,
            ..Self::default()
        });
    }

    pub fn add(&mut self, other: Self) {
        self.cold_start_requests += other.cold_start_requests;
        self.longest_cold_start_seconds =
            self.longest_cold_start_seconds.max(other.longest_cold_start_seconds);
        self.streams_on_removed_pods += other.streams_on_removed_pods;
        self.cut_streams += other.cut_streams;
        self.longest_drain_seconds = self.longest_drain_seconds.max(other.longest_drain_seconds);
    }
}
