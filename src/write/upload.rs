//! One request on its way: encoded, given a stream, and sent.

use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::blobs::upload_blobs;
use super::router::{LaneId, Router};
use super::sessions::{Session, Sessions};
use super::stream::Stream;
use super::target::Target;
use crate::error::{Error, Result};
use crate::options::Compression;
use crate::report::Progress;
use crate::runtime::{compute, cores, lock};

/// The unit in which memory is reserved.
pub(super) const KIB: usize = 1024;

/// The metered connections that one core keeps busy with zstd.
const ZSTD_CONNECTIONS_PER_CORE: usize = 12;

/// What all uploads of a write have in common.
pub(super) struct Shared {
    pub target: Arc<Target>,
    pub router: Router,
    pub sessions: Sessions,
    pub progress: Arc<Progress>,
    /// One for each stream that may be in use at a time.
    pub senders: Semaphore,
}

impl Shared {
    pub async fn session(&self, lane: LaneId) -> Result<Arc<Session>> {
        match self.target.session_per_partition {
            true => self.sessions.get(&self.router.partition_of(lane)).await,
            false => self.sessions.get(&self.target.named_levels).await,
        }
    }
}

pub(super) struct Upload {
    pub lane: LaneId,
    pub batches: Vec<RecordBatch>,
    pub idle: Arc<Mutex<Vec<Stream>>>,
    pub turn: Option<oneshot::Receiver<()>>,
    pub accepted: oneshot::Sender<()>,
    pub memory: OwnedSemaphorePermit,
}

impl Upload {
    pub async fn run(mut self, shared: Arc<Shared>) -> Result<()> {
        let session = shared.session(self.lane).await?;
        let target = &shared.target;
        let rows = self.batches.iter().map(RecordBatch::num_rows).sum();
        let compression = (target.options.compression).unwrap_or_else(|| fastest_codec(target));
        let encode = |batches: Vec<RecordBatch>| {
            let layout = session.layout.clone();
            compute(move || layout.encode(&batches, compression))
        };
        // Blobs go up through the stream, and only then is there something to encode.
        let mut body = None;
        if !target
            .columns
            .iter()
            .any(|column| column.column_type.holds_blobs())
        {
            let encoded = body.insert(encode(std::mem::take(&mut self.batches)).await?);
            drop(
                self.memory.split(
                    self.memory
                        .num_permits()
                        .saturating_sub(encoded.len().div_ceil(KIB)),
                ),
            );
        }

        if let Some(turn) = self.turn
            && turn.await.is_err()
        {
            // The request before this one has failed, and reports why.
            return Ok(());
        }
        let _sending = shared.senders.acquire().await.map_err(Error::local)?;
        let idle = lock(&self.idle)
            .pop()
            .or_else(|| lock(&session.spare).take());
        let mut stream = match idle {
            Some(stream) => stream,
            None => shared.sessions.open_stream(&session.api).await?.0,
        };
        let body = match body {
            Some(body) => body,
            None => {
                encode(
                    upload_blobs(
                        target,
                        &session.layout,
                        &stream,
                        &self.batches,
                        &shared.progress,
                    )
                    .await?,
                )
                .await?
            }
        };
        let bytes = body.len();
        stream.write(rows, body).await?;
        shared.progress.add(rows, bytes);
        lock(&self.idle).push(stream);
        self.accepted.send(()).unwrap_or_default();
        Ok(())
    }
}

/// Fewer bytes where the connections are the limit, and less CPU time where the cores are.
fn fastest_codec(target: &Target) -> Compression {
    let connections = target.table.client.max_connections();
    match target.streaming || connections <= cores() * ZSTD_CONNECTIONS_PER_CORE {
        true => Compression::Zstd,
        false => Compression::Lz4,
    }
}
