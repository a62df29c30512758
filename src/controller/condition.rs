//! A condition as a round finds it, before it has a type, a time and a generation.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::cluster::Trouble;
use crate::text::clip;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConditionState {
    /// None for Unknown.
    pub holds: Option<bool>,
    pub reason: &'static str,
    pub message: String,
}

impl ConditionState {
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
}

impl Default for ConditionState {
    fn default() -> Self {
        Self {
            holds: None,
            reason: "NotEvaluated",
            message: "another condition stops the autoscaler before this is checked".into(),
        }
    }
}

impl From<Trouble> for ConditionState {
    fn from(trouble: Trouble) -> Self {
        Self::no(trouble.reason, trouble.message)
    }
}
