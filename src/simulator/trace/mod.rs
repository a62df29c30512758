//! Reads traffic as its tools write it: a trace of requests in CSV or JSON, or a curve of rates.
//!
//! The content decides the format, never the file name.

mod columns;
mod date;
mod json;
mod local;
mod number;
mod pages;
mod rates;
mod repeats;
mod rows;
mod start;
mod table;
mod text;
mod time;

#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{BufRead, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};
use jiff::tz::TimeZone;

use self::columns::Header;
pub use self::rates::{Rates, ReadCurve};
pub use self::start::Start;
pub use self::text::open;
pub use self::time::TimeUnit;
use super::traffic::Traffic;

/// How far down a title may push the header.
const HEADER_LINES: usize = 50;

#[derive(Clone, Default)]
pub struct Options {
    pub time_unit: Option<TimeUnit>,
    /// The zone of dates and times that have no offset.
    pub zone: Option<TimeZone>,
    /// Keep only this many seconds, counted from the first row, which in some logs is the newest.
    pub seconds: Option<f64>,
    /// Keep only this model's requests.
    pub model: Option<String>,
}

pub struct Trace {
    pub traffic: Traffic,
    /// When its earliest request came.
    pub start: Start,
    /// What the reader had to assume, for the report to repeat.
    pub notes: Vec<String>,
}

/// A name for the file at `path`, and its bytes. `-` is standard input.
pub fn open_file(path: &Path) -> Result<(String, Box<dyn Read>)> {
    if path == Path::new("-") {
        return Ok(("standard input".to_owned(), Box::new(std::io::stdin())));
    }
    let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
    Ok((path.file_name().unwrap_or_default().to_string_lossy().into_owned(), Box::new(file)))
}

/// The trace at `path`, and a name for it.
pub fn read_file(path: &Path, options: Options) -> Result<(String, Trace)> {
    let (name, input) = open_file(path)?;
    Ok((name, read(input, options).with_context(|| format!("cannot read the trace {}", path.display()))?))
}

pub fn read(input: impl Read, options: Options) -> Result<Trace> {
    let mut text = text::open(input)?;
    let mut line = Vec::new();
    let mut first = None;
    for number in 1..=HEADER_LINES {
        // A whole document may be on one line, so this takes only its start.
        line.clear();
        text.by_ref().take(text::MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
        let content = String::from_utf8_lossy(&line);
        if let Some(layout) = json::Layout::of(&content) {
            return layout.read(line.chain(text), number, &options);
        }
        text::check_line(&line)?;
        for separator in table::SEPARATORS {
            let names = table::split(&content, separator);
            let header = Header::new(&names);
            if let Some(columns) = header.columns()? {
                return table::read(text, separator, &columns, number, &options);
            } else if header.time().is_some() && header.count().is_some() {
                bail!("this table counts requests, and a trace has a row for each; give it to --rates");
            }
        }
        if first.is_none() && !content.trim().is_empty() {
            first = Some(quote(content.trim_end_matches(['\r', '\n'])));
        }
    }
    match first {
        None => bail!("the trace is empty"),
        Some(first) => {
            bail!("found no header in a file that starts {first}; {}; {}", columns::EXPECTED, text::FORMATS)
        }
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
