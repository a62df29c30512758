//! Several models under one budget, beside a fixed share each.
//!
//! On each day, the busiest clients that a fixed fleet can serve become separate SLO models, each scaled
//! to the same peak. The busiest has the higher priority; the others are equals, and none has a guarantee.

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use inferscale::harness::fleet::{FleetScore, Model, ModelTraffic, replay, replay_until};
use inferscale::harness::{
    Budget, DEFAULT_BOUNDS, Demand, Design, MemberEntry, MemberId, Schedule, Setup, aligned, cheapest_fixed,
    in_parallel, percent, score_if_met,
};

use super::production::{DAY, Production};

/// Counted from 0: the first two of the second week.
const DAYS: [u32; 2] = [7, 8];
const MODELS: usize = 5;
/// Each model's busiest ten minutes, in fully busy replicas.
const PEAK_WORK: f64 = 5.0;
/// A model that misses its objective even with no budget is unharmed by a pool that costs it no more
/// than this share of its requests.
const HARM: f64 = 0.001;
/// The pool over the fixed shares, at most.
const AGAINST_FIXED: f64 = 0.75;

struct Day {
    number: u32,
    models: Vec<Model>,
    /// Each model's cheapest fixed fleet.
    fixed: Vec<u32>,
    passed_over: Vec<String>,
    unlimited: FleetScore,
    /// The smallest pool that harms no model, and one a fifth smaller.
    enough: (u32, FleetScore),
    short: (u32, FleetScore),
}

/// The table, and whether every target was met.
pub fn run(production: &[Production], seed: u64, progress: &ProgressBar) -> Result<(String, bool)> {
    progress.set_message("budget");
    let days = in_parallel(&DAYS, |day| {
        Day::measure(production, *day, seed).with_context(|| format!("day {}", day + 1))
    })?;
    let passed = days.iter().all(Day::passes);
    let tables: String = days.iter().map(Day::to_text).collect();
    let text = format!(
        "Simulated: each model's share of requests within its objective, by the size of the pool.\n\n{tables}\
         {}: the targets are that all meet their objectives on 25% fewer GPUs than fixed shares, and that \
         the top priority does on a fifth fewer again.\n",
        if passed { "PASS" } else { "MISS" }
    );
    Ok((text, passed))
}

/// Each client's part of a day; those that ask for the most work first.
fn clients(models: &[Production], start: f64) -> Vec<Production> {
    let days = models.iter().map(|model| model.during(start..start + DAY));
    let each =
        |day: Production| day.clients().into_iter().map(move |client| day.of_clients(client, &[client]));
    let mut found: Vec<_> =
        days.flat_map(each).map(|client| (client.sorted_work().iter().sum(), client)).collect();
    found.sort_by(|(a, _), (b, _)| f64::total_cmp(b, a));
    found.into_iter().map(|(_, client)| client).collect()
}

/// The busiest model has the higher priority, and each model's namespace is its priority.
fn pool(gpus: u32) -> Budget {
    let entry =
        |priority: i32| MemberEntry { namespace: priority.to_string(), priority, ..MemberEntry::default() };
    Budget { gpus, entries: vec![entry(0), entry(1)] }
}

/// Bisects between one GPU a model and what they hold with no limit.
fn smallest_pool(models: &[Model], unlimited: &FleetScore) -> Result<(u32, FleetScore)> {
    let floor = |place: usize| {
        let (goal, alone) = (models[place].setup.goal.share, unlimited.models[place].attained);
        if alone >= goal { goal } else { alone - HARM }
    };
    let is_lost = |place: usize, missed: u64| {
        missed as f64 > ((1.0 - floor(place)) * models[place].load.traffic.len() as f64).ceil()
    };
    let is_unharmed = |outcome: &FleetScore| {
        outcome.models.iter().enumerate().all(|(place, score)| score.attained >= floor(place))
    };
    let (mut too_few, mut enough) =
        (models.len() as u32 - 1, (unlimited.peak_gpus as u32, unlimited.clone()));
    while enough.0 > too_few + 1 {
        let gpus = too_few.midpoint(enough.0);
        match replay_until(models, &pool(gpus), is_lost)?.filter(is_unharmed) {
            Some(outcome) => enough = (gpus, outcome),
            None => too_few = gpus,
        }
    }
    Ok(enough)
}

