//! Fetching from servers that cannot be trusted to be quick, small or honest.
//!
//! Three transports carry a request: a bare socket for plain HTTP to pods, `reqwest` for TLS and for
//! endpoints, and the API server's proxy for the command line. Redirects, limits and decompression
//! are the same for all three.

mod body;
mod clients;
mod proxy;
mod socket;
mod wire;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, header};
use url::Url;

pub use self::body::Sink;
pub use self::socket::SocketBudget;
use super::{Failure, Guard};
use crate::cluster::{Api, Pod};

const MAX_REDIRECTS: usize = 3;
const MAX_PAGE_MIB: usize = 16;
const MAX_JSON_MIB: usize = 2;

pub struct Http {
    /// The limit on one whole exchange.
    pub timeout: Duration,
    pub sockets: SocketBudget,
    clients: clients::Clients,
    proxy: Option<Api>,
}

#[derive(Clone, Debug, Default)]
pub struct Credentials {
    pub authorization: Option<HeaderValue>,
    /// PEM.
    pub ca: Option<String>,
    pub insecure: bool,
}

/// All that a source sets for its requests. It has no `Debug`, as it holds a private key.
#[derive(Clone, Default)]
pub struct Terms {
    pub credentials: Credentials,
    /// A client certificate and its key, as PEM.
    pub identity: Option<Arc<str>>,
    pub headers: HeaderMap,
    /// In place of [`Http::timeout`].
    pub timeout: Option<Duration>,
}

impl Terms {
    fn are_private(&self) -> bool {
        self.credentials.authorization.is_some() || self.identity.is_some() || !self.headers.is_empty()
    }
}

/// One URL that is asked again and again, with the connection that is kept for it.
pub struct Link {
    url: Url,
    /// Where `url` last redirected to. Older vLLM redirects every `/metrics` to `/metrics/`.
    moved: Option<Box<Url>>,
    peer: Peer,
    slot: socket::Slot,
}

/// Who is behind a URL. All but a pod come from a user's endpoint, and are guarded.
enum Peer {
    Pod(Arc<Pod>),
    /// Whichever server the name leads to.
    Endpoint,
    Address(Box<clients::Pinned>),
}

impl Link {
    pub fn to_endpoint(url: Url) -> Self {
        Self { url, moved: None, peer: Peer::Endpoint, slot: socket::Slot::default() }
    }

    /// Connects to `address`, while TLS and `Host` keep the URL's name.
    pub fn to_address(url: Url, address: IpAddr) -> Self {
        Self { peer: Peer::Address(Box::new(clients::Pinned::new(address))), ..Self::to_endpoint(url) }
    }

