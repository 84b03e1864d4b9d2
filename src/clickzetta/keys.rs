//! Finding a key that an upsert holds twice, since what `MERGE` makes of one is not known.
//!
//! The keys' 128-bit hashes go to a temporary file, grouped by their first byte. So the search has
//! a 256th of them in memory at a time.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Mutex;

use arrow::array::RecordBatch;
use arrow::row::{RowConverter, SortField};

use super::target::Target;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::lock;

const GROUPS: usize = 256;
const RUN_ENTRIES: usize = 1 << 17;

/// A key's hash in two words, then its row. They are big-endian, and so sort as numbers.
type Entry = [[u8; 8]; 3];

pub(super) struct KeyLog {
    names: Vec<String>,
    positions: Vec<usize>,
    converter: RowConverter,
    hashers: [RandomState; 2],
    saved: Mutex<Saved>,
}

struct Saved {
    file: File,
    /// For each run, the offset at which each group starts, and the last one ends.
    runs: Vec<[u64; GROUPS + 1]>,
}

/// The entries that one thread has not saved yet.
pub(super) struct Run<'a> {
    log: &'a KeyLog,
    entries: Vec<Entry>,
}

impl KeyLog {
    pub fn new(target: &Target) -> Result<Self> {
        let schema = &target.file_schema;
        let positions = target.keys.iter().map(|key| schema.index_of(key));
        let positions = positions.collect::<Result<Vec<_>, _>>()?;
        let types = positions.iter().map(|at| schema.field(*at).data_type());
        Ok(Self {
            names: target.keys.clone(),
            converter: RowConverter::new(types.cloned().map(SortField::new).collect())?,
            positions,
            hashers: [RandomState::new(), RandomState::new()],
            saved: Mutex::new(Saved {
                file: tempfile::tempfile().map_err(unusable)?,
                runs: Vec::new(),
            }),
        })
    }

    pub fn require_distinct(&self) -> Result<()> {
        let Some([later, earlier]) = lock(&self.saved).first_repeat().map_err(unusable)? else {
            return Ok(());
        };
        let message = format!(
            "rows {earlier} and {later} have the same key, and an upsert takes each key once; \
             choose a row first, as with unique({:?}, keep=\"last\")",
            self.names
        );
        Err(Error::new(ErrorKind::InvalidValue, message))
    }
}

impl Saved {
    /// The first row that repeats a key, and the row that had it before.
    fn first_repeat(&mut self) -> io::Result<Option<[u64; 2]>> {
        let mut repeats = Vec::new();
        for group in 0..GROUPS {
            let mut entries: Vec<Entry> = Vec::new();
            for offsets in &self.runs {
                let (start, bytes) = (entries.len(), offsets[group + 1] - offsets[group]);
                entries.resize(
                    start + bytes as usize / size_of::<Entry>(),
                    Entry::default(),
                );
                self.file.seek(SeekFrom::Start(offsets[group]))?;
                (self.file).read_exact(entries[start..].as_flattened_mut().as_flattened_mut())?;
            }
            entries.sort_unstable_by_key(|entry| entry.map(u64::from_be_bytes));
            let pairs = (entries.windows(2)).filter(|pair| pair[0][..2] == pair[1][..2]);
            let rows = pairs.map(|pair| [pair[1][2], pair[0][2]].map(u64::from_be_bytes));
            repeats.extend(rows.min());
        }
        Ok(repeats.into_iter().min())
    }
}

impl<'a> Run<'a> {
    pub fn new(log: &'a KeyLog) -> Self {
        let entries = Vec::new();
        Self { log, entries }
    }

    pub fn add(&mut self, batch: &RecordBatch, first_row: u64) -> Result<()> {
        let log = self.log;
        let columns = batch.project(&log.positions)?;
        let keys = log.converter.convert_columns(columns.columns())?;
        self.entries
            .extend(keys.iter().zip(first_row..).map(|(key, row)| {
                let [high, low] = log.hashers.each_ref().map(|hasher| hasher.hash_one(key));
                [high, low, row].map(u64::to_be_bytes)
            }));
        if self.entries.len() >= RUN_ENTRIES {
            self.save()?;
        }
        Ok(())
    }

    pub fn save(&mut self) -> Result<()> {
        let mut entries = std::mem::take(&mut self.entries);
        let group = |entry: &Entry| usize::from(entry[0][0]);
        entries.sort_unstable_by_key(group);
        let saved = &mut *lock(&self.log.saved);
        let start = saved.file.stream_position().map_err(unusable)?;
        saved.runs.push(std::array::from_fn(|next| {
            let before = entries.partition_point(|entry| group(entry) < next);
            start + (before * size_of::<Entry>()) as u64
        }));
        let bytes = entries.as_flattened().as_flattened();
        saved.file.write_all(bytes).map_err(unusable)
    }
}

fn unusable(cause: io::Error) -> Error {
    Error::local(cause)
        .during("keeping an upsert's keys in a temporary file")
        .advise("Set TMPDIR to a folder with room for 24 bytes a row")
}
