//! The activator before a Service whose pods come and go.
//!
//! The API server is a stand-in, because a real one refuses loopback addresses in an EndpointSlice. The Service is
//! called `localhost`, so that its name resolves.

use std::io::ErrorKind;
use std::net::TcpListener;

use bytes::Bytes;
use futures::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use serde_json::{Value, json};
use testbed::activator::Activator;
use testbed::serve::{Reply, Server, reply};
use testbed::{Scratch, free_port};
use tokio::sync::watch;

use crate::peer::*;

const KEPT_OPEN: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

struct Cluster {
    activator: Activator,
    /// The Service's own address, which kube-proxy would pass on to a terminating pod.
    service: TcpListener,
    /// Each pod listens on this port, at an address of its own.
    pod_port: u16,
    /// Null while the API server refuses.
    slice: watch::Sender<Value>,
    _api: (Server, Scratch),
}

impl Cluster {
    fn start(ready: &[u8], terminating: &[u8]) -> Self {
        let (service, pod_port) = (TcpListener::bind("127.0.0.1:0").unwrap(), free_port().unwrap());
        let port = service.local_addr().unwrap().port();
        let (slice, slices) = watch::channel(endpoint_slice(pod_port, ready, terminating));
        let serve = move |_, request| std::future::ready(Some(api_reply(&request, port, slices.clone())));
        let (api, scratch) = (Server::start("127.0.0.1:0", None, serve).unwrap(), Scratch::new().unwrap());
        let kubeconfig = json!({"current-context": "a", "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": format!("http://{}", api.address)}}]});
        std::fs::write(scratch.path("kubeconfig"), kubeconfig.to_string()).unwrap();
        let flag = format!("--kubeconfig={}", scratch.path("kubeconfig").display());
        let activator = before(&format!("localhost:{port}"), &[&flag]);
        Self { activator, service, pod_port, slice, _api: (api, scratch) }
    }

    fn pod(&self, number: u8) -> TcpListener {
        TcpListener::bind((format!("127.0.0.{number}"), self.pod_port)).unwrap()
    }

    fn set(&self, ready: &[u8], terminating: &[u8]) {
        self.slice.send_replace(endpoint_slice(self.pod_port, ready, terminating));
        self.activator.until_it_says_of_pods(&format!("has {} ready pod", ready.len())).unwrap();
    }
}

fn endpoint_slice(port: u16, ready: &[u8], terminating: &[u8]) -> Value {
    let endpoint = |pod: &u8| {
        let conditions =
            json!({"ready": ready.contains(pod), "serving": true, "terminating": !ready.contains(pod)});
        json!({"addresses": [format!("127.0.0.{pod}")], "conditions": conditions})
    };
    json!({"metadata": {"name": "localhost-a", "resourceVersion": "1"}, "addressType": "IPv4",
        "ports": [{"name": "", "port": port}], "endpoints": Vec::from_iter(ready.iter().chain(terminating).map(endpoint))})
}

fn api_reply(request: &hyper::Request<Incoming>, port: u16, slices: watch::Receiver<Value>) -> Reply {
    let refusal = || json!({"kind": "Status", "status": "Failure", "code": 403, "message": "forbidden"});
    let list =
        |item: Value| reply(200, json!({"metadata": {"resourceVersion": "1"}, "items": [item]}).to_string());
    let event = move |mut slices: watch::Receiver<Value>| async move {
        slices.changed().await.ok()?;
        let event = match slices.borrow().clone() {
            Value::Null => json!({"type": "ERROR", "object": refusal()}),
            slice => json!({"type": "MODIFIED", "object": slice}),
        };
        Some((Ok(Frame::data(Bytes::from(format!("{event}\n")))), slices))
    };
    let (uri, slice) = (request.uri().to_string(), slices.borrow().clone());
    match (uri.contains("/endpointslices"), uri.contains("watch=true")) {
        _ if slice.is_null() => reply(403, refusal().to_string()),
        (false, false) => {
            list(json!({"metadata": {"name": "localhost"}, "spec": {"ports": [{"port": port}]}}))
        }
        (true, false) => list(slice),
        (false, true) => Reply::new(StreamBody::new(stream::pending()).boxed_unsync()),
        (true, true) => Reply::new(StreamBody::new(stream::unfold(slices, event)).boxed_unsync()),
    }
}

