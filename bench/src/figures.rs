//! Measured figures, with their targets.

use serde::Serialize;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Serialize)]
struct Figure {
    name: String,
    value: f64,
    unit: &'static str,
    target: Option<Target>,
    met: Option<bool>,
}

#[derive(Default, Serialize)]
pub struct Figures {
    figures: Vec<Figure>,
}

impl Figures {
    pub fn note(&mut self, name: impl Into<String>, value: f64, unit: &'static str) {
        self.add(name.into(), value, unit, None);
    }

    pub fn check(&mut self, name: impl Into<String>, value: f64, unit: &'static str, target: Target) {
        self.add(name.into(), value, unit, Some(target));
    }

    fn add(&mut self, name: String, value: f64, unit: &'static str, target: Option<Target>) {
        let met = target.map(|target| match target {
            Target::AtLeast(least) => value >= least,
            Target::AtMost(most) => value <= most,
        });
        eprintln!("  {name}: {value:.2} {unit}");
        self.figures.push(Figure { name, value, unit, target, met });
    }

    pub fn any_missed(&self) -> bool {
        self.figures.iter().any(|figure| figure.met == Some(false))
    }

    pub fn is_empty(&self) -> bool {
        self.figures.is_empty()
    }

    pub fn extend(&mut self, other: Self) {
        self.figures.extend(other.figures);
    }

    fn rows(&self) -> impl Iterator<Item = [String; 4]> {
        self.figures.iter().map(|figure| {
            let target = figure.target.map(|target| match target {
                Target::AtLeast(least) => format!("at least {least}"),
                Target::AtMost(most) => format!("at most {most}"),
            });
            let met = figure.met.map_or("", |met| if met { "met" } else { "MISSED" });
            [
                figure.name.clone(),
                format!("{:.2} {}", figure.value, figure.unit).trim_end().to_owned(),
                target.unwrap_or_default(),
                met.to_owned(),
            ]
        })
    }

    pub fn table(&self) -> String {
        let mut table = comfy_table::Table::new();
        table
            .load_preset(comfy_table::presets::NOTHING)
            .set_header(["FIGURE", "MEASURED", "TARGET", ""])
            .add_rows(self.rows())
            .trim_fmt()
    }

    pub fn markdown(&self) -> String {
        let rows: String = self.rows().map(|cells| format!("| {} |\n", cells.join(" | "))).collect();
        format!("| Figure | Measured | Target | Result |\n|---|---|---|---|\n{rows}")
    }
}

/// By nearest rank. NaN for no values, which misses any target.
pub fn quantile(values: &[f64], quantile: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted
        .get(((quantile * sorted.len() as f64).ceil() as usize).saturating_sub(1))
        .copied()
        .unwrap_or(f64::NAN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_markdown_table_says_which_targets_were_met() {
        let mut figures = Figures::default();
        figures.note("pods", 3.0, "");
        figures.check("memory", 15.2, "MiB", Target::AtMost(20.0));
        figures.check("speed", 4.0, "x", Target::AtLeast(5.0));
        assert_eq!(
            figures.markdown().lines().skip(2).collect::<Vec<_>>(),
            [
                "| pods | 3.00 |  |  |",
                "| memory | 15.20 MiB | at most 20 | met |",
                "| speed | 4.00 x | at least 5 | MISSED |"
            ]
        );
    }
}
