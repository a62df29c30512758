mod names;
mod orca;
mod pages;
mod values;

use std::time::Duration;

use super::*;

fn table() -> Table {
    Table::load(None).unwrap()
}

/// Reads the pages in turn, ten seconds apart, and gives what the last one read as.
fn read_all(table: &Table, query: &Query, engine: Option<&str>, pages: &[&str]) -> Result<f64, Absence> {
    let plan = Plan::new(table, query, engine);
    let mut meter = Meter::default();
    let mut last = Err(Absence::FirstSample);
    for (round, text) in pages.iter().enumerate() {
        let page = Page::parse(text.as_bytes(), &Wanted::new(plan.names())).unwrap();
        last =
            plan.resolve(&page).ok_or_else(|| Absence::not_found(page.names.clone())).and_then(|candidate| {
                let (window, now) = (Duration::from_secs(30), Duration::from_secs(10 * round as u64));
                meter.read(candidate, plan.snapshot(candidate, &page)?, query.statistic, window, now)
            });
    }
    last
}

fn read(name: &str, engine: Option<&str>, page: &str) -> Result<f64, Absence> {
    read_all(&table(), &Query::named(name), engine, &[page])
}
