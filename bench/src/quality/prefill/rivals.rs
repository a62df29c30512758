//! Two pools scaled by targets that are chosen in hindsight: apart, or in a fixed ratio.

use anyhow::{Context, Result};
use inferscale::harness::pools::Scalers;
use inferscale::harness::{
    Autoscaler, Cluster, DEFAULT_BOUNDS, Design, Goal, MAX_REPLICAS, Metric, Phase, PoolSampler, Scaler,
    Search, Setup, StrategyKind, Traffic, in_parallel, three_digits,
};

use super::PoolsScore;

/// The share of the replicas that do prefill, from 1:3 to 3:1.
const PREFILL_SHARES: [f64; 7] = [0.25, 0.33, 0.42, 0.5, 0.58, 0.67, 0.75];
/// Both targets are moved together, by a factor within these bounds that is found to about 2%.
const FACTORS: (f64, f64) = (0.7, 1.45);
const BISECTIONS: u32 = 5;

/// With a `prefill_share` this is one autoscaler with a source on each pool, of which the larger answer
/// wins. A single source would be a weaker rival, blind to whichever pool it does not watch.
struct Targets<'a> {
    each: [Autoscaler<'a>; 2],
    prefill_share: Option<f64>,
}

impl Scalers for Targets<'_> {
    fn each(&self) -> [&PoolSampler<'_>; 2] {
        self.each.each_ref().map(|alone| &alone.pools[0])
    }

    fn decide(&mut self, now: f64, pools: [&Cluster; 2]) -> [u32; 2] {
        let wanted = [0, 1].map(|phase| self.each[phase].decide(now, pools[phase]));
        self.prefill_share.map_or(wanted, |share| in_ratio(wanted, share))
    }
}

/// The smallest fleet of that ratio, to the nearest replica, that gives each pool what it wants.
fn in_ratio(wanted: [u32; 2], prefill_share: f64) -> [u32; 2] {
    let split = |all: u32| {
        let prefill = (f64::from(all) * prefill_share).round() as u32;
        [prefill, all - prefill]
    };
    let mut fleets = (wanted[0] + wanted[1]..MAX_REPLICAS).map(split);
    fleets.find(|fleet| fleet[0] >= wanted[0] && fleet[1] >= wanted[1]).unwrap_or(wanted)
}

pub struct Hindsight<'a> {
    pub traffic: &'a Traffic,
    pub setup: &'a Setup,
    pub initial: [u32; 2],
    pub progress: &'a (dyn Fn() + Sync),
}

impl Hindsight<'_> {
    /// The best fixed ratio, and the best autoscaler each. Nothing where no setting meets the objective.
    pub fn rivals(&self) -> Result<[Option<PoolsScore>; 2]> {
        let prompts = 0.7 * self.setup.engine.prefill_tokens_per_second;
        let designs = [
            self.alone(Phase::Prefill, self.initial[0], &[(Metric::PromptTokens, prompts)])?,
            self.alone(Phase::Decode, self.initial[1], &[(Metric::Running, 80.0), (Metric::Cache, 0.3)])?,
        ];
        let shares: Vec<_> = PREFILL_SHARES.map(Some).into_iter().chain([None]).collect();
        let mut found = in_parallel(&shares, |share| self.together(&designs, *share))?;
        let apart = found.pop().flatten();
        let hours = |outcome: &PoolsScore| outcome.score.replica_hours;
        Ok([found.into_iter().flatten().min_by(|a, b| hours(a).total_cmp(&hours(b))), apart])
    }

    /// The strategy, metric, target, window and cooldown for one pool, with half the allowed misses.
    fn alone(&self, phase: Phase, initial: u32, guesses: &[(Metric, f64)]) -> Result<Design> {
        let goal = Goal { share: self.setup.goal.share.midpoint(1.0), ..self.setup.goal };
        let (setup, (min, max)) = (&Setup { goal, ..self.setup.clone() }, DEFAULT_BOUNDS);
        let designs = StrategyKind::for_targets().flat_map(|strategy| {
            guesses.iter().map(move |(metric, target)| {
                Design { phase, ..Design::new(strategy, min, max) }.with_source(*metric, *target)
            })
        });
        let search =
            Search { traffic: self.traffic, setup, initial, add_queue: false, progress: self.progress };
        let best = search.run(&designs.collect::<Vec<_>>())?.into_iter().next();
        Ok(best.context("the load gives the engines no work")?.design)
    }

    fn together(&self, designs: &[Design; 2], prefill_share: Option<f64>) -> Result<Option<PoolsScore>> {
        let ((mut low, mut high), mut best) = (FACTORS, None::<PoolsScore>);
        for _ in 0..BISECTIONS {
            let (factor, mut designs) = ((low * high).sqrt(), designs.clone());
            for source in designs.iter_mut().flat_map(|design| &mut design.sources) {
                source.target = three_digits(source.target * factor);
            }
            let each = [0, 1].map(|phase| Autoscaler::new(&designs[phase], self.initial[phase]));
            let ratio = prefill_share.map(|share| format!("{:.0}% prefill; ", share * 100.0));
            let setting = format!("{}{}; {}", ratio.unwrap_or_default(), designs[0], designs[1]);
            let outcome =
                PoolsScore::of(self.traffic, self.setup, &mut Targets { each, prefill_share }, setting)?;
            if !self.setup.goal.met_by(&outcome.score) {
                high = factor;
                continue;
            }
            low = factor;
            if best.as_ref().is_none_or(|best| outcome.score.replica_hours < best.score.replica_hours) {
                best = Some(outcome);
            }
        }
        (self.progress)();
        Ok(best)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fixed_ratio_covers_the_needier_pool_and_does_not_creep() {
        for (wanted, share, fleet) in [([6, 1], 0.5, [6, 5]), ([1, 6], 0.25, [2, 6]), ([3, 9], 0.25, [3, 9])]
        {
            assert_eq!([in_ratio(wanted, share), in_ratio(fleet, share)], [fleet; 2]);
        }
    }
}
