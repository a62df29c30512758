//! `inferscale explain`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::live::{Reach, table};
use super::options::{Scope, autoscaler_name};
use super::output::{Format, Styled, Tone, columns, print, print_json};
use crate::api::status::{Decision, Step, history::Change};
use crate::inspect::explain::{Explanation, PodRow, explain_all};
use crate::inspect::list::place;
use crate::text::{clip, count, number, parse_duration, rough, seconds};

/// Show what is wrong with a model, each pod's state and speed, and what would change its size
///
/// The pods are read now, for three seconds. The arithmetic is the controller's own record, from the status; where
/// there is none, it is worked out from this one reading.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  inferscale explain chat -n prod\n  inferscale explain chat --arithmetic --since 12h\n  inferscale explain -A -o json"
)]
pub struct Args {
    /// The PodAutoscaler [default: all in the namespace]
    #[arg(value_parser = autoscaler_name)]
    name: Option<String>,
    #[command(flatten)]
    scope: Scope,
    /// Also show each value that was read, and every step from those to the size
    #[arg(long)]
    arithmetic: bool,
    /// Also list the changes of this long a time, such as 12h, each with its arithmetic
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    since: Option<Duration>,
    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    reach: Reach,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let context = args.reach.context().await?;
    let scope = args.scope.namespace(context.api.client.default_namespace());
    let all = explain_all(&context, scope, args.name.as_deref(), args.since).await?;
    match (args.output, all.as_slice()) {
        (Format::Json, [one]) if args.name.is_some() && !args.scope.all_namespaces => print_json(one),
        (Format::Json, _) => print_json(&serde_json::json!({"items": all})),
        (Format::Text, []) => print(&format!("There is no PodAutoscaler in {}.", place(scope))),
        (Format::Text, _) => {
            let mut text = Styled::default();
            for explanation in &all {
                text = explanation.add_to(text, args.arithmetic);
                text += "\n";
            }
            text.print()
        }
    }
}

/// A column in which no pod has a value is left out.
fn pods(pods: &[PodRow]) -> String {
    let header = [
        "POD",
        "POOL",
        "STATE",
        "AGE",
        "RUNNING",
        "WAITING",
        "CACHE",
        "REQ/S",
        "FIRST TOKEN",
        "PER TOKEN",
        "WHY",
    ];
    let has_pools = pods.iter().any(|pod| pod.pool != pods[0].pool);
    let cells = |pod: &PodRow| {
        let time = |value: Option<f64>| {
            value.map(
                |value| if value < 1.0 { format!("{:.0}ms", value * 1e3) } else { format!("{value:.1}s") },
            )
        };
        [
            Some(pod.name.clone()),
            has_pools.then(|| pod.pool.clone()),
            Some(format!("{:?}", pod.state)),
            pod.age_seconds.map(seconds),
            pod.running.map(rough),
            pod.waiting.map(rough),
            pod.cache_usage.map(|share| format!("{:.0}%", share * 100.0)),
            pod.requests_per_second.map(rough),
            time(pod.first_token_seconds),
            time(pod.output_token_seconds),
            pod.detail.as_ref().map(|detail| clip(detail, 80)),
        ]
    };
    let rows: Vec<_> = pods.iter().map(cells).collect();
    let shown: Vec<_> =
        (0..header.len()).filter(|column| rows.iter().any(|row| row[*column].is_some())).collect();
    let line = |row: &[Option<String>; 11]| {
        shown.iter().map(|column| row[*column].clone().unwrap_or("-".into())).collect()
    };
    columns("", [header.map(|name| Some(name.to_owned()))].iter().chain(&rows).map(line))
}

fn changes(changes: &[Change]) -> String {
    let mut rows = Vec::new();
    for (place, change @ Change { time, from, to, reason, .. }) in changes.iter().enumerate() {
        if changes[..place]
            .iter()
            .rfind(|before| before.pool() == change.pool())
            .is_some_and(|before| before.to != *from)
        {
            rows.push(vec![String::new(), "...".into(), "smaller changes, or someone else's".into()]);
        }
        rows.push(vec![
            format!("{:.0}", time.0),
            format!("{from} -> {to}"),
            if reason.is_empty() { "(its arithmetic is no longer kept)" } else { reason }.to_owned(),
        ]);
    }
    format!(
        "\nChanges\n{}",
        if rows.is_empty() { "  none in that time\n".into() } else { columns("  ", rows) }
    )
}

