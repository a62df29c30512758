//! Finds the time, prompt and output columns among the names in a header.

use anyhow::{Result, bail};

use super::{TimeUnit, quote};

pub const EXPECTED: &str = "a trace needs columns such as timestamp, prompt_tokens and output_tokens";

/// Names as `key` spells them, the most specific first.
const TIME: &[&str] = &[
    "timestamp",
    "arrivaltime",
    "arrivedat",
    "arrival",
    "starttime",
    "datetime",
    "createdat",
    "time",
    "ts",
    "t",
    "offset",
    "date",
    "",
];
const PROMPT: &[&str] = &[
    "contexttokens",
    "prompttokens",
    "inputtokens",
    "inputlength",
    "promptlength",
    "requesttokens",
    "numprefilltokens",
    "inputlen",
    "promptlen",
    "tokensin",
    "prompt",
    "input",
];
const OUTPUT: &[&str] = &[
    "generatedtokens",
    "outputtokens",
    "completiontokens",
    "generationtokens",
    "outputlength",
    "responsetokens",
    "numdecodetokens",
    "outputlen",
    "tokensout",
    "completion",
    "output",
];

/// What may follow the time column's name.
const UNITS: &[(&str, Option<TimeUnit>)] = &[
    ("", None),
    ("utc", None),
    ("s", Some(TimeUnit::S)),
    ("sec", Some(TimeUnit::S)),
    ("seconds", Some(TimeUnit::S)),
    ("ms", Some(TimeUnit::Ms)),
    ("milliseconds", Some(TimeUnit::Ms)),
    ("us", Some(TimeUnit::Us)),
    ("ns", Some(TimeUnit::Ns)),
];

pub struct Columns {
    /// Time, prompt and output.
    pub indexes: [usize; 3],
    /// A column of dates beside a column of times of day.
    pub date: Option<usize>,
    pub width: usize,
    /// The unit that the time column's name states.
    pub unit: Option<TimeUnit>,
    /// Whether the names are Mooncake's, whose times are milliseconds.
    pub mooncake: bool,
}

impl Columns {
    /// `None` for a line that is no header, and an error for a header that is incomplete.
    pub fn find(names: &[impl AsRef<str>]) -> Result<Option<Self>> {
        let keys: Vec<_> = names.iter().map(|name| key(name.as_ref())).collect();
        let position = |name: &str| keys.iter().position(|key| !key.is_empty() && key == name);
        let time = TIME.iter().find_map(|name| {
            UNITS.iter().find_map(|(suffix, unit)| Some((position(&format!("{name}{suffix}"))?, *unit)))
        });
        let [prompt, output] = [PROMPT, OUTPUT].map(|known| known.iter().find_map(|name| position(name)));
        let missing = match (time, prompt, output) {
            (Some((time, unit)), Some(prompt), Some(output)) => {
                let indexes = [time, prompt, output];
                if let Some(&twice) = indexes.iter().find(|&&i| keys[i + 1..].contains(&keys[i])) {
                    bail!("the header has {} twice; remove or rename one", quote(names[twice].as_ref()));
                }
                return Ok(Some(Self {
                    indexes,
                    date: position("date").filter(|_| keys[time] == "time"),
                    width: names.len(),
                    unit,
                    mooncake: indexes.map(|i| keys[i].as_str())
                        == ["timestamp", "inputlength", "outputlength"],
                }));
            }
            (None, Some(_), Some(_)) => "timestamp",
            (Some(_), None, Some(_)) => "prompt_tokens",
            (Some(_), Some(_), None) => "output_tokens",
            _ => return Ok(None),
        };
        let found: Vec<_> = names.iter().take(12).map(|name| quote(name.as_ref())).collect();
        bail!("the header ({}) has no {missing} column; add it, or give a column that name", found.join(", "))
    }
}

/// A name without its letter case, spaces and punctuation.
fn key(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
