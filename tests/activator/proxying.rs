//! What is held, what is passed on, and that it is passed on once.

use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;
use testbed::serve::{Server, reply};
use testbed::wait_for;

use crate::peer::*;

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
    let get = |path: &str| Peer::get(&activator, path);
    assert!(Peer::post(&activator, "").gets(503).contains("did not start in time"));
    assert_eq!(get("/health").gets(200), "up");
    assert!(get("/v1/models?all").gets(503).contains("does not start it"));

    let _engine = Server::start(&address, None, async |_, _| Some(reply(200, "ok"))).unwrap();
    wait_for("the engine's own answer", PATIENCE, || Ok(get("/health").gets(200) == "ok")).unwrap();
    assert_eq!(get("/v1/models").gets(200), "ok");
    assert_eq!(activator.arrivals().unwrap(), Some(1.0));
}

#[test]
fn a_browser_wakes_the_model_only_with_the_request_that_its_preflight_announces() {
    let (activator, _) = cold(&["--wake=/ui/"]);
    for path in ["/", "/favicon.ico", "/robots.txt"] {
        assert!(Peer::get(&activator, path).gets(503).contains("does not start it"));
    }
    let preflight = "OPTIONS /v1/completions HTTP/1.1\r\nhost: a\r\norigin: https://app.example\r\n\
        access-control-request-method: POST\r\naccess-control-request-headers: authorization\r\n\r\n";
    let (head, _) = Peer::send(&activator, preflight).message();
    for part in
        ["200 OK", "allow-origin: https://app.example", "allow-methods: POST", "allow-headers: authorization"]
    {
        assert!(head.contains(part), "{head}");
    }
    assert_eq!(activator.arrivals().unwrap(), Some(0.0));

    let _held = [Peer::post(&activator, ""), Peer::get(&activator, "/ui/favicon.ico")];
    counts(&activator, [2, 2]);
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
