//! The rows of a table that a query needs, and the session that covers them.

use std::collections::{HashMap, HashSet};

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use futures::{StreamExt, stream};

use super::batches::BatchStream;
use super::options::SplitMode;
use super::run::Run;
use super::session::Session;
use crate::catalog::partition::{is_nameable, spec_text};
use crate::catalog::{PartitionList, Partitions, Table};
use crate::client::read_api::{ReadSessionRequest, WireSplitMode};
use crate::error::{Error, ErrorKind, Result};
use crate::predicate::{Condition, Predicate, implied};
use crate::report::note;
use crate::types::column_type::WireUnits;
use crate::types::{Column, ColumnType};

/// The least that the vendor's clients ask for.
const SMALLEST_SPLIT: u64 = 10 << 20;
const REPEATED_ROWS: u64 = 1 << 17;

#[derive(Clone)]
pub(super) struct Scope {
    pub table: Table,
    /// `None` for the whole table.
    pub partitions: Option<PartitionList>,
    pub condition: Condition,
}

impl Run {
    /// `None` if no row can match.
    pub(super) async fn scope(
        &self,
        table: Table,
        predicate: Option<&Predicate>,
        pruned: Option<PartitionList>,
    ) -> Result<Option<Scope>> {
        let definition = &self.definition;
        let (options, keys) = (&definition.options, definition.partition_keys());
        let partitions = match (pruned, &options.partitions) {
            (None, Partitions::All) => None,
            (None, selection) => Some(table.select_partitions(keys, selection, &[]).await?),
            (pruned, _) => pruned,
        };
        // What a filter does to a stream of changes is not known.
        let pushed = predicate.filter(|_| options.pushdown && options.changes.is_none());
        let condition = pushed.map_or(Condition::Always, |predicate| self.condition(predicate));
        let kept = partitions.as_ref().map(|list| list.partitions().len());
        if let Some(count) = kept {
            note!("{}: partitions kept: {count}", table.name);
        }
        Ok(
            (kept != Some(0) && condition != Condition::Never).then(|| Scope {
                table,
                partitions,
                condition,
            }),
        )
    }

    pub(super) fn condition(&self, predicate: &Predicate) -> Condition {
        let columns = self.definition.data_columns().iter();
        let types: HashMap<&str, &ColumnType> = columns
            .filter(|column| {
                !self
                    .definition
                    .options
                    .binary_columns
                    .contains(&column.name)
            })
            .map(|column| (column.name.as_str(), &column.column_type))
            .collect();
        implied(predicate, &|name| types.get(name).copied())
    }

