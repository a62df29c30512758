//! Plans an autoscaler, with each of its pools under the budget on whose nodes it runs.

use std::collections::HashMap;
use std::sync::Arc;

use super::cached::CachedBudget;
use super::messages;
use crate::api::budget::{GpuKind, Terms};
use crate::cluster::{Members, Scale};
use crate::controller::Shared;
use crate::controller::autoscaler::Autoscaler;
use crate::controller::condition::ConditionState;
use crate::controller::pool::{PoolReading, PoolReconciler, RoundInput, Shortage};
use crate::controller::report::{BudgetReport, ModelReport};
use crate::controller::roster::RosterEntry;
use crate::controller::store::Stale;
use crate::core::{
    Allotment, BudgetInput, Constraints, Enrolment, MemberId, ModelState, Phase, PoolInput, PoolPlan, Reason,
    budget_for, plan,
};

pub struct BudgetClient {
    shared: Arc<Shared>,
    id: MemberId,
    /// The uids of the budgets in whose ledgers it is.
    ledgers: Vec<String>,
    /// The uid of each pool's budget, by the pool's name, as of the last round that saw its pods.
    homes: HashMap<String, Option<String>>,
    /// The name of the budget in its stored status.
    stored: Option<String>,
    /// Its stored status says that it is in a budget, and nothing has shown otherwise.
    was_member: bool,
}

/// One pool, with what this round read of it.
pub struct SeenPool<'a> {
    pub pool: &'a PoolReconciler,
    pub reading: &'a PoolReading,
    pub phase: Phase,
}

impl<'a> SeenPool<'a> {
    /// `kind` is what the pool's budget counts, if it has one.
    pub fn input(&self, kind: Option<&GpuKind>) -> PoolInput<'a> {
        PoolInput { name: &self.pool.name, phase: self.phase, seen: self.reading.observation(kind) }
    }
}

type Naming<'a> = [(&'a CachedBudget, &'a Terms)];

impl BudgetClient {
    pub fn new(shared: &Arc<Shared>, autoscaler: &Autoscaler) -> Self {
        let was_member = autoscaler.status.condition("GPUBudget").is_some();
        Self {
            shared: shared.clone(),
            id: autoscaler.member_id(),
            ledgers: Vec::new(),
            homes: HashMap::new(),
            stored: autoscaler.status.budget.as_ref().map(|budget| budget.name.clone()),
            was_member,
        }
    }

    pub fn plan(
        &mut self,
        round: RoundInput,
        model: &mut ModelState,
        pools: &[SeenPool],
        report: &mut ModelReport,
    ) -> Result<Vec<PoolPlan>, Stale> {
        let (shared, budgets, member) = (round.shared, round.shared.watches.budgets()?, &self.id.clone());
        let naming: Vec<_> = budgets.naming(member).collect();
        let enrolments =
            pools.iter().map(|seen| self.enrol(round, &naming, seen)).collect::<Result<Vec<_>, _>>()?;
        let before = std::mem::replace(
            &mut self.ledgers,
            naming.iter().map(|(budget, _)| budget.uid.clone()).collect(),
        );
        before
            .iter()
            .filter(|uid| !self.ledgers.contains(uid))
            .for_each(|uid| shared.ledgers.withdraw(uid, member));
        self.was_member &= budgets.denied.is_some();

        let input =
            |place: usize| pools[place].input(enrolments[place].ledger.map(|ledger| &naming[ledger].1.kind));
        let (inputs, now) =
            (&(0..pools.len()).map(input).collect::<Vec<_>>(), shared.context.started.elapsed());
        let plans = match &budgets.denied {
            _ if !naming.is_empty() => shared.ledgers.with_all(&naming, |mut ledgers| {
                let borrowed = ledgers.iter_mut().map(|ledger| &mut **ledger).collect();
                let plans = plan(
                    model,
                    inputs,
                    now,
                    BudgetInput::Budgets { member, ledgers: borrowed, pools: &enrolments },
                );
                for ((plan, report), enrolment) in plans.iter().zip(&mut report.pools).zip(&enrolments) {
                    let held_back = plan.share.filter(Allotment::is_held_back).zip(enrolment.ledger);
                    report.shortage = held_back.map(|(share, place)| {
                        messages::shortage(member, naming[place].0, ledgers[place], share, now)
                    });
                }
                report.budget =
                    Some(messages::membership(shared, &budgets, &naming, &ledgers, &enrolments, &plans));
                plans
            }),
            Some(denied) if self.was_member => {
                let message =
                    format!("{denied}. Until then, it does not grow past what its budget last granted");
                let condition = ConditionState::no("BudgetUnreadable", message);
                report.budget = Some(BudgetReport { membership: None, condition, gpu_price: None });
                let plans = plan(model, inputs, now, BudgetInput::UnreadableBudget);
                for (plan, report) in plans.iter().zip(&mut report.pools) {
                    let mut steps = plan.proposal.iter().flat_map(|proposal| &proposal.steps);
                    let why = || "its GPUBudget cannot be read, and granted no more".to_owned();
                    let is_held_back = steps.any(|step| step.reason == Reason::Budget);
                    report.shortage =
                        is_held_back.then(|| Shortage { obstacle: why(), holders: why(), is_refused: false });
                }
                plans
            }
            _ => plan(model, inputs, now, BudgetInput::NoBudget),
        };
        self.update_roster(pools, &plans);
        Ok(plans)
    }

