//! Times that are written with no offset, and the nights on which clocks change.
//!
//! On an autumn night a clock in Paris shows 02:00 to 03:00 twice. Read as written, the requests of two hours would
//! arrive in one. With a time zone, the two are told apart by the order of the rows. Without one, a file that shows
//! such an hour twice is refused.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use jiff::civil::{Date, DateTime};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use crate::simulator::seconds;

const DAY: f64 = 86_400.0;
/// The steps between two rows that a change of the clocks could explain. Rows of a log are less out of order than this.
const JUMP_SECONDS: RangeInclusive<f64> = 600.0..=7200.0;
const MOST_JUMPS: usize = 10_000;
/// With this many rows in one of the two hours and none in the other, the rows have been sorted.
const SORTED_ROWS: u64 = 20;
const EXPORT_IN_UTC: &str = "export the file in UTC, or with offsets";

/// All times here are as the clock showed them, in seconds since the midnight before the first row.
#[derive(Default)]
pub struct LocalTimes {
    zone: Option<TimeZone>,
    first: Option<f64>,
    /// The last row's time, and the seconds from the first row to it.
    previous: (f64, f64),
    span: (f64, f64),
    /// Steps forwards, less steps backwards. Some logs have the newest row first.
    direction: i64,
    jumps: Vec<(f64, f64)>,
    /// The rows in the first and in the second of two hours that look alike.
    rows_in_repeat: [u64; 2],
    /// Whether a row was read before its date was certain, and so without the zone.
    was_unsure: bool,
}

/// The times that a change of the clocks repeats or skips.
struct ClockChange {
    times: RangeInclusive<f64>,
    repeats: bool,
    date: Date,
}

impl LocalTimes {
    pub fn new(zone: Option<TimeZone>) -> Self {
        Self { zone, ..Self::default() }
    }

    pub fn has_zone(&self) -> bool {
        self.zone.is_some()
    }

    /// A row's time on a clock that has not been changed since the first row. `first_day` is the first row's date, if
    /// that is certain.
    pub fn steady(&mut self, time: f64, first_day: Option<Date>) -> f64 {
        if self.first.is_none() {
            (self.span, self.previous) = ((time, time), (time, 0.0));
        }
        let (first, step) = (*self.first.get_or_insert(time), time - self.previous.0);
        if JUMP_SECONDS.contains(&step.abs()) && self.jumps.len() < MOST_JUMPS {
            self.jumps.push((self.previous.0, time));
        }
        self.direction += i64::from(step > 0.0) - i64::from(step < 0.0);
        self.span = (self.span.0.min(time), self.span.1.max(time));
        self.was_unsure |= first_day.is_none();

        let mut elapsed = time - first;
        if let Some(([origin, _], offsets)) =
            self.offsets(first_day, first).zip(self.offsets(first_day, time))
        {
            let both = offsets.map(|offset| elapsed - f64::from(offset.seconds() - origin.seconds()));
            // Of two hours that look alike, a row is in the one that is nearer to the row before it.
            let distance = |elapsed: f64| {
                let step = elapsed - self.previous.1;
                step.abs() * if self.is_against_the_order(step) { 4.0 } else { 1.0 }
            };
            let which = usize::from(distance(both[1]) < distance(both[0]));
            self.rows_in_repeat[which] += u64::from(offsets[0] != offsets[1]);
            elapsed = both[which];
        }
        self.previous = (time, elapsed);
        first + elapsed
    }

    /// The moment of a time, in the zone or else in UTC.
    pub fn moment(&self, first_day: Date, time: f64) -> Option<Timestamp> {
        self.zone.as_ref().unwrap_or(&TimeZone::UTC).to_timestamp(on(first_day, time)?).ok()
    }

    /// The zone's offset at a time: the earlier and the later one, which differ only in an hour that repeats.
    fn offsets(&self, first_day: Option<Date>, time: f64) -> Option<[Offset; 2]> {
        Some(match self.zone.as_ref()?.to_ambiguous_timestamp(on(first_day?, time)?).offset() {
            AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Gap { before: offset, .. } => {
                [offset; 2]
            }
            AmbiguousOffset::Fold { before, after } => [before, after],
        })
    }

    fn is_against_the_order(&self, step: f64) -> bool {
        if self.direction < 0 { step > 0.0 } else { step < 0.0 }
    }

