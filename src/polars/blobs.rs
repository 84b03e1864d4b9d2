//! The expression that turns BLOB references into bytes.

use polars::prelude::*;

use super::interop::{frame_to_batches, import};
use crate::client::Client;

/// The bytes behind the BLOB `references`, fetched only for the rows that reach this expression.
///
/// ```no_run
/// use polars::prelude::*;
/// use polars_maxstorage::{Client, ScanOptions, fetch_blobs, scan_maxstorage};
///
/// let client = Client::from_env()?;
/// let cats = scan_maxstorage(&client, "photos", ScanOptions::default())?
///     .filter(col("label").eq(lit("cat")))
///     .with_column(fetch_blobs(&client, col("image")))
///     .collect()?;
/// # Ok::<(), polars_maxstorage::Error>(())
/// ```
pub fn fetch_blobs(client: &Client, references: Expr) -> Expr {
    let client = client.clone();
    let fetch = move |column: Column| {
        let name = column.name().to_string();
        let batches = frame_to_batches(&column.rechunk().into_frame())?;
        let bytes = client
            .fetch_blobs(batches[0].column(0), None, None)
            .wait()?;
        Ok(import(
            &arrow::datatypes::Field::new(name, bytes.data_type().clone(), true),
            &bytes,
        )?)
    };
    references.map(fetch, |_, field| {
        Ok(Field::new(field.name().clone(), DataType::Binary))
    })
}
