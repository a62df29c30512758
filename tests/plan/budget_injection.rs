//! Fault injection for a budget. From a seed: several models under any strategies, one of them with a
//! prefill pool and two of them alike. Their rounds come in any order, through pauses, scaling by hand,
//! invalid specs, members that are unreadable or blind, slow drains, lost writes and restarts of the
//! controller. Then all is calm until the pool settles, and the controller restarts once more.
//!
//! `SEEDS` and `SEED` are as for `injection`.

use fastrand::Rng;

use super::injection::seeds;
use super::rig::INTERVAL;
use super::sharing::{Model, Pool, SharedPool, Sight, Write, entry};
use super::*;

const STORMY_ROUNDS: u32 = 100;
/// Calm rounds are further apart, so that they outlast the longest drain and two trades between equals.
const CALM_ROUNDS: u32 = 80;
const CALM_INTERVAL: f64 = 10.0;
/// A pool has settled when nothing has moved for this many calm rounds.
const SETTLED_ROUNDS: u32 = 35;
const RESTARTED_ROUNDS: u32 = 25;
/// The places of the two models that are alike.
const TWINS: [usize; 2] = [0, 1];

const OVERDRAWN: &str = "growth takes the pool past its size";
const CUT: &str = "a member is cut below its guarantee and its demand";
const MOVED: &str = "a restart moves a settled pool";
const UNEQUAL: &str = "equals with the same demand end more than one replica apart";
const STARVED: &str = "a lower priority keeps what a higher one needs";

/// The rule that was broken, and how.
type Broken = (&'static str, String);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Stormy,
    Calm,
    Restarted,
}

struct Trial {
    shared: SharedPool,
    random: Rng,
    /// For each pool of each model, the GPUs that no round has seen, and so no controller could know of:
    /// those that it began with, and those that were added by hand.
    unseen_gpus: Vec<Vec<u32>>,
    /// For each pool of each model, the size that its load needs; or while that cannot be told, the
    /// part of that size which it has had ever since.
    demands: Vec<[u32; 2]>,
    checked: Checked,
}

/// How often each rule had something to check.
#[derive(Clone, Copy, Debug, Default)]
struct Checked {
    growths: u64,
    cuts: u64,
    settled: u64,
    /// Those after which nothing moved.
    restarts: u64,
    /// Those that would have moved no later with no restart, as when a peak of SLO runs out.
    moves_that_were_due: u64,
    short_equals: u64,
}

