use super::engine::{Dialect, Run, USUAL};
use crate::profile::{Comparison, Conclusion, Estimate, Profile, Timing};

/// With histograms and without, around a command and for a duration.
fn setups() -> impl Iterator<Item = Run> {
    [Dialect::Vllm, Dialect::LlamaCpp]
        .into_iter()
        .flat_map(|dialect| [true, false].map(|around_command| Run { dialect, around_command, ..USUAL }))
}

#[track_caller]
fn assert_verdict(base: &Profile, new: &Profile, expected: Conclusion, words: &str) {
    let Comparison { verdict, reasons, .. } = Comparison::of(base, new, 0.1);
    assert!(
        verdict == expected && reasons.join("\n").contains(words),
        "{verdict:?} {reasons:?}\n{base:?}\n{new:?}"
    );
}

#[test]
fn a_slower_engine_a_longer_queue_and_a_slower_client_get_three_verdicts() {
    for usual in setups() {
        let (base, next) = (usual.profile(), Run { seed: 2, ..usual });
        let cases = [
            (Run { token_seconds: 0.013, ..next }, Conclusion::Engine, "time per output token went from"),
            (Run { slots: 2, ..next }, Conclusion::Queueing, "the engine itself is no slower"),
            (Run { clients: 8, ..next }, Conclusion::Queueing, "went from 0"),
            (Run { pause_seconds: 0.4, ..next }, Conclusion::Outside, "outside the engine"),
            (Run { clients: 2, ..next }, Conclusion::Outside, "outside the engine"),
        ];
        for (run, verdict, words) in cases {
            assert_verdict(&base, &run.profile(), verdict, words);
        }
    }
}

#[test]
fn two_runs_of_the_same_thing_get_no_verdict_with_or_without_a_queue() {
    for usual in setups().flat_map(|usual| [usual, Run { clients: 8, ..usual }]) {
        let base = usual.profile();
        for seed in 2..12 {
            assert_verdict(&base, &Run { seed, ..usual }.profile(), Conclusion::None, "more than 10%");
        }
    }
}

#[test]
fn a_queue_that_grew_because_the_engine_slowed_is_laid_at_the_engine() {
    let crowded = Run { clients: 8, ..USUAL };
    let slower = Run { token_seconds: 0.015, ..crowded };
    assert_verdict(&crowded.profile(), &slower.profile(), Conclusion::Engine, "queue time went from");
}

#[test]
fn a_job_that_lost_most_of_its_time_in_the_client_is_not_laid_at_a_slightly_slower_engine() {
    for usual in setups() {
        let both = Run { token_seconds: 0.012, pause_seconds: 1.0, ..usual };
        let verdict = if usual.around_command { Conclusion::Outside } else { Conclusion::Engine };
        assert_verdict(&usual.profile(), &both.profile(), verdict, "time per output token went from");
    }
}

#[test]
fn an_improvement_is_no_regression() {
    for usual in setups() {
        let worse = Run { token_seconds: 0.02, slots: 2, pause_seconds: 0.3, ..usual };
        assert_verdict(&worse.profile(), &usual.profile(), Conclusion::None, "");
    }
}

#[test]
fn longer_answers_or_more_of_them_are_another_workload() {
    for usual in setups() {
        let longer = Run { output_tokens: 100, ..usual };
        assert_verdict(&usual.profile(), &longer.profile(), Conclusion::WorkloadsDiffer, "generated token");
    }
    let more = Run { requests: 300, ..USUAL };
    assert_verdict(&USUAL.profile(), &more.profile(), Conclusion::WorkloadsDiffer, "prompt tokens went from");
}

#[test]
fn tokens_slowed_by_a_fuller_batch_are_not_laid_at_the_engine() {
    let fuller = Run { clients: 16, slots: 16, token_seconds: 0.013, ..USUAL };
    assert_verdict(&USUAL.profile(), &fuller.profile(), Conclusion::WorkloadsDiffer, "carries more load");
}

#[test]
fn a_run_that_is_short_failed_or_noisy_is_too_thin_to_judge() {
    let base = USUAL.profile();
    let changed = |change: fn(&mut Profile)| {
        let mut profile = base.clone();
        change(&mut profile);
        profile
    };
    let noisy = |run: &mut Profile| {
        run.time_per_output_token = Some(Estimate { mean: 0.012, standard_error: Some(0.001) }.into());
    };
    let cases = [
        (Run { requests: 5, token_seconds: 0.1, ..USUAL }.profile(), "the new run has 5 of the 10 requests"),
        (Run { requests: 1, dialect: Dialect::LlamaCpp, ..USUAL }.profile(), "of the 100 generated tokens"),
        (changed(|run| run.job.as_mut().unwrap().exit_code = 3), "status 3"),
        (changed(|run| run.interrupted = true), "interrupted"),
        (changed(|run| run.restarts = 9), "not to a balancer"),
        (changed(noisy), "within its noise"),
        (Profile::default(), "neither requests nor tokens"),
        (Profile { requests: Some(200.0), ..Profile::default() }, "none of the engine's own times"),
    ];
    for (new, words) in cases {
        assert_verdict(&base, &new, Conclusion::TooThin, words);
    }
}

#[test]
fn latency_that_no_one_figure_explains_goes_to_where_most_of_it_was_spent() {
    let run = |queue: f64, first_token: f64| {
        let time = |mean| Some(Timing { mean, ..Timing::default() });
        Profile {
            requests: Some(50.0),
            queue_time: time(queue),
            time_to_first_token: time(first_token),
            ..Profile::default()
        }
    };
    let base = run(0.001, 1.0);
    assert_verdict(&base, &run(0.003, 1.002), Conclusion::None, "");
    assert_verdict(&base, &run(0.003, 1.3), Conclusion::Engine, "not in its queue");
    assert_verdict(&base, &run(0.09, 1.15), Conclusion::Queueing, "spent in the queue");
}

#[test]
fn the_threshold_decides_what_counts() {
    let (base, new) = (USUAL.profile(), Run { token_seconds: 0.0107, ..USUAL }.profile());
    let verdicts = [0.05, 0.1].map(|threshold| Comparison::of(&base, &new, threshold).verdict);
    assert_eq!(verdicts, [Conclusion::Engine, Conclusion::None]);
}
