//! Lets the API server's pod proxy reach stand-in pods.
//!
//! The proxy refuses loopback addresses, so such pods are reported in 192.0.2.0/24, which is reserved
//! for documentation. The API server is told to dial the cluster through a Unix socket, and here each
//! of those addresses becomes its loopback twin. No packet leaves the machine.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio::task::JoinSet;

use crate::process::Scratch;

pub fn disguise(address: Ipv4Addr) -> Ipv4Addr {
    Ipv4Addr::new(192, 0, 2, address.octets()[3])
}

/// Gives the API server's configuration file. Pods are in `127.<network>.0.0/16`.
pub fn start(scratch: &Scratch, network: u8, tasks: &mut JoinSet<()>) -> Result<PathBuf> {
    let (socket, file) = (scratch.path("egress.sock"), scratch.path("egress.json"));
    let connection = json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": socket}}});
    let config = json!({"apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": connection}]});
    std::fs::write(&file, config.to_string())?;
    let listener = UnixListener::bind(socket)?;
    tasks.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(tunnel(stream, network));
        }
    });
    Ok(file)
}

async fn tunnel(stream: UnixStream, network: u8) -> Result<()> {
    let mut stream = BufReader::new(stream);
    let mut head = String::new();
    while stream.read_line(&mut head).await? > "\r\n".len() {}
    let target = head.split(' ').nth(1).context("not a CONNECT")?;
    let target: SocketAddrV4 = target.replace("localhost", "127.0.0.1").parse()?;
    let address = if target.ip().is_loopback() {
        *target.ip()
    } else {
        Ipv4Addr::new(127, network, 0, target.ip().octets()[3])
    };
    let mut upstream = TcpStream::connect((address, target.port())).await?;
    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    tokio::io::copy_bidirectional(&mut stream, &mut upstream).await?;
    Ok(())
}
