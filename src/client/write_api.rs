//! The Storage API's write actions and their messages.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};

use super::retry::Retry;
use super::transport::{Reply, Request, Route};
use super::{Client, TableName};
use crate::error::{Error, Result};
use crate::report::note;

/// The session id of all streaming writes.
const STREAMING_SESSION: &str = "default";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct WriteSchema {
    data_columns: Option<Vec<WriteColumn>>,
    system_columns: Option<Vec<WriteColumn>>,
    pub max_field_size: Option<i64>,
}

#[derive(Clone, Debug, Deserialize)]
struct WriteColumn {
    #[serde(rename = "columnType")]
    column_type: TypeInfo,
}

/// A column, or a member of one, as write schemas and SQL results describe it.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct TypeInfo {
    #[serde(default)]
    pub member_name: String,
    pub column_id: Option<i64>,
    #[serde(rename = "Type")]
    pub code: i32,
    pub precision: Option<i64>,
    pub scale: Option<i64>,
    pub specified_length: Option<i64>,
    pub vector_dimension: Option<i64>,
    pub sub_types: Option<Vec<TypeInfo>>,
    pub is_distribution_key: Option<bool>,
}

impl WriteSchema {
    /// The columns of a batch, in order.
    pub fn columns(&self) -> impl Iterator<Item = &TypeInfo> {
        let lists = self.data_columns.iter().chain(&self.system_columns);
        lists.flatten().map(|column| &column.column_type)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct StreamReply {
    pub table_schema: WriteSchema,
    pub table_id: Option<String>,
    pub schema_version: Option<Value>,
    pub access_token: Option<String>,
}

pub(crate) struct StreamPosition {
    /// The rows that the stream holds.
    pub row_offset: u64,
    pub access_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct WriteReply {
    pub exactly_once_row_offset: Option<i64>,
    pub staging_id: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct WriteSessionState {
    streams: Option<BTreeMap<String, Value>>,
    pub min_uncommitted_staging_id: Option<Value>,
}

impl WriteSessionState {
    /// The highest closed version of each stream.
    pub fn closed_streams(&self) -> BTreeMap<String, u64> {
        let version = |value: &Value| match value.get("Status").and_then(Value::as_str) {
            Some(status) if !status.eq_ignore_ascii_case("closed") => None,
            _ => scalar_text(value.get("StreamVersion").unwrap_or(value))
                .parse()
                .ok(),
        };
        (self.streams.iter().flatten())
            .filter_map(|(id, value)| Some((id.clone(), version(value)?)))
            .collect()
    }
}

/// A number or string of a reply, which the vendor's clients accept in either form.
pub(crate) fn scalar_text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

/// One version of one stream.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, Deserialize)]
pub struct StreamId {
    /// The name, of letters, digits and hyphens.
    pub id: String,
    /// Of the closed versions of one name, only the highest is committed.
    pub version: u64,
}

/// The calls of one write session.
#[derive(Clone, Debug)]
pub(crate) struct WriteApi {
    pub client: Client,
    pub table: TableName,
    pub session_id: String,
    mode: &'static str,
    route: Route,
}

impl WriteApi {
    /// Opens a batch session. `partition` is `a=1/b=2`, or empty.
    pub async fn create(
        client: &Client,
        table: &TableName,
        partition: &str,
        overwrite: bool,
    ) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Created {
            session_id: String,
            warning_message: Option<String>,
        }

        let mut api = Self::existing(client, table, "");
        let flags = if overwrite {
            json!({"overwrite": "true"})
        } else {
            json!({})
        };
        let request = (table.storage_request("TableCreateWriteSession"))
            .write_mode(api.mode)
            .json(&json!({"PartialPartitionSpec": partition, "Flags": flags}))
            .route(&api.route);
        let created: Created = client.call(&request, |reply| reply.json()).await?;
        if let Some(warning) = created.warning_message.filter(|text| !text.is_empty()) {
            note!("{table}: the service warns: {warning}");
        }
        api.session_id = created.session_id;
        Ok(api)
    }

    pub fn existing(client: &Client, table: &TableName, session_id: &str) -> Self {
        Self {
            client: client.clone(),
            table: table.clone(),
            session_id: session_id.to_owned(),
            mode: "Batch",
            route: Route::default(),
        }
    }

    pub fn streaming(client: &Client, table: &TableName, realtime: bool) -> Self {
        Self {
            mode: if realtime {
                "StreamingRealtime"
            } else {
                "Streaming"
            },
            ..Self::existing(client, table, STREAMING_SESSION)
        }
    }

    pub fn is_streaming(&self) -> bool {
        self.mode != "Batch"
    }

    /// These calls on a route of their own, as each stream has.
    pub fn for_stream(&self) -> Self {
        Self {
            route: self.route.fork(),
            ..self.clone()
        }
    }

    fn request(&self, action: &str) -> Request {
        (self.table.storage_request(action))
            .param("SessionId", &self.session_id)
            .write_mode(self.mode)
            .route(&self.route)
    }

    pub fn stream_request(&self, action: &str, stream: &StreamId) -> Request {
        (self.request(action))
            .param("StreamId", &stream.id)
            .param("StreamVersion", stream.version)
    }

    fn stream_body(&self, stream: &StreamId) -> Value {
        json!({
            "StreamId": stream.id,
            "StreamVersion": stream.version,
            "ExactlyOnceMode": !self.is_streaming(),
        })
    }

    pub async fn create_stream(&self, stream: &StreamId) -> Result<StreamReply> {
        let request = self
            .request("TableCreateWriteStream")
            .json(&self.stream_body(stream));
        self.client.call(&request, |reply| reply.json()).await
    }

    pub async fn stream_position(&self, stream: &StreamId) -> Result<StreamPosition> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Described {
            row_offset: Option<u64>,
            /// All that a stream without exactly-once mode tells.
            #[serde(rename = "recordCount")]
            record_count: Option<i64>,
            access_token: Option<String>,
        }

        let request = (self.stream_request("TableGetWriteStream", stream))
            .param("ExactlyOnceMode", true)
            .json(&self.stream_body(stream));
        let position = |reply: Reply| {
            let described: Described = reply.json()?;
            let counted = described.record_count.and_then(|rows| rows.try_into().ok());
            Ok(StreamPosition {
                row_offset: (described.row_offset.or(counted))
                    .ok_or_else(|| reply.malformed("it has no RowOffset"))?,
                access_token: described.access_token,
            })
        };
        self.client.call(&request, position).await
    }

    pub fn write_request(&self, stream: &StreamId, rows: usize, body: Bytes) -> Request {
        (self.stream_request("TableWrite", stream))
            .param("Count", rows)
            .body("application/octet-stream", body)
    }

    pub async fn close_stream(&self, stream: &StreamId) -> Result<()> {
        let request = self.request("TableCloseWriteStream").json(&json!({
            "SessionId": self.session_id,
            "StreamId": stream.id,
            "StreamVersion": stream.version,
        }));
        let mut retry = self.client.retry();
        match self
            .client
            .call_within(&mut retry, &request, acknowledged)
            .await
        {
            // The refusal may only mean that an earlier try got through.
            Err(error) if retry.in_doubt() => {
                let closed = self.state().await.map(|state| state.closed_streams());
                let is_closed =
                    closed.is_ok_and(|all| all.get(&stream.id) == Some(&stream.version));
                is_closed.then_some(()).ok_or(error)
            }
            outcome => outcome,
        }
    }

    pub async fn state(&self) -> Result<WriteSessionState> {
        let request = self.request("TableGetWriteSession");
        self.client.call(&request, |reply| reply.json()).await
    }

    /// Commits `streams`. After a failure, `retry` tells whether the commit may have happened.
    pub async fn commit(&self, streams: &[StreamId], retry: &mut Retry) -> Result<()> {
        let mut request = self.request("TableCommitWriteSession");
        if !streams.is_empty() {
            let (ids, versions): (Vec<_>, Vec<_>) = streams
                .iter()
                .map(|stream| (&stream.id, stream.version))
                .unzip();
            request = request.json(&json!({"StreamIds": ids, "StreamVersions": versions}));
        }
        self.client.call_within(retry, &request, acknowledged).await
    }

    pub async fn abort(&self) -> Result<()> {
        let request = self.request("TableAbortWriteSession");
        self.client.call(&request, acknowledged).await
    }
}

/// Accepts a reply that has nothing to say, if it comes from the service and not from a gateway.
fn acknowledged(reply: Reply) -> Result<(), Error> {
    if reply.body.is_empty() && reply.header("x-odps-request-id").is_some() {
        return Ok(());
    }
    reply.json::<serde_json::Map<String, Value>>().map(drop)
}
