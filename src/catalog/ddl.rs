//! Creating a table.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Table;
use super::sql::Statement;
use crate::error::Result;
use crate::types::column_type::quote_identifier;
use crate::types::{Column, ColumnType};

/// What a new table has besides its columns.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TableOptions {
    /// The table's comment.
    pub comment: Option<String>,
    /// The days after which unchanged data is deleted.
    pub lifecycle: Option<u32>,
    /// MaxCompute types, such as `"varchar(20)"` or `"blob"`, in place of the inferred ones.
    pub column_types: BTreeMap<String, String>,
    /// `TBLPROPERTIES`.
    pub properties: BTreeMap<String, String>,
}

/// A table that is yet to be made.
pub(crate) struct TableDefinition<'a> {
    pub columns: &'a [Column],
    pub partition_keys: &'a [Column],
    pub primary_key: &'a [String],
    pub options: &'a TableOptions,
}

impl Table {
    pub(crate) async fn create_if_not_exists(&self, definition: TableDefinition<'_>) -> Result<()> {
        let name = &self.name;
        let parts = [Some(name.project()), name.schema(), Some(name.table())];
        let parts: Vec<String> = parts.into_iter().flatten().map(quote_identifier).collect();
        let mut hints = vec!["odps.sql.type.system.odps2", "odps.sql.decimal.odps2"];
        if definition.has(|t| matches!(t, ColumnType::Decimal { scale: 19.., .. })) {
            hints.push("odps.sql.decimal2.extended.scale.enable");
        }
        if definition.has(ColumnType::holds_blobs) {
            hints.push("odps.table.append2.enable");
        }
        let statement = Statement {
            sql: definition.sql(&parts.join(".")),
            project: self
                .client
                .default_project()
                .unwrap_or_else(|_| name.project().to_owned()),
            schema: name.schema().map(str::to_owned),
            hints: hints
                .into_iter()
                .map(|hint| (hint.to_owned(), "true".to_owned()))
                .collect(),
            repeatable: true,
        };
        let outcome = statement.run(&self.client).await;
        outcome
            .map(drop)
            .map_err(|error| error.during("creating the table"))
    }
}

impl TableDefinition<'_> {
    fn has(&self, test: impl Fn(&ColumnType) -> bool) -> bool {
        self.columns
            .iter()
            .any(|column| column.column_type.contains(&test))
    }

    fn sql(&self, name: &str) -> String {
        let declare = |column: &Column| {
            let constraint = if column.nullable { "" } else { " NOT NULL" };
            format!(
                "{} {}{constraint}",
                quote_identifier(&column.name),
                column.column_type
            )
        };
        let mut members: Vec<String> = self.columns.iter().map(declare).collect();
        let mut properties = self.options.properties.clone();
        if !self.primary_key.is_empty() {
            let key: Vec<_> = self
                .primary_key
                .iter()
                .map(|name| quote_identifier(name))
                .collect();
            members.push(format!("PRIMARY KEY({})", key.join(", ")));
            properties.insert("transactional".into(), "true".into());
        } else if self.has(ColumnType::holds_blobs) {
            properties
                .entry("table.format.version".into())
                .or_insert("2".into());
        }

        let mut sql = format!("CREATE TABLE IF NOT EXISTS {name} ({})", members.join(", "));
        if let Some(comment) = &self.options.comment {
            sql += &format!(" COMMENT {}", quote_string(comment));
        }
        if !self.partition_keys.is_empty() {
            let keys: Vec<String> = self.partition_keys.iter().map(declare).collect();
            sql += &format!(" PARTITIONED BY ({})", keys.join(", "));
        }
        if !properties.is_empty() {
            let pair =
                |(k, v): (&String, &String)| format!("{}={}", quote_string(k), quote_string(v));
            let pairs: Vec<String> = properties.iter().map(pair).collect();
            sql += &format!(" TBLPROPERTIES ({})", pairs.join(", "));
        }
        if let Some(days) = self.options.lifecycle {
            sql += &format!(" LIFECYCLE {days}");
        }
        sql + ";"
    }
}

/// A SQL string literal, with the escapes that PyODPS uses.
fn quote_string(text: &str) -> String {
    let mut quoted = String::from('\'');
    for c in text.chars() {
        match c {
            '\\' | '\'' | '"' => quoted.extend(['\\', c]),
            '\n' => quoted.push_str("\\n"),
            '\r' => quoted.push_str("\\r"),
            '\t' => quoted.push_str("\\t"),
            _ => quoted.push(c),
        }
    }
    quoted + "'"
}
