//! How a literal can be shown to the service, for the column that it is compared with.

use chrono::DateTime;

use super::{Cast, Literal};
use crate::types::ColumnType;
use crate::types::time::{NANOS_PER_DAY, NANOS_PER_SECOND, SERVICE_DAYS};

const LONGEST_STRING: usize = 1024;
/// The vendor's Spark connector pushes nothing at a greater scale.
const GREATEST_SCALE: i8 = 18;
/// More than a cast to a 64-bit float can move a number, relative to its size.
const CAST_ERROR: f64 = 1e-12;

/// A value of a column's own type.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Bound {
    /// A number has the column's scale.
    pub value: Literal,
    /// As the service reads it.
    pub text: String,
}

/// Where a literal lies among the values of a column.
#[derive(Debug, PartialEq)]
pub(super) enum Bounds {
    /// The same value. If `ordered`, the service also sorts it as Polars does.
    Exact { bound: Bound, ordered: bool },
    /// Values below `low` are less than the literal, and values above `high` are greater.
    Between { low: Bound, high: Bound },
}

/// `None` where the service's reading is in doubt, or the cast may change the outcome.
pub(super) fn bounds(column: &ColumnType, cast: Option<Cast>, literal: &Literal) -> Option<Bounds> {
    use ColumnType as T;
    let exact = |text, ordered| {
        let value = literal.clone();
        let bound = Bound { value, text };
        Some(Bounds::Exact { bound, ordered })
    };
    match (column, cast, literal) {
        (T::Boolean, None, Literal::Boolean(value)) => exact(value.to_string(), false),
        // Below the surrogates, UTF-8 and UTF-16 sort alike.
        (T::String | T::Varchar(_), None, Literal::String(text)) => {
            exact(quote(text)?, text.chars().all(|c| u32::from(c) < 0xD800))
        }
        (T::Double, None | Some(Cast::Double), Literal::Float(value)) if value.is_normal() => {
            exact(float_bound(*value)?.text, true)
        }
        // The service may compare in either width, and may tell the two zeros apart.
        (T::Double | T::Float, None | Some(Cast::Double), Literal::Float(value)) => {
            let margin = (value.abs() * 1e-6).max(1e-30);
            between(float_bound(value - margin), float_bound(value + margin))
        }
        (
            T::Date | T::Datetime | T::Timestamp | T::TimestampNtz,
            None | Some(Cast::Time),
            Literal::Time(nanos),
        ) => {
            // A day covers any zone in which the service reads it. A cast adds a zone and a day.
            let margin = i128::from(NANOS_PER_DAY) * if cast.is_some() { 3 } else { 1 };
            let last_moment = nanos.saturating_add(margin + i128::from(NANOS_PER_SECOND) - 1);
            between(
                time_bound(column, nanos.saturating_sub(margin)),
                time_bound(column, last_moment),
            )
        }
        _ => number_bounds(column, cast, literal),
    }
}

fn between(low: Option<Bound>, high: Option<Bound>) -> Option<Bounds> {
    Some(Bounds::Between {
        low: low?,
        high: high?,
    })
}

fn number_bounds(column: &ColumnType, cast: Option<Cast>, literal: &Literal) -> Option<Bounds> {
    let (bits, whole_digits, scale) = match *column {
        ColumnType::TinyInt => (Some(8), 3, 0),
        ColumnType::SmallInt => (Some(16), 5, 0),
        ColumnType::Int => (Some(32), 10, 0),
        ColumnType::BigInt => (Some(64), 19, 0),
        ColumnType::Decimal { precision, scale } if scale <= GREATEST_SCALE => {
            (None, precision as i8 - scale, scale)
        }
        ColumnType::LegacyDecimal => (None, 20, 18),
        _ => return None,
    };
    let keeps_values = match cast {
        None => true,
        Some(Cast::Integer(width)) => bits.is_some_and(|bits| bits <= width),
        Some(Cast::Decimal(p, s)) => {
            s >= scale && i16::from(p) - i16::from(s) >= whole_digits.into()
        }
        Some(Cast::Double | Cast::Time) => false,
    };
    let (low, high) = match (literal, cast) {
        (Literal::Number(digits, given), _) if keeps_values => {
            rescale(*digits, *given, scale as u8)?
        }
        (Literal::Float(value), Some(Cast::Double)) if value.is_finite() => {
            let scaled = value * 10f64.powi(scale.into());
            let margin = scaled.abs() * CAST_ERROR;
            (
                (scaled - margin).floor() as i128,
                (scaled + margin).ceil() as i128,
            )
        }
        _ => return None,
    };
    // A literal that the column's type cannot hold might be wrapped or nulled by the service.
    let limit = match bits {
        Some(bits) => 1u128 << (bits - 1),
        None => 10u128.pow((whole_digits + scale) as u32),
    };
    let bound = |digits: i128| {
        (digits.unsigned_abs() < limit).then(|| Bound {
            value: Literal::Number(digits, scale as u8),
            text: decimal_text(digits, scale as usize),
        })
    };
    if low == high && keeps_values {
        return bound(low).map(|bound| Bounds::Exact {
            bound,
            ordered: true,
        });
    }
    between(bound(low), bound(high))
}

/// The nearest numbers at scale `to`, below and above.
fn rescale(digits: i128, from: u8, to: u8) -> Option<(i128, i128)> {
    let factor = 10i128.checked_pow(from.abs_diff(to).into())?;
    if from <= to {
        return digits.checked_mul(factor).map(|exact| (exact, exact));
    }
    let low = digits.div_euclid(factor);
    Some((low, low + i128::from(digits % factor != 0)))
}

fn decimal_text(digits: i128, scale: usize) -> String {
    let sign = if digits < 0 { "-" } else { "" };
    let padded = format!("{:0>width$}", digits.unsigned_abs(), width = scale + 1);
    let (whole, fraction) = padded.split_at(padded.len() - scale);
    let point = if scale == 0 { "" } else { "." };
    format!("{sign}{whole}{point}{fraction}")
}

/// As Java prints a double: `1.5`, `1.0E20`.
fn float_bound(value: f64) -> Option<Bound> {
    let text = format!("{value:?}");
    let text = match text.split_once('e') {
        Some((digits, exponent)) if digits.contains('.') => format!("{digits}E{exponent}"),
        Some((digits, exponent)) => format!("{digits}.0E{exponent}"),
        None => text,
    };
    value.is_finite().then_some(Bound {
        value: Literal::Float(value),
        text,
    })
}

/// The vendor's clients do not escape a backslash, so what the service makes of one is not known.
fn quote(text: &str) -> Option<String> {
    let is_safe =
        text.len() <= LONGEST_STRING && !text.contains(|c: char| c == '\\' || c.is_control());
    is_safe.then(|| format!("'{}'", text.replace('\'', "\\'")))
}

/// The time rounded down to a second, or a day for DATE, and kept within the service's years.
fn time_bound(column: &ColumnType, nanos: i128) -> Option<Bound> {
    let seconds = i64::try_from(nanos.div_euclid(NANOS_PER_SECOND.into())).ok()?;
    if !SERVICE_DAYS.contains(&seconds.div_euclid(86_400)) {
        return None;
    }
    let format = if *column == ColumnType::Date {
        "%Y-%m-%d"
    } else {
        "%Y-%m-%d %H:%M:%S"
    };
    let keyword = column.to_string().to_ascii_uppercase();
    let shown = DateTime::from_timestamp(seconds, 0)?.format(format);
    Some(Bound {
        value: Literal::Time(nanos),
        text: format!("{keyword}'{shown}'"),
    })
}
