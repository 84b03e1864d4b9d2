//! The SQL of a load. Paths are of our own making, and names are quoted.

use super::job::Hint;
use super::options::LoadMode;
use super::table::Name;
use super::target::Target;
use crate::types::column_type::quote_identifier;

const LOAD_HINTS: [Hint; 3] = [
    ("cz.sql.allow.insert.table.with.pk", "true"),
    ("cz.sql.copy.write.history.table.enabled", "false"),
    ("cz.storage.parquet.enable.read.vector.from.binary", "true"),
];
const INTERNAL_URLS: Hint = ("cz.sql.volume.file.transfer.force.external", "false");

pub(super) fn hints(prefer_internal_endpoint: bool) -> Vec<Hint> {
    let internal = prefer_internal_endpoint.then_some(INTERNAL_URLS);
    LOAD_HINTS.into_iter().chain(internal).collect()
}

/// Asks for an upload URL. The service takes only the file's name from the local path.
pub(super) fn put(table: &Name, folder: &str, file: &str) -> String {
    format!("PUT '/{folder}/{file}' TO TABLE VOLUME {table} SUBDIRECTORY '{folder}' PARALLEL = 1")
}

pub(super) fn remove(table: &Name, paths: &[String]) -> String {
    format!("REMOVE TABLE VOLUME {table} REGEXP '{}'", paths.join("|"))
}

/// The statement that makes the files the table's rows, if there is anything to do.
pub(super) fn commit(target: &Target, paths: &[String]) -> Option<String> {
    let table = &target.name;
    if paths.is_empty() {
        return (target.mode == LoadMode::Overwrite).then(|| format!("TRUNCATE TABLE {table}"));
    }
    let source = source(target, paths);
    Some(match target.mode {
        LoadMode::Append => format!("COPY INTO {table} FROM ({source}) PURGE = true"),
        LoadMode::Overwrite => format!("COPY OVERWRITE {table} FROM ({source}) PURGE = true"),
        LoadMode::Upsert => merge(target, &source),
    })
}

fn source(target: &Target, paths: &[String]) -> String {
    let columns = target.columns.iter().zip(&target.declared);
    let (selected, declared): (Vec<_>, Vec<_>) = columns
        .map(|(column, declared)| {
            let name = quote_identifier(&column.name);
            let (value, declared) = match declared.as_str() {
                "bitmap" => (format!("RB64_TO_BITMAP({name})"), "binary"),
                other => (name.clone(), other),
            };
            (format!("{value} AS {name}"), format!("{name} {declared}"))
        })
        .unzip();
    format!(
        "SELECT {} FROM TABLE VOLUME {}({}) USING parquet FILES ('{}')",
        selected.join(", "),
        target.name,
        declared.join(", "),
        paths.join("','")
    )
}

fn merge(target: &Target, source: &str) -> String {
    let each = |names: &[String], form: &dyn Fn(String) -> String| -> Vec<String> {
        names
            .iter()
            .map(|name| form(quote_identifier(name)))
            .collect()
    };
    let equal = |name: String| format!("dst.{name} = src.{name}");
    let all: Vec<String> = target.columns.iter().map(|c| c.name.clone()).collect();
    format!(
        "MERGE INTO {} AS dst USING ({source}) src ON {} WHEN MATCHED THEN UPDATE SET {} \
         WHEN NOT MATCHED THEN INSERT ({}) VALUES ({})",
        target.name,
        each(&target.keys, &equal).join(" AND "),
        each(&target.updated, &equal).join(", "),
        each(&all, &|name| name).join(", "),
        each(&all, &|name| format!("src.{name}")).join(", "),
    )
}
