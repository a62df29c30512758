//! A scale target of any kind, trimmed to what scaling needs.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use kube::api::DynamicObject;
use serde_json::Value;

use super::{Devices, Selector};
use crate::core::Revision;
use crate::text::clip;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub uid: String,
    pub version: String,
    pub revision: Revision,
    pub deleting: bool,
    /// `spec.replicas` and `spec.selector`. For a custom kind, the `scale` subresource is the authority.
    pub replicas: Option<u32>,
    pub selector: Option<Selector>,
    /// Those of one replica, where its spec shows them.
    pub devices: Option<Devices>,
    pub roles: Vec<Role>,
    /// Whether a StormService's `spec.mode`, if it has one, is Replica.
    pub replica_mode: Option<bool>,
    /// The field managers that own `spec.replicas`.
    pub replica_managers: Vec<String>,
    /// Those that own a StormService's roles.
    pub role_managers: Vec<String>,
    /// Why its controller cannot create pods.
    pub creation_failure: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Role {
    pub name: String,
    pub replicas: u32,
    pub devices: Devices,
}

fn whole(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}

impl From<DynamicObject> for Workload {
    fn from(DynamicObject { metadata, data, .. }: DynamicObject) -> Self {
        let managers = |field: &str| {
            let entries = metadata.managed_fields.iter().flatten();
            let owning = entries.filter(|entry| {
                entry.fields_v1.as_ref().is_some_and(|fields| fields.0.pointer(field).is_some())
            });
            owning.filter_map(|entry| Some(clip(entry.manager.as_ref()?, 100))).collect()
        };
        let roles =
            data["spec"]["template"]["spec"]["roles"].as_array().into_iter().flatten().map(|role| Role {
                name: role["name"].as_str().unwrap_or_default().to_owned(),
                // AIBrix runs no pod for a role that states no replicas.
                replicas: whole(&role["replicas"]).unwrap_or(0),
                devices: Devices::of_role(role),
            });
        let mut conditions = data["status"]["conditions"].as_array().into_iter().flatten();
        let failure = conditions.find(|one| one["type"] == "ReplicaFailure" && one["status"] == "True");
        // A Deployment's generation also moves with its annotations.
        let digest =
            BuildHasherDefault::<DefaultHasher>::default().hash_one((&data["spec"], &metadata.annotations));
        Self {
            revision: Revision { generation: metadata.generation.unwrap_or(0), digest: digest as u32 },
            replica_managers: managers("/f:spec/f:replicas"),
            role_managers: managers("/f:spec/f:template/f:spec/f:roles"),
            uid: metadata.uid.unwrap_or_default(),
            version: metadata.resource_version.unwrap_or_default(),
            deleting: metadata.deletion_timestamp.is_some(),
            replicas: whole(&data["spec"]["replicas"]),
            selector: Selector::from_json(&data["spec"]["selector"]),
            devices: Devices::of_replica(&data["spec"]),
            replica_mode: data["spec"]["mode"].as_str().map(|mode| mode == "Replica"),
            roles: roles.collect(),
            creation_failure: failure.and_then(|failure| failure["message"].as_str()).map(str::to_owned),
        }
    }
}
