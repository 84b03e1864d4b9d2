//! Taking over an array that Polars has exported through the C data interface.

use std::ffi::c_void;

use arrow::array::ArrayData;
use arrow::error::ArrowError;
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};

/// As arrow's `from_ffi`, which however refuses Polars' arrays of the type Null.
///
/// # Safety
/// `array` is a live `ArrowArray` of `schema`.
#[doc(hidden)]
pub unsafe fn import_polars_array(
    mut array: FFI_ArrowArray,
    schema: &FFI_ArrowSchema,
) -> Result<ArrayData, ArrowError> {
    // SAFETY: the caller's promise, and the array is now ours alone.
    unsafe {
        remove_buffers_of_nulls((&raw mut array).cast(), schema);
        from_ffi(array, schema)
    }
}

/// The start of the C data interface's `ArrowArray`, whose fields arrow keeps private.
#[repr(C)]
struct ArrayHead {
    length_null_count_and_offset: [i64; 3],
    n_buffers: i64,
    n_children: i64,
    buffers: *const *const c_void,
    children: *const *mut ArrayHead,
}

/// Polars gives an array of the type Null one buffer, where the interface says none.
///
/// # Safety
/// `array` points to a live `ArrowArray` of `schema`, which nothing else is using.
unsafe fn remove_buffers_of_nulls(array: *mut ArrayHead, schema: &FFI_ArrowSchema) {
    // SAFETY: the caller's promise covers the array's children too.
    unsafe {
        if schema.format() == "n" {
            (*array).n_buffers = 0;
        }
        for (index, child) in schema.children().enumerate() {
            remove_buffers_of_nulls(*(*array).children.add(index), child);
        }
    }
}
