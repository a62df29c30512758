//! A report as one HTML page, with no script and nothing to fetch.

use super::plot::{Line, Plot};
use super::table::COLUMNS;
use super::{Comparison, Moment, Row, RowKind};
use crate::text::number;

const STYLE: &str = include_str!("page.css");
/// How many colours the style sheet has for autoscalers.
const COLOURS: usize = 6;

impl Comparison {
    pub fn to_html(&self) -> String {
        let title = escape(&format!("Simulated autoscaling: {}", self.load.name));
        let conditions: String = self
            .conditions()
            .iter()
            .map(|(label, text)| format!("<dt>{label}</dt><dd>{}</dd>", escape(text)))
            .collect();
        let notes: String = self.notes.iter().map(|note| format!("<li>{}</li>", escape(note))).collect();
        let header: String = COLUMNS.iter().map(|name| format!("<th scope=\"col\">{name}</th>")).collect();
        let rows: String = self.rows.iter().enumerate().map(|(index, row)| table_row(index, row)).collect();
        let key = |(index, row): (usize, &Row)| {
            let (class, name) = (class(index, row), escape(&row.name));
            format!(
                r#"<label><input type="checkbox" id="show{index}" checked><i class="{class}"></i>{name}</label>"#
            )
        };
        let legend: String = self.rows.iter().enumerate().map(key).collect();
        let toggles: String = (0..self.rows.len())
            .map(|index| {
                format!("body:has(#show{index}:not(:checked)) svg .row{index} {{ display: none }}\n")
            })
            .collect();
        let plots = self.plots();
        format!(
            r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
{STYLE}{toggles}</style>
<body>
<h1>{title}</h1>
<dl>{conditions}</dl>
<ul>{notes}</ul>
<div class="wide"><table><thead><tr>{header}</tr></thead><tbody>{rows}</tbody></table></div>
<p class="legend">{legend}</p>
{plots}
<footer>All figures come from a model of the engine, not from a cluster. GPU-hours include starting and
draining pods. Written by <code>inferscale simulate</code>.</footer>
</body>
</html>
"#
        )
    }

    fn plots(&self) -> String {
        let (load, goal) = (&self.load, &self.setup.goal);
        let figure = |title: &str, lines, limit: Option<f64>| {
            let plot = Plot {
                seconds: load.seconds,
                step_seconds: load.step_seconds,
                logarithmic: limit.is_some(),
                limit,
                lines,
            };
            format!("<h2>{title}</h2>\n<div class=\"wide\">{}</div>\n", plot.to_svg(title))
        };
        let lines = |value: fn(&Moment) -> Option<f64>| {
            let line = |(index, row)| Line {
                class: class(index, row),
                values: row.timeline.iter().map(value).collect(),
            };
            self.rows.iter().enumerate().map(line).collect()
        };
        let arrivals = Line {
            class: "load".to_owned(),
            values: load.requests_per_second.iter().copied().map(Some).collect(),
        };
        let latency = format!("Time to first token, p{}, in seconds", number(goal.share * 100.0));
        [
            figure("Load, in requests a second", vec![arrivals], None),
            figure("Replicas, ready or starting", lines(|moment| moment.replicas), None),
            figure(&latency, lines(|moment| moment.ttft_seconds), Some(goal.ttft_seconds)),
        ]
        .concat()
    }
}

fn class(index: usize, row: &Row) -> String {
    match row.kind {
        RowKind::Autoscaler => format!("row{index} colour{}", index % COLOURS),
        RowKind::Fixed => format!("row{index} fixed"),
        RowKind::Foresight => format!("row{index} foresight"),
    }
}

fn table_row(index: usize, row: &Row) -> String {
    let [_, figures @ ..] = row.cells();
    let figures = figures.map(|figure| format!("<td>{}</td>", escape(&figure))).concat();
    let verdict = if row.meets_objective { "met" } else { "missed" };
    let (class, name, description) = (class(index, row), escape(&row.name), escape(&row.description));
    format!(
        r#"<tr class="{verdict}"><th scope="row"><i class="{class}"></i>{name}<small>{description}</small></th>{figures}</tr>"#
    )
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
