//! The activator as a process, between plain sockets, so that every byte on either side is seen.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use rustix::process::Signal;
use testbed::activator::Activator;
use testbed::{free_port, wait_for};

const PATIENCE: Duration = Duration::from_secs(60);
const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\nconnection: close\r\n\r\nok";
const STREAM: &str =
    "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\nkeep-alive: timeout=5\r\n\r\n5\r\nfirst\r\n";

/// An activator, and the address of its upstream, where nothing listens yet.
fn cold(arguments: &[&str]) -> (Activator, String) {
    let upstream = format!("127.0.0.1:{}", free_port().unwrap());
    (before(&upstream, arguments), upstream)
}

fn before(upstream: &str, arguments: &[&str]) -> Activator {
    Activator::start(env!("CARGO_BIN_EXE_inferscale").as_ref(), upstream, arguments).unwrap()
}

struct Peer(BufReader<TcpStream>);

impl Peer {
    fn new(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    fn send(activator: &Activator, text: &str) -> Self {
        let mut client = Self::new(TcpStream::connect(&activator.address).unwrap());
        client.write(text);
        client
    }

    fn post(activator: &Activator, body: &str) -> Self {
        Self::send(
            activator,
            &format!(
                "POST /v1/completions HTTP/1.1\r\nhost: a\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            ),
        )
    }

    fn accept(upstream: &TcpListener) -> Self {
        Self::new(upstream.accept().unwrap().0)
    }

    fn write(&mut self, text: &str) {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
    }

    fn until(&mut self, end: &str) -> String {
        let mut text = String::new();
        while !text.ends_with(end) {
            assert_ne!(self.0.read_line(&mut text).unwrap(), 0, "it ended after {text:?}");
        }
        text
    }

    /// A head, and a body of the length that it states.
    fn message(&mut self) -> (String, String) {
        let head = self.until("\r\n\r\n");
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = String::new();
        self.0.by_ref().take(length.unwrap_or(0)).read_to_string(&mut body).unwrap();
        (head, body)
    }

    #[track_caller]
    fn gets(&mut self, status: u16) -> String {
        let (head, body) = self.message();
        assert!(
            head.starts_with(&format!("HTTP/1.1 {status}"))
                && head.contains("retry-after") == (status == 503),
            "{head}{body}"
        );
        body
    }

    fn rest(&mut self) -> String {
        let mut rest = String::new();
        self.0.read_to_string(&mut rest).unwrap();
        rest
    }
}

#[track_caller]
fn counts(activator: &Activator, expected: [u32; 2]) {
    wait_for(&format!("{expected:?}"), PATIENCE, || Ok(activator.counts()? == expected.map(f64::from)))
        .unwrap();
}

#[test]
fn a_held_request_is_passed_on_without_its_hop_by_hop_headers_and_streamed_back_as_it_comes() {
    let (activator, address) = cold(&[]);
    let request = "POST http://elsewhere.invalid/v1/chat?a=1 HTTP/1.1\r\nhost: models\r\nauthorization: Bearer k\r\n\
        connection: X-Hop\r\nx-hop: 1\r\nte: trailers\r\nproxy-authorization: p\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n";
    let mut client = Peer::send(&activator, request);
    counts(&activator, [1, 1]);
    let mut engine = Peer::accept(&TcpListener::bind(&address).unwrap());
    let (head, body) = engine.message();
    let mut lines: Vec<_> = head.trim_end().lines().collect();
    lines.sort_unstable();
    let host = format!("host: {address}");
    let expected = [
        "POST /v1/chat?a=1 HTTP/1.1",
        "authorization: Bearer k",
        "content-length: 2",
        &host,
        "x-forwarded-for: 127.0.0.1",
        "x-forwarded-host: models",
    ];
    assert_eq!((&lines[..], &*body), (&expected[..], "hi"));

    engine.write(STREAM);
    assert!(!client.until("first\r\n").contains("keep-alive"));
    counts(&activator, [1, 0]);
    engine.write("4\r\nlast\r\n0\r\n\r\n");
    client.until("last\r\n0\r\n\r\n");
    counts(&activator, [0, 0]);
}

#[test]
fn a_client_that_hangs_up_cancels_its_request_at_any_stage() {
    let (activator, address) = cold(&[]);
    // The longer is not read to its end while it is held.
    for body in ["never sent".to_owned(), "x".repeat(60_000)] {
        let held = Peer::post(&activator, &body);
        counts(&activator, [1, 1]);
        drop(held);
        counts(&activator, [0, 0]);
    }
    let upstream = TcpListener::bind(address).unwrap();
    for has_begun in [false, true] {
        let (mut client, mut engine) = (Peer::post(&activator, "sent"), Peer::accept(&upstream));
        assert_eq!(engine.message().1, "sent");
        if has_begun {
            engine.write(STREAM);
            client.until("first\r\n");
        }
        drop(client);
        assert_eq!(engine.rest(), "");
        counts(&activator, [0, 0]);
    }
}

#[test]
fn a_request_that_may_have_arrived_is_not_sent_again_and_a_cut_stream_does_not_look_whole() {
    let (activator, address) = cold(&[]);
    let upstream = TcpListener::bind(address).unwrap();
    let mut client = Peer::post(&activator, "once");
    Peer::accept(&upstream).message();
    assert!(client.gets(502).contains("was not sent again"));

    let (mut client, mut engine) = (Peer::post(&activator, "next"), Peer::accept(&upstream));
    assert_eq!(engine.message().1, "next");
    engine.write(STREAM);
    client.until("first\r\n");
    drop(engine);
    assert_eq!(client.rest(), "");
}

#[test]
fn a_thousand_held_requests_get_one_answer_each_and_the_next_a_503() {
    // It raises this process's limit on open files.
    testbed::runtime();
    let (activator, address) = cold(&["--max-held=1000", "--release-rate=1000"]);
    let mut clients: Vec<_> = (0..1000).map(|index| Peer::post(&activator, &index.to_string())).collect();
    counts(&activator, [1000, 1000]);
    assert!(Peer::post(&activator, "").gets(503).contains("too many"));

    let upstream = TcpListener::bind(address).unwrap();
    for _ in 0..1000 {
        let mut engine = Peer::accept(&upstream);
        let body = engine.message().1;
        engine.write(&format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len()));
    }
    clients
        .iter_mut()
        .enumerate()
        .for_each(|(index, client)| assert_eq!(client.gets(200), index.to_string()));
    counts(&activator, [0, 0]);
}

#[test]
fn a_hold_times_out_and_health_checks_wake_nothing() {
    let (activator, address) =
        cold(&["--hold-timeout=200ms", "--no-wake=/health=up", "--no-wake=/v1/models"]);
    let get = |path: &str| Peer::send(&activator, &format!("GET {path} HTTP/1.1\r\nhost: a\r\n\r\n"));
    assert!(Peer::post(&activator, "").gets(503).contains("did not start in time"));
    assert_eq!(get("/health").gets(200), "up");
    assert!(get("/v1/models?all").gets(503).contains("does not start it"));

    let upstream = TcpListener::bind(address).unwrap();
    let (mut client, mut engine) = (get("/health"), Peer::accept(&upstream));
    engine.message();
    assert_eq!(activator.counts().unwrap(), [0.0; 2]);
    engine.write(OK);
    assert_eq!(client.gets(200), "ok");
}

#[test]
fn arrivals_count_the_requests_that_were_held_refused_as_full_or_passed_on() {
    let (activator, address) = cold(&["--max-held=1", "--no-wake=/health=up"]);
    Peer::send(&activator, "GET /health HTTP/1.1\r\nhost: a\r\n\r\n").gets(200);
    assert_eq!(activator.arrivals().unwrap(), Some(0.0));

    let mut held = Peer::post(&activator, "held");
    counts(&activator, [1, 1]);
    Peer::post(&activator, "refused").gets(503);
    assert_eq!(activator.arrivals().unwrap(), Some(2.0));

    let upstream = TcpListener::bind(address).unwrap();
    let answer = |client: &mut Peer| {
        let mut engine = Peer::accept(&upstream);
        engine.message();
        engine.write(OK);
        client.gets(200);
    };
    answer(&mut held);
    answer(&mut Peer::post(&activator, "passed on"));
    counts(&activator, [0, 0]);
    assert_eq!(activator.arrivals().unwrap(), Some(3.0));
}

#[test]
fn stalled_and_oversized_requests_take_no_place_and_a_large_one_arrives_whole() {
    let (activator, address) = cold(&["--max-held=1", "--max-body=60k"]);
    let opening = |rest: &str| Peer::send(&activator, &format!("POST / HTTP/1.1\r\nhost: a\r\n{rest}"));
    let _stalled = [opening(""), opening("content-length: 9\r\n\r\nhalf")];
    opening("content-length: 60001\r\n\r\n").gets(413);
    Peer::send(&activator, "CONNECT a:1 HTTP/1.1\r\nhost: a\r\n\r\n").gets(400);

    let body = "x".repeat(60_000);
    let mut client = Peer::post(&activator, &body);
    counts(&activator, [1, 1]);
    let upstream = TcpListener::bind(address).unwrap();
    let mut engine = Peer::accept(&upstream);
    assert!(engine.message().1 == body);
    engine.write(OK);
    client.gets(200);

    let mut endless = opening(&format!("transfer-encoding: chunked\r\n\r\n{:x}\r\n{body}x", body.len() + 1));
    assert!(!Peer::accept(&upstream).rest().ends_with("0\r\n\r\n"));
    endless.gets(413);
}

#[test]
fn of_two_activators_one_can_be_restarted_and_no_request_is_lost() {
    let (mut leaving, address) = cold(&["--shutdown-delay=0"]);
    let staying = before(&address, &[]);
    let mut clients = vec![Peer::post(&leaving, ""), Peer::post(&staying, "")];
    counts(&leaving, [1, 1]);
    leaving.process.signal(Signal::TERM).unwrap();
    wait_for("the port to close", PATIENCE, || Ok(TcpStream::connect(&leaving.address).is_err())).unwrap();
    assert!(testbed::http_get(&format!("http://{}/readyz", leaving.metrics)).is_err());
    counts(&leaving, [1, 1]);
    let successor = before(&address, &[]);
    clients.push(Peer::post(&successor, ""));

    let upstream = TcpListener::bind(address).unwrap();
    for mut engine in (0..3).map(|_| Peer::accept(&upstream)) {
        engine.message();
        engine.write(OK);
    }
    clients.iter_mut().for_each(|client| assert_eq!(client.gets(200), "ok"));
    wait_for("it to exit", PATIENCE, || {
        Ok(leaving.process.exit_status().is_some_and(|status| status.success()))
    })
    .unwrap();
}
