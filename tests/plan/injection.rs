//! Fault injection. From a seed: a fleet, a load and a run of mishaps, with the design's rules checked
//! after every round against what is really so.
//!
//! `SEEDS=100000` runs that many for each strategy, and `SEED=7` one alone.

use std::collections::BTreeMap;

use fastrand::Rng;
use jiff::civil::time;

use super::rig::{INTERVAL, experienced, readings, set};
use super::world::{TARGET, World};
use super::*;

const QUICK_SEEDS: u64 = 100;
const ROUNDS: u32 = 400;
const HISTORY: usize = 14;

struct Trial {
    rig: Rig,
    random: Rng,
    /// How much more often than usual things go wrong.
    trouble: f64,
    /// Each new pod serves for a moment, and then hangs.
    bad_image: bool,
    /// The checkpoint as the API server has it.
    stored: Checkpoint,
    /// The round of the absurd sample.
    absurd: u32,
    /// A controller whose absurd sample is ten times as large, with its own stored checkpoint.
    twin: Option<(OnePool, Checkpoint)>,
    last_readings: Option<Snapshot>,
    zeroed_by_hand: bool,
    /// Someone set it to zero while the intent to do so stood, so it may be taken for either's.
    either_zero: bool,
    waking: bool,
    /// For each pod, when it was last in service, and when its gauges were last true.
    last_well: BTreeMap<u64, [f64; 2]>,
    past: Vec<Truth>,
    /// Kept only when a failure is run again to be told.
    history: Option<Vec<String>>,
}

/// What a round could rightly take the load for, in replicas.
#[derive(Clone, Copy)]
struct Truth {
    at: f64,
    least: f64,
    most: f64,
    replicas: u32,
    /// The pods that have a queue.
    queues: u32,
}

fn random_settings(strategy: StrategyKind, random: &mut Rng) -> Settings {
    let mut settings = Settings::defaults(strategy);
    if random.u8(..4) == 0 {
        return settings;
    }
    let mut seconds = |choices: &[u64]| Duration::from_secs(choices[random.usize(..choices.len())]);
    settings.window = seconds(&[2, 15, 60, 180]);
    settings.panic_window = seconds(&[2, 6, 60]).min(settings.window);
    settings.up.cooldown = seconds(&[0, 0, 10]);
    settings.down.cooldown = seconds(&[0, 30, 120]);
    let period = seconds(&[15, 60]);
    [settings.up.tolerance, settings.down.tolerance] = [(); 2].map(|()| f64::from(random.u8(..3)) / 10.0);
    settings.panic_threshold = [1.2, 2.0][random.usize(..2)];
    if random.bool() {
        settings.set_up_rate([1.5, 2.0, 10.0][random.usize(..3)]);
        settings.set_down_rate([1.2, 2.0, 10.0][random.usize(..3)]);
    }
    if random.u8(..4) == 0 {
        let policies = [Change::Pods(2), Change::Share(0.3)].map(|change| RatePolicy { change, period });
        (settings.up.policies, settings.down.policies) = (policies.into(), policies.into());
        settings.down.select = [Select::Max, Select::Min, Select::Disabled][random.usize(..3)];
    }
    settings
}

