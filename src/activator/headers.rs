//! The headers that a proxy drops, and those that it adds.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");

/// Those of RFC 9110, and any that `Connection` names.
pub fn drop_hop_by_hop(headers: &mut HeaderMap) {
    let named = || {
        headers
            .get_all(header::CONNECTION)
            .iter()
            .flat_map(|list| list.as_bytes().split(|byte| *byte == b','))
    };
    let is_hop_by_hop = |name: &&HeaderName| {
        matches!(
            name.as_str(),
            "connection"
                | "keep-alive"
                | "proxy-authenticate"
                | "proxy-authorization"
                | "proxy-connection"
                | "te"
                | "trailer"
                | "transfer-encoding"
                | "upgrade"
        ) || named().any(|listed| listed.trim_ascii().eq_ignore_ascii_case(name.as_ref()))
    };
    let dropped: Vec<_> = headers.keys().filter(is_hop_by_hop).cloned().collect();
    dropped.iter().for_each(|name| drop(headers.remove(name)));
}

/// The body's `length` is stated anew, so that the two sides cannot disagree on where it ends.
pub fn forward(headers: &mut HeaderMap, host: HeaderValue, client: HeaderValue, length: Option<u64>) {
    let had_length = headers.remove(header::CONTENT_LENGTH).is_some();
    drop_hop_by_hop(headers);
    headers.remove(header::EXPECT);
    if let Some(length) = length.filter(|length| had_length || *length > 0) {
        headers.insert(header::CONTENT_LENGTH, length.into());
    }
    // A service mesh routes by Host.
    if let Some(asked) = headers.insert(header::HOST, host) {
        headers.entry(FORWARDED_HOST).or_insert(asked);
    }
    headers.append(FORWARDED_FOR, client);
}
