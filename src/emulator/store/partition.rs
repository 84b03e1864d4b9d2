//! Partitions, and the ways in which requests name them.

use std::ops::Bound;
use std::sync::Arc;

use chrono::{DateTime, Utc};

use super::chunk::Chunk;
use super::definition::{Column, Definition};
use crate::ColumnType;
use crate::emulator::refusal::{Outcome, Refusal, require};

/// The values of all levels, or of the leading ones. An unpartitioned table's only key is empty.
pub(in crate::emulator) type PartitionKey = Arc<[String]>;

pub(in crate::emulator) struct Partition {
    pub chunks: Vec<Chunk>,
    pub created: DateTime<Utc>,
    pub modified: DateTime<Utc>,
}

impl Partition {
    pub fn new(now: DateTime<Utc>) -> Self {
        Self {
            chunks: Vec::new(),
            created: now,
            modified: now,
        }
    }

    pub fn rows(&self) -> usize {
        self.chunks.iter().map(Chunk::len).sum()
    }

    pub fn bytes(&self) -> usize {
        self.chunks.iter().flat_map(Chunk::column_bytes).sum()
    }
}

/// The bounds of the keys that start with `prefix`.
pub(in crate::emulator) fn range_under(
    prefix: &[String],
) -> (Bound<PartitionKey>, Bound<PartitionKey>) {
    let mut successor = prefix.to_vec();
    let upper = match successor.last_mut() {
        Some(last) => {
            last.push('\0');
            Bound::Excluded(successor.into())
        }
        None => Bound::Unbounded,
    };
    (Bound::Included(prefix.into()), upper)
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::emulator) enum SpecSyntax {
    /// `a=1/b=2`, with no quoting: read sessions.
    Slashes,
    /// `a='1',b=2`: the REST API and previews.
    Commas,
    /// Either: write sessions, where the vendor's clients differ.
    Either,
}

/// The names and values in a partition's text.
pub(in crate::emulator) fn parse_spec(
    text: &str,
    syntax: SpecSyntax,
) -> Outcome<Vec<(String, String)>> {
    let separators: &[char] = match syntax {
        SpecSyntax::Slashes => &['/'],
        SpecSyntax::Commas => &[','],
        SpecSyntax::Either => &['/', ','],
    };
    let malformed = || Refusal::invalid(format!("{text:?} is not a partition"));
    let mut levels = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        let (name, after) = rest.split_once('=').ok_or_else(malformed)?;
        let quote = after
            .chars()
            .next()
            .filter(|c| syntax != SpecSyntax::Slashes && matches!(c, '\'' | '"'));
        let (value, after) = match quote {
            Some(quote) => after[1..].split_once(quote).ok_or_else(malformed)?,
            None => after.split_at(after.find(separators).unwrap_or(after.len())),
        };
        if value.is_empty() || (quote.is_none() && value.contains(['=', ',', '\'', '"'])) {
            return Err(malformed());
        }
        levels.push((name.trim().to_owned(), value.to_owned()));
        rest = if after.is_empty() {
            after
        } else {
            after.strip_prefix(separators).ok_or_else(malformed)?
        };
    }
    Ok(levels)
}

impl Definition {
    /// The key for names and values that cover the leading levels, in order.
    pub fn partition_prefix(&self, levels: &[(String, String)]) -> Outcome<PartitionKey> {
        let value = |(depth, (name, value)): (usize, &(String, String))| match self
            .partition_columns
            .get(depth)
        {
            Some(column) if column.name.eq_ignore_ascii_case(name) => {
                canonical_value(column, value)
            }
            _ => Err(Refusal::invalid(format!(
                "{name} is not partition level {} of {}",
                depth + 1,
                self.name
            ))),
        };
        levels.iter().enumerate().map(value).collect()
    }

    /// The key for names and values that cover every level, in order.
    pub fn partition_key(&self, levels: &[(String, String)]) -> Outcome<PartitionKey> {
        let (given, wanted) = (levels.len(), self.partition_columns.len());
        require!(
            given == wanted,
            "{} has {wanted} partition levels, and {given} were named",
            self.name
        );
        self.partition_prefix(levels)
    }

    pub fn partition_name(&self, key: &[String]) -> String {
        let levels = self.partition_columns.iter().zip(key);
        let levels: Vec<String> = levels
            .map(|(column, value)| format!("{}={value}", column.name))
            .collect();
        levels.join("/")
    }
}

fn canonical_value(column: &Column, value: &str) -> Outcome<String> {
    let canonical = match column.kind {
        ColumnType::TinyInt => value.parse::<i8>().map(|number| number.to_string()),
        ColumnType::SmallInt => value.parse::<i16>().map(|number| number.to_string()),
        ColumnType::Int => value.parse::<i32>().map(|number| number.to_string()),
        ColumnType::BigInt => value.parse::<i64>().map(|number| number.to_string()),
        _ => Ok(value.to_owned()),
    };
    canonical.map_err(|_| {
        Refusal::invalid(format!("{value:?} is not a {}", column.kind)).in_column(&column.name)
    })
}
