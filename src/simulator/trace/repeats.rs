//! Counts a request once, though a log may have it on two pages, or once for each chunk of its reply.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use serde_json::Value;

use crate::text::count;

/// The requests that are remembered at a time, which keeps the memory of a long log small.
const REMEMBERED: usize = 1 << 20;

#[derive(Default)]
pub struct Repeats {
    hasher: RandomState,
    seen: HashSet<u64>,
    left_out: u64,
}

impl Repeats {
    /// Whether this is a chunk of a streamed reply, and not one with its final usage. `field` gives a key's JSON.
    pub fn is_early_chunk<'a>(&mut self, field: impl Fn(&str) -> Option<&'a str>) -> bool {
        let is_open = |choices: Vec<Value>| choices.iter().any(|choice| choice["finish_reason"].is_null());
        let is_early = field("object") == Some("\"chat.completion.chunk\"")
            && (field("usage.prompt_tokens").is_none()
                || field("choices").is_some_and(|json| serde_json::from_str(json).is_ok_and(is_open)));
        self.left_out += u64::from(is_early);
        is_early
    }

    /// An id alone may be a client's, so the time and the prompt's length must be the same too.
    pub fn has_seen(&mut self, id_time_and_prompt: [&str; 3]) -> bool {
        if self.seen.len() == REMEMBERED {
            self.seen.clear();
        }
        let has_seen = !self.seen.insert(self.hasher.hash_one(id_time_and_prompt));
        self.left_out += u64::from(has_seen);
        has_seen
    }

    pub fn note(&self) -> Option<String> {
        let rows = count(self.left_out, "row");
        (self.left_out > 0).then(|| format!("Left out: {rows} of requests that another row already gives."))
    }
}
