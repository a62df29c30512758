//! Whole production weeks: SLO beside a fixed fleet, perfect foresight, and a threshold that was tuned on
//! the week before.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use inferscale::harness::{
    Autoscaler, DEFAULT_BOUNDS, Demand, Design, Event, Metric, Observer, Score, Search, Setup, StrategyKind,
    Traffic, baseline, in_parallel, replay, standard_designs,
};
use serde::{Deserialize, Serialize};

use super::production::{DAY, Production};

const STARTUP_SECONDS: [f64; 2] = [120.0, 300.0];
/// The fully busy replicas of the week's median ten minutes.
const MEDIAN_WORK: [f64; 2] = [2.0, 8.0];
const MEDIAN_WORK_OF_A_PART: f64 = 3.0;
const MEDIAN_WORK_OF_THE_THRESHOLDS: f64 = 4.0;

/// What one load is there to show.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    WholeModel,
    /// Some of a model's clients, which are burstier than all of them together.
    FewClients,
    /// A manifest with thresholds, which must not cycle.
    Thresholds,
}

struct Load {
    purpose: Purpose,
    clients: Production,
    median_work: f64,
}

/// What does not depend on the autoscaler that is being judged, and takes most of the time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rivals {
    pub fixed_replicas: u32,
    pub fixed_hours: f64,
    pub foresight_hours: f64,
    pub tuned: Option<TunedRival>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TunedRival {
    pub setting: String,
    pub hours: f64,
    pub attained: f64,
}

pub struct Cell {
    pub purpose: Purpose,
    pub load: String,
    pub median_work: f64,
    pub setup: Setup,
    pub score: Score,
    pub worst_day: f64,
    /// Nothing where no fixed fleet meets the objective.
    pub rivals: Option<Rivals>,
}

/// Each day's requests, and those of them that were in time.
#[derive(Default)]
struct Days(Vec<[f64; 2]>);

impl Observer for Days {
    fn request(&mut self, event: &Event, within_objective: bool) {
        let (Event::Finished { request, .. } | Event::GaveUp { request, .. }) = event else { return };
        let day = (request.at / DAY) as usize;
        self.0.resize(self.0.len().max(day + 1), [0.0; 2]);
        self.0[day] = [self.0[day][0] + 1.0, self.0[day][1] + f64::from(within_objective)];
    }
}

fn loads(models: &[Production]) -> Vec<Load> {
    let mut loads = Vec::new();
    for model in models {
        let whole = |purpose, median_work| Load { purpose, clients: model.clone(), median_work };
        loads.extend(MEDIAN_WORK.map(|work| whole(Purpose::WholeModel, work)));
        loads.push(whole(Purpose::Thresholds, MEDIAN_WORK_OF_THE_THRESHOLDS));
        let ranked = model.clients();
        let few: Vec<_> = ranked.iter().copied().skip(1).take(4).collect();
        let half: Vec<_> = ranked.iter().copied().skip(1).step_by(2).collect();
        loads.extend([("clients 2-5", few), ("half", half)].map(|(label, clients)| Load {
            purpose: Purpose::FewClients,
            clients: model.of_clients(label, &clients),
            median_work: MEDIAN_WORK_OF_A_PART,
        }));
    }
    loads
}

/// The README's manifest with targets, given room to grow.
fn thresholds() -> Result<Design> {
    let strategy = StrategyKind::named("HPA").context("there is no HPA strategy")?;
    let mut design =
        Design::new(strategy, 1, 40).with_source(Metric::Running, 30.0).with_source(Metric::Waiting, 5.0);
    (design.settings.window, design.settings.down.cooldown) =
        (Duration::from_secs(180), Duration::from_secs(1800));
    Ok(design)
}

pub struct Run<'a> {
    /// Counted from 1. The first has no week before it to tune on.
    pub week: u32,
    pub seed: u64,
    /// Where the rivals are kept between runs.
    pub cache: Option<&'a Path>,
    pub progress: &'a ProgressBar,
}

