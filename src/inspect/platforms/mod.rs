//! What to scale on each serving platform, and what would overwrite its replicas. `init` and `check` both ask here.
//!
//! An operator resets the workloads that it makes, so each owner either leaves the replicas alone on some condition,
//! or has a resource of its own to be scaled in their place.

mod appliers;
mod operators;
mod owners;
mod targets;

pub use self::owners::OWNERS;
pub use self::targets::target_of;
use super::objects::{Object, Objects};
use crate::api::{Findings, PoolConfig};

/// Something that writes a target's replicas, in words that end with the fix.
struct Overwriter {
    /// It undoes every change, and not only now and then.
    is_constant: bool,
    text: String,
}

impl Overwriter {
    fn constant(text: String) -> Self {
        Self { is_constant: true, text }
    }

    fn occasional(text: String) -> Self {
        Self { is_constant: false, text }
    }
}

fn overwriters(objects: &Objects, object: Object) -> Vec<Overwriter> {
    if let Some(target) = owners::target_under(objects, object) {
        let version = target.document["apiVersion"].as_str().unwrap_or_default();
        return vec![Overwriter::constant(format!(
            "{object} has no replicas for an autoscaler to set; scale {target} of {version} instead"
        ))];
    }
    match target_of(object) {
        Err(why) => vec![Overwriter::constant(format!("{object} cannot be scaled: {why}"))],
        Ok(target) if target.key() != object.key() => {
            let version = target.document["apiVersion"].as_str().unwrap_or_default();
            vec![Overwriter::constant(format!(
                "its owner resets the replicas of {object}; scale {target} of {version} instead"
            ))]
        }
        Ok(_) => operators::overwriters(object).into_iter().chain(appliers::overwriter(object)).collect(),
    }
}

/// Names what would overwrite the replicas of a pool, if its target or that target's owner is among the `objects`.
pub fn note(objects: &Objects, namespace: &str, pool: &PoolConfig, findings: &mut Findings) {
    let is_absent = objects.target(namespace, &pool.target).is_none();
    let expected = is_absent.then(|| owners::expected(objects, namespace, &pool.target)).flatten();
    let objects = expected.as_ref().unwrap_or(objects);
    for Overwriter { is_constant, text } in
        objects.target(namespace, &pool.target).into_iter().flat_map(|target| overwriters(objects, target))
    {
        if is_constant {
            pool.note_rival(text, findings);
        } else {
            findings.warn(format!("{}.scaleTargetRef", pool.field), text);
        }
    }
}
