//! Names the one thing that most needs a look, and what to do about it.
//!
//! A cause comes before its effects. One slow pod makes a queue, the queue orders replicas, and those are held
//! back by a budget or are slow to start: the diagnosis is then the slow pod.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::Serialize;

use super::pods::{PodRow, PodState};
use crate::api::status::Decision;
use crate::core::Objective;
use crate::text::{clip, count, number, rough, seconds};

/// How many times the others' a figure must be to stand out.
const STANDS_OUT: f64 = 2.0;
/// By how many standard deviations a load must stand out too. A random balancer that gives each pod 5 requests on average
/// often gives one of twenty 10, and hardly ever 15.
const DEVIATIONS: f64 = 4.0;
/// Where the others hold this many requests, chance hardly ever leaves a pod with none.
const NEVER_IDLE_AT: f64 = 8.0;
/// With fewer requests a second, one long prompt makes a pod's mean.
const ENOUGH_REQUESTS: f64 = 1.5;
/// A pod that gets this much more done than the others is busy, and not slow.
const BUSIER: f64 = 1.3;
/// A first token that is quicker than this is no trouble, whatever the others' is.
const QUICK_SECONDS: f64 = 0.5;
/// A pod that joined this recently has yet to get its share of the requests.
const SETTLING_SECONDS: u32 = 30;
/// Where at least one pod in this many is loading, that is the model's state, whatever else holds it back.
const COLD_AT_ONE_IN: usize = 4;
/// How the scheduler says that a node that would suit is taken. It gives no code for that.
const NO_ROOM: [&str; 3] = ["Insufficient", "Too many pods", "cannot allocate all claims"];

#[derive(Debug, Default, Serialize)]
pub struct Diagnosis {
    /// Such as SlowPod.
    pub cause: &'static str,
    /// The pod at fault, if one is.
    pub pod: Option<String>,
    pub text: String,
}

pub struct Facts<'a> {
    pub problems: &'a [String],
    /// Why this command could not list the pods, though the controller can.
    pub unread: Option<&'a str>,
    /// Those that a controller wrote for the present spec.
    pub conditions: &'a [Condition],
    pub decision: Option<&'a Decision>,
    pub objective: Option<Objective>,
    pub pods: &'a [PodRow],
}

pub fn diagnose(facts: &Facts) -> Diagnosis {
    let rules = [
        cannot_act,
        sick_pod,
        odd_pod,
        full_cluster,
        budget,
        stopped,
        cold_start,
        held_back,
        missing_objective,
    ];
    rules.iter().find_map(|rule| rule(facts)).unwrap_or_else(|| healthy(facts))
}

impl Diagnosis {
    fn new(cause: &'static str, text: String) -> Self {
        Self { cause, pod: None, text }
    }

    fn of_pod(cause: &'static str, pod: &PodRow, text: String) -> Self {
        Self { cause, pod: Some(pod.name.clone()), text }
    }
}

impl Facts<'_> {
    fn those(&self, state: PodState) -> Vec<&PodRow> {
        self.pods.iter().filter(|pod| pod.state == state).collect()
    }

    fn condition(&self, is: impl Fn(&Condition) -> bool) -> Option<&Condition> {
        self.conditions.iter().find(|one| one.type_ != "Ready" && is(one))
    }

    fn failed(&self, kind: &str) -> Option<&Condition> {
        self.condition(|one| one.type_ == kind && one.status == "False")
    }

    fn with_reason(&self, reason: &str) -> Option<&Condition> {
        self.condition(|one| one.reason == reason)
    }
}

/// The first sentence of another message, to go inside one of these.
fn quoted(message: &str) -> String {
    let sentence = clip(message.split(". ").next().unwrap_or(message).trim_end_matches('.'), 240);
    match sentence.rsplit_once(' ').filter(|_| sentence.ends_with("...")) {
        Some((whole_words, _)) => format!("{whole_words} [...]"),
        None => sentence,
    }
}

fn cannot_act(facts: &Facts) -> Option<Diagnosis> {
    let why = facts.problems.first().or(facts.failed("AbleToScale").map(|able| &able.message))?;
    Some(Diagnosis::new(
        "CannotAct",
        format!("The autoscaler cannot act: {}", quoted(why)) + if why.ends_with('?') { "" } else { "." },
    ))
}

