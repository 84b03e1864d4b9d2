//! The framing of an Arrow IPC reply: checked as a whole before any of it is handed over.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use arrow::ipc::convert::try_fb_to_schema;
use arrow::ipc::reader::read_record_batch;
use arrow::ipc::{MessageHeader, root_as_message};

use super::body::Body;
use crate::error::{Error, Result};

const CONTINUATION: [u8; 4] = [0xFF; 4];
pub(super) const END_MARKER: [u8; 8] = [0xFF, 0xFF, 0xFF, 0xFF, 0, 0, 0, 0];
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xB5, 0x2F, 0xFD];
const LZ4_MAGIC: [u8; 4] = [0x04, 0x22, 0x4D, 0x18];
/// The service cuts batches at 256 MiB, but one row may be larger.
const LARGEST_BATCH: u64 = 4 << 30;
const LARGEST_METADATA: u32 = 64 << 20;

/// A reply that is known to be whole.
pub(super) struct IpcStream {
    body: Body,
    /// With text typed as binary, so that UTF-8 is checked once, and by us.
    pub schema: SchemaRef,
    pub batches: Vec<BatchMessage>,
}

pub(super) struct BatchMessage {
    metadata: Buffer,
    body: Range<u64>,
    pub rows: u64,
    /// The size once decompressed.
    pub bytes: u64,
}

impl IpcStream {
    pub fn open(mut body: Body) -> Result<Self> {
        // The vendor's clients disagree on whether the buffers or the whole body are compressed.
        let magic = body.read(0..4)?.ok_or_else(cut_short)?;
        if *magic == ZSTD_MAGIC || *magic == LZ4_MAGIC {
            body = body.decompress(*magic == ZSTD_MAGIC)?;
        }

        let (mut position, mut schema, mut batches) = (0, None, Vec::new());
        loop {
            let (metadata, place) =
                message_at(position, |range| body.read(range))?.ok_or_else(cut_short)?;
            if metadata.is_empty() {
                let schema = schema.ok_or_else(|| corrupt("it has no schema"))?;
                return Ok(Self {
                    body,
                    schema,
                    batches,
                });
            }
            let message = root_as_message(&metadata).map_err(corrupt)?;
            position = place.end;
            match (message.header_type(), &schema) {
                (MessageHeader::Schema, None) => schema = Some(binary_schema(&message)?),
                (MessageHeader::RecordBatch, Some(_)) => {
                    batches.push(BatchMessage::measure(&body, metadata.clone(), place)?);
                }
                (other, _) => return Err(corrupt(format_args!("it has an unexpected {other:?}"))),
            }
        }
    }

    pub fn rows(&self) -> u64 {
        self.batches.iter().map(|batch| batch.rows).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.batches.iter().map(|batch| batch.bytes).sum()
    }

    /// Decodes and validates the columns at `projection` of one batch.
    pub fn decode(&self, batch: &BatchMessage, projection: &[usize]) -> Result<RecordBatch> {
        let bytes = self.body.read(batch.body.clone())?.ok_or_else(cut_short)?;
        let message = root_as_message(&batch.metadata).map_err(corrupt)?;
        let header = message
            .header_as_record_batch()
            .ok_or_else(|| corrupt("a batch is empty"))?;
        // Arrow's reader is slower with a projection, by the square of the columns.
        let is_whole = projection.iter().copied().eq(0..self.schema.fields().len());
        let projection = (!is_whole).then_some(projection);
        read_record_batch(
            &bytes,
            header,
            self.schema.clone(),
            &HashMap::new(),
            projection,
            &message.version(),
        )
        .map_err(corrupt)
    }
}

impl BatchMessage {
    fn measure(body: &Body, metadata: Buffer, place: Range<u64>) -> Result<Self> {
        let message = root_as_message(&metadata).map_err(corrupt)?;
        let header = message
            .header_as_record_batch()
            .ok_or_else(|| corrupt("a batch is empty"))?;
        let rows = u32::try_from(header.length()).map_err(|_| absurd())?.into();
        let mut bytes: u64 = 0;
        for buffer in header.buffers().into_iter().flatten() {
            let [offset, length] = [buffer.offset(), buffer.length()].map(|number| number as u64);
            if offset.saturating_add(length) > place.end - place.start {
                return Err(corrupt("a buffer lies outside its batch"));
            }
            let mut size = length;
            if header.compression().is_some() && length >= 8 {
                let start = place.start + offset;
                let prefix = body.read(start..start + 8)?.ok_or_else(cut_short)?;
                let stated = i64::from_le_bytes(prefix[..].try_into().map_err(corrupt)?);
                // -1 marks a buffer that was left as it is.
                size = if stated == -1 { length } else { stated as u64 };
            }
            bytes = bytes.saturating_add(size);
        }
        if bytes > LARGEST_BATCH {
            return Err(absurd());
        }
        Ok(Self {
            metadata,
            body: place,
            rows,
            bytes,
        })
    }
}

/// The metadata of the message at `position`, and the place of its body. The end marker has no
/// metadata. `None` if `read`, which gives the reply's bytes, does not reach that far.
pub(super) fn message_at(
    position: u64,
    read: impl Fn(Range<u64>) -> Result<Option<Buffer>>,
) -> Result<Option<(Buffer, Range<u64>)>> {
    let Some(prefix) = read(position..position + 8)? else {
        return Ok(None);
    };
    let size = u32::from_le_bytes([prefix[4], prefix[5], prefix[6], prefix[7]]);
    if prefix[..4] != CONTINUATION || size > LARGEST_METADATA {
        return Err(corrupt("a message does not start where it should"));
    }
    let start = position + 8 + u64::from(size);
    let Some(metadata) = read(position + 8..start)? else {
        return Ok(None);
    };
    let length = match size {
        0 => 0,
        _ => root_as_message(&metadata).map_err(corrupt)?.bodyLength(),
    };
    let length = u64::try_from(length).ok().filter(|n| *n <= LARGEST_BATCH);
    Ok(Some((metadata, start..start + length.ok_or_else(absurd)?)))
}

fn binary_schema(message: &arrow::ipc::Message<'_>) -> Result<SchemaRef> {
    let header = message
        .header_as_schema()
        .ok_or_else(|| corrupt("its schema is empty"))?;
    let schema = try_fb_to_schema(header).map_err(corrupt)?;
    Ok(Arc::new(Schema::new(
        schema.fields().iter().map(as_binary).collect::<Vec<_>>(),
    )))
}

fn as_binary(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Utf8 => DataType::Binary,
        DataType::LargeUtf8 => DataType::LargeBinary,
        DataType::List(item) => DataType::List(as_binary(item)),
        DataType::LargeList(item) => DataType::LargeList(as_binary(item)),
        DataType::Map(entry, sorted) => DataType::Map(as_binary(entry), *sorted),
        DataType::Struct(members) => DataType::Struct(members.iter().map(as_binary).collect()),
        _ => return field.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

fn cut_short() -> Error {
    Error::protocol("the reply ends before its end marker")
}

fn absurd() -> Error {
    corrupt("a batch claims more than the limit of 4 GiB")
}

fn corrupt(cause: impl std::fmt::Display) -> Error {
    Error::protocol(format!("the reply is not a valid Arrow stream: {cause}"))
}
