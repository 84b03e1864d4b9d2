//! Bulk loads into ClickZetta Lakehouse: Parquet files in the table's volume, then one SQL job.
//!
//! ```no_run
//! use polars_maxstorage::clickzetta::{LoadOptions, Loader};
//!
//! # fn load(url: &str, batch: arrow::array::RecordBatch) -> polars_maxstorage::Result<()> {
//! let schema = batch.schema();
//! let mut loader = Loader::start(url, "orders", &schema, LoadOptions::default()).wait()?;
//! loader.write(batch).wait()?;
//! println!("{} rows", loader.commit().wait()?.rows);
//! # Ok(()) }
//! ```

mod address;
mod ddl;
mod files;
mod job;
mod keys;
mod loader;
mod options;
mod results;
mod service;
mod statements;
mod table;
mod target;
mod volume;

pub use loader::Loader;
pub use options::{LoadMode, LoadOptions, LoadResult};
