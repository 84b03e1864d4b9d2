//! Write sessions, and the streams of `Batch` mode.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use serde::Deserialize;
use serde_json::json;

use super::blocks::{self, Blocks};
use super::schema::TableSchema;
use super::stream::{self, OpenPartitions, StreamName};
use super::{TableCall, blobs, unknown_action};
use crate::emulator::http::call::Call;
use crate::emulator::http::reply::Reply;
use crate::emulator::refusal::{Outcome, Refusal, require};
use crate::emulator::store::partition::{self, SpecSyntax};
use crate::emulator::store::table::Commit;
use crate::emulator::store::upload::{Layout, Upload};
use crate::emulator::{lock, random_id};

const ACCESS_TOKEN: &str = "x-odps-max-storage-write-access-token";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "PascalCase")]
struct SessionOptions {
    partial_partition_spec: String,
    flags: BTreeMap<String, String>,
    #[serde(rename = "RequiredDataFormat")]
    _data_format: serde::de::IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct StreamOptions {
    exactly_once_mode: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "PascalCase")]
struct CommitOptions {
    stream_ids: Vec<String>,
    stream_versions: Vec<u64>,
}

pub(super) struct WriteSession {
    pub layout: Arc<Layout>,
    overwrite: bool,
    block_mode: bool,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub phase: Phase,
    streams: BTreeMap<StreamName, Stream>,
    pub blocks: Blocks,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Phase {
    #[default]
    Open,
    Committed,
    Aborted,
}

#[derive(Default)]
struct Stream {
    /// In exactly-once mode, the start of every access token that was issued.
    token_stem: Option<String>,
    uploads: Vec<Upload>,
    rows: u64,
    partitions: OpenPartitions,
    closed: bool,
}

impl Stream {
    fn fresh_token(&self) -> Option<String> {
        self.token_stem
            .as_ref()
            .map(|stem| format!("{stem}{}", &random_id()[..8]))
    }
}

pub(super) fn create_session(request: &TableCall) -> Outcome<Reply> {
    match request.call.parameter("WriteMode").unwrap_or("Batch") {
        "Batch" => {}
        "BatchCompatible" => return blocks::create_session(request),
        other => {
            return Err(Refusal::invalid(format!(
                "no session can be created with WriteMode {other}"
            )));
        }
    }
    let options: SessionOptions = request.call.json()?;
    let overwrite = options
        .flags
        .get("overwrite")
        .is_some_and(|flag| flag == "true");
    let layout = layout(request, &options.partial_partition_spec)?;
    let (id, _) = WriteSession::register(request, layout, overwrite, None);
    Ok(Reply::json(json!({"SessionId": id, "WarningMessage": ""})))
}

/// The layout for writing to the partitions under `spec`.
pub(super) fn layout(request: &TableCall, spec: &str) -> Outcome<Layout> {
    let scope = request
        .definition
        .partition_prefix(&partition::parse_spec(spec, SpecSyntax::Either)?)?;
    Layout::new(
        request.definition.clone(),
        scope,
        request.service.blobs.clone(),
    )
}

/// Answers any action on an existing write session.
pub(super) fn handle(request: &TableCall) -> Outcome<Reply> {
    let call = request.call;
    let (id, session) = request
        .service
        .sessions
        .writes
        .live(call, &request.definition.id)?;
    match call.action.as_str() {
        "TableGetWriteSchema" => {
            return Ok(Reply::json(
                json!({"TableSchema": TableSchema::for_writing(&session.layout).json}),
            ));
        }
        "TableWriteBlob" => {
            drop(session.open_state()?);
            return blobs::upload(request, &session.layout);
        }
        _ => {}
    }
    let mode = if session.block_mode {
        "BatchCompatible"
    } else {
        "Batch"
    };
    // On version 2, PyODPS leaves the mode out of some calls.
    let implied = if call.version() < Some(3) {
        mode
    } else {
        "Batch"
    };
    require!(
        call.parameter("WriteMode").unwrap_or(implied) == mode,
        "the session's WriteMode is {mode}"
    );
    match call.action.as_str() {
        "TableAbortWriteSession" => session.abort(),
        _ if session.block_mode => blocks::handle(request, &id, &session),
        "TableGetWriteSession" => session.describe(),
        "TableCreateWriteStream" => session.create_stream(call),
        "TableGetWriteStream" => session.describe_stream(request),
        "TableWrite" => session.write(call),
        "TableCloseWriteStream" => session.close_stream(call),
        "TableCommitWriteSession" => session.commit_streams(request),
        _ => Err(unknown_action(call)),
    }
}

impl WriteSession {
    /// Creates a session, in `BatchCompatible` mode if `blocks` is given, and returns its id.
    pub fn register(
        request: &TableCall,
        layout: Layout,
        overwrite: bool,
        blocks: Option<Blocks>,
    ) -> (String, Arc<Self>) {
        let session = Arc::new(Self {
            layout: Arc::new(layout),
            overwrite,
            block_mode: blocks.is_some(),
            state: Mutex::new(State {
                blocks: blocks.unwrap_or_default(),
                ..State::default()
            }),
        });
        let id = request.service.sessions.writes.add(
            request.call,
            &request.definition.id,
            session.clone(),
        );
        (id, session)
    }

