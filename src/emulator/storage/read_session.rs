//! Creating and polling read sessions.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, Weak};

use chrono::{TimeDelta, Utc};
use serde::Deserialize;
use serde_json::{Value, json};

use super::TableCall;
use super::cache::ReplyCache;
use super::incremental::IncrementalOptions;
use super::schema::{self, ArrowOptions};
use super::sessions::Readiness;
use super::splits::{self, SplitOptions};
use crate::emulator::http::reply::Reply;
use crate::emulator::refusal::{Outcome, Refusal, require};
use crate::emulator::sql::predicate::Predicate;
use crate::emulator::store::cells::WireFormat;
use crate::emulator::store::definition::position;
use crate::emulator::store::partition::{self, SpecSyntax};
use crate::emulator::store::relation::{Filter, Relation};
use crate::emulator::store::table::Table;
use crate::emulator::{Behaviour, Filtering, SplitMode, lock};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "PascalCase")]
struct Options {
    required_data_columns: Vec<String>,
    required_partition_columns: Vec<String>,
    required_partitions: Vec<String>,
    required_bucket_ids: Vec<u32>,
    split_options: SplitOptions,
    split_max_file_num: usize,
    arrow_options: ArrowOptions,
    filter_predicate: String,
    filter_predicate_fallback: bool,
    #[serde(alias = "EnableIncrementalRead")]
    incremental_read: bool,
    incremental_read_options: IncrementalOptions,
    enable_large_string: bool,
    unique_map_key: bool,
    // Estimates are always given, and extended IPC is always declined in the reply.
    #[serde(rename = "EnableEstimateStats")]
    _estimate_stats: bool,
    #[serde(rename = "EnableExtendedArrowIPC")]
    _extended_ipc: bool,
}

pub(super) struct ReadSession {
    pub rows: Relation,
    /// Positions in `rows`, in table order.
    pub columns: Vec<usize>,
    pub filter: Option<Filter>,
    pub format: WireFormat,
    /// `None` where the client cuts ranges.
    pub splits: Option<Vec<Range<usize>>>,
    pub readiness: Readiness,
    /// Gone once the table changes.
    pub replies: Weak<ReplyCache>,
    /// The same for two sessions on an unchanged table that hold and filter the same rows.
    pub fingerprint: u64,
    description: Value,
}

pub(super) fn create(request: &TableCall) -> Outcome<Reply> {
    let TableCall { service, call, .. } = request;
    let options: Options = call.json()?;
    request.definition.require_readable()?;
    require!(
        !options.unique_map_key,
        "the emulator does not support UniqueMapKey"
    );
    let mode = options.split_options.checked_mode(&call.behaviour)?;

    let mut table = lock(&request.table);
    table.settle()?;
    let mut rows = options.snapshot(&table, &call.behaviour)?;
    let definition = table.definition.clone();
    let replies = Arc::downgrade(&table.replies);
    let latest_version = if definition.is_transactional() {
        table.history.latest_version() as i64
    } else {
        -1
    };
    drop(table);

    let data_columns = definition.columns.len();
    let columns = options.columns(&rows, data_columns)?;
    let filter = options.filter(&rows, &call.behaviour)?;
    let mut buckets = Vec::new();
    if mode == SplitMode::Bucket || !options.required_bucket_ids.is_empty() {
        buckets = splits::by_bucket(&mut rows, &definition, &options.required_bucket_ids)?;
    }
    let (bucket_ids, splits): (Vec<u32>, _) = match mode {
        SplitMode::Size => (
            Vec::new(),
            Some(
                options
                    .split_options
                    .by_size(&rows, &columns, options.split_max_file_num),
            ),
        ),
        SplitMode::RowOffset => (Vec::new(), None),
        SplitMode::Bucket => {
            let (ids, ranges) = buckets.into_iter().unzip();
            (ids, Some(ranges))
        }
    };

    let describe = |group: Range<usize>| {
        let members = columns.iter().filter(|index| group.contains(index));
        schema::read_columns(members.map(|index| (*index, &rows.columns[*index])))
    };
    let mut description = json!({
        "SessionStatus": "NORMAL",
        "SessionType": if options.incremental_read { "incremental_read" } else { "batch_read" },
        "Message": "",
        "ExpirationTime": (Utc::now() + TimeDelta::days(1)).timestamp(),
        "SplitMode": options.split_options.split_mode,
        "SplitsCount": splits.as_ref().map_or(0, Vec::len),
        "SplitBucketId": bucket_ids,
        // The filter is not counted in, so with one this overstates the rows that come.
        "RecordCount": if splits.is_none() { rows.len() as i64 } else { -1 },
        "DataSchema": {
            "DataColumns": describe(0..data_columns),
            "SystemColumns": describe(data_columns..rows.stored_columns),
            "PartitionColumns": describe(rows.stored_columns..rows.columns.len()),
        },
        "SessionStats": {
            "EstimatedSize": rows.segments.iter().map(|segment| rows.bytes(segment, &columns)).sum::<usize>(),
            "EstimatedRowCount": rows.len(),
        },
        "SupportedDataFormat": schema::data_formats(),
        "LatestVersion": latest_version,
        "EnableLargeString": options.enable_large_string,
        "ExtendedArrowIPCEnabled": false,
    });
    if options.incremental_read {
        description["IncrementalReadOptions"] = json!(options.incremental_read_options);
    }
    let session = Arc::new(ReadSession {
        format: WireFormat {
            units: options.arrow_options.units(),
            large_strings: options.enable_large_string,
            ..WireFormat::default()
        },
        fingerprint: options.fingerprint(mode, filter.as_ref()),
        readiness: Readiness::new(call),
        rows,
        columns,
        filter,
        splits,
        replies,
        description,
    });
    let id = service
        .sessions
        .reads
        .add(call, &definition.id, session.clone());
    Ok(status(id, Some(&session)))
}