    /// A pool that cannot be seen stays where it was, as far as that is known.
    fn enrol(
        &mut self,
        round: RoundInput,
        naming: &Naming,
        SeenPool { pool, reading, .. }: &SeenPool,
    ) -> Result<Enrolment, Stale> {
        let last = self.homes.get(&pool.name);
        let before = naming.iter().position(|(budget, _)| match last {
            Some(uid) => uid.as_ref() == Some(&budget.uid),
            None => self.stored.as_ref() == Some(&budget.name),
        });
        let ledger = match (reading.workload(), last) {
            _ if naming.is_empty() => None,
            (Some((scale, members)), _) => self.choose(naming, before, scale, members)?,
            // Every budget that names it must wait to hear whether it is theirs.
            (None, None) if naming.len() > 1 && matches!(reading, PoolReading::Abandoned) => {
                return Err(Stale::LISTING);
            }
            (None, Some(None)) => None,
            (None, _) => before.or(Some(0)),
        };
        self.homes.insert(pool.name.clone(), ledger.map(|place| naming[place].0.uid.clone()));
        let layout = ledger.and_then(|place| pool.layout(round, reading, &naming[place].1.kind));
        Ok(Enrolment { ledger, layout: layout.map(Arc::new) })
    }

    fn choose(
        &self,
        naming: &Naming,
        before: Option<usize>,
        scale: &Scale,
        members: &Members,
    ) -> Result<Option<usize>, Stale> {
        let selectors: Vec<_> = naming.iter().map(|(_, terms)| &terms.node_selector).collect();
        if selectors[0].is_empty() {
            return Ok(Some(0));
        }
        let (nodes, anywhere) = (self.shared.watches.hardware.nodes()?, Constraints::anywhere());
        // A group's leader may need no GPU, and run elsewhere.
        let with_gpus = members
            .all
            .iter()
            .filter(|pod| naming.iter().any(|(_, terms)| pod.devices.of_kind(&terms.kind) > 0));
        let hosts: Vec<_> = with_gpus.filter_map(|pod| nodes.named(pod.node?)).collect();
        let hosts: Vec<_> = hosts.iter().map(|host| &*host.node).collect();
        let constraints =
            scale.template.as_ref().and_then(|template| template.constraints()).unwrap_or(&anywhere);
        Ok(budget_for(&selectors, before, &hosts, constraints, |passes| {
            nodes.all().iter().any(|one| passes(&one.node))
        }))
    }

    fn update_roster(&mut self, pools: &[SeenPool], plans: &[PoolPlan]) {
        let (roster, id) = (&self.shared.roster, |pool: &str| (self.id.clone(), pool.to_owned()));
        let removed = self.homes.extract_if(|name, _| pools.iter().all(|seen| seen.pool.name != *name));
        removed.for_each(|(name, _)| roster.set(id(&name), None));
        for (SeenPool { pool, reading, .. }, plan) in pools.iter().zip(plans) {
            if matches!(reading, PoolReading::Unreadable | PoolReading::Abandoned) {
                continue;
            }
            let budget = self.homes.get(&pool.name).cloned().flatten();
            let found =
                reading.workload().zip(pool.target()).filter(|_| budget.is_some() || self.shared.free_nodes);
            let entry = found.map(|((scale, _), target)| {
                let lasting = plan.proposal.as_ref().map_or(scale.replicas, |proposal| proposal.lasting());
                RosterEntry { target: target.clone(), scale: scale.clone(), budget, lasting }
            });
            roster.set(id(&pool.name), entry);
        }
    }
}

impl Drop for BudgetClient {
    fn drop(&mut self) {
        self.ledgers.iter().for_each(|budget| self.shared.ledgers.withdraw(budget, &self.id));
        self.update_roster(&[], &[]);
    }
}
