//! Reads the time column, as seconds since its first row.

use anyhow::{Result, bail};
use jiff::Timestamp;
use jiff::civil::{Date, date};
use jiff::tz::TimeZone;

use super::date::{Dates, TimeOfDay};
use super::local::{LocalTimes, on};
use super::number;
use super::start::{Dating, Start};

const DAY: f64 = 86_400.0;
/// A spreadsheet's serial dates of the years 2000 to 2099, and the day from which they count.
const SERIAL_DATES: std::ops::Range<f64> = 36_526.0..73_050.0;
const SERIAL_ORIGIN: Date = date(1899, 12, 30);

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum TimeUnit {
    S,
    Ms,
    Us,
    Ns,
    /// A spreadsheet's serial dates
    Days,
}

impl TimeUnit {
    fn seconds(self, count: f64) -> f64 {
        match self {
            Self::S => count,
            Self::Ms => count / 1e3,
            Self::Us => count / 1e6,
            Self::Ns => count / 1e9,
            Self::Days => count * DAY,
        }
    }

    /// Unix times of this century differ in size by their unit.
    fn of_unix_time(value: f64) -> Option<Self> {
        [(1e17, Self::Ns), (1e14, Self::Us), (1e11, Self::Ms), (1e9, Self::S)]
            .into_iter()
            .find_map(|(least, unit)| (value >= least).then_some(unit))
    }
}

/// What the first row was, and so what every row must be.
enum Origin {
    Number {
        value: f64,
        unit: TimeUnit,
    },
    Date {
        seconds: f64,
        has_offset: bool,
    },
    /// A time of day with no date, which wraps around.
    TimeOfDay {
        /// Since midnight, if an hour was written.
        first: Option<f64>,
        previous: f64,
        elapsed: f64,
    },
}

pub struct Clock {
    stated: Option<TimeUnit>,
    mooncake: bool,
    origin: Option<Origin>,
    /// Whether a comma in a number groups digits, once some row has shown it.
    comma_groups: Option<bool>,
    /// The first number whose comma could have been either, and what it was taken for.
    comma_guess: Option<(String, bool)>,
    whole_minutes: bool,
    is_exact: bool,
    dates: Dates,
    local: LocalTimes,
    random: fastrand::Rng,
}

impl Clock {
    pub fn new(stated: Option<TimeUnit>, zone: Option<TimeZone>, mooncake: bool) -> Self {
        Self {
            stated,
            mooncake,
            origin: None,
            comma_groups: None,
            comma_guess: None,
            whole_minutes: false,
            is_exact: false,
            dates: Dates::default(),
            local: LocalTimes::new(zone),
            random: fastrand::Rng::with_seed(0),
        }
    }

    /// Takes a time with no seconds as it is written.
    pub fn exact(self) -> Self {
        Self { is_exact: true, ..self }
    }

