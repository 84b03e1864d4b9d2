//! Incremental reads of Delta tables: the window, and the columns that describe a change.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewArray};
use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::datatypes::Int8Type;
use chrono_tz::Tz;
use serde_json::{Value, json};

use super::ScanOptions;
use crate::error::{Error, Result};
use crate::options::{unquote, word_option};
use crate::types::{Column, ColumnType};

pub(super) const CHANGE_TYPE: &str = "_change_type";
const CHANGE_TIME: &str = "_change_time";

word_option! {
    /// Which changes of a Delta table to read. Two columns are added: `_change_type`, `_change_time`.
    Changes as "changes" {
        /// Rows that were written: `insert` or `update`. Deletions are left out.
        Append = "append",
        /// Every change: `insert`, `delete`, `update_before` and `update_after`.
        Cdc = "cdc",
    }
}

pub(super) fn change_columns() -> [Column; 2] {
    [
        Column::new(CHANGE_TYPE, ColumnType::String),
        Column::new(CHANGE_TIME, ColumnType::Datetime),
    ]
}

/// The system column that one of [`change_columns`] is made from.
pub(super) fn system_name(name: &str) -> Option<&'static str> {
    match name {
        CHANGE_TYPE => Some("__meta_op_type"),
        CHANGE_TIME => Some("__meta_timestamp"),
        _ => None,
    }
}

pub(super) fn change_types(codes: &ArrayRef) -> Result<ArrayRef> {
    let unknown = || Error::unsupported("the service sent a kind of change that is not known");
    let words = codes
        .as_primitive_opt::<Int8Type>()
        .ok_or_else(unknown)?
        .iter()
        .map(|code| match code {
            Some(2) => Ok(Some("insert")),
            Some(4) => Ok(Some("delete")),
            Some(8) => Ok(Some("update")),
            Some(16) => Ok(Some("update_before")),
            Some(32) => Ok(Some("update_after")),
            _ => Err(unknown()),
        });
    Ok(Arc::new(words.collect::<Result<StringViewArray>>()?))
}

impl ScanOptions {
    fn has_time_window(&self) -> bool {
        self.from_timestamp_exclusive.is_some() || self.to_timestamp_inclusive.is_some()
    }

    pub(super) fn needs_project_zone(&self) -> bool {
        self.has_time_window() && self.time_zone.is_some()
    }

    pub(super) fn validate_window(&self) -> Result<()> {
        let versions = (self.from_version_exclusive, self.to_version_inclusive);
        let by_version = versions != (None, None);
        let problem = match versions {
            _ if self.changes.is_none() && (by_version || self.has_time_window()) => {
                "a window of versions or timestamps needs changes=\"append\" or changes=\"cdc\""
            }
            _ if by_version && self.has_time_window() => {
                "bound the changes by version or by time, not both"
            }
            (Some(from), Some(to)) if from > to => {
                "from_version_exclusive lies after to_version_inclusive"
            }
            _ => return Ok(()),
        };
        Err(Error::argument(problem))
    }

    /// `IncrementalReadOptions`. Times are given to the service in the project's `zone`.
    pub(super) fn window(&self, zone: Tz) -> Result<Option<Value>> {
        let Some(mode) = self.changes else {
            return Ok(None);
        };
        let version = |version: Option<u64>| version.map_or(json!(-1), Value::from);
        let time = |text: &Option<String>| match text {
            None => Ok("-1".to_owned()),
            Some(text) => match string_to_datetime(&zone, unquote(text)) {
                Ok(time) => Ok(time.format("%Y-%m-%d %H:%M:%S%.3f").to_string()),
                Err(_) => Err(Error::argument(format!(
                    "{text:?} is not one moment in {zone}: write it as 2027-01-31 08:00:00, with \
                     an offset if need be"
                ))),
            },
        };
        Ok(Some(json!({
            "Mode": mode,
            "StartVersion": version(self.from_version_exclusive),
            "EndVersion": version(self.to_version_inclusive),
            "StartTimeStamp": time(&self.from_timestamp_exclusive)?,
            "EndTimeStamp": time(&self.to_timestamp_inclusive)?,
        })))
    }
}

/// Refuses a session that reports another window than was asked for: it would give other rows.
pub(super) fn check_echo(asked: &Value, echoed: Option<&Value>) -> Result<()> {
    let differs = |key: &&str| {
        let echo = echoed.and_then(|options| options.get(key));
        asked[key] != json!(-1)
            && echo.is_some_and(|echo| {
                !echo
                    .to_string()
                    .trim_matches('"')
                    .eq_ignore_ascii_case(asked[key].to_string().trim_matches('"'))
            })
    };
    match ["Mode", "StartVersion", "EndVersion"]
        .into_iter()
        .find(differs)
    {
        Some(key) => Err(Error::unsupported(format!(
            "the service changed the {key} of the window {asked}, so it would give other changes"
        ))),
        None => Ok(()),
    }
}
