//! The columns that a stream expects, and the IPC body that carries them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use arrow::ipc::{CompressionType, MetadataVersion};
use bytes::Bytes;

use super::target::{OPERATION, Target};
use crate::client::write_api::{TypeInfo, WriteSchema};
use crate::error::{Error, ErrorKind, Result};
use crate::options::Compression;
use crate::types::size::{batch_bytes, join_if_small};

/// Smaller batches are joined before they are encoded, since each is compressed on its own.
const SMALL_BATCH_BYTES: usize = 256 << 10;
const ZSTD_LEVEL: i32 = 1;

pub(super) struct Layout {
    /// For each column of the stream, its position in a converted batch and its description.
    pub columns: Vec<(usize, TypeInfo)>,
    schema: SchemaRef,
    pub cell_bytes: Option<usize>,
}

impl Layout {
    /// `in_one_partition` says that the session names every level, so that rows need carry none.
    pub fn new(target: &Target, stream: &WriteSchema, in_one_partition: bool) -> Result<Self> {
        let changed = |what: String| {
            let message = format!(
                "{what}, so the table may have changed since the write began. Run it again"
            );
            Error::new(ErrorKind::TableChanged, message)
        };
        let positions = target.columns.iter().enumerate();
        let mut unplaced: HashMap<String, usize> = positions
            .map(|(at, c)| (c.name.to_lowercase(), at))
            .collect();
        let (mut columns, mut fields) = (Vec::new(), Vec::new());
        for info in stream.columns() {
            let position = unplaced.remove(&info.member_name.to_lowercase());
            let position = position.filter(|at| {
                target.columns[*at]
                    .column_type
                    .agrees_with(&info.column_type())
            });
            let position = position.ok_or_else(|| {
                changed(format!(
                    "the service expects a column {:?} of type {}",
                    info.member_name,
                    info.column_type()
                ))
            })?;
            fields.push(
                target
                    .schema
                    .field(position)
                    .clone()
                    .with_name(&info.member_name),
            );
            columns.push((position, info.clone()));
        }
        let is_spare = |(name, at): &(&String, &usize)| {
            in_one_partition && target.carried_levels().contains(at)
                || *name == OPERATION && target.options.mode == super::WriteMode::Overwrite
        };
        if let Some((name, _)) = unplaced.iter().find(|entry| !is_spare(entry)) {
            return Err(changed(format!(
                "the service has no place for the column {name:?}"
            )));
        }
        Ok(Self {
            columns,
            schema: Arc::new(Schema::new(fields)),
            cell_bytes: stream
                .max_field_size
                .and_then(|size| size.try_into().ok())
                .filter(|size| *size > 0),
        })
    }

    /// The body of one request.
    pub fn encode(&self, batches: &[RecordBatch], compression: Compression) -> Result<Bytes> {
        let arrange = |batch: &RecordBatch| {
            let arrays = self
                .columns
                .iter()
                .map(|(position, _)| batch.column(*position).clone());
            RecordBatch::try_new(self.schema.clone(), arrays.collect())
        };
        let batches = batches.iter().map(arrange).collect::<Result<Vec<_>, _>>()?;
        let bytes: usize = batches
            .iter()
            .map(|batch| batch_bytes(batch, 0..batch.num_rows()))
            .sum();
        let batches = join_if_small(batches, bytes, SMALL_BATCH_BYTES)?;
        encode_stream(&self.schema, &batches, compression, bytes)
    }
}

/// A complete IPC stream, with compressed buffers. `bytes` is about their size before that.
pub(super) fn encode_stream(
    schema: &Schema,
    batches: &[RecordBatch],
    compression: Compression,
    bytes: usize,
) -> Result<Bytes> {
    let options = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?;
    let (options, expected) = match compression {
        Compression::Uncompressed => (options, bytes + bytes / 16),
        Compression::Lz4 => (
            options.try_with_compression(Some(CompressionType::LZ4_FRAME))?,
            bytes / 2,
        ),
        Compression::Zstd => {
            let options = options.try_with_compression(Some(CompressionType::ZSTD))?;
            (
                options.try_with_compression_level(Some(ZSTD_LEVEL))?,
                bytes / 3,
            )
        }
    };
    let mut writer =
        StreamWriter::try_new_with_options(Vec::with_capacity(expected), schema, options)?;
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    Ok(writer.into_inner()?.into())
}