impl Trial {
    fn new(strategy: StrategyKind, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let replicas = random.u32(1..10);
        let load = f64::from(replicas) * 1.5 * random.f64();
        let mut rig = Rig::new(strategy, replicas, load);
        rig.world = World::new(replicas, load, [4.0, 30.0, 200.0][random.usize(..3)]);
        rig.world.probes = random.u8(..3) > 0;
        rig.while_down = if random.bool() { Gap::Refusing } else { Gap::Unknown };
        rig.total = !strategy.takes_objective() && random.u8(..4) == 0;
        rig.teaches = random.u8(..4) == 0;
        rig.policy.settings = random_settings(strategy, &mut random);
        let limits = &mut rig.policy.limits;
        (limits.min, limits.max, limits.may_reach_zero) = (random.u32(..3), random.u32(6..60), random.bool());
        if random.u8(..4) == 0 {
            let (start, end, zone) = (time(0, 4, 0, 0), time(0, 8, 0, 0), jiff::tz::TimeZone::UTC);
            let max = if random.bool() { 0 } else { limits.max };
            limits.schedules.push(Schedule {
                dates: jiff::civil::Date::MIN..=jiff::civil::Date::MAX,
                name: "night".into(),
                min: 0,
                max,
                zone,
                days: Vec::new(),
                start,
                end,
            });
        }
        Self {
            rig,
            trouble: [0.0, 1.0, 1.0, 4.0][random.usize(..4)],
            bad_image: random.u8(..10) == 0,
            stored: experienced(),
            absurd: random.u32(..ROUNDS - 60),
            twin: random.bool().then(|| (OnePool::resume(experienced()), experienced())),
            last_readings: None,
            zeroed_by_hand: false,
            either_zero: false,
            waking: false,
            last_well: BTreeMap::new(),
            past: Vec::new(),
            history: None,
            random,
        }
    }

    /// Whether something that usually comes once in `rounds` comes now.
    fn befalls(&mut self, rounds: f64, what: &str) -> bool {
        let comes = self.random.f64() * rounds < self.trouble;
        self.history.iter_mut().filter(|_| comes).for_each(|history| history.push(format!("       {what}")));
        comes
    }

    fn disturb(&mut self) {
        if self.random.u8(..50) == 0 {
            let load = self.rig.world.load.max(0.5) * 4f64.powf(2.0 * self.random.f64() - 1.0);
            self.rig.world.load = if self.random.u8(..6) == 0 { 0.0 } else { load.min(20.0) };
        }
        let (now, pods, long) = (self.rig.world.now, self.rig.world.pods.len(), 90.0 * self.random.f64());
        let one = self.random.usize(..pods.max(1));
        if pods > 0 && self.befalls(40.0, "some pods stop answering") {
            self.rig.mute(one..self.random.usize(one..pods) + 1, long);
        }
        if pods > 0 && self.befalls(80.0, "a pod restarts") {
            self.rig.world.restart(one, long);
        }
        if pods > 0 && self.befalls(40.0, "a pod fails its probe") {
            self.rig.world.pods[one].unready_until = now + long;
        }
        if pods > 0 && self.befalls(150.0, "a node vanishes") {
            let on_it = one..self.random.usize(one..pods) + 1;
            self.rig.world.pods[on_it].iter_mut().for_each(|pod| pod.vanished_until = now + 4.0 * long);
        }
        if self.befalls(100.0, "lost pods are evicted") {
            self.rig.world.evict();
        }
        if pods > 0 && self.befalls(150.0, "an engine hangs") {
            self.rig.world.pods[one].hung_until = now + 3.0 * long;
        }
        if pods > 0 && self.befalls(150.0, "a pod is in a crash loop") {
            self.rig.world.crash(one, 2.0 * long);
        }
        let is_new = |pod: &world::Pod| !pod.been_ready && !pod.has_served && pod.failing_until == 0.0;
        if self.rig.world.pods.last().is_some_and(is_new) && self.befalls(60.0, "a pod finds no node") {
            let (startup, pod) = (self.rig.world.startup, &mut self.rig.world.pods[pods - 1]);
            (pod.unplaced_until, pod.serves_from) = (now + long, now + long + startup);
        }
        if self.befalls(600.0, "someone scales it") {
            self.rig.scale(if pods == 0 { 2 } else { 0 });
            let intends = |checkpoint: &Checkpoint| checkpoint.zero == Some(Zero::default());
            self.either_zero = intends(&self.stored) || intends(&self.rig.state.checkpoint());
            self.zeroed_by_hand = pods > 0 && !self.either_zero;
            self.waking = pods == 0;
        }
        if self.befalls(200.0, "the controller is frozen") {
            self.rig.world.advance(long);
        }
        if self.befalls(300.0, "the controller restarts") {
            self.restart();
        }
        for pod in self.rig.world.pods.iter_mut().filter(|pod| self.bad_image && pod.serves_from > 0.0) {
            if now > pod.serves_from + 2.0 * INTERVAL {
                pod.serves_from = f64::INFINITY;
            }
        }
    }

