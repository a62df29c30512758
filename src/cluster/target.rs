//! Discovering a target's kind, and reading and writing its replicas.

use k8s_openapi::api::autoscaling::v1 as autoscaling;
use kube::api::{ApiResource, ObjectMeta, Patch, PatchParams, PostParams};
use serde_json::json;

use super::members::WORKER_INDEX;
use super::{Api, ApiError, Devices, Selector, Trouble, Workload, once, read};
use crate::api::TargetRef;
use crate::core::Revision;
use crate::text::{clip, count, nearest};

pub const FIELD_MANAGER: &str = "inferscale";

#[derive(Clone, Debug)]
pub struct TargetKind {
    pub resource: ApiResource,
}

/// A target's replicas and pods, as of one resource version.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scale {
    pub uid: String,
    pub version: String,
    pub replicas: u32,
    /// Every pod of the target, serving or not.
    pub selector: Option<Selector>,
    /// Nothing just after a write, until the workload has been seen again.
    pub revision: Option<Revision>,
    /// For a role: the role sets that each run its replicas.
    pub role_sets: Option<u32>,
    /// What one more replica takes, where the spec shows it.
    pub devices: Option<Devices>,
}

impl Scale {
    /// Says so where the target's pods are a multiple of its replicas.
    pub fn note(&self, max: u32) -> Option<String> {
        let sets = self.role_sets.filter(|sets| *sets > 1)?;
        let total = count(u64::from(sets) * u64::from(max), "replica");
        Some(format!(
            "each of its {sets} role sets runs that role, so maxReplicas {max} allows {total} in all"
        ))
    }
}

impl TargetKind {
    pub async fn discover(api: &Api, target: &TargetRef) -> Result<Self, Trouble> {
        let TargetRef { group, version, kind, .. } = target;
        let api_version = if group.is_empty() { version.clone() } else { format!("{group}/{version}") };
        let unknown = |fix: String| {
            Trouble::new("UnknownKind", format!("the cluster has no kind {kind} in {api_version}; {fix}"))
        };
        let list = read(|| async {
            match group.as_str() {
                "" => api.client.list_core_api_resources(version).await,
                _ => api.client.list_api_group_resources(&api_version).await,
            }
        });
        let list = list.await.map_err(|error| match error.code {
            Some(404) => unknown("check scaleTargetRef.apiVersion, or install its CRD".into()),
            _ => error.trouble("ApiUnavailable", &format!("discover {api_version}")),
        })?;
        let entries = list.resources.iter().filter(|entry| entry.namespaced);
        let entries: Vec<_> = entries.map(|entry| (entry.name.as_str(), entry.kind.as_str())).collect();
        let kinds = || entries.iter().filter(|(name, _)| !name.contains('/'));
        let Some((plural, _)) = kinds().find(|(_, known)| known == kind) else {
            let near = nearest(kind, kinds().map(|(_, kind)| *kind)).unwrap_or("none");
            return Err(unknown(format!(
                "check scaleTargetRef.kind (the nearest is {near}), or install its CRD"
            )));
        };
        // Refused here, before anything watches it: naming Secret as a target must not get Secrets listed.
        if !entries.iter().any(|(name, _)| name.strip_suffix("/scale") == Some(plural))
            && kind != "StormService"
        {
            let message =
                format!("{kind} has no scale subresource; add one to its CRD, or pick another target");
            return Err(Trouble::new("NotScalable", message));
        }
        Ok(Self {
            resource: ApiResource {
                group: group.clone(),
                version: version.clone(),
                kind: kind.clone(),
                plural: (*plural).to_owned(),
                api_version,
            },
        })
    }

    pub async fn get(&self, api: &Api, namespace: &str, target: &TargetRef) -> Result<Workload, Trouble> {
        let workloads = api.of_kind(&self.resource, Some(namespace));
        let object = read(|| workloads.get(&target.name)).await;
        object.map(Workload::from).map_err(|error| read_trouble(&error, namespace, target))
    }

    /// Built-in kinds and roles are read from the workload itself. Other kinds keep their replicas
    /// wherever their CRD says, which only the `scale` subresource knows.
    pub async fn scale(
        &self,
        api: &Api,
        namespace: &str,
        target: &TargetRef,
        workload: &Workload,
    ) -> Result<Scale, Trouble> {
        // A StormService that states no replicas runs one role set.
        let role_sets = workload.replicas.unwrap_or(1);
        let known = |replicas, selector| Scale {
            uid: workload.uid.clone(),
            version: workload.version.clone(),
            replicas,
            selector,
            revision: Some(workload.revision),
            role_sets: target.scales_role.then_some(role_sets),
            devices: workload.devices.clone(),
        };
        let by_label = selector_by_convention(target);
        let role = target.role.as_ref().map(|name| {
            workload.roles.iter().find(|role| role.name == *name).ok_or_else(|| {
                let roles: Vec<_> = workload.roles.iter().map(|role| clip(&role.name, 63)).collect();
                let message = format!(
                    "StormService/{} has no role {}; its roles are: {}",
                    target.name,
                    clip(name, 63),
                    roles.join(", ")
                );
                Trouble::new("RoleNotFound", message)
            })
        });
        match (role.transpose()?, workload.replicas) {
            (Some(role), _) if target.scales_role => {
                Ok(Scale { devices: Some(role.devices.times(role_sets)), ..known(role.replicas, by_label) })
            }
            (_, None) if target.kind == "StormService" => Ok(known(role_sets, by_label)),
            (_, Some(replicas)) if target.group == "apps" => Ok(known(replicas, workload.selector.clone())),
            _ => {
                let mut scale = self.read_scale(api, namespace, target).await?;
                // A LeaderWorkerSet's own selector leaves out its workers, and a shortage of GPUs may hit only those.
                let whole = |selector: Selector| match target.kind.as_str() {
                    "LeaderWorkerSet" => selector.without(WORKER_INDEX),
                    _ => Some(selector),
                };
                scale.devices.clone_from(&workload.devices);
                let own = scale.selector.and_then(whole);
                scale.revision = (scale.version == workload.version).then_some(workload.revision);
                let choices = if target.kind == "StormService" { [by_label, own] } else { [own, by_label] };
                scale.selector = choices.into_iter().flatten().next().or_else(|| workload.selector.clone());
                Ok(scale)
            }
        }
    }

