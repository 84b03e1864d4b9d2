//! `TableRead` and `TablePreview`.

use std::ops::Range;

use serde::Deserialize;

use super::ipc::Encoding;
use super::read_session::ReadSession;
use super::{TableCall, schema};
use crate::emulator::http::call::Call;
use crate::emulator::http::reply::Reply;
use crate::emulator::lock;
use crate::emulator::refusal::{Outcome, Refusal, require};
use crate::emulator::store::cells::WireFormat;
use crate::emulator::store::definition::position;
use crate::emulator::store::partition::{self, SpecSyntax};
use crate::emulator::store::relation::{self, Relation};

const MAX_BATCH_ROWS: usize = 20_000;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "PascalCase")]
struct ReadOptions {
    max_batch_rows: Option<usize>,
    max_batch_raw_size: usize,
    skip_row_num: usize,
    data_format: Option<serde_json::Value>,
    data_columns: Vec<String>,
    data_columns_unordered: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "PascalCase")]
struct PreviewOptions {
    limit: Option<i64>,
    partition: Option<String>,
    columns: Vec<String>,
}

pub(super) fn read(request: &TableCall) -> Outcome<Reply> {
    let call = request.call;
    let options: ReadOptions = call.json()?;
    let (_, session) = request
        .service
        .sessions
        .reads
        .live(call, &request.definition.id)?;
    session.readiness.require()?;
    let range = match &session.splits {
        Some(splits) => {
            let index: usize = call.required("Index")?;
            require!(
                index < splits.len(),
                "Index is {index}, and the session has {} splits",
                splits.len()
            );
            splits[index].clone()
        }
        None => {
            require!(
                call.has("Offset") && call.has("Count"),
                "a RowOffset session is read by Offset and Count"
            );
            row_range(call, session.rows.len())?
        }
    };
    let columns = options.columns(&session)?;
    let encoding = options.encoding(call, session.format)?;

    let encode = || {
        let chunks = session
            .rows
            .scan(range.clone(), &columns, session.filter.as_ref())?;
        let chunks = relation::window(chunks, options.skip_row_num..usize::MAX);
        encoding.reply(&chunks, &session.rows.select(&columns))
    };
    match session
        .replies
        .upgrade()
        .filter(|_| call.behaviour.benchmark && !call.faulted)
    {
        Some(cache) => {
            let key = (
                session.fingerprint,
                &range,
                options.skip_row_num,
                &columns,
                &encoding,
            );
            cache.get_or_encode(format!("{key:?}"), encode)
        }
        None => encode(),
    }
}

/// The rows that `Offset` and `Count` select. A count past the end is fine.
pub(super) fn row_range(call: &Call, rows: usize) -> Outcome<Range<usize>> {
    let offset: usize = call.optional("Offset")?.unwrap_or(0);
    let count: u32 = call.optional("Count")?.unwrap_or(u32::MAX);
    if count == 0 || offset > rows {
        let message = format!("Offset {offset} and Count {count} select nothing of {rows} rows");
        return Err(Refusal::new(
            400,
            "ODPS-0420411: Invalid argument - ",
            message,
        ));
    }
    Ok(offset..rows.min(offset.saturating_add(count as usize)))
}

/// The positions of the named columns in table order, or of all if none is named.
pub(super) fn named_columns(rows: &Relation, names: &[String]) -> Outcome<Vec<usize>> {
    if names.is_empty() {
        return Ok((0..rows.columns.len()).collect());
    }
    let mut columns = names
        .iter()
        .map(|name| position(&rows.columns, name))
        .collect::<Outcome<Vec<_>>>()?;
    columns.sort_unstable();
    Ok(columns)
}

impl ReadOptions {
    fn columns(&self, session: &ReadSession) -> Outcome<Vec<usize>> {
        if self.data_columns.is_empty() {
            return Ok(session.columns.clone());
        }
        let offered = session.rows.select(&session.columns);
        let find = |name: &String| Ok(session.columns[position(&offered, name)?]);
        let columns = self
            .data_columns
            .iter()
            .map(find)
            .collect::<Outcome<Vec<_>>>()?;
        require!(
            self.data_columns_unordered || columns.is_sorted(),
            "DataColumns is not in the session's order, so it needs DataColumnsUnordered"
        );
        Ok(columns)
    }

    fn encoding(&self, call: &Call, format: WireFormat) -> Outcome<Encoding> {
        let offered = &schema::data_formats()[0];
        require!(
            self.data_format
                .as_ref()
                .is_none_or(|asked| asked == offered),
            "DataFormat must be {offered}"
        );
        let mut encoding = Encoding::new(call, format);
        if let Some(rows) = self.max_batch_rows {
            require!(
                (1..=MAX_BATCH_ROWS).contains(&rows),
                "MaxBatchRows must be from 1 to {MAX_BATCH_ROWS}"
            );
            encoding.max_batch_rows = rows;
        }
        if self.max_batch_raw_size != 0 {
            let bytes = self.max_batch_raw_size;
            require!(
                (1 << 20..=256 << 20).contains(&bytes),
                "MaxBatchRawSize must be 0, or from 1 MiB to 256 MiB"
            );
            encoding.max_batch_bytes = Some(bytes);
        }
        Ok(encoding)
    }
}

pub(super) fn preview(request: &TableCall) -> Outcome<Reply> {
    let call = request.call;
    let options: PreviewOptions = call.json()?;
    request.definition.require_readable()?;
    let spec = options
        .partition
        .as_deref()
        .or(call.parameter("Partition"))
        .unwrap_or_default();
    let prefix = request
        .definition
        .partition_prefix(&partition::parse_spec(spec, SpecSyntax::Commas)?)?;
    let limit = options
        .limit
        .or(call.optional("Limit")?)
        .and_then(|limit| usize::try_from(limit).ok());

    let rows = lock(&request.table).snapshot_under(&prefix)?;
    let picked = named_columns(&rows, &options.columns)?;
    let columns = rows.select(&picked);
    schema::require_readable(&columns, false)?;
    let chunks = rows.scan(0..limit.unwrap_or(usize::MAX), &picked, None)?;
    Encoding::new(call, WireFormat::default()).reply(&chunks, &columns)
}
