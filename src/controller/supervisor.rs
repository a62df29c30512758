//! Keeps one worker running for each autoscaler, while this process leads.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::{AbortHandle, JoinSet};

use super::store::Key;
use super::{Shared, worker};

pub async fn supervise(shared: Arc<Shared>, mut changes: UnboundedReceiver<Key>) {
    loop {
        // A shadow never may write, and decides all the same.
        while !shared.shadow && !shared.gate.is_open() {
            tokio::select! {
                () = shared.gate.opened() => {}
                _ = changes.recv() => {}
            }
        }
        tracing::info!("deciding");
        let mut workers = Workers { shared: shared.clone(), tasks: JoinSet::new(), by_key: HashMap::new() };
        shared.watches.autoscalers.keys().into_iter().for_each(|key| workers.sync(key));
        loop {
            tokio::select! {
                biased;
                () = shared.gate.closed(), if !shared.shadow => break,
                Some(ended) = workers.tasks.join_next() => workers.ended(ended),
                Some(key) = changes.recv() => workers.sync(key),
            }
        }
        // Workers take their windows with them, so the next term starts with a full cooldown.
        workers.tasks.shutdown().await;
        tracing::warn!("no longer the leader; standing by");
    }
}

struct Workers {
    shared: Arc<Shared>,
    tasks: JoinSet<()>,
    /// Each worker, with the uid of its autoscaler.
    by_key: HashMap<Key, (String, AbortHandle)>,
}

impl Workers {
    fn sync(&mut self, key: Key) {
        let autoscaler =
            self.shared.watches.autoscalers.get(&key.0, &key.1).filter(|autoscaler| !autoscaler.deleting);
        if autoscaler.as_ref().map(|autoscaler| &autoscaler.uid) == self.by_key.get(&key).map(|(uid, _)| uid)
        {
            return;
        }
        if let Some((_, worker)) = self.by_key.remove(&key) {
            worker.abort();
        }
        if let Some(autoscaler) = autoscaler {
            let uid = autoscaler.uid.clone();
            self.by_key.insert(key, (uid, self.tasks.spawn(worker::run(self.shared.clone(), autoscaler))));
        }
    }

    /// A worker that panicked is replaced, so that a bug costs one autoscaler its windows and no more.
    fn ended(&mut self, ended: Result<(), tokio::task::JoinError>) {
        let Some(error) = ended.err().filter(tokio::task::JoinError::is_panic) else { return };
        let keys: Vec<_> =
            self.by_key.extract_if(|_, (_, worker)| worker.id() == error.id()).map(|(key, _)| key).collect();
        for key in keys {
            tracing::error!(namespace = key.0, name = key.1, "restarting a worker: {error}");
            self.shared.telemetry.error("Panic");
            self.sync(key);
        }
    }
}
