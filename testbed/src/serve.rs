//! A small HTTP and HTTPS server for the stand-ins.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use futures::{Stream, StreamExt};
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::server::WebPkiClientVerifier;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

pub type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;

pub fn reply(status: u16, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()).boxed_unsync());
    *reply.status_mut() = http::StatusCode::from_u16(status).unwrap_or_default();
    reply
}

pub fn streamed(chunks: impl Stream<Item = Bytes> + Send + 'static) -> Reply {
    Response::new(StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk)))).boxed_unsync())
}

pub fn with_header(mut reply: Reply, name: &'static str, value: &str) -> Reply {
    reply.headers_mut().extend(value.parse().ok().map(|value| (http::HeaderName::from_static(name), value)));
    reply
}

/// A certificate authority, with certificates from it for `localhost` and for a client.
pub struct Authority {
    pub pem: String,
    pub acceptor: TlsAcceptor,
    /// As `acceptor`, for clients with a certificate from this authority alone.
    pub mutual_acceptor: TlsAcceptor,
    /// Each a certificate and its key, as PEM.
    pub server: (String, String),
    pub client: (String, String),
}

impl Authority {
    pub fn new() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "testbed authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
        let key = KeyPair::generate()?;
        let leaf = CertificateParams::new(["localhost".to_owned()])?.signed_by(&key, &issuer)?;
        let client_key = KeyPair::generate()?;
        let client = CertificateParams::new(["client".to_owned()])?.signed_by(&client_key, &issuer)?;
        let mut roots = rustls::RootCertStore::empty();
        roots.add(issuer.der().clone())?;
        crate::runtime();
        let acceptor = |verifier| -> Result<TlsAcceptor> {
            let key = rustls::pki_types::PrivatePkcs8KeyDer::from(key.serialize_der());
            #[allow(deprecated, reason = "kube is built on ring, which `runtime` installs")]
            let config = rustls::ServerConfig::builder()
                .with_client_cert_verifier(verifier)
                .with_single_cert(vec![leaf.der().clone()], key.into())?;
            Ok(Arc::new(config).into())
        };
        #[allow(deprecated, reason = "kube is built on ring, which `runtime` installs")]
        let verifier = WebPkiClientVerifier::builder(roots.into()).build()?;
        Ok(Self {
            pem: issuer.pem(),
            acceptor: acceptor(WebPkiClientVerifier::no_client_auth())?,
            mutual_acceptor: acceptor(verifier)?,
            server: (leaf.pem(), key.serialize_pem()),
            client: (client.pem(), client_key.serialize_pem()),
        })
    }
}

/// Answers as [`serve`] does, until it is dropped.
pub struct Server {
    pub address: std::net::SocketAddr,
    _task: JoinSet<()>,
}

impl Server {
    pub fn start<F: Future<Output = Option<Reply>> + Send + 'static>(
        address: &str,
        tls: Option<TlsAcceptor>,
        handler: impl Fn(IpAddr, Request<Incoming>) -> F + Clone + Send + Sync + 'static,
    ) -> Result<Self> {
        let listener = crate::runtime().block_on(TcpListener::bind(address))?;
        let (address, mut task) = (listener.local_addr()?, JoinSet::new());
        task.spawn_on(serve(listener, tls, handler), crate::runtime().handle());
        Ok(Self { address, _task: task })
    }
}

/// Serves one page on loopback, until the task is dropped.
pub fn serve_page(page: Bytes) -> Result<(std::net::SocketAddr, JoinSet<()>)> {
    let listener = crate::runtime().block_on(TcpListener::bind("127.0.0.1:0"))?;
    let (address, mut task) = (listener.local_addr()?, JoinSet::new());
    let handler = move |_, _| std::future::ready(Some(reply(200, page.clone())));
    task.spawn_on(serve(listener, None, handler), crate::runtime().handle());
    Ok((address, task))
}

/// Answers until dropped. `handler` gets the address that was connected to; `None` hangs up.
pub async fn serve<F>(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    handler: impl Fn(IpAddr, Request<Incoming>) -> F + Clone + Send + Sync + 'static,
) where
    F: Future<Output = Option<Reply>> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        let (Ok(local), Ok(())) = (stream.local_addr(), stream.set_nodelay(true)) else { continue };
        let (handler, tls) = (handler.clone(), tls.clone());
        let handle = move |request| handler(local.ip(), request);
        connections.spawn(async move {
            match tls {
                None => connection(stream, handle).await,
                Some(tls) => {
                    if let Ok(stream) = Box::pin(tls.accept(stream)).await {
                        Box::pin(connection(stream, handle)).await;
                    }
                }
            }
        });
    }
}

async fn connection<F: Future<Output = Option<Reply>>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    handle: impl Fn(Request<Incoming>) -> F,
) {
    let service = hyper::service::service_fn(|request| {
        let reply = handle(request);
        async { reply.await.ok_or("hanging up") }
    });
    // Clients hang up on purpose, too.
    let _ = hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
}
