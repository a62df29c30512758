//! What a report says.

use super::super::manifest::Candidate;
use super::super::report::{Comparison, keep_the_bound};
use super::manifests::candidate;
use super::*;

fn report(name: &str, traffic: &Traffic, setup: &Setup) -> Comparison {
    Comparison::new(
        name,
        traffic,
        setup,
        &Candidate::examples(setup),
        None,
        &indicatif::ProgressBar::hidden(),
    )
    .unwrap()
}

fn says(report: &Comparison, words: &str) -> bool {
    report.notes.iter().any(|note| note.contains(words))
}

#[test]
fn the_same_seed_gives_the_same_report() {
    let json = |seed| {
        let setup = Setup { seed, balancer: Balancer::Random, ..Setup::default() };
        serde_json::to_string(&report("load", &chat(6.0, 300.0), &setup).rows).unwrap()
    };
    assert_eq!(json(1), json(1));
    assert_ne!(json(1), json(2));
}

#[test]
fn a_flat_load_is_said_to_leave_little_to_win() {
    let report = report("load", &chat(9.0, 600.0), &Setup::default());
    assert!(says(&report, "little to win") && !says(&report, "foresee"), "{:?}", report.notes);
}

#[test]
fn no_autoscaler_that_meets_the_objective_undercuts_perfect_foresight() {
    let mut rows = report("load", &chat(6.0, 60.0), &Setup::default()).rows;
    let planned = rows[3].gpu_hours;
    (rows[0].gpu_hours, rows[0].meets_objective) = (planned / 4.0, false);
    (rows[1].gpu_hours, rows[1].meets_objective) = (planned / 2.0, true);
    keep_the_bound(&mut rows);
    assert_eq!((rows[3].name.as_str(), rows[3].gpu_hours), ("perfect foresight", planned / 2.0));
    assert!(rows[3].description.starts_with("the orders of slo"), "{}", rows[3].description);
}

#[test]
fn a_burst_from_nowhere_is_said_to_be_unforeseeable() {
    let traffic = Shape::Burst.generate(Lengths::default(), 30.0, 600.0, 1).unwrap();
    let candidates = [candidate("num_requests_running", "40", "").unwrap()];
    let report = Comparison::new(
        "load",
        &traffic,
        &Setup::default(),
        &candidates,
        None,
        &indicatif::ProgressBar::hidden(),
    )
    .unwrap();
    assert!(says(&report, "At 5m") && says(&report, "No autoscaler here meets"), "{:?}", report.notes);
}

#[test]
fn an_objective_that_no_fleet_could_meet_is_reported_in_place_of_the_baselines() {
    let mut setup = Setup::default();
    setup.goal.ttft_seconds = 0.1;
    let report = report("load", &chat(2.0, 60.0), &setup);
    assert_eq!(report.rows.len(), 2);
    assert!(says(&report, "No fleet can meet the objective"), "{:?}", report.notes);
}

#[test]
fn the_page_keeps_a_users_text_as_text_and_plots_even_one_request() {
    let traffic = Traffic::of([Request { at: 0.0, prompt: 0, output: 0 }]);
    let page = report("</title><script>alert(\"x\")</script>", &traffic, &Setup::default()).to_html();
    assert!(page.contains("&lt;script&gt;alert(&quot;x&quot;)") && !page.contains("<script"));
    assert_eq!(page.matches("<figure").count(), 3);
    assert!(
        !page.contains("NaN")
            && !page.contains("inf ")
            && !page.contains("http:")
            && !page.contains("https:")
    );
}
