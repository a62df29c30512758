//! Finds the engine in a workload's pod template, and where it serves its metrics.
//!
//! A command line or a variable may hold a key, so none of their text leaves this file.

use serde_json::Value;

use super::engines::{ENGINES, EngineLaunch, OTHER_COMMANDS, OTHER_COMPONENTS};
use crate::cluster::{CommandLine, Devices, ENGINE_LABELS, flag, list};
use crate::core::Phase;
use crate::inspect::objects::Object;
use crate::metrics::Table;

const ROLE_LABELS: [&str; 6] = [
    "llm-d.ai/role",
    "nvidia.com/dynamo-sub-component-type",
    "nvidia.com/dynamo-component-type",
    "kaito.sh/inference-role",
    "disaggregatedset.x-k8s.io/role",
    "rbg.workloads.x-k8s.io/role-name",
];
const PORT_ANNOTATIONS: [&str; 2] = ["prometheus.kserve.io/port", "prometheus.io/port"];

#[derive(Clone)]
pub struct EngineEndpoint {
    pub engine: &'static EngineLaunch,
    pub port: u16,
    pub path: &'static str,
    pub is_https: bool,
    pub phase: Phase,
    /// What to change, if its metrics seem to be switched off.
    pub switch: Option<&'static str>,
    /// It listens on loopback only.
    pub is_local: bool,
    /// One copy of the model runs on several pods.
    pub spans_pods: bool,
}

struct Container<'a> {
    written: &'a Value,
    /// The words of each program that it starts. A script that is passed to `eval` is split too.
    programs: Vec<Vec<String>>,
}

impl EngineEndpoint {
    /// Nothing if no container is seen to run an engine.
    pub fn of(workload: Object, table: &Table) -> Option<Self> {
        let component = ["app.kubernetes.io/component", "component"]
            .map(|key| workload.pod_label(key).unwrap_or_default());
        if component.iter().any(|label| is_other_component(label)) {
            return None;
        }
        let all: Vec<_> = list(&workload.pod_spec()?["containers"]).iter().map(Container::new).collect();
        let possible = || all.iter().filter(|one| !one.is_something_else());
        let started = || all.iter().find_map(|one| Some((one, one.engine_by_command()?)));
        let by_image = || possible().find_map(|one| Some((one, one.engine_by_image()?)));
        let by_label = || {
            let engine = EngineLaunch::named(
                table.engine(ENGINE_LABELS.iter().find_map(|key| workload.pod_label(key))?)?,
            )?;
            Some((possible().rev().max_by_key(|one| one.has_gpus())?, engine))
        };
        let (container, engine) = started().or_else(by_image).or_else(by_label)?;

        let dynamo_port = container
            .declared("system")
            .or(container.variable("DYN_SYSTEM_PORT").and_then(|port| port.parse().ok()));
        let port = dynamo_port.unwrap_or_else(|| container.port(workload, engine));
        let probes = ["readinessProbe", "livenessProbe", "startupProbe"]
            .map(|probe| &container.written[probe]["httpGet"]);
        let is_on = |word: &str| container.mentions(word) || container.mentions("--config");
        Some(Self {
            engine,
            port,
            path: if dynamo_port.is_some() { "/metrics" } else { engine.path },
            is_https: probes.iter().any(|probe| probe["scheme"] == "HTTPS")
                || container.flag(engine, "--ssl-certfile").is_some(),
            phase: container.phase(workload, engine),
            switch: engine
                .switch
                .filter(|(word, _)| !is_on(word))
                .or(engine.off_switch.filter(|(word, _)| container.mentions(word)))
                .map(|(_, fix)| fix),
            is_local: matches!(container.flag(engine, "--host"), Some("127.0.0.1" | "localhost")),
            spans_pods: container.flag(engine, "--nnodes").is_some_and(|nodes| nodes != "1"),
        })
    }
}

/// The ports that a workload's containers declare.
pub fn declared_ports(workload: Object) -> Vec<u16> {
    let containers = workload.pod_spec().map(|spec| list(&spec["containers"])).unwrap_or_default();
    containers.iter().flat_map(|one| list(&one["ports"])).filter_map(port_number).collect()
}

fn port_number(port: &Value) -> Option<u16> {
    port["containerPort"].as_u64()?.try_into().ok()
}

fn is_other_component(name: &str) -> bool {
    OTHER_COMPONENTS.iter().any(|part| name.contains(part))
}

impl<'a> Container<'a> {
    fn new(written: &'a Value) -> Self {
        let words = ["command", "args"].into_iter().flat_map(|key| list(&written[key]));
        let words = words.map(|word| word.as_str().map_or_else(|| word.to_string(), str::to_owned));
        let split = |program: Vec<String>| {
            program.iter().flat_map(|word| word.split_whitespace()).map(str::to_owned).collect()
        };
        Self {
            written,
            programs: CommandLine::new(words.collect()).programs.into_iter().map(split).collect(),
        }
    }

