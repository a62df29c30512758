//! What an autoscaler is measured against: the cheapest fixed fleet that meets the objective, and
//! the cheapest schedule found by a planner that knows the whole load in advance.

use anyhow::Result;

use super::cluster::Cluster;
use super::demand::Demand;
use super::replay::{Scaler, Score, score_if_met};
use super::traffic::Traffic;
use super::{MAX_REPLICAS, Setup, in_parallel, percent};

/// The spans that the planner averages demand over. Short ones follow bursts, long ones ignore noise.
const SMOOTHING_SECONDS: [f64; 2] = [10.0, 120.0];
/// The planner stops when it knows its headroom to this ratio.
const HEADROOM_PRECISION: f64 = 1.025;

/// Replicas to have ordered in each slot of time; the last entry holds from then on.
#[derive(Clone, Debug)]
pub struct Schedule {
    slot_seconds: f64,
    replicas: Vec<u32>,
}

impl Schedule {
    pub fn fixed(replicas: u32) -> Self {
        Self { slot_seconds: 1.0, replicas: vec![replicas] }
    }

    /// Has `needed` replicas ready in each slot, by ordering them one start-up time ahead. A pod
    /// is kept through any lull that is shorter than starting another would take.
    fn ahead_of(needed: impl DoubleEndedIterator<Item = u32>, slot_seconds: f64, startup: f64) -> Self {
        let lead = (startup / slot_seconds).ceil() as usize;
        let mut coming = std::collections::VecDeque::<(usize, u32)>::new();
        let highest_coming = |(back, needed)| {
            while coming.pop_back_if(|(_, later)| *later <= needed).is_some() {}
            coming.push_back((back, needed));
            coming.pop_front_if(|(at, _)| *at + lead < back);
            coming[0].1
        };
        let mut replicas: Vec<_> = needed.rev().enumerate().map(highest_coming).collect();
        replicas.reverse();
        Self { slot_seconds, replicas }
    }

    fn following(smoothed: &[f64], headroom: f64, fixed: u32, demand: &Demand, setup: &Setup) -> Self {
        // More than the fixed fleet at the peak lets the planner spend its misses on other hours.
        let most = (fixed + fixed.div_ceil(4)).min(MAX_REPLICAS);
        let needed = smoothed.iter().map(|busy| ((busy * headroom).ceil() as u32).clamp(1, most));
        Self::ahead_of(needed, demand.slot_seconds, setup.startup_seconds)
    }

    fn at(&self, now: f64) -> u32 {
        self.replicas[((now / self.slot_seconds) as usize).min(self.replicas.len() - 1)]
    }

    fn mean_replicas(&self) -> f64 {
        self.replicas.iter().copied().map(f64::from).sum::<f64>() / self.replicas.len() as f64
    }
}

impl Scaler for Schedule {
    fn initial(&self) -> u32 {
        self.replicas[0]
    }

    fn decide(&mut self, now: f64, _: &Cluster) -> u32 {
        self.at(now)
    }
}

/// Replays a schedule, and gives its replica-hours with whatever else the caller keeps, if it meets the objective.
pub trait Judge<T>: Fn(&mut Schedule) -> Result<Option<(f64, T)>> + Sync {}

impl<T, F: Fn(&mut Schedule) -> Result<Option<(f64, T)>> + Sync> Judge<T> for F {}

fn by_score(traffic: &Traffic, setup: &Setup) -> impl Judge<Score> {
    |schedule: &mut Schedule| {
        Ok(score_if_met(traffic, setup, schedule, &mut ())?.map(|score| (score.replica_hours, score)))
    }
}

fn by_fluid(demand: &Demand, setup: &Setup) -> impl Judge<()> {
    |schedule: &mut Schedule| {
        let score = demand.fluid.score_sizes(setup, |now| schedule.at(now));
        Ok(setup.goal.met_by(&score).then_some((score.replica_hours, ())))
    }
}

/// The fewest replicas that meet the objective, or `None` if no number does.
pub fn cheapest_fixed(traffic: &Traffic, setup: &Setup, demand: &Demand) -> Result<Option<u32>> {
    Ok(cheapest_fixed_by(&by_score(traffic, setup), setup, demand)?.map(|(replicas, _)| replicas))
}

pub fn cheapest_fixed_by<T: Send>(
    judge: &impl Judge<T>,
    setup: &Setup,
    demand: &Demand,
) -> Result<Option<(u32, T)>> {
    if demand.attainable < setup.goal.share {
        return Ok(None);
    }
    // The fluid model's answer is usually right, and then it and the size below it are the only replays.
    let guess = fewest(&by_fluid(demand, setup), (2.0 * demand.mean_replicas).ceil() as u32)?;
    fewest(judge, guess.map_or(MAX_REPLICAS, |(replicas, ())| replicas))
}

