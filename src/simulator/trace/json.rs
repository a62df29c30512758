//! Requests in JSON: an object a line, an array of objects, or the result of `vllm bench serve`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{BufRead, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::{Error, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::columns::{self, Columns, Header};
use super::pages::Pages;
use super::repeats::Repeats;
use super::rows::Rows;
use super::{Options, TimeUnit, Trace, text};
use crate::simulator::Lengths;

/// Objects in a row that may lack the keys, as a gateway's health checks do, before the file is refused.
const STRANGERS: u64 = 1000;
const DEEPEST: usize = 3;

/// Values stay unparsed, because most of a Mooncake line is a list of hashes that is not needed.
type Fields<'a> = BTreeMap<Cow<'a, str>, &'a RawValue>;

/// How a JSON file holds its requests.
pub enum Layout {
    Array,
    /// One object a line.
    Lines,
    /// Objects that are not one to a line: a benchmark's result, the pages of a log, or indented requests.
    Documents,
}

impl Layout {
    /// The layout of a file that opens with `line`, which may be cut short. `None` if it is not JSON.
    pub fn of(line: &str) -> Option<Self> {
        let is_cut = !line.ends_with('\n');
        let line = line.trim_start_matches('\u{feff}').trim();
        let opening: String = line.split_whitespace().take(2).collect();
        if line == "[" || opening.starts_with("[{") || opening.starts_with("[]") {
            return Some(Self::Array);
        }
        if !line.starts_with('{') {
            return None;
        }
        let is_benchmark = line.contains("\"input_lens\"") || line.contains("\"num_prompts\"");
        let goes_on = line == "{"
            || (is_cut && serde_json::from_str::<IgnoredAny>(line).is_err_and(|error| error.is_eof()));
        // An API ends its reply with no line feed, so pages that are joined share a line.
        let is_page = opening.starts_with("{\"data\":[");
        Some(if is_benchmark || is_page || goes_on { Self::Documents } else { Self::Lines })
    }

    /// Reads `text`, which begins at line `first_line` of its file.
    pub fn read(self, text: impl BufRead, first_line: usize, options: &Options) -> Result<Trace> {
        match self {
            Self::Array => read_array(text, options),
            Self::Lines => read_lines(text, first_line, options),
            Self::Documents => read_documents(text, options),
        }
    }
}

/// An object's fields, with those of the objects in it under dotted keys.
fn flatten<'a>(json: &'a str, prefix: &str, depth: usize, all: &mut Fields<'a>) -> serde_json::Result<()> {
    for (key, value) in serde_json::from_str::<Fields>(json)? {
        let key = if prefix.is_empty() { key } else { format!("{prefix}.{key}").into() };
        if value.get().starts_with('{') && depth < DEEPEST {
            flatten(value.get(), &key, depth + 1, all)?;
        } else {
            all.insert(key, value);
        }
    }
    Ok(())
}

fn text_of(raw: &RawValue) -> Cow<'_, str> {
    raw.get()
        .starts_with('"')
        .then(|| serde_json::from_str::<String>(raw.get()).ok())
        .flatten()
        .map_or(raw.get().into(), Cow::Owned)
}

struct Objects<'a> {
    options: &'a Options,
    /// The key of each of a row's cells, once an object has shown them.
    found: Option<([Option<String>; 6], Rows)>,
    /// The objects before that, and what the first of them lacked.
    strangers: (u64, Option<anyhow::Error>),
    pages: Pages,
    repeats: Repeats,
}

impl<'a> Objects<'a> {
    fn new(options: &'a Options) -> Self {
        Self {
            options,
            found: None,
            strangers: (0, None),
            pages: Pages::default(),
            repeats: Repeats::default(),
        }
    }

    fn push(&mut self, json: &str) -> Result<()> {
        let mut fields = Fields::new();
        let not_an_object = |error| anyhow!("not a JSON object ({error}); write one request a line");
        flatten(json, "", 0, &mut fields).map_err(not_an_object)?;
        // The reply to an embedding or a reranking request gives no count of output tokens.
        let usage = |key: &str| fields.get(key).map(|count| count.get());
        if usage("usage.total_tokens").is_some_and(|total| Some(total) == usage("usage.prompt_tokens")) {
            fields.entry("usage.completion_tokens".into()).or_insert(serde_json::from_str("0")?);
            // Its `data` are vectors, and not a page of requests.
            fields.remove("data");
        }
        // AIBrix's workloads have the requests of one moment in a list, and LiteLLM's API a page of them.
        let list = ["requests", "Requests", "data"]
            .into_iter()
            .find(|key| fields.get(*key).is_some_and(|list| list.get().starts_with('[')));
        let Some((key, list)) = list.and_then(|key| fields.remove_entry(key)) else {
            return self.push_fields(&fields, false);
        };
        let requests = serde_json::from_str::<Vec<&RawValue>>(list.get())?;
        if key == "data" {
            self.pages.add(json, requests.len());
        }
        for request in requests {
            let mut fields = fields.clone();
            flatten(request.get(), "", 0, &mut fields).map_err(not_an_object)?;
            self.push_fields(&fields, key != "data")?;
        }
        Ok(())
    }

