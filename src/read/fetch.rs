//! Many pieces in flight, one ordered stream out, in bounded memory.
//!
//! Pieces are launched in order, each with its share of the buffer, and are downloaded whole
//! without waiting for the consumer. They stay compressed until they are near the head of the
//! line. Only then are they checked and decoded, and one that fails is fetched again from its start.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::{Semaphore, mpsc};

use super::batches::BatchStream;
use super::body::{Body, Lease};
use super::decode::Decoder;
use super::download::{Arrival, Downloader, Piece};
use super::ipc::IpcStream;
use super::options::ScanOptions;
use super::session::Extent;
use crate::error::{Error, Result};
use crate::options::Compression;
use crate::runtime::{self, compute, cores};

/// The size of a row range before compression: about a tenth of a second on a metered connection.
const PIECE_BYTES: u64 = 4 << 20;
/// A small table is cut finer, to use more connections, but not below this.
const SMALLEST_PIECE_BYTES: u64 = 256 << 10;
/// Each column of a piece has a fixed cost, which pieces of a wide table must be large enough for.
const BYTES_PER_COLUMN: u64 = 16 << 10;
/// A larger piece is decoded batch by batch.
const DECODED_WHOLE: u64 = 32 << 20;
/// The pieces in flight at first, when the consumer may want only a few rows.
const CAUTIOUS_WINDOW: usize = 32;
const WINDOW_GROWTH: usize = 3;

pub(super) struct Fetch {
    downloader: Downloader,
    decoder: Decoder,
    /// For errors: "session abc".
    source: String,
    /// Measured once a piece has arrived.
    row_bytes: AtomicU64,
}

type Launched = BoxFuture<'static, Result<Vec<Arrival>>>;

impl Fetch {
    pub fn new(downloader: Downloader, decoder: Decoder, source: String) -> Arc<Self> {
        Arc::new(Self {
            downloader,
            decoder,
            source,
            row_bytes: AtomicU64::new(0),
        })
    }

    /// The batches of `extent`. Nothing is requested until the stream is polled.
    pub fn stream(self: Arc<Self>, extent: Extent, sizing: Sizing, cautious: bool) -> BatchStream {
        let connections = self.downloader.client.max_connections();
        let decoded_ahead = (cores() * 2).clamp(4, 32);
        let full_window = connections + connections / 8 + decoded_ahead;
        let mut width = if cautious {
            CAUTIOUS_WINDOW.min(full_window)
        } else {
            full_window
        };
        let window = Arc::new(Semaphore::new(width));

        let start = move |()| {
            let (sender, mut launched) = mpsc::unbounded_channel();
            let launcher =
                runtime::spawn(
                    self.clone()
                        .launch(extent.clone(), sizing, window.clone(), sender),
                );
            let (fetch, window) = (self.clone(), window.clone());
            stream::poll_fn(move |context| launched.poll_recv(context))
                .map(move |download| runtime::spawn(fetch.clone().finish(download)))
                .buffered(decoded_ahead)
                .inspect(move |_| {
                    let growth = WINDOW_GROWTH.min(full_window - width);
                    width += growth;
                    window.add_permits(1 + growth);
                })
                .try_flatten()
                // The line also ends if the launcher dies, which must not look like the last piece.
                .chain(stream::once(launcher).try_filter_map(async |()| Ok(None)))
        };
        stream::iter([()]).flat_map(start).boxed()
    }

    /// The batches of a request that has no pieces.
    pub async fn whole(self: Arc<Self>) -> Result<BatchStream> {
        let download = self.start(Piece::Whole, self.downloader.budget.empty_lease());
        self.finish(download).await
    }

    async fn launch(
        self: Arc<Self>,
        mut rest: Extent,
        mut sizing: Sizing,
        window: Arc<Semaphore>,
        line: mpsc::UnboundedSender<Launched>,
    ) -> Result<()> {
        while !rest.is_empty() {
            window.acquire().await.map_err(Error::local)?.forget();
            sizing.correct(self.row_bytes.load(Relaxed));
            let (piece, expected) = match &mut rest {
                Extent::Rows(rows) => {
                    let piece = take_front(rows, sizing.next_rows());
                    let bytes = (piece.end - piece.start).saturating_mul(sizing.row_bytes);
                    (Piece::Rows(piece), bytes)
                }
                Extent::Splits(splits) => (Piece::Split(take_front(splits, 1).start), PIECE_BYTES),
            };
            let typical = self.downloader.typical();
            let measured = typical.map(|typical| typical.bytes_of(&piece) as u64);
            let bytes = measured.unwrap_or(expected / sizing.first_guess_ratio);
            let lease = self.downloader.budget.reserve(bytes as usize).await;
            if line.send(self.start(piece, lease)).is_err() {
                break;
            }
        }
        Ok(())
    }

    fn start(self: &Arc<Self>, piece: Piece, lease: Lease) -> Launched {
        let fetch = self.clone();
        runtime::spawn(async move {
            let arrivals = fetch.downloader.gather(piece.clone(), lease).await;
            arrivals.map_err(|error| fetch.while_reading(&piece, error))
        })
    }

