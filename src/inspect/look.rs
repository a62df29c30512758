//! One look at a live workload from outside the cluster, with the controller's own collector and core.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::api::status::Decision;
use crate::api::{Config, Source};
use crate::cluster::{Members, Trouble};
use crate::core::{Checkpoint, SignalLoad, State, step};
use crate::metrics::Found;
use crate::sources::{Collector, Context, Lengths, Replies, Reply};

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

/// `checkpoint` is the controller's, if it has been here.
pub async fn look(
    context: &Arc<Context>,
    namespace: &str,
    config: &Config,
    checkpoint: Checkpoint,
) -> Result<Look, Trouble> {
    let (scale, members) = Members::list(&context.api, namespace, &config.target).await?;
    let (policy, mut state) = (config.policy(&context.table), State::resume(checkpoint));
    let (mut collector, mut rounds) = (Collector::new(context.clone(), namespace, config).unpaced(), 0);
    let (survey, proposal) = loop {
        let survey = collector.collect(members.clone(), scale.selector.as_ref()).await;
        let snapshot = survey.snapshot(&config.target, &scale, BETWEEN_ROUNDS * rounds, BETWEEN_ROUNDS);
        let proposal = step(&mut state, &policy, &snapshot);
        let awaited = |(replies, load): (&Replies, &SignalLoad)| {
            load.unconfirmed || replies.failures(load).any(|(_, failure)| !failure.is_fault())
        };
        rounds += 1;
        if rounds == MOST_ROUNDS || !survey.sources.iter().zip(&proposal.loads).any(awaited) {
            break (survey, proposal);
        }
        tokio::time::sleep(BETWEEN_ROUNDS).await;
    };
    let source = |((replies, load), source): (_, &Source)| {
        SourceLook::new(context, replies, load, !source.query.implied)
    };
    let decision = Decision::of(&proposal, &policy);
    let served = match Lengths::probe(context, namespace, config, &members) {
        Some(probe) => probe.await,
        None => None,
    };
    Ok(Look {
        cuts_requests: served.and_then(|served| served.advice(&members)),
        replicas: scale.replicas,
        ready: members.fleet.ready,
        sources: survey.sources.iter().zip(&proposal.loads).zip(&config.sources).map(source).collect(),
        set_to_zero: decision.is_none(),
        decision: decision.unwrap_or_default(),
        note: scale.note(proposal.bounds.max),
    })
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
