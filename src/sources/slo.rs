//! What the SLO strategy reads: its metrics gathered pod by pod, and the pods' start-up time.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use super::{Observation, Sample};
use crate::cluster::{Member, Members};
use crate::metrics::{Histogram, Snapshot};
use crate::scaling::slo::{self, EngineSample, FirstTokens, Objective};

/// The start-up time is the median of this many of the newest pods.
const NEWEST_PODS: usize = 5;
/// A pod that became ready later than this has failed a probe at some point; it did not just start.
const LONGEST_STARTUP: Duration = Duration::from_secs(3600);

/// One round, in the decision core's terms.
pub struct Engines<'a> {
    objective: &'a Objective,
    members: &'a Members,
    samples: Vec<EngineSample>,
}

impl<'a> Engines<'a> {
    /// `observations` are those of [`slo::METRICS`], in that order.
    pub fn new(objective: &'a Objective, members: &'a Members, observations: &[Observation]) -> Self {
        let sample = |(index, member): (usize, &Member)| {
            let [running, waiting, prompt, generated, first_token, cache] =
                std::array::from_fn(|metric| observations.get(metric)?.samples.get(index));
            let histogram = pooled(first_token?)?;
            Some(EngineSample {
                pod: BuildHasherDefault::<DefaultHasher>::default().hash_one(&member.pod.uid),
                running: gauge(running?)?,
                waiting: gauge(waiting?)?,
                cache_usage: gauge(cache?)?,
                prompt_tokens: total(prompt?)?,
                generated_tokens: total(generated?)?,
                first_tokens: FirstTokens::around(objective, histogram.count, histogram.buckets.into_iter())?,
            })
        };
        Self { objective, members, samples: members.ready.iter().enumerate().filter_map(sample).collect() }
    }

    pub fn seen(&self) -> slo::Observation<'_> {
        slo::Observation {
            objective: self.objective,
            samples: &self.samples,
            pods: self.members.ready.len() as u32,
            replicas: self.members.fleet.ready,
            startup: startup(&self.members.ready),
        }
    }
}

fn gauge(sample: &Sample) -> Option<f64> {
    sample.value.as_ref().ok().copied()
}

fn total(sample: &Sample) -> Option<f64> {
    match sample.snapshot.as_deref()? {
        Snapshot::Counter(series) => Some(series.values().sum()),
        _ => None,
    }
}

fn pooled(sample: &Sample) -> Option<Histogram> {
    let Snapshot::Histogram(series) = sample.snapshot.as_deref()? else { return None };
    let mut pool = Histogram::default();
    series.values().for_each(|histogram| pool.add(histogram));
    Some(pool)
}

fn startup(members: &[Member]) -> Option<Duration> {
    let started = |Member { pod, .. }: &Member| {
        let took = Duration::try_from(pod.ready_since?.duration_since(pod.created?)).ok()?;
        (took <= LONGEST_STARTUP).then_some((pod.created, took))
    };
    let mut pods: Vec<_> = members.iter().filter_map(started).collect();
    pods.sort_unstable();
    let mut newest: Vec<_> = pods.iter().rev().take(NEWEST_PODS).map(|(_, took)| *took).collect();
    newest.sort_unstable();
    newest.get(newest.len() / 2).copied()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use jiff::Timestamp;

    use super::*;
    use crate::cluster::Pod;
    use crate::metrics::{Page, Plan, Query, Table, Wanted};
    use crate::test_support::shared_files;

    #[test]
    fn the_start_up_time_is_the_median_of_the_newest_pods_that_did_not_flap() {
        let of = |pods: &[(i64, i64)]| {
            let member = |&(created, took): &(i64, i64)| {
                let mut pod = Pod::default();
                [pod.created, pod.ready_since] =
                    [created, created + took].map(|at| Timestamp::from_second(at).ok());
                Member { pod: Arc::new(pod), replica: 0 }
            };
            startup(&pods.iter().map(member).collect::<Vec<_>>()).map(|took| took.as_secs())
        };
        assert_eq!(
            of(&[(1, 900), (2, 900), (3, 900), (4, 50), (5, 70), (6, 60), (7, 80), (8, 90_000)]),
            Some(70)
        );
        assert_eq!(of(&[(1, 90_000), (2, -5)]), None);
    }

    #[test]
    fn a_real_vllm_page_has_every_metric_with_no_engine_label() {
        let Some(files) = shared_files("expositions") else { return };
        let bytes =
            std::fs::read(files.iter().find(|file| file.ends_with("vllm-v1-full.txt")).unwrap()).unwrap();
        let (page, table) = (Page::parse(&bytes, &Wanted::everything()).unwrap(), Table::load(None).unwrap());
        let kinds = slo::METRICS.map(|name| {
            let plan = Plan::new(&table, &Query { implied: true, ..Query::named(name) }, None);
            match plan.snapshot(plan.resolve(&page).expect(name), &page).unwrap() {
                Snapshot::Gauge(_) => "gauge",
                Snapshot::Counter(_) => "counter",
                Snapshot::Histogram(_) => "histogram",
            }
        });
        assert_eq!(kinds, ["gauge", "gauge", "counter", "counter", "histogram", "gauge"]);
    }
}
