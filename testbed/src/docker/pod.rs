//! One pod's life as a container: its arguments, environment, token, mounts, security settings and probe.

use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result};
use http::Method;
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, Service};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{Network, docker};
use crate::{Client, Cluster, http_get_within};

fn path(pod: &Pod) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

/// Ends a deletion, as the kubelet does once the containers have stopped.
pub fn forget(client: &Client, pod: &Pod) {
    let _ = client.request(Method::DELETE, &path(pod), &json!({"gracePeriodSeconds": 0}));
}

pub fn run(cluster: &Cluster, network: &Network, pod: &Pod, stopped: &Receiver<()>) {
    let Some((spec, container)) = pod.spec.as_ref().and_then(|spec| Some((spec, spec.containers.first()?)))
    else {
        return;
    };
    match start(cluster, network, pod, spec, container) {
        Ok(id) => {
            if let Err(error) = probe(&cluster.client, pod, container, &id, stopped) {
                eprintln!("pod {}: {error:#}", pod.name_any());
            }
            let _ = docker(&[
                "stop",
                "-t",
                &spec.termination_grace_period_seconds.unwrap_or(30).to_string(),
                &id,
            ]);
            let _ = docker(&["rm", "--force", &id]);
        }
        Err(error) => {
            eprintln!("pod {} cannot start: {error:#}", pod.name_any());
            let _ = stopped.recv();
        }
    }
    forget(&cluster.client, pod);
}

fn start(
    cluster: &Cluster,
    network: &Network,
    pod: &Pod,
    spec: &PodSpec,
    container: &Container,
) -> Result<String> {
    let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
    let (host, port) = cluster.api_address();
    let mut options = vec![
        "--detach".to_owned(),
        "--pull=never".to_owned(),
        format!("--name={namespace}_{name}_{}", network.name),
        format!("--hostname={name}"),
        format!("--network={}", network.name),
        format!("--label=testbed.cluster={}", network.name),
        format!("--label=testbed.node={}", spec.node_name.as_deref().unwrap_or_default()),
        format!("--env=KUBERNETES_SERVICE_HOST={host}"),
        format!("--env=KUBERNETES_SERVICE_PORT={port}"),
    ];
    options.extend(service_names(&cluster.client, pod)?);
    for variable in container.env.iter().flatten() {
        let field = variable.value_from.as_ref().and_then(|from| from.field_ref.as_ref());
        let value = match field.map(|field| field.field_path.as_str()) {
            Some("metadata.name") => Some(&name),
            Some("metadata.namespace") => Some(&namespace),
            Some(label) => label.split('\'').nth(1).and_then(|key| pod.labels().get(key)),
            None => variable.value.as_ref(),
        };
        options.push(format!("--env={}={}", variable.name, value.map_or("", String::as_str)));
    }
    options.extend(confinement(spec, container));
    options.extend(mounts(cluster, pod, spec, container)?);
    options.extend(container.image.iter().chain(container.args.iter().flatten()).cloned());
    docker(&["run"].into_iter().chain(options.iter().map(String::as_str)).collect::<Vec<_>>())
}

/// In place of cluster DNS, the pod answers to the name of each Service that selects it, ready or not.
fn service_names(client: &Client, pod: &Pod) -> Result<Vec<String>> {
    let namespace = pod.namespace().unwrap_or_default();
    let mut list = client.get(&format!("/api/v1/namespaces/{namespace}/services"))?;
    let services: Vec<Service> = serde_json::from_value(list["items"].take())?;
    let selects = |service: &&Service| {
        let selector = service.spec.as_ref().and_then(|spec| spec.selector.as_ref());
        selector.is_some_and(|labels| labels.iter().all(|(key, value)| pod.labels().get(key) == Some(value)))
    };
    let alias = |service: &Service| format!("--network-alias={}.{namespace}.svc", service.name_any());
    Ok(services.iter().filter(selects).map(alias).collect())
}

