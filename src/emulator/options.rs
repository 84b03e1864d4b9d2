//! The emulator's settings.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// What an [`Emulator`](super::Emulator) starts with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EmulatorOptions {
    /// The loopback port; 0 takes a free one.
    pub port: u16,
    /// The default project.
    pub project: String,
    /// The id of the key that is accepted from the start.
    pub access_key_id: String,
    /// The secret of that key.
    pub access_key_secret: String,
    /// How the service behaves until it is configured otherwise.
    pub behaviour: Behaviour,
}

impl Default for EmulatorOptions {
    fn default() -> Self {
        Self {
            port: 0,
            project: "demo".into(),
            access_key_id: "emulator-key-id".into(),
            access_key_secret: "emulator-key-secret".into(),
            behaviour: Behaviour::default(),
        }
    }
}

/// The link, the limits, and the readings of the protocol. All can change while the emulator runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Behaviour {
    /// The cap on each request's body and each reply's, in bytes on the wire.
    pub bytes_per_second: Option<u64>,
    /// The delay before each request is handled.
    pub latency_ms: u64,
    /// The rows in a block, which is the unit that a filter skips.
    pub block_rows: usize,
    /// What a filter does.
    pub filtering: Filtering,
    /// Where a read's compression is applied.
    pub read_compression: ReadCompression,
    /// How many times a read session answers that it is not ready.
    pub session_polls: u32,
    /// The split modes that are accepted.
    pub split_modes: Vec<SplitMode>,
    /// The least size of a split. Smaller requests are refused.
    pub min_split_bytes: u64,
    /// The Storage API versions that have a route.
    pub api_versions: Vec<u8>,
    /// Whether version 4 signatures are accepted.
    pub signature_v4: bool,
    /// Whether write streams offer exactly-once mode. Without it, a repeated write doubles rows.
    pub exactly_once: bool,
    /// The largest request body.
    pub max_request_bytes: u64,
    /// Requests beyond this many at once get 429 `SlotExceeded`.
    pub max_concurrent_requests: Option<usize>,
    /// The most partitions in one page of a listing.
    pub partition_page_size: usize,
    /// The project's `odps.sql.timezone`, if it states one.
    pub time_zone: Option<String>,
    /// Whether the caller may read the project's settings.
    pub project_readable: bool,
    /// The quota names that are granted; `None` grants any.
    pub quotas: Option<Vec<String>>,
    /// How timestamps are laid out in a read.
    pub timestamp_layout: TimestampLayout,
    /// Whether a legacy `DECIMAL` is read as decimal256(54,18) rather than decimal128(38,18).
    pub legacy_decimal_256: bool,
    /// How long streamed rows wait for their background commit.
    pub streaming_delay_ms: u64,
    /// How long a submitted statement runs.
    pub sql_duration_ms: u64,
    /// Keeps encoded replies for reuse, and leaves written bodies undecoded (so unchecked) until
    /// the table is next read, so that the server takes little CPU from a timed client.
    pub benchmark: bool,
}

impl Default for Behaviour {
    fn default() -> Self {
        Self {
            bytes_per_second: None,
            latency_ms: 0,
            block_rows: 10_000,
            filtering: Filtering::default(),
            read_compression: ReadCompression::default(),
            session_polls: 0,
            split_modes: vec![SplitMode::Size, SplitMode::RowOffset, SplitMode::Bucket],
            min_split_bytes: 10 << 20,
            api_versions: vec![2, 3],
            signature_v4: true,
            exactly_once: true,
            max_request_bytes: 256 << 20,
            max_concurrent_requests: None,
            partition_page_size: 1000,
            time_zone: None,
            project_readable: true,
            quotas: None,
            timestamp_layout: TimestampLayout::default(),
            legacy_decimal_256: false,
            streaming_delay_ms: 0,
            sql_duration_ms: 0,
            benchmark: false,
        }
    }
}

/// What a read session does with its filter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Filtering {
    /// Keeps every block in which some row matches, as the service does.
    #[default]
    Blocks,
    /// Keeps only the rows that match.
    Exact,
    /// Keeps every row.
    Ignore,
    /// Answers 405, even when the request allows a fallback.
    Refuse,
}

/// Where the codec that a read asks for is applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum ReadCompression {
    /// To each Arrow buffer, as the Java and C++ clients expect.
    #[default]
    Buffers,
    /// To the whole body, as PyODPS expects.
    WholeBody,
}

/// A way to cut a read session into parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SplitMode {
    /// The service cuts splits of about one size.
    Size,
    /// The client cuts ranges of rows.
    RowOffset,
    /// One split per bucket and partition.
    Bucket,
}

/// The Arrow form of `TIMESTAMP` and `TIMESTAMP_NTZ` in a read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimestampLayout {
    /// An Arrow timestamp in the session's unit.
    #[default]
    Integer,
    /// A struct of `sec` and `nano`.
    Struct,
    /// A struct that no client knows, and that must not be mistaken for a time.
    Unknown,
}
