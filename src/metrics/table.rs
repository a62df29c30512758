//! The name table: what each engine calls a logical metric, and how its series combine.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{files, text};

pub type Labels = BTreeMap<String, String>;

const BUILT_IN: &str = include_str!("engines.yaml");
const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Gauge,
    Counter,
    Histogram,
}

/// How one pod's series become one value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Aggregation {
    #[default]
    Sum,
    Avg,
    Max,
    Min,
}

impl Aggregation {
    /// Nothing for no values: an absent series is never a zero.
    pub fn of(self, values: impl IntoIterator<Item = f64>) -> Option<f64> {
        let mut count = 0.0;
        let combined = values.into_iter().inspect(|_| count += 1.0).reduce(|a, b| match self {
            _ if a.is_nan() || b.is_nan() => f64::NAN,
            Self::Sum | Self::Avg => a + b,
            Self::Max => a.max(b),
            Self::Min => a.min(b),
        })?;
        Some(if self == Self::Avg { combined / count } else { combined })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    version: Option<u32>,
    #[serde(default)]
    engines: BTreeMap<String, Engine>,
    #[serde(default)]
    metrics: BTreeMap<String, Row>,
    #[serde(skip)]
    index: Index,
}

#[derive(Clone, Debug, Default)]
struct Index {
    /// From an engine's name or alias, in lower case, to its key.
    engines: HashMap<String, String>,
    /// From a logical name or an alias to its row's key.
    rows: HashMap<String, String>,
    /// From a raw name to the rows and engines that list it, with its place in each list.
    uses: HashMap<String, Vec<(String, String, usize)>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Engine {
    #[serde(default)]
    aliases: Vec<String>,
    /// Labels across which a series repeats, and so counts once.
    pub copies: Option<Vec<String>>,
    /// Label values that mark a series as the total of its siblings.
    pub totals: Option<Labels>,
    /// The same, on gauges alone.
    pub gauge_totals: Option<Labels>,
    pub born_on_first_use: Option<FirstUse>,
}

/// The series that an engine exposes only once it has served a request.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FirstUse {
    kinds: Vec<Kind>,
    /// How the engine's names begin.
    pub prefixes: Vec<String>,
    /// Counters that are above zero once it has served one.
    pub used: Vec<String>,
}

impl FirstUse {
    pub fn covers(&self, raw: &str, kind: Option<Kind>) -> bool {
        kind.is_some_and(|kind| self.kinds.contains(&kind))
            && self.prefixes.iter().any(|own| raw.starts_with(own))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Row {
    #[serde(default)]
    aliases: Vec<String>,
    pub kind: Option<Kind>,
    unit: Option<String>,
    pub combine: Option<Aggregation>,
    #[serde(default)]
    pub engines: BTreeMap<String, Spellings>,
}

/// One engine's raw names for a row, newest first.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub(super) struct Spellings(pub Vec<Raw>);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Raw {
    pub name: String,
    #[serde(default)]
    pub match_labels: Labels,
    pub kind: Option<Kind>,
    pub combine: Option<Aggregation>,
    pub scale: Option<f64>,
    /// Names whose series are added to this one's, where the page has them.
    #[serde(default)]
    pub plus: Vec<String>,
}

impl TryFrom<serde_json::Value> for Spellings {
    type Error = String;

    /// A name, a `{name: ...}` map, or a list of either.
    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        use serde_json::Value;
        let raw = |value| {
            let raw = match value {
                Value::String(name) => Raw { name, ..Raw::default() },
                map @ Value::Object(_) => {
                    serde_path_to_error::deserialize(map).map_err(|error| error.to_string())?
                }
                other => return Err(format!("{other} is not a metric name")),
            };
            if let Some(name) =
                [&raw.name].into_iter().chain(&raw.plus).find(|name| !Table::is_metric_name(name))
            {
                return Err(format!(
                    "`{}` is not a metric name; labels go in matchLabels",
                    text::clip(name, 80)
                ));
            }
            if raw.scale.is_some_and(|scale| !(scale.is_finite() && scale > 0.0)) {
                return Err(format!("the scale of `{}` must be above 0", raw.name));
            }
            Ok(raw)
        };
        let list = match value {
            Value::Array(list) => list,
            single => vec![single],
        };
        list.into_iter().map(raw).collect::<Result<_, _>>().map(Self)
    }
}

impl Row {
    pub fn is_ratio(&self) -> bool {
        self.unit.as_deref() == Some("ratio")
    }
}

impl Table {
    /// The built-in table, with a user's file laid over it.
    pub fn load(file: Option<&Path>) -> Result<Self> {
        let mut table = Self::default();
        table.extend(BUILT_IN).context("the built-in name table")?;
        if let Some(file) = file {
            table
                .extend(&files::read_text(file)?)
                .with_context(|| format!("name table {}", file.display()))?;
        }
        Ok(table)
    }

