//! The projects and their tables.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use super::definition::TableName;
use super::table::Table;
use crate::emulator::lock;
use crate::emulator::refusal::{Outcome, Refusal};

pub(in crate::emulator) type SharedTable = Arc<Mutex<Table>>;

/// A project or schema comes into being with its first table.
pub(in crate::emulator) struct Catalog {
    projects: Mutex<HashSet<String>>,
    tables: Mutex<HashMap<TableName, SharedTable>>,
}

impl Catalog {
    pub fn new(project: &str) -> Self {
        Self {
            projects: Mutex::new([project.to_lowercase()].into()),
            tables: Mutex::default(),
        }
    }

    pub fn require_project(&self, project: &str) -> Outcome<()> {
        if lock(&self.projects).contains(project) {
            return Ok(());
        }
        Err(Refusal::new(
            404,
            "NoSuchProject",
            format!("the project {project} does not exist"),
        ))
    }

    pub fn table(&self, name: &TableName) -> Outcome<SharedTable> {
        self.require_project(&name.project)?;
        let found = lock(&self.tables).get(name).cloned();
        found.ok_or_else(|| {
            Refusal::new(
                404,
                "NoSuchTable",
                format!("ODPS-0130131:Table not found - {name}"),
            )
        })
    }

    /// Whether the name was free.
    pub fn add(&self, table: Table) -> bool {
        let name = table.definition.name.clone();
        lock(&self.projects).insert(name.project.clone());
        let mut tables = lock(&self.tables);
        let free = !tables.contains_key(&name);
        if free {
            tables.insert(name, Arc::new(Mutex::new(table)));
        }
        free
    }

    pub fn remove(&self, name: &TableName) {
        lock(&self.tables).remove(name);
    }
}
