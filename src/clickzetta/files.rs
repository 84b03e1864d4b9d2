//! Rows as Parquet files, in the types that the vendor's Python client writes.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float32Type, SchemaRef, TimeUnit};
use bytes::Bytes;
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{ArrowWriter, ArrowWriterOptions};
use parquet::basic::{Compression, Type as PhysicalType, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::{SchemaDescriptor, Type};

use super::keys::{KeyLog, Run};
use super::target::Target;
use crate::error::{Error, Result};
use crate::types::ColumnType;
use crate::types::column_type::{WireUnits, map_type};
use crate::types::fault::{Converted, Fault};
use crate::types::size::batch_bytes;
use crate::types::to_wire::first_null;
use crate::write::chunker::Chunk;
use crate::write::mapping::Mapping;

pub(super) const UNITS: WireUnits = WireUnits {
    timestamp: TimeUnit::Microsecond,
    datetime: TimeUnit::Microsecond,
};
const ROW_GROUP_ROWS: usize = 100_000;
/// A column with more distinct values than this holds is smaller, and sooner done, without one.
const DICTIONARY_BYTES: usize = 32 << 10;
/// Rows are converted in pieces that stay in the CPU's cache.
const PIECE_BYTES: usize = 1 << 20;

pub(super) struct File {
    pub bytes: Bytes,
    pub rows: usize,
}

/// The rows of a chunk that are in no file yet.
pub(super) struct Unwritten {
    batches: VecDeque<RecordBatch>,
    first_row: u64,
}

pub(super) struct Encoder {
    pub target: Target,
    pub mapping: Mapping,
    /// For an upsert.
    pub keys: Option<KeyLog>,
    pub file_bytes: usize,
}

impl From<Chunk> for Unwritten {
    fn from(chunk: Chunk) -> Self {
        Self {
            batches: chunk.batches.into(),
            first_row: chunk.first_row,
        }
    }
}

impl Unwritten {
    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// At most `most_rows`, and fewer if they are large, with their place in the frame.
    fn next_piece(&mut self, most_rows: usize) -> Option<(RecordBatch, u64)> {
        let batch = self.batches.pop_front()?;
        let mut rows = batch.num_rows().min(most_rows);
        while rows > 1 && batch_bytes(&batch, 0..rows) > 4 * PIECE_BYTES {
            rows /= 2;
        }
        if rows < batch.num_rows() {
            (self.batches).push_front(batch.slice(rows, batch.num_rows() - rows));
        }
        self.first_row += rows as u64;
        Some((batch.slice(0, rows), self.first_row - rows as u64))
    }
}

impl Encoder {
    /// One file from the front of `rest`. It takes all, unless the chunk's size was misjudged.
    pub fn encode(&self, rest: &mut Unwritten) -> Result<File> {
        let mut writer = new_writer(&self.target.file_schema).map_err(Error::local)?;
        let types = self.target.columns.iter().map(|column| &column.column_type);
        let row_bytes: usize = types.map(ColumnType::typical_bytes).sum();
        let mut run = self.keys.as_ref().map(Run::new);
        let mut rows = 0;
        while let Some((piece, first_row)) = rest.next_piece(PIECE_BYTES.div_ceil(row_bytes.max(1)))
        {
            let converted = self.target.convert(&self.mapping, &piece, first_row)?;
            if let Some(run) = &mut run {
                run.add(&converted, first_row)?;
            }
            writer.write(&converted).map_err(Error::local)?;
            rows += converted.num_rows();
            if writer.bytes_written() + writer.in_progress_size() > 2 * self.file_bytes {
                break;
            }
        }
        run.as_mut().map(Run::save).transpose()?;
        let bytes = writer.into_inner().map_err(Error::local)?.into();
        Ok(File { bytes, rows })
    }
}

fn new_writer(schema: &SchemaRef) -> parquet::errors::Result<ArrowWriter<Vec<u8>>> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
        .set_dictionary_page_size_limit(DICTIONARY_BYTES)
        // The commit reads every row once, and has nothing to skip.
        .set_statistics_enabled(EnabledStatistics::None)
        .build();
    let converter = ArrowSchemaConverter::new().with_coerce_types(true);
    let layout = with_decimals_as_bytes(converter.convert(schema)?.root_schema());
    let options = ArrowWriterOptions::new()
        .with_properties(properties)
        .with_parquet_schema(SchemaDescriptor::new(layout))
        .with_skip_arrow_metadata(true);
    ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options)
}

/// Parquet allows integers for short decimals, but only this form is known to load.
fn with_decimals_as_bytes(layout: &Type) -> Arc<Type> {
    let mut layout = layout.clone();
    match &mut layout {
        Type::GroupType { fields, .. } => {
            for field in fields {
                *field = with_decimals_as_bytes(field);
            }
        }
        Type::PrimitiveType {
            physical_type,
            type_length,
            precision: digits @ 1..,
            ..
        } => {
            *physical_type = PhysicalType::FIXED_LEN_BYTE_ARRAY;
            *type_length = (10u128.pow(*digits as u32).ilog2() as i32 + 1) / 8 + 1;
        }
        Type::PrimitiveType { .. } => {}
    }
    Arc::new(layout)
}

/// The Arrow type of a column in a file, if the vendor's clients agree on one.
pub(super) fn file_type(column_type: &ColumnType) -> Option<DataType> {
    match column_type {
        ColumnType::Vector { element, dimension } if **element == ColumnType::Float => {
            let bytes = i32::try_from(*dimension).ok()?.checked_mul(4)?;
            Some(DataType::FixedSizeBinary(bytes))
        }
        other => nestable_type(other),
    }
}

fn nestable_type(column_type: &ColumnType) -> Option<DataType> {
    use ColumnType as T;
    let field = |name: &str, inner: &T| Some(Field::new(name, nestable_type(inner)?, true));
    Some(match column_type {
        T::TinyInt | T::SmallInt => DataType::Int32,
        T::Timestamp => DataType::Timestamp(UNITS.timestamp, Some("+00:00".into())),
        T::Array(element) => DataType::List(field("element", element)?.into()),
        T::Map(key, value) => map_type(nestable_type(key)?, nestable_type(value)?),
        T::Struct(members) => {
            let fields = members.iter().map(|(name, member)| field(name, member));
            DataType::Struct(fields.collect::<Option<_>>()?)
        }
        T::Vector { .. } | T::IntervalDayTime | T::LegacyDecimal | T::Blob => return None,
        plain => plain.wire_type(UNITS)?,
    })
}

/// A checked array in its [`file_type`], which holds all its values.
pub(super) fn to_file_form(array: &ArrayRef, file_type: &DataType) -> Converted {
    let DataType::FixedSizeBinary(width) = file_type else {
        return Ok(cast(array, file_type)?);
    };
    let vectors = array.as_list::<i32>();
    if let Some(element) = first_null(vectors.values()) {
        let fault = Fault::value(element, "has a null element");
        return Err(fault.in_list(vectors.value_offsets()));
    }
    let floats = vectors.values().as_primitive::<Float32Type>().values();
    let mut bytes = Vec::with_capacity(array.len() * *width as usize);
    for (row, bounds) in vectors.value_offsets().windows(2).enumerate() {
        let vector = &floats[bounds[0] as usize..bounds[1] as usize];
        bytes.extend(vector.iter().flat_map(|float| float.to_le_bytes()));
        bytes.resize((row + 1) * *width as usize, 0);
    }
    let nulls = array.nulls().cloned();
    Ok(Arc::new(FixedSizeBinaryArray::try_new(
        *width,
        bytes.into(),
        nulls,
    )?))
}