    /// Adds engines and rows. In a row that exists, what is given replaces what was there, engine by engine.
    pub(super) fn extend(&mut self, yaml: &str) -> Result<()> {
        for file in files::yaml_documents::<Self>(yaml)? {
            let version = file.version.unwrap_or(FORMAT_VERSION);
            ensure!(
                version == FORMAT_VERSION,
                "version {version} is not known; this release reads version {FORMAT_VERSION}"
            );
            for (name, given) in file.engines {
                let key = self.add_engine(&name, &given.aliases);
                let engine = self.engines.entry(key).or_default();
                engine.copies = given.copies.or(engine.copies.take());
                engine.totals = given.totals.or(engine.totals.take());
                engine.gauge_totals = given.gauge_totals.or(engine.gauge_totals.take());
                engine.born_on_first_use = given.born_on_first_use.or(engine.born_on_first_use.take());
            }
            for (name, row) in file.metrics {
                self.add_row(&name, row)?;
            }
        }
        self.index.uses.clear();
        for (logical, row) in &self.metrics {
            for (engine, spellings) in &row.engines {
                for (place, raw) in spellings.0.iter().enumerate() {
                    let uses = self.index.uses.entry(raw.name.clone()).or_default();
                    uses.push((logical.clone(), engine.clone(), place));
                }
            }
        }
        Ok(())
    }

    /// Gives the engine's key.
    fn add_engine(&mut self, name: &str, aliases: &[String]) -> String {
        let key = self.engine(name).map_or_else(|| name.to_lowercase(), str::to_owned);
        for name in aliases.iter().chain([&key]) {
            self.index.engines.entry(name.to_ascii_lowercase()).or_insert_with(|| key.clone());
        }
        self.engines.entry(key.clone()).or_default();
        key
    }

    fn add_row(&mut self, name: &str, given: Row) -> Result<()> {
        ensure!(Self::is_metric_name(name), "metrics: `{}` is not a metric name", text::clip(name, 80));
        let key = self.row(name).map_or(name, |(key, _)| key).to_owned();
        if given.kind.is_none() && !self.metrics.contains_key(&key) {
            let near = text::close(name, self.logical_names());
            let hint = near.map(|near| format!(" (or did you mean `{near}`?)")).unwrap_or_default();
            bail!("metrics.{name} is a new row, so it needs a kind: gauge, counter or histogram{hint}");
        }
        for alias in &given.aliases {
            if let Some((other, _)) = self.row(alias).filter(|(other, _)| *other != key) {
                bail!("metrics.{name}.aliases: `{alias}` already names the row {other}");
            }
        }
        let engines: Vec<_> =
            given.engines.into_iter().map(|(name, raw)| (self.add_engine(&name, &[]), raw)).collect();
        self.index
            .rows
            .extend(given.aliases.into_iter().chain([key.clone()]).map(|name| (name, key.clone())));
        let row = self.metrics.entry(key).or_default();
        row.kind = given.kind.or(row.kind);
        row.unit = given.unit.or(row.unit.take());
        row.combine = given.combine.or(row.combine);
        row.engines.extend(engines);
        Ok(())
    }

    pub fn is_metric_name(name: &str) -> bool {
        name.starts_with(|first: char| !first.is_ascii_digit()) && name.bytes().all(super::line::is_name_byte)
    }

    /// The table's name for the engine that a label value means, in any letter case.
    pub fn engine(&self, label: &str) -> Option<&str> {
        self.index.engines.get(&label.trim().to_ascii_lowercase()).map(String::as_str)
    }

    pub fn engines(&self) -> impl Iterator<Item = &str> {
        self.engines.keys().map(String::as_str)
    }

    pub fn logical_names(&self) -> impl Iterator<Item = &str> {
        self.metrics.keys().map(String::as_str)
    }

    /// The logical name and the engine of a raw name.
    pub fn logical_name(&self, raw: &str) -> Option<(&str, &str)> {
        self.uses_of(raw)
            .min_by_key(|(_, _, _, raw)| raw.kind.is_some())
            .map(|(name, _, engine, _)| (name, engine))
    }

    /// The logical name that `name` is, or is an alias or an engine's spelling of.
    pub fn meaning(&self, name: &str) -> Option<&str> {
        self.row(name).map(|(key, _)| key).or_else(|| self.logical_name(name).map(|(key, _)| key))
    }

    pub(super) fn quirks(&self, engine: &str) -> Option<&Engine> {
        self.engines.get(engine)
    }

    /// The row of a logical name or one of its aliases, with its key.
    pub(super) fn row(&self, name: &str) -> Option<(&str, &Row)> {
        let (key, row) = self.metrics.get_key_value(self.index.rows.get(name)?)?;
        Some((key, row))
    }

    /// Every place where a raw name stands: logical name, row, engine and entry.
    pub(super) fn uses_of(&self, name: &str) -> impl Iterator<Item = (&str, &Row, &str, &Raw)> {
        self.index.uses.get(name).into_iter().flatten().filter_map(|(logical, engine, place)| {
            let row = self.metrics.get(logical)?;
            Some((logical.as_str(), row, engine.as_str(), row.engines.get(engine)?.0.get(*place)?))
        })
    }
}
