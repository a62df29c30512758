//! One autoscaler's memory, and the order in which its rules apply.

use std::time::Duration;

use super::apa::Apa;
use super::decision::Trail;
use super::hpa::Hpa;
use super::kpa::Kpa;
use super::limits::{Changes, Cooldowns, apply_bounds};
use super::slo::{Observation, Slo};
use super::{Advice, Decision, Input, Rule, Settings, Signal, Strategy};

#[derive(Clone, Debug)]
pub struct Decider {
    settings: Settings,
    sources: Vec<Source>,
    cooldowns: Cooldowns,
    changes: Changes,
    slo: Option<Box<Slo>>,
}

#[derive(Clone, Debug)]
struct Source {
    memory: Memory,
    /// The answer from when the source last had a value.
    last: Option<u32>,
}

#[derive(Clone, Debug)]
enum Memory {
    Kpa(Kpa),
    Apa(Apa),
    Hpa(Hpa),
}

impl Decider {
    /// A decider that remembers nothing, and so shrinks nothing for one full cooldown.
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            sources: Vec::new(),
            cooldowns: Cooldowns::new(),
            changes: Changes::default(),
            slo: None,
        }
    }

    pub fn decide(&mut self, input: &Input) -> Decision {
        if let Some(seen) = &input.engines {
            return self.pursue(input, seen);
        }
        let settings = &self.settings;
        let current = input.fleet.replicas;
        self.sources.resize_with(input.signals.len(), || Source::new(settings.strategy));
        let advice = self
            .sources
            .iter_mut()
            .zip(input.signals)
            .map(|(source, signal)| source.advise(settings, input, signal));
        let mut decision =
            Decision { current, desired: current, sources: advice.collect(), ..Decision::default() };

        let largest = decision.leading().map_or(current, |(_, working)| working.answer());
        // The cooldowns hear a blind source repeat its last answer. Silence would let them run out
        // during an outage; "the current size" would restart them on every failed scrape.
        let mut recommended = decision.leading().map(|_| largest);
        let mut trail = Trail { replicas: largest, steps: &mut decision.steps };
        for (source, advice) in self.sources.iter().zip(&decision.sources) {
            if advice.working.is_none() {
                recommended = recommended.max(Some(source.last.unwrap_or(current).min(current)));
                trail.apply(trail.replicas.max(current), Rule::BlindSource, || {
                    format!("the lack of {}", advice.metric)
                });
            }
        }
        self.cooldowns.apply(settings, input.now, current, recommended.unwrap_or(current), &mut trail);
        self.changes.apply(settings, input.now, current, &mut trail);
        apply_bounds(input.bounds, current, &mut trail);
        decision.desired = trail.replicas;
        decision
    }

    fn pursue(&mut self, input: &Input, seen: &Observation) -> Decision {
        let current = input.fleet.replicas;
        let plan = self.slo.get_or_insert_default().plan(input.now, current, seen);
        let wanted = plan.answer();
        let mut steps = Vec::new();
        let mut trail = Trail { replicas: wanted, steps: &mut steps };
        self.cooldowns.apply(&self.settings, input.now, current, wanted, &mut trail);
        self.changes.apply(&self.settings, input.now, current, &mut trail);
        apply_bounds(input.bounds, current, &mut trail);
        Decision { current, desired: trail.replicas, sources: Vec::new(), steps, plan: Some(plan) }
    }

    /// Takes over what the SLO strategy had learnt before a restart.
    pub fn resume(&mut self, earlier: &Decision) {
        self.slo = earlier.plan.as_ref().map(|plan| Box::new(Slo::resume(&plan.learnt)));
    }

    /// Tells the decider that a decision was carried out; rate limits count from these.
    pub fn scaled(&mut self, now: Duration, from: u32, to: u32) {
        self.changes.record(&self.settings, now, from, to);
    }
}

impl Source {
    fn new(strategy: Strategy) -> Self {
        let memory = match strategy {
            Strategy::Kpa => Memory::Kpa(Kpa::default()),
            Strategy::Apa | Strategy::Slo => Memory::Apa(Apa::default()),
            Strategy::Hpa => Memory::Hpa(Hpa::default()),
        };
        Self { memory, last: None }
    }

    fn advise(&mut self, settings: &Settings, input: &Input, signal: &Signal) -> Advice {
        let Input { now, fleet, .. } = *input;
        let working = signal.measured().map(|measured| {
            let working = match &mut self.memory {
                Memory::Kpa(kpa) => kpa.advise(settings, now, fleet, signal, measured),
                Memory::Apa(apa) => apa.advise(settings, now, fleet, signal, measured),
                Memory::Hpa(hpa) => hpa.advise(settings, now, fleet, signal, measured),
            };
            self.last = Some(working.answer());
            working
        });
        Advice { metric: signal.name.to_owned(), target: signal.target, pods: signal.pods(), working }
    }
}