    fn restart(&mut self) {
        self.rig.restart(&self.stored);
        self.twin.iter_mut().for_each(|(state, stored)| *state = OnePool::resume(stored.clone()));
        self.last_readings = None;
    }

    /// The honest snapshot, with some scrapes dropped and some so late that the last one stands.
    fn scrape(&mut self) -> (Snapshot, bool) {
        let (mut snapshot, mut any_late) = (self.rig.snapshot(), false);
        let same_pods =
            |last: &Snapshot| last.pods.iter().map(|pod| pod.id).eq(snapshot.pods.iter().map(|pod| pod.id));
        let mut last = self.last_readings.take().filter(same_pods);
        for server in 0..readings(&mut snapshot, 0).len() {
            let (dropped, late) =
                (self.befalls(60.0, "a scrape is dropped"), self.befalls(60.0, "a scrape is late"));
            for signal in 0..snapshot.readings.len() {
                match &mut last {
                    _ if dropped => readings(&mut snapshot, signal)[server] = Err(Gap::Unknown),
                    Some(last) if late => {
                        readings(&mut snapshot, signal)[server] = readings(last, signal)[server]
                    }
                    _ => {}
                }
            }
            any_late |= late;
        }
        self.last_readings = Some(snapshot.clone());
        (snapshot, any_late)
    }

    fn truth(&self, snapshot: &mut Snapshot, any_late: bool) -> Truth {
        let world = &self.rig.world;
        let serving = world.pods.iter().filter(|pod| world.serves(pod));
        let queues = serving.clone().filter(|pod| pod.page.waiting > 0.0).count() as u32;
        let shown = serving.clone().map(|pod| pod.page.gauge / TARGET).sum::<f64>();
        let load = if self.rig.total { world.load } else { shown };
        let hung = world.pods.iter().filter(|pod| world.is_up(pod) && !world.serves(pod));
        let stale = if self.rig.total { 0.0 } else { hung.map(|pod| pod.page.gauge / TARGET).sum() };
        // The others show a silent pod's load only while all get equal shares. A Service sends nothing to a pod
        // that is not Ready, and a hung one takes nothing. Then no more is known than that it is worth its place.
        let is_uneven = world.pods.iter().any(|pod| world.is_up(pod) && !world.serves(pod));
        let is_hidden = |(pod, reading): &(&world::Pod, &mut Reading)| {
            !self.rig.total && world.serves(pod) && reading.is_err() && (is_uneven || !world.is_ready(pod))
        };
        let hidden = world.pods.iter().zip(readings(snapshot, 0)).filter(is_hidden);
        let hidden = hidden.map(|(pod, _)| (pod.page.gauge / TARGET - 1.0).max(0.0)).sum::<f64>();
        let values = readings(snapshot, 0).iter().flatten().map(|one| one.value / TARGET).sum::<f64>();
        let read = if any_late && self.rig.policy.objective.is_none() { values } else { load };
        // A pod that has served, is Ready and times out cannot be told from one that carries its share.
        let times_out: Vec<_> = readings(snapshot, 0).iter().map(|one| *one == Err(Gap::Unknown)).collect();
        let looks_busy = |(pod, times_out): (&world::Pod, bool)| {
            times_out && !world.serves(pod) && world.is_ready(pod) && pod.has_served
        };
        let doubt = if any_late || world.pods.iter().zip(times_out).any(looks_busy) { 2.0 } else { 1.0 };
        // Of a pod that is never heard, no more can be known than that it is worth its place once it is Ready.
        let answers: Vec<_> = readings(snapshot, 0).iter().map(Result::is_ok).collect();
        let serving = world.pods.iter().zip(answers).filter(|(pod, _)| world.serves(pod));
        let is_known = |(pod, answers): (&world::Pod, bool)| answers || pod.heard;
        let known = match self.rig.total || serving.clone().all(is_known) {
            true => f64::from(world.replicas),
            false => serving
                .filter(|(pod, answers)| pod.been_ready || *answers)
                .map(|(pod, _)| (pod.page.gauge / TARGET).min(1.0))
                .sum(),
        };
        Truth {
            at: world.now,
            least: (load - hidden).min(read).min(known),
            most: (load + stale).max(read) * doubt,
            replicas: world.replicas,
            queues,
        }
    }

