//! The scaling adapter of one role of a RoleBasedGroup.

use super::generic;
use super::interface::TargetKind;
use crate::cluster::Selector;

pub const KIND: TargetKind = TargetKind {
    matches: |target| target.kind == "RoleBasedGroupScalingAdapter",
    // It publishes no selector for a role that is a Deployment or a StatefulSet.
    written_selector: |spec| {
        let label = |key, field| Some(Selector::equal(key, spec["scaleTargetRef"][field].as_str()?));
        Some(
            label("rbg.workloads.x-k8s.io/group-name", "name")?
                .and(label("rbg.workloads.x-k8s.io/role-name", "role")?),
        )
    },
    ..generic::KIND
};
