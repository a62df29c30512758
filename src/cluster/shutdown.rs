//! How long a pod's requests may run on once it is deleted, and what to add where that is too little.

use crate::text::seconds;

/// Time for a balancer to stop sending the pod requests.
const PRE_STOP_SECONDS: u32 = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shutdown {
    pub grace_seconds: u32,
    /// How long its preStop hook holds SIGTERM back. Nothing for a hook that may wait for anything.
    pub pre_stop_seconds: Option<u32>,
    /// vLLM's `--shutdown-timeout`. Nothing where that is set to what cannot be read from the spec.
    pub vllm_seconds: Option<u32>,
}

impl Shutdown {
    /// Why requests of that length would be cut, with the lines to add. Of the engines' own settings,
    /// only vLLM's is known here.
    pub fn advice(self, request_seconds: u32, is_vllm: bool) -> Option<String> {
        let engine = self.vllm_seconds.zip(self.pre_stop_seconds).filter(|_| is_vllm);
        let engine = engine.filter(|(timeout, sleep)| timeout.saturating_add(*sleep) < request_seconds);
        let enough = request_seconds.saturating_mul(2).next_multiple_of(30).max(60);
        let sleep = self.pre_stop_seconds.unwrap_or(0).max(PRE_STOP_SECONDS);
        let grace = enough.saturating_add(sleep).saturating_add(20);
        let (mut causes, mut lines) = (Vec::new(), Vec::new());
        if let Some((timeout, _)) = engine {
            causes.push(format!("vLLM's --shutdown-timeout is {timeout}"));
            lines.push(format!("`--shutdown-timeout={enough}` to vLLM's args"));
        }
        if self.grace_seconds < request_seconds {
            causes.push(format!("the pods' grace period is {}", seconds(self.grace_seconds)));
        }
        if self.grace_seconds < grace {
            lines.push(format!("`terminationGracePeriodSeconds: {grace}` to the pod's spec"));
        }
        if self.pre_stop_seconds == Some(0) {
            lines.push(format!("`lifecycle: {{preStop: {{sleep: {{seconds: {sleep}}}}}}}` to the container"));
        }
        (!causes.is_empty()).then(|| {
            let (length, causes, lines) = (seconds(request_seconds), causes.join(" and "), lines.join(", "));
            format!("requests take up to {length}, but {causes}, so a scale-down cuts them; add {lines}")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advice(grace_seconds: u32, pre_stop: Option<u32>, vllm: Option<u32>, is_vllm: bool) -> Option<String> {
        Shutdown { grace_seconds, pre_stop_seconds: pre_stop, vllm_seconds: vllm }.advice(40, is_vllm)
    }

    #[test]
    fn the_defaults_get_every_line_and_those_lines_are_enough() {
        assert_eq!(
            advice(30, Some(0), Some(0), true).unwrap(),
            "requests take up to 40s, but vLLM's --shutdown-timeout is 0 and the pods' grace period is 30s, so a scale-down \
             cuts them; add `--shutdown-timeout=90` to vLLM's args, `terminationGracePeriodSeconds: 120` to the pod's spec, \
             `lifecycle: {preStop: {sleep: {seconds: 10}}}` to the container"
        );
        assert_eq!(advice(120, Some(10), Some(90), true), None);
    }

    #[test]
    fn a_long_hook_an_unknown_one_or_another_engine_needs_only_the_grace_period() {
        for (pre_stop, is_vllm) in [(Some(45), true), (None, true), (Some(0), false)] {
            assert_eq!(advice(60, pre_stop, Some(0), is_vllm), None);
            assert!(advice(30, pre_stop, Some(0), is_vllm).is_some_and(|text| !text.contains("vLLM")));
        }
    }
}