/// The controller has watched for longer, so only it can tell a stalled pod from one in a long step.
fn sick_pod(facts: &Facts) -> Option<Diagnosis> {
    let is_blind = facts.those(PodState::Serving).is_empty();
    let is_stalled = facts.with_reason("PodsStalled").is_some();
    let kinds = [
        (PodState::Failing, "PodFailing", "cannot run", "See its logs and events"),
        (PodState::NotReady, "PodNotReady", "has stopped being Ready", "See its events and its node"),
        (
            PodState::Silent,
            "PodSilent",
            "does not answer",
            "Its replica is kept meanwhile; see its logs and its node",
        ),
        (
            PodState::NoProgress,
            "PodStalled",
            "is stalled, with requests and no new token",
            "Delete it, to have it replaced",
        ),
        (PodState::Asleep, "PodAsleep", "is asleep, and holds its GPUs", "Wake it or delete it"),
    ];
    kinds.into_iter().find_map(|(state, cause, what, advice)| {
        let pods = facts.those(state);
        let is_shown =
            !((state == PodState::Silent && is_blind) || (state == PodState::NoProgress && !is_stalled));
        let (pod, others) = pods.split_first().filter(|_| is_shown)?;
        let alike = if others.is_empty() {
            String::new()
        } else {
            format!(", like {}", count(others.len() as u64, "other"))
        };
        let detail = pod.detail.as_ref().map(|detail| format!(": {}", quoted(detail))).unwrap_or_default();
        Some(Diagnosis::of_pod(cause, pod, format!("Pod {} {what}{alike}{detail}. {advice}.", pod.name)))
    })
}

/// One pod, beside the others of its pool.
struct PodAndPeers<'a> {
    pod: &'a PodRow,
    others: Vec<&'a PodRow>,
}

impl PodAndPeers<'_> {
    /// The pod's figure, and the mean of the others'.
    fn of(&self, figure: fn(&PodRow) -> Option<f64>) -> Option<(f64, f64)> {
        let others: Vec<_> = self.others.iter().filter_map(|other| figure(other)).collect();
        (!others.is_empty()).then_some((figure(self.pod)?, others.iter().sum::<f64>() / others.len() as f64))
    }

    fn stands_out(&self, figure: fn(&PodRow) -> Option<f64>) -> Option<(f64, f64)> {
        self.of(figure).filter(|(own, others)| *own > 0.0 && *own >= STANDS_OUT * others)
    }

    fn diagnose(&self) -> Option<Diagnosis> {
        let done = self.of(|pod| pod.tokens_per_second).or(self.of(|pod| pod.requests_per_second));
        let does_more_than = |share: f64| done.is_none_or(|(own, others)| own >= share * others);
        let load = self
            .stands_out(PodRow::load)
            .filter(|(own, others)| own - others >= DEVIATIONS * (others + 1.0).sqrt());
        // Reading a long prompt slows everything else on a pod, for a moment.
        let is_reading = self.stands_out(|pod| pod.prompt_tokens_per_second).is_some();
        let token = self
            .stands_out(|pod| pod.output_token_seconds)
            .filter(|_| self.pod.load() >= Some(1.0) && !is_reading);
        let first_token = self
            .stands_out(|pod| pod.first_token_seconds)
            .filter(|_| self.pod.requests_per_second >= Some(ENOUGH_REQUESTS) && !is_reading);
        let first_token =
            first_token.filter(|(own, others)| *own >= QUICK_SECONDS.max(2.0 * STANDS_OUT * others));
        let slow = |evidence: String| {
            let text = format!(
                "One pod is slow: {} {evidence}. If a second look says the same, check its GPU and its node, or delete it.",
                self.pod.name
            );
            Some(Diagnosis::of_pod("SlowPod", self.pod, text))
        };
        let uneven = |evidence: String| {
            let text = format!(
                "The balancer is uneven: {} {evidence}. Balance by load, and look for sticky sessions or long-lived connections.",
                self.pod.name
            );
            Some(Diagnosis::of_pod("UnevenBalancer", self.pod, text))
        };
        match (token, load, first_token) {
            (Some((own, others)), ..) if !does_more_than(BUSIER) => slow(format!(
                "takes {} ms a token, where the others take {} ms",
                rough(own * 1e3),
                rough(others * 1e3)
            )),
            (_, Some((own, others)), _) if !does_more_than(1.0 / BUSIER) => slow(format!(
                "holds {} requests, where the others hold {}, and gets less done",
                rough(own),
                rough(others)
            )),
            (_, Some((own, others)), _) => uneven(format!(
                "holds {} requests, where the others hold {} on average",
                rough(own),
                rough(others)
            )),
            (.., Some((own, others))) if !does_more_than(BUSIER) => slow(format!(
                "takes {}s to a first token, where the others take {}s",
                rough(own),
                number(others)
            )),
            _ => {
                let is_idle =
                    |own: f64| own == 0.0 && !self.pod.requests_per_second.is_some_and(|rate| rate > 0.0);
                let (_, others) = self
                    .of(PodRow::load)
                    .filter(|(own, others)| is_idle(*own) && *others >= NEVER_IDLE_AT)?;
                uneven(format!("gets no requests, where the others hold {} on average", rough(others)))
            }
        }
    }
}

