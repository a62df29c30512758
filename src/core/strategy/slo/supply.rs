//! Whether a fleet has the replicas that it was sized for, which decides what its late requests mean.

use serde::{Deserialize, Serialize};

/// How long replicas may be overdue, and how long their late requests linger once they have come.
const PATIENCE_SECONDS: f64 = 300.0;

/// Whether the replicas that were wanted are there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Supply {
    Whole,
    /// They are on their way, or have just come. Late requests count, but the cure for them is already ordered.
    Growing,
    /// A bound, a budget or a lack of nodes keeps them away, and more headroom would not help.
    KeptSmall,
}

/// Follows for how long a fleet has lacked replicas, or has had them all.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SupplyClock {
    lacking_seconds: f64,
    /// Until the queues have drained, and the late requests have left the recent ones.
    recovering_seconds: f64,
}

impl SupplyClock {
    pub fn is_possible(&self) -> bool {
        (0.0..1e15).contains(&self.lacking_seconds)
            && (0.0..=PATIENCE_SECONDS).contains(&self.recovering_seconds)
    }

    pub fn record(&mut self, seconds: f64, is_lacking: bool) {
        *self = match is_lacking {
            true => {
                Self { lacking_seconds: self.lacking_seconds + seconds, recovering_seconds: PATIENCE_SECONDS }
            }
            false => Self {
                lacking_seconds: 0.0,
                recovering_seconds: (self.recovering_seconds - seconds).max(0.0),
            },
        };
    }

    pub fn supply(self, startup_seconds: f64) -> Supply {
        if self.lacking_seconds > startup_seconds + PATIENCE_SECONDS {
            Supply::KeptSmall
        } else if self.recovering_seconds > 0.0 {
            Supply::Growing
        } else {
            Supply::Whole
        }
    }
}
