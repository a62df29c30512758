//! A fleet as queues of waiting and of running requests, which are sums and not single requests.

use std::collections::VecDeque;
use std::ops::{AddAssign, Mul};

use crate::simulator::engine::Request;
use crate::simulator::{Engine, Goal, Setup};

/// Real pods' queues differ, so some are late when the mean one takes this share of the objective.
const LONG_QUEUE: f64 = 0.5;

/// Some requests, as sums.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flow {
    pub requests: f64,
    pub prompt_tokens: f64,
    pub output_tokens: f64,
    /// Over their output tokens, the cache that the request then uses.
    pub cached: f64,
    /// The same for the cache that it has reserved.
    pub reserved: f64,
}

impl AddAssign for Flow {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.prompt_tokens += other.prompt_tokens;
        self.output_tokens += other.output_tokens;
        self.cached += other.cached;
        self.reserved += other.reserved;
    }
}

impl Mul<f64> for Flow {
    type Output = Self;

    fn mul(self, share: f64) -> Self {
        Self {
            requests: self.requests * share,
            prompt_tokens: self.prompt_tokens * share,
            output_tokens: self.output_tokens * share,
            cached: self.cached * share,
            reserved: self.reserved * share,
        }
    }
}

impl Flow {
    pub fn of(request: &Request) -> Self {
        let (prompt_tokens, output_tokens) = (f64::from(request.prompt), f64::from(request.output.max(1)));
        let cached = output_tokens * (prompt_tokens + output_tokens / 2.0);
        let reserved = output_tokens * (prompt_tokens + output_tokens);
        Self { requests: 1.0, prompt_tokens, output_tokens, cached, reserved }
    }

    /// Takes that share away, and gives it.
    fn split_off(&mut self, share: f64) -> Self {
        let part = *self * share;
        // What is left of a finished request must not decay into subnormal numbers, which are slow.
        *self = if (1.0 - share) * self.requests < 1e-6 { Self::default() } else { *self * (1.0 - share) };
        part
    }
}

/// What a fleet did.
#[derive(Clone, Copy, Debug, Default)]
pub struct Served {
    /// Those that began to run.
    pub started: Flow,
    /// Those that were taken from the running ones.
    pub finished: Flow,
    /// Of the requests that arrived.
    pub late: f64,
}

impl AddAssign for Served {
    fn add_assign(&mut self, other: Self) {
        self.started += other.started;
        self.finished += other.finished;
        self.late += other.late;
    }
}

/// Ready replicas that share their requests evenly.
#[derive(Clone, Copy, Debug, Default)]
pub struct Replicas {
    pub count: u32,
    pub waiting: Flow,
    pub running: Flow,
    /// How long a request that came now would wait.
    pub queue_seconds: f64,
    pub seconds_per_token: f64,
}

impl Replicas {
    /// The share of each one's cache that is in use.
    pub fn cache_usage(&self, engine: &Engine) -> f64 {
        let tokens = self.running.requests * self.running.cached / self.running.output_tokens.max(1e-9);
        tokens / f64::from(self.count.max(1)) / f64::from(engine.cache_tokens)
    }

    fn and(mut self, other: Self) -> Self {
        self.count += other.count;
        self.waiting += other.waiting;
        self.running += other.running;
        self
    }

    /// Those that go take their requests with them.
    fn keep(&mut self, count: u32) {
        let share = 1.0 - f64::from(count) / f64::from(self.count.max(1));
        self.running.split_off(share);
        self.waiting.split_off(share);
        self.count = count;
    }

    fn serve(&mut self, setup: &Setup, arrivals: Flow, seconds: f64) -> Served {
        let (engine, count, waited) = (&setup.engine, f64::from(self.count), self.queue_seconds);
        self.waiting += arrivals;
        let mut served = Served::default();
        if self.count > 0 {
            let batch = (self.running.requests / count).max(1.0);
            let step = engine.step(batch, self.cache_usage(engine) * f64::from(engine.cache_tokens));
            let reading_seconds = self.waiting.prompt_tokens / engine.prefill_tokens_per_second / count;
            let (share, turnover) = self.admit(engine, step, reading_seconds, seconds);
            let decoding_seconds = seconds - share * reading_seconds;
            served.started = self.waiting.split_off(share);
            self.running += served.started;
            served.finished = self.running.split_off(1.0 - 1.0 / (1.0 + turnover * decoding_seconds));
            self.seconds_per_token = step * seconds / decoding_seconds;
        }
        self.queue_seconds = seconds * self.waiting.requests / served.started.requests.max(1e-9);
        if self.queue_seconds > engine.timeout_seconds {
            let patience = if self.count > 0 { self.queue_seconds } else { engine.timeout_seconds + seconds };
            self.waiting.split_off(1.0 - engine.timeout_seconds / patience);
            self.queue_seconds = engine.timeout_seconds;
        }
        Served { late: arrivals.requests * self.late_share(&setup.goal, waited), ..served }
    }

