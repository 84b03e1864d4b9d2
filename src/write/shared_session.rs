//! One write session for many workers, and one commit for all their receipts.

use std::collections::{BTreeMap, BTreeSet};

use arrow::datatypes::Schema;
use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1};

use super::commit::{AbortOnDrop, Ticket};
use super::options::{SinkOptions, WriteMode, WriteResult};
use super::sessions::Naming;
use super::stream::Stream;
use super::target::Target;
use super::writer::TableWriter;
use crate::catalog::Table;
use crate::client::write_api::{StreamId, WriteApi};
use crate::client::{Client, TableName};
use crate::error::{Error, ErrorKind, Result};
use crate::options::check_range;
use crate::report::note;
use crate::runtime::Call;

/// What a worker needs to join a [`WriteSession`]. It holds no secrets, and can be serialized.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteHandle {
    table: TableName,
    session_id: String,
    options: SinkOptions,
    /// In milliseconds since 1970.
    began: i64,
}

/// A worker's proof of what it has uploaded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub(super) session_id: String,
    /// The prefix of the task's stream ids.
    pub(super) task: String,
    pub(super) attempt: u64,
    /// The streams that hold rows.
    pub streams: Vec<StreamId>,
    /// The rows, bytes and partitions.
    pub result: WriteResult,
}

/// A batch session that several writers, in any process, fill for one commit.
///
/// Dropping the session that [`Table::begin_write`] returned aborts it, unless it is committed.
///
/// ```no_run
/// # use polars_maxstorage::{Client, SinkOptions};
/// # fn load(batch: arrow::array::RecordBatch) -> polars_maxstorage::Result<()> {
/// let client = Client::from_env()?;
/// let session = client.table("dw.orders")?.begin_write(None, SinkOptions::default()).wait()?;
///
/// let on_worker = session.handle().clone().connect(&client);
/// let mut writer = on_worker.writer(batch.schema_ref(), "task 0", None).wait()?;
/// writer.write(batch).wait()?;
/// let receipt = writer.close().wait()?;
///
/// session.commit(&[receipt]).wait()?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct WriteSession {
    handle: WriteHandle,
    table: Table,
    api: WriteApi,
    ledger: AbortOnDrop,
    ticket: Ticket,
    aborts_on_drop: bool,
    /// If not, whoever opened it may have committed it, and the service does not tell.
    opened_here: bool,
}

impl Table {
    /// Opens a session for several writers. `schema` is needed only for `create_if_not_exists`.
    pub fn begin_write<'a>(
        &'a self,
        schema: Option<&'a Schema>,
        options: SinkOptions,
    ) -> Call<'a, WriteSession> {
        self.call(async move {
            if options.create_if_not_exists && schema.is_none() {
                return Err(Error::argument(
                    "create_if_not_exists needs the schema to make the table from",
                ));
            }
            let target = self.shared_target(schema, options).await?;
            let (spec, overwrite) = (
                target.spec(&target.named_levels),
                target.options.mode == WriteMode::Overwrite,
            );
            let api = WriteApi::create(&self.client, &self.name, &spec, overwrite).await?;
            let mut session = self.resume_write(&api.session_id, target.options);
            (session.aborts_on_drop, session.opened_here) = (true, true);
            Ok(session)
        })
    }

    /// The open session with this id. `options` must name the partition that it was opened for.
    pub fn resume_write(&self, session_id: &str, options: SinkOptions) -> WriteSession {
        let handle = WriteHandle {
            table: self.name.clone(),
            session_id: session_id.trim().to_owned(),
            options,
            began: chrono::Utc::now().timestamp_millis(),
        };
        handle.connect(&self.client)
    }

    async fn shared_target(&self, schema: Option<&Schema>, options: SinkOptions) -> Result<Target> {
        let unordered = || {
            Error::argument(
                "a write with several workers cannot upsert or delete, or write to a table with a \
             primary key: there is no order among workers to say which row for a key wins",
            )
        };
        if matches!(options.mode, WriteMode::Upsert | WriteMode::Delete)
            || !options.primary_key.is_empty()
        {
            return Err(unordered());
        }
        if options.partition_overwrite.is_some() {
            return Err(Error::argument(
                "a write with several workers has one commit, so it cannot overwrite partitions \
                 dynamically; name the partition",
            ));
        }
        let target = self.target(schema, options, false).await?;
        if target.has_key() {
            Err(unordered())
        } else {
            Ok(target)
        }
    }
}

