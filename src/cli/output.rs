//! Printing as kubectl does: plain columns, JSON on request, colour only on a terminal.

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Result;
use comfy_table::{Table, presets};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// Unlike `println!`, a closed pipe is an error and not a panic.
pub fn print(text: &str) -> Result<ExitCode> {
    writeln!(std::io::stdout(), "{}", text.trim_end())?;
    Ok(ExitCode::SUCCESS)
}

pub fn print_json(value: &impl serde::Serialize) -> Result<ExitCode> {
    print(&serde_json::to_string_pretty(value)?)
}

/// Left-aligned columns, each line led by `indent`.
pub fn columns(indent: &str, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).add_rows(rows);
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

pub fn paint(tone: Tone, text: &str) -> String {
    let wanted =
        std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    if wanted { format!("\x1b[{}m{text}\x1b[0m", tone as u8) } else { text.to_owned() }
}