    /// Refuses a file in which two hours would be replayed as one, and says where that cannot be ruled out.
    /// `first_days` are the dates that the first row may have. `has_doubled_hour` is a curve's own finding, and
    /// nothing for a trace.
    pub fn check(&self, first_days: &[Date], has_doubled_hour: Option<bool>) -> Result<Option<String>> {
        let reversals: Vec<_> =
            self.jumps.iter().filter(|(from, to)| self.is_against_the_order(to - from)).collect();
        let mut note = None;
        for ClockChange { times, repeats, date } in first_days.iter().flat_map(|day| self.clock_changes(*day))
        {
            let is_doubled = repeats && has_doubled_hour == Some(true);
            if self.has_zone() {
                ensure!(
                    !(self.was_unsure && first_days.contains(&date)),
                    "the clocks change on {date}, the file's first day, whose day and month could be in either order; \
                     write dates with the year first"
                );
                let is_inside = self.span.0 < *times.start() && self.span.1 > *times.end();
                let [earlier, later] = self.rows_in_repeat;
                let is_sorted = is_inside && earlier.min(later) == 0 && earlier.max(later) >= SORTED_ROWS;
                ensure!(
                    !(is_doubled || repeats && is_sorted),
                    "an hour of {date} comes twice in that time zone, and the order of the rows does not tell the two \
                     apart; {EXPORT_IN_UTC}"
                );
                continue;
            }
            let steps_back = reversals.iter().any(|(from, to)| times.contains(from) && times.contains(to));
            ensure!(
                !(is_doubled || repeats && steps_back),
                "an hour of {date} comes twice, as it does in local time when the clocks go back; name the file's time \
                 zone, as in --timezone Europe/Paris, or {EXPORT_IN_UTC}"
            );
            let skips = |(a, b): &(f64, f64)| a.min(*b) < *times.start() && a.max(*b) >= *times.end();
            if if repeats { has_doubled_hour.is_none() } else { self.jumps.iter().any(skips) } {
                note = Some(format!(
                    "The times have no offset, and were read as UTC. Some time zones change their clocks on {date}; if \
                     the times are local, an hour is misread without --timezone."
                ));
            }
        }
        Ok(note.or(match reversals[..] {
            [(from, to)] if !self.has_zone() && (3000.0..=3600.0).contains(&(to - from).abs()) => Some(format!(
                "The times step back by {} once, and the two parts were replayed side by side. If the clocks went back \
                 there, {EXPORT_IN_UTC}.",
                seconds((to - from).abs().round())
            )),
            _ => None,
        }))
    }

    /// Those within the file's times: of its zone, or of every zone if it has none.
    fn clock_changes(&self, first_day: Date) -> Vec<ClockChange> {
        let in_utc = |time| TimeZone::UTC.to_timestamp(on(first_day, time)?).ok();
        let (Some(_), Some(midnight), Some(from), Some(to)) =
            (self.first, in_utc(0.0), in_utc(self.span.0 - DAY), in_utc(self.span.1 + DAY))
        else {
            return Vec::new();
        };
        let every_zone =
            || jiff::tz::db().available().flat_map(|name| TimeZone::get(name.as_str())).collect();
        let mut changes = Vec::new();
        for zone in self.zone.clone().map_or_else(every_zone, |zone| vec![zone]) {
            let mut before = zone.to_offset(from);
            for transition in zone.following(from).take_while(|transition| transition.timestamp() <= to) {
                let (moment, after) = (transition.timestamp(), transition.offset());
                let [start, end] = [before.min(after), before.max(after)].map(|offset| {
                    moment.duration_since(midnight).as_secs_f64() + f64::from(offset.seconds())
                });
                if start < end && start <= self.span.1 && end > self.span.0 {
                    let date = before.min(after).to_datetime(moment).date();
                    changes.push(ClockChange { times: start..=end, repeats: after < before, date });
                }
                before = after;
            }
        }
        changes
    }
}

