//! Rows in, requests out: converted and encoded on the CPU pool, sent on many streams.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use futures::future::BoxFuture;
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt, TryStreamExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::task::JoinSet;

use super::chunker::{BYTES_PER_ARRAY, Chunk, Chunker, within_limit};
use super::commit::{Ledger, Ticket};
use super::mapping::Mapping;
use super::options::WriteResult;
use super::router::{LaneId, Part, Router};
use super::sessions::{Naming, Session, Sessions};
use super::sizing::Sizing;
use super::stream::Stream;
use super::target::Target;
use super::upload::{KIB, Shared, Upload};
use crate::client::write_api::{StreamId, WriteApi};
use crate::error::{Error, ErrorKind, Result};
use crate::report::Progress;
use crate::runtime::{self, compute, cores, lock};

/// The streams over which the keys of a table, or of each partition, are spread.
const KEY_SHARDS: usize = 32;
const KEY_SHARDS_PER_PARTITION: usize = 8;

pub(super) struct Pipeline {
    shared: Arc<Shared>,
    chunker: Chunker,
    sizing: Sizing,
    /// Settled by the first chunk.
    shards: Option<usize>,
    converting: FuturesOrdered<BoxFuture<'static, Result<Vec<Part>>>>,
    lanes: HashMap<LaneId, Lane>,
    /// The bytes that wait in lanes.
    waiting_bytes: usize,
    uploads: JoinSet<Result<()>>,
    /// In KiB, for requests that are being encoded or sent.
    memory: Arc<Semaphore>,
    memory_limit: usize,
}

#[derive(Default)]
struct Lane {
    batches: Vec<RecordBatch>,
    bytes: usize,
    /// The streams that have seen this lane's partitions and are not in use.
    idle: Arc<Mutex<Vec<Stream>>>,
    /// In a lane whose order counts: told when the previous request has been accepted.
    previous: Option<oneshot::Receiver<()>>,
}

impl Pipeline {
    /// Opens the session, unless there is to be one for each partition.
    pub async fn start(
        target: Target,
        given: Option<WriteApi>,
        naming: Naming,
        ledger: Arc<Ledger>,
    ) -> Result<Self> {
        let target = Arc::new(target);
        let client = &target.table.client;
        let memory_limit = (client.settings().max_buffer_bytes / KIB).min(u32::MAX as usize);
        let shared = Arc::new(Shared {
            router: Router::new(target.clone()),
            sessions: Sessions::new(target.clone(), given, naming, ledger),
            progress: Arc::new(Progress::new(&target.table.name)),
            senders: Semaphore::new(client.max_connections()),
            target,
        });
        if !shared.target.session_per_partition {
            shared.session(LaneId::default()).await?;
        }
        Ok(Self {
            sizing: Sizing::new(&shared.target),
            shared,
            chunker: Chunker::default(),
            shards: None,
            converting: FuturesOrdered::new(),
            lanes: HashMap::new(),
            waiting_bytes: 0,
            uploads: JoinSet::new(),
            memory: Arc::new(Semaphore::new(memory_limit)),
            memory_limit,
        })
    }

    pub fn target(&self) -> &Target {
        &self.shared.target
    }

    pub fn progress(&self) -> &Arc<Progress> {
        &self.shared.progress
    }

    pub fn session_id(&self) -> Option<String> {
        self.shared
            .sessions
            .all()
            .first()
            .map(|session| session.api.session_id.clone())
    }

    /// `mapping` with the limit on a cell that the session has stated.
    pub fn adopt(&self, mut mapping: Mapping) -> Arc<Mapping> {
        let stated = self
            .shared
            .sessions
            .all()
            .first()
            .and_then(|session| session.layout.cell_bytes);
        mapping.writing.cell_bytes = stated.unwrap_or(mapping.writing.cell_bytes);
        Arc::new(mapping)
    }

    fn request_bytes(&self) -> usize {
        let rows = self.progress().expected_rows();
        (self.sizing).request_bytes(rows.map(|rows| self.chunker.bytes_until(rows)))
    }

    /// Takes rows, and waits only while the buffers are full.
    pub async fn write(&mut self, mapping: &Arc<Mapping>, mut batch: RecordBatch) -> Result<()> {
        while batch.num_rows() > 0 {
            let bytes = self.request_bytes();
            if let Some(chunk) = self.chunker.fill(&mut batch, bytes) {
                self.convert(mapping, chunk, false);
                self.dispatch_down_to(cores() + 1).await?;
            }
        }
        Ok(())
    }

