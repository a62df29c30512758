//! Other autoscalers that have a manifest's target.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use crate::api::{Config, Findings, Metadata, PoolConfig, TargetRef};
use crate::text::clip;

/// More than this would bury the other findings.
const MOST_NAMED: usize = 3;

/// Each autoscaler is parsed once and filed under its target, so a manifest meets only its own rivals.
#[derive(Default)]
pub struct Rivals(HashMap<Target, BTreeMap<Rival, Option<Owner>>>);

#[derive(PartialEq, Eq, Hash)]
struct Target {
    namespace: String,
    kind: String,
    name: String,
    /// A PodAutoscaler's group and role. An HPA or a ScaledObject is matched without them.
    exactly: Option<(String, Option<String>)>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rival {
    kind: String,
    name: String,
}

/// Such as "its ScaledObject chat".
type Owner = String;

/// Whether [`Rivals::add`] takes it.
pub fn is_autoscaler(document: &Value) -> bool {
    matches!(document["kind"].as_str(), Some("PodAutoscaler" | "HorizontalPodAutoscaler" | "ScaledObject"))
}

impl Target {
    fn of(namespace: &str, target: &TargetRef) -> Self {
        let (group, kind, name, role) = target.replicas();
        let exactly = Some((group.to_owned(), role.map(str::to_owned)));
        Self { namespace: namespace.to_owned(), kind: kind.to_owned(), name: name.to_owned(), exactly }
    }
}

impl Rivals {
    /// Adds a PodAutoscaler that is no shadow, an HPA or a ScaledObject. `namespace` is for one that names none.
    pub fn add(&mut self, document: &Value, namespace: &str) {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (metadata, reference) = (&document["metadata"], &document["spec"]["scaleTargetRef"]);
        let namespace = metadata["namespace"].as_str().unwrap_or(namespace);
        let targets = if document["kind"] == "PodAutoscaler" {
            let config = Config::parse(&Metadata::of_json(metadata), &document["spec"]).0;
            config
                .iter()
                .flat_map(Config::pools)
                .filter(|pool| !pool.is_shadow)
                .map(|pool| Target::of(namespace, &pool.target))
                .collect()
        } else {
            let kind = reference["kind"].as_str().unwrap_or("Deployment").to_owned();
            vec![Target {
                namespace: namespace.to_owned(),
                kind,
                name: text(&reference["name"]),
                exactly: None,
            }]
        };
        for target in targets {
            let owner = metadata["ownerReferences"].get(0);
            let owner = owner
                .map(|owner| clip(&format!("its {} {}", text(&owner["kind"]), text(&owner["name"])), 320));
            let rival = Rival { kind: text(&document["kind"]), name: clip(&text(&metadata["name"]), 253) };
            self.0.entry(target).or_default().insert(rival, owner);
        }
    }

    /// The autoscalers that have a target, the manifest's own included.
    fn on(&self, namespace: &str, target: &TargetRef) -> impl Iterator<Item = (&Rival, &Option<Owner>)> {
        let whole = (!target.scales_role).then(|| Target { exactly: None, ..Target::of(namespace, target) });
        let keys = [Some(Target::of(namespace, target)), whole];
        keys.map(|key| self.0.get(&key?)).into_iter().flatten().flatten()
    }

    /// Names the rivals of the PodAutoscaler `name`, but for those that the findings name already.
    pub fn note(&self, namespace: &str, name: &str, pool: &PoolConfig, findings: &mut Findings) {
        let is_itself = |rival: &Rival| rival.kind == "PodAutoscaler" && rival.name == name;
        let others = self.on(namespace, &pool.target).filter(|(rival, _)| !is_itself(rival));
        for (Rival { kind, name }, owner) in others.take(MOST_NAMED) {
            let consequence = match (&**kind, owner) {
                ("PodAutoscaler", _) => {
                    "only the older would act; delete one, or give this one its name".to_owned()
                }
                (_, owner) => {
                    let fix = match owner {
                        None => "delete it".to_owned(),
                        Some(owner) if owner.starts_with("its ScaledObject") => format!("delete {owner}"),
                        Some(owner) => format!("turn off the autoscaling of {owner}"),
                    };
                    let otherwise =
                        if pool.is_shadow { "" } else { ", or make this one a shadow until then" };
                    format!("the two would undo each other; {fix}{otherwise}")
                }
            };
            pool.note_rival(
                format!("{kind} {name} also scales {}, and {consequence}", pool.target),
                findings,
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use testbed::manifests::{autoscaler, merged, pod_source};

    use super::*;

    /// The autoscalers that the first of 1,200 is compared with, and the errors that it gets.
    fn work(target_of: fn(usize) -> usize) -> (usize, usize) {
        let document = |number: usize| {
            let target =
                json!({"spec": {"scaleTargetRef": {"name": format!("model-{}", target_of(number))}}});
            merged(autoscaler(&format!("a-{number}"), "KPA", pod_source("q", "1")), target)
        };
        let (mut rivals, mut findings) = (Rivals::default(), Findings::default());
        (0..1200).for_each(|number| rivals.add(&document(number), "prod"));
        rivals.add(&document(1), "staging");
        let config = Config::parse(&Metadata::default(), &document(0)["spec"]).0.unwrap();
        rivals.note("prod", "a-0", config.main(), &mut findings);
        (rivals.on("prod", &config.main().target).count(), findings.errors.len())
    }

    #[test]
    fn a_manifest_meets_only_the_autoscalers_of_its_own_target_however_many_others_there_are() {
        assert_eq!(work(|number| number), (1, 0));
        assert_eq!(work(|number| number / 2), (2, 1));
        assert_eq!(work(|_| 0).1, MOST_NAMED);
    }
}
