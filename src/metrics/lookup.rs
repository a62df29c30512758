//! Name resolution: which series on a page answer a user's metric name.

use std::collections::{BTreeMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use super::line::{Pairs, around_label, label};
use super::page::Series;
use super::table::{FirstUse, Raw, Row};
use super::{Absence, Aggregation, Histogram, Kind, Labels, Page, Statistic, Table};

/// Engines have a few dozen. Pooling series that each have their own takes time by the square.
const MAX_BOUNDS: usize = 500;

/// A metric as the user asked for it.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Query {
    pub name: String,
    pub match_labels: Labels,
    pub aggregation: Option<Aggregation>,
    pub statistic: Statistic,
    /// A strategy asks, not the user: with no engine label, any engine's spelling will do.
    pub implied: bool,
    /// A latency that a histogram's requests are held against.
    pub limit: Option<Duration>,
    /// On its engine's page that lacks it, it is 0.
    pub optional: bool,
    /// The user's word that it is 0 on any good page that lacks it.
    pub absent_is_zero: bool,
    /// A histogram's statistic is of every request since the server started.
    pub since_start: bool,
}

impl Query {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }
}

/// A raw name that may answer a query, and how to read it.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub raw: String,
    pub found: Found,
    pub combine: Aggregation,
    /// Converts the raw value to the row's unit.
    pub scale: f64,
    pub match_labels: Labels,
    /// The engine exposes it only once there is something to count.
    pub(super) born_on_first_use: bool,
    first_use: FirstUse,
    /// Other gauges that hold more of the same.
    plus: Vec<String>,
    kind: Option<Kind>,
    copies: Vec<String>,
    totals: Labels,
    gauge_totals: Labels,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    /// The user's own name is on the page.
    Exact,
    /// The name table gave it, for this engine.
    Table(String),
}

/// The names to try for one query on one engine, in order.
#[derive(Clone, Debug)]
pub struct Lookup {
    pub query: Query,
    /// Whether the table knows the metric as a ratio from 0 to 1.
    pub ratio: bool,
    candidates: Vec<Candidate>,
}

/// A metric's series at one moment, keyed by a hash of their labels.
#[derive(Clone, Debug, PartialEq)]
pub enum Figures {
    Gauge(BTreeMap<u64, f64>),
    Counter(BTreeMap<u64, f64>),
    Histogram(BTreeMap<u64, Histogram>),
}

impl Figures {
    /// Of a counter, because the meter remembers those: one that appears later has grown from 0.
    fn none() -> Self {
        Self::Counter(BTreeMap::new())
    }

    /// There is no series only where that means 0.
    pub(super) fn is_empty(&self) -> bool {
        match self {
            Self::Gauge(series) | Self::Counter(series) => series.is_empty(),
            Self::Histogram(series) => series.is_empty(),
        }
    }
}

impl Lookup {
    /// `engine` is the value of the pod's engine label, if it has one.
    pub fn new(table: &Table, query: &Query, engine: Option<&str>) -> Self {
        let engine = engine.and_then(|label| table.engine(label));
        let logical = table.row(&query.name).map(|(_, row)| row);
        // A row that is one slice of a name, or a rate of it, does not say what the name itself is.
        let describes = |raw: &Raw| {
            raw.kind.is_none()
                && raw.match_labels.iter().all(|(key, value)| query.match_labels.get(key) == Some(value))
        };
        // An engine that spells a name as the table does says nothing of what others mean by it.
        let known = table
            .uses_of(&query.name)
            .find(|(_, _, owner, raw)| describes(raw) && (logical.is_none() || engine == Some(*owner)));
        let candidate = |found, row: Option<&Row>, engine: Option<&str>, raw: &Raw| {
            let quirks = engine.and_then(|engine| table.quirks(engine));
            let kind = raw.kind.or(row.and_then(|row| row.kind));
            let first_use = quirks.and_then(|quirks| quirks.born_on_first_use.clone());
            let first_use = first_use.filter(|first_use| first_use.covers(&raw.name, kind));
            Candidate {
                raw: raw.name.clone(),
                found,
                combine: query
                    .aggregation
                    .or(raw.combine)
                    .or(row.and_then(|row| row.combine))
                    .unwrap_or_default(),
                scale: raw.scale.unwrap_or(1.0),
                kind,
                born_on_first_use: first_use.is_some() || query.absent_is_zero,
                first_use: first_use.unwrap_or_default(),
                plus: raw.plus.clone(),
                gauge_totals: quirks.and_then(|quirks| quirks.gauge_totals.clone()).unwrap_or_default(),
                match_labels: raw.match_labels.clone(),
                copies: quirks.and_then(|quirks| quirks.copies.clone()).unwrap_or_default(),
                totals: quirks.and_then(|quirks| quirks.totals.clone()).unwrap_or_default(),
            }
        };

        let row = known.map(|(_, row, _, _)| row).or(logical);
        let own = Raw {
            name: query.name.clone(),
            combine: known.and_then(|(.., raw)| raw.combine),
            ..Raw::default()
        };
        let mut candidates =
            vec![candidate(Found::Exact, row, known.map(|(_, _, engine, _)| engine).or(engine), &own)];
        let applies = |name: &str| engine.map_or(query.implied, |engine| engine == name);
        for (engine, spellings) in
            logical.iter().flat_map(|row| &row.engines).filter(|(name, _)| applies(name))
        {
            let found = Found::Table(engine.to_owned());
            candidates
                .extend(spellings.0.iter().map(|raw| candidate(found.clone(), logical, Some(engine), raw)));
        }
        let ratio = row.is_some_and(Row::is_ratio) && known.is_none_or(|(.., raw)| raw.scale.is_none());
        Self { query: query.clone(), ratio, candidates }
    }

