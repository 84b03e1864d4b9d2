//! The batch writer: any number of rows, then one commit.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

use super::commit::AbortOnDrop;
use super::mapping::Mapping;
use super::options::{SinkOptions, WriteResult};
use super::pipeline::Pipeline;
use super::sessions::Naming;
use super::shared_session::Receipt;
use super::target::Target;
use crate::catalog::Table;
use crate::client::write_api::WriteApi;
use crate::error::{Error, Result};
use crate::report::Progress;
use crate::runtime::Call;

/// Writes Arrow batches over many streams. No row is visible before [`commit`](Self::commit).
///
/// Any error aborts the write, and so does dropping the writer.
///
/// ```no_run
/// # use polars_maxstorage::{Client, SinkOptions};
/// # fn copy(batch: arrow::array::RecordBatch) -> polars_maxstorage::Result<()> {
/// let table = Client::from_env()?.table("dw.orders")?;
/// let mut writer = table.writer(batch.schema_ref(), SinkOptions::default()).wait()?;
/// writer.write(batch).wait()?;
/// println!("{} rows", writer.commit().wait()?.rows);
/// # Ok(()) }
/// ```
pub struct TableWriter {
    pipeline: Pipeline,
    mapping: Arc<Mapping>,
    sessions: AbortOnDrop,
    /// The task and attempt, if this writer is one of several in a shared session.
    task: Option<(String, u64)>,
    /// False from the start of a call until its success, and for good once the write has ended.
    usable: bool,
}

impl Table {
    /// Begins a write of batches with the columns of `schema`, which are matched by name.
    pub fn writer<'a>(&'a self, schema: &'a Schema, options: SinkOptions) -> Call<'a, TableWriter> {
        self.call(async move {
            let target = self.target(Some(schema), options, false).await?;
            TableWriter::start(target, schema, None).await
        })
    }
}

impl TableWriter {
    /// `shared` is a session that someone else commits, and this writer's streams in it.
    pub(super) async fn start(
        target: Target,
        schema: &Schema,
        shared: Option<(WriteApi, Naming)>,
    ) -> Result<Self> {
        let mapping = Mapping::new(&target, schema)?.with_zone(&target).await?;
        let sessions = AbortOnDrop::default();
        let (given, naming) = shared.map_or((None, Naming::unique()), |(api, naming)| {
            (Some(api), naming)
        });
        let task = given
            .is_some()
            .then(|| (naming.prefix.clone(), naming.version));
        match Pipeline::start(target, given, naming, sessions.0.clone()).await {
            Ok(pipeline) => Ok(Self {
                mapping: pipeline.adopt(mapping),
                pipeline,
                sessions,
                task,
                usable: true,
            }),
            Err(error) => Err(sessions.0.fail(error).await),
        }
    }

    /// The rows and bytes that the service has accepted so far.
    pub fn progress(&self) -> &Arc<Progress> {
        self.pipeline.progress()
    }

    /// Adds rows. It returns at once unless the buffers are full, so a bad value or a failed
    /// request may be reported by a later call.
    pub fn write(&mut self, batch: RecordBatch) -> Call<'_, ()> {
        Call::new(async move {
            self.begin_call()?;
            let outcome = match self.mapping.fits(batch.schema_ref()) {
                true => self.pipeline.write(&self.mapping, batch).await,
                false => Err(Error::argument(
                    "a batch has other columns than the writer was opened with",
                )),
            };
            self.end_call(outcome, true).await
        })
    }

    /// Sends all rows so far, and waits until the service has them. They stay invisible.
    pub fn flush(&mut self) -> Call<'_, ()> {
        Call::new(async {
            self.begin_call()?;
            let outcome = self.pipeline.drain(Some(&self.mapping)).await;
            self.end_call(outcome, true).await
        })
    }

    /// Uploads the rest and commits. An error says whether the table has changed.
    pub fn commit(&mut self) -> Call<'_, WriteResult> {
        Call::new(async {
            if self.task.is_some() {
                return Err(Error::argument(
                    "close this writer, and commit its receipt with the session",
                ));
            }
            self.flush().await?;
            self.begin_call()?;
            let outcome = async {
                let sessions = self.pipeline.close_streams().await?.into_iter();
                let own = sessions.filter_map(|(ticket, streams)| Some((ticket?, streams)));
                self.sessions.0.commit(own.collect()).await
            };
            let outcome = outcome.await.map(|()| self.pipeline.result());
            self.end_call(outcome, false).await
        })
    }

    /// Ends a writer of a [`WriteSession`](super::WriteSession), whose commit needs the receipt.
    pub fn close(&mut self) -> Call<'_, Receipt> {
        Call::new(async {
            let Some((task, attempt)) = self.task.clone() else {
                return Err(Error::argument(
                    "this writer has a session of its own: commit it",
                ));
            };
            self.flush().await?;
            self.begin_call()?;
            let outcome = self.pipeline.close_streams().await.map(|sessions| Receipt {
                session_id: self.pipeline.session_id().unwrap_or_default(),
                task,
                attempt,
                streams: sessions
                    .into_iter()
                    .flat_map(|(_, streams)| streams)
                    .collect(),
                result: self.pipeline.result(),
            });
            self.end_call(outcome, false).await
        })
    }

    /// Discards the write. If a commit had been sent, this fails with what is known of it.
    pub fn abort(&mut self) -> Call<'_, ()> {
        self.usable = false;
        self.pipeline.halt();
        self.pipeline.target().table.call(self.sessions.0.abort())
    }

    /// Aborts because of `cause`, and gives it back with what that means for the table.
    #[cfg(feature = "polars")]
    pub(crate) fn fail(&mut self, cause: Error) -> Call<'_, Error> {
        Call::new(async { Ok(self.failure(cause).await) })
    }

    async fn failure(&mut self, cause: Error) -> Error {
        self.usable = false;
        self.pipeline.halt();
        self.sessions
            .0
            .fail(cause)
            .await
            .with_table(&self.pipeline.target().table.name)
    }

    fn begin_call(&mut self) -> Result<()> {
        match std::mem::replace(&mut self.usable, false) {
            true => Ok(()),
            false => Err(Error::argument(
                "this write has ended, failed or been interrupted; begin a new one",
            )),
        }
    }

    async fn end_call<T>(&mut self, outcome: Result<T>, goes_on: bool) -> Result<T> {
        self.usable = goes_on && outcome.is_ok();
        match outcome {
            Ok(value) => Ok(value),
            Err(error) => Err(self.failure(error).await),
        }
    }
}
