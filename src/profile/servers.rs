//! The servers behind a URL or a workload that the user names, and fetching their pages.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use http::HeaderValue;
use ipnet::{Ipv4Net, Ipv6Net};
use url::Url;

use crate::api::{Port, TargetRef, object_name};
use crate::cluster::{Api, Connection, Members, Pod, PodObject, read};
use crate::files;
use crate::metrics::{Page, Scanner, Wanted};
use crate::sources::http::{Credentials, Http, Link};
use crate::sources::{Failure, Guard};
use crate::text::clip;

const TIMEOUT: Duration = Duration::from_secs(5);
/// A workload's pods offer the same names, so after this many have failed the rest would too.
const PODS_TO_TRY: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Locator {
    Url(Url),
    /// A Deployment, a StatefulSet or a Pod.
    Object {
        kind: &'static str,
        name: String,
    },
}

impl Locator {
    /// Nothing if the text has the shape of neither.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        let text = text.trim();
        let (head, tail) = text.split_once('/').unwrap_or((text, ""));
        let kind = match head.to_lowercase().trim_end_matches(".apps") {
            "deploy" | "deployment" | "deployments" => "Deployment",
            "sts" | "statefulset" | "statefulsets" => "StatefulSet",
            "po" | "pod" | "pods" => "Pod",
            _ if text.contains("://") => return url(text).map(Some),
            _ if head.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok()) => {
                return url(&format!("http://{text}")).map(Some);
            }
            _ => return Ok(None),
        };
        object_name(tail).map_err(|why| anyhow!("write {head}/NAME: {why}"))?;
        Ok(Some(Self::Object { kind, name: tail.to_owned() }))
    }
}

fn url(text: &str) -> Result<Locator> {
    const LIKE: &str = "write it like http://localhost:8000/metrics";
    let mut url = Url::parse(text).map_err(|error| anyhow!("the URL cannot be read ({error}); {LIKE}"))?;
    ensure!(matches!(url.scheme(), "http" | "https"), "the URL is neither http nor https; {LIKE}");
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "the URL holds credentials; put the engine's key in INFERSCALE_API_KEY"
    );
    if url.path() == "/" {
        url.set_path("/metrics");
    }
    Ok(Locator::Url(url))
}

/// How to reach an engine's page.
#[derive(Clone, Debug)]
pub struct ScrapeOptions {
    pub connection: Connection,
    pub namespace: Option<String>,
    pub port: Option<Port>,
    pub path: String,
    pub https: bool,
    /// Not through the API server's proxy.
    pub direct: bool,
    pub api_key: Option<String>,
    pub ca_file: Option<PathBuf>,
}

impl ScrapeOptions {
    fn credentials(&self) -> Result<Credentials> {
        let key = self.api_key.as_deref().map(str::trim).filter(|key| !key.is_empty());
        let header = key.map(|key| HeaderValue::try_from(format!("Bearer {key}"))).transpose();
        let mut authorization =
            header.ok().context("the API key holds characters that a header cannot carry")?;
        authorization.iter_mut().for_each(|header| header.set_sensitive(true));
        let ca = self.ca_file.as_deref().map(files::read_text).transpose()?;
        Ok(Credentials { authorization, ca, insecure: false })
    }
}

pub struct Server {
    /// `pod/NAME`, or the URL without its query.
    pub name: String,
    pub pod: Option<Arc<Pod>>,
    /// It was created after the first listing.
    pub is_new: bool,
    /// The workload no longer counts it, though it may still be draining.
    pub has_left: bool,
    link: Link,
}

pub struct Fetcher {
    http: Http,
    credentials: Credentials,
}

pub struct Servers {
    /// What the user named, in full.
    pub name: String,
    pub list: Vec<Server>,
    pub fetcher: Fetcher,
    in_cluster: Option<ClusterTarget>,
}

/// The workload or pod that the user named, and how to list its pods again.
struct ClusterTarget {
    api: Api,
    namespace: String,
    target: TargetRef,
    options: ScrapeOptions,
    /// The uids of its pods at the first listing, ready or not.
    original: Option<HashSet<String>>,
}

