//! A scale target of any kind, trimmed to what scaling needs.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use kube::api::{DynamicObject, ObjectMeta};

use super::{ReplicaTemplate, Selector, Trouble};
use crate::api::TargetRef;
use crate::core::{Revision, Surge};
use crate::text::clip;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub uid: String,
    pub version: String,
    pub revision: Revision,
    pub deleting: bool,
    /// As its spec has them. For a custom kind, the `scale` subresource is the authority.
    pub replicas: Option<u32>,
    pub selector: Option<Selector>,
    /// The pods of one replica, where its spec shows them.
    pub template: Option<ReplicaTemplate>,

    pub surge: Option<Surge>,
    pub roles: Roles,
    /// The field managers that own `spec.replicas`.
    pub replica_managers: Vec<String>,
    /// Why its controller cannot create pods.
    pub creation_failure: Option<String>,
}

/// The parts of a workload that can be scaled separately. Most kinds have none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Roles {
    pub list: Vec<Role>,
    /// How many role sets there are. Each runs the replicas of every role.
    pub sets: u32,
    /// Whether the workload is scaled only as a whole, if its spec says.
    pub replica_mode: Option<bool>,
    /// The field managers that own the roles.
    pub managers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Role {
    pub name: String,
    pub replicas: u32,
    /// Where the object holds `replicas`, as a JSON pointer.
    pub replicas_path: String,
    pub template: ReplicaTemplate,
}

impl Roles {
    /// The role that a target names, if it names one.
    pub fn named_by(&self, target: &TargetRef) -> Result<Option<&Role>, Trouble> {
        let TargetRef { kind, name, role: Some(wanted), .. } = target else { return Ok(None) };
        self.list.iter().find(|role| role.name == *wanted).map(Some).ok_or_else(|| {
            let roles: Vec<_> = self.list.iter().map(|role| clip(&role.name, 63)).collect();
            let (wanted, roles) = (clip(wanted, 63), roles.join(", "));
            Trouble::new(
                "RoleNotFound",
                format!("{kind}/{name} has no role {wanted}; its roles are: {roles}"),
            )
        })
    }
}

/// The managers that own a field, which is given as a JSON pointer into `fieldsV1`.
pub fn field_managers(metadata: &ObjectMeta, field: &str) -> Vec<String> {
    let entries = metadata.managed_fields.iter().flatten();
    let owning = entries
        .filter(|entry| entry.fields_v1.as_ref().is_some_and(|fields| fields.0.pointer(field).is_some()));
    owning.filter_map(|entry| Some(clip(entry.manager.as_ref()?, 100))).collect()
}

impl Workload {
    /// Reads the fields that are in the same place for every kind.
    pub(super) fn from_common_fields(DynamicObject { metadata, data, .. }: DynamicObject) -> Self {
        let mut conditions = data["status"]["conditions"].as_array().into_iter().flatten();
        let failure = conditions.find(|one| one["type"] == "ReplicaFailure" && one["status"] == "True");
        // A Deployment's generation also moves with its annotations.
        let digest =
            BuildHasherDefault::<DefaultHasher>::default().hash_one((&data["spec"], &metadata.annotations));
        Self {
            revision: Revision { generation: metadata.generation.unwrap_or(0), digest: digest as u32 },
            replica_managers: field_managers(&metadata, "/f:spec/f:replicas"),
            uid: metadata.uid.unwrap_or_default(),
            version: metadata.resource_version.unwrap_or_default(),
            deleting: metadata.deletion_timestamp.is_some(),
            replicas: data["spec"]["replicas"].as_u64().and_then(|count| count.try_into().ok()),
            creation_failure: failure.and_then(|failure| failure["message"].as_str()).map(str::to_owned),
            ..Self::default()
        }
    }
}
