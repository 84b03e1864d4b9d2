//! The full name of a table.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Settings;
use super::transport::Request;
use crate::error::{Error, ErrorKind, Result};
use crate::options::unquote;

/// A table's project, schema and name, in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableName {
    project: String,
    schema: Option<String>,
    table: String,
}

impl TableName {
    /// Reads `table`, `project.table` or `project.schema.table`.
    pub(crate) fn parse(text: &str, settings: &Settings) -> Result<Self> {
        // Quotes may enclose the whole name or each part.
        let inner = Some(unquote(text)).filter(|inner| !inner.contains(['`', '"', '\'']));
        let parts = inner.unwrap_or(text).split('.').map(identifier);
        let (project, schema, table) = match &parts.collect::<Result<Vec<_>>>()?[..] {
            [table] => (default_project(settings)?, None, table.clone()),
            [project, table] => (project.clone(), None, table.clone()),
            [project, schema, table] => (project.clone(), Some(schema.clone()), table.clone()),
            _ => {
                return Err(Error::argument(format!(
                    "{text:?} is not a table name: write table, project.table or \
                     project.schema.table"
                )));
            }
        };
        let at_home = settings
            .project
            .as_ref()
            .is_none_or(|own| own.eq_ignore_ascii_case(&project));
        let default_schema = settings
            .schema
            .as_deref()
            .filter(|_| at_home)
            .map(identifier);
        Ok(Self {
            project,
            schema: schema.map(Ok).or(default_schema).transpose()?,
            table,
        })
    }

    /// The project.
    pub fn project(&self) -> &str {
        &self.project
    }

    /// The schema, in a project that has schemas.
    pub fn schema(&self) -> Option<&str> {
        self.schema.as_deref()
    }

    /// The table's own name.
    pub fn table(&self) -> &str {
        &self.table
    }

    /// A Storage API action on this table.
    pub(crate) fn storage_request(&self, action: &str) -> Request {
        let schema = self.schema().unwrap_or("default");
        let target = format!(
            "projects.{}.schemas.{schema}.tables.{}",
            self.project, self.table
        );
        Request::storage(action, &self.project, &target)
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.schema {
            Some(schema) => write!(f, "{}.{schema}.{}", self.project, self.table),
            None => write!(f, "{}.{}", self.project, self.table),
        }
    }
}

pub(super) fn default_project(settings: &Settings) -> Result<String> {
    identifier(settings.project.as_deref().ok_or_else(|| {
        Error::new(
            ErrorKind::Configuration,
            "no project is set. Give the storage option `project`, set ODPS_PROJECT_NAME, or \
             write the table as project.table",
        )
    })?)
}

/// Names go into paths and targets, which have no escapes, so only plain ones pass.
fn identifier(text: &str) -> Result<String> {
    let name = unquote(text);
    let plain = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if !plain || !(1..=256).contains(&name.len()) {
        return Err(Error::argument(format!(
            "{name:.300?} cannot be the name of a project, schema or table: only letters, digits \
             and underscores can. To read a statement's result, use scan_maxstorage_query"
        )));
    }
    Ok(name.to_ascii_lowercase())
}
