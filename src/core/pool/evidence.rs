//! What a pod is evidence of: the one classification that every strategy sizes from.
//!
//! A value that is made up for a pod may keep a replica. It may order one only for a pod that was
//! seen to carry its share while no other was being guessed for, so a pod that a guess ordered can
//! never, by its own silence, order the next.

use std::collections::HashMap;

use super::health::{Health, HealthRecord};
use super::screen::{Record, Screen, ScreenedSample};
use crate::core::window::Total;
use crate::core::{Gap, Pod, Readings, Sample, Signal, Snapshot};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Evidence {
    /// It answers, Ready or not.
    Counted(Sample),
    /// It has served, and is silent or restarting. Its load is unknown, and it keeps its place.
    /// `loaded`: traffic still reaches it, so the others do not show its load.
    Silent { loaded: bool },
    /// Its gauges are stuck, so its load is unknown. It keeps its place, and orders nothing.
    Stalled,
    /// It is lost or asleep. Its load is in the others' readings. It keeps its place, but is no capacity.
    Lost,
    /// It is Ready, but has never given a value. It has no load, and keeps its place.
    Unproven,
    /// It has never served, or it is failing. It is ordered, and may be cancelled.
    Starting,
}

/// How many there are of each kind of evidence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PodCounts {
    pub answered: u32,
    pub silent: u32,
    /// These two are among the silent ones.
    pub loaded: u32,
    pub stalled: u32,
    pub lost: u32,
    pub unproven: u32,
    pub starting: u32,
}

/// What one signal says of the fleet.
#[derive(Clone, Debug, Default)]
pub struct SignalLoad {
    /// What one replica should carry, in the unit of the readings.
    pub target: f64,
    /// The sum of what was read; nothing if the signal is blind.
    pub measured: Option<f64>,
    /// In replicas; nothing for a fleet total.
    pub counts: Option<PodCounts>,
    /// For each of the snapshot's pods; empty for a fleet total.
    pub pods: Vec<Evidence>,
    /// The replicas that are past their start.
    pub serving: u32,
    /// For a latency or a ratio, the replicas that it was multiplied by.
    pub times: Option<u32>,
    /// A sample above what is counted here is waiting to be borne out.
    pub unconfirmed: bool,
    /// The source said that it may have left something out.
    pub partial: bool,
    /// What it takes to raise the silent pods of replicas that did answer to the target.
    pub(in crate::core) padding: f64,
}

impl PodCounts {
    pub(in crate::core) fn add(&mut self, evidence: Evidence) {
        match evidence {
            Evidence::Counted(_) => self.answered += 1,
            Evidence::Silent { loaded } => {
                (self.silent, self.loaded) = (self.silent + 1, self.loaded + u32::from(loaded))
            }
            Evidence::Stalled => (self.silent, self.stalled) = (self.silent + 1, self.stalled + 1),
            Evidence::Lost => self.lost += 1,
            Evidence::Unproven => self.unproven += 1,
            Evidence::Starting => self.starting += 1,
        }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            answered: self.answered + other.answered,
            silent: self.silent + other.silent,
            loaded: self.loaded + other.loaded,
            stalled: self.stalled + other.stalled,
            lost: self.lost + other.lost,
            unproven: self.unproven + other.unproven,
            starting: self.starting + other.starting,
        }
    }

    /// Those that keep their place without a value.
    pub fn kept(self) -> u32 {
        self.silent + self.unproven
    }

    pub fn serving(self) -> u32 {
        self.answered + self.kept()
    }

    /// A fleet total has a value even while no replica is there to carry it.
    fn each(self, measured: f64) -> f64 {
        measured / f64::from(self.answered.max(1))
    }

    /// The load that may order replicas. The pods that answer speak for no more than their own number.
    pub(in crate::core) fn ordering(self, measured: f64) -> f64 {
        measured + f64::from(self.loaded.min(self.answered)) * self.each(measured)
    }

    /// The load that keeps replicas.
    pub(in crate::core) fn keeping(self, measured: f64, target: f64) -> f64 {
        let stand_in = self.each(measured).max(target);
        measured + f64::from(self.silent) * stand_in + f64::from(self.unproven) * target
    }
}

impl SignalLoad {
    /// The fleet total, with the pods that gave no value filled in. Two pods at twice the target and
    /// two that are still loading are four replicas' worth: not two, and not eight.
    pub fn total(&self, measured: f64, replicas: u32) -> Total {
        let Some(counts) = self.counts else { return Total { low: measured, high: measured } };
        let low = counts.ordering(measured);
        let all = Total { low, high: counts.keeping(measured, self.target) + self.padding };
        Total { low, high: all.within(self.capacity(replicas)) }
    }

    /// What that many replicas are meant to carry.
    pub(in crate::core) fn capacity(&self, replicas: u32) -> f64 {
        self.target * f64::from(replicas)
    }

