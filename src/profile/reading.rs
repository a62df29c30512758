//! One page, reduced to the quantities that a profile is made of.

use std::collections::{BTreeMap, BTreeSet};

use super::totals::Quantity;
use crate::metrics::{Figures, Found, Histogram, Lookup, Page, Query, Table, Wanted};

const PROCESS_START: &str = "process_start_time_seconds";
const BARE_NAME: &str = "generation_tokens_total";

const LOGICAL_NAMES: [(Quantity, &str); 15] = [
    (Quantity::Running, "num_requests_running"),
    (Quantity::Waiting, "num_requests_waiting"),
    (Quantity::Requests, "request_success_total"),
    (Quantity::PromptTokens, "prompt_tokens_total"),
    (Quantity::GenerationTokens, "generation_tokens_total"),
    (Quantity::PromptSeconds, "prompt_seconds_total"),
    (Quantity::GenerationSeconds, "generation_seconds_total"),
    (Quantity::PromptLength, "request_prompt_tokens"),
    (Quantity::GenerationLength, "request_generation_tokens"),
    (Quantity::OutputToken, "time_per_output_token_seconds"),
    (Quantity::FirstToken, "time_to_first_token_seconds"),
    (Quantity::Queue, "request_queue_time_seconds"),
    (Quantity::Prefill, "request_prefill_time_seconds"),
    (Quantity::Inference, "request_inference_time_seconds"),
    (Quantity::EndToEnd, "e2e_request_latency_seconds"),
];

#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// Whose names were on the page; none if no name was.
    pub engine: Option<String>,
    pub(super) process_start: Option<f64>,
    pub(super) gauges: BTreeMap<Quantity, f64>,
    /// Each series since the server started. A counter's value is both its count and its sum.
    pub(super) totals: BTreeMap<(Quantity, u64), Histogram>,
    /// On the page, but NaN or negative.
    pub(super) unusable: BTreeSet<Quantity>,
}

pub struct Reader {
    lookups: Vec<(Quantity, Lookup)>,
    /// The engine whose own names are the logical ones, and so are never found through the table.
    bare_engine: Option<String>,
    pub wanted: Wanted,
}

impl Reader {
    /// Without an engine that the table knows, any engine's names will do.
    pub fn new(table: &Table, engine: Option<&str>) -> Self {
        let lookup = |name| Lookup::new(table, &Query { implied: true, ..Query::named(name) }, engine);
        let lookups: Vec<_> =
            LOGICAL_NAMES.iter().map(|(quantity, name)| (*quantity, lookup(name))).collect();
        let names = lookups.iter().flat_map(|(_, lookup)| lookup.names()).chain([PROCESS_START]);
        let bare_engine = table.logical_name(BARE_NAME).map(|(_, engine)| engine.to_owned());
        Self { wanted: Wanted::new(names), lookups, bare_engine }
    }

    pub fn read(&self, page: &Page) -> Reading {
        let process_start = page.series(PROCESS_START).first().map(|series| series.value);
        let mut reading = Reading { process_start, ..Reading::default() };
        for (quantity, lookup) in &self.lookups {
            let Some(candidate) = lookup.resolve(page) else { continue };
            if let Found::Table(engine) = &candidate.found {
                reading.engine.get_or_insert_with(|| engine.clone());
            }
            match lookup.figures(candidate, page) {
                Ok(Figures::Gauge(series)) => {
                    let value = candidate.combine.of(series.into_values());
                    reading.gauges.extend(value.map(|value| (*quantity, value)));
                }
                Ok(Figures::Counter(series)) => reading.totals.extend(
                    series.into_iter().map(|(key, value)| ((*quantity, key), super::totals::amount(value))),
                ),
                Ok(Figures::Histogram(series)) => {
                    reading.totals.extend(series.into_iter().map(|(key, seen)| ((*quantity, key), seen)));
                }
                Err(_) => drop(reading.unusable.insert(*quantity)),
            }
        }
        if reading.engine.is_none() && !page.series(BARE_NAME).is_empty() {
            reading.engine.clone_from(&self.bare_engine);
        }
        reading
    }
}
