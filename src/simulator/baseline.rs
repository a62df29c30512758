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
/// For a load of more than twice this many requests, the planner searches on an excerpt of about this many.
const EXCERPT_REQUESTS: u64 = 3_000_000;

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

    fn mean_replicas(&self) -> f64 {
        self.replicas.iter().copied().map(f64::from).sum::<f64>() / self.replicas.len() as f64
    }
}

impl Scaler for Schedule {
    fn initial(&self) -> u32 {
        self.replicas[0]
    }

    fn decide(&mut self, now: f64, _: &Cluster) -> u32 {
        self.replicas[((now / self.slot_seconds) as usize).min(self.replicas.len() - 1)]
    }
}

/// The fewest replicas that meet the objective, or `None` if no number does.
pub fn cheapest_fixed(traffic: &Traffic, setup: &Setup, demand: &Demand) -> Result<Option<u32>> {
    if demand.attainable < setup.goal.share {
        return Ok(None);
    }
    let meets = |replicas: &u32| Ok(score_if_met(traffic, setup, &mut Schedule::fixed(*replicas))?.is_some());
    // The guess is usually right, and then it and the size below it are the only replays.
    let guess = demand.fluid_fleet(setup).min(MAX_REPLICAS);
    let (mut too_few, mut enough) = match in_parallel(&[guess - 1, guess], meets)?[..] {
        [true, _] => (0, Some(guess - 1)),
        [_, true] => (guess - 1, Some(guess)),
        _ => (guess, None),
    };
    let mut stride = (guess / 20).max(1);
    loop {
        let next = match enough {
            Some(enough) if enough - too_few == 1 => return Ok(Some(enough)),
            Some(enough) => enough.saturating_sub(stride).max(too_few.midpoint(enough)),
            None if too_few == MAX_REPLICAS => return Ok(None),
            None => too_few.saturating_add(stride).min(MAX_REPLICAS),
        };
        if meets(&next)? {
            enough = Some(next);
        } else {
            too_few = next;
        }
        stride = stride.saturating_mul(2);
    }
}

/// The cheapest schedule found that meets the objective; at worst, the `fixed` fleet that does.
pub fn foresight(traffic: &Traffic, setup: &Setup, demand: &Demand, fixed: u32) -> Result<Schedule> {
    let one_in = traffic.len() / EXCERPT_REQUESTS;
    let excerpt = (one_in > 1).then(|| traffic.excerpt(one_in)).transpose()?;
    let its_demand = excerpt.as_ref().map(|excerpt| Demand::of(excerpt, setup)).transpose()?;
    let (searched, its_demand) = excerpt.as_ref().zip(its_demand.as_ref()).unwrap_or((traffic, demand));
    let search = |&smoothing: &f64| {
        Ok(least_headroom(searched, setup, its_demand, fixed, smoothing)?.map(|found| (smoothing, found)))
    };
    let found = in_parallel(&SMOOTHING_SECONDS, search)?.into_iter().flatten();
    let cheapest = found.min_by(|(_, a), (_, b)| a.1.replica_hours.total_cmp(&b.1.replica_hours));
    let fixed_hours = f64::from(fixed) * searched.seconds() / 3600.0;
    if let Some((smoothing, (mut headroom, _))) =
        cheapest.filter(|(_, (_, score))| score.replica_hours < fixed_hours)
    {
        let smoothed = demand.smoothed(smoothing);
        for _ in 0..10 {
            let mut schedule = Schedule::following(&smoothed, headroom, fixed, demand, setup);
            if excerpt.is_none() || score_if_met(traffic, setup, &mut schedule)?.is_some() {
                return Ok(schedule);
            }
            headroom *= HEADROOM_PRECISION;
        }
    }
    Ok(Schedule::fixed(fixed))
}

/// Finds the least headroom over the smoothed demand that meets the objective.
fn least_headroom(
    traffic: &Traffic,
    setup: &Setup,
    demand: &Demand,
    fixed: u32,
    smoothing: f64,
) -> Result<Option<(f64, Score)>> {
    let smoothed = demand.smoothed(smoothing);
    let (mut low, mut high, mut best) = (0.75, f64::INFINITY, None);
    let mut headroom = 1.1;
    while high / low > HEADROOM_PRECISION && low < 20.0 {
        let mut schedule = Schedule::following(&smoothed, headroom, fixed, demand, setup);
        if schedule.mean_replicas() >= f64::from(fixed) {
            // No cheaper than the fixed fleet, whatever a replay would show.
            high = headroom;
        } else if let Some(score) = score_if_met(traffic, setup, &mut schedule)? {
            (high, best) = (headroom, Some((headroom, score)));
        } else {
            low = headroom;
        }
        headroom = if high.is_finite() { (low * high).sqrt() } else { low * low.max(1.2) };
    }
    Ok(best)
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
