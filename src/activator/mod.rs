//! A proxy that holds requests while its upstream has no pod, so that a workload can rest at zero.
//!
//! ```text
//! client -> listener -> proxy: limits, headers -> upstream: a connection, or a place in line -> engine
//!                                                    ^ endpoints: the Service's ready pods
//! ```
//!
//! It runs on one thread, where handing a token from one task to another wakes no other core.

mod backend;
mod client;
mod endpoints;
mod gauges;
mod headers;
mod origin;
mod proxy;
mod routing;
mod sockets;
mod upload;
mod upstream;
mod wake;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::net::tcp::OwnedWriteHalf;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use self::backend::BUFFER_BYTES;
use self::client::Client;
pub use self::origin::Origin;
pub use self::proxy::Options;
use self::proxy::Proxy;
use self::routing::follow_pods;
use self::sockets::Sockets;
pub use self::wake::{NoWake, WakeRules};
use crate::cluster::Connection;
use crate::net;

/// For the next request's headers. Clients must give up an idle connection before this does.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);

/// How long an idle connection stays open after the listener has closed.
const LAST_CALL: Duration = Duration::from_millis(500);

/// Runs until SIGTERM or SIGINT, and then until its last request is answered.
pub async fn run(options: Options, cluster: Connection) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let bind = |address: SocketAddr, flag: &str| {
        net::bind(address).with_context(|| format!("cannot listen on {address}; change {flag}"))
    };
    let (listener, metrics) =
        (bind(options.listen, "--listen")?, bind(options.metrics_listen, "--metrics-listen")?);
    let sockets = Sockets::within(net::raise_open_file_limit());
    tracing::info!(listen = %options.listen, upstream = %options.upstream, "started");
    if sockets.capacity() < options.max_held.into() {
        tracing::warn!(
            "the limit on open files leaves room for {} requests, and further ones get a 503; raise `ulimit -n` to hold as many as --max-held",
            sockets.capacity()
        );
    }
    let proxy = Arc::new(Proxy::new(options, sockets));
    follow_pods(&proxy, &cluster).await?;
    tokio::spawn(gauges::serve(metrics, proxy.gauges.clone()));

    let mut stopped = pin!(async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        proxy.gauges.is_draining.store(true, Relaxed);
        tracing::info!("draining");
        // A Service goes on sending connections until every node has heard that the pod is going.
        sleep(proxy.options.shutdown_delay).await;
    });
    let (closing, mut http) = (watch::Sender::new(()), http1::Builder::new());
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(BUFFER_BYTES);
    loop {
        let (client, writer) = tokio::select! {
            () = &mut stopped => break,
            accepted = accept(&listener, &proxy.sockets) => accepted,
        };
        let (sockets, socket, leaver) = (proxy.sockets.clone(), proxy.sockets.count_one(), client.clone());
        let (proxy, stream) = (proxy.clone(), tokio::io::join(client.clone(), writer));
        let service = hyper::service::service_fn(move |request| {
            let (proxy, client) = (proxy.clone(), client.clone());
            async move { proxy.answer(request, &client).await.ok_or("the client hung up") }
        });
        let (connection, mut closing) =
            (http.serve_connection(TokioIo::new(stream), service), closing.subscribe());
        tokio::spawn(async move {
            let served = async {
                let mut connection = pin!(connection);
                tokio::select! { biased; outcome = &mut connection => return outcome, _ = closing.changed() => {} }
                // `hyper-util`'s graceful shutdown has no pause, and closes a connection whose first request is on its way.
                if let Ok(outcome) = timeout(LAST_CALL, &mut connection).await {
                    return outcome;
                }
                connection.as_mut().graceful_shutdown();
                connection.await
            };
            // `hyper` itself refuses a head that is malformed or too large.
            if served.await.is_err_and(|error| error.is_parse()) || leaver.may_be_sending() {
                leaver.linger(&sockets).await;
            }
            drop(socket);
        });
    }
    drop(listener);
    closing.send_replace(());
    tokio::select! { () = closing.closed() => {}, _ = tokio::signal::ctrl_c() => {} }
    tracing::info!("stopped");
    Ok(())
}

/// While no socket is left, clients wait in the listener's backlog for those that are being refused to leave.
async fn accept(listener: &TcpListener, sockets: &Sockets) -> (Client, OwnedWriteHalf) {
    loop {
        while sockets.are_used_up() {
            sleep(Duration::from_millis(5)).await;
        }
        match listener.accept().await.and_then(Client::new) {
            Ok(accepted) => return accepted,
            Err(error) => tracing::warn!("cannot accept a connection: {error}"),
        }
        sleep(Duration::from_millis(100)).await;
    }
}
