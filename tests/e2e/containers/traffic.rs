//! Real requests, from a client's pod to engines that serve them.

use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use testbed::Load;
use testbed::manifests::merged;
use testbed::traffic::client::Completion;
use testbed::traffic::{Event, Record};

use super::cluster::name_of;
use super::workloads::{service, with_container};
use crate::scene::Scene;

pub const RUNNING: &str = "vllm:num_requests_running";
/// The length of the hook in `docs/draining.md`.
pub const PRE_STOP: Duration = Duration::from_secs(10);

/// A pod template's patch for an engine with the hook and the grace period of `docs/draining.md`.
pub fn draining_engine(arguments: &[&str]) -> Value {
    let container = json!({"command": ["/testbed", "serve", "--record=client:8000"], "args": arguments,
        "lifecycle": {"preStop": {"sleep": {"seconds": PRE_STOP.as_secs()}}}});
    merged(with_container(container), json!({"spec": {"terminationGracePeriodSeconds": 120}}))
}

/// The client's pod, and a copy of its record.
pub struct Traffic<'a> {
    scene: &'a Scene,
    proxy: String,
    record: Vec<Record>,
    /// How many entries of the client's record have been read.
    read: usize,
}

impl<'a> Traffic<'a> {
    /// `template` is laid over the client's pod template.
    pub fn start(scene: &'a Scene, template: Value) -> Self {
        let client = with_container(json!({"command": ["/testbed", "client"]}));
        scene.create(&service("client"));
        scene.fleet_with("client", 1, &Load::default(), merged(client, template));
        let pod = scene.pods("client").remove(0);
        let proxy = format!("/api/v1/namespaces/{}/pods/{}:8000/proxy", scene.namespace, name_of(&pod));
        Self { scene, proxy, record: Vec::new(), read: 0 }
    }

    fn post(&self, path: &str, body: Value) -> Value {
        self.scene.client.request(Method::POST, &format!("{}/{path}", self.proxy), &body).unwrap()
    }

    /// Gives the request's number, and does not wait for the reply.
    pub fn send(&self, completion: &Completion) -> u64 {
        self.post("send", json!(completion)).as_u64().unwrap()
    }

    /// Each user sends its next request when its last one has ended.
    pub fn add_users(&self, users: usize, completion: &Completion) {
        (0..users).for_each(|_| drop(self.post("repeat", json!(completion))));
    }

    /// Stops the users, and waits for every request to end.
    pub fn finish(&mut self) {
        self.post("stop", json!({}));
        self.until("every request to end", |traffic| {
            traffic.sent().len() == traffic.completed() + traffic.failures().len()
        });
    }

    pub fn refresh(&mut self) {
        let more = self.scene.client.get(&format!("{}/record/{}", self.proxy, self.read)).unwrap();
        let more: Vec<Record> = serde_json::from_value(more).unwrap();
        self.read += more.len();
        self.record.extend(more);
    }

    /// Waits until a request gets through, since kube-proxy learns of a new Service a moment after the test does. Those
    /// first requests are left out of the record.
    pub fn await_service(&mut self, address: &str) {
        let patience = Duration::from_secs(60);
        let short = Completion { address: address.to_owned(), tokens: 1..2, stream: false, patience };
        let scene = self.scene;
        scene.until(&format!("{address} to answer"), || {
            self.record.clear();
            self.send(&short);
            self.until("its answer", |traffic| traffic.completed() + traffic.failures().len() == 1);
            self.completed() == 1
        });
        self.record.clear();
    }

    #[track_caller]
    pub fn until(&mut self, what: &str, mut done: impl FnMut(&Self) -> bool) {
        let scene = self.scene;
        scene.until(what, || {
            self.refresh();
            done(self)
        });
    }

    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.record.iter().map(|entry| &entry.event)
    }

    fn time_of(&self, matches: impl Fn(&Event) -> bool) -> Option<f64> {
        self.record.iter().find(|entry| matches(&entry.event)).map(|entry| entry.seconds)
    }

    pub fn sent_at(&self, request: u64) -> Option<f64> {
        self.time_of(|event| *event == Event::Sent { request })
    }

    pub fn signalled_at(&self, name: &str) -> Option<f64> {
        self.time_of(|event| matches!(event, Event::Signalled { pod, .. } if pod == name))
    }

    pub fn exited_at(&self, name: &str) -> Option<f64> {
        self.time_of(|event| matches!(event, Event::Exited { pod } if pod == name))
    }

    pub fn sent(&self) -> Vec<u64> {
        let number = |event: &Event| if let Event::Sent { request } = event { Some(*request) } else { None };
        self.events().filter_map(number).collect()
    }

    pub fn completed(&self) -> usize {
        self.events().filter(|event| matches!(event, Event::Completed { .. })).count()
    }

    pub fn failures(&self) -> Vec<&Event> {
        self.events().filter(|event| matches!(event, Event::Failed { .. })).collect()
    }

    /// The pods that began a reply to this request.
    pub fn served_by(&self, number: u64) -> Vec<&str> {
        let pods = self.events().filter_map(|event| match event {
            Event::Started { request, pod } if *request == number => Some(pod.as_str()),
            _ => None,
        });
        pods.collect()
    }

    /// How many requests each engine that got SIGTERM was running at that moment.
    pub fn running_at_sigterm(&self) -> Vec<usize> {
        let running =
            |event: &Event| if let Event::Signalled { running, .. } = event { Some(*running) } else { None };
        self.events().filter_map(running).collect()
    }
}
