//! Everything that is watched, and the look-ups that a round makes in it.
//!
//! ```text
//! PodAutoscaler -> workload <- ReplicaSet <- pod        HorizontalPodAutoscaler -> workload
//! ```

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::api::{ApiResource, DynamicObject, PartialObjectMeta};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::Instant;

use super::autoscaler::{Autoscaler, workload_tag};
use super::budgets::{CachedBudget, KnownBudgets};
use super::cache::Cache;
use super::hardware::Hardware;
use super::lock;
use super::store::{Entry, Key, Stale, tag};
use crate::api::budget::GpuBudget;
use crate::api::{PodAutoscaler, TargetRef};
use crate::cluster::{
    Api, Members, Ownership, Pod, PodObject, Scale, Selector, TargetKind, TargetResource, Trouble, Workload,
};

/// How soon a kind that was not found is looked for again.
const REDISCOVER: Duration = Duration::from_secs(4);

pub struct Watches {
    pub autoscalers: Cache<Autoscaler>,
    pub hardware: Hardware,
    budgets: Cache<CachedBudget>,
    pods: Cache<Pod>,
    replica_sets: Cache<Owned>,
    hpas: Cache<Hpa>,
    /// By group, version and kind. A kind is watched for as long as a worker holds its slot.
    kinds: Mutex<HashMap<[String; 3], Weak<KindSlot>>>,
    api: Api,
    namespaces: Vec<String>,
}

#[derive(Default)]
pub struct KindSlot {
    discovery: tokio::sync::Mutex<Option<(Instant, Discovery)>>,
    /// The last discovery found no such kind at this version. This can be read during the next one.
    is_unknown: AtomicBool,
}

type Discovery = Result<Arc<WatchedKind>, Trouble>;

pub struct WatchedKind {
    pub resource: TargetResource,
    pub workloads: Cache<Workload>,
}

impl Watches {
    /// Also gives the keys of autoscalers as they change.
    pub fn start(api: &Api, namespaces: &[String]) -> (Self, UnboundedReceiver<Key>) {
        let (sender, changes) = unbounded_channel();
        let watches = Self {
            autoscalers: Cache::of_kind(
                api,
                &ApiResource::erase::<PodAutoscaler>(&()),
                namespaces,
                Some(sender),
            ),
            budgets: Cache::of_kind(api, &ApiResource::erase::<GpuBudget>(&()), &[], None),
            pods: Cache::start("pods", namespaces, |scope| api.of(scope), None),
            replica_sets: Cache::start("replicasets", namespaces, |scope| api.of(scope), None),
            hpas: Cache::of_kind(api, &ApiResource::erase::<HorizontalPodAutoscaler>(&()), namespaces, None),
            hardware: Hardware::new(api, namespaces),
            kinds: Mutex::default(),
            api: api.clone(),
            namespaces: namespaces.to_vec(),
        };
        (watches, changes)
    }

    pub fn slot(&self, target: &TargetRef) -> Arc<KindSlot> {
        let key = [&target.group, &target.version, &target.kind].map(String::clone);
        let mut kinds = lock(&self.kinds);
        kinds.retain(|_, slot| slot.strong_count() > 0);
        let slot = kinds.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        kinds.insert(key, Arc::downgrade(&slot));
        slot
    }

    /// The target's kind, discovered and watched on first use.
    pub async fn kind(&self, slot: &KindSlot, target: &TargetRef) -> Result<Arc<WatchedKind>, Trouble> {
        let mut known = slot.discovery.lock().await;
        match &*known {
            Some((_, Ok(watched))) => return Ok(watched.clone()),
            Some((at, Err(trouble))) if at.elapsed() < REDISCOVER => return Err(trouble.clone()),
            _ => {}
        }
        let found = Box::pin(TargetResource::discover(&self.api, target)).await.map(|resource| {
            let workloads = Cache::of_kind(&self.api, &resource.api_resource, &self.namespaces, None);
            Arc::new(WatchedKind { resource, workloads })
        });
        slot.is_unknown.store(found.as_ref().is_err_and(|trouble| trouble.reason == "UnknownKind"), Relaxed);
        *known = Some((Instant::now(), found.clone()));
        found
    }

    /// Also gives a number that changes when earlier lists turn out to have been stale.
    pub fn members(
        &self,
        namespace: &str,
        target: &TargetRef,
        scale: &Scale,
    ) -> Result<(Members, u64), Stale> {
        let mut epoch = self.pods.check(namespace)?;
        if TargetKind::of(target).ownership == Ownership::ThroughReplicaSets {
            epoch += self.replica_sets.check(namespace)?;
        }
        let (find, mut candidates) =
            (|selector: &Selector| self.pods.find(namespace, selector.equalities().map(tag)), Vec::new());
        if let Some(selector) = &scale.selector {
            candidates = find(selector);
            candidates.extend(Members::selectors_of_workers(selector, &candidates).iter().flat_map(find));
        }
        let candidates =
            candidates.into_iter().map(|pod| self.hardware.with_claims(pod)).collect::<Result<_, _>>()?;
        let grand_owner = |name: &str, uid: &str| {
            self.replica_sets.get(namespace, name).filter(|set| set.uid == uid)?.owner.clone()
        };
        Ok((Members::of(target, scale, candidates, grand_owner), epoch))
    }