impl Trial {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut strategy = || StrategyKind::ALL[random.usize(..StrategyKind::ALL.len())];
        // SLO's demand counts its own queues, so two that are short would not have the same demand.
        let alike =
            StrategyKind::for_targets().nth(seed as usize % StrategyKind::for_targets().count()).unwrap();
        let mut models = vec![
            Model::new("twins/a", alike, 1, 0.5),
            Model::new("twins/b", alike, 1, 0.5),
            Model::with_prefill("split/a", 1, 0.5),
            Model::new("other/a", strategy(), 1, 0.5),
        ];
        models.extend(seed.is_multiple_of(5).then(|| Model::new("last/a", strategy(), 1, 0.5)));
        let mut entry = |namespace| MemberEntry {
            minimum_limit: (random.u8(..4) == 0).then(|| random.u32(..9)),
            ..entry(namespace, random.i32(0..2), random.u32(..2) * random.u32(..7))
        };
        let entries = ["twins", "split", "other", "last"].map(&mut entry).into();
        let twin_gpus = 1 << random.u32(..2);
        for (place, model) in models.iter_mut().enumerate() {
            for pool in &mut model.pools {
                let is_twin = TWINS.contains(&place);
                pool.gpus_per_replica = if is_twin { twin_gpus } else { 1 << random.u32(..3) };
                pool.drain_seconds = [0.0, 10.0, 90.0][random.usize(..3)];
                pool.rig.world.load = 8.0 * random.f64();
                let policy = &mut pool.rig.policy;
                (policy.limits.min, policy.limits.max) = (if is_twin { 1 } else { random.u32(1..4) }, 16);
                policy.settings.down.cooldown = Duration::from_secs(60);
                policy.settings.set_up_rate([2.0, 1000.0][random.usize(..2)]);
            }
        }
        let unseen_gpus =
            models.iter().map(|model| model.pools.iter().map(Pool::gpus_held).collect()).collect();
        let (demands, gpus) = (vec![[0; 2]; models.len()], random.u32(24..48));
        Self {
            shared: SharedPool::new(gpus, entries, models),
            random,
            unseen_gpus,
            demands,
            checked: Checked::default(),
        }
    }

    fn disturb(&mut self, model: usize) {
        let mut once_in = {
            let mut random = self.random.fork();
            move |rounds: u32| random.u32(..rounds) == 0
        };
        if once_in(250) {
            self.shared.restart();
        }
        let (random, pools) = (&mut self.random, &mut self.shared.models[model].pools);
        let (toggles_pause, toggles_spec) = (once_in(50), once_in(80));
        let is_invalid = (pools[0].sight == Sight::InvalidSpec) != toggles_spec;
        for pool in pools.iter_mut() {
            pool.rig.policy.limits.paused ^= toggles_pause;
            if once_in(20) {
                pool.rig.world.load = 12.0 * random.f64();
            }
            if once_in(40) {
                pool.rig.mute(0..random.usize(..=pool.replicas() as usize), 60.0 * random.f64());
            }
            pool.sight = match pool.sight {
                _ if is_invalid => Sight::InvalidSpec,
                Sight::Unreadable if !once_in(15) => Sight::Unreadable,
                _ if once_in(60) => Sight::Unreadable,
                _ if once_in(10) => Sight::Abandoned,
                _ => Sight::All,
            };
            pool.write =
                [Write::IsLost, Write::LandsUnseen].get(random.usize(..8)).copied().unwrap_or(Write::Lands);
        }
        let pool = &mut pools[0];
        if (pool.rig.policy.limits.paused || is_invalid) && pool.stale.is_none() && once_in(25) {
            let (held, after) = (pool.gpus_held(), random.u32(1..12));
            self.demands[model][0] = self.demands[model][0].min(pool.replicas()).min(after);
            pool.scale(after);
            self.unseen_gpus[model][0] += pool.gpus_held() - held;
        }
    }

    fn calm_down(&mut self) {
        let load = 1.5 + f64::from(self.random.u32(..14));
        TWINS.into_iter().for_each(|twin| self.shared.pool(twin).rig.world.load = load);
        for pool in self.shared.models.iter_mut().flat_map(|model| &mut model.pools) {
            (pool.sight, pool.write, pool.rig.policy.limits.paused) = (Sight::All, Write::Lands, false);
        }
    }

    /// Every model's round, in any order.
    fn round(&mut self, stage: Stage) -> Result<(), Broken> {
        let mut order: Vec<_> = (0..self.shared.models.len()).collect();
        self.random.shuffle(&mut order);
        for model in order {
            if stage == Stage::Stormy {
                self.disturb(model);
            }
            let plans = self.shared.plan(model);
            for (pool, unseen) in self.shared.models[model].pools.iter().zip(&mut self.unseen_gpus[model]) {
                *unseen *= u32::from(!matches!(pool.sight, Sight::All | Sight::InvalidSpec));
            }
            for (place, proposal) in
                plans.iter().enumerate().filter_map(|(place, plan)| Some((place, plan.proposal.as_ref()?)))
            {
                let is_known = proposal.bounds.hold.is_none() && !proposal.lacks_readings();
                let demand = if is_known { proposal.need } else { self.demands[model][place] };
                self.demands[model][place] = demand.min(proposal.desired);
                holds(MOVED, stage != Stage::Restarted || proposal.desired == proposal.current, || {
                    let policy = &self.shared.models[model].pools[place].rig.policy;
                    format!(
                        "model {model} from {}: {}",
                        proposal.current,
                        Decision::of(proposal, policy).unwrap_or_default()
                    )
                })?;
                self.check_growth(model, place, proposal)?;
                self.check_cut(model, place, proposal, demand)?;
            }
        }
        self.shared.pass(if stage == Stage::Calm { CALM_INTERVAL } else { INTERVAL });
        Ok(())
    }

    fn models_of<'a>(&'a self, entry: &'a MemberEntry) -> impl Iterator<Item = &'a Model> {
        self.shared.models.iter().filter(|model| *model.id.namespace == entry.namespace)
    }

    /// The GPUs of an entry's guarantee or of its minimums, whichever are more.
    fn owed(&self, entry: &MemberEntry) -> u32 {
        let pools = self.models_of(entry).flat_map(|model| &model.pools);
        let minimums: u32 = pools.map(|pool| pool.rig.policy.limits.min * pool.gpus_per_replica).sum();
        minimums.min(entry.minimum_limit.unwrap_or(u32::MAX)).max(entry.guaranteed)
    }

    /// The pool's size, or all that is owed if that is more.
    fn size_with_minimums(&self) -> u32 {
        let budget = &self.shared.budget;
        budget.entries.iter().map(|entry| self.owed(entry)).sum::<u32>().max(budget.gpus)
    }

    fn check_growth(&mut self, model: usize, place: usize, proposal: &Proposal) -> Result<(), Broken> {
        let pool = &self.shared.models[model].pools[place];
        if proposal.desired <= proposal.current.max(proposal.bounds.min)
            || pool.replicas() != proposal.desired
        {
            return Ok(());
        }
        self.checked.growths += 1;
        let unseen: u32 = self.unseen_gpus.iter().flatten().sum();
        let held = self.shared.pools().map(Pool::gpus_held).sum::<u32>().saturating_sub(unseen);
        holds(OVERDRAWN, held <= self.size_with_minimums(), || {
            format!("{held} GPUs are held after model {model} grows from {}", proposal.current)
        })
    }

    fn check_cut(
        &mut self,
        model: usize,
        place: usize,
        proposal: &Proposal,
        demand: u32,
    ) -> Result<(), Broken> {
        if proposal.desired >= proposal.current
            || proposal.steps.last().is_none_or(|step| step.reason != Reason::Budget)
        {
            return Ok(());
        }
        self.checked.cuts += 1;
        let SharedPool { models, budget, ledger, now } = &mut self.shared;
        let (id, gpus_per_replica) = (&models[model].id, models[model].pools[place].gpus_per_replica);
        let guaranteed = budget.entries[budget.entry_for(id).unwrap()].guaranteed;
        // The other pools of its entry have their part of the guarantee, whether or not they run it yet.
        let of_entry =
            ledger.all(Duration::from_secs_f64(*now)).filter(|(other, ..)| other.namespace == id.namespace);
        let granted: Vec<_> = of_entry.map(|(_, one)| one.claim.gpus(one.grant.granted) as u32).collect();
        let left =
            if granted.len() == 1 { proposal.desired * gpus_per_replica } else { granted.iter().sum() };
        holds(CUT, proposal.desired >= demand || left + gpus_per_replica > guaranteed, || {
            format!("model {model} needs {demand}, and is cut to {}", proposal.desired)
        })
    }

    fn check_ends(&mut self) -> Result<(), Broken> {
        let [a, b] = TWINS.map(|twin| self.shared.pool(twin).replicas());
        self.checked.short_equals += u64::from(f64::from(a) < self.shared.pool(TWINS[0]).rig.world.load);

        let SharedPool { budget, ledger, now, .. } = &mut self.shared;
        let last: Vec<_> =
            ledger.all(Duration::from_secs_f64(*now)).map(|(_, one)| (one.claim, one.grant)).collect();
        holds(UNEQUAL, a.abs_diff(b) <= 1, || format!("{last:?}"))?;
        let entry_of = |claim: &Claim| &budget.entries[claim.entry];
        for (starved, _) in last.iter().filter(|(claim, grant)| grant.granted < claim.demand) {
            let lower =
                last.iter().filter(|(claim, _)| entry_of(claim).priority < entry_of(starved).priority);
            let spare = lower.map(|(claim, grant)| {
                claim
                    .gpus(grant.replicas.saturating_sub(claim.min))
                    .saturating_sub(entry_of(claim).guaranteed.into())
            });
            holds(STARVED, spare.sum::<u64>() < starved.gpus(1), || format!("{last:?}"))?;
        }
        Ok(())
    }

    fn run(&mut self, ending: fn(&mut SharedPool)) -> Result<(), Broken> {
        (0..STORMY_ROUNDS).try_for_each(|_| self.round(Stage::Stormy))?;
        self.calm_down();
        let (mut sizes, mut still_for) = (Vec::new(), 0);
        for _ in 0..CALM_ROUNDS {
            self.round(Stage::Calm)?;
            still_for = if sizes == self.shared.sizes() { still_for + 1 } else { 0 };
            sizes = self.shared.sizes();
        }
        if still_for < SETTLED_ROUNDS {
            return Ok(());
        }
        self.check_ends()?;
        // A demand that changed in the very last round has yet to move anything.
        let now = Duration::from_secs_f64(self.shared.now);
        if self.shared.ledger.all(now).any(|(_, one)| one.grant.replicas != one.claim.current) {
            return Ok(());
        }
        self.checked.settled += 1;
        ending(&mut self.shared);
        let (slow, slow_rounds) = (self.random.usize(..self.shared.models.len()), self.random.u32(..5));
        for round in 0..RESTARTED_ROUNDS {
            let sight = if round < slow_rounds { Sight::Abandoned } else { Sight::All };
            self.shared.models[slow].pools.iter_mut().for_each(|pool| pool.sight = sight);
            self.round(Stage::Restarted)?;
        }
        self.checked.restarts += 1;
        Ok(())
    }
}

