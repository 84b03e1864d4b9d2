//! A Polars IO plugin for Alibaba MaxCompute.

mod client;
#[cfg(feature = "emulator")]
pub mod emulator;
mod error;
mod types;

pub use error::{Error, ErrorKind, PartitionOutcomes, Result};
pub use types::ColumnType;
