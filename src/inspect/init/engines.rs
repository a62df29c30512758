//! How each engine is started, and where its metrics are.

pub struct EngineLaunch {
    /// As the name table has it.
    pub key: &'static str,
    pub name: &'static str,
    /// Parts of a command line that starts it.
    pub commands: &'static [&'static str],
    /// Parts of the name of an image whose entrypoint starts it. One with no `/` is sought in the name's last segment.
    pub images: &'static [&'static str],
    pub port: u16,
    /// The variable that sets its port.
    pub port_variable: Option<&'static str>,
    /// The name of its container's port, where its command line has the port of something else.
    pub port_name: Option<&'static str>,
    pub path: &'static str,
    /// Where it shows no metrics by default: what its command line or its variables must have, and the fix.
    pub switch: Option<(&'static str, &'static str)>,
    /// A flag that turns its metrics off, and the fix.
    pub off_switch: Option<(&'static str, &'static str)>,
    /// Where it lacks what SLO reads: the metrics to scale on instead, each with a target to start from.
    pub thresholds: &'static [(&'static str, &'static str)],
}

const USUAL: EngineLaunch = EngineLaunch {
    key: "",
    name: "",
    commands: &[],
    images: &[],
    port: 8000,
    port_variable: None,
    port_name: None,
    path: "/metrics",
    switch: None,
    off_switch: None,
    thresholds: &[],
};

/// The first that fits is taken. NIM's images wrap other engines, and take other flags.
pub const ENGINES: [EngineLaunch; 9] = [
    EngineLaunch {
        key: "nim",
        name: "NIM",
        images: &["nvcr.io/nim/"],
        port_name: Some("api"),
        path: "/v1/metrics",
        ..USUAL
    },
    EngineLaunch {
        key: "vllm",
        name: "vLLM",
        commands: &["vllm serve", "vllm.entrypoints.", "dynamo.vllm", "/vllm/inference_api.py"],
        images: &[
            "vllm",
            "llm-d-cuda",
            "llm-d-rocm",
            "llm-d-xpu",
            "llm-d-cpu",
            "llm-d-inference-sim",
            "huggingfaceserver",
        ],
        off_switch: Some(("--disable-log-stats", "remove --disable-log-stats from its command")),
        ..USUAL
    },
    EngineLaunch {
        key: "sglang",
        name: "SGLang",
        commands: &["sglang.launch_server", "sglang serve", "dynamo.sglang"],
        images: &["sglang"],
        port: 30000,
        switch: Some(("enable-metrics", "add --enable-metrics to its command")),
        ..USUAL
    },
    EngineLaunch {
        key: "trtllm",
        name: "TensorRT-LLM",
        commands: &["trtllm-serve", "dynamo.trtllm"],
        path: "/prometheus/metrics",
        switch: Some((
            "return-perf-metrics",
            "make sure that its options file has `return_perf_metrics: true`",
        )),
        ..USUAL
    },
    EngineLaunch {
        key: "lmdeploy",
        name: "LMDeploy",
        commands: &["lmdeploy serve"],
        images: &["lmdeploy"],
        port: 23333,
        ..USUAL
    },
    EngineLaunch {
        key: "tgi",
        name: "TGI",
        commands: &["text-generation-launcher"],
        images: &["text-generation-inference"],
        port: 80,
        port_variable: Some("PORT"),
        thresholds: &[("tgi_batch_current_size", "20"), ("tgi_queue_size", "5")],
        ..USUAL
    },
    EngineLaunch {
        key: "tei",
        name: "TEI",
        commands: &["text-embeddings-router"],
        images: &["text-embeddings-inference"],
        port: 80,
        port_variable: Some("PORT"),
        thresholds: &[("te_queue_size", "5")],
        ..USUAL
    },
    EngineLaunch {
        key: "llamacpp",
        name: "llama.cpp",
        commands: &["llama-server"],
        images: &["llama.cpp"],
        port: 8080,
        port_variable: Some("LLAMA_ARG_PORT"),
        switch: Some(("metrics", "add --metrics to its command")),
        thresholds: &[("llamacpp:requests_processing", "3"), ("llamacpp:requests_deferred", "1")],
        ..USUAL
    },
    EngineLaunch {
        key: "xllm",
        name: "xLLM",
        images: &["xllm"],
        thresholds: &[("num_running_requests", "20"), ("num_waiting_requests", "5")],
        ..USUAL
    },
];

/// Parts of command lines that use an engine's image for something else.
pub const OTHER_COMMANDS: [&str; 9] = [
    "dynamo.frontend",
    "dynamo.planner",
    "sglang_router",
    "vllm_router",
    "vllm bench",
    "vllm launch",
    "--headless",
    "ray start",
    "sleep infinity",
];
/// Parts of the names of images, and of component labels, that stand beside an engine.
pub const OTHER_COMPONENTS: [&str; 7] =
    ["router", "sidecar", "operator", "tokenizer", "scheduler", "exporter", "lmstack"];

impl EngineLaunch {
    pub fn named(key: &str) -> Option<&'static Self> {
        ENGINES.iter().find(|engine| engine.key == key)
    }
}
