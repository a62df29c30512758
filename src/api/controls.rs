//! What bounds and overrides a strategy's answer: the limits, schedules, a pause, a pin and the fallback.

use std::time::Duration;

use super::annotations::{self, Extras};
use super::spec::{self, Spec};
use super::{Findings, Source, SourceKind, promql, schedule};
use crate::core::{Fallback, Limits, Schedule};

const FALLBACK_AFTER: Duration = Duration::from_secs(60);

/// A pool that `stands_alone` takes its model to zero with it, which a variant does not.
pub fn limits(
    spec: &Spec,
    sources: &[Source],
    extras: &Extras,
    stands_alone: bool,
    findings: &mut Findings,
) -> Option<Limits> {
    let min = findings.within("spec.minReplicas", spec.min_replicas.unwrap_or(1), 0..=u32::MAX);
    let max = findings.within("spec.maxReplicas", spec.max_replicas, 1..=u32::MAX);
    let (min, max) = (min?, max?);
    if min > max {
        findings.error(
            "spec.minReplicas",
            format!("{min} is above maxReplicas {max}; lower it, or raise maxReplicas"),
        );
    }
    let mut schedules: Vec<Schedule> = Vec::new();
    for (index, schedule) in spec.schedules.iter().flatten().enumerate() {
        let at = format!("spec.schedules[{index}]");
        if schedules.iter().any(|earlier| *earlier.name == schedule.name) {
            findings.error(format!("{at}.name"), "is used twice; give each schedule its own name");
        }
        schedules.extend(schedule::parse(&at, schedule, (min, max), findings));
    }

    let may_reach_zero = extras.scale_to_zero || sources.iter().any(|source| source.kind.is_fleet_total());
    if min == 0 && stands_alone && schedules.iter().all(|schedule| schedule.min == 0) && !sources.is_empty() {
        warn_if_nothing_wakes(sources, extras.scale_to_zero, findings);
    } else if min > 0 && extras.scale_to_zero {
        findings
            .warn(annotations::field(annotations::SCALE_TO_ZERO[0]), "has no effect until minReplicas is 0");
    }
    let fallback = spec.fallback.as_ref().and_then(|written| fallback(written, max, findings));
    Some(Limits { min, max, schedules, may_reach_zero, paused: extras.paused, pin: extras.pin, fallback })
}

fn warn_if_nothing_wakes(sources: &[Source], scale_to_zero: bool, findings: &mut Findings) {
    const AT: &str = "spec.minReplicas";
    let mut totals = sources.iter().filter(|source| source.kind.is_fleet_total()).peekable();
    let goes_with_the_pods = |source: &Source| {
        !matches!(source.kind, SourceKind::Page(..)) && promql::reads_only_engines(&source.query.name)
    };
    match (totals.peek().is_some(), scale_to_zero) {
        (false, false) => findings.warn(AT, "0 acts as 1, as nothing could wake the workload; add a fleet-total source, a schedule or the scale-to-zero annotation"),
        (false, true) => findings.warn(AT, "no source can be read at 0, so the workload stays there until something else wakes it; add a fleet-total source or a schedule"),
        (true, _) if totals.clone().all(|source| promql::reads_only_dynamos_frontend(&source.query.name)) => findings.error(AT, "Dynamo's frontend shows no demand while it has no worker, so nothing could wake the workload; put the activator in front of it, add a schedule, or write 1"),
        (true, _) if totals.all(goes_with_the_pods) => findings.error(AT, "every source reads the engines' own metrics, which are gone at 0, so nothing could wake the workload; add a source on a gateway's queue or a schedule, or write 1"),
        (true, _) => {}
    }
}

fn fallback(written: &spec::Fallback, max: u32, findings: &mut Findings) -> Option<Fallback> {
    let replicas = findings.within("spec.fallback.replicas", written.replicas, 1..=u32::MAX);
    let after =
        written.after.as_deref().map_or(Ok(FALLBACK_AFTER), |text| annotations::span(text.trim(), 0, 86_400));
    let after = findings.take("spec.fallback.after", after);
    if replicas > Some(max) {
        findings.warn("spec.fallback.replicas", format!("is above maxReplicas {max}, which still applies"));
    }
    Some(Fallback { replicas: replicas?, after: after? })
}