#[track_caller]
fn assert_no_connection(listener: &TcpListener) {
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

/// Gives the engine's end of the connection, which is left open.
#[track_caller]
fn serve_one(client: &mut Peer, pod: &TcpListener, body: &str, answer: &str) -> Peer {
    let mut engine = Peer::accept(pod);
    assert_eq!(engine.message().1, body);
    engine.write(answer);
    client.gets(200);
    engine
}

#[test]
fn a_request_during_the_last_pods_termination_waits_for_the_next_pod_while_an_earlier_stream_goes_on() {
    let cluster = Cluster::start(&[2], &[]);
    let (activator, old, new) = (&cluster.activator, cluster.pod(2), cluster.pod(3));
    let (mut listener, mut streaming) = (Peer::post(activator, "long"), Peer::accept(&old));
    streaming.message();
    streaming.write(STREAM);
    listener.until("first\r\n");
    let mut kept = serve_one(&mut Peer::post(activator, "short"), &old, "short", KEPT_OPEN);

    cluster.set(&[], &[2]);
    let mut late = Peer::post(activator, "late");
    counts(activator, [2, 1]);
    assert_eq!(activator.arrivals().unwrap(), Some(3.0));
    cluster.set(&[3], &[2]);
    serve_one(&mut late, &new, "late", OK);

    streaming.write("4\r\nlast\r\n0\r\n\r\n");
    listener.until("last\r\n0\r\n\r\n");
    assert_eq!(kept.rest(), "");
    assert_no_connection(&old);
    assert_no_connection(&cluster.service);
}

#[test]
fn an_activator_that_starts_while_the_last_pod_terminates_holds_its_first_request() {
    let cluster = Cluster::start(&[], &[2]);
    let _old = cluster.pod(2);
    let _held = Peer::post(&cluster.activator, "");
    counts(&cluster.activator, [1, 1]);
}

#[test]
fn ready_pods_take_turns_and_a_terminating_one_gets_nothing_more_on_its_kept_connection() {
    let cluster = Cluster::start(&[2, 3], &[]);
    let (activator, leaving, staying) = (&cluster.activator, cluster.pod(2), cluster.pod(3));
    let mut clients = [(); 2].map(|()| Peer::post(activator, "early"));
    let mut engines = [&leaving, &staying].map(Peer::accept);
    for (engine, answer) in engines.iter_mut().zip([KEPT_OPEN, OK]) {
        engine.message();
        engine.write(answer);
    }
    clients.iter_mut().for_each(|client| drop(client.gets(200)));

    cluster.set(&[3], &[2]);
    for _ in 0..4 {
        serve_one(&mut Peer::post(activator, "late"), &staying, "late", OK);
    }
    assert_eq!(engines[0].rest(), "");
    assert_no_connection(&leaving);
}

#[test]
fn a_ready_pod_that_takes_no_connection_is_passed_over() {
    let cluster = Cluster::start(&[2, 3, 4], &[]);
    let working = cluster.pod(3);
    for _ in 0..6 {
        serve_one(&mut Peer::post(&cluster.activator, "a"), &working, "a", OK);
    }
}

#[test]
fn while_the_pods_cannot_be_watched_requests_go_to_the_service_itself() {
    let cluster = Cluster::start(&[], &[]);
    let (activator, pod) = (&cluster.activator, cluster.pod(2));
    let mut held = Peer::post(activator, "held");
    counts(activator, [1, 1]);
    cluster.slice.send_replace(Value::Null);
    activator.until_it_says_of_pods("grant that right").unwrap();
    serve_one(&mut held, &cluster.service, "held", OK);

    cluster.set(&[2], &[]);
    serve_one(&mut Peer::post(activator, "later"), &pod, "later", OK);
}
