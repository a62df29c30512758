//! `spec.scaleTargetRef` and `spec.subTargetSelector`: the workload that a pool scales.

use std::fmt;

use super::Findings;
use super::spec::Spec;
use crate::text::clip;

const USUAL_KINDS: [&str; 11] = [
    "Deployment",
    "StatefulSet",
    "ReplicaSet",
    "LeaderWorkerSet",
    "RayClusterFleet",
    "StormService",
    "VLLMRuntime",
    "InferenceSet",
    "DisaggregatedSetRoleScaler",
    "DynamoGraphDeploymentScalingAdapter",
    "RoleBasedGroupScalingAdapter",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TargetRef {
    /// Empty for the core group.
    pub group: String,
    pub version: String,
    pub kind: String,
    pub name: String,
    /// The StormService role whose pods are read.
    pub role: Option<String>,
    /// Whether the role's replicas are set, and not the whole workload's.
    pub scales_role: bool,
}

impl TargetRef {
    pub fn heeds_deletion_cost(&self) -> bool {
        matches!(self.kind.as_str(), "Deployment" | "ReplicaSet")
    }

    /// Whether it is in one of Kubernetes' own API groups, and is none of the four kinds there that can be scaled.
    pub fn is_built_in_without_scale(&self) -> bool {
        match (&*self.group, &*self.kind) {
            ("apps", "Deployment" | "StatefulSet" | "ReplicaSet") | ("", "ReplicationController") => false,
            // The name of a CRD's group must have a dot.
            (group, _) => !group.contains('.'),
        }
    }

    /// As it is meant for a StormService whose `spec.mode`, if it has one, overrides the annotation.
    pub fn under(&self, replica_mode: Option<bool>) -> Self {
        let scales_role = replica_mode.map_or(self.scales_role, |whole| self.role.is_some() && !whole);
        Self { scales_role, ..self.clone() }
    }

    /// The same for two references to the same replicas.
    pub fn replicas(&self) -> (&str, &str, &str, Option<&str>) {
        (&self.group, &self.kind, &self.name, self.scaled_role())
    }

    /// The role whose replicas are set.
    pub fn scaled_role(&self) -> Option<&str> {
        self.role.as_deref().filter(|_| self.scales_role)
    }
}

impl fmt::Display for TargetRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)?;
        self.scaled_role().map_or(Ok(()), |role| write!(f, " role {role}"))
    }
}

pub(super) fn parse(
    namespace: Option<&str>,
    spec: &Spec,
    replica_mode: bool,
    findings: &mut Findings,
) -> TargetRef {
    let target = &spec.scale_target_ref;
    let api_version = target.api_version.as_deref().filter(|text| !text.is_empty()).unwrap_or("apps/v1");
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    if object_name(version).is_err() || (!group.is_empty() && object_name(group).is_err()) {
        let message =
            format!("`{}` is not a group and version; write one like apps/v1", clip(api_version, 80));
        findings.error("spec.scaleTargetRef.apiVersion", message);
    }
    if target.kind.is_empty() || !target.kind.chars().all(|c| c.is_ascii_alphanumeric()) {
        findings.error(
            "spec.scaleTargetRef.kind",
            format!("`{}` is not a kind; write one like Deployment", clip(&target.kind, 80)),
        );
    }
    if let Some(kind) = miscased_kind(&target.kind) {
        findings.error(
            "spec.scaleTargetRef.kind",
            format!("`{}` is in the wrong letter case; write {kind}", target.kind),
        );
    }
    findings.take("spec.scaleTargetRef.name", object_name(&target.name));
    if let Some((own, other)) =
        namespace.zip(target.namespace.as_deref()).filter(|(own, other)| !other.is_empty() && own != other)
    {
        let message = format!(
            "`{}` is not this resource's namespace, {own}; create the PodAutoscaler beside its target",
            clip(other, 63)
        );
        findings.error("spec.scaleTargetRef.namespace", message);
    }

    let role =
        spec.sub_target_selector.as_ref().map(|selector| selector.role_name.clone().unwrap_or_default());
    if role.is_some() && target.kind != "StormService" {
        findings.error("spec.subTargetSelector", "is only for a StormService; remove it");
    } else if role.as_ref().is_some_and(String::is_empty) {
        findings
            .error("spec.subTargetSelector.roleName", "is empty; name a role, or remove subTargetSelector");
    }
    let [group, version, kind, name] = [group, version, &target.kind, &target.name].map(str::to_owned);
    TargetRef { group, version, kind, name, scales_role: role.is_some() && !replica_mode, role }
}

/// The usual kind that `written` means, if it is in the wrong letter case.
pub fn miscased_kind(written: &str) -> Option<&'static str> {
    USUAL_KINDS.into_iter().find(|kind| kind.eq_ignore_ascii_case(written) && *kind != written)
}

/// Names become parts of API paths, so they must be what Kubernetes itself allows.
pub fn object_name(name: &str) -> Result<(), String> {
    let edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let valid = name.len() <= 253
        && name.starts_with(edge)
        && name.ends_with(edge)
        && name.chars().all(|c| edge(c) || c == '-' || c == '.');
    valid.then_some(()).ok_or_else(|| {
        format!("`{}` is not a Kubernetes name; use lower-case letters, digits, - and .", clip(name, 80))
    })
}
