//! `inferscale explain`

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::Resource;
use kube::api::{DynamicObject, ObjectList};
use serde::Serialize;

use super::live::{self, Reach, SourceLook};
use super::options::kubernetes_name;
use super::output::{Format, Tone, columns, paint, print, print_json};
use crate::api::status::Status;
use crate::api::{PodAutoscaler, Policy, Problem};
use crate::scaling::{Decision, Step};
use crate::sources::Context;
use crate::text::{count, duration, nearest, number};

/// Show why an autoscaler is at its size, and what would move it
///
/// The pods are read now. The steps are the controller's own record, from the status; where there
/// is none, they are worked out from this one reading.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  inferscale explain chat -n prod\n  inferscale explain -A -o json")]
pub struct Args {
    /// The PodAutoscaler [default: all in the namespace]
    #[arg(value_parser = |text: &str| kubernetes_name(text.rsplit('/').next().unwrap_or(text)))]
    name: Option<String>,
    /// The namespace [default: the kubeconfig's]
    #[arg(short, long, value_name = "NS", value_parser = kubernetes_name)]
    namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    reach: Reach,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Explanation {
    namespace: String,
    name: String,
    target: Option<String>,
    strategy: Option<String>,
    replicas: Option<u32>,
    ready: Option<u32>,
    /// What stops the autoscaler, or stopped this command from reading the pods.
    problems: Vec<String>,
    sources: Vec<SourceLook>,
    decision: Option<Decision>,
    /// `controller`, or `explain` where the status has no record for the present spec.
    decided_by: Option<&'static str>,
    decision_age_seconds: u32,
    to_move: Vec<String>,
    conditions: Vec<Condition>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let context = args.reach.context().await?;
    let namespace = args.namespace.as_deref().unwrap_or(context.api.client.default_namespace());
    let scope = (!args.all_namespaces).then_some(namespace);
    let list: ObjectList<DynamicObject> = context.api.get(&PodAutoscaler::url_path(&(), scope)).await.map_err(|error| match error.code {
        Some(404) => anyhow::anyhow!("the cluster has no PodAutoscaler CRD; install it with `inferscale crd | kubectl apply --server-side -f -`"),
        _ => error.trouble("ApiUnavailable", "list podautoscalers").into(),
    })?;
    let (chosen, others): (Vec<_>, Vec<_>) =
        list.items.into_iter().partition(|found| args.name.is_none() || found.metadata.name == args.name);
    let place = scope.map_or("any namespace".into(), |namespace| format!("namespace {namespace}"));
    if let Some(name) = args.name.as_ref().filter(|_| chosen.is_empty()) {
        let near = nearest(name, others.iter().filter_map(|other| other.metadata.name.as_deref()));
        bail!(
            "there is no PodAutoscaler {name} in {place}; {}",
            near.map_or("try -n or -A".into(), |near| format!("the nearest is {near}"))
        );
    }

    let all: Vec<_> =
        stream::iter(chosen).map(|resource| explain(&context, resource)).buffered(8).collect().await;
    match (args.output, all.as_slice()) {
        (Format::Json, [one]) if args.name.is_some() && !args.all_namespaces => print_json(one),
        (Format::Json, _) => print_json(&serde_json::json!({"items": all})),
        (Format::Text, []) => print(&format!("There is no PodAutoscaler in {place}.")),
        (Format::Text, _) => print(&all.iter().map(Explanation::text).collect::<Vec<_>>().join("\n")),
    }
}

async fn explain(context: &Arc<Context>, DynamicObject { metadata, data, .. }: DynamicObject) -> Explanation {
    let (namespace, status) = (metadata.namespace.unwrap_or_default(), Status::of(&data));
    let (policy, findings) =
        Policy::parse(Some(&namespace), &metadata.annotations.unwrap_or_default(), &data["spec"]);
    let observed =
        status.condition("Ready").is_some_and(|ready| ready.observed_generation == metadata.generation);
    let mut out = Explanation {
        name: metadata.name.unwrap_or_default(),
        target: policy.as_ref().map(|policy| policy.target.to_string()),
        strategy: data["spec"]["scalingStrategy"].as_str().map(str::to_owned),
        problems: findings.errors.iter().map(Problem::to_string).collect(),
        namespace,
        ..Explanation::default()
    };
    if !observed {
        out.problems.push("no controller has reported on this spec yet; is inferscale running, and watching this namespace?".into());
    }
    if let Some(policy) = &policy {
        let recorded = status.decision.clone().filter(|_| observed);
        let stopped = ["AbleToScale", "ScalingActive"]
            .iter()
            .filter_map(|kind| status.condition(kind))
            .any(|one| observed && one.status != "True");
        match live::look(context, &out.namespace, policy, recorded.as_ref()).await {
            Ok(look) => {
                (out.replicas, out.ready, out.sources) =
                    (Some(look.replicas), Some(look.ready), look.sources);
                (out.decision, out.decided_by) =
                    if stopped { (None, None) } else { (Some(look.decision), Some("explain")) };
            }
            Err(trouble) => out.problems.push(trouble.message),
        }
        if let Some((decision, time)) = recorded.zip(status.decision_time) {
            (out.decision, out.decided_by) = (Some(decision), Some("controller"));
            out.decision_age_seconds =
                Timestamp::now().duration_since(time.0).as_secs().try_into().unwrap_or(0);
        }
        out.to_move = out
            .decision
            .as_ref()
            .map(|decision| to_move(policy, decision, out.decision_age_seconds))
            .unwrap_or_default();
    }
    out.conditions = status.conditions;
    out
}

fn seconds(seconds: u32) -> String {
    duration(Duration::from_secs(seconds.into()))
}

/// What would have to change for the fleet to grow, and to shrink.
fn to_move(policy: &Policy, decision: &Decision, age: u32) -> Vec<String> {
    let bounds = policy.limits.at(Timestamp::now());
    let settings = &policy.settings;
    let seeing = || decision.sources.iter().filter_map(|advice| Some((advice, advice.working.as_ref()?)));
    let thresholds = |advice: &crate::scaling::Advice| settings.thresholds(advice.target, decision.desired);
    let stays = |cooldown: Duration| {
        if cooldown.is_zero() {
            String::new()
        } else {
            format!(", and stay there for {}", duration(cooldown))
        }
    };
    let blind: Vec<_> = decision
        .sources
        .iter()
        .filter(|advice| advice.working.is_none())
        .map(|advice| advice.metric.as_str())
        .collect();

    let total = decision.plan.as_ref().map(|plan| match plan.sizing {
        Some(sizing) => format!("(now {})", number(sizing.total)),
        None => "(not known yet)".to_owned(),
    });

    let up = if decision.desired >= bounds.max {
        format!("raise maxReplicas, which is {}", bounds.max)
    } else if let Some(total) = &total {
        format!("the total must pass {} {total}", decision.desired)
    } else if seeing().next().is_none() {
        format!("{} must have a value", blind.join(" or "))
    } else {
        let each = seeing().map(|(advice, working)| {
            format!(
                "{} must average above {} in total (now {})",
                advice.metric,
                number(thresholds(advice).1),
                number(working.mean)
            )
        });
        each.collect::<Vec<_>>().join(", or ") + &stays(settings.up.cooldown)
    };
    let waiting = decision
        .all_steps()
        .filter_map(|step| Some((step.seconds_left?, step)))
        .max_by_key(|(left, _)| *left);
    let wants_fewer = seeing().all(|(_, working)| working.wanted < decision.desired);
    let down = match waiting {
        _ if decision.desired <= bounds.min => format!("lower minReplicas, which is {}", bounds.min),
        _ if decision.desired == 1 && !bounds.may_reach_zero => {
            "add a source or schedule that can wake it from 0".into()
        }
        _ if !blind.is_empty() => format!("{} must have a value", blind.join(" and ")),
        Some((left, step)) if wants_fewer => format!(
            "the load is low enough; wait about {} for {}",
            seconds(left.saturating_sub(age)),
            step.by
        ),
        _ if let Some(total) = &total => match decision.last_step() {
            Some(step) => format!("the load is low enough; it is held by {}", step.by),
            None => format!("the total must fall below {} {total}", decision.desired.saturating_sub(1)),
        },
        _ => {
            let each = seeing().map(|(advice, working)| {
                format!(
                    "{} must average {} or less in total (now {})",
                    advice.metric,
                    number(thresholds(advice).0),
                    number(working.mean)
                )
            });
            each.collect::<Vec<_>>().join(", and ") + &stays(settings.down.cooldown)
        }
    };
    vec![format!("up: {up}"), format!("down: {down}")]
}

impl Explanation {
    fn text(&self) -> String {
        let mut text = paint(Tone::Strong, &format!("{}/{}", self.namespace, self.name));
        if let Some((target, strategy)) = self.target.as_ref().zip(self.strategy.as_ref()) {
            text += &format!(": {strategy} on {target}");
        }
        if let Some((replicas, ready)) = self.replicas.zip(self.ready) {
            text += &format!(", {}, {ready} ready", count(replicas, "replica"));
        }
        text.push('\n');
        text.extend(
            self.problems.iter().map(|problem| format!("{}: {problem}\n", paint(Tone::Bad, "problem"))),
        );
        let notable = |one: &&Condition| {
            one.status == "False" && !matches!(one.type_.as_str(), "Ready" | "ScalingLimited" | "ValidSpec")
                || one.reason == "ValidWithWarnings"
        };
        for Condition { type_, status, reason, message, .. } in self.conditions.iter().filter(notable) {
            text += &format!("{}: {reason}: {message}\n", paint(Tone::Caution, &format!("{type_}={status}")));
        }
        if !self.sources.is_empty() {
            text += "\nRead now\n";
            text.extend(self.sources.iter().map(|source| source.table("  ")));
        }
        if let Some(decision) = &self.decision {
            text += &match self.decided_by {
                Some("controller") => format!("\nThe controller's decision, recorded {} ago\n", seconds(self.decision_age_seconds)),
                _ => "\nFrom this one reading (the status has no record, so earlier windows and cooldowns are unknown)\n".into(),
            };
            text += &columns("  ", self.steps(decision));
            text += "\nTo move\n";
            text.extend(self.to_move.iter().map(|line| format!("  {line}\n")));
        }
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
            rows.push(row("total", format!("{}{pods}", advice.metric), number(working.measured)));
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
            Some(_) => "no other rule changes it",
            None => "no tolerance, rate limit, cooldown or bound changes it",
        };
        rows.push(row("answer", last.into(), decision.desired.to_string()));
        rows
    }
}
