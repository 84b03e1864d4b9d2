//! From a frame's arrays to a table's types, without changing a value.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, ListArray, MapArray, StructArray, new_empty_array,
    new_null_array,
};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Fields, TimeUnit};
use chrono_tz::Tz;

use super::column_type::WireUnits;
use super::fault::{Converted, Fault};
use super::nested::{ListParts, member};
use super::time::{self, Digits, NANOS_PER_DAY, SERVICE_DAYS};
use super::{ColumnType, numbers, strings};
use crate::options::same_name;

/// The service's limit on a cell, unless a project raises it.
pub(crate) const DEFAULT_CELL_BYTES: usize = 8 << 20;
const LARGEST_BLOB: usize = 1 << 30;

/// What a conversion needs to know about its destination.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Writing {
    /// The zone in which naive times are read.
    pub zone: Tz,
    pub cell_bytes: usize,
    pub units: WireUnits,
    /// Whether BIGINT holds -2^63, which MaxCompute's does not.
    pub full_bigint: bool,
}

impl Default for Writing {
    fn default() -> Self {
        Self {
            zone: Tz::UTC,
            cell_bytes: DEFAULT_CELL_BYTES,
            units: WireUnits::default(),
            full_bigint: false,
        }
    }
}

impl Writing {
    /// Why values of `source` can never be written as `target`, if that is so.
    pub fn objection(source: &DataType, target: &ColumnType) -> Option<String> {
        match Self::default().convert(&new_empty_array(source), target) {
            Err(Fault::Type(reason)) => Some(reason),
            _ => None,
        }
    }

    pub fn convert(&self, array: &ArrayRef, target: &ColumnType) -> Converted {
        use ColumnType as T;
        let Some(wire) = target.wire_type(self.units) else {
            return Err(Fault::Type(
                "the Storage API has no form for this type".into(),
            ));
        };
        if array.data_type().is_null() {
            return Ok(new_null_array(&wire, array.len()));
        }
        if let Some(dictionary) = array.as_any_dictionary_opt() {
            return self.convert(&take(dictionary.values(), dictionary.keys(), None)?, target);
        }
        Ok(match (target, &wire) {
            (T::Varchar(limit), _) => limit_characters(self.text(array)?, *limit)?,
            // Padding is no part of the value, so it must not make two keys differ.
            (T::Char(limit), _) => limit_characters(self.text_of_bytes(array, true)?, *limit)?,
            (T::String | T::Json, _) => self.text(array)?,
            (T::Binary, _) => binary(array, self.cell_bytes)?,
            (T::Blob, _) => binary(array, LARGEST_BLOB)?,
            (T::Date, _) if *array.data_type() == wire => {
                check_years(cast(array, &DataType::Int64)?.as_primitive(), 1, 0)?;
                array.clone()
            }
            (_, DataType::Timestamp(unit, _)) => {
                time::retype(&self.time(array, target, *unit)?, wire.clone())?
            }
            (T::IntervalDayTime, _) => match array.data_type() {
                DataType::Duration(unit) => time::to_second_nano(&time::ticks(array)?, *unit),
                _ => return Err(Fault::wrong_type()),
            },
            (T::Array(element) | T::Vector { element, .. }, DataType::List(field)) => {
                let parts = ListParts::of(array)?;
                if let T::Vector { dimension, .. } = target {
                    parts.require_length(*dimension as usize)?;
                }
                let elements = parts.convert(|all| self.convert(all, element))?;
                Arc::new(ListArray::try_new(
                    field.clone(),
                    parts.offsets,
                    elements,
                    parts.nulls,
                )?)
            }
            (T::Map(key, value), DataType::Map(field, _)) => {
                let parts = ListParts::of(array)?;
                let entries =
                    parts.convert(|all| self.entries(all, key, value, field.data_type()))?;
                Arc::new(MapArray::try_new(
                    field.clone(),
                    parts.offsets,
                    entries,
                    parts.nulls,
                    false,
                )?)
            }
            (T::Struct(members), DataType::Struct(fields)) => {
                let types = members.iter().map(|(_, member)| member);
                let columns = self.members(array, fields, types)?;
                Arc::new(StructArray::try_new(
                    fields.clone(),
                    columns,
                    array.nulls().cloned(),
                )?)
            }
            (T::BigInt, _) if self.full_bigint => numbers::convert_exactly(array, &wire)?,
            _ if wire.is_numeric() => {
                let converted = numbers::convert_exactly(array, &wire)?;
                numbers::check_service_range(&converted)?;
                converted
            }
            _ if *array.data_type() == wire => array.clone(),
            _ => return Err(Fault::wrong_type()),
        })
    }

