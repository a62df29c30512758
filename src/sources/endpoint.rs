//! One server outside the workload, which gives a figure for the whole fleet.

use std::sync::Arc;

use super::http::{Link, Terms};
use super::page::{Lookups, PageReader};
use super::prometheus::{self, Answer};
use super::{Context, Reply};
use crate::metrics::Query;

pub enum Endpoint {
    Page(PageReader),
    Prometheus(Link),
}

impl Endpoint {
    /// A page has `lookups`; without them, the link holds a Prometheus query.
    pub fn new(link: Link, lookups: Option<Arc<Lookups>>) -> Self {
        match lookups {
            Some(lookups) => Self::Page(PageReader::new(link, lookups)),
            None => Self::Prometheus(link),
        }
    }

    /// One reply for each query.
    pub async fn read(&mut self, context: &Context, terms: &Terms, queries: &[Query]) -> Vec<Reply> {
        match self {
            Self::Page(page) => page.read(context, terms, None).await,
            Self::Prometheus(link) => {
                let answer = prometheus::read(&context.http, link, terms, &queries[0]).await;
                let now = context.started.elapsed();
                vec![match answer {
                    Ok(Answer { total, doubt: Some(detail) }) => Reply::partial(now, total, detail),
                    answer => Reply::new(None, now, answer.map(|answer| answer.total)),
                }]
            }
        }
    }
}
