//! Two pools under one autoscaler, beside a fixed ratio and beside an autoscaler each.

mod rivals;
mod traffic;

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use inferscale::harness::Autoscaler;
use inferscale::harness::pools::{Scalers, replay};
use inferscale::harness::{
    DEFAULT_BOUNDS, Design, Event, Goal, Observer, Phase, Score, Setup, Traffic, aligned, percent, seconds,
};

use self::rivals::Hindsight;
use self::traffic::{Day, ENDS, MIDDLE, PEAK_RATE, SECONDS};
use super::production::Production;

const GOAL: Goal = Goal { ttft_seconds: 2.0, tpot_seconds: Some(0.05), share: 0.99 };
/// The share of the best fixed ratio's GPU-hours that `spec.prefill` must save.
const SAVING: f64 = 0.15;
const COLUMNS: [&str; 7] =
    ["AUTOSCALER", "GPU-HOURS", "PREFILL", "DECODE", "WITHIN", "TTFT WITHIN", "EVENTS"];

struct PoolsScore {
    score: Score,
    hours: [f64; 2],
    first_tokens_within: f64,
    setting: String,
}

struct FirstTokensWithin(u64);

impl Observer for FirstTokensWithin {
    fn request(&mut self, event: &Event, _: bool) {
        self.0 += u64::from(matches!(event, Event::Finished { ttft, .. } if *ttft <= GOAL.ttft_seconds));
    }
}

impl PoolsScore {
    fn of(traffic: &Traffic, setup: &Setup, scalers: &mut impl Scalers, setting: String) -> Result<Self> {
        let mut within = FirstTokensWithin(0);
        let (score, hours) = replay(traffic, setup, scalers, &mut within)?;
        Ok(Self { score, hours, first_tokens_within: within.0 as f64 / traffic.len() as f64, setting })
    }

    fn cells(&self, name: &str) -> Vec<String> {
        let hours =
            [self.score.replica_hours, self.hours[0], self.hours[1]].map(|hours| format!("{hours:.1}"));
        let shares = [self.score.attained, self.first_tokens_within].map(percent);
        [name.to_owned()]
            .into_iter()
            .chain(hours)
            .chain(shares)
            .chain([self.score.scale_events.to_string()])
            .collect()
    }
}

/// The table, and whether every target was met.
pub fn run(models: &[Production], seed: u64, progress: &ProgressBar) -> Result<(String, bool)> {
    let setup = &Setup { goal: GOAL, seed, ..Setup::default() };
    let mut text = format!(
        "Simulated: a model's last day in {}, at up to {PEAK_RATE} requests a second. Requests go from {} tokens in \
         and {} out to {} and {}, and back.\nObjective: {GOAL}. Start-up: {}.\n",
        seconds(SECONDS),
        ENDS.prompt,
        ENDS.output,
        MIDDLE.prompt,
        MIDDLE.output,
        seconds(setup.startup_seconds),
    );
    let mut passed = true;
    for model @ Production { name, .. } in models {
        progress.set_message(name.clone());
        let day = Day::last_of(model).with_context(|| name.clone())?;
        let (traffic, initial) = (&day.generate(seed)?, day.opening(&setup.engine));
        let designs = [Phase::Prefill, Phase::Decode]
            .map(|pool| Design::pursuing(GOAL.objective().of(pool), DEFAULT_BOUNDS.0, DEFAULT_BOUNDS.1));
        let mut both = Autoscaler::of_pools(designs.each_ref(), initial);
        let own = PoolsScore::of(traffic, setup, &mut both, "the defaults".to_owned())?;
        let rivals = Hindsight { traffic, setup, initial, progress: &|| progress.tick() }.rivals()?;
        let (table, met) = verdict(&own, &rivals);
        text += &format!("\n{name}, {} requests\n{table}", traffic.len());
        passed &= met;
    }
    Ok((text, passed))
}

fn verdict(own: &PoolsScore, [ratio, apart]: &[Option<PoolsScore>; 2]) -> (String, bool) {
    let all = [("spec.prefill", Some(own)), ("fixed ratio", ratio.as_ref()), ("one each", apart.as_ref())];
    let rows = all.iter().filter_map(|(name, outcome)| Some((*outcome)?.cells(name)));
    let mut text = aligned(&COLUMNS.map(str::to_owned), rows) + "\n";
    for (name, outcome) in &all[1..] {
        let setting = outcome.map_or("no setting searched meets the objective", |outcome| &outcome.setting);
        text += &format!("{name}: {setting}\n");
    }
    let against =
        |rival: &Option<PoolsScore>| Some(own.score.replica_hours / rival.as_ref()?.score.replica_hours);
    let figure = |rival| against(rival).map_or("-".to_owned(), |share| format!("{share:.3}"));
    let is_met = GOAL.met_by(&own.score);
    let passed = is_met && against(ratio).is_some_and(|share| share <= 1.0 - SAVING);
    text += &format!(
        "{}: spec.prefill {} the objective, on {} of the fixed ratio's GPU-hours (target {}) and {} of one each's.\n",
        if passed { "PASS" } else { "MISS" },
        if is_met { "meets" } else { "misses" },
        figure(ratio),
        1.0 - SAVING,
        figure(apart),
    );
    (text, passed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missed_objective_a_small_saving_or_no_rival_fails_the_benchmark() {
        let outcome = |replica_hours, attained| PoolsScore {
            score: Score { replica_hours, attained, scale_events: 0 },
            hours: [0.0; 2],
            first_tokens_within: 1.0,
            setting: String::new(),
        };
        let passes =
            |own, ratio: Option<f64>| verdict(&own, &[ratio.map(|hours| outcome(hours, 1.0)), None]).1;
        assert!(passes(outcome(84.0, 0.99), Some(100.0)));
        assert!(!passes(outcome(86.0, 0.99), Some(100.0)));
        assert!(!passes(outcome(84.0, 0.989), Some(100.0)));
        assert!(!passes(outcome(84.0, 0.99), None));
    }
}
