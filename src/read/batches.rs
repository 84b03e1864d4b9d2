//! The batches of a running scan.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use tokio::sync::mpsc;

use crate::error::Result;
use crate::report::Progress;
use crate::runtime::{self, Call};

pub(super) type BatchStream = BoxStream<'static, Result<RecordBatch>>;

const READY_BATCHES: usize = 2;

/// Arrow batches in a stable order, in bounded memory. Dropping this stops the downloads.
///
/// It is a blocking [`Iterator`]; [`next_batch`](Self::next_batch) can also be awaited.
pub struct Batches {
    schema: SchemaRef,
    progress: Arc<Progress>,
    ready: mpsc::Receiver<RecordBatch>,
    /// The task that fills `ready`, until its outcome has been reported.
    producer: Option<BoxFuture<'static, Result<()>>>,
}

impl Batches {
    pub(super) fn start(
        schema: SchemaRef,
        progress: Arc<Progress>,
        mut source: BatchStream,
    ) -> Self {
        let (sender, ready) = mpsc::channel(READY_BATCHES);
        let producer = runtime::spawn(async move {
            while let Some(batch) = source.try_next().await? {
                if batch.num_rows() > 0 && sender.send(batch).await.is_err() {
                    break;
                }
            }
            Ok(())
        });
        Self {
            schema,
            progress,
            ready,
            producer: Some(producer),
        }
    }

    /// The schema of every batch.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The rows delivered and the bytes downloaded so far.
    pub fn progress(&self) -> &Arc<Progress> {
        &self.progress
    }

    /// The next batch, or `None` after the last. Dropping the call loses nothing.
    pub fn next_batch(&mut self) -> Call<'_, Option<RecordBatch>> {
        Call::new(async {
            if let Some(batch) = self.ready.recv().await {
                self.progress.add(batch.num_rows(), 0);
                return Ok(Some(batch));
            }
            let Some(producer) = &mut self.producer else {
                return Ok(None);
            };
            let outcome = producer.await;
            self.producer = None;
            outcome.map(|()| None)
        })
    }
}

impl Iterator for Batches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().wait().transpose()
    }
}