    /// The raw names that a scan must keep for this lookup.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let all = self
            .candidates
            .iter()
            .flat_map(|one| [&one.raw].into_iter().chain(&one.plus).chain(&one.first_use.used));
        all.map(String::as_str)
    }

    /// The user's own name, which is always tried first.
    pub fn exact(&self) -> &Candidate {
        &self.candidates[0]
    }

    /// The first candidate that is on the page. Two spellings are never added together.
    pub fn resolve(&self, page: &Page) -> Option<&Candidate> {
        self.candidates.iter().find(|candidate| {
            let has =
                |name: &str| page.series(name).iter().any(|series| matches(series, &candidate.match_labels));
            has(&candidate.raw) || (has(&candidate.part("_count")) && has(&candidate.part("_sum")))
        })
    }

    /// What stands in for a metric that is not on a page of its engine, if the engine has yet to be
    /// used. On one that has been, a metric that is not there is missing.
    pub fn unborn(&self, page: &Page) -> Option<(&Candidate, Figures)> {
        let names = page.names.as_ref()?;
        let is_its_page = |one: &&Candidate| {
            names.iter().any(|name| one.first_use.prefixes.iter().any(|own| name.starts_with(own)))
        };
        let candidate = self.candidates.iter().find(is_its_page)?;
        let used = &candidate.first_use.used;
        let is_used = used.iter().flat_map(|name| page.series(name)).any(|series| series.value != 0.0);
        let figures = match candidate.kind? {
            Kind::Gauge => Figures::Gauge(BTreeMap::new()),
            Kind::Counter => Figures::Counter(BTreeMap::new()),
            Kind::Histogram => Figures::Histogram(BTreeMap::new()),
        };
        (!is_used).then_some((candidate, figures))
    }

    /// What stands in for a metric that is not on the page, where the query takes that for 0. A page
    /// with no metrics is no evidence of it; nor, for an optional one, is a page that lacks `required`.
    pub fn zero(&self, page: &Page, required: &Self) -> Option<Figures> {
        if self.query.absent_is_zero {
            page.names.as_ref().is_some_and(|names| !names.is_empty()).then(Figures::none)
        } else {
            (self.query.optional && required.resolve(page).is_some()).then(|| Figures::Gauge(BTreeMap::new()))
        }
    }

    pub fn figures(&self, candidate: &Candidate, page: &Page) -> Result<Figures, Absence> {
        match self.selected(candidate, page) {
            Err(Absence::NoSeriesMatch) if self.query.absent_is_zero => Ok(Figures::none()),
            figures => figures,
        }
    }

    fn selected(&self, candidate: &Candidate, page: &Page) -> Result<Figures, Absence> {
        let select = |name: &str, kind| candidate.select(page.series(name), &self.query.match_labels, kind);
        let series_of = |name: &str, kind| {
            let mut values = BTreeMap::new();
            for series in select(name, kind) {
                let value = Absence::check(series.value)? * candidate.scale;
                values
                    .entry(candidate.key(series, ""))
                    .and_modify(|copy: &mut f64| *copy = copy.max(value))
                    .or_insert(value);
            }
            Ok(values)
        };
        let values = |kind| {
            let mut values = series_of(&candidate.raw, kind)?;
            for name in &candidate.plus {
                series_of(name, kind)?
                    .into_iter()
                    .for_each(|(key, more)| *values.entry(key).or_insert(0.0) += more);
            }
            if values.is_empty() { Err(Absence::NoSeriesMatch) } else { Ok(values) }
        };
        let plain = !page.series(&candidate.raw).is_empty();
        let declared = page.kind(&candidate.raw);
        match if plain {
            candidate.kind.filter(|kind| *kind != Kind::Histogram).unwrap_or(declared)
        } else {
            Kind::Histogram
        } {
            Kind::Gauge => values(Kind::Gauge).map(Figures::Gauge),
            Kind::Counter => values(Kind::Counter).map(Figures::Counter),
            // One quantile of a summary is a figure that the server has already worked out.
            Kind::Histogram if plain && self.query.match_labels.contains_key("quantile") => {
                values(Kind::Gauge).map(Figures::Gauge)
            }
            Kind::Histogram => candidate
                .histograms(|suffix| select(&candidate.part(suffix), Kind::Histogram))
                .map(Figures::Histogram),
        }
    }
}

