//! GPU budgets: who is a member, what each pool claims, and what it is granted.
//!
//! ```text
//! a pool's proposal -> Claimant -> Claim -> Ledger -> allocate -> Grant
//! ```

mod claim;
mod claimant;
mod ledger;
mod membership;
mod shares;

pub use claim::{Allotment, Claim, Control, Grant};
pub(super) use claimant::Claimant;
pub use claimant::PoolGpus;
pub use ledger::Ledger;
pub use membership::{Budget, MemberEntry, MemberId, budgets_naming};
pub use shares::allocate;