    /// Loads are fleet totals, so they hold for a fleet of another size than the `real` one.
    pub(in crate::core) fn imagine(&mut self, real: u32, imagined: u32) {
        self.measured = self.measured.map(|measured| self.total(measured, real).high);
        (self.counts, self.padding, self.serving) = (None, 0.0, imagined);
    }
}

/// What one round's snapshot is evidence of.
pub struct PoolEvidence {
    /// One for each signal.
    pub loads: Vec<SignalLoad>,
    /// One for each pod.
    pub health: Vec<Health>,
    /// The replicas whose pods are all lost.
    pub lost: u32,
    /// Those with a pod that is failing.
    pub failing: u32,
}

impl PoolEvidence {
    /// Whether some pod keeps its place without a value.
    pub fn lacks_values(&self) -> bool {
        self.loads.iter().any(|load| load.counts.is_some_and(|counts| counts.kept() > 0))
    }
}

/// What is remembered of the pods and the signals, in order to classify them.
#[derive(Clone, Debug, Default)]
pub struct PodHistory {
    /// By each pod's id.
    pods: Vec<(u64, HealthRecord)>,
    tracks: Vec<Track>,
}

#[derive(Clone, Debug)]
struct Track {
    screen: Screen,
    total: Record,
    records: Vec<Record>,
    pasts: Vec<Past>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Past {
    has_answered: bool,
    /// It carried its share in the last round in which no pod was silent.
    vouched_for: bool,
}

impl PodHistory {
    /// `percent` names the signals whose servers are known to report percentages. A pod that was in
    /// service before anything was remembered is taken to have answered.
    pub fn new(signals: &[Signal], percent: &[String], pods: &[Pod]) -> Self {
        let track = |signal: &Signal| Track {
            screen: Screen::new(percent.contains(&signal.name)),
            total: Record::default(),
            records: vec![Record::default(); pods.len()],
            pasts: pods.iter().map(|pod| Past { has_answered: pod.been_ready, vouched_for: false }).collect(),
        };
        Self {
            pods: pods.iter().map(|pod| (pod.id, HealthRecord::default())).collect(),
            tracks: signals.iter().map(track).collect(),
        }
    }

    /// For each signal, whether its servers report percentages.
    pub fn percent(&self) -> impl Iterator<Item = bool> {
        self.tracks.iter().map(|track| track.screen.percent)
    }

    pub fn has_served(&self) -> bool {
        self.pods.iter().any(|(_, record)| record.has_served)
    }

    pub fn weigh(&mut self, signals: &[Signal], snapshot: &Snapshot) -> PoolEvidence {
        self.align(&snapshot.pods);
        for (index, (pod, (_, record))) in snapshot.pods.iter().zip(&mut self.pods).enumerate() {
            let own = snapshot.readings.iter().filter_map(|readings| match readings {
                Readings::Pods(pods) => pods.get(index).copied(),
                Readings::Total(_) => None,
            });
            record.update(snapshot.now, pod, own);
        }
        let health: Vec<_> = self.pods.iter().map(|(_, record)| record.health).collect();
        let (mut serving, mut lost, mut failing, mut rest) = (0, 0, 0, &health[..]);
        for replica in snapshot.pods.chunk_by(|a, b| a.replica == b.replica) {
            let Some(own) = rest.split_off(..replica.len()) else { break };
            let serves = |(pod, health): (&Pod, &Health)| {
                pod.been_ready && matches!(health, Health::InService | Health::Stalled)
            };
            serving += u32::from(replica.iter().zip(own).any(serves));
            lost += u32::from(own.iter().all(|health| health.is_out_of_service()));
            failing += u32::from(own.contains(&Health::Failing));
        }
        let usable = snapshot.workload.replicas.saturating_sub(lost);
        let weigh = |((track, signal), readings): ((&mut Track, &Signal), &Readings)| match readings {
            Readings::Pods(readings) => {
                let verdicts = track.screen.pods(snapshot.now, signal.target, readings, &mut track.records);
                track.of_pods(signal.target.value(track.screen.percent), &verdicts, &snapshot.pods, &health)
            }
            Readings::Total(reading) => {
                let (target, replicas) = (signal.target.value(false), f64::from(usable));
                let ready = if snapshot.workload.hides_pods { usable } else { serving.min(usable) };
                let total = |sample: Sample| match ready {
                    _ if !signal.is_level => sample,
                    // It says nothing of replicas of which none serves yet, so they stay.
                    0 if sample.value >= 0.0 => {
                        Sample { value: sample.value.max(target * replicas), ..sample }
                    }
                    _ => Sample { value: sample.value * f64::from(ready.max(1)), ..sample },
                };
                let verdict = track.screen.total(
                    snapshot.now,
                    target * replicas.max(1.0),
                    reading.map(total),
                    &mut track.total,
                );
                // A part of the load that is too small to add a replica says nothing at all.
                let sample = verdict.reading.ok().filter(|one| !one.partial || one.value > target * replicas);
                SignalLoad {
                    target,
                    measured: sample.map(|sample| sample.value),
                    serving,
                    times: Some(ready).filter(|ready| signal.is_level && *ready > 0),
                    unconfirmed: verdict.unconfirmed,
                    partial: sample.is_some_and(|sample| sample.partial),
                    ..SignalLoad::default()
                }
            }
        };
        let loads = self.tracks.iter_mut().zip(signals).zip(&snapshot.readings).map(weigh).collect();
        PoolEvidence { loads, health, lost, failing }
    }

