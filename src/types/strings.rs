//! Between the service's offset strings and Polars' string views: the hot loops of a transfer.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BinaryViewArray, ByteView, StringArray, StringViewArray,
};
use arrow::buffer::{Buffer, OffsetBuffer};

use super::fault::{Converted, Fault};

/// A view holds up to this many bytes itself, after their length.
const INLINE: usize = 12;

/// Views of `array`'s values, which share its bytes.
pub(super) fn to_views(array: &BinaryArray, trim_padding: bool) -> BinaryViewArray {
    let (data, offsets) = (array.value_data(), array.value_offsets());
    let bounds = offsets.iter().zip(&offsets[1..]);
    let longest = bounds
        .clone()
        .fold(0, |longest, (start, end)| longest.max(end - start)) as usize;
    let ranges = bounds.map(|(start, end)| (*start as u32 as usize, *end as u32 as usize));
    let view = move |(start, end)| view_of(data, start, end - start);
    let without_padding = |(start, end): (usize, usize)| {
        let last = data[start..end].iter().rposition(|byte| *byte != b' ');
        (start, last.map_or(start, |last| start + last + 1))
    };
    let views: Vec<u128> = match trim_padding {
        true => ranges.map(without_padding).map(view).collect(),
        false => ranges.map(view).collect(),
    };
    let buffers: Vec<Buffer> = (longest > INLINE)
        .then(|| array.values().clone())
        .into_iter()
        .collect();
    // SAFETY: each view was made from a range of buffer 0 within the array's valid offsets.
    unsafe { BinaryViewArray::new_unchecked(views.into(), buffers.into(), array.nulls().cloned()) }
}

/// The view of `length` bytes from `start`. It has no branch on the length, which is unpredictable.
#[inline]
fn view_of(data: &[u8], start: usize, length: usize) -> u128 {
    /// By length: the bits of the view's first and second half that hold text, and the offset.
    const MASKS: [[u64; 3]; INLINE + 2] = {
        let mut masks = [[!0 << 32, 0, !0]; INLINE + 2];
        let mut length = 0;
        while length <= INLINE {
            let text = ((1u128 << (8 * length)) - 1) << 32;
            masks[length] = [text as u64, (text >> 64) as u64, 0];
            length += 1;
        }
        masks
    };
    let Some(bytes) = data.get(start..start + 16).and_then(<[u8]>::first_chunk) else {
        return arrow::array::make_view(&data[start..start + length], 0, start as u32);
    };
    let text = u128::from_le_bytes(*bytes) << 32;
    let [first, second, offset] = MASKS[length.min(INLINE + 1)];
    let first = text as u64 & first | length as u64;
    let second = (text >> 64) as u64 & second | (start as u64) << 32 & offset;
    u128::from(second) << 64 | u128::from(first)
}

/// As [`to_views`], for values that must be UTF-8.
pub(super) fn to_string_views(array: &BinaryArray, trim_padding: bool) -> Converted {
    let views = to_views(array, trim_padding);
    if is_all_utf8(array) {
        // SAFETY: just checked, and trimming spaces keeps text valid.
        return Ok(Arc::new(unsafe { views.to_string_view_unchecked() }));
    }
    // The bad bytes may only lie under a null.
    let texts = views.iter().enumerate().map(|(row, value)| {
        let text = value.map(str::from_utf8).transpose();
        text.map_err(|_| Fault::value(row, "holds bytes that are not UTF-8"))
    });
    Ok(Arc::new(texts.collect::<Converted<StringViewArray>>()?))
}

fn is_all_utf8(array: &BinaryArray) -> bool {
    let offsets = array.value_offsets();
    let first = offsets[0] as usize;
    let bytes = &array.value_data()[first..offsets[array.len()] as usize];
    bytes.is_ascii()
        || simdutf8::basic::from_utf8(bytes).is_ok_and(|text| {
            offsets
                .iter()
                .all(|at| text.is_char_boundary(*at as usize - first))
        })
}

