//! The options and the result of a write.

use serde::{Deserialize, Serialize};

use crate::catalog::{PartitionSpec, TableOptions};
use crate::error::{Error, Result};
use crate::options::{Compression, check_range, word_option};

word_option! {
    /// What a write does to the rows that are there.
    #[derive(Default)]
    WriteMode as "mode" {
        /// Adds rows. Refused on a table with a primary key, where it would replace some.
        #[default]
        Append = "append",
        /// Replaces the table's rows, or those of the partitions in scope.
        Overwrite = "overwrite",
        /// Inserts or replaces by primary key. The last row for a key wins.
        Upsert = "upsert",
        /// Deletes by primary key. The frame needs only the key and partition columns.
        Delete = "delete",
    }
}

word_option! {
    /// The scope of an overwrite that names no partition, or only its leading levels.
    PartitionOverwrite as "partition_overwrite" {
        /// The partitions that the frame has rows for, each in a commit of its own.
        Dynamic = "dynamic",
    }
}

word_option! {
    /// What to do about a column that the table has and the frame lacks.
    #[derive(Default)]
    MissingColumns as "missing_columns" {
        /// Refuse the write.
        #[default]
        Raise = "raise",
        /// Write nulls.
        Insert = "insert",
    }
}

word_option! {
    /// What to do about a column that the frame has and the table lacks.
    #[derive(Default)]
    ExtraColumns as "extra_columns" {
        /// Refuse the write.
        #[default]
        Raise = "raise",
        /// Leave it out.
        Ignore = "ignore",
    }
}

/// How to write. By default rows are appended, and the frame must have the table's columns.
///
/// ```
/// use polars_maxstorage::{SinkOptions, WriteMode};
///
/// let options = SinkOptions {
///     mode: WriteMode::Overwrite,
///     partition: Some("ds=20270101".parse()?),
///     ..SinkOptions::default()
/// };
/// # Ok::<(), polars_maxstorage::Error>(())
/// ```
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SinkOptions {
    /// What happens to the rows that are there.
    pub mode: WriteMode,
    /// The partition, or its leading levels. The other levels come from the frame's columns.
    pub partition: Option<PartitionSpec>,
    /// The scope of an overwrite, where `partition` does not name every level.
    pub partition_overwrite: Option<PartitionOverwrite>,
    /// For an upsert: a boolean column of the frame that is true where the key is to be deleted.
    pub delete_column: Option<String>,
    /// Whether to make the table from the frame's schema if there is none.
    pub create_if_not_exists: bool,
    /// The partition columns of a new table. By default those that `partition` names.
    pub partition_by: Vec<String>,
    /// The primary key of a new table.
    pub primary_key: Vec<String>,
    /// The comment, lifecycle, types and properties of a new table.
    pub table_options: TableOptions,
    /// What to do about columns that the frame lacks.
    pub missing_columns: MissingColumns,
    /// What to do about columns that the table lacks.
    pub extra_columns: ExtraColumns,
    /// The zone in which naive times are read, in place of the project's.
    pub time_zone: Option<String>,
    /// The bytes in one request before compression, up to 1 GiB. A larger row goes alone.
    pub buffer_size: Option<usize>,
    /// By default zstd, or lz4 if there are more than 12 connections for each core.
    pub compression: Option<Compression>,
    /// The most requests in flight. By default 8 for each core, from 96 to 128.
    pub max_connections: Option<usize>,
    /// Whether to show a progress line on standard error.
    pub progress: bool,
}

impl SinkOptions {
    pub(super) fn validate(&self) -> Result<()> {
        check_range("buffer_size", self.buffer_size, 1..=1 << 30)?;
        check_range(
            "lifecycle",
            self.table_options.lifecycle,
            1..=i32::MAX as u32,
        )?;
        self.time_zone
            .as_deref()
            .map(crate::types::time::parse_zone)
            .transpose()?;
        let describes_table = !self.partition_by.is_empty()
            || !self.primary_key.is_empty()
            || self.table_options != TableOptions::default();
        let problem = if self.partition_overwrite.is_some() && self.mode != WriteMode::Overwrite {
            "partition_overwrite needs mode=\"overwrite\""
        } else if self.delete_column.is_some() && self.mode != WriteMode::Upsert {
            "delete_column needs mode=\"upsert\""
        } else if describes_table && !self.create_if_not_exists {
            "partition_by, primary_key and table_options describe a new table, and need create_if_not_exists"
        } else {
            return Ok(());
        };
        Err(Error::argument(problem))
    }
}

/// What a write has done.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WriteResult {
    /// The rows that were written.
    pub rows: u64,
    /// Their bytes on the wire, after compression.
    pub bytes_sent: u64,
    /// The partitions that were written, as `a=1/b=2`, in sorted order.
    pub partitions: Vec<String>,
}
