//! A profile as it is stored. Times are in seconds, and what an engine does not report is `None`.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Profile {
    /// The URL or workload that was read.
    pub target: String,
    /// By its name in the name table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine: Option<String>,
    pub started_at: Timestamp,
    /// From the first sample to the last.
    pub seconds: f64,
    /// A signal ended it early.
    pub interrupted: bool,
    /// The servers that answered at least once.
    pub servers: u32,
    pub restarts: u32,
    pub samples: u32,
    pub missed_samples: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Job>,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_tokens: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation_tokens: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_tokens_per_request: Option<Estimate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation_tokens_per_request: Option<Estimate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_tokens_per_second: Option<Estimate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation_tokens_per_second: Option<Estimate>,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_per_output_token: Option<Timing>,
    /// All prefill time over all prompt tokens: the inverse of the prefill rate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_per_prompt_token: Option<Timing>,
    /// Of one request, without its wait in the queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefill_time: Option<Timing>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_to_first_token: Option<Timing>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_time: Option<Timing>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_to_end_latency: Option<Timing>,

    /// The requests that one server ran at once, while it ran any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<Estimate>,
    /// By Little's law, also the time in the queue over the time in service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_per_running: Option<Estimate>,
    /// How long at least one request was running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub busy_seconds: Option<f64>,
}

/// The command that a profile was taken around.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    /// Without its arguments, which may hold a key.
    pub program: String,
    pub wall_seconds: f64,
    /// As a shell reports it: 128 and the signal's number, if one ended it.
    pub exit_code: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Estimate {
    pub mean: f64,
    /// From how the mean varied within the run; none if the run was too short to tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub standard_error: Option<f64>,
}

/// A mean time, with quantiles where the engine has buckets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Timing {
    pub mean: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub standard_error: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p50: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p90: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p95: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p99: Option<f64>,
}

impl From<Estimate> for Timing {
    fn from(Estimate { mean, standard_error }: Estimate) -> Self {
        Self { mean, standard_error, ..Self::default() }
    }
}
