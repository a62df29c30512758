//! Successive figures of one metric on one server, turned into a value each time.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::{Absence, Aggregation, Candidate, Figures, Histogram, Query};
use crate::core::Tail;

#[derive(Clone, Debug, PartialEq)]
pub struct Measure {
    /// A gauge's value, a counter's rate a second, or a histogram's statistic over the window.
    pub value: f64,
    /// A gauge's largest series.
    pub largest: f64,
    /// Where the query has a limit: the requests a second since the last page, and how many were slow.
    pub against_limit: Option<(f64, Tail)>,
    /// Those requests themselves, if there were any.
    pub timed: Option<Histogram>,
}

#[derive(Clone, Debug, Default)]
pub struct Meter {
    /// Of a counter or a histogram.
    past: Option<Box<Past>>,
}

#[derive(Clone, Debug, Default)]
struct Past {
    raw: String,
    /// The last two pages, newest first. With one alone, a total that was wrong once would read as a
    /// leap and then as a restart: two bad values from one bad sample.
    pages: VecDeque<(Duration, Figures)>,
    /// What a histogram gained in each recent round that had requests, by series if they stay apart.
    gains: VecDeque<(Duration, u64, Histogram)>,
}

/// What a series has grown from.
enum Origin<'a, T> {
    /// A page that long ago, and whether it is the one before the last.
    Page(&'a T, Duration, bool),
    /// It was born or reset within that time.
    Zero(Duration),
}

impl Meter {
    pub fn read(
        &mut self,
        candidate: &Candidate,
        figures: Figures,
        query: &Query,
        window: Duration,
        now: Duration,
    ) -> Result<Measure, Absence> {
        let plain = |value| Measure { value, largest: 0.0, against_limit: None, timed: None };
        let measure = match &figures {
            Figures::Gauge(series) => {
                let values = || series.values().copied();
                let value = Absence::check(candidate.combine.of(values()).unwrap_or(0.0))?;
                return Ok(Measure { largest: values().fold(0.0, f64::max), ..plain(value) });
            }
            Figures::Histogram(series) if query.since_start => {
                let of_one = |one: &Histogram| {
                    query.statistic.quantile().map_or(one.mean(), |share| one.quantile(share))
                };
                return Absence::check(series.values().filter_map(of_one).fold(0.0, f64::max)).map(plain);
            }
            Figures::Counter(series) => self.past(candidate, now).rate(candidate, series, now).map(plain),
            Figures::Histogram(series) => {
                self.past(candidate, now).statistic(candidate, series, query, window, now)
            }
        };
        let pages = &mut self.past(candidate, now).pages;
        pages.truncate(1);
        pages.push_front((now, figures));
        measure.and_then(|measure| Absence::check(measure.value).map(|_| measure))
    }

    /// Under another raw name it starts again, unless it was idle, and so had no name yet.
    fn past(&mut self, candidate: &Candidate, now: Duration) -> &mut Past {
        let past = self.past.get_or_insert_default();
        if past.raw != candidate.raw {
            past.raw.clone_from(&candidate.raw);
            past.pages.retain(|(_, figures)| figures.is_empty());
            past.gains.clear();
        }
        past.pages.retain(|(at, _)| *at < now);
        past
    }
}