    /// Converts all of `batches` without sending any, so that a bad value refuses them all.
    pub async fn prepare(
        &mut self,
        mapping: &Arc<Mapping>,
        batches: Vec<RecordBatch>,
    ) -> Result<Vec<Part>> {
        // What an interrupted call has left must not be taken for these rows.
        self.converting.clear();
        let mut chunker = Chunker::default();
        for mut batch in batches {
            while batch.num_rows() > 0 {
                if let Some(chunk) = chunker.fill(&mut batch, self.request_bytes()) {
                    self.convert(mapping, chunk, false);
                }
            }
        }
        if let Some(chunk) = chunker.take() {
            self.convert(mapping, chunk, false);
        }
        std::mem::take(&mut self.converting).try_concat().await
    }

    fn convert(&mut self, mapping: &Arc<Mapping>, chunk: Chunk, is_last: bool) {
        let target = self.target();
        let spread = match target.carried_levels().is_empty() {
            _ if is_last || !target.has_key() || target.streaming => 1,
            true => KEY_SHARDS,
            false => KEY_SHARDS_PER_PARTITION,
        };
        let spread = spread.min(target.table.client.max_connections());
        let shards = *self.shards.get_or_insert(spread);
        let limit = self.request_bytes() / 2 * 3;
        let (shared, mapping) = (self.shared.clone(), mapping.clone());
        self.sizing.count_chunk();
        self.converting.push_back(runtime::spawn(compute(move || {
            let (mut parts, mut first_row) = (Vec::new(), chunk.first_row);
            for slice in chunk
                .batches
                .iter()
                .flat_map(|batch| within_limit(batch, limit))
            {
                let converted = mapping.convert(&*shared.target, &slice, first_row)?;
                parts.extend(shared.router.split(converted, first_row, shards)?);
                first_row += slice.num_rows() as u64;
            }
            Ok(parts)
        })));
    }

    /// Passes on converted chunks, in order, until at most `ahead` are still being converted.
    async fn dispatch_down_to(&mut self, ahead: usize) -> Result<()> {
        loop {
            let next = match self.converting.len() > ahead {
                true => self.converting.next().await,
                false => self.converting.next().now_or_never().flatten(),
            };
            let Some(parts) = next else { return Ok(()) };
            self.accept(parts?, true).await?;
        }
    }

    /// Puts converted rows in their lanes. With `auto_send`, full lanes go out.
    pub async fn accept(&mut self, parts: Vec<Part>, auto_send: bool) -> Result<()> {
        let request_bytes = self.request_bytes();
        let lanes: Vec<LaneId> = parts.iter().map(|part| part.lane).collect();
        for Part {
            lane: id,
            batch,
            bytes,
        } in parts
        {
            let bytes = bytes + batch.num_columns() * BYTES_PER_ARRAY;
            let waiting = self.lanes.entry(id).or_default().bytes;
            if auto_send && waiting + bytes > request_bytes / 2 * 3 {
                self.send(id).await?;
            }
            let lane = self.lanes.entry(id).or_default();
            lane.batches.push(batch);
            lane.bytes += bytes;
            self.waiting_bytes += bytes;
        }
        // Only now, so that a chunk which spans batches is still one request.
        for id in lanes {
            if auto_send && self.lanes[&id].bytes >= request_bytes / 5 * 2 {
                self.send(id).await?;
            }
        }
        // With many lanes, none may ever fill. Sending those above the average frees at least half.
        if auto_send && self.waiting_bytes > self.memory_limit * KIB / 3 {
            self.send_lanes_of_at_least(self.waiting_bytes / self.lanes.len() / 2)
                .await?;
        }
        self.check_uploads()
    }

