//! What a round found, as conditions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::budgets::Standing;
use crate::api::budget::Share;
use crate::api::status::{Decision, Gpus, Membership, Rule, ScheduledBounds, SloStatus};
use crate::api::{Findings, joined};
use crate::cluster::{Fleet, Trouble};
use crate::core::{Hold, SignalLoad};
use crate::sources::{Context, Replies};
use crate::text::{clip, number};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// None for Unknown.
    pub holds: Option<bool>,
    pub reason: &'static str,
    pub message: String,
}

impl Verdict {
    pub fn yes(reason: &'static str, message: impl Into<String>) -> Self {
        Self { holds: Some(true), reason, message: message.into() }
    }

    pub fn no(reason: &'static str, message: impl Into<String>) -> Self {
        Self { holds: Some(false), reason, message: message.into() }
    }

    /// It keeps its time of transition while its status is that among the `previous` ones.
    pub fn into_condition(
        self,
        kind: &str,
        previous: &[Condition],
        generation: Option<i64>,
        now: &Time,
    ) -> Condition {
        let status = self.holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let unchanged = previous.iter().find(|previous| previous.type_ == kind && previous.status == status);
        Condition {
            type_: kind.to_owned(),
            status: status.to_owned(),
            reason: self.reason.to_owned(),
            message: if self.message.len() > 4000 { clip(&self.message, 4000) } else { self.message },
            observed_generation: generation,
            last_transition_time: unchanged.map_or(now, |previous| &previous.last_transition_time).clone(),
        }
    }

    fn of_prefill(self) -> Self {
        Self { message: format!("{}{}", Report::PREFILL, self.message), ..self }
    }
}

impl Default for Verdict {
    fn default() -> Self {
        Self {
            holds: None,
            reason: "NotEvaluated",
            message: "another condition stops the autoscaler before this is checked".into(),
        }
    }
}

impl From<Trouble> for Verdict {
    fn from(trouble: Trouble) -> Self {
        Self::no(trouble.reason, trouble.message)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub valid: Verdict,
    pub able: Verdict,
    pub active: Verdict,
    pub sole_writer: Verdict,
    pub capacity: Verdict,
    pub steady: Verdict,
    pub drains: Option<Verdict>,
    /// After this round's change, if it made one.
    pub fleet: Option<Fleet>,
    /// Those that its pods hold, and those of one replica.
    pub gpus: [u32; 2],
    /// The target is known not to exist, or to be another autoscaler's.
    pub has_no_workload: bool,
    pub standing: Option<Standing>,
    pub prefill: Option<Box<Self>>,
    pub decision: Option<Decision>,
    pub max_replicas: Option<u32>,
    pub scheduled: Option<ScheduledBounds>,
    /// How this round's change of the replicas went, if it tried one.
    pub scaled: Option<Result<(), Trouble>>,
}

impl Report {
    pub const PREFILL: &str = "prefill pool: ";

    /// Takes on the faults of the prefill pool, where the main one has none.
    pub fn absorb(&mut self, prefill: &Self) {
        let own =
            [&mut self.able, &mut self.active, &mut self.sole_writer, &mut self.capacity, &mut self.steady];
        let theirs =
            [&prefill.able, &prefill.active, &prefill.sole_writer, &prefill.capacity, &prefill.steady];
        for (own, theirs) in own.into_iter().zip(theirs) {
            if own.holds != Some(false) && theirs.holds == Some(false) {
                *own = theirs.clone().of_prefill();
            }
        }
        self.prefill = Some(Box::new(prefill.clone()));
    }

    fn standings(&self) -> impl Iterator<Item = &Standing> {
        self.standing.iter().chain(self.prefill.iter().flat_map(|prefill| &prefill.standing))
    }

    pub fn membership(&self) -> Option<Membership> {
        let first = self.standings().next()?;
        let share = self.standings().fold(Share::default(), |sum, standing| sum.plus(&standing.share));
        Some(Membership { name: first.budget.clone(), share: share.priced(first.price_per_hour) })
    }

    fn budget(&self) -> Option<Verdict> {
        let Membership { name, share } = self.membership()?;
        let fault = self.standings().find_map(|standing| standing.fault.clone());
        Some(fault.unwrap_or_else(|| Verdict::yes("Member", format!("in GPUBudget {name}: {share}"))))
    }

    pub fn of_spec(findings: &Findings) -> Self {
        let valid = match (findings.errors.is_empty(), findings.warnings.is_empty()) {
            (false, _) => Verdict::no("InvalidSpec", joined(&findings.errors)),
            (true, false) => Verdict::yes("ValidWithWarnings", joined(&findings.warnings)),
            (true, true) => Verdict::yes("Valid", "the spec is valid"),
        };
        Self { valid, ..Self::default() }
    }

    pub fn observed(
        &mut self,
        context: &Context,
        sources: &[Replies],
        loads: &[SignalLoad],
        decision: &Decision,
    ) {
        let each = || sources.iter().zip(loads);
        for note in each().filter_map(|(replies, load)| replies.note(load)) {
            self.valid.message.extend(["; ", &note]);
        }
        // With no replicas there is no pod to read, and that is no fault.
        let mut readable = each().filter(|(replies, _)| decision.current > 0 || !replies.all.is_empty());
        let mut faulty = each().filter(|(replies, load)| {
            replies.failures(load).any(|(reply, failure)| reply.pod.is_some() && failure.is_fault())
        });
        self.active =
            if let Some(trouble) = readable.find_map(|(replies, load)| replies.blindness(load, context)) {
                let effect = if decision.leading().is_some() {
                    "Other sources can add replicas, but not remove any"
                } else if decision.all_steps().any(|step| step.rule == Rule::Fallback) {
                    "The fallback applies"
                } else {
                    "The replicas are held"
                };
                Verdict::no(trouble.reason, format!("{trouble}. {effect}."))
            } else if let Some(trouble) =
                faulty.find_map(|(replies, load)| replies.commonest_failure(load, context))
            {
                Verdict::yes("SomePodsSilent", format!("{}: {trouble}", trouble.reason))
            } else if loads.iter().all(|load| load.measured.is_none()) {
                Verdict::yes("ScaledToZero", "there is no pod to read")
            } else {
                Verdict::yes("MetricsAvailable", "every source has a value")
            };
    }

