//! One sample line of Prometheus text or OpenMetrics: `name{labels} value [timestamp] [# exemplar]`.
//!
//! Written here because `prometheus-parse` drops every name with a colon, and because a full parse
//! allocates for hundreds of series that nobody asked for.

use std::borrow::Cow;

pub fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b':' | b'.')
}

/// Splits a line after its metric name.
pub fn split_name(line: &[u8]) -> (&[u8], &[u8]) {
    line.split_at(line.iter().position(|&byte| !is_name_byte(byte)).unwrap_or(line.len()))
}

/// The text between the braces, and the value, of what follows a metric name.
pub fn sample(rest: &[u8]) -> Option<(&str, f64)> {
    let rest = std::str::from_utf8(rest).ok()?;
    let (labels, tail) = match rest.trim_ascii_start().strip_prefix('{') {
        Some(inside) => {
            let mut pairs = Pairs(inside);
            pairs.by_ref().for_each(drop);
            let after = pairs.0.trim_ascii_start();
            (&inside[..inside.len() - pairs.0.len()], after.strip_prefix('}')?)
        }
        None => ("", rest.strip_prefix([' ', '\t'])?),
    };
    let mut words = tail.split_ascii_whitespace();
    let value = words.next()?.parse().ok()?;
    let well_ended = words.next().is_none_or(|word| word.starts_with('#') || word.parse::<f64>().is_ok());
    well_ended.then_some((labels, value))
}

/// The `name="value"` pairs of a label text, with values still escaped. It stops at the first thing
/// that is not a pair, and leaves that unread.
#[derive(Clone)]
pub struct Pairs<'a>(pub &'a str);

impl<'a> Iterator for Pairs<'a> {
    type Item = (&'a str, &'a str);

    fn next(&mut self) -> Option<Self::Item> {
        let text = self.0.trim_ascii_start();
        let (name, rest) = text.split_at(split_name(text.as_bytes()).0.len());
        let quoted = rest.trim_ascii_start().strip_prefix('=')?.trim_ascii_start().strip_prefix('"')?;
        let mut end = 0;
        loop {
            end += memchr::memchr2(b'"', b'\\', quoted.as_bytes().get(end..)?)?;
            if quoted.as_bytes()[end] == b'"' {
                break;
            }
            end += 2;
        }
        let after = quoted[end + 1..].trim_ascii_start();
        self.0 = after.strip_prefix(',').unwrap_or(after);
        Some((name, &quoted[..end]))
    }
}

/// The value of one label. As in PromQL, a label that is absent is empty.
pub fn label<'a>(labels: &'a str, name: &str) -> Cow<'a, str> {
    Pairs(labels).find(|(key, _)| *key == name).map_or(Cow::Borrowed(""), |(_, value)| unescape(value))
}

/// One label's escaped value, between the text of the labels before it and of those after it.
pub fn around_label<'a>(labels: &'a str, name: &str) -> Option<[&'a str; 3]> {
    let mut pairs = Pairs(labels);
    loop {
        let before = &labels[..labels.len() - pairs.0.len()];
        let (key, value) = pairs.next()?;
        if key == name {
            return Some([before, value, pairs.0]);
        }
    }
}

pub fn unescape(value: &str) -> Cow<'_, str> {
    if !value.contains('\\') {
        return Cow::Borrowed(value);
    }
    let mut text = String::with_capacity(value.len());
    let mut chars = value.chars();
    while let Some(char) = chars.next() {
        match (char, chars.clone().next()) {
            ('\\', Some(next @ ('n' | '"' | '\\'))) => {
                text.push(if next == 'n' { '\n' } else { next });
                chars.next();
            }
            _ => text.push(char),
        }
    }
    Cow::Owned(text)
}
