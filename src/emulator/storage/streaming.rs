//! `Streaming` and `StreamingRealtime` modes, which have no session to create or commit.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;

use super::schema::TableSchema;
use super::stream::{self, OpenPartitions, StreamName};
use super::{TableCall, blobs, unknown_action, write};
use crate::emulator::http::reply::Reply;
use crate::emulator::lock;
use crate::emulator::refusal::{Outcome, Refusal, require};
use crate::emulator::store::table::Commit;
use crate::emulator::store::upload::Upload;

/// The streams of every table, by its id and their name.
#[derive(Default)]
pub(super) struct StreamingStreams(Mutex<HashMap<(String, StreamName), OpenPartitions>>);

impl StreamingStreams {
    pub fn forget_table(&self, table_id: &str) {
        lock(&self.0).retain(|(owner, _), _| owner != table_id);
    }
}

pub(super) fn handle(request: &TableCall) -> Outcome<Reply> {
    let TableCall {
        service,
        call,
        definition,
        ..
    } = request;
    let layout = Arc::new(write::layout(request, "")?);
    let streams = &service.sessions.streaming.0;
    let key = |name| (definition.id.clone(), name);
    match call.action.as_str() {
        "TableGetWriteSchema" => Ok(Reply::json(
            json!({"TableSchema": TableSchema::for_writing(&layout).json}),
        )),
        "TableWriteBlob" => blobs::upload(request, &layout),
        "TableCreateWriteStream" => {
            is_realtime(request)?;
            lock(streams).insert(key(StreamName::in_body(call)?), OpenPartitions::default());
            Ok(stream::reply(stream::describe(&layout)))
        }
        "TableGetWriteStream" => {
            let name = StreamName::in_query(call)?;
            if !lock(streams).contains_key(&key(name.clone())) {
                return Err(name.missing());
            }
            let mut description = stream::describe(&layout);
            description["LatestSchemaVersion"] = definition.schema_version.into();
            Ok(stream::reply(description))
        }
        "TableWrite" => {
            let realtime = is_realtime(request)?;
            require_current_schema(request)?;
            let name = StreamName::in_query(call)?;
            let (upload, rows) = stream::receive(call, &layout)?;
            lock(streams)
                .get_mut(&key(name.clone()))
                .ok_or_else(|| name.missing())?
                .admit(&layout, &upload)?;
            let id = stage(request, upload, realtime)?;
            Ok(
                Reply::json(json!({"WarningMessage": "", "StagingId": staging_id(id)}))
                    .with_rows(rows),
            )
        }
        "TableGetWriteSession" if call.version() >= Some(3) => {
            let pending = lock(&request.table).first_uncommitted_staging_id()?;
            Ok(Reply::json(
                json!({"Streams": null, "MinUncommittedStagingId": pending.map(staging_id)}),
            ))
        }
        "TableGetWriteSession" => Ok(Reply::json(json!({"Streams": null}))),
        _ => Err(unknown_action(call)),
    }
}

fn is_realtime(request: &TableCall) -> Outcome<bool> {
    match request.call.parameter("WriteMode") {
        Some("StreamingRealtime") if request.definition.is_transactional() => Ok(true),
        Some("StreamingRealtime") => Err(Refusal::not_allowed(
            "StreamingRealtime writes only Delta tables",
        )),
        mode => {
            // On version 2, PyODPS does not say the mode.
            let implied = mode.is_none() && request.call.version() < Some(3);
            require!(
                implied || mode == Some("Streaming"),
                "the default session needs a streaming WriteMode"
            );
            Ok(false)
        }
    }
}

fn require_current_schema(request: &TableCall) -> Outcome<()> {
    if request.call.required::<String>("TableId")? != request.definition.id {
        return Err(Refusal::table_modified());
    }
    if request.call.required::<u64>("SchemaVersion")? != request.definition.schema_version {
        return Err(Refusal::new(
            409,
            "SchemaModified",
            "the table's columns changed after the stream was created",
        ));
    }
    Ok(())
}

/// Realtime rows skip the wait for a background commit if their partitions exist.
fn stage(request: &TableCall, upload: Upload, realtime: bool) -> Outcome<u64> {
    let mut table = lock(&request.table);
    table.publish_streamed()?;
    let partitions_exist = match &upload {
        Upload::Decoded(parts) => parts
            .iter()
            .all(|part| table.partitions().contains_key(&part.partition)),
        Upload::Deferred { .. } => true,
    };
    let commit = Commit {
        scope: Default::default(),
        overwrite: false,
        uploads: vec![upload],
    };
    let delay = Duration::from_millis(request.call.behaviour.streaming_delay_ms);
    table.stage(commit, (!(realtime && partitions_exist)).then_some(delay))
}

/// Padded, so that ids compare in the same way as text and as numbers.
fn staging_id(id: u64) -> String {
    format!("{id:018}")
}
