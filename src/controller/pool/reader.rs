//! Reads one pool: its workload and pods from the caches, and its sources from the network.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::report::PoolReport;
use crate::api::PoolConfig;
use crate::api::status::Gpus;
use crate::cluster::{Members, Trouble};
use crate::controller::Shared;
use crate::controller::autoscaler::{Autoscaler, DUPLICATE, Parsed};
use crate::controller::condition::ConditionState;
use crate::controller::store::Stale;
use crate::controller::target::{Target, View};
use crate::core::{NameHash, Policy, Snapshot};
use crate::sources::{Collector, Survey};

/// A round that takes this much longer than its scrapes may has been frozen, and saw the past.
const LATEST: Duration = Duration::from_secs(15);

/// What one round starts from.
#[derive(Clone, Copy)]
pub struct RoundInput<'a> {
    pub shared: &'a Arc<Shared>,
    pub autoscaler: &'a Arc<Autoscaler>,
    /// When the round was due.
    pub tick: Instant,
}

impl RoundInput<'_> {
    /// Whether the autoscaler moves nothing, by its own annotation or because the whole controller is a shadow.
    pub fn is_shadow(&self) -> bool {
        self.shared.shadow || self.autoscaler.is_shadow()
    }

    pub fn now(&self) -> Duration {
        self.tick.saturating_duration_since(self.shared.context.started)
    }
}

/// A pool's workload and pods.
#[derive(Clone)]
pub struct Located {
    pub view: View,
    pub members: Members,
    /// It is a shadow, and another autoscaler counts the same pods.
    pub is_counted_elsewhere: bool,
    /// Changes when earlier lists of its pods turn out to have been stale.
    epoch: u64,
}

/// All that was read of a pool in one round.
pub struct Gathered {
    pub view: View,
    pub survey: Survey,
    pub snapshot: Snapshot,
    pub policy: Arc<Policy>,
    /// Its pods whose node has been given notice.
    pub leaving: Vec<NameHash>,
    pub is_counted_elsewhere: bool,
}

impl Gathered {
    pub fn located(&self) -> Located {
        let (view, members) = (self.view.clone(), self.survey.members.clone());
        Located { view, members, is_counted_elsewhere: self.is_counted_elsewhere, epoch: self.snapshot.epoch }
    }
}

/// Reads a pool's sources, under one version of the resource.
pub struct SourceReader {
    parsed: Arc<Parsed>,
    policy: Arc<Policy>,
    collector: Collector,
}

pub async fn locate(
    round: RoundInput<'_>,
    target: &mut Target,
    report: &mut PoolReport,
) -> Result<Located, Stale> {
    let RoundInput { shared, autoscaler, .. } = round;
    let (watches, namespace) = (&shared.watches, autoscaler.namespace.as_str());
    watches.autoscalers.check(namespace)?;
    let view = target.view(shared).await?;
    let reference = &target.reference;
    let senior = watches.senior_to(autoscaler, reference, &view.workload);
    if let Some(senior) = senior.as_ref().filter(|_| !autoscaler.is_shadow()) {
        let message =
            format!("PodAutoscaler {senior} is older and already scales {reference}; delete one of the two");
        return Err(Trouble::new(DUPLICATE, message).into());
    }
    let (members, epoch) = watches.members(namespace, reference, &view.scale)?;
    let devices = members.per_replica(&view.scale);
    let per_replica = devices.gpus();
    if view.scale.template.is_none() && view.scale.replicas > 0 && members.fleet.ready > 0 {
        target.last_replica = devices;
    }
    report.fleet = Some(members.fleet);
    report.gpus = Some(Gpus { held: members.held.gpus(), ordered: 0, per_replica });
    report.set_replicas(view.scale.replicas);
    Ok(Located { view, members, epoch, is_counted_elsewhere: senior.is_some() })
}

impl SourceReader {
    /// Takes up an edit of the resource. The `earlier` reader's samples are kept if they still apply.
    pub fn new(round: RoundInput, config: &PoolConfig, earlier: Option<Self>) -> Self {
        let (context, autoscaler) = (&round.shared.context, round.autoscaler);
        match earlier {
            Some(earlier) if Arc::ptr_eq(&earlier.parsed, &autoscaler.parsed) => earlier,
            earlier => Self {
                parsed: autoscaler.parsed.clone(),
                policy: Arc::new(config.policy(&context.table)),
                collector: earlier
                    .map(|earlier| earlier.collector)
                    .filter(|collector| collector.fits(config))
                    .unwrap_or_else(|| Collector::new(context.clone(), &autoscaler.namespace, config)),
            },
        }
    }

    /// A round can last as long as the scrape timeout, and what changes meanwhile makes it useless.
    pub async fn gather(
        &mut self,
        round: RoundInput<'_>,
        target: &mut Target,
        Located { view: View { scale: before, .. }, members, epoch, is_counted_elsewhere }: Located,
        report: &mut PoolReport,
    ) -> Result<Gathered, Stale> {
        let RoundInput { shared, autoscaler, tick } = round;
        report.able = ConditionState::yes("TargetFound", target.reference.can_be_scaled());
        let survey = self.collector.collect(members, before.selector.as_ref()).await;

        let (view, watches) = (target.view(shared).await?, &shared.watches);
        let unless = |is_fine: bool, cause| if is_fine { Ok(()) } else { Err(Stale::ForNow(cause)) };
        let latest = watches.autoscalers.get(&autoscaler.namespace, &autoscaler.name);
        unless(
            latest.is_some_and(|latest| !latest.deleting && Arc::ptr_eq(&latest.parsed, &autoscaler.parsed)),
            "the PodAutoscaler keeps being edited while its sources are read; find what edits it",
        )?;
        unless(
            (&before.uid, before.replicas, before.role_sets)
                == (&view.scale.uid, view.scale.replicas, view.scale.role_sets),
            "something else keeps changing the replicas while the sources are read; find what writes them",
        )?;
        // A pod that left during the round is not a silent one: its load is in the others' readings.
        let silent =
            survey.sources.iter().flat_map(|replies| &replies.all).filter(|reply| reply.value.is_err());
        unless(
            !silent.flat_map(|reply| &reply.pod).any(|pod| pod.been_ready && watches.is_gone(pod)),
            "pods keep leaving while they are read; find what deletes them",
        )?;
        unless(
            tick.elapsed() < shared.context.http.timeout + LATEST,
            "rounds take far longer than the scrape timeout; check the controller's CPU and the API server",
        )?;
        let mut snapshot = survey.snapshot(&target.reference, &view.scale, round.now(), shared.interval);
        let leaving = watches.hardware.on_tainted_nodes(&survey.members.all, &shared.notice_taints);
        if !leaving.is_empty() {
            snapshot.workload.supply = survey.members.supply(&target.reference, &leaving);
        }
        Ok(Gathered {
            view,
            survey,
            snapshot: Snapshot { epoch, ..snapshot },
            policy: self.policy.clone(),
            leaving,
            is_counted_elsewhere,
        })
    }
}