    /// In a `plan` of requests, as against a log, one with no output length has not failed.
    fn push_fields(&mut self, fields: &Fields, is_plan: bool) -> Result<()> {
        if self.repeats.is_early_chunk(|key| Some(fields.get(key)?.get())) {
            return Ok(());
        }
        if self.found.is_none() {
            let names: Vec<_> = fields.keys().collect();
            match Header::new(&names).columns().and_then(|columns| columns.context(columns::EXPECTED)) {
                Ok(columns) => {
                    let keys = columns.places().map(|place| Some(names[place?].to_string()));
                    // A plan's times are milliseconds.
                    let unit = columns.unit.or(is_plan.then_some(TimeUnit::Ms));
                    let mut rows = Rows::new(&Columns { unit, ..columns }, self.options)?;
                    rows.failed = self.strangers.0;
                    self.found = Some((keys, rows));
                }
                Err(error) if self.strangers.0 == STRANGERS => return Err(error),
                Err(error) => {
                    self.strangers = (self.strangers.0 + 1, self.strangers.1.take().or(Some(error)))
                }
            }
        }
        let Some((keys, rows)) = &mut self.found else { return Ok(()) };
        let mut cells = keys.each_ref().map(|key| {
            key.as_ref().and_then(|key| fields.get(key.as_str())).map(|raw| text_of(raw)).unwrap_or_default()
        });
        let id = ["request_id", "id"].into_iter().find_map(|key| fields.get(key));
        if !is_plan && id.is_some_and(|id| self.repeats.has_seen([id.get(), &cells[0], &cells[1]])) {
            return Ok(());
        }
        if is_plan && matches!(&*cells[2], "null" | "") {
            (cells[2], rows.without_output) =
                (Lengths::default().output.to_string().into(), rows.without_output + 1);
        } else if cells[1].is_empty() && cells[2].is_empty() {
            cells[1] = "null".into();
        }
        rows.push(&cells)
    }

    fn finish(self) -> Result<Trace> {
        let (_, rows) =
            self.found.ok_or_else(|| self.strangers.1.unwrap_or(anyhow!("the trace is empty")))?;
        let mut trace = rows.finish()?;
        trace.notes.extend(self.pages.note().into_iter().chain(self.repeats.note()));
        Ok(trace)
    }
}

fn read_lines(mut text: impl BufRead, first_line: usize, options: &Options) -> Result<Trace> {
    let (mut objects, mut line) = (Objects::new(options), Vec::new());
    for number in first_line.. {
        if !text::read_line(&mut text, &mut line).with_context(|| format!("line {number}"))? {
            break;
        }
        match (line.trim_ascii().first(), &mut objects.found) {
            (None, _) => {}
            // A pod's log has Envoy's own messages too, which open with their time in brackets.
            (Some(b'['), Some((_, rows))) if line.trim_ascii().get(1).is_some_and(u8::is_ascii_digit) => {
                rows.not_requests += 1
            }
            _ => objects.push(&String::from_utf8_lossy(&line)).with_context(|| format!("line {number}"))?,
        }
    }
    objects.finish()
}

/// Takes an array's elements one at a time, so that it is never held whole.
impl<'de> Visitor<'de> for &mut Objects<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an array of requests")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        while let Some(element) = array.next_element::<Box<RawValue>>()? {
            self.push(element.get())
                .map_err(|error| A::Error::custom(format!("{error:#}, in the request that ends")))?;
        }
        Ok(())
    }
}

fn read_array(text: impl Read, options: &Options) -> Result<Trace> {
    let mut objects = Objects::new(options);
    let mut json = serde_json::Deserializer::from_reader(text);
    json.deserialize_seq(&mut objects).and_then(|()| json.end())?;
    objects.finish()
}

/// The fields that tell a benchmark's result and a range query's from a request.
#[derive(Deserialize)]
struct Document<'a> {
    num_prompts: Option<IgnoredAny>,
    start_times: Option<Vec<f64>>,
    input_lens: Option<Vec<u32>>,
    output_lens: Option<Vec<u32>>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

fn read_documents(text: impl Read, options: &Options) -> Result<Trace> {
    let not_an_object = |error| anyhow!("not a JSON object ({error}); write one request a line");
    let mut objects = Objects::new(options);
    let mut all = serde_json::Deserializer::from_reader(text).into_iter::<Box<RawValue>>();
    for number in 1.. {
        let Some(json) = all.next().transpose().map_err(not_an_object)? else { break };
        let document: Document = serde_json::from_str(json.get()).map_err(not_an_object)?;
        if document.num_prompts.is_some() || document.input_lens.is_some() {
            ensure!(
                number == 1 && all.next().is_none(),
                "the file holds more than a benchmark's result; keep one run of a benchmark, or write one request a line"
            );
            return read_benchmark(document, options);
        }
        ensure!(
            !document.data.is_some_and(|data| data.get().contains("\"resultType\"")),
            "this is the result of a Prometheus query; give it to --rates"
        );
        objects.push(json.get()).with_context(|| format!("object {number}"))?;
    }
    objects.finish()
}

fn read_benchmark(document: Document, options: &Options) -> Result<Trace> {
    let Document { start_times: Some(times), input_lens: Some(prompts), output_lens: Some(outputs), .. } =
        document
    else {
        bail!("this result of `vllm bench serve` has no single requests; run it again with --save-detailed");
    };
    ensure!(
        times.len() == prompts.len() && times.len() == outputs.len(),
        "start_times, input_lens and output_lens differ in length"
    );
    let columns = Header::new(&["time_s", "input", "output"]).columns()?.context(columns::EXPECTED)?;
    let mut rows = Rows::new(&Columns { empty_reply_is_failure: true, ..columns }, options)?;
    for ((time, prompt), output) in times.iter().zip(prompts).zip(outputs) {
        match output {
            // It may have no start time either.
            0 => rows.failed += 1,
            _ => rows.push(
                &[
                    time.to_string(),
                    prompt.to_string(),
                    output.to_string(),
                    String::new(),
                    String::new(),
                    String::new(),
                ]
                .map(Cow::Owned),
            )?,
        }
    }
    rows.finish()
}
