//! Reads all of one pool's sources together, as one round.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::feed::{Feed, Round};
use super::pace::Paced;
use super::{Context, Replies, Survey};
use crate::api::{PoolConfig, Source, SourceKind};
use crate::cluster::{Members, Selector};
use crate::core::Progress;

pub struct Collector {
    context: Arc<Context>,
    namespace: String,
    sources: Vec<Source>,
    window: Duration,
    /// Each with the places of its sources in the spec.
    feeds: Vec<(Vec<usize>, Paced)>,
}

impl Collector {
    pub fn new(context: Arc<Context>, namespace: &str, config: &PoolConfig) -> Self {
        let mut groups: Vec<Vec<usize>> = Vec::new();
        for (place, source) in config.sources.iter().enumerate() {
            match groups.iter_mut().find(|group| share_requests(&config.sources[group[0]], source)) {
                Some(group) => group.push(place),
                None => groups.push(vec![place]),
            }
        }
        let feed = |places: Vec<usize>| {
            let (first, feed) = (&config.sources[places[0]], Feed::new(&context, config, &places));
            (places, Paced::new(feed, first, context.http.timeout))
        };
        Self {
            feeds: groups.into_iter().map(feed).collect(),
            sources: config.sources.clone(),
            window: config.settings.window,
            namespace: namespace.to_owned(),
            context,
        }
    }

    /// For a command that has only a few rounds: each reads every source, and waits for it.
    pub fn unpaced(mut self) -> Self {
        self.feeds.iter_mut().for_each(|(_, feed)| feed.unpace());
        self
    }

    /// Whether it reads what `config` asks for.
    pub fn fits(&self, config: &PoolConfig) -> bool {
        self.sources == config.sources && self.window == config.settings.window
    }

    pub async fn collect(&mut self, members: Members, selector: Option<&Selector>) -> Survey {
        let round =
            Round { context: &self.context, namespace: &self.namespace, members: &members.servers, selector };
        let read = join_all(self.feeds.iter_mut().map(|(_, feed)| feed.read(round))).await;
        let mut replies = vec![Vec::new(); self.sources.len()];
        for ((places, _), servers) in self.feeds.iter().zip(read) {
            for (place, reply) in servers.into_iter().flat_map(|server| places.iter().zip(server)) {
                replies[*place].push(reply);
            }
        }
        // ORCA's probes are requests too, and the tokens that they cost must not keep a model awake.
        if self.sources.iter().any(|source| matches!(source.kind, SourceKind::Orca(_))) {
            let of_pods = replies.iter_mut().flatten().filter(|reply| reply.pod.is_some());
            of_pods
                .filter(|reply| reply.progress == Progress::Working)
                .for_each(|reply| reply.progress = Progress::Idle);
        }
        let sources = self.sources.iter().zip(replies).map(|(source, all)| Replies::new(source, all));
        Survey { sources: sources.collect(), members }
    }
}

fn share_requests(a: &Source, b: &Source) -> bool {
    matches!(a.kind, SourceKind::Pod(_) | SourceKind::Orca(_) | SourceKind::Page(..))
        && (&a.kind, a.polling, a.each_address) == (&b.kind, b.polling, b.each_address)
}
