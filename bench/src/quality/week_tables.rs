//! The weeks' tables, and whether each target was met.

use inferscale::harness::{aligned, number, percent, seconds};

use super::weeks::{Cell, Purpose, Rivals};

/// SLO's GPU-hours over those of foresight on the whole models, at most, by the geometric mean.
const AGAINST_FORESIGHT: f64 = 1.35;
/// The share of requests that the thresholds must keep in time.
const THRESHOLDS_WITHIN: f64 = 0.98;

impl Cell {
    fn meets(&self, share: f64) -> bool {
        self.rivals.is_none() || self.score.attained >= share
    }

    fn beats_fixed(&self) -> bool {
        self.rivals.as_ref().is_none_or(|rivals| self.score.replica_hours <= rivals.fixed_hours)
    }

    /// Foresight could have given the orders of any autoscaler that meets the objective.
    fn foresight_hours(&self, rivals: &Rivals) -> f64 {
        let tuned = rivals.tuned.iter().map(|tuned| (tuned.hours, tuned.attained));
        let others = tuned.chain([(self.score.replica_hours, self.score.attained)]);
        let meeting = others.filter(|(_, attained)| *attained >= self.setup.goal.share);
        meeting.map(|(hours, _)| hours).fold(rivals.foresight_hours, f64::min)
    }

    fn row(&self) -> Vec<String> {
        let mut row = vec![self.load.clone(), number(self.median_work), seconds(self.setup.startup_seconds)];
        row.extend([
            format!("{:.0}", self.score.replica_hours),
            percent(self.score.attained),
            percent(self.worst_day),
        ]);
        let Some(rivals) = &self.rivals else { return row };
        let foresight = self.foresight_hours(rivals);
        row.push(format!("{:.0} ({})", rivals.fixed_hours, rivals.fixed_replicas));
        row.extend([format!("{foresight:.0}"), format!("{:.2}", self.score.replica_hours / foresight)]);
        row.extend(
            rivals.tuned.iter().map(|tuned| format!("{:.0} ({})", tuned.hours, percent(tuned.attained))),
        );
        row
    }
}

fn table(cells: &[&Cell]) -> String {
    let header =
        ["LOAD", "WORK", "START", "GPU-HOURS", "WITHIN", "WORST DAY", "FIXED", "FORESIGHT", "RATIO", "TUNED"];
    let width = cells.iter().map(|cell| cell.row().len()).max().unwrap_or(0);
    aligned(&header.map(str::to_owned)[..width], cells.iter().map(|cell| cell.row()))
}

fn geometric_mean(ratios: impl Iterator<Item = f64>) -> f64 {
    let logarithms: Vec<_> = ratios.map(f64::ln).collect();
    (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp()
}

/// The tables, each with a last line that sums it up, and whether every target was met.
pub fn verdict(cells: &[Cell]) -> (String, bool) {
    let (mut text, mut passed) = (String::new(), true);
    for (purpose, title) in [
        (Purpose::WholeModel, "SLO on whole models"),
        (Purpose::FewClients, "SLO on some of each model's clients"),
        (Purpose::Thresholds, "HPA with targets of 30 running and 5 waiting requests"),
    ] {
        let cells: Vec<_> = cells.iter().filter(|cell| cell.purpose == purpose).collect();
        let Some(first) = cells.first() else { continue };
        let share = if purpose == Purpose::Thresholds { THRESHOLDS_WITHIN } else { first.setup.goal.share };
        let met = cells.iter().filter(|cell| cell.meets(share)).count();
        let cheaper = cells.iter().filter(|cell| cell.beats_fixed()).count();
        let with_rivals = || cells.iter().filter_map(|cell| Some((cell, cell.rivals.as_ref()?)));
        let against = |hours: &dyn Fn(&Cell, &Rivals) -> f64| {
            geometric_mean(with_rivals().map(|(cell, rivals)| cell.score.replica_hours / hours(cell, rivals)))
        };
        let (fixed, foresight) = (against(&|_, rivals| rivals.fixed_hours), against(&Cell::foresight_hours));
        let is_passed = met == cells.len()
            && (purpose == Purpose::FewClients || cheaper == cells.len())
            && (purpose != Purpose::WholeModel || foresight <= AGAINST_FORESIGHT);
        passed &= is_passed;
        text += &format!(
            "Simulated: {title}.\n\n{}\n\n{}: of {} cells, {met} keep {}% in time, and {cheaper} cost no more than the fixed fleet.\n\
             By the geometric mean the GPU-hours are {fixed:.2} of fixed, and {foresight:.3} of foresight",
            table(&cells),
            if is_passed { "PASS" } else { "MISS" },
            cells.len(),
            number(share * 100.0),
        );
        text += &if purpose == Purpose::WholeModel {
            format!(" (target {AGAINST_FORESIGHT}).\n")
        } else {
            ".\n".into()
        };
        let tuned: Vec<_> =
            with_rivals().filter_map(|(cell, rivals)| Some((cell, rivals.tuned.as_ref()?))).collect();
        if !tuned.is_empty() {
            let met = tuned.iter().filter(|(_, tuned)| tuned.attained >= share).count();
            let ratio =
                geometric_mean(tuned.iter().map(|(cell, tuned)| cell.score.replica_hours / tuned.hours));
            text += &format!(
                "The tuned thresholds meet the objective in {met}, and SLO costs {ratio:.2} times as much as they do:\n"
            );
        }
        for (Cell { load, median_work, setup, .. }, tuned) in tuned {
            text +=
                &format!("  {load}, {median_work}, {}: {}\n", seconds(setup.startup_seconds), tuned.setting);
        }
        text += "\n";
    }
    (text, passed)
}

#[cfg(test)]
mod tests {
    use inferscale::harness::{Score, Setup};

    use super::*;

    #[test]
    fn each_target_can_fail_the_benchmark() {
        let passes = |purpose, attained, fixed_hours, foresight_hours| {
            let rivals = Some(Rivals { fixed_hours, foresight_hours, ..Rivals::default() });
            let (score, setup) =
                (Score { replica_hours: 100.0, attained, scale_events: 0 }, Setup::default());
            verdict(&[Cell {
                purpose,
                load: String::new(),
                median_work: 1.0,
                setup,
                score,
                worst_day: 1.0,
                rivals,
            }])
            .1
        };
        for (purpose, attained, fixed, foresight, expected) in [
            (Purpose::WholeModel, 0.99, 100.0, 75.0, true),
            (Purpose::WholeModel, 0.989, 100.0, 75.0, false),
            (Purpose::WholeModel, 0.99, 99.0, 75.0, false),
            (Purpose::WholeModel, 0.99, 100.0, 74.0, false),
            (Purpose::FewClients, 0.99, 99.0, 50.0, true),
            (Purpose::FewClients, 0.989, 200.0, 90.0, false),
            (Purpose::Thresholds, 0.98, 100.0, 50.0, true),
            (Purpose::Thresholds, 0.979, 100.0, 50.0, false),
            (Purpose::Thresholds, 0.98, 99.0, 50.0, false),
        ] {
            assert_eq!(
                passes(purpose, attained, fixed, foresight),
                expected,
                "{purpose:?} {attained} {fixed} {foresight}"
            );
        }
    }
}