    /// Starts the upload of all rows that wait in lanes of at least `bytes`.
    pub async fn send_lanes_of_at_least(&mut self, bytes: usize) -> Result<()> {
        let full = self.lanes.iter().filter(|(_, lane)| lane.bytes >= bytes);
        for id in full.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.send(id).await?;
        }
        Ok(())
    }

    /// Starts the upload of a lane's rows, in requests of the usual size.
    async fn send(&mut self, id: LaneId) -> Result<()> {
        let is_ordered = self.target().has_key() || self.target().streaming;
        let most_bytes = self.request_bytes() * 2;
        while let Some(lane) = self.lanes.get(&id).filter(|lane| !lane.batches.is_empty()) {
            let requests = lane.bytes.div_ceil(most_bytes).clamp(1, lane.batches.len());
            let (count, bytes) = (lane.batches.len().div_ceil(requests), lane.bytes / requests);
            let memory = self.reserve(bytes).await?;
            let lane = self.lanes.entry(id).or_default();
            let (accepted, next_turn) = oneshot::channel();
            let upload = Upload {
                lane: id,
                batches: lane.batches.drain(..count).collect(),
                idle: lane.idle.clone(),
                turn: if is_ordered {
                    lane.previous.replace(next_turn)
                } else {
                    None
                },
                accepted,
                memory,
            };
            let sent = if lane.batches.is_empty() {
                lane.bytes
            } else {
                bytes
            };
            lane.bytes -= sent;
            self.waiting_bytes -= sent;
            self.uploads.spawn(upload.run(self.shared.clone()));
        }
        Ok(())
    }

    /// Waits for room for a request, but not past the failure of an upload.
    async fn reserve(&mut self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        // A longer line would only hold memory, but a streaming writer is promised its buffer.
        let most_uploads = self.target().table.client.max_connections() + cores() * 2;
        let size = bytes.div_ceil(KIB).min(self.memory_limit) as u32;
        let mut reserved = std::pin::pin!(self.memory.clone().acquire_many_owned(size));
        loop {
            let has_place = self.target().streaming || self.uploads.len() < most_uploads;
            tokio::select! {
                biased;
                Some(ended) = self.uploads.join_next() => ended.map_err(Error::local)??,
                permit = &mut reserved, if has_place => return permit.map_err(Error::local),
            }
        }
    }

    fn check_uploads(&mut self) -> Result<()> {
        std::iter::from_fn(|| self.uploads.try_join_next())
            .try_for_each(|ended| ended.map_err(Error::local)?)
    }

    /// Sends all rows, and waits until the service has accepted them.
    pub async fn drain(&mut self, mapping: Option<&Arc<Mapping>>) -> Result<()> {
        if let Some((mapping, chunk)) = mapping.zip(self.chunker.take()) {
            self.convert(mapping, chunk, true);
        }
        self.dispatch_down_to(0).await?;
        self.send_lanes_of_at_least(0).await?;
        while let Some(ended) = self.uploads.join_next().await {
            ended.map_err(Error::local)??;
        }
        Ok(())
    }

    /// Waits for the uploads that are left after `first` failed. An unknown outcome outranks it.
    pub async fn settle(&mut self, first: Error) -> Error {
        let mut gravest = first;
        while let Some(ended) = self.uploads.join_next().await {
            if let Ok(Err(error)) = ended
                && error.kind() == ErrorKind::CommitOutcomeUnknown
            {
                gravest = error;
            }
        }
        gravest
    }

    /// Stops all uploads.
    pub fn halt(&mut self) {
        self.uploads.abort_all();
        self.converting.clear();
    }

    /// The staging id of each stream's last write.
    pub fn staging_ids(&self) -> Vec<String> {
        let of_lane = |lane: &Lane| -> Vec<String> {
            lock(&lane.idle)
                .iter()
                .filter_map(|stream| stream.staging_id.clone())
                .collect()
        };
        self.lanes.values().flat_map(of_lane).collect()
    }

    /// Closes the streams of a drained pipeline, and lists those with rows for each session.
    pub async fn close_streams(&mut self) -> Result<Vec<(Option<Ticket>, Vec<StreamId>)>> {
        let sessions = self.shared.sessions.all();
        let used = self
            .lanes
            .values()
            .flat_map(|lane| std::mem::take(&mut *lock(&lane.idle)));
        let streams: Vec<Stream> = used
            .chain(sessions.iter().filter_map(|s| lock(&s.spare).take()))
            .collect();
        let mut closing = JoinSet::new();
        let mut with_rows: HashMap<String, Vec<StreamId>> = HashMap::new();
        for stream in streams {
            if stream.rows > 0 {
                with_rows
                    .entry(stream.api.session_id.clone())
                    .or_default()
                    .push(stream.id.clone());
            }
            closing.spawn(async move { stream.api.close_stream(&stream.id).await });
        }
        while let Some(closed) = closing.join_next().await {
            closed
                .map_err(Error::local)?
                .map_err(|error| error.during("closing a stream"))?;
        }
        let listed = |session: &Arc<Session>| {
            (
                session.ticket,
                with_rows
                    .remove(&session.api.session_id)
                    .unwrap_or_default(),
            )
        };
        Ok(sessions.iter().map(listed).collect())
    }

    /// What has been accepted so far.
    pub fn result(&self) -> WriteResult {
        let (target, progress) = (self.target(), self.progress());
        let mut partitions = self.shared.router.specs();
        let is_one_partition =
            target.carried_levels().is_empty() && !target.named_levels.is_empty();
        if is_one_partition && !self.shared.sessions.all().is_empty() {
            partitions.push(target.spec(&target.named_levels));
        }
        partitions.sort();
        WriteResult {
            rows: progress.rows(),
            bytes_sent: progress.bytes(),
            partitions,
        }
    }
}
