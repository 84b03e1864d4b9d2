//! A Polars IO plugin for Alibaba MaxCompute, over its Storage API.
//!
//! [`scan_maxstorage`] turns a lazy query's projection, filter and slice into a read session and
//! reads it on many connections. [`SinkMaxStorage`] writes a frame through many streams and one
//! commit.
//!
//! ```no_run
//! use polars::prelude::*;
//! use polars_maxstorage::{Client, ScanOptions, SinkMaxStorage, SinkOptions, scan_maxstorage};
//!
//! let client = Client::from_env()?;
//! scan_maxstorage(&client, "dw.orders", ScanOptions::default())?
//!     .filter(col("ds").eq(lit("20270101")))
//!     .group_by([col("city")])
//!     .agg([col("amount").sum()])
//!     .sink_maxstorage(&client, "ads.city_totals", SinkOptions::default())?;
//! # Ok::<(), polars_maxstorage::Error>(())
//! ```
//!
//! Below these, [`Table`] offers scans, sessions and writers over arrow-rs batches, which need no
//! Polars. Each of its operations is a [`Call`], which can be awaited or waited for. Polars itself
//! must not collect inside an async task: use `spawn_blocking` for the functions above.
//!
//! | Feature | |
//! |---|---|
//! | `polars` (default) | Everything that takes or gives a Polars type |
//! | `emulator` | The service on loopback, for tests, and the command `maxstorage-emulator` |
//! | `clickzetta` | Bulk loads of Arrow batches into ClickZetta Lakehouse |

#![warn(missing_docs)]

mod catalog;
#[cfg(feature = "clickzetta")]
pub mod clickzetta;
mod client;
#[cfg(feature = "emulator")]
pub mod emulator;
mod error;
mod options;
#[cfg(feature = "polars")]
mod polars;
mod predicate;
mod read;
mod report;
mod runtime;
mod types;
mod write;

pub use catalog::{
    Partition, PartitionList, PartitionSpec, Partitions, Table, TableInfo, TableOptions,
};
pub use client::write_api::StreamId;
pub use client::{
    Client, CredentialProvider, Credentials, Identity, Settings, TableName, set_process_connections,
};
pub use error::{Error, ErrorKind, PartitionOutcomes, Result};
pub use options::{Compression, TimeUnit};
pub use predicate::{Cast, Comparison, Literal, Operand, Predicate};
pub use read::{
    Batches, Changes, Query, Scan, ScanDefinition, ScanOptions, ScanPlan, Slice, SplitMode,
};
pub use report::Progress;
pub use runtime::{Call, finish_clean_up};
pub use types::{Column, ColumnType, import_polars_array};
pub use write::{
    ExtraColumns, MissingColumns, PartitionOverwrite, Receipt, SinkOptions, StreamOptions,
    StreamWriter, TableWriter, WriteHandle, WriteMode, WriteResult, WriteSession,
};

#[cfg(feature = "polars")]
pub use self::polars::{
    FrameQuery, Frames, SinkMaxStorage, batch_to_frame, fetch_blobs, frame_to_batches,
    scan_maxstorage, scan_maxstorage_batches, scan_maxstorage_query,
};
/// The version of arrow-rs whose batches this crate takes and gives.
pub use arrow;

#[cfg(all(doctest, feature = "polars", feature = "emulator"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/emulator.md")]
struct Manual;