    fn round(&mut self, round: u32) -> Result<(), String> {
        self.disturb();
        self.rig.world.advance(INTERVAL);
        let (mut snapshot, any_late) = self.scrape();
        let truth = self.truth(&mut snapshot, any_late);
        self.past.push(truth);
        for (pod, reading) in self.rig.world.pods.iter_mut().zip(readings(&mut snapshot, 0)) {
            pod.heard |= reading.is_ok() && pod.been_ready;
        }
        let mut twins = None;
        if self.absurd == round && self.twin.is_some() {
            let (signal, value) =
                (self.random.usize(..snapshot.readings.len()), 10f64.powi(self.random.i32(6..22)));
            let servers = readings(&mut snapshot, signal).len();
            if servers > 0 {
                let (server, twins) = (self.random.usize(..servers), twins.insert(snapshot.clone()));
                set(&mut readings(&mut snapshot, signal)[server], value);
                set(&mut readings(twins, signal)[server], 10.0 * value);
            }
            self.history
                .iter_mut()
                .for_each(|history| history.push(format!("       signal {signal} reads {value:e} once")));
        }
        let twins = twins.as_ref().unwrap_or(&snapshot);
        let twin = self.twin.as_mut().map(|(state, _)| state.plan(&self.rig.policy, twins));
        let proposal = self.rig.state.plan(&self.rig.policy, &snapshot);
        if let Some(history) = &mut self.history {
            let said =
                Decision::of(&proposal, &self.rig.policy).map_or("set to zero".into(), |one| one.to_string());
            history.push(format!(
                "{:>5.0}s load {:.2}, {} -> {}: {said}",
                truth.at, self.rig.world.load, proposal.current, proposal.desired
            ));
        }
        self.check_health(&snapshot, &proposal, any_late)?;
        self.check(&mut snapshot, &proposal, twin.as_ref())?;
        self.act(&proposal);
        Ok(())
    }

    fn act(&mut self, &Proposal { current, desired, .. }: &Proposal) {
        let must_store = desired == 0 && current > 0;
        let stores =
            (must_store || self.random.u8(..10) == 0) && !self.befalls(10.0, "a status write is lost");
        if stores {
            self.stored = self.rig.state.checkpoint();
            self.twin.iter_mut().for_each(|(state, stored)| *stored = state.checkpoint());
        }
        if desired != current && (stores || !must_store) && !self.befalls(10.0, "the write is lost") {
            self.rig.scale(desired);
            (self.zeroed_by_hand, self.either_zero, self.waking) =
                (false, false, self.waking || current == 0);
            if self.befalls(30.0, "the controller is killed") {
                self.restart();
            }
        }
    }

