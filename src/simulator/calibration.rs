//! An engine's speeds from what `inferscale profile` measured.

use anyhow::{Context, Result};

use super::Engine;
use crate::profile::{Estimate, Profile};

impl Engine {
    /// A profile has one time per output token, at one batch size, and a step has three costs. They
    /// keep the default's proportions, and are scaled together until the model gives that time.
    pub fn from_profile(profile: &Profile, prefill_rate: Option<f64>) -> Result<Self> {
        let usable = |seconds: &f64| (1e-9..=10.0).contains(seconds);
        let token_seconds = profile.time_per_output_token.map(|timing| timing.mean).filter(usable).context(
            "it has no usable timePerOutputToken; profile the engine while it serves requests, or use the speed flags",
        )?;
        let prefill_tokens_per_second = prefill_rate
            .or_else(|| prompt_token_seconds(profile).filter(usable).map(f64::recip))
            .context("it does not show how fast a prompt is read; add --prefill-rate")?;

        // Where the profile does not say, the batch is taken to be one request with nothing cached.
        let mean = |estimate: Option<Estimate>| estimate.map_or(0.0, |estimate| estimate.mean.min(1e9));
        let batch = mean(profile.concurrency).max(1.0);
        let cached = batch
            * (mean(profile.prompt_tokens_per_request) + mean(profile.generation_tokens_per_request) / 2.0);
        let usual = Self::default();
        let scale = token_seconds / usual.step(batch, cached.min(usual.cache_tokens.into()));
        Ok(Self {
            prefill_tokens_per_second,
            step_seconds: usual.step_seconds * scale,
            step_seconds_per_request: usual.step_seconds_per_request * scale,
            step_seconds_full_cache: usual.step_seconds_full_cache * scale,
            ..usual
        })
    }
}

/// SGLang has no prefill time. It is what remains of the time to first token without the queue.
fn prompt_token_seconds(profile: &Profile) -> Option<f64> {
    profile.time_per_prompt_token.map(|timing| timing.mean).or_else(|| {
        let prefill = profile.time_to_first_token?.mean - profile.queue_time?.mean;
        Some(prefill / profile.prompt_tokens_per_request?.mean)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Timing;

    #[test]
    fn the_model_gives_back_the_profiles_times_at_the_profiles_batch() {
        let estimate = |mean| Some(Estimate { mean, standard_error: None });
        let mut profile = Profile {
            time_per_output_token: estimate(0.04).map(Timing::from),
            time_per_prompt_token: estimate(0.000_5).map(Timing::from),
            concurrency: estimate(10.0),
            prompt_tokens_per_request: estimate(900.0),
            generation_tokens_per_request: estimate(200.0),
            ..Profile::default()
        };
        let engine = Engine::from_profile(&profile, None).unwrap();
        assert_eq!(engine.prefill_tokens_per_second, 2000.0);
        assert!((engine.step(10.0, 10_000.0) - 0.04).abs() < 1e-12);

        profile.time_per_prompt_token = None;
        assert!(Engine::from_profile(&profile, None).unwrap_err().to_string().contains("add --prefill-rate"));
        let rate = |profile: &Profile, flag| {
            Engine::from_profile(profile, flag).unwrap().prefill_tokens_per_second.round()
        };
        assert_eq!(rate(&profile, Some(5000.0)), 5000.0);
        profile.time_to_first_token = estimate(0.5).map(Timing::from);
        profile.queue_time = estimate(0.2).map(Timing::from);
        assert_eq!(rate(&profile, None), 3000.0);
    }
}
