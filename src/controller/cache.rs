//! A watch-fed cache of trimmed objects, indexed by tags.
//!
//! `kube`'s reflector keeps whole objects, has no index, and does not say whether its watch is
//! alive. All three matter here: a stale list of pods reads as a smaller load.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kube::Resource;
use kube::api::ListParams;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::lock;
use super::watch::{Health, Watch};
use crate::cluster::{Selector, Trouble, is_older, read};

/// How long a watch that is behind gets to catch up, before it counts as stalled.
const CATCH_UP: Duration = Duration::from_secs(5);

/// A namespace and a name.
pub type Key = (String, String);

pub fn tag(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

pub trait Entry: Send + Sync + Sized + 'static {
    type Object: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static;

    /// The cluster may lack the kind, or this process the right to it, and then there are none.
    const OPTIONAL: bool = false;

    fn trim(object: Self::Object, previous: Option<&Self>) -> Self;

    /// What it can be looked up by. Tags are hashes, so callers check what they get.
    fn tags(&self) -> Vec<u64> {
        Vec::new()
    }
}

/// Why there is nothing to decide from.
#[derive(Clone, Debug)]
pub enum Stale {
    /// A list is under way, or the cluster changed during the round; the next round will do.
    ForNow,
    Failing(Trouble),
}

impl From<Trouble> for Stale {
    fn from(trouble: Trouble) -> Self {
        Self::Failing(trouble)
    }
}

pub struct Cache<T> {
    store: Arc<Mutex<Store<T>>>,
    _watches: JoinSet<()>,
}

pub struct Store<T> {
    shelves: HashMap<String, Shelf<T>>,
    /// By watched namespace; `None` is the watch of all.
    pub health: HashMap<Option<String>, Health>,
    changes: Option<UnboundedSender<Key>>,
}

struct Shelf<T> {
    entries: HashMap<Arc<str>, Arc<T>>,
    tagged: HashMap<u64, BTreeSet<Arc<str>>>,
}

impl<T: Entry> Cache<T> {
    /// Watches `namespaces`, or all if there are none. `changes` hears each key that changes.
    pub fn start(
        what: &str,
        namespaces: &[String],
        api: impl Fn(Option<&str>) -> kube::Api<T::Object>,
        changes: Option<UnboundedSender<Key>>,
    ) -> Self {
        let scopes: Vec<_> =
            if namespaces.is_empty() { vec![None] } else { namespaces.iter().cloned().map(Some).collect() };
        let health = scopes.iter().map(|scope| (scope.clone(), Health::default())).collect();
        let store = Arc::new(Mutex::new(Store { shelves: HashMap::new(), health, changes }));
        let watch = |scope: Option<String>| {
            Watch { what: what.to_owned(), api: api(scope.as_deref()), scope, store: store.clone() }.follow()
        };
        Self { _watches: scopes.into_iter().map(watch).collect(), store }
    }

    fn health<R>(&self, namespace: &str, look: impl FnOnce(&Health) -> R) -> Option<R> {
        let store = lock(&self.store);
        let found =
            store.health.iter().find(|(scope, _)| scope.as_deref().is_none_or(|scope| scope == namespace));
        found.map(|(_, health)| look(health))
    }

    /// If it can be trusted: how often it has turned out to be stale before.
    pub fn check(&self, namespace: &str) -> Result<u64, Stale> {
        self.health(namespace, |health| health.stale.clone().map_or(Ok(health.stalls), Err)).unwrap_or(Ok(0))
    }

    /// Each of its watches that is not working, with how long it has gone unanswered.
    pub fn outages(&self) -> Vec<(Stale, Duration)> {
        let outage = |health: &Health| {
            Some((
                health.stale.clone()?,
                health.unanswered_since.map_or(Duration::ZERO, |since| since.elapsed()),
            ))
        };
        lock(&self.store).health.values().filter_map(outage).collect()
    }

    /// Asks the API server whether it has anything newer of what `selector` picks. A watch that is
    /// behind, and stays so, starts over.
    pub async fn confirm(
        &self,
        api: kube::Api<T::Object>,
        namespace: &str,
        selector: &Selector,
    ) -> Result<(), Stale> {
        let params = ListParams::default().labels(&selector.to_string());
        let live = read(|| api.list_metadata(&params)).await;
        let live = live.map_err(|error| error.trouble("ApiUnavailable", "list the target's pods"))?;
        let versions = || live.iter().filter_map(|object| object.metadata.resource_version.as_deref());
        let is_behind =
            |health: &Health| versions().any(|version| is_older(&health.version, version) == Some(true));
        let began = Instant::now();
        if self.health(namespace, is_behind) != Some(true) {
            return Ok(());
        }
        while self.health(namespace, is_behind) == Some(true) && began.elapsed() < CATCH_UP {
            sleep(CATCH_UP / 100).await;
        }
        self.health(namespace, |health| is_behind(health).then(|| health.distrust.notify_one()));
        Err(Stale::ForNow)
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        lock(&self.store).get(namespace, name)
    }

    pub fn keys(&self) -> Vec<Key> {
        lock(&self.store).keys(None)
    }

    /// The entries that have the rarest of `tags`; with no tags, the whole namespace.
    pub fn find(&self, namespace: &str, tags: impl IntoIterator<Item = u64>) -> Vec<Arc<T>> {
        let store = lock(&self.store);
        let Some(shelf) = store.shelves.get(namespace) else { return Vec::new() };
        match tags.into_iter().map(|tag| shelf.tagged.get(&tag)).min_by_key(|names| names.map(BTreeSet::len))
        {
            Some(names) => {
                names.into_iter().flatten().filter_map(|name| shelf.entries.get(name).cloned()).collect()
            }
            None => shelf.entries.values().cloned().collect(),
        }
    }
}

impl<T: Entry> Store<T> {
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.shelves.get(namespace)?.entries.get(name).cloned()
    }

    pub fn keys(&self, scope: Option<&str>) -> Vec<Key> {
        let shelves =
            self.shelves.iter().filter(|(namespace, _)| scope.is_none_or(|scope| scope == *namespace));
        shelves
            .flat_map(|(namespace, shelf)| {
                shelf.entries.keys().map(|name| (namespace.clone(), name.to_string()))
            })
            .collect()
    }

    pub fn put(&mut self, key: Key, entry: Option<T>) {
        let shelf = self
            .shelves
            .entry(key.0.clone())
            .or_insert_with(|| Shelf { entries: HashMap::new(), tagged: HashMap::new() });
        let name: Arc<str> = key.1.as_str().into();
        for tag in shelf.entries.remove(&name).iter().flat_map(|old| old.tags()) {
            if shelf.tagged.get_mut(&tag).is_some_and(|names| names.remove(&name) && names.is_empty()) {
                shelf.tagged.remove(&tag);
            }
        }
        if let Some(entry) = entry {
            for tag in entry.tags() {
                shelf.tagged.entry(tag).or_default().insert(name.clone());
            }
            shelf.entries.insert(name, Arc::new(entry));
        } else if shelf.entries.is_empty() {
            self.shelves.remove(&key.0);
        }
        if let Some(changes) = &self.changes {
            // The receiver goes only at shutdown.
            let _ = changes.send(key);
        }
    }
}
