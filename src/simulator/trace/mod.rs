//! Reads a request trace: Azure's CSV, Mooncake's JSON lines, or a table saved by a spreadsheet.
//!
//! The content decides the format, never the file name.

mod columns;
mod number;
mod text;
mod time;

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::io::{BufRead, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

use self::columns::Columns;
use self::time::Clock;
pub use self::time::TimeUnit;
use super::engine::Request;
use super::workload::{Recorder, Workload};

/// How far down a title may push the header.
const HEADER_LINES: usize = 50;

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub time_unit: Option<TimeUnit>,
    /// Keep only this many seconds, counted from the first row.
    pub seconds: Option<f64>,
}

pub struct Trace {
    pub workload: Workload,
    /// What the reader had to assume, for the report to repeat.
    pub notes: Vec<String>,
}

pub fn read(input: impl Read, options: Options) -> Result<Trace> {
    let mut text = text::open(input)?;
    let mut line = Vec::new();
    let mut first = None;
    for number in 1..=HEADER_LINES {
        line.clear();
        text.read_until(b'\n', &mut line)?;
        let content = String::from_utf8_lossy(&line);
        let content = content.trim_matches(['\n', '\u{feff}']);
        if content.trim_start().starts_with('{') {
            return read_json_lines(content.as_bytes().chain(&b"\n"[..]).chain(text), number, options);
        }
        for separator in *b",;\t|" {
            if let Some(columns) = Columns::find(&split(content, separator))? {
                return read_table(text, separator, &columns, number, options);
            }
        }
        if first.is_none() && !content.trim().is_empty() {
            first = Some(quote(content));
        }
    }
    match first {
        None => bail!("the trace is empty"),
        Some(first) => bail!("found no header in a file that starts {first}; {}", columns::EXPECTED),
    }
}

fn table_reader<R: Read>(input: R, separator: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(input)
}

fn split(line: &str, separator: u8) -> Vec<String> {
    let record = table_reader(line.as_bytes(), separator).into_records().next().and_then(Result::ok);
    record.iter().flatten().map(str::to_owned).collect()
}

fn read_table(
    text: impl Read,
    separator: u8,
    columns: &Columns,
    header: usize,
    options: Options,
) -> Result<Trace> {
    let mut rows = Rows::new(columns, options)?;
    // Lines are counted by their ends, so the last must have one.
    let mut reader = table_reader(text.chain(&b"\n"[..]), separator);
    let mut record = csv::ByteRecord::new();
    while reader.read_byte_record(&mut record)? {
        let cell = |index| String::from_utf8_lossy(record.get(index).unwrap_or_default().trim_ascii());
        let mut cells = columns.indexes.map(cell);
        if let Some(date) = columns.date {
            cells[0] = format!("{} {}", cell(date), cells[0]).trim().to_owned().into();
        }
        // `#REF!` and its like are errors in a cell, not comments.
        let first = cell(0);
        let comment = first.starts_with("# ") || (first.starts_with('#') && record.len() == 1);
        let total = ["total", "sum"].iter().any(|word| cells[0].eq_ignore_ascii_case(word));
        if comment || total || cells.iter().all(|cell| cell.is_empty()) {
            continue;
        }
        let line = || format!("line {}", header as u64 + reader.position().line() - 1);
        let width = record.iter().rposition(|cell| !cell.trim_ascii().is_empty()).map_or(0, |last| last + 1);
        ensure!(
            width <= columns.width,
            "{}: {width} cells under a header of {}; put quotes around a value that holds the separator",
            line(),
            columns.width
        );
        if let Err(error) = rows.push(&cells) {
            // Files joined with `cat` repeat their header.
            if !matches!(Columns::find(&cells), Ok(Some(_))) {
                return Err(error.context(line()));
            }
        }
    }
    rows.finish()
}

fn read_json_lines(text: impl BufRead, first_line: usize, options: Options) -> Result<Trace> {
    let mut state = None;
    for (line, number) in text.split(b'\n').zip(first_line..) {
        let line = line?;
        if line.trim_ascii().is_empty() {
            continue;
        }
        let mut push = || {
            let object: Fields = serde_json::from_slice(&line)
                .map_err(|error| anyhow!("not a JSON object ({error}); write one request a line"))?;
            let (keys, rows) = match &mut state {
                Some(state) => state,
                None => {
                    let names: Vec<_> = object.keys().collect();
                    let columns = Columns::find(&names)?.context(columns::EXPECTED)?;
                    state.insert((
                        columns.indexes.map(|i| names[i].to_string()),
                        Rows::new(&columns, options)?,
                    ))
                }
            };
            rows.push(&keys.each_ref().map(|key| match object.get(key.as_str()).map(|raw| raw.get()) {
                Some(raw) if raw.starts_with('"') => match serde_json::from_str(raw) {
                    Ok(Value::String(text)) => Cow::Owned(text),
                    _ => Cow::Borrowed(raw),
                },
                raw => Cow::Borrowed(raw.unwrap_or_default()),
            }))
        };
        push().with_context(|| format!("line {number}"))?;
    }
    state.context("the trace is empty")?.1.finish()
}

/// Values stay unparsed, because most of a Mooncake line is a list of hashes that is not needed.
type Fields<'a> = std::collections::BTreeMap<Cow<'a, str>, &'a serde_json::value::RawValue>;

/// Turns the time, prompt and output cells of each row into a request.
struct Rows {
    clock: Clock,
    recorder: Recorder,
    seconds: f64,
}

impl Rows {
    fn new(columns: &Columns, options: Options) -> Result<Self> {
        Ok(Self {
            clock: Clock::new(options.time_unit.or(columns.unit), columns.mooncake),
            recorder: Recorder::new()?,
            seconds: options.seconds.unwrap_or(f64::INFINITY),
        })
    }

    fn push(&mut self, [time, prompt, output]: &[Cow<str>; 3]) -> Result<()> {
        let tokens = |cell: &str, what: &str| {
            number::count(cell).with_context(|| {
                format!(
                    "the {what} length is {}; write a whole number of tokens, or remove the row",
                    quote(cell)
                )
            })
        };
        let at = self.clock.read(time).with_context(|| {
            format!("the time is {}; write seconds, or a date such as 2024-05-10 18:15:46.680", quote(time))
        })?;
        let request = Request { at, prompt: tokens(prompt, "prompt")?, output: tokens(output, "output")? };
        if at <= self.seconds { self.recorder.push(request) } else { Ok(()) }
    }

    fn finish(self) -> Result<Trace> {
        let (first, last) = self.recorder.span();
        let workload = self.recorder.finish()?;
        Ok(Trace { workload, notes: self.clock.assumptions(last - first)? })
    }
}

/// A piece of the file, made short and safe to print.
fn quote(text: &str) -> String {
    if text.is_empty() {
        "empty".to_owned()
    } else {
        format!("{:?}", text.chars().take(60).collect::<String>())
    }
}
