//! Where a write goes: the table, and what the options mean for it.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};

use super::mapping::Destination;
use super::options::{SinkOptions, WriteMode};
use crate::catalog::partition::{canonical, is_nameable, spec_text, typed_values};
use crate::catalog::{Table, TableInfo};
use crate::error::{Error, Result};
use crate::types::column_type::WireUnits;
use crate::types::{Column, ColumnType};

/// The column that marks a row of a key table as an upsert or a delete.
pub(super) const OPERATION: &str = "__operation";
/// The service's limit for one stream, counted as partitions times buckets.
const OPEN_FILES_PER_STREAM: usize = 16;
/// What a key table has unless it says otherwise.
const DEFAULT_BUCKETS: u32 = 16;

#[derive(Debug)]
pub(super) struct Target {
    pub table: Table,
    pub info: TableInfo,
    pub options: SinkOptions,
    /// The values that `partition` gives the leading levels.
    pub named_levels: Vec<String>,
    /// The columns of a converted batch: data, all partition levels that rows carry, operation.
    pub columns: Vec<Column>,
    pub schema: SchemaRef,
    /// The first partition level that rows carry.
    pub first_carried_level: usize,
    /// Whether each partition needs a session, and so a commit, of its own.
    pub session_per_partition: bool,
    pub partitions_per_stream: usize,
    pub streaming: bool,
}

impl Target {
    pub fn new(
        table: Table,
        info: TableInfo,
        options: SinkOptions,
        streaming: bool,
    ) -> Result<Self> {
        info.require_storage(&table.name)?;
        let keys = &info.partition_keys;
        let named_levels = named_levels(&options, keys)?;
        check_mode(&options, &info, named_levels.len())?;

        let has_key = !info.primary_key.is_empty();
        let buckets = if has_key {
            info.buckets.unwrap_or(DEFAULT_BUCKETS) as usize
        } else {
            1
        };
        // A streaming write has no session in which to name a partition.
        let first_carried_level = if streaming { 0 } else { named_levels.len() };
        let too_many_buckets = buckets > OPEN_FILES_PER_STREAM && first_carried_level < keys.len();
        let session_per_partition =
            !streaming && (options.partition_overwrite.is_some() || too_many_buckets);

        let operation = has_key.then(|| Column::new(OPERATION, ColumnType::TinyInt));
        let columns: Vec<Column> = info
            .columns
            .iter()
            .chain(&keys[first_carried_level..])
            .cloned()
            .chain(operation)
            .collect();
        let field = |column: &Column| match column.column_type.wire_type(WireUnits::default()) {
            Some(wire) => Ok(Field::new(&column.name, wire, true)),
            None => Err(Error::unsupported(format!(
                "the Storage API cannot write the column {:?}, of type {}; write this table with SQL",
                column.name, column.column_type
            ))),
        };
        Ok(Self {
            schema: Arc::new(Schema::new(
                columns.iter().map(field).collect::<Result<Vec<_>>>()?,
            )),
            partitions_per_stream: match session_per_partition {
                true => 1,
                false => (OPEN_FILES_PER_STREAM / buckets).max(1),
            },
            table,
            info,
            options,
            named_levels,
            columns,
            first_carried_level,
            session_per_partition,
            streaming,
        })
    }

    pub fn has_key(&self) -> bool {
        !self.info.primary_key.is_empty()
    }

    pub fn is_key(&self, name: &str) -> bool {
        Destination::from(self).is_key(name)
    }

    /// The positions of the partition columns in a converted batch.
    pub fn carried_levels(&self) -> std::ops::Range<usize> {
        let start = self.info.columns.len();
        start..start + self.info.partition_keys.len() - self.first_carried_level
    }

    /// `a=1/b=2` for the values of the leading levels.
    pub fn spec(&self, values: &[String]) -> String {
        spec_text(&self.info.partition_keys, values)
    }
}

/// Why `value` cannot be written to the partition column `key`, if it cannot.
pub(super) fn partition_value_fault(key: &Column, value: &str) -> Option<String> {
    if !is_nameable(value) {
        return Some(format!(
            "is {value:?}, and a partition value must not be empty, have spaces at its ends, or \
             hold / = , a quote, a backslash or a control character"
        ));
    }
    let fits = match key.column_type {
        ColumnType::Varchar(limit) | ColumnType::Char(limit) => {
            value.chars().count() <= limit as usize
        }
        _ => typed_values(std::slice::from_ref(key), [vec![value.to_owned()]].iter())
            .is_ok_and(|batch| batch.column(0).is_valid(0)),
    };
    (!fits).then(|| format!("is {value:?}, which is no {}", key.column_type))
}

fn named_levels(options: &SinkOptions, keys: &[Column]) -> Result<Vec<String>> {
    let Some(spec) = &options.partition else {
        return Ok(Vec::new());
    };
    let bound = spec.bind(keys)?;
    let leading: Vec<String> = bound.iter().map_while(Clone::clone).collect();
    if leading.len() < bound.iter().flatten().count() {
        return Err(Error::argument(format!(
            "the partition {spec} skips the level {:?}; name the levels from the first on",
            keys[leading.len()].name
        )));
    }
    for (key, value) in keys.iter().zip(&leading) {
        if let Some(fault) = partition_value_fault(key, &canonical(key, value)) {
            return Err(Error::argument(format!(
                "the partition's {:?} {fault}",
                key.name
            )));
        }
    }
    Ok(leading)
}

fn check_mode(options: &SinkOptions, info: &TableInfo, named_levels: usize) -> Result<()> {
    let levels: Vec<_> = info.partition_keys.iter().map(|key| &key.name).collect();
    let is_dynamic = options.partition_overwrite.is_some();
    let problem = match options.mode {
        WriteMode::Upsert | WriteMode::Delete if info.primary_key.is_empty() => {
            "the table has no primary key, so rows cannot be upserted or deleted. Use \
             mode=\"append\" or mode=\"overwrite\", or a table made with primary_key"
                .to_owned()
        }
        WriteMode::Append if !info.primary_key.is_empty() => format!(
            "the table has the primary key {:?}, so appending would replace rows. Use \
             mode=\"upsert\" if that is meant",
            info.primary_key
        ),
        WriteMode::Overwrite if is_dynamic && levels.is_empty() => {
            "the table has no partitions; leave out partition_overwrite to replace all its rows"
                .to_owned()
        }
        WriteMode::Overwrite if !is_dynamic && named_levels < levels.len() => format!(
            "an overwrite of a partitioned table needs a scope: partition= with a value for each \
             of {levels:?}, or partition_overwrite=\"dynamic\" for the partitions in the frame"
        ),
        _ => return Ok(()),
    };
    Err(Error::argument(problem))
}