/// Docker's default seccomp profile is the pod's `RuntimeDefault`.
fn confinement(spec: &PodSpec, container: &Container) -> Vec<String> {
    let (own, shared) = (
        container.security_context.clone().unwrap_or_default(),
        spec.security_context.clone().unwrap_or_default(),
    );
    let group = own.run_as_group.or(shared.run_as_group).unwrap_or(0);
    let memory = container.resources.as_ref().and_then(|resources| resources.limits.as_ref()?.get("memory"));
    let dropped = own.capabilities.and_then(|capabilities| capabilities.drop).into_iter().flatten();
    let options = [
        own.run_as_user.or(shared.run_as_user).map(|user| format!("--user={user}:{group}")),
        (own.read_only_root_filesystem == Some(true)).then(|| "--read-only".into()),
        (own.allow_privilege_escalation == Some(false)).then(|| "--security-opt=no-new-privileges".into()),
        memory.map(|memory| format!("--memory={}", memory.0.trim_end_matches('i'))),
    ];
    options
        .into_iter()
        .flatten()
        .chain(dropped.map(|capability| format!("--cap-drop={capability}")))
        .collect()
}

/// The service account's token, bound to this pod, and each ConfigMap.
fn mounts(cluster: &Cluster, pod: &Pod, spec: &PodSpec, container: &Container) -> Result<Vec<String>> {
    let namespace = pod.namespace().unwrap_or_default();
    let mount = |name: &str, files: &Value, at: &str| {
        let folder = cluster.path(&format!("{}-{name}", pod.uid().unwrap_or_default()));
        std::fs::create_dir(&folder)?;
        for (file, text) in files.as_object().into_iter().flatten() {
            std::fs::write(Path::new(&folder).join(file), text.as_str().unwrap_or_default())?;
        }
        anyhow::Ok(format!("--volume={}:{at}:ro", folder.display()))
    };
    let account = spec.service_account_name.as_deref().unwrap_or("default");
    let bound =
        json!({"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod.name_any()}}});
    let bound = if spec.service_account_name.is_some() { bound } else { json!({"spec": {}}) };
    let tokens = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
    let token = cluster.client.request(Method::POST, &tokens, &bound)?["status"]["token"].take();
    let authority = std::fs::read_to_string(cluster.path("certs/apiserver.crt"))?;
    let files = json!({"token": token, "namespace": namespace, "ca.crt": authority});
    let mut mounts = vec![mount("account", &files, "/var/run/secrets/kubernetes.io/serviceaccount")?];
    for wanted in container.volume_mounts.iter().flatten() {
        let volume = spec.volumes.iter().flatten().find(|volume| volume.name == wanted.name);
        let map =
            volume.and_then(|volume| volume.config_map.as_ref()).context("only ConfigMaps are mounted")?;
        let map = cluster.client.get(&format!("/api/v1/namespaces/{namespace}/configmaps/{}", map.name))?;
        mounts.push(mount(&wanted.name, &map["data"], &wanted.mount_path)?);
    }
    Ok(mounts)
}

/// Reports each change of readiness, until the pod is to stop.
fn probe(client: &Client, pod: &Pod, container: &Container, id: &str, stopped: &Receiver<()>) -> Result<()> {
    let address =
        docker(&["inspect", "--format", "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", id])?;
    let probe = container.readiness_probe.clone().unwrap_or_default();
    let url = probe.http_get.map(|get| {
        let named =
            |name| container.ports.iter().flatten().find(|port| port.name == Some(String::clone(name)));
        let port = match &get.port {
            IntOrString::Int(number) => *number,
            IntOrString::String(name) => named(name).map_or(0, |port| port.container_port),
        };
        format!("http://{address}:{port}{}", get.path.unwrap_or_default())
    });
    let seconds = |value: Option<i32>| Duration::from_secs(value.unwrap_or(1).unsigned_abs().into());
    let now = || format!("{:.0}", jiff::Timestamp::now());
    let (started, mut reported, mut failures) = (now(), None, 0);
    loop {
        let passes =
            url.as_ref().is_none_or(|url| http_get_within(url, seconds(probe.timeout_seconds)).is_ok());
        failures = if passes { 0 } else { failures + 1 };
        let is_ready = passes || (reported == Some(true) && failures < probe.failure_threshold.unwrap_or(1));
        if reported.replace(is_ready) != Some(is_ready) {
            let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }, "lastTransitionTime": now()});
            let status = json!({"phase": "Running", "podIP": address, "podIPs": [{"ip": address}], "startTime": started, "conditions": [ready]});
            client.patch(&format!("{}/status", path(pod)), &json!({"status": status}))?;
        }
        if stopped.recv_timeout(seconds(probe.period_seconds)) != Err(RecvTimeoutError::Timeout) {
            return Ok(());
        }
    }
}
