//! Events on a PodAutoscaler.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Resource;
use kube::api::{ObjectMeta, PostParams};

use super::Shared;
use super::autoscaler::Autoscaler;
use crate::api::PodAutoscaler;
use crate::cluster::{FIELD_MANAGER, once};
use crate::text::clip;

/// Each event is its own object: `kube`'s recorder folds events of one reason together and keeps only
/// the first message, which here is the arithmetic.
pub async fn event(shared: &Shared, autoscaler: &Autoscaler, kind: &str, reason: &str, message: &str) {
    if shared.shadow {
        return;
    }
    let Autoscaler { namespace, name, uid, .. } = autoscaler;
    let (time, some) = (Some(Time(Timestamp::now())), |text: &str| Some(text.to_owned()));
    let event = Event {
        metadata: ObjectMeta {
            generate_name: Some(format!("{}-", name.replace('.', "-"))),
            ..ObjectMeta::default()
        },
        involved_object: ObjectReference {
            api_version: some(&PodAutoscaler::api_version(&())),
            kind: some(&PodAutoscaler::kind(&())),
            namespace: some(namespace),
            name: some(name),
            uid: some(uid),
            ..ObjectReference::default()
        },
        type_: some(kind),
        reason: some(reason),
        message: Some(clip(message, 1000)),
        source: Some(EventSource { component: some(FIELD_MANAGER), host: None }),
        first_timestamp: time.clone(),
        last_timestamp: time,
        count: Some(1),
        ..Event::default()
    };
    let events = shared.context.api.of::<Event>(Some(namespace));
    if let Err(error) = shared.gate.pass(once(events.create(&PostParams::default(), &event))).await {
        shared.telemetry.error("EventWriteFailed");
        tracing::warn!(namespace, name, "{}", error.trouble("ApiUnavailable", "create an event"));
    }
}
