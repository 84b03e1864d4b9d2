//! From the arrays that the service sends to the ones that Polars takes without a copy.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeListArray, Int64Array, LargeListArray, MapArray,
    StructArray, UInt32Array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};

use super::column_type::{WireUnits, map_type};
use super::fault::{Converted, Fault};
use super::nested::{ListParts, member};
use super::time::{self, Digits};
use super::{Column, ColumnType, numbers, strings};
use crate::error::{Error, ErrorKind, Result};

/// The choices that a reader makes about types.
#[derive(Clone, Debug)]
pub(crate) struct Reading {
    pub unit: TimeUnit,
    /// The zone that instants carry.
    pub zone: Option<Arc<str>>,
    pub text_as_binary: bool,
    pub maps_as_lists: bool,
}

impl Reading {
    pub fn data_type(&self, column_type: &ColumnType) -> DataType {
        use ColumnType as T;
        match column_type {
            T::String | T::Varchar(_) | T::Char(_) | T::Json if !self.text_as_binary => {
                DataType::Utf8View
            }
            T::Datetime => DataType::Timestamp(TimeUnit::Millisecond, self.zone.clone()),
            T::Timestamp => DataType::Timestamp(self.unit, self.zone.clone()),
            T::TimestampNtz => DataType::Timestamp(self.unit, None),
            T::IntervalDayTime => DataType::Duration(self.unit),
            T::Array(element) => DataType::LargeList(item(self.data_type(element))),
            T::Vector { element, dimension } => {
                DataType::FixedSizeList(item(self.data_type(element)), *dimension as i32)
            }
            T::Map(key, value) => match map_type(self.data_type(key), self.data_type(value)) {
                DataType::Map(entry, _) if self.maps_as_lists => {
                    DataType::LargeList(item(entry.data_type().clone()))
                }
                map => map,
            },
            T::Struct(members) => {
                let field =
                    |(name, member): &(String, T)| Field::new(name, self.data_type(member), true);
                DataType::Struct(members.iter().map(field).collect())
            }
            plain => (plain.wire_type(WireUnits::default()))
                .filter(|wire| wire.is_primitive() || *wire == DataType::Boolean)
                .unwrap_or(DataType::BinaryView),
        }
    }

    /// Converts a column as it was decoded, with its text still unchecked and typed as binary.
    pub fn convert(
        &self,
        array: &ArrayRef,
        column: &Column,
        target: &DataType,
    ) -> Result<ArrayRef> {
        let Column {
            name, column_type, ..
        } = column;
        convert(array, column_type, target).map_err(|fault| match fault {
            Fault::Type(_) => Error::unsupported(format!(
                "column {name:?} ({column_type}) arrived in a layout that is not known: {}. \
                 Leave it out, or cast it in SQL",
                array.data_type()
            )),
            Fault::Value { reason, .. } => unreadable_value(name, &reason),
        })
    }
}

/// The error for a value that Polars cannot hold, with the option that gets around it.
pub(crate) fn unreadable_value(column: &str, reason: &str) -> Error {
    let remedy = if reason == time::BEYOND_NANOSECONDS {
        "Scan with time_unit=\"us\"".to_owned()
    } else if reason.contains("UTF-8") {
        format!("Read its bytes with schema_overrides={{{column:?}: pl.Binary}}")
    } else {
        "Leave the column out, or cast it in SQL and use scan_maxstorage_query".to_owned()
    };
    Error::new(
        ErrorKind::InvalidValue,
        format!("a value of column {column:?} {reason}"),
    )
    .advise(remedy)
}

fn item(data_type: DataType) -> FieldRef {
    Arc::new(Field::new_list_field(data_type, true))
}

