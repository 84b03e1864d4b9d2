//! Cuts a snapshot into splits, each a range of its rows.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;

use crate::emulator::refusal::{Outcome, Refusal, require};
use crate::emulator::store::definition::Definition;
use crate::emulator::store::keys;
use crate::emulator::store::relation::Relation;
use crate::emulator::{Behaviour, SplitMode};

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "PascalCase")]
pub(super) struct SplitOptions {
    pub split_mode: String,
    split_unit: String,
    split_number: u64,
    cross_partition: bool,
    bucket_sort: bool,
}

impl Default for SplitOptions {
    fn default() -> Self {
        Self {
            split_mode: "Size".into(),
            split_unit: "ByteSize".into(),
            split_number: 256 << 20,
            cross_partition: true,
            bucket_sort: false,
        }
    }
}

impl SplitOptions {
    pub fn checked_mode(&self, behaviour: &Behaviour) -> Outcome<SplitMode> {
        let mode = match self.split_mode.as_str() {
            "Size" => Some(SplitMode::Size),
            "RowOffset" => Some(SplitMode::RowOffset),
            "Bucket" => Some(SplitMode::Bucket),
            _ => None,
        };
        let mode = mode.filter(|mode| behaviour.split_modes.contains(mode));
        let mode = mode.ok_or_else(|| {
            Refusal::invalid(format!(
                "the split mode {} is not supported",
                self.split_mode
            ))
        })?;
        require!(self.split_unit == "ByteSize", "SplitUnit must be ByteSize");
        require!(
            !self.bucket_sort,
            "the emulator does not support BucketSort"
        );
        let least = behaviour.min_split_bytes.max(1);
        require!(
            mode != SplitMode::Size || self.split_number >= least,
            "SplitNumber must be at least {least}"
        );
        Ok(mode)
    }

    /// Splits of about `SplitNumber` uncompressed bytes of `columns`, before any filter.
    pub fn by_size(
        &self,
        rows: &Relation,
        columns: &[usize],
        max_files: usize,
    ) -> Vec<Range<usize>> {
        let target = self.split_number as f64;
        let mut splits: Vec<Range<usize>> = Vec::new();
        // What the last split can still take.
        let (mut room, mut files) = (0.0, 0);
        let mut previous = None;
        for segment in &rows.segments {
            let new_partition = previous.replace(&segment.partition) != Some(&segment.partition);
            if (new_partition && !self.cross_partition) || (max_files > 0 && files == max_files) {
                room = 0.0;
            }
            let row_bytes = rows.bytes(segment, columns).max(1) as f64 / segment.rows.len() as f64;
            let mut next = segment.start;
            while next < segment.end() {
                if room <= 0.0 {
                    splits.push(next..next);
                    (room, files) = (target, 0);
                }
                let taken = ((room / row_bytes).ceil() as usize).clamp(1, segment.end() - next);
                next += taken;
                room -= taken as f64 * row_bytes;
                files += 1;
                if let Some(split) = splits.last_mut() {
                    split.end = next;
                }
            }
        }
        splits
    }
}

/// Regroups the rows by partition and bucket, keeping the buckets in `wanted` or, if that is
/// empty, all. Returns each group's bucket and range.
pub(super) fn by_bucket(
    rows: &mut Relation,
    table: &Definition,
    wanted: &[u32],
) -> Outcome<Vec<(u32, Range<usize>)>> {
    let Some(clustering) = &table.clustering else {
        return Err(Refusal::invalid(format!("{} has no buckets", table.name)));
    };
    let buckets = clustering.buckets;
    require!(
        wanted.iter().all(|bucket| *bucket < buckets),
        "{} has only {buckets} buckets",
        table.name
    );
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for segment in std::mem::take(&mut rows.segments) {
        for (bucket, chunk) in keys::by_bucket(&segment.rows, clustering)? {
            if wanted.is_empty() || wanted.contains(&bucket) {
                groups
                    .entry((segment.partition.clone(), bucket))
                    .or_default()
                    .push(chunk);
            }
        }
    }
    let mut ranges = Vec::new();
    for ((partition, bucket), chunks) in groups {
        let start = rows.len();
        for chunk in chunks {
            rows.push(partition.clone(), chunk);
        }
        ranges.push((bucket, start..rows.len()));
    }
    Ok(ranges)
}
