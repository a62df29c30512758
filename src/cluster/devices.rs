//! The accelerators that a pod asks for, or that its template states.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::api::budget::GpuKind;
use crate::api::parse_quantity;

/// Parts of the names under which vendors' device plugins offer whole accelerators, or slices of one.
const ACCELERATORS: [&str; 7] = ["/gpu", "/mig-", "/mig.", "/tpu", "/gaudi", "/neuron", "intel.com/i915"];

/// No extended resource's name begins so.
const CLASS_PREFIX: &str = "DeviceClass/";

/// Counts of extended resources and of claimed devices, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Devices(Vec<(String, u32)>);

impl Devices {
    /// Of one container. An extended resource's request, if it has one, equals its limit.
    pub(super) fn of_container<'a>(resources: impl Iterator<Item = (&'a str, f64)>) -> Self {
        let extended = resources.filter(|(name, count)| name.contains('/') && *count >= 1.0);
        let once: BTreeMap<_, _> = extended.collect();
        Self(once.into_iter().map(|(name, count)| (name.to_owned(), count as u32)).collect())
    }

    pub(super) fn of_class(class: &str) -> Self {
        Self(vec![(format!("{CLASS_PREFIX}{class}"), 1)])
    }

    /// As the scheduler counts: what runs together adds up, and the other init containers run alone.
    pub(super) fn of_pod(together: impl Iterator<Item = Self>, alone: impl Iterator<Item = Self>) -> Self {
        let sum = together.fold(Self::default(), |sum, one| sum.plus(&one, 1));
        alone.fold(sum, |most, one| most.merged(&one, u32::max))
    }

    pub fn of_pod_spec(spec: &Value) -> Self {
        let container = |container: &Value| {
            let each =
                ["requests", "limits"].into_iter().filter_map(|key| container["resources"][key].as_object());
            let count = |value: &Value| value.as_f64().or_else(|| parse_quantity(value.as_str()?));
            Self::of_container(
                each.flatten().filter_map(|(name, value)| Some((name.as_str(), count(value)?))),
            )
        };
        let [main, init] = ["containers", "initContainers"].map(|key| list(&spec[key]));
        let sidecars = init.iter().filter(|one| one["restartPolicy"] == "Always");
        Self::of_pod(main.iter().chain(sidecars).map(container), init.iter().map(container))
    }

    pub(super) fn merged(mut self, other: &Self, merge: impl Fn(u32, u32) -> u32) -> Self {
        for (name, count) in &other.0 {
            match self.0.iter_mut().find(|(known, _)| known == name) {
                Some((_, known)) => *known = merge(*known, *count),
                None => self.0.push((name.clone(), merge(0, *count))),
            }
        }
        self
    }

    pub fn plus(self, other: &Self, times: u32) -> Self {
        self.merged(other, |sum, count| sum.saturating_add(count.saturating_mul(times)))
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    /// Those that a budget counts.
    pub fn of_kind(&self, GpuKind { resource, class }: &GpuKind) -> u32 {
        let counts = |name: &str| {
            name == resource
                || class.as_deref().is_some_and(|class| name.strip_prefix(CLASS_PREFIX) == Some(class))
        };
        self.0.iter().filter(|(name, _)| counts(name)).fold(0, |sum, (_, count)| sum.saturating_add(*count))
    }

    pub fn count(&self, name: &str) -> u32 {
        self.0.iter().find(|(known, _)| known == name).map_or(0, |(_, count)| *count)
    }

    /// Accelerators of any make.
    pub fn gpus(&self) -> u32 {
        let is_one = |name: &str| {
            ACCELERATORS.iter().any(|part| name.contains(part))
                && !name.contains("mem")
                && !name.contains("cores")
        };
        self.0.iter().filter(|(name, _)| is_one(name)).fold(0, |sum, (_, count)| sum.saturating_add(*count))
    }
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn count_or(value: &Value, otherwise: u32) -> u32 {
    value.as_u64().map_or(otherwise, |count| count.try_into().unwrap_or(u32::MAX))
}
