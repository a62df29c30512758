//! `eachAddress`: every server behind one name, added up.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use futures::future::join_all;
use url::Url;

use super::endpoint::Endpoint;
use super::http::{Link, Terms};
use super::page::Lookups;
use super::{Context, Failure, Reply};
use crate::metrics::Query;

/// Whoever owns a name decides how many addresses it has, and each costs a connection.
const MAX_ADDRESSES: usize = 128;

pub struct EachAddress {
    url: Url,
    lookups: Option<Arc<Lookups>>,
    /// Each has its own past, so that a server that comes or goes is no leap in a counter.
    servers: BTreeMap<IpAddr, Endpoint>,
}

impl EachAddress {
    pub fn new(url: Url, lookups: Option<Arc<Lookups>>) -> Self {
        Self { url, lookups, servers: BTreeMap::new() }
    }

    /// One reply for each query.
    pub async fn read(&mut self, context: &Context, terms: &Terms, queries: &[Query]) -> Vec<Reply> {
        let lookup = tokio::net::lookup_host((self.url.host_str().unwrap_or_default(), 0));
        let addresses = match tokio::time::timeout(context.http.timeout, lookup).await {
            Ok(Ok(found)) => one_each(found.map(|address| address.ip())),
            Ok(Err(error)) => Err(Failure::of(&error)),
            Err(_) => Err(Failure::Timeout),
        };
        match addresses {
            Ok(addresses) => self.read_at(&addresses, context, terms, queries).await,
            Err(failure) => vec![Reply::failed(None, failure); queries.len()],
        }
    }

    pub(super) async fn read_at(
        &mut self,
        addresses: &BTreeSet<IpAddr>,
        context: &Context,
        terms: &Terms,
        queries: &[Query],
    ) -> Vec<Reply> {
        self.servers.retain(|address, _| addresses.contains(address));
        for address in addresses {
            let new = || Endpoint::new(Link::to_address(self.url.clone(), *address), self.lookups.clone());
            self.servers.entry(*address).or_insert_with(new);
        }
        let reads: Vec<_> =
            self.servers.values_mut().map(|server| server.read(context, terms, queries)).collect();
        let rows = join_all(reads).await;
        let parts = |query: usize| {
            addresses.iter().zip(&rows).map(|(address, row)| (*address, &row[query])).collect()
        };
        (0..queries.len()).map(|query| sum(parts(query))).collect()
    }
}

/// One address for each server: in a dual-stack cluster each has two, and would count twice.
fn one_each(found: impl Iterator<Item = IpAddr>) -> Result<BTreeSet<IpAddr>, Failure> {
    let (v4, v6): (BTreeSet<_>, _) = found.map(|address| address.to_canonical()).partition(IpAddr::is_ipv4);
    let addresses = if v4.is_empty() { v6 } else { v4 };
    if addresses.len() > MAX_ADDRESSES {
        Err(Failure::TooManyAddresses(MAX_ADDRESSES))
    } else {
        Ok(addresses)
    }
}

fn sum(parts: Vec<(IpAddr, &Reply)>) -> Reply {
    let samples = || parts.iter().filter_map(|(_, reply)| reply.reading.ok());
    let failures =
        || parts.iter().filter_map(|(address, reply)| Some((address, reply.value.as_ref().err()?)));
    let worst = failures().max_by_key(|(_, failure)| failure.is_fault());
    let Some(at) = samples().map(|sample| sample.at).max() else {
        let none = || Failure::Connection("the name has no address".into());
        return Reply::failed(None, worst.map_or_else(none, |(_, failure)| failure.clone()));
    };
    let total = samples().map(|sample| sample.value).sum();
    let reply = match worst {
        None => Reply::new(None, at, Ok(total)),
        Some((address, failure)) => {
            let (lacking, all) = (failures().count(), parts.len());
            Reply::partial(
                at,
                total,
                format!("{lacking} of {all} addresses gave no whole value; {address}: {failure}"),
            )
        }
    };
    let progress = parts.iter().map(|(_, reply)| reply.progress).max().unwrap_or_default();
    Reply { via: parts.iter().find_map(|(_, reply)| reply.via.clone()), progress, ..reply }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_with_two_addresses_counts_once() {
        for (found, expected) in [
            (&["10.0.0.1", "10.0.0.2", "10.0.0.1"][..], 2),
            (&["10.0.0.1", "fd12::1", "::ffff:10.0.0.1"], 1),
            (&["fd12::1", "fd12::2"], 2),
        ] {
            assert_eq!(one_each(found.iter().map(|text| text.parse().unwrap())).unwrap().len(), expected);
        }
        assert!(one_each((0..=255).map(|last| IpAddr::from([10, 0, 0, last]))).is_err());
    }
}