impl Day {
    fn measure(production: &[Production], index: u32, seed: u64) -> Result<Self> {
        let (start, (min, max)) = (f64::from(index) * DAY, DEFAULT_BOUNDS);
        let (mut models, mut fixed, mut passed_over) = (Vec::new(), Vec::new(), Vec::new());
        for (rank, client) in (0..).zip(clients(production, start)) {
            // A seed each, or the models' bursts would coincide.
            let setup = Setup { seed: seed.wrapping_add(rank), ..Setup::default() };
            let peak = client.sorted_work().last().copied().unwrap_or(PEAK_WORK);
            let traffic = client.draw(PEAK_WORK / peak, setup.seed)?.context("a client has no request")?;
            let name = client.name;
            let fleet = match score_if_met(&traffic, &setup, &mut Schedule::fixed(max), &mut ())? {
                Some(_) => cheapest_fixed(&traffic, &setup, &Demand::of(&traffic, &setup)?)?,
                None => None,
            };
            let Some(fleet) = fleet else {
                passed_over.push(name);
                continue;
            };
            let (load, design) =
                (ModelTraffic::of_curve(traffic, start), Design::pursuing(setup.goal.objective(), min, max));
            let namespace = i32::from(models.is_empty()).to_string().into();
            let id = MemberId { namespace, name: name.into(), ..MemberId::default() };
            models.push(Model { id, design, initial: load.opening(&setup)?, setup, load });
            fixed.push(fleet);
            if models.len() == MODELS {
                break;
            }
        }
        ensure!(
            models.len() == MODELS,
            "fewer than {MODELS} clients that a fixed fleet can serve; give models that cover this day"
        );
        let unlimited = replay(&models, &pool(u32::MAX))?;
        let enough = smallest_pool(&models, &unlimited)?;
        let fewer = enough.0 * 4 / 5;
        let short = (fewer, replay(&models, &pool(fewer))?);
        Ok(Self { number: index + 1, models, fixed, passed_over, unlimited, enough, short })
    }

    fn meets(&self, outcome: &FleetScore, place: usize) -> bool {
        outcome.models[place].attained >= self.models[place].setup.goal.share
    }

    fn met(&self) -> usize {
        (0..MODELS).filter(|place| self.meets(&self.enough.1, *place)).count()
    }

    fn against_fixed(&self) -> f64 {
        f64::from(self.enough.0) / f64::from(self.fixed.iter().sum::<u32>())
    }

    fn passes(&self) -> bool {
        self.met() == MODELS && self.against_fixed() <= AGAINST_FIXED && self.meets(&self.short.1, 0)
    }

    fn to_text(&self) -> String {
        let header = [
            format!("DAY {}", self.number),
            "PRIORITY".into(),
            "FIXED".into(),
            "OWN PEAK".into(),
            "NO LIMIT".into(),
            format!("POOL OF {}", self.enough.0),
            format!("POOL OF {}", self.short.0),
        ];
        let outcomes = [&self.unlimited, &self.enough.1, &self.short.1];
        let row = |(place, model): (usize, &Model)| {
            let mut cells = vec![model.id.name.to_string(), model.id.namespace.to_string()];
            cells.extend([self.fixed[place], self.unlimited.models[place].peak_gpus].map(|n| n.to_string()));
            cells.extend(outcomes.map(|outcome| percent(outcome.models[place].attained)));
            cells
        };
        let passed_over = match &self.passed_over[..] {
            [] => String::new(),
            names => format!("No fixed fleet of up to {} serves: {}.\n", DEFAULT_BOUNDS.1, names.join(", ")),
        };
        format!(
            "{}\n\n{passed_over}Fixed shares take {} GPUs, and the models with no limit peak at {} together. The \
             smallest pool that harms none is {}, {:.2} of fixed (target {AGAINST_FIXED}), and in it {} of {MODELS} \
             meet the objective. With {} the top priority {} it.\n\n",
            aligned(&header, self.models.iter().enumerate().map(row)),
            self.fixed.iter().sum::<u32>(),
            self.unlimited.peak_gpus,
            self.enough.0,
            self.against_fixed(),
            self.met(),
            self.short.0,
            if self.meets(&self.short.1, 0) { "meets" } else { "misses" },
        )
    }
}
