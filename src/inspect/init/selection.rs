//! `KIND/NAME`, as kubectl takes it.

use std::str::FromStr;

use crate::api::object_name;
use crate::inspect::objects::{Object, Objects};
use crate::text::{clip, close};

const SHORT_NAMES: [(&str, &str); 7] = [
    ("deploy", "deployment"),
    ("sts", "statefulset"),
    ("lws", "leaderworkerset"),
    ("isvc", "inferenceservice"),
    ("llmisvc", "llminferenceservice"),
    ("dgd", "dynamographdeployment"),
    ("rbg", "rolebasedgroup"),
];

#[derive(Clone, Debug)]
pub struct WorkloadFilter {
    /// In lower case, and in the singular.
    kind: String,
    group: Option<String>,
    name: String,
}

impl FromStr for WorkloadFilter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) =
            text.trim().split_once('/').ok_or("write a kind and a name, such as deployment/chat")?;
        object_name(name)?;
        let kind = kind.to_lowercase();
        let (kind, group) =
            kind.split_once('.').map_or((&*kind, None), |(kind, group)| (kind, Some(group.to_owned())));
        let short = SHORT_NAMES.iter().find(|(short, _)| *short == kind).map(|(_, long)| *long);
        Ok(Self {
            kind: short.unwrap_or(kind.strip_suffix('s').unwrap_or(kind)).to_owned(),
            group,
            name: name.to_owned(),
        })
    }
}

impl WorkloadFilter {
    fn is_of_kind(&self, object: Object) -> bool {
        object.kind.eq_ignore_ascii_case(&self.kind)
            && self.group.as_ref().is_none_or(|group| group == object.group)
    }

    /// Whether it names the object, or one of its owners.
    pub(super) fn covers(&self, object: Object) -> bool {
        object.lineage().any(|one| one.name == self.name && self.is_of_kind(one))
    }

    pub(super) fn not_found(&self, objects: &Objects) -> String {
        let near = close(&self.name, objects.iter().filter(|one| self.is_of_kind(*one)).map(|one| one.name));
        let hint = near
            .map_or("check the namespace, or run init with no name to see what it finds".into(), |near| {
                format!("the nearest is {near}")
            });
        format!("there is no {}/{} among the kinds that init knows; {hint}", clip(&self.kind, 63), self.name)
    }
}
