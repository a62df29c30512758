//! How a model's capacity is divided among its variants, as the status has it and in words.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::core::{MixPlan, MixedPool, Why};
use crate::text::{number, rough};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MixStatus {
    /// What the model is sized for, in replicas of the main pool.
    pub capacity: f64,
    /// The main pool, and each variant that could be read.
    pub pools: Vec<MixedPoolStatus>,
    /// Present while the balancer gives a faster GPU less load than it could take.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub balancer: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MixedPoolStatus {
    /// main, or the variant's name.
    pub name: String,
    /// The replicas that it has been told to run.
    pub replicas: u32,
    /// Those that are Ready, and whose node has not been given notice.
    pub ready: u32,
    /// What one replica serves, in replicas of the main pool.
    pub capacity: f64,
    /// Whether that was measured, or is as the spec has it.
    pub learnt: bool,
    /// Of one replica.
    pub price_per_hour: f64,
    /// The price divided by the capacity: what the work of one main replica costs here.
    pub cost_per_unit: f64,
    /// Why it has these replicas.
    pub why: String,
}

pub(super) fn in_words(why: Why) -> &'static str {
    match why {
        Why::Cheapest => "it is the cheapest for a unit of work",
        Why::NextCheapest => "the cheaper pools have no more",
        Why::Rounding => "its replicas fit what is left, or a move has yet to pay",
        Why::NotNeeded => "the other pools serve the load for less",
        Why::Minimum => "its minReplicas",
        Why::Maximum => "its maxReplicas",
        Why::Share => "maxInterruptibleShare keeps this much off interruptible pools",
        Why::ShareLimit => "maxInterruptibleShare allows no more beside the other pools' maxReplicas",
        Why::Full => "it has no room for more, and a pod waits to show when it has",
        Why::Budget => "its GPUBudget grants no more",
        Why::Notice => "a node of it has been given notice",
        Why::UntilReplaced => "it keeps replicas until those of another pool are Ready",
        Why::Unfit => "it misses the objective even with no queue",
        Why::NewlyBack => "it was taken back at short notice, and must last a while before it gets more",
        Why::Trial => "it runs one replica until its speed is known",
    }
}

fn rounded(figure: f64) -> f64 {
    (figure * 1e3).round() / 1e3
}

impl MixStatus {
    pub fn of(plan: &MixPlan) -> Self {
        let pool =
            |MixedPool { name, replicas, ready, offer, is_learnt, why, .. }: &MixedPool| MixedPoolStatus {
                name: name.clone(),
                replicas: *replicas,
                ready: *ready,
                capacity: rounded(offer.capacity),
                learnt: *is_learnt,
                price_per_hour: offer.price,
                cost_per_unit: rounded(offer.unit_price()),
                why: in_words(*why).to_owned(),
            };
        let balancer = (plan.market.proportion < 1.0).then(|| {
            format!(
                "a pod with twice the capacity gets {} times the load, so a faster GPU is wasted beside a slower one; \
                 balance by load, or weight the pods by their capacity",
                rough(plan.market.proportion.exp2())
            )
        });
        Self { capacity: rounded(plan.capacity), pools: plan.pools.iter().map(pool).collect(), balancer }
    }

    /// In replicas of the main pool.
    pub fn ready_capacity(&self) -> f64 {
        self.pools.iter().map(|pool| pool.capacity * f64::from(pool.ready)).sum()
    }

    /// "2 main + 5 spot"
    pub fn replicas(&self) -> String {
        self.pools
            .iter()
            .map(|pool| format!("{} {}", pool.replicas, pool.name))
            .collect::<Vec<_>>()
            .join(" + ")
    }

    /// A header, and a row for each pool.
    pub fn table(&self) -> Vec<Vec<String>> {
        let header = ["POOL", "REPLICAS", "READY", "CAPACITY", "PRICE/H", "COST/UNIT", "WHY"]
            .map(str::to_owned)
            .to_vec();
        let row = |pool: &MixedPoolStatus| {
            let capacity = number(pool.capacity) + if pool.learnt { " (learnt)" } else { "" };
            let [price, unit] = [pool.price_per_hour, pool.cost_per_unit].map(number);
            vec![
                pool.name.clone(),
                pool.replicas.to_string(),
                pool.ready.to_string(),
                capacity,
                price,
                unit,
                pool.why.clone(),
            ]
        };
        [header].into_iter().chain(self.pools.iter().map(row)).collect()
    }
}
