//! Numbers as spreadsheets write them: grouped digits, and a decimal point or comma.

/// A count of tokens. It is whole, so in `1,024` and `1.024` the mark can only group digits.
pub fn count(cell: &str) -> Option<u32> {
    if let Ok(count) = cell.parse() {
        return Some(count);
    }
    let cell = without_spaces(cell);
    let value = ungroup(&cell, ',').or_else(|| ungroup(&cell, '.')).or_else(|| decimal(&cell))?;
    (value.fract() == 0.0 && (0.0..=f64::from(u32::MAX)).contains(&value)).then_some(value as u32)
}

/// A finite number. A lone comma is taken as a decimal comma; see [`comma_is_ambiguous`].
pub fn decimal(cell: &str) -> Option<f64> {
    let plain = cell.parse().ok().or_else(|| {
        let cell = without_spaces(cell);
        let mark = cell.rfind([',', '.']).filter(|&at| !cell[..at].contains(&cell[at..=at]));
        let (whole, fraction) = mark.map_or((cell.as_str(), ""), |at| (&cell[..at], &cell[at + 1..]));
        let whole = ungroup(whole, ',').or_else(|| ungroup(whole, '.')).or_else(|| whole.parse().ok())?;
        format!("{whole}.{fraction}").parse().ok()
    });
    plain.filter(|value: &f64| value.is_finite())
}

/// Whether the cell is like `1,250`: one and a quarter, or more than a thousand.
pub fn comma_is_ambiguous(cell: &str) -> bool {
    cell.matches(',').count() == 1 && ungroup(cell, ',').is_some()
}

/// Digits in groups of three with `mark` between them.
pub fn ungroup(cell: &str, mark: char) -> Option<f64> {
    let (first, rest) = cell.split_once(mark)?;
    let grouped = (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && rest.split(mark).all(|group| group.len() == 3)
        && cell.chars().all(|c| c.is_ascii_digit() || c == mark);
    cell.replace(mark, "").parse().ok().filter(|_| grouped)
}

/// Drops the spaces and apostrophes that group digits in France and Switzerland, and the quotes
/// that the CSV reader leaves on a cell with a space before it.
fn without_spaces(cell: &str) -> String {
    cell.chars().filter(|c| !c.is_whitespace() && !matches!(c, '\'' | '\u{2019}' | '"')).collect()
}
