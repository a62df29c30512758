//! Tells when a file holds only some pages of a log that an API gives in pages, as LiteLLM's does.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

/// What a reply says beside its list. A field of an unexpected type is passed over.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Page {
    page: Value,
    total_pages: Value,
    total: Value,
    has_more: Value,
}

#[derive(Default)]
pub struct Pages {
    numbers: BTreeSet<u64>,
    rows: u64,
    total_pages: u64,
    total_rows: u64,
    has_more: bool,
}

impl Pages {
    /// `reply` is the JSON object whose list had that many `rows`.
    pub fn add(&mut self, reply: &str, rows: usize) {
        let Page { page, total_pages, total, has_more } = serde_json::from_str(reply).unwrap_or_default();
        self.numbers.extend(page.as_u64());
        self.rows += rows as u64;
        self.total_pages = self.total_pages.max(total_pages.as_u64().unwrap_or(0));
        self.total_rows = self.total_rows.max(total.as_u64().unwrap_or(0));
        self.has_more = has_more == true;
    }

    pub fn note(&self) -> Option<String> {
        let pages = self.numbers.len() as u64;
        let part = if pages > 0 && pages < self.total_pages {
            format!("{pages} of the log's {} pages", self.total_pages)
        } else if self.rows < self.total_rows {
            format!("{} of the log's {} rows", self.rows, self.total_rows)
        } else if self.has_more {
            "the log's first pages".to_owned()
        } else {
            return None;
        };
        Some(format!("The file holds only {part}; fetch every page, and join the replies in one file."))
    }
}
