//! How long a workload's requests take, which says whether its pods have time to drain.

use std::sync::Arc;

use super::{Collector, Context};
use crate::api::{PoolConfig, Source, SourceKind};
use crate::cluster::Members;
use crate::metrics::{Query, Statistic};

#[derive(Clone, Copy, Debug)]
pub struct Lengths {
    /// The 99th percentile since the oldest pod started.
    pub seconds: u32,
    is_vllm: bool,
}

impl Lengths {
    /// One read of the oldest ready pod, in the way of the first source that reads pods' pages. Nothing
    /// where there is no such source or pod, or the pod shows no request.
    pub fn probe(
        context: &Arc<Context>,
        namespace: &str,
        config: &PoolConfig,
        members: &Members,
    ) -> Option<impl Future<Output = Option<Self>> + use<>> {
        let like = config.sources.iter().find(|source| matches!(source.kind, SourceKind::Pod(_)))?;
        let oldest = members
            .servers
            .iter()
            .filter(|member| member.pod.ready)
            .min_by_key(|member| member.pod.created)?;
        let query = Query {
            implied: true,
            since_start: true,
            statistic: Statistic::P99,
            ..Query::named("e2e_request_latency_seconds")
        };
        let config = PoolConfig { sources: vec![Source { query, ..like.clone() }], ..config.clone() };
        let mut collector = Collector::new(context.clone(), namespace, &config).unpaced();
        let members = Members { servers: vec![oldest.clone()], ..Members::default() };
        Some(async move {
            let reply = collector.collect(members, None).await.sources.pop()?.all.pop()?;
            let seconds = crate::core::ceil(reply.value.ok().filter(|seconds| *seconds > 0.0)?.min(86_400.0));
            Some(Self { seconds, is_vllm: reply.via?.0.starts_with("vllm:") })
        })
    }

    /// Why a scale-down would cut requests. The newest pod shows the settings that a rollout is bringing.
    pub fn advice(self, members: &Members) -> Option<String> {
        let newest = members.servers.iter().max_by_key(|member| member.pod.created)?;
        newest.pod.shutdown.advice(self.seconds, self.is_vllm)
    }
}
