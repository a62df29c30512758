//! The engine model, reduced to queues whose behaviour is known in closed form.

use super::super::baseline::Schedule;
use super::super::engine::Event;
use super::super::replay::{Observer, replay};
use super::*;

const REQUESTS: usize = 100_000;
const TOLERANCE: f64 = 0.03;

/// An engine in which nothing takes time or runs out. Each test adds the one cost that it is about.
const FREE: Engine = Engine {
    prefill_tokens_per_second: 1e15,
    prefill_chunk: u32::MAX,
    step_seconds: 0.0,
    step_seconds_per_request: 0.0,
    step_seconds_full_cache: 0.0,
    max_batch: u32::MAX,
    cache_tokens: u32::MAX,
    timeout_seconds: 1e9,
};

/// Reads a prompt of 1000 tokens in one second.
const PREFILL_ONLY: Engine = Engine { prefill_tokens_per_second: 1000.0, ..FREE };

/// Writes 1000 tokens in one second, for each request in the batch.
const DECODE_ONLY: Engine = Engine { step_seconds: 1e-3, ..FREE };

/// Means over the requests.
#[derive(Default)]
struct Means {
    wait: f64,
    sojourn: f64,
    within_objective: f64,
}

impl Observer for Means {
    fn request(&mut self, event: &Event, within_objective: bool) {
        let Event::Finished { ttft, latency, .. } = *event else { panic!("{event:?}") };
        self.wait += ttft / REQUESTS as f64;
        self.sojourn += latency / REQUESTS as f64;
        self.within_objective += f64::from(within_objective) / REQUESTS as f64;
    }
}

fn run(engine: Engine, replicas: u32, rate: f64, lengths: fn(&mut fastrand::Rng) -> (u32, u32)) -> Means {
    let setup = Setup { engine, balancer: Balancer::Random, interval_seconds: 1e3, ..Setup::default() };
    let mut means = Means::default();
    replay(&poisson(rate, REQUESTS, lengths), &setup, &mut Schedule::fixed(replicas), &mut means).unwrap();
    means
}

#[test]
fn exponential_prompts_queue_as_m_m_1() {
    let means = run(PREFILL_ONLY, 1, 0.5, |random| (around(1000.0, random), 1));
    // The time in the system is exponential with rate mu - lambda; the objective is 2 s.
    assert_near(means.sojourn, 1.0 / (1.0 - 0.5), TOLERANCE);
    assert_near(means.within_objective, 1.0 - (-0.5_f64 * 2.0).exp(), TOLERANCE);
}

#[test]
fn equal_prompts_queue_as_m_d_1() {
    // Pollaczek-Khinchine: 1 + rho / (2 (1 - rho)).
    assert_near(run(PREFILL_ONLY, 1, 0.7, |_| (1000, 1)).sojourn, 1.0 + 0.7 / (2.0 * 0.3), TOLERANCE);
}

#[test]
fn a_random_balancer_makes_independent_m_m_1_queues() {
    assert_near(run(PREFILL_ONLY, 4, 2.0, |random| (around(1000.0, random), 1)).sojourn, 2.0, TOLERANCE);
}

#[test]
fn a_batch_limit_queues_as_m_m_c() {
    let means = run(Engine { max_batch: 2, ..DECODE_ONLY }, 1, 1.0, |random| (1, around(1000.0, random)));
    // Erlang C for two servers: the wait is rho^2 / (1 - rho^2).
    assert_near(means.sojourn, 1.0 + 0.25 / 0.75, TOLERANCE);
}

#[test]
fn a_cache_with_room_for_one_request_queues_as_m_d_1() {
    let means = run(Engine { cache_tokens: 1500, ..DECODE_ONLY }, 1, 0.5, |_| (1, 1000));
    assert_near(means.wait, 0.5 / (2.0 * 0.5), TOLERANCE);
}

#[test]
fn a_cost_for_each_request_in_a_step_is_processor_sharing() {
    let engine = Engine { step_seconds_per_request: 1e-3, ..FREE };
    // M/G/1-PS: the service time over 1 - rho, whatever its distribution.
    assert_near(run(engine, 1, 0.6, |random| (1, random.u32(500..1500))).sojourn, 1.0 / 0.4, TOLERANCE);
}

#[test]
fn prompts_stretch_every_step_by_the_share_of_time_that_they_take() {
    let engine = Engine { prefill_tokens_per_second: 1e4, prefill_chunk: 500, step_seconds: 0.01, ..FREE };
    // Prompts take 60% of the time, so 1000 steps of 10 ms are done in the other 40%.
    let means = run(engine, 1, 6.0, |_| (1000, 1001));
    assert_near(means.sojourn - means.wait, 10.0 / 0.4, TOLERANCE);
}
