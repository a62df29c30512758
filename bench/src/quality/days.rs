//! Whole production days, drawn from each client's rate and burstiness.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use inferscale::harness::{
    Autoscaler, Curve, DEFAULT_BOUNDS, Demand, Design, Lengths, Piece, Schedule, Score, Search, Setup,
    Traffic, aligned, baseline, in_parallel, percent, replay, score_if_met, seconds, standard_designs, trace,
};
use serde::{Deserialize, Serialize};

pub(super) const DAY: f64 = 86_400.0;
const ROW_SECONDS: f64 = 600.0;
/// A day's busiest ten minutes. They keep 14 replicas busy, and bursts need more.
const PEAK_RATE: f64 = 80.0;
const STARTUP_SECONDS: [f64; 2] = [120.0, 300.0];

/// SLO's GPU-hours over a rival's, at most: the first two by the geometric mean, the third on any day.
const AGAINST_BEST: f64 = 1.0;
const AGAINST_FORESIGHT: f64 = 1.25;
const AGAINST_FIXED: f64 = 1.05;

/// What does not depend on SLO, and takes nearly all the time.
#[derive(Default, Serialize, Deserialize)]
pub struct Baselines {
    /// Nothing where no fleet within the bounds meets the objective.
    fixed: BTreeMap<String, Option<u32>>,
    rivals: BTreeMap<String, Rivals>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Rivals {
    /// Nothing if no setting meets the objective.
    tuned_hours: Option<f64>,
    setting: String,
    foresight_hours: f64,
}

pub struct Cell {
    day: String,
    setup: Setup,
    slo: Score,
    fleet: u32,
    fixed_hours: f64,
    rivals: Option<Rivals>,
}

/// A table of `seconds`, `client`, `requests_per_second` and `cv`, with a row for each ten minutes.
pub fn read(input: impl Read) -> Result<Curve> {
    let piece = |row: csv::Result<(f64, u32, f64, f64)>| {
        let (start, client, rate, burstiness) = row?;
        Ok(Piece { start, end: start + ROW_SECONDS, client, rate, burstiness })
    };
    let mut pieces = csv::Reader::from_reader(trace::open(input)?)
        .into_deserialize()
        .map(piece)
        .collect::<Result<Vec<_>>>()?;
    pieces.sort_by(|a, b| a.start.total_cmp(&b.start));
    Ok(Curve(pieces))
}

/// The highest rate of all clients together.
pub fn peak(curve: &Curve) -> f64 {
    curve.spans().map(|span| span.iter().map(|piece| piece.rate).sum()).fold(0.0, f64::max)
}

/// One day of a curve, counted from 0, at the benchmark's scale.
pub fn day(curve: &Curve, day: u32, seed: u64) -> Result<Traffic> {
    let curve = curve.between(f64::from(day) * DAY, f64::from(day + 1) * DAY);
    curve.generate(PEAK_RATE / peak(&curve), Lengths::default(), seed)
}

pub struct Run<'a> {
    pub days: Range<u32>,
    pub seed: u64,
    /// Whether to search for the tuned setting and for perfect foresight.
    pub with_rivals: bool,
    /// Where the baselines are kept between runs.
    pub cache: Option<&'a Path>,
    pub progress: &'a ProgressBar,
}

