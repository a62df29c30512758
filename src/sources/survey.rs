//! What one round read of a workload, and the same as a snapshot for the core.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use jiff::Timestamp;

use super::Replies;
use crate::api::TargetRef;
use crate::cluster::{Member, Members, Scale};
use crate::core::{Pod, Snapshot, WorkloadSnapshot};

pub struct Survey {
    pub members: Members,
    /// One for each source, in the order of the spec.
    pub sources: Vec<Replies>,
}

impl Survey {
    /// Each pod's id, with the requests that it has finished since it started if its page gave that.
    pub fn finished(&self) -> impl Iterator<Item = (u64, Option<f64>)> {
        let replies = |place: usize| self.sources.iter().filter_map(move |source| source.all.get(place));
        self.members
            .servers
            .iter()
            .enumerate()
            .map(move |(place, member)| (member.pod.id().0, replies(place).find_map(|reply| reply.finished)))
    }

    pub fn snapshot(&self, target: &TargetRef, scale: &Scale, now: Duration, interval: Duration) -> Snapshot {
        let pod = |(place, Member { pod, replica }): (usize, &Member)| Pod {
            id: BuildHasherDefault::<DefaultHasher>::default().hash_one(&pod.uid),
            replica: *replica,
            ready: pod.ready,
            been_ready: pod.been_ready,
            lifecycle: pod.lifecycle(),
            progress: self
                .sources
                .iter()
                .filter_map(|source| source.progress_of(place))
                .max()
                .unwrap_or_default(),
        };
        let id = target.role.as_ref().map_or(scale.uid.clone(), |role| {
            format!("{}/{role}{}", scale.uid, if scale.role_sets.is_some() { "" } else { "/replica" })
        });
        Snapshot {
            now,
            date: Timestamp::now(),
            interval,
            epoch: 0,
            workload: WorkloadSnapshot {
                id: id.into(),
                replicas: scale.replicas,
                revision: scale.revision,
                imagined: None,
                hides_pods: scale.selector.is_none(),
                startup: self.members.startup(),
                supply: self.members.supply(target, &[]),
                batch_limit: self.members.servers.iter().filter_map(|member| member.pod.batch_limit).min(),
            },
            pods: self.members.servers.iter().enumerate().map(pod).collect(),
            readings: self.sources.iter().map(Replies::readings).collect(),
        }
    }
}