impl Run<'_> {
    pub fn cells(&self, models: &[Production]) -> Result<Vec<Cell>> {
        let stored = self.cache.and_then(|path| serde_json::from_slice(&std::fs::read(path).ok()?).ok());
        let (mut known, mut cells): (BTreeMap<String, Vec<Option<Rivals>>>, _) =
            (stored.unwrap_or_default(), Vec::new());
        let loads = loads(models);
        self.progress.set_length(loads.len() as u64);
        for load in &loads {
            let key = format!(
                "{}, work {}, week {}, seed {}",
                load.clients.name, load.median_work, self.week, self.seed
            );
            self.progress.set_message(key.clone());
            let found = self.cells_of(load, known.get(&key).cloned()).context(key.clone())?;
            known.insert(key, found.iter().map(|cell| cell.rivals.clone()).collect());
            cells.extend(found);
            if let Some(path) = self.cache {
                std::fs::write(path, serde_json::to_vec(&known)?)
                    .with_context(|| format!("cannot write {}", path.display()))?;
            }
            self.progress.inc(1);
        }
        Ok(cells)
    }

    fn cells_of(&self, load: &Load, known: Option<Vec<Option<Rivals>>>) -> Result<Vec<Cell>> {
        let work = load.clients.week(self.week).sorted_work();
        let factor = load.median_work / work.get(work.len() / 2).context("it has no such week")?;
        let draw = |week| load.clients.week(week).draw(factor, self.seed)?.context("a week has no request");
        let startups = &STARTUP_SECONDS[usize::from(load.purpose != Purpose::WholeModel)..];
        let setup = |&startup_seconds: &f64| Setup { startup_seconds, seed: self.seed, ..Setup::default() };
        let (traffic, setups): (_, Vec<_>) = (draw(self.week)?, startups.iter().map(setup).collect());
        let rivals = match known {
            Some(rivals) => rivals,
            None => {
                let has_tuned_rival = load.purpose == Purpose::WholeModel && self.week > 1;
                rivals(&traffic, has_tuned_rival.then(|| draw(self.week - 1)).transpose()?.as_ref(), &setups)?
            }
        };
        in_parallel(&setups.into_iter().zip(rivals).collect::<Vec<_>>(), |(setup, rivals)| {
            let design = match load.purpose {
                Purpose::Thresholds => thresholds()?,
                _ => Design::pursuing(setup.goal.objective(), DEFAULT_BOUNDS.0, DEFAULT_BOUNDS.1),
            };
            let initial = rivals.as_ref().map_or(DEFAULT_BOUNDS.1, |rivals| rivals.fixed_replicas);
            let mut days = Days::default();
            let score = replay(&traffic, setup, &mut Autoscaler::new(&design, initial), &mut days)?;
            Ok(Cell {
                purpose: load.purpose,
                load: load.clients.name.clone(),
                median_work: load.median_work,
                setup: setup.clone(),
                score,
                worst_day: days.0.iter().map(|[all, within]| within / all).fold(1.0, f64::min),
                rivals: rivals.clone(),
            })
        })
    }
}

/// For each of the `setups`, which differ only in their start-up time.
fn rivals(traffic: &Traffic, week_before: Option<&Traffic>, setups: &[Setup]) -> Result<Vec<Option<Rivals>>> {
    let demand = Demand::of(traffic, &setups[0])?;
    let Some(fixed_replicas) = baseline::cheapest_fixed(traffic, &setups[0], &demand)? else {
        return Ok(vec![None; setups.len()]);
    };
    let fixed_hours = f64::from(fixed_replicas) * traffic.seconds() / 3600.0;
    let before =
        week_before.map(|before| anyhow::Ok((before, Demand::of(before, &setups[0])?))).transpose()?;
    in_parallel(setups, |setup| {
        let tune = |(before, demand): &(&Traffic, Demand)| {
            let designs = standard_designs(demand, DEFAULT_BOUNDS.0, DEFAULT_BOUNDS.1);
            let search =
                Search { traffic: before, setup, initial: fixed_replicas, add_queue: true, progress: &|| {} };
            let design =
                search.quickest(&designs, demand)?.context("the load gives the engines no work")?.design;
            let score = replay(traffic, setup, &mut Autoscaler::new(&design, fixed_replicas), &mut ())?;
            anyhow::Ok(TunedRival {
                setting: design.to_string(),
                hours: score.replica_hours,
                attained: score.attained,
            })
        };
        let foresight = baseline::foresight(traffic, setup, &demand, fixed_replicas)?;
        let foresight_hours = foresight.map_or(fixed_hours, |score| score.replica_hours);
        Ok(Some(Rivals {
            fixed_replicas,
            fixed_hours,
            foresight_hours,
            tuned: before.as_ref().map(tune).transpose()?,
        }))
    })
}
