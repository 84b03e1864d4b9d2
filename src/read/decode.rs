//! From a checked reply to the batches that a query asked for.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, SortField};

use super::changes::{CHANGE_TYPE, change_types, system_name};
use super::ipc::IpcStream;
use super::nanoseconds;
use super::scan::ScanDefinition;
use crate::catalog::partition::typed_values;
use crate::error::{Error, ErrorKind, Result};
use crate::predicate::Condition;
use crate::types::Column;
use crate::types::size::join_if_small;

/// Smaller batches, as small partitions give, cost more to hand over one by one than to join.
const SMALL_BATCH_BYTES: usize = 128 << 10;

pub(super) struct Decoder {
    definition: Arc<ScanDefinition>,
    /// The wanted columns, then any that only the partition filter needs.
    columns: Vec<Column>,
    schema: SchemaRef,
    wanted: usize,
    partition_filter: Option<PartitionFilter>,
    /// Whether nanoseconds come unchecked, so that wrapped values must be looked for.
    looks_for_wrapping: bool,
    /// Rows that fail it may be dropped.
    pub condition: Condition,
}

/// Keeps the rows of certain partitions, when the session had to cover more.
struct PartitionFilter {
    converter: RowConverter,
    kept: HashSet<Box<[u8]>>,
}

impl Decoder {
    pub fn new(
        definition: &Arc<ScanDefinition>,
        wanted: &[Column],
        kept_partitions: Option<&[Vec<String>]>,
        looks_for_wrapping: bool,
    ) -> Result<Self> {
        let mut columns = wanted.to_vec();
        let keys = definition.partition_keys();
        let partition_filter = kept_partitions
            .map(|kept| PartitionFilter::new(keys, kept))
            .transpose()?;
        if partition_filter.is_some() {
            columns.extend_from_slice(keys);
        }
        Ok(Self {
            schema: definition.schema_of(&columns),
            definition: definition.clone(),
            columns,
            wanted: wanted.len(),
            partition_filter,
            looks_for_wrapping,
            condition: Condition::Always,
        })
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    pub fn decode(&self, stream: &IpcStream, batches: Range<usize>) -> Result<Vec<RecordBatch>> {
        let fields = stream.schema.fields().iter().enumerate();
        let positions: HashMap<String, usize> = fields
            .map(|(at, f)| (f.name().to_lowercase(), at))
            .collect();
        let position = |column: &Column| {
            let name = self
                .system_name(column)
                .map_or_else(|| column.name.to_lowercase(), str::to_owned);
            positions.get(&name).copied().ok_or_else(|| {
                let message = format!("the reply lacks the column {name:?}. Build the scan again");
                Error::new(ErrorKind::TableChanged, message)
            })
        };
        let places = self
            .columns
            .iter()
            .map(position)
            .collect::<Result<Vec<_>>>()?;
        let mut projection = places.clone();
        projection.sort_unstable();
        projection.dedup();

        let decode = |message| {
            let batch = stream.decode(message, &projection)?;
            let arrays = places
                .iter()
                .map(|place| batch.column(projection.partition_point(|p| p < place)));
            let arrays = arrays
                .enumerate()
                .map(|(index, array)| self.convert(index, array));
            let batch = self.assemble(arrays.collect::<Result<_>>()?, batch.num_rows())?;
            Ok(self.condition.sieve(batch)?)
        };
        stream.batches[batches].iter().map(decode).collect()
    }

    /// Batches from `stream` as one, if they are small and no size was asked for.
    pub fn join(&self, stream: &IpcStream, decoded: Vec<RecordBatch>) -> Result<Vec<RecordBatch>> {
        let options = &self.definition.options;
        if options.batch_size.is_some() || options.batch_bytes.is_some() {
            return Ok(decoded);
        }
        let rows: usize = decoded.iter().map(RecordBatch::num_rows).sum();
        let bytes = rows * stream.bytes().div_ceil(stream.rows().max(1)) as usize;
        Ok(join_if_small(decoded, bytes, SMALL_BATCH_BYTES)?)
    }

    fn system_name(&self, column: &Column) -> Option<&'static str> {
        self.definition
            .options
            .changes
            .and(system_name(&column.name))
    }

    fn convert(&self, index: usize, array: &ArrayRef) -> Result<ArrayRef> {
        let column = &self.columns[index];
        if self.system_name(column).is_some() && column.name == CHANGE_TYPE {
            return change_types(array);
        }
        if self.looks_for_wrapping {
            nanoseconds::refuse_wrapped(array, column)?;
        }
        self.definition
            .reading(column)
            .convert(array, column, self.schema.field(index).data_type())
    }

    fn assemble(&self, arrays: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?;
        let Some(filter) = &self.partition_filter else {
            return Ok(batch);
        };
        let keys = filter
            .converter
            .convert_columns(&batch.columns()[self.wanted..])?;
        let keep: BooleanArray = keys
            .iter()
            .map(|key| Some(filter.kept.contains(key.as_ref())))
            .collect();
        Ok(filter_record_batch(
            &batch.project(&Vec::from_iter(0..self.wanted))?,
            &keep,
        )?)
    }
}

impl PartitionFilter {
    fn new(keys: &[Column], kept: &[Vec<String>]) -> Result<Self> {
        let values = typed_values(keys, kept.iter())?;
        let fields = values
            .columns()
            .iter()
            .map(|column| SortField::new(column.data_type().clone()));
        let converter = RowConverter::new(fields.collect())?;
        let rows = converter.convert_columns(values.columns())?;
        Ok(Self {
            kept: rows.iter().map(|row| row.as_ref().into()).collect(),
            converter,
        })
    }
}