    /// Whether the list of a target's pods is up to date. A pod that it lacks is load that is not
    /// counted, and a stalled watch is not noticed for half a minute.
    pub async fn confirm_members(
        &self,
        namespace: &str,
        target: &TargetRef,
        scale: &Scale,
    ) -> Result<(), Stale> {
        let Some(selector) = &scale.selector else { return Ok(()) };
        if TargetKind::of(target).ownership == Ownership::ThroughReplicaSets {
            self.replica_sets.confirm(self.api.of(Some(namespace)), namespace, selector).await?;
        }
        self.pods.confirm(self.api.of(Some(namespace)), namespace, selector).await
    }

    /// The watches that scaling needs and that are not working, with how long each has gone
    /// unanswered. Those of custom kinds are left out, since any tenant can name a kind that fails.
    pub fn outages(&self) -> Vec<(Stale, Duration)> {
        let mut all = [self.autoscalers.outages(), self.pods.outages(), self.replica_sets.outages()].concat();
        let kinds = lock(&self.kinds);
        for slot in kinds.values().filter_map(Weak::upgrade) {
            if let Ok(Some((_, Ok(watched)))) = slot.discovery.try_lock().as_deref()
                && watched.resource.kind.is_built_in
            {
                all.extend(
                    watched.workloads.outages().into_iter().filter(|(_, unanswered)| !unanswered.is_zero()),
                );
            }
        }
        all
    }

    pub fn budgets(&self) -> Result<KnownBudgets, Stale> {
        let mut budgets = self.budgets.find("", []);
        budgets.sort_by(|a, b| (a.created, &a.name).cmp(&(b.created, &b.name)));
        // Budgets change seldom, so those that are known stand through an outage.
        match self.budgets.check("") {
            Err(stale) if budgets.is_empty() => Err(stale),
            _ => Ok(KnownBudgets { oldest_first: budgets, denied: self.budgets.denial() }),
        }
    }

    pub fn covers(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|own| own == namespace)
    }

    pub fn all_pods(&self) -> Vec<Arc<Pod>> {
        self.pods.all()
    }

    pub fn pods_revision(&self) -> u64 {
        self.pods.revision()
    }

    /// The pod as it is now, if it still exists.
    pub fn current(&self, pod: &Pod) -> Option<Arc<Pod>> {
        self.pods.get(&pod.namespace, &pod.name).filter(|now| now.uid == pod.uid)
    }

    pub fn is_gone(&self, pod: &Pod) -> bool {
        self.current(pod).is_none_or(|now| now.gone)
    }

    /// The name of a valid autoscaler that has a better claim on the same replicas. One that names a
    /// role or an API version that does not exist cannot act on them, and so has no claim.
    pub fn senior_to(&self, own: &Autoscaler, target: &TargetRef, workload: &Workload) -> Option<String> {
        let competes = |other: &TargetRef| {
            other.under(workload.roles.replica_mode).replicas() == target.replicas()
                && workload.roles.named_by(other).is_ok()
                && (other.version == target.version || !self.slot(other).is_unknown.load(Relaxed))
        };
        let mut rivals = self.autoscalers.find(&own.namespace, [workload_tag(target)]);
        rivals.retain(|rival| rival.parsed.targets.iter().any(|(_, target)| competes(target)));
        // A shadow or an invalid one only counts the workload's GPUs, and gives way to any that may scale it.
        let first = rivals
            .iter()
            .min_by_key(|one| (one.parsed.config.is_none(), one.is_shadow(), one.seniority, &one.name))?;
        (first.name != own.name).then(|| first.name.clone())
    }

    /// The name of a HorizontalPodAutoscaler on the same workload.
    pub fn hpa_on(&self, namespace: &str, target: &TargetRef) -> Result<Option<String>, Stale> {
        self.hpas.check(namespace)?;
        let wanted = [&target.kind, &target.name].map(String::clone);
        let hpas = self.hpas.find(namespace, [tag(&wanted)]);
        Ok(hpas.iter().find(|hpa| hpa.target == wanted && !target.scales_role).map(|hpa| hpa.name.clone()))
    }
}

impl Entry for Pod {
    type Object = PodObject;

    fn trim(object: PodObject, previous: Option<&Self>) -> Self {
        let mut pod = Self::from(object);
        pod.been_ready |= previous.is_some_and(|previous| previous.uid == pod.uid && previous.been_ready);
        pod
    }

    fn tags(&self) -> Vec<u64> {
        self.labels().map(tag).collect()
    }
}

impl Entry for Workload {
    type Object = DynamicObject;

    fn trim(object: DynamicObject, _: Option<&Self>) -> Self {
        object.into()
    }
}

/// A ReplicaSet's uid, and its controller's.
struct Owned {
    uid: String,
    owner: Option<String>,
}

impl Entry for Owned {
    type Object = PartialObjectMeta<ReplicaSet>;

    fn trim(PartialObjectMeta { metadata, .. }: Self::Object, _: Option<&Self>) -> Self {
        Self { owner: crate::cluster::controller_uid(&metadata), uid: metadata.uid.unwrap_or_default() }
    }
}

struct Hpa {
    name: String,
    /// Kind and name.
    target: [String; 2],
}

impl Entry for Hpa {
    type Object = DynamicObject;

    fn trim(object: DynamicObject, _: Option<&Self>) -> Self {
        let target = ["kind", "name"]
            .map(|key| object.data["spec"]["scaleTargetRef"][key].as_str().unwrap_or_default().to_owned());
        Self { name: object.metadata.name.unwrap_or_default(), target }
    }

    fn tags(&self) -> Vec<u64> {
        vec![tag(&self.target)]
    }
}
