//! The account of late requests, which sets the price of one more.

use serde::{Deserialize, Serialize};

use super::intervals::{Interval, Timed};
use crate::core::Objective;

/// What the allowed misses are worth, as a share of the usual demand, while the account is at its aim.
const PRICE: f64 = 0.3;
/// The share of the allowed misses that is meant to be spent. The rest is for a surprise.
const AIM: f64 = 0.4;
/// Spending this much more of them makes the price `e` times higher. Days need prices a thousandfold apart.
const STEP: f64 = 0.05;
/// Past this, the few more bursts that are caught cost many more replicas.
const HIGHEST_PRICE: f64 = 3.0;
/// The account runs over about a day, and counts on half a day more in which to make up for a miss.
const ACCOUNT_SECONDS: f64 = 86_400.0;
const CREDIT_SECONDS: f64 = 43_200.0;

const RECENT_SECONDS: f64 = 60.0;
const UNAVOIDABLE_MEMORY_SECONDS: f64 = 1800.0;
/// Late requests to see on pods with nothing else to do before the objective is called unattainable.
const EVIDENCE: f64 = 5.0;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Account {
    requests: f64,
    late: f64,
    seconds: f64,
}

impl Account {
    /// The late requests that it may hold, with those that the time to come is expected to allow.
    fn allowance(&self, budget: f64) -> f64 {
        budget * self.requests * (1.0 + CREDIT_SECONDS / self.seconds.max(1.0))
    }

    pub fn is_possible(&self) -> bool {
        [self.requests, self.late, self.seconds].iter().all(|figure| (0.0..1e15).contains(figure))
    }
}

/// First tokens, and the pace of the tokens after them.
#[derive(Clone, Copy, Debug, Default)]
struct Both([Timed; 2]);

impl Both {
    fn fade(&mut self, seconds: f64, memory: f64) {
        self.0.iter_mut().for_each(|timed| timed.fade((-seconds / memory).exp()));
    }

    /// A request may be late in both ways, so this errs on the high side.
    fn late_share(&self) -> f64 {
        self.0
            .iter()
            .filter(|timed| timed.count > 0.0)
            .map(|timed| timed.late() / timed.count)
            .sum::<f64>()
            .min(1.0)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Compliance {
    recent: Both,
    /// On pods that no further replica would have relieved.
    unavoidable: Both,
    pub account: Account,
}

impl Compliance {
    /// `calm_seconds` is kept for the pod between calls.
    pub fn observe(&mut self, interval: &Interval, calm_seconds: &mut f64, objective: &Objective) {
        let calm = interval.mean(|sample| sample.waiting) == 0.0 && interval.refused == 0.0;
        *calm_seconds = if calm { *calm_seconds + interval.seconds } else { 0.0 };
        let limit = objective.time_to_first_token.unwrap_or_default().as_secs_f64();
        let is_unavoidable =
            [*calm_seconds > limit + interval.seconds, interval.mean(|sample| sample.running) <= 1.0];
        let mut first_tokens = interval.first_tokens;
        first_tokens.add_late(interval.refused);
        for (place, timed) in [first_tokens, interval.paces].iter().enumerate() {
            self.recent.0[place].add(timed);
            if is_unavoidable[place] {
                self.unavoidable.0[place].add(timed);
            }
        }
    }

    /// The share of recent requests that were late; `None` if there were none.
    pub fn late_share(&self) -> Option<f64> {
        (self.recent.0[0].count >= 1.0).then(|| self.recent.late_share())
    }

    /// The share of requests that are late whatever the fleet, if it alone breaks the objective.
    pub fn unattainable(&self, objective: &Objective) -> Option<f64> {
        let breaks = |timed: &&Timed| {
            // Less two standard deviations, so that an unlucky few do not raise the alarm.
            let late = timed.late();
            late >= EVIDENCE && late - 2.0 * late.sqrt() > objective.budget() * timed.count
        };
        self.unavoidable.0.iter().find(breaks).map(|timed| timed.late() / timed.count)
    }

    /// What it would cost to miss every request, as a multiple of the usual demand.
    pub fn price(&self, objective: &Objective) -> f64 {
        let (Account { requests, late, .. }, budget) = (self.account, objective.budget());
        let overspent = (late - AIM * budget * requests) / self.account.allowance(budget).max(1e-9);
        (PRICE * (overspent / STEP).exp()).min(HIGHEST_PRICE) / budget
    }

    pub fn late_first_tokens(&self) -> f64 {
        Both([self.recent.0[0], Timed::default()]).late_share()
    }

    /// Ends a round of `seconds`. While it `is_excused`, late requests are another pool's doing.
    pub fn settle(&mut self, seconds: f64, objective: &Objective, is_excused: bool) {
        // Lateness inside a bucket is estimated from many requests at once, so the account is paid from
        // the recent ones as they fade, not round by round.
        let paid = self.recent.0[0].count * -(-seconds / RECENT_SECONDS).exp_m1();
        let late = if is_excused || self.unattainable(objective).is_some() {
            0.0
        } else {
            paid * self.recent.late_share()
        };
        let (account, kept) = (self.account, (-seconds / ACCOUNT_SECONDS).exp());
        let (requests, seconds_kept) = (account.requests * kept + paid, account.seconds * kept + seconds);
        self.account = Account { requests, late: account.late * kept + late, seconds: seconds_kept };
        // An outage is not repaid for weeks.
        self.account.late = self.account.late.min(self.account.allowance(objective.budget()));
        self.recent.fade(seconds, RECENT_SECONDS);
        self.unavoidable.fade(seconds, UNAVOIDABLE_MEMORY_SECONDS);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::Phase;

    #[test]
    fn the_price_follows_the_days_account_and_not_its_first_minutes() {
        let objective = Objective {
            time_to_first_token: None,
            time_per_output_token: None,
            share: 0.99,
            phase: Phase::Whole,
        };
        let price = |seconds: f64, late_share: f64| {
            let account = Account { requests: 10.0 * seconds, late: 10.0 * seconds * late_share, seconds };
            Compliance { account, ..Compliance::default() }.price(&objective) * objective.budget()
        };
        assert!((price(0.0, 0.0) - PRICE).abs() < 1e-9 && (price(86_400.0, 0.004) - PRICE).abs() < 1e-9);
        assert!(price(86_400.0, 0.0) < PRICE / 100.0 && price(86_400.0, 0.01) > 9.0 * PRICE);
        assert!((PRICE..2.0 * PRICE).contains(&price(600.0, 0.02)));
        assert!((price(86_400.0, 1.0) - HIGHEST_PRICE).abs() < 1e-9);
    }
}
