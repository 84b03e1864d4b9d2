//! The options of a scan.

use serde::{Deserialize, Serialize};

use super::Changes;
use crate::catalog::Partitions;
use crate::error::{Error, Result};
use crate::options::{Compression, TimeUnit, check_range, word_option};

/// The most rows that the service puts in a batch.
pub(super) const LARGEST_BATCH: u32 = 20_000;

word_option! {
    /// How a read session is cut into pieces.
    SplitMode as "split_mode" {
        /// Ranges of rows, which are counted and checked. No filter is sent.
        Rows = "rows",
        /// Splits of about `split_size` stored bytes, which the service makes.
        Size = "size",
        /// One split for each bucket of a clustered or Delta table.
        Bucket = "bucket",
    }
}

/// How to scan. The defaults suit most tables.
///
/// ```
/// use polars_maxstorage::{Partitions, ScanOptions};
///
/// let options = ScanOptions { partitions: Partitions::Latest, ..ScanOptions::default() };
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ScanOptions {
    /// The partitions that the scan covers.
    pub partitions: Partitions,
    /// Whether the query's filter is sent to the service, and tested while decoding. Partitions
    /// are pruned either way.
    pub pushdown: bool,
    /// The resolution of `TIMESTAMP`, `TIMESTAMP_NTZ` and intervals.
    pub time_unit: TimeUnit,
    /// The zone that instants carry, in place of the project's.
    pub time_zone: Option<String>,
    /// Columns to read as another Polars type. Text that is read as `Binary` need not be UTF-8.
    #[cfg(feature = "polars")]
    #[serde(skip)]
    pub schema_overrides: Vec<(String, polars::prelude::DataType)>,
    /// Columns whose text is read as bytes.
    pub binary_columns: Vec<String>,
    /// Whether a MAP is read as a list of `{key, value}` structs, for a Polars without maps.
    pub maps_as_lists: bool,
    /// Refuse, before any download, a scan that the service estimates to be larger.
    pub max_scan_bytes: Option<u64>,
    /// The buckets to read; all if empty.
    pub buckets: Vec<u32>,
    /// By default rows, or size when a filter is sent; whichever the service accepts.
    pub split_mode: Option<SplitMode>,
    /// The bytes in one piece, before compression. Splits by size have at least 10 MiB.
    pub split_size: Option<u64>,
    /// The rows in one piece, for splits by rows.
    pub split_rows: Option<u64>,
    /// Whether a split by size may span partitions. By default not if few partitions are read.
    pub cross_partition: Option<bool>,
    /// The most files in a split by size.
    pub max_files_per_split: Option<u32>,
    /// The most rows in a batch, up to 20,000.
    pub batch_size: Option<u32>,
    /// The most bytes in a batch, from 1 MiB to 256 MiB.
    pub batch_bytes: Option<u32>,
    /// Rows to leave out at the start.
    pub skip_rows: u64,
    /// A `FilterPredicate` that is sent as it is. It skips blocks, so other rows come too.
    pub raw_filter: Option<String>,
    /// Whether to read unfiltered when the service cannot use `raw_filter`, or to fail.
    pub filter_fallback: bool,
    /// An open read session to read, in place of a new one for each run.
    pub session_id: Option<String>,
    /// Read the changes of a Delta table, within the four bounds below.
    pub changes: Option<Changes>,
    /// Changes after this version.
    pub from_version_exclusive: Option<u64>,
    /// Changes up to this version.
    pub to_version_inclusive: Option<u64>,
    /// Changes after this ISO 8601 time, which is in the project's zone unless it has an offset.
    pub from_timestamp_exclusive: Option<String>,
    /// Changes up to this time.
    pub to_timestamp_inclusive: Option<String>,
    /// By default zstd.
    pub compression: Option<Compression>,
    /// The most requests in flight. By default 8 for each core, from 96 to 128.
    pub max_connections: Option<usize>,
    /// Whether to show a progress line on standard error.
    pub progress: bool,
}

impl Default for ScanOptions {
    fn default() -> Self {
        Self {
            partitions: Partitions::All,
            pushdown: true,
            time_unit: TimeUnit::default(),
            time_zone: None,
            #[cfg(feature = "polars")]
            schema_overrides: Vec::new(),
            binary_columns: Vec::new(),
            maps_as_lists: false,
            max_scan_bytes: None,
            buckets: Vec::new(),
            split_mode: None,
            split_size: None,
            split_rows: None,
            cross_partition: None,
            max_files_per_split: None,
            batch_size: None,
            batch_bytes: None,
            skip_rows: 0,
            raw_filter: None,
            filter_fallback: true,
            session_id: None,
            changes: None,
            from_version_exclusive: None,
            to_version_inclusive: None,
            from_timestamp_exclusive: None,
            to_timestamp_inclusive: None,
            compression: None,
            max_connections: None,
            progress: false,
        }
    }
}

impl ScanOptions {
    pub(super) fn validate(&self) -> Result<()> {
        check_range("batch_size", self.batch_size, 1..=LARGEST_BATCH)?;
        check_range("batch_bytes", self.batch_bytes, 1 << 20..=256 << 20)?;
        check_range("split_size", self.split_size, 1..=1 << 50)?;
        check_range("split_rows", self.split_rows, 1..=u32::MAX.into())?;
        check_range("skip_rows", Some(self.skip_rows), 0..=i64::MAX as u64)?;
        if self.raw_filter.is_some() && self.split_mode == Some(SplitMode::Rows) {
            return Err(Error::argument(
                "raw_filter cannot be combined with split_mode=\"rows\"",
            ));
        }
        let chooses_rows = self.partitions != Partitions::All
            || !self.buckets.is_empty()
            || self.raw_filter.is_some()
            || self.changes.is_some();
        if self.session_id.is_some() && chooses_rows {
            return Err(Error::argument(
                "a session's rows were chosen when it was opened, so session_id cannot be \
                 combined with partitions, buckets, raw_filter or changes",
            ));
        }
        self.validate_window()
    }
}
