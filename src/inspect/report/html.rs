//! A report as an HTML page, with each model's charts.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::words::ReportLine;
use super::{COLUMNS, ModelRow, UsageReport};
use crate::core::usage::{DAY, Usage};
use crate::page::{self, Level, Line, Plot, TableRow, escape};

/// More would make a page that is slow to open. Those that used the most are drawn.
const MOST_CHARTED: usize = 100;
const METHOD: &str = "A GPU counts from when its pod gets a node until the pod is gone. A saving counts only the time in \
    which inferscale set the replicas, and values a GPU-hour at what the model paid for one. Money is in the currency \
    of the prices. Days are those of UTC. In the charts, grey is time with no record, and a dashed line is an estimate.";

impl UsageReport {
    pub fn to_html(&self) -> String {
        let mut by_use: Vec<_> = self.rows.iter().collect();
        by_use.sort_by(|a, b| b.figures.usage.gpu_seconds.total_cmp(&a.figures.usage.gpu_seconds));
        let mut notes = self.notes();
        if by_use.len() > MOST_CHARTED {
            notes.push(format!("Only the {MOST_CHARTED} models that used the most have charts."));
        }
        let row = |ReportLine { title, figures, model }| TableRow {
            class: match model.map(ModelRow::meets_objective) {
                None => "total",
                Some(Some(true)) => "met",
                Some(Some(false)) => "missed",
                Some(None) => "",
            },
            heading: model.map_or(escape(&title), |model| {
                format!(r##"<a href="#{}">{}</a>"##, anchor(model), escape(&title))
            }),
            cells: figures.cells(),
        };
        let section = |(place, model): (usize, &&ModelRow)| {
            let charts = self.charts(model).filter(|_| place < MOST_CHARTED).unwrap_or_default();
            let (title, remarks) = (escape(&model.title()), page::definitions(self.remarks(model)));
            format!(
                "<h2 id=\"{}\">{title}</h2>\n{remarks}<div class=\"charts\">{charts}</div>\n",
                anchor(model)
            )
        };
        let body = [
            format!("<p><small>{}</small></p>\n", escape(&self.period().unwrap_or_default())),
            format!("<p class=\"lead\">{}</p>\n", escape(&self.summary().join(" "))),
            page::table(&COLUMNS, self.table().into_iter().map(row)),
            page::list(&notes),
            by_use.iter().enumerate().map(section).collect(),
            format!("<footer>{METHOD} Written by <code>inferscale report</code>.</footer>"),
        ];
        page::document("GPU use, cost and saving", "", &body.concat())
    }

    fn charts(&self, model: &ModelRow) -> Option<String> {
        let (rows, span) = model.timeline.as_ref()?;
        let steps: Vec<_> =
            span.clone().step_by(rows.step as usize).map(|start| rows.rows.get(&start)).collect();
        let step_seconds = rows.step as f64;
        let start = (
            Timestamp::from_second(span.start).ok()?,
            if rows.step == DAY { TimeZone::UTC } else { self.zone.clone() },
        );
        let line = |class: &str, value: &dyn Fn(&Usage) -> Option<f64>| Line {
            class: class.to_owned(),
            values: steps.iter().map(|usage| value((*usage)?).filter(|value| value.is_finite())).collect(),
        };
        let plot = |title: &str, lines: Vec<Line>, limit: Option<Level>| {
            let gaps = steps.iter().enumerate().filter(|(_, usage)| usage.is_none());
            let missing = gaps
                .map(|(place, _)| place as f64 * step_seconds..(place + 1) as f64 * step_seconds)
                .collect();
            let (start, seconds) = (Some(start.clone()), steps.len() as f64 * step_seconds);
            let has_values = lines[0].values.iter().any(Option::is_some);
            has_values.then(|| {
                Plot { start, seconds, step_seconds, logarithmic: false, limit, lines, missing }
                    .to_html(title)
            })
        };

        let whole = &model.figures.usage;
        let replicas_per_gpu = whole.replica_seconds / whole.gpu_seconds;
        let load = line("colour0", &|one| Some(one.counted_requests()? / (one.seconds - one.blind_seconds)));
        let real = line("colour2", &|one| Some(one.replica_seconds / one.seconds));
        let proposed = line("colour2 estimate", &|one| {
            Some(replicas_per_gpu * one.proposed_gpu_seconds / one.shadow_seconds)
        });
        let late = line("colour1", &|one| Some(100.0 * (1.0 - one.within_objective()?)));
        let baseline =
            model.baseline.as_ref().map(|one| Level { name: "baseline", value: one.gpus * replicas_per_gpu });
        let allowed =
            model.objective_share.map(|share| Level { name: "allowed", value: 100.0 * (1.0 - share) });
        let plots = [
            plot("Load, in requests a second", vec![load], None),
            plot("Replicas", vec![real, proposed], baseline.filter(|level| level.value.is_finite())),
            plot("Late requests, in percent", vec![late], allowed),
        ];
        Some(plots.into_iter().flatten().collect())
    }
}

fn anchor(model: &ModelRow) -> String {
    escape(&format!("{}/{}", model.namespace, model.name))
}
