//! The part of each request that a workload serves.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Whole,
    Prefill,
    Decode,
}
