//! What a write must satisfy: exact Arrow types, and values within each type's limits.

use std::ops::RangeInclusive;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{max, min};
use arrow::datatypes::{DataType, Decimal128Type, Int64Type, Schema};

use super::cells::{self, WIDE_LEGACY_DECIMAL};
use super::definition::Column;
use crate::ColumnType;
use crate::emulator::refusal::{Outcome, require};
use crate::types::column_type::WireUnits;

/// 0001-01-01 to 9999-12-31.
const DAYS: RangeInclusive<i64> = -719_162..=2_932_896;
const MILLIS_PER_DAY: i64 = 86_400_000;

pub(super) fn check_schema(given: &Schema, columns: &[Column], units: WireUnits) -> Outcome<()> {
    let given_names: Vec<&String> = given.fields().iter().map(|field| field.name()).collect();
    let names: Vec<&String> = columns.iter().map(|column| &column.name).collect();
    require!(
        given_names == names,
        "the columns must be {names:?}, not {given_names:?}"
    );
    for (field, Column { name, kind, .. }) in given.fields().iter().zip(columns) {
        let given = field.data_type();
        require!(
            is_wire_type(given, kind, units),
            "column {name}: {given} is not the Arrow type of {kind}"
        );
    }
    Ok(())
}

/// The names of a list's or map's children are free, because the vendor's clients differ in them.
fn is_wire_type(given: &DataType, kind: &ColumnType, units: WireUnits) -> bool {
    match (kind, given) {
        (
            ColumnType::Array(element) | ColumnType::Vector { element, .. },
            DataType::List(field),
        ) => is_wire_type(field.data_type(), element, units),
        (ColumnType::Map(key, value), DataType::Map(entries, _)) => match entries.data_type() {
            DataType::Struct(pair) if pair.len() == 2 => {
                is_wire_type(pair[0].data_type(), key, units)
                    && is_wire_type(pair[1].data_type(), value, units)
            }
            _ => false,
        },
        (ColumnType::Struct(members), DataType::Struct(fields)) => {
            members.len() == fields.len()
                && members.iter().zip(fields).all(|((name, member), field)| {
                    name == field.name() && is_wire_type(field.data_type(), member, units)
                })
        }
        // PyODPS writes this form.
        (ColumnType::LegacyDecimal, _) if *given == WIDE_LEGACY_DECIMAL => true,
        _ => kind.wire_type(units).as_ref() == Some(given),
    }
}

/// Checks the values of a column that passed [`check_schema`].
pub(super) fn check_values(
    array: &ArrayRef,
    kind: &ColumnType,
    max_field_bytes: usize,
) -> Outcome<()> {
    let check = |array: &ArrayRef, kind: &ColumnType| {
        check_leaf(array, kind, max_field_bytes).map(|()| array.clone())
    };
    cells::map_leaves(array, kind, &check).map(drop)
}

fn check_leaf(array: &ArrayRef, kind: &ColumnType, max_field_bytes: usize) -> Outcome<()> {
    let longest = match array.data_type() {
        DataType::Utf8 => array.as_string::<i32>().offsets().lengths().max(),
        DataType::Binary => array.as_binary::<i32>().offsets().lengths().max(),
        _ => None,
    };
    let longest = longest.unwrap_or_default();
    require!(
        longest <= max_field_bytes,
        "a value has {longest} bytes, and the limit is {max_field_bytes}"
    );

    let range = match (kind, array.data_type()) {
        (ColumnType::Varchar(limit) | ColumnType::Char(limit), _) if longest > *limit as usize => {
            let mut values = array.as_string::<i32>().iter().flatten();
            require!(
                values.all(|text| text.chars().count() <= *limit as usize),
                "a value is too long for {kind}"
            );
            return Ok(());
        }
        (ColumnType::Json, _) => {
            let is_json = |text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
            require!(
                array.as_string::<i32>().iter().flatten().all(is_json),
                "a value is not JSON"
            );
            return Ok(());
        }
        (_, DataType::Decimal128(precision, _)) => {
            return Ok(array
                .as_primitive::<Decimal128Type>()
                .validate_decimal_precision(*precision)?);
        }
        (ColumnType::BigInt, _) => -i64::MAX..=i64::MAX,
        (ColumnType::Date, _) => DAYS,
        (_, DataType::Timestamp(unit, _)) => {
            let tick = |day: i64| {
                let ticks = i128::from(day * MILLIS_PER_DAY) * 1_000_000 / cells::nanos_per(*unit);
                ticks.clamp(i64::MIN.into(), i64::MAX.into()) as i64
            };
            // A day's grace at each end, since the limits are stated in local time.
            tick(DAYS.start() - 1)..=tick(DAYS.end() + 2)
        }
        _ => return Ok(()),
    };
    let numbers = cells::cast(array, &DataType::Int64)?;
    let numbers = numbers.as_primitive::<Int64Type>();
    for extreme in [min(numbers), max(numbers)].into_iter().flatten() {
        require!(
            range.contains(&extreme),
            "{extreme} is outside the range of {kind}"
        );
    }
    Ok(())
}
