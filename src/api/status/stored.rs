//! The checkpoint, in and out of a status.
//!
//! Release 0.1.0 wrote none, and its CRD and AIBrix's prune the field. So a status without one is read
//! for the same facts, wherever its other fields show them.

use super::Status;
use crate::api::{Config, TargetRef};
use crate::core::{Checkpoint, Zero};

impl TargetRef {
    /// How `AbleToScale` begins while it is True.
    pub fn can_be_scaled(&self) -> String {
        format!("{self} can be scaled")
    }
}

impl Status {
    /// Most autoscalers have nothing to remember, and store nothing.
    pub fn store(&mut self, checkpoint: &Checkpoint) {
        let blank = Checkpoint { target: checkpoint.target.clone(), ..Checkpoint::default() };
        self.checkpoint = (*checkpoint != blank).then(|| checkpoint.to_json());
    }

    /// `config` is the resource's as it is now, if that is valid.
    pub fn restore(&self, config: Option<&Config>) -> Checkpoint {
        let stored = self.checkpoint.as_ref().and_then(Checkpoint::from_json);
        stored.unwrap_or_else(|| self.inferred(config))
    }

    fn inferred(&self, config: Option<&Config>) -> Checkpoint {
        let found = self.condition("AbleToScale").filter(|able| able.reason == "TargetFound");
        if found
            .zip(config)
            .is_some_and(|(able, config)| !able.message.starts_with(&config.target.can_be_scaled()))
        {
            return Checkpoint::default();
        }
        let about_to = self.desired_scale == Some(0) && self.actual_scale > Some(0);
        let last_change = self.scaling_history.iter().rfind(|event| event.success);
        let went = last_change.is_some_and(|event| event.new_scale == 0)
            && self.actual_scale.is_none_or(|replicas| replicas == 0)
            && self.condition("ScalingActive").is_none_or(|active| active.reason != "ScalingDisabled");

        // A target that was written as a percentage was recorded undivided only for servers that report so.
        let advice = self.decision.iter().flat_map(|decision| &decision.sources);
        let percent =
            advice.zip(config.iter().flat_map(|config| &config.sources)).filter(|(advice, source)| {
                let target = source.target.meaning(true);
                advice.target == target.value(true) && advice.target != target.value(false)
            });
        let plan = self.decision.as_ref().and_then(|decision| decision.plan.as_ref());
        Checkpoint {
            target: None,
            prefill: None,
            zero: (about_to || went).then(Zero::default),
            percent: percent.map(|(advice, _)| advice.metric.clone()).collect(),
            learnt: plan.map(|plan| serde_json::json!(plan.learnt)).unwrap_or_default(),
        }
    }
}
