//! Between arrow-rs and Polars, over the Arrow C data interface and so without copies.

use std::mem::transmute;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, make_array};
use arrow::datatypes::{Field, Schema, SchemaRef};
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
use polars::prelude::{ArrowField, Column, CompatLevel, DataFrame, Series};
use polars_arrow::ffi::{self, ArrowArray, ArrowSchema};

use crate::error::{Error, ErrorKind, Result};
use crate::types::import_polars_array;

/// An Arrow batch as a frame.
///
/// ```
/// use polars::df;
/// use polars_maxstorage::{batch_to_frame, frame_to_batches};
///
/// let frame = df!("id" => [1, 2])?;
/// assert_eq!(batch_to_frame(&frame_to_batches(&frame)?[0])?, frame);
/// # Ok::<(), polars_maxstorage::Error>(())
/// ```
pub fn batch_to_frame(batch: &RecordBatch) -> Result<DataFrame> {
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let columns = columns
        .map(|(field, array)| import(field, array))
        .collect::<Result<_>>()?;
    Ok(DataFrame::new(batch.num_rows(), columns)?)
}

/// A frame as Arrow batches: at least one, so that the schema is there without rows too.
pub fn frame_to_batches(frame: &DataFrame) -> Result<Vec<RecordBatch>> {
    let mut batches = Vec::new();
    for_each_batch(frame, |batch| {
        batches.push(batch);
        Ok(())
    })?;
    if batches.is_empty() {
        batches.push(RecordBatch::new_empty(export_schema(frame)?));
    }
    Ok(batches)
}

pub(super) fn export_schema(frame: &DataFrame) -> Result<SchemaRef> {
    let describe = |column: &Column| column.field().to_arrow(CompatLevel::newest());
    let fields = frame
        .columns()
        .iter()
        .map(|column| export_field(&describe(column)));
    Ok(Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?)))
}

/// Gives `take` the frame's chunks, each converted when its turn comes.
pub(super) fn for_each_batch(
    frame: &DataFrame,
    mut take: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    let mut frame = frame.clone();
    frame.align_chunks_par();
    let schema = export_schema(&frame)?;
    for chunk in frame.iter_chunks(CompatLevel::newest(), false) {
        let options = RecordBatchOptions::new().with_row_count(Some(chunk.height()));
        let arrays = chunk.into_arrays().into_iter().zip(schema.fields());
        let arrays = arrays
            .map(|(array, field)| export(array, field))
            .collect::<Result<_>>()?;
        take(RecordBatch::try_new_with_options(
            schema.clone(),
            arrays,
            &options,
        )?)?;
    }
    Ok(())
}

pub(super) fn import(field: &Field, array: &ArrayRef) -> Result<Column> {
    let (schema, array) = (
        FFI_ArrowSchema::try_from(field)?,
        FFI_ArrowArray::new(&array.to_data()),
    );
    // SAFETY: both libraries lay these structs out as the C data interface says, and they have
    // just been made from a valid array.
    let (field, array) = unsafe {
        let field = ffi::import_field_from_c(&transmute::<FFI_ArrowSchema, ArrowSchema>(schema))?;
        let array = transmute::<FFI_ArrowArray, ArrowArray>(array);
        let array = ffi::import_array_from_c(array, field.dtype.clone())?;
        (field, array)
    };
    Ok(Series::try_from((&field, array))?.into())
}

fn export_field(field: &ArrowField) -> Result<Field> {
    // SAFETY: as in `import`.
    let schema =
        unsafe { transmute::<ArrowSchema, FFI_ArrowSchema>(ffi::export_field_to_c(field)) };
    Field::try_from(&schema).map_err(|_| {
        let message = format!(
            "MaxCompute has no type for the column {:?}; cast it first",
            field.name
        );
        Error::new(ErrorKind::SchemaMismatch, message)
    })
}

fn export(array: Box<dyn polars_arrow::array::Array>, field: &Field) -> Result<ArrayRef> {
    // SAFETY: as in `import`.
    let data = unsafe {
        let array = transmute::<ArrowArray, FFI_ArrowArray>(ffi::export_array_to_c(array));
        import_polars_array(array, &FFI_ArrowSchema::try_from(field)?)?
    };
    Ok(make_array(data))
}
