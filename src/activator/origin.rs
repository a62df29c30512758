//! The URL that `--upstream` gives, and the Kubernetes Service that it may name.

use std::fmt;
use std::str::FromStr;

use http::HeaderValue;
use url::{Position, Url};

/// Where requests go.
#[derive(Clone, Debug)]
pub struct Origin {
    /// The host and the port, to connect to.
    pub address: String,
    pub host: HeaderValue,
    /// Put before each request's path. It has no slash at its end.
    pub prefix: String,
    pub service: Option<ServicePort>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ServicePort {
    pub name: String,
    /// A bare name means a Service in the activator's own namespace.
    pub namespace: Option<String>,
    pub port: u16,
}

impl ServicePort {
    /// The chart's `activator.yaml` grants the right to watch that Service. It reads `NAME.NAMESPACE` so only for
    /// the namespaces that it knows of.
    fn of(domain: &str, port: u16) -> Option<Self> {
        let (name, namespace) = match domain.split('.').collect::<Vec<_>>()[..] {
            [name] => (name, None),
            [name, namespace] | [name, namespace, "svc", ..] => (name, Some(namespace.to_owned())),
            _ => return None,
        };
        Some(Self { name: name.to_owned(), namespace, port })
    }
}

impl FromStr for Origin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = Url::parse(text.trim()).ok().filter(|url| url.scheme() == "http");
        let url = url.ok_or("write an http URL, such as http://chat.prod.svc:8000")?;
        if !url.username().is_empty() || url.password().or(url.query()).or(url.fragment()).is_some() {
            return Err(
                "leave out credentials and any query; a client's own Authorization is passed on".into()
            );
        }
        let port = url.port().unwrap_or(80);
        Ok(Self {
            address: format!("{}:{port}", &url[Position::BeforeHost..Position::AfterHost]),
            host: url[Position::BeforeHost..Position::AfterPort]
                .parse()
                .map_err(|_| "its host cannot stand in a header")?,
            prefix: url.path().trim_end_matches('/').to_owned(),
            service: url.domain().and_then(|domain| ServicePort::of(domain, port)),
        })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.address, self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_a_services_dns_names_names_it() {
        for (url, expected) in [
            ("http://chat", Some((None, 80))),
            ("http://chat.prod:8000/v1", Some((Some("prod"), 8000))),
            ("http://Chat.prod.svc:8000", Some((Some("prod"), 8000))),
            ("http://chat.prod.svc.cluster.local.:81", Some((Some("prod"), 81))),
            ("http://chat-0.chat.prod.svc:8000", None),
            ("http://chat.models.example", None),
            ("http://10.0.0.1:8000", None),
        ] {
            let expected = expected.map(|(namespace, port)| ServicePort {
                name: "chat".into(),
                namespace: namespace.map(str::to_owned),
                port,
            });
            assert_eq!(url.parse::<Origin>().unwrap().service, expected, "{url}");
        }
    }
}
