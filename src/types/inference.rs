//! The MaxCompute type for a frame's column, when a table is made from the frame.

use arrow::datatypes::{DataType, TimeUnit};

use super::ColumnType;
use super::column_type::MAX_NESTING;

/// The type that holds every value of `data_type`, or `None` where MaxCompute has none.
pub(crate) fn infer(data_type: &DataType) -> Option<ColumnType> {
    infer_within(data_type, MAX_NESTING)
}

fn infer_within(data_type: &DataType, levels: usize) -> Option<ColumnType> {
    use {ColumnType as T, DataType as A};
    let inner = |data_type: &DataType| infer_within(data_type, levels.checked_sub(1)?);
    Some(match data_type {
        A::Boolean => T::Boolean,
        A::Int8 => T::TinyInt,
        A::Int16 | A::UInt8 => T::SmallInt,
        A::Int32 | A::UInt16 => T::Int,
        A::Int64 | A::UInt32 => T::BigInt,
        A::UInt64 => T::Decimal {
            precision: 20,
            scale: 0,
        },
        A::Float16 | A::Float32 => T::Float,
        A::Float64 => T::Double,
        A::Decimal128(precision, scale) if *scale >= 0 => T::Decimal {
            precision: *precision,
            scale: *scale,
        },
        A::Utf8 | A::LargeUtf8 | A::Utf8View | A::Null => T::String,
        A::Binary | A::LargeBinary | A::BinaryView => T::Binary,
        A::Date32 => T::Date,
        A::Timestamp(_, None) => T::TimestampNtz,
        A::Timestamp(TimeUnit::Second | TimeUnit::Millisecond, _) => T::Datetime,
        A::Timestamp(..) => T::Timestamp,
        A::Duration(_) => T::IntervalDayTime,
        A::Dictionary(_, values) => inner(values)?,
        A::List(item) | A::LargeList(item) | A::FixedSizeList(item, _) => {
            T::Array(inner(item.data_type())?.into())
        }
        A::Map(entry, _) => match inner(entry.data_type())? {
            T::Struct(pair) if pair.len() == 2 => {
                T::Map(pair[0].1.clone().into(), pair[1].1.clone().into())
            }
            _ => return None,
        },
        A::Struct(fields) if !fields.is_empty() => {
            let members = fields
                .iter()
                .map(|f| Some((f.name().clone(), inner(f.data_type())?)));
            T::Struct(members.collect::<Option<_>>()?)
        }
        _ => return None,
    })
}
