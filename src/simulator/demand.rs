//! What a load asks of the engines, second by second, before any fleet serves it.

use anyhow::Result;

use super::Setup;
use super::fluid::FluidLoad;
use super::traffic::Traffic;

/// Keeps the memory of a month-long trace to about that of a day's.
const MAX_SLOTS: f64 = 50_000.0;

pub struct Demand {
    pub slot_seconds: f64,
    /// The replicas that each slot's arrivals would keep fully busy.
    pub replicas: Vec<f64>,
    pub requests: Vec<u32>,
    pub mean_prompt: f64,
    pub mean_output: f64,
    /// The mean over the whole load of `replicas`.
    pub mean_replicas: f64,
    /// The share of requests that an idle replica would serve within the objective.
    pub attainable: f64,
    /// Requests that are longer than the KV cache.
    pub too_long: u64,
    pub(super) fluid: FluidLoad,
}

impl Demand {
    pub fn of(traffic: &Traffic, setup: &Setup) -> Result<Self> {
        let engine = &setup.engine;
        let slot_seconds = (traffic.seconds() / MAX_SLOTS).max(setup.interval_seconds);
        let slots = (traffic.seconds() / slot_seconds) as usize + 1;
        let (mut replicas, mut requests) = (vec![0.0; slots], vec![0; slots]);
        let (mut prompt, mut output, mut attainable, mut too_long) = (0.0, 0.0, 0.0, 0);
        let mut fluid = FluidLoad::lasting(traffic.seconds());
        for request in traffic.requests() {
            let request = request?;
            let slot = ((request.at / slot_seconds) as usize).min(slots - 1);
            requests[slot] += 1;
            prompt += f64::from(request.prompt);
            output += f64::from(request.output);
            if engine.fits(&request) {
                fluid.add(&request);
                replicas[slot] += engine.work(&request) / slot_seconds;
                attainable += f64::from(
                    setup.goal.admits(engine.idle_ttft(request.prompt), engine.idle_tpot(&request)),
                );
            } else {
                too_long += 1;
            }
        }
        let count = traffic.len() as f64;
        fluid.attainable = attainable / count;
        Ok(Self {
            fluid,
            slot_seconds,
            mean_prompt: prompt / count,
            mean_output: output / count,
            mean_replicas: replicas.iter().sum::<f64>() * slot_seconds / traffic.seconds(),
            attainable: attainable / count,
            too_long,
            replicas,
            requests,
        })
    }

    /// Whether a search would take more than a minute or so if it replayed all that it tries.
    pub fn is_large(&self) -> bool {
        let seconds = self.slot_seconds * self.requests.len() as f64;
        self.requests.iter().copied().map(f64::from).sum::<f64>() + 10.0 * seconds > 1e6
    }

    /// The mean of `replicas` over the `seconds` around each slot.
    pub fn smoothed(&self, seconds: f64) -> Vec<f64> {
        let reach = (seconds / self.slot_seconds / 2.0) as usize;
        let around = |slot: usize| {
            &self.replicas[slot.saturating_sub(reach)..self.replicas.len().min(slot + reach + 1)]
        };
        (0..self.replicas.len())
            .map(around)
            .map(|slots| slots.iter().sum::<f64>() / slots.len() as f64)
            .collect()
    }
}
