//! A table's name, and its definition as two statements describe it.

use std::fmt;

use super::address::Address;
use super::ddl::computed_columns;
use super::results::{Row, query};
use super::service::Service;
use crate::error::{Error, Result};
use crate::options::{same_name, unquote};
use crate::types::{Column, ColumnType};

const PARTITION_HEADING: &str = "# partition information";

/// A schema and a table in it. It displays as SQL.
#[derive(Clone)]
pub(super) struct Name {
    schema: String,
    table: String,
}

impl Name {
    /// Reads `table`, `schema.table` or `workspace.schema.table`.
    pub fn parse(text: &str, address: &Address) -> Result<Self> {
        // Quotes may enclose the whole name or each part.
        let inner = Some(unquote(text)).filter(|inner| !inner.contains(['`', '"', '\'']));
        let parts: Vec<&str> = inner.unwrap_or(text).split('.').map(unquote).collect();
        let (schema, table) = match parts[..] {
            [table] => (unquote(&address.schema), table),
            [schema, table] => (schema, table),
            [workspace, schema, table] if same_name(workspace, &address.workspace) => {
                (schema, table)
            }
            _ => ("", ""),
        };
        let is_plain = |name: &&str| {
            (1..=256).contains(&name.len()) && name.chars().all(|c| c.is_alphanumeric() || c == '_')
        };
        // The text is not repeated, since it may be the URL in the wrong place.
        if ![schema, table].iter().all(is_plain) {
            return Err(Error::argument(
                "target must be table, schema.table or workspace.schema.table, with the workspace \
                 of url, and its table and schema only letters, digits and underscores",
            ));
        }
        Ok(Self {
            schema: schema.to_lowercase(),
            table: table.to_lowercase(),
        })
    }

    pub fn plain(&self) -> String {
        format!("{}.{}", self.schema, self.table)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`.`{}`", self.schema, self.table)
    }
}

pub(super) struct Definition {
    /// All columns in the table's order, each with its type as the service spells it.
    pub columns: Vec<(Column, String)>,
    pub partition_columns: Vec<String>,
    pub primary_key: Vec<String>,
    /// The identity and generated columns.
    pub computed: Vec<String>,
}

impl Definition {
    pub async fn fetch(service: &Service, name: &Name) -> Result<Self> {
        let shown = query(service, format!("SHOW CREATE TABLE {name}"), &[]).await?;
        let mut cells = shown.first().into_iter().flatten();
        let ddl = cells.find(|cell| cell.trim_start().to_lowercase().starts_with("create "));
        let described = query(service, format!("DESC EXTENDED {name}"), &[]).await?;
        (ddl.map(|ddl| Self::read(ddl, &described)))
            .filter(|definition| !definition.columns.is_empty())
            .ok_or_else(|| Error::protocol("ClickZetta's description of the table is empty"))
    }

    fn read(ddl: &str, described: &[Row]) -> Self {
        let rows: Vec<(&str, &str)> = (described.iter())
            .filter_map(|row| Some((row.first()?.trim(), row.get(1)?.trim())))
            .collect();
        let is_heading = |name: &str| name.eq_ignore_ascii_case(PARTITION_HEADING);
        let end = (rows.iter()).position(|(name, _)| name.is_empty() || is_heading(name));
        let (columns, details) = rows.split_at(end.unwrap_or(rows.len()));

        let partition_columns = (details.iter().map(|(name, _)| *name))
            .skip_while(|name| !is_heading(name))
            .take_while(|name| !name.is_empty());
        let key = (details.iter()).find(|(name, _)| name.eq_ignore_ascii_case("primary_key"));
        let key = key.and_then(|(_, text)| text.split_once(')')?.0.rsplit_once('('));
        Self {
            columns: (columns.iter().map(|(name, text)| column(name, text))).collect(),
            partition_columns: partition_columns.map(str::to_owned).collect(),
            primary_key: (key.into_iter())
                .flat_map(|(_, names)| names.split(','))
                .map(|name| unquote(name).to_owned())
                .collect(),
            computed: computed_columns(ddl),
        }
    }
}

fn column(name: &str, described: &str) -> (Column, String) {
    let lower = described.to_lowercase();
    let required = lower.strip_suffix(" not null");
    let declared = (required.or(lower.strip_suffix(" null")))
        .unwrap_or(&lower)
        .trim();
    let column_type = match declared {
        "bitmap" => ColumnType::Binary,
        _ => with_own_names(ColumnType::parse_or_unknown(declared)),
    };
    let column = Column {
        nullable: required.is_none(),
        ..Column::new(name, column_type)
    };
    (column, declared.to_owned())
}

/// ClickZetta's types are spelt as MaxCompute's, but for those of times.
fn with_own_names(parsed: ColumnType) -> ColumnType {
    use ColumnType as T;
    let inner = |boxed: Box<T>| Box::new(with_own_names(*boxed));
    match parsed {
        T::Unknown(name) if name == "timestamp_ltz" => T::Timestamp,
        T::Datetime => T::TimestampNtz,
        T::Array(element) => T::Array(inner(element)),
        T::Map(key, value) => T::Map(inner(key), inner(value)),
        T::Struct(members) => T::Struct(
            (members.into_iter())
                .map(|(name, member)| (name, with_own_names(member)))
                .collect(),
        ),
        other => other,
    }
}
