//! The arithmetic of sizing for an objective, as the status has it and in words.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{PodReplies, Step};
use crate::core::{Policy, SloSizing};
use crate::text::{count, duration, number};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SloStatus {
    /// How the pods that are past their start replied.
    pub pods: PodReplies,
    /// What the strategy knows of this workload.
    pub learnt: Learnt,
    /// The sum behind `wanted`; absent until the costs are learnt, or when no pod answered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sizing: Option<Sizing>,
    /// The replicas that the load asks for.
    pub wanted: u32,
    /// The strategy's rules that changed that number, in order.
    pub steps: Vec<Step>,
    /// The share of the last minute's requests that met the objective.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub within_objective: Option<f64>,
    /// The share of requests that miss the objective without having queued. It is present only when
    /// that is more than the objective allows, so that no number of replicas could meet it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub late_without_queueing: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Learnt {
    /// What tokens cost a replica that runs full batches; absent for the first minute of traffic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub costs: Option<Costs>,
    /// From a pod's creation to its being ready; absent until a pod has shown it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub startup_seconds: Option<f64>,
    /// The replicas to keep for bursts, on top of the expected demand.
    pub margin: f64,
    /// What peaks that recur asked for, in a status that release 0.1.0 wrote. The margin covers them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peaks: Option<Peaks>,
    /// How full a replica may run and still meet the objective, from 0 to 1.
    pub utilization: f64,
    /// How much traffic all this rests on.
    pub observed_seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Peaks {
    /// The least that expected demand and margin add up to.
    pub floor: Floor,
    /// `observedSeconds` when that was worked out.
    pub observed_seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Sizing {
    /// The work that is arriving, less its noise, in fully busy replicas.
    pub demand: f64,
    /// The demand expected one start-up time from now.
    pub expected: f64,
    /// The replicas that it takes to clear the queues.
    pub backlog: f64,
    /// (expected + margin) / utilization + backlog.
    pub total: f64,
    /// What one replica can serve of the present mix of requests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requests_per_second_per_replica: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Costs {
    /// The replica's time for one token of a prompt.
    pub seconds_per_prompt_token: f64,
    /// The replica's time for one generated token.
    pub seconds_per_generated_token: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Floor {
    /// How much of the expected demand the floor follows, from 0 to 1.
    pub share: f64,
    /// The replicas on top of that.
    pub replicas: f64,
}

impl SloStatus {
    pub fn of(slo: &SloSizing, policy: &Policy) -> Self {
        let costs = |[prompt, generated]: [f64; 2]| Costs {
            seconds_per_prompt_token: prompt,
            seconds_per_generated_token: generated,
        };
        Self {
            pods: slo.pods.into(),
            learnt: Learnt {
                costs: slo.token_seconds.map(costs),
                startup_seconds: slo.startup_seconds,
                margin: slo.margin,
                peaks: None,
                utilization: SloSizing::UTILIZATION,
                observed_seconds: slo.observed_seconds,
            },
            sizing: slo.forecast.map(|forecast| Sizing {
                demand: forecast.demand,
                expected: forecast.expected,
                backlog: forecast.backlog,
                total: forecast.total,
                requests_per_second_per_replica: forecast.requests_per_second_per_replica,
            }),
            wanted: slo.wanted,
            steps: Step::all(&slo.steps, policy, None),
            within_objective: slo.within_objective,
            late_without_queueing: slo.late_without_queueing,
        }
    }

    /// Why no number of replicas would meet the objective, if none would.
    pub fn unattainable(&self) -> Option<String> {
        let late = number((self.late_without_queueing? * 1e3).round() / 10.0);
        Some(format!(
            "{late}% of requests miss the objective on pods with no queue, so more replicas would not help and the \
             fleet is sized for the load alone; relax the objective, or make the engine faster"
        ))
    }

    /// Each term of the sum: its name, what it is, and its value.
    pub fn terms(&self) -> Vec<(&'static str, String, String)> {
        let pods = format!("{} of {}", self.pods.answered, count(self.pods.all(), "pod"));
        let Some(sizing) = self.sizing else {
            return vec![("size", format!("{pods}: {}", self.why_no_sizing()), self.wanted.to_string())];
        };
        let Learnt { margin, utilization, .. } = self.learnt;
        let rate = sizing.requests_per_second_per_replica.map_or("unknown".to_owned(), short);
        vec![
            ("capacity", "requests a second that one replica serves".to_owned(), rate),
            ("demand", format!("in busy replicas, from {pods}"), short(sizing.demand)),
            ("expected", format!("one start-up time ({}) ahead", self.startup()), short(sizing.expected)),
            ("margin", "for the bursts seen".to_owned(), short(margin)),
            ("utilization", "how full a replica may run".to_owned(), short(utilization)),
            ("backlog", "to clear the queues".to_owned(), short(sizing.backlog)),
            ("total", "(expected + margin) / utilization + backlog".to_owned(), short(sizing.total)),
            ("size", "rounded up".to_owned(), self.wanted.to_string()),
        ]
    }

    fn why_no_sizing(&self) -> &'static str {
        match self.pods {
            pods if pods.all() == 0 => "no pod serves",
            PodReplies { answered: 0, warming: 0, .. } => "the engines' metrics have no value",
            PodReplies { answered: 0, .. } => "a rate needs two samples",
            _ => "still learning what a replica can serve",
        }
    }

    fn startup(&self) -> String {
        let seconds = self.learnt.startup_seconds.unwrap_or(SloSizing::USUAL_STARTUP_SECONDS).round();
        duration(Duration::try_from_secs_f64(seconds).unwrap_or_default())
    }
}

/// "4 of 4 pods: demand is 2.8 replicas (one serves 5.7 requests a second), 3.1 expected in 2m;
/// (3.1 + 0.6 for bursts) / 0.98 + 0 for queues = 3.8, so 4"
impl fmt::Display for SloStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}: ", self.pods.answered, count(self.pods.all(), "pod"))?;
        match self.sizing {
            None => write!(f, "{}", self.why_no_sizing())?,
            Some(sizing) => {
                let [demand, expected, margin, utilization, backlog, total] = [
                    sizing.demand,
                    sizing.expected,
                    self.learnt.margin,
                    self.learnt.utilization,
                    sizing.backlog,
                    sizing.total,
                ]
                .map(short);
                write!(f, "demand is {demand} replicas")?;
                if let Some(rate) = sizing.requests_per_second_per_replica {
                    write!(f, " (one serves {} requests a second)", short(rate))?;
                }
                write!(f, ", {expected} expected in {}; ", self.startup())?;
                write!(
                    f,
                    "({expected} + {margin} for bursts) / {utilization} + {backlog} for queues = {total}"
                )?;
            }
        }
        write!(f, ", so {}", self.wanted)?;
        self.steps.iter().try_for_each(|step| write!(f, "; {step}"))
    }
}

fn short(value: f64) -> String {
    number((value * 100.0).round() / 100.0)
}
