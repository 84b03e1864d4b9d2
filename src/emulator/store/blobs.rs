//! The contents of BLOB cells, and the references to them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, AsArray, BinaryArray};
use bytes::Bytes;

use super::cells;
use crate::ColumnType;
use crate::emulator::refusal::{Outcome, Refusal};
use crate::emulator::{lock, random_id};

/// An upload's reference is not UTF-8, and is good only for writing into a cell.
const UPLOADED: &[u8] = b"\xff\x00upload:";
/// A cell that is read back holds text, which is what a download takes.
const STORED: &[u8] = b"blob:";

#[derive(Clone, Default)]
pub(in crate::emulator) struct Blob {
    pub table_id: String,
    pub content: Bytes,
    pub content_type: Option<String>,
    pub file_name: Option<String>,
}

#[derive(Default)]
pub(in crate::emulator) struct Blobs(Mutex<HashMap<Vec<u8>, Blob>>);

impl Blobs {
    /// Keeps a blob, and returns the reference for a writer to put in a cell.
    pub fn upload(&self, blob: Blob) -> Vec<u8> {
        let id = random_id().into_bytes();
        let reference = [UPLOADED, &id].concat();
        lock(&self.0).insert(id, blob);
        reference
    }

    pub fn download(&self, reference: &str) -> Outcome<Blob> {
        let id = reference.as_bytes().strip_prefix(STORED);
        let found = id.and_then(|id| lock(&self.0).get(id).cloned());
        found.ok_or_else(|| {
            Refusal::new(
                404,
                "NoSuchObject",
                "a reference is not one that was read from a table",
            )
        })
    }

    pub fn forget_table(&self, table_id: &str) {
        lock(&self.0).retain(|_, blob| blob.table_id != table_id);
    }

    /// Turns a column's upload references into stored ones.
    pub fn adopt_references(
        &self,
        table_id: &str,
        array: &ArrayRef,
        kind: &ColumnType,
    ) -> Outcome<ArrayRef> {
        map_blob_cells(array, kind, |cell| self.stored_reference(table_id, cell))
    }

    /// Keeps a column's cells as blobs, and leaves stored references in their place.
    pub fn adopt_contents(
        &self,
        table_id: &str,
        array: &ArrayRef,
        kind: &ColumnType,
    ) -> Outcome<ArrayRef> {
        map_blob_cells(array, kind, |cell| {
            let blob = Blob {
                table_id: table_id.into(),
                content: Bytes::copy_from_slice(cell),
                ..Blob::default()
            };
            self.stored_reference(table_id, &self.upload(blob))
        })
    }

    fn stored_reference(&self, table_id: &str, uploaded: &[u8]) -> Outcome<Vec<u8>> {
        let known = |id: &&[u8]| {
            lock(&self.0)
                .get(*id)
                .is_some_and(|blob| blob.table_id == table_id)
        };
        let id = uploaded.strip_prefix(UPLOADED).filter(known);
        let id = id.ok_or_else(|| {
            Refusal::invalid("a BLOB cell is not a reference from an upload to this table")
        })?;
        Ok([STORED, id].concat())
    }
}

fn map_blob_cells(
    array: &ArrayRef,
    kind: &ColumnType,
    replace: impl Fn(&[u8]) -> Outcome<Vec<u8>>,
) -> Outcome<ArrayRef> {
    if array.data_type().is_null() || !kind.contains(&|inner| *inner == ColumnType::Blob) {
        return Ok(array.clone());
    }
    cells::map_leaves(array, kind, &|array, kind| {
        if *kind != ColumnType::Blob {
            return Ok(array.clone());
        }
        let replaced = array
            .as_binary::<i32>()
            .iter()
            .map(|cell| cell.map(&replace).transpose());
        Ok(Arc::new(replaced.collect::<Outcome<BinaryArray>>()?))
    })
}
