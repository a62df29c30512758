//! The cheapest manifest that meets the objective on one load.

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use serde_json::Value;

use super::autoscaler::Autoscaler;
use super::baseline::{self, Schedule};
use super::demand::Demand;
use super::manifest::{Candidate, Reader};
use super::replay::{Score, replay};
use super::search::{Search, standard_designs};
use super::{Setup, Traffic, percent};
use crate::text::{count, number};

pub struct Options {
    /// Also try other strategies and metrics than the manifest's.
    pub everything: bool,
    pub initial: Option<u32>,
}

pub struct TunedManifest {
    pub manifest: Value,
    pub meets_objective: bool,
    /// How the result compares, a line each.
    pub summary: Vec<String>,
}

pub fn tune(
    traffic: &Traffic,
    setup: &Setup,
    reader: &Reader,
    given: &Candidate,
    options: Options,
    progress: &ProgressBar,
) -> Result<TunedManifest> {
    ensure!(
        given.design.prefill.is_none(),
        "spec.prefill has no target to tune; replay it with `inferscale simulate`, or remove it to tune one pool"
    );
    let demand = Demand::of(traffic, setup)?;
    let fixed = baseline::cheapest_fixed(traffic, setup, &demand)?
        .with_context(|| format!("nothing to tune. {}", baseline::why_unattainable(setup, &demand)))?;
    let initial = options.initial.unwrap_or(fixed);

    // An objective has no target to search, so its manifest gives only the workload and the bounds.
    let everything =
        options.everything || given.design.objective.is_some() || given.design.sources.is_empty();
    let designs = if everything {
        let standard = standard_designs(&demand, given.design.limits.min, given.design.limits.max);
        standard
            .into_iter()
            .map(|design| Ok(reader.rewrite(given, &design.woken_like(&given.design))?.design))
            .collect::<Result<_>>()?
    } else {
        vec![given.design.clone()]
    };
    let search = Search { traffic, setup, initial, add_queue: everything, progress: &|| progress.inc(1) };
    progress.set_length(search.steps(&designs));
    let found = search.run(&designs)?;
    ensure!(!found.is_empty(), "the load gives the engines no work; check the trace's token counts");
    let tuned = reader.rewrite(given, &found[0].design)?;

    let score = |candidate: &Candidate| {
        replay(traffic, setup, &mut Autoscaler::new(&candidate.design, initial), &mut ())
    };
    let (before, after) = (score(given)?, score(&tuned)?);
    let steady = replay(traffic, setup, &mut Schedule::fixed(fixed), &mut ())?;
    let line = |label: &str, score: &Score, what: String| {
        let hours = number(score.replica_hours * setup.gpus_per_replica);
        format!("{label:<7}{hours:>7} GPU-hours, {:>7} within: {what}", percent(score.attained))
    };
    let mut summary = vec![
        format!("Simulated against an objective of {}.", setup.goal),
        line("before", &before, given.design.to_string()),
        line("tuned", &after, tuned.design.to_string()),
        line("fixed", &steady, count(fixed, "replica")),
    ];
    let meets_objective = setup.goal.met_by(&after);
    if !meets_objective {
        let cause = if given.design.limits.max < fixed {
            "raise maxReplicas"
        } else {
            "try --all, or raise minReplicas"
        };
        summary.push(format!("No setting meets the objective, and this one comes nearest; {cause}."));
    } else if setup.goal.met_by(&before) && before.replica_hours < after.replica_hours {
        summary.push("The manifest as it stands is cheaper than any setting searched.".to_owned());
    } else if steady.replica_hours <= after.replica_hours {
        summary.push("No setting searched is cheaper than the fixed fleet.".to_owned());
    } else {
        summary
            .push("The setting is fitted to this load; check it on another before relying on it.".to_owned());
    }
    Ok(TunedManifest { manifest: tuned.document, meets_objective, summary })
}
