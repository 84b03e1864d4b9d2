//! The Storage API's read actions and their messages.

use arrow::datatypes::TimeUnit;
use http::Method;
use serde::Deserialize;
use serde_json::json;

use super::rest_api::Instance;
use super::transport::{Reply, Request, Route};
use super::write_api::WriteSchema;
use super::{Client, TableName};
use crate::error::{Error, ErrorKind, Result};
use crate::options::Compression;

/// How a session is cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub(crate) enum WireSplitMode {
    Size,
    RowOffset,
    Bucket,
}

/// What a read session is asked for.
#[derive(Clone, Debug)]
pub(crate) struct ReadSessionRequest {
    pub data_columns: Vec<String>,
    pub partition_columns: Vec<String>,
    /// Empty means all.
    pub partitions: Vec<String>,
    pub buckets: Vec<u32>,
    pub split_mode: WireSplitMode,
    pub split_bytes: u64,
    pub cross_partition: bool,
    pub max_files_per_split: u32,
    pub timestamp_unit: TimeUnit,
    pub filter: String,
    pub filter_fallback: bool,
    pub incremental: Option<serde_json::Value>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct ReadSessionReply {
    pub session_id: String,
    session_status: String,
    message: Option<String>,
    pub split_mode: Option<String>,
    pub splits_count: Option<i64>,
    pub record_count: Option<i64>,
    pub data_schema: Option<ReadSchema>,
    pub session_stats: Option<SessionStats>,
    pub latest_version: Option<i64>,
    pub incremental_read_options: Option<serde_json::Value>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct ReadSchema {
    pub data_columns: Option<Vec<ReadColumn>>,
    pub partition_columns: Option<Vec<ReadColumn>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct ReadColumn {
    pub name: String,
    #[serde(rename = "Type")]
    pub type_name: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct SessionStats {
    pub estimated_size: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct InstanceSessionReply {
    #[serde(rename = "DownloadID")]
    pub id: String,
    status: String,
    pub record_count: Option<i64>,
    pub table_schema: Option<WriteSchema>,
}

impl Request {
    pub fn accept(self, compression: Compression) -> Self {
        match compression {
            Compression::Zstd => self.header("accept-encoding", "zstd"),
            Compression::Lz4 => self.header("accept-encoding", "x-lz4-frame"),
            Compression::Uncompressed => self,
        }
    }
}

impl Client {
    /// Opens a read session, and waits until it is ready.
    pub(crate) async fn create_read_session(
        &self,
        table: &TableName,
        wanted: &ReadSessionRequest,
        route: &Route,
    ) -> Result<ReadSessionReply> {
        let unit = match wanted.timestamp_unit {
            TimeUnit::Second => "second",
            TimeUnit::Millisecond => "milli",
            TimeUnit::Microsecond => "micro",
            TimeUnit::Nanosecond => "nano",
        };
        let mut body = json!({
            "RequiredDataColumns": wanted.data_columns,
            "RequiredPartitionColumns": wanted.partition_columns,
            "RequiredPartitions": wanted.partitions,
            "RequiredBucketIds": wanted.buckets,
            "SplitOptions": {
                "SplitMode": wanted.split_mode,
                "SplitUnit": "ByteSize",
                "SplitNumber": wanted.split_bytes,
                "CrossPartition": wanted.cross_partition,
            },
            "SplitMaxFileNum": wanted.max_files_per_split,
            "ArrowOptions": {"TimestampUnit": unit, "DatetimeUnit": "milli"},
            "FilterPredicate": wanted.filter,
            "FilterPredicateFallback": wanted.filter_fallback && !wanted.filter.is_empty(),
            "EnableEstimateStats": true,
            "IncrementalRead": wanted.incremental.is_some(),
        });
        if let Some(options) = &wanted.incremental {
            body["IncrementalReadOptions"] = options.clone();
        }
        let request = table
            .storage_request("TableCreateReadSession")
            .json(&body)
            .route(route);
        let created = self.call(&request, |reply| reply.json()).await?;
        self.when_ready(table, created, route).await
    }

    /// Looks up a read session, and waits until it is ready.
    pub(crate) async fn find_read_session(
        &self,
        table: &TableName,
        id: &str,
        route: &Route,
    ) -> Result<ReadSessionReply> {
        let found = self.get_read_session(table, id, route).await?;
        self.when_ready(table, found, route).await
    }

    async fn get_read_session(
        &self,
        table: &TableName,
        id: &str,
        route: &Route,
    ) -> Result<ReadSessionReply> {
        let request = (table.storage_request("TableGetReadSession"))
            .param("SessionId", id)
            .param("session_refresh", false)
            .route(route);
        self.call(&request, |reply| reply.json()).await
    }

    async fn when_ready(
        &self,
        table: &TableName,
        mut session: ReadSessionReply,
        route: &Route,
    ) -> Result<ReadSessionReply> {
        let mut polling = self.polling();
        while session.session_status.eq_ignore_ascii_case("init") {
            let id = &session.session_id;
            polling
                .pause(format!("read session {id} to become ready"))
                .await?;
            session = self.get_read_session(table, id, route).await?;
        }
        let reason = session.message.as_deref().unwrap_or_default();
        require_normal(&session.session_id, &session.session_status, reason)?;
        Ok(session)
    }

    /// Opens a session on the result of a statement, and waits until it is ready.
    pub(crate) async fn create_instance_session(
        &self,
        instance: &Instance,
    ) -> Result<InstanceSessionReply> {
        let parse = |reply: Reply| reply.json::<InstanceSessionReply>();
        let create = instance.storage_request("InstanceCreateReadSession");
        let mut session = self
            .call(&create.json(&json!({"EnableLimit": false})), parse)
            .await?;
        let mut polling = self.polling();
        while session.status.eq_ignore_ascii_case("initiating") {
            polling
                .pause("the statement's result to become ready")
                .await?;
            let mut get = (instance.storage_request("InstanceGetReadSession"))
                .param("SessionId", &session.id);
            (get.method, get.body) = (Method::GET, bytes::Bytes::new());
            session = self.call(&get, parse).await?;
        }
        require_normal(&session.id, &session.status, "")?;
        Ok(session)
    }
}

fn require_normal(id: &str, status: &str, reason: &str) -> Result<()> {
    let kind = match status.to_ascii_lowercase().as_str() {
        "normal" => return Ok(()),
        "expired" => ErrorKind::SessionExpired,
        _ => ErrorKind::Service,
    };
    let message = format!("read session {id} is {status}. {reason}");
    Err(Error::new(kind, message.trim_end()))
}