    /// Without its tag, which may name another engine.
    fn image(&self) -> &str {
        let image = self.written["image"].as_str().unwrap_or_default().split('@').next().unwrap_or_default();
        image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(name, _)| name)
    }

    /// The last segment alone, since an organisation that is named after an engine makes other things too.
    fn image_name(&self) -> &str {
        self.image().rsplit('/').next().unwrap_or_default()
    }

    fn has_gpus(&self) -> bool {
        Devices::of_pod_spec(&serde_json::json!({"containers": [self.written]})).gpus() > 0
    }

    fn program_with(&self, parts: &[&str]) -> Option<&[String]> {
        let has = |program: &&Vec<String>| parts.iter().any(|part| program.join(" ").contains(part));
        self.programs.iter().rfind(has).map(Vec::as_slice)
    }

    fn is_something_else(&self) -> bool {
        self.program_with(&OTHER_COMMANDS).is_some() || is_other_component(self.image_name())
    }

    fn engine_by_command(&self) -> Option<&'static EngineLaunch> {
        let serves = |program: &[String]| program.iter().all(|word| word != "--headless");
        ENGINES.iter().find(|engine| self.program_with(engine.commands).is_some_and(serves))
    }

    /// A command that replaces the entrypoint may be a script that starts the engine, but only if it has GPUs.
    fn engine_by_image(&self) -> Option<&'static EngineLaunch> {
        let has =
            |part: &&str| if part.contains('/') { self.image() } else { self.image_name() }.contains(part);
        let may_serve = list(&self.written["command"]).is_empty() || self.has_gpus();
        ENGINES.iter().find(|engine| may_serve && engine.images.iter().any(has))
    }

    /// Whether its command line or the name of a variable has `word`, in any case and with `_` for `-`.
    fn mentions(&self, word: &str) -> bool {
        let names = list(&self.written["env"]).iter().filter_map(|one| one["name"].as_str());
        let mut all = self.programs.iter().flatten().map(String::as_str).chain(names);
        all.any(|text| text.to_lowercase().replace('_', "-").contains(word))
    }

    fn variable(&self, name: &str) -> Option<&'a str> {
        list(&self.written["env"]).iter().rfind(|one| one["name"] == name)?["value"].as_str()
    }

    /// The value that the engine gets for a flag. `$(NAME)`, `$NAME` and `${NAME:-default}` are looked up.
    fn flag(&self, engine: &EngineLaunch, name: &str) -> Option<&str> {
        let program = self.program_with(engine.commands).or(self.programs.last().map(Vec::as_slice))?;
        let value = flag(program, &[name])?;
        let Some(variable) = value.strip_prefix('$').map(|rest| rest.trim_matches(['(', ')', '{', '}']))
        else {
            return Some(value);
        };
        let (variable, default) =
            variable.split_once(":-").map_or((variable, None), |(name, default)| (name, Some(default)));
        self.variable(variable).or(default)
    }

    fn declared(&self, name: &str) -> Option<u16> {
        list(&self.written["ports"]).iter().find(|port| port["name"] == name).and_then(port_number)
    }

    /// What the engine is told comes first, since on a decode pod the usual port is a sidecar's.
    fn port(&self, workload: Object, engine: &EngineLaunch) -> u16 {
        if let Some(name) = engine.port_name {
            return self.declared(name).unwrap_or(engine.port);
        }
        let told =
            ["--port", "--server-port", "--http-port"].into_iter().filter_map(|name| self.flag(engine, name));
        let variables = engine.port_variable.and_then(|name| self.variable(name));
        let annotations = PORT_ANNOTATIONS
            .iter()
            .filter_map(|key| workload.template()?["metadata"]["annotations"][key].as_str());
        let stated =
            told.chain(variables).chain(annotations).chain(workload.pod_label("model.aibrix.ai/port"));
        let declared = || list(&self.written["ports"]).iter().filter_map(port_number);
        let is_kserve = self.written["name"] == "kserve-container";
        stated
            .filter_map(|text| text.parse().ok())
            .chain(declared().filter(|port| *port == engine.port))
            .chain(["metrics", "http"].into_iter().filter_map(|name| self.declared(name)))
            .chain(declared())
            .next()
            .unwrap_or(if is_kserve { 8080 } else { engine.port })
    }

    fn phase(&self, workload: Object, engine: &EngineLaunch) -> Phase {
        let by_words = [
            ("is-prefill-worker", "prefill"),
            ("kv-producer", "prefill"),
            ("is-decode-worker", "decode"),
            ("kv-consumer", "decode"),
        ];
        let labels = ROLE_LABELS.iter().filter_map(|key| workload.pod_label(key));
        let roles = self.flag(engine, "--disaggregation-mode").into_iter().chain(labels);
        let mut roles =
            roles.chain(by_words.into_iter().filter(|(word, _)| self.mentions(word)).map(|(_, role)| role));
        let phase = roles.find_map(|role| {
            [("prefill", Phase::Prefill), ("decode", Phase::Decode)]
                .into_iter()
                .find(|(name, _)| *name == role)
        });
        phase.map_or(Phase::Whole, |(_, phase)| phase)
    }
}
