//! The stored form of values, and its conversion from and to the wire.
//!
//! It is the default wire form, except where that cannot hold every value: text is bytes, a
//! timestamp is a 128-bit count of nanoseconds, and a legacy decimal has all its 54 digits.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Decimal128Array, Int32Array, Int64Array, ListArray,
    MapArray, NullArray, RecordBatch, StructArray, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    DataType, Decimal128Type, Decimal256Type, Field, Fields, Int64Type, Schema, TimeUnit,
};

use super::chunk::Chunk;
use super::definition::Column;
use crate::ColumnType;
use crate::emulator::TimestampLayout;
use crate::emulator::refusal::{Outcome, Refusal, require};
use crate::types::column_type::{WireUnits, second_nano_fields};

pub(in crate::emulator) const NANOS_PER_SECOND: i128 = 1_000_000_000;
pub(in crate::emulator) const WIDE_LEGACY_DECIMAL: DataType = DataType::Decimal256(54, 18);

type Leaf<'a> = &'a dyn Fn(&ArrayRef, &ColumnType) -> Outcome<ArrayRef>;

/// Rebuilds a column with `leaf` applied to each array in it that is not a list, map or struct.
pub(super) fn map_leaves(array: &ArrayRef, kind: &ColumnType, leaf: Leaf) -> Outcome<ArrayRef> {
    let mismatch = || Refusal::invalid(format!("{} cannot be stored as {kind}", array.data_type()));
    let nulls = array.nulls().cloned();
    Ok(match kind {
        ColumnType::Array(_)
        | ColumnType::Vector { .. }
        | ColumnType::Map(..)
        | ColumnType::Struct(_)
            if array.data_type().is_null() =>
        {
            map_leaves(&wire_nulls(kind, array.len()), kind, leaf)?
        }
        ColumnType::Array(element) | ColumnType::Vector { element, .. } => {
            let (offsets, values) = list_parts(array)?.ok_or_else(mismatch)?;
            if let ColumnType::Vector { dimension, .. } = kind {
                let fits = |(row, length)| array.is_null(row) || length == *dimension as usize;
                require!(
                    offsets.lengths().enumerate().all(fits),
                    "a vector does not have {dimension} elements"
                );
            }
            let values = map_leaves(&values, element, leaf)?;
            let field = Field::new("element", values.data_type().clone(), true);
            Arc::new(ListArray::try_new(field.into(), offsets, values, nulls)?)
        }
        ColumnType::Map(key, value) => {
            let (offsets, entries) = list_parts(array)?.ok_or_else(mismatch)?;
            let Some([keys, values]) = entries.as_struct_opt().map(StructArray::columns) else {
                return Err(mismatch());
            };
            let (keys, values) = (
                map_leaves(keys, key, leaf)?,
                map_leaves(values, value, leaf)?,
            );
            let fields = Fields::from(vec![
                Field::new("key", keys.data_type().clone(), false),
                Field::new("value", values.data_type().clone(), true),
            ]);
            let entries = StructArray::try_new(fields.clone(), vec![keys, values], None)?;
            let field = Field::new_struct("entries", fields, false);
            Arc::new(MapArray::try_new(
                field.into(),
                offsets,
                entries,
                nulls,
                false,
            )?)
        }
        ColumnType::Struct(members) => {
            let given = array
                .as_struct_opt()
                .filter(|given| given.num_columns() == members.len());
            let (mut fields, mut children) = (Vec::new(), Vec::new());
            for (child, (name, member)) in given.ok_or_else(mismatch)?.columns().iter().zip(members)
            {
                let child = map_leaves(child, member, leaf)?;
                fields.push(Field::new(name, child.data_type().clone(), true));
                children.push(child);
            }
            Arc::new(StructArray::try_new(fields.into(), children, nulls)?)
        }
        _ => leaf(array, kind)?,
    })
}

