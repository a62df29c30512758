//! A simulated engine with a few slots, clients that each wait for their answer, and its pages.

use super::read;
use crate::profile::{Job, Profile, Recorder, Sample};

const PROMPT_TOKEN_SECONDS: f64 = 0.0005;
const INTERVAL: f64 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Vllm,
    LlamaCpp,
}

#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub dialect: Dialect,
    pub around_command: bool,
    pub requests: usize,
    pub clients: usize,
    pub slots: usize,
    pub token_seconds: f64,
    /// What a client does between an answer and its next request.
    pub pause_seconds: f64,
    pub output_tokens: u32,
    pub seed: u64,
}

pub const USUAL: Run = Run {
    dialect: Dialect::Vllm,
    around_command: true,
    requests: 200,
    clients: 4,
    slots: 4,
    token_seconds: 0.01,
    pause_seconds: 0.05,
    output_tokens: 50,
    seed: 1,
};

pub struct Request {
    sent: f64,
    pub began: f64,
    first_token: f64,
    pub ended: f64,
    prompt: f64,
    output: f64,
}

impl Run {
    pub fn requests(&self) -> Vec<Request> {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let mut around = |mean: f64| mean * (0.8 + 0.4 * random.f64());
        let soonest =
            |times: &[f64]| (0..times.len()).min_by(|a, b| times[*a].total_cmp(&times[*b])).unwrap();
        let (mut clients, mut slots) = (vec![0.01; self.clients], vec![0.0; self.slots]);
        let request = |_| {
            let (client, slot) = (soonest(&clients), soonest(&slots));
            let (prompt, output) = (around(200.0).round(), around(self.output_tokens.into()).round());
            let (sent, began) = (clients[client], f64::max(clients[client], slots[slot]));
            let first_token = began + prompt * around(PROMPT_TOKEN_SECONDS);
            let ended = first_token + output * around(self.token_seconds);
            (clients[client], slots[slot]) = (ended + around(self.pause_seconds), ended);
            Request { sent, began, first_token, ended, prompt, output }
        };
        (0..self.requests).map(request).collect()
    }

    pub fn profile(&self) -> Profile {
        let requests = self.requests();
        let end = requests.iter().map(|request| request.ended).fold(0.0, f64::max);
        let mut recorder = Recorder::default();
        for round in 0..=(end / INTERVAL).ceil() as u32 {
            let now = end.min(f64::from(round) * INTERVAL);
            let reading = Some(read(&self.page(&requests, now)));
            recorder.round(now, vec![Sample { server: "a".into(), is_new: false, reading }]);
        }
        let job =
            self.around_command.then(|| Job { program: "eval".into(), wall_seconds: end, exit_code: 0 });
        Profile { job, ..recorder.profile() }
    }

    fn page(&self, requests: &[Request], now: f64) -> String {
        let running = requests.iter().filter(|r| r.began <= now && now < r.ended).count();
        let waiting = requests.iter().filter(|r| r.sent <= now && now < r.began).count();
        let done: Vec<_> = requests.iter().filter(|request| request.ended <= now).collect();
        let sum = |of: fn(&Request) -> f64| done.iter().map(|request| of(request)).sum::<f64>();
        let (count, prompt, output) = (done.len() as f64, sum(|r| r.prompt), sum(|r| r.output));
        let (prefill, decode) = (sum(|r| r.first_token - r.began), sum(|r| r.ended - r.first_token));
        if self.dialect == Dialect::LlamaCpp {
            return format!(
                "llamacpp:requests_processing {running}\nllamacpp:requests_deferred {waiting}\n\
                llamacpp:prompt_tokens_total {prompt}\nllamacpp:prompt_seconds_total {prefill}\n\
                llamacpp:tokens_predicted_total {output}\nllamacpp:tokens_predicted_seconds_total {decode}\n"
            );
        }
        let histograms = [
            ("inter_token_latency_seconds", decode, output),
            ("request_prefill_time_seconds", prefill, count),
            ("time_to_first_token_seconds", sum(|r| r.first_token - r.sent), count),
            ("request_queue_time_seconds", sum(|r| r.began - r.sent), count),
            ("e2e_request_latency_seconds", sum(|r| r.ended - r.sent), count),
        ];
        format!(
            "vllm:num_requests_running {running}\nvllm:num_requests_waiting {waiting}\n\
            vllm:request_success_total {count}\nvllm:prompt_tokens_total {prompt}\nvllm:generation_tokens_total {output}\n"
        ) + &histograms
            .map(|(name, sum, count)| format!("vllm:{name}_sum {sum}\nvllm:{name}_count {count}\n"))
            .concat()
    }
}
