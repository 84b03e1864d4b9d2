//! Streaming writes: rows appear as they are flushed, with no commit.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use futures::future::BoxFuture;
use tokio::sync::Mutex;

use super::mapping::Mapping;
use super::options::{SinkOptions, WriteMode, WriteResult};
use super::pipeline::Pipeline;
use super::sessions::Naming;
use crate::catalog::Table;
use crate::client::write_api::{WriteApi, scalar_text};
use crate::error::{Error, ErrorKind, Result};
use crate::report::Progress;
use crate::runtime::{self, Call};

/// How to stream.
#[derive(Clone, Debug)]
pub struct StreamOptions {
    /// As for a sink, but nothing is overwritten and no table is made.
    pub sink: SinkOptions,
    /// Whether rows go out as soon as `buffer_size` is reached. If not, they wait for a flush.
    pub auto_flush: bool,
    /// How often waiting rows are sent in the background.
    pub flush_interval: Option<Duration>,
    /// Whether to use `StreamingRealtime`, which Delta tables offer.
    pub realtime: bool,
}

impl Default for StreamOptions {
    fn default() -> Self {
        Self {
            sink: SinkOptions::default(),
            auto_flush: true,
            flush_interval: None,
            realtime: false,
        }
    }
}

/// Appends or upserts rows without a commit. Rows that were not flushed are lost on drop.
///
/// A request that gets no answer is never repeated, since the service could not tell. It fails
/// with [`ErrorKind::CommitOutcomeUnknown`], and the writer takes no more rows.
///
/// ```no_run
/// # use polars_maxstorage::{Client, StreamOptions};
/// # fn log(batch: arrow::array::RecordBatch) -> polars_maxstorage::Result<()> {
/// let writer = Client::from_env()?.table("dw.events")?.stream_writer(StreamOptions::default()).wait()?;
/// writer.write(vec![batch]).wait()?;
/// writer.flush().wait()?;
/// # Ok(()) }
/// ```
pub struct StreamWriter {
    table: Table,
    api: WriteApi,
    state: Arc<Mutex<State>>,
    progress: Arc<Progress>,
    auto_flush: bool,
    _background: Option<std::sync::Mutex<BoxFuture<'static, Result<()>>>>,
}

struct State {
    pipeline: Pipeline,
    /// For the schema of the last write.
    mapping: Option<(arrow::datatypes::SchemaRef, Arc<Mapping>)>,
    /// Why no more rows are taken.
    failure: Option<Error>,
}

impl Table {
    /// Opens a streaming writer.
    pub fn stream_writer(&self, options: StreamOptions) -> Call<'_, StreamWriter> {
        self.call(async move {
            if options.sink.mode == WriteMode::Overwrite || options.sink.create_if_not_exists {
                return Err(Error::argument(
                    "a streaming write can neither overwrite nor create a table",
                ));
            }
            if options
                .flush_interval
                .is_some_and(|interval| interval.is_zero())
            {
                return Err(Error::argument("flush_interval must be positive"));
            }
            let target = self.target(None, options.sink, true).await?;
            let api = WriteApi::streaming(&target.table.client, &self.name, options.realtime);
            let pipeline =
                Pipeline::start(target, Some(api.clone()), Naming::unique(), Arc::default())
                    .await?;
            let progress = pipeline.progress().clone();
            let state = Arc::new(Mutex::new(State {
                pipeline,
                mapping: None,
                failure: None,
            }));
            let background = options
                .flush_interval
                .map(|interval| runtime::spawn(send_every(interval, state.clone())));
            Ok(StreamWriter {
                table: self.clone(),
                api,
                state,
                progress,
                auto_flush: options.auto_flush,
                _background: background.map(Into::into),
            })
        })
    }
}

async fn send_every(interval: Duration, state: Arc<Mutex<State>>) -> Result<()> {
    loop {
        tokio::time::sleep(interval).await;
        state
            .lock()
            .await
            .step(|pipeline| Box::pin(pipeline.send_lanes_of_at_least(0)))
            .await?;
    }
}

