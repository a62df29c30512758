//! The benchmark behind `make quality`: SLO with its one set of defaults, against a fixed fleet and
//! against the other strategies tuned in hindsight.

pub mod budget;
pub mod days;
pub mod hours;
pub mod prefill;
pub mod zero;
