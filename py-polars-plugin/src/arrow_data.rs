//! Table data across the boundary, over the Arrow PyCapsule interface.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch, RecordBatchOptions, StructArray};
use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
use arrow::ffi_stream::FFI_ArrowArrayStream;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

/// An Arrow batch, which `pl.DataFrame` takes without a copy.
#[pyclass(frozen)]
pub struct Batch(pub RecordBatch);

#[pymethods]
impl Batch {
    #[getter]
    fn shape(&self) -> (usize, usize) {
        (self.0.num_rows(), self.0.num_columns())
    }

    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_array__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<(Bound<'py, PyCapsule>, Bound<'py, PyCapsule>)> {
        // The interface lets a producer keep to its own schema.
        drop(requested_schema);
        let schema = FFI_ArrowSchema::try_from(self.0.schema_ref().as_ref()).map_err(unusable)?;
        let array = FFI_ArrowArray::new(&StructArray::from(self.0.clone()).into_data());
        Ok((
            PyCapsule::new_with_value(py, schema, c"arrow_schema")?,
            PyCapsule::new_with_value(py, array, c"arrow_array")?,
        ))
    }
}

/// The batches of an object with `__arrow_c_stream__`: at least one, so that there is a schema.
pub struct Batches(pub Vec<RecordBatch>);

impl<'py> FromPyObject<'_, 'py> for Batches {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let capsule = object
            .call_method0("__arrow_c_stream__")?
            .cast_into::<PyCapsule>()?;
        let stream = capsule.pointer_checked(Some(c"arrow_array_stream"))?;
        // SAFETY: a capsule of this name holds an `ArrowArrayStream`, which its consumer may move out.
        let mut stream = unsafe { FFI_ArrowArrayStream::from_raw(stream.cast().as_ptr()) };
        import(&mut stream).map(Self).map_err(unusable)
    }
}

/// As arrow's own stream reader, which however refuses Polars' arrays of the type Null.
fn import(stream: &mut FFI_ArrowArrayStream) -> Result<Vec<RecordBatch>, ArrowError> {
    let failed = || ArrowError::CDataInterface("its stream failed".into());
    let callbacks = (stream.get_schema().zip(stream.get_next())).zip(stream.release());
    let ((get_schema, get_next), _) = callbacks.ok_or_else(failed)?;
    let mut described = FFI_ArrowSchema::empty();
    // SAFETY: the stream has not been released, and these are its own callbacks.
    if unsafe { get_schema(stream, &raw mut described) } != 0 {
        return Err(failed());
    }
    let schema = Arc::new(Schema::try_from(&described)?);
    let mut batches = Vec::new();
    loop {
        let mut array = FFI_ArrowArray::empty();
        // SAFETY: as above.
        if unsafe { get_next(stream, &raw mut array) } != 0 {
            return Err(failed());
        }
        if array.is_released() {
            break;
        }
        // SAFETY: a stream's arrays have the stream's schema, and this one is now ours.
        let data = unsafe { polars_maxstorage::import_polars_array(array, &described)? };
        let options = RecordBatchOptions::new().with_row_count(Some(data.len()));
        let (_, columns, _) = StructArray::from(data).into_parts();
        batches.push(RecordBatch::try_new_with_options(
            schema.clone(),
            columns,
            &options,
        )?);
    }
    if batches.is_empty() {
        batches.push(RecordBatch::new_empty(schema));
    }
    Ok(batches)
}

impl Batches {
    pub fn schema(&self) -> &Schema {
        self.0[0].schema_ref()
    }

    pub fn concatenated(&self) -> PyResult<RecordBatch> {
        arrow::compute::concat_batches(self.0[0].schema_ref(), &self.0).map_err(unusable)
    }
}

pub fn unusable(error: ArrowError) -> PyErr {
    PyTypeError::new_err(format!("the frame cannot be exchanged as Arrow: {error}"))
}
