//! Workloads and the resources that own them, from files or from the cluster, as plain documents.

use std::collections::BTreeMap;
use std::fmt;

use futures::future::join_all;
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::Value;

use super::list::documents;
use crate::api::TargetRef;
use crate::cluster::{Api, Trouble, read};
use crate::text::clip;

/// The kinds that run an engine, own one that does, or scale one, by API group.
const KINDS: [(&str, &[&str]); 14] = [
    ("apps", &["Deployment", "StatefulSet"]),
    ("autoscaling", &["HorizontalPodAutoscaler"]),
    ("autoscaling.aibrix.ai", &["PodAutoscaler"]),
    ("apps.nvidia.com", &["NIMService"]),
    ("disaggregatedset.x-k8s.io", &["DisaggregatedSet", "DisaggregatedSetRoleScaler"]),
    ("grove.io", &["PodClique"]),
    ("kaito.sh", &["InferenceSet", "Workspace", "MultiRoleInference"]),
    ("leaderworkerset.x-k8s.io", &["LeaderWorkerSet"]),
    (
        "nvidia.com",
        &["DynamoGraphDeployment", "DynamoComponentDeployment", "DynamoGraphDeploymentScalingAdapter"],
    ),
    ("ome.io", &["InferenceService"]),
    ("production-stack.vllm.ai", &["VLLMRuntime"]),
    ("ray.io", &["RayCluster"]),
    ("serving.kserve.io", &["InferenceService", "LLMInferenceService", "LLMInferenceServiceConfig"]),
    ("workloads.x-k8s.io", &["RoleBasedGroup", "RoleBasedGroupScalingAdapter", "RoleInstanceSet"]),
];
/// More owners in a row than any platform has. It ends a circle of them.
const MOST_OWNERS: usize = 8;

/// By namespace, group, kind and name.
#[derive(Default)]
pub struct Objects(BTreeMap<[String; 4], Value>);

#[derive(Clone, Copy)]
pub struct Object<'a> {
    pub namespace: &'a str,
    pub group: &'a str,
    pub kind: &'a str,
    pub name: &'a str,
    /// Null for an owner that could not be read.
    pub document: &'a Value,
    all: &'a Objects,
}

fn group_of(document: &Value) -> &str {
    document["apiVersion"].as_str().and_then(|version| version.split_once('/')).map_or("", |(group, _)| group)
}

impl Objects {
    /// It replaces one of the same name. `namespace` is for a document that names none.
    pub fn add(&mut self, document: Value, namespace: &str) {
        let metadata = &document["metadata"];
        if let Some((kind, name)) = document["kind"].as_str().zip(metadata["name"].as_str()) {
            let key = [metadata["namespace"].as_str().unwrap_or(namespace), group_of(&document), kind, name];
            self.0.insert(key.map(str::to_owned), document);
        }
    }

    /// Adds those of a namespace, or of all. Gives what could not be listed.
    pub async fn add_listed(&mut self, api: &Api, namespace: Option<&str>) -> Result<Vec<Trouble>, Trouble> {
        let groups = read(|| api.client.list_api_groups()).await;
        let groups = groups.map_err(|error| error.trouble("ApiUnavailable", "list the API groups"))?.groups;
        let lists = KINDS
            .iter()
            .filter_map(|(name, kinds)| Some((groups.iter().find(|group| group.name == *name)?, *kinds)));
        let lists = lists.flat_map(|(group, kinds)| {
            // The first version is the preferred one, but not every kind has it.
            let resources = |kind| {
                group
                    .versions
                    .iter()
                    .map(|one| GroupVersionKind::gvk(&group.name, &one.version, kind))
                    .collect()
            };
            kinds.iter().copied().map(resources).map(|versions| list(api, versions, namespace))
        });
        let mut troubles = Vec::new();
        for listed in join_all(lists).await {
            match listed {
                Ok(documents) => documents.into_iter().for_each(|document| self.add(document, "")),
                Err(trouble) => troubles.push(trouble),
            }
        }
        Ok(troubles)
    }

