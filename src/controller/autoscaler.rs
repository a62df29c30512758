//! A PodAutoscaler as the cache holds it. It is watched untyped and parsed here, one by one, so that
//! a resource that does not parse fails alone and not the whole list.

use std::sync::Arc;

use jiff::Timestamp;
use kube::api::DynamicObject;

use super::store::{Entry, tag};
use crate::api::status::Status;
use crate::api::{Config, Findings, Metadata, TargetRef};
use crate::core::MemberId;

pub struct Autoscaler {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub generation: Option<i64>,
    pub deleting: bool,
    pub parsed: Arc<Parsed>,
    pub status: Status,
    pub seniority: Seniority,
}

pub struct Parsed {
    pub config: Option<Config>,
    pub findings: Findings,
    /// The name and target of each pool. For an invalid spec, those that could be read all the same.
    pub targets: Vec<(String, TargetRef)>,
    /// Of the uid, generation, annotations and labels: a change of status does not parse the spec again.
    fingerprint: u64,
}

/// Lower acts first. Creation times are whole seconds, so ties go to the one that was not already
/// waiting, and then to the one seen first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seniority(Option<Timestamp>, bool, Option<u64>);

pub const DUPLICATE: &str = "DuplicateAutoscaler";

pub fn workload_tag(target: &TargetRef) -> u64 {
    tag((&target.group, &target.kind, &target.name))
}

impl Autoscaler {
    pub fn is_shadow(&self) -> bool {
        self.parsed.config.as_ref().is_some_and(|config| config.main().is_shadow)
    }

    pub fn member_id(&self) -> MemberId {
        let [namespace, name, uid] =
            [&self.namespace, &self.name, &self.uid].map(|text| text.as_str().into());
        MemberId { namespace, name, uid }
    }
}

impl Entry for Autoscaler {
    type Object = DynamicObject;

    fn trim(DynamicObject { metadata, data, .. }: DynamicObject, previous: Option<&Self>) -> Self {
        let meaning = Metadata::of(&metadata);
        let (namespace, uid) = (metadata.namespace.unwrap_or_default(), metadata.uid.unwrap_or_default());
        let previous = previous.filter(|previous| previous.uid == uid);
        let fingerprint = tag((&uid, metadata.generation, &meaning));
        let parsed = previous
            .map(|previous| previous.parsed.clone())
            .filter(|parsed| parsed.fingerprint == fingerprint);
        let parsed = parsed.unwrap_or_else(|| {
            let (config, findings) = Config::parse(&meaning, &data["spec"]);
            let targets = match &config {
                Some(config) => config.pools().map(|pool| (pool.name.clone(), pool.target.clone())).collect(),
                None => Config::targets(&meaning, &data["spec"]),
            };
            Arc::new(Parsed { config, findings, targets, fingerprint })
        });
        let status = Status::of(&data);
        let seniority = previous.map(|previous| previous.seniority).unwrap_or_else(|| {
            let waiting =
                status.condition("AbleToScale").is_some_and(|condition| condition.reason == DUPLICATE);
            let version = metadata.resource_version.and_then(|version| version.parse().ok());
            Seniority(metadata.creation_timestamp.map(|time| time.0), waiting, version)
        });
        let (name, deleting) = (metadata.name.unwrap_or_default(), metadata.deletion_timestamp.is_some());
        Self { namespace, name, uid, generation: metadata.generation, deleting, parsed, status, seniority }
    }

    fn tags(&self) -> Vec<u64> {
        self.parsed
            .targets
            .iter()
            .filter(|_| !self.deleting)
            .map(|(_, target)| workload_tag(target))
            .collect()
    }
}
