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

/// Small messages are decoded together, once they have this many bytes.
const STRETCH_BYTES: usize = 64 << 10;

/// A stretch of a reply's batches.
pub(super) struct Decoded {
    pub messages: usize,
    pub batches: Vec<RecordBatch>,
    pub lease: Lease,
}

#[derive(Default)]
pub(super) struct HeadStart {
    /// Where the schema ends, which is the first message; 0 until it has arrived.
    schema_end: usize,
    /// Whole messages that have not been started on.
    waiting: Range<usize>,
    /// Where the message after those ends, once that is known.
    next_end: Option<usize>,
    has_ended: bool,
    stretches: Vec<BoxFuture<'static, Result<Option<Decoded>>>>,
}

impl HeadStart {
    /// Starts on the batches that `arrived`, the reply so far, has completed.
    pub fn advance(&mut self, arrived: &[u8], decoder: &Arc<Decoder>, budget: &Arc<Budget>) {
        while let Some(end) = self.end_of_next_message(arrived) {
            if self.schema_end == 0 {
                (self.schema_end, self.waiting.start) = (end, end);
            }
            self.waiting.end = end;
        }
        // The last batches gain nothing, since the whole reply is there.
        if self.has_ended || self.waiting.len() < STRETCH_BYTES {
            return;
        }
        let stretch = &arrived[self.waiting.clone()];
        self.waiting.start = self.waiting.end;
        let Some(body) = as_reply(&arrived[..self.schema_end], stretch, budget) else {
            self.has_ended = true;
            return;
        };
        let (decoder, budget) = (decoder.clone(), budget.clone());
        let work = compute(move || Ok(decode(body, &decoder, &budget)));
        self.stretches.push(runtime::spawn(work));
    }

    /// `None` until all of it has arrived.
    fn end_of_next_message(&mut self, arrived: &[u8]) -> Option<usize> {
        if self.next_end.is_none() && !self.has_ended {
            let read = |range: Range<u64>| {
                let bytes = arrived.get(range.start as usize..range.end as usize);
                Ok(bytes.map(Buffer::from))
            };
            match message_at(self.waiting.end as u64, read).transpose()? {
                Ok((metadata, body)) if !metadata.is_empty() => {
                    self.next_end = Some(body.end as usize)
                }
                _ => self.has_ended = true,
            }
        }
        self.next_end.take_if(|end| *end <= arrived.len())
    }

    /// The reply's first stretches, without a gap.
    pub async fn finish(self) -> Vec<Decoded> {
        let mut decoded = Vec::new();
        for stretch in self.stretches {
            let Ok(Some(stretch)) = stretch.await else {
                break;
            };
            decoded.push(stretch);
        }
        decoded
    }
}

fn as_reply(schema: &[u8], batches: &[u8], budget: &Arc<Budget>) -> Option<Body> {
    let parts = [schema, batches, &END_MARKER];
    let length = parts.iter().map(|part| part.len()).sum();
    let mut writer = BodyWriter::new(budget.spare(length)?, Some(length as u64)).ok()?;
    parts.iter().try_for_each(|part| writer.push(part)).ok()?;
    Some(writer.finish())
}

fn decode(body: Body, decoder: &Decoder, budget: &Arc<Budget>) -> Option<Decoded> {
    let reply = IpcStream::open(body).ok()?;
    let messages = reply.batches.len();
    // Twice, since views are larger than offsets, and work that cannot be kept is lost.
    let room = budget.spare(reply.bytes() as usize * 2)?;
    let batches = decoder.decode(&reply, 0..messages).ok()?;
    let batches = decoder.join(&reply, batches).ok()?;
    drop(room);
    let lease = budget.spare(batches.iter().map(RecordBatch::get_array_memory_size).sum())?;
    Some(Decoded {
        messages,
        batches,
        lease,
    })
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

    const ROWS: i64 = 20_000;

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

    /// What is decoded if `reply` arrives a little at a time.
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
        for end in (0..reply.len()).step_by(1001).chain([reply.len()]) {
            head_start.advance(&reply[..end], &decoder, &budget);
        }
        let finished = Call::new(async { Ok(head_start.finish().await) }).wait();
        finished
            .unwrap()
            .into_iter()
            .flat_map(|one| one.batches)
            .collect()
    }

    #[test]
    fn the_batches_that_have_arrived_are_decoded() {
        let reply = reply();
        assert_eq!(decoded(&reply[..reply.len() - 8], 1 << 30), batches());
        assert_eq!(decoded(&reply[..reply.len() - 9], 1 << 30), batches()[..9]);
    }

    #[test]
    fn it_ends_where_the_buffer_is_full() {
        let front = decoded(&reply(), 1 << 20);
        assert!(front.len() < 7);
        assert_eq!(front, batches()[..front.len()]);
    }

    #[test]
    fn a_reply_that_is_compressed_as_a_whole_has_none() {
        let wrapped = zstd::bulk::compress(&reply(), 1).unwrap();
        assert_eq!(decoded(&wrapped, 1 << 30), []);
    }
}
