mod comparisons;
mod engine;
mod files;
mod pages;
mod recording;

use super::{Reader, Reading};
use crate::metrics::{Page, Table};

fn table() -> &'static Table {
    static TABLE: std::sync::LazyLock<Table> = std::sync::LazyLock::new(|| Table::load(None).unwrap());
    &TABLE
}

fn read(page: &str) -> Reading {
    static READER: std::sync::LazyLock<Reader> = std::sync::LazyLock::new(|| Reader::new(table(), None));
    READER.read(&Page::parse(page.as_bytes(), &READER.wanted).unwrap())
}

#[track_caller]
fn assert_near(found: f64, expected: f64, share: f64) {
    assert!((found - expected).abs() <= expected * share, "{found} is not within {share} of {expected}");
}
