//! Many pieces in flight, one ordered stream out, in bounded memory.
//!
//! Pieces are launched in order, each with its share of the buffer, and are downloaded whole
//! without waiting for the consumer. They stay compressed until they are near the head of the
//! line, but for a head start. Then they are checked and decoded, and one that fails is fetched
//! again from its start.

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
use super::head_start::Decoded;
use super::ipc::IpcStream;
use super::session::Extent;
use super::sizing::{DECODED_WHOLE, Sizing};
use crate::error::{Error, Result};
use crate::runtime::{self, compute, cores};

/// The pieces in flight at first, when the consumer may want only a few rows.
const CAUTIOUS_WINDOW: usize = 32;
const WINDOW_GROWTH: usize = 3;

pub(super) struct Fetch {
    downloader: Downloader,
    decoder: Arc<Decoder>,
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
            decoder: Arc::new(decoder),
            source,
            row_bytes: AtomicU64::new(0),
        })
    }

    /// The batches of `extent`. Nothing is requested until the stream is polled.
    pub fn stream(self: Arc<Self>, extent: Extent, sizing: Sizing, cautious: bool) -> BatchStream {
        let connections = self.downloader.client.max_connections();
        let decoded_ahead = (cores() * 2).clamp(4, 32);
        let full_window = connections + connections / 8 + decoded_ahead;
        let mut width = match &extent {
            // A second wave of a few splits would take as long as the first.
            Extent::Splits(_) if extent.len() <= CAUTIOUS_WINDOW as u64 / 2 * 3 => full_window,
            _ if cautious => CAUTIOUS_WINDOW.min(full_window),
            _ => full_window,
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
            let piece = match &mut rest {
                Extent::Rows(rows) => Piece::Rows(take_front(rows, sizing.next_rows())),
                Extent::Splits(splits) => Piece::Split(take_front(splits, 1).start),
            };
            let typical = self.downloader.typical();
            let measured = typical.map(|typical| typical.bytes_of(&piece) as u64);
            let bytes = measured.unwrap_or(sizing.guess_bytes(&piece));
            let lease = self.downloader.budget.reserve(bytes as usize).await;
            if line.send(self.start(piece, lease)).is_err() {
                break;
            }
        }
        // No further download needs the buffer now. Row ranges are too short to gain from this.
        if matches!(rest, Extent::Splits(_)) && sizing.is_compressed {
            (self.downloader.early_decoder).get_or_init(|| self.decoder.clone());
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
            mut reply,
            mut retry,
        } = arrival;
        let attempts = async {
            loop {
                let (fetch, wanted) = (self.clone(), piece.clone());
                let early = reply.head_start.finish().await;
                match compute(move || fetch.open(&wanted, reply.body, early)).await {
                    Ok(batches) => return Ok(batches),
                    Err(error) => retry.pause(error).await?,
                }
                reply = self.downloader.again(&piece, &mut retry).await?;
            }
        };
        attempts
            .await
            .map_err(|error| self.while_reading(&piece, error))
    }

    fn while_reading(&self, piece: &Piece, error: Error) -> Error {
        error.during(format_args!("reading {piece} of {}", self.source))
    }

    /// Checks that a reply is whole, and decodes what follows its `early` batches.
    fn open(
        self: Arc<Self>,
        piece: &Piece,
        body: Body,
        early: Vec<Decoded>,
    ) -> Result<BatchStream> {
        let reply = IpcStream::open(body)?;
        let rows = reply.rows();
        if let Piece::Rows(wanted) = piece {
            if rows != wanted.end - wanted.start {
                return Err(Error::protocol(format!("the reply has {rows} rows")));
            }
            self.row_bytes.store(reply.bytes() / rows.max(1), Relaxed);
        }
        let (mut messages, mut batches, mut leases) = (0..reply.batches.len(), vec![], vec![]);
        for stretch in early {
            messages.start += stretch.messages;
            batches.extend(stretch.batches);
            leases.push(stretch.lease);
        }
        if reply.bytes() <= DECODED_WHOLE {
            batches.extend(self.decoder.decode(&reply, std::mem::take(&mut messages))?);
        }
        let front = stream::iter(self.decoder.join(&reply, batches)?).map(move |batch| {
            let _until_handed_over = &leases;
            Ok(batch)
        });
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
        let rest = decoded.map_ok(|batches| stream::iter(batches).map(Ok));
        Ok(front.chain(rest.try_flatten()).boxed())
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
