//! The budgets' series, written out from their last statuses.

use std::fmt;
use std::sync::{Arc, Mutex};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use crate::api::budget::{BudgetStatus, Share};
use crate::controller::lock;

type Definition = (&'static str, &'static str, fn(&Share) -> Option<f64>);

const PER_MEMBER: [Definition; 4] = [
    ("budget_gpus_asked", "GPUs that a member's load asks for.", |share| Some(share.asked as f64)),
    ("budget_gpus_granted", "GPUs that its budget allows a member.", |share| Some(share.granted as f64)),
    ("budget_gpus_held", "GPUs that a member has ordered, or has yet to give up.", |share| {
        Some(share.held as f64)
    }),
    ("budget_cost_per_hour", "A member's held GPUs at the budget's price.", |share| {
        share.cost_per_hour.as_ref()?.parse().ok()
    }),
];

#[derive(Debug)]
pub struct BudgetFigures {
    pub name: String,
    pub gpus: u32,
    pub status: BudgetStatus,
}

#[derive(Clone, Debug, Default)]
pub struct BudgetSeries(pub Arc<Mutex<Vec<BudgetFigures>>>);

impl Collector for BudgetSeries {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let figures = lock(&self.0);
        let mut sizes =
            encoder.encode_descriptor("budget_gpus", "The size of a budget.", None, MetricType::Gauge)?;
        for BudgetFigures { name: budget, gpus, .. } in figures.iter() {
            sizes.encode_family(&[("budget", budget.as_str())])?.encode_gauge(gpus)?;
        }
        for (metric, help, value) in PER_MEMBER {
            let mut family = encoder.encode_descriptor(metric, help, None, MetricType::Gauge)?;
            for (budget, member) in
                figures.iter().flat_map(|one| one.status.members.iter().map(|member| (&one.name, member)))
            {
                let labels = [("budget", budget), ("namespace", &member.namespace), ("name", &member.name)]
                    .map(|(key, value)| (key, value.as_str()));
                value(&member.share)
                    .map_or(Ok(()), |value| family.encode_family(&labels)?.encode_gauge(&value))?;
            }
        }
        Ok(())
    }
}