    pub fn phase(&self) -> Phase {
        lock(&self.state).phase
    }

    pub fn is_open(&self) -> bool {
        self.phase() == Phase::Open
    }

    pub fn open_state(&self) -> Outcome<MutexGuard<'_, State>> {
        let state = self.unaborted_state()?;
        match state.phase {
            Phase::Open => Ok(state),
            _ => Err(Refusal::wrong_state("the session has been committed")),
        }
    }

    fn unaborted_state(&self) -> Outcome<MutexGuard<'_, State>> {
        let state = lock(&self.state);
        match state.phase {
            Phase::Aborted => Err(Refusal::wrong_state("the session has been aborted")),
            _ => Ok(state),
        }
    }

    /// Commits the uploads that `collect` takes from the session. A repeat changes nothing.
    pub fn commit(
        &self,
        request: &TableCall,
        collect: impl FnOnce(&mut State) -> Outcome<Vec<Upload>>,
    ) -> Outcome<()> {
        let mut state = self.unaborted_state()?;
        if state.phase == Phase::Committed {
            return Ok(());
        }
        let uploads = collect(&mut state)?;
        let commit = Commit {
            scope: self.layout.scope.clone(),
            overwrite: self.overwrite,
            uploads,
        };
        let outcome = lock(&request.table).commit(commit);
        state.phase = if outcome.is_ok() {
            Phase::Committed
        } else {
            Phase::Aborted
        };
        state.blocks = Blocks::default();
        state
            .streams
            .values_mut()
            .for_each(|stream| stream.uploads.clear());
        if self.overwrite && request.call.behaviour.benchmark {
            // Their snapshots would keep every generation of a benchmark's table in memory.
            request
                .service
                .sessions
                .reads
                .expire(|_, owner| owner == request.definition.id);
        }
        outcome
    }

    fn abort(&self) -> Outcome<Reply> {
        let mut state = lock(&self.state);
        if state.phase == Phase::Committed {
            return Err(Refusal::wrong_state("the session has been committed"));
        }
        *state = State {
            phase: Phase::Aborted,
            ..State::default()
        };
        Ok(Reply::json(json!({})))
    }

    /// Lists the closed streams, and does not reveal whether the session was committed.
    fn describe(&self) -> Outcome<Reply> {
        let state = self.unaborted_state()?;
        let closed = state.streams.iter().filter(|(_, stream)| stream.closed);
        let versions: BTreeMap<&String, u64> =
            closed.map(|(name, _)| (&name.id, name.version)).collect();
        Ok(Reply::json(
            json!({"Streams": (!versions.is_empty()).then_some(versions)}),
        ))
    }

    /// Creating a version again keeps the rows that it already has.
    fn create_stream(&self, call: &Call) -> Outcome<Reply> {
        let exactly_once =
            call.json::<StreamOptions>()?.exactly_once_mode && call.behaviour.exactly_once;
        let name = StreamName::in_body(call)?;
        let mut description = stream::describe(&self.layout);
        let mut state = self.open_state()?;
        let new = || Stream {
            token_stem: exactly_once.then(random_id),
            ..Stream::default()
        };
        if let Some(token) = state.streams.entry(name).or_insert_with(new).fresh_token() {
            description["AccessToken"] = token.into();
        }
        Ok(stream::reply(description))
    }

    fn describe_stream(&self, request: &TableCall) -> Outcome<Reply> {
        let name = StreamName::in_query(request.call)?;
        let state = self.unaborted_state()?;
        let stream = state.streams.get(&name).ok_or_else(|| name.missing())?;
        let mut description = stream::describe(&self.layout);
        description["LatestSchemaVersion"] = request.definition.schema_version.into();
        description["status"] = if stream.closed { "closed" } else { "open" }.into();
        description["recordCount"] = stream.rows.into();
        if let Some(token) = stream.fresh_token() {
            description["AccessToken"] = token.into();
            description["RowOffset"] = stream.rows.into();
        }
        Ok(stream::reply(description))
    }

    fn write(&self, call: &Call) -> Outcome<Reply> {
        let name = StreamName::in_query(call)?;
        let (upload, rows) = stream::receive(call, &self.layout)?;
        let mut state = self.open_state()?;
        let stream = state.streams.get_mut(&name).ok_or_else(|| name.missing())?;
        if stream.closed {
            return Err(Refusal::wrong_state(format!(
                "the stream {} is closed",
                name.id
            )));
        }
        let mut offset = stream.rows;
        if let Some(stem) = &stream.token_stem {
            let authorized = call
                .header(ACCESS_TOKEN)
                .is_some_and(|token| token.starts_with(stem));
            require!(
                authorized,
                "an exactly-once write needs the stream's access token"
            );
            offset = call.required("RowOffset")?;
        }
        if offset > stream.rows {
            let message = format!(
                "RowOffset is {offset}, and the stream has {} rows",
                stream.rows
            );
            return Err(Refusal::new(409, "RowOffsetConflict", message));
        }
        // A repeat is recognised by its offset alone, whatever rows it holds.
        let accepted = if offset == stream.rows { rows } else { 0 };
        if accepted > 0 {
            stream.partitions.admit(&self.layout, &upload)?;
            stream.uploads.push(upload);
            stream.rows = stream.rows.saturating_add(accepted);
        }
        let mut answer = json!({"WarningMessage": ""});
        if stream.token_stem.is_some() {
            answer["ExactlyOnceRowOffset"] = stream.rows.into();
        }
        Ok(Reply::json(answer).with_rows(accepted))
    }

    fn close_stream(&self, call: &Call) -> Outcome<Reply> {
        let name = StreamName::in_body(call)?;
        self.open_state()?
            .streams
            .get_mut(&name)
            .ok_or_else(|| name.missing())?
            .closed = true;
        Ok(Reply::json(json!({"WarningMessage": ""})))
    }

    /// Commits the highest closed version of every stream, listed or not. Open ones are left out
    /// without a word, even when they are listed.
    fn commit_streams(&self, request: &TableCall) -> Outcome<Reply> {
        let listed: CommitOptions = request.call.json()?;
        require!(
            listed.stream_ids.len() == listed.stream_versions.len(),
            "StreamIds and StreamVersions differ in length"
        );
        self.commit(request, |state| {
            for (id, version) in listed.stream_ids.into_iter().zip(listed.stream_versions) {
                let name = StreamName { id, version };
                require!(
                    state.streams.contains_key(&name),
                    "{}",
                    name.missing().message
                );
            }
            let closed = state.streams.iter_mut().filter(|(_, stream)| stream.closed);
            let highest: BTreeMap<&String, &mut Stream> =
                closed.map(|(name, stream)| (&name.id, stream)).collect();
            let mut streams: Vec<&mut Stream> = highest.into_values().collect();
            if self.layout.table.has_key() {
                // No order between streams is promised, so the one a client might assume is avoided.
                streams.reverse();
            }
            Ok(streams
                .into_iter()
                .flat_map(|stream| stream.uploads.drain(..))
                .collect())
        })?;
        Ok(Reply::json(json!({})))
    }
}
