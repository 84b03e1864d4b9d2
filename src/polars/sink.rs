//! Writing a `DataFrame` or a `LazyFrame`.

use std::sync::Mutex;

use polars::prelude::*;

use super::interop::{export_schema, for_each_batch};
use crate::client::Client;
use crate::error::{Error, Result};
use crate::runtime::lock;
use crate::write::{SinkOptions, TableWriter, WriteResult};

/// Adds `sink_maxstorage` to `DataFrame` and `LazyFrame`.
///
/// ```no_run
/// use polars::df;
/// use polars_maxstorage::{Client, SinkMaxStorage, SinkOptions};
///
/// let frame = df!("id" => [1, 2], "city" => ["Hangzhou", "Oslo"])?;
/// let result = frame.sink_maxstorage(&Client::from_env()?, "dw.cities", SinkOptions::default())?;
/// assert_eq!(result.rows, 2);
/// # Ok::<(), polars_maxstorage::Error>(())
/// ```
pub trait SinkMaxStorage {
    /// Writes all rows to `table` in one commit. An error says whether the table has changed.
    ///
    /// A `LazyFrame` is streamed in bounded memory, unless it reads from an anonymous scan such as
    /// `scan_maxstorage`, which Polars can only collect.
    fn sink_maxstorage(
        &self,
        client: &Client,
        table: &str,
        options: SinkOptions,
    ) -> Result<WriteResult>;
}

impl SinkMaxStorage for DataFrame {
    fn sink_maxstorage(
        &self,
        client: &Client,
        table: &str,
        options: SinkOptions,
    ) -> Result<WriteResult> {
        let mut sink = Sink::open(client, table, self.schema(), options)?;
        sink.writer.progress().expect_rows(self.height() as u64);
        sink.write(self)?;
        sink.commit()
    }
}

impl SinkMaxStorage for LazyFrame {
    fn sink_maxstorage(
        &self,
        client: &Client,
        table: &str,
        options: SinkOptions,
    ) -> Result<WriteResult> {
        let sink = Sink::open(client, table, &*self.clone().collect_schema()?, options)?;
        let sink = Arc::new(Mutex::new(sink));
        let feeder = sink.clone();
        let feed = move |frame: DataFrame| Ok(lock(&feeder).write(&frame).map(|()| false)?);

        let is_anonymous = |plan: &DslPlan| matches!(plan, DslPlan::Scan { scan_type, .. } if matches!(**scan_type, FileScanDsl::Anonymous { .. }));
        let outcome = match (&self.logical_plan).into_iter().any(is_anonymous) {
            true => self.clone().collect().and_then(feed).map(drop),
            false => (self
                .clone()
                .sink_batches(PlanCallback::new(feed), true, None))
            .and_then(|plan| plan.collect_with_engine(Engine::Streaming))
            .map(drop),
        };
        let mut sink = lock(&sink);
        match outcome {
            Ok(()) => sink.commit(),
            Err(error) => Err(sink.writer.fail(Error::from(error)).wait()?),
        }
    }
}

struct Sink {
    writer: TableWriter,
    shows_progress: bool,
}

impl Sink {
    fn open(client: &Client, table: &str, schema: &Schema, options: SinkOptions) -> Result<Self> {
        let schema = export_schema(&DataFrame::empty_with_schema(schema))?;
        Ok(Self {
            shows_progress: options.progress,
            writer: client.table(table)?.writer(&schema, options).wait()?,
        })
    }

    fn write(&mut self, frame: &DataFrame) -> Result<()> {
        let progress = self.shows_progress.then(|| self.writer.progress().clone());
        let write = |batch| wait_drawing(self.writer.write(batch), progress.as_deref());
        for_each_batch(frame, write)
    }

    fn commit(&mut self) -> Result<WriteResult> {
        let progress = self.shows_progress.then(|| self.writer.progress().clone());
        let result = wait_drawing(self.writer.commit(), progress.as_deref());
        super::draw(progress.as_deref(), true);
        result
    }
}

fn wait_drawing<T>(mut call: crate::Call<'_, T>, progress: Option<&crate::Progress>) -> Result<T> {
    loop {
        super::draw(progress, false);
        if let Some(value) = call.wait_for(std::time::Duration::from_millis(100))? {
            return Ok(value);
        }
    }
}