pub(super) fn get(request: &TableCall) -> Outcome<Reply> {
    let (id, session) = request
        .service
        .sessions
        .reads
        .find(request.call, &request.definition.id)?;
    Ok(status(id, session.as_deref()))
}

fn status(id: String, session: Option<&ReadSession>) -> Reply {
    let mut status = match session {
        Some(session) if session.readiness.poll() => session.description.clone(),
        Some(_) => json!({"SessionStatus": "INIT", "Message": ""}),
        None => json!({"SessionStatus": "EXPIRED", "Message": "the session has expired"}),
    };
    status["SessionId"] = id.into();
    Reply::json(status)
}

impl Options {
    fn snapshot(&self, table: &Table, behaviour: &Behaviour) -> Outcome<Relation> {
        let key = |text: &String| {
            table
                .definition
                .partition_key(&partition::parse_spec(text, SpecSyntax::Slashes)?)
        };
        let partitions: BTreeSet<_> = self
            .required_partitions
            .iter()
            .map(key)
            .collect::<Outcome<_>>()?;
        if self.incremental_read {
            self.incremental_read_options
                .read(table, &partitions, behaviour)
        } else if partitions.is_empty() {
            table.snapshot(table.partitions().keys())
        } else {
            table.snapshot(&partitions)
        }
    }

    /// The columns to send, in table order whatever order was asked for.
    fn columns(&self, rows: &Relation, data_columns: usize) -> Outcome<Vec<usize>> {
        let mut chosen = BTreeSet::new();
        for (names, group) in [
            (&self.required_data_columns, 0..data_columns),
            (
                &self.required_partition_columns,
                rows.stored_columns..rows.columns.len(),
            ),
        ] {
            for name in names {
                let index = group.start + position(&rows.columns[group.clone()], name)?;
                require!(chosen.insert(index), "the column {name} is named twice");
            }
        }
        let unasked = if chosen.is_empty() {
            0..rows.columns.len()
        } else {
            data_columns..rows.stored_columns
        };
        chosen.extend(unasked);
        let columns = Vec::from_iter(chosen);
        schema::require_readable(&rows.select(&columns), false)?;
        Ok(columns)
    }

    fn filter(&self, rows: &Relation, behaviour: &Behaviour) -> Outcome<Option<Filter>> {
        let block_rows = match behaviour.filtering {
            _ if self.filter_predicate.is_empty() => return Ok(None),
            Filtering::Ignore => return Ok(None),
            Filtering::Refuse => {
                return Err(Refusal::not_allowed("FilterPredicate is not supported"));
            }
            Filtering::Blocks => Some(behaviour.block_rows.max(1)),
            Filtering::Exact => None,
        };
        match Predicate::parse(&self.filter_predicate, &rows.columns) {
            Ok(predicate) => Ok(Some(Filter {
                predicate,
                block_rows,
            })),
            Err(_) if self.filter_predicate_fallback => Ok(None),
            Err(refusal) => Err(Refusal::invalid(format!(
                "FilterPredicate: {}",
                refusal.message
            ))),
        }
    }

    fn fingerprint(&self, mode: SplitMode, filter: Option<&Filter>) -> u64 {
        let mut hasher = DefaultHasher::new();
        (
            &self.required_partitions,
            &self.required_bucket_ids,
            mode == SplitMode::Bucket,
            self.incremental_read
                .then(|| format!("{:?}", self.incremental_read_options)),
            filter.map(|filter| (&self.filter_predicate, filter.block_rows)),
        )
            .hash(&mut hasher);
        hasher.finish()
    }
}
