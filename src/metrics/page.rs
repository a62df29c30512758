//! Picks the wanted series out of a page as its bytes stream past.
//!
//! A line that nobody wants costs a search for its end and a few byte comparisons. The page is
//! never held whole, so memory follows the wanted series and not what a server chooses to send.

use std::collections::{BTreeMap, BTreeSet};

use super::Kind;
use super::line::{is_name_byte, sample, split_name};

/// Longer lines are skipped, like any other malformed line.
const MAX_LINE: usize = 64 << 10;
const MAX_SERIES: usize = 20_000;
const MAX_LABEL_BYTES: usize = 2 << 20;
const MAX_NAMES: usize = 2000;
const MAX_NAME: usize = 200;

const SUFFIXES: [&str; 4] = ["_total", "_bucket", "_sum", "_count"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PageError {
    #[error("the wanted metrics have more than {MAX_SERIES} series, or 2 MiB of labels")]
    TooManySeries,
}

/// The names to keep. A name also selects its `_bucket`, `_sum` and `_count` series.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    names: Vec<String>,
    /// The names without a suffix: `# TYPE` may speak of `x` where the series is `x_total`.
    stems: Vec<String>,
    /// A place that all the names reach, and a bit for each byte that one of them has there.
    telltale: (usize, u64),
    everything: bool,
}

impl Wanted {
    pub fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let names: BTreeSet<&str> = names.into_iter().filter(|name| !name.is_empty()).collect();
        let place = names.iter().map(|name| name.len() - 1).min().unwrap_or(0);
        Self {
            telltale: (place, names.iter().fold(0, |bits, name| bits | bit(name.as_bytes()[place]))),
            stems: names.iter().map(|name| stem(name).to_owned()).collect(),
            names: names.into_iter().map(str::to_owned).collect(),
            everything: false,
        }
    }

    pub fn everything() -> Self {
        Self { everything: true, ..Self::default() }
    }

    /// Rules most lines out at a glance; `false` says nothing.
    #[inline]
    fn surely_ignores(&self, line: &[u8]) -> bool {
        let (place, bits) = self.telltale;
        match line {
            [b'a'..=b'z', ..] => line.get(place).is_none_or(|byte| bits & bit(*byte) == 0),
            _ => line.starts_with(b"# HELP"),
        }
    }

    fn wants_series(&self, line: &[u8]) -> bool {
        self.everything || self.names.iter().any(|name| begins_with(line, name, &SUFFIXES[1..]))
    }

    fn wants_type(&self, line: &[u8]) -> bool {
        self.everything || self.stems.iter().any(|stem| begins_with(line, stem, &SUFFIXES))
    }
}

fn bit(byte: u8) -> u64 {
    1 << (byte % 64)
}

fn stem(name: &str) -> &str {
    SUFFIXES
        .iter()
        .filter_map(|suffix| name.strip_suffix(suffix))
        .find(|stem| !stem.is_empty())
        .unwrap_or(name)
}

/// Whether the line's whole name is `name`, alone or with one of the suffixes.
#[inline]
fn begins_with(line: &[u8], name: &str, suffixes: &[&str]) -> bool {
    let name = name.as_bytes();
    // An engine's names share their start, so the last byte tells them apart soonest.
    if line.get(name.len() - 1) != name.last() || !line.starts_with(name) {
        return false;
    }
    let suffix = split_name(&line[name.len()..]).0;
    suffix.is_empty() || suffixes.iter().any(|known| known.as_bytes() == suffix)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    /// The text between the braces.
    pub labels: Box<str>,
    pub value: f64,
}

/// What was kept of a page.
#[derive(Clone, Debug, Default)]
pub struct Page {
    series: BTreeMap<String, Vec<Series>>,
    types: BTreeMap<String, Kind>,
    /// Every metric name on the page, if the scanner was asked to list them.
    pub names: Option<BTreeSet<String>>,
}

impl Page {
    /// Scans a page that is already in memory, listing its names.
    pub fn parse(bytes: &[u8], wanted: &Wanted) -> Result<Self, PageError> {
        let mut scanner = Scanner::new(wanted, true);
        scanner.feed(bytes)?;
        scanner.finish()
    }

    /// The series with exactly this name.
    pub fn series(&self, name: &str) -> &[Series] {
        self.series.get(name).map_or(&[], Vec::as_slice)
    }

    /// Every kept series name.
    pub fn series_names(&self) -> impl Iterator<Item = &str> {
        self.series.keys().map(String::as_str)
    }

