//! One scenario's namespace and controller, and the words that scenarios are written in.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use testbed::manifests::{
    autoscaler, autoscaler_path, condition, deployment, deployment_path, merged, pod_source,
};
use testbed::{Client, Cluster, Controller, Load, Options, wait_for};

pub const BINARY: &str = env!("CARGO_BIN_EXE_inferscale");
pub const STRATEGIES: [&str; 3] = ["KPA", "APA", "HPA"];
pub const QUEUE: &str = "vllm:num_requests_waiting";
pub const COOLDOWN: &str = "autoscaling.aibrix.ai/scale-down-cooldown-window";
/// Generous, as only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);
/// Real pods are slower, above all on emulated nodes.
const PATIENCE_WITH_REAL_PODS: Duration = Duration::from_secs(600);

/// A cluster with the chart installed at its defaults, and a kubeconfig for the chart's service account.
pub struct Stage {
    pub cluster: Cluster,
    pub account: PathBuf,
}

impl Stage {
    pub fn start(options: &Options) -> Arc<Self> {
        let cluster = Cluster::start(options).unwrap();
        let account = cluster.install_chart("inferscale", &[]).unwrap();
        Arc::new(Self { cluster, account })
    }

    /// The one that scenarios share unless they disturb the cluster itself.
    pub fn shared() -> Arc<Self> {
        static STAGE: LazyLock<Arc<Stage>> = LazyLock::new(|| Stage::start(&Options::default()));
        STAGE.clone()
    }
}

pub struct Scene {
    pub client: Client,
    pub namespace: String,
    pub controllers: Vec<Controller>,
    stage: Option<Arc<Stage>>,
}

impl Scene {
    /// For a scenario that runs on any cluster: the one in `E2E_KUBECONFIG`, where the chart is
    /// already running, else the local one.
    pub fn anywhere(namespace: &str) -> Self {
        let Some(kubeconfig) = std::env::var_os("E2E_KUBECONFIG") else { return Self::local(namespace, &[]) };
        let client = Client::new(Path::new(&kubeconfig)).unwrap();
        // A cluster that was kept may still hold the namespace of a run that was interrupted.
        client
            .kubectl(&["delete", "namespace", namespace, "--ignore-not-found", "--timeout=10m"], "")
            .unwrap();
        let scene = Self::with(client, namespace, None);
        scene.let_pods_view();
        scene
    }

