//! Fault injection for a budget: members under any strategies, whose rounds come in any order, with
//! slow pods, writes that are lost or land unseen, and failovers. `SEEDS` and `SEED` are as for `injection`.

use fastrand::Rng;

use super::injection::seeds;
use super::rig::INTERVAL;
use super::*;

const ROUNDS: u32 = 200;
/// These many at the end are free of mishaps.
const CALM_ROUNDS: u32 = 40;

struct Member {
    rig: Rig,
    /// Its standing in the budget, and the size of a replica.
    rank: Claim,
    /// When each terminating pod will have gone.
    leaving: Vec<f64>,
    /// The replicas from before a write whose reply was lost, which its next round still sees.
    stale: Option<u32>,
    last: Option<(Claim, Order)>,
}

impl Member {
    fn gpus(&self, replicas: u32) -> u32 {
        (replicas + self.leaving.len() as u32) * self.rank.gpus_per_replica
    }
}

fn run(seed: u64) -> Result<(), String> {
    let mut random = Rng::with_seed(seed);
    let member = |id| {
        let rig =
            Rig::quick(StrategyKind::ALL[random.usize(..StrategyKind::ALL.len())], 1, 8.0 * random.f64());
        let rank = Claim {
            id,
            priority: random.i32(0..2),
            guarantee: Some(id as usize),
            gpus_per_replica: 1 << random.u32(..3),
            ..Claim::default()
        };
        Member { rig, rank, leaving: Vec::new(), stale: None, last: None }
    };
    let mut members: Vec<_> = (0..2 + seed % 3).map(member).collect();
    let budget =
        Budget { gpus: random.u32(16..40), guarantees: members.iter().map(|_| random.u32(..5)).collect() };
    let mut ledger = Ledger::default();
    for round in 0..ROUNDS {
        let is_calm = round >= ROUNDS - CALM_ROUNDS;
        let mut befalls = {
            let mut random = random.fork();
            move |rounds: u32| !is_calm && random.u32(..rounds) == 0
        };
        random.shuffle(&mut members);
        for place in 0..members.len() {
            // A failover takes longer than a watch lags.
            if befalls(100) {
                ledger = Ledger::default();
                for member in &mut members {
                    member.rig.restart(&member.rig.state.checkpoint());
                    (member.last, member.stale) = (None, None);
                }
            }
            let others_heard =
                members.iter().enumerate().all(|(other, member)| other == place || member.last.is_some());
            let member = &mut members[place];
            let (now, real) = (member.rig.world.now, member.rig.world.replicas);
            member.leaving.retain(|gone| *gone > now);
            if befalls(20) {
                member.rig.world.load = 12.0 * random.f64();
            }
            if befalls(40) {
                member.rig.mute(0..real as usize, 30.0 * random.f64());
            }
            if !befalls(10) {
                let mut snapshot = member.rig.snapshot();
                snapshot.workload.replicas = member.stale.take().unwrap_or(real);
                let seen = snapshot.workload.replicas;
                let mut proposal = step(&mut member.rig.state, &member.rig.policy, &snapshot);
                let Claim { min, wanted, current, is_firm, .. } = proposal.claim(&member.rig.policy);
                let claim =
                    Claim { min, wanted, current, is_firm, gpus_held: member.gpus(seen), ..member.rank };
                ledger.set_budget(&budget);
                ledger.post(claim);
                let order = ledger.order(claim.id, snapshot.now, others_heard);
                member.rig.state.limit(&mut proposal, order.replicas);
                member.last = Some((claim, order));
                // A write from a stale view is refused for its resource version.
                if seen == real && !befalls(10) {
                    member.rig.scale(proposal.desired);
                    member.leaving.extend((proposal.desired..real).map(|_| now + 20.0 * random.f64()));
                    member.stale = Some(real).filter(|_| proposal.desired > real && befalls(4));
                }
            }
            member.rig.world.advance(INTERVAL);
            let held: u32 = members.iter().map(|member| member.gpus(member.rig.world.replicas)).sum();
            if held > budget.gpus {
                return Err(format!("round {round}: {held} GPUs are held of {}", budget.gpus));
            }
        }
    }
    // Where a member wants more in the end, none of a lower priority has a replica's worth beyond its due.
    let last: Vec<_> = ledger.all(Duration::from_secs_f64(members[0].rig.world.now)).collect();
    for (starved, _) in last.iter().filter(|(claim, order)| order.granted < claim.wanted) {
        let lower = last.iter().filter(|(claim, _)| claim.priority < starved.priority);
        let spare = lower.map(|(claim, order)| {
            claim
                .gpus(order.granted)
                .saturating_sub(claim.gpus(1).max(budget.guarantees[claim.id as usize].into()))
        });
        if spare.sum::<u64>() >= starved.gpus(1) {
            return Err(format!("a lower priority keeps what a higher one wants: {last:?}"));
        }
    }
    Ok(())
}

#[test]
fn no_run_of_mishaps_overspends_a_budget_or_starves_a_higher_priority() {
    seeds().for_each(|seed| run(seed).unwrap_or_else(|broken| panic!("SEED={seed}: {broken}")));
}