impl State {
    /// Runs a step that, if it fails or is dropped half way, leaves the writer unusable.
    async fn step(
        &mut self,
        step: impl for<'a> FnOnce(&'a mut Pipeline) -> BoxFuture<'a, Result<()>>,
    ) -> Result<()> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let interrupted =
            "an earlier call was interrupted, so it is not known which of its rows were sent";
        self.failure = Some(Error::new(ErrorKind::CommitOutcomeUnknown, interrupted));
        self.failure = match step(&mut self.pipeline).await {
            Ok(()) => None,
            Err(error) => {
                // Requests in other lanes are left to end, so that the count below is exact.
                let error = self.pipeline.settle(error).await;
                let rows = self.pipeline.progress().rows();
                Some(error.advise(format_args!(
                    "{rows} rows were accepted before; this writer takes no more"
                )))
            }
        };
        self.failure.clone().map_or(Ok(()), Err)
    }
}

impl StreamWriter {
    /// The rows and bytes that the service has accepted so far.
    pub fn progress(&self) -> &Arc<Progress> {
        &self.progress
    }

    /// Adds batches of one schema. If a column or value is refused, none of their rows is taken,
    /// and the writer can go on.
    pub fn write(&self, batches: Vec<RecordBatch>) -> Call<'_, ()> {
        self.table.call(async move {
            let Some(schema) = batches.first().map(RecordBatch::schema) else {
                return Ok(());
            };
            let state = &mut *self.state.lock().await;
            let mapping = match state.mapping.take().filter(|(known, _)| *known == schema) {
                Some((_, mapping)) => mapping,
                None => {
                    let target = state.pipeline.target();
                    let mapping = Mapping::new(target, &schema)?.with_zone(target).await?;
                    state.pipeline.adopt(mapping)
                }
            };
            state.mapping = Some((schema, mapping.clone()));
            if !batches.iter().all(|batch| mapping.fits(batch.schema_ref())) {
                return Err(Error::argument(
                    "the batches of one write must have the same columns",
                ));
            }
            let (parts, auto_flush) = (
                state.pipeline.prepare(&mapping, batches).await?,
                self.auto_flush,
            );
            state
                .step(|pipeline| Box::pin(pipeline.accept(parts, auto_flush)))
                .await
        })
    }

    /// Starts to send all waiting rows, and does not wait for them. A failure shows in a later call.
    pub fn flush_in_background(&self) -> Call<'_, ()> {
        self.table.call(async {
            self.state
                .lock()
                .await
                .step(|pipeline| Box::pin(pipeline.send_lanes_of_at_least(0)))
                .await
        })
    }

    /// Sends all waiting rows, and waits until they are visible. With version 2 of the API, which
    /// cannot tell, it waits until they are accepted. Returns the totals so far.
    pub fn flush(&self) -> Call<'_, WriteResult> {
        self.table.call(async {
            let (staged, result) = {
                let mut state = self.state.lock().await;
                state
                    .step(|pipeline| Box::pin(pipeline.drain(None)))
                    .await?;
                (state.pipeline.staging_ids(), state.pipeline.result())
            };
            if self.api.client.api_version() >= Some(3) {
                let visible = self.until_visible(&staged).await;
                visible.map_err(|error| {
                    error.advise("The rows were accepted and will appear: do not write them again")
                })?;
            }
            Ok(result)
        })
    }

    async fn until_visible(&self, staged: &[String]) -> Result<()> {
        let order = |id: &String| (id.parse::<u128>().ok(), id.clone());
        let Some(newest) = staged.iter().map(order).max() else {
            return Ok(());
        };
        let mut polling = self.api.client.polling();
        loop {
            let oldest_pending = match self.api.state().await {
                Err(error) if error.status() == Some(404) => None,
                state => state?.min_uncommitted_staging_id.as_ref().map(scalar_text),
            };
            if oldest_pending
                .filter(|id| !id.is_empty())
                .is_none_or(|id| order(&id) > newest)
            {
                return Ok(());
            }
            polling.pause("the flushed rows to become visible").await?;
        }
    }
}
