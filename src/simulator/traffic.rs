//! The requests to replay, in order of arrival.
//!
//! A report replays one load many times, and the load may come from a pipe or be out of order.
//! So it is parsed once into a temporary file of fixed-size records, and memory stays small
//! however long the trace is.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};

use super::engine::Request;

pub const MAX_REQUESTS: u64 = 100_000_000;
pub const MAX_SECONDS: f64 = 31.0 * 86_400.0;

const RECORD: usize = 16;
/// Requests sorted in memory at a time.
const RUN: usize = 1 << 16;
/// Requests read from the file at a time.
const BLOCK: usize = 512;

/// The copies that `multiply` makes arrive within this many seconds of their original...
const SPREAD_SECONDS: f64 = 5.0;
/// ...and take their lengths from this many of the latest requests.
const LENGTH_POOL: usize = 100;

/// Collects requests in any order.
pub struct Recorder {
    file: File,
    run: Vec<Request>,
    len: u64,
    sorted: bool,
    first: f64,
    last: f64,
}

impl Recorder {
    pub fn new() -> Result<Self> {
        let file = tempfile::tempfile()
            .context("cannot create a temporary file; set TMPDIR to a writable folder")?;
        Ok(Self {
            file,
            run: Vec::new(),
            len: 0,
            sorted: true,
            first: f64::INFINITY,
            last: f64::NEG_INFINITY,
        })
    }

    pub fn push(&mut self, request: Request) -> Result<()> {
        self.sorted &= request.at >= self.last;
        self.first = self.first.min(request.at);
        self.last = self.last.max(request.at);
        self.len += 1;
        ensure!(
            self.last - self.first <= MAX_SECONDS,
            "the load spans more than 31 days; keep less with --duration, or check --time-unit"
        );
        check_size(self.len as f64)?;
        self.run.push(request);
        if self.run.len() == RUN { self.flush() } else { Ok(()) }
    }

    /// The earliest and the latest arrival so far.
    pub fn span(&self) -> (f64, f64) {
        (self.first, self.last)
    }

    fn flush(&mut self) -> Result<()> {
        self.run.sort_by(|a, b| a.at.total_cmp(&b.at));
        let mut bytes = Vec::with_capacity(self.run.len() * RECORD);
        for request in self.run.drain(..) {
            bytes.extend(request.at.to_le_bytes());
            bytes.extend(request.prompt.to_le_bytes());
            bytes.extend(request.output.to_le_bytes());
        }
        self.file.write_all(&bytes).context("cannot write a temporary file; free some space or set TMPDIR")
    }

    pub fn finish(mut self) -> Result<Traffic> {
        ensure!(self.len > 0, "the load has no requests");
        self.flush()?;
        let traffic = Traffic {
            file: self.file,
            first: 0,
            len: self.len,
            origin: self.first,
            seconds: self.last - self.first,
        };
        if self.sorted || self.len <= RUN as u64 { Ok(traffic) } else { traffic.merge_runs() }
    }
}

/// Refuses a load past the limit, before the work of making it.
pub fn check_size(requests: f64) -> Result<()> {
    ensure!(
        requests <= MAX_REQUESTS as f64,
        "the load has more than 100 million requests; lower --multiply, --rate or --duration"
    );
    Ok(())
}

/// At least one request, the first at time zero.
pub struct Traffic {
    file: File,
    /// The place of its first request in the file.
    first: u64,
    len: u64,
    /// When the first request came, on the clock of the trace or the curve.
    pub origin: f64,
    seconds: f64,
}

impl Traffic {
    #[allow(clippy::len_without_is_empty, reason = "it is never empty")]
    pub fn len(&self) -> u64 {
        self.len
    }

    /// From the first arrival to the last, and at least one.
    pub fn seconds(&self) -> f64 {
        self.seconds.max(1.0)
    }

    pub fn requests(&self) -> Requests<'_> {
        self.range(0, self.len)
    }

    fn range(&self, next: u64, end: u64) -> Requests<'_> {
        Requests { traffic: self, block: Vec::new(), offset: 0, next, end }
    }

    /// The same traffic from `factor` times as many users, over the same time.
    ///
    /// Exact copies would send one huge prompt to every replica at the same instant, which more
    /// users do not. Copies are therefore spread over a few seconds and borrow the lengths of
    /// neighbouring requests: bursts and changes of mix are kept, coincidences are not.
    pub fn multiply(&self, factor: f64, seed: u64) -> Result<Self> {
        check_size(self.len as f64 * factor)?;
        let mut random = fastrand::Rng::with_seed(seed);
        let mut recorder = Recorder::new()?;
        let mut pool = VecDeque::new();
        for request in self.requests() {
            let request = request?;
            if pool.len() == LENGTH_POOL {
                pool.pop_front();
            }
            pool.push_back(request);
            let count = (factor + random.f64()) as u64;
            if count > 0 {
                recorder.push(request)?;
            }
            for _ in 1..count {
                let at = request.at + random.f64() * SPREAD_SECONDS;
                recorder.push(Request { at, ..pool[random.usize(..pool.len())] })?;
            }
        }
        recorder.finish().context("--multiply left nothing to replay; raise it")
    }

    /// The requests before that time, and the others; nothing if either part would be empty.
    pub fn split_at(&self, seconds: f64) -> Result<Option<[Self; 2]>> {
        let time_of =
            |place| anyhow::Ok(self.range(place, self.len).next().transpose()?.map_or(0.0, |r| r.at));
        let (mut before, mut after) = (0, self.len);
        while before < after {
            let middle = before.midpoint(after);
            if time_of(middle)? < seconds { before = middle + 1 } else { after = middle }
        }
        let part = |first: u64, end: u64| {
            let (start, file) = (time_of(first)?, self.file.try_clone()?);
            let (origin, seconds) = (self.origin + start, time_of(end - 1)? - start);
            anyhow::Ok(Self { file, first: self.first + first, len: end - first, origin, seconds })
        };
        (1..self.len).contains(&after).then(|| Ok([part(0, after)?, part(after, self.len)?])).transpose()
    }

    fn merge_runs(self) -> Result<Self> {
        let mut runs: Vec<_> = (0..self.len)
            .step_by(RUN)
            .map(|start| self.range(start, self.len.min(start + RUN as u64)))
            .collect();
        // Times are not negative here, so their bits order as they do.
        let entry = |r: Request, run: usize| Reverse((r.at.to_bits(), run, r.prompt, r.output));
        let mut heads = BinaryHeap::new();
        for (index, run) in runs.iter_mut().enumerate() {
            heads.extend(run.next().transpose()?.map(|request| entry(request, index)));
        }
        let mut recorder = Recorder::new()?;
        while let Some(Reverse((at, index, prompt, output))) = heads.pop() {
            recorder.push(Request { at: f64::from_bits(at), prompt, output })?;
            heads.extend(runs[index].next().transpose()?.map(|request| entry(request, index)));
        }
        recorder.finish()
    }
}

