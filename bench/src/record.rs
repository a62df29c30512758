//! Writes results into a Markdown page, between `<!-- results:NAME -->` and `<!-- /results -->`.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

const OPENING: &str = "<!-- results:";
const CLOSING: &str = "<!-- /results -->";

#[derive(clap::Args)]
pub struct ResultsPage {
    /// Replace the results of what runs in this Markdown file
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
}

impl ResultsPage {
    /// Fails if the page has no place for `name`, so that a long run need not be wasted.
    pub fn check(&self, name: &str) -> Result<()> {
        self.rewritten(name, "").map(drop)
    }

    /// Does nothing without `--record`.
    pub fn write(&self, name: &str, results: &str) -> Result<()> {
        let Some((path, page)) = self.rewritten(name, results)? else { return Ok(()) };
        std::fs::write(path, page).with_context(|| format!("cannot write {}", path.display()))
    }

    fn rewritten(&self, name: &str, results: &str) -> Result<Option<(&PathBuf, String)>> {
        let Some(path) = &self.record else { return Ok(None) };
        let page =
            std::fs::read_to_string(path).map_err(Into::into).and_then(|page| replace(page, name, results));
        Ok(Some((path, page.with_context(|| format!("cannot record results in {}", path.display()))?)))
    }
}

fn replace(mut page: String, name: &str, results: &str) -> Result<String> {
    page.replace_range(between_markers(&page, name)?, &format!("\n{}\n", results.trim_end()));
    Ok(page)
}

fn between_markers(page: &str, name: &str) -> Result<Range<usize>> {
    let opening = format!("{OPENING}{name} -->");
    let start = match page.match_indices(&opening).collect::<Vec<_>>()[..] {
        [(at, _)] => at + opening.len(),
        [] => bail!("it has no line `{opening}`; add one, and `{CLOSING}` below it"),
        _ => bail!("it has `{opening}` more than once; keep one"),
    };
    // The closing marker of a later table would take the prose in between with it.
    let own = page[start..].split(OPENING).next().and_then(|rest| rest.find(CLOSING));
    Ok(start
        ..start
            + own.with_context(|| format!("`{opening}` is not closed; add `{CLOSING}` below its results"))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: &str = "Title\n<!-- results:a -->\nold a\n<!-- /results -->\nProse\n\
                        <!-- results:a-b -->\nold b\n<!-- /results -->\nEnd\n";

    #[test]
    fn only_the_named_results_change_and_a_second_run_changes_nothing() {
        for (name, old) in [("a", "old a"), ("a-b", "old b")] {
            let once = replace(PAGE.to_owned(), name, "one\ntwo\n").unwrap();
            assert_eq!(once, PAGE.replace(old, "one\ntwo"));
            assert_eq!(replace(once.clone(), name, "one\ntwo").unwrap(), once);
        }
    }

    #[test]
    fn a_missing_or_repeated_marker_is_named() {
        for (page, name, expected) in [
            (PAGE.to_owned(), "c", "no line `<!-- results:c -->`"),
            (PAGE.replacen(CLOSING, "", 1), "a", "`<!-- results:a -->` is not closed"),
            (PAGE.repeat(2), "a", "more than once"),
        ] {
            let error = replace(page, name, "new").unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