impl Run<'_> {
    /// Also names the days that no fixed fleet can serve.
    pub fn cells(&self, curves: &[(String, Curve)]) -> Result<(Vec<Cell>, Vec<String>)> {
        let stored = self.cache.and_then(|path| serde_json::from_slice(&std::fs::read(path).ok()?).ok());
        let (mut baselines, mut cells, mut hopeless) = (stored.unwrap_or_default(), Vec::new(), Vec::new());
        for ((name, curve), index) in
            curves.iter().flat_map(|curve| self.days.clone().map(move |day| (curve, day)))
        {
            let name = format!("{name}, day {}", index + 1);
            match self
                .one_day(&name, || day(curve, index, self.seed), &mut baselines)
                .context(name.clone())?
            {
                Some(found) => cells.extend(found),
                None => hopeless.push(name),
            }
            if let Some(path) = self.cache {
                std::fs::write(path, serde_json::to_vec(&baselines)?)
                    .with_context(|| format!("cannot write {}", path.display()))?;
            }
        }
        Ok((cells, hopeless))
    }

    fn one_day(
        &self,
        name: &str,
        load: impl Fn() -> Result<Traffic>,
        baselines: &mut Baselines,
    ) -> Result<Option<Vec<Cell>>> {
        let (key, (min, max)) = (format!("{name}, seed {}", self.seed), DEFAULT_BOUNDS);
        if baselines.fixed.get(&key) == Some(&None) {
            return Ok(None);
        }
        self.progress.set_message(name.to_owned());
        let (traffic, setup) = (&load()?, Setup { seed: self.seed, ..Setup::default() });
        let demand = &Demand::of(traffic, &setup)?;
        if !baselines.fixed.contains_key(&key) {
            let is_possible = score_if_met(traffic, &setup, &mut Schedule::fixed(max))?.is_some();
            baselines.fixed.insert(
                key.clone(),
                if is_possible { baseline::cheapest_fixed(traffic, &setup, demand)? } else { None },
            );
        }
        let Some(fleet) = baselines.fixed[&key] else { return Ok(None) };

        let (setups, design) = (
            STARTUP_SECONDS.map(|startup_seconds| Setup { startup_seconds, ..setup.clone() }),
            Design::pursuing(setup.goal.objective(), min, max),
        );
        let scores = in_parallel(&setups, |setup| {
            replay(traffic, setup, &mut Autoscaler::new(&design, fleet), &mut ())
        })?;
        let cell = |(setup, slo): (Setup, Score)| {
            let key = format!("{key}, {}", seconds(setup.startup_seconds));
            if self.with_rivals && !baselines.rivals.contains_key(&key) {
                baselines.rivals.insert(key.clone(), self.rivals(traffic, &setup, demand, fleet)?);
            }
            let fixed_hours = f64::from(fleet) * traffic.seconds() / 3600.0;
            Ok(Cell {
                day: name.to_owned(),
                setup,
                slo,
                fleet,
                fixed_hours,
                rivals: baselines.rivals.get(&key).cloned(),
            })
        };
        setups.into_iter().zip(scores).map(cell).collect::<Result<_>>().map(Some)
    }

    fn rivals(&self, traffic: &Traffic, setup: &Setup, demand: &Demand, initial: u32) -> Result<Rivals> {
        let designs = standard_designs(demand, DEFAULT_BOUNDS.0, DEFAULT_BOUNDS.1);
        let search = Search { traffic, setup, initial, add_queue: true, progress: &|| self.progress.inc(1) };
        self.progress.reset();
        self.progress.set_length(search.steps(&designs));
        let tuned = search.run(&designs)?.into_iter().next().context("the load gives the engines no work")?;
        let foresight =
            replay(traffic, setup, &mut baseline::foresight(traffic, setup, demand, initial)?, &mut ())?;
        Ok(Rivals {
            tuned_hours: setup.goal.met_by(&tuned.score).then_some(tuned.score.replica_hours),
            setting: tuned.design.to_string(),
            foresight_hours: foresight.replica_hours,
        })
    }
}

impl Cell {
    fn is_met(&self) -> bool {
        self.setup.goal.met_by(&self.slo)
    }

    /// The GPU-hours of the fixed fleet, of the better of that and the tuned setting, and of foresight,
    /// which could have given the orders of any autoscaler that meets the objective.
    fn others(&self) -> [f64; 3] {
        let best = self
            .rivals
            .as_ref()
            .and_then(|rivals| rivals.tuned_hours)
            .unwrap_or(f64::INFINITY)
            .min(self.fixed_hours);
        let own = if self.is_met() { self.slo.replica_hours } else { f64::INFINITY };
        [
            self.fixed_hours,
            best,
            self.rivals.as_ref().map_or(f64::NAN, |rivals| rivals.foresight_hours.min(best).min(own)),
        ]
    }