    pub fn read(&mut self, cell: &str) -> Option<f64> {
        let cell = cell.trim_matches(|c: char| c.is_whitespace() || c == '"' || c == '\'');
        let Some((before, _)) = cell.split_once(':') else { return self.read_number(cell) };
        let (date, time) = cell.split_at(before.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        let days = if date.is_empty() { None } else { Some(self.dates.days_since_first(date)?) };
        let TimeOfDay { mut seconds, has_offset, period, whole_minute } = TimeOfDay::parse(time)?;
        if whole_minute && !self.is_exact {
            // Taken as written, a minute of traffic would arrive in one instant.
            self.whole_minutes = true;
            seconds += self.random.f64() * 60.0;
        }
        let first_day = self.certain_first_day();
        let origin = self.origin.get_or_insert(match days {
            Some(_) => Origin::Date { seconds, has_offset },
            None => Origin::TimeOfDay {
                first: (period == DAY).then_some(seconds),
                previous: seconds,
                elapsed: 0.0,
            },
        });
        match (origin, days) {
            (Origin::Date { seconds: start, .. }, Some(days)) if period == DAY => {
                let time = f64::from(days) * DAY + seconds;
                Some(if has_offset { time } else { self.local.steady(time, first_day) } - *start)
            }
            (Origin::TimeOfDay { previous, elapsed, .. }, None) => {
                let forward = seconds - std::mem::replace(previous, seconds);
                *elapsed += forward - (forward / period).round() * period;
                Some(if has_offset { *elapsed } else { self.local.steady(*elapsed, None) })
            }
            _ => None,
        }
    }

    fn read_number(&mut self, cell: &str) -> Option<f64> {
        let mut value = number::decimal(cell)?;
        if number::comma_is_ambiguous(cell) {
            let groups = self.comma_groups.unwrap_or(self.mooncake);
            self.comma_guess.get_or_insert_with(|| (cell.to_owned(), groups));
            if groups {
                value = number::ungroup(cell, ',')?;
            }
        } else if self.comma_groups.is_none() && (cell.contains(',') || value.fract() != 0.0) {
            self.comma_groups = Some(
                value.fract() == 0.0 && cell.matches(',').count() > 1 || {
                    cell.rfind('.') > cell.rfind(',')
                },
            );
        }
        let usual = if self.mooncake { TimeUnit::Ms } else { TimeUnit::S };
        let unit = self.stated.or(TimeUnit::of_unix_time(value)).unwrap_or(usual);
        match *self.origin.get_or_insert(Origin::Number { value, unit }) {
            Origin::Number { value: first, unit: TimeUnit::Days } if SERIAL_DATES.contains(&first) => Some(
                self.local.steady((value - first.floor()) * DAY, self.certain_first_day())
                    - first.fract() * DAY,
            ),
            Origin::Number { value: first, unit } => Some(unit.seconds(value - first)),
            _ => None,
        }
    }

    /// The dates that the first row may have.
    fn first_days(&self) -> impl Iterator<Item = Date> {
        let serial = match self.origin {
            Some(Origin::Number { value, unit: TimeUnit::Days }) if SERIAL_DATES.contains(&value) => {
                on(SERIAL_ORIGIN, value.floor() * DAY).map(Date::from)
            }
            _ => None,
        };
        self.dates.first_days().chain(serial)
    }

    fn certain_first_day(&self) -> Option<Date> {
        let mut days = self.first_days();
        days.next().filter(|first| days.all(|other| other == *first))
    }

    /// The first row's moment.
    pub fn start(&self) -> Start {
        let local = |day: Date, seconds: f64| {
            let dating = if self.local.has_zone() { Dating::Exact } else { Dating::NoZone };
            Some(Start { time: self.local.moment(day, seconds)?, dating })
        };
        let start = match (&self.origin, self.certain_first_day()) {
            (Some(Origin::Date { seconds, has_offset: false }), Some(day)) => local(day, *seconds),
            (Some(Origin::Date { seconds, has_offset: true }), Some(day)) => {
                on(day, *seconds).and_then(|time| TimeZone::UTC.to_timestamp(time).ok()).map(Start::exact)
            }
            (Some(Origin::Date { .. }), None) => {
                Some(Start { dating: Dating::Ambiguous, ..Start::default() })
            }
            (Some(Origin::Number { value, .. }), Some(day)) => local(day, value.fract() * DAY),
            (Some(Origin::Number { value, unit }), None) => Some(unit.seconds(*value))
                .filter(|unix| (1e9..1e10).contains(unix))
                .map(|unix| Start::exact(Timestamp::UNIX_EPOCH).plus(unix)),
            (Some(Origin::TimeOfDay { first, .. }), _) => first
                .and_then(|seconds| local(Start::USUAL_DAY, seconds))
                .map(|start| Start { dating: Dating::NoDate, ..start }),
            (None, _) => None,
        };
        start.unwrap_or_default()
    }

    /// As [`LocalTimes::check`].
    pub fn check_local_times(&self, has_doubled_hour: Option<bool>) -> Result<Option<String>> {
        let mut days: Vec<_> = self.first_days().collect();
        days.dedup();
        self.local.check(&days, has_doubled_hour)
    }

    /// What was assumed of a trace that spans `seconds`, or an error where a guess would be unsafe.
    pub fn assumptions(&self, seconds: f64, requests: u64) -> Result<Vec<String>> {
        if let Some((cell, groups)) = &self.comma_guess
            && self.comma_groups.or(self.mooncake.then_some(true)) != Some(*groups)
        {
            bail!(
                "the comma in the time {cell:?} could group digits or mark decimals; save times without one"
            );
        }
        let mut notes = Vec::new();
        if let (Some(Origin::Number { value, unit }), None) = (&self.origin, self.stated) {
            if SERIAL_DATES.contains(value) && value.fract() != 0.0 && seconds <= 31.0 {
                bail!(
                    "times such as {value} could be seconds or a spreadsheet's serial dates; \
                     pass --time-unit s or --time-unit days"
                );
            }
            if TimeUnit::of_unix_time(*value).is_none() {
                let rate = requests as f64 / seconds;
                if *unit == TimeUnit::Ms
                    && requests >= 20
                    && (rate > 2000.0 || (rate > 50.0 && seconds < 120.0))
                {
                    bail!(
                        "read as milliseconds, as Mooncake writes them, the times put {requests} requests in {seconds:.3} s; \
                         pass --time-unit s or --time-unit ms"
                    );
                }
                let name =
                    if *unit == TimeUnit::Ms { "milliseconds, as Mooncake writes them" } else { "seconds" };
                notes.push(format!("Times were read as {name}; --time-unit says otherwise."));
            }
        }
        if self.whole_minutes {
            notes.push(
                "Times have no seconds, so requests were spread at random over their minute.".to_owned(),
            );
        }
        Ok(notes)
    }
}
