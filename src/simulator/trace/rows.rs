//! Turns the cells of each row into a request, and keeps count of the rows that are left out.

use std::borrow::Cow;
use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};

use super::columns::Columns;
use super::time::Clock;
use super::{Options, Trace, number, quote};
use crate::simulator::Lengths;
use crate::simulator::engine::Request;
use crate::simulator::traffic::Recorder;
use crate::text::count;

/// The most models that a message names.
const MODELS: usize = 8;
/// What logs hold for the tokens of a call that failed.
const NO_VALUE: [&str; 3] = ["null", "none", "-"];

/// One row's time, prompt, output, model, count of requests and cache hit. The last three may be empty.
pub type Cells<'a> = [Cow<'a, str>; 6];

pub struct Rows {
    clock: Clock,
    recorder: Recorder,
    options: Options,
    empty_reply_is_failure: bool,
    models: BTreeSet<String>,
    of_other_models: u64,
    from_cache: u64,
    pub not_requests: u64,
    pub failed: u64,
    pub without_output: u64,
}

impl Rows {
    pub fn new(columns: &Columns, options: &Options) -> Result<Self> {
        ensure!(
            options.model.is_none() || columns.model.is_some(),
            "the trace has no model column; leave out --model"
        );
        Ok(Self {
            clock: Clock::new(options.time_unit.or(columns.unit), options.zone.clone(), columns.mooncake),
            recorder: Recorder::new()?,
            options: options.clone(),
            empty_reply_is_failure: columns.empty_reply_is_failure,
            models: BTreeSet::new(),
            of_other_models: 0,
            from_cache: 0,
            not_requests: 0,
            failed: 0,
            without_output: 0,
        })
    }

    pub fn push(&mut self, [time, prompt, output, model, requests, cache_hit]: &Cells) -> Result<()> {
        ensure!(
            requests.is_empty() || number::count(requests) == Some(1),
            "this row counts {} requests, and a trace has a row for each; give a table of counts to --rates",
            quote(requests)
        );
        if [prompt, output].iter().any(|cell| NO_VALUE.iter().any(|none| cell.eq_ignore_ascii_case(none))) {
            self.failed += 1;
            return Ok(());
        }
        let tokens = |cell: &str, what: &str| {
            number::count(cell).with_context(|| {
                format!(
                    "the {what} length is {}; write a whole number of tokens, or remove the row",
                    quote(cell)
                )
            })
        };
        let at = self.clock.read(time).with_context(|| {
            format!("the time is {}; write seconds, or a date such as 2024-05-10 18:15:46.680", quote(time))
        })?;
        let request = Request { at, prompt: tokens(prompt, "prompt")?, output: tokens(output, "output")? };
        if !model.is_empty() && self.models.len() <= MODELS && !self.models.contains(&**model) {
            self.models.insert(model.to_string());
        }
        if self.options.model.as_ref().is_some_and(|wanted| wanted != model) {
            self.of_other_models += 1;
        } else if cache_hit.eq_ignore_ascii_case("true") {
            self.from_cache += 1;
        } else if request.output == 0 && (self.empty_reply_is_failure || request.prompt == 0) {
            self.failed += 1;
        } else if self.options.seconds.is_none_or(|seconds| at.abs() <= seconds) {
            self.recorder.push(request)?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Trace> {
        let models: Vec<_> = self.models.iter().take(MODELS).map(|model| quote(model)).collect();
        let models = models.join(", ") + if self.models.len() > MODELS { " and more" } else { "" };
        let (first, last) = self.recorder.span();
        if let Some(wanted) = self.options.model.as_ref().filter(|_| first > last && self.of_other_models > 0)
        {
            bail!("no request is for the model {}; the trace has {models}", quote(wanted));
        }
        ensure!(
            first <= last || self.failed == 0,
            "every row is a failed call, with no tokens; log the usage of each reply"
        );
        let traffic = self.recorder.finish()?;
        let mut notes = self.clock.assumptions(last - first, traffic.len())?;
        notes.extend(self.clock.check_local_times(None)?);
        for (rows, what) in [
            (self.of_other_models, "for other models"),
            (self.failed, "of failed calls, with no tokens"),
            (self.from_cache, "that a gateway answered from its cache"),
            (self.not_requests, "of plain text"),
        ] {
            notes.extend((rows > 0).then(|| format!("Left out: {} {what}.", count(rows, "row"))));
        }
        if self.options.model.is_none() && self.models.len() > 1 {
            notes.push(format!(
                "The trace has several models ({models}), all replayed on one fleet; --model picks one."
            ));
        }
        if self.without_output > 0 {
            let (requests, tokens) = (count(self.without_output, "request"), Lengths::default().output);
            notes.push(format!("{requests} had no output length, and got {tokens} tokens."));
        }
        Ok(Trace { traffic, start: self.clock.start().plus(first), notes })
    }
}