    /// The kind of a name as the page declares it, else as Prometheus's naming rules imply.
    pub fn kind(&self, name: &str) -> Kind {
        match (self.types.get(name), self.types.get(stem(name))) {
            (Some(kind), _) => *kind,
            // `x_total` of a counter; `x_sum`, `x_count` and `x_bucket` of a histogram.
            (None, Some(Kind::Counter | Kind::Histogram)) => Kind::Counter,
            _ if self.series(name).is_empty() => Kind::Histogram,
            _ if name.ends_with("_total") => Kind::Counter,
            _ => Kind::Gauge,
        }
    }
}

pub struct Scanner<'a> {
    wanted: &'a Wanted,
    page: Page,
    /// The start of a line whose end has not arrived.
    partial: Vec<u8>,
    series: usize,
    label_bytes: usize,
}

impl<'a> Scanner<'a> {
    /// Listing names parses every line; it is for explaining why a metric was not found.
    pub fn new(wanted: &'a Wanted, list_names: bool) -> Self {
        let page = Page { names: list_names.then(BTreeSet::new), ..Page::default() };
        Self { wanted, page, partial: Vec::new(), series: 0, label_bytes: 0 }
    }

    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), PageError> {
        let (mut start, picky) = (0, !self.wanted.everything && self.page.names.is_none());
        for end in memchr::memchr_iter(b'\n', bytes) {
            let line = &bytes[start..end];
            if !self.partial.is_empty() {
                self.keep(line);
                self.flush()?;
            } else if !(picky && self.wanted.surely_ignores(line)) {
                self.line(line)?;
            }
            start = end + 1;
        }
        self.keep(&bytes[start..]);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Page, PageError> {
        self.flush()?;
        Ok(self.page)
    }

    /// Keeps at most one byte more than a line may have, which is enough to refuse it.
    fn keep(&mut self, bytes: &[u8]) {
        let room = MAX_LINE + 1 - self.partial.len();
        self.partial.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    fn flush(&mut self) -> Result<(), PageError> {
        let line = std::mem::take(&mut self.partial);
        self.line(&line)
    }

    fn line(&mut self, line: &[u8]) -> Result<(), PageError> {
        if line.len() > MAX_LINE {
            return Ok(());
        }
        let line = match line {
            [b' ' | b'\t' | 0xef, ..] => {
                line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii_start()
            }
            _ => line,
        };
        if let [b'#', comment @ ..] = line {
            if let Some(declaration) = comment.trim_ascii_start().strip_prefix(b"TYPE") {
                self.declare(declaration.trim_ascii_start());
            }
            return Ok(());
        }
        let wanted = self.wanted.wants_series(line);
        if wanted || self.page.names.is_some() { self.sample(line, wanted) } else { Ok(()) }
    }

    fn declare(&mut self, declaration: &[u8]) {
        if !self.wanted.wants_type(declaration) || self.page.types.len() >= MAX_SERIES {
            return;
        }
        let (name, kind) = split_name(declaration);
        let kind = match kind.trim_ascii() {
            b"gauge" => Kind::Gauge,
            b"counter" => Kind::Counter,
            b"histogram" | b"summary" => Kind::Histogram,
            _ => return,
        };
        if name.len() <= MAX_NAME {
            self.page.types.insert(String::from_utf8_lossy(name).into_owned(), kind);
        }
    }

    fn sample(&mut self, line: &[u8], wanted: bool) -> Result<(), PageError> {
        let (name, rest) = split_name(line);
        let named = name.first().is_some_and(|&first| is_name_byte(first) && !first.is_ascii_digit());
        let (true, Ok(name), Some((labels, value))) = (named, std::str::from_utf8(name), sample(rest)) else {
            return Ok(());
        };
        if let Some(names) = &mut self.page.names {
            let family = name.strip_suffix("_bucket").unwrap_or(name);
            if names.len() < MAX_NAMES && family.len() <= MAX_NAME && !names.contains(family) {
                names.insert(family.to_owned());
            }
        }
        if !wanted {
            return Ok(());
        }
        self.series += 1;
        self.label_bytes += labels.len();
        let series = Series { labels: labels.into(), value };
        match self.page.series.get_mut(name) {
            Some(family) => family.push(series),
            None => {
                self.label_bytes += name.len();
                self.page.series.insert(name.to_owned(), vec![series]);
            }
        }
        if self.series > MAX_SERIES || self.label_bytes > MAX_LABEL_BYTES {
            Err(PageError::TooManySeries)
        } else {
            Ok(())
        }
    }
}