    /// Stand-in engines in real pods watch their loads and their siblings.
    pub fn let_pods_view(&self) {
        let binding = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "engines"},
            "roleRef": {"kind": "ClusterRole", "name": "view"}, "subjects": [{"kind": "ServiceAccount", "name": "default"}]});
        self.create(&binding);
    }

    /// A namespace in the shared cluster, with a controller of its own.
    pub fn local(namespace: &str, arguments: &[&str]) -> Self {
        let mut scene = Self::bare(Stage::shared(), namespace);
        scene.start(arguments);
        scene
    }

    /// A namespace with no controller yet.
    pub fn bare(stage: Arc<Stage>, namespace: &str) -> Self {
        Self::with(stage.cluster.client.clone(), namespace, Some(stage))
    }

    /// A second view of another scene's namespace, for a thread that only watches.
    pub fn beside(stage: Arc<Stage>, namespace: &str) -> Self {
        Self {
            client: stage.cluster.client.clone(),
            namespace: namespace.to_owned(),
            controllers: Vec::new(),
            stage: Some(stage),
        }
    }

    fn with(client: Client, namespace: &str, stage: Option<Arc<Stage>>) -> Self {
        client.create_namespace(namespace).unwrap();
        Self { client, namespace: namespace.to_owned(), controllers: Vec::new(), stage }
    }

    pub fn stage(&self) -> &Stage {
        self.stage.as_ref().expect("a local cluster")
    }

    pub fn cluster(&self) -> &Cluster {
        &self.stage().cluster
    }

    pub fn start(&mut self, arguments: &[&str]) {
        self.start_as(&self.stage().account.clone(), arguments);
    }

    pub fn start_as(&mut self, kubeconfig: &Path, arguments: &[&str]) {
        self.start_with(Command::new(BINARY), kubeconfig, arguments);
    }

    pub fn start_with(&mut self, mut command: Command, kubeconfig: &Path, arguments: &[&str]) {
        // Variables, so that a scenario's own flags override them. A proxy that is not there must not matter.
        command.envs([
            ("INFERSCALE_SCRAPE_INTERVAL", "250ms"),
            ("INFERSCALE_SCRAPE_TIMEOUT", "5s"),
            ("HTTP_PROXY", "http://proxy.invalid"),
        ]);
        command.env("INFERSCALE_NAMESPACE", &self.namespace);
        self.controllers
            .push(Controller::start_with(self.cluster(), command, kubeconfig, arguments).unwrap());
    }

    /// Installs the chart for this namespace alone with more `--set` values, and gives its kubeconfig.
    pub fn release(&self, values: &[&str]) -> PathBuf {
        let own = format!("namespaces={{{}}}", self.namespace);
        let sets = values.iter().copied().chain([own.as_str()]).flat_map(|value| ["--set", value]);
        self.cluster()
            .install_chart(&self.namespace, &sets.chain(["--skip-crds"]).collect::<Vec<_>>())
            .unwrap()
    }

    pub fn create(&self, object: &Value) -> Value {
        self.client.create(&self.namespace, object).unwrap()
    }

    pub fn kubectl(&self, arguments: &[&str], input: &str) -> anyhow::Result<String> {
        self.client.kubectl(&[&["--namespace", &self.namespace], arguments].concat(), input)
    }

    /// Runs the binary as the cluster's administrator.
    pub fn inferscale(&self, arguments: &[&str], input: &str) -> anyhow::Result<String> {
        let mut command = Command::new(BINARY);
        testbed::run(
            command.args(arguments).args(["-n", &self.namespace]).env("KUBECONFIG", &self.client.kubeconfig),
            input,
        )
    }

    pub fn load(&self, app: &str, load: &Load) {
        self.client.set_load(&self.namespace, app, load).unwrap();
        if let Some(stage) = &self.stage {
            let arrived = || {
                stage.cluster.world.load(&self.namespace, app).is_some_and(|now| json!(now) == json!(load))
            };
            self.until("the load to arrive", arrived);
        }
    }

    /// A Deployment under `load`, with all its pods ready.
    pub fn fleet(&self, name: &str, replicas: u32, load: &Load) {
        self.fleet_with(name, replicas, load, json!({}));
    }

    /// As [`Self::fleet`], with `template` laid over the pod template.
    pub fn fleet_with(&self, name: &str, replicas: u32, load: &Load, template: Value) {
        self.load(name, load);
        self.create(&merged(deployment(name, replicas), json!({"spec": {"template": template}})));
        self.until_ready(name, replicas);
        if self.stage.is_none() {
            // Each real pod learns by a watch of its own how many share the load, and until then shows too much.
            std::thread::sleep(Duration::from_secs(3));
        }
    }

    pub fn until_ready(&self, name: &str, replicas: u32) {
        self.until(&format!("{replicas} ready pods of {name}"), || {
            self.workload(name)["status"]["readyReplicas"].as_u64().unwrap_or(0) == u64::from(replicas)
        });
    }

    pub fn workload(&self, name: &str) -> Value {
        self.client.get(&deployment_path(&self.namespace, name)).unwrap_or_default()
    }

    pub fn replicas(&self, name: &str) -> Option<u64> {
        self.workload(name)["spec"]["replicas"].as_u64()
    }

    pub fn autoscaler(&self, name: &str) -> Value {
        self.client.get(&autoscaler_path(&self.namespace, name)).unwrap_or_default()
    }

    pub fn edit(&self, name: &str, patch: Value) {
        self.client.patch(&autoscaler_path(&self.namespace, name), &patch).unwrap();
    }

    pub fn pods(&self, app: &str) -> Vec<Value> {
        let mut list = self
            .client
            .get(&format!("/api/v1/namespaces/{}/pods?labelSelector=app%3D{app}", self.namespace))
            .unwrap();
        serde_json::from_value(list["items"].take()).unwrap()
    }

    /// The `host:port` of a one-pod server that answers as `load` says.
    pub fn server(&self, name: &str, load: &Load) -> String {
        self.fleet(name, 1, load);
        format!("{}:8000", self.pods(name)[0]["status"]["podIP"].as_str().unwrap())
    }

    /// The sizes that an autoscaler has set, of the last five.
    pub fn history(&self, name: &str) -> Vec<u64> {
        let autoscaler = self.autoscaler(name);
        let events = autoscaler["status"]["scalingHistory"].as_array().into_iter().flatten();
        events
            .filter(|event| event["success"] == true)
            .filter_map(|event| event["newScale"].as_u64())
            .collect()
    }

    /// The arithmetic behind an autoscaler's first change.
    pub fn first_reason(&self, name: &str) -> String {
        self.until("a history", || !self.history(name).is_empty());
        self.autoscaler(name)["status"]["scalingHistory"][0]["reason"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn until(&self, what: &str, mut done: impl FnMut() -> bool) {
        let patience = if self.stage.is_some() { PATIENCE } else { PATIENCE_WITH_REAL_PODS };
        wait_for(what, patience, || Ok(done())).unwrap();
    }

    #[track_caller]
    pub fn reaches(&self, name: &str, replicas: u64) {
        self.until(&format!("{name} to have {replicas} replicas"), || self.replicas(name) == Some(replicas));
    }

    /// Waits for a condition on the present spec to have `reason`, and gives its message.
    #[track_caller]
    pub fn reports(&self, name: &str, kind: &str, reason: &str) -> String {
        let mut found = Value::Null;
        self.until(&format!("{name} to report {kind}: {reason}"), || {
            let autoscaler = self.autoscaler(name);
            found = condition(&autoscaler, kind).clone();
            found["reason"] == reason && found["observedGeneration"] == autoscaler["metadata"]["generation"]
        });
        found["message"].as_str().unwrap().to_owned()
    }

    /// Asserts that `holds` for longer than the window and the cooldown of [`quick`] together.
    #[track_caller]
    pub fn throughout(&self, mut holds: impl FnMut()) {
        let end = Instant::now() + Duration::from_secs(if self.stage.is_some() { 5 } else { 15 });
        while Instant::now() < end {
            holds();
            std::thread::sleep(Duration::from_millis(400));
        }
    }

    #[track_caller]
    pub fn stay(&self, names: &[impl AsRef<str>], replicas: u64) {
        self.throughout(|| {
            names.iter().for_each(|name| {
                assert_eq!(self.replicas(name.as_ref()), Some(replicas), "{}", name.as_ref())
            })
        });
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "{}",
                self.kubectl(&["get", "podautoscalers,deployments", "-o", "wide"], "").unwrap_or_default()
            );
            self.controllers
                .iter()
                .for_each(|controller| eprintln!("--- {}\n{}", controller.address, controller.process.log()));
        }
        if self.stage.is_none() {
            if std::thread::panicking() {
                let logs = [
                    "logs",
                    "--namespace=inferscale",
                    "--selector=app.kubernetes.io/name=inferscale",
                    "--tail=40",
                ];
                for arguments in [&["get", "pods", "-o", "wide"][..], &["describe", "podautoscalers"], &logs]
                {
                    eprintln!("{}", self.kubectl(arguments, "").unwrap_or_default());
                }
            }
            let _ = self.client.delete(&format!("/api/v1/namespaces/{}", self.namespace));
        }
    }
}

/// An autoscaler whose windows and cooldown last seconds, for the Deployment of the same name.
pub fn quick(name: &str, strategy: &str, source: Value) -> Value {
    let patch = json!({"metadata": {"annotations": {COOLDOWN: "2s"}}, "spec": {"observeWindowSeconds": 2, "panicWindowSeconds": 1}});
    merged(autoscaler(name, strategy, source), patch)
}

/// [`quick`] KPA on the queue, at 10 a pod, with `spec` laid over it.
pub fn on_queue(name: &str, spec: Value) -> Value {
    merged(quick(name, "KPA", pod_source(QUEUE, "10")), json!({"spec": spec}))
}

/// Runs a scenario for each strategy at once. It gets a name for its workload, and the strategy.
pub fn each_strategy(scenario: impl Fn(&str, &str) + Sync) {
    std::thread::scope(|scope| {
        for strategy in STRATEGIES {
            scope.spawn(|| scenario(&strategy.to_lowercase(), strategy));
        }
    });
}

pub fn labelled(engine: &str) -> Value {
    json!({"metadata": {"labels": {"model.aibrix.ai/engine": engine}}})
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected `{part}` in:\n{text}");
}
