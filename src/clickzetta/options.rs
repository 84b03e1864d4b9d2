//! The options and the result of a load.

use serde::{Deserialize, Serialize};

use crate::catalog::PartitionSpec;
use crate::client::Settings;
use crate::error::{Error, Result};
use crate::options::{check_range, word_option};
use crate::write::{ExtraColumns, MissingColumns};

/// As many as the vendor's client allows itself.
const DEFAULT_CONNECTIONS: usize = 8;
/// Well below the 5 GB that the service takes in one file.
const LARGEST_FILE: usize = 1 << 30;
/// The storage options that do not speak of MaxCompute.
const LIMITS: [&str; 6] = [
    "max_retries",
    "retry_delay",
    "connect_timeout",
    "read_timeout",
    "session_timeout",
    "max_buffer_bytes",
];

word_option! {
    /// What a load does to the rows that are there.
    #[derive(Default)]
    LoadMode as "mode" {
        /// Adds rows.
        #[default]
        Append = "append",
        /// Replaces the table's rows, possibly those of every partition.
        Overwrite = "overwrite",
        /// Inserts or updates by key. Each key may occur once.
        Upsert = "upsert",
    }
}

/// How to load. By default rows are appended, and the batches must have the table's columns.
///
/// ```
/// use polars_maxstorage::clickzetta::{LoadMode, LoadOptions};
///
/// let options = LoadOptions {
///     mode: LoadMode::Upsert,
///     record_keys: Some(vec!["id".into()]),
///     ..LoadOptions::default()
/// };
/// ```
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LoadOptions {
    /// What happens to the rows that are there.
    pub mode: LoadMode,
    /// Values that every row gets in these partition columns.
    pub partition: Option<PartitionSpec>,
    /// The columns by which an upsert matches rows, in place of the primary key.
    pub record_keys: Option<Vec<String>>,
    /// The only columns that an upsert changes in the rows that are there.
    pub partial_update_columns: Option<Vec<String>>,
    /// What to do about columns that the frame lacks.
    pub missing_columns: MissingColumns,
    /// What to do about columns that the table lacks or computes.
    pub extra_columns: ExtraColumns,
    /// The zone in which naive times are read for a `timestamp_ltz` column.
    pub time_zone: Option<String>,
    /// The bytes of rows in one file before compression, up to 1 GiB.
    pub file_size: Option<usize>,
    /// The most files in flight, 8 by default.
    pub max_connections: Option<usize>,
    /// Whether to ask for upload addresses that work only inside the service's cloud.
    pub prefer_internal_endpoint: bool,
    /// Whether to show a progress line on standard error.
    pub progress: bool,
    /// Retries, timeouts and `max_buffer_bytes`, as for [`Settings::from_options`].
    pub storage_options: Vec<(String, String)>,
}

/// How large files are, and how many are in flight.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    pub file_bytes: usize,
    pub files: usize,
}

impl LoadOptions {
    pub(super) fn validate(&self) -> Result<()> {
        check_range("file_size", self.file_size, 1..=LARGEST_FILE)?;
        check_range("max_connections", self.max_connections, 1..=256)?;
        if self.mode == LoadMode::Overwrite && self.partition.is_some() {
            return Err(Error::unsupported(
                "a partition cannot be overwritten: ClickZetta's statement names no partition, \
                 and may clear the whole table. Use mode=\"upsert\", or delete the partition's \
                 rows with SQL and append",
            ));
        }
        for (name, columns) in [
            ("record_keys", &self.record_keys),
            ("partial_update_columns", &self.partial_update_columns),
        ] {
            let problem = match columns {
                Some(_) if self.mode != LoadMode::Upsert => "needs mode=\"upsert\"",
                Some(columns) if columns.is_empty() => "is empty; name columns, or leave it out",
                _ => continue,
            };
            return Err(Error::argument(format!("{name} {problem}")));
        }
        Ok(())
    }

    pub(super) fn settings(&self) -> Result<Settings> {
        let applies = |key: &str| LIMITS.contains(&key.trim().to_ascii_lowercase().as_str());
        if let Some((key, _)) = self.storage_options.iter().find(|(key, _)| !applies(key)) {
            return Err(Error::argument(format!(
                "the storage option {key:?} does not apply to ClickZetta, whose address and login \
                 are in url. The options are {}",
                LIMITS.join(", ")
            )));
        }
        let settings = Settings::from_options(self.storage_options.iter().cloned())?;
        settings.check_limits().map(|()| settings)
    }

    pub(super) fn pace(&self, settings: &Settings) -> Pace {
        let connections = self.max_connections.unwrap_or(DEFAULT_CONNECTIONS);
        let share = (settings.max_buffer_bytes / connections).min(LARGEST_FILE);
        let file_bytes = self.file_size.unwrap_or(share);
        Pace {
            file_bytes,
            files: (settings.max_buffer_bytes / file_bytes).clamp(1, connections),
        }
    }
}

/// What a load has done.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LoadResult {
    /// The rows that were loaded.
    pub rows: u64,
    /// The size of their Parquet files.
    pub bytes_sent: u64,
    /// The number of those files.
    pub files: usize,
    /// The job that committed them, if one was needed.
    pub job_id: Option<String>,
}
