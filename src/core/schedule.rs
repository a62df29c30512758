//! Daily windows with their own bounds.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use jiff::civil::{Date, Time, Weekday};
use jiff::{Timestamp, ToSpan, tz::TimeZone};

#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    pub name: Arc<str>,
    pub min: u32,
    pub max: u32,
    pub zone: TimeZone,
    /// Empty for every day.
    pub days: Vec<Weekday>,
    /// The days on which the window may open.
    pub dates: RangeInclusive<Date>,
    pub start: Time,
    pub end: Time,
}

impl Schedule {
    pub fn is_open(&self, now: Timestamp) -> bool {
        let today = self.zone.to_datetime(now).date();
        [Ok(today), today.yesterday()]
            .into_iter()
            .flatten()
            .any(|day| self.window(day).is_some_and(|window| window.contains(&now)))
    }

    /// The moments after `now` at which the window opens or closes: those of its next week, and of its last.
    /// The weeks between repeat them.
    pub(super) fn changes_after(&self, now: Timestamp) -> impl Iterator<Item = Timestamp> {
        let yesterday = self.zone.to_datetime(now).date().saturating_sub(1.day());
        let next = yesterday.max(*self.dates.start()).series(1.day()).take(9);
        let last = Some(*self.dates.end()).filter(|end| *end < Date::MAX);
        let last = last.into_iter().flat_map(|end| end.series(-1.day()).take(7));
        let windows = next.chain(last).filter_map(|day| self.window(day));
        windows.flat_map(|window| [window.start, window.end]).filter(move |change| *change > now)
    }

    /// The window that opens on `day`, as instants. Comparing clock faces instead would open a window
    /// twice on the night that the clocks go back, and could skip it when they go forward.
    fn window(&self, day: Date) -> Option<Range<Timestamp>> {
        if !self.dates.contains(&day) || !(self.days.is_empty() || self.days.contains(&day.weekday())) {
            return None;
        }
        let last_day = if self.end <= self.start { day.tomorrow().ok()? } else { day };
        let instant = |day: Date, time| self.zone.to_timestamp(day.to_datetime(time)).ok();
        Some(instant(day, self.start)?..instant(last_day, self.end)?)
    }

    /// Whether it is closed at `date`, and will never open again.
    pub fn has_ended(&self, date: Timestamp) -> bool {
        self.changes_after(date).next().is_none()
    }
}
