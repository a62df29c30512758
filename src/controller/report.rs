//! What a round found, as conditions.

use crate::api::status::{Decision, Gpus, Plan, Rule, ScheduledBounds};
use crate::api::{Findings, joined};
use crate::cluster::{Fleet, Trouble};
use crate::core::{Hold, Load};
use crate::sources::{Context, Replies};
use crate::text::number;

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
    /// After this round's change, if it made one.
    pub fleet: Option<Fleet>,
    /// Those that its pods hold, and those of one replica.
    pub gpus: [u32; 2],
    pub decision: Option<Decision>,
    pub max_replicas: Option<u32>,
    pub scheduled: Option<ScheduledBounds>,
    /// How this round's change of the replicas went, if it tried one.
    pub scaled: Option<Result<(), Trouble>>,
}

impl Report {
    pub fn of_spec(findings: &Findings) -> Self {
        let valid = match (findings.errors.is_empty(), findings.warnings.is_empty()) {
            (false, _) => Verdict::no("InvalidSpec", joined(&findings.errors)),
            (true, false) => Verdict::yes("ValidWithWarnings", joined(&findings.warnings)),
            (true, true) => Verdict::yes("Valid", "the spec is valid"),
        };
        Self { valid, ..Self::default() }
    }

    pub fn observed(&mut self, context: &Context, sources: &[Replies], loads: &[Load], decision: &Decision) {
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
        let [held, per_replica] = self.gpus;
        Some(Gpus { held, ordered: self.fleet?.replicas.saturating_mul(per_replica), per_replica })
    }

    fn limited(&self) -> Verdict {
        let Some(decision) = &self.decision else { return Verdict::default() };
        if let Some(why) = decision.plan.as_ref().and_then(Plan::unattainable) {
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
    fn ready(&self, limited: &Verdict) -> Verdict {
        if let Some(failed) =
            [&self.valid, &self.able, &self.active].into_iter().find(|verdict| verdict.holds == Some(false))
        {
            return failed.clone();
        }
        let notable = [&self.capacity, &self.sole_writer, &self.steady]
            .into_iter()
            .find(|verdict| verdict.holds == Some(false));
        let notable = notable.or(Some(limited)
            .filter(|limited| matches!(limited.reason, "TooManyReplicas" | "ObjectiveUnattainable")));
        Verdict::yes(
            notable.map_or("Active", |verdict| verdict.reason),
            self.decision.as_ref().map(Decision::to_string).unwrap_or_default(),
        )
    }

    pub fn conditions(&self) -> [(&'static str, Verdict); 8] {
        let limited = self.limited();
        let ready = self.ready(&limited);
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
