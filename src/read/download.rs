//! Getting one piece: again after a failure, on a second connection if the first one crawls, and
//! in parts if its rows turn out far larger than the others.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use futures::future::{BoxFuture, try_join_all};

use super::body::{Body, BodyWriter, Budget, Lease};
use super::decode::Decoder;
use super::head_start::HeadStart;
use crate::client::Client;
use crate::client::retry::Retry;
use crate::client::transport::Request;
use crate::error::Result;
use crate::report::{Progress, note};
use crate::runtime::lock;

/// A download is a straggler once it has taken this long, and is far slower than the others.
const STRAGGLER_PATIENCE: Duration = Duration::from_millis(250);
const STRAGGLER_FACTOR: f64 = 4.0;
/// A range of rows is oversized once its reply has this many bytes, and far more than the others.
const OVERSIZED_BYTES: f64 = 2e6;
const OVERSIZED_FACTOR: f64 = 4.0;
const PARTS_OF_OVERSIZED: u64 = 16;

/// What one request reads.
#[derive(Clone, Debug)]
pub(super) enum Piece {
    Rows(Range<u64>),
    Split(u64),
    /// A reply that needs no address, as a preview.
    Whole,
}

impl Piece {
    /// What its bytes grow with: the rows of a range.
    fn extent(&self) -> f64 {
        match self {
            Self::Rows(rows) => (rows.end - rows.start) as f64,
            Self::Split(_) | Self::Whole => 1.0,
        }
    }
}

impl std::fmt::Display for Piece {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Rows(rows) => {
                write!(f, "{} rows at offset {}", rows.end - rows.start, rows.start)
            }
            Self::Split(index) => write!(f, "split {index} from offset 0"),
            Self::Whole => f.write_str("the rows"),
        }
    }
}

/// A reply that is complete as far as HTTP can tell.
pub(super) struct Reply {
    pub body: Body,
    pub head_start: HeadStart,
}

pub(super) struct Arrival {
    pub piece: Piece,
    pub reply: Reply,
    /// What is left of the piece's budget, should the reply prove broken.
    pub retry: Retry,
}

/// Running averages over the downloads that have ended.
#[derive(Clone, Copy)]
pub(super) struct Typical {
    bytes: f64,
    seconds: f64,
    extent: f64,
}

impl Typical {
    pub fn bytes_of(&self, piece: &Piece) -> f64 {
        self.bytes * (piece.extent() / self.extent).max(1.0)
    }
}

pub(super) struct Downloader {
    pub client: Client,
    pub budget: Arc<Budget>,
    /// Once this is set, replies are decoded as they arrive.
    pub early_decoder: OnceLock<Arc<Decoder>>,
    request: Request,
    progress: Arc<Progress>,
    typical: Mutex<Option<Typical>>,
}

impl Downloader {
    /// `request` reads from the session, and lacks only the piece.
    pub fn new(client: Client, request: Request, progress: Arc<Progress>) -> Self {
        Self {
            budget: Budget::new(client.settings().max_buffer_bytes),
            early_decoder: OnceLock::new(),
            client,
            request,
            progress,
            typical: Mutex::new(None),
        }
    }

    pub fn typical(&self) -> Option<Typical> {
        *lock(&self.typical)
    }