impl Candidate {
    fn part(&self, suffix: &str) -> String {
        [&self.raw, suffix].concat()
    }

    fn select<'a>(&self, all: &'a [Series], user_labels: &Labels, kind: Kind) -> Vec<&'a Series> {
        let mut chosen: Vec<_> =
            all.iter().filter(|one| matches(one, &self.match_labels) && matches(one, user_labels)).collect();
        for totals in
            [Some(&self.totals), (kind == Kind::Gauge).then_some(&self.gauge_totals)].into_iter().flatten()
        {
            if !totals.is_empty() && chosen.iter().any(|series| matches(series, totals)) {
                chosen.retain(|series| matches(series, totals));
            }
        }
        chosen
    }

    /// The same for copies of one series, in whatever order their labels stand.
    fn key(&self, series: &Series, without: &str) -> u64 {
        let telling = Pairs(&series.labels)
            .filter(|(name, _)| *name != without && !self.copies.iter().any(|copy| copy == name));
        telling.fold(0, |key, pair| {
            let mut hasher = DefaultHasher::new();
            pair.hash(&mut hasher);
            key.wrapping_add(hasher.finish())
        })
    }

    fn histograms<'a>(
        &self,
        part: impl Fn(&str) -> Vec<&'a Series>,
    ) -> Result<BTreeMap<u64, Histogram>, Absence> {
        let sums: BTreeMap<_, _> =
            part("_sum").into_iter().map(|sum| (self.key(sum, "le"), sum.value)).collect();
        let mut histograms = BTreeMap::new();
        for count in part("_count") {
            let key = self.key(count, "le");
            let sum = Absence::check(sums.get(&key).copied().unwrap_or(f64::NAN))? * self.scale;
            histograms
                .insert(key, Histogram { count: Absence::check(count.value)?, sum, buckets: Vec::new() });
        }
        // A histogram's buckets stand together and differ only in `le`, so one key serves them all.
        let mut previous = None;
        for bucket in part("_bucket") {
            let Some([before, bound, after]) = around_label(&bucket.labels, "le") else { continue };
            let key = match previous {
                Some((others, key)) if others == (before, after) => key,
                _ => self.key(bucket, "le"),
            };
            previous = Some(((before, after), key));
            let bound = bound.parse::<f64>().ok().filter(|bound| bound.is_finite());
            if let (Some(bound), Some(histogram)) = (bound, histograms.get_mut(&key)) {
                histogram.buckets.push((bound * self.scale, Absence::check(bucket.value)?));
            }
        }
        for histogram in histograms.values_mut() {
            // Reversed first so that, of copies, the last one wins here as it did for the count.
            histogram.buckets.reverse();
            histogram.buckets.sort_by(|a, b| a.0.total_cmp(&b.0));
            histogram.buckets.dedup_by_key(|bucket| bucket.0);
        }
        let bounds = || histograms.values().flat_map(Histogram::bounds);
        if bounds().count() > MAX_BOUNDS
            && bounds().map(f64::to_bits).collect::<HashSet<_>>().len() > MAX_BOUNDS
        {
            return Err(Absence::TooManyBounds(MAX_BOUNDS));
        }
        if histograms.is_empty() { Err(Absence::NoSeriesMatch) } else { Ok(histograms) }
    }
}

fn matches(series: &Series, labels: &Labels) -> bool {
    labels.iter().all(|(name, value)| label(&series.labels, name) == *value)
}
