//! How long a pod's requests may run on once it is deleted, and what to add where that is too little.

use k8s_openapi::api::core::v1::LifecycleHandler;

use super::command_line::{CommandLine, Program, base_name, flag};
use crate::text::{parse_duration, seconds};

/// Time for a balancer to stop sending the pod requests.
const PRE_STOP_SECONDS: u32 = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shutdown {
    pub grace_seconds: u32,
    /// How long its preStop hook holds SIGTERM back. Nothing for a hook that may wait for anything.
    pub pre_stop_seconds: Option<u32>,
    /// vLLM's `--shutdown-timeout`. Nothing where that is set to what cannot be read from the spec.
    pub vllm_seconds: Option<u32>,
    /// Whether a shell's script starts the engine, so that the container's further `args` do not reach it.
    pub is_scripted: bool,
}

impl Shutdown {
    /// From the hook and the command line of the engine's container.
    pub(super) fn new(grace_seconds: u32, hook: Option<&LifecycleHandler>, line: &CommandLine) -> Self {
        Self {
            grace_seconds,
            pre_stop_seconds: hook.map_or(Some(0), hook_seconds),
            vllm_seconds: vllm_timeout(line),
            is_scripted: line.is_script,
        }
    }

    pub(super) fn starts_vllm(line: &CommandLine) -> bool {
        line.programs.iter().any(is_vllm_server)
    }

