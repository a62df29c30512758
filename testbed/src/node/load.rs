//! What a workload's stand-in pods report, and how they misbehave.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Load {
    /// Shared evenly among the ready pods.
    pub total: f64,
    /// Each reading is off by up to this share of itself, at random.
    pub jitter: f64,
    /// `{share}` stands for the pod's part of the total, and `{counter}` for that part summed over time.
    pub page: String,
    /// The `endpoint-load-metrics` header of a completion, with `{share}` as above.
    pub orca: String,
    /// How long a completion takes.
    pub completion_seconds: f64,
    /// How long a pod that is created from now on takes to become ready.
    pub startup_seconds: f64,
    /// Pods beyond this many find no node.
    pub capacity: Option<usize>,
    /// The bearer token that every request must carry.
    pub token: Option<String>,
    /// The one port and path at which the page is served. Otherwise it is at every declared port, under any path.
    pub endpoint: Option<(u16, String)>,
    /// What the first pods to become ready do instead, in that order.
    pub faults: Vec<Fault>,
    /// What the remaining pods do instead.
    pub fault: Option<Fault>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Fault {
    /// Serves this in place of the workload's page.
    Page(String),
    Status(u16),
    Hang,
    HangUp,
    Endless,
    Drip,
    GzipBomb,
    /// A million series of this name.
    Flood(String),
    Redirect(String),
    /// Not a fault: redirects to a path with a trailing slash, and compresses the page there.
    SlashAndGzip,
}

impl Load {
    /// One gauge that carries `total`.
    pub fn gauge(name: &str, total: f64) -> Self {
        Self {
            total,
            page: format!("# TYPE {name} gauge\n{name}{{model_name=\"m\"}} {{share}}\n"),
            ..Self::default()
        }
    }

    /// Engines that serve `total` requests a second, of 1,000 tokens in and 100 out, all in time.
    pub fn serving(total: f64) -> Self {
        let mut page = String::new();
        for (kind, name, value) in [
            ("gauge", "num_requests_running", "{share}"),
            ("gauge", "num_requests_waiting", "0"),
            ("gauge", "kv_cache_usage_perc", "{share}e-1"),
            ("counter", "prompt_tokens_total", "{counter}e3"),
            ("counter", "generation_tokens_total", "{counter}e2"),
        ] {
            page += &format!("# TYPE vllm:{name} {kind}\nvllm:{name} {value}\n");
        }
        let name = "vllm:time_to_first_token_seconds";
        page += &format!("# TYPE {name} histogram\n");
        for series in ["_bucket{le=\"1\"}", "_bucket{le=\"2.5\"}", "_bucket{le=\"+Inf\"}", "_count", "_sum"] {
            page += &format!("{name}{series} {{counter}}\n");
        }
        Self { total, page, ..Self::default() }
    }

    /// A page in vLLM's names, with `total` requests waiting.
    pub fn vllm(total: f64) -> Self {
        let mut load = Self::gauge("vllm:num_requests_waiting", total);
        load.page += "# TYPE vllm:num_requests_running gauge\nvllm:num_requests_running{model_name=\"m\"} {share}\n\
            # TYPE vllm:kv_cache_usage_perc gauge\nvllm:kv_cache_usage_perc{model_name=\"m\"} 0.25\n\
            # TYPE vllm:generation_tokens_total counter\nvllm:generation_tokens_total{model_name=\"m\"} {counter}\n";
        load
    }
}
