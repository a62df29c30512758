//! Too few files, bodies that are refused, and connections that hang.

use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;

use testbed::activator::Activator;
use testbed::serve::{Server, reply};
use testbed::{free_port, runtime, wait_for};

use crate::peer::*;

#[test]
fn with_few_files_it_holds_what_fits_refuses_the_rest_and_then_serves_what_it_held() {
    // It raises this process's limit on open files.
    runtime();
    for (limit, clients, least_held) in [(1024, 400, 400), (1024, 1500, 440), (64, 100, 8)] {
        let (address, mut limited) = (format!("127.0.0.1:{}", free_port().unwrap()), Command::new("sh"));
        limited.args(["-c", &format!("ulimit -n {limit} && exec \"$@\""), "sh", BINARY]);
        let flags = ["--release-rate=1000", "--no-wake=/health=ok"];
        let activator = Activator::start_with(limited, &address, &flags).unwrap();
        assert!(activator.process.log().contains("ulimit -n"));
        let mut waiting: Vec<_> = (0..clients).map(|_| Peer::post(&activator, "prompt")).collect();
        wait_for("all to arrive", PATIENCE, || Ok(activator.arrivals()? == Some(clients.into()))).unwrap();
        assert_eq!(Peer::get(&activator, "/health").gets(200), "ok");

        let _engine = Server::start(&address, None, async |_, _| Some(reply(200, "ok"))).unwrap();
        let heads: Vec<_> = waiting.iter_mut().map(|client| client.message().0).collect();
        let [served, refused] = ["HTTP/1.1 200", "HTTP/1.1 503"]
            .map(|status| heads.iter().filter(|head| head.starts_with(status)).count());
        assert!(
            served >= least_held && served + refused == heads.len(),
            "{served} and {refused} of {clients}"
        );
        assert!(!activator.process.log().contains("Too many open files"));
    }
}

#[test]
fn a_client_that_sends_all_of_a_large_request_before_it_reads_sees_the_refusal() {
    let body = "x".repeat(8 << 20);
    let (activator, _) = cold(&["--max-body=1Mi"]);
    Peer::post(&activator, &body).gets(413);

    let (activator, _) = cold(&["--hold-timeout=100ms"]);
    assert!(Peer::post(&activator, &body).gets(503).contains("did not start in time"));

    let (activator, _) = cold(&["--max-held=1"]);
    let _held = Peer::post(&activator, "");
    counts(&activator, [1, 1]);
    let long_header = format!("x-long: {}\r\n", "x".repeat(40_000));
    for (path, header, status) in
        [("/generate", "", 503), ("/ping", "", 503), ("/generate", &*long_header, 431)]
    {
        let request = format!(
            "POST {path} HTTP/1.1\r\nhost: a\r\n{header}content-length: {}\r\n\r\n{body}",
            body.len()
        );
        let (head, _) = Peer::send(&activator, &request).message();
        assert!(
            head.starts_with(&format!("HTTP/1.1 {status}")) && head.contains("connection: close"),
            "{head}"
        );
    }
}

#[test]
fn an_engines_own_refusal_of_a_large_request_reaches_the_client() {
    let (activator, address) = cold(&[]);
    let (upstream, body) = (TcpListener::bind(address).unwrap(), "x".repeat(8 << 20));
    for _ in 0..5 {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut engine = Peer::accept(&upstream);
                engine.until("\r\n\r\n");
                engine.write("HTTP/1.1 401 Unauthorized\r\ncontent-length: 2\r\nconnection: close\r\n\r\nno");
            });
            assert_eq!(Peer::post(&activator, &body).gets(401), "no");
        });
    }
}

/// A listener whose backlog is full, so that the kernel drops further connections.
fn hanging() -> (TcpListener, Vec<TcpStream>) {
    let _context = runtime().enter();
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = socket.listen(0).unwrap().into_std().unwrap();
    let connect =
        || TcpStream::connect_timeout(&listener.local_addr().unwrap(), Duration::from_millis(200)).ok();
    let backlog = std::iter::from_fn(connect).take(16).collect();
    (listener, backlog)
}

#[test]
fn while_connections_hang_a_health_check_is_answered_before_the_attempt_has_failed() {
    let (upstream, _backlog) = hanging();
    let activator = before(&upstream.local_addr().unwrap().to_string(), &["--no-wake=/health=ok"]);
    let has_failed = || activator.process.log().contains("cannot connect");
    assert_eq!(Peer::get(&activator, "/health").gets(200), "ok");
    assert!(!has_failed());

    wait_for("the attempt to fail", PATIENCE, || Ok(has_failed())).unwrap();
    let _held = Peer::post(&activator, "");
    counts(&activator, [1, 1]);
    assert_eq!(Peer::get(&activator, "/health").gets(200), "ok");
    Peer::get(&activator, "/favicon.ico").gets(503);
}