/// The offsets of a list or map, counted from 0, and just the children that they span.
fn list_parts(array: &ArrayRef) -> Outcome<Option<(OffsetBuffer<i32>, ArrayRef)>> {
    let (offsets, values): (_, ArrayRef) = match array.data_type() {
        DataType::List(_) => (
            array.as_list::<i32>().offsets(),
            array.as_list::<i32>().values().clone(),
        ),
        DataType::Map(..) => (
            array.as_map().offsets(),
            Arc::new(array.as_map().entries().clone()),
        ),
        DataType::LargeList(field) | DataType::FixedSizeList(field, _) => {
            return list_parts(&cast(array, &DataType::List(field.clone()))?);
        }
        _ => return Ok(None),
    };
    let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
    Ok(Some((
        OffsetBuffer::from_lengths(offsets.lengths()),
        values.slice(first, last - first),
    )))
}

/// A cast that fails rather than make nulls.
pub(in crate::emulator) fn cast(array: &dyn Array, to: &DataType) -> Outcome<ArrayRef> {
    Ok(cast_with_options(
        array,
        to,
        &CastOptions {
            safe: false,
            ..CastOptions::default()
        },
    )?)
}

fn wire_nulls(kind: &ColumnType, length: usize) -> ArrayRef {
    new_null_array(
        &kind
            .wire_type(WireUnits::default())
            .unwrap_or(DataType::Null),
        length,
    )
}

pub(super) fn nulls(kind: &ColumnType, length: usize) -> Outcome<ArrayRef> {
    to_stored(&wire_nulls(kind, length), kind)
}

pub(in crate::emulator) fn nanos_per(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => NANOS_PER_SECOND,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// A type with no wire form keeps only its number of rows.
pub(in crate::emulator) fn to_stored(array: &ArrayRef, kind: &ColumnType) -> Outcome<ArrayRef> {
    match kind.wire_type(WireUnits::default()) {
        Some(_) => map_leaves(array, kind, &leaf_to_stored),
        None => Ok(Arc::new(NullArray::new(array.len()))),
    }
}

fn leaf_to_stored(array: &ArrayRef, kind: &ColumnType) -> Outcome<ArrayRef> {
    use DataType::{Binary, BinaryView, FixedSizeBinary, LargeBinary, Timestamp};

    let wire_type = kind
        .wire_type(WireUnits::default())
        .unwrap_or(DataType::Null);
    match (kind, array.data_type()) {
        (ColumnType::Timestamp | ColumnType::TimestampNtz, Timestamp(unit, _)) => {
            let ticks = cast(array, &DataType::Int64)?;
            let scale = nanos_per(*unit);
            let nanos: Decimal128Array = ticks
                .as_primitive::<Int64Type>()
                .unary(|tick| i128::from(tick) * scale);
            Ok(Arc::new(nanos))
        }
        (ColumnType::Timestamp | ColumnType::TimestampNtz, _) => {
            leaf_to_stored(&cast(array, &wire_type)?, kind)
        }
        (ColumnType::LegacyDecimal, _) => cast(array, &WIDE_LEGACY_DECIMAL),
        (ColumnType::Char(width), _) => {
            let text = cast(array, &DataType::Utf8)?;
            let width = *width as usize;
            let padded = text
                .as_string::<i32>()
                .iter()
                .map(|value| value.map(|value| format!("{value:width$}")));
            Ok(Arc::new(padded.collect::<BinaryArray>()))
        }
        (_, Binary | LargeBinary | BinaryView | FixedSizeBinary(_))
            if wire_type == DataType::Utf8 =>
        {
            cast(array, &Binary)
        }
        _ if wire_type == DataType::Utf8 => cast(&cast(array, &wire_type)?, &Binary),
        _ => cast(array, &wire_type),
    }
}

/// The Arrow forms that one reader gets.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::emulator) struct WireFormat {
    pub units: WireUnits,
    pub timestamp_layout: TimestampLayout,
    pub legacy_decimal_256: bool,
    pub large_strings: bool,
}

impl WireFormat {
    /// The schema that a stream declares.
    pub fn schema(&self, columns: &[Column]) -> Outcome<Schema> {
        let field = |column: &Column| {
            let sample = self.convert(&nulls(&column.kind, 0)?, &column.kind, true)?;
            Ok(Field::new(
                &column.name,
                sample.data_type().clone(),
                column.nullable,
            ))
        };
        Ok(Schema::new(
            columns.iter().map(field).collect::<Outcome<Fields>>()?,
        ))
    }

