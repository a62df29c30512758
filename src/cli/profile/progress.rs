//! Progress on standard error: a bar on a terminal of our own, and otherwise a line now and then.

use std::cell::Cell;
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::cli::output;
use crate::profile::Profile;
use crate::text::{duration, number};

const SECONDS_BETWEEN_LINES: f64 = 15.0;

pub struct Progress {
    bar: ProgressBar,
    last_line: Cell<f64>,
}

impl Progress {
    /// Without a length there is a command, whose output a bar would write over.
    pub fn start(profile: &Profile, length: Option<Duration>) -> Result<Self> {
        let bar =
            length.map_or_else(ProgressBar::hidden, |length| ProgressBar::new(length.as_millis() as u64));
        let style = ProgressStyle::with_template("{wide_bar} {msg}")?;
        let progress =
            Self { bar: bar.with_style(style).with_finish(ProgressFinish::AndClear), last_line: 0.0.into() };
        let until =
            length.map_or("until the command ends".into(), |length| format!("for {}", duration(length)));
        progress.say(&format!("profiling {} {until}", profile.target));
        Ok(progress)
    }

    pub fn show(&self, profile: &Profile) {
        let counts = [(profile.requests, "requests"), (profile.generation_tokens, "tokens generated")];
        let counts =
            counts.iter().filter_map(|(count, what)| Some(format!(", {} {what}", number((*count)?))));
        let message = duration(Duration::from_secs(profile.seconds as u64)) + &counts.collect::<String>();
        if !self.bar.is_hidden() {
            self.bar.set_position((profile.seconds * 1e3) as u64);
            self.bar.set_message(message);
        } else if profile.seconds - self.last_line.get() >= SECONDS_BETWEEN_LINES {
            self.last_line.set(profile.seconds);
            self.say(&format!("profiling: {message}"));
        }
    }

    pub fn warn(&self, warning: &str) {
        self.say(&format!("warning: {warning}"));
    }

    fn say(&self, line: &str) {
        self.bar.suspend(|| output::say(line));
    }
}
