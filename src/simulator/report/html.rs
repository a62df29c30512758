//! A comparison as an HTML page.

use super::table::COLUMNS;
use super::{Comparison, Moment, Row, RowKind};
use crate::page::{self, Level, Line, Plot, TableRow, escape};
use crate::text::number;

/// How many colours the style sheet has for autoscalers.
const COLOURS: usize = 6;

impl Comparison {
    pub fn to_html(&self) -> String {
        let conditions = page::definitions(self.conditions());
        let notes = page::list(&self.notes);
        let table =
            page::table(&COLUMNS, self.rows.iter().enumerate().map(|(index, row)| table_row(index, row)));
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
        let body = format!(
            r#"{conditions}{notes}{table}<p class="legend">{legend}</p>
{plots}<footer>All figures come from a model of the engine, not from a cluster. GPU-hours include starting and
draining pods. Written by <code>inferscale simulate</code>.</footer>"#
        );
        page::document(&format!("Simulated autoscaling: {}", self.load.name), &toggles, &body)
    }

    fn plots(&self) -> String {
        let (load, goal) = (&self.load, &self.setup.goal);
        let figure = |title: &str, lines, limit: Option<f64>| {
            let plot = Plot {
                seconds: load.seconds,
                step_seconds: load.step_seconds,
                logarithmic: limit.is_some(),
                limit: limit.map(|value| Level { name: "objective", value }),
                lines,
                ..Plot::default()
            };
            plot.to_html(title)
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

fn table_row(index: usize, row: &Row) -> TableRow {
    let [_, figures @ ..] = row.cells();
    let (class, name, description) = (class(index, row), escape(&row.name), escape(&row.description));
    TableRow {
        class: if row.meets_objective { "met" } else { "missed" },
        heading: format!(r#"<i class="{class}"></i>{name}<small>{description}</small>"#),
        cells: figures.into(),
    }
}
