//! Rows of a CSV, as spreadsheets and loggers save them.

use std::borrow::Cow;
use std::io::Read;

use anyhow::{Context, Result, ensure};
use csv::ByteRecord;

use super::columns::{Columns, Header};
use super::rows::Rows;
use super::text::MAX_LINE_BYTES;
use super::{Options, Trace};

pub const SEPARATORS: [u8; 4] = *b",;\t|";

fn reader<R: Read>(input: R, separator: u8) -> csv::Reader<R> {
    // With this terminator, rows that end in CRLF get the right line numbers. `cell` trims the CR.
    let newline = csv::Terminator::Any(b'\n');
    csv::ReaderBuilder::new()
        .delimiter(separator)
        .terminator(newline)
        .has_headers(false)
        .flexible(true)
        .from_reader(input)
}

pub fn split(line: &str, separator: u8) -> Vec<String> {
    let line = line.trim_matches(['\r', '\n', '\u{feff}']);
    let record = reader(line.as_bytes(), separator).into_records().next().and_then(Result::ok);
    record.iter().flatten().map(str::to_owned).collect()
}

pub fn cell(record: &ByteRecord, index: usize) -> Cow<'_, str> {
    String::from_utf8_lossy(record.get(index).unwrap_or_default().trim_ascii())
}

/// Calls `each` for the rows that follow a header of `width` cells on line `header`, but for comments.
pub fn rows(
    text: impl Read,
    separator: u8,
    (header, width): (usize, usize),
    mut each: impl FnMut(&ByteRecord) -> Result<()>,
) -> Result<()> {
    // Lines are counted by their ends, so the last must have one.
    let mut reader = reader(text.chain(&b"\n"[..]).take(MAX_LINE_BYTES), separator);
    let mut record = ByteRecord::new();
    while reader.read_byte_record(&mut record)? {
        let is_cut = reader.get_ref().limit() == 0;
        reader.get_mut().set_limit(MAX_LINE_BYTES);
        let mut inner_lines = record.as_slice().split(|byte| *byte == b'\n').skip(1);
        let (breaks, reached) = (inner_lines.clone().count() as u64, reader.position().line());
        let line = || {
            // A quote that is never closed also takes the row's own end.
            let own_end = u64::from(!is_cut && !record.as_slice().ends_with(b"\n"));
            format!("line {}", header as u64 + reached - breaks - own_end)
        };
        // A cell may hold lines of prose. One that holds rows has swallowed them.
        let is_row = |line: &[u8]| {
            let cells = || line.split(|byte| *byte == separator);
            cells().count() == width
                && cells().any(|cell| !cell.is_empty() && cell.trim_ascii().iter().all(u8::is_ascii_digit))
        };
        ensure!(
            !(inner_lines.any(is_row) || (is_cut && breaks > 0)),
            "{}: a quote opens here and is not closed; remove it, or write it twice",
            line()
        );
        ensure!(!is_cut, "{}: the line is longer than 1 MiB; write one request a line", line());

        // `#REF!` and its like are errors in a cell, not comments.
        let first = cell(&record, 0);
        if first.starts_with("# ") || (first.starts_with('#') && record.len() == 1) {
            continue;
        }
        let used = record.iter().rposition(|cell| !cell.trim_ascii().is_empty()).map_or(0, |last| last + 1);
        ensure!(
            used <= width,
            "{}: {used} cells under a header of {width}; put quotes around a value that holds the separator",
            line()
        );
        each(&record).with_context(line)?;
    }
    Ok(())
}

pub fn is_total(time: &str) -> bool {
    ["total", "sum"].iter().any(|word| time.eq_ignore_ascii_case(word))
}

pub fn read(
    text: impl Read,
    separator: u8,
    columns: &Columns,
    header: usize,
    options: &Options,
) -> Result<Trace> {
    let mut requests = Rows::new(columns, options)?;
    rows(text, separator, (header, columns.width), |record| {
        let mut cells =
            columns.places().map(|place| place.map(|place| cell(record, place)).unwrap_or_default());
        if let Some(date) = columns.date {
            cells[0] = format!("{} {}", cell(record, date), cells[0]).trim().to_owned().into();
        }
        if is_total(&cells[0]) || cells[..3].iter().all(|cell| cell.is_empty()) {
            return Ok(());
        }
        // Files joined with `cat` repeat their header.
        requests.push(&cells).or_else(|error| {
            if matches!(Header::new(&cells).columns(), Ok(Some(_))) { Ok(()) } else { Err(error) }
        })
    })?;
    requests.finish()
}
