//! Getting one piece: again after a failure, and on a second connection if the first one crawls.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::body::{Body, BodyWriter, Budget, Lease};
use crate::client::Client;
use crate::client::retry::Retry;
use crate::client::transport::Request;
use crate::error::Result;
use crate::report::{Progress, note};
use crate::runtime::lock;

/// A download is a straggler once it has taken this long, and is far slower than the others.
const STRAGGLER_PATIENCE: Duration = Duration::from_millis(250);
const STRAGGLER_FACTOR: f64 = 4.0;

/// What one request reads.
#[derive(Clone, Debug)]
pub(super) enum Piece {
    Rows(Range<u64>),
    Split(u64),
    /// A reply that needs no address, as a preview.
    Whole,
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

/// Running averages over the downloads that have ended.
#[derive(Clone, Copy)]
pub(super) struct Typical {
    pub bytes: f64,
    seconds: f64,
}

pub(super) struct Downloader {
    pub client: Client,
    pub budget: Arc<Budget>,
    request: Request,
    progress: Arc<Progress>,
    typical: Mutex<Option<Typical>>,
}

impl Downloader {
    /// `request` reads from the session, and lacks only the piece.
    pub fn new(client: Client, request: Request, progress: Arc<Progress>) -> Self {
        Self {
            budget: Budget::new(client.settings().max_buffer_bytes),
            client,
            request,
            progress,
            typical: Mutex::new(None),
        }
    }

    pub fn typical(&self) -> Option<Typical> {
        *lock(&self.typical)
    }

    /// The piece's reply, which is complete as far as HTTP can tell.
    pub async fn download(
        &self,
        piece: &Piece,
        mut lease: Lease,
        retry: &mut Retry,
    ) -> Result<Body> {
        loop {
            match self.race(piece, lease.take(), retry).await {
                Ok(body) => return Ok(body),
                Err(error) => retry.pause(error).await?,
            }
        }
    }

    async fn race(&self, piece: &Piece, lease: Lease, retry: &Retry) -> Result<Body> {
        let watch = Watch::default();
        let second_chance = async {
            self.until_straggling(&watch).await;
            note!("{piece} is slow to arrive; asking for it on another connection too");
            self.attempt(piece, self.budget.empty_lease(), retry, &Watch::default())
                .await
        };
        tokio::select! {
            biased;
            outcome = self.attempt(piece, lease, retry, &watch) => outcome,
            Ok(body) = second_chance => Ok(body),
        }
    }

    async fn until_straggling(&self, watch: &Watch) {
        let mut pause = STRAGGLER_PATIENCE / 4;
        loop {
            tokio::time::sleep(pause).await;
            pause = pause.mul_f64(1.1);
            let (Some(started), Some(typical)) = (*lock(&watch.started), self.typical()) else {
                continue;
            };
            let seconds = started.elapsed().as_secs_f64();
            let rate = watch.received.load(Relaxed) as f64 / seconds;
            if seconds
                > STRAGGLER_PATIENCE
                    .as_secs_f64()
                    .max(typical.seconds * STRAGGLER_FACTOR / 2.0)
                && rate * STRAGGLER_FACTOR < typical.bytes / typical.seconds
            {
                return;
            }
        }
    }

    async fn attempt(
        &self,
        piece: &Piece,
        lease: Lease,
        retry: &Retry,
        watch: &Watch,
    ) -> Result<Body> {
        let mut request = match piece {
            Piece::Rows(rows) => (self.request.clone())
                .param("Offset", rows.start)
                .param("Count", rows.end - rows.start),
            Piece::Split(index) => self.request.clone().param("Index", index),
            Piece::Whole => self.request.clone(),
        };
        request.sent_at = Some(watch.started.clone());
        let mut response = self.client.send(&request, retry).await?;
        let mut writer = BodyWriter::new(lease, response.length())?;
        while let Some(chunk) = response.chunk().await? {
            writer.push(&chunk)?;
            watch.received.fetch_add(chunk.len() as u64, Relaxed);
            self.progress.add(0, chunk.len());
        }
        let body = writer.finish();

        let seconds = lock(&watch.started).map_or(0.0, |started| started.elapsed().as_secs_f64());
        let bytes = body.length() as f64;
        let mut typical = lock(&self.typical);
        let before = typical.unwrap_or(Typical { bytes, seconds });
        *typical = Some(Typical {
            bytes: before.bytes * 0.8 + bytes * 0.2,
            seconds: before.seconds * 0.8 + seconds * 0.2,
        });
        Ok(body)
    }
}

/// How far a download has come. Waiting for a free connection does not count as time taken.
#[derive(Default)]
struct Watch {
    started: Arc<Mutex<Option<Instant>>>,
    received: AtomicU64,
}
