//! The window of an incremental read.

use std::collections::BTreeSet;

use arrow::array::timezone::Tz;
use chrono::NaiveDateTime;
use serde::{Deserialize, Serialize};

use crate::emulator::Behaviour;
use crate::emulator::refusal::{Outcome, Refusal, require};
use crate::emulator::store::partition::PartitionKey;
use crate::emulator::store::relation::Relation;
use crate::emulator::store::table::Table;

const DEFAULT_TIME_ZONE: &str = "Asia/Shanghai";

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "PascalCase")]
pub(super) struct IncrementalOptions {
    mode: String,
    // PyODPS has one field for each end, which takes either kind of bound.
    #[serde(alias = "From")]
    start_version: Bound,
    #[serde(alias = "To")]
    end_version: Bound,
    start_time_stamp: Bound,
    end_time_stamp: Bound,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Bound {
    Version(i64),
    Time(String),
}

impl Default for Bound {
    fn default() -> Self {
        Self::Version(-1)
    }
}

impl Bound {
    /// The version that this stands for, unless it is unused. Times are in the project's zone.
    fn version(&self, table: &Table, behaviour: &Behaviour) -> Outcome<Option<usize>> {
        let text = match self {
            Self::Version(version) => return Ok(usize::try_from(*version).ok()),
            Self::Time(text) if text == "-1" || text.is_empty() => return Ok(None),
            Self::Time(text) => text,
        };
        let zone: Tz = behaviour
            .time_zone
            .as_deref()
            .unwrap_or(DEFAULT_TIME_ZONE)
            .parse()?;
        let local = NaiveDateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S%.f").ok();
        let time = local.and_then(|local| local.and_local_timezone(zone).earliest());
        let time = time.ok_or_else(|| {
            Refusal::invalid(format!("{text:?} is not a time like 2026-03-05 08:09:10"))
        })?;
        Ok(Some(table.history.version_at(time.to_utc())))
    }
}

impl IncrementalOptions {
    /// The changes in the window, in the given partitions or, if there are none, in all.
    pub fn read(
        &self,
        table: &Table,
        partitions: &BTreeSet<PartitionKey>,
        behaviour: &Behaviour,
    ) -> Outcome<Relation> {
        let definition = &table.definition;
        let name = &definition.name;
        if !definition.is_transactional() {
            return Err(Refusal::not_allowed(format!(
                "{name} is not transactional, so it has no incremental reads"
            )));
        }
        let cdc = self.mode == "cdc";
        require!(cdc || self.mode == "append", "Mode must be append or cdc");
        require!(
            !cdc || definition.has_property("acid.cdc.mode.enable", "true"),
            "a cdc read needs the property acid.cdc.mode.enable=true on {name}"
        );
        let either = |version: &Bound, time: &Bound| {
            let (version, time) = (
                version.version(table, behaviour)?,
                time.version(table, behaviour)?,
            );
            require!(
                version.is_none() || time.is_none(),
                "a bound cannot be both a version and a time"
            );
            Ok(version.or(time))
        };
        let latest = table.history.latest_version();
        let start = either(&self.start_version, &self.start_time_stamp)?.unwrap_or(0);
        let end = either(&self.end_version, &self.end_time_stamp)?.unwrap_or(latest);
        require!(
            end <= latest,
            "the end version {end} is beyond the latest version, {latest}"
        );
        require!(
            start <= end,
            "the start version {start} is after the end version {end}"
        );
        table.history.read(definition, start + 1..=end, cdc, |key| {
            partitions.is_empty() || partitions.contains(key)
        })
    }
}