    fn ratios(&self) -> [f64; 3] {
        self.others().map(|hours| self.slo.replica_hours / hours)
    }
}

/// The table with a last line that sums it up, and whether every target was met.
pub fn verdict(cells: &[Cell], hopeless: &[String]) -> (String, bool) {
    let header = [
        "DAY",
        "START",
        "SLO",
        "WITHIN",
        "EVENTS",
        "FIXED",
        "TUNED",
        "FORESIGHT",
        "SLO/FIXED",
        "SLO/BEST",
        "SETTING",
    ];
    let figure = |value: Option<f64>, digits: usize| {
        value.filter(|value| value.is_finite()).map_or("-".into(), |value| format!("{value:.digits$}"))
    };
    let row = |cell: &Cell| {
        let ([against_fixed, against_best, _], rivals) = (cell.ratios(), cell.rivals.as_ref());
        vec![
            cell.day.clone(),
            seconds(cell.setup.startup_seconds),
            figure(Some(cell.slo.replica_hours), 0),
            percent(cell.slo.attained),
            cell.slo.scale_events.to_string(),
            format!("{:.0} ({})", cell.fixed_hours, cell.fleet),
            figure(rivals.and_then(|rivals| rivals.tuned_hours), 0),
            figure(Some(cell.others()[2]), 0),
            figure(Some(against_fixed), 2),
            figure(Some(against_best), 2),
            rivals.map_or("-".into(), |rivals| rivals.setting.clone()),
        ]
    };
    let mean = |which: usize| {
        (cells.iter().map(|cell| cell.ratios()[which].ln()).sum::<f64>() / cells.len() as f64).exp()
    };
    let ([fixed, best, foresight], total) = ([0, 1, 2].map(mean), cells.len());
    let met = cells.iter().filter(|cell| cell.is_met()).count();
    let near = cells.iter().filter(|cell| cell.ratios()[0] <= AGAINST_FIXED).count();
    let passed = met == total && near == total && best <= AGAINST_BEST && foresight <= AGAINST_FORESIGHT;
    let mut text = format!(
        "Simulated GPU-hours on whole days.\n\n{}\n\n",
        aligned(&header.map(str::to_owned), cells.iter().map(row))
    );
    if !hopeless.is_empty() {
        text += &format!(
            "No fixed fleet of up to {} meets the objective on: {}.\n",
            DEFAULT_BOUNDS.1,
            hopeless.join("; ")
        );
    }
    text += &format!(
        "{}: of {total} cells SLO meets the objective in {met}, and is within 5% of the fixed fleet or under it in {near}. By the \
         geometric mean its GPU-hours are {fixed:.3} of fixed, {best:.3} of the better of fixed and tuned (target \
         {AGAINST_BEST}) and {} of foresight (target {AGAINST_FORESIGHT}).\n",
        if passed { "PASS" } else { "MISS" },
        figure(Some(foresight), 3),
    );
    (text, passed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_target_can_fail_the_benchmark() {
        let passes = |(replica_hours, attained), fixed_hours, tuned_hours, foresight_hours| {
            let rivals = Some(Rivals { tuned_hours, setting: String::new(), foresight_hours });
            let slo = Score { replica_hours, attained, scale_events: 0 };
            verdict(
                &[Cell { day: String::new(), setup: Setup::default(), slo, fleet: 1, fixed_hours, rivals }],
                &[],
            )
            .1
        };
        assert!(passes((100.0, 0.99), 110.0, Some(101.0), 81.0) && passes((100.0, 0.99), 110.0, None, 81.0));
        assert!(!passes((100.0, 0.989), 110.0, Some(101.0), 81.0));
        assert!(!passes((100.0, 0.99), 99.0, Some(101.0), 81.0));
        assert!(!passes((100.0, 0.99), 110.0, Some(99.0), 81.0));
        assert!(!passes((100.0, 0.99), 110.0, Some(101.0), 79.0));
    }
}
