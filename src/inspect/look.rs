//! One look at a live model from outside the cluster, with the controller's own collector and plan.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use serde::Serialize;

use crate::api::status::Decision;
use crate::api::{Config, PoolConfig, Source};
use crate::cluster::{Devices, Members, ReplicaTemplate, Scale, Trouble};
use crate::core::{
    BudgetInput, ModelState, Observation, Policy, PoolGpus, PoolInput, Proposal, SignalLoad, Snapshot, plan,
};
use crate::metrics::Found;
use crate::sources::{Collector, Context, Lengths, Replies, Reply, Survey};

const BETWEEN_ROUNDS: Duration = Duration::from_secs(2);
/// Enough for a rate's two samples, and for servers to show their unit.
const MOST_ROUNDS: u32 = 3;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Look {
    pub replicas: u32,
    pub ready: u32,
    pub sources: Vec<SourceLook>,
    /// From this one reading: it knows no earlier window, panic or cooldown.
    pub decision: Decision,
    /// Someone set the workload to zero, and the controller leaves it there.
    #[serde(skip)]
    pub set_to_zero: bool,
    #[serde(skip)]
    pub note: Option<String>,
    /// Why a scale-down would cut requests, with the fix.
    #[serde(skip)]
    pub cuts_requests: Option<String>,
    /// What one replica takes, if the workload or its pods show it.
    #[serde(skip)]
    pub devices: Option<Devices>,
    #[serde(skip)]
    pub template: Option<ReplicaTemplate>,
    /// How long its pods take to start, by those that run or by what the controller remembers.
    #[serde(skip)]
    pub startup: Option<Duration>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceLook {
    pub metric: String,
    /// Null under an objective, whose metrics have none.
    pub target: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// Why the source as a whole has no value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Why>,
    pub readings: Vec<ReadingLook>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReadingLook {
    /// Null for a fleet total.
    pub pod: Option<String>,
    pub raw_name: Option<String>,
    pub found_by: Option<String>,
    pub value: Option<f64>,
    pub failure: Option<Why>,
}

#[derive(Serialize)]
pub struct Why {
    pub reason: &'static str,
    pub message: String,
}

/// A pool that could be found, with what reading it takes.
struct PoolReader<'a> {
    config: &'a PoolConfig,
    policy: Policy,
    scale: Scale,
    members: Members,
    collector: Collector,
}

/// One look for each of the model's pools. `model` is the controller's, if it has been here. No budget
/// is asked, so the decisions are what the pools would ask one for.
pub async fn look(
    context: &Arc<Context>,
    namespace: &str,
    config: &Config,
    mut model: ModelState,
) -> Vec<Result<Look, Trouble>> {
    let mut readers = join_all(config.pools().map(|pool| PoolReader::new(context, namespace, pool))).await;
    let mut rounds = 0;
    loop {
        let now = BETWEEN_ROUNDS * rounds;
        let read =
            join_all(readers.iter_mut().map(async |reader| Some(reader.as_mut().ok()?.read(now).await)))
                .await;
        let input = |place: usize| {
            let PoolConfig { name, phase, .. } = &config.pools().as_slice()[place];
            let seen = match (&readers[place], &read[place]) {
                (Ok(PoolReader { policy, .. }), Some((_, snapshot))) => {
                    Observation::Read { policy, snapshot, gpus: PoolGpus::default() }
                }
                _ => Observation::Unreadable,
            };
            PoolInput { name, phase: *phase, seen }
        };
        let inputs: Vec<_> = (0..read.len()).map(input).collect();
        let plans = plan(&mut model, &inputs, now, BudgetInput::NoBudget);
        let results: Vec<_> =
            read.into_iter().zip(plans).map(|(read, plan)| Some((read?.0, plan.proposal?))).collect();
        let is_awaited = |(replies, load): (&Replies, &SignalLoad)| {
            load.unconfirmed || replies.failures(load).any(|(_, failure)| !failure.is_fault())
        };
        let mut loads = results
            .iter()
            .flatten()
            .flat_map(|(survey, proposal)| survey.sources.iter().zip(&proposal.loads));
        rounds += 1;
        if rounds == MOST_ROUNDS || !loads.any(is_awaited) {
            let finish =
                async |(reader, result): (Result<PoolReader, Trouble>, Option<(Survey, Proposal)>)| {
                    let reader = reader?;
                    let undecided =
                        || Trouble::new("TargetNotFound", "the main pool's workload cannot be read");
                    let (survey, proposal) = result.ok_or_else(undecided)?;
                    Ok(reader.finish(context, namespace, &survey, &proposal).await)
                };
            return join_all(readers.into_iter().zip(results).map(finish)).await;
        }
        tokio::time::sleep(BETWEEN_ROUNDS).await;
    }
}

impl<'a> PoolReader<'a> {
    async fn new(context: &Arc<Context>, namespace: &str, config: &'a PoolConfig) -> Result<Self, Trouble> {
        let (scale, members) = Members::list(&context.api, namespace, &config.target).await?;
        let collector = Collector::new(context.clone(), namespace, config).unpaced();
        Ok(Self { config, policy: config.policy(&context.table), scale, members, collector })
    }

    async fn read(&mut self, now: Duration) -> (Survey, Snapshot) {
        let survey = self.collector.collect(self.members.clone(), self.scale.selector.as_ref()).await;
        let snapshot = survey.snapshot(&self.config.target, &self.scale, now, BETWEEN_ROUNDS);
        (survey, snapshot)
    }

    async fn finish(
        self,
        context: &Arc<Context>,
        namespace: &str,
        survey: &Survey,
        proposal: &Proposal,
    ) -> Look {
        let Self { config, policy, scale, members, .. } = self;
        let source = |((replies, load), source): (_, &Source)| {
            SourceLook::new(context, replies, load, !source.query.implied)
        };
        let decision = Decision::of(proposal, &policy);
        let served = match Lengths::probe(context, namespace, config, &members) {
            Some(probe) => probe.await,
            None => None,
        };
        Look {
            cuts_requests: served.and_then(|served| served.advice(&members)),
            devices: (scale.template.is_some() || !members.servers.is_empty())
                .then(|| members.per_replica(&scale)),
            startup: members
                .startup()
                .or_else(|| Duration::try_from_secs_f64(proposal.slo_sizing()?.startup_seconds?).ok()),
            replicas: scale.replicas,
            template: scale.template.clone(),
            ready: members.fleet.ready,
            sources: survey.sources.iter().zip(&proposal.loads).zip(&config.sources).map(source).collect(),
            set_to_zero: decision.is_none(),
            decision: decision.unwrap_or_default(),
            note: scale.note(proposal.bounds.max),
        }
    }
}

impl Look {
    /// Counts a variant's replicas and pods with its own.
    pub fn add_pods_of(&mut self, variant: Self) {
        (self.replicas, self.ready) = (self.replicas + variant.replicas, self.ready + variant.ready);
        for (own, other) in self.sources.iter_mut().zip(variant.sources) {
            own.failure.take_if(|_| other.failure.is_none());
            own.readings.extend(other.readings.into_iter().filter(|reading| reading.pod.is_some()));
        }
    }
}

impl SourceLook {
    fn new(context: &Context, replies: &Replies, load: &SignalLoad, has_target: bool) -> Self {
        let reading = |reply: &Reply| ReadingLook {
            pod: reply.pod.as_ref().map(|pod| pod.name.clone()),
            raw_name: reply.via.as_ref().map(|(raw, _)| raw.clone()),
            found_by: reply.via.as_ref().map(|(_, found)| match found {
                Found::Exact => "exact name".to_owned(),
                Found::Table(engine) => format!("name table, {engine}"),
            }),
            value: reply.value.as_ref().ok().copied().or(load.measured.filter(|_| load.partial)),
            failure: reply.value.as_ref().err().map(|failure| Why {
                reason: failure.reason(),
                message: failure
                    .detail()
                    .map(str::to_owned)
                    .or_else(|| replies.cause(reply, context))
                    .unwrap_or_default(),
            }),
        };
        Self {
            metric: replies.name.clone(),
            target: has_target.then_some(load.target),
            note: replies.note(load),
            failure: replies
                .blindness(load, context)
                .map(|Trouble { reason, message }| Why { reason, message }),
            readings: replies.expected(load).map(reading).collect(),
        }
    }
}