    /// Opens the one session in which `wanted` is read.
    pub(super) async fn open(&self, scope: &Scope, wanted: &[Column]) -> Result<Session> {
        let definition = &self.definition;
        let keys = definition.partition_keys();
        let listed = scope.partitions.as_ref().filter(|list| !list.is_complete());
        let values = || {
            listed
                .into_iter()
                .flat_map(|list| list.partitions())
                .map(|p| &p.values)
        };
        let can_name = values().flatten().all(|value| is_nameable(value));
        if !can_name {
            note!(
                "{}: a partition cannot be named to the service; reading all, to keep some",
                scope.table.name
            );
        }

        let names: HashSet<&str> = wanted.iter().map(|column| column.name.as_str()).collect();
        let named = |columns: &[Column], all: bool| -> Vec<String> {
            let chosen = columns
                .iter()
                .filter(|column| all || names.contains(column.name.as_str()));
            chosen.map(|column| column.name.clone()).collect()
        };
        let mut data_columns = named(definition.data_columns(), false);
        // An empty list would mean all of them.
        if data_columns.is_empty() {
            data_columns.extend(cheapest(definition.data_columns()));
        }
        let options = &definition.options;
        // A split has at least 10 MiB, so a few small partitions would share one connection.
        let are_few = (scope.partitions.as_ref()).is_some_and(|list| {
            can_name && list.partitions().len() <= self.client.max_connections()
        });
        let request = ReadSessionRequest {
            data_columns,
            partition_columns: named(keys, !can_name),
            partitions: values()
                .filter(|_| can_name)
                .map(|values| spec_text(keys, values))
                .collect(),
            buckets: options.buckets.clone(),
            split_mode: WireSplitMode::RowOffset,
            split_bytes: options.split_size.unwrap_or(0).max(SMALLEST_SPLIT),
            cross_partition: options.cross_partition.unwrap_or(!are_few),
            max_files_per_split: options.max_files_per_split.unwrap_or(0),
            timestamp_unit: options.time_unit.into(),
            filter: String::new(),
            filter_fallback: options.filter_fallback || options.raw_filter.is_none(),
            incremental: definition.window.clone(),
        };
        let opened = Session::open(
            &self.client,
            &scope.table.name,
            self.attempts(request, scope),
        )
        .await;
        let mut session = opened.map_err(|error| match options.changes {
            Some(_) if error.status() == Some(405) => error
                .with_kind(ErrorKind::Unsupported)
                .advise("Versions and changes are kept by Delta tables only"),
            _ => explain_json(error, wanted),
        })?;
        check_types(&session, wanted)?;
        session.kept_partitions = (!can_name).then(|| values().cloned().collect());
        if session.unit_bytes.is_none() {
            let sizes = listed
                .filter(|_| can_name)
                .map(|list| list.partitions().iter().map(|p| p.size).sum());
            let size: Option<u64> = sizes.unwrap_or(definition.stored_bytes);
            session.unit_bytes =
                size.map(|bytes| bytes as f64 / session.extent.len().max(1) as f64);
        }
        Ok(session)
    }

    /// The sessions to ask for, best first. A refused filter costs speed, and not the query.
    fn attempts(&self, base: ReadSessionRequest, scope: &Scope) -> Vec<ReadSessionRequest> {
        use WireSplitMode::{Bucket, RowOffset, Size};
        let options = &self.definition.options;
        let modes: &[WireSplitMode] = match options.split_mode {
            Some(SplitMode::Rows) => &[RowOffset],
            Some(SplitMode::Size) => &[Size],
            Some(SplitMode::Bucket) => &[Bucket],
            None if options.changes.is_some() => &[RowOffset, Size, Bucket],
            None => &[RowOffset, Size],
        };
        let raw = options.raw_filter.as_deref().map_or("", str::trim);
        let filter = match (raw, scope.condition.text().as_str()) {
            (only, "") | ("", only) => only.to_owned(),
            (raw, derived) => format!("({raw}) and ({derived})"),
        };
        let attempt = |split_mode: &WireSplitMode, filter: &str| ReadSessionRequest {
            split_mode: *split_mode,
            filter: filter.to_owned(),
            ..base.clone()
        };
        // Row ranges and a filter do not go together: the counts would mean nothing.
        let filtered = modes
            .iter()
            .find(|mode| **mode != RowOffset)
            .filter(|_| !filter.is_empty());
        if filtered.is_some() {
            note!("{}: filter sent: {filter}", scope.table.name);
        }
        let unfiltered = modes
            .iter()
            .filter(|_| base.filter_fallback || filtered.is_none());
        let filtered = filtered.map(|mode| attempt(mode, &filter));
        filtered
            .into_iter()
            .chain(unfiltered.map(|mode| attempt(mode, "")))
            .collect()
    }

    /// Refuses a session that is larger than `max_scan_bytes`.
    pub(super) fn check_size(&self, session: &Session) -> Result<()> {
        let Some(limit) = self.definition.options.max_scan_bytes else {
            return Ok(());
        };
        let message = match session
            .unit_bytes
            .map(|unit| (unit * session.extent.len() as f64).round() as u64)
        {
            Some(bytes) if bytes <= limit => return Ok(()),
            Some(bytes) => format!(
                "the scan would read about {bytes} bytes, and max_scan_bytes is {limit}. Choose \
                 fewer partitions or columns, or raise the limit"
            ),
            None => {
                "the service states no size for this scan, so max_scan_bytes cannot be kept".into()
            }
        };
        Err(Error::new(ErrorKind::ScanTooLarge, message))
    }

