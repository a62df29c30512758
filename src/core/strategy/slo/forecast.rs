//! The demand to order for, and a margin from how far such forecasts have fallen short.
//!
//! All figures are in replicas' worth of work. Each round, the demand is given to imagined fleets: the
//! forecast of one start-up time before, when they had to be ordered, with every margin on top of it.

use std::collections::VecDeque;
use std::time::Duration;

use super::blend;
use super::level::{Level, QUICK_SECONDS};
use super::trials::{Arrival, LONG_MEMORY_SECONDS, Trials};
use crate::core::window::Extreme;

/// A rise is seen over this long, and carried forward for no longer. A fall is not counted on.
const TREND_SECONDS: f64 = 200.0;
/// The room that is kept above a demand that is the highest yet, as a share of it.
const ROOM_PAST_PEAK: f64 = 0.15;
/// A stored margin, or else the fleet that is found, is taken to have been needed for this many start-up times.
const INHERITED_STARTUPS: f64 = 3.0;
/// The first forecasts rest on too little to act on, or to judge.
const WARM_UP_SECONDS: f64 = 30.0;
/// The margin changes slowly, and takes a pass over the imagined fleets.
const MARGIN_PERIOD_SECONDS: f64 = 10.0;

/// One round, as the forecast sees it.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub seconds: f64,
    pub demand: f64,
    /// What the pods without a value may be carrying.
    pub unseen: f64,
    pub startup_seconds: f64,
    /// How long a request may wait in a queue.
    pub slack_seconds: f64,
    /// What the replicas that are ordered are meant to carry.
    pub ordered: f64,
    /// What it would cost to miss every request, as a multiple of the usual demand.
    pub price: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Forecaster {
    /// Seconds observed. It stands still while there is no data.
    age: f64,
    level: Level,
    /// The level's own mean, which trails it by `TREND_SECONDS` on a steady slope.
    trailing: f64,
    expected: f64,
    /// The rounds whose pods would still be starting.
    pending: VecDeque<Pending>,
    /// The needs before those, and the highest of them.
    earlier: Option<(Extreme<f64>, f64)>,
    /// What the pods without a value may be carrying, averaged.
    unseen: f64,
    /// Margins above the forecast, and whole fleets.
    margins: Trials,
    fleets: Trials,
    usual_demand: f64,
    inherited_margin: Option<f64>,
    cheapest: Cheapest,
}

#[derive(Clone, Copy, Debug)]
struct Pending {
    age: f64,
    expected: f64,
    needed: f64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Cheapest {
    margin: f64,
    fleet: f64,
    /// When they were worked out.
    age: f64,
}

impl Forecaster {
    pub fn resume(margin: Option<f64>) -> Self {
        let cheapest = Cheapest { margin: margin.unwrap_or(0.0), fleet: f64::MAX, age: 0.0 };
        Self { inherited_margin: margin, cheapest, ..Self::default() }
    }

    pub fn observe(&mut self, moment: Moment) {
        let Moment { seconds, demand, startup_seconds, .. } = moment;
        let was_warm = self.is_warm();
        self.age += seconds;
        // A mean that is not yet full averages what it has.
        let share = |span: f64| seconds / span.min(self.age).max(1e-9);
        let level = self.level.observe(demand, share);
        blend(&mut self.unseen, moment.unseen, share(QUICK_SECONDS));
        blend(&mut self.trailing, level, share(TREND_SECONDS));
        blend(&mut self.usual_demand, demand, share(LONG_MEMORY_SECONDS));
        let slope = (level - self.trailing).max(0.0) / TREND_SECONDS;
        self.expected = (level + slope * (startup_seconds + QUICK_SECONDS).min(TREND_SECONDS)).max(0.0);
        if !self.is_warm() {
            return;
        }
        if !was_warm {
            let margin = self.inherited_margin.unwrap_or(moment.ordered - self.expected);
            let work = INHERITED_STARTUPS * startup_seconds * self.expected * f64::from(margin > 0.0);
            self.fleets.presume(self.expected + margin, work, self.inherited_margin.is_none());
            self.margins.presume(margin, work, self.inherited_margin.is_none());
            self.remember(moment.ordered);
        }
        self.try_out(moment);

        let since = self.age - self.cheapest.age;
        if since >= MARGIN_PERIOD_SECONDS {
            let price = moment.price * self.usual_demand.max(0.0);
            let [margin, fleet] = [&self.margins, &self.fleets].map(|trials| trials.cheapest(price));
            self.cheapest = Cheapest { margin, fleet, age: self.age };
            [&mut self.margins, &mut self.fleets].into_iter().for_each(|trials| trials.fade(since));
        }
    }

    fn try_out(&mut self, Moment { seconds, demand, startup_seconds, slack_seconds, .. }: Moment) {
        let arrival = Arrival { seconds, work: demand * seconds, slack_seconds };
        // Adding replicas takes a start-up time, and removing them takes none.
        let ordered = self.pending.front().map_or(self.expected, |then| then.expected.min(self.expected));
        self.margins.serve(arrival, ordered, f64::MAX);
        // A height counts from the second time that it is reached, so one burst buys nothing new.
        let known = self.earlier.as_ref().map_or(0.0, |(_, highest)| *highest);
        let needed = self.fleets.serve(arrival, 0.0, known);
        self.pending.push_back(Pending { age: self.age, expected: self.expected, needed });
        while self.pending.get(1).is_some_and(|next| next.age + startup_seconds <= self.age) {
            let needed = self.pending.pop_front().map_or(0.0, |then| then.needed);
            self.remember(needed);
        }
    }

    fn remember(&mut self, needed: f64) {
        let (needs, highest) = self.earlier.get_or_insert_with(|| (Extreme::highest(), 0.0));
        let [now, span] = [self.age, LONG_MEMORY_SECONDS].map(Duration::from_secs_f64);
        *highest = needs.record(now, needed, span);
    }

    pub fn is_warm(&self) -> bool {
        self.age >= WARM_UP_SECONDS
    }

    pub fn recent(&self) -> f64 {
        self.level.value().max(0.0)
    }

    pub fn unseen(&self) -> f64 {
        self.unseen
    }

    pub fn expected(&self) -> f64 {
        self.expected
    }

    pub fn margin(&self) -> f64 {
        let Cheapest { margin, fleet, .. } = self.cheapest;
        // One step up in demand is no reason to expect another as large on top of it.
        margin.min((fleet - self.expected).max(ROOM_PAST_PEAK * self.expected))
    }
}