fn convert(array: &ArrayRef, column_type: &ColumnType, target: &DataType) -> Converted {
    use ColumnType as T;
    let is_padded = matches!(column_type, T::Char(_));
    Ok(match (column_type, target) {
        (_, DataType::Utf8View) => strings::to_string_views(bytes(array)?.as_binary(), is_padded)?,
        (_, DataType::BinaryView) => {
            Arc::new(strings::to_views(bytes(array)?.as_binary(), is_padded))
        }
        (_, DataType::Timestamp(unit, _) | DataType::Duration(unit)) => {
            time::retype(&ticks(array, *unit)?, target.clone())?
        }
        (T::Array(element), DataType::LargeList(field)) => {
            let parts = ListParts::of(array)?;
            let elements = parts.convert(|all| convert(all, element, field.data_type()))?;
            large_list(field, parts, elements)?
        }
        (T::Vector { element, .. }, DataType::FixedSizeList(field, size)) => {
            let parts = ListParts::of(array)?;
            parts.require_length(*size as usize)?;
            let elements = parts.convert(|all| convert(all, element, field.data_type()))?;
            fixed_size_list(field, *size, parts, elements)?
        }
        (T::Map(key, value), DataType::Map(field, _) | DataType::LargeList(field)) => {
            let parts = ListParts::of(array)?;
            let entries = convert_members(&parts.elements, [&**key, value], field.data_type())?;
            match target {
                DataType::LargeList(_) => large_list(field, parts, Arc::new(entries))?,
                _ => Arc::new(MapArray::try_new(
                    field.clone(),
                    parts.offsets,
                    entries,
                    parts.nulls,
                    false,
                )?),
            }
        }
        (T::Struct(members), _) => Arc::new(convert_members(
            array,
            members.iter().map(|(_, member)| member),
            target,
        )?),
        (T::LegacyDecimal, _) if array.data_type() == target => {
            numbers::check_precision(array)?;
            array.clone()
        }
        (T::Decimal { .. } | T::LegacyDecimal, _) if array.data_type().is_decimal() => {
            numbers::convert_exactly(array, target)?
        }
        _ if array.data_type() == target => array.clone(),
        _ => return Err(Fault::wrong_type()),
    })
}

fn bytes(array: &ArrayRef) -> Converted {
    match array.data_type() {
        DataType::Binary => Ok(array.clone()),
        DataType::LargeBinary => Ok(cast(array, &DataType::Binary)?),
        _ => Err(Fault::wrong_type()),
    }
}

fn ticks(array: &ArrayRef, unit: TimeUnit) -> Converted<Int64Array> {
    match array.data_type() {
        DataType::Timestamp(sent, _) | DataType::Duration(sent) => {
            time::rescale(time::ticks(array)?, *sent, unit, Digits::Drop)
        }
        DataType::Struct(_) => time::from_second_nano(array.as_struct(), unit),
        _ => Err(Fault::wrong_type()),
    }
}

fn convert_members<'a>(
    array: &ArrayRef,
    types: impl IntoIterator<Item = &'a ColumnType>,
    target: &DataType,
) -> Converted<StructArray> {
    let (Some(array), DataType::Struct(fields)) = (array.as_struct_opt(), target) else {
        return Err(Fault::wrong_type());
    };
    if array.num_columns() != fields.len() {
        return Err(Fault::wrong_type());
    }
    let members =
        (types.into_iter().zip(fields).enumerate()).map(|(index, (member_type, field))| {
            convert(&member(array, index)?, member_type, field.data_type())
        });
    let members = members.collect::<Converted<_>>()?;
    Ok(StructArray::try_new(
        fields.clone(),
        members,
        array.nulls().cloned(),
    )?)
}

fn large_list(field: &FieldRef, parts: ListParts, elements: ArrayRef) -> Converted {
    let offsets = OffsetBuffer::new(parts.offsets.iter().map(|at| i64::from(*at)).collect());
    Ok(Arc::new(LargeListArray::try_new(
        field.clone(),
        offsets,
        elements,
        parts.nulls,
    )?))
}

fn fixed_size_list(
    field: &FieldRef,
    size: i32,
    parts: ListParts,
    mut elements: ArrayRef,
) -> Converted {
    // Here a null takes as much room as a vector.
    if let Some(nulls) = parts.nulls.as_ref().filter(|nulls| nulls.null_count() > 0) {
        let rows = nulls.iter().zip(parts.offsets.iter());
        let positions: UInt32Array = rows
            .flat_map(|(valid, start)| {
                (0..size).map(move |step| valid.then_some((start + step) as u32))
            })
            .collect();
        elements = take(&elements, &positions, None)?;
    }
    Ok(Arc::new(FixedSizeListArray::try_new(
        field.clone(),
        size,
        elements,
        parts.nulls,
    )?))
}
