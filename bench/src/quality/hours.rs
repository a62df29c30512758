//! Request traces of an hour or so: SLO, untuned, against the manifest that people copy and
//! against KPA, APA and HPA tuned in hindsight.
//!
//! Every rule that shapes a cell is here and is the same for all loads: the default engine, the
//! objective, the rate, the bounds and the first fleet.

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use inferscale::harness::{
    Autoscaler, DEFAULT_BOUNDS, Demand, Design, Lengths, Schedule, Score, Search, Setup, Shape, Traffic,
    Tuned, aligned, baseline, clip, number, percent, replay, score_if_met, seconds, standard_designs,
    three_digits,
};

const STARTUP_SECONDS: [f64; 3] = [30.0, 120.0, 300.0];
/// A load is scaled to the most that a fixed fleet of this size serves within the objective.
const FLEET: u32 = 20;
/// A whole day would take hours to tune on. The daily curve is run through in this time, and a
/// longer trace is cut to it.
pub const LONGEST_SECONDS: f64 = 4.0 * 3600.0;

/// SLO's GPU-hours over those of the copied manifest, at most.
const AGAINST_COPIED: f64 = 0.70;
/// SLO's GPU-hours over those of the best tuned setting, at most: in any cell, and on average.
const AGAINST_TUNED: f64 = 1.05;
const AGAINST_TUNED_MEAN: f64 = 0.95;

pub enum TrafficSource {
    Trace(String, Traffic),
    Daily,
}

pub struct Cell {
    load: String,
    setup: Setup,
    slo: Score,
    copied: Score,
    tuned: Tuned,
    fixed: Score,
    foresight: Score,
}

impl TrafficSource {
    /// The load at a `factor` of its own rate.
    fn scaled(&self, factor: f64, seed: u64) -> Result<Traffic> {
        match self {
            Self::Trace(_, traffic) => traffic.multiply(factor, seed),
            Self::Daily => Shape::Daily.generate(Lengths::default(), factor, LONGEST_SECONDS, seed),
        }
    }

    /// One cell for each start-up time.
    pub fn cells(&self, seed: u64, progress: &ProgressBar) -> Result<Vec<Cell>> {
        let mut setup = Setup { seed, ..Setup::default() };
        let original = self.scaled(1.0, seed)?;
        setup.goal.ttft_seconds = attainable_ttft(&original, &setup)?;
        let factor = self.factor_for_fleet(&setup, Demand::of(&original, &setup)?.mean_replicas)?;
        let traffic = &self.scaled(factor, seed)?;
        let load = match self {
            Self::Trace(name, _) => format!("{} x{}", clip(name, 40), number(factor)),
            Self::Daily => format!("daily, peak {}/s", number(factor)),
        };
        let demand = Demand::of(traffic, &setup)?;
        let initial = baseline::cheapest_fixed(traffic, &setup, &demand)?
            .with_context(|| baseline::why_unattainable(&setup, &demand))?;

        let (min, max) = DEFAULT_BOUNDS;
        let designs = standard_designs(&demand, min, max);
        let cell = |startup_seconds| {
            let setup = &Setup { startup_seconds, ..setup.clone() };
            let search = Search { traffic, setup, initial, add_queue: true, progress: &|| progress.inc(1) };
            progress.reset();
            progress.set_length(search.steps(&designs));
            progress.set_message(format!("{load}, {}", seconds(startup_seconds)));
            let score = |design| replay(traffic, setup, &mut Autoscaler::new(&design, initial), &mut ());
            let fixed = replay(traffic, setup, &mut Schedule::fixed(initial), &mut ())?;
            Ok(Cell {
                load: load.clone(),
                setup: setup.clone(),
                slo: score(Design::pursuing(setup.goal.objective(), min, max))?,
                copied: score(Design::commonly_copied(min, max))?,
                tuned: search
                    .run(&designs)?
                    .into_iter()
                    .next()
                    .context("the load gives the engines no work")?,
                fixed,
                foresight: baseline::foresight(traffic, setup, &demand, initial)?.unwrap_or(fixed),
            })
        };
        STARTUP_SECONDS.into_iter().map(cell).collect()
    }

    fn factor_for_fleet(&self, setup: &Setup, busy_replicas: f64) -> Result<f64> {
        let saturating = f64::from(FLEET) / busy_replicas;
        let (mut served, mut too_much) = (saturating / 200.0, saturating * 1.1);
        while too_much / served > 1.01 {
            // Three digits, so that the factor printed is the one used.
            let factor = three_digits((served * too_much).sqrt());
            if factor <= served || factor >= too_much {
                break;
            }
            let score =
                score_if_met(&self.scaled(factor, setup.seed)?, setup, &mut Schedule::fixed(FLEET), &mut ())?;
            *if score.is_some() { &mut served } else { &mut too_much } = factor;
        }
        Ok(served)
    }
}

/// The default limit, unless prompts are so long that it leaves no time to queue: then twice what
/// an idle replica takes for the prompt at the objective's percentile, in whole seconds.
fn attainable_ttft(traffic: &Traffic, setup: &Setup) -> Result<f64> {
    let mut prompts = hdrhistogram::Histogram::<u32>::new(3)?;
    for request in traffic.requests() {
        prompts.record(request?.prompt.into())?;
    }
    let long = u32::try_from(prompts.value_at_quantile(setup.goal.share)).unwrap_or(u32::MAX);
    Ok((2.0 * setup.engine.idle_ttft(long)).ceil().max(setup.goal.ttft_seconds))
}

