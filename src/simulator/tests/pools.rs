//! A prefill pool that hands over to a decode pool, in a closed loop with `spec.prefill`.

use super::super::autoscaler::Autoscaler;
use super::super::design::Design;
use super::super::manifest::{Candidate, Reader};
use super::super::replay::Observer;
use super::super::replay::pools::replay;
use super::super::report::Comparison;
use super::*;
use crate::core::Phase;
use crate::simulator::engine::Event;

#[derive(Default)]
struct Seen {
    replicas: Vec<[u32; 2]>,
    /// The time to the first token, and from there to the last.
    finished: Vec<(f64, f64)>,
}

impl Observer for Seen {
    fn request(&mut self, event: &Event, _: bool) {
        if let Event::Finished { ttft, latency, .. } = *event {
            self.finished.push((ttft, latency - ttft));
        }
    }

    fn round_of_pools(&mut self, _: f64, replicas: [u32; 2]) {
        self.replicas.push(replicas);
    }
}

fn setup() -> Setup {
    Setup { goal: Goal { ttft_seconds: 2.0, tpot_seconds: Some(0.05), share: 0.99 }, ..Setup::default() }
}

fn run(traffic: &Traffic, setup: &Setup, initial: [u32; 2], max: [u32; 2]) -> Seen {
    let designs = [(Phase::Prefill, max[0]), (Phase::Decode, max[1])]
        .map(|(pool, max)| Design::pursuing(setup.goal.objective().of(pool), 1, max));
    let mut seen = Seen::default();
    replay(traffic, setup, &mut Autoscaler::of_pools(designs.each_ref(), initial), &mut seen).unwrap();
    assert_eq!(seen.finished.len() as u64, traffic.len());
    seen
}

fn sample() -> (Reader, Candidate) {
    let reader = Reader { table: crate::metrics::Table::load(None).unwrap() };
    let mut file = crate::api::manifest::load(&testbed::repository("config/samples/prefill.yaml")).unwrap();
    let candidate = reader.read(file.autoscalers.remove(0)).unwrap();
    (reader, candidate)
}

#[test]
fn a_wait_for_decode_delays_the_first_token() {
    let request = Request { at: 0.0, prompt: 2048, output: 101 };
    let engine = Engine { max_batch: 1, ..Engine::default() };
    let seen = run(&Traffic::of([request; 2]), &Setup { engine, ..setup() }, [2, 1], [2, 1]);
    let alone = 100.0 * engine.idle_tpot(&request).unwrap();
    for ((ttft, rest), turns) in seen.finished.into_iter().zip([0.0, 1.0]) {
        assert_near(ttft, engine.idle_ttft(2048) + turns * alone, 0.01);
        assert_near(rest, alone, 0.01);
    }
}

#[test]
fn longer_prompts_grow_mainly_prefill_and_longer_outputs_only_decode() {
    let settled = |prompt, output| {
        let traffic = poisson(15.0, 22_500, |random| (around(prompt, random), around(output, random)));
        *run(&traffic, &setup(), [3, 2], [100, 100]).replicas.last().unwrap()
    };
    let all @ [usual, prompts, outputs] =
        [settled(1000.0, 250.0), settled(3000.0, 250.0), settled(1000.0, 750.0)];
    assert!(
        prompts[0] >= usual[0] + 3 && prompts[0] - usual[0] > prompts[1].saturating_sub(usual[1]),
        "{all:?}"
    );
    assert!(outputs[0] == usual[0] && outputs[1] >= usual[1] + 2, "{all:?}");
}

#[test]
fn a_starved_prefill_pool_does_not_let_decode_shrink() {
    // The replies get short after 400 s, and the prompts are work for one and a half replicas throughout.
    let mut outputs = std::iter::repeat_n(1000, 4800);
    let traffic = poisson(12.0, 18_000, |_| (1200, outputs.next().unwrap_or(50)));
    let shrinks = |prefill| {
        let seen = run(&traffic, &setup(), [prefill, 5], [prefill, 100]);
        seen.replicas.windows(2).any(|rounds| rounds[1][1] < rounds[0][1])
    };
    assert_eq!([shrinks(1), shrinks(4)], [false, true]);
}

#[test]
fn a_report_counts_both_pools_and_says_that_its_baselines_are_unified() {
    let report = Comparison::new(
        "load",
        &chat(6.0, 120.0),
        &setup(),
        &[sample().1],
        Some(2),
        &indicatif::ProgressBar::hidden(),
    )
    .unwrap();
    assert_near(report.rows[0].gpu_hours, 2.0 * report.rows[0].prefill_gpu_hours.unwrap(), 0.01);
    assert!(report.notes[0].contains("unified replicas"), "{:?}", report.notes);
}

#[test]
fn tune_refuses_two_pools() {
    let ((reader, candidate), options) = (sample(), tune::Options { everything: false, initial: None });
    let progress = indicatif::ProgressBar::hidden();
    let error =
        tune::tune(&chat(1.0, 10.0), &setup(), &reader, &candidate, options, &progress).err().unwrap();
    assert!(error.to_string().starts_with("spec.prefill has no target"), "{error}");
}
