//! One autoscaler's view of its target: read from the cache, and written through the gate.

use std::sync::Arc;

use super::Shared;
use super::store::Stale;
use super::watches::{KindSlot, WatchedKind};
use crate::api::TargetRef;
use crate::cluster::{ApiError, Devices, Scale, Trouble, Workload, is_older};

pub struct Target {
    /// As the spec has it, and as the workload's own mode makes it.
    pub written: TargetRef,
    pub reference: TargetRef,
    namespace: String,
    slot: Arc<KindSlot>,
    /// The newest that is known, which just after a write is newer than the cache.
    scale: Option<Scale>,
    pub last_replica: Devices,
}

#[derive(Clone)]
pub struct View {
    kind: Arc<WatchedKind>,
    pub workload: Arc<Workload>,
    pub scale: Scale,
}

impl Target {
    pub fn new(shared: &Shared, namespace: &str, reference: &TargetRef) -> Self {
        Self {
            written: reference.clone(),
            reference: reference.clone(),
            namespace: namespace.to_owned(),
            slot: shared.watches.slot(reference),
            scale: None,
            last_replica: Devices::default(),
        }
    }

    pub async fn view(&mut self, shared: &Shared) -> Result<View, Stale> {
        let (api, reference, namespace) = (&shared.context.api, &self.written, &self.namespace);
        let kind = shared.watches.kind(&self.slot, reference).await?;
        kind.workloads.check(namespace)?;
        let workload = kind.workloads.get(namespace, &reference.name).filter(|workload| !workload.deleting);
        let workload = workload.ok_or_else(|| Trouble::not_found(namespace, reference))?;
        self.reference = reference.under(workload.roles.replica_mode);
        let reference = &self.reference;
        // Where versions are not numbers, any other one counts as newer.
        let is_current = |known: &&Scale| {
            let older =
                is_older(&known.version, &workload.version).unwrap_or(known.version != workload.version);
            known.uid == workload.uid && !older
        };
        let mut scale = match self.scale.as_ref().filter(is_current) {
            Some(known) => known.clone(),
            None => Box::pin(kind.resource.scale(api, namespace, reference, &workload)).await?,
        };
        scale.revision = (scale.version == workload.version).then_some(workload.revision);
        self.scale = Some(scale.clone());
        if let Some(template) = &mut scale.template {
            template.add_claims(|name| shared.watches.hardware.of_template(namespace, name))?;
        }
        scale.last_replica.clone_from(&self.last_replica);
        Ok(View { kind, workload, scale })
    }

    /// Sets the replicas. False if they changed under the decision, which is then void.
    pub async fn write(&mut self, shared: &Shared, view: &View, replicas: u32) -> Result<bool, Trouble> {
        let (api, gate, resource) = (&shared.context.api, &shared.gate, &view.kind.resource);
        let Self { reference, namespace, .. } = &*self;
        let mut scale = view.scale.clone();
        let mut written =
            gate.pass(resource.write(api, namespace, reference, &view.workload, &scale, replicas)).await;
        // A workload's status changes all the time while pods start. That is no reason to wait a round.
        if matches!(written, Err(ApiError { code: Some(409), .. })) {
            let workload = resource.get(api, namespace, reference).await?;
            scale = resource.scale(api, namespace, reference, &workload).await?;
            if (&scale.uid, scale.replicas) == (&view.scale.uid, view.scale.replicas) {
                written =
                    gate.pass(resource.write(api, namespace, reference, &workload, &scale, replicas)).await;
            }
        }
        match written {
            Ok(version) => {
                self.scale = Some(Scale { version, replicas, ..scale });
                Ok(true)
            }
            Err(ApiError { code: Some(409), .. }) => Ok(false),
            Err(error) => Err(error.trouble("ScaleFailed", &format!("scale {reference}"))),
        }
    }
}
