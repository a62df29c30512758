//! The part of each request that a pool serves.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Whole,
    Prefill,
    Decode,
}

impl Phase {
    /// As a request passes through them.
    pub const IN_ORDER: [Self; 3] = [Self::Whole, Self::Prefill, Self::Decode];
}
