//! Counts requests from each pod's own running total.
//!
//! A total is booked once the next one bears it out, so a single page with a wrong total adds nothing.

use std::collections::HashMap;

#[derive(Debug, Default)]
pub struct RequestCounter(HashMap<u64, PodTotals>);

#[derive(Clone, Copy, Debug)]
struct PodTotals {
    booked: f64,
    latest: f64,
}

impl RequestCounter {
    /// The requests since the last call. `pods` are all that there are, each with its total if its page gave one.
    pub fn count(&mut self, pods: impl Iterator<Item = (u64, Option<f64>)>) -> f64 {
        let (mut before, mut requests) = (std::mem::take(&mut self.0), 0.0);
        for (id, total) in pods {
            let mut totals = before.remove(&id);
            if let Some(total) = total {
                requests += totals.get_or_insert(PodTotals { booked: total, latest: total }).follow(total);
            }
            self.0.extend(totals.map(|totals| (id, totals)));
        }
        requests
    }
}

impl PodTotals {
    fn follow(&mut self, total: f64) -> f64 {
        let (booked, latest) = (self.booked, std::mem::replace(&mut self.latest, total));
        let has_restarted = latest < booked && total < booked;
        let from = if has_restarted { 0.0 } else { booked };
        if !(from..=total).contains(&latest) {
            return 0.0;
        }
        self.booked = latest;
        latest - from
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leap_or_a_dip_of_one_page_adds_nothing_and_a_restart_or_a_silence_loses_nothing() {
        const SILENT: f64 = f64::NAN;
        for (totals, expected) in [
            ([100.0, 110.0, 120.0, 130.0, 140.0, 140.0], 40.0),
            ([100.0, 110.0, 9e9, 130.0, 140.0, 140.0], 40.0),
            ([100.0, 110.0, 0.0, 130.0, 140.0, 140.0], 40.0),
            ([100.0, SILENT, SILENT, SILENT, 140.0, 140.0], 40.0),
            ([100.0, 110.0, 110.0, 5.0, 30.0, 30.0], 40.0),
        ] {
            let mut counter = RequestCounter::default();
            let count =
                |total: f64| counter.count([(1, Some(total).filter(|one| !one.is_nan()))].into_iter());
            assert_eq!(totals.map(count).iter().sum::<f64>(), expected, "{totals:?}");
        }
    }
}
