//! Every write to the cluster passes here, and passes only while this process may write.

use tokio::sync::watch;
use tokio::time::Instant;

use crate::cluster::ApiError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Term {
    Closed,
    /// Checked against the clock at each write, so a process that was frozen needs no news to stop.
    Until(Instant),
    Forever,
}

#[derive(Clone)]
pub struct Gate(watch::Sender<Term>);

impl Gate {
    pub fn new(term: Term) -> Self {
        Self(watch::Sender::new(term))
    }

    pub fn set(&self, term: Term) {
        self.0.send_replace(term);
    }

    pub fn is_open(&self) -> bool {
        match *self.0.borrow() {
            Term::Until(end) => Instant::now() < end,
            term => term == Term::Forever,
        }
    }

    pub async fn opened(&self) {
        let mut changes = self.0.subscribe();
        while !self.is_open() && changes.changed().await.is_ok() {}
    }

    pub async fn closed(&self) {
        let mut changes = self.0.subscribe();
        while self.is_open() {
            let term = *changes.borrow_and_update();
            match term {
                Term::Until(end) => drop(tokio::time::timeout_at(end, changes.changed()).await),
                _ => drop(changes.changed().await),
            }
        }
    }

    /// Runs `write`, unless the gate is closed or closes first.
    pub async fn pass<T>(&self, write: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
        tokio::select! {
            biased;
            () = self.closed() => Err(ApiError::unanswered("this process is not the leader")),
            written = Box::pin(write) => written,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_write_starts_only_inside_the_term() {
        let later = Instant::now() + std::time::Duration::from_secs(3600);
        for (term, passes) in [
            (Term::Forever, true),
            (Term::Until(later), true),
            (Term::Until(Instant::now()), false),
            (Term::Closed, false),
        ] {
            let mut started = false;
            let write = async {
                started = true;
                Ok(())
            };
            assert_eq!((Gate::new(term).pass(write).await.is_ok(), started), (passes, passes), "{term:?}");
        }
    }
}
