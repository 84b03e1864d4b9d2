//! A Polars IO plugin for Alibaba MaxCompute.

mod client;
mod error;
mod types;

pub use error::{Error, ErrorKind, PartitionOutcomes, Result};
pub use types::ColumnType;
