//! The pods of one replica, as a workload's spec describes them.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::devices::{Devices, list};
use super::scheduling::constraints;
use crate::api::budget::GpuKind;
use crate::core::{Constraints, NameHash, PodShape, Toleration};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReplicaTemplate(Vec<PodTemplate>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct PodTemplate {
    count: u32,
    labels: BTreeMap<String, String>,
    /// Of the whole template as it is written.
    digest: u64,
    devices: Devices,
    /// The ResourceClaimTemplates whose devices are not yet among those.
    claim_templates: Vec<String>,
    constraints: Arc<Constraints>,
}

impl ReplicaTemplate {
    pub(super) fn of_pod(template: &Value) -> Self {
        let (devices, spec) = (Devices::of_pod_spec(&template["spec"]), &template["spec"]);
        let claims =
            list(&spec["resourceClaims"]).iter().filter_map(|one| one["resourceClaimTemplateName"].as_str());
        Self(vec![PodTemplate {
            count: 1,
            labels: BTreeMap::deserialize(&template["metadata"]["labels"]).unwrap_or_default(),
            digest: BuildHasherDefault::<DefaultHasher>::default().hash_one(template),
            claim_templates: claims.map(str::to_owned).collect(),
            constraints: Arc::new(constraints(spec, &devices)),
            devices,
        }])
    }

    pub(super) fn plus(mut self, other: &Self, times: u32) -> Self {
        self.0.extend(
            other.0.iter().map(|pod| PodTemplate { count: pod.count.saturating_mul(times), ..pod.clone() }),
        );
        self
    }

    pub fn times(&self, times: u32) -> Self {
        Self::default().plus(self, times)
    }

    /// Adds the devices that each ResourceClaimTemplate asks for.
    pub fn add_claims<E>(&mut self, claimed: impl Fn(&str) -> Result<Devices, E>) -> Result<(), E> {
        for pod in &mut self.0 {
            for name in std::mem::take(&mut pod.claim_templates) {
                pod.devices = std::mem::take(&mut pod.devices).plus(&claimed(&name)?, 1);
            }
        }
        Ok(())
    }

    pub fn devices(&self) -> Devices {
        self.0.iter().fold(Devices::default(), |sum, pod| sum.plus(&pod.devices, pod.count))
    }

    /// Those of its first pod, which serves.
    pub fn labels(&self) -> Option<&BTreeMap<String, String>> {
        Some(&self.0.first()?.labels)
    }

    /// Those of the pod with the most GPUs.
    pub fn constraints(&self) -> Option<&Constraints> {
        self.0.iter().max_by_key(|pod| pod.devices.gpus()).map(|pod| &*pod.constraints)
    }

    /// Changes with any edit of a pod's template, and not with the number of pods.
    pub(super) fn digest(&self) -> NameHash {
        NameHash(self.0.iter().fold(0, |sum, pod| sum.wrapping_add(pod.digest)))
    }

    /// Each pod also gets the `added` tolerations.
    pub(super) fn shape(&self, kind: &GpuKind, added: &[Toleration]) -> Vec<PodShape> {
        let tolerant = |own: &Constraints| {
            Arc::new(Constraints { tolerations: [&own.tolerations, added].concat(), ..own.clone() })
        };
        let shape = |pod: &PodTemplate| PodShape {
            gpus: pod.devices.of_kind(kind),
            count: pod.count,
            constraints: tolerant(&pod.constraints),
        };
        self.0.iter().map(shape).collect()
    }
}
