//! Whether a server is getting work done, from the counters on a page that is being read anyway.
//!
//! A gauge shows one moment. It misses a request that comes and goes between two scrapes, and it goes on
//! showing the last batch of an engine that has hung. No replica is sized from these figures.

use super::line::label;
use super::{Labels, Page, Table};
use crate::core::Progress;

const POD_COUNTERS: [&str; 3] = ["prompt_tokens_total", "generation_tokens_total", "decode_steps_total"];
const POD_WORK: [&str; 2] = ["num_requests_running", "num_requests_waiting"];
/// Some engines count a reply's tokens only when it ends. Until then, its growing cache is all that moves.
const POD_CACHE: [&str; 1] = ["kv_cache_usage_perc"];
const POD_AWAKE: [&str; 1] = ["engine_sleep_state"];
const POD_REQUESTS: [&str; 1] = ["request_success_total"];
const PROXY_COUNTERS: [&str; 1] = ["gateway_requests_total"];
const PROXY_WORK: [&str; 1] = ["gateway_requests_in_flight"];

/// The series that show one kind of server's progress.
#[derive(Clone, Debug, Default)]
pub struct ProgressSeries {
    counters: Selection,
    work: Selection,
    cache: Selection,
    awake: Selection,
    requests: Selection,
}

/// Raw names, each with the labels that its series must have.
#[derive(Clone, Debug, Default)]
struct Selection(Vec<(String, Labels)>);

/// Remembers one server's last page.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProgressMeter {
    last: Option<Totals>,
}

#[derive(Clone, Copy, Debug)]
struct Totals {
    counters: f64,
    /// The last value that a page had.
    cache: Option<f64>,
}

impl ProgressSeries {
    /// With no `engine`, every engine's names are looked for.
    pub fn of_pod(table: &Table, engine: Option<&str>) -> Self {
        let select = |rows: &[&str]| Selection::new(table, rows, engine, &Labels::new());
        Self {
            counters: select(&POD_COUNTERS),
            work: select(&POD_WORK),
            cache: select(&POD_CACHE),
            awake: select(&POD_AWAKE),
            requests: select(&POD_REQUESTS),
        }
    }

    /// A gateway serves many models, so only the series with the source's own `labels` count.
    pub fn of_proxy(table: &Table, engine: &str, labels: &Labels) -> Self {
        let select = |rows: &[&str]| Selection::new(table, rows, Some(engine), labels);
        Self { counters: select(&PROXY_COUNTERS), work: select(&PROXY_WORK), ..Self::default() }
    }

    /// The raw names that a scan must keep.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let all = [&self.counters, &self.work, &self.cache, &self.awake, &self.requests];
        all.into_iter().flat_map(|all| &all.0).map(|(name, _)| &**name)
    }

    /// The requests that the server has finished since it started, if its page counts them.
    pub fn finished(&self, page: &Page) -> Option<f64> {
        self.requests.sum(page)
    }
}

impl Selection {
    fn new(table: &Table, rows: &[&str], engine: Option<&str>, labels: &Labels) -> Self {
        let engines = rows.iter().filter_map(|row| table.row(row)).flat_map(|(_, row)| &row.engines);
        let spellings = engines.filter(|(name, _)| engine.is_none_or(|engine| engine == *name));
        let raws = spellings.flat_map(|(_, spellings)| &spellings.0);
        Self(
            raws.map(|raw| {
                (raw.name.clone(), labels.clone().into_iter().chain(raw.match_labels.clone()).collect())
            })
            .collect(),
        )
    }

    /// Copies of a series count twice, which changes neither whether the sum is zero nor whether it moves.
    fn sum(&self, page: &Page) -> Option<f64> {
        let series = self.0.iter().flat_map(|(name, labels)| {
            let all = page.series(name).iter();
            all.filter(move |one| labels.iter().all(|(key, value)| label(&one.labels, key) == *value))
        });
        series.map(|one| one.value).filter(|value| value.is_finite()).reduce(|a, b| a + b)
    }
}

