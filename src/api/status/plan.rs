//! The arithmetic of sizing for an objective, as the status has it and in words.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{PodReplies, Step};
use crate::core::{Policy, SloArithmetic, SloSizing};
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
    /// How many times its peak a steady load is sized for. It rises while too many requests are late.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub headroom: Option<f64>,
    /// The replicas to keep for bursts, on top of the recent peak: (headroom - 1) x earlierPeak.
    pub margin: f64,
    /// What peaks that recur asked for, in a status that release 0.1.0 wrote.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peaks: Option<Peaks>,
    /// How full a replica may run at the peak. It is 1, and the margin is on top of that.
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
    /// The work of the last 20 seconds, in fully busy replicas.
    pub demand: f64,
    /// The work to provide for: its recent peak, which is the highest demand of the last 10 minutes.
    pub expected: f64,
    /// The highest demand of the last 2 hours, up to four times the recent peak.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_peak: Option<f64>,
    /// The replicas for queues beside the work. It is 0, since the work counts what was queued.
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
                headroom: Some(slo.arithmetic.map_or(slo.headroom, |arithmetic| arithmetic.headroom)),
                margin: slo.arithmetic.map_or(0.0, |arithmetic| arithmetic.spare()),
                peaks: None,
                utilization: 1.0,
                observed_seconds: slo.observed_seconds,
            },
            sizing: slo.arithmetic.map(|arithmetic| Sizing {
                demand: arithmetic.work,
                expected: arithmetic.peak,
                earlier_peak: Some(arithmetic.earlier_peak),
                backlog: 0.0,
                total: arithmetic.total(),
                requests_per_second_per_replica: arithmetic.requests_per_second_per_replica,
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
            "{late}% of requests miss the objective on pods with no queue, so more replicas would not help them, and \
             the fleet is sized for the others; relax the objective, or make the engine faster"
        ))
    }

    /// Each line of the arithmetic: its name, its words, and its result.
    pub fn terms(&self) -> Vec<(&'static str, String, String)> {
        let pods = format!("{} of {}", self.pods.answered, count(self.pods.all(), "pod"));
        let Some(sizing) = self.sizing else {
            return vec![("size", format!("{pods}: {}", self.why_no_sizing()), self.wanted.to_string())];
        };
        vec![
            ("work", format!("{pods}: {}", sizing.peaks()), number(sizing.expected)),
            ("size", format!("{}, rounded up", self.sum(&sizing)), self.wanted.to_string()),
        ]
    }

    fn sum(&self, sizing: &Sizing) -> String {
        let (peak, total) = (number(sizing.expected), number(sizing.total));
        match self.learnt.headroom.zip(sizing.earlier_peak) {
            Some((headroom, earlier)) if earlier == sizing.expected => {
                format!("{peak} x headroom {} = {total}", number(headroom))
            }
            Some((headroom, earlier)) => {
                format!("{peak} + (headroom {} - 1) x {} = {total}", number(headroom), number(earlier))
            }
            None => format!("{total} with its margin"),
        }
    }

    fn why_no_sizing(&self) -> &'static str {
        match self.pods {
            pods if pods.all() == 0 => "no pod serves",
            PodReplies { answered: 0, warming: 0, .. } => "the engines' metrics have no value",
            PodReplies { answered: 0, .. } => "a rate needs two samples",
            _ => "still learning what a replica can serve",
        }
    }
}

impl Sizing {
    fn peaks(&self) -> String {
        let [recent, earlier] = [SloArithmetic::RECENT, SloArithmetic::EARLIER].map(duration);
        let mut text = format!("work peaked at {} replicas in the last {recent}", number(self.expected));
        if let Some(peak) = self.earlier_peak.filter(|peak| *peak != self.expected) {
            text += &format!(", and reached {} in the last {earlier}", number(peak));
        }
        let rate =
            |rate: f64| format!("; one serves {} requests a second", number((rate * 100.0).round() / 100.0));
        format!(
            "{text} (now {}{})",
            number(self.demand),
            self.requests_per_second_per_replica.map(rate).unwrap_or_default()
        )
    }
}

/// "8 of 8 pods: work peaked at 6.1 replicas in the last 10m (now 5.2; one serves 5.7 requests a second);
/// 6.1 x headroom 1.32 = 8.052, so 9"
impl fmt::Display for SloStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}: ", self.pods.answered, count(self.pods.all(), "pod"))?;
        match &self.sizing {
            None => write!(f, "{}", self.why_no_sizing())?,
            Some(sizing) => write!(f, "{}; {}", sizing.peaks(), self.sum(sizing))?,
        }
        write!(f, ", so {}", self.wanted)?;
        self.steps.iter().try_for_each(|step| write!(f, "; {step}"))
    }
}
