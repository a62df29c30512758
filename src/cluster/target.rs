//! Discovering a target's kind, and reading and writing its replicas.

use http::Method;
use kube::api::{ApiResource, DynamicObject};
use serde_json::{Value, json};

use super::members::WORKER_INDEX;
use super::workload::whole;
use super::{Api, ApiError, Selector, Trouble, Workload, encode};
use crate::api::TargetRef;
use crate::text::{clip, nearest};

pub const FIELD_MANAGER: &str = "inferscale";

#[derive(Clone, Debug)]
pub struct TargetKind {
    pub resource: ApiResource,
}

/// A target's replicas and pods, as of one resource version.
#[derive(Clone, Debug, PartialEq)]
pub struct Scale {
    pub uid: String,
    pub version: String,
    pub replicas: u32,
    /// Every pod of the target, serving or not.
    pub selector: Option<Selector>,
}

impl TargetKind {
    pub async fn discover(api: &Api, target: &TargetRef) -> Result<Self, Trouble> {
        let TargetRef { group, version, kind, .. } = target;
        let api_version = if group.is_empty() { version.clone() } else { format!("{group}/{version}") };
        let unknown = |fix: String| {
            Trouble::new("UnknownKind", format!("the cluster has no kind {kind} in {api_version}; {fix}"))
        };
        let list: Value = api.get(&root(group, &api_version)).await.map_err(|error| match error.code {
            Some(404) => unknown("check scaleTargetRef.apiVersion, or install its CRD".into()),
            _ => error.trouble("ApiUnavailable", &format!("discover {api_version}")),
        })?;
        let entries =
            list["resources"].as_array().into_iter().flatten().filter(|entry| entry["namespaced"] == true);
        let entries: Vec<_> =
            entries.filter_map(|entry| Some((entry["name"].as_str()?, entry["kind"].as_str()?))).collect();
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

    fn path(&self, namespace: &str, target: &TargetRef) -> String {
        let ApiResource { group, api_version, plural, .. } = &self.resource;
        format!("{}/namespaces/{}/{plural}/{}", root(group, api_version), encode(namespace), target.name)
    }

    pub async fn get(&self, api: &Api, namespace: &str, target: &TargetRef) -> Result<Workload, Trouble> {
        let object = api.get::<DynamicObject>(&self.path(namespace, target)).await;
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
        let known = |replicas, selector| Scale {
            uid: workload.uid.clone(),
            version: workload.version.clone(),
            replicas,
            selector,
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
            (Some(role), _) if target.scales_role => Ok(known(role.replicas, by_label)),
            (_, Some(replicas)) if target.group == "apps" => Ok(known(replicas, workload.selector.clone())),
            _ => {
                let mut scale = self.read_scale(api, namespace, target).await?;
                // A LeaderWorkerSet's own selector leaves out its workers, and a shortage of GPUs may hit only those.
                let own = scale.selector.and_then(|selector| selector.without(WORKER_INDEX));
                let choices = if target.kind == "StormService" { [by_label, own] } else { [own, by_label] };
                scale.selector = choices.into_iter().flatten().next().or_else(|| workload.selector.clone());
                Ok(scale)
            }
        }
    }

    async fn read_scale(&self, api: &Api, namespace: &str, target: &TargetRef) -> Result<Scale, Trouble> {
        let scale = api.get::<Value>(&format!("{}/scale", self.path(namespace, target))).await;
        let scale = scale.map_err(|error| read_trouble(&error, namespace, target))?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        Ok(Scale {
            uid: text(&scale["metadata"]["uid"]),
            version: text(&scale["metadata"]["resourceVersion"]),
            // The API leaves a zero out.
            replicas: whole(&scale["spec"]["replicas"]).unwrap_or(0),
            selector: Selector::parse(&text(&scale["status"]["selector"])),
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
        let path = self.path(namespace, target);
        let role =
            target.scaled_role().and_then(|name| workload.roles.iter().position(|role| role.name == name));
        let reply = match role {
            Some(index) => {
                let patch = json!([
                    {"op": "replace", "path": "/metadata/resourceVersion", "value": from.version},
                    {"op": "add", "path": format!("/spec/template/spec/roles/{index}/replicas"), "value": replicas},
                ]);
                api.send(Method::PATCH, &format!("{path}?fieldManager={FIELD_MANAGER}"), &patch).await?
            }
            None if target.scales_role => return Err(ApiError::unanswered("the role is gone")),
            None => {
                let metadata = json!({"name": target.name, "namespace": namespace, "uid": from.uid, "resourceVersion": from.version});
                let scale = json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": metadata, "spec": {"replicas": replicas}});
                api.send(Method::PUT, &format!("{path}/scale?fieldManager={FIELD_MANAGER}"), &scale).await?
            }
        };
        Ok(reply["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned())
    }
}

fn root(group: &str, api_version: &str) -> String {
    format!("/{}/{api_version}", if group.is_empty() { "api" } else { "apis" })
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
