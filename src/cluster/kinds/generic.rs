//! Any kind with a `scale` subresource, which says where its replicas are and which pods are its own.

use super::interface::{Ownership, TargetKind};
use crate::cluster::Devices;

pub const KIND: TargetKind = TargetKind {
    matches: |_| true,
    is_built_in: false,
    needs_scale_subresource: true,
    reports_creation_failure: false,
    ownership: Ownership::AllSelected,
    replicas: |_| None,
    selector: |_, published| published,
    serves: |_| true,
    group_pods: |_, pods| pods.into_iter().map(|pod| vec![pod]).collect(),
    devices: |spec| {
        spec["template"]["spec"]["containers"].is_array().then(|| Devices::of_template(&spec["template"]))
    },
    roles: |_| None,
};
