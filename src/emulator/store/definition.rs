//! What DDL says about a table.

use std::collections::BTreeMap;
use std::fmt;

use chrono::{DateTime, Utc};

use crate::ColumnType;
use crate::emulator::random_id;
use crate::emulator::refusal::{Outcome, Refusal};
use crate::emulator::sql::Query;

/// A full name, in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::emulator) struct TableName {
    pub project: String,
    pub schema: String,
    pub table: String,
}

impl TableName {
    pub fn new(project: &str, schema: Option<&str>, table: &str) -> Self {
        Self {
            project: project.to_lowercase(),
            schema: schema.unwrap_or("default").to_lowercase(),
            table: table.to_lowercase(),
        }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.schema.as_str() {
            "default" => write!(f, "{}.{}", self.project, self.table),
            schema => write!(f, "{}.{schema}.{}", self.project, self.table),
        }
    }
}

#[derive(Clone, Debug)]
pub(in crate::emulator) struct Column {
    pub name: String,
    pub kind: ColumnType,
    pub nullable: bool,
    pub comment: String,
}

impl Column {
    pub fn new(name: &str, kind: ColumnType) -> Self {
        Self {
            name: name.into(),
            kind,
            nullable: true,
            comment: String::new(),
        }
    }
}

/// The index of the column with this name, in any letter case.
pub(in crate::emulator) fn position(columns: &[Column], name: &str) -> Outcome<usize> {
    let found = columns
        .iter()
        .position(|column| column.name.eq_ignore_ascii_case(name));
    found.ok_or_else(|| Refusal::invalid(format!("there is no column {name} here")))
}

#[derive(Clone)]
pub(in crate::emulator) enum TableKind {
    Managed,
    External,
    View(Query),
    MaterializedView,
}

impl TableKind {
    pub fn wire_name(&self) -> &'static str {
        match self {
            Self::Managed => "MANAGED_TABLE",
            Self::External => "EXTERNAL_TABLE",
            Self::View(_) => "VIRTUAL_VIEW",
            Self::MaterializedView => "MATERIALIZED_VIEW",
        }
    }
}

/// How rows are spread over buckets: by `CLUSTERED BY`, or by the primary key.
#[derive(Clone)]
pub(in crate::emulator) struct Clustering {
    pub columns: Vec<usize>,
    pub buckets: u32,
}

#[derive(Clone)]
pub(in crate::emulator) struct Definition {
    pub name: TableName,
    /// Differs between two tables that had the same name in turn.
    pub id: String,
    pub kind: TableKind,
    pub columns: Vec<Column>,
    pub partition_columns: Vec<Column>,
    pub primary_key: Vec<usize>,
    pub clustering: Option<Clustering>,
    pub properties: BTreeMap<String, String>,
    pub comment: String,
    pub lifecycle: Option<u32>,
    pub schema_version: u64,
    pub created: DateTime<Utc>,
    pub altered: DateTime<Utc>,
}

impl Definition {
    pub fn new(name: TableName, kind: TableKind) -> Self {
        let now = Utc::now();
        Self {
            name,
            id: random_id(),
            kind,
            columns: Vec::new(),
            partition_columns: Vec::new(),
            primary_key: Vec::new(),
            clustering: None,
            properties: BTreeMap::new(),
            comment: String::new(),
            lifecycle: None,
            schema_version: 1,
            created: now,
            altered: now,
        }
    }

    pub fn is_view(&self) -> bool {
        matches!(self.kind, TableKind::View(_))
    }

    pub fn has_key(&self) -> bool {
        !self.primary_key.is_empty()
    }

    pub fn has_property(&self, name: &str, value: &str) -> bool {
        self.properties
            .get(name)
            .is_some_and(|given| given.eq_ignore_ascii_case(value))
    }

    pub fn is_transactional(&self) -> bool {
        self.has_property("transactional", "true") || self.has_property("table.format.version", "2")
    }

    pub fn require_readable(&self) -> Outcome<()> {
        match self.kind {
            TableKind::Managed | TableKind::MaterializedView => Ok(()),
            _ => Err(self.unsupported("read")),
        }
    }

    pub fn require_writable(&self) -> Outcome<()> {
        match self.kind {
            TableKind::Managed => Ok(()),
            _ => Err(self.unsupported("write")),
        }
    }

    fn unsupported(&self, verb: &str) -> Refusal {
        let (name, kind) = (&self.name, self.kind.wire_name());
        Refusal::not_allowed(format!(
            "the Storage API cannot {verb} {name}, whose type is {kind}"
        ))
    }
}
