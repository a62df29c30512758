//! When a feed is read, and what stands in between.
//!
//! A reading that stands keeps the time of its sample, which is how the core tells it from a second one.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::feed::{Feed, Round, Rows};
use super::{Failure, Reply};
use crate::api::{Source, SourceKind};
use crate::cluster::Member;

/// Rounds begin a little early or late. Without this, 30 s at a round every 2 s would often be 32 s.
const JITTER: Duration = Duration::from_millis(100);

pub struct Paced {
    feed: Arc<Mutex<Feed>>,
    queries: usize,
    is_fleet_total: bool,
    interval: Option<Duration>,
    /// A read may take longer than a round can wait.
    outlasts_round: bool,
    due: Option<Instant>,
    /// Holds one read at most, and ends it when the source is forgotten.
    flight: JoinSet<Rows>,
    standing: Rows,
}

impl Paced {
    /// `source` is any of the feed's.
    pub fn new(feed: Feed, source: &Source, scrape_timeout: Duration) -> Self {
        // Probes already outlive their rounds, pod by pod.
        let is_probe = matches!(source.kind, SourceKind::Orca(_));
        Self {
            queries: feed.queries.len(),
            feed: Arc::new(Mutex::new(feed)),
            is_fleet_total: source.kind.is_fleet_total(),
            interval: source.polling.interval,
            outlasts_round: source.polling.timeout.is_some_and(|own| own > scrape_timeout) && !is_probe,
            due: None,
            flight: JoinSet::new(),
            standing: Rows::new(),
        }
    }

    pub fn unpace(&mut self) {
        (self.interval, self.outlasts_round) = (None, false);
    }

    pub async fn read(&mut self, round: Round<'_>) -> Rows {
        if self.interval.is_none() && !self.outlasts_round {
            return self.feed.lock().await.read(round).await;
        }
        if let Some(landed) = self.flight.try_join_next() {
            self.standing = landed.unwrap_or_default();
        }
        if !self.is_fleet_total && !describes(&self.standing, round.members) {
            self.standing.clear();
        }
        let now = Instant::now();
        if self.flight.is_empty() && (self.standing.is_empty() || self.due.is_none_or(|due| now >= due)) {
            self.due = self.interval.map(|interval| now + interval.saturating_sub(JITTER));
            Box::pin(self.poll(round)).await;
        }
        let waiting = |member| vec![Reply::failed(member, Failure::NotPolled); self.queries];
        if self.is_fleet_total {
            return vec![self.standing.first().cloned().unwrap_or_else(|| waiting(None))];
        }
        let by_pod: HashMap<_, _> =
            self.standing.iter().filter_map(|row| Some((&row.first()?.pod.as_ref()?.uid, row))).collect();
        let rows = round.members.iter().map(|member| match by_pod.get(&member.pod.uid) {
            Some(row) => {
                row.iter().map(|reply| Reply { pod: Some(member.pod.clone()), ..reply.clone() }).collect()
            }
            None => waiting(Some(member)),
        });
        rows.collect()
    }

    async fn poll(&mut self, round: Round<'_>) {
        if !self.outlasts_round {
            self.standing = self.feed.lock().await.read(round).await;
            return;
        }
        let (feed, context, namespace) =
            (self.feed.clone(), round.context.clone(), round.namespace.to_owned());
        let (members, selector) = (round.members.to_vec(), round.selector.cloned());
        self.flight.spawn(async move {
            let round = Round {
                context: &context,
                namespace: &namespace,
                members: &members,
                selector: selector.as_ref(),
            };
            feed.lock().await.read(round).await
        });
        if let Ok(Some(landed)) =
            tokio::time::timeout(round.context.http.timeout, self.flight.join_next()).await
        {
            self.standing = landed.unwrap_or_default();
        }
    }
}

/// Whether what was read of some pods still holds for these. The load of a pod that left has gone to
/// the others, so without it ten pods at half their target would shrink to five, to three, and to two.
fn describes(rows: &Rows, members: &[Member]) -> bool {
    let present: HashSet<_> = members.iter().map(|member| &member.pod.uid).collect();
    let is_here = |reply: &Reply| reply.pod.as_ref().is_some_and(|pod| present.contains(&pod.uid));
    rows.iter().flatten().any(is_here)
        && rows.iter().flatten().all(|reply| is_here(reply) || reply.value.is_err())
}
