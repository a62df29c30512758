//! Asks a running pod which engine it is, for an image whose spec does not say.

use super::engines::EngineLaunch;
use super::server::{EngineEndpoint, declared_ports};
use crate::api::TargetRef;
use crate::cluster::Members;
use crate::core::Phase;
use crate::inspect::objects::Object;
use crate::metrics::{Scanner, Wanted};
use crate::sources::Context;
use crate::sources::http::{Credentials, Link};

const PATHS: [&str; 3] = ["/metrics", "/v1/metrics", "/prometheus/metrics"];
const MOST_PORTS: usize = 4;

/// Reads the usual paths at the declared ports of one ready pod.
pub async fn probe(context: &Context, workload: Object<'_>) -> Option<EngineEndpoint> {
    let (_, version) = workload.document["apiVersion"].as_str()?.split_once('/')?;
    let [group, version, kind, name] =
        [workload.group, version, workload.kind, workload.name].map(str::to_owned);
    let target = TargetRef { group, version, kind, name, role: None, scales_role: false };
    let (_, members) = Members::list(&context.api, workload.namespace, &target).await.ok()?;
    let pod = &members.servers.iter().find(|member| member.pod.ready)?.pod;
    let ports = Some(declared_ports(workload)).filter(|ports| !ports.is_empty()).unwrap_or(vec![8000]);
    let tries = ports.into_iter().take(MOST_PORTS).flat_map(|port| PATHS.map(|path| (port, path))).map(
        async |(port, path)| {
            let (mut link, wanted) = (Link::to_pod(pod, false, port, path).ok()?, Wanted::new([]));
            let mut scanner = Scanner::new(&wanted, true);
            context
                .http
                .page(&mut link, &Credentials::default(), &mut |bytes| Ok(scanner.feed(bytes)?))
                .await
                .ok()?;
            let names = scanner.finish().ok()?.names?;
            let is_queue = |(logical, _): &(&str, &str)| *logical == "num_requests_waiting";
            let (_, engine) =
                names.iter().filter_map(|name| context.table.logical_name(name)).find(is_queue)?;
            Some(EngineEndpoint {
                engine: EngineLaunch::named(engine)?,
                port,
                path,
                is_https: false,
                phase: Phase::Whole,
                switch: None,
                is_local: false,
                spans_pods: false,
            })
        },
    );
    futures::future::join_all(tries).await.into_iter().flatten().next()
}
