//! A budget's terms, and which autoscalers they cover.

use std::sync::Arc;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Budget {
    pub gpus: u32,
    pub entries: Vec<MemberEntry>,
}

/// One item of `spec.members`. Its two limits are in GPUs, and cover all its autoscalers and pools together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberEntry {
    pub namespace: String,
    /// Without one, the entry covers the whole namespace.
    pub name: Option<String>,
    pub priority: i32,
    pub guaranteed: u32,
    /// The most that its minimums and first replicas can claim ahead of higher priorities.
    pub minimum_limit: Option<u32>,
}

/// One autoscaler. The order of these settles ties, and so is the same after a restart.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct MemberId {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    /// Tells it from an earlier one of the same name.
    pub uid: Arc<str>,
}

impl Budget {
    /// Whether an entry's minimums are granted whatever any other member claims. They are not where another
    /// entry has a guarantee, or where the entry's own members share a `minimumLimit`.
    pub(super) fn always_grants_minimums_of(&self, own: usize) -> bool {
        let interferes = |(place, entry): (usize, &MemberEntry)| {
            if place == own { entry.minimum_limit.is_some() } else { entry.guaranteed > 0 }
        };
        !self.entries.iter().enumerate().any(interferes)
    }

    /// The place of the entry that covers an autoscaler. One that names it comes before its namespace's.
    pub fn entry_for(&self, member: &MemberId) -> Option<usize> {
        let find = |name: Option<&str>| {
            let covers =
                |entry: &MemberEntry| *entry.namespace == *member.namespace && entry.name.as_deref() == name;
            self.entries.iter().position(covers)
        };
        find(Some(&member.name)).or_else(|| find(None))
    }
}

/// Those of `oldest_first` that name `member`. The first of them governs it, and the others have no say.
pub fn budgets_naming<'a, T>(
    oldest_first: &'a [T],
    member: &'a MemberId,
    budget_of: impl Fn(&T) -> Option<&Budget>,
) -> impl Iterator<Item = &'a T> {
    oldest_first
        .iter()
        .filter(move |one| budget_of(one).and_then(|budget| budget.entry_for(member)).is_some())
}
