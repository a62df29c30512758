//! Finds the time, prompt and output columns among the names in a header.

use anyhow::{Result, bail};

use super::{TimeUnit, quote};

pub const EXPECTED: &str = "a trace needs columns such as timestamp, prompt_tokens and output_tokens; a curve of requests a second goes to --rates";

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
/// These count only beside both lengths, and may be inside another object, as `response.body.created` is.
const OTHER_TIME: &[&str] = &["timestamp", "starttime", "createdat", "created"];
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
];
/// These may hold the text and not its length, so any of the names above comes first, however deep it is.
const VAGUE_PROMPT: &[&str] = &["prompt", "input"];
const VAGUE_OUTPUT: &[&str] = &["completion", "output"];
const MODEL: &[&str] = &["model", "modelname", "requestmodel"];
const COUNT: &[&str] = &["requests", "requestcount", "numrequests", "count"];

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
    /// Whether they are BurstGPT's, which marks a failed call so.
    pub empty_reply_is_failure: bool,
    pub model: Option<usize>,
    /// A column of the requests that each row stands for.
    pub count: Option<usize>,
    /// A column that is true for the replies that a gateway gave from its own cache.
    pub cache_hit: Option<usize>,
}

impl Columns {
    /// Of a row's time, prompt, output, model, count and cache hit.
    pub fn places(&self) -> [Option<usize>; 6] {
        let [time, prompt, output] = self.indexes.map(Some);
        [time, prompt, output, self.model, self.count, self.cache_hit]
    }
}

/// The names in a header, or the keys of a JSON object.
pub struct Header<'a> {
    names: Vec<&'a str>,
    keys: Vec<String>,
    /// The key of each name's last part: `inputtokens` for `gen_ai.usage.input_tokens`.
    last_parts: Vec<String>,
}

impl<'a> Header<'a> {
    pub fn new(names: &'a [impl AsRef<str>]) -> Self {
        let names: Vec<_> = names.iter().map(AsRef::as_ref).collect();
        let last_part =
            |name: &&str| key(name.rsplit('.').next().filter(|_| !name.contains(' ')).unwrap_or(name));
        Self {
            keys: names.iter().copied().map(key).collect(),
            last_parts: names.iter().map(last_part).collect(),
            names,
        }
    }

    /// The place of the first of the `known` names that the header has. A whole name wins over a last part.
    fn position(&self, known: &[&str]) -> Option<usize> {
        let find = |keys: &[String]| known.iter().find_map(|name| keys.iter().position(|key| key == name));
        find(&self.keys).or_else(|| find(&self.last_parts))
    }

    /// The time column, and the unit that its name states.
    pub fn time(&self) -> Option<(usize, Option<TimeUnit>)> {
        let place = |name, suffix| {
            self.keys.iter().position(|key| !key.is_empty() && key.strip_suffix(suffix) == Some(name))
        };
        TIME.iter()
            .find_map(|name| UNITS.iter().find_map(|(suffix, unit)| Some((place(*name, *suffix)?, *unit))))
    }

    /// The column that says how many requests a row stands for.
    pub fn count(&self) -> Option<usize> {
        self.keys.iter().position(|key| COUNT.contains(&key.as_str()))
    }

    /// `None` for a line that is no header, and an error for a header that is incomplete.
    pub fn columns(&self) -> Result<Option<Columns>> {
        let Self { names, keys, .. } = self;
        let [prompt, output] = [(PROMPT, VAGUE_PROMPT), (OUTPUT, VAGUE_OUTPUT)]
            .map(|(clear, vague)| self.position(clear).or_else(|| self.position(vague)));
        let time = self.time().or_else(|| Some((prompt.and(output).and(self.position(OTHER_TIME))?, None)));
        let missing = match (time, prompt, output) {
            (Some((time, unit)), Some(prompt), Some(output)) => {
                let indexes = [time, prompt, output];
                if let Some(&twice) = indexes.iter().find(|&&i| keys[i + 1..].contains(&keys[i])) {
                    bail!("the header has {} twice; remove or rename one", quote(names[twice]));
                }
                return Ok(Some(Columns {
                    indexes,
                    date: self.position(&["date"]).filter(|_| keys[time] == "time"),
                    width: names.len(),
                    unit,
                    mooncake: indexes.map(|i| keys[i].as_str())
                        == ["timestamp", "inputlength", "outputlength"],
                    empty_reply_is_failure: keys[output] == "responsetokens",
                    model: self.position(MODEL),
                    count: self.count(),
                    cache_hit: self.position(&["cachehit"]),
                }));
            }
            (None, Some(_), Some(_)) => "timestamp",
            (Some(_), None, Some(_)) => "prompt_tokens",
            (Some(_), Some(_), None) => "output_tokens",
            _ => return Ok(None),
        };
        let found: Vec<_> = names.iter().take(12).map(|name| quote(name)).collect();
        bail!("the header ({}) has no {missing} column; add it, or give a column that name", found.join(", "))
    }
}

/// A name without its letter case, spaces and punctuation.
fn key(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
