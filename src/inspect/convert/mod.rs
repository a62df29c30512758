//! Other autoscalers' resources, as PodAutoscalers.
//!
//! Every field of the input is either read by a rule here or named in a note, and every manifest
//! has passed the checks of `inferscale check --offline`.

mod auth;
mod cron;
mod draft;
mod field;
mod hpa;
mod keda;
mod metadata;
mod prometheus;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use anyhow::Result;
use serde_json::Value;

use self::draft::Draft;
use self::field::ReadTracker;
pub use self::field::{Level, Note};
use crate::api::manifest;
use crate::text::clip;

#[derive(Debug)]
pub struct Conversion {
    /// Such as `ScaledObject chat/llama`.
    pub origin: String,
    /// YAML, unless a note is an error.
    pub manifest: Option<String>,
    pub notes: Vec<Note>,
}

/// One conversion for each autoscaler among `objects`, and the origins of the objects that are passed over.
pub fn convert(objects: &[Value]) -> (Vec<Conversion>, Vec<String>) {
    let (mut conversions, mut passed_over) = (Vec::new(), Vec::new());
    let mut names = HashSet::new();
    for object in objects {
        let known = conversions.len();
        match kind(object) {
            "ScaledObject" => conversions.push(convert_one(object, |root| keda::draft(root, objects))),
            "HorizontalPodAutoscaler" if is_made_by_one_of(object, objects) => {
                passed_over.push(format!("{}, which its ScaledObject stands for", origin(object)));
            }
            "HorizontalPodAutoscaler" => conversions.push(convert_one(&hpa::unfolded(object), hpa::draft)),
            "ScaledJob" | "HTTPScaledObject" => conversions.push(convert_one(object, |root| {
                root.key("kind").error("has no counterpart; keep it under KEDA");
                None
            })),
            "TriggerAuthentication" | "ClusterTriggerAuthentication" => {}
            _ => passed_over.push(origin(object)),
        }
        // An HPA and a ScaledObject may share a name, and their PodAutoscalers may not.
        let name = ["namespace", "name"].map(|key| object["metadata"][key].as_str());
        if let Some(new) =
            conversions.get_mut(known).filter(|new| new.manifest.is_some() && !names.insert(name))
        {
            let message = "is an earlier manifest's too, which this one would replace; rename one".into();
            new.notes.push(Note {
                level: Level::Warning,
                field: "PodAutoscaler metadata.name".into(),
                message,
            });
        }
    }
    (conversions, passed_over)
}

fn kind(object: &Value) -> &str {
    object["kind"].as_str().unwrap_or_default()
}

fn origin(object: &Value) -> String {
    let [namespace, name] = ["namespace", "name"].map(|key| object["metadata"][key].as_str());
    let kind = object["kind"].as_str().unwrap_or("(no kind)");
    let namespace = namespace.map(|namespace| format!("{namespace}/")).unwrap_or_default();
    clip(&format!("{kind} {namespace}{}", name.unwrap_or("(unnamed)")), 200)
}

fn is_made_by_one_of(hpa: &Value, objects: &[Value]) -> bool {
    hpa::scaled_object(hpa).is_some_and(|name| {
        objects.iter().any(|object| {
            kind(object) == "ScaledObject"
                && object["metadata"]["name"] == name
                && object["metadata"]["namespace"] == hpa["metadata"]["namespace"]
        })
    })
}

fn convert_one(object: &Value, draft: impl FnOnce(&field::Field) -> Option<Draft>) -> Conversion {
    let tracker = ReadTracker::default();
    let root = tracker.root("", object);
    let draft = draft(&root);
    if draft.is_some() {
        for key in ["apiVersion", "kind", "status"] {
            root.key(key).skip();
        }
        root.name_the_unread();
    }
    let mut notes = tracker.into_notes();
    let is_sound = |notes: &[Note]| notes.iter().all(|note| note.level != Level::Error);
    let manifest = draft.filter(|_| is_sound(&notes)).and_then(|draft| {
        checked(&draft.into_manifest(), &mut notes)
            .map_err(|error| {
                let message = format!("cannot be written as YAML ({error})");
                notes.push(Note { level: Level::Error, field: "PodAutoscaler".into(), message });
            })
            .ok()
    });
    notes.sort_by_key(|note| note.level);
    Conversion { origin: origin(object), manifest: manifest.filter(|_| is_sound(&notes)), notes }
}

/// Checks the very text that the user gets.
fn checked(document: &Value, notes: &mut Vec<Note>) -> Result<String> {
    let yaml = serde_saphyr::to_string(document)?;
    for findings in manifest::parse(&yaml)?.autoscalers.into_iter().map(|manifest| manifest.findings) {
        for (level, problems) in [(Level::Error, findings.errors), (Level::Warning, findings.warnings)] {
            notes.extend(problems.into_iter().map(|problem| Note {
                level,
                field: format!("PodAutoscaler {}", problem.field),
                message: problem.message,
            }));
        }
    }
    Ok(yaml)
}