    fn entry<'a>(
        &'a self,
        ([namespace, group, kind, name], document): (&'a [String; 4], &'a Value),
    ) -> Object<'a> {
        Object { namespace, group, kind, name, document, all: self }
    }

    pub fn iter(&self) -> impl Iterator<Item = Object<'_>> {
        self.0.iter().map(|entry| self.entry(entry))
    }

    /// By namespace, group, kind and name.
    pub fn get(&self, key: [&str; 4]) -> Option<Object<'_>> {
        self.0.get_key_value(&key.map(str::to_owned)).map(|entry| self.entry(entry))
    }

    pub fn target(&self, namespace: &str, target: &TargetRef) -> Option<Object<'_>> {
        self.get([namespace, &target.group, &target.kind, &target.name])
    }
}

async fn list(
    api: &Api,
    versions: Vec<GroupVersionKind>,
    namespace: Option<&str>,
) -> Result<Vec<Value>, Trouble> {
    for resource in versions.iter().map(ApiResource::from_gvk) {
        match documents(api, &resource, namespace).await {
            Ok(found) => return Ok(found),
            Err(error) if error.code == Some(404) => {}
            Err(error) => {
                return Err(
                    error.trouble("ApiUnavailable", &format!("list {}.{}", resource.plural, resource.group))
                );
            }
        }
    }
    Ok(Vec::new())
}

impl<'a> Object<'a> {
    pub fn spec(self) -> &'a Value {
        &self.document["spec"]
    }

    pub fn label(self, key: &str) -> Option<&'a str> {
        self.document["metadata"]["labels"][key].as_str()
    }

    pub fn annotation(self, key: &str) -> Option<&'a str> {
        self.document["metadata"]["annotations"][key].as_str()
    }

    /// Its controller, or else its first owner.
    pub fn owner(self) -> Option<Self> {
        let all = self.document["metadata"]["ownerReferences"].as_array()?;
        let owner = all.iter().find(|owner| owner["controller"] == true).or(all.first())?;
        let (group, kind, name) = (group_of(owner), owner["kind"].as_str()?, owner["name"].as_str()?);
        Some(self.beside(group, kind, name).unwrap_or(Self {
            group,
            kind,
            name,
            document: &Value::Null,
            ..self
        }))
    }

    /// Itself, and then each owner of the one before.
    pub fn lineage(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |one| one.owner()).take(MOST_OWNERS)
    }

    /// Another object of its namespace.
    pub fn beside(self, group: &str, kind: &str, name: &str) -> Option<Self> {
        self.all.get([self.namespace, group, kind, name])
    }

    /// All of one kind in its namespace.
    pub fn all_beside(self, group: &str, kind: &str) -> impl Iterator<Item = Self> + use<'a> {
        let first = [self.namespace, group, kind, ""].map(str::to_owned);
        let rest = self.all.0.range(first.clone()..).take_while(move |(key, _)| key[..3] == first[..3]);
        rest.map(move |entry| self.all.entry(entry))
    }

    /// The template of the pod that serves.
    pub fn template(self) -> Option<&'a Value> {
        let places = [
            "/template",
            "/leaderWorkerTemplate/leaderTemplate",
            "/leaderWorkerTemplate/workerTemplate",
            "/roleInstanceTemplate/components/0/template",
        ];
        places
            .iter()
            .filter_map(|place| self.spec().pointer(place))
            .find(|one| one["spec"]["containers"].is_array())
    }

    /// Of that pod. Grove's PodClique has a spec with no template around it.
    pub fn pod_spec(self) -> Option<&'a Value> {
        self.template().map(|template| &template["spec"]).or(self.spec().get("podSpec"))
    }

    /// Of that pod, or else its own.
    pub fn pod_label(self, key: &str) -> Option<&'a str> {
        self.template().and_then(|template| template["metadata"]["labels"][key].as_str()).or(self.label(key))
    }

    pub fn key(self) -> [&'a str; 4] {
        [self.namespace, self.group, self.kind, self.name]
    }
}

impl fmt::Display for Object<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", clip(self.kind, 63), clip(self.name, 253))
    }
}
