//! A proxy that holds requests while its upstream has no pod, so that a workload can rest at zero.
//!
//! ```text
//! client -> listener -> proxy: limits, headers -> upstream: a connection, or a place in line -> engine
//! ```
//!
//! It runs on one thread, where handing a token from one task to another wakes no other core.

mod client;
mod gauges;
mod headers;
mod proxy;
mod upload;
mod upstream;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use self::client::Client;
use self::proxy::Proxy;
pub use self::proxy::{NoWake, Options};
use self::upstream::BUFFER_BYTES;
pub use self::upstream::Origin;
use crate::net;

/// For the next request's headers. Clients must give up an idle connection before this does.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);

/// How long an idle connection stays open after the listener has closed.
const LAST_CALL: Duration = Duration::from_millis(500);

/// Runs until SIGTERM or SIGINT, and then until its last request is answered.
pub async fn run(options: Options) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let bind = |address: SocketAddr, flag: &str| {
        net::bind(address).with_context(|| format!("cannot listen on {address}; change {flag}"))
    };
    let (listener, metrics) =
        (bind(options.listen, "--listen")?, bind(options.metrics_listen, "--metrics-listen")?);
    net::raise_open_file_limit();
    tracing::info!(listen = %options.listen, upstream = %options.upstream, "started");
    let proxy = Arc::new(Proxy::new(options));
    tokio::spawn(gauges::serve(metrics, proxy.gauges.clone()));

    let mut stopped = pin!(async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        proxy.gauges.is_draining.store(true, Relaxed);
        tracing::info!("draining");
        // A Service goes on sending connections until every node has heard that the pod is going.
        tokio::time::sleep(proxy.options.shutdown_delay).await;
    });
    let (closing, mut http) = (watch::Sender::new(()), http1::Builder::new());
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(BUFFER_BYTES);
    loop {
        let (client, writer) = tokio::select! {
            () = &mut stopped => break,
            accepted = listener.accept() => match accepted.and_then(Client::new) {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            },
        };
        let (proxy, stream) = (proxy.clone(), tokio::io::join(client.clone(), writer));
        let service = hyper::service::service_fn(move |request| {
            let (proxy, client) = (proxy.clone(), client.clone());
            async move { proxy.answer(request, &client).await.ok_or("the client hung up") }
        });
        let (connection, mut closing) =
            (http.serve_connection(TokioIo::new(stream), service), closing.subscribe());
        tokio::spawn(async move {
            let mut connection = pin!(connection);
            tokio::select! { biased; _ = &mut connection => return, _ = closing.changed() => {} }
            // `hyper-util`'s graceful shutdown has no pause, and closes a connection whose first request is on its way.
            if tokio::time::timeout(LAST_CALL, &mut connection).await.is_err() {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        });
    }
    drop(listener);
    closing.send_replace(());
    tokio::select! { () = closing.closed() => {}, _ = tokio::signal::ctrl_c() => {} }
    tracing::info!("stopped");
    Ok(())
}
