//! How many bytes rows take on the wire, before compression.

use std::ops::Range;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use super::ColumnType;
use super::column_type::WireUnits;
use super::nested::list_layout;

const OFFSET_BYTES: usize = 4;
const SAMPLES: usize = 16;

/// The size of `rows` of `batch`, whatever larger buffers they point into.
pub(crate) fn batch_bytes(batch: &RecordBatch, rows: Range<usize>) -> usize {
    batch
        .columns()
        .iter()
        .map(|column| array_bytes(column, rows.clone()))
        .sum()
}

/// The size of an average row, from a few of them.
pub(crate) fn sampled_row_bytes(batch: &RecordBatch) -> usize {
    let rows = (0..batch.num_rows()).step_by(batch.num_rows().div_ceil(SAMPLES).max(1));
    let count = rows.len().max(1);
    (rows
        .map(|row| batch_bytes(batch, row..row + 1))
        .sum::<usize>()
        / count)
        .max(1)
}

/// `batches`, which take `bytes` in all, as one batch if on average they are below `small`.
pub(crate) fn join_if_small(
    batches: Vec<RecordBatch>,
    bytes: usize,
    small: usize,
) -> Result<Vec<RecordBatch>, ArrowError> {
    if batches.len() > 1 && bytes / batches.len() < small {
        return Ok(vec![concat_batches(batches[0].schema_ref(), &batches)?]);
    }
    Ok(batches)
}

fn array_bytes(array: &dyn Array, rows: Range<usize>) -> usize {
    let count = rows.len();
    let of_views = |views: &[u128]| -> usize {
        views[rows.clone()]
            .iter()
            .map(|view| *view as u32 as usize + OFFSET_BYTES)
            .sum()
    };
    let narrow =
        |offsets: &[i32]| (offsets[rows.end] - offsets[rows.start]) as usize + count * OFFSET_BYTES;
    let wide =
        |offsets: &[i64]| (offsets[rows.end] - offsets[rows.start]) as usize + count * OFFSET_BYTES;
    match array.data_type() {
        DataType::Utf8View => of_views(array.as_string_view().views()),
        DataType::BinaryView => of_views(array.as_binary_view().views()),
        DataType::Utf8 => narrow(array.as_string::<i32>().value_offsets()),
        DataType::Binary => narrow(array.as_binary::<i32>().value_offsets()),
        DataType::LargeUtf8 => wide(array.as_string::<i64>().value_offsets()),
        DataType::LargeBinary => wide(array.as_binary::<i64>().value_offsets()),
        DataType::Struct(_) => {
            let members = array.as_struct().columns().iter();
            members
                .map(|member| array_bytes(member, rows.clone()))
                .sum()
        }
        DataType::Dictionary(..) => {
            let slice = array.slice(rows.start, count);
            let dictionary = slice.as_any_dictionary();
            if dictionary.values().is_empty() {
                return count;
            }
            let keys = dictionary.normalized_keys().into_iter();
            keys.map(|key| array_bytes(dictionary.values(), key..key + 1))
                .sum()
        }
        other => match list_layout(array) {
            Some((elements, start)) => {
                count * OFFSET_BYTES + array_bytes(elements, start(rows.start)..start(rows.end))
            }
            None => count * other.primitive_width().unwrap_or(1),
        },
    }
}

impl ColumnType {
    /// A guess at the size of one value, for when nothing has been measured yet.
    pub(crate) fn typical_bytes(&self) -> usize {
        const TYPICAL_ELEMENTS: usize = 3;
        const TYPICAL_TEXT: usize = 16;
        let bytes = match self {
            Self::Array(element) => OFFSET_BYTES + TYPICAL_ELEMENTS * element.typical_bytes(),
            Self::Map(key, value) => {
                TYPICAL_ELEMENTS * (key.typical_bytes() + value.typical_bytes())
            }
            Self::Struct(members) => members
                .iter()
                .map(|(_, member)| member.typical_bytes())
                .sum(),
            Self::Vector { element, dimension } => element.typical_bytes() * *dimension as usize,
            Self::Boolean => 1,
            plain => (plain.wire_type(WireUnits::default()))
                .and_then(|data_type| data_type.primitive_width())
                .unwrap_or(TYPICAL_TEXT),
        };
        bytes.min(1 << 24)
    }
}