impl Servers {
    /// At least one server, or the reason why there is none.
    pub async fn find(target: Locator, options: &ScrapeOptions) -> Result<Self> {
        // The guard limits what the controller connects to. Here the user gives the address and connects.
        let anywhere = Guard::allowing(&[Ipv4Net::default().into(), Ipv6Net::default().into()]);
        let mut fetcher = Fetcher { http: Http::new(TIMEOUT, anywhere), credentials: options.credentials()? };
        let (kind, name) = match target {
            Locator::Object { kind, name } => (kind, name),
            Locator::Url(url) => {
                ensure!(
                    options.port.is_none() && options.path == "/metrics" && !options.https,
                    "--port, --path and --https are for pods; write them into the URL"
                );
                let name = url[..url::Position::AfterPath].to_owned();
                let link = Link::to_endpoint(url);
                let server = Server { name: name.clone(), pod: None, is_new: false, has_left: false, link };
                return Ok(Self { name, list: vec![server], fetcher, in_cluster: None });
            }
        };
        let api = options.connection.connect().await?;
        if !options.direct {
            fetcher.http = fetcher.http.through(api.clone());
        }
        let namespace = options.namespace.as_deref().unwrap_or(api.client.default_namespace()).to_owned();
        let full_name = format!("{}/{name} in {namespace}", kind.to_lowercase());
        let (group, version) = ("apps".into(), "v1".into());
        let target = TargetRef { group, version, kind: kind.into(), name, role: None, scales_role: false };
        let in_cluster = ClusterTarget { api, namespace, target, options: options.clone(), original: None };
        let mut servers = Self { name: full_name, list: Vec::new(), fetcher, in_cluster: Some(in_cluster) };
        servers.refresh().await?;
        ensure!(!servers.list.is_empty(), "{} has no ready pod; wait for one, or scale it up", servers.name);
        Ok(servers)
    }