    async fn finish(self: Arc<Self>, download: Launched) -> Result<BatchStream> {
        let mut arrivals = download.await?;
        if arrivals.len() == 1 {
            return self.accept(arrivals.remove(0)).await;
        }
        let accept = move |arrival| runtime::spawn(self.clone().accept(arrival));
        let parts = stream::iter(arrivals)
            .map(accept)
            .buffered(parallel_decodes());
        Ok(parts.try_flatten().boxed())
    }

    async fn accept(self: Arc<Self>, arrival: Arrival) -> Result<BatchStream> {
        let Arrival {
            piece,
            mut body,
            mut retry,
        } = arrival;
        let attempts = async {
            loop {
                let (fetch, wanted) = (self.clone(), piece.clone());
                match compute(move || fetch.open(&wanted, body)).await {
                    Ok(batches) => return Ok(batches),
                    Err(error) => retry.pause(error).await?,
                }
                body = self.downloader.again(&piece, &mut retry).await?;
            }
        };
        attempts
            .await
            .map_err(|error| self.while_reading(&piece, error))
    }

    fn while_reading(&self, piece: &Piece, error: Error) -> Error {
        error.during(format_args!("reading {piece} of {}", self.source))
    }

    /// Checks that a reply is whole, and decodes it.
    fn open(self: Arc<Self>, piece: &Piece, body: Body) -> Result<BatchStream> {
        let reply = IpcStream::open(body)?;
        let rows = reply.rows();
        if let Piece::Rows(wanted) = piece {
            if rows != wanted.end - wanted.start {
                return Err(Error::protocol(format!("the reply has {rows} rows")));
            }
            self.row_bytes.store(reply.bytes() / rows.max(1), Relaxed);
        }
        let messages = 0..reply.batches.len();
        if reply.bytes() <= DECODED_WHOLE {
            return Ok(stream::iter(self.decoder.decode(&reply, messages)?)
                .map(Ok)
                .boxed());
        }
        let reply = Arc::new(reply);
        let decode = move |index| {
            let (fetch, reply) = (self.clone(), reply.clone());
            runtime::spawn(compute(move || {
                fetch.decoder.decode(&reply, index..index + 1)
            }))
        };
        let decoded = stream::iter(messages)
            .map(decode)
            .buffered(parallel_decodes());
        Ok(decoded
            .map_ok(|batches| stream::iter(batches).map(Ok))
            .try_flatten()
            .boxed())
    }
}

/// How many parts of one large piece are decoded at a time.
fn parallel_decodes() -> usize {
    cores().min(16) + 1
}

fn take_front(range: &mut Range<u64>, count: u64) -> Range<u64> {
    let front = range.start..range.end.min(range.start.saturating_add(count));
    range.start = front.end;
    front
}

/// How many rows go into a piece.
#[derive(Clone, Copy)]
pub(super) struct Sizing {
    row_bytes: u64,
    piece_bytes: u64,
    stated_rows: Option<u64>,
    /// What compression is taken to divide a piece's bytes by, until a reply has been seen.
    first_guess_ratio: u64,
    /// The first pieces grow to the full size in this many steps.
    steps: u64,
    pieces_cut: u64,
}

impl Sizing {
    pub fn new(
        options: &ScanOptions,
        rows: u64,
        row_bytes: u64,
        columns: usize,
        connections: usize,
    ) -> Self {
        let row_bytes = row_bytes.max(1);
        let even_share = rows.saturating_mul(row_bytes) / connections as u64;
        let for_columns = (columns as u64 * BYTES_PER_COLUMN).min(DECODED_WHOLE / 2);
        let fitting = even_share.clamp(SMALLEST_PIECE_BYTES, PIECE_BYTES.max(for_columns));
        let is_compressed = options.compression != Some(Compression::Uncompressed);
        let decodes_much = is_compressed && even_share > fitting;
        let is_stated = options.split_size.is_some() || options.split_rows.is_some();
        Self {
            row_bytes,
            piece_bytes: options.split_size.unwrap_or(fitting),
            stated_rows: options.split_rows,
            first_guess_ratio: if is_compressed { 2 } else { 1 },
            steps: if decodes_much && !is_stated {
                connections as u64
            } else {
                1
            },
            pieces_cut: 0,
        }
    }

    pub fn piece_rows(&self) -> u64 {
        let fitting = (self.piece_bytes / self.row_bytes).clamp(1, u32::MAX.into());
        self.stated_rows.unwrap_or(fitting)
    }

    /// Equal pieces would all arrive at once, and leave the cores idle until then.
    fn next_rows(&mut self) -> u64 {
        self.pieces_cut += 1;
        let step = self.pieces_cut.max(self.steps / 8).min(self.steps);
        (self.piece_rows() * step).div_ceil(self.steps)
    }

    /// Takes the measured size of a row, if the estimate was far off.
    fn correct(&mut self, measured: u64) {
        if measured > 0 && measured.max(self.row_bytes) / measured.min(self.row_bytes) >= 3 {
            if measured > self.row_bytes {
                self.piece_bytes = self
                    .piece_bytes
                    .max(PIECE_BYTES.min(self.piece_rows() * measured));
            }
            self.row_bytes = measured;
        }
    }
}