/// The values of `array`, one after the other. None may be longer than `longest`.
pub(super) fn from_views(array: &BinaryViewArray, longest: usize) -> Converted<BinaryArray> {
    // What lies under a null is neither sent nor checked.
    let cleared: Option<Vec<u128>> =
        array
            .nulls()
            .filter(|nulls| nulls.null_count() > 0)
            .map(|nulls| {
                let pairs = array.views().iter().zip(nulls.iter());
                pairs
                    .map(|(view, valid)| if valid { *view } else { 0 })
                    .collect()
            });
    let views = cleared.as_deref().unwrap_or(array.views());
    let length = |view: &u128| *view as u32 as usize;

    let (mut total, mut greatest) = (0, 0);
    let mut offsets = Vec::with_capacity(views.len() + 1);
    offsets.push(0);
    offsets.extend(views.iter().map(|view| {
        greatest = greatest.max(length(view));
        total += length(view);
        total as i32
    }));
    if greatest > longest {
        let row = views
            .iter()
            .position(|view| length(view) > longest)
            .unwrap_or_default();
        let size = length(&views[row]);
        return Err(Fault::value(
            row,
            format!("has {size} bytes, and a cell holds at most {longest}"),
        ));
    }
    if i32::try_from(total).is_err() {
        return Err(Fault::value(0, "holds more than 2 GiB"));
    }

    let buffers = array.data_buffers();
    let mut data: Vec<u8> = Vec::with_capacity(total + INLINE);
    for view in views {
        if length(view) <= INLINE {
            // A copy of fixed size, cut back afterwards, is much faster than an exact one.
            let end = data.len() + length(view);
            data.extend_from_slice(&view.to_le_bytes()[4..]);
            data.truncate(end);
        } else {
            let place = ByteView::from(*view);
            let buffer = &buffers[place.buffer_index as usize];
            data.extend_from_slice(&buffer[place.offset as usize..][..length(view)]);
        }
    }
    // SAFETY: the offsets are the running sum of the lengths that were copied, and fit 32 bits.
    Ok(unsafe {
        let offsets = OffsetBuffer::new_unchecked(offsets.into());
        BinaryArray::new_unchecked(offsets, data.into(), array.nulls().cloned())
    })
}

/// As [`from_views`], for text.
pub(super) fn from_string_views(array: &StringViewArray, longest: usize) -> Converted<ArrayRef> {
    let (offsets, data, nulls) = from_views(&array.clone().to_binary_view(), longest)?.into_parts();
    // SAFETY: these are the values of a string array.
    Ok(Arc::new(unsafe {
        StringArray::new_unchecked(offsets, data, nulls)
    }))
}

#[cfg(test)]
mod tests {
    use arrow::array::AsArray;

    use super::*;

    #[test]
    fn every_length_survives_both_directions() {
        let texts: Vec<Option<String>> = (0..40)
            .map(|n| (n % 7 != 3).then(|| "aé杭b".chars().cycle().take(n % 20).collect()))
            .collect();
        let bytes: BinaryArray = texts.iter().map(Option::as_ref).collect();
        let views = to_string_views(&bytes.slice(1, 39), false).unwrap();
        views.to_data().validate_full().unwrap();
        let back = from_string_views(views.as_string_view(), 100).unwrap();
        back.to_data().validate_full().unwrap();
        assert_eq!(
            back.as_string::<i32>(),
            &StringArray::from(texts[1..].to_vec())
        );
    }

    #[test]
    fn a_character_split_between_two_values_is_not_text() {
        let halves = BinaryArray::from_vec(vec![b"ok", &"é".as_bytes()[..1], &"é".as_bytes()[1..]]);
        assert!(matches!(
            to_string_views(&halves, false),
            Err(Fault::Value { row: 1, .. })
        ));
    }
}