fn fewest<T: Send>(judge: &impl Judge<T>, guess: u32) -> Result<Option<(u32, T)>> {
    let attempt =
        |replicas: &u32| Ok(judge(&mut Schedule::fixed(*replicas))?.map(|(_, kept)| (*replicas, kept)));
    let guess = guess.clamp(1, MAX_REPLICAS);
    let mut enough =
        in_parallel(&[guess - 1, guess][usize::from(guess == 1)..], attempt)?.into_iter().flatten().next();
    let mut too_few = match &enough {
        Some((replicas, _)) if *replicas < guess => 0,
        Some(_) => guess - 1,
        None => guess,
    };
    let mut stride = (guess / 20).max(1);
    loop {
        let next = match &enough {
            Some((replicas, _)) if replicas - too_few == 1 => return Ok(enough),
            Some((replicas, _)) => replicas.saturating_sub(stride).max(too_few.midpoint(*replicas)),
            None if too_few == MAX_REPLICAS => return Ok(None),
            None => too_few.saturating_add(stride).min(MAX_REPLICAS),
        };
        match attempt(&next)? {
            None => too_few = next,
            found => enough = found,
        }
        stride = stride.saturating_mul(2);
    }
}

/// The score of the cheapest schedule found that meets the objective; nothing if none beats the `fixed` fleet.
pub fn foresight(traffic: &Traffic, setup: &Setup, demand: &Demand, fixed: u32) -> Result<Option<Score>> {
    foresight_by(&by_score(traffic, setup), setup, demand, fixed)
}

pub fn foresight_by<T: Send>(
    judge: &impl Judge<T>,
    setup: &Setup,
    demand: &Demand,
    fixed: u32,
) -> Result<Option<T>> {
    let mut screened = Vec::new();
    for smoothing in SMOOTHING_SECONDS {
        let planner = Planner { smoothed: demand.smoothed(smoothing), setup, demand, fixed };
        let found = planner.least_headroom(&by_fluid(demand, setup), 1.1)?;
        screened.push((found.map_or((f64::INFINITY, 1.1), |found| (found.hours, found.headroom)), planner));
    }
    screened.sort_by(|(a, _), (b, _)| a.0.total_cmp(&b.0));
    screened.truncate(if demand.is_large() { 1 } else { usize::MAX });
    let found = in_parallel(&screened, |((_, headroom), planner)| planner.least_headroom(judge, *headroom))?;
    Ok(found.into_iter().flatten().min_by(|a, b| a.hours.total_cmp(&b.hours)).map(|found| found.kept))
}

/// Makes schedules that follow the smoothed demand.
struct Planner<'a> {
    smoothed: Vec<f64>,
    setup: &'a Setup,
    demand: &'a Demand,
    fixed: u32,
}

struct Planned<T> {
    headroom: f64,
    hours: f64,
    kept: T,
}

impl Planner<'_> {
    /// Finds the least headroom that meets the objective, in ever longer strides from a first guess.
    fn least_headroom<T>(&self, judge: &impl Judge<T>, mut headroom: f64) -> Result<Option<Planned<T>>> {
        let (mut low, mut high, mut best, mut stride) = (0.0, f64::INFINITY, None, HEADROOM_PRECISION);
        while high / low > HEADROOM_PRECISION * 1.001 && low < 20.0 && high > 0.5 {
            let mut schedule =
                Schedule::following(&self.smoothed, headroom, self.fixed, self.demand, self.setup);
            if schedule.mean_replicas() >= f64::from(self.fixed) {
                // No cheaper than the fixed fleet, whatever a replay would show.
                high = headroom;
            } else if let Some((hours, kept)) = judge(&mut schedule)? {
                (high, best) = (headroom, Some(Planned { headroom, hours, kept }));
            } else {
                low = headroom;
            }
            headroom = match (low > 0.0, high.is_finite()) {
                (true, true) => (low * high).sqrt(),
                (true, false) => low * stride,
                (false, _) => high / stride,
            };
            stride *= stride;
        }
        Ok(best)
    }
}

/// Why `cheapest_fixed` found nothing, and what to change.
pub fn why_unattainable(setup: &Setup, demand: &Demand) -> String {
    if demand.attainable < setup.goal.share {
        format!(
            "No fleet can meet the objective: even an idle replica serves only {} of these requests within it. \
             Relax the objective, or describe a faster engine.",
            percent(demand.attainable)
        )
    } else {
        format!(
            "No fleet of up to {MAX_REPLICAS} replicas, the simulator's limit, meets the objective. Lower the load."
        )
    }
}
