//! Moves bodies at a capped rate, and breaks connections.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep, sleep_until};

use super::log::InFlight;

/// The time that one slice of a capped body takes: long enough that timers cost little CPU.
const SLICE: Duration = Duration::from_millis(10);
/// How much idle time a transfer may make up for, as a socket's buffer would let it.
const MAX_CREDIT: Duration = Duration::from_millis(100);
/// Timers are no finer than this, so shorter waits are carried over.
const TICK: Duration = Duration::from_millis(1);

struct Pace {
    bytes_per_second: Option<u64>,
    /// When the bytes so far will have passed.
    due: Instant,
}

impl Pace {
    fn new(bytes_per_second: Option<u64>) -> Self {
        Self {
            bytes_per_second: bytes_per_second.map(|rate| rate.max(1)),
            due: Instant::now(),
        }
    }

    fn slice_bytes(&self) -> usize {
        let per_slice = |rate| (rate as f64 * SLICE.as_secs_f64()).ceil() as usize;
        self.bytes_per_second.map_or(usize::MAX, per_slice)
    }

    fn count(&mut self, bytes: usize) {
        if let Some(rate) = self.bytes_per_second {
            let earliest = Instant::now().checked_sub(MAX_CREDIT).unwrap_or(self.due);
            self.due = self.due.max(earliest) + Duration::from_secs_f64(bytes as f64 / rate as f64);
        }
    }

    async fn wait_if_ahead_by(&self, margin: Duration) {
        if self.due > Instant::now() + margin {
            sleep_until(self.due).await;
        }
    }
}

/// The body and its length. Past `limit` it is read but not kept, so the client hears the refusal.
pub(super) async fn receive(
    body: Body,
    bytes_per_second: Option<u64>,
    limit: u64,
) -> Result<(Vec<Bytes>, u64), axum::Error> {
    let mut pace = Pace::new(bytes_per_second);
    let mut frames = body.into_data_stream();
    let (mut kept, mut length) = (Vec::new(), 0);
    while let Some(frame) = frames.next().await.transpose()? {
        length += frame.len() as u64;
        pace.count(frame.len());
        if length <= limit {
            kept.push(frame);
        }
        pace.wait_if_ahead_by(SLICE).await;
    }
    pace.wait_if_ahead_by(TICK).await;
    Ok((kept, length))
}

/// A body made of `parts`. If `break_after` is given, the connection fails after that many bytes.
pub(super) fn send(
    parts: Vec<Bytes>,
    bytes_per_second: Option<u64>,
    break_after: Option<usize>,
    request: InFlight,
) -> Body {
    let mut allowed = break_after.unwrap_or(usize::MAX);
    let parts: VecDeque<Bytes> = parts
        .into_iter()
        .filter_map(|mut part| {
            part.truncate(allowed);
            allowed -= part.len();
            (!part.is_empty()).then_some(part)
        })
        .collect();
    // The request stops counting just before its last byte leaves, so that a client which waits
    // for each reply is never seen with two requests in flight.
    let request = (!parts.is_empty()).then_some(request);
    let state = (parts, Pace::new(bytes_per_second), request);
    let slices = stream::unfold(state, |(mut parts, mut pace, request)| async move {
        let request = request?;
        let mut rest = parts.pop_front()?;
        let slice = rest.split_to(rest.len().min(pace.slice_bytes()));
        if !rest.is_empty() {
            parts.push_front(rest);
        }
        pace.count(slice.len());
        pace.wait_if_ahead_by(TICK).await;
        request.record().bytes_out += slice.len() as u64;
        let request = (!parts.is_empty()).then_some(request);
        Some((Ok(slice), (parts, pace, request)))
    });
    let failure = stream::iter(break_after).then(|_| async {
        // The pause lets what was sent reach the socket before the connection is dropped.
        sleep(TICK).await;
        broken()
    });
    Body::from_stream(slices.chain(failure))
}

/// Closes the connection: a body that fails at once keeps even the head from being sent.
pub(super) fn hang_up() -> Response {
    Response::new(Body::from_stream(stream::iter([broken()])))
}

fn broken() -> io::Result<Bytes> {
    Err(io::ErrorKind::ConnectionReset.into())
}
