//! A trigger's `authModes` and TriggerAuthentication, as references to Secrets.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::field::Field;
use crate::text::clip;

const MANAGED: &str = "query through the proxy in docs/managed-prometheus.md";

/// What a trigger takes from its ScaledObject and from the rest of the input.
pub struct Context<'a> {
    pub objects: &'a [Value],
    pub namespace: Option<&'a str>,
    pub reaches_zero: bool,
}

struct Secret<'a> {
    name: String,
    key: String,
    entry: Field<'a>,
}

/// By KEDA's name for the parameter.
type Secrets<'a> = BTreeMap<String, Secret<'a>>;

/// Gives nothing if the server would refuse the source.
pub fn apply<'a>(trigger: &Field<'a>, context: &Context<'a>, source: &mut Value) -> Option<()> {
    let (settings, reference) = (trigger.key("metadata"), trigger.key("authenticationRef"));
    if ["awsRegion", "credentialsFromEnv", "cloud"].iter().any(|key| settings.key(key).is_set()) {
        trigger.dropped(format!("signs in to a cloud, which a source cannot; {MANAGED}"));
        return None;
    }
    let mut secrets =
        if reference.is_set() { secrets(trigger, &reference, context)? } else { Secrets::new() };
    let modes = settings.key("authMode").or(settings.key("authModes"));
    let listed = modes.text().unwrap_or_default();
    for mode in listed.split(',').map(str::trim).filter(|mode| !mode.is_empty()) {
        let found = match mode {
            "bearer" => secrets.remove("bearerToken").or_else(|| secrets.remove("token")).map(|token| {
                source["bearerTokenSecretRef"] = token.reference();
            }),
            "basic" => whole_secret(&mut secrets, [("username", "username"), ("password", "password")])
                .map(|secret| source["basicAuthSecretRef"] = secret),
            "tls" => whole_secret(&mut secrets, [("cert", "tls.crt"), ("key", "tls.key")])
                .map(|secret| source["tls"]["clientCertSecretRef"] = secret),
            _ => {
                trigger.dropped(format!(
                    "authModes `{}` has no counterpart; use bearer, basic or tls, or a proxy that signs in",
                    clip(mode, 40)
                ));
                return None;
            }
        };
        if found.is_none() {
            modes.error(format!(
                "`{mode}` lacks its parameters; give them in the secretTargetRef of a TriggerAuthentication"
            ));
        }
    }
    if let Some(ca) = secrets.remove("ca") {
        source["tls"]["caSecretRef"] = ca.reference();
    }
    for unused in secrets.values() {
        unused.entry.dropped(
            "is a parameter that none of the trigger's authModes uses; add the mode if it is needed",
        );
    }
    Some(())
}

impl Secret<'_> {
    fn reference(&self) -> Value {
        json!({"name": self.name, "key": self.key})
    }
}

/// KEDA takes two parameters from anywhere. We take one Secret, with the keys that Kubernetes gives its type.
fn whole_secret(secrets: &mut Secrets, wanted: [(&str, &str); 2]) -> Option<Value> {
    let [first, second] = wanted.map(|(parameter, _)| secrets.remove(parameter));
    let first = first?;
    let keys = wanted.map(|(_, key)| key);
    if second.is_none_or(|second| second.name != first.name || [&*first.key, &*second.key] != keys) {
        first.entry.dropped(format!(
            "the keys of the Secret cannot be chosen; before you apply, give Secret {} the keys {} and {}",
            first.name, keys[0], keys[1]
        ));
    }
    Some(json!({"name": first.name}))
}

fn secrets<'a>(trigger: &Field<'a>, reference: &Field<'a>, context: &Context<'a>) -> Option<Secrets<'a>> {
    let name = reference.key("name").required().text()?;
    let kind = reference.key("kind").text().unwrap_or_else(|| "TriggerAuthentication".into());
    let is_shared = kind == "ClusterTriggerAuthentication";
    let namespace = |object: &'a Value| object["metadata"]["namespace"].as_str();
    let named = context
        .objects
        .iter()
        .filter(|object| object["kind"] == *kind && object["metadata"]["name"] == *name);
    // A file that names no namespace may be applied to any.
    let found = named
        .filter(|object| {
            is_shared || namespace(object).zip(context.namespace).is_none_or(|(its, ours)| its == ours)
        })
        .min_by_key(|object| namespace(object) != context.namespace);
    let origin = clip(&format!("{kind} {name}"), 200);
    let Some(found) = found else {
        reference.error(format!("{origin} is not in the input; add it, with another -f or in the same file"));
        return None;
    };

    let spec = reference.beside(&format!("{origin} spec"), &found["spec"]);
    let is_another_store = |(key, field): &(&str, Field)| match *key {
        "secretTargetRef" => false,
        "podIdentity" => field.is_set() && field.peek()["provider"] != "none",
        _ => field.is_set(),
    };
    if let Some((key, _)) = spec.entries().into_iter().find(is_another_store) {
        let fix = if key == "podIdentity" {
            MANAGED
        } else {
            "put the credentials in a Secret, under secretTargetRef"
        };
        trigger.dropped(format!("{origin} uses {}, and a source reads only Secrets; {fix}", clip(key, 60)));
        return None;
    }
    spec.key("podIdentity").skip();
    let secret = |entry: Field<'a>| {
        let [parameter, name, key] = ["parameter", "name", "key"].map(|key| entry.key(key).required().text());
        Some((parameter?, Secret { name: name?, key: key?, entry }))
    };
    let secrets: Secrets = spec.key("secretTargetRef").items().into_iter().filter_map(secret).collect();
    spec.name_the_unread();
    for secret in secrets.values() {
        let copy = if is_shared { " copy it from KEDA's namespace to the workload's, and" } else { "" };
        reference.note(format!(
            "needs Secret {}, which must not be a service account's token;{copy} list it in the chart's rbac.secrets",
            secret.name
        ));
    }
    Some(secrets)
}