impl Explanation {
    fn add_to(&self, mut text: Styled, with_arithmetic: bool) -> Styled {
        text.paint(Tone::Strong, &self.diagnosis.text);
        text += "\n\n";
        if !self.pods.is_empty() {
            text += &(pods(&self.pods) + "\n");
        }
        text += &format!("{}/{}{}", self.namespace, self.name, if self.shadow { ", a shadow" } else { "" });
        if let Some((target, strategy)) = self.target.as_ref().zip(self.strategy.as_ref()) {
            text += &format!(": {strategy} on {target}");
        }
        if let Some((replicas, ready)) = self.replicas.zip(self.ready) {
            text += &format!(", {}, {ready} ready", count(replicas, "replica"));
        }
        if let Some(gpus) = self.gpus.filter(|gpus| gpus.per_replica > 0) {
            text += &format!(", {} held, {} ordered", count(gpus.held, "GPU"), gpus.ordered);
        }
        if let Some(name) = &self.schedule {
            text += &format!(", under schedule {name}");
        }
        text += "\n";
        if let Some(budget) = &self.budget {
            text += &format!("GPUBudget {}: {}\n", budget.name, budget.share);
        }
        for problem in &self.problems {
            text.paint(Tone::Bad, "problem");
            text += &format!(": {problem}\n");
        }
        let notable = |one: &&Condition| {
            one.status == "False" && !matches!(one.type_.as_str(), "Ready" | "ScalingLimited" | "ValidSpec")
                || matches!(one.reason.as_str(), "ValidWithWarnings" | "BudgetExhausted")
                    && one.type_ != "Ready"
        };
        for Condition { type_, status, reason, message, .. } in self.conditions.iter().filter(notable) {
            text.paint(Tone::Caution, &format!("{type_}={status}"));
            text += &format!(": {reason}: {message}\n");
        }
        if with_arithmetic && !self.sources.is_empty() {
            text += "\nRead now\n";
            self.sources.iter().for_each(|source| text += &table(source, "  "));
        }
        if let Some(decision) = self.decision.as_ref().filter(|_| with_arithmetic) {
            text += &match self.decided_by {
                Some("controller") => format!("\nThe controller's decision, recorded {} ago\n", seconds(self.decision_age_seconds)),
                _ => "\nFrom this one reading (the status has no record, so earlier windows and cooldowns are unknown)\n".into(),
            };
            text += &columns("  ", self.steps(decision));
            if let Some(decision) = self.prefill.as_ref().and_then(|prefill| prefill.decision.as_ref()) {
                text += &format!("\nThe prefill pool\n{}", columns("  ", self.steps(decision)));
            }
            if let Some(mix) = &self.mix {
                text += &format!(
                    "\nThe mix, for the capacity of {} main replicas\n{}",
                    number(mix.capacity),
                    columns("  ", mix.table())
                );
            }
        } else if let Some(decision) = &self.decision {
            text += &format!("Size: {decision}\n");
        }
        if !self.to_move.is_empty() {
            text += "\nTo move\n";
            self.to_move.iter().for_each(|line| text += &format!("  {line}\n"));
        }
        text += &self.changes.as_deref().map(changes).unwrap_or_default();
        text
    }

    fn steps(&self, decision: &Decision) -> Vec<Vec<String>> {
        let row = |step: &str, what: String, result: String| vec![step.to_owned(), what, result];
        let held = |step: &Step| {
            let left = step
                .seconds_left
                .map(|left| format!(", {} left", seconds(left.saturating_sub(self.decision_age_seconds))));
            row("held by", format!("{}{}", step.by, left.unwrap_or_default()), step.replicas.to_string())
        };
        let mut rows = Vec::new();
        for advice in &decision.sources {
            let pods = advice
                .pods
                .map(|pods| format!(", {} of {}", pods.answered, count(pods.all(), "pod")))
                .unwrap_or_default();
            let Some(working) = &advice.working else {
                rows.push(row("total", format!("{}{pods}", advice.metric), "no value".into()));
                continue;
            };
            let times = advice
                .ready_replicas
                .map(|ready| format!(", times {}", count(ready, "ready replica")))
                .unwrap_or_default();
            rows.push(row("total", format!("{}{pods}{times}", advice.metric), number(working.measured)));
            if working.total != working.measured {
                rows.push(row("filled in", "for the pods without a value".into(), number(working.total)));
            }
            rows.push(row(
                "window",
                format!("the mean over {}", seconds(working.window_seconds as u32)),
                number(working.mean),
            ));
            rows.push(row(
                "size",
                format!("{} / {}, rounded up", number(working.mean), number(advice.target)),
                working.wanted.to_string(),
            ));
            rows.extend(working.steps.iter().map(held));
        }
        if let Some(plan) = &decision.plan {
            rows.extend(plan.terms().into_iter().map(|(name, what, value)| row(name, what, value)));
            rows.extend(plan.steps.iter().map(held));
        }
        if let Some((advice, working)) = decision.leading().filter(|_| decision.sources.len() > 1) {
            rows.push(row("largest", advice.metric.clone(), working.answer().to_string()));
        }
        rows.extend(decision.steps.iter().map(held));
        let last = match decision.last_step() {
            _ if self.mix.is_some() => "the main pool's replicas",
            Some(_) => "no other rule changes it",
            None => "no tolerance, rate limit, cooldown or bound changes it",
        };
        rows.push(row("answer", last.into(), decision.desired.to_string()));
        rows
    }
}