impl WriteHandle {
    /// The session, reached through `client`. Dropping it leaves the session open.
    pub fn connect(self, client: &Client) -> WriteSession {
        let api = WriteApi::existing(client, &self.table, &self.session_id);
        let ledger = AbortOnDrop::default();
        WriteSession {
            table: Table {
                client: client.clone(),
                name: self.table.clone(),
            },
            ticket: ledger.0.enter(api.clone(), String::new()),
            handle: self,
            api,
            ledger,
            aborts_on_drop: false,
            opened_here: false,
        }
    }

    /// The options of the session's writers. Only those about the transfer may be changed.
    pub fn options_mut(&mut self) -> &mut SinkOptions {
        &mut self.options
    }
}

impl WriteSession {
    /// The session's id.
    pub fn id(&self) -> &str {
        &self.handle.session_id
    }

    /// What a worker needs to join.
    pub fn handle(&self) -> &WriteHandle {
        &self.handle
    }

    /// Leaves the session open when this value is dropped.
    pub fn detach(&mut self) {
        self.aborts_on_drop = false;
    }

    /// A writer for `task`. A later attempt of the same task replaces the rows of an earlier one.
    ///
    /// `version` is that of the writer's streams, and must rise with each attempt. By default it
    /// is the session's age in milliseconds, or above the task's closed streams if that is more.
    pub fn writer<'a>(
        &'a self,
        schema: &'a Schema,
        task: &'a str,
        version: Option<u64>,
    ) -> Call<'a, TableWriter> {
        self.table.call(async move {
            let target = self.table.shared_target(None, self.handle.options.clone());
            let (target, naming) = tokio::try_join!(target, self.naming(task, version))?;
            let api = WriteApi::existing(&target.table.client, &self.table.name, self.id());
            TableWriter::start(target, schema, Some((api, naming))).await
        })
    }

    /// The receipt of a task that has no rows, and so perhaps no schema to open a writer with.
    pub fn empty_receipt<'a>(&'a self, task: &'a str, version: Option<u64>) -> Call<'a, Receipt> {
        self.table.call(async move {
            let naming = self.naming(task, version).await?;
            Ok(Receipt {
                session_id: self.id().to_owned(),
                task: naming.prefix,
                attempt: naming.version,
                streams: Vec::new(),
                result: WriteResult::default(),
            })
        })
    }

    async fn naming(&self, task: &str, version: Option<u64>) -> Result<Naming> {
        check_range("version", version, 1..=i32::MAX as u64)?;
        let (prefix, closed) = (stream_prefix(task), self.closed_streams().await?);
        let of_task = closed.iter().filter(|stream| task_of(&stream.id) == prefix);
        let unused = of_task.map(|stream| stream.version + 1).max().unwrap_or(1);
        if version.is_some_and(|version| version < unused) {
            return Err(Error::argument(format!(
                "task {task:?} has run before: its version must be {unused} or more"
            )));
        }
        let age = chrono::Utc::now().timestamp_millis() - self.handle.began;
        Ok(Naming {
            prefix,
            version: version.unwrap_or(unused.max(age.try_into().unwrap_or(0))),
            may_be_taken: true,
        })
    }

    /// The streams that the service would commit now.
    pub fn closed_streams(&self) -> Call<'_, Vec<StreamId>> {
        self.table.call(async {
            let closed = self.api.state().await?.closed_streams();
            Ok(closed
                .into_iter()
                .map(|(id, version)| StreamId { id, version })
                .collect())
        })
    }

    /// Commits the rows of `receipts`, and no others. Of one task's receipts the latest counts.
    ///
    /// The service commits closed streams even if they are not listed. So what a failed attempt has
    /// left is emptied first, and streams of a task without a receipt refuse the commit. Such a
    /// refusal leaves the session open.
    pub fn commit<'a>(&'a self, receipts: &'a [Receipt]) -> Call<'a, WriteResult> {
        self.table.call(async move {
            let mut latest: BTreeMap<&str, &Receipt> = BTreeMap::new();
            for receipt in receipts {
                if receipt.session_id != self.id() {
                    return Err(Error::argument("a receipt is from another session"));
                }
                let kept = latest.entry(&receipt.task).or_insert(receipt);
                // An attempt without rows uses up no version, so the next may have the same.
                if (receipt.attempt, receipt.streams.len()) > (kept.attempt, kept.streams.len()) {
                    *kept = receipt;
                }
            }
            let listed: Vec<StreamId> = latest
                .values()
                .flat_map(|receipt| receipt.streams.clone())
                .collect();
            if !self.ledger.0.has_sent_commit() {
                let reconciled = self.reconcile(&latest, &listed).await;
                reconciled.map_err(|error| match error.kind() {
                    ErrorKind::InvalidArgument => {
                        error.advise("No commit was sent, and the session is still open")
                    }
                    _ => error.advise("No commit was sent"),
                })?;
            }
            self.commit_streams(listed).await?;
            let results = || latest.values().map(|receipt| &receipt.result);
            let partitions: BTreeSet<&String> =
                results().flat_map(|result| &result.partitions).collect();
            Ok(WriteResult {
                rows: results().map(|result| result.rows).sum(),
                bytes_sent: results().map(|result| result.bytes_sent).sum(),
                partitions: partitions.into_iter().cloned().collect(),
            })
        })
    }

    /// Commits every closed stream, whoever wrote it, without receipts to hold them against.
    pub fn commit_closed_streams(&self) -> Call<'_, ()> {
        self.table
            .call(async { self.commit_streams(self.closed_streams().await?).await })
    }

    /// Discards the session. If a commit had been sent, this fails with what is known of it. It
    /// also fails if the service does not confirm, as it does once another process has committed.
    pub fn abort(&self) -> Call<'_, ()> {
        self.table.call(async {
            let refusal = self.ledger.0.abort_open().await;
            self.ledger.0.abort().await?;
            refusal.map_err(|error| error.during(format_args!("aborting session {}", self.id())))
        })
    }

    async fn commit_streams(&self, streams: Vec<StreamId>) -> Result<()> {
        match self.ledger.0.commit(vec![(self.ticket, streams)]).await {
            Ok(()) => Ok(()),
            Err(error) if self.opened_here => Err(self.ledger.0.fail(error).await),
            Err(error) => {
                let unchanged = "This commit changed nothing. Whether the session was committed \
                                 elsewhere before cannot be told";
                Err(self.ledger.0.fail_saying(error, unchanged).await)
            }
        }
    }

    async fn reconcile(
        &self,
        receipts: &BTreeMap<&str, &Receipt>,
        listed: &[StreamId],
    ) -> Result<()> {
        let mut closed = self.api.state().await?.closed_streams();
        for stream in listed {
            if closed.remove(&stream.id) != Some(stream.version) {
                return Err(Error::argument(format!(
                    "the service does not hold stream {} at version {}, as a receipt says: its \
                     task has run again since. Pass that attempt's receipt, or run it once more",
                    stream.id, stream.version
                )));
            }
        }
        if let Some(stray) = closed.keys().find(|id| !receipts.contains_key(task_of(id))) {
            return Err(Error::argument(format!(
                "stream {stray} is closed and would be committed, but its task has no receipt. \
                 Pass all receipts, or run that task again"
            )));
        }
        let empty = |(id, version): (String, u64)| async move {
            note!("emptying stream {id}, which no receipt lists");
            let (stream, _) = Stream::open(
                &self.api,
                StreamId {
                    id,
                    version: version + 1,
                },
                true,
            )
            .await?;
            stream.api.close_stream(&stream.id).await
        };
        futures::future::try_join_all(closed.into_iter().map(empty))
            .await
            .map(drop)
    }
}

impl Drop for WriteSession {
    fn drop(&mut self) {
        if !self.aborts_on_drop {
            self.ledger.0.forget();
        }
    }
}

/// A task's name may be any text, and a stream's only letters, digits and hyphens.
fn stream_prefix(task: &str) -> String {
    let is_plain = task.len() <= 40
        && task
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    match is_plain {
        true => format!("task-{task}"),
        false => Sha1::digest(task)
            .iter()
            .fold("hash-".to_owned(), |text, byte| format!("{text}{byte:02x}")),
    }
}

fn task_of(stream_id: &str) -> &str {
    stream_id
        .rsplit_once('-')
        .map_or(stream_id, |(prefix, _)| prefix)
}
