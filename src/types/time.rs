//! Time zones, and exact arithmetic on time units.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StructArray, make_array};
use arrow::datatypes::{DataType, Int32Type, Int64Type, TimeUnit};
use chrono::{LocalResult, Offset, TimeZone};
use chrono_tz::Tz;

use super::column_type::second_nano_fields;
use super::fault::{Converted, Fault};
use crate::error::{Error, Result};
use crate::options::unquote;

pub(crate) const NANOS_PER_SECOND: i64 = 1_000_000_000;
pub(crate) const NANOS_PER_DAY: i64 = 86_400 * NANOS_PER_SECOND;
/// 0001-01-01 to 9999-12-31, in days since 1970.
pub(crate) const SERVICE_DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;

/// A zone by its IANA name in any letter case, or by whole hours east, as in `GMT+8` or `+08:00`.
pub(crate) fn parse_zone(text: &str) -> Result<Tz> {
    let name = unquote(text);
    let by_name = |name: &str| {
        let mut zones = chrono_tz::TZ_VARIANTS.iter();
        zones
            .find(|zone| zone.name().eq_ignore_ascii_case(name))
            .copied()
    };
    let by_offset = || {
        let upper = name.to_ascii_uppercase();
        let offset = upper.trim_start_matches("GMT").trim_start_matches("UTC");
        let hours: i8 = offset.strip_suffix(":00").unwrap_or(offset).parse().ok()?;
        // The names of these zones count westwards.
        by_name(&format!("Etc/GMT{:+}", -i16::from(hours)))
    };
    by_name(name).or_else(by_offset).ok_or_else(|| {
        Error::argument(format!(
            "{name:?} is not a time zone: set time_zone to a name such as \"Asia/Shanghai\""
        ))
    })
}

pub(crate) fn nanos_per(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => NANOS_PER_SECOND,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// The same 64-bit values under another type.
pub(crate) fn retype(array: &dyn Array, data_type: DataType) -> Converted {
    let builder = array.to_data().into_builder().data_type(data_type);
    Ok(make_array(builder.build()?))
}

/// The counts behind timestamps or durations.
pub(crate) fn ticks(array: &dyn Array) -> Converted<Int64Array> {
    Ok(retype(array, DataType::Int64)?.as_primitive().clone())
}

/// Applies `change` to each value that is not null. Its error is the value's fault.
pub(super) fn try_map(
    values: &Int64Array,
    change: impl Fn(usize, i64) -> Result<i64, String>,
) -> Converted<Int64Array> {
    let changed = values.iter().enumerate().map(|(row, value)| match value {
        Some(value) => change(row, value).map_err(|reason| Fault::value(row, reason)),
        None => Ok(0),
    });
    let changed: Vec<i64> = changed.collect::<Converted<_>>()?;
    Ok(Int64Array::new(changed.into(), values.nulls().cloned()))
}

/// What to do with digits that a coarser unit lacks.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Digits {
    Drop,
    Refuse,
}

pub(crate) const BEYOND_NANOSECONDS: &str =
    "lies outside the years 1677 to 2262, which is all that nanoseconds can hold";

pub(super) fn rescale(
    values: Int64Array,
    from: TimeUnit,
    to: TimeUnit,
    digits: Digits,
) -> Converted<Int64Array> {
    let (from, to) = (nanos_per(from), nanos_per(to));
    if from == to {
        return Ok(values);
    }
    try_map(&values, |_, value| {
        if from > to {
            value
                .checked_mul(from / to)
                .ok_or_else(|| BEYOND_NANOSECONDS.to_owned())
        } else if digits == Digits::Refuse && value % (to / from) != 0 {
            let (name, step) = match to {
                1_000 => ("microsecond", "1us"),
                _ => ("millisecond", "1ms"),
            };
            Err(format!(
                "has digits below a {name}; truncate it first, as with dt.truncate({step:?})"
            ))
        } else {
            Ok(value.div_euclid(to / from))
        }
    })
}

/// The instants that wall-clock times stand for in `zone`.
pub(super) fn localize(values: &Int64Array, unit: TimeUnit, zone: Tz) -> Converted<Int64Array> {
    let per_second = NANOS_PER_SECOND / nanos_per(unit);
    try_map(values, |_, value| {
        let clock = chrono::DateTime::from_timestamp(value.div_euclid(per_second), 0);
        let clock = clock.ok_or("is not a date")?.naive_utc();
        let problem = match zone.offset_from_local_datetime(&clock) {
            LocalResult::Single(offset) => {
                let east = i64::from(offset.fix().local_minus_utc()) * per_second;
                return value
                    .checked_sub(east)
                    .ok_or_else(|| BEYOND_NANOSECONDS.to_owned());
            }
            LocalResult::Ambiguous(..) => "occurs twice",
            LocalResult::None => "does not occur",
        };
        Err(format!(
            "is {clock}, which {problem} in {zone}; give the column a zone with \
             dt.replace_time_zone, or set time_zone"
        ))
    })
}

/// Counts of `unit` from the layout `{sec, nano}`.
pub(super) fn from_second_nano(array: &StructArray, unit: TimeUnit) -> Converted<Int64Array> {
    let seconds = array
        .column_by_name("sec")
        .and_then(|c| c.as_primitive_opt::<Int64Type>());
    let nanos = array
        .column_by_name("nano")
        .and_then(|c| c.as_primitive_opt::<Int32Type>());
    let (seconds, nanos) = seconds.zip(nanos).ok_or_else(Fault::wrong_type)?;
    let nulls = arrow::buffer::NullBuffer::union(array.nulls(), seconds.nulls());
    try_map(
        &Int64Array::new(seconds.values().clone(), nulls),
        |row, second| {
            let total =
                i128::from(second) * i128::from(NANOS_PER_SECOND) + i128::from(nanos.value(row));
            let count = total.div_euclid(nanos_per(unit).into());
            i64::try_from(count).map_err(|_| BEYOND_NANOSECONDS.to_owned())
        },
    )
}

pub(super) fn to_second_nano(values: &Int64Array, unit: TimeUnit) -> ArrayRef {
    let per_second = NANOS_PER_SECOND / nanos_per(unit);
    let seconds = values.unary::<_, Int64Type>(|value| value.div_euclid(per_second));
    let nanos = values
        .unary::<_, Int32Type>(|value| (value.rem_euclid(per_second) * nanos_per(unit)) as i32);
    let members: Vec<ArrayRef> = vec![Arc::new(seconds), Arc::new(nanos)];
    Arc::new(StructArray::new(
        second_nano_fields(),
        members,
        values.nulls().cloned(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zones_are_read_as_people_write_them() {
        let name = |text| parse_zone(text).unwrap().name();
        assert_eq!(name(" asia/shanghai"), "Asia/Shanghai");
        assert_eq!([name("GMT+8"), name("+08:00")], ["Etc/GMT-8"; 2]);
        assert!(parse_zone("Mars/Olympus").is_err());
    }
}
