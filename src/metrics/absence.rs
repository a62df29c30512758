//! Why a page that was read still gave no value, and what the user can do about it.

use std::collections::BTreeSet;

use super::Table;
use crate::text;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Absence {
    /// With the names that the page does have, if they were listed.
    #[error("the metric is not on the page")]
    NotFound(Option<BTreeSet<String>>),
    #[error("the reply holds no metrics; check port and path")]
    NotMetrics,
    #[error("the metric is there, but no series has the labels in matchLabels")]
    NoSeriesMatch,
    #[error("the value is NaN or infinite")]
    NotANumber,
    #[error("the value is negative")]
    Negative,
    #[error("the metric has no buckets, so only `statistic: mean` can be read")]
    NoBuckets,
    #[error("its series have more than {0} different bucket bounds; pick fewer with matchLabels")]
    TooManyBounds(usize),
    #[error("a rate needs two samples, and this was the first")]
    FirstSample,
}

impl Absence {
    /// A value that can stand for load, or why this one cannot.
    pub fn check(value: f64) -> Result<f64, Self> {
        match value {
            _ if !value.is_finite() => Err(Self::NotANumber),
            _ if value < 0.0 => Err(Self::Negative),
            _ => Ok(value),
        }
    }

    /// The message where the usual one names a field that `spec.objective` does not have.
    pub fn under_objective(&self, name: &str) -> Option<String> {
        let what = match self {
            Self::NotFound(_) | Self::NoSeriesMatch => "is not exposed",
            Self::NoBuckets => "has no buckets",
            Self::TooManyBounds(_) => "has too many different bucket bounds",
            _ => return None,
        };
        Some(format!(
            "`{name}` {what}, and the objective needs it; check the objective's port and path, or add this engine's name for it to the name table"
        ))
    }

    pub fn not_found(names: Option<BTreeSet<String>>) -> Self {
        if names.as_ref().is_some_and(BTreeSet::is_empty) { Self::NotMetrics } else { Self::NotFound(names) }
    }
}

impl Table {
    /// What to write in place of `name`, given the names that `holder` ("pod", "endpoint") has.
    pub fn suggest(
        &self,
        name: &str,
        names: &BTreeSet<String>,
        holder: &str,
        engine: Option<&str>,
    ) -> String {
        let missing = format!("`{name}` is not exposed");
        let logical = self.meaning(name);
        let spellings = logical.and_then(|key| self.row(key)).into_iter().flat_map(|(_, row)| &row.engines);
        let mut on_page = spellings
            .flat_map(|(engine, raws)| raws.0.iter().map(move |raw| (engine, raw)))
            .filter(|(_, raw)| names.contains(&raw.name));
        if let Some((its_engine, raw)) = on_page.next() {
            let label = format!("label the pod `model.aibrix.ai/engine={its_engine}`");
            let other_way = match (holder, self.row(name), logical) {
                ("pod", Some(_), _) => format!(", or {label}"),
                ("pod", None, Some(logical)) => format!(", or write `{logical}` and {label}"),
                _ => String::new(),
            };
            return format!("{missing}; the {holder} has `{}`. Write that name{other_way}.", raw.name);
        }

        let offered = names.iter().map(String::as_str).filter(|name| !name.ends_with("_created"));
        // `num_requests_running` is spelt much like `num_requests_waiting`, and is another thing.
        let may_mean_it = |other: &&str| logical.is_none() || self.meaning(other).is_none();
        let advice = match text::close(name, offered.filter(may_mean_it)) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("the {holder} has nothing like it. `inferscale metrics` lists what it has."),
        };
        let unknown = engine.filter(|label| self.engine(label).is_none()).map_or(String::new(), |label| {
            let known = self.engines().collect::<Vec<_>>().join(", ");
            format!(
                " The engine label `{}` is not in the name table, which has {known}.",
                text::clip(label, 63)
            )
        });
        format!("{missing}; {advice}{unknown}")
    }
}
