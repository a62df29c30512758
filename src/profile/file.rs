//! Profiles on disk: JSON with a format version.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use serde::Serialize;
use serde_json::Value;

use super::Profile;
use crate::files;
use crate::text::clip;

/// Raised when a field changes its meaning. A new field does not raise it: readers skip those.
const FORMAT_VERSION: u32 = 1;

impl Profile {
    pub fn load(path: &Path) -> Result<Self> {
        Self::from_json(&files::read_text(path)?)
            .with_context(|| format!("cannot use {} as a profile", path.display()))
    }

    pub fn from_json(text: &str) -> Result<Self> {
        const FIX: &str = "write one with `inferscale profile --output FILE`";
        let value: Value =
            serde_json::from_str(text).map_err(|error| anyhow!("it is not JSON ({error}); {FIX}"))?;
        match value.get("formatVersion") {
            None => bail!("it has no formatVersion; {FIX}"),
            Some(version) if version.as_f64() == Some(FORMAT_VERSION.into()) => {}
            Some(version) => bail!(
                "its formatVersion is {}, and this release reads {FORMAT_VERSION}; use the release that wrote it",
                clip(&version.to_string(), 20)
            ),
        }
        if let Some(field) = negative_field(&value) {
            bail!("{} is negative, which no figure in a profile can be; {FIX}", clip(&field, 80));
        }
        serde_path_to_error::deserialize(value)
            .map_err(|error| anyhow!("{}; {FIX}", clip(&error.to_string(), 200)))
    }

    pub fn to_json(&self) -> Result<String> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Versioned<'a> {
            format_version: u32,
            #[serde(flatten)]
            profile: &'a Profile,
        }
        Ok(serde_json::to_string_pretty(&Versioned { format_version: FORMAT_VERSION, profile: self })? + "\n")
    }
}

fn negative_field(value: &Value) -> Option<String> {
    value.as_object()?.iter().find_map(|(name, value)| match value.as_f64() {
        Some(number) => (number < 0.0).then(|| name.clone()),
        None => negative_field(value).map(|inner| format!("{name}.{inner}")),
    })
}
