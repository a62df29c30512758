//! Profiles on disk: JSON with a format version.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Serialize;
use serde_json::Value;
use tempfile::NamedTempFile;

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

/// A path that is known to take a file, so that a long run is not lost to a typing error.
pub struct Destination(PathBuf);

impl Destination {
    pub fn check(path: &Path) -> Result<Self> {
        // Through a link, it is the file behind it that is replaced.
        let destination = Self(path.canonicalize().unwrap_or_else(|_| path.to_owned()));
        ensure!(
            (path.is_file() || !path.exists()) && !path.as_os_str().as_encoded_bytes().ends_with(b"/"),
            "{} is not a regular file; name one, or print the profile with `-o json`",
            path.display()
        );
        destination.draft()?;
        Ok(destination)
    }

    /// A reader finds the old file or the new one, never a part of either.
    pub fn write(&self, profile: &Profile) -> Result<()> {
        let (mut draft, json) = (self.draft()?, profile.to_json()?);
        (draft.write_all(json.as_bytes()))
            .and_then(|()| draft.as_file().sync_all())
            .and_then(|()| draft.persist(&self.0).map(drop).map_err(|refused| refused.error))
            .with_context(|| format!("cannot write {}", self.0.display()))
    }

    fn draft(&self) -> Result<NamedTempFile> {
        let folder = self.0.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder);
        draft.map_err(|error| {
            anyhow!(
                "cannot write {}: {}; name a file in a folder that you can write to",
                self.0.display(),
                error.kind()
            )
        })
    }
}

fn negative_field(value: &Value) -> Option<String> {
    value.as_object()?.iter().find_map(|(name, value)| match value.as_f64() {
        Some(number) => (number < 0.0).then(|| name.clone()),
        None => negative_field(value).map(|inner| format!("{name}.{inner}")),
    })
}
