//! Dates and times of day, which `jiff` parses, and the choice between day and month for a whole file.

use jiff::civil::Date;
use jiff::fmt::strtime::{BrokenDownTime, Meridiem};

/// The orders in which a date of three numbers may be written.
const ORDERS: [&str; 3] = ["%m %d %Y", "%d %m %Y", "%Y %m %d"];
/// With a named month, a date has only one meaning.
const NAMED_MONTHS: [&str; 3] = ["%d %b %Y", "%b %d %Y", "%Y %b %d"];

/// The dates of one file. The load depends only on the days between them, so `01/02/2024` needs no decision
/// until another date follows. If that is `02/02/2024`, the two are 1 day apart with the day first and 31
/// with the month first. The order that puts them closest then holds for the rest of the file.
#[derive(Default)]
pub struct Dates {
    /// The first row's date in each of the `ORDERS` that is still possible.
    first: Option<[Option<Date>; 3]>,
    /// The last date and its result, because most rows repeat it.
    last: (String, i32),
}

impl Dates {
    pub fn days_since_first(&mut self, text: &str) -> Option<i32> {
        if self.last.0 != text {
            let dates = parse(text);
            let first = self.first.get_or_insert(dates);
            let apart = [0, 1, 2].map(|order| Some((dates[order]? - first[order]?).get_days()));
            let closest = apart.into_iter().flatten().min_by_key(|days| days.abs())?;
            *first = [0, 1, 2].map(|order| first[order].filter(|_| apart[order] == Some(closest)));
            self.last = (text.to_owned(), closest);
        }
        Some(self.last.1)
    }

    /// The dates that the first row may have, in any of the orders that are still possible.
    pub fn first_days(&self) -> impl Iterator<Item = Date> {
        self.first.into_iter().flatten().flatten()
    }
}

/// The date in each of the `ORDERS`.
fn parse(text: &str) -> [Option<Date>; 3] {
    // `Sunday, December 31st, 2023` becomes `Dec 31 2023`, and `2023-12-31T` becomes `2023 12 31`.
    let words = text.split(|c: char| !c.is_alphanumeric()).filter_map(|word| {
        let number = Some(word.trim_end_matches(char::is_alphabetic)).filter(|digits| !digits.is_empty());
        number.or(word.get(..3).filter(|name| BrokenDownTime::parse("%a", name).is_err()))
    });
    let words = words.collect::<Vec<_>>().join(" ");
    let read = |format| Date::strptime(format, &words).ok();
    let certain =
        NAMED_MONTHS.into_iter().find_map(read).or(read(ORDERS[2]).filter(|date| date.year() >= 100));
    let in_full = |date: Date| {
        if date.year() < 100 { date.with().year(date.year() + 2000).build().ok() } else { Some(date) }
    };
    ORDERS.map(|order| in_full(certain.or(read(order))?))
}

pub struct TimeOfDay {
    /// Since midnight, which is midnight UTC if it has an offset.
    pub seconds: f64,
    pub has_offset: bool,
    /// The seconds after which the time wraps around: a day, or an hour if no hour is written.
    pub period: f64,
    /// Whether it was written without seconds.
    pub whole_minute: bool,
}

impl TimeOfDay {
    pub fn parse(text: &str) -> Option<Self> {
        // Chrome and macOS put a narrow space before AM and PM.
        let text = text.replace(',', ".").replace(['\u{a0}', '\u{202f}'], " ");
        // Excel shows a time with fractions of a second as `15:46.7`, and saves what it shows.
        let (time, mut rest) = take(&["%H:%M:%S%.f", "%M:%S.%f", "%H:%M"], &text)?;
        let mut hour = time.hour();
        if let Some((half, zone)) = take(&[" %p"], rest) {
            let is_afternoon = half.meridiem() == Some(Meridiem::PM);
            (hour, rest) = (Some(hour? % 12 + 12 * i8::from(is_afternoon)), zone);
        }
        // Any name but UTC's counts as no offset, since names such as CST have several meanings.
        let offset = match rest.trim_matches(|c: char| c.is_alphabetic() || c.is_whitespace()) {
            "" => ["Z", "UTC", "GMT"].iter().any(|utc| rest.trim().eq_ignore_ascii_case(utc)).then_some(0),
            zone => {
                let mut formats = ["%z", "%:::z"].into_iter();
                Some(formats.find_map(|format| BrokenDownTime::parse(format, zone).ok()?.offset())?.seconds())
            }
        };
        let minutes = f64::from(hour.unwrap_or(0)) * 60.0 + f64::from(time.minute()?);
        let nanoseconds =
            f64::from(time.second().unwrap_or(0)) * 1e9 + f64::from(time.subsec_nanosecond().unwrap_or(0));
        Some(Self {
            seconds: minutes * 60.0 + nanoseconds / 1e9 - f64::from(offset.unwrap_or(0)),
            has_offset: offset.is_some(),
            period: if hour.is_some() { 86_400.0 } else { 3600.0 },
            whole_minute: time.second().is_none(),
        })
    }
}

/// Parses the start of `text` with the first of the `formats` that fits, and gives the rest.
fn take<'a>(formats: &[&str], text: &'a str) -> Option<(BrokenDownTime, &'a str)> {
    let (time, length) = formats.iter().find_map(|format| BrokenDownTime::parse_prefix(format, text).ok())?;
    Some((time, &text[length..]))
}
