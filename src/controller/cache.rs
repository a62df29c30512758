//! A watch-fed cache of trimmed objects, indexed by tags.
//!
//! `kube`'s reflector keeps whole objects, has no index, and does not say whether its watch is
//! alive. All three matter here: a stale list of pods reads as a smaller load.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use kube::Resource;
use kube::runtime::watcher::{self, Event};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::JoinSet;

use super::lock;
use crate::cluster::{ApiError, Trouble};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(5);
/// Bounds the memory that whole objects take while a list is read.
const PAGE_SIZE: u32 = 250;

/// A namespace and a name.
pub type Key = (String, String);

pub fn tag(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

pub trait Entry: Send + Sync + Sized + 'static {
    type Object: Resource + Clone + DeserializeOwned + Debug + Send + 'static;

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

pub struct Cache<T> {
    state: Arc<Mutex<State<T>>>,
    _watches: JoinSet<()>,
}

struct State<T> {
    shelves: HashMap<String, Shelf<T>>,
    /// By watched namespace; `None` is the watch of all.
    stale: HashMap<Option<String>, Stale>,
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
        let stale = scopes.iter().map(|scope| (scope.clone(), Stale::ForNow)).collect();
        let state = Arc::new(Mutex::new(State { shelves: HashMap::new(), stale, changes }));
        let watches = scopes
            .into_iter()
            .map(|scope| follow(what.to_owned(), api(scope.as_deref()), scope, state.clone()));
        Self { _watches: watches.collect(), state }
    }

    pub fn check(&self, namespace: &str) -> Result<(), Stale> {
        let state = lock(&self.state);
        let stale =
            state.stale.iter().find(|(scope, _)| scope.as_deref().is_none_or(|scope| scope == namespace));
        stale.map_or(Ok(()), |(_, stale)| Err(stale.clone()))
    }

    pub fn check_all(&self) -> Result<(), Stale> {
        lock(&self.state).stale.values().next().cloned().map_or(Ok(()), Err)
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        lock(&self.state).get(namespace, name)
    }

    pub fn keys(&self) -> Vec<Key> {
        lock(&self.state).keys(None)
    }

    /// The entries that have the rarest of `tags`; with no tags, the whole namespace.
    pub fn find(&self, namespace: &str, tags: impl IntoIterator<Item = u64>) -> Vec<Arc<T>> {
        let state = lock(&self.state);
        let Some(shelf) = state.shelves.get(namespace) else { return Vec::new() };
        match tags.into_iter().map(|tag| shelf.tagged.get(&tag)).min_by_key(|names| names.map(BTreeSet::len))
        {
            Some(names) => {
                names.into_iter().flatten().filter_map(|name| shelf.entries.get(name).cloned()).collect()
            }
            None => shelf.entries.values().cloned().collect(),
        }
    }
}

impl<T: Entry> State<T> {
    fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.shelves.get(namespace)?.entries.get(name).cloned()
    }

    fn keys(&self, scope: Option<&str>) -> Vec<Key> {
        let shelves =
            self.shelves.iter().filter(|(namespace, _)| scope.is_none_or(|scope| scope == *namespace));
        shelves
            .flat_map(|(namespace, shelf)| {
                shelf.entries.keys().map(|name| (namespace.clone(), name.to_string()))
            })
            .collect()
    }

    fn put(&mut self, key: Key, entry: Option<T>) {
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

/// After any error the watch starts over with a list: a resumed watch gives no sign of being back.
async fn follow<T: Entry>(
    what: String,
    api: kube::Api<T::Object>,
    scope: Option<String>,
    state: Arc<Mutex<State<T>>>,
) {
    let key = |object: &T::Object| {
        (object.meta().namespace.clone().unwrap_or_default(), object.meta().name.clone().unwrap_or_default())
    };
    let mut retry = FIRST_RETRY;
    let mut reported = None;
    loop {
        let began = tokio::time::Instant::now();
        let mut events = pin!(watcher::watcher(api.clone(), watcher::Config::default().page_size(PAGE_SIZE)));
        let mut unseen = HashSet::new();
        let error = loop {
            match events.next().await {
                Some(Ok(Event::Init)) => unseen = lock(&state).keys(scope.as_deref()).into_iter().collect(),
                Some(Ok(Event::InitApply(object) | Event::Apply(object))) => {
                    let key = key(&object);
                    unseen.remove(&key);
                    let previous = lock(&state).get(&key.0, &key.1);
                    let entry = T::trim(object, previous.as_deref());
                    lock(&state).put(key, Some(entry));
                }
                Some(Ok(Event::Delete(object))) => lock(&state).put(key(&object), None),
                Some(Ok(Event::InitDone)) => {
                    let mut state = lock(&state);
                    std::mem::take(&mut unseen).into_iter().for_each(|key| state.put(key, None));
                    state.stale.remove(&scope);
                }
                Some(Err(error)) => break api_error(error),
                None => break ApiError::unanswered("the watch ended"),
            }
        };
        if began.elapsed() > LAST_RETRY {
            (retry, reported) = (FIRST_RETRY, None);
        }
        let trouble = match error.code {
            Some(404) => Trouble::new("UnknownKind", format!("the cluster has no {what}; install their CRD")),
            _ => error.trouble("ApiUnavailable", &format!("list and watch {what}")),
        };
        // 410: the version being watched was compacted away, which is routine.
        let routine = error.code == Some(410);
        if !routine && reported.replace(trouble.clone()).as_ref() != Some(&trouble) {
            tracing::warn!(namespace = scope, reason = trouble.reason, "{trouble}");
        }
        lock(&state)
            .stale
            .insert(scope.clone(), if routine { Stale::ForNow } else { Stale::Failing(trouble) });
        tokio::time::sleep(retry).await;
        retry = (retry * 2).min(LAST_RETRY);
    }
}

fn api_error(error: watcher::Error) -> ApiError {
    match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => error.into(),
        watcher::Error::WatchError(status) => ApiError::from(&*status),
        other => ApiError::unanswered(other.to_string()),
    }
}