impl Past {
    /// Of the last two pages, the one on which the series was highest without being above what it
    /// is now. `find` gives it, with its height and whether it was no higher.
    fn origin<'a, T>(
        &'a self,
        candidate: &Candidate,
        now: Duration,
        find: impl Fn(&'a Figures) -> Option<(&'a T, f64, bool)>,
    ) -> Option<Origin<'a, T>> {
        let (mut best, mut known) = (None, candidate.born_on_first_use);
        for (age, (at, figures)) in self.pages.iter().enumerate() {
            let Some((series, height, fits)) = find(figures) else { continue };
            known = true;
            if fits && best.as_ref().is_none_or(|(highest, _)| height > *highest) {
                best = Some((height, Origin::Page(series, now - *at, age > 0)));
            }
        }
        let last = self.pages.front().filter(|_| known);
        best.map(|(_, origin)| origin).or(last.map(|(at, _)| Origin::Zero(now - *at)))
    }

    fn rate(
        &self,
        candidate: &Candidate,
        series: &BTreeMap<u64, f64>,
        now: Duration,
    ) -> Result<f64, Absence> {
        let rates = series.iter().filter_map(|(key, value)| {
            let origin = self.origin(candidate, now, |figures| match figures {
                Figures::Counter(earlier) => earlier.get(key).map(|then| (then, *then, then <= value)),
                _ => None,
            });
            Some(match origin? {
                Origin::Page(then, span, _) => (value - then) / span.as_secs_f64(),
                Origin::Zero(span) => value / span.as_secs_f64(),
            })
        });
        candidate.combine.of(rates).or(series.is_empty().then_some(0.0)).ok_or(Absence::FirstSample)
    }

    /// `max` and `min` compare the series; otherwise their observations are pooled.
    fn statistic(
        &mut self,
        candidate: &Candidate,
        series: &BTreeMap<u64, Histogram>,
        query: &Query,
        window: Duration,
        now: Duration,
    ) -> Result<Measure, Absence> {
        let apart = query.limit.is_none() && matches!(candidate.combine, Aggregation::Max | Aggregation::Min);
        let (mut gained, mut longest, mut last_was_wrong) = (BTreeMap::new(), Duration::ZERO, false);
        for (key, new) in series {
            let origin = self.origin(candidate, now, |figures| match figures {
                Figures::Histogram(earlier) => earlier
                    .get(key)
                    .map(|then| (then, then.count, then.count <= new.count && then.sum <= new.sum)),
                _ => None,
            });
            let (gain, span) = match origin {
                Some(Origin::Page(then, span, skips_last)) => {
                    last_was_wrong |= skips_last;
                    (new.since(then), span)
                }
                Some(Origin::Zero(span)) => (new.clone(), span),
                None => continue,
            };
            longest = longest.max(span);
            pool(&mut gained, if apart { *key } else { 0 }, gain);
        }
        if gained.is_empty() && !series.is_empty() {
            self.gains.clear();
            return Err(Absence::FirstSample);
        }
        let against = |limit: Duration| match gained.get(&0) {
            Some(gain) => {
                Tail::around(limit.as_secs_f64(), gain.count, gain.sum, gain.buckets.iter().copied())
                    .map(|tail| (gain.count / longest.as_secs_f64(), tail))
                    .ok_or(Absence::NoBuckets)
            }
            None => Ok((0.0, Tail::default())),
        };
        let against_limit = query.limit.map(against).transpose()?;
        let timed = gained.get(&0).filter(|gain| query.limit.is_some() && gain.count > 0.0).cloned();

        let wrong = self.pages.front().map(|(at, _)| *at).filter(|_| last_was_wrong);
        self.gains.retain(|(at, ..)| *at + window > now && Some(*at) != wrong);
        let quantile = query.statistic.quantile();
        self.gains.extend(gained.into_iter().filter(|(_, gain)| gain.count > 0.0).map(|(key, gain)| {
            (now, key, if quantile.is_some() { gain } else { Histogram { buckets: Vec::new(), ..gain } })
        }));
        let mut pools: BTreeMap<u64, Histogram> = BTreeMap::new();
        self.gains.iter().for_each(|(_, key, gain)| pools.entry(*key).or_default().add(gain));
        let figure =
            |pool: &Histogram| quantile.map_or_else(|| pool.mean(), |quantile| pool.quantile(quantile));
        // A server that answered and had no requests is idle, not missing.
        let value =
            candidate.combine.of(pools.values().filter_map(figure)).or(pools.is_empty().then_some(0.0));
        Ok(Measure { value: value.ok_or(Absence::NoBuckets)?, largest: 0.0, against_limit, timed })
    }
}

fn pool(pools: &mut BTreeMap<u64, Histogram>, key: u64, gain: Histogram) {
    match pools.get_mut(&key) {
        Some(pool) => pool.add(&gain),
        None => drop(pools.insert(key, gain)),
    }
}
