//! Literals, and cells in a form that can be compared with them.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Float64Type, Int64Type, i256};
use chrono::{NaiveDate, NaiveDateTime, NaiveTime, Timelike};
use sqlparser::tokenizer::Token;

use super::tokens::Cursor;
use crate::ColumnType;
use crate::emulator::refusal::{Outcome, Refusal};
use crate::emulator::store::cells::{self, NANOS_PER_SECOND};
use crate::emulator::store::definition::Column;

/// More digits than any column holds, and fewer than 256 bits do.
const MAX_DIGITS: usize = 70;

/// A value in its column's own unit. Text is borrowed in cells, and owned in literals.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Value<Bytes> {
    /// A whole number of units, and whether a fraction of a unit comes on top.
    Exact(i256, bool),
    /// Compared as IEEE says: NaN is neither less nor greater than anything, nor equal to it.
    Float(f64),
    Bytes(Bytes),
}

pub(super) type Literal = Value<Vec<u8>>;

impl Literal {
    pub fn borrowed(&self) -> Value<&[u8]> {
        match self {
            Self::Exact(whole, fraction) => Value::Exact(*whole, *fraction),
            Self::Float(number) => Value::Float(*number),
            Self::Bytes(bytes) => Value::Bytes(bytes),
        }
    }
}

pub(super) fn whole<Bytes>(number: impl Into<i128>) -> Value<Bytes> {
    Value::Exact(i256::from_i128(number.into()), false)
}

/// Tests each cell of a stored column. A null cell gives null.
pub(super) fn test_cells(
    array: &ArrayRef,
    test: impl Fn(Value<&[u8]>) -> Option<bool>,
) -> Outcome<arrow::array::BooleanArray> {
    Ok(match array.data_type() {
        DataType::Binary => array
            .as_binary::<i32>()
            .iter()
            .map(|cell| test(Value::Bytes(cell?)))
            .collect(),
        DataType::Decimal128(..) => array
            .as_primitive::<Decimal128Type>()
            .iter()
            .map(|cell| test(whole(cell?)))
            .collect(),
        DataType::Decimal256(..) => array
            .as_primitive::<Decimal256Type>()
            .iter()
            .map(|cell| test(Value::Exact(cell?, false)))
            .collect(),
        DataType::Float32 | DataType::Float64 => {
            let doubles = cells::cast(array, &DataType::Float64)?;
            doubles
                .as_primitive::<Float64Type>()
                .iter()
                .map(|cell| test(Value::Float(cell?)))
                .collect()
        }
        _ => {
            let integers = cells::cast(array, &DataType::Int64)?;
            integers
                .as_primitive::<Int64Type>()
                .iter()
                .map(|cell| test(whole(cell?)))
                .collect()
        }
    })
}

/// Reads a literal to compare with `column`; `None` is SQL's null.
pub(super) fn read(cursor: &mut Cursor, column: &Column) -> Outcome<Option<Literal>> {
    use ColumnType as Type;

    if cursor.eat("null") {
        return Ok(None);
    }
    let kind = &column.kind;
    let literal = match kind {
        Type::Boolean if cursor.eat("true") => Some(whole(1)),
        Type::Boolean if cursor.eat("false") => Some(whole(0)),
        Type::Float | Type::Double => cursor.signed_number()?.parse().ok().map(Value::Float),
        Type::Decimal { scale, .. } => decimal(&cursor.signed_number()?, *scale),
        Type::LegacyDecimal => decimal(&cursor.signed_number()?, 18),
        _ if kind.is_integer() => decimal(&cursor.signed_number()?, 0),
        Type::String | Type::Varchar(_) | Type::Char(_) => {
            Some(Value::Bytes(cursor.string()?.into()))
        }
        Type::Binary => Some(Value::Bytes(cursor.take("X'...'", hexadecimal)?)),
        Type::Date => {
            cursor.eat("date");
            let date = cursor.string()?.parse::<NaiveDate>().ok();
            date.map(|date| whole(date.and_time(NaiveTime::MIN).and_utc().timestamp() / 86_400))
        }
        Type::Datetime | Type::Timestamp | Type::TimestampNtz => time(cursor, kind)?,
        _ => None,
    };
    let mismatch = || {
        Refusal::invalid(format!("the literal cannot be compared with {kind}"))
            .in_column(&column.name)
    };
    literal.map(Some).ok_or_else(mismatch)
}

fn hexadecimal(token: &Token) -> Option<Vec<u8>> {
    let Token::HexStringLiteral(digits) = token else {
        return None;
    };
    let byte = |start| u8::from_str_radix(digits.get(start..start + 2)?, 16).ok();
    (0..digits.len()).step_by(2).map(byte).collect()
}

/// Instants are read in UTC, and a `DATETIME` literal loses its fraction of a second.
fn time(cursor: &mut Cursor, kind: &ColumnType) -> Outcome<Option<Literal>> {
    let instant = *kind != ColumnType::TimestampNtz;
    let whole_seconds = instant && cursor.eat("datetime");
    if !whole_seconds {
        cursor.eat(if instant {
            "timestamp"
        } else {
            "timestamp_ntz"
        });
    }
    let Ok(time) = NaiveDateTime::parse_from_str(&cursor.string()?, "%Y-%m-%d %H:%M:%S%.f") else {
        return Ok(None);
    };
    let fraction = if whole_seconds { 0 } else { time.nanosecond() };
    let nanos = i128::from(time.and_utc().timestamp()) * NANOS_PER_SECOND + i128::from(fraction);
    let unit = if *kind == ColumnType::Datetime {
        1_000_000
    } else {
        1
    };
    Ok(Some(Value::Exact(
        i256::from_i128(nanos.div_euclid(unit)),
        nanos.rem_euclid(unit) != 0,
    )))
}

/// A number such as `-1.5` or `1.0E10`, in units of ten to the power of minus `scale`.
fn decimal(text: &str, scale: i8) -> Option<Literal> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (integer, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{}{fraction}", integer.trim_start_matches('-'));
    let digits = digits.trim_start_matches('0');
    let shift = i64::from(exponent.parse::<i32>().ok()?) + i64::from(scale) - fraction.len() as i64;
    let whole_digits = (digits.len() as i64 + shift).clamp(0, MAX_DIGITS as i64) as usize;
    let (kept, dropped) = digits.split_at(whole_digits.min(digits.len()));
    let magnitude = i256::from_string(&format!("0{kept:0<whole_digits$}"))?;
    let inexact = dropped.bytes().any(|digit| digit != b'0');
    let floor = if text.starts_with('-') {
        -magnitude - i256::from(i8::from(inexact))
    } else {
        magnitude
    };
    Some(Value::Exact(floor, inexact))
}
