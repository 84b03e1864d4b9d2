//! What batch and streaming write streams have in common.

use std::collections::HashSet;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::schema::TableSchema;
use crate::emulator::http::call::Call;
use crate::emulator::http::reply::{BINARY, Reply};
use crate::emulator::refusal::{Outcome, Refusal, require};
use crate::emulator::store::partition::PartitionKey;
use crate::emulator::store::upload::{Layout, Upload};

const MAX_OPEN_FILES: usize = 16;

/// The id and the version that the client chose.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub(super) struct StreamName {
    #[serde(rename = "StreamId")]
    pub id: String,
    #[serde(rename = "StreamVersion")]
    pub version: u64,
}

impl StreamName {
    pub fn in_query(call: &Call) -> Outcome<Self> {
        Ok(Self {
            id: call.required("StreamId")?,
            version: call.required("StreamVersion")?,
        })
    }

    pub fn in_body(call: &Call) -> Outcome<Self> {
        let name: Self = call.json()?;
        let usable = !name.id.is_empty()
            && name
                .id
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        require!(
            usable,
            "StreamId takes letters, digits, hyphens and underscores"
        );
        require!(name.version > 0, "StreamVersion starts at 1");
        Ok(name)
    }

    pub fn missing(&self) -> Refusal {
        Refusal::new(
            404,
            "NoSuchObject",
            format!("the stream {} has no version {}", self.id, self.version),
        )
    }
}

/// The fields that describe any stream.
pub(super) fn describe(layout: &Layout) -> Value {
    json!({
        "TableSchema": TableSchema::for_writing(layout).json,
        "TableId": layout.table.id,
        "SchemaVersion": layout.table.schema_version,
        "IsDeltaTable": layout.table.has_key(),
    })
}

/// A reply about a stream, with the codecs that its writes may use.
pub(super) fn reply(description: Value) -> Reply {
    Reply::json(description).with_header("accept-encoding", "zstd,x-lz4-frame")
}

/// The rows of a `TableWrite`, and their number.
pub(super) fn receive(call: &Call, layout: &Arc<Layout>) -> Outcome<(Upload, u64)> {
    call.require_content_type(BINARY)?;
    let rows = call.required("Count")?;
    let upload = if call.behaviour.benchmark {
        Upload::Deferred {
            layout: layout.clone(),
            body: call.body.clone(),
            rows,
        }
    } else {
        Upload::Decoded(layout.decode(&call.body, Some(rows))?)
    };
    Ok((upload, rows))
}

/// The dynamic partitions that a stream has written to. Their files stay open as long as it does.
#[derive(Default)]
pub(super) struct OpenPartitions(HashSet<PartitionKey>);

impl OpenPartitions {
    pub fn admit(&mut self, layout: &Layout, upload: &Upload) -> Outcome<()> {
        let Upload::Decoded(parts) = upload else {
            return Ok(());
        };
        let mut open = self.0.clone();
        open.extend(parts.iter().map(|part| part.partition.clone()));
        let clustering = layout
            .table
            .clustering
            .as_ref()
            .filter(|_| layout.table.has_key());
        let files = open.len() * clustering.map_or(1, |clustering| clustering.buckets as usize);
        if open.len() > 1 && files > MAX_OPEN_FILES {
            let message = format!(
                "the stream would have {files} partition files open, and the limit is {MAX_OPEN_FILES}"
            );
            return Err(Refusal::new(400, "ODPS-0110065", message));
        }
        self.0 = open;
        Ok(())
    }
}