    /// The piece's reply, or those of its parts in order.
    pub fn gather(&self, piece: Piece, lease: Lease) -> BoxFuture<'_, Result<Vec<Arrival>>> {
        Box::pin(async move {
            let (watch, mut retry) = (Watch::default(), self.client.retry());
            let in_parts = async {
                let parts = self.until_oversized(&piece, &watch).await;
                note!("{piece} are far larger than the others; asking for them in parts too");
                let gather = |part| self.gather(part, self.budget.empty_lease());
                try_join_all(parts.into_iter().map(gather)).await
            };
            let reply = tokio::select! {
                biased;
                outcome = self.watched(&piece, lease, &mut retry, &watch) => outcome?,
                Ok(parts) = in_parts => return Ok(parts.into_iter().flatten().collect()),
            };
            Ok(vec![Arrival {
                piece,
                reply,
                retry,
            }])
        })
    }

    /// The piece's reply once more, after one that proved broken.
    pub async fn again(&self, piece: &Piece, retry: &mut Retry) -> Result<Reply> {
        self.watched(piece, self.budget.empty_lease(), retry, &Watch::default())
            .await
    }

    async fn watched(
        &self,
        piece: &Piece,
        mut lease: Lease,
        retry: &mut Retry,
        watch: &Watch,
    ) -> Result<Reply> {
        loop {
            let second_chance = async {
                until(|| self.is_straggling(watch)).await;
                note!("{piece} is slow to arrive; asking for it on another connection too");
                self.attempt(piece, self.budget.empty_lease(), retry, &Watch::default())
                    .await
            };
            let outcome = tokio::select! {
                biased;
                outcome = self.attempt(piece, lease.take(), retry, watch) => outcome,
                Ok(reply) = second_chance => Ok(reply),
            };
            match outcome {
                Ok(reply) => return Ok(reply),
                Err(error) => {
                    watch.reset();
                    retry.pause(error).await?;
                }
            }
        }
    }

    fn is_straggling(&self, watch: &Watch) -> bool {
        let (Some(started), Some(typical)) = (*lock(&watch.started), self.typical()) else {
            return false;
        };
        let seconds = started.elapsed().as_secs_f64();
        let rate = watch.received.load(Relaxed) as f64 / seconds;
        let patience = STRAGGLER_PATIENCE.as_secs_f64();
        seconds > patience.max(typical.seconds * STRAGGLER_FACTOR / 2.0)
            && rate * STRAGGLER_FACTOR < typical.bytes / typical.seconds
    }

    /// The parts of a range that has proved oversized. Only a range can be cut.
    async fn until_oversized(&self, piece: &Piece, watch: &Watch) -> Vec<Piece> {
        let rows = match piece {
            Piece::Rows(rows) if rows.end - rows.start > 1 => rows,
            _ => return std::future::pending().await,
        };
        let exceeds = |typical: Typical| {
            let bytes = watch.received.load(Relaxed).max(watch.stated.load(Relaxed));
            bytes as f64 > OVERSIZED_BYTES.max(typical.bytes_of(piece) * OVERSIZED_FACTOR)
        };
        until(|| self.typical().is_some_and(exceeds)).await;
        let step = (rows.end - rows.start).div_ceil(PARTS_OF_OVERSIZED);
        let part = |start: u64| Piece::Rows(start..rows.end.min(start + step));
        rows.clone().step_by(step as usize).map(part).collect()
    }

    async fn attempt(
        &self,
        piece: &Piece,
        lease: Lease,
        retry: &Retry,
        watch: &Watch,
    ) -> Result<Reply> {
        let mut request = match piece {
            Piece::Rows(rows) => (self.request.clone())
                .param("Offset", rows.start)
                .param("Count", rows.end - rows.start),
            Piece::Split(index) => self.request.clone().param("Index", index),
            Piece::Whole => self.request.clone(),
        };
        request.sent_at = Some(watch.started.clone());
        let mut response = self.client.send(&request, retry).await?;
        watch.stated.store(response.length().unwrap_or(0), Relaxed);
        let mut writer = BodyWriter::new(lease, response.length())?;
        let mut head_start = HeadStart::default();
        while let Some(chunk) = response.chunk().await? {
            writer.push(&chunk)?;
            watch.received.fetch_add(chunk.len() as u64, Relaxed);
            self.progress.add(0, chunk.len());
            if let Some(decoder) = self.early_decoder.get() {
                head_start.advance(writer.in_memory(), decoder, &self.budget);
            }
        }
        let body = writer.finish();

        let seconds = lock(&watch.started).map_or(0.0, |started| started.elapsed().as_secs_f64());
        let (bytes, extent) = (body.length() as f64, piece.extent());
        let mut typical = lock(&self.typical);
        let before = typical.unwrap_or(Typical {
            bytes,
            seconds,
            extent,
        });
        *typical = Some(Typical {
            bytes: before.bytes * 0.8 + bytes * 0.2,
            seconds: before.seconds * 0.8 + seconds * 0.2,
            extent: before.extent * 0.8 + extent * 0.2,
        });
        Ok(Reply { body, head_start })
    }
}

/// How far a download has come. Waiting for a free connection does not count as time taken.
#[derive(Default)]
struct Watch {
    started: Arc<Mutex<Option<Instant>>>,
    received: AtomicU64,
    /// The length that the reply claims, or 0.
    stated: AtomicU64,
}

impl Watch {
    fn reset(&self) {
        *lock(&self.started) = None;
        self.received.store(0, Relaxed);
        self.stated.store(0, Relaxed);
    }
}

async fn until(holds: impl Fn() -> bool) {
    let mut pause = STRAGGLER_PATIENCE / 8;
    while !holds() {
        tokio::time::sleep(pause).await;
        pause = pause.mul_f64(1.1);
    }
}
