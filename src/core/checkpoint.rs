//! What must survive a restart. All else is rebuilt from readings, behind one full cooldown.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Revision;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Checkpoint {
    /// The workload that all this is true of. Without one, it is the first that a round sees.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// Present while a workload at zero is there by this autoscaler's doing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zero: Option<Zero>,
    /// The signals whose servers report percentages.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub percent: Vec<String>,
    /// What the strategy has learnt, in a form of its own.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub learnt: Value,
    /// That of the prefill pool, where there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefill: Option<Box<Self>>,
}

/// The intent to take a workload to zero, which must be stored before it is carried out: a zero that
/// is written through the `scale` subresource leaves no trace in `managedFields`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Zero {
    /// The workload's generation and digest when it was last seen at this zero.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seen: Option<(i64, u32)>,
}

impl Zero {
    /// This zero, if it is still the one that the workload is at. Edits that have left nothing
    /// changed were someone scaling it up and down again.
    pub(super) fn still_at(self, Revision { generation, digest }: Revision) -> Option<Self> {
        let undone = self.seen.is_some_and(|seen| generation > seen.0 && digest == seen.1);
        (!undone).then_some(Self { seen: Some((generation, digest)) })
    }
}

impl Checkpoint {
    const VERSION: u64 = 1;

    pub fn to_json(&self) -> Value {
        let mut stored = serde_json::json!(self);
        stored["version"] = Self::VERSION.into();
        stored
    }

    /// Nothing for a version that this release does not know, or for what is not a checkpoint.
    pub fn from_json(stored: &Value) -> Option<Self> {
        Self::deserialize(stored).ok().filter(|_| stored["version"] == Self::VERSION)
    }
}
