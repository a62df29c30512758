//! The cluster that `scripts/e2e.sh` has made, and the chart's release in it.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use testbed::{Client, repository, run};

use crate::helm::REPOSITORY;
use crate::scene::Scene;

pub const CONTROLLER_PODS: &str = "/api/v1/namespaces/inferscale/pods";

fn setting(name: &str) -> PathBuf {
    std::env::var_os(name).expect("run this through make e2e-kind or make e2e-vm").into()
}

pub fn client() -> Client {
    Client::new(&setting("E2E_KUBECONFIG")).unwrap()
}

/// A checkout of the last release. The folder's name is also its image's tag.
pub fn previous() -> PathBuf {
    setting("E2E_PREVIOUS")
}

/// Runs a command of `scripts/kind.sh` or `scripts/vm.sh`, whichever made the cluster.
pub fn control(arguments: &[&str]) -> String {
    run(Command::new(setting("E2E_CLUSTER")).args(arguments), "").unwrap()
}

/// The names of the two nodes that run pods.
pub fn workers(client: &Client) -> [String; 2] {
    let list = [
        "get",
        "nodes",
        "--selector=!node-role.kubernetes.io/control-plane",
        "--output=jsonpath={.items[*].metadata.name}",
    ];
    let names: Vec<_> = client.kubectl(&list, "").unwrap().split(' ').map(str::to_owned).collect();
    names.try_into().unwrap()
}

/// The first command in a page's indented blocks that has every one of `words`.
pub fn documented(page: &Path, words: &[&str]) -> String {
    let text = std::fs::read_to_string(page).unwrap();
    let mut commands = text.lines().filter_map(|line| line.strip_prefix("    "));
    let command = commands.find(|command| words.iter().all(|word| command.contains(word)));
    let command = command.unwrap_or_else(|| panic!("{} has no command with {words:?}", page.display()));
    command.split(" # ").next().unwrap().trim().replace("REPOSITORY", REPOSITORY)
}

/// Runs a command line as a user would, at the top of a checkout.
pub fn shell(checkout: &Path, line: &str) -> String {
    let binaries = Path::new(crate::scene::BINARY).parent().unwrap().display();
    let mut bash = Command::new("bash");
    bash.env("PATH", format!("{binaries}:{}", std::env::var("PATH").unwrap())).current_dir(checkout);
    run(bash.args(["-o", "pipefail", "-c", line]), "").unwrap()
}

/// Leaves the cluster as it was before any version was installed.
pub fn remove_release() {
    let steps = "helm uninstall inferscale -n inferscale --ignore-not-found \
        && kubectl delete namespace inferscale --ignore-not-found && kubectl delete --ignore-not-found -f crds";
    shell(&repository(""), steps);
}

/// Changes some of the release's values.
pub fn set_values(client: &Client, values: &Value) {
    let upgrade = ["upgrade", "inferscale", "charts/inferscale", "-n", "inferscale", "--reuse-values"];
    let each = values.as_object().unwrap().iter().map(|(key, value)| format!("--set-json={key}={value}"));
    let each: Vec<_> = each.collect();
    client.helm(&upgrade.into_iter().chain(each.iter().map(String::as_str)).collect::<Vec<_>>()).unwrap();
}

/// Gives the chart an activator for the Service `chat` of the scene, until this is dropped.
pub struct Activator<'a>(&'a Scene);

impl<'a> Activator<'a> {
    pub fn install(scene: &'a Scene) -> Self {
        let namespace = &scene.namespace;
        let activator = json!({"name": "chat", "namespace": namespace, "upstream": format!("http://chat.{namespace}.svc:8000")});
        set_values(&scene.client, &json!({"activators": [activator]}));
        let activator = Self(scene);
        activator.await_rollout();
        activator
    }

    pub fn await_rollout(&self) {
        self.0.kubectl(&["rollout", "status", "deployment/chat-activator", "--timeout=10m"], "").unwrap();
    }
}

impl Drop for Activator<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs =
                ["logs", "--selector=app.kubernetes.io/instance=chat-activator", "--prefix", "--tail=40"];
            eprintln!("{}", self.0.kubectl(&logs, "").unwrap_or_default());
        }
        set_values(&self.0.client, &json!({"activators": []}));
    }
}

pub fn await_controller(client: &Client) {
    let status = ["-n", "inferscale", "rollout", "status", "deployment/inferscale", "--timeout=10m"];
    client.kubectl(&status, "").unwrap();
}

/// The controller's pod that holds the Lease, if one does.
pub fn leader(client: &Client) -> Option<Value> {
    let lease = client.get("/apis/coordination.k8s.io/v1/namespaces/inferscale/leases/inferscale").ok()?;
    let holder = lease["spec"]["holderIdentity"].as_str()?;
    let pods = client.get(CONTROLLER_PODS).ok()?;
    pods["items"].as_array()?.iter().find(|pod| holder.starts_with(name_of(pod))).cloned()
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// A pod security label that the API server enforces.
pub fn restrict(client: &Client, namespace: &str) {
    client
        .kubectl(&["label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted"], "")
        .unwrap();
}

pub fn docker(arguments: &[&str], input: &str) -> anyhow::Result<String> {
    run(Command::new("docker").args(arguments), input).map(|output| output.trim().to_owned())
}
