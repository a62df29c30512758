//! Kubernetes as this program sees it: the API server, and pods and workloads cut down to the
//! fields that matter.

mod api;
mod members;
mod pod;
mod selector;
mod target;
mod workload;

pub use api::{Api, ApiError, Connection, encode};
pub use members::{Member, Members};
pub use pod::{DELETION_COST, Pod, PodObject};
pub use selector::Selector;
pub use target::{FIELD_MANAGER, Scale, TargetKind};
pub use workload::Workload;

/// A state that keeps the autoscaler from its work: a condition's reason and message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Trouble {
    pub reason: &'static str,
    pub message: String,
}

impl Trouble {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

/// The uid of the object's controller.
pub fn controller_uid(metadata: &kube::api::ObjectMeta) -> Option<String> {
    metadata
        .owner_references
        .iter()
        .flatten()
        .find(|owner| owner.controller == Some(true))
        .map(|owner| owner.uid.clone())
}
