//! The budgets' series, written out from their last statuses.

use std::fmt;
use std::sync::{Arc, Mutex};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use super::status::Account;
use crate::api::budget::Share;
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

#[derive(Clone, Debug, Default)]
pub struct Budgets(pub Arc<Mutex<Vec<Account>>>);

impl Collector for Budgets {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let accounts = lock(&self.0);
        let mut sizes =
            encoder.encode_descriptor("budget_gpus", "The size of a budget.", None, MetricType::Gauge)?;
        for (budget, gpus, _) in accounts.iter() {
            sizes.encode_family(&[("budget", budget.as_str())])?.encode_gauge(gpus)?;
        }
        for (metric, help, value) in PER_MEMBER {
            let mut family = encoder.encode_descriptor(metric, help, None, MetricType::Gauge)?;
            for (budget, member) in accounts
                .iter()
                .flat_map(|(budget, _, status)| status.members.iter().map(move |member| (budget, member)))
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