    /// Makes up the rows of a query for partition columns alone, if their counts can be trusted.
    pub(super) fn repeat_partition_values(
        &self,
        list: &PartitionList,
        total: u64,
        wanted: &[Column],
    ) -> Result<Option<BatchStream>> {
        // The catalog's counts may be stale; the session's is exact.
        let counts: Option<Vec<u64>> = match list.partitions() {
            // A session over the whole table may cover a partition that is newer than the list.
            [_] if !list.is_complete() => Some(vec![total]),
            several => several.iter().map(|partition| partition.rows).collect(),
        };
        let options = &self.definition.options;
        let is_plain = options.changes.is_none() && options.binary_columns.is_empty();
        let Some(counts) = counts.filter(|counts| is_plain && counts.iter().sum::<u64>() == total)
        else {
            return Ok(None);
        };
        let values = list.values()?;
        let positions = wanted
            .iter()
            .map(|column| values.schema_ref().index_of(&column.name));
        let values = values.project(&positions.collect::<Result<Vec<_>, _>>()?)?;
        let repeat = move |(position, count): (usize, u64)| {
            let copies =
                UInt32Array::from_value(position as u32, count.min(REPEATED_ROWS) as usize);
            let block = take_record_batch(&values, &copies).map_err(Error::from);
            let lengths = (0..count)
                .step_by(REPEATED_ROWS as usize)
                .map(move |at| (count - at).min(REPEATED_ROWS));
            let cut = move |length| {
                block
                    .clone()
                    .map(|block: RecordBatch| block.slice(0, length as usize))
            };
            stream::iter(lengths.map(cut))
        };
        Ok(Some(
            stream::iter(counts.into_iter().enumerate())
                .flat_map(repeat)
                .boxed(),
        ))
    }
}

fn cheapest(columns: &[Column]) -> Option<String> {
    let cost = |column: &&Column| match column.column_type.wire_type(WireUnits::default()) {
        _ if column
            .column_type
            .contains(&|inner| *inner == ColumnType::Json) =>
        {
            usize::MAX
        }
        Some(wire) if wire.is_primitive() => column.column_type.typical_bytes(),
        Some(_) => column.column_type.typical_bytes() * 2,
        None => usize::MAX,
    };
    columns
        .iter()
        .min_by_key(cost)
        .map(|column| column.name.clone())
}

fn explain_json(error: Error, wanted: &[Column]) -> Error {
    let is_json = |column: &&Column| {
        column
            .column_type
            .contains(&|inner| *inner == ColumnType::Json)
    };
    match wanted
        .iter()
        .find(is_json)
        .filter(|_| error.kind() == ErrorKind::Service)
    {
        Some(column) => error.with_kind(ErrorKind::Unsupported).advise(format_args!(
            "The Storage API does not read JSON: leave out the column {:?}, or use \
             scan_maxstorage_query with JSON_FORMAT",
            column.name
        )),
        None => error,
    }
}

fn check_types(session: &Session, wanted: &[Column]) -> Result<()> {
    let sent = session
        .data_columns
        .iter()
        .chain(&session.partition_columns);
    let types: HashMap<String, &ColumnType> = sent
        .map(|c| (c.name.to_lowercase(), &c.column_type))
        .collect();
    for Column {
        name, column_type, ..
    } in wanted
    {
        if let Some(now) = types.get(&name.to_lowercase())
            && !now.agrees_with(column_type)
        {
            let message =
                format!("column {name:?} was {column_type} and is now {now}. Build the scan again");
            return Err(Error::new(ErrorKind::TableChanged, message));
        }
    }
    Ok(())
}
