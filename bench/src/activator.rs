//! The activator beside nginx, each on one thread before the same server; and what holding costs it.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::client::conn::http1::handshake;
use hyper_util::rt::TokioIo;
use testbed::activator::Activator;
use testbed::serve::{Server, reply};
use testbed::{Process, Scratch, free_port, runtime, wait_for};

use crate::figures::{Figures, Target, quantile};

/// The three routes take turns this many times, so that the machine's changes of speed fall on all alike.
const TURNS: usize = 10;
const TOKENS: usize = 100;
const HELD: usize = 1000;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn run(figures: &mut Figures) -> Result<()> {
    let binary = std::env::current_exe()?.with_file_name("inferscale");
    let engine = Server::start("127.0.0.1:0", None, async |_, request: hyper::Request<Incoming>| {
        let streams = request.uri().path() == "/stream";
        request.into_body().collect().await.ok()?;
        // Each token says when it was sent.
        let token = async |_| {
            tokio::time::sleep(Duration::from_millis(2)).await;
            Ok(Frame::data(Bytes::from(format!("{:199}\n", ORIGIN.elapsed().as_secs_f64()))))
        };
        Some(match streams {
            true => hyper::Response::new(StreamBody::new(stream::iter(0..TOKENS).then(token)).boxed_unsync()),
            false => reply(200, " ".repeat(500)),
        })
    })?;
    let (activator, scratch) =
        (Activator::start(&binary, &engine.address.to_string(), &[])?, Scratch::new()?);
    let (nginx, nginx_address) = nginx(engine.address, &scratch)?;
    let routes = [
        (engine.address, None),
        (nginx_address, Some(&nginx)),
        (activator.address.parse()?, Some(&activator.process)),
    ];

    for (load, path, clients, each) in [("short replies", "/", 1, 4000), ("token streams", "/stream", 8, 5)] {
        let mut results = [(); 3].map(|()| (Vec::new(), 0.0));
        for ((address, process), place) in (0..TURNS).flat_map(|_| routes.iter().zip(0..)) {
            let cpu = || process.map_or(Ok(0.0), Process::cpu_seconds);
            let before = cpu()?;
            let asking = futures::future::try_join_all((0..clients).map(|_| ask(*address, path, each)));
            results[place].0.extend(runtime().block_on(asking)?.concat());
            results[place].1 += cpu()? - before;
        }
        let mut compare = |what: &str, [nginx, ours]: [f64; 2]| {
            figures.note(format!("{load}: {what}, nginx"), 1e6 * nginx, "µs");
            figures.note(format!("{load}: {what}, activator"), 1e6 * ours, "µs");
            figures.check(format!("{load}: {what} against nginx's"), ours / nginx, "x", Target::AtMost(1.5));
        };
        for (what, share) in [("added median", 0.5), ("added p99", 0.99)] {
            let [direct, nginx, ours] = results.each_ref().map(|(times, _)| quantile(times, share));
            compare(what, [nginx - direct, ours - direct]);
        }
        compare("CPU a request", [1, 2].map(|place| results[place].1 / (TURNS * clients * each) as f64));
    }

    for kibibytes in [4, 48] {
        let activator = Activator::start(&binary, &format!("127.0.0.1:{}", free_port()?), &[])?;
        let request = format!(
            "POST / HTTP/1.1\r\nhost: a\r\ncontent-length: {}\r\n\r\n{}",
            kibibytes << 10,
            "x".repeat(kibibytes << 10)
        );
        let send = |_| {
            let mut client = std::net::TcpStream::connect(&activator.address)?;
            client.write_all(request.as_bytes()).map(|()| client)
        };
        let _clients = (0..HELD).map(send).collect::<Result<Vec<_>, _>>()?;
        wait_for("all to be held", Duration::from_secs(60), || Ok(activator.counts()?[1] == HELD as f64))?;
        let name = format!("1,000 held requests of {kibibytes} KiB: peak memory");
        figures.check(name, activator.process.memory_mib("VmHWM")?, "MiB", Target::AtMost(100.0));
    }
    Ok(())
}

/// As it is set up for streams: no buffering and no log, with kept connections.
/// With no master process it changes no user, but under root it looks one up, and not every system has its default.
fn nginx(upstream: SocketAddr, scratch: &Scratch) -> Result<(Process, SocketAddr)> {
    let address = SocketAddr::from(([127, 0, 0, 1], free_port()?));
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"))
        .concat();
    let config = format!(
        "user root root; daemon off; master_process off; pid nginx.pid; events {{}}
        http {{ access_log off; keepalive_requests 1000000; {folders}
          upstream engine {{ server {upstream}; keepalive 64; keepalive_requests 1000000; }}
          server {{ listen {address}; location / {{ proxy_pass http://engine; proxy_http_version 1.1; proxy_buffering off;
            proxy_set_header Connection ''; proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; }} }} }}"
    );
    std::fs::write(scratch.path("nginx.conf"), config)?;
    let mut command = testbed::tool("nginx")?;
    command.args(["-e", "stderr", "-p"]).arg(scratch.path("")).arg("-c").arg(scratch.path("nginx.conf"));
    let mut process = Process::start(&mut command, &scratch.path("nginx.log"))?;
    process.wait_until("nginx", || std::net::TcpStream::connect(address).is_ok())?;
    Ok((process, address))
}

/// Requests in a row on one connection. Gives the seconds that each reply took, or each token of a stream.
async fn ask(address: SocketAddr, path: &str, requests: usize) -> Result<Vec<f64>> {
    let stream = tokio::net::TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let (mut sender, connection) = handshake(TokioIo::new(stream)).await?;
    let asking = async move {
        let (mut times, body) = (Vec::new(), Bytes::from("x".repeat(2000)));
        for _ in 0..requests {
            sender.ready().await?;
            let request = hyper::Request::post(path)
                .header("host", "models")
                .header("content-type", "application/json");
            let began = Instant::now();
            let mut reply = sender.send_request(request.body(Full::new(body.clone()))?).await?;
            ensure!(reply.status() == 200, "{address} answered {}", reply.status());
            while let Some(frame) = reply.frame().await {
                let (data, now) = (frame?.into_data().unwrap_or_default(), ORIGIN.elapsed().as_secs_f64());
                times.extend(
                    String::from_utf8_lossy(&data)
                        .split_whitespace()
                        .flat_map(str::parse::<f64>)
                        .map(|sent| now - sent),
                );
            }
            times.extend((path == "/").then(|| began.elapsed().as_secs_f64()));
        }
        Ok(times)
    };
    tokio::join!(asking, connection).0
}
