//! A report as text, and the wording that the HTML page shares with it.

use comfy_table::{CellAlignment, Table, presets};

use super::{Comparison, Quantiles, Row};
use crate::simulator::{percent, seconds};
use crate::text::{clip, count, number};

pub(super) const COLUMNS: [&str; 8] = [
    "Name",
    "GPU-hours",
    "Replicas",
    "Within",
    "Objective",
    "TTFT p50/95/99",
    "TPOT p50/95/99",
    "Scale events",
];

impl Comparison {
    /// What was simulated, as labelled lines.
    pub(super) fn conditions(&self) -> [(&'static str, String); 4] {
        let (load, setup, engine) = (&self.load, &self.setup, &self.setup.engine);
        let traffic = format!(
            "{}: {} in {}, averaging {:.0} tokens in and {:.0} out; work for {:.1} replicas",
            clip(&load.name, 200),
            count(load.requests, "request"),
            seconds(load.seconds.round()),
            load.mean_prompt_tokens,
            load.mean_output_tokens,
            load.mean_busy_replicas,
        );
        let speed = format!(
            "{:.0} prompt tokens a second, steps from {} ms, batches to {}, a cache of {} tokens",
            engine.prefill_tokens_per_second,
            number(engine.step_seconds * 1e3),
            engine.max_batch,
            engine.cache_tokens,
        );
        let fleet = format!(
            "{} at first, {} to start another, seed {}",
            count(self.initial_replicas, "replica"),
            seconds(setup.startup_seconds),
            setup.seed,
        );
        [("Load", traffic), ("Engine", speed), ("Fleet", fleet), ("Objective", setup.goal.to_string())]
    }

    pub fn to_text(&self) -> String {
        let conditions =
            self.conditions().map(|(label, text)| format!("{:<11}{text}\n", format!("{label}:")));
        let table =
            aligned(&COLUMNS.map(str::to_uppercase), self.rows.iter().map(|row| row.cells().to_vec()));
        let notes = self.notes.iter().map(|note| format!("{note}\n"));
        let caveat = "All figures are simulated.\n".to_owned();
        conditions.into_iter().chain([format!("\n{table}\n\n")]).chain(notes).chain([caveat]).collect()
    }
}

/// Columns without rules, as kubectl prints them; all but the first are aligned to the right.
pub fn aligned(header: &[String], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if index == 0 { CellAlignment::Left } else { CellAlignment::Right });
    }
    table.trim_fmt()
}

impl Row {
    pub(super) fn cells(&self) -> [String; 8] {
        let quantiles = |quantiles: Option<Quantiles>, scale: f64, unit: &str| match quantiles {
            Some(Quantiles { p50, p95, p99 }) => {
                let short =
                    |value: f64| format!("{value:.*}", [10.0, 1.0].iter().filter(|at| value < **at).count());
                format!("{} {unit}", [p50, p95, p99].map(|value| short(value * scale)).join("/"))
            }
            None => "-".to_owned(),
        };
        [
            clip(&self.name, 60),
            format!("{:.2}", self.gpu_hours),
            format!("{:.1}, peak {}", self.mean_replicas, self.peak_replicas),
            percent(self.within_objective),
            if self.meets_objective { "met" } else { "missed" }.to_owned(),
            quantiles(self.ttft_seconds, 1.0, "s"),
            quantiles(self.tpot_seconds, 1e3, "ms"),
            self.scale_events.to_string(),
        ]
    }
}
