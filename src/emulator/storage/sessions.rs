//! The sessions that exist, and their expiry.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use super::read_session::ReadSession;
use super::results::ResultSession;
use super::streaming::StreamingStreams;
use super::write::WriteSession;
use crate::emulator::http::call::Call;
use crate::emulator::refusal::{Outcome, Refusal};
use crate::emulator::{lock, random_id};

#[derive(Default)]
pub(in crate::emulator) struct Sessions {
    // No action closes a read session, and each holds a snapshot, so fewer are kept.
    pub(super) reads: Registry<ReadSession, 4096>,
    pub(super) results: Registry<ResultSession, 4096>,
    pub(super) writes: Registry<WriteSession, 100_000>,
    pub(super) streaming: StreamingStreams,
}

impl Sessions {
    /// Expires the session with this id, or all sessions.
    pub fn expire(&self, id: Option<&str>) {
        let chosen = |session: &str, _: &str| id.is_none_or(|id| id == session);
        self.reads.expire(chosen);
        self.results.expire(chosen);
        self.writes.expire(chosen);
    }

    /// Frees the rows that sessions hold for a table that is gone.
    pub fn forget_table(&self, table_id: &str) {
        self.reads.expire(|_, owner| owner == table_id);
        self.writes.expire(|_, owner| owner == table_id);
        self.streaming.forget_table(table_id);
    }

    pub fn open_writes(&self) -> usize {
        let sessions: Vec<_> = lock(&self.writes.0)
            .by_id
            .values()
            .filter_map(|entry| entry.session.clone())
            .collect();
        sessions.iter().filter(|session| session.is_open()).count()
    }
}

/// The latest `CAPACITY` sessions of one kind.
pub(super) struct Registry<T, const CAPACITY: usize>(Mutex<Entries<T>>);

struct Entries<T> {
    by_id: HashMap<String, Entry<T>>,
    oldest_first: VecDeque<String>,
}

struct Entry<T> {
    /// The id of the table or instance.
    owner: String,
    quota: Option<String>,
    /// `None` once it has expired.
    session: Option<Arc<T>>,
}

impl<T, const CAPACITY: usize> Default for Registry<T, CAPACITY> {
    fn default() -> Self {
        Self(Mutex::new(Entries {
            by_id: HashMap::new(),
            oldest_first: VecDeque::new(),
        }))
    }
}

impl<T, const CAPACITY: usize> Registry<T, CAPACITY> {
    /// Returns the new session's id.
    pub fn add(&self, call: &Call, owner: &str, session: Arc<T>) -> String {
        let id = random_id();
        let quota = call.parameter("quotaName").map(String::from);
        let mut entries = lock(&self.0);
        entries.by_id.insert(
            id.clone(),
            Entry {
                owner: owner.into(),
                quota,
                session: Some(session),
            },
        );
        entries.oldest_first.push_back(id.clone());
        if entries.oldest_first.len() > CAPACITY
            && let Some(oldest) = entries.oldest_first.pop_front()
        {
            entries.by_id.remove(&oldest);
        }
        id
    }

    /// The id that the call names, and its session unless that has expired.
    pub fn find(&self, call: &Call, owner: &str) -> Outcome<(String, Option<Arc<T>>)> {
        let id: String = call.required("SessionId")?;
        let entries = lock(&self.0);
        match entries.by_id.get(&id) {
            None => Err(no_session(&id, "does not exist")),
            Some(entry) if entry.quota.as_deref() != call.parameter("quotaName") => {
                Err(no_session(&id, "belongs to another quota"))
            }
            Some(entry) if entry.owner != owner => Err(Refusal::table_modified()),
            Some(entry) => Ok((id, entry.session.clone())),
        }
    }

    /// The id that the call names, and its session.
    pub fn live(&self, call: &Call, owner: &str) -> Outcome<(String, Arc<T>)> {
        match self.find(call, owner)? {
            (id, Some(session)) => Ok((id, session)),
            (id, None) => Err(no_session(&id, "has expired")),
        }
    }

    /// Expires the sessions that are chosen by their id and their owner's.
    pub fn expire(&self, chosen: impl Fn(&str, &str) -> bool) {
        for (id, entry) in &mut lock(&self.0).by_id {
            if chosen(id, &entry.owner) {
                entry.session = None;
            }
        }
    }
}

fn no_session(id: &str, reason: &str) -> Refusal {
    Refusal::new(404, "NoSuchSession", format!("the session {id} {reason}"))
}

/// A read session's way from being created to being readable.
pub(super) struct Readiness {
    polls: u32,
    answered: AtomicU32,
}

impl Readiness {
    pub fn new(call: &Call) -> Self {
        Self {
            polls: call.behaviour.session_polls,
            answered: AtomicU32::new(0),
        }
    }

    /// Counts one answer about the session, and says whether it may report being ready.
    pub fn poll(&self) -> bool {
        self.answered.fetch_add(1, Ordering::SeqCst) >= self.polls
    }

    pub fn require(&self) -> Outcome<()> {
        if self.answered.load(Ordering::SeqCst) > self.polls {
            return Ok(());
        }
        Err(Refusal::wrong_state("the session is not ready yet"))
    }
}