fn odd_pod(facts: &Facts) -> Option<Diagnosis> {
    let mut serving = facts.those(PodState::Serving);
    serving.sort_by(|a, b| b.load().unwrap_or(0.0).total_cmp(&a.load().unwrap_or(0.0)));
    let longest = serving.iter().filter_map(|pod| pod.ready_seconds).max().unwrap_or(0);
    serving.retain(|pod| {
        pod.ready_seconds.is_none_or(|own| own >= SETTLING_SECONDS || longest - own < SETTLING_SECONDS / 3)
    });
    serving.iter().find_map(|pod| {
        let others = serving.iter().copied().filter(|other| other.pool == pod.pool && other.name != pod.name);
        PodAndPeers { pod, others: others.collect() }.diagnose()
    })
}

fn full_cluster(facts: &Facts) -> Option<Diagnosis> {
    // A variant's pod waits on purpose, to show when its pool has room again.
    let unplaced =
        Some(facts.those(PodState::Unplaced)).filter(|_| facts.with_reason("OtherPoolsHaveRoom").is_none());
    let of_pods = unplaced.and_then(|pods| {
        Some(format!(
            "{} cannot be scheduled: {}",
            count(pods.len() as u64, "pod"),
            pods.first()?.detail.as_ref()?
        ))
    });
    let failed = facts.failed("CapacityAvailable");
    let message = of_pods.or(failed.map(|capacity| capacity.message.clone()))?;
    let why = quoted(&message);
    Some(match failed.map(|capacity| capacity.reason.as_str()) {
        Some("QuotaExceeded" | "PodCreationFailed" | "SchedulingGated") => Diagnosis::new(
            "PodsRefused",
            format!("The cluster does not admit more pods: {why}. See the namespace's quota or queue."),
        ),
        _ if !NO_ROOM.iter().any(|words| message.contains(words)) => Diagnosis::new(
            "PodsUnschedulable",
            format!("No node suits its pods: {why}. See their node selector, tolerations and volumes."),
        ),
        _ => Diagnosis::new(
            "ClusterFull",
            format!("The cluster is full: {why}. Add nodes, or free GPUs elsewhere."),
        ),
    })
}

fn budget(facts: &Facts) -> Option<Diagnosis> {
    let holders = quoted(&facts.with_reason("BudgetExhausted")?.message);
    let text = format!(
        "Its GPU budget holds it back: {holders}. Raise the budget's gpus, or this model's priority or guarantee."
    );
    Some(Diagnosis::new("Budget", text))
}

fn cold_start(facts: &Facts) -> Option<Diagnosis> {
    let starting = facts.those(PodState::Starting);
    let is_awaited = facts.pods.iter().any(|pod| pod.waiting >= Some(1.0))
        && facts.with_reason("TooManyReplicas").is_none();
    let matters = is_awaited || starting.len() * COLD_AT_ONE_IN >= facts.pods.len();
    let waited = starting.iter().map(|pod| pod.age_seconds.unwrap_or(0)).max().filter(|_| matters)?;
    let took = |pod: &PodRow| pod.age_seconds?.checked_sub(pod.ready_seconds?);
    let learnt = facts.decision.and_then(|decision| decision.plan.as_ref()?.learnt.startup_seconds);
    let outlook = match learnt.map(|learnt| learnt as u32).or(facts.pods.iter().filter_map(took).min()) {
        Some(usual) if waited <= usual => {
            format!("Pods have taken {}, so about {} is left", seconds(usual), seconds(usual - waited))
        }
        Some(usual) => format!("Earlier pods took {}, so see their events if this goes on", seconds(usual)),
        None => "No pod has yet shown how long that takes".to_owned(),
    };
    let (pods, serving) = (count(starting.len() as u64, "pod"), facts.those(PodState::Serving).len());
    let text = format!(
        "It is in a cold start, with {pods} loading for up to {} and {serving} serving. {outlook}.",
        seconds(waited)
    );
    Some(Diagnosis::new("ColdStart", text))
}