    /// The share of the waiting requests that can start in these `seconds`, and the share of the running ones
    /// that ends in each second of decoding.
    fn admit(&self, engine: &Engine, step: f64, reading_seconds: f64, seconds: f64) -> (f64, f64) {
        // Each chunk of a prompt shares its step with the batch.
        let chunk_seconds = f64::from(engine.prefill_chunk) / engine.prefill_tokens_per_second;
        let readable =
            (seconds * chunk_seconds / (chunk_seconds + step) / reading_seconds.max(1e-9)).min(1.0);
        let mut mix = self.running;
        mix += self.waiting * readable;
        let turnover = mix.requests / (step * mix.output_tokens.max(1e-9));
        let in_cache = f64::from(engine.cache_tokens) * mix.output_tokens / mix.reserved.max(1e-9);
        let places = f64::from(self.count) * in_cache.min(engine.max_batch.into());
        let room = (places * (1.0 + turnover * seconds) - self.running.requests).max(0.0);
        let fitting = room / (self.waiting.requests + places * turnover * reading_seconds).max(1e-9);
        (readable.min(fitting), turnover)
    }

    /// Through a slot, the wait moves evenly from `before` to what it is now.
    fn late_share(&self, goal: &Goal, before: f64) -> f64 {
        if goal.tpot_seconds.is_some_and(|limit| self.seconds_per_token > limit) {
            return 1.0;
        }
        let (short, long) = (before.min(self.queue_seconds), before.max(self.queue_seconds));
        ((long - LONG_QUEUE * goal.ttft_seconds) / (long - short).max(1e-9)).clamp(0.0, 1.0)
    }
}

pub struct FluidFleet<'a> {
    setup: &'a Setup,
    /// Those that get the new requests.
    open: Replicas,
    /// Those whose queues were long when others started. A queue stays on its pod, so they get no
    /// request until the others' queues are as long.
    behind: Replicas,
    /// When each starting replica will be ready, soonest first.
    starting: VecDeque<f64>,
    now: f64,
    pub replica_seconds: f64,
}

impl<'a> FluidFleet<'a> {
    pub fn new(setup: &'a Setup, count: u32) -> Self {
        let (open, behind) = (Replicas { count, ..Replicas::default() }, Replicas::default());
        Self { setup, open, behind, starting: VecDeque::new(), now: 0.0, replica_seconds: 0.0 }
    }

    pub fn ready(&self) -> Replicas {
        self.open.and(self.behind)
    }

    /// Ready and starting.
    pub fn replicas(&self) -> u32 {
        self.open.count + self.behind.count + self.starting.len() as u32
    }

    /// Removes the newest first.
    pub fn scale(&mut self, replicas: u32) {
        while self.replicas() < replicas {
            self.starting.push_back(self.now + self.setup.startup_seconds);
        }
        let ready = self.open.count + self.behind.count;
        self.starting.truncate(replicas.saturating_sub(ready) as usize);
        if replicas < ready {
            self.open.keep(replicas.saturating_sub(self.behind.count));
            self.behind.keep(replicas.min(self.behind.count));
        }
    }

    pub fn serve(&mut self, arrivals: Flow, seconds: f64) -> Served {
        let is_long = self.open.queue_seconds > LONG_QUEUE * self.setup.goal.ttft_seconds;
        let mut leaves_behind = is_long && self.open.count > 0;
        while self.starting.pop_front_if(|at| *at <= self.now).is_some() {
            if std::mem::take(&mut leaves_behind) {
                self.behind = std::mem::take(&mut self.open).and(self.behind);
            }
            self.open.count += 1;
        }
        if self.behind.count > 0
            && (self.open.count == 0 || self.behind.queue_seconds <= self.open.queue_seconds)
        {
            self.open = std::mem::take(&mut self.behind).and(self.open);
        }
        self.now += seconds;
        self.replica_seconds += f64::from(self.replicas()) * seconds;
        let mut served = self.open.serve(self.setup, arrivals, seconds);
        if self.behind.count > 0 {
            served += self.behind.serve(self.setup, Flow::default(), seconds);
        }
        served
    }
}