    fn align(&mut self, pods: &[Pod]) {
        if self.pods.iter().map(|(id, _)| *id).eq(pods.iter().map(|pod| pod.id)) {
            return;
        }
        let places: HashMap<_, _> =
            self.pods.iter().enumerate().map(|(place, (id, _))| (*id, place)).collect();
        let places: Vec<_> = pods.iter().map(|pod| places.get(&pod.id).copied()).collect();
        fn moved<T: Copy + Default>(old: &[T], places: &[Option<usize>]) -> Vec<T> {
            places.iter().map(|place| place.map_or_else(T::default, |place| old[place])).collect()
        }
        self.pods =
            pods.iter().zip(moved(&self.pods, &places)).map(|(pod, (_, record))| (pod.id, record)).collect();
        for track in &mut self.tracks {
            (track.records, track.pasts) = (moved(&track.records, &places), moved(&track.pasts, &places));
        }
    }
}

impl Past {
    fn classify(&mut self, pod: &Pod, health: Health, verdict: &ScreenedSample) -> Evidence {
        self.vouched_for &= health == Health::InService;
        match verdict.reading {
            _ if matches!(health, Health::Starting | Health::Failing) => Evidence::Starting,
            _ if health.is_out_of_service() => Evidence::Lost,
            _ if health == Health::Stalled => Evidence::Stalled,
            Ok(sample) => {
                self.has_answered = true;
                Evidence::Counted(sample)
            }
            Err(Gap::Pending) => Evidence::Unproven,
            Err(_) if !self.has_answered => Evidence::Unproven,
            Err(gap) => {
                // One that has refused is down, however its silence goes on.
                self.vouched_for &= gap == Gap::Unknown;
                Evidence::Silent { loaded: self.vouched_for && pod.ready }
            }
        }
    }
}

impl Track {
    fn of_pods(
        &mut self,
        target: f64,
        verdicts: &[ScreenedSample],
        pods: &[Pod],
        health: &[Health],
    ) -> SignalLoad {
        let each = self.pasts.iter_mut().zip(pods).zip(health).zip(verdicts);
        let evidence: Vec<_> =
            each.map(|(((past, pod), health), verdict)| past.classify(pod, *health, verdict)).collect();

        let (mut counts, mut measured, mut padding, mut rest) =
            (PodCounts::default(), 0.0, 0.0, &evidence[..]);
        for replica in pods.chunk_by(|a, b| a.replica == b.replica) {
            let Some((own, others)) = rest.split_at_checked(replica.len()) else { break };
            rest = others;
            let (whole, pad) = as_one(own, target);
            counts.add(whole);
            if let Evidence::Counted(sample) = whole {
                (measured, padding) = (measured + sample.value, padding + pad);
            }
        }
        if counts.silent == counts.stalled {
            let half_a_share = measured / f64::from(counts.answered) / 2.0;
            for (past, evidence) in self.pasts.iter_mut().zip(&evidence) {
                past.vouched_for =
                    matches!(evidence, Evidence::Counted(sample) if sample.value >= half_a_share);
            }
        }
        SignalLoad {
            target,
            measured: (counts.answered > 0).then_some(measured),
            counts: Some(counts),
            pods: evidence,
            serving: counts.serving(),
            unconfirmed: verdicts.iter().any(|verdict| verdict.unconfirmed),
            times: None,
            partial: false,
            padding,
        }
    }
}

/// A replica of several pods carries the mean of those that answer. Also gives its padding.
fn as_one(pods: &[Evidence], target: f64) -> (Evidence, f64) {
    if let [only] = pods {
        return (*only, 0.0);
    }
    let (mut counts, mut sum) = (PodCounts::default(), 0.0);
    for evidence in pods {
        counts.add(*evidence);
        if let Evidence::Counted(sample) = evidence {
            sum += sample.value;
        }
    }
    match counts {
        PodCounts { lost, .. } if lost as usize == pods.len() => (Evidence::Lost, 0.0),
        PodCounts { answered: 0, silent: 0, unproven: 0, .. } => (Evidence::Starting, 0.0),
        PodCounts { answered: 0, silent: 0, .. } => (Evidence::Unproven, 0.0),
        PodCounts { answered: 0, silent, stalled, .. } if silent == stalled => (Evidence::Stalled, 0.0),
        PodCounts { answered: 0, loaded, .. } => (Evidence::Silent { loaded: loaded > 0 }, 0.0),
        _ => {
            let value = sum / f64::from(counts.answered);
            let padding = (target - value).max(0.0) * f64::from(counts.kept()) / f64::from(counts.serving());
            (Evidence::Counted(Sample { value, ..Sample::default() }), padding)
        }
    }
}