    /// The other rules rely on what the plan calls each pod, so that is held against the truth first.
    fn check_health(
        &mut self,
        snapshot: &Snapshot,
        proposal: &Proposal,
        any_late: bool,
    ) -> Result<(), String> {
        let world = &self.rig.world;
        for ((pod, seen), health) in world.pods.iter().zip(&snapshot.pods).zip(&proposal.health) {
            let [in_service, working] = self.last_well.entry(pod.id).or_insert([0.0; 2]);
            if seen.ready || seen.lifecycle != Lifecycle::Normal {
                *in_service = world.now;
            }
            if matches!(seen.progress, Progress::Working | Progress::Idle) {
                *working = world.now;
            }
            let is_true = match health {
                Health::Lost => world.now >= *in_service + 30.0,
                Health::Stalled => world.now >= *working + 60.0 && !world.serves(pod),
                Health::Failing => pod.failing_until > 0.0,
                Health::Asleep => seen.progress == Progress::Asleep,
                Health::Starting | Health::InService => world.now >= pod.failing_until || any_late,
            };
            if !is_true {
                return Err(format!("a pod is not {health:?}"));
            }
            // From now on, nothing may be ordered for the load that it shows.
            if let (Health::Stalled, Some(truth), false) = (health, self.past.last_mut(), any_late) {
                truth.most -= pod.page.gauge / TARGET;
            }
        }
        Ok(())
    }

    fn check(
        &mut self,
        snapshot: &mut Snapshot,
        proposal: &Proposal,
        twin: Option<&Proposal>,
    ) -> Result<(), String> {
        let (&Proposal { current, desired, ref bounds, .. }, policy) = (proposal, &self.rig.policy);
        let holds = |rule: &str, holds: bool| if holds { Ok(()) } else { Err(rule.to_owned()) };
        if current == 0 && policy.limits.min > 0 && (self.zeroed_by_hand || proposal.basis.is_none()) {
            holds("a zero that someone set is left alone", desired == 0)?;
            return holds("our own zero is woken from", self.zeroed_by_hand || self.either_zero);
        }
        holds("the bounds hold", (bounds.min..=bounds.max).contains(&desired))?;
        self.waking &= current > 0
            && !snapshot.pods.iter().any(|pod| pod.been_ready)
            && self.rig.world.pods.iter().all(|pod| !pod.has_served);
        let count = |health: Health| proposal.health.iter().filter(|one| **one == health).count() as u32;
        let has_hope = |(pod, health): (&Pod, &Health)| {
            *health != Health::Failing && pod.lifecycle != Lifecycle::Unplaced
        };
        let is_hopeless =
            count(Health::Failing) > 0 && !snapshot.pods.iter().zip(&proposal.health).any(has_hope);
        let keeps_one = desired >= bounds.max.min(1);
        holds("the pod of a wake-up gets to start", !self.waking || keeps_one || is_hopeless)?;
        let is_asked_for = self.rig.total && readings(snapshot, 0)[0].is_ok_and(|total| total.value > 0.0);
        let is_in_use = snapshot.pods.iter().any(|pod| pod.progress == Progress::Working);
        holds(
            "rule 8: a model that is asked for or in use has a replica",
            keeps_one || !(is_asked_for || is_in_use),
        )?;
        let nobody_waits = match self.rig.total {
            true => readings(snapshot, 0)[0].is_ok() && !is_asked_for,
            false => !snapshot.pods.iter().any(|pod| pod.been_ready),
        };
        if is_hopeless && bounds.min == 0 && nobody_waits && desired <= current {
            return Ok(());
        }

        let keeps = |replicas: u32| desired >= replicas.min(current).min(bounds.max);
        let gaps: Vec<_> = readings(snapshot, 0).iter().map(Result::is_err).collect();
        holds("rule 2: with no value at all, nothing shrinks", gaps.contains(&false) || keeps(current))?;
        let is_unheard = |((pod, gap), health): &((&Pod, &bool), &Health)| match health {
            Health::Failing => false,
            Health::Lost | Health::Stalled => true,
            _ => **gap && pod.been_ready && !self.rig.total,
        };
        let unheard = snapshot.pods.iter().zip(gaps.iter().cycle()).zip(&proposal.health).filter(is_unheard);
        holds("rule 2: a pod without a value keeps its place", keeps(unheard.count() as u32))?;
        if desired < current {
            holds("rule 2: it keeps what the lowest recent load needs", keeps(self.fewest()))?;
        }
        if desired > current.max(bounds.min) {
            let needed = self.most(proposal.slo_sizing().map_or(1.0, |slo| slo.headroom + 0.005)).max(1);
            let most = needed.saturating_add(count(Health::Lost).min(needed));
            holds("rules 3 and 6: it orders no more than the highest load needs", desired <= most)?;
        }
        let learnt = |proposal: &Proposal| {
            let plan = |plan: &SloSizing| {
                (plan.headroom, plan.token_seconds, plan.within_objective, plan.arithmetic)
            };
            (proposal.desired, proposal.slo_sizing().map(plan))
        };
        holds(
            "rule 7: the size of the absurd sample changes nothing",
            twin.is_none_or(|twin| learnt(twin) == learnt(proposal)),
        )
    }