    /// The name and the page of the first that answers.
    pub async fn any_page(mut self, wanted: &Wanted) -> Result<(String, Page)> {
        let mut failure = anyhow!("{} has no server", self.name);
        for server in self.list.iter_mut().take(PODS_TO_TRY) {
            match self.fetcher.page(server, wanted).await {
                Ok(page) => return Ok((server.name.clone(), page.unwrap_or_default())),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Adds the pods that have become ready, and marks those that have left.
    pub async fn refresh(&mut self) -> Result<()> {
        let Some(in_cluster) = &mut self.in_cluster else { return Ok(()) };
        let LivePods { ready, all } = in_cluster.pods().await?;
        let original =
            in_cluster.original.get_or_insert_with(|| all.iter().map(|pod| pod.uid.clone()).collect());
        // Whatever answers at a name or address that another pod has taken over is that other pod.
        self.list.retain_mut(|server| {
            let Some(own) = &server.pod else { return true };
            server.has_left = all.iter().all(|pod| pod.uid != own.uid);
            let moved = all.iter().any(|pod| pod.uid == own.uid && pod.ip != own.ip);
            !(moved || server.has_left && all.iter().any(|pod| pod.name == own.name || pod.ip == own.ip))
        });
        for pod in ready {
            if self.list.iter().flat_map(|server| &server.pod).all(|known| known.uid != pod.uid) {
                let (name, is_new) = (format!("pod/{}", pod.name), !original.contains(&pod.uid));
                let link =
                    link_to(&pod, &in_cluster.options).with_context(|| format!("cannot read {name}"))?;
                self.list.push(Server { name, pod: Some(pod), is_new, has_left: false, link });
            }
        }
        Ok(())
    }
}

struct LivePods {
    ready: Vec<Arc<Pod>>,
    all: Vec<Arc<Pod>>,
}

impl ClusterTarget {
    async fn pods(&self) -> Result<LivePods> {
        if self.target.kind == "Pod" {
            let pods = self.api.of::<PodObject>(Some(&self.namespace));
            let doing = format!("get pod {} in namespace {}", self.target.name, self.namespace);
            let pod = read(|| pods.get(&self.target.name))
                .await
                .map_err(|error| error.trouble("ApiUnavailable", &doing))?;
            let pod = Arc::new(Pod::from(pod));
            return Ok(LivePods { ready: pod.ip.map(|_| pod.clone()).into_iter().collect(), all: vec![pod] });
        }
        let (_, members) = Members::list(&self.api, &self.namespace, &self.target).await?;
        let ready = members.servers.into_iter().map(|member| member.pod).filter(|pod| pod.ready).collect();
        Ok(LivePods { ready, all: members.all })
    }
}

fn link_to(pod: &Arc<Pod>, options: &ScrapeOptions) -> Result<Link> {
    let wanted = options.port.as_ref().unwrap_or(&Port::Default);
    let port = pod.port(wanted).with_context(|| match wanted {
        Port::Name(name) => format!("it has no port named {name}; give --port a number"),
        _ => "it has neither a port named metrics nor a single port; pass --port".into(),
    })?;
    Ok(Link::to_pod(pod, options.https, port, &format!("/{}", options.path.trim_start_matches('/')))?)
}

impl Fetcher {
    /// The page; nothing if the reply is blank, as some engines' is before their first request.
    pub async fn page(&self, server: &mut Server, wanted: &Wanted) -> Result<Option<Page>> {
        let (mut scanner, mut blank) = (Scanner::new(wanted, false), true);
        let write = &mut |bytes: &[u8]| {
            blank &= bytes.trim_ascii().is_empty();
            Ok(scanner.feed(bytes)?)
        };
        let fetched = self.http.page(&mut server.link, &self.credentials, write).await;
        let page = fetched.and_then(|()| Ok(scanner.finish()?));
        let page =
            page.map_err(|failure| anyhow!("cannot read {}: {}", clip(&server.name, 200), advice(&failure)))?;
        Ok((!blank).then_some(page))
    }
}

/// A failure's own words name fields of a PodAutoscaler, where the fix here is a flag.
fn advice(failure: &Failure) -> String {
    match failure {
        Failure::Status(code @ (401 | 403)) => {
            format!("HTTP {code}; put the engine's key in INFERSCALE_API_KEY")
        }
        Failure::Status(code @ (404 | 501)) => format!(
            "HTTP {code}; check the path, and that metrics are on (llama.cpp needs --metrics, SGLang --enable-metrics)"
        ),
        Failure::Tls(cause) => format!("TLS failed: {cause}; check the scheme, or pass --ca-file"),
        Failure::Timeout => format!("no complete reply within {}s", TIMEOUT.as_secs()),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_are_read_as_curl_and_kubectl_read_them() {
        let url = |text: &str| Some(Locator::Url(text.parse().unwrap()));
        let object = |kind| Some(Locator::Object { kind, name: "chat".into() });
        let cases = [
            ("localhost:8000", url("http://localhost:8000/metrics")),
            ("[::1]:8000/prometheus/metrics", url("http://[::1]:8000/prometheus/metrics")),
            ("https://engine.example", url("https://engine.example/metrics")),
            ("deploy/chat", object("Deployment")),
            ("Deployment.apps/chat", object("Deployment")),
            ("sts/chat", object("StatefulSet")),
            ("pod/chat", object("Pod")),
            ("pages/vllm.txt", None),
        ];
        for (text, expected) in cases {
            assert_eq!(Locator::parse(text).unwrap(), expected, "{text}");
        }
        for (text, fix) in [
            ("ftp://engine.example", "neither http nor https"),
            ("http://me:secret@engine.example", "INFERSCALE_API_KEY"),
            ("deploy/../secrets", "deploy/NAME"),
            ("deploy/", "deploy/NAME"),
        ] {
            let error = Locator::parse(text).unwrap_err().to_string();
            assert!(error.contains(fix) && !error.contains("me:secret"), "{error}");
        }
    }
}
