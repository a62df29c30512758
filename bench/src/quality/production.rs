//! A production model's clients, as ServeGen's authors fitted them, and requests drawn from those.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use inferscale::harness::{Engine, Recorder, Request, Traffic, trace};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, Gamma, Weibull};
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub const DAY: f64 = 86_400.0;
pub const WEEK: f64 = 7.0 * DAY;
const ROW_SECONDS: f64 = 600.0;
/// A model's two files are its name with these endings.
pub const RATES: &str = "-rates.csv.gz";
const LENGTHS: &str = "-lengths.csv.gz";

/// One client's ten minutes.
#[derive(Clone, Copy, Deserialize)]
struct Row {
    seconds: f64,
    client: u32,
    requests_per_second: f64,
    gaps: Gaps,
    shape: f64,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Gaps {
    Gamma,
    Weibull,
}

/// A client's equally likely lengths, from one moment on.
struct LengthMix {
    since: f64,
    prompts: Vec<u32>,
    outputs: Vec<u32>,
    /// The replica-seconds that the mean request takes on the default engine.
    work: f64,
}

#[derive(Clone)]
pub struct Production {
    pub name: String,
    /// In order of time.
    rows: Vec<Row>,
    /// By client, in order of time.
    lengths: Arc<BTreeMap<u32, Vec<LengthMix>>>,
}

fn read_table<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let read = || {
        let rows = csv::Reader::from_reader(trace::open(std::fs::File::open(path)?)?).into_deserialize();
        anyhow::Ok(rows.collect::<csv::Result<_>>()?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

impl LengthMix {
    fn new(since: f64, prompts: &str, outputs: &str) -> Result<Self> {
        let numbers = |cell: &str| cell.split(' ').map(str::parse).collect::<Result<Vec<u32>, _>>();
        let (prompts, outputs, engine) = (numbers(prompts)?, numbers(outputs)?, Engine::default());
        let work =
            |&prompt| outputs.iter().map(move |&output| engine.work(&Request { at: 0.0, prompt, output }));
        let work = prompts.iter().flat_map(work).sum::<f64>() / (prompts.len() * outputs.len()) as f64;
        Ok(Self { since, prompts, outputs, work })
    }
}

impl Production {
    pub fn read(folder: &Path, name: &str) -> Result<Self> {
        let mut rows: Vec<Row> = read_table(&folder.join(format!("{name}{RATES}")))?;
        rows.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        let mut lengths = BTreeMap::<u32, Vec<_>>::new();
        let table: Vec<(f64, u32, String, String)> = read_table(&folder.join(format!("{name}{LENGTHS}")))?;
        for (since, client, prompts, outputs) in table {
            let mix = LengthMix::new(since, &prompts, &outputs)
                .with_context(|| format!("cannot read the lengths of {name}'s client {client}"))?;
            lengths.entry(client).or_default().push(mix);
        }
        lengths.values_mut().for_each(|mixes| mixes.sort_by(|a, b| a.since.total_cmp(&b.since)));
        for Row { client, .. } in &rows {
            ensure!(lengths.contains_key(client), "{name}{LENGTHS} has no row for client {client}");
        }
        Ok(Self { name: name.to_owned(), rows, lengths: Arc::new(lengths) })
    }

    fn only(&self, name: String, keep: impl Fn(&Row) -> bool) -> Self {
        Self { name, rows: self.rows.iter().copied().filter(keep).collect(), lengths: self.lengths.clone() }
    }

    pub fn during(&self, span: Range<f64>) -> Self {
        self.only(self.name.clone(), |row| span.contains(&row.seconds))
    }

    /// Counted from 1.
    pub fn week(&self, number: u32) -> Self {
        self.during(f64::from(number - 1) * WEEK..f64::from(number) * WEEK)
    }

    /// What some of its clients send, with `label` added to its name.
    pub fn of_clients(&self, label: impl std::fmt::Display, clients: &[u32]) -> Self {
        self.only(format!("{} {label}", self.name), |row| clients.contains(&row.client))
    }

    /// Those that ask for the most work come first.
    pub fn clients(&self) -> Vec<u32> {
        let mut work = BTreeMap::<u32, f64>::new();
        self.rows.iter().for_each(|row| *work.entry(row.client).or_default() += self.work_of(row));
        let mut clients: Vec<_> = work.keys().copied().collect();
        clients.sort_by(|a, b| work[b].total_cmp(&work[a]));
        clients
    }

    /// As many as it is expected to have.
    pub fn requests(&self) -> f64 {
        self.rows.iter().map(|row| row.requests_per_second * ROW_SECONDS).sum()
    }

    /// When its last ten minutes end.
    pub fn end(&self) -> f64 {
        self.rows.last().map_or(0.0, |row| row.seconds + ROW_SECONDS)
    }

    /// The fully busy replicas of each ten minutes that have requests, the fewest first.
    pub fn sorted_work(&self) -> Vec<f64> {
        let mut work: Vec<f64> =
            self.spans().map(|span| span.iter().map(|row| self.work_of(row)).sum()).collect();
        work.sort_by(f64::total_cmp);
        work
    }

    fn spans(&self) -> impl Iterator<Item = &[Row]> {
        self.rows.chunk_by(|a, b| a.seconds == b.seconds)
    }

    fn lengths_of(&self, row: &Row) -> &LengthMix {
        let mixes = &self.lengths[&row.client];
        &mixes[mixes.partition_point(|mix| mix.since <= row.seconds).saturating_sub(1)]
    }

    fn work_of(&self, row: &Row) -> f64 {
        row.requests_per_second * self.lengths_of(row).work
    }

    /// Its requests at `factor` times their rate; nothing if none is drawn.
    ///
    /// Each row's gaps are stretched to fill its ten minutes, and then turned by a random phase, so that the
    /// clients do not line up.
    pub fn draw(&self, factor: f64, seed: u64) -> Result<Option<Traffic>> {
        let (mut random, mut recorder) = (Xoshiro256PlusPlus::seed_from_u64(seed), Recorder::new()?);
        let (mut gaps, mut requests) = (Vec::new(), Vec::new());
        for span in self.spans() {
            for row in span {
                let count =
                    (row.requests_per_second * factor * ROW_SECONDS + random.random::<f64>()) as usize;
                match row.gaps {
                    Gaps::Gamma => {
                        gaps.extend(Gamma::new(row.shape, 1.0)?.sample_iter(&mut random).take(count))
                    }
                    Gaps::Weibull => {
                        gaps.extend(Weibull::new(1.0, row.shape)?.sample_iter(&mut random).take(count))
                    }
                }
                let (whole, mix) = (gaps.iter().sum::<f64>().max(f64::MIN_POSITIVE), self.lengths_of(row));
                let mut phase = random.random::<f64>();
                for gap in gaps.drain(..) {
                    phase += gap / whole;
                    phase -= f64::from(phase >= 1.0);
                    let [prompt, output] = [&mix.prompts, &mix.outputs]
                        .map(|lengths| lengths[random.random_range(..lengths.len())]);
                    requests.push(Request { at: row.seconds + phase * ROW_SECONDS, prompt, output });
                }
            }
            // Times are not negative, so their bits order as they do.
            requests.sort_by_key(|request| request.at.to_bits());
            requests.drain(..).try_for_each(|request| recorder.push(request))?;
        }
        recorder.span().0.is_finite().then(|| recorder.finish()).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_fills_its_ten_minutes_with_the_lengths_of_its_time() {
        let folder = testbed::Scratch::new().unwrap();
        let rates = "seconds,client,requests_per_second,gaps,shape\n0,7,1,weibull,0.4\n600,7,2,gamma,0.5\n600,8,1,gamma,1\n";
        let lengths = "seconds,client,prompt_tokens,output_tokens\n0,7,10 20,1\n600,7,30,2\n0,8,11000,1\n";
        for (ending, table) in [(RATES, rates), (LENGTHS, lengths)] {
            std::fs::write(folder.path(&format!("m{ending}")), table).unwrap();
        }
        let model = Production::read(&folder.path(""), "m").unwrap();
        assert_eq!((model.clients(), model.requests(), model.end()), (vec![8, 7], 2400.0, 1200.0));
        assert_eq!(model.of_clients("", &[8]).sorted_work(), [1.0]);

        let traffic = model.of_clients("", &[7]).draw(3.0, 1).unwrap().unwrap();
        let mut counts = BTreeMap::new();
        for request in traffic.requests().map(Result::unwrap) {
            assert_eq!(request.at + traffic.origin < 600.0, request.prompt < 30);
            *counts.entry(request.output).or_insert(0) += 1;
        }
        assert_eq!(counts, BTreeMap::from([(1, 1800), (2, 3600)]));
    }
}
