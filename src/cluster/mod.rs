//! Kubernetes as this program sees it: the API server, and pods and workloads cut down to the
//! fields that matter.

mod api;
mod claims;
mod command_line;
mod connection;
mod containers;
mod devices;
mod kinds;
mod layout;
mod members;
mod node;
mod pod;
mod scheduling;
mod selector;
mod shutdown;
mod target;
mod template;
mod workload;

pub use api::{Api, ApiError, encode, once, read};
pub use claims::{ClaimedDevices, DeviceClass, DeviceSlice, PodClaim};
pub use command_line::{CommandLine, flag};
pub use connection::Connection;
pub use devices::{Devices, list};
pub use kinds::{Ownership, TargetKind};
pub use members::{Fleet, Member, Members};
pub use node::{ClusterNode, NodeObject};
pub use pod::{DELETION_COST, ENGINE_LABELS, OUR_DELETION_COSTS, Pod, PodObject};
pub use selector::Selector;
pub use shutdown::Shutdown;
pub use target::{FIELD_MANAGER, Scale, TargetResource, json_patch};
pub use template::ReplicaTemplate;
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

/// Resource versions rise. Nothing where they are not numbers.
pub fn is_older(version: &str, other: &str) -> Option<bool> {
    Some(version.parse::<u128>().ok()? < other.parse().ok()?)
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