/// The time that is `seconds` after the midnight at which `day` begins.
pub fn on(day: Date, seconds: f64) -> Option<DateTime> {
    DateTime::from(day).checked_add(SignedDuration::try_from_secs_f64(seconds).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use jiff::{ToSpan, Zoned};

    use super::*;
    use crate::simulator::trace::{Options, Rates, read};

    const AUTUMNS: [&str; 3] = [
        "2025-10-26T00:30[Europe/Paris]",
        "2026-10-31T23:30[America/New_York]",
        "2026-04-05T00:30[Australia/Sydney]",
    ];
    const SPRING: &str = "2026-03-29T00:30[Europe/Paris]";
    const ISO: &str = "%Y-%m-%d %H:%M:%S";

    /// Five hours of rows, `minutes` apart, as that zone's clocks show them.
    fn times(start: &str, minutes: i64, format: &str) -> (Vec<String>, Options) {
        let start: Zoned = start.parse().unwrap();
        let time = |row: i64| (&start + (row * minutes).minutes()).strftime(format).to_string();
        (
            (0..=300 / minutes).map(time).collect(),
            Options { zone: Some(start.time_zone().clone()), ..Options::default() },
        )
    }

    /// The minute of each request, and the notes.
    fn trace(times: &[String], options: &Options) -> Result<(Vec<f64>, String)> {
        let rows: String = times.iter().map(|time| format!("{time},1,1\n")).collect();
        let trace = read(format!("time,prompt,output\n{rows}").as_bytes(), options.clone())?;
        Ok((trace.traffic.to_vec().iter().map(|request| request.at / 60.0).collect(), trace.notes.join(" ")))
    }

    /// The minute of each piece of a flat curve, and the notes.
    fn curve(times: &[String], options: &Options) -> Result<(Vec<f64>, String)> {
        let rows: String = times.iter().map(|time| format!("{time},10\n")).collect();
        let read = Rates::read(format!("Time,rate\n{rows}").as_bytes(), options)?.into_curve(1.0)?;
        let notes = read.notes.join(" ");
        assert!(
            notes.contains("added up") || read.curve.0.iter().all(|piece| piece.rate == 10.0),
            "{times:?}"
        );
        Ok((read.curve.0.iter().map(|piece| piece.start / 60.0).collect(), notes))
    }

    fn every(minutes: i64) -> Vec<f64> {
        (0..=300 / minutes).map(|row| (row * minutes) as f64).collect()
    }

    #[test]
    fn with_its_time_zone_a_night_on_which_the_clocks_change_has_the_right_load_in_either_order() {
        for start in AUTUMNS.into_iter().chain([SPRING]) {
            for minutes in [1, 5, 30] {
                let (mut times, options) = times(start, minutes, ISO);
                for _ in 0..2 {
                    assert_eq!(trace(&times, &options).unwrap(), (every(minutes), String::new()), "{start}");
                    assert_eq!(curve(&times, &options).unwrap().0, every(minutes), "{start}");
                    times.reverse();
                }
            }
        }
    }

    #[test]
    fn without_it_an_hour_that_comes_twice_is_refused_with_the_fix() {
        for start in AUTUMNS {
            for format in [ISO, "%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%Y-%m-%d %H:%M:%S %Z"] {
                let (mut times, _) = times(start, 5, format);
                for reader in [trace, curve, trace, curve] {
                    let error = reader(&times, &Options::default()).unwrap_err().to_string();
                    assert!(error.contains("comes twice") && error.contains("--timezone"), "{error}");
                    times.reverse();
                }
            }
        }
    }

    #[test]
    fn rows_whose_order_hides_the_two_hours_get_a_message() {
        let (mut sorted, zoned) = times(AUTUMNS[0], 1, ISO);
        sorted.sort();
        let (hourly, _) = times(AUTUMNS[0], 60, ISO);
        for error in [
            trace(&sorted, &zoned),
            curve(&sorted, &zoned),
            curve(&sorted, &Options::default()),
            curve(&hourly, &Options::default()),
        ] {
            assert!(error.unwrap_err().to_string().contains(EXPORT_IN_UTC));
        }
        let note = |times: &[String]| trace(times, &Options::default()).unwrap().1;
        assert!(note(&sorted).contains("2025-10-26; if the times are local"));
        assert!(note(&times(SPRING, 1, ISO).0).contains("2026-03-29; if the times are local"));
        assert!(note(&times(AUTUMNS[0], 1, "%H:%M:%S").0).contains("step back by 59m"));
        let (unsure, zoned) = times(AUTUMNS[2], 5, "%d/%m/%Y %H:%M:%S");
        assert!(trace(&unsure, &zoned).unwrap_err().to_string().contains("year first"));
    }

    #[test]
    fn offsets_need_no_zone_and_two_logs_of_an_ordinary_day_still_add_up() {
        let (with_offsets, _) = times(AUTUMNS[0], 5, "%Y-%m-%dT%H:%M:%S%:z");
        assert_eq!(trace(&with_offsets, &Options::default()).unwrap(), (every(5), String::new()));
        let (ordinary, _) = times("2026-01-14T00:30[UTC]", 1, ISO);
        let joined = [&ordinary[60..150], &ordinary[90..]].concat();
        assert_eq!(trace(&joined, &Options::default()).unwrap().0.len(), joined.len());
        assert!(curve(&joined, &Options::default()).unwrap().1.contains("60 times have more rows"));
    }
}