    /// A pause or a pin takes the place of what the sources say, and passes on a fault of theirs.
    pub fn held(&mut self, hold: Option<Hold>, replicas: u32) {
        let Some(hold) = hold else { return };
        let mut message = format!("held at {replicas} by {hold}; `inferscale resume` ends it");
        if self.active.holds == Some(false) {
            message += &format!(". Also {}: {}", self.active.reason, self.active.message);
        }
        self.active = Verdict::no("Paused", message);
    }

    pub fn gpus(&self) -> Option<Gpus> {
        let ([held, per_replica], more) =
            (self.gpus, self.prefill.as_deref().and_then(Self::gpus).unwrap_or_default());
        let ordered = self.fleet?.replicas.saturating_mul(per_replica);
        Some(Gpus {
            held: held.saturating_add(more.held),
            ordered: ordered.saturating_add(more.ordered),
            per_replica,
        })
    }

    /// The prefill pool's limit, where only that pool has one that deserves a look.
    fn either_limited(&self) -> Verdict {
        let matters = |verdict: &Verdict| verdict.holds == Some(true) && verdict.reason != "TooFewReplicas";
        let (own, theirs) = (self.limited(), self.prefill.as_deref().map(Self::limited));
        theirs.filter(|theirs| matters(theirs) && !matters(&own)).map_or(own, Verdict::of_prefill)
    }

    fn limited(&self) -> Verdict {
        let Some(decision) = &self.decision else { return Verdict::default() };
        if let Some(shortage) = self.standing.as_ref().and_then(|standing| standing.shortage.as_ref()) {
            return Verdict::yes("BudgetExhausted", format!("{shortage}. {decision}"));
        }
        if let Some(why) = decision.plan.as_ref().and_then(SloStatus::unattainable) {
            return Verdict::yes("ObjectiveUnattainable", why);
        }
        let reason = match decision.last_step().map(|step| step.rule) {
            Some(Rule::MaxReplicas) => "TooManyReplicas",
            Some(Rule::MinReplicas | Rule::NothingWakes) => "TooFewReplicas",
            Some(Rule::ScaleUpRate) => "ScaleUpLimit",
            Some(Rule::ScaleDownRate) => "ScaleDownLimit",
            _ => return Verdict::no("DesiredWithinRange", "no bound or rate limit applies"),
        };
        Verdict::yes(reason, decision.to_string())
    }

    /// False with the first thing that stops scaling; else True with the arithmetic, and for a reason
    /// whatever most deserves a look, because `kubectl get` shows it.
    fn ready(&self, limited: &Verdict, budget: Option<&Verdict>) -> Verdict {
        if let Some(failed) =
            [&self.valid, &self.able, &self.active].into_iter().find(|verdict| verdict.holds == Some(false))
        {
            return failed.clone();
        }
        let notable = [&self.capacity, &self.sole_writer, &self.steady]
            .into_iter()
            .chain(budget)
            .find(|verdict| verdict.holds == Some(false));
        let notable = notable.or(Some(limited).filter(|limited| {
            matches!(limited.reason, "TooManyReplicas" | "BudgetExhausted" | "ObjectiveUnattainable")
        }));
        Verdict::yes(
            notable.map_or("Active", |verdict| verdict.reason),
            self.decision.as_ref().map(Decision::to_string).unwrap_or_default(),
        )
    }

    pub fn conditions(&self) -> impl Iterator<Item = (&'static str, Verdict)> {
        let (limited, budget) = (self.either_limited(), self.budget());
        let ready = self.ready(&limited, budget.as_ref());
        [
            ("ValidSpec", self.valid.clone()),
            ("AbleToScale", self.able.clone()),
            ("ScalingActive", self.active.clone()),
            ("ScalingLimited", limited),
            ("SoleWriter", self.sole_writer.clone()),
            ("CapacityAvailable", self.capacity.clone()),
            ("Steady", self.steady.clone()),
            ("Ready", ready),
        ]
        .into_iter()
        .chain(budget.map(|budget| ("GPUBudget", budget)))
        .chain(self.drains.clone().map(|drains| ("DrainsSafely", drains)))
    }

    /// Each source's load per ready replica over its target: "15.67/10, 0.4/0.5".
    pub fn metrics_column(&self) -> Option<String> {
        let decision = self.decision.as_ref()?;
        if let Some(plan) = &decision.plan {
            let within = plan
                .within_objective
                .map(|share| format!("{}% in time", number((share * 1e3).floor() / 10.0)));
            return within.or(Some("<unknown>".into()));
        }
        let cells = decision.sources.iter().map(|advice| {
            let replicas = advice
                .pods
                .map(|pods| pods.answered)
                .or(advice.ready_replicas)
                .unwrap_or(decision.current.max(1));
            let load = advice
                .working
                .as_ref()
                .map_or("<unknown>".into(), |working| number(working.measured / f64::from(replicas)));
            format!("{load}/{}", number(advice.target))
        });
        Some(cells.collect::<Vec<_>>().join(", "))
    }
}
