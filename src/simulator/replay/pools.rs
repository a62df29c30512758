//! One pass of a load through a prefill pool that hands each request over to a decode pool.
//!
//! As under vLLM, the client's first token comes from the decode pod, so a wait there counts against it.
//! Moving the cache takes no time, and a full decode pool does not hold the prefill pool up.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{Observer, Score, Scorer};
use crate::core::BudgetInput;
use crate::simulator::autoscaler::{Autoscaler, PoolSampler};
use crate::simulator::cluster::Cluster;
use crate::simulator::engine::{Event, Request};
use crate::simulator::{Setup, Traffic};

/// Whatever sets the replicas of both pools. Prefill comes first in every pair.
pub trait Scalers {
    /// For what each pool starts from, and what its pods must measure.
    fn each(&self) -> [&PoolSampler<'_>; 2];

    fn decide(&mut self, now: f64, pools: [&Cluster; 2]) -> [u32; 2];
}

impl Scalers for Autoscaler<'_, 2> {
    fn each(&self) -> [&PoolSampler<'_>; 2] {
        self.pools.each_ref()
    }

    fn decide(&mut self, now: f64, pools: [&Cluster; 2]) -> [u32; 2] {
        self.round(now, pools, BudgetInput::NoBudget)
    }
}

/// The score of both pools together, and each one's replica-hours.
pub fn replay(
    traffic: &Traffic,
    setup: &Setup,
    scalers: &mut impl Scalers,
    observer: &mut impl Observer,
) -> Result<(Score, [f64; 2])> {
    let [mut prefill, mut decode] =
        scalers.each().map(|pool| Cluster::of(pool.design.phase, setup, pool.initial, pool.latencies()));
    let idlest_first = scalers.each().map(|pool| pool.design.idlest_first);
    let mut handover = Handover {
        scorer: Scorer { setup, observer, within: 0 },
        read: Vec::new(),
        decoding: BTreeMap::new(),
        latest: 0.0,
    };
    let (mut rounds, mut scale_events) = (0.0, 0);
    'load: for request in traffic.requests() {
        let request = request?;
        while rounds * setup.interval_seconds <= request.at {
            let now = rounds * setup.interval_seconds;
            rounds += 1.0;
            prefill.advance(now, &mut |event| handover.prefilled(event));
            handover.pass_on(now, &mut decode);
            decode.advance(now, &mut |event| handover.decoded(event));
            let replicas = scalers.decide(now, [&prefill, &decode]);
            scale_events += u32::from(replicas[0] != prefill.replicas());
            scale_events += u32::from(replicas[1] != decode.replicas());
            prefill.scale(now, replicas[0], idlest_first[0], &mut |event| handover.prefilled(event));
            decode.scale(now, replicas[1], idlest_first[1], &mut |event| handover.decoded(event));
            handover.scorer.observer.round_of_pools(now, replicas);
            if handover.scorer.observer.has_seen_enough() {
                break 'load;
            }
        }
        prefill.submit(request, &mut |event| handover.prefilled(event));
    }
    let (prefill_seconds, impact) = prefill.finish(traffic.seconds(), &mut |event| handover.prefilled(event));
    handover.scorer.observer.impact(impact);
    handover.pass_on(f64::INFINITY, &mut decode);
    let (decode_seconds, impact) = decode.finish(traffic.seconds(), &mut |event| handover.decoded(event));
    handover.scorer.observer.impact(impact);
    let (prefill_hours, decode_hours) = (prefill_seconds / 3600.0, decode_seconds / 3600.0);
    let attained = handover.scorer.within as f64 / traffic.len() as f64;
    let score = Score { replica_hours: prefill_hours + decode_hours, attained, scale_events };
    Ok((score, [prefill_hours, decode_hours]))
}

/// Joins the two halves of each request into what its client saw.
struct Handover<'a, O> {
    scorer: Scorer<'a, O>,
    /// With the time of the first token. Pods run one at a time, and a draining one runs ahead, so
    /// these come in no order.
    read: Vec<(f64, Request)>,
    /// When each request first arrived, by the bits of when it reached the decode pool.
    decoding: BTreeMap<u64, f64>,
    latest: f64,
}

impl<O: Observer> Handover<'_, O> {
    fn prefilled(&mut self, event: Event) {
        match event {
            Event::Finished { request, ttft, .. } if request.output > 1 => {
                self.read.push((request.at + ttft, request));
            }
            _ => self.scorer.count(event),
        }
    }

    fn pass_on(&mut self, now: f64, decode: &mut Cluster) {
        self.read.sort_by(|a, b| b.0.total_cmp(&a.0));
        while let Some((at, request)) = self.read.pop_if(|(at, _)| *at <= now) {
            // No two share an instant, which can therefore name them.
            self.latest = at.max(self.latest.next_up());
            self.decoding.insert(self.latest.to_bits(), request.at);
            decode.submit(Request { at: self.latest, ..request }, &mut |event| self.decoded(event));
        }
    }

    fn decoded(&mut self, event: Event) {
        let (Event::Finished { request, .. } | Event::GaveUp { request, .. }) = event else { return };
        let at = self.decoding.remove(&request.at.to_bits()).unwrap_or(request.at);
        let (ttft, request) = (request.at - at, Request { at, ..request });
        self.scorer.count(match event {
            Event::Finished { ttft: waited, latency, .. } => {
                Event::Finished { request, ttft: ttft + waited, latency: ttft + latency }
            }
            _ => Event::GaveUp { request, waited: Some(ttft) },
        });
    }
}
