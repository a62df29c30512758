//! A quick stand-in for a replay, in which the load flows through the fleet as a fluid.
//!
//! It has the engine model's speeds and limits, but knows no single request or pod. A week takes it a
//! twentieth of a second, so a search tries hundreds of settings on it, and replays only the best. No figure
//! that a user sees comes from here.

mod autoscaler;
mod fleet;
mod load;

pub use self::autoscaler::score_design;
pub use self::load::FluidLoad;
