//! What one source's servers said in one round, and why those that gave no value did not.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Context, Failure};
use crate::api::{Source, WrittenTarget};
use crate::cluster::{Member, Pod, Trouble};
use crate::core::{Evidence, Progress, Reading, Readings, Sample, SignalLoad};
use crate::metrics::{Absence, Found, Histogram, Measure};
use crate::text::{clip, count, number};

/// What one pod, or one endpoint, gave.
#[derive(Clone, Debug)]
pub struct Reply {
    /// None for a fleet total.
    pub pod: Option<Arc<Pod>>,
    pub value: Result<f64, Failure>,
    /// The raw name that was read, and how it was found.
    pub via: Option<(String, Found)>,
    pub reading: Reading,
    /// Of the server whose page it was read from.
    pub progress: Progress,
    /// The requests that the same server has finished since it started.
    pub(super) finished: Option<f64>,
    /// For a latency that is held against a limit, the requests since the page before.
    pub timed: Option<Histogram>,
}

impl Reply {
    /// `at` is when the value was sampled.
    pub(super) fn new(member: Option<&Member>, at: Duration, value: Result<f64, Failure>) -> Self {
        let reading = value.as_ref().map(|value| Sample::new(at, *value)).map_err(Failure::gap);
        Self {
            pod: member.map(|member| member.pod.clone()),
            value,
            via: None,
            reading,
            progress: Progress::Unknown,
            finished: None,
            timed: None,
        }
    }

    pub(super) fn failed(member: Option<&Member>, failure: Failure) -> Self {
        Self::new(member, Duration::ZERO, Err(failure))
    }

    pub(super) fn measured(member: Option<&Member>, at: Duration, measure: Result<Measure, Absence>) -> Self {
        let measure = match measure {
            Ok(measure) => measure,
            Err(absence) => return Self::failed(member, absence.into()),
        };
        let (value, tail) = measure.against_limit.unwrap_or((measure.value, Default::default()));
        let sample = Sample { at, value, largest: measure.largest, tail, ..Sample::default() };
        Self { reading: Ok(sample), timed: measure.timed, ..Self::new(member, at, Ok(measure.value)) }
    }

    /// A fleet total that may have left something out.
    pub(super) fn partial(at: Duration, total: f64, detail: String) -> Self {
        let sample = Sample { partial: true, ..Sample::new(at, total) };
        Self { reading: Ok(sample), ..Self::failed(None, Failure::Partial { detail }) }
    }
}

#[derive(Clone, Debug)]
pub struct Replies {
    pub name: String,
    written: WrittenTarget,
    is_fleet_total: bool,
    /// A strategy chose the metric, so the user has no field with which to change it.
    implied: bool,
    /// One for each of the workload's servers, or the one of a fleet total.
    pub all: Vec<Reply>,
}

impl Replies {
    pub(super) fn new(source: &Source, all: Vec<Reply>) -> Self {
        let (name, is_fleet_total) = (clip(&source.query.name, 120), source.kind.is_fleet_total());
        Self { name, written: source.target, is_fleet_total, implied: source.query.implied, all }
    }

    pub(super) fn readings(&self) -> Readings {
        match &self.all[..] {
            [only] if self.is_fleet_total => {
                // A proxy's counter stands still while it passes on one long reply.
                let shows_requests = matches!(only.progress, Progress::Working | Progress::Frozen);
                Readings::Total(only.reading.map(|sample| Sample { shows_requests, ..sample }))
            }
            pods => Readings::Pods(pods.iter().map(|reply| reply.reading).collect()),
        }
    }

    /// Of the workload's server at `place`, if this source reads its page.
    pub(super) fn progress_of(&self, place: usize) -> Option<Progress> {
        self.all.get(place).filter(|_| !self.is_fleet_total).map(|reply| reply.progress)
    }

    /// How the target was understood, where that is not plain.
    pub fn note(&self, load: &SignalLoad) -> Option<String> {
        let WrittenTarget::Plain(written) = self.written else { return None };
        (written != load.target).then(|| {
            let [written, target] = [written, load.target].map(number);
            format!(
                "targetValue {written} is read as a percentage, {written}% = {target}, because {} runs from 0 to 1",
                self.name
            )
        })
    }

    /// The replies that bear on `load`. Nothing is expected of a pod that is starting or failing.
    pub fn expected<'a>(&'a self, load: &'a SignalLoad) -> impl Iterator<Item = &'a Reply> + Clone {
        let is_starting = |place: usize| load.pods.get(place) == Some(&Evidence::Starting);
        self.all.iter().enumerate().filter(move |(place, _)| !is_starting(*place)).map(|(_, reply)| reply)
    }

    pub fn failures<'a>(&'a self, load: &'a SignalLoad) -> impl Iterator<Item = (&'a Reply, &'a Failure)> {
        self.expected(load).filter_map(|reply| Some((reply, reply.value.as_ref().err()?)))
    }

    /// Why the source as a whole has no value; nothing if it has one.
    pub fn blindness(&self, load: &SignalLoad, context: &Context) -> Option<Trouble> {
        let name = &self.name;
        load.measured.is_none().then(|| match self.commonest_failure(load, context) {
            Some(trouble) => trouble,
            None if self.expected(load).next().is_none() => {
                Trouble::new("NoReadyPods", format!("{name}: the target has no ready pod to read"))
            }
            None if load.pods.contains(&Evidence::Stalled) => {
                Trouble::new("PodsStalled", format!("{name}: every pod that answers is stalled"))
            }
            None if load.unconfirmed => Trouble::new(
                Failure::WAITING,
                format!("{name} is far above its target, and is read once more to be sure"),
            ),
            None => Trouble::new("UnusableValue", format!("{name} is out of range")),
        })
    }

    /// With its fix. Nothing if everything answered.
    pub fn commonest_failure(&self, load: &SignalLoad, context: &Context) -> Option<Trouble> {
        let mut by_reason: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (reply, failure) in self.failures(load) {
            by_reason.entry(failure.reason()).or_default().push(reply);
        }
        let (reason, alike) = by_reason.into_iter().max_by_key(|(_, alike)| alike.len())?;
        let (name, cause) = (&self.name, self.cause(alike[0], context)?);
        let message = match &alike[0].pod {
            Some(pod) => {
                let pods = count(self.expected(load).count() as u64, "pod");
                format!("{cause} ({name}, {} of {pods}, such as {})", alike.len(), pod.name)
            }
            None => format!("{cause} ({name})"),
        };
        Some(Trouble::new(reason, message))
    }

    /// Why one reply has no value, with the name to write if that is the cause.
    pub fn cause(&self, reply: &Reply, context: &Context) -> Option<String> {
        Some(match (reply.value.as_ref().err()?, &reply.pod) {
            (Failure::Absent(absence), _)
                if let Some(advice) = absence.under_objective(&self.name).filter(|_| self.implied) =>
            {
                advice
            }
            (Failure::Absent(Absence::NotFound(Some(names))), pod) => {
                let holder = if pod.is_some() { "pod" } else { "endpoint" };
                context.table.suggest(&self.name, names, holder, pod.as_ref().and_then(|pod| pod.engine()))
            }
            (failure, _) => failure.to_string(),
        })
    }
}
