//! The PodAutoscaler resource, and its translation into a [`Config`] that cannot be wrong.

mod access;
mod annotations;
mod behavior;
pub mod budget;
mod config;
mod controls;
mod crd;
pub mod manifest;
mod objective;
mod objective_spec;
mod polling;
mod pools;
pub mod promql;
mod quantity;
mod schedule;
mod schema_check;
mod source;
mod source_spec;
mod spec;
pub mod status;
mod strategy;
mod target;
#[cfg(test)]
mod tests;
mod variants;

use std::fmt;

pub use access::Access;
pub use annotations::{PAUSED, PINNED_REPLICAS, PINNED_UNTIL, SHADOW, boolean, pinned_replicas};
pub use config::{Config, Metadata, PoolConfig};
pub use crd::{budget_crd_yaml, crd_yaml};
pub use polling::Polling;
pub use quantity::{WrittenTarget, parse_quantity};
pub use source::{PodEndpoint, Port, ResourceUnit, Source, SourceKind};
pub use source_spec::SecretKey;
pub use spec::PodAutoscaler;
pub use target::{TargetRef, miscased_kind, object_name};
pub use variants::PREFILL_POOL;

use crate::text::{escape_line, escape_lines};

/// Something wrong with one field.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Problem {
    pub field: String,
    pub message: String,
}

/// Both parts may repeat the user's text, and they also go into the status, which other programs print.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", escape_line(&self.field), escape_lines(&self.message))
    }
}

/// Everything found in a resource, so that one run shows all that needs fixing.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Findings {
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

impl Findings {
    pub fn error(&mut self, field: impl Into<String>, message: impl Into<String>) {
        self.errors.push(Problem { field: field.into(), message: message.into() });
    }

    pub fn warn(&mut self, field: impl Into<String>, message: impl Into<String>) {
        self.warnings.push(Problem { field: field.into(), message: message.into() });
    }

    /// The value, or nothing after noting why not.
    fn take<T>(&mut self, field: impl Into<String>, result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.error(field, message)).ok()
    }

    /// A whole number inside `range`, or nothing after noting that it is not.
    fn within(
        &mut self,
        field: &str,
        value: impl Into<i64>,
        range: std::ops::RangeInclusive<u32>,
    ) -> Option<u32> {
        let value = value.into();
        let wrong = || match *range.end() {
            u32::MAX => format!("{value} is too low; write {} or more", range.start()),
            end => format!("{value} is out of range; write {} to {end}", range.start()),
        };
        self.take(field, u32::try_from(value).ok().filter(|value| range.contains(value)).ok_or_else(wrong))
    }
}

/// The problems on one line.
pub fn joined(problems: &[Problem]) -> String {
    problems.iter().map(Problem::to_string).collect::<Vec<_>>().join("; ")
}
