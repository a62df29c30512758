//! Discovering a target's kind, and reading and writing its replicas.

use k8s_openapi::api::autoscaling::v1 as autoscaling;
use kube::api::{ApiResource, GroupVersionKind, ObjectMeta, Patch, PatchParams, PostParams};
use serde_json::json;

use super::{Api, ApiError, Devices, ReplicaTemplate, Selector, TargetKind, Trouble, Workload, once, read};
use crate::api::TargetRef;
use crate::core::{Revision, Surge};
use crate::text::{count, nearest};

pub const FIELD_MANAGER: &str = "inferscale";

/// A kind as the cluster serves it.
#[derive(Clone, Debug)]
pub struct TargetResource {
    pub kind: &'static TargetKind,
    pub api_resource: ApiResource,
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
    pub template: Option<ReplicaTemplate>,
    /// What its last whole replica had. A scaling adapter has no template, so at zero this is all that is known.
    pub last_replica: Devices,
    /// What a rollout may add, where the spec says.
    pub surge: Option<Surge>,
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

impl TargetResource {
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
            && TargetKind::of(target).needs_scale_subresource
        {
            let message =
                format!("{kind} has no scale subresource; add one to its CRD, or pick another target");
            return Err(Trouble::new("NotScalable", message));
        }
        let api_resource =
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural);
        Ok(Self { kind: TargetKind::of(target), api_resource })
    }

    pub async fn get(&self, api: &Api, namespace: &str, target: &TargetRef) -> Result<Workload, Trouble> {
        let workloads = api.of_kind(&self.api_resource, Some(namespace));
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
        let mut scale = Scale {
            uid: workload.uid.clone(),
            version: workload.version.clone(),
            template: workload.template.clone(),

            surge: workload.surge,
            ..Scale::default()
        };
        if let Some(role) = workload.roles.named_by(target)?.filter(|_| target.scales_role) {
            scale.replicas = role.replicas;
            scale.role_sets = Some(workload.roles.sets);
            scale.template = Some(role.template.times(workload.roles.sets));
        } else if let Some(replicas) = (self.kind.replicas)(workload) {
            scale.replicas = replicas;
        } else {
            let workloads = api.of_kind(&self.api_resource, Some(namespace));
            let published = read(|| workloads.get_scale(&target.name)).await;
            let published = published.map_err(|error| read_trouble(&error, namespace, target))?;
            scale.uid = published.metadata.uid.unwrap_or_default();
            scale.version = published.metadata.resource_version.unwrap_or_default();
            // The API leaves a zero out.
            scale.replicas = published.spec.and_then(|spec| spec.replicas?.try_into().ok()).unwrap_or(0);
            scale.selector = published.status.and_then(|status| Selector::parse(&status.selector?));
        }
        scale.revision = (scale.version == workload.version).then_some(workload.revision);
        scale.selector = (self.kind.selector)(target, scale.selector).or_else(|| workload.selector.clone());
        Ok(scale)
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
            (api.of_kind(&self.api_resource, Some(namespace)), Some(FIELD_MANAGER.into()));
        let role =
            target.scaled_role().and_then(|name| workload.roles.list.iter().find(|role| role.name == name));
        let written = match role {
            Some(role) => {
                let patch = json!([
                    {"op": "replace", "path": "/metadata/resourceVersion", "value": from.version},
                    {"op": "add", "path": role.replicas_path, "value": replicas},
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
