//! The simulator's engine model run in real time, behind the stand-in node's pods.
//!
//! Only the engines are shared with the simulator. The pods, their start-up, the pages, the scrapes
//! and the decisions are the cluster's and the controller's own.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use testbed::Cluster;

use crate::engine::{Engine, Event, Replica, Request};

const BOUNDS: [f64; 8] = [0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, f64::INFINITY];

struct Pod {
    replica: Replica,
    first_tokens: Vec<f64>,
}

impl Pod {
    fn run(&mut self, now: f64, request: Option<Request>) {
        let mut observe = |event| {
            if let Event::FirstToken { ttft, .. } = event {
                self.first_tokens.push(ttft);
            }
        };
        match request {
            Some(request) => self.replica.submit(now, request, &mut observe),
            None => self.replica.advance(now, &mut observe),
        }
    }

    /// In vLLM's names.
    fn page(&self) -> String {
        let Self { replica, first_tokens } = self;
        let mut page = String::new();
        for (kind, name, value) in [
            ("gauge", "num_requests_running", replica.running() as f64),
            ("gauge", "num_requests_waiting", replica.waiting() as f64),
            ("gauge", "kv_cache_usage_perc", replica.cache_usage()),
            ("counter", "prompt_tokens_total", replica.prompt_tokens()),
            ("counter", "generation_tokens_total", replica.generated_tokens().floor()),
        ] {
            page += &format!("# TYPE vllm:{name} {kind}\nvllm:{name} {value}\n");
        }
        let name = "vllm:time_to_first_token_seconds";
        page += &format!("# TYPE {name} histogram\n");
        for bound in BOUNDS {
            let within = first_tokens.iter().filter(|ttft| **ttft <= bound).count();
            page +=
                &format!("{name}_bucket{{le=\"{}\"}} {within}\n", bound.to_string().replace("inf", "+Inf"));
        }
        page + &format!(
            "{name}_count {}\n{name}_sum {}\n",
            first_tokens.len(),
            first_tokens.iter().sum::<f64>()
        )
    }
}

/// The engines of one workload in the default namespace.
pub struct Fleet<'a> {
    cluster: &'a Cluster,
    app: &'a str,
    began: Instant,
    pods: Arc<Mutex<BTreeMap<String, Pod>>>,
}

fn pod<'a>(pods: &'a mut BTreeMap<String, Pod>, name: &str) -> &'a mut Pod {
    pods.entry(name.to_owned())
        .or_insert_with(|| Pod { replica: Replica::new(Engine::default()), first_tokens: Vec::new() })
}

impl<'a> Fleet<'a> {
    pub fn new(cluster: &'a Cluster, app: &'a str) -> Self {
        let fleet = Self { cluster, app, began: Instant::now(), pods: Arc::default() };
        let (pods, began) = (fleet.pods.clone(), fleet.began);
        let render = move |name: &str, _| {
            let mut pods = pods.lock().unwrap();
            let pod = pod(&mut pods, name);
            pod.run(began.elapsed().as_secs_f64(), None);
            pod.page()
        };
        cluster.world.set_renderer("default", app, Arc::new(render));
        fleet
    }

    /// Sends each request, at its time from now, to the ready pod with the fewest in flight.
    pub fn serve(&self, requests: impl IntoIterator<Item = Request>) {
        let start = Instant::now();
        for request in requests {
            std::thread::sleep(Duration::from_secs_f64(request.at).saturating_sub(start.elapsed()));
            let ready = self.cluster.world.shares("default", self.app);
            let mut pods = self.pods.lock().unwrap();
            let now = self.began.elapsed().as_secs_f64();
            let in_flight = |(name, _): &&(String, f64)| {
                let pod = pod(&mut pods, name);
                pod.run(now, None);
                pod.replica.running() + pod.replica.waiting()
            };
            let (idlest, _) = ready.iter().min_by_key(in_flight).expect("a ready pod");
            pod(&mut pods, idlest).run(now, Some(Request { at: now, ..request }));
        }
    }

    /// The share of first tokens so far that came within `seconds`.
    pub fn share_within(&self, seconds: f64) -> f64 {
        let pods = self.pods.lock().unwrap();
        let all = || pods.values().flat_map(|pod| &pod.first_tokens);
        all().filter(|ttft| **ttft <= seconds).count() as f64 / all().count() as f64
    }
}
