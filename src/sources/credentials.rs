//! A source's credentials and certificate authority, read from Secrets in the autoscaler's namespace.
//!
//! Secrets are fetched one by one and never watched, so the right to `get` a named one is enough.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use k8s_openapi::api::core::v1::Secret;
use tokio::time::Instant;

use super::http::{Credentials, Terms};
use super::{Context, Failure};
use crate::api::Access;
use crate::cluster::{Api, Trouble, read};
use crate::text::clip;

const KEEP: Duration = Duration::from_secs(60);
const KEEP_FAILURE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct CredentialCache {
    held: Option<(Instant, Result<Arc<Terms>, Failure>)>,
}

impl CredentialCache {
    pub async fn get(
        &mut self,
        context: &Context,
        namespace: &str,
        access: &Access,
        timeout: Option<Duration>,
    ) -> Result<Arc<Terms>, Failure> {
        if access.sends_secret() && !context.send_tokens {
            let message = "this source needs a token, a password or a certificate; if you trust its spec, pass --send-tokens";
            return Err(Trouble::new("TokenNotSent", message).into());
        }
        if let Some((_, held)) = self.held.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return held.clone();
        }
        let fresh = Box::pin(fetch(&context.api, namespace, access)).await;
        let fresh = fresh.map(|terms| Arc::new(Terms { timeout, ..terms })).map_err(Failure::from);
        self.held = Some((Instant::now() + if fresh.is_ok() { KEEP } else { KEEP_FAILURE }, fresh.clone()));
        fresh
    }
}

async fn fetch(api: &Api, namespace: &str, access: &Access) -> Result<Terms, Trouble> {
    let mut credentials =
        Credentials { authorization: None, ca: access.ca.clone(), insecure: access.insecure };
    if let Some(secret) = &access.ca_secret {
        let [ca] = values(api, namespace, &secret.name, [&secret.key]).await?;
        credentials.ca = Some(ca);
    }
    if let Some(secret) = &access.token {
        let [token] = values(api, namespace, &secret.name, [&secret.key]).await?;
        credentials.authorization = Some(authorization(&secret.name, &secret.key, "Bearer", token.trim())?);
    }
    if let Some(name) = &access.basic_auth {
        let [username, password] = values(api, namespace, name, ["username", "password"]).await?;
        credentials.authorization = Some(basic(name, &username, &password)?);
    }
    let mut identity = None;
    if let Some(name) = &access.client_cert {
        let pem = values(api, namespace, name, ["tls.crt", "tls.key"]).await?.join("\n");
        reqwest::Identity::from_pem(pem.as_bytes()).map_err(|_| {
            unusable(name, "tls.crt or tls.key", "is not PEM; give a certificate and its unencrypted key")
        })?;
        identity = Some(pem.into());
    }
    Ok(Terms { credentials, identity, headers: access.headers.iter().cloned().collect(), timeout: None })
}

fn basic(secret: &str, username: &str, password: &str) -> Result<HeaderValue, Trouble> {
    if username.contains(':') {
        return Err(unusable(secret, "username", "has a colon, which basic authentication cannot carry"));
    }
    // `echo` and editors end a value with a line break; a space may be meant.
    let pair = [username, password].map(|text| text.trim_end_matches(['\r', '\n'])).join(":");
    authorization(secret, "password", "Basic", &BASE64_STANDARD.encode(pair))
}

fn authorization(secret: &str, key: &str, scheme: &str, value: &str) -> Result<HeaderValue, Trouble> {
    let mut header = HeaderValue::try_from(format!("{scheme} {value}"))
        .map_err(|_| unusable(secret, key, "holds characters that a header cannot carry"))?;
    header.set_sensitive(true);
    Ok(header)
}

/// From one read, so that a rotation cannot pair an old certificate with a new key.
async fn values<const N: usize>(
    api: &Api,
    namespace: &str,
    name: &str,
    keys: [&str; N],
) -> Result<[String; N], Trouble> {
    let secrets = api.of::<Secret>(Some(namespace));
    let secret = read(|| secrets.get(name))
        .await
        .map_err(|error| error.trouble("SecretUnusable", &format!("get Secret {name}")))?;
    let (mut data, mut values) = (secret.data.unwrap_or_default(), [const { String::new() }; N]);
    for (key, value) in keys.into_iter().zip(&mut values) {
        if secret.type_.as_deref() == Some("kubernetes.io/service-account-token") {
            let why = "is a service account's token, which is never sent out; use a Secret of your own";
            return Err(unusable(name, key, why));
        }
        let bytes = data.remove(key).ok_or_else(|| unusable(name, key, "does not exist"))?;
        *value = String::from_utf8(bytes.0).map_err(|_| unusable(name, key, "is not text"))?;
    }
    Ok(values)
}

fn unusable(secret: &str, key: &str, why: &str) -> Trouble {
    Trouble::new("SecretUnusable", format!("key {} of Secret {secret} {why}", clip(key, 63)))
}
