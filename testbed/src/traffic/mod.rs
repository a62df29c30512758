//! Real requests in a cluster with real pods: a client, an engine, and the record that they keep together.

pub mod client;
pub mod engine;
mod record;

pub use self::record::{Event, Record};