impl Cell {
    fn meets(&self, score: &Score) -> bool {
        self.setup.goal.met_by(score)
    }

    /// Foresight could have given the orders of any autoscaler, so it is never dearer than one.
    fn bound(&self) -> f64 {
        let rivals =
            [&self.slo, &self.copied, &self.tuned.score].into_iter().filter(|score| self.meets(score));
        rivals.map(|score| score.replica_hours).fold(self.foresight.replica_hours, f64::min)
    }

    fn against_tuned(&self) -> f64 {
        self.slo.replica_hours / self.tuned.score.replica_hours
    }

    /// Whether SLO meets the objective, beats the copied manifest, and keeps up with the tuned one.
    /// A fleet that misses the objective beats nothing, however cheap it is.
    fn checks(&self) -> [bool; 3] {
        let met = self.meets(&self.slo);
        let cheaper = self.slo.replica_hours <= AGAINST_COPIED * self.copied.replica_hours;
        [
            met,
            met && (cheaper || !self.meets(&self.copied)),
            met && (self.against_tuned() <= AGAINST_TUNED || !self.meets(&self.tuned.score)),
        ]
    }
}

/// The table with a last line that sums it up, and whether every target was met.
pub fn verdict(cells: &[Cell]) -> (String, bool) {
    let header =
        ["LOAD", "TTFT", "START", "SLO", "COPIED", "TUNED", "FIXED", "FORESIGHT", "SLO/TUNED", "MISSES"];
    let row = |cell: &Cell| {
        let hours = |score: &Score| format!("{:.1}", score.replica_hours);
        let both = |score: &Score| format!("{} {:>7}", hours(score), percent(score.attained));
        let missed =
            cell.checks().into_iter().zip(["objective", "copied", "tuned"]).filter(|(passed, _)| !passed);
        let missed: Vec<_> = missed.map(|(_, name)| name).collect();
        vec![
            cell.load.clone(),
            seconds(cell.setup.goal.ttft_seconds),
            seconds(cell.setup.startup_seconds),
            both(&cell.slo),
            both(&cell.copied),
            both(&cell.tuned.score),
            hours(&cell.fixed),
            format!("{:.1}", cell.bound()),
            format!("{:.3}", cell.against_tuned()),
            if missed.is_empty() { "-".to_owned() } else { missed.join(",") },
        ]
    };
    let table = aligned(&header.map(str::to_owned), cells.iter().map(row));
    let setting = |cell: &Cell| {
        format!("  {}, {}: {}\n", cell.load, seconds(cell.setup.startup_seconds), cell.tuned.design)
    };
    let settings: String = cells.iter().map(setting).collect();

    let total = cells.len();
    let [met, copied, tuned] =
        [0, 1, 2].map(|check| cells.iter().filter(|cell| cell.checks()[check]).count());
    let mean = (cells.iter().map(|cell| cell.against_tuned().ln()).sum::<f64>() / total as f64).exp();
    let passed = [met, copied, tuned] == [total; 3] && mean <= AGAINST_TUNED_MEAN;
    let text = format!(
        "Simulated GPU-hours, and the share of requests within the objective.\n\n{table}\n\n\
         The tuned settings:\n{settings}\n\
         {}: of {total} cells SLO meets the objective in {met}, beats the copied manifest in {copied} and is within \
         5% of the tuned one in {tuned}; its GPU-hours are {mean:.3} of tuned (geometric mean, target {AGAINST_TUNED_MEAN}).\n",
        if passed { "PASS" } else { "MISS" },
    );
    (text, passed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cell([slo, copied, tuned]: [(f64, f64); 3]) -> Cell {
        let score = |(replica_hours, attained)| Score { replica_hours, attained, scale_events: 0 };
        Cell {
            load: "load".to_owned(),
            setup: Setup::default(),
            slo: score(slo),
            copied: score(copied),
            tuned: Tuned { design: Design::commonly_copied(1, 2), score: score(tuned) },
            fixed: score(tuned),
            foresight: score(tuned),
        }
    }

    #[test]
    fn a_cell_is_judged_by_the_three_targets() {
        let cases = [
            ([(7.0, 0.99), (10.0, 1.0), (6.7, 0.99)], [true, true, true]),
            ([(7.1, 0.99), (10.0, 1.0), (6.7, 0.99)], [true, false, false]),
            ([(20.0, 0.99), (10.0, 0.98), (10.0, 0.98)], [true, true, true]),
            ([(1.0, 0.9899), (10.0, 0.5), (10.0, 0.99)], [false, false, false]),
        ];
        for (scores, expected) in cases {
            assert_eq!(cell(scores).checks(), expected, "{scores:?}");
        }
    }

    #[test]
    fn the_benchmark_passes_only_if_the_geometric_mean_does_too() {
        let at = |ratio: f64| cell([(10.0 * ratio, 1.0), (10.0, 0.5), (10.0, 0.99)]);
        assert!(verdict(&[at(1.04), at(0.86)]).1);
        let (text, passed) = verdict(&[at(1.04), at(0.88)]);
        assert!(!passed && text.lines().last().unwrap().starts_with("MISS"), "{text}");
    }
}
