//! PodAutoscalers in files, checked with no cluster.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use kube::{CustomResourceExt, Resource};
use serde_json::{Value, json};

use super::budget::{GpuBudget, Terms};
use super::{Config, Findings, Metadata, PodAutoscaler, object_name, schema_check};
use crate::files;

#[derive(Debug)]
pub struct Manifest {
    pub name: String,
    pub namespace: Option<String>,
    /// Present when the findings hold no error.
    pub config: Option<Config>,
    pub findings: Findings,
    pub document: Value,
}

#[derive(Debug)]
pub struct BudgetManifest {
    pub name: String,
    /// Present when the findings hold no error.
    pub terms: Option<Terms>,
    pub findings: Findings,
}

#[derive(Debug, Default)]
pub struct Manifests {
    pub autoscalers: Vec<Manifest>,
    pub budgets: Vec<BudgetManifest>,
    /// The documents of other kinds.
    pub others: Vec<Value>,
}

/// Reads YAML or JSON, with any number of documents or a `List`; `-` is standard input.
pub fn load(path: &Path) -> Result<Manifests> {
    parse(&files::read_text(path)?).with_context(|| format!("{} is not valid YAML", path.display()))
}

pub fn parse(text: &str) -> Result<Manifests> {
    let mut found = Manifests::default();
    for document in files::objects(text)? {
        if is_meant_as_budget(&document) {
            found.budgets.push(BudgetManifest::check(&document));
        } else if is_meant_as_ours(&document) {
            found.autoscalers.push(Manifest::check(document));
        } else {
            found.others.push(document);
        }
    }
    Ok(found)
}

/// A misspelt `kind` or `apiVersion` must be reported, not skipped. Knative has a PodAutoscaler too.
fn is_meant_as_ours(document: &Value) -> bool {
    let [api_version, kind] =
        ["apiVersion", "kind"].map(|key| document[key].as_str().unwrap_or("").to_lowercase());
    api_version.starts_with(&*PodAutoscaler::group(&()))
        || (kind == "podautoscaler" && !api_version.contains("knative"))
        || !document["spec"]["scalingStrategy"].is_null() && !document["spec"]["maxReplicas"].is_null()
}

fn is_meant_as_budget(document: &Value) -> bool {
    let [api_version, kind] =
        ["apiVersion", "kind"].map(|key| document[key].as_str().unwrap_or("").to_lowercase());
    api_version.starts_with(&*GpuBudget::group(&())) || kind == "gpubudget"
}

impl Manifest {
    fn check(document: Value) -> Self {
        static SCHEMA: LazyLock<Value> = LazyLock::new(schema::<PodAutoscaler>);
        let metadata = Metadata::of_json(&document["metadata"]);
        let (config, meaning) = Config::parse(&metadata, &document["spec"]);
        let (name, findings) = with_faults_of_shape(&document, &SCHEMA, meaning);
        let config = config.filter(|_| findings.errors.is_empty());
        Self { name, namespace: metadata.namespace, config, findings, document }
    }
}

impl BudgetManifest {
    fn check(document: &Value) -> Self {
        static SCHEMA: LazyLock<Value> = LazyLock::new(schema::<GpuBudget>);
        let (terms, meaning) = Terms::parse(&document["spec"]);
        let (name, findings) = with_faults_of_shape(document, &SCHEMA, meaning);
        Self { name, terms: terms.filter(|_| findings.errors.is_empty()), findings }
    }
}

/// Also gives the document's name.
fn with_faults_of_shape(document: &Value, schema: &Value, meaning: Findings) -> (String, Findings) {
    let mut findings = Findings::default();
    schema_check::check("", document, schema, &mut findings);
    let name = document["metadata"]["name"].as_str();
    findings.take("metadata.name", name.map_or(Ok(()), object_name));
    // A fault of shape also fails the parse, in a less helpful way; it is reported once.
    let is_new = |field: &str| !findings.errors.iter().any(|known| known.field.starts_with(field));
    let fresh: Vec<_> = meaning.errors.into_iter().filter(|problem| is_new(&problem.field)).collect();
    findings.errors.extend(fresh);
    findings.warnings.extend(meaning.warnings);
    (name.unwrap_or("(unnamed)").to_owned(), findings)
}

/// The CRD's schema, with the parts of a manifest that the API server checks by other means.
fn schema<K: CustomResourceExt + Resource<DynamicType = ()>>() -> Value {
    let text_map = json!({"type": "object", "additionalProperties": {"type": "string"}});
    let spec =
        super::crd::crd::<K>()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
            .take();
    json!({"type": "object", "required": ["apiVersion", "kind", "metadata", "spec"], "properties": {
        "apiVersion": {"type": "string", "enum": [K::api_version(&())]},
        "kind": {"type": "string", "enum": [K::kind(&())]},
        "metadata": {"type": "object", "required": ["name"], "properties": {
            "name": {"type": "string"}, "namespace": {"type": "string"}, "labels": text_map, "annotations": text_map,
            "generateName": {}, "uid": {}, "resourceVersion": {}, "generation": {}, "creationTimestamp": {}, "selfLink": {},
            "deletionTimestamp": {}, "deletionGracePeriodSeconds": {}, "finalizers": {}, "ownerReferences": {}, "managedFields": {},
        }},
        "spec": spec,
        "status": {},
    }})
}