fn holds(rule: &'static str, holds: bool, detail: impl FnOnce() -> String) -> Result<(), Broken> {
    if holds { Ok(()) } else { Err((rule, detail())) }
}

/// Runs the seeds, and gives a line for each that breaks a rule.
fn inject(seeds: impl Iterator<Item = u64>) -> (Checked, Vec<String>) {
    let (mut checked, mut failures) = (Checked::default(), Vec::new());
    for seed in seeds {
        let mut trial = Trial { checked, ..Trial::new(seed) };
        let outcome = trial.run(SharedPool::restart);
        let was_due = || {
            let mut unbroken = Trial::new(seed);
            unbroken.run(|_| {}).is_err_and(|(rule, _)| rule == MOVED)
                && unbroken.shared.now <= trial.shared.now
        };
        if outcome.as_ref().is_err_and(|(rule, _)| *rule == MOVED && was_due()) {
            trial.checked.moves_that_were_due += 1;
        } else if let Err((rule, detail)) = outcome {
            let (SharedPool { budget, now, .. }, sizes) = (&trial.shared, trial.shared.sizes());
            failures.push(format!("SEED={seed}: {rule}: {detail}; at {now}s with {sizes:?} of {budget:?}"));
        }
        checked = trial.checked;
    }
    (checked, failures)
}

#[test]
fn no_run_of_mishaps_breaks_a_rule_of_a_budget() {
    let halves = std::thread::scope(|scope| {
        [0, 1]
            .map(|first| scope.spawn(move || inject(seeds().skip(first).step_by(2))))
            .map(|half| half.join().unwrap())
    });
    let failures: Vec<_> = halves.iter().flat_map(|(_, failures)| failures).collect();
    assert!(failures.is_empty(), "{} seeds fail: {:#?}", failures.len(), &failures[..failures.len().min(8)]);
    for (checked, _) in halves {
        println!("budgets, half of {} seeds: {checked:?}", seeds().count());
        let Checked { growths, cuts, restarts, short_equals, .. } = checked;
        let least = seeds().count() as u64 / 8;
        assert!([growths, cuts, restarts, short_equals].iter().all(|count| *count >= least), "{checked:?}");
    }
}
