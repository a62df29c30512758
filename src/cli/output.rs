//! Printing as kubectl does: plain columns, JSON on request, colour only on a terminal.
//!
//! All output leaves through this file, which escapes control characters. Text from a file, the cluster or a
//! server can therefore never drive the user's terminal, whichever message it is part of.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Result;
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::text::{escape_line, escape_lines};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// Unlike `println!`, a closed pipe is an error and not a panic.
pub fn print(text: &str) -> Result<ExitCode> {
    let mut styled = Styled::default();
    styled += text;
    styled.print()
}

pub fn print_json(value: &impl serde::Serialize) -> Result<ExitCode> {
    print(&serde_json::to_string_pretty(value)?)
}

/// Writes a line to standard error. If that is closed, the command goes on without it.
pub fn say(line: &str) {
    let _ = writeln!(Stderr, "{line}");
}

/// Standard error, for `write!`.
pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(escape_lines(&String::from_utf8_lossy(text)).as_bytes()).map(|()| text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Standard error, for the log. Each write is one entry, and stays on one line.
pub struct Log;

impl Write for Log {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(log_line(entry).as_bytes()).map(|()| entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn log_line(entry: &[u8]) -> String {
    escape_line(String::from_utf8_lossy(entry).trim_end_matches('\n')) + "\n"
}

/// Drawn on standard error, if that is a terminal. It counts `steps` of the work on the load called `name`.
pub fn progress_bar(name: &str, steps: &str) -> Result<ProgressBar> {
    let style =
        ProgressStyle::with_template(&format!("{{msg}} {{wide_bar}} {{pos}}/{{len}} {steps}, {{elapsed}}"))?;
    let bar = ProgressBar::new(1).with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(std::time::Duration::from_secs(1));
    Ok(bar.with_message(escape_line(name)))
}

/// Left-aligned columns, each line led by `indent`.
pub fn columns(indent: &str, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let escaped = |row: Vec<String>| row.iter().map(|cell| escape_line(cell)).collect::<Vec<_>>();
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).add_rows(rows.into_iter().map(escaped));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    table.lines().map(|line| format!("{indent}{}\n", line.trim_end())).collect()
}

#[derive(Clone, Copy)]
pub enum Tone {
    Bad = 31,
    Good = 32,
    Caution = 33,
    Strong = 1,
}

/// Text for standard output. What is added to it is escaped, so its only terminal escapes are its own colours.
#[derive(Default)]
pub struct Styled(String);

impl std::ops::AddAssign<&str> for Styled {
    fn add_assign(&mut self, text: &str) {
        self.0 += &escape_lines(text);
    }
}

impl Styled {
    pub fn paint(&mut self, tone: Tone, text: &str) {
        let wanted =
            io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let text = escape_line(text);
        self.0 += &if wanted { format!("\x1b[{}m{text}\x1b[0m", tone as u8) } else { text };
    }

    pub fn print(&self) -> Result<ExitCode> {
        writeln!(io::stdout(), "{}", self.0.trim_end())?;
        Ok(ExitCode::SUCCESS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_entry_stays_on_one_line_and_its_json_keeps_its_meaning() {
        assert_eq!(log_line(b"WARN a\x1b[2J\nINFO b\n"), "WARN a\\u001b[2J\\u000aINFO b\n");
        let entry = serde_json::json!({"message": "\u{1b}\u{7f}\u{9b}\n\u{e9}"});
        let line = log_line(format!("{entry}\n").as_bytes());
        assert!(!line.trim_end().contains(char::is_control));
        assert_eq!(serde_json::from_str::<serde_json::Value>(&line).unwrap(), entry);
    }
}