    async fn read_scale(&self, api: &Api, namespace: &str, target: &TargetRef) -> Result<Scale, Trouble> {
        let workloads = api.of_kind(&self.resource, Some(namespace));
        let scale = read(|| workloads.get_scale(&target.name)).await;
        let scale = scale.map_err(|error| read_trouble(&error, namespace, target))?;
        Ok(Scale {
            uid: scale.metadata.uid.unwrap_or_default(),
            version: scale.metadata.resource_version.unwrap_or_default(),
            // The API leaves a zero out.
            replicas: scale.spec.and_then(|spec| spec.replicas?.try_into().ok()).unwrap_or(0),
            selector: scale.status.and_then(|status| Selector::parse(&status.selector?)),
            ..Scale::default()
        })
    }

    /// Sets the replicas if the target is still at `from.version`, and gives the new version.
    pub async fn write(
        &self,
        api: &Api,
        namespace: &str,
        target: &TargetRef,
        workload: &Workload,
        from: &Scale,
        replicas: u32,
    ) -> Result<String, ApiError> {
        let (workloads, field_manager) =
            (api.of_kind(&self.resource, Some(namespace)), Some(FIELD_MANAGER.into()));
        let role =
            target.scaled_role().and_then(|name| workload.roles.iter().position(|role| role.name == name));
        let written = match role {
            Some(index) => {
                let patch = json!([
                    {"op": "replace", "path": "/metadata/resourceVersion", "value": from.version},
                    {"op": "add", "path": format!("/spec/template/spec/roles/{index}/replicas"), "value": replicas},
                ]);
                let params = PatchParams { field_manager, ..PatchParams::default() };
                once(workloads.patch(&target.name, &params, &json_patch(patch)?)).await?.metadata
            }
            None if target.scales_role => return Err(ApiError::unanswered("the role is gone")),
            None => {
                let metadata = ObjectMeta {
                    name: Some(target.name.clone()),
                    namespace: Some(namespace.to_owned()),
                    uid: Some(from.uid.clone()),
                    resource_version: Some(from.version.clone()),
                    ..ObjectMeta::default()
                };
                let spec = autoscaling::ScaleSpec { replicas: Some(replicas.try_into().unwrap_or(i32::MAX)) };
                let scale = autoscaling::Scale { metadata, spec: Some(spec), status: None };
                let params = PostParams { field_manager, ..PostParams::default() };
                once(workloads.replace_scale(&target.name, &params, &scale)).await?.metadata
            }
        };
        Ok(written.resource_version.unwrap_or_default())
    }
}

pub fn json_patch(operations: serde_json::Value) -> Result<Patch<()>, ApiError> {
    serde_json::from_value(operations)
        .map(Patch::Json)
        .map_err(|error| ApiError::unanswered(error.to_string()))
}

/// Kinds whose pods carry a known label, even before their controller has published a selector.
fn selector_by_convention(target: &TargetRef) -> Option<Selector> {
    match (target.kind.as_str(), &target.role) {
        ("StormService", None) => Some(Selector::equal("storm-service-name", &target.name)),
        ("StormService", Some(role)) => {
            Some(Selector::equal("storm-service-name", &target.name).and(Selector::equal("role-name", role)))
        }
        ("LeaderWorkerSet", _) => Some(Selector::equal("leaderworkerset.sigs.k8s.io/name", &target.name)),
        _ => None,
    }
}

fn read_trouble(error: &ApiError, namespace: &str, target: &TargetRef) -> Trouble {
    match error.code {
        Some(404) => Trouble::not_found(namespace, target),
        _ => error.trouble("ApiUnavailable", &format!("read {target}")),
    }
}

impl Trouble {
    pub fn not_found(namespace: &str, target: &TargetRef) -> Self {
        let TargetRef { kind, name, .. } = target;
        Self::new(
            "TargetNotFound",
            format!(
                "{kind}/{name} does not exist in namespace {namespace}; create it, or correct scaleTargetRef"
            ),
        )
    }
}
