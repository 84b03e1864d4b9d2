//! Table data across the boundary, over the Arrow PyCapsule interface.

use arrow::array::{Array, RecordBatch, RecordBatchReader, StructArray};
use arrow::error::ArrowError;
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
use arrow::ffi_stream::RecordBatchStreamReader;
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
        let reader = unsafe { RecordBatchStreamReader::from_raw(stream.cast().as_ptr()) }
            .map_err(unusable)?;
        let schema = reader.schema();
        let mut batches = reader.collect::<Result<Vec<_>, _>>().map_err(unusable)?;
        if batches.is_empty() {
            batches.push(RecordBatch::new_empty(schema));
        }
        Ok(Self(batches))
    }
}

impl Batches {
    pub fn schema(&self) -> &arrow::datatypes::Schema {
        self.0[0].schema_ref()
    }

    pub fn concatenated(&self) -> PyResult<RecordBatch> {
        arrow::compute::concat_batches(self.0[0].schema_ref(), &self.0).map_err(unusable)
    }
}

pub fn unusable(error: ArrowError) -> PyErr {
    PyTypeError::new_err(format!("the frame cannot be exchanged as Arrow: {error}"))
}
