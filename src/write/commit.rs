//! Committing or aborting a write's sessions, and knowing afterwards which it was.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{StreamExt, stream};

use crate::client::write_api::{StreamId, WriteApi};
use crate::error::{Error, ErrorKind, PartitionOutcomes, Result};
use crate::report::note;
use crate::runtime::{self, lock};

/// Half of the 32 that the vendor allows for one table.
const CONCURRENT_COMMITS: usize = 16;
/// An uncommitted session changes nothing, so a failed write does not wait long for its abort.
const ABORT_PATIENCE: Duration = Duration::from_millis(600);

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Open,
    /// The commit has been sent, and no answer is known. Such a session is never aborted.
    InDoubt,
    Committed,
    Aborted,
}

#[derive(Debug)]
struct Entry {
    api: WriteApi,
    partition: String,
    state: State,
}

/// A session's place in the [`Ledger`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Ticket(usize);

/// What has become of each session of one write.
#[derive(Debug, Default)]
pub(super) struct Ledger(Mutex<Vec<Entry>>);

/// Aborts the open sessions of a write that is dropped.
#[derive(Debug, Default)]
pub(super) struct AbortOnDrop(pub Arc<Ledger>);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        drop(self.0.start_aborts());
    }
}

impl Ledger {
    pub fn enter(&self, api: WriteApi, partition: String) -> Ticket {
        let mut entries = lock(&self.0);
        entries.push(Entry {
            api,
            partition,
            state: State::Open,
        });
        Ticket(entries.len() - 1)
    }

    /// Gives up the sessions, which then stay open.
    pub fn forget(&self) {
        lock(&self.0).clear();
    }

    pub fn has_sent_commit(&self) -> bool {
        lock(&self.0)
            .iter()
            .any(|entry| matches!(entry.state, State::InDoubt | State::Committed))
    }

    /// Commits each session with its streams. After one fails, no further commit is begun.
    pub async fn commit(&self, sessions: Vec<(Ticket, Vec<StreamId>)>) -> Result<()> {
        let failed = AtomicBool::new(false);
        let commits: Vec<_> = sessions
            .iter()
            .map(|(ticket, streams)| self.commit_one(*ticket, streams, &failed))
            .collect();
        let outcomes: Vec<Result<()>> = stream::iter(commits)
            .buffer_unordered(CONCURRENT_COMMITS)
            .collect()
            .await;
        outcomes.into_iter().collect()
    }

    async fn commit_one(
        &self,
        Ticket(index): Ticket,
        streams: &[StreamId],
        failed: &AtomicBool,
    ) -> Result<()> {
        if failed.load(SeqCst) {
            return Ok(());
        }
        let (api, before) = {
            let entry = &mut lock(&self.0)[index];
            match entry.state {
                State::Committed => return Ok(()),
                State::Aborted => return Err(Error::argument("the session has been aborted")),
                _ => (
                    entry.api.clone(),
                    std::mem::replace(&mut entry.state, State::InDoubt),
                ),
            }
        };
        let mut retry = api.client.retry();
        let outcome = api.commit(streams, &mut retry).await;
        lock(&self.0)[index].state = match &outcome {
            Ok(()) => State::Committed,
            Err(_) if retry.in_doubt() => State::InDoubt,
            Err(_) => before,
        };
        failed.fetch_or(outcome.is_err(), SeqCst);
        outcome.map_err(|error| error.during(format_args!("committing session {}", api.session_id)))
    }

    /// Aborts what is still open, and returns `cause` with what that means for the table.
    pub async fn fail(&self, cause: Error) -> Error {
        let unchanged = "Nothing was committed: the table's rows are as they were";
        self.fail_saying(cause, unchanged).await
    }

    /// As [`fail`](Self::fail), with `unchanged` for when none of our commits took effect.
    pub async fn fail_saying(&self, cause: Error, unchanged: &str) -> Error {
        drop(tokio::time::timeout(ABORT_PATIENCE, self.start_aborts()).await);
        let entries = lock(&self.0);
        let partitions = |wanted: State| {
            let in_state = entries.iter().filter(|entry| entry.state == wanted);
            let mut partitions: Vec<String> =
                in_state.map(|entry| entry.partition.clone()).collect();
            partitions.sort();
            partitions
        };
        let outcomes = PartitionOutcomes {
            committed: partitions(State::Committed),
            unknown: partitions(State::InDoubt),
            not_committed: partitions(State::Aborted),
        };
        let counts = [
            &outcomes.committed,
            &outcomes.unknown,
            &outcomes.not_committed,
        ]
        .map(Vec::len);
        match counts {
            [0, 0, _] => cause.advise(unchanged),
            [_, 0, 0] => cause
                .with_kind(ErrorKind::InvalidArgument)
                .advise("The write had been committed, in full"),
            [0, 1, 0] => cause.with_kind(ErrorKind::CommitOutcomeUnknown).advise(
                "Whether the commit happened cannot be known: the table holds all of the write or \
                 none of it. Look at the table before writing again",
            ),
            [committed, unknown, not_committed] => {
                let summary = format!(
                    "Of the partitions, {committed} were committed, {not_committed} are as they \
                     were, and for {unknown} it cannot be known. Committed: {:.500}. Unknown: {:.500}",
                    outcomes.committed.join(", "),
                    outcomes.unknown.join(", "),
                );
                cause
                    .with_kind(ErrorKind::PartialCommit)
                    .advise(summary)
                    .with_partitions(outcomes)
            }
        }
    }

    /// Aborts, unless a commit has been sent: then the error says what is known of it.
    pub async fn abort(&self) -> Result<()> {
        let error = self.fail(Error::cancelled()).await;
        if error.kind() == ErrorKind::Cancelled {
            Ok(())
        } else {
            Err(error)
        }
    }

    /// Aborts what is still open, and waits for the service's word.
    pub async fn abort_open(&self) -> Result<()> {
        match self.start_aborts().await {
            Ok(Err(refusal)) if refusal.kind() != ErrorKind::SessionExpired => Err(refusal),
            _ => Ok(()),
        }
    }

    /// The aborts run on whether or not the returned future is awaited.
    fn start_aborts(&self) -> tokio::sync::oneshot::Receiver<Result<()>> {
        let mut aborts = Vec::new();
        for entry in lock(&self.0)
            .iter_mut()
            .filter(|entry| entry.state == State::Open)
        {
            entry.state = State::Aborted;
            let api = entry.api.clone();
            aborts.push(async move {
                api.abort().await.inspect_err(|error| {
                    note!(
                        "session {} was not aborted, and is left to expire: {error}",
                        api.session_id
                    );
                })
            });
        }
        let (done, all_done) = tokio::sync::oneshot::channel();
        if !aborts.is_empty() {
            runtime::spawn_clean_up(async move {
                let outcomes = futures::future::join_all(aborts).await;
                drop(done.send(outcomes.into_iter().collect()));
            });
        }
        all_done
    }
}
