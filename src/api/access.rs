//! What a source sends to its server, and how far it trusts the answer.

use std::collections::BTreeMap;

use http::{HeaderName, HeaderValue};

use super::source_spec::{MetricSource, Protocol, SecretName};
use super::{Findings, SecretKey, object_name};
use crate::text::clip;

const MAX_HEADERS: usize = 32;
/// What most servers accept for one header.
const MAX_HEADER_BYTES: usize = 8192;
/// They say where a request ends or who carries it, so another value could make one request into two.
const TRANSPORT_HEADERS: [&str; 10] = [
    "connection",
    "content-length",
    "expect",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// Credentials and trust for one server.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Access {
    pub token: Option<SecretKey>,
    /// The name of a Secret with `username` and `password`.
    pub basic_auth: Option<String>,
    /// The name of a Secret with `tls.crt` and `tls.key`.
    pub client_cert: Option<String>,
    /// The values are marked as sensitive, so `Debug` hides them.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub ca: Option<String>,
    pub ca_secret: Option<SecretKey>,
    pub insecure: bool,
}

impl Access {
    pub(super) fn parse(at: &str, spec: &MetricSource, findings: &mut Findings) -> Self {
        let tls = spec.tls.clone().unwrap_or_default();
        let name = |secret: Option<SecretName>| secret.map(|secret| secret.name);
        let access = Self {
            token: spec.bearer_token_secret_ref.clone(),
            basic_auth: name(spec.basic_auth_secret_ref.clone()),
            client_cert: name(tls.client_cert_secret_ref),
            headers: headers(at, spec.headers.as_ref().unwrap_or(&BTreeMap::new()), findings),
            ca: tls.ca,
            ca_secret: tls.ca_secret_ref,
            insecure: tls.insecure_skip_verify.unwrap_or(false),
        };
        for (field, secret) in [
            ("bearerTokenSecretRef", access.token.as_ref().map(|secret| &secret.name)),
            ("basicAuthSecretRef", access.basic_auth.as_ref()),
            ("tls.caSecretRef", access.ca_secret.as_ref().map(|secret| &secret.name)),
            ("tls.clientCertSecretRef", access.client_cert.as_ref()),
        ] {
            if let Some(name) = secret {
                findings.take(format!("{at}.{field}.name"), object_name(name));
            }
        }
        if access.token.is_some() && access.basic_auth.is_some() {
            findings.error(
                format!("{at}.basicAuthSecretRef"),
                "cannot be sent with bearerTokenSecretRef; remove one of the two",
            );
        }
        if access.ca.as_ref().is_some_and(|pem| !pem.contains("-----BEGIN CERTIFICATE-----")) {
            findings.error(
                format!("{at}.tls.ca"),
                "holds no certificate; paste the PEM text itself, not base64 of it",
            );
        }
        if u8::from(access.ca.is_some()) + u8::from(access.ca_secret.is_some()) + u8::from(access.insecure)
            > 1
        {
            findings.error(format!("{at}.tls"), "give only one of ca, caSecretRef and insecureSkipVerify");
        }
        let begins = |scheme| spec.endpoint.as_ref().is_some_and(|url| url.trim().starts_with(scheme));
        if spec.tls.is_some() && spec.protocol_type != Some(Protocol::Https) && !begins("https:") {
            let fix =
                if begins("http://") { "begin endpoint with https://" } else { "set protocolType: https" };
            findings.error(format!("{at}.tls"), format!("has no effect over http; {fix}"));
        }
        access
    }

    /// Whether something from a Secret goes to the server.
    pub fn sends_secret(&self) -> bool {
        self.token.is_some() || self.basic_auth.is_some() || self.client_cert.is_some()
    }
}

fn headers(
    at: &str,
    written: &BTreeMap<String, String>,
    findings: &mut Findings,
) -> Vec<(HeaderName, HeaderValue)> {
    let (field, mut headers) = (format!("{at}.headers"), Vec::<(HeaderName, _)>::new());
    if written.len() > MAX_HEADERS {
        findings.error(&field, format!("has {} entries; keep to {MAX_HEADERS}", written.len()));
    }
    for (name, value) in written.iter().take(MAX_HEADERS) {
        let Some((name, value)) = findings.take(&field, header(name, value)) else { continue };
        if headers.iter().any(|(other, _)| *other == name) {
            findings.error(&field, format!("`{}` is given twice; remove one", clip(name.as_str(), 63)));
        }
        headers.push((name, value));
    }
    headers
}

/// A header that a user may add to a request. No message repeats the value, which may be a key.
fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), String> {
    // A whole `Name: value` line may have been written as the name.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let shown = clip(name.split(|c| !is_plain(c)).next().unwrap_or_default(), 63);
    let name = HeaderName::try_from(name).map_err(|_| {
        format!("the name that begins `{shown}` is not a header's; use only letters, digits and -")
    })?;
    let parsed = HeaderValue::try_from(value).ok().filter(|value| value.len() <= MAX_HEADER_BYTES);
    match (name.as_str(), parsed) {
        ("host", _) => Err("`Host` cannot be set, as it comes from the address; remove it".into()),
        ("authorization", _) => {
            Err("`Authorization` cannot be set; use bearerTokenSecretRef or basicAuthSecretRef".into())
        }
        (name, _) if TRANSPORT_HEADERS.contains(&name) => {
            Err(format!("`{shown}` belongs to the connection and cannot be set; remove it"))
        }
        (_, None) => Err(format!(
            "the value of `{shown}` cannot be sent; write one line of at most 8 KiB, with no control character"
        )),
        (_, Some(mut value)) => {
            value.set_sensitive(true);
            Ok((name, value))
        }
    }
}
