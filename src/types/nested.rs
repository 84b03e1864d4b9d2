//! Taking lists, maps and structs apart.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StructArray, UInt64Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{nullif, take};
use arrow::datatypes::DataType;

use super::fault::{Converted, Fault};

/// Any kind of list, or a map, with exactly the elements that its rows show.
pub(crate) struct ListParts {
    pub offsets: OffsetBuffer<i32>,
    pub elements: ArrayRef,
    pub nulls: Option<NullBuffer>,
}

/// The elements of any kind of list or map, and where row `index` starts among them.
pub(crate) fn list_layout(array: &dyn Array) -> Option<(&dyn Array, impl Fn(usize) -> usize)> {
    let (mut narrow, mut wide, mut width): (&[i32], &[i64], _) = (&[], &[], 0);
    let elements: &dyn Array = match array.data_type() {
        DataType::List(_) => {
            narrow = array.as_list::<i32>().value_offsets();
            array.as_list::<i32>().values()
        }
        DataType::Map(..) => {
            narrow = array.as_map().value_offsets();
            array.as_map().entries()
        }
        DataType::LargeList(_) => {
            wide = array.as_list::<i64>().value_offsets();
            array.as_list::<i64>().values()
        }
        DataType::FixedSizeList(_, size) => {
            width = *size as usize;
            array.as_fixed_size_list().values()
        }
        _ => return None,
    };
    let start = move |index: usize| match (narrow.get(index), wide.get(index)) {
        (Some(offset), _) => *offset as usize,
        (_, Some(offset)) => *offset as usize,
        _ => index * width,
    };
    Some((elements, start))
}

impl ListParts {
    pub fn of(array: &dyn Array) -> Converted<Self> {
        let (all, start) = list_layout(array).ok_or_else(Fault::wrong_type)?;
        let nulls = array.nulls().cloned();
        let shown = |row: usize| match nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            true => 0..0,
            false => start(row)..start(row + 1),
        };
        let span = start(array.len()) - start(0);
        if i32::try_from(span).is_err() {
            return Err(Fault::value(0, "has more than 2^31 elements"));
        }
        let offsets =
            OffsetBuffer::<i32>::from_lengths((0..array.len()).map(|row| shown(row).len()));
        let elements = if offsets[array.len()] as usize == span {
            all.slice(start(0), span)
        } else {
            let positions = (0..array.len())
                .flat_map(shown)
                .map(|position| position as u64);
            take(all, &UInt64Array::from_iter_values(positions), None)?
        };
        Ok(Self {
            offsets,
            elements,
            nulls,
        })
    }

    /// Converts the elements; a fault is reported for the row that holds the element.
    pub fn convert<T>(&self, convert: impl FnOnce(&ArrayRef) -> Converted<T>) -> Converted<T> {
        convert(&self.elements).map_err(|fault| fault.in_list(&self.offsets))
    }

    /// Refuses a row, other than a null, that has not `dimension` elements.
    pub fn require_length(&self, dimension: usize) -> Converted<()> {
        let is_valid = |row| self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        let mut lengths = self.offsets.lengths().enumerate();
        match lengths.find(|(row, length)| *length != dimension && is_valid(*row)) {
            Some((row, length)) => Err(Fault::value(
                row,
                format!("has {length} elements, not {dimension}"),
            )),
            None => Ok(()),
        }
    }
}

/// A struct's member, null wherever the struct is, so that no hidden value is converted.
pub(crate) fn member(array: &StructArray, index: usize) -> Converted {
    let column = array.column(index);
    match array.nulls() {
        Some(nulls) if nulls.null_count() > 0 && !column.data_type().is_null() => {
            Ok(nullif(column, &BooleanArray::new(!nulls.inner(), None))?)
        }
        _ => Ok(Arc::clone(column)),
    }
}

/// Calls `visit` with every array inside `array` that is not nested.
pub(crate) fn for_each_leaf(array: &ArrayRef, visit: &mut impl FnMut(&ArrayRef)) -> Converted<()> {
    if let Some(members) = array.as_struct_opt() {
        (0..members.num_columns())
            .try_for_each(|index| for_each_leaf(&member(members, index)?, visit))
    } else if array.data_type().is_nested() {
        for_each_leaf(&ListParts::of(array)?.elements, visit)
    } else {
        visit(array);
        Ok(())
    }
}
