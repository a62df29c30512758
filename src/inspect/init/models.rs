//! From workloads to models: one for each resource to scale, with prefill and decode joined.

use std::collections::BTreeMap;

use super::server::EngineEndpoint;
use crate::core::Phase;
use crate::inspect::objects::Object;
use crate::inspect::platforms::target_of;

#[derive(Clone)]
pub struct Pool<'a> {
    /// What runs the pods, and what is to be scaled. They are often the same.
    pub workload: Object<'a>,
    pub target: Object<'a>,
    pub server: EngineEndpoint,
}

pub struct Model<'a> {
    pub main: Pool<'a>,
    pub prefill: Option<Pool<'a>>,
}

/// An object that gets no autoscaler, and why.
pub struct PassedOver<'a>(pub Object<'a>, pub String);

impl<'a> Pool<'a> {
    /// The size that it has now. An adapter that states none has its workload's.
    pub fn replicas(&self) -> u64 {
        let places = [
            &self.target.spec()["replicas"],
            &self.target.spec()["deploymentConfig"]["replicas"],
            &self.workload.spec()["replicas"],
        ];
        places.iter().find_map(|replicas| replicas.as_u64()).unwrap_or(1)
    }

    /// The same for the two halves of one model: their first owner of all, or else their name without the role.
    fn family(&self) -> [String; 3] {
        let root = self.workload.lineage().last().unwrap_or(self.workload);
        let name = ["prefill", "decoder", "decode"]
            .iter()
            .fold(root.name.to_owned(), |name, role| name.replace(role, ""));
        let name = name.split('-').filter(|part| !part.is_empty()).collect::<Vec<_>>().join("-");
        [root.namespace.to_owned(), if root.pod_spec().is_some() { "" } else { root.kind }.to_owned(), name]
    }
}

impl<'a> Model<'a> {
    pub fn pools(&self) -> impl Iterator<Item = &Pool<'a>> {
        [&self.main].into_iter().chain(&self.prefill)
    }
}

pub fn models<'a>(
    servers: Vec<(Object<'a>, EngineEndpoint)>,
    passed_over: &mut Vec<PassedOver<'a>>,
) -> Vec<Model<'a>> {
    // Several workloads may stand behind one target, such as the revisions of a rollout.
    let mut pools = BTreeMap::<_, Pool>::new();
    for (workload, server) in servers {
        match target_of(workload) {
            Ok(target) if server.spans_pods && target.group == "apps" => {
                let why =
                    "its pods are the parts of one replica, as --nnodes says; run it as a LeaderWorkerSet";
                passed_over.push(PassedOver(workload, why.into()));
            }
            Ok(target) => drop(pools.entry(target.key()).or_insert(Pool { workload, target, server })),
            Err(why) => passed_over.push(PassedOver(workload, why)),
        }
    }
    let mut families = BTreeMap::<_, Vec<Pool>>::new();
    pools.into_values().for_each(|pool| families.entry(pool.family()).or_default().push(pool));

    let mut models = Vec::new();
    for family in families.into_values() {
        let (mut prefills, mains): (Vec<_>, Vec<_>) =
            family.into_iter().partition(|pool| pool.server.phase == Phase::Prefill);
        let is_pair = (prefills.len(), mains.len()) == (1, 1) && mains[0].server.engine.thresholds.is_empty();
        let mut prefill = prefills.pop_if(|prefill| is_pair && prefill.replicas() > 0);
        models.extend(mains.into_iter().map(|main| Model { main, prefill: prefill.take() }));
        let why = if is_pair {
            "it is a prefill pool with no replicas, so the model is taken to run without one"
        } else {
            "it is a prefill pool, and no single decode pool was found for it; name it in spec.prefill of its model's autoscaler"
        };
        passed_over.extend(prefills.into_iter().map(|pool| PassedOver(pool.target, why.into())));
    }
    models
}