impl ProgressMeter {
    pub fn read(&mut self, series: &ProgressSeries, page: &Page) -> Progress {
        let counters = series.counters.sum(page);
        let has_work = series.work.sum(page).is_some_and(|requests| requests > 0.0);
        // Some servers show a counter only once it has something to count.
        let now = Totals {
            counters: counters.or(self.last.map(|last| last.counters)).unwrap_or(0.0),
            cache: series.cache.sum(page).or(self.last.and_then(|last| last.cache)),
        };
        let Some(last) = self.last.replace(now) else { return Progress::Unknown };
        // A counter that fell was reset, and has moved only if it has counted again since.
        let has_counted = now.counters != last.counters && now.counters > 0.0;
        match (has_work, counters) {
            _ if has_counted => Progress::Working,
            _ if series.awake.sum(page) == Some(0.0) => Progress::Asleep,
            (false, _) => Progress::Idle,
            (true, _) if last.cache.is_some() && now.cache != last.cache => Progress::Working,
            (true, Some(_)) => Progress::Frozen,
            (true, None) => Progress::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::Progress::{Frozen, Idle, Unknown, Working};
    use crate::metrics::Wanted;

    /// What the second of two pages shows.
    fn second(series: &ProgressSeries, pages: [&str; 2]) -> Progress {
        let (wanted, mut meter) = (Wanted::new(series.names()), ProgressMeter::default());
        let read = |page: &str| meter.read(series, &Page::parse(page.as_bytes(), &wanted).unwrap());
        let [first, second] = pages.map(read);
        assert_eq!(first, Unknown);
        second
    }

    #[test]
    fn an_engine_is_frozen_only_if_it_shows_work_and_nothing_else_moves() {
        let table = Table::load(None).unwrap();
        for [engine, requests, tokens, cache] in [
            ["vllm", "vllm:num_requests_running", "vllm:generation_tokens_total", "vllm:kv_cache_usage_perc"],
            ["sglang", "sglang:num_queue_reqs", "sglang:prompt_tokens_total", "sglang:token_usage"],
            [
                "trtllm",
                "trtllm_num_requests_running",
                "trtllm_prompt_tokens_total",
                "trtllm_kv_cache_utilization",
            ],
        ] {
            let page = |[a, b, c]: [f64; 3]| format!("{requests} {a}\n{tokens} {b}\n{cache} {c}\n");
            // Before, it had 4 requests, 900 tokens and half its cache in use.
            for (after, progress) in [
                ([4.0, 900.0, 0.5], Frozen),
                ([9.0, 900.0, 0.5], Frozen),
                ([4.0, 901.0, 0.5], Working),
                ([4.0, 900.0, 0.6], Working),
                ([0.0, 901.0, 0.0], Working),
                ([0.0, 900.0, 0.0], Idle),
                ([0.0, 0.0, 0.0], Idle),
                ([0.0, 7.0, 0.0], Working),
                ([4.0, f64::NAN, 0.5], Unknown),
                ([4.0, 900.0, f64::NAN], Frozen),
            ] {
                for label in [Some(engine), None] {
                    let pages = [&*page([4.0, 900.0, 0.5]), &page(after)];
                    assert_eq!(
                        second(&ProgressSeries::of_pod(&table, label), pages),
                        progress,
                        "{engine} {after:?}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_vllm_is_asleep_only_while_none_of_its_engines_is_awake() {
        let series = ProgressSeries::of_pod(&Table::load(None).unwrap(), None);
        let page = |awake: u32| {
            format!(
                "vllm:engine_sleep_state{{sleep_state=\"awake\"}} {awake}\nvllm:engine_sleep_state{{sleep_state=\"discard_all\"}} {}\n",
                1 - awake
            )
        };
        assert_eq!([0, 1].map(|awake| second(&series, [&page(1), &page(awake)])), [Progress::Asleep, Idle]);
    }

    #[test]
    fn llama_cpps_long_reply_shows_in_its_steps() {
        let series = ProgressSeries::of_pod(&Table::load(None).unwrap(), Some("llamacpp"));
        let page = |steps: u32| {
            format!(
                "llamacpp:requests_processing 1\nllamacpp:tokens_predicted_total 9\nllamacpp:n_decode_total {steps}\n"
            )
        };
        assert_eq!([50, 51].map(|steps| second(&series, [&page(50), &page(steps)])), [Frozen, Working]);
    }

    #[test]
    fn a_gateways_requests_count_only_for_the_model_that_the_source_selects() {
        let labels = Labels::from([("model_name".into(), "ours".into())]);
        let series = ProgressSeries::of_proxy(&Table::load(None).unwrap(), "epp", &labels);
        let page = |model: &str| format!("llm_d_epp_request_total{{model_name=\"{model}\"}} 1\n");
        assert_eq!(["ours", "theirs"].map(|model| second(&series, ["", &page(model)])), [Working, Idle]);
    }
}