    /// Why requests of that length would be cut, with the lines to add. Of the engines' own settings,
    /// only vLLM's is known here.
    pub fn advice(self, request_seconds: u32, is_vllm: bool) -> Option<String> {
        let engine = self.vllm_seconds.zip(self.pre_stop_seconds).filter(|_| is_vllm);
        let engine = engine.filter(|(timeout, sleep)| timeout.saturating_add(*sleep) < request_seconds);
        let enough = request_seconds.saturating_mul(2).next_multiple_of(30).max(60);
        let sleep = self.pre_stop_seconds.unwrap_or(0).max(PRE_STOP_SECONDS);
        let grace = enough.saturating_add(sleep).saturating_add(20);
        let (mut causes, mut lines) = (Vec::new(), Vec::new());
        if let Some((timeout, _)) = engine.filter(|_| self.is_scripted) {
            causes.push(format!("the script that starts vLLM gives it a --shutdown-timeout of {timeout}"));
            lines.push(format!(
                "`--shutdown-timeout={enough}` to vLLM's own command inside the script, as in `exec vllm serve MODEL \
                 --shutdown-timeout={enough}` (a further argument after the script goes to the shell, and not to vLLM)"
            ));
        } else if let Some((timeout, _)) = engine {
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

fn is_vllm_server(program: &Program) -> bool {
    program.windows(2).any(|pair| match [base_name(&pair[0]), &pair[1]] {
        ["vllm", "serve"] => true,
        ["-m", module] => module.split('.').any(|part| part == "vllm"),
        _ => false,
    })
}

fn vllm_timeout(line: &CommandLine) -> Option<u32> {
    // Where no program is known to be vLLM, any may be a wrapper that passes its arguments on.
    let is_known = Shutdown::starts_vllm(line);
    let is_wrapper =
        |program: &Program| !line.is_script || program.first().is_some_and(|name| !name.starts_with('-'));
    let engines =
        || line.programs.iter().filter(|one| if is_known { is_vllm_server(one) } else { is_wrapper(one) });
    if let Some(timeout) = engines().rev().find_map(|program| flag(program, &["--shutdown-timeout"])) {
        return timeout.parse().ok();
    }
    // A file may hold it, and so may a variable of the script, or a further shell's script.
    let holds_it =
        |word: &String| !word.starts_with('-') && word.replace('_', "-").contains("--shutdown-timeout");
    let is_hidden = engines().any(|program| flag(program, &["--config"]).is_some())
        || (line.is_script || !is_known)
            && line
                .programs
                .iter()
                .filter(|one| one.first().is_some_and(|name| name != "echo"))
                .flatten()
                .any(holds_it);
    (!is_hidden).then_some(0)
}

fn hook_seconds(hook: &LifecycleHandler) -> Option<u32> {
    if let Some(sleep) = &hook.sleep {
        return sleep.seconds.try_into().ok();
    }
    let programs = CommandLine::new(hook.exec.as_ref()?.command.clone()?).programs;
    if programs.iter().flatten().any(|word| matches!(&**word, "while" | "until" | "for")) {
        return None;
    }
    let length = |program: &Program| {
        let place = program.iter().position(|word| base_name(word) == "sleep")?;
        // `sh -c sleep 10` runs `sleep` with no length, which fails at once.
        Some(
            program
                .get(place + 1)
                .map_or(Some(0), |text| parse_duration(text).ok()?.as_secs().try_into().ok()),
        )
    };
    programs.iter().find_map(length)?
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advice(grace_seconds: u32, pre_stop: Option<u32>, vllm: Option<u32>, is_vllm: bool) -> Option<String> {
        Shutdown { grace_seconds, pre_stop_seconds: pre_stop, vllm_seconds: vllm, is_scripted: false }
            .advice(40, is_vllm)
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

    fn of(words: &[&str]) -> Shutdown {
        Shutdown::new(120, None, &CommandLine::new(words.iter().map(|word| word.to_string()).collect()))
    }

    #[test]
    fn the_timeout_counts_only_where_vllm_gets_it() {
        const FLAG: &str = "--shutdown-timeout=90";
        for (words, timeout) in [
            (&["sh", "-c", "vllm serve m", FLAG][..], Some(0)),
            (
                &[
                    "/bin/bash",
                    "-lc",
                    "exec python3 -m vllm.entrypoints.openai.api_server",
                    "--shutdown-timeout",
                    "90",
                ],
                Some(0),
            ),
            (&["sh", "-c", "/start.sh", FLAG], Some(0)),
            (&["sh", "-c", "exec vllm serve m \"$@\"", FLAG], Some(0)),
            (&["sh", "-c", "vllm serve $MODEL\n  --shutdown-timeout=90"], Some(0)),
            (&["sh", "-c", "vllm serve m # --shutdown-timeout=90"], Some(0)),
            (&["sh", "-c", "vllm serve m | tee log --shutdown-timeout=90"], Some(0)),
            (&["sh", "-c", "fetch --config a.yaml && vllm serve m"], Some(0)),
            (&["vllm", "serve", "m", FLAG, "--shutdown-timeout=5"], Some(5)),
            (&["sh", "-c", "exec vllm serve m \"$@\"", "--", FLAG], Some(90)),
            (
                &["sh", "-c", "pip install vllm; exec vllm serve m \\\n --shutdown_timeout '90' 2>&1"],
                Some(90),
            ),
            (&["bash", "/start.sh", FLAG], Some(90)),
            (&["bash", "-c", "A=(\n--shutdown-timeout 90\n)\nexec vllm serve m \"${A[@]}\""], None),
            (&["sh", "-c", "exec vllm serve m --shutdown-timeout $T"], None),
        ] {
            assert_eq!(of(words).vllm_seconds, timeout, "{words:?}");
        }
    }

    #[test]
    fn under_a_shell_the_advice_gives_a_script_that_works() {
        let advice = of(&["sh", "-c", "vllm serve m", "--shutdown-timeout=90"]).advice(40, true).unwrap();
        assert!(advice.contains("inside the script") && !advice.contains("to vLLM's args"), "{advice}");
        let script = advice.split('`').find(|part| part.starts_with("exec")).unwrap();
        assert_eq!(of(&["sh", "-c", script]).advice(40, true), None);
    }

    #[test]
    fn a_hook_holds_the_signal_back_only_as_long_as_it_really_sleeps() {
        for (command, seconds) in [
            (&["sleep", "45"][..], Some(45)),
            (&["sh", "-c", "touch /tmp/draining && sleep 2m"], Some(120)),
            (&["sh", "-c", "sleep", "45"], Some(0)),
            (&["/drain.sh"], None),
        ] {
            let hook = serde_json::from_value(serde_json::json!({"exec": {"command": command}})).unwrap();
            assert_eq!(hook_seconds(&hook), seconds, "{command:?}");
        }
    }
}
