//! A line plot over time, as inline SVG.
//!
//! Written here because the page takes its colours from CSS, to follow the reader's theme and to
//! hide a line at a click; `plotters` bakes them in, and gives its elements no classes.

use crate::simulator::seconds;
use crate::text::number;

const WIDTH: f64 = 960.0;
const HEIGHT: f64 = 230.0;
const LEFT: f64 = 56.0;
const RIGHT: f64 = WIDTH - 24.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 26.0;

/// Round spans for the time axis, in seconds.
const TIME_STEPS: [f64; 14] =
    [1., 5., 15., 30., 60., 120., 300., 600., 1800., 3600., 10_800., 21_600., 86_400., 432_000.];

pub struct Line {
    /// The CSS classes that style it.
    pub class: String,
    /// One value a step; an absent one breaks the line.
    pub values: Vec<Option<f64>>,
}

pub struct Plot {
    pub seconds: f64,
    pub step_seconds: f64,
    pub logarithmic: bool,
    /// A level to mark as the objective.
    pub limit: Option<f64>,
    pub lines: Vec<Line>,
}

impl Plot {
    /// `label` must be safe to put in an attribute.
    pub fn to_svg(&self, label: &str) -> String {
        let ticks = self.ticks();
        let scale = |value: f64| if self.logarithmic { value.max(ticks[0]).ln() } else { value };
        let (low, high) = (scale(ticks[0]), scale(ticks[ticks.len() - 1]));
        let y = |value: f64| BOTTOM - (scale(value) - low) / (high - low) * (BOTTOM - TOP);
        let x = |at: f64| LEFT + (at / self.seconds).min(1.0) * (RIGHT - LEFT);
        let rule =
            |class: &str, value| format!(r#"<path class="{class}" d="M{LEFT} {:.1}H{RIGHT}"/>"#, y(value));
        let text = |x: f64, y: f64, anchor: &str, text: String| {
            format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{text}</text>"#)
        };

        let mut svg = format!(r#"<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{label}">"#);
        for &tick in &ticks {
            svg += &(rule("grid", tick) + &text(LEFT - 8.0, y(tick) + 4.0, "end", number(tick)));
        }
        let step = TIME_STEPS.into_iter().find(|step| self.seconds / step <= 8.0).unwrap_or(self.seconds);
        for at in (0..=(self.seconds / step) as u32).map(|index| f64::from(index) * step) {
            svg += &text(x(at), HEIGHT - 6.0, "middle", seconds(at));
        }
        for line in self.lines.iter().rev() {
            let (mut path, mut drawing) = (String::new(), false);
            for (index, value) in line.values.iter().enumerate() {
                if let Some(value) = value {
                    let point =
                        format!("{:.1} {:.1}", x((index as f64 + 0.5) * self.step_seconds), y(*value));
                    // A segment of no length shows a lone point as a dot.
                    path += &if drawing { format!("L{point}") } else { format!("M{point}h0") };
                }
                drawing = value.is_some();
            }
            svg += &format!(r#"<path class="line {}" d="{path}"/>"#, line.class);
        }
        if let Some(limit) = self.limit {
            svg += &(rule("limit", limit) + &text(RIGHT, y(limit) - 5.0, "end", "objective".to_owned()));
        }
        svg + "</svg>"
    }

    /// At least two round values that enclose everything drawn.
    fn ticks(&self) -> Vec<f64> {
        let values =
            self.lines.iter().flat_map(|line| line.values.iter().flatten().copied()).chain(self.limit);
        let (low, high) = values.fold((f64::INFINITY, 1e-3_f64), |(low, high), v| (low.min(v), high.max(v)));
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
