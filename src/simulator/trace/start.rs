//! The moment at which a load begins, which is where the clock of a manifest's schedules starts.

use anyhow::{Result, bail};
use jiff::civil::{Date, date};
use jiff::{SignedDuration, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Start {
    pub time: Timestamp,
    pub dating: Dating,
}

/// How much of the moment the file gave.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dating {
    Exact,
    /// A date and a time, which were read as UTC.
    NoZone,
    /// A date such as `05/01/2026`, with no other date to say which number is the month.
    Ambiguous,
    NoDate,
}

impl Default for Start {
    /// Midnight UTC on the usual day.
    fn default() -> Self {
        Self { time: Timestamp::constant(1_704_067_200, 0), dating: Dating::NoDate }
    }
}

impl Start {
    /// The day of a load that has no dates.
    pub const USUAL_DAY: Date = date(2024, 1, 1);

    pub fn exact(time: Timestamp) -> Self {
        Self { time, dating: Dating::Exact }
    }

    pub fn plus(self, seconds: f64) -> Self {
        let span = SignedDuration::try_from_secs_f64(seconds);
        Self { time: span.and_then(|span| self.time.checked_add(span)).unwrap_or(self.time), ..self }
    }

    /// What a report on a manifest with schedules says of the clock.
    pub fn note(self) -> Result<String> {
        let from = format!("The schedules' clock starts at {:.0}", self.time);
        Ok(match self.dating {
            Dating::Exact => format!("{from}."),
            Dating::NoZone => {
                format!("{from}. The file's times were read as UTC; --timezone says otherwise.")
            }
            Dating::NoDate => format!("{from}, as the load has no dates; --start says otherwise."),
            Dating::Ambiguous => bail!(
                "the schedules need the load's date, whose day and month could be in either order; give it as in \
                 --start 2026-01-05T09:00:00Z, or write dates with the year first"
            ),
        })
    }
}
