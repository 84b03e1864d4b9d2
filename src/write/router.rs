//! Which rows may share a stream.
//!
//! Rows are sorted into lanes. A lane sees no more partitions than a stream may have open, and on
//! a key table it sees all rows of its keys, so that their order decides which one wins.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hasher};
use std::sync::{Arc, Mutex};

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::row::{RowConverter, Rows, SortField};
use arrow::util::display::array_value_to_string;

use super::mapping::refusal;
use super::target::{Target, partition_value_fault};
use crate::error::{Error, Result};
use crate::runtime::lock;
use crate::types::fault::Fault;
use crate::types::size::batch_bytes;

/// The service's limit for a table.
const MOST_PARTITIONS: usize = 60_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct LaneId {
    /// Partitions are numbered as they appear, and grouped by that number.
    pub group: usize,
    pub shard: usize,
}

/// Converted rows for one lane.
pub(super) struct Part {
    pub lane: LaneId,
    pub batch: RecordBatch,
    pub bytes: usize,
}

pub(super) struct Router {
    target: Arc<Target>,
    partitions: Mutex<Partitions>,
}

/// The values of all levels, for each partition that has appeared.
#[derive(Default)]
struct Partitions {
    numbers: HashMap<Box<[u8]>, usize>,
    values: Vec<Vec<String>>,
}

impl Router {
    pub fn new(target: Arc<Target>) -> Self {
        Self {
            target,
            partitions: Mutex::default(),
        }
    }

    /// The values of the first partition in a lane.
    pub fn partition_of(&self, lane: LaneId) -> Vec<String> {
        let number = lane.group * self.target.partitions_per_stream;
        let known = lock(&self.partitions).values.get(number).cloned();
        known.unwrap_or_else(|| self.target.named_levels.clone())
    }

    /// The partitions that rows were routed to.
    pub fn specs(&self) -> Vec<String> {
        lock(&self.partitions)
            .values
            .iter()
            .map(|values| self.target.spec(values))
            .collect()
    }

    /// Splits a converted batch. Keys are spread over `shards`, which never changes in a write.
    pub fn split(&self, batch: RecordBatch, first_row: u64, shards: usize) -> Result<Vec<Part>> {
        let part = |lane, batch: RecordBatch| Part {
            lane,
            bytes: batch_bytes(&batch, 0..batch.num_rows()),
            batch,
        };
        let groups = self.groups(&batch, first_row)?;
        let shards = self.shards(&batch, shards)?;
        if groups.is_empty() && shards.is_empty() {
            return Ok(vec![part(LaneId::default(), batch)]);
        }
        let mut lanes: BTreeMap<LaneId, Vec<u32>> = BTreeMap::new();
        for row in 0..batch.num_rows() {
            let [group, shard] =
                [&groups, &shards].map(|of_row| of_row.get(row).copied().unwrap_or(0));
            lanes
                .entry(LaneId { group, shard })
                .or_default()
                .push(row as u32);
        }
        let gather = |(lane, rows): (LaneId, Vec<u32>)| match rows.len() == batch.num_rows() {
            true => Ok(part(lane, batch.clone())),
            false => Ok(part(
                lane,
                take_record_batch(&batch, &UInt32Array::from(rows))?,
            )),
        };
        lanes.into_iter().map(gather).collect()
    }

    /// Each row's group of partitions; nothing if rows carry no partition.
    fn groups(&self, batch: &RecordBatch, first_row: u64) -> Result<Vec<usize>> {
        let levels = &batch.columns()[self.target.carried_levels()];
        if levels.is_empty() {
            return Ok(Vec::new());
        }
        let keys = comparable_rows(levels)?;
        let mut seen: HashMap<&[u8], usize> = HashMap::new();
        let mut previous = None;
        let group = |row: usize| {
            let key = keys.row(row).data();
            let known = previous
                .filter(|(last, _)| *last == key)
                .map(|(_, group)| group);
            let group = match known.or_else(|| seen.get(key).copied()) {
                Some(group) => group,
                None => {
                    let group = self.number(key, levels, row, first_row)?
                        / self.target.partitions_per_stream;
                    *seen.entry(key).or_insert(group)
                }
            };
            previous = Some((key, group));
            Ok(group)
        };
        (0..batch.num_rows()).map(group).collect()
    }

    fn number(&self, key: &[u8], levels: &[ArrayRef], row: usize, first_row: u64) -> Result<usize> {
        let mut partitions = lock(&self.partitions);
        if let Some(number) = partitions.numbers.get(key) {
            return Ok(*number);
        }
        let target = &self.target;
        let mut values = target.named_levels[..target.first_carried_level].to_vec();
        for (array, column) in levels.iter().zip(&target.columns[target.carried_levels()]) {
            let value = array_value_to_string(array, row)?;
            let fault = match array.is_null(row) {
                true => Some("is null, which a partition value cannot be".to_owned()),
                false => partition_value_fault(column, &value),
            };
            if let Some(reason) = fault {
                return Err(refusal(column, first_row, Fault::value(row, reason)));
            }
            values.push(value);
        }
        let number = partitions.values.len();
        if number == MOST_PARTITIONS {
            return Err(Error::argument(format!(
                "the frame has more than the {MOST_PARTITIONS} partitions that a table can hold"
            )));
        }
        partitions.values.push(values);
        partitions.numbers.insert(key.into(), number);
        Ok(number)
    }

    /// Each row's shard; nothing if there is only one.
    fn shards(&self, batch: &RecordBatch, shards: usize) -> Result<Vec<usize>> {
        if shards == 1 {
            return Ok(Vec::new());
        }
        let columns = self.target.columns.iter().zip(batch.columns());
        let key: Vec<ArrayRef> = columns
            .filter(|(c, _)| self.target.is_key(&c.name))
            .map(|(_, a)| a.clone())
            .collect();
        let shard = |key: arrow::row::Row<'_>| {
            let mut hasher = DefaultHasher::new();
            hasher.write(key.data());
            (hasher.finish() % shards as u64) as usize
        };
        Ok(comparable_rows(&key)?.iter().map(shard).collect())
    }
}

fn comparable_rows(columns: &[ArrayRef]) -> Result<Rows> {
    let fields = columns
        .iter()
        .map(|column| SortField::new(column.data_type().clone()));
    Ok(RowConverter::new(fields.collect())?.convert_columns(columns)?)
}
