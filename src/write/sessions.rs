//! The sessions of one write, and the streams that are open in them.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::WriteMode;
use super::commit::{Ledger, Ticket};
use super::layout::Layout;
use super::stream::Stream;
use super::target::Target;
use crate::client::write_api::{StreamId, WriteApi};
use crate::error::Result;
use crate::report::note;
use crate::runtime::lock;

/// The vendor's limit for uploads to one table, stated for its Tunnel service.
const SESSIONS_PER_PERIOD: usize = 500;
const PERIOD: Duration = Duration::from_secs(300);

/// How a write's streams are named.
pub(super) struct Naming {
    pub prefix: String,
    pub version: u64,
    /// Whether another attempt of the same task may have used these names.
    pub may_be_taken: bool,
}

impl Naming {
    /// For a write that is alone in its session, or that shares the streaming one with anybody.
    pub fn unique() -> Self {
        Self {
            prefix: format!("w{}", uuid::Uuid::new_v4().simple()),
            version: 1,
            may_be_taken: false,
        }
    }
}

pub(super) struct Session {
    pub api: WriteApi,
    /// `None` if the session is not ours to commit or abort.
    pub ticket: Option<Ticket>,
    pub layout: Arc<Layout>,
    /// The stream that was opened to learn the layout, until a lane takes it.
    pub spare: Mutex<Option<Stream>>,
}

type OpenedOnce = Arc<OnceCell<Arc<Session>>>;

pub(super) struct Sessions {
    target: Arc<Target>,
    /// A session that exists already, in place of new ones.
    given: Option<WriteApi>,
    naming: Naming,
    ledger: Arc<Ledger>,
    streams_opened: AtomicU64,
    by_partition: Mutex<HashMap<Vec<String>, OpenedOnce>>,
    recently_created: Mutex<VecDeque<Instant>>,
}

impl Sessions {
    pub fn new(
        target: Arc<Target>,
        given: Option<WriteApi>,
        naming: Naming,
        ledger: Arc<Ledger>,
    ) -> Self {
        Self {
            target,
            given,
            naming,
            ledger,
            streams_opened: AtomicU64::new(0),
            by_partition: Mutex::default(),
            recently_created: Mutex::default(),
        }
    }

    /// The session for the partition, or leading levels, with these values. It is opened once.
    pub async fn get(&self, partition: &[String]) -> Result<Arc<Session>> {
        let cell = lock(&self.by_partition)
            .entry(partition.to_vec())
            .or_default()
            .clone();
        cell.get_or_try_init(|| self.open(partition)).await.cloned()
    }

    pub fn all(&self) -> Vec<Arc<Session>> {
        lock(&self.by_partition)
            .values()
            .filter_map(|cell| cell.get().cloned())
            .collect()
    }

    pub async fn open_stream(
        &self,
        api: &WriteApi,
    ) -> Result<(Stream, crate::client::write_api::WriteSchema)> {
        let id = StreamId {
            id: format!(
                "{}-{}",
                self.naming.prefix,
                self.streams_opened.fetch_add(1, Relaxed)
            ),
            version: self.naming.version,
        };
        Stream::open(api, id, self.naming.may_be_taken).await
    }

    async fn open(&self, partition: &[String]) -> Result<Arc<Session>> {
        let target = &self.target;
        let (api, ticket) = match &self.given {
            Some(api) => (api.clone(), None),
            None => {
                self.keep_pace().await;
                let (spec, overwrite) = (
                    target.spec(partition),
                    target.options.mode == WriteMode::Overwrite,
                );
                let api =
                    WriteApi::create(&target.table.client, &target.table.name, &spec, overwrite)
                        .await?;
                (api.clone(), Some(self.ledger.enter(api, spec)))
            }
        };
        let (stream, schema) = self.open_stream(&api).await?;
        Ok(Arc::new(Session {
            layout: Arc::new(Layout::new(target, &schema, target.session_per_partition)?),
            spare: Mutex::new(Some(stream)),
            api,
            ticket,
        }))
    }

    async fn keep_pace(&self) {
        let turn = {
            let mut recent = lock(&self.recently_created);
            let oldest = (recent.len() == SESSIONS_PER_PERIOD)
                .then(|| recent.pop_front())
                .flatten();
            let turn = oldest.map_or(Instant::now(), |oldest| {
                (oldest + PERIOD).max(Instant::now())
            });
            recent.push_back(turn);
            turn
        };
        if turn > Instant::now() {
            note!("waiting, to open at most {SESSIONS_PER_PERIOD} sessions in {PERIOD:?}");
            tokio::time::sleep_until(turn).await;
        }
    }
}
