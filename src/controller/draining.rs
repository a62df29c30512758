//! Warns where a scale-down would cut the requests that a workload is seen to serve.

use tokio::task::JoinSet;

use super::Shared;
use super::condition::ConditionState;
use crate::api::PoolConfig;
use crate::cluster::Members;
use crate::sources::Lengths;
use crate::text::seconds;

/// One pod gets one more read in this many rounds, and no round waits for it.
const ROUNDS: u32 = 30;

#[derive(Default)]
pub struct Draining {
    rounds: u32,
    probe: JoinSet<Option<Lengths>>,
    /// It stands through a time at zero.
    last: Option<Lengths>,
    condition: Option<ConditionState>,
}

impl Draining {
    /// Nothing until a request has been seen.
    pub fn check(
        &mut self,
        shared: &Shared,
        namespace: &str,
        config: &PoolConfig,
        members: &Members,
    ) -> Option<ConditionState> {
        self.last = self.probe.try_join_next().and_then(Result::ok).flatten().or(self.last);
        self.rounds = (self.rounds + 1) % ROUNDS;
        if self.rounds == ROUNDS / 6 && self.probe.is_empty() {
            self.probe.extend(Lengths::probe(&shared.context, namespace, config, members));
        }
        if let Some(lengths) = self.last.filter(|_| !members.servers.is_empty()) {
            self.condition = Some(match lengths.advice(members) {
                Some(advice) => ConditionState::no("RequestsMayBeCut", advice),
                None => ConditionState::yes(
                    "TimeToDrain",
                    format!(
                        "requests take up to {}, and a pod has that long to finish them",
                        seconds(lengths.seconds)
                    ),
                ),
            });
        }
        self.condition.clone()
    }
}
