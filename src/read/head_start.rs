//! Decoding the first batches of a reply while the rest is still on its way.
//!
//! A split takes long to arrive, and the cores would be idle until then. What is decoded here
//! belongs to one attempt, and is handed over only once that attempt has proved whole. Whatever
//! goes wrong only ends the head start: the whole reply is there to be decoded, or refused.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use futures::future::BoxFuture;

use super::body::{Body, BodyWriter, Budget, Lease};
use super::decode::Decoder;
use super::ipc::{END_MARKER, IpcStream, message_at};
use crate::error::Result;
use crate::runtime::{self, compute};

/// A batch, and the room that it takes.
pub(super) type Decoded = (RecordBatch, Lease);

#[derive(Default)]
pub(super) struct HeadStart {
    /// Where the schema ends, which is the first message; 0 until it has arrived.
    schema_end: usize,
    /// The next message, as far as its extent is known.
    next: Range<usize>,
    has_ended: bool,
    batches: Vec<BoxFuture<'static, Result<Option<Decoded>>>>,
}

impl HeadStart {
    /// Starts on the batches that `arrived`, the reply so far, has completed.
    pub fn advance(&mut self, arrived: &[u8], decoder: &Arc<Decoder>, budget: &Arc<Budget>) {
        while let Some(message) = self.next_message(arrived) {
            if self.schema_end == 0 {
                self.schema_end = message.len();
                continue;
            }
            let Some(body) = alone(&arrived[..self.schema_end], message, budget) else {
                self.has_ended = true;
                return;
            };
            let (decoder, budget) = (decoder.clone(), budget.clone());
            let work = compute(move || Ok(decode(body, &decoder, &budget)));
            self.batches.push(runtime::spawn(work));
        }
    }

    fn next_message<'a>(&mut self, arrived: &'a [u8]) -> Option<&'a [u8]> {
        if self.next.is_empty() && !self.has_ended {
            let read = |range: Range<u64>| {
                let bytes = arrived.get(range.start as usize..range.end as usize);
                Ok(bytes.map(Buffer::from))
            };
            match message_at(self.next.start as u64, read).transpose()? {
                Ok((metadata, body)) if !metadata.is_empty() => self.next.end = body.end as usize,
                _ => self.has_ended = true,
            }
        }
        let message = arrived.get(self.next.clone()).filter(|_| !self.has_ended)?;
        self.next.start = self.next.end;
        Some(message)
    }

    /// The reply's first batches, without a gap.
    pub async fn finish(self) -> Vec<Decoded> {
        let mut decoded = Vec::new();
        for batch in self.batches {
            let Ok(Some(batch)) = batch.await else { break };
            decoded.push(batch);
        }
        decoded
    }
}

/// A reply of one batch.
fn alone(schema: &[u8], batch: &[u8], budget: &Arc<Budget>) -> Option<Body> {
    let parts = [schema, batch, &END_MARKER];
    let length = parts.iter().map(|part| part.len()).sum();
    let mut writer = BodyWriter::new(budget.spare(length)?, Some(length as u64)).ok()?;
    parts.iter().try_for_each(|part| writer.push(part)).ok()?;
    Some(writer.finish())
}

fn decode(body: Body, decoder: &Decoder, budget: &Arc<Budget>) -> Option<Decoded> {
    let reply = IpcStream::open(body).ok()?;
    // Twice, since views are larger than offsets, and work that cannot be kept is lost.
    let room = budget.spare(reply.bytes() as usize * 2)?;
    let batch = decoder.decode(&reply, 0..1).ok()?.pop()?;
    drop(room);
    let lease = budget.spare(batch.get_array_memory_size())?;
    Some((batch, lease))
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;
    use arrow::ipc::writer::StreamWriter;

    use super::super::ScanOptions;
    use super::super::scan::{ScanDefinition, Source};
    use super::*;
    use crate::runtime::Call;
    use crate::types::{Column, ColumnType};

    const ROWS: i64 = 1000;

    fn batches() -> Vec<RecordBatch> {
        let batch = |index| {
            let ids = Int64Array::from_iter_values(index * ROWS..(index + 1) * ROWS);
            RecordBatch::try_from_iter_with_nullable([("id", Arc::new(ids) as _, true)]).unwrap()
        };
        (0..10).map(batch).collect()
    }

    fn reply() -> Vec<u8> {
        let mut writer = StreamWriter::try_new(Vec::new(), &batches()[0].schema()).unwrap();
        batches().iter().for_each(|b| writer.write(b).unwrap());
        writer.into_inner().unwrap()
    }

    /// What is decoded if `reply` arrives a few bytes at a time.
    fn decoded(reply: &[u8], buffer_bytes: usize) -> Vec<RecordBatch> {
        let columns = vec![Column::new("id", ColumnType::BigInt)];
        let definition = Arc::new(ScanDefinition {
            label: "t".into(),
            columns: columns.clone(),
            partition_levels: 0,
            zone: None,
            window: None,
            stored_bytes: None,
            options: ScanOptions::default(),
            source: Source::Nothing,
        });
        let decoder = Arc::new(Decoder::new(&definition, &columns, None, false).unwrap());
        let (budget, mut head_start) = (Budget::new(buffer_bytes), HeadStart::default());
        for end in (0..reply.len()).step_by(7).chain([reply.len()]) {
            head_start.advance(&reply[..end], &decoder, &budget);
        }
        let finished = Call::new(async { Ok(head_start.finish().await) }).wait();
        finished.unwrap().into_iter().map(|one| one.0).collect()
    }

    #[test]
    fn the_batches_that_have_arrived_are_decoded() {
        let reply = reply();
        assert_eq!(decoded(&reply, 1 << 20), batches());
        assert_eq!(decoded(&reply[..reply.len() - 9], 1 << 20), batches()[..9]);
    }

    #[test]
    fn it_ends_where_the_buffer_is_full() {
        let front = decoded(&reply(), 64 << 10);
        assert!(front.len() < 8);
        assert_eq!(front, batches()[..front.len()]);
    }

    #[test]
    fn a_reply_that_is_compressed_as_a_whole_has_none() {
        let wrapped = zstd::bulk::compress(&reply(), 1).unwrap();
        assert_eq!(decoded(&wrapped, 1 << 20), []);
    }
}
