//! The result of a SQL statement, as a scan.

use std::collections::{BTreeMap, HashSet};

use super::ScanOptions;
use super::scan::{Scan, ScanDefinition, Source};
use super::session::{Extent, Origin, Session};
use crate::catalog::Partitions;
use crate::client::Client;
use crate::client::transport::Route;
use crate::error::Error;
use crate::runtime::Call;
use crate::types::Column;

impl Client {
    /// Runs a statement once, waits for it, and prepares a scan of its whole result.
    ///
    /// `hints` are the statement's `odps.*` settings. Dropping the call cancels the statement.
    ///
    /// ```no_run
    /// # use polars_maxstorage::{Client, ScanOptions};
    /// let client = Client::from_env()?;
    /// let hints = Default::default();
    /// let scan = client.scan_query("SELECT * FROM a_view", &hints, ScanOptions::default()).wait()?;
    /// # Ok::<(), polars_maxstorage::Error>(())
    /// ```
    pub fn scan_query<'a>(
        &'a self,
        sql: &'a str,
        hints: &'a BTreeMap<String, String>,
        options: ScanOptions,
    ) -> Call<'a, Scan> {
        Call::new(async move {
            // All that can be refused is, before the statement costs anything.
            options.validate()?;
            self.with_connections(options.max_connections)?;
            options
                .time_zone
                .as_deref()
                .map(crate::types::time::parse_zone)
                .transpose()?;
            let for_tables = options.partitions != Partitions::All
                || !options.buckets.is_empty()
                || options.raw_filter.is_some()
                || options.changes.is_some()
                || options.session_id.is_some();
            if for_tables {
                return Err(Error::argument(
                    "partitions, buckets, raw_filter, changes and session_id apply to tables; \
                     choose a statement's rows in its SQL",
                ));
            }

            let instance = self.statement(sql, hints)?.run(self).await?;
            let label = format!("instance {}", instance.id);
            let reply = (self.create_instance_session(&instance).await).map_err(|error| {
                error.during(format_args!(
                    "the statement has run; opening the result of {label}"
                ))
            })?;
            let rows = reply
                .record_count
                .and_then(|count| u64::try_from(count).ok());
            let rows = rows.ok_or_else(|| {
                Error::protocol(format!("the result of {label} has no row count"))
            })?;
            let described = reply.table_schema.unwrap_or_default();
            let columns: Vec<Column> = described
                .columns()
                .map(|info| Column::new(&info.member_name, info.column_type()))
                .collect();
            let mut seen = HashSet::new();
            if let Some(twice) = columns
                .iter()
                .find(|column| !seen.insert(column.name.to_lowercase()))
            {
                let message = format!(
                    "the result has two columns named {:?}: rename one with AS",
                    twice.name
                );
                return Err(Error::argument(message));
            }

            let project = instance.project.clone();
            let session = Session {
                origin: Origin::Statement(instance),
                id: reply.id,
                route: Route::default(),
                extent: Extent::Rows(0..rows),
                unit_bytes: None,
                data_columns: columns.clone(),
                partition_columns: Vec::new(),
                kept_partitions: None,
                times_fit: false,
                latest_version: None,
            };
            let definition = ScanDefinition {
                label,
                columns,
                partition_levels: 0,
                zone: None,
                window: None,
                stored_bytes: None,
                options,
                source: Source::Session(session.into()),
            };
            definition.complete(self, &project).await
        })
    }
}