pub struct Requests<'a> {
    traffic: &'a Traffic,
    block: Vec<u8>,
    offset: usize,
    next: u64,
    end: u64,
}

impl Iterator for Requests<'_> {
    type Item = Result<Request>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.next == self.end {
            return None;
        }
        if self.offset == self.block.len() {
            self.block.resize((self.end - self.next).min(BLOCK as u64) as usize * RECORD, 0);
            self.offset = 0;
            if let Err(error) = self
                .traffic
                .file
                .read_exact_at(&mut self.block, (self.traffic.first + self.next) * RECORD as u64)
            {
                self.next = self.end;
                return Some(Err(error).context("cannot read back a temporary file"));
            }
        }
        let record = u128::from_le_bytes(*self.block[self.offset..].first_chunk()?);
        self.offset += RECORD;
        self.next += 1;
        Some(Ok(Request {
            at: f64::from_bits(record as u64) - self.traffic.origin,
            prompt: (record >> 64) as u32,
            output: (record >> 96) as u32,
        }))
    }
}

#[cfg(test)]
impl Traffic {
    pub fn of(requests: impl IntoIterator<Item = Request>) -> Self {
        let mut recorder = Recorder::new().unwrap();
        requests.into_iter().for_each(|request| recorder.push(request).unwrap());
        recorder.finish().unwrap()
    }

    pub fn to_vec(&self) -> Vec<Request> {
        self.requests().map(Result::unwrap).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn every_second(count: u32) -> impl DoubleEndedIterator<Item = Request> {
        (0..count).map(|i| Request { at: f64::from(i), prompt: i, output: 7 })
    }

    #[test]
    fn requests_in_any_order_replay_by_arrival_even_past_one_run() {
        for count in [1, 10, RUN as u32 * 2 + 5] {
            let late = every_second(count).rev().map(|r| Request { at: r.at + 1000.0, ..r });
            assert!(Traffic::of(late).to_vec().into_iter().eq(every_second(count)), "{count} requests");
        }
    }

    #[test]
    fn multiplying_changes_the_count_and_keeps_the_duration() {
        let base = Traffic::of(every_second(4000));
        for factor in [0.25, 1.0, 2.5] {
            let scaled = base.multiply(factor, 1).unwrap();
            assert!(
                (scaled.len() as f64 / (4000.0 * factor) - 1.0).abs() < 0.08,
                "x{factor}: {}",
                scaled.len()
            );
            assert!((scaled.seconds() - 4000.0).abs() < 30.0, "x{factor}: {}", scaled.seconds());
        }
        assert_eq!(base.multiply(1.0, 1).unwrap().to_vec(), base.to_vec());
    }

    #[test]
    fn each_part_of_a_split_begins_at_time_zero() {
        let whole = Traffic::of(every_second(1000));
        let [first, rest] = whole.split_at(599.5).unwrap().unwrap();
        assert!(first.to_vec().into_iter().eq(every_second(600)));
        assert_eq!((rest.len(), rest.origin, rest.seconds()), (400, 600.0, 399.0));
        assert_eq!(rest.to_vec()[1], Request { at: 1.0, prompt: 601, output: 7 });
        assert!([0.0, 1000.0].iter().all(|at| whole.split_at(*at).unwrap().is_none()));
    }

    #[test]
    fn the_seed_alone_decides_the_copies() {
        let base = Traffic::of(every_second(100));
        let copies = |seed| base.multiply(3.0, seed).unwrap().to_vec();
        assert_eq!(copies(1), copies(1));
        assert_ne!(copies(1), copies(2));
    }

    #[test]
    fn a_load_past_the_limit_is_refused_before_it_is_made() {
        let error = Traffic::of(every_second(100)).multiply(1e9, 1).err().unwrap();
        assert!(error.to_string().contains("100 million"), "{error}");
    }
}
