//! Fetches a curve from Prometheus.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::{HeaderMap, HeaderValue};
use jiff::Timestamp;
use url::Url;

use super::trace::Rates;
use crate::text::clip;

/// A server gives at most 11,000 points a series, and a day is kinder to it.
const POINTS_A_QUERY: i64 = 1440;
const TIMEOUT: Duration = Duration::from_secs(120);
const MAX_REPLY_BYTES: usize = 64 << 20;

/// The values of `query` over the last `seconds`. The address is the user's own, so it is not guarded.
pub async fn fetch(
    server: &Url,
    query: &str,
    seconds: f64,
    token: Option<&str>,
    headers: HeaderMap,
) -> Result<Rates> {
    let mut url = server.clone();
    url.set_path(&format!(
        "{}/api/v1/query_range",
        server.path().trim_end_matches('/').trim_end_matches("/api/v1/query_range")
    ));
    let builder = reqwest::Client::builder()
        .default_headers(headers)
        .timeout(TIMEOUT)
        .redirect(reqwest::redirect::Policy::none());
    let client = if url.scheme() == "http" { builder.tls_certs_only([]) } else { builder }.build()?;
    let token = token
        .map(|token| HeaderValue::try_from(format!("Bearer {}", token.trim())))
        .transpose()
        .context("the token is not a header's value")?;

    let (end, step) = (Timestamp::now().as_second(), (seconds as i64 / POINTS_A_QUERY).clamp(1, 60));
    let mut rates = Rates::default();
    for start in (end - seconds as i64..end).step_by((step * POINTS_A_QUERY) as usize) {
        let range =
            [("start", start), ("end", (start + step * (POINTS_A_QUERY - 1)).min(end)), ("step", step)];
        let mut url = url.clone();
        url.query_pairs_mut()
            .append_pair("query", query)
            .extend_pairs(range.map(|(name, value)| (name, value.to_string())));
        let request =
            token.iter().fold(client.get(url), |request, token| request.header("authorization", token));
        let (mut reply, mut body) = (request.send().await.map_err(reqwest::Error::without_url)?, Vec::new());
        while let Some(chunk) = reply.chunk().await.map_err(reqwest::Error::without_url)? {
            body.extend(chunk);
            ensure!(
                body.len() <= MAX_REPLY_BYTES,
                "a day of the result is larger than 64 MiB; put sum() around the query"
            );
        }
        let status = reply.status();
        ensure!(
            status.is_success() || body.starts_with(br#"{"status""#),
            "it answered {status}: {}; check the URL, --header and INFERSCALE_PROMETHEUS_TOKEN",
            clip(&String::from_utf8_lossy(&body), 200)
        );
        rates.add_reply(&body[..])?;
    }
    Ok(rates)
}
