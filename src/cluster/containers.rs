//! What the kubelet says of the containers of a pod that is not Ready.

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use crate::text::clip;

const CRASH_LOOP: &str = "CrashLoopBackOff";
/// The kubelet's reasons for a container that waits, and will not start by waiting longer.
const FAILURES: [&str; 9] = [
    CRASH_LOOP,
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "ImageInspectError",
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
];
/// The kubelet notices a container's end a moment late, and its times are whole seconds.
const SLACK: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    name: String,
    ready: bool,
    restart_count: u32,
    state: State,
    last_state: State,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct State {
    waiting: Option<Detail>,
    running: Option<Detail>,
    terminated: Option<Detail>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Detail {
    reason: String,
    message: String,
    exit_code: i32,
    started_at: Option<Timestamp>,
}

/// Why a container cannot run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContainerFailure {
    /// Kubernetes' own.
    pub reason: &'static str,
    pub detail: String,
}

impl ContainerStatus {
    /// `unready_since` is when the pod stopped being Ready, if it has ever been.
    pub fn failure(&self, unready_since: Option<Timestamp>) -> Option<ContainerFailure> {
        let waiting = self.state.waiting.as_ref();
        let stated =
            waiting.and_then(|waiting| FAILURES.into_iter().find(|reason| *reason == waiting.reason));
        // The kubelet says CrashLoopBackOff only between attempts, and an attempt may load a model for minutes.
        let last_run = self.state.terminated.as_ref().or(self.last_state.terminated.as_ref());
        let never_served =
            unready_since.is_none_or(|since| last_run.is_some_and(|run| run.began_after(since)));
        let keeps_crashing = !self.ready && self.restart_count >= 2 && never_served;
        let reason = stated.or(keeps_crashing.then_some(CRASH_LOOP))?;
        let what = match last_run.filter(|_| reason == CRASH_LOOP) {
            Some(run) => format!("it last ended with {}, exit code {}", run.reason, run.exit_code),
            None => waiting.map_or("it keeps restarting", |waiting| &waiting.message).to_owned(),
        };
        Some(ContainerFailure { reason, detail: clip(&format!("container {}: {what}", self.name), 300) })
    }

    /// Whether it has ended, or has been started again, since the pod stopped being Ready.
    pub fn is_restarting(&self, unready_since: Timestamp) -> bool {
        let State { waiting, running, terminated } = &self.state;
        let is_new_run = |run: &Detail| self.restart_count > 0 && run.began_after(unready_since);
        !self.ready && (waiting.is_some() || terminated.is_some() || running.as_ref().is_some_and(is_new_run))
    }
}

impl Detail {
    fn began_after(&self, time: Timestamp) -> bool {
        self.started_at.is_none_or(|started| time.duration_since(started) <= SLACK)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::cluster::Pod;
    use crate::core::Lifecycle::{self, Failing, Normal, Restarting};

    /// A pod that started at midnight, and has not been Ready since `unready`.
    fn pod(unready: &str, list: &str, container: Value) -> Pod {
        let condition = json!({"type": "Ready", "status": "False", "lastTransitionTime": at(unready)});
        let status = json!({"startTime": at("00:00"), "conditions": [condition], list: [container]});
        Pod::from_json(json!({"metadata": {}, "status": status}))
    }

    fn at(time: &str) -> String {
        format!("2026-01-01T{time}:00Z")
    }

    #[test]
    fn a_container_that_cannot_run_fails_its_pod_with_the_kubelets_reason() {
        for list in ["containerStatuses", "initContainerStatuses"] {
            for (reason, fails) in [
                ("ImagePullBackOff", true),
                ("ErrImagePull", true),
                ("CrashLoopBackOff", true),
                ("CreateContainerConfigError", true),
                ("ContainerCreating", false),
                ("PodInitializing", false),
            ] {
                let waiting =
                    json!({"name": "engine", "state": {"waiting": {"reason": reason, "message": "why"}}});
                let failure = pod("00:00", list, waiting).failure.map(|one| (one.reason, one.detail));
                assert_eq!(failure, fails.then(|| (reason, "container engine: why".to_owned())));
            }
        }
    }

    #[test]
    fn a_crash_loop_differs_from_one_restart_and_from_a_node_that_vanished() {
        let rows: [(_, _, _, _, _, Lifecycle); 6] = [
            // unready since, restarts, the run before began, this run began, the container is ready
            ("00:00", 3, "00:05", "00:10", false, Failing),
            ("09:00", 2, "09:01", "09:05", false, Failing),
            ("09:00", 1, "00:00", "09:00", false, Restarting),
            ("09:00", 5, "02:00", "09:00", false, Restarting),
            ("09:00", 5, "02:00", "03:00", false, Normal),
            ("09:00", 5, "02:00", "03:00", true, Normal),
        ];
        for (unready, restarts, before, began, ready, lifecycle) in rows {
            let ended = json!({"reason": "OOMKilled", "exitCode": 137, "startedAt": at(before)});
            let container = json!({"name": "engine", "ready": ready, "restartCount": restarts,
                "state": {"running": {"startedAt": at(began)}}, "lastState": {"terminated": ended}});
            let pod = pod(unready, "containerStatuses", container);
            assert_eq!(pod.lifecycle(), lifecycle, "{unready} {restarts} {before} {began}");
            assert!(pod.failure.is_none_or(|one| one.detail.ends_with("OOMKilled, exit code 137")));
        }
    }
}
