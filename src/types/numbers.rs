//! Conversion between numeric types, where it changes no value.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::compute::kernels::cmp::distinct;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use arrow::util::display::array_value_to_string;

use super::fault::{Converted, Fault};

/// `array` as `target`, if every value comes back unchanged from there.
pub(super) fn convert_exactly(array: &ArrayRef, target: &DataType) -> Converted {
    let source = array.data_type();
    if !source.is_numeric() {
        return Err(Fault::wrong_type());
    }
    if source == target {
        return Ok(array.clone());
    }
    let converted = cast_as_printed(array, target)?;
    let back = cast_as_printed(&converted, source)?;
    let changed = distinct(array, &back)?;
    let floats = match source.is_floating() && changed.true_count() > 0 {
        true => Some([
            cast(array, &DataType::Float64)?,
            cast(&back, &DataType::Float64)?,
        ]),
        false => None,
    };
    // Arrow tells the two zeros, and the many NaNs, apart.
    let same_float = |row: usize| {
        floats.as_ref().is_some_and(|pair| {
            let [before, after] = pair
                .each_ref()
                .map(|side| side.as_primitive::<Float64Type>().value(row));
            back.is_valid(row) && (before == after || before.is_nan() && after.is_nan())
        })
    };
    match changed.values().set_indices().find(|row| !same_float(*row)) {
        Some(row) => Err(unfit(array, row)),
        None => Ok(converted),
    }
}

/// Between floats and decimals the digits that a user sees count: 1.1 is 1.10, not 1.1000000000000001.
fn cast_as_printed(array: &ArrayRef, target: &DataType) -> Converted {
    let source = array.data_type();
    let crosses = |a: &DataType, b: &DataType| a.is_floating() && b.is_decimal();
    if crosses(source, target) || crosses(target, source) {
        return Ok(cast(&cast(array, &DataType::Utf8)?, target)?);
    }
    Ok(cast(array, target)?)
}

/// Refuses the values that Arrow's type holds and MaxCompute's does not.
pub(super) fn check_service_range(array: &ArrayRef) -> Converted<()> {
    match array.data_type() {
        DataType::Int64 => {
            let numbers = array.as_primitive::<Int64Type>();
            let suspect = numbers.values().contains(&i64::MIN);
            let row = suspect.then(|| numbers.iter().position(|value| value == Some(i64::MIN)));
            row.flatten().map_or(Ok(()), |row| {
                Err(Fault::value(
                    row,
                    "is -2^63, and BIGINT starts at -2^63 + 1",
                ))
            })
        }
        // 128-bit integers arrive under this type.
        DataType::Decimal128(38, 0) => check_precision(array),
        _ => Ok(()),
    }
}

/// Refuses the 39th digit that a decimal of 128 bits has room for.
pub(super) fn check_precision(array: &ArrayRef) -> Converted<()> {
    let is_too_long = |value: i128| value.unsigned_abs() >= 10u128.pow(38);
    let mut values = array.as_primitive::<Decimal128Type>().iter();
    match values.position(|value| value.is_some_and(is_too_long)) {
        Some(row) => Err(Fault::value(row, "has more than 38 digits")),
        None => Ok(()),
    }
}

fn unfit(array: &ArrayRef, row: usize) -> Fault {
    let shown = array_value_to_string(array, row).unwrap_or_default();
    Fault::value(row, format!("is {shown}, which does not fit without loss"))
}
