//! The record of one decision. The status, events, metrics, `explain` and the simulator all read it.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::slo::Plan;
use super::{PodTally, Settings, ceil};
use crate::text::{count, duration, number};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    /// The replicas before the decision.
    pub current: u32,
    /// The replicas that the decision asks for.
    pub desired: u32,
    /// What each source advised, in the order of the spec.
    pub sources: Vec<Advice>,
    /// The rules that then changed the largest advice, in order.
    pub steps: Vec<Step>,
    /// The arithmetic of the SLO strategy, which has no sources.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<Plan>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Advice {
    /// The metric, as the spec names it.
    pub metric: String,
    /// What one replica should carry.
    pub target: f64,
    /// How the ready pods replied; absent for a fleet total.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pods: Option<PodTally>,
    /// The arithmetic; absent when the source had no value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub working: Option<Working>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Working {
    /// The sum of the values read in this round.
    pub measured: f64,
    /// The fleet total of this round, with pods that gave no value filled in.
    pub total: f64,
    /// The mean of the fleet total over the window.
    pub mean: f64,
    /// The length of that window.
    pub window_seconds: f64,
    /// The mean divided by the target, rounded up.
    pub wanted: u32,
    /// The strategy's rules that changed that number, in order.
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    /// The rule that applied.
    // A plain string in the schema, so that a newer controller can write under an older CRD.
    #[schemars(with = "String")]
    pub rule: Rule,
    /// The replicas after it.
    pub replicas: u32,
    /// The rule and its figures, in words.
    pub by: String,
    /// For how long after the decision the rule goes on holding, if nothing changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds_left: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rule {
    Tolerance,
    Panic,
    PodsWithoutValue,
    AlreadyOrdered,
    BlindSource,
    ScaleUpCooldown,
    ScaleDownCooldown,
    JustStarted,
    ScaleUpRate,
    ScaleDownRate,
    MinReplicas,
    MaxReplicas,
    NothingWakes,
    ShortHistory,
    Backlog,
    /// A rule of a newer release, read from a status.
    #[serde(other)]
    Other,
}

/// A number of replicas, and the rules that have changed it so far.
pub(super) struct Trail<'a> {
    pub replicas: u32,
    pub steps: &'a mut Vec<Step>,
}

impl Trail<'_> {
    /// Moves to `replicas`. A rule that changes nothing leaves no step.
    pub fn apply(&mut self, replicas: u32, rule: Rule, by: impl FnOnce() -> String) {
        self.apply_for(replicas, rule, None, by);
    }

    /// As [`Self::apply`], for a rule that ends after `left`.
    pub fn apply_for(
        &mut self,
        replicas: u32,
        rule: Rule,
        left: Option<Duration>,
        by: impl FnOnce() -> String,
    ) {
        if replicas != self.replicas {
            self.replicas = replicas;
            let seconds_left = left.map(|left| ceil(left.as_secs_f64()));
            self.steps.push(Step { rule, replicas, by: by(), seconds_left });
        }
    }

    /// Stays at `current` if `ratio` is inside the tolerances.
    pub fn tolerate(&mut self, settings: &Settings, ratio: f64, current: u32) {
        if settings.tolerates(ratio) {
            let band = if ratio > 1.0 { &settings.up } else { &settings.down };
            self.apply(current, Rule::Tolerance, || {
                let (band, load) = (number(band.tolerance * 100.0), number(ratio * 100.0));
                format!("the {band}% tolerance (the load is {load}% of target)")
            });
        }
    }
}

impl Working {
    /// The plain sum, before any rule: `mean / target`, rounded up.
    pub(super) fn new(measured: f64, total: f64, mean: f64, window: Duration, target: f64) -> Self {
        Self {
            measured,
            total,
            mean,
            window_seconds: window.as_secs_f64(),
            wanted: ceil(mean / target),
            steps: Vec::new(),
        }
    }

    pub(super) fn trail(&mut self) -> Trail<'_> {
        Trail { replicas: self.answer(), steps: &mut self.steps }
    }

    /// The replicas that this source asks for.
    pub fn answer(&self) -> u32 {
        self.steps.last().map_or(self.wanted, |step| step.replicas)
    }
}

impl Decision {
    /// The source that asked for the most replicas; the first of equals.
    pub fn leading(&self) -> Option<(&Advice, &Working)> {
        let seeing = self.sources.iter().filter_map(|advice| Some((advice, advice.working.as_ref()?)));
        seeing.rev().max_by_key(|(_, working)| working.answer())
    }

    /// Whether anything was read.
    pub fn sees(&self) -> bool {
        self.leading().is_some() || self.plan.as_ref().is_some_and(|plan| plan.pods.silent < plan.pods.all())
    }

    /// Every rule that changed the answer, in order.
    pub fn all_steps(&self) -> impl Iterator<Item = &Step> {
        let of_source = self.leading().into_iter().flat_map(|(_, working)| &working.steps);
        of_source.chain(self.plan.iter().flat_map(|plan| &plan.steps)).chain(&self.steps)
    }

    /// The last rule that changed the answer.
    pub fn last_step(&self) -> Option<&Step> {
        self.all_steps().last()
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "held at {} by {}", self.replicas, self.by)?;
        match self.seconds_left {
            Some(left) => write!(f, " ({} left)", duration(Duration::from_secs(left.into()))),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(pods) = self.pods {
            write!(f, "{} of {}: ", pods.answered, count(pods.all(), "pod"))?;
        }
        let Some(working) = &self.working else { return write!(f, "{} has no value", self.metric) };
        let [measured, total, mean] = [working.measured, working.total, working.mean].map(number);
        write!(f, "{} totals {measured}", self.metric)?;
        if total != measured {
            write!(f, ", {total} with the others filled in")?;
        }
        if mean != total {
            let window = Duration::try_from_secs_f64(working.window_seconds).unwrap_or_default();
            write!(f, ", {mean} on average over {}", duration(window))?;
        }
        write!(f, ", target {} a pod, so {}", number(self.target), working.wanted)?;
        working.steps.iter().try_for_each(|step| write!(f, "; {step}"))
    }
}

/// "3 of 3 pods: vllm:num_requests_waiting totals 47, target 10 a pod, so 5; held at 4 by maxReplicas"
impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(plan) = &self.plan {
            write!(f, "{plan}")?;
            return self.steps.iter().try_for_each(|step| write!(f, "; {step}"));
        }
        for (index, advice) in self.sources.iter().enumerate() {
            write!(f, "{}{advice}", if index > 0 { " | " } else { "" })?;
        }
        match self.leading() {
            None => write!(f, ", so {} as before", self.current)?,
            Some((_, working)) if self.sources.len() > 1 => {
                write!(f, " | the largest is {}", working.answer())?
            }
            Some(_) => {}
        }
        self.steps.iter().try_for_each(|step| write!(f, "; {step}"))
    }
}
