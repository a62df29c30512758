//! Numbers, durations and names as they appear in messages.

use std::time::Duration;

/// Four significant digits with no trailing zeros; whole digits are never dropped.
pub fn number(value: f64) -> String {
    if value == 0.0 || !value.is_finite() {
        return value.abs().to_string();
    }
    let magnitude = value.abs().log10().floor() as i32;
    if !(-6..15).contains(&magnitude) {
        return format!("{value:.3e}");
    }
    let text = format!("{value:.*}", (3 - magnitude).max(0) as usize);
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text }
}

/// As [`number`], to at most one decimal.
pub fn rough(value: f64) -> String {
    number((value * 10.0).round() / 10.0)
}

/// `45s`, `3m`, `4m12s`, `1h30m`; fractions only below a minute.
pub fn duration(span: Duration) -> String {
    let seconds = span.as_secs();
    if seconds < 60 {
        return format!("{}s", number(span.as_secs_f64()));
    }
    [(seconds / 3600, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')]
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, unit)| format!("{count}{unit}"))
        .collect()
}

/// As [`duration`], of a whole number of seconds.
pub fn seconds(seconds: u32) -> String {
    duration(Duration::from_secs(seconds.into()))
}

/// As [`duration`], to the minute once it is longer than one, and in days once it is longer than two.
pub fn long_span(length: f64) -> String {
    match length.round() as u32 {
        whole @ ..60 => seconds(whole),
        whole @ ..=172_800 => seconds(whole - whole % 60),
        _ => format!("{} days", rough(length / 86_400.0)),
    }
}

/// `1 pod`, `3 pods`.
pub fn count(n: impl Into<u64>, noun: &str) -> String {
    match n.into() {
        1 => format!("1 {noun}"),
        n => format!("{n} {noun}s"),
    }
}

/// One line of at most `limit` characters, for text that came from outside.
pub fn clip(text: &str, limit: usize) -> String {
    let mut chars = text.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
    let mut line: String = chars.by_ref().take(limit).collect();
    if chars.next().is_some() {
        line.push_str("...");
    }
    line
}

/// Spells each control character as `\u001b` is, which means the same inside a quoted string of JSON or YAML.
pub fn escape_line(text: &str) -> String {
    escape_except(text, &[])
}

/// As [`escape_line`], but line feeds and tabs stay.
pub fn escape_lines(text: &str) -> String {
    escape_except(text, &['\n', '\t'])
}

fn escape_except(text: &str, kept: &[char]) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && !kept.contains(&c) {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// The candidate that `word` is a slip of the hand away from, or that differs only by a prefix such
/// as `vllm:` or an ending such as `_total`. Nothing if none is.
pub fn close<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    fn stem(name: &str) -> &str {
        let name = name.rsplit(':').next().unwrap_or(name);
        ["_total", "_seconds"].iter().fold(name, |name, ending| name.strip_suffix(ending).unwrap_or(name))
    }
    let word = clip(word, 200).to_lowercase();
    // Two slips turn one short word into another.
    let most = if stem(&word).len() < 8 { 1 } else { 2 };
    let slips = |candidate: &str| {
        let candidate = clip(candidate, 200).to_lowercase();
        let whole = strsim::osa_distance(&word, &candidate);
        (whole.min(strsim::osa_distance(stem(&word), stem(&candidate))), whole)
    };
    let ranked = candidates.into_iter().map(|candidate| (slips(candidate), candidate));
    ranked.min().filter(|((slips, _), _)| *slips <= most).map(|(_, candidate)| candidate)
}

/// The candidate that is most like `word`, however little that is: for a list that must hold the answer.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = clip(word, 200).to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::sorensen_dice(&word, &candidate.to_lowercase()), candidate))
        .map(|(dice, candidate)| (dice + strsim::jaro_winkler(&word, &candidate.to_lowercase()), candidate))
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// Reads `90s`, `1m30s`, `1.5h` or `500ms` as Go does, and a bare number as seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let span = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => {
            let days = jiff::SpanRelativeTo::days_are_24_hours();
            let long = || text.parse::<jiff::Span>().ok()?.to_duration(days).ok();
            text.parse::<jiff::SignedDuration>().ok().or_else(long).and_then(|span| span.try_into().ok())
        }
    };
    span.ok_or_else(|| format!("`{}` is not a duration; write it like 30s, 5m or 1h30m", clip(text, 40)))
}

/// "a, b, c, ..."
pub fn first_few<'a>(mut names: impl Iterator<Item = &'a str>) -> String {
    let few: Vec<_> = names.by_ref().take(3).collect();
    few.join(", ") + if names.next().is_some() { ", ..." } else { "" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_four_digits_and_all_whole_ones() {
        let cases = [(47.0, "47"), (7.12, "7.12"), (0.123456, "0.1235"), (123456.7, "123457"), (-0.0, "0")];
        for (value, text) in cases {
            assert_eq!(number(value), text);
        }
        assert_eq!(number(1e300), "1.000e300");
    }

    #[test]
    fn durations_read_as_go_writes_them() {
        let cases = [("0s", 0), ("0", 0), ("30", 30_000), ("3m", 180_000), ("1m30s", 90_000), ("1.5s", 1500)];
        for (text, millis) in cases {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "soon", "-5s", "-1", "NaN", "1e99"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
        assert_eq!(duration(Duration::from_secs(252)), "4m12s");
        assert_eq!(duration(Duration::from_millis(1500)), "1.5s");
    }

    #[test]
    fn only_a_name_that_is_really_close_is_offered() {
        let names = ["vllm:num_requests_waiting", "tokens_total", "up", "go_threads"];
        for (word, expected) in [
            ("vllm:num_request_wating", Some(names[0])),
            ("num_requests_waiting", Some(names[0])),
            ("Tokens", Some(names[1])),
            ("vllm:num_requests_running", None),
            ("cpu", None),
            ("queue_depth", None),
        ] {
            assert_eq!(close(word, names), expected, "{word}");
        }
    }

    #[test]
    fn outside_text_becomes_one_short_line() {
        assert_eq!(clip("a\nb\u{1b}[31mcdef", 8), "a b [31m...");
    }
}
