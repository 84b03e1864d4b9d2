//! Reading the result of a SQL instance.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::ipc::Encoding;
use super::schema::{self, TableSchema};
use super::sessions::Readiness;
use super::{read, unknown_action};
use crate::emulator::http::call::Call;
use crate::emulator::http::reply::Reply;
use crate::emulator::refusal::{Outcome, require};
use crate::emulator::rest::instances::Instance;
use crate::emulator::service::Service;
use crate::emulator::store::cells::WireFormat;
use crate::emulator::store::relation::Relation;

/// Where `EnableLimit` cuts a result.
const LIMITED_ROWS: usize = 10_000;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "PascalCase")]
struct Options {
    enable_limit: bool,
    task_name: Option<String>,
    query_id: i64,
    columns: Vec<String>,
}

pub(super) struct ResultSession {
    rows: Arc<Relation>,
    count: usize,
    readiness: Readiness,
}

pub(super) fn handle(service: &Service, call: &Call, instance: &Instance) -> Outcome<Reply> {
    let sessions = &service.sessions.results;
    match call.action.as_str() {
        "InstanceCreateReadSession" => {
            let rows = instance.result()?;
            let limit = if call.json::<Options>()?.enable_limit {
                LIMITED_ROWS
            } else {
                usize::MAX
            };
            let session = Arc::new(ResultSession {
                count: rows.len().min(limit),
                rows,
                readiness: Readiness::new(call),
            });
            let id = sessions.add(call, &instance.id, session.clone());
            Ok(status(call, &id, Some(&session)))
        }
        "InstanceGetReadSession" => {
            let (id, session) = sessions.find(call, &instance.id)?;
            Ok(status(call, &id, session.as_deref()))
        }
        "InstanceRead" => read_rows(call, instance, &sessions.live(call, &instance.id)?.1),
        _ => Err(unknown_action(call)),
    }
}

fn status(call: &Call, id: &str, session: Option<&ResultSession>) -> Reply {
    Reply::json(match session {
        Some(session) if session.readiness.poll() => json!({
            "DownloadID": id,
            "Status": "normal",
            "RecordCount": session.count,
            "TableSchema": TableSchema::for_result(&session.rows.columns),
            "QuotaName": call.parameter("quotaName").unwrap_or_default(),
        }),
        Some(_) => json!({"DownloadID": id, "Status": "initiating"}),
        None => json!({"DownloadID": id, "Status": "expired"}),
    })
}

fn read_rows(call: &Call, instance: &Instance, session: &ResultSession) -> Outcome<Reply> {
    let options: Options = call.json()?;
    session.readiness.require()?;
    let task = &instance.task_name;
    require!(
        options.task_name.is_none_or(|name| name == *task),
        "TaskName must be {task}"
    );
    require!(
        options.query_id <= 0,
        "the instance has no query {}",
        options.query_id
    );
    let picked = read::named_columns(&session.rows, &options.columns)?;
    let columns = session.rows.select(&picked);
    schema::require_readable(&columns, true)?;
    let chunks = session
        .rows
        .scan(read::row_range(call, session.count)?, &picked, None)?;
    Encoding::new(call, WireFormat::default()).reply(&chunks, &columns)
}
