//! `reqwest` clients, one for each way of trusting a server and of being known to it.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use http::response::Parts;
use http::{HeaderValue, header};
use reqwest::{Certificate, Client, ClientBuilder, Identity};
use url::{Host, Url};

use super::{Peer, Request, Sink, Terms};
use crate::sources::{Failure, Guard};

/// Rotated certificates leave clients behind; past this many, all are built anew.
const MAX_CLIENTS: usize = 256;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Trust {
    /// For plain HTTP, which must work on a machine with no certificates installed.
    Nobody,
    Anybody,
    System,
    Authority(String),
}

/// All that tells one client from another. A connection that has shown a certificate is thus never
/// lent to a source without it.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    is_pod: bool,
    trust: Trust,
    identity: Option<Arc<str>>,
}

/// One of a name's addresses. It has its own client, because a client pools connections by name.
pub struct Pinned {
    address: IpAddr,
    client: Option<(Key, Client)>,
}

impl Pinned {
    pub fn new(address: IpAddr) -> Self {
        Self { address, client: None }
    }
}

pub struct Clients {
    guard: Guard,
    built: Mutex<HashMap<Key, Client>>,
}

impl Clients {
    pub fn new(guard: Guard) -> Self {
        Self { guard, built: Mutex::default() }
    }

    pub(super) async fn send(
        &self,
        url: &Url,
        peer: &mut Peer,
        terms: &Terms,
        keep: bool,
        request: &Request,
        sink: &mut Sink<'_>,
    ) -> Result<Parts, Failure> {
        let (is_pod, credentials) = (matches!(peer, Peer::Pod(_)), &terms.credentials);
        // An address that is written out never reaches the resolver.
        match url.host() {
            Some(Host::Ipv4(ip)) if !is_pod => self.guard.check(ip.into())?,
            Some(Host::Ipv6(ip)) if !is_pod => self.guard.check(ip.into())?,
            _ => {}
        }
        let trust = match &credentials.ca {
            _ if url.scheme() == "http" => Trust::Nobody,
            Some(pem) => Trust::Authority(pem.clone()),
            // No public authority vouches for a pod's address; the kubelet's probes check nothing either.
            None if is_pod || credentials.insecure => Trust::Anybody,
            None => Trust::System,
        };
        let mut headers = request.headers.clone();
        if !keep {
            headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        let key = Key { is_pod, trust, identity: terms.identity.clone() };
        let client = match peer {
            Peer::Address(pinned) => self.pinned(pinned, url, key)?,
            Peer::Pod(_) | Peer::Endpoint => self.shared(key)?,
        };
        let message = client.request(request.method.clone(), url.clone()).headers(headers);
        let response =
            message.body(request.body.clone()).send().await.map_err(|error| Failure::of(&error))?;
        sink.drain(http::Response::from(response)).await
    }

    fn shared(&self, key: Key) -> Result<Client, Failure> {
        let mut built = self.built.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = built.get(&key) {
            return Ok(client.clone());
        }
        let proxy = self.guard.proxy.iter().filter(|_| !key.is_pod).cloned();
        let client = proxy
            .fold(self.builder(&key)?, ClientBuilder::proxy)
            .build()
            .map_err(|error| Failure::of(&error))?;
        if built.len() >= MAX_CLIENTS {
            built.clear();
        }
        built.insert(key, client.clone());
        Ok(client)
    }

    /// It uses no proxy, which would choose an address of its own.
    fn pinned(&self, pinned: &mut Pinned, url: &Url, key: Key) -> Result<Client, Failure> {
        self.guard.check(pinned.address)?;
        if let Some((_, client)) = pinned.client.as_ref().filter(|(known, _)| *known == key) {
            return Ok(client.clone());
        }
        let builder =
            self.builder(&key)?.resolve(url.host_str().unwrap_or_default(), (pinned.address, 0).into());
        let client = builder.build().map_err(|error| Failure::of(&error))?;
        pinned.client = Some((key, client.clone()));
        Ok(client)
    }

    fn builder(&self, key: &Key) -> Result<ClientBuilder, Failure> {
        let builder = Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .dns_resolver(self.guard.clone())
            .pool_idle_timeout(Duration::from_secs(60));
        let identity = key.identity.as_ref().map(|pem| Identity::from_pem(pem.as_bytes())).transpose();
        let identity = identity.map_err(|_| Failure::Tls("the client certificate is not PEM".into()))?;
        let builder = identity.into_iter().fold(builder, ClientBuilder::identity);
        Ok(match &key.trust {
            Trust::Nobody => builder.tls_certs_only([]),
            Trust::Anybody => builder.tls_danger_accept_invalid_certs(true),
            Trust::System => builder,
            Trust::Authority(pem) => {
                let roots =
                    Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|roots| !roots.is_empty());
                let roots = roots.ok_or_else(|| Failure::Tls("the CA is not a PEM certificate".into()))?;
                // A pod's certificate names its Service, not the address that it got this time.
                builder.tls_certs_only(roots).tls_danger_accept_invalid_hostnames(key.is_pod)
            }
        })
    }
}
