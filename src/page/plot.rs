//! A line plot over time, as inline SVG.
//!
//! Written here because the page takes its colours from CSS, to follow the reader's theme and to
//! hide a line at a click; `plotters` bakes them in, and gives its elements no classes. Only the lines are
//! stretched to the page's width, so that the labels can be read on a phone.

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::escape;
use crate::text::{duration, number};

/// The width and the height of the lines' own coordinates.
const SIZE: f64 = 1000.0;
const DAY: f64 = 86_400.0;
/// Round spans for the time axis, in seconds.
const TIME_STEPS: [f64; 16] = [
    1.,
    5.,
    15.,
    30.,
    60.,
    120.,
    300.,
    600.,
    1800.,
    3600.,
    10_800.,
    21_600.,
    DAY,
    2. * DAY,
    5. * DAY,
    10. * DAY,
];

pub struct Line {
    /// The CSS classes that style it.
    pub class: String,
    /// One value a step; an absent one breaks the line.
    pub values: Vec<Option<f64>>,
}

/// A value to mark across the plot.
#[derive(Clone, Copy)]
pub struct Level {
    pub name: &'static str,
    pub value: f64,
}

#[derive(Default)]
pub struct Plot {
    /// When it begins, and the zone whose clock times label it. Without this, the labels are the time since then.
    pub start: Option<(Timestamp, TimeZone)>,
    pub seconds: f64,
    pub step_seconds: f64,
    pub logarithmic: bool,
    pub limit: Option<Level>,
    pub lines: Vec<Line>,
    /// Spans to shade as missing, in seconds.
    pub missing: Vec<Range<f64>>,
}

impl Plot {
    /// With its `title` above it.
    pub fn to_html(&self, title: &str) -> String {
        let ticks = self.ticks();
        let scale = |value: f64| if self.logarithmic { value.max(ticks[0]).ln() } else { value };
        let (low, high) = (scale(ticks[0]), scale(ticks[ticks.len() - 1]));
        let y = |value: f64| SIZE * (high - scale(value)) / (high - low);
        let x = |at: f64| SIZE * (at / self.seconds).min(1.0);
        let rule = |class: &str, value| format!(r#"<path class="{class}" d="M0 {:.0}H{SIZE}"/>"#, y(value));
        let label = |class: &str, x: f64, y: f64, text: &str| {
            let [x, y] = [x, y].map(|place| 100.0 * place / SIZE);
            format!(r#"<text class="{class}" x="{x:.1}%" y="{y:.1}%">{text}</text>"#)
        };

        let (mut shapes, mut labels) = (String::new(), String::new());
        for span in &self.missing {
            let (from, until) = (x(span.start), x(span.end));
            shapes += &format!(r#"<path class="missing" d="M{from:.1} 0H{until:.1}V{SIZE}H{from:.1}z"/>"#);
        }
        for &tick in &ticks {
            shapes += &rule("grid", tick);
            labels += &label("value", 0.0, y(tick), &short(tick));
        }
        for (index, (at, text)) in self.times().enumerate() {
            labels += &label(if index % 2 == 0 { "time" } else { "time minor" }, x(at), SIZE, &text);
        }
        for line in self.lines.iter().rev() {
            let (mut path, mut drawing) = (String::new(), false);
            for (index, value) in line.values.iter().enumerate() {
                if let Some(value) = value {
                    let point =
                        format!("{:.1} {:.0}", x((index as f64 + 0.5) * self.step_seconds), y(*value));
                    // A segment of no length shows a lone point as a dot.
                    path += &if drawing { format!("L{point}") } else { format!("M{point}h0") };
                }
                drawing = value.is_some();
            }
            let has_one_point = line.values.iter().flatten().count() == 1;
            shapes += &format!(
                r#"<path class="line {}{}" d="{path}"/>"#,
                line.class,
                if has_one_point { " dot" } else { "" }
            );
        }
        if let Some(Level { name, value }) = self.limit {
            shapes += &rule("limit", value);
            labels += &label("level", SIZE, y(value), name);
        }
        let title = escape(title);
        format!(
            r#"<figure><figcaption>{title}</figcaption><svg role="img" aria-label="{title}"><svg viewBox="0 0 {SIZE} {SIZE}" preserveAspectRatio="none">{shapes}</svg>{labels}</svg></figure>
"#
        )
    }

    /// Round times, each with its label.
    fn times(&self) -> impl Iterator<Item = (f64, String)> {
        let least = if self.start.is_some() { self.step_seconds } else { 0.0 };
        let fits = |step: &f64| *step >= least && self.seconds / step <= 7.0;
        let step = TIME_STEPS.into_iter().find(fits).unwrap_or(self.seconds);
        let on_clock = |(start, zone): &(Timestamp, TimeZone)| {
            start.as_second() + i64::from(zone.to_offset(*start).seconds())
        };
        let first =
            self.start.as_ref().map_or(0.0, |start| (-on_clock(start) as f64).rem_euclid(step.min(DAY)));
        let times =
            (0..).map(move |index| first + f64::from(index) * step).take_while(|at| *at <= self.seconds);
        times.map(move |at| {
            let since = Duration::from_secs_f64(at);
            let Some((start, zone)) = &self.start else { return (at, duration(since)) };
            let time = start.saturating_add(since).unwrap_or(*start).to_zoned(zone.clone());
            let is_date = step >= DAY || (time.hour(), time.minute()) == (0, 0);
            (at, time.strftime(if is_date { "%-d %b" } else { "%R" }).to_string())
        })
    }

    /// At least two round values that enclose everything drawn.
    fn ticks(&self) -> Vec<f64> {
        let values = self
            .lines
            .iter()
            .flat_map(|line| line.values.iter().flatten().copied())
            .chain(self.limit.map(|limit| limit.value));
        let (low, high) = values.fold((f64::INFINITY, 1e-3_f64), |(low, high), v| (low.min(v), high.max(v)));
        // A line of zeros gets an axis that a reader expects.
        let high = if high > 1e-3 || self.logarithmic { high } else { 1.0 };
        if self.logarithmic {
            let top = (high * 1.2).log10().ceil() as i32;
            let bottom = (low.clamp(1e-3, high).log10().floor() as i32).min(top - 1);
            return (bottom..=top).map(|power| 10_f64.powi(power)).collect();
        }
        let unit = 10_f64.powf((high / 5.0).log10().floor());
        let step = [1.0, 2.0, 5.0]
            .map(|m| m * unit)
            .into_iter()
            .find(|step| high / step <= 5.0)
            .unwrap_or(10.0 * unit);
        (0..=(high / step) as u32 + 1).map(|index| f64::from(index) * step).collect()
    }
}

/// A number that fits beside the plot.
fn short(value: f64) -> String {
    if value >= 10_000.0 { format!("{}k", number(value / 1000.0)) } else { number(value) }
}
