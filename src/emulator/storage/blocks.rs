//! `BatchCompatible` mode: numbered blocks, attempts and commit messages.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Deserialize;
use serde_json::json;

use super::schema::{self, ArrowOptions};
use super::stream::StreamName;
use super::write::{self, Phase, WriteSession};
use super::{TableCall, unknown_action};
use crate::emulator::http::call::Call;
use crate::emulator::http::reply::Reply;
use crate::emulator::random_id;
use crate::emulator::refusal::{Outcome, Refusal, require};
use crate::emulator::store::upload::{Part, Upload};

const MAX_BLOCKS: u32 = 20_000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct SessionOptions {
    partition_spec: String,
    overwrite: bool,
    arrow_options: ArrowOptions,
    dynamic_partition_options: DynamicPartitionOptions,
    max_field_size: usize,
    enhance_write_check: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct DynamicPartitionOptions {
    invalid_strategy: Option<String>,
    dynamic_partition_limit: Option<i64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
struct CommitOptions {
    commit_messages: Vec<String>,
    wait_flying_writers_timeout_seconds: Option<u32>,
}

#[derive(Default)]
pub(super) struct Blocks {
    partition_limit: Option<usize>,
    enhanced_check: bool,
    unused_quota_tokens: HashSet<String>,
    /// Each attempt's block number and rows, by its commit message.
    attempts: HashMap<String, (u32, Vec<Part>)>,
}

pub(super) fn create_session(request: &TableCall) -> Outcome<Reply> {
    let options: SessionOptions = request.call.json()?;
    let dynamic = options.dynamic_partition_options;
    require!(
        dynamic
            .invalid_strategy
            .is_none_or(|name| name == "Exception"),
        "InvalidStrategy must be Exception"
    );
    require!(
        !(1..1024).contains(&options.max_field_size),
        "MaxFieldSize must be 0, or at least 1024"
    );
    if request.definition.has_key() {
        return Err(Refusal::not_allowed(
            "BatchCompatible cannot write a primary-key table",
        ));
    }
    let mut layout = write::layout(request, &options.partition_spec)?;
    layout.units = options.arrow_options.units();
    if options.max_field_size > 0 {
        layout.max_field_bytes = options.max_field_size;
    }
    let blocks = Blocks {
        partition_limit: dynamic
            .dynamic_partition_limit
            .and_then(|limit| limit.try_into().ok()),
        enhanced_check: options.enhance_write_check,
        ..Blocks::default()
    };
    let (id, session) = WriteSession::register(request, layout, options.overwrite, Some(blocks));
    Ok(describe(&id, &session))
}

pub(super) fn handle(request: &TableCall, id: &str, session: &WriteSession) -> Outcome<Reply> {
    let call = request.call;
    match call.action.as_str() {
        "TableGetWriteSession" => Ok(describe(id, session)),
        "TableCreateWriteStream" => {
            StreamName::in_body(call)?;
            let token = random_id();
            session
                .open_state()?
                .blocks
                .unused_quota_tokens
                .insert(token.clone());
            Ok(Reply::json(json!({"QuotaToken": token})))
        }
        "TableWrite" => write_block(call, session),
        "TableCommitWriteSession" => {
            let options: CommitOptions = call.json()?;
            let wait = options.wait_flying_writers_timeout_seconds;
            require!(
                wait.is_none_or(|wait| (1..=600).contains(&wait)),
                "the wait must be from 1 to 600 seconds"
            );
            session.commit(request, |state| state.blocks.take(&options.commit_messages))?;
            Ok(describe(id, session))
        }
        _ => Err(unknown_action(call)),
    }
}

fn describe(id: &str, session: &WriteSession) -> Reply {
    let columns = || session.layout.columns.iter().enumerate();
    let data_columns = session.layout.columns.len() - session.layout.dynamic_levels();
    Reply::json(json!({
        "SessionId": id,
        "SessionStatus": match session.phase() {
            Phase::Open => "NORMAL",
            Phase::Committed => "COMMITTED",
            Phase::Aborted => "CRITICAL",
        },
        "Message": "",
        "DataSchema": {
            "DataColumns": schema::read_columns(columns().take(data_columns)),
            "PartitionColumns": schema::read_columns(columns().skip(data_columns)),
        },
        "MaxBlockNumber": MAX_BLOCKS,
        "EnhanceWriteCheck": session.open_state().is_ok_and(|state| state.blocks.enhanced_check),
        "SupportedDataFormat": schema::data_formats(),
        "RequiredOrdering": [],
    }))
}

fn write_block(call: &Call, session: &WriteSession) -> Outcome<Reply> {
    call.require_content_type("application/vnd.apache.arrow.stream")?;
    let (block, attempt): (u32, u32) = (
        call.required("BlockNumber")?,
        call.required("AttemptNumber")?,
    );
    require!(block < MAX_BLOCKS, "BlockNumber must be below {MAX_BLOCKS}");
    let token: String = call.required("quotaToken")?;
    let unused = session
        .open_state()?
        .blocks
        .unused_quota_tokens
        .remove(&token);
    require!(unused, "the quota token was never issued, or has been used");

    let parts = session.layout.decode(&call.body, None)?;
    let rows: usize = parts.iter().map(|part| part.rows.len()).sum();
    let blocks = &mut session.open_state()?.blocks;
    if let Some(limit) = blocks
        .partition_limit
        .filter(|_| session.layout.dynamic_levels() > 0)
    {
        require!(
            parts.len() <= limit,
            "the block has {} partitions, and the limit is {limit}",
            parts.len()
        );
    }
    let message = json!({
        "BlockNumber": block,
        "AttemptNumber": attempt,
        "WriterStats": {"RecordNum": rows},
        "Token": token,
    });
    blocks.attempts.insert(message.to_string(), (block, parts));
    Ok(
        Reply::json(json!({"RecordCount": rows, "CommitMessage": message.to_string()}))
            .with_rows(rows as u64),
    )
}

impl Blocks {
    /// The rows of the attempts that `messages` name, in block order.
    fn take(&mut self, messages: &[String]) -> Outcome<Vec<Upload>> {
        let mut by_block = BTreeMap::new();
        for message in messages {
            let Some((block, _)) = self.attempts.get(message) else {
                return Err(Refusal::invalid(
                    "a commit message is not from this session",
                ));
            };
            require!(
                by_block.insert(*block, message).is_none(),
                "the block {block} is named twice"
            );
        }
        let attempts = by_block
            .into_values()
            .filter_map(|message| self.attempts.remove(message));
        Ok(attempts.map(|(_, parts)| Upload::Decoded(parts)).collect())
    }
}
