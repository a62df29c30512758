//! A profile's figures, each from the best of the quantities that the engine reported.

use super::totals::Quantity::{self, *};
use super::totals::RunTotals;
use super::totals::Term::{self, Count, Sum};
use super::{Profile, Timing};

pub fn of(totals: &RunTotals) -> Profile {
    let reported = |terms: [Term; 2]| terms.into_iter().find(|term| totals.total(*term).is_some());
    let requests = reported([Sum(Requests), Count(EndToEnd)]);
    let prompt = reported([Sum(PromptTokens), Sum(PromptLength)]);
    let generation = reported([Sum(GenerationTokens), Sum(GenerationLength)]);
    let prefill = reported([Sum(Prefill), Sum(PromptSeconds)]);

    let total = |term: Option<Term>| totals.total(term?);
    let ratio = |above: Option<Term>, below: Option<Term>| totals.ratio(above?, below?);
    // A histogram of lengths counts whole requests; a token counter also those still running.
    let per_request =
        |lengths, tokens| totals.ratio(Sum(lengths), Count(lengths)).or_else(|| ratio(tokens, requests));
    Profile {
        seconds: totals.total(Sum(Seconds)).unwrap_or_default(),
        requests: total(requests),
        prompt_tokens: total(prompt),
        generation_tokens: total(generation),
        prompt_tokens_per_request: per_request(PromptLength, prompt),
        generation_tokens_per_request: per_request(GenerationLength, generation),
        prompt_tokens_per_second: ratio(prompt, Some(Sum(Seconds))),
        generation_tokens_per_second: ratio(generation, Some(Sum(Seconds))),
        time_per_output_token: timing(totals, OutputToken)
            .or_else(|| ratio(Some(Sum(GenerationSeconds)), generation).map(Timing::from)),
        // Prefill time is observed when a request ends, and so is its length.
        time_per_prompt_token: (totals.ratio(Sum(Prefill), Sum(PromptLength)))
            .or_else(|| ratio(prefill, prompt))
            .map(Timing::from),
        prefill_time: timing(totals, Prefill),
        time_to_first_token: timing(totals, FirstToken),
        queue_time: timing(totals, Queue),
        end_to_end_latency: timing(totals, EndToEnd),
        concurrency: totals.ratio(Sum(Running), Sum(BusyServers)),
        waiting_per_running: totals.ratio(Sum(Waiting), Sum(Running)),
        busy_seconds: busy_seconds(totals),
        ..Profile::default()
    }
}

fn timing(totals: &RunTotals, quantity: Quantity) -> Option<Timing> {
    let [p50, p90, p95, p99] = [0.5, 0.9, 0.95, 0.99].map(|quantile| totals.quantile(quantity, quantile));
    Some(Timing { p50, p90, p95, p99, ..Timing::from(totals.ratio(Sum(quantity), Count(quantity))?) })
}

/// Samples of a gauge miss requests that are shorter than the interval. The engine's own sum of time
/// in service misses none, but counts twice where two overlap: the gauge says by how much.
fn busy_seconds(totals: &RunTotals) -> Option<f64> {
    let total = |quantity| totals.total(Sum(quantity));
    let in_service = total(Inference)
        .or_else(|| Some(total(EndToEnd)? - total(Queue)?))
        .or_else(|| Some(total(PromptSeconds)? + total(GenerationSeconds)?));
    match in_service.filter(|seconds| *seconds > 0.0 && total(Idle) != Some(0.0)) {
        Some(seconds) => {
            let overlap = totals.ratio(Sum(Running), Sum(Busy)).map_or(1.0, |overlap| overlap.mean);
            Some((seconds / overlap).min(total(Seconds)?))
        }
        None => total(Busy),
    }
}
