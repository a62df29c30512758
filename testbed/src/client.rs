//! Blocking access to any cluster, as the user of a kubeconfig.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use http::Method;
use serde_json::{Value, json};

use crate::{Load, repository, run, runtime, tool};

#[derive(Clone)]
pub struct Client {
    pub kube: kube::Client,
    pub kubeconfig: PathBuf,
}

impl Client {
    pub fn new(kubeconfig: &Path) -> Result<Self> {
        let file = kube::config::Kubeconfig::read_from(kubeconfig)?;
        let kube = runtime().block_on(async {
            anyhow::Ok(kube::Config::from_custom_kubeconfig(file, &Default::default()).await?.try_into()?)
        })?;
        Ok(Self { kube, kubeconfig: kubeconfig.to_owned() })
    }

    /// A PATCH is a merge patch.
    pub fn request(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        let content_type =
            if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = http::Request::builder()
            .method(&method)
            .uri(path)
            .header("content-type", content_type)
            .header("user-agent", "testbed");
        let reply = runtime()
            .block_on(self.kube.request_text(request.body(body)?))
            .with_context(|| format!("{method} {path}"))?;
        Ok(serde_json::from_str(&reply).unwrap_or(Value::String(reply)))
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.request(Method::GET, path, &Value::Null)
    }

    pub fn patch(&self, path: &str, patch: &Value) -> Result<Value> {
        self.request(Method::PATCH, path, patch)
    }

    pub fn delete(&self, path: &str) -> Result<Value> {
        self.request(Method::DELETE, path, &Value::Null)
    }

    /// Creates an object whose plural is its kind with an `s`. An empty namespace is the cluster's scope.
    pub fn create(&self, namespace: &str, object: &Value) -> Result<Value> {
        let [version, kind] = ["apiVersion", "kind"].map(|key| object[key].as_str().unwrap_or_default());
        let root = if version.contains('/') { "apis" } else { "api" };
        let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
        self.request(Method::POST, &format!("/{root}/{version}{scope}/{}s", kind.to_lowercase()), object)
    }

    pub fn create_namespace(&self, name: &str) -> Result<Value> {
        self.create("", &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))
    }

    /// Sets the load of the pods labelled `app=<app>`. It lives in a ConfigMap, so that stand-in
    /// engines in real containers follow it as the stand-in node does.
    pub fn set_load(&self, namespace: &str, app: &str, load: &Load) -> Result<()> {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": app}, "data": {"load": serde_json::to_string(load)?}});
        self.patch(&format!("/api/v1/namespaces/{namespace}/configmaps/{app}"), &map)
            .or_else(|_| self.create(namespace, &map))
            .map(drop)
    }

    fn command(&self, program: &str) -> Result<Command> {
        let mut command = tool(program)?;
        command
            .env("KUBECONFIG", &self.kubeconfig)
            .env("KUBECACHEDIR", self.kubeconfig.with_file_name("cache"))
            .current_dir(repository(""));
        Ok(command)
    }

    /// Runs in the top folder of the checkout.
    pub fn kubectl(&self, arguments: &[&str], input: &str) -> Result<String> {
        run(self.command("kubectl")?.args(arguments), input)
    }

    pub fn helm(&self, arguments: &[&str]) -> Result<String> {
        run(self.command("helm")?.args(arguments), "")
    }

    /// Applies a file, a folder or (for `-`) `input`, and waits for its CRDs to be served.
    pub fn apply_crds(&self, path: &str, input: &str) -> Result<()> {
        self.kubectl(&["apply", "--server-side", "-f", path], input)?;
        self.wait_for_crds()
    }

    pub fn wait_for_crds(&self) -> Result<()> {
        crate::wait_for("CRDs to be established", std::time::Duration::from_secs(60), || {
            let crds = self.get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions")?;
            let served = |crd: &Value| {
                let (spec, text) =
                    (&crd["spec"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
                self.get(&format!(
                    "/apis/{}/{}/{}",
                    text(&spec["group"]),
                    text(&spec["versions"][0]["name"]),
                    text(&spec["names"]["plural"])
                ))
                .is_ok()
            };
            Ok(crds["items"].as_array().into_iter().flatten().all(served))
        })
    }
}
