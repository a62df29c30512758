//! GPU budgets in the controller: the watched resources, their ledgers, and what is said of them. The
//! rules are all in `core::budget`.

mod cached;
mod ledgers;
mod member;
pub mod metrics;
pub mod status;

pub use self::cached::{CachedBudget, KnownBudgets};
pub use self::ledgers::{Ledgers, call_the_roll};
pub use self::member::Member;
