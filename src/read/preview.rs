//! A look at a table's first rows, without a read session.

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::batches::Batches;
use super::decode::Decoder;
use super::download::Downloader;
use super::fetch::Fetch;
use super::nanoseconds::holds_timestamp;
use super::{Query, Scan, ScanOptions, Slice};
use crate::catalog::Partitions;
use crate::error::Result;

impl Scan {
    /// Up to `rows` rows through the service's preview call, which saves opening a session.
    ///
    /// The call cannot choose rows or time units, and does not tell a missing partition from an
    /// empty one. Where any of that matters, this reads the head of the scan instead.
    pub fn preview(&self, rows: u32, columns: Option<Vec<String>>) -> Result<Batches> {
        let wanted = self.definition.select(columns.as_deref())?;
        let run = self.run(false)?;
        let ScanOptions {
            partitions,
            buckets,
            changes,
            raw_filter,
            skip_rows,
            ..
        } = self.options();
        let is_plain = (partitions, *skip_rows) == (&Partitions::All, 0)
            && buckets.is_empty()
            && changes.is_none()
            && raw_filter.is_none()
            && rows > 0
            && !wanted.iter().any(holds_timestamp);
        let head = Slice::head(rows.into());
        let Some(table) = self.table(&run.client).filter(|_| is_plain) else {
            return self.read(Query {
                columns,
                slice: Some(head),
                ..Query::default()
            });
        };
        // Partition columns come back only when no column is named.
        let keys = self.definition.partition_keys();
        let has_keys = wanted.iter().any(|column| keys.contains(column));
        let names: Vec<_> = wanted
            .iter()
            .filter(|_| !has_keys)
            .map(|column| &column.name)
            .collect();
        let request = (table.name.storage_request("TablePreview"))
            .param("Limit", rows)
            .json(&json!({"Limit": rows, "Columns": names}));
        let downloader = Downloader::new(run.client, request, run.progress.clone());
        let decoder = Decoder::new(&self.definition, &wanted, None, false)?;
        let reply = Fetch::new(downloader, decoder, "the preview".into()).whole();
        let batches = stream::once(reply)
            .try_flatten()
            .map_err(move |error| error.with_table(&table.name));
        Ok(Batches::start(
            self.definition.schema_of(&wanted),
            run.progress,
            head.apply(batches.boxed()),
        ))
    }
}