    /// A batch to send under [`schema`](Self::schema). Its text stays bytes, which IPC lays out in
    /// the same way, so that invalid UTF-8 reaches the client as it would from the service.
    pub fn wire_batch(&self, rows: &Chunk, columns: &[Column]) -> Outcome<RecordBatch> {
        batch(rows, columns, |array, kind| {
            self.convert(array, kind, false)
        })
    }

    /// A batch for use in this process: text is text wherever it is valid.
    pub fn readable_batch(&self, rows: &Chunk, columns: &[Column]) -> Outcome<RecordBatch> {
        batch(rows, columns, |array, kind| {
            self.convert(array, kind, true)
                .or_else(|_| self.convert(array, kind, false))
        })
    }

    fn convert(&self, array: &ArrayRef, kind: &ColumnType, as_text: bool) -> Outcome<ArrayRef> {
        if array.data_type().is_null() {
            return Ok(array.clone());
        }
        map_leaves(array, kind, &|array, kind| match kind {
            ColumnType::Timestamp | ColumnType::TimestampNtz => {
                self.timestamps(array.as_primitive())
            }
            ColumnType::Datetime => {
                let millis = cast(array, &DataType::Int64)?;
                let nanos = millis
                    .as_primitive::<Int64Type>()
                    .unary(|milli| i128::from(milli) * 1_000_000);
                ticks(&nanos, self.units.datetime)
            }
            ColumnType::LegacyDecimal if !self.legacy_decimal_256 => {
                // A value of more than 38 digits is sent as it is, if 128 bits can hold it.
                let narrow = array
                    .as_primitive::<Decimal256Type>()
                    .try_unary::<_, Decimal128Type, _>(|value| {
                        value.to_i128().ok_or_else(|| {
                            Refusal::invalid("a legacy decimal overflows decimal128(38,18)")
                        })
                    })?;
                Ok(Arc::new(narrow.with_precision_and_scale(38, 18)?))
            }
            ColumnType::String
            | ColumnType::Varchar(_)
            | ColumnType::Char(_)
            | ColumnType::Json => {
                let to = match (as_text, self.large_strings) {
                    (true, true) => DataType::LargeUtf8,
                    (true, false) => DataType::Utf8,
                    (false, true) => DataType::LargeBinary,
                    (false, false) => DataType::Binary,
                };
                cast(array, &to)
            }
            _ => Ok(array.clone()),
        })
    }

    fn timestamps(&self, nanos: &Decimal128Array) -> Outcome<ArrayRef> {
        let fields = match self.timestamp_layout {
            TimestampLayout::Integer => return ticks(nanos, self.units.timestamp),
            TimestampLayout::Struct => second_nano_fields(),
            TimestampLayout::Unknown => Fields::from(vec![
                Field::new("high", DataType::Int64, true),
                Field::new("low", DataType::Int32, true),
            ]),
        };
        let seconds: Int64Array = nanos.unary(|value| value.div_euclid(NANOS_PER_SECOND) as i64);
        let rest: Int32Array = nanos.unary(|value| value.rem_euclid(NANOS_PER_SECOND) as i32);
        let children: Vec<ArrayRef> = vec![Arc::new(seconds), Arc::new(rest)];
        Ok(Arc::new(StructArray::try_new(
            fields,
            children,
            nanos.nulls().cloned(),
        )?))
    }
}

/// Times that 64 bits cannot hold wrap around without an error.
fn ticks(nanos: &Decimal128Array, unit: TimeUnit) -> Outcome<ArrayRef> {
    let scale = nanos_per(unit);
    let ticks: Int64Array = nanos.unary(|value| value.div_euclid(scale) as i64);
    cast(&ticks, &DataType::Timestamp(unit, None))
}

fn batch(
    rows: &Chunk,
    columns: &[Column],
    convert: impl Fn(&ArrayRef, &ColumnType) -> Outcome<ArrayRef>,
) -> Outcome<RecordBatch> {
    let converted = rows.arrays().iter().zip(columns).map(|(array, column)| {
        let array =
            convert(array, &column.kind).map_err(|refusal| refusal.in_column(&column.name))?;
        Ok((&column.name, array, true))
    });
    Ok(RecordBatch::try_from_iter_with_nullable(
        converted.collect::<Outcome<Vec<_>>>()?,
    )?)
}
