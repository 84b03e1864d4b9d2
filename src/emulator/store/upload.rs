//! The bodies of write requests: decoding, checking and routing to partitions.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::compute::filter;
use arrow::datatypes::{DataType, Int8Type};
use arrow::ipc::reader::StreamDecoder;
use bytes::Bytes;

use super::blobs::Blobs;
use super::chunk::Chunk;
use super::definition::{Column, Definition};
use super::partition::PartitionKey;
use super::{cells, checks};
use crate::ColumnType;
use crate::emulator::refusal::{Outcome, Refusal, require};
use crate::types::column_type::WireUnits;

const UPSERT: i8 = b'U' as i8;
const DELETE: i8 = b'D' as i8;

/// Rows for one partition.
pub(in crate::emulator) struct Part {
    pub partition: PartitionKey,
    pub rows: Chunk,
    /// On a primary-key table, the rows that delete their key.
    pub deletes: Option<BooleanBuffer>,
}

/// The rows of one write request.
pub(in crate::emulator) enum Upload {
    Decoded(Vec<Part>),
    /// Left as it arrived, to spare the CPU during a benchmark.
    Deferred {
        layout: Arc<Layout>,
        body: Vec<Bytes>,
        rows: u64,
    },
}

impl Upload {
    pub fn into_parts(self) -> Outcome<Vec<Part>> {
        match self {
            Self::Decoded(parts) => Ok(parts),
            Self::Deferred { layout, body, rows } => layout.decode(&body, Some(rows)),
        }
    }
}

/// What the writers of one session must send.
pub(in crate::emulator) struct Layout {
    pub table: Arc<Definition>,
    /// The partition levels that the session fixes. The others are dynamic.
    pub scope: PartitionKey,
    /// The data columns, then `__operation` on a primary-key table, then the dynamic levels.
    pub columns: Vec<Column>,
    pub units: WireUnits,
    pub max_field_bytes: usize,
    blobs: Arc<Blobs>,
}

impl Layout {
    pub fn new(table: Arc<Definition>, scope: PartitionKey, blobs: Arc<Blobs>) -> Outcome<Self> {
        table.require_writable()?;
        let units = WireUnits::default();
        if let Some(Column { name, kind, .. }) = table
            .columns
            .iter()
            .find(|column| column.kind.wire_type(units).is_none())
        {
            return Err(Refusal::not_allowed(format!(
                "column {name}: the Storage API cannot write {kind}"
            )));
        }
        let mut columns = table.columns.clone();
        columns.extend(
            table
                .has_key()
                .then(|| Column::new("__operation", ColumnType::TinyInt)),
        );
        columns.extend_from_slice(&table.partition_columns[scope.len()..]);
        Ok(Self {
            table,
            scope,
            columns,
            units,
            max_field_bytes: 8 << 20,
            blobs,
        })
    }

    pub fn dynamic_levels(&self) -> usize {
        self.table.partition_columns.len() - self.scope.len()
    }

    /// Decodes and checks a complete IPC stream, which must hold `count` rows if that is given.
    pub fn decode(&self, body: &[Bytes], count: Option<u64>) -> Outcome<Vec<Part>> {
        let mut buffer = Buffer::from_vec(body.concat());
        let mut decoder = StreamDecoder::new();
        let mut batches = Vec::new();
        while !buffer.is_empty() {
            batches.extend(decoder.decode(&mut buffer)?);
        }
        let Some(schema) = decoder.schema().filter(|_| decoder.is_finished()) else {
            return Err(Refusal::invalid(
                "the body is not an Arrow stream with a schema and an end marker",
            ));
        };
        checks::check_schema(&schema, &self.columns, self.units)?;
        let rows: u64 = batches.iter().map(|batch| batch.num_rows() as u64).sum();
        require!(
            count.is_none_or(|count| count == rows),
            "Count does not match the body's {rows} rows"
        );
        if rows == 0 {
            return Ok(Vec::new());
        }
        let batch = arrow::compute::concat_batches(&schema, &batches)?;
        drop(batches);

        let (data, extra) = batch.columns().split_at(self.table.columns.len());
        let (operation, dynamic) = extra.split_at(usize::from(self.table.has_key()));
        let deletes = operation.first().map(deleted_rows).transpose()?;
        let stored = data.iter().enumerate().map(|(index, array)| {
            self.store_column(index, array, deletes.as_ref())
                .map_err(|refusal| refusal.in_column(&self.columns[index].name))
        });
        let rows = Chunk::new(stored.collect::<Outcome<_>>()?);
        if dynamic.is_empty() {
            return Ok(vec![Part {
                partition: self.scope.clone(),
                rows,
                deletes,
            }]);
        }
        self.route(&rows, deletes.as_ref(), dynamic)
    }

    fn store_column(
        &self,
        index: usize,
        array: &ArrayRef,
        deletes: Option<&BooleanBuffer>,
    ) -> Outcome<ArrayRef> {
        let column = &self.columns[index];
        if !column.nullable && array.null_count() > 0 {
            // A row that deletes needs only its key.
            let nulls = match deletes.filter(|_| !self.table.primary_key.contains(&index)) {
                Some(deletes) => filter(array, &BooleanArray::from(!deletes))?.null_count(),
                None => array.null_count(),
            };
            require!(nulls == 0, "it is NOT NULL, and a value is null");
        }
        checks::check_values(array, &column.kind, self.max_field_bytes)?;
        let stored = cells::to_stored(array, &column.kind)?;
        self.blobs
            .adopt_references(&self.table.id, &stored, &column.kind)
    }

    fn route(
        &self,
        rows: &Chunk,
        deletes: Option<&BooleanBuffer>,
        dynamic: &[ArrayRef],
    ) -> Outcome<Vec<Part>> {
        let levels = &self.table.partition_columns[self.scope.len()..];
        let mut texts = Vec::new();
        for (array, Column { name, kind, .. }) in dynamic.iter().zip(levels) {
            require!(
                array.null_count() == 0,
                "column {name}: a partition value is null"
            );
            checks::check_values(array, kind, self.max_field_bytes)
                .map_err(|refusal| refusal.in_column(name))?;
            texts.push(cells::cast(array, &DataType::Utf8)?);
        }
        let mut groups: BTreeMap<Vec<&str>, Vec<usize>> = BTreeMap::new();
        for row in 0..rows.len() {
            let values = texts.iter().map(|text| text.as_string::<i32>().value(row));
            groups.entry(values.collect()).or_default().push(row);
        }
        let part = |(values, members): (Vec<&str>, Vec<usize>)| {
            let usable =
                |value: &&str| !value.is_empty() && !value.contains(['/', '=', ',', '\'', '"']);
            require!(
                values.iter().all(usable),
                "{values:?} cannot name a partition"
            );
            Ok(Part {
                partition: self
                    .scope
                    .iter()
                    .cloned()
                    .chain(values.into_iter().map(String::from))
                    .collect(),
                deletes: deletes
                    .map(|deletes| members.iter().map(|row| deletes.value(*row)).collect()),
                rows: rows.take(members)?,
            })
        };
        groups.into_iter().map(part).collect()
    }
}

fn deleted_rows(operations: &ArrayRef) -> Outcome<BooleanBuffer> {
    let operations = operations.as_primitive::<Int8Type>();
    let known = operations
        .iter()
        .all(|code| matches!(code, Some(UPSERT | DELETE)));
    require!(
        known,
        "__operation must be {UPSERT} (upsert) or {DELETE} (delete)"
    );
    Ok(operations
        .values()
        .iter()
        .map(|code| *code == DELETE)
        .collect())
}
