//! Notices a pool whose rounds keep being abandoned. One such round is routine, and is not reported.

use std::time::Duration;

use crate::cluster::Trouble;
use crate::text::duration;

const MOST_ROUNDS: u32 = 10;
const LONGEST: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct AbandonedRounds {
    since: Option<Duration>,
    rounds: u32,
}

impl AbandonedRounds {
    /// Counts one more in a row, and gives the trouble once there have been too many for too long.
    pub fn add(&mut self, now: Duration, cause: &str) -> Option<Trouble> {
        self.rounds = self.rounds.saturating_add(1);
        let since = *self.since.get_or_insert(now);
        (self.rounds >= MOST_ROUNDS && since + LONGEST <= now).then(|| {
            let span = duration(LONGEST);
            Trouble::new(
                "RoundsAbandoned",
                format!("no round has finished for over {span}, so the replicas are held: {cause}"),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_both_ten_rounds_and_thirty_seconds() {
        for (interval, first_reported) in [(1, 30), (60, 9)] {
            let mut abandoned = AbandonedRounds::default();
            let is_reported =
                |round: &u64| abandoned.add(Duration::from_secs(round * interval), "").is_some();
            assert_eq!((0..100).find(is_reported), Some(first_reported));
        }
    }
}
