//! A ReplicaSet or a StatefulSet: the built-in kinds that own their pods directly.

use super::generic;
use super::interface::{Ownership, TargetKind};

pub const KIND: TargetKind = TargetKind {
    matches: |target| target.group == "apps" && matches!(&*target.kind, "ReplicaSet" | "StatefulSet"),
    is_built_in: true,
    ownership: Ownership::Direct,
    replicas: |workload| workload.replicas,
    ..generic::KIND
};