    /// The rounds that a decision may rest on, with those before them whose samples may stand in.
    fn recent(&self) -> impl Iterator<Item = &Truth> {
        let settings = &self.rig.policy.settings;
        let span =
            if self.rig.policy.objective.is_some() { f64::INFINITY } else { settings.window.as_secs_f64() };
        let inside = self.past.iter().rev().take_while(|truth| truth.at + span > self.rig.world.now).count();
        self.past.iter().rev().take(inside + 2)
    }

    fn fewest(&self) -> u32 {
        if self.rig.policy.objective.is_some() && self.rig.teaches {
            return 0;
        }
        ceil(self.recent().map(|truth| truth.least).fold(f64::INFINITY, f64::min))
    }

    fn most(&self, headroom: f64) -> u32 {
        let highest = |figure: fn(&Truth) -> f64| self.past.iter().map(figure).fold(0.0, f64::max);
        let (load, replicas) = (highest(|truth| truth.most), highest(|truth| truth.replicas.into()));
        match self.rig.policy.objective {
            // What it has learnt may be off, and that is no matter of these rules.
            Some(_) if self.rig.teaches => u32::MAX,
            // A replica with a queue counts as up to two.
            Some(_) => {
                let work = load.max(2.0 * highest(|truth| truth.queues.into()));
                ceil((headroom * (work + 0.005)).max(replicas))
            }
            // A panic holds on to its highest answer, whatever became of it.
            None if self.rig.policy.settings.strategy.has_panic_window => ceil(load.max(replicas)),
            None => ceil(self.recent().map(|truth| truth.most).fold(0.0, f64::max)),
        }
    }

    fn run(&mut self) -> Result<(), String> {
        (0..ROUNDS).try_for_each(|round| self.round(round))
    }
}

pub fn seeds() -> std::ops::Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text: String| text.parse::<u64>().expect(name));
    number("SEED").map_or(0..number("SEEDS").unwrap_or(QUICK_SEEDS), |seed| seed..seed + 1)
}

fn inject(strategy: StrategyKind) {
    let seeds = seeds();
    let failed: Vec<_> =
        seeds.clone().filter_map(|seed| Some((seed, Trial::new(strategy, seed).run().err()?))).collect();
    let Some((seed, broken)) = failed.first() else {
        return println!("{strategy:?}: {} seeds", seeds.count());
    };
    let mut trial = Trial { history: Some(Vec::new()), ..Trial::new(strategy, *seed) };
    assert!(trial.run().is_err(), "seed {seed} fails only sometimes");
    let history = trial.history.unwrap_or_default();
    let mut rules = BTreeMap::<_, Vec<_>>::new();
    failed.iter().for_each(|(seed, rule)| rules.entry(rule).or_default().push(*seed));
    let tally: Vec<_> = rules
        .iter()
        .map(|(rule, seeds)| format!("{} break {}: {:?}", seeds.len(), rule, &seeds[..seeds.len().min(6)]))
        .collect();
    panic!(
        "{strategy:?}, SEED={seed}: {broken}\n{}\n{}",
        history[history.len().saturating_sub(HISTORY)..].join("\n"),
        tally.join("\n")
    );
}

#[test]
fn no_run_of_mishaps_breaks_a_rule_under_any_strategy() {
    std::thread::scope(|scope| {
        every_strategy().for_each(|strategy| drop(scope.spawn(move || inject(strategy))))
    });
}
