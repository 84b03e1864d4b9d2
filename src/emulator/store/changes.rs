//! The history of a transactional table, and incremental reads of it.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{BooleanArray, Decimal128Array, Int8Array};
use chrono::{DateTime, Utc};

use super::chunk::Chunk;
use super::definition::{Column, Definition};
use super::keys;
use super::partition::PartitionKey;
use super::relation::Relation;
use crate::ColumnType;
use crate::emulator::refusal::Outcome;

/// The values of `__meta_op_type`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Operation {
    Insert = 2,
    Delete = 4,
    Update = 8,
    BeforeUpdate = 16,
    AfterUpdate = 32,
}

#[derive(Clone)]
pub(super) struct Change {
    pub partition: PartitionKey,
    pub operation: Operation,
    pub rows: Chunk,
}

/// The table's versions, from the first, which is its creation.
pub(in crate::emulator) struct History(Vec<Version>);

struct Version {
    /// Milliseconds since the epoch, different for every version.
    committed: i64,
    changes: Vec<Change>,
}

impl History {
    pub(super) fn new(created: DateTime<Utc>) -> Self {
        Self(vec![Version {
            committed: created.timestamp_millis(),
            changes: Vec::new(),
        }])
    }

    pub(super) fn record(&mut self, now: DateTime<Utc>, changes: Vec<Change>) {
        let earliest = self
            .0
            .last()
            .map_or(i64::MIN, |version| version.committed + 1);
        self.0.push(Version {
            committed: now.timestamp_millis().max(earliest),
            changes,
        });
    }

    pub fn latest_version(&self) -> usize {
        self.0.len()
    }

    /// The latest version that existed at this time, or 0 before the table did.
    pub fn version_at(&self, time: DateTime<Utc>) -> usize {
        self.0
            .partition_point(|version| version.committed <= time.timestamp_millis())
    }

    /// The changes made by `versions`: all of them if `cdc`, otherwise the rows that they leave.
    pub fn read(
        &self,
        table: &Definition,
        versions: RangeInclusive<usize>,
        cdc: bool,
        wanted: impl Fn(&PartitionKey) -> bool,
    ) -> Outcome<Relation> {
        let mut changes: Vec<(i64, Change)> = (1..)
            .zip(&self.0)
            .filter(|(number, _)| versions.contains(number))
            .flat_map(|(_, version)| {
                version
                    .changes
                    .iter()
                    .map(|change| (version.committed, change.clone()))
            })
            .filter(|(_, change)| wanted(&change.partition))
            .collect();
        if !cdc {
            changes = surviving(table, changes)?;
        }
        let mut columns = table.columns.clone();
        columns.push(Column::new("__meta_timestamp", ColumnType::Timestamp));
        columns.push(Column::new("__meta_op_type", ColumnType::TinyInt));
        let mut relation = Relation::new(columns, &table.partition_columns);
        for (
            committed,
            Change {
                partition,
                operation,
                rows,
            },
        ) in changes
        {
            let mut arrays = Chunk::concat(std::slice::from_ref(&rows), &table.columns)?
                .arrays()
                .to_vec();
            arrays.push(Arc::new(Decimal128Array::from_value(
                i128::from(committed) * 1_000_000,
                rows.len(),
            )));
            arrays.push(Arc::new(Int8Array::from_value(operation as i8, rows.len())));
            relation.push(partition, Chunk::new(arrays));
        }
        Ok(relation)
    }
}

/// The inserted and updated rows that no later change replaces or deletes.
fn surviving(table: &Definition, changes: Vec<(i64, Change)>) -> Outcome<Vec<(i64, Change)>> {
    let mut later_keys: HashMap<PartitionKey, HashSet<Vec<u8>>> = HashMap::new();
    // Without a key, rows are deleted only a whole partition at a time.
    let mut emptied = HashSet::new();
    let mut survivors = Vec::new();
    for (committed, mut change) in changes.into_iter().rev() {
        if table.has_key() {
            let seen = later_keys.entry(change.partition.clone()).or_default();
            let keys = keys::encode(&change.rows, &table.primary_key)?;
            let latest: Vec<bool> = keys
                .iter()
                .map(|key| seen.insert(key.data().to_vec()))
                .collect();
            change.rows = change.rows.filter(&BooleanArray::from(latest))?;
        } else if change.operation == Operation::Delete {
            emptied.insert(change.partition.clone());
        }
        change.operation = match change.operation {
            _ if emptied.contains(&change.partition) => continue,
            Operation::Insert => Operation::Insert,
            Operation::AfterUpdate => Operation::Update,
            _ => continue,
        };
        survivors.push((committed, change));
    }
    survivors.reverse();
    Ok(survivors)
}
