//! The two shapes in which replies describe columns, and the time units that requests choose.

use std::collections::HashSet;

use arrow::datatypes::TimeUnit;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::ColumnType;
use crate::emulator::refusal::{Outcome, Refusal};
use crate::emulator::store::definition::Column;
use crate::emulator::store::upload::Layout;
use crate::types::column_type::{PLAIN_TYPES, WireUnits};

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "PascalCase")]
pub(super) struct ArrowOptions {
    timestamp_unit: Option<Unit>,
    datetime_unit: Option<Unit>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Unit {
    Second,
    Milli,
    Micro,
    Nano,
}

impl ArrowOptions {
    pub fn units(self) -> WireUnits {
        let arrow = |unit| match unit {
            Unit::Second => TimeUnit::Second,
            Unit::Milli => TimeUnit::Millisecond,
            Unit::Micro => TimeUnit::Microsecond,
            Unit::Nano => TimeUnit::Nanosecond,
        };
        let default = WireUnits::default();
        WireUnits {
            timestamp: self.timestamp_unit.map_or(default.timestamp, arrow),
            datetime: self.datetime_unit.map_or(default.datetime, arrow),
        }
    }
}

pub(super) fn data_formats() -> Value {
    json!([{"Type": "Arrow", "Version": "V5"}])
}

/// Refuses columns that have no wire form, and JSON unless it is part of a SQL result.
pub(super) fn require_readable(columns: &[Column], json_allowed: bool) -> Outcome<()> {
    for Column { name, kind, .. } in columns {
        let json = !json_allowed && kind.contains(&|inner| *inner == ColumnType::Json);
        if json || kind.wire_type(WireUnits::default()).is_none() {
            return Err(Refusal::not_allowed(format!(
                "column {name}: the Storage API cannot read {kind}"
            )));
        }
    }
    Ok(())
}

/// Entries of a `DataSchema`, for columns with their positions.
pub(super) fn read_columns<'a>(columns: impl IntoIterator<Item = (usize, &'a Column)>) -> Value {
    let describe = |(position, column): (usize, &Column)| {
        json!({
            "Name": column.name,
            "Type": column.kind.to_string(),
            "Comment": column.comment,
            "Nullable": column.nullable,
            "ColumnId": position + 1,
        })
    };
    columns.into_iter().map(describe).collect()
}

/// A `TableSchema`, in which every nested type has an id too.
pub(super) struct TableSchema {
    pub json: Value,
    pub blob_ids: HashSet<u64>,
}

impl TableSchema {
    pub fn for_writing(layout: &Layout) -> Self {
        let mut ids = ColumnIds::default();
        let mut data = ids.describe_all(&layout.columns);
        for key in &layout.table.primary_key {
            data[*key]["columnType"]["IsDistributionKey"] = true.into();
        }
        let json = json!({
            "DataColumns": data,
            "PartitionColumns": ids.describe_all(&layout.table.partition_columns),
            "SystemColumns": [],
            "MaxFieldSize": layout.max_field_bytes,
        });
        Self {
            json,
            blob_ids: ids.blobs,
        }
    }

    pub fn for_result(columns: &[Column]) -> Value {
        json!({
            "DataColumns": ColumnIds::default().describe_all(columns),
            "PartitionColumns": [],
            "SystemColumns": [],
        })
    }
}

/// Hands out ids from 101, so that a client which sends a position for an id is caught.
#[derive(Default)]
struct ColumnIds {
    used: u64,
    blobs: HashSet<u64>,
}

impl ColumnIds {
    fn describe_all(&mut self, columns: &[Column]) -> Vec<Value> {
        let describe = |column: &Column| {
            let mut described = self.describe(&column.name, &column.kind);
            described["Nullable"] = column.nullable.into();
            json!({"comment": column.comment, "label": "", "columnType": described})
        };
        columns.iter().map(describe).collect()
    }

    fn describe(&mut self, name: &str, kind: &ColumnType) -> Value {
        self.used += 1;
        let id = 100 + self.used;
        if *kind == ColumnType::Blob {
            self.blobs.insert(id);
        }
        let mut described = match kind {
            ColumnType::Decimal { precision, scale } => {
                json!({"Type": 5, "Precision": precision, "Scale": scale})
            }
            ColumnType::Char(length) => json!({"Type": 9, "SpecifiedLength": length}),
            ColumnType::Varchar(length) => json!({"Type": 10, "SpecifiedLength": length}),
            ColumnType::Array(element) => {
                json!({"Type": 17, "SubTypes": [self.describe("element", element)]})
            }
            ColumnType::Map(key, value) => {
                json!({"Type": 18, "SubTypes": [self.describe("key", key), self.describe("value", value)]})
            }
            ColumnType::Struct(members) => {
                let members: Value = members
                    .iter()
                    .map(|(name, member)| self.describe(name, member))
                    .collect();
                json!({"Type": 19, "SubTypes": members})
            }
            ColumnType::Vector { element, dimension } => {
                json!({"Type": 23, "VectorDimension": dimension, "SubTypes": [self.describe("element", element)]})
            }
            plain => {
                let listed = PLAIN_TYPES.iter().find(|(.., listed)| listed == plain);
                json!({"Type": listed.map_or(-1, |(_, code, _)| *code)})
            }
        };
        described["MemberName"] = name.into();
        described["ColumnId"] = id.into();
        described["Nullable"] = true.into();
        described
    }
}
