//! Any kind with a `scale` subresource, which says where its replicas are and which pods are its own.

use super::groups::{by_group, is_leader};
use super::interface::{Ownership, Removal, TargetKind};
use crate::cluster::{ReplicaTemplate, Selector};

pub const KIND: TargetKind = TargetKind {
    matches: |_| true,
    is_built_in: false,
    needs_scale_subresource: true,
    reports_creation_failure: false,
    ownership: Ownership::AllSelected,
    replicas: |_| None,
    selector: |_, published| published,
    written_selector: |spec| Selector::from_json(&spec["selector"]),
    serves: is_leader,
    removal: Removal::Unknown,
    surge: |_| None,
    group_pods: |_, pods| by_group(pods),
    template: |spec| {
        spec["template"]["spec"]["containers"].is_array().then(|| ReplicaTemplate::of_pod(&spec["template"]))
    },
    roles: |_| None,
};