    pub fn to_pod(pod: &Arc<Pod>, https: bool, port: u16, path: &str) -> Result<Self, Failure> {
        let address = std::net::SocketAddr::new(pod.ip.ok_or(Failure::NoAddress)?, port);
        let url = format!("{}://{address}{path}", if https { "https" } else { "http" });
        Ok(Self {
            peer: Peer::Pod(pod.clone()),
            ..Self::to_endpoint(url.parse().map_err(|_| Failure::NoAddress)?)
        })
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Request {
    pub fn get(accept: &'static str) -> Self {
        let agent = concat!("inferscale/", env!("CARGO_PKG_VERSION"));
        let headers = [(header::ACCEPT, accept), (header::USER_AGENT, agent)]
            .map(|(name, value)| (name, HeaderValue::from_static(value)));
        Self { method: Method::GET, headers: headers.into_iter().collect(), body: Bytes::new() }
    }

    pub fn post(content_type: &'static str, body: String) -> Self {
        let mut request = Self { method: Method::POST, body: body.into(), ..Self::get("application/json") };
        request.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        request
    }
}

impl Http {
    pub fn new(timeout: Duration, guard: Guard) -> Self {
        Self {
            timeout,
            sockets: SocketBudget::from_limit(),
            clients: clients::Clients::new(guard),
            proxy: None,
        }
    }

    /// Reaches pods and Services through the API server, as from outside the cluster.
    pub fn through(self, api: Api) -> Self {
        Self { proxy: Some(api), ..self }
    }

    pub fn timeout_of(&self, terms: &Terms) -> Duration {
        terms.timeout.unwrap_or(self.timeout)
    }

    /// As [`Self::page_on`], for a caller that has only credentials.
    pub async fn page(
        &self,
        link: &mut Link,
        credentials: &Credentials,
        write: &mut (dyn FnMut(&[u8]) -> Result<(), Failure> + Send),
    ) -> Result<(), Failure> {
        self.page_on(link, &Terms { credentials: credentials.clone(), ..Terms::default() }, write).await
    }

    /// Streams a page into `write`, within the timeout.
    pub async fn page_on(
        &self,
        link: &mut Link,
        terms: &Terms,
        write: &mut (dyn FnMut(&[u8]) -> Result<(), Failure> + Send),
    ) -> Result<(), Failure> {
        // Compression is accepted but not asked for: it would cost the engine's event loop more than the page does.
        let request = Request::get("text/plain;version=0.0.4,*/*;q=0.1");
        let sink = Sink { write, limit_mib: MAX_PAGE_MIB, on_error_too: false };
        success(&self.exchange(link, terms, request, sink, self.timeout_of(terms)).await?)
    }

    /// A whole small reply, whatever its status.
    pub async fn reply(
        &self,
        link: &mut Link,
        terms: &Terms,
        request: Request,
        timeout: Duration,
    ) -> Result<(http::response::Parts, Vec<u8>), Failure> {
        let mut body = Vec::new();
        let write = &mut |bytes: &[u8]| {
            body.extend_from_slice(bytes);
            Ok(())
        };
        let sink = Sink { write, limit_mib: MAX_JSON_MIB, on_error_too: true };
        Ok((self.exchange(link, terms, request, sink, timeout).await?, body))
    }

    async fn exchange(
        &self,
        link: &mut Link,
        terms: &Terms,
        mut request: Request,
        mut sink: Sink<'_>,
        timeout: Duration,
    ) -> Result<http::response::Parts, Failure> {
        request.headers.extend(terms.headers.clone());
        request
            .headers
            .extend(terms.credentials.authorization.clone().map(|value| (header::AUTHORIZATION, value)));
        // Taken, so that after any failure the next request starts from the user's own URL.
        let mut moved = link.moved.take();
        let follow = async {
            for _ in 0..=MAX_REDIRECTS {
                let url = moved.as_deref().unwrap_or(&link.url);
                let head = self.send(url, &mut link.peer, &mut link.slot, terms, &request, &mut sink).await?;
                if !head.status.is_redirection() {
                    link.moved = moved.filter(|_| head.status.is_success());
                    return Ok(head);
                }
                moved = Some(Box::new(redirect(url, &head.headers, terms.are_private())?));
            }
            Err(Failure::Redirect("round in circles"))
        };
        let outcome = tokio::time::timeout(timeout, follow).await;
        let was_connecting = std::mem::take(&mut link.slot.is_connecting);
        outcome.unwrap_or(Err(if was_connecting { Failure::ConnectTimeout } else { Failure::Timeout }))
    }

    async fn send(
        &self,
        url: &Url,
        peer: &mut Peer,
        slot: &mut socket::Slot,
        terms: &Terms,
        request: &Request,
        sink: &mut Sink<'_>,
    ) -> Result<http::response::Parts, Failure> {
        let pod = if let Peer::Pod(pod) = &*peer { Some(&**pod) } else { None };
        // Boxed, so that the thousands of scrapes in flight do not each carry room for these futures.
        if let Some(api) = &self.proxy
            && !matches!(peer, Peer::Address(_))
            && proxy::can_carry(terms)
            && let Some(reply) = Box::pin(proxy::send(api, url, pod, request, sink)).await
        {
            return reply;
        }
        let lease = self.sockets.lease(slot).await;
        if pod.is_some() && url.scheme() == "http" {
            return socket::send(url, slot, lease.keeps(), request, sink).await;
        }
        Box::pin(self.clients.send(url, peer, terms, lease.keeps(), request, sink)).await
    }
}

pub fn success(head: &http::response::Parts) -> Result<(), Failure> {
    if head.status.is_success() { Ok(()) } else { Err(Failure::Status(head.status.as_u16())) }
}

fn redirect(from: &Url, headers: &HeaderMap, is_private: bool) -> Result<Url, Failure> {
    let location = headers.get(header::LOCATION).and_then(|location| from.join(location.to_str().ok()?).ok());
    match location.ok_or(Failure::Redirect("nowhere"))? {
        to if to.host() != from.host() || !to.username().is_empty() => {
            Err(Failure::Redirect("to another host"))
        }
        to if to.scheme() != from.scheme() && to.scheme() != "https" => {
            Err(Failure::Redirect("away from https"))
        }
        // Another port is another server. From http to https, with neither port written, it is the same.
        to if is_private && to.port() != from.port() => {
            Err(Failure::Redirect("to another port, where this source's credentials are not sent"))
        }
        to => Ok(to),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_pod_that_accepts_no_connection_has_no_load_and_one_that_is_slow_may() {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        // Its backlog holds one connection. After that, it drops what comes, as a node that has gone does.
        let listener = socket.listen(0).unwrap();
        let mut pod = Pod::default();
        pod.ip = Some([127, 0, 0, 1].into());
        let mut link =
            Link::to_pod(&Arc::new(pod), false, listener.local_addr().unwrap().port(), "/metrics").unwrap();
        let http = Http::new(Duration::from_millis(300), Guard::allowing(&[]));
        for gap in [crate::core::Gap::Unknown, crate::core::Gap::Refusing] {
            let failure = http.page_on(&mut link, &Terms::default(), &mut |_| Ok(())).await.unwrap_err();
            assert_eq!((failure.reason(), failure.gap()), ("ScrapeTimeout", gap));
        }
    }

    #[test]
    fn credentials_follow_a_redirect_only_to_the_same_server() {
        for (from, location, follows) in [
            ("http://a:1/metrics", "/metrics/", true),
            ("http://a/metrics", "https://a/metrics", true),
            ("https://a:1/metrics", "https://a:2/metrics", false),
            ("https://a:1/metrics", "https://a/metrics", false),
            ("https://a/metrics", "https://b/metrics", false),
        ] {
            let headers = [(header::LOCATION, HeaderValue::from_static(location))].into_iter().collect();
            assert_eq!(redirect(&from.parse().unwrap(), &headers, true).is_ok(), follows, "{location}");
        }
    }

    #[test]
    fn a_redirect_stays_on_its_host_and_keeps_its_encryption() {
        let cases = [
            ("http://a:1/metrics", "/metrics/", Some("http://a:1/metrics/")),
            ("http://a:1/metrics", "https://a:2/m", Some("https://a:2/m")),
            ("http://a:1/metrics", "//b:1/metrics", None),
            ("http://a:1/metrics", "http://a@b/", None),
            ("https://a/metrics", "http://a/metrics", None),
            ("http://a/metrics", "ftp://a/metrics", None),
        ];
        for (from, location, expected) in cases {
            let headers = [(header::LOCATION, HeaderValue::from_static(location))].into_iter().collect();
            assert_eq!(
                redirect(&from.parse().unwrap(), &headers, false).ok().map(String::from).as_deref(),
                expected
            );
        }
    }
}