    fn text(&self, array: &ArrayRef) -> Converted {
        if array.data_type().is_string() {
            let views = cast(array, &DataType::Utf8View)?;
            return strings::from_string_views(views.as_string_view(), self.cell_bytes);
        }
        self.text_of_bytes(array, false)
    }

    fn text_of_bytes(&self, array: &ArrayRef, trim_padding: bool) -> Converted {
        let bytes = binary(array, self.cell_bytes)?;
        self.text(&strings::to_string_views(bytes.as_binary(), trim_padding)?)
    }

    fn time(&self, array: &ArrayRef, target: &ColumnType, unit: TimeUnit) -> Converted<Int64Array> {
        let DataType::Timestamp(given, zone) = array.data_type() else {
            return Err(Fault::wrong_type());
        };
        let mut values = time::ticks(array)?;
        match (target, zone) {
            (ColumnType::TimestampNtz, Some(_)) => {
                let remedy = "it keeps no zone, so drop the zone with dt.replace_time_zone(None)";
                return Err(Fault::Type(remedy.into()));
            }
            (ColumnType::TimestampNtz, None) | (_, Some(_)) => {}
            (_, None) => values = time::localize(&values, *given, self.zone)?,
        }
        let values = time::rescale(values, *given, unit, Digits::Refuse)?;
        // The first and last day depend on the project's zone.
        check_years(&values, NANOS_PER_DAY / time::nanos_per(unit), 1)?;
        Ok(values)
    }

    fn entries(
        &self,
        array: &ArrayRef,
        key: &ColumnType,
        value: &ColumnType,
        wire: &DataType,
    ) -> Converted<StructArray> {
        let DataType::Struct(fields) = wire else {
            return Err(Fault::wrong_type());
        };
        let columns = self.members(array, fields, [key, value].into_iter())?;
        if let Some(row) = first_null(&columns[0]) {
            return Err(Fault::value(row, "has a null key"));
        }
        Ok(StructArray::try_new(fields.clone(), columns, None)?)
    }

    /// A struct's members, found by name and put in the order of `fields`.
    fn members<'a>(
        &self,
        array: &ArrayRef,
        fields: &Fields,
        types: impl Iterator<Item = &'a ColumnType>,
    ) -> Converted<Vec<ArrayRef>> {
        if array.data_type().is_null() {
            return types.map(|target| self.convert(array, target)).collect();
        }
        let array = array.as_struct_opt().ok_or_else(Fault::wrong_type)?;
        let names = array.column_names();
        let other_members = || Fault::Type(format!("the frame's members are {names:?}"));
        if names.len() != fields.len() {
            return Err(other_members());
        }
        let convert = |(field, target): (&Arc<arrow::datatypes::Field>, _)| {
            let index = names.iter().position(|name| same_name(name, field.name()));
            self.convert(&member(array, index.ok_or_else(other_members)?)?, target)
        };
        fields.iter().zip(types).map(convert).collect()
    }
}

pub(crate) fn first_null(array: &dyn Array) -> Option<usize> {
    let nulls = array
        .logical_nulls()
        .filter(|nulls| nulls.null_count() > 0)?;
    nulls.iter().position(|valid| !valid)
}

fn binary(array: &ArrayRef, longest: usize) -> Converted {
    // Polars exports Python objects as fixed-size binary, which holds only their addresses.
    let is_bytes = matches!(
        array.data_type(),
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView
    );
    if !is_bytes && !array.data_type().is_string() {
        return Err(Fault::wrong_type());
    }
    let views = cast(array, &DataType::BinaryView)?;
    Ok(Arc::new(strings::from_views(
        views.as_binary_view(),
        longest,
    )?))
}

fn limit_characters(array: ArrayRef, limit: u32) -> Converted {
    for (row, text) in array.as_string::<i32>().iter().enumerate() {
        let long = text.filter(|text| text.len() > limit as usize);
        if let Some(count) = long
            .map(|text| text.chars().count())
            .filter(|n| *n > limit as usize)
        {
            return Err(Fault::value(
                row,
                format!("is too long: {count} characters, of at most {limit}"),
            ));
        }
    }
    Ok(array)
}

fn check_years(values: &Int64Array, per_day: i64, spare_days: i64) -> Converted<()> {
    let first = (SERVICE_DAYS.start() - spare_days).saturating_mul(per_day);
    let last = (SERVICE_DAYS.end() + spare_days + 1)
        .saturating_mul(per_day)
        .saturating_sub(1);
    let is_outside = |value: i64| value < first || value > last;
    if !values
        .values()
        .iter()
        .fold(false, |found, value| found | is_outside(*value))
    {
        return Ok(());
    }
    match values
        .iter()
        .position(|value| value.is_some_and(is_outside))
    {
        Some(row) => Err(Fault::value(row, "lies outside the years 1 to 9999")),
        None => Ok(()),
    }
}
