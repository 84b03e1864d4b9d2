//! Primary keys and buckets.

use std::collections::{BTreeMap, HashMap};

use arrow::array::ArrayRef;
use arrow::row::{RowConverter, Rows, SortField};

use super::changes::Operation;
use super::chunk::Chunk;
use super::definition::{Clustering, Definition};
use super::upload::Part;
use crate::emulator::refusal::Outcome;

/// Each row's values in `columns`, as bytes that are equal when the values are.
pub(super) fn encode(rows: &Chunk, columns: &[usize]) -> Outcome<Rows> {
    let arrays: Vec<ArrayRef> = columns
        .iter()
        .map(|index| rows.arrays()[*index].clone())
        .collect();
    let fields = arrays
        .iter()
        .map(|array| SortField::new(array.data_type().clone()));
    Ok(RowConverter::new(fields.collect())?.convert_columns(&arrays)?)
}

/// The rows of each bucket that has any. The hash is not the service's.
pub(in crate::emulator) fn by_bucket(
    rows: &Chunk,
    clustering: &Clustering,
) -> Outcome<Vec<(u32, Chunk)>> {
    let mut members: BTreeMap<u32, Vec<usize>> = BTreeMap::new();
    for (row, key) in encode(rows, &clustering.columns)?.iter().enumerate() {
        members
            .entry(crc32c::crc32c(key.data()) % clustering.buckets)
            .or_default()
            .push(row);
    }
    members
        .into_iter()
        .map(|(bucket, members)| Ok((bucket, rows.take(members)?)))
        .collect()
}

/// A partition of a primary-key table after a commit, and how it came to be so.
pub(super) struct Merged {
    pub rows: Chunk,
    pub changes: Vec<(Operation, Chunk)>,
}

/// Applies upserts and deletes in order: the last row for a key wins.
pub(super) fn merge(table: &Definition, existing: &[Chunk], parts: &[Part]) -> Outcome<Merged> {
    let old_rows: usize = existing.iter().map(Chunk::len).sum();
    let mut chunks = existing.to_vec();
    let mut deletes = vec![false; old_rows];
    for part in parts {
        chunks.push(part.rows.clone());
        deletes.extend(
            (0..part.rows.len())
                .map(|row| part.deletes.as_ref().is_some_and(|flags| flags.value(row))),
        );
    }
    let all = Chunk::concat(&chunks, &table.columns)?;
    let keys = encode(&all, &table.primary_key)?;
    let mut first_and_last = HashMap::with_capacity(all.len());
    for (row, key) in keys.iter().enumerate() {
        first_and_last.entry(key).or_insert((row, row)).1 = row;
    }

    let mut kept = Vec::new();
    let mut changed: BTreeMap<Operation, Vec<usize>> = BTreeMap::new();
    let mut note = |operation, row| changed.entry(operation).or_default().push(row);
    for (row, key) in keys.iter().enumerate() {
        let (first, last) = first_and_last[&key];
        if row != last {
            continue;
        }
        match (first < old_rows, deletes[row]) {
            _ if row < old_rows => {}
            (true, true) => note(Operation::Delete, first),
            (true, false) => {
                note(Operation::BeforeUpdate, first);
                note(Operation::AfterUpdate, row);
            }
            (false, false) => note(Operation::Insert, row),
            (false, true) => {}
        }
        if !deletes[row] {
            kept.push(row);
        }
    }
    let changes = changed
        .into_iter()
        .map(|(operation, rows)| Ok((operation, all.take(rows)?)));
    Ok(Merged {
        rows: all.take(kept)?,
        changes: changes.collect::<Outcome<_>>()?,
    })
}