/// The first condition that there is, with its cause and what that means.
fn first_of<const N: usize>(causes: [(Option<&Condition>, &'static str, &str); N]) -> Option<Diagnosis> {
    causes.into_iter().find_map(|(condition, cause, what)| {
        Some(Diagnosis::new(cause, format!("{what}: {}.", quoted(&condition?.message))))
    })
}

/// The load does not decide the replicas.
fn stopped(facts: &Facts) -> Option<Diagnosis> {
    let is_starting = |active: &Condition| {
        active.reason == "WaitingForSamples"
            || (active.reason == "NoReadyPods" && !facts.those(PodState::Starting).is_empty())
    };
    first_of([
        (facts.with_reason("Paused"), "Paused", "It is paused or pinned"),
        (facts.with_reason("ScalingDisabled"), "SwitchedOff", "It is switched off"),
        (
            facts.failed("ScalingActive").filter(|active| !is_starting(active)),
            "Blind",
            "It is blind, and holds its replicas",
        ),
        (facts.failed("SoleWriter"), "OtherWriter", "Something else sets its replicas"),
    ])
}

fn held_back(facts: &Facts) -> Option<Diagnosis> {
    first_of([
        (facts.with_reason("TooManyReplicas"), "AtMaxReplicas", "It needs more than maxReplicas"),
        (
            facts.with_reason("ObjectiveUnattainable"),
            "ObjectiveUnattainable",
            "No number of replicas can meet the objective",
        ),
        (facts.failed("Balanced"), "UnevenBalancer", "The balancer does not follow its pools' speeds"),
        (facts.failed("Steady"), "Oscillating", "It keeps reversing direction"),
    ])
}

fn missing_objective(facts: &Facts) -> Option<Diagnosis> {
    let (within, objective) = (facts.decision?.plan.as_ref()?.within_objective?, facts.objective?);
    let text = format!(
        "It is missing its objective, with {}% of recent requests in time, and no pod stands out. If that lasts, it adds replicas by itself.",
        rough(within * 100.0)
    );
    (within < objective.share).then(|| Diagnosis::new("MissingObjective", text))
}

fn healthy(facts: &Facts) -> Diagnosis {
    let silent = facts.those(PodState::Silent);
    let text = match (facts.pods.len(), facts.unread.or(silent.first().and_then(|pod| pod.detail.as_deref())))
    {
        (0, None) => "Nothing is wrong: it is at rest, with no pod.".to_owned(),
        (_, Some(why)) => format!(
            "The controller reports nothing wrong, but this command cannot read the pods: {}.",
            quoted(why)
        ),
        (_, None) => {
            let loading = Some(facts.those(PodState::Starting).len())
                .filter(|pods| *pods > 0)
                .map(|pods| format!(" and {pods} loading"));
            format!(
                "Nothing is wrong: it has {} serving{}, and none stands out.",
                count(facts.those(PodState::Serving).len() as u64, "pod"),
                loading.unwrap_or_default()
            )
        }
    };
    Diagnosis::new("Healthy", text)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its running and waiting requests, its tokens a second, and its time to a first token.
    fn pod(name: &str, [running, waiting, tokens, first_token]: [f64; 4]) -> PodRow {
        PodRow {
            name: name.into(),
            ready_seconds: Some(600),
            requests_per_second: Some(tokens / 100.0),
            prompt_tokens_per_second: Some(tokens * 5.0),
            running: Some(running),
            waiting: Some(waiting),
            tokens_per_second: Some(tokens),
            first_token_seconds: Some(first_token),
            output_token_seconds: (tokens > 0.0).then_some(running / tokens),
            ..PodRow::default()
        }
    }

    fn cause(pods: &[PodRow]) -> &'static str {
        diagnose(&Facts {
            problems: &[],
            unread: None,
            conditions: &[],
            decision: None,
            objective: None,
            pods,
        })
        .cause
    }

    const USUAL: [f64; 4] = [10.0, 0.0, 500.0, 0.2];

    #[test]
    fn a_pod_that_is_slow_is_told_from_one_that_gets_too_much() {
        for (odd, expected) in [
            // A third of the speed, behind a round robin and behind a balancer that goes by load.
            ([30.0, 0.0, 500.0, 0.6], "SlowPod"),
            ([10.0, 0.0, 170.0, 0.6], "SlowPod"),
            ([10.0, 40.0, 300.0, 9.0], "SlowPod"),
            ([10.0, 0.0, 500.0, 3.0], "SlowPod"),
            // A large batch is slower by the token too, but gets more done.
            ([60.0, 0.0, 1400.0, 0.5], "UnevenBalancer"),
            ([10.0, 40.0, 500.0, 9.0], "UnevenBalancer"),
            ([14.0, 1.0, 600.0, 0.4], "Healthy"),
            ([20.0, 0.0, 900.0, 0.2], "Healthy"),
            ([0.0, 0.0, 0.0, 0.2], "UnevenBalancer"),
        ] {
            assert_eq!(cause(&[pod("a", USUAL), pod("odd", odd), pod("b", USUAL)]), expected, "{odd:?}");
        }
    }

    #[test]
    fn a_pod_is_not_compared_with_a_newcomer_or_another_kind_of_gpu_or_on_a_few_requests_or_a_long_prompt() {
        let (hot, idle) = (pod("hot", [10.0, 40.0, 500.0, 9.0]), pod("idle", [0.0, 0.0, 0.0, 0.1]));
        assert_eq!(cause(&[hot.clone(), idle.clone()]), "UnevenBalancer");
        assert_eq!(cause(&[hot.clone(), PodRow { ready_seconds: Some(5), ..idle.clone() }]), "Healthy");
        assert_eq!(cause(&[hot, PodRow { pool: "spot".into(), ..idle.clone() }]), "Healthy");
        let reading =
            PodRow { prompt_tokens_per_second: Some(20_000.0), ..pod("reading", [10.0, 0.0, 170.0, 3.0]) };
        assert_eq!(cause(&[reading, pod("a", USUAL)]), "Healthy");
        assert_eq!(cause(&[pod("a", [3.0, 0.0, 150.0, 0.2]), idle]), "Healthy");
    }

    #[test]
    fn one_pod_that_loads_does_not_hide_what_holds_twenty_back() {
        let mut pods = vec![pod("a", USUAL); 20];
        pods.push(PodRow { state: PodState::Starting, ..PodRow::default() });
        for (kind, status, reason, first, expected) in [
            ("ScalingActive", "True", "MetricsAvailable", 0, "Healthy"),
            ("ScalingActive", "False", "MetricNotFound", 19, "Blind"),
            ("ScalingActive", "False", "NoReadyPods", 20, "ColdStart"),
            ("ScalingLimited", "True", "TooManyReplicas", 0, "AtMaxReplicas"),
            ("ScalingLimited", "True", "TooManyReplicas", 19, "ColdStart"),
        ] {
            let condition = serde_json::json!({"type": kind, "status": status, "reason": reason, "message": "", "lastTransitionTime": "2027-01-01T00:00:00Z"});
            let conditions = &[serde_json::from_value(condition).unwrap()];
            let facts = Facts {
                problems: &[],
                unread: None,
                conditions,
                decision: None,
                objective: None,
                pods: &pods[first..],
            };
            assert_eq!(diagnose(&facts).cause, expected, "{reason} {first}");
        }
    }

    #[test]
    fn a_pod_that_no_node_suits_is_not_a_full_cluster() {
        let detail =
            Some("0/3 nodes are available: pod has unbound immediate PersistentVolumeClaims.".into());
        assert_eq!(
            cause(&[PodRow { state: PodState::Unplaced, detail, ..PodRow::default() }]),
            "PodsUnschedulable"
        );
    }

    #[test]
    fn a_cause_comes_before_its_effects() {
        let in_state =
            |state| PodRow { state, detail: Some("1 Insufficient cpu".into()), ..PodRow::default() };
        let [failing, unplaced, starting] =
            [PodState::Failing, PodState::Unplaced, PodState::Starting].map(in_state);
        let pods = [failing, pod("slow", [30.0, 0.0, 500.0, 0.6]), unplaced, starting, pod("a", USUAL)];
        assert_eq!(
            [0, 1, 2, 3, 4].map(|first| cause(&pods[first..])),
            ["PodFailing", "SlowPod", "ClusterFull", "ColdStart", "Healthy"]
        );
    }
}
