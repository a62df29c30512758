//! Reads a curve of requests a second: Grafana's CSV, or the JSON of a Prometheus range query.

use std::collections::BTreeMap;
use std::io::{BufRead, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use serde::Deserialize;

use super::columns::Header;
use super::time::Clock;
use super::{HEADER_LINES, Options, Start, number, quote, table, text};
use crate::simulator::curve::{Curve, Piece};
use crate::simulator::{MAX_SECONDS, seconds};
use crate::text::{clip, count};

const EXPECTED: &str =
    "a curve needs a Time column and a column of requests a second, as Grafana exports them";
const MAX_POINTS: usize = 5_000_000;
const MAX_JSON_BYTES: u64 = 256 << 20;

/// What Grafana writes after a formatted value, and how many of it make one a second.
const UNITS: [(&str, f64); 16] = [
    ("rd/s", 1.0),
    ("rd/m", 60.0),
    ("evt/s", 1.0),
    ("evts/m", 60.0),
    ("req/s", 1.0),
    ("reqps", 1.0),
    ("rps", 1.0),
    ("ops/s", 1.0),
    ("c/s", 1.0),
    ("/s", 1.0),
    ("req/m", 60.0),
    ("req/min", 60.0),
    ("rpm", 60.0),
    ("ops/m", 60.0),
    ("c/m", 60.0),
    ("", 1.0),
];
const PREFIXES: [(&str, f64); 6] = [("K", 1e3), ("k", 1e3), ("Mil", 1e6), ("M", 1e6), ("m", 1e-3), ("", 1.0)];

/// The sum of the series at each time, in milliseconds from any origin; nothing where all had a gap.
#[derive(Default)]
pub struct Rates {
    points: BTreeMap<i64, Option<f64>>,
    series: usize,
    /// The values are the requests of each row, and not a second.
    are_counts: bool,
    /// The moment of that origin.
    start: Start,
    notes: Vec<String>,
}

pub struct ReadCurve {
    /// From its first value on.
    pub curve: Curve,
    pub start: Start,
    /// What was assumed of it.
    pub notes: Vec<String>,
}

#[derive(Deserialize)]
struct Reply {
    #[serde(default)]
    error: String,
    #[serde(default)]
    data: Matrix,
}

#[derive(Default, Deserialize)]
struct Matrix {
    result: Vec<Series>,
}

#[derive(Deserialize)]
struct Series {
    values: Vec<(f64, String)>,
}

impl Rates {
    pub fn read(input: impl Read, options: &Options) -> Result<Self> {
        let (mut text, mut line, mut rates) = (text::open(input)?, Vec::new(), Self::default());
        if text.fill_buf()?.trim_ascii_start().starts_with(b"{") {
            return rates.add_reply(text.take(MAX_JSON_BYTES)).map(|()| rates);
        }
        for number in 1..=HEADER_LINES {
            text::read_line(&mut text, &mut line)?;
            for separator in table::SEPARATORS {
                let names = table::split(&String::from_utf8_lossy(&line), separator);
                if let Some((time, stated)) = Header::new(&names).time().filter(|_| names.len() > 1) {
                    let clock = Clock::new(options.time_unit.or(stated), options.zone.clone(), false).exact();
                    rates.add_table(text, separator, number, &names, (time, clock))?;
                    return Ok(rates);
                }
            }
        }
        bail!("found no header; {EXPECTED}; {}", text::FORMATS)
    }

    pub fn add_reply(&mut self, json: impl Read) -> Result<()> {
        let reply: Reply = serde_json::from_reader(json)
            .map_err(|error| anyhow!("it is not the result of a range query ({error}); use query_range"))?;
        ensure!(reply.error.is_empty(), "the query failed: {}", clip(&reply.error, 300));
        self.start = Start::exact(Timestamp::UNIX_EPOCH);
        self.series = self.series.max(reply.data.result.len());
        for (at, value) in reply.data.result.iter().flat_map(|series| &series.values) {
            self.add(*at, rate(value)?)?;
        }
        Ok(())
    }

    fn add_table(
        &mut self,
        text: impl Read,
        separator: u8,
        header: usize,
        names: &[String],
        (time, mut clock): (usize, Clock),
    ) -> Result<()> {
        let columns = Header::new(names);
        let counted = columns.count();
        ensure!(
            counted.is_some() || !matches!(columns.columns(), Ok(Some(_))),
            "this is a log with a row for each request; give it to --trace"
        );
        let places: Vec<_> = counted.map_or_else(
            || (0..names.len()).filter(|place| *place != time && !names[*place].trim().is_empty()).collect(),
            |place| vec![place],
        );
        (self.series, self.are_counts) = (places.len(), counted.is_some());
        let mut rows = BTreeMap::<i64, u32>::new();
        table::rows(text, separator, (header, names.len()), |record| {
            let when = table::cell(record, time);
            if when.is_empty() || table::is_total(&when) || when == names[time].trim() {
                return Ok(());
            }
            let at = clock.read(&when).with_context(|| {
                format!("the time is {}; write a date such as 2024-05-10 18:15:00", quote(&when))
            })?;
            *rows.entry(millis(at)).or_default() += 1;
            places.iter().try_for_each(|place| {
                let cell = table::cell(record, *place);
                // A unit says what the name does not.
                self.are_counts &= !UNITS.iter().any(|(unit, _)| !unit.is_empty() && cell.ends_with(unit));
                self.add(at, rate(&cell).with_context(|| format!("column {}", quote(&names[*place])))?)
            })
        })?;
        let span = self
            .points
            .first_key_value()
            .zip(self.points.last_key_value())
            .map_or(0, |(first, last)| last.0.saturating_sub(*first.0));
        clock.assumptions(span as f64 / 1e3, 0)?;

        // Series that follow one another give every time the same number of rows. An hour that repeats does not.
        let fewest = rows.values().copied().min().unwrap_or(0);
        let repeated: Vec<_> = rows.iter().filter(|(_, rows)| **rows > fewest).map(|(at, _)| *at).collect();
        let reach = repeated.first().zip(repeated.last()).map(|(first, last)| last.saturating_sub(*first));
        self.notes.extend(clock.check_local_times(Some(reach.is_some_and(|reach| reach < millis(3600.0))))?);
        if !repeated.is_empty() {
            let times = if repeated.len() == 1 {
                "1 time has".into()
            } else {
                format!("{} times have", repeated.len())
            };
            self.notes
                .push(format!("{times} more rows than the others, and the rows of each were added up."));
        }
        self.start = clock.start();
        Ok(())
    }

    fn add(&mut self, at: f64, rate: Option<f64>) -> Result<()> {
        let sum = self.points.entry(millis(at)).or_default();
        *sum = rate.map(|rate| rate + sum.unwrap_or(0.0)).or(*sum);
        ensure!(
            self.points.len() <= MAX_POINTS,
            "the curve has more than 5 million points; export it with a longer step"
        );
        Ok(())
    }

    pub fn into_curve(self, burstiness: f64) -> Result<ReadCurve> {
        let known: Vec<_> =
            self.points.iter().filter_map(|(at, rate)| Some((*at as f64 / 1e3, (*rate)?))).collect();
        ensure!(
            known.len() >= 2,
            "it has {} with a value, and a curve needs two or more; check the query and its range",
            count(known.len() as u64, "point")
        );
        let mut steps: Vec<_> = known.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
        steps.sort_by(f64::total_cmp);
        let (origin, step, end) = (known[0].0, steps[(steps.len() - 1) / 2], known[known.len() - 1].0);
        ensure!(
            end - origin <= MAX_SECONDS,
            "the curve spans more than 31 days; export less, or check --time-unit"
        );
        let only_rises =
            known.len() >= 20 && known.is_sorted_by(|a, b| a.1 < b.1) && known[known.len() - 1].1 > 1e4;
        ensure!(!only_rises, "the values only ever rise, as a counter's do; export rate(...) of it");

        let ends = known.iter().skip(1).map(|(at, _)| *at).chain([end + step]);
        let piece = |(&(at, value), end): (&(f64, f64), f64)| {
            let rate = if self.are_counts { value / step } else { value };
            Piece { start: at - origin, end: end - origin, rate, burstiness }
        };
        let unit = if self.are_counts { "the requests of each step" } else { "requests a second" };
        let sum =
            if self.series > 1 { format!(", the sum of {} series", self.series) } else { String::new() };
        let mut notes = vec![format!("The curve was read as {unit}, at steps of {}{sum}.", seconds(step))];
        let missing: f64 = steps.iter().filter(|gap| **gap > 1.5 * step).map(|gap| gap - step).sum();
        notes.extend(
            (missing > 0.0)
                .then(|| format!("It has no value for {}; there the rate before stands.", seconds(missing))),
        );
        let curve = Curve(known.iter().zip(ends).map(piece).collect());
        Ok(ReadCurve { curve, start: self.start.plus(origin), notes: [notes, self.notes].concat() })
    }
}

fn millis(seconds: f64) -> i64 {
    (seconds * 1e3).round() as i64
}

/// `2.5`, `2,5`, `1.2K req/s` or `90 rpm`; nothing for a gap.
fn rate(cell: &str) -> Result<Option<f64>> {
    if ["", "-", "null", "nan", "undefined", "no data"].iter().any(|gap| cell.eq_ignore_ascii_case(gap)) {
        return Ok(None);
    }
    ensure!(
        !number::comma_is_ambiguous(cell),
        "{} may be a thousand times more or less; export with Formatted data off",
        quote(cell)
    );
    let read = |(unit, per): &(&str, f64)| {
        let rest = cell.strip_suffix(unit)?.trim_end();
        PREFIXES.iter().find_map(|(prefix, factor)| {
            Some(number::decimal(rest.strip_suffix(prefix)?.trim_end())? * factor / per)
        })
    };
    let rate = UNITS.iter().find_map(read).filter(|rate| *rate >= 0.0);
    rate.map(Some).with_context(|| {
        format!(
            "{} is not a rate of requests; export numbers that are not below zero, or remove the column",
            quote(cell)
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn curve(text: &str) -> Result<(Vec<[f64; 3]>, String)> {
        let ReadCurve { curve, notes, .. } =
            Rates::read(text.as_bytes(), &Options::default())?.into_curve(1.0)?;
        Ok((curve.0.iter().map(|piece| [piece.start, piece.end, piece.rate]).collect(), notes.join(" ")))
    }

    #[test]
    fn every_export_of_one_graph_gives_the_same_curve() {
        for text in [
            "\"Time\",\"sum(rate(x[5m]))\"\n2026-01-05 10:00:00,2.5\n2026-01-05 10:01:00,1200\n",
            "\u{feff}sep=,\r\n\"Time\",\"a\",\"b\"\r\n2026-01-05 10:00:00,2 req/s,500 mreq/s\r\n2026-01-05 10:01:00,1.20K req/s,\r\n",
            "Time;Value\n05.01.2026 10:01;1200\n05.01.2026 10:00;2,5\n",
            "Time,a\n1767607200000,150 rpm\n1767607260000,72 K req/m\n",
            "Time,Requests\n0,150 rpm\n60,1.2K reqps\n",
            "minute,time,requests,prompt_tokens,output_tokens\n0,0,150,9,9\n1,60,72000,9,9\n",
            r#"{"status": "success", "data": {"resultType": "matrix", "result": [
                {"metric": {}, "values": [[1767607200, "2"], [1767607260, "1200"]]},
                {"metric": {}, "values": [[1767607200, "0.5"], [1767607260, "NaN"]]}]}}"#,
        ] {
            assert_eq!(curve(text).unwrap().0, [[0.0, 60.0, 2.5], [60.0, 120.0, 1200.0]], "{text}");
        }
    }

    #[test]
    fn a_gap_is_not_zero() {
        let (pieces, notes) = curve("Time,a\n0,5\n60,\n120,7\n180,8\n").unwrap();
        assert_eq!(pieces[0], [0.0, 120.0, 5.0]);
        assert!(notes.contains("no value for 1m"), "{notes}");
    }

    #[test]
    fn what_is_no_curve_is_named() {
        let counter: String =
            (0..30).map(|minute| format!("{},{}\n", minute * 60, 50_000 + minute)).collect();
        for (text, expected) in [
            ("", "found no header"),
            ("Time,a\n0,5\n", "needs two or more"),
            ("Time,a\n0,5\n60,3 ms\n", "line 3: column \"a\": \"3 ms\" is not a rate"),
            ("Time,a\n46027.5,5\n46028.5,5\n", "--time-unit days"),
            ("Time,a\n0,5\n60,\"1,250\"\n", "Formatted data off"),
            ("Time,a\n0,5\n60,-1\n", "line 3"),
            ("time,prompt_tokens,output_tokens\n0,5,5\n", "give it to --trace"),
            (&format!("Time,a\n{counter}"), "as a counter's do"),
            (r#"{"status": "error", "error": "parse error"}"#, "the query failed: parse error"),
            (r#"{"data": {"result": [{"value": [0, "1"]}]}}"#, "use query_range"),
        ] {
            let error = format!("{:#}", curve(text).unwrap_err());
            assert!(error.contains(expected), "{error}");
        }
    }
}
