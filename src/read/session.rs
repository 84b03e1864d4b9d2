//! An open read session: getting one that the service accepts, and reading from it.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::Schema;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Slice;
use super::batches::BatchStream;
use super::decode::Decoder;
use super::download::Downloader;
use super::fetch::Fetch;
use super::options::{LARGEST_BATCH, ScanOptions};
use super::run::Run;
use super::sizing::Sizing;
use crate::client::read_api::{ReadColumn, ReadSessionReply, ReadSessionRequest, WireSplitMode};
use crate::client::rest_api::Instance;
use crate::client::transport::{Request, Route};
use crate::client::{Client, TableName};
use crate::error::{Error, ErrorKind, Result};
use crate::options::Compression;
use crate::predicate::Condition;
use crate::report::note;
use crate::types::{Column, ColumnType};

const DEFAULT_BATCH_BYTES: u32 = 16 << 20;

/// What a session reads from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Origin {
    Table(TableName),
    Statement(Instance),
}

/// The part of a session that is to be read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Extent {
    Rows(Range<u64>),
    Splits(Range<u64>),
}

impl Extent {
    pub fn range(&mut self) -> &mut Range<u64> {
        let (Self::Rows(range) | Self::Splits(range)) = self;
        range
    }

    pub fn len(&self) -> u64 {
        let (Self::Rows(range) | Self::Splits(range)) = self;
        range.end - range.start
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Session {
    pub origin: Origin,
    pub id: String,
    #[serde(skip)]
    pub route: Route,
    pub extent: Extent,
    /// The service's estimate for one row or split of the extent.
    pub unit_bytes: Option<f64>,
    pub data_columns: Vec<Column>,
    pub partition_columns: Vec<Column>,
    /// The partitions to keep, when they could not be named and the session covers all.
    pub kept_partitions: Option<Vec<Vec<String>>>,
    /// Whether it is known that no timestamp overflows its unit.
    pub times_fit: bool,
    pub latest_version: Option<i64>,
}

impl Session {
    /// Opens a session with the first of `attempts` that the service accepts.
    pub async fn open(
        client: &Client,
        table: &TableName,
        attempts: Vec<ReadSessionRequest>,
    ) -> Result<Self> {
        let mut refusal: Option<Error> = None;
        for wanted in &attempts {
            let route = Route::default();
            let reply = client.create_read_session(table, wanted, &route).await;
            let session = reply.and_then(|reply| {
                if let Some(window) = &wanted.incremental {
                    super::changes::check_echo(window, reply.incremental_read_options.as_ref())?;
                }
                Self::from_reply(table, reply, wanted.split_mode, route)
            });
            let error = match session {
                Ok(session) => return Ok(session),
                Err(error) => error,
            };
            let is_outage = matches!(error.status(), Some(500..)) && wanted.filter.is_empty();
            if error.kind() != ErrorKind::Service || is_outage {
                return Err(error);
            }
            note!(
                "{table}: a session split by {:?} was refused: {error}",
                wanted.split_mode
            );
            // The refusal that tells most is the first one that is not about the filter.
            if refusal.is_none() && (wanted.filter.is_empty() || !wanted.filter_fallback) {
                refusal = Some(error);
            }
        }
        Err(refusal.unwrap_or_else(|| Error::protocol("no read session was accepted")))
    }

    /// A session that someone else has opened.
    pub async fn find(client: &Client, table: &TableName, id: &str) -> Result<Self> {
        let route = Route::default();
        let reply = client.find_read_session(table, id.trim(), &route).await?;
        let has_splits = reply.splits_count.is_some_and(|count| count > 0);
        let mode = if has_splits {
            WireSplitMode::Size
        } else {
            WireSplitMode::RowOffset
        };
        Self::from_reply(table, reply, mode, route)
    }

    fn from_reply(
        table: &TableName,
        reply: ReadSessionReply,
        asked: WireSplitMode,
        route: Route,
    ) -> Result<Self> {
        let by_rows = match reply.split_mode.as_deref().filter(|mode| !mode.is_empty()) {
            Some(mode) => mode.eq_ignore_ascii_case("RowOffset"),
            None => asked == WireSplitMode::RowOffset,
        };
        let known = |count: Option<i64>| count.and_then(|count| u64::try_from(count).ok());
        let extent = match by_rows {
            true if asked == WireSplitMode::RowOffset => {
                known(reply.record_count).map(|n| Extent::Rows(0..n))
            }
            true => None,
            false => known(reply.splits_count).map(|count| Extent::Splits(0..count)),
        };
        let uncounted = || {
            Error::new(
                ErrorKind::Service,
                "the read session states no count of its rows or splits",
            )
        };
        let extent = extent.ok_or_else(uncounted)?;
        let size = reply
            .session_stats
            .and_then(|stats| known(stats.estimated_size));
        let columns = |list: Option<Vec<ReadColumn>>| {
            let column = |sent: ReadColumn| {
                Column::new(sent.name, ColumnType::parse_or_unknown(&sent.type_name))
            };
            list.into_iter().flatten().map(column).collect()
        };
        let schema = reply.data_schema.unwrap_or_default();
        Ok(Self {
            origin: Origin::Table(table.clone()),
            id: reply.session_id,
            route,
            unit_bytes: size.map(|bytes| bytes as f64 / extent.len().max(1) as f64),
            extent,
            data_columns: columns(schema.data_columns),
            partition_columns: columns(schema.partition_columns),
            kept_partitions: None,
            times_fit: false,
            latest_version: reply.latest_version,
        })
    }

    /// The exact number of rows, where the session states it.
    pub fn rows(&self) -> Option<u64> {
        let is_counted = matches!(self.extent, Extent::Rows(_)) && self.kept_partitions.is_none();
        is_counted.then(|| self.extent.len())
    }

    /// Narrows the session to `slice`, or returns the slice if that must be done on the rows.
    pub fn narrow(&mut self, slice: Slice) -> Option<Slice> {
        if self.rows().is_none() {
            return Some(slice);
        }
        let range = self.extent.range();
        *range = slice.within(range);
        None
    }

    pub fn sizing(&self, options: &ScanOptions, columns: &[Column], connections: usize) -> Sizing {
        let typical = |columns: &[Column]| {
            columns
                .iter()
                .map(|c| c.column_type.typical_bytes() as u64)
                .sum::<u64>()
        };
        let share = typical(columns) as f64
            / (typical(&self.data_columns) + typical(&self.partition_columns)).max(1) as f64;
        let estimated = self
            .unit_bytes
            .map_or(0, |bytes| (bytes * share.min(1.0)) as u64);
        Sizing::new(
            options,
            self.extent.len(),
            typical(columns).max(estimated),
            columns.len(),
            connections,
        )
    }

    /// The `wanted` columns of the extent, perhaps without rows that fail `condition`.
    pub fn stream(
        &self,
        run: &Run,
        wanted: &[Column],
        condition: Condition,
    ) -> Result<BatchStream> {
        if let Some(rows) = self.rows().filter(|_| wanted.is_empty()) {
            let options = RecordBatchOptions::new().with_row_count(Some(rows as usize));
            let counted =
                RecordBatch::try_new_with_options(Arc::new(Schema::empty()), vec![], &options)?;
            return Ok(stream::iter([Ok(counted)]).boxed());
        }
        let options = &run.definition.options;
        let mut decoder = Decoder::new(
            &run.definition,
            wanted,
            self.kept_partitions.as_deref(),
            !self.times_fit,
        )?;
        // Where the rows are counted, the progress counts towards them all.
        if self.rows().is_none() {
            decoder.condition = condition;
        }
        let sizing = self.sizing(options, decoder.columns(), run.client.max_connections());
        let request = self.read_request(options, decoder.columns());
        let downloader = Downloader::new(run.client.clone(), request, run.progress.clone());
        let fetch = Fetch::new(downloader, decoder, format!("session {}", self.id));
        Ok(fetch.stream(self.extent.clone(), sizing, run.may_stop_early))
    }

    fn read_request(&self, options: &ScanOptions, wanted: &[Column]) -> Request {
        let names: std::collections::HashSet<_> =
            wanted.iter().map(|c| c.name.to_lowercase()).collect();
        let data_names = self.data_columns.iter().map(|column| &column.name);
        let mut subset: Vec<_> = data_names
            .clone()
            .filter(|name| names.contains(&name.to_lowercase()))
            .collect();
        // What a subset of data columns does to the other columns is not known.
        if subset.len() < names.len() || subset.len() == data_names.len() {
            subset.clear();
        } else if subset.is_empty() {
            subset.extend(data_names.take(1));
        }
        let request = match &self.origin {
            Origin::Statement(instance) => instance.storage_request("InstanceRead").json(&json!({
                "TaskName": "AnonymousSQLTask",
                "QueryId": 0,
                "EnableLimit": false,
                "Columns": subset,
            })),
            Origin::Table(table) => {
                let mut body = json!({
                    "MaxBatchRows": options.batch_size.unwrap_or(LARGEST_BATCH),
                    "SkipRowNum": 0,
                    "MaxBatchRawSize": options.batch_bytes.unwrap_or(DEFAULT_BATCH_BYTES),
                    "DataFormat": {"Type": "Arrow", "Version": "V5"},
                });
                if !subset.is_empty() {
                    body["DataColumns"] = json!(subset);
                }
                table.storage_request("TableRead").json(&body)
            }
        };
        (request.param("SessionId", &self.id).route(&self.route))
            .accept(options.compression.unwrap_or(Compression::Zstd))
    }
}
