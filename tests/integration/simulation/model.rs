//! What a table must hold after a job, given what the job reported.

use polars::prelude::*;
use polars_maxstorage::{Error, ErrorKind};

use crate::support::{ids, integers, texts};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub ds: String,
    pub id: i64,
    /// Differs between any two rows of a job.
    pub serial: i64,
}

pub fn to_frame(rows: &[Row]) -> DataFrame {
    df!(
        "id" => rows.iter().map(|row| row.id).collect::<Vec<_>>(),
        "serial" => rows.iter().map(|row| row.serial).collect::<Vec<_>>(),
        "ds" => rows.iter().map(|row| row.ds.as_str()).collect::<Vec<_>>(),
    )
    .unwrap()
}

pub fn from_frame(frame: &DataFrame) -> Vec<Row> {
    let numbers = ids(frame).into_iter().zip(integers(frame, "serial"));
    let rows = numbers.zip(texts(frame, "ds"));
    rows.map(|((id, serial), ds)| Row { ds, id, serial })
        .collect()
}

pub fn sorted(rows: &[Row]) -> Vec<Row> {
    let mut rows = rows.to_vec();
    rows.sort();
    rows
}

pub fn require_rows(actual: &[Row], allowed: &[&[Row]]) -> Result<(), String> {
    match allowed.iter().any(|rows| sorted(rows) == sorted(actual)) {
        true => Ok(()),
        false => Err(format!(
            "wrong rows: there are {}, and the sets allowed have {:?}",
            actual.len(),
            allowed.iter().map(|rows| rows.len()).collect::<Vec<_>>()
        )),
    }
}

/// Holds the table against the claim of a write that commits.
pub fn check_commit(
    before: &[Row],
    after: &[Row],
    actual: &[Row],
    error: Option<&Error>,
) -> Result<(), String> {
    let Some(error) = error else {
        return require_rows(actual, &[after]);
    };
    if error.kind() == ErrorKind::CommitOutcomeUnknown {
        return require_rows(actual, &[before, after]);
    }
    let Some(claims) = error.partitions() else {
        return require_rows(actual, &[before]);
    };
    for ds in before.iter().chain(after).chain(actual).map(|row| &row.ds) {
        let [before, after, actual] = [before, after, actual]
            .map(|rows| Vec::from_iter(rows.iter().filter(|row| row.ds == *ds).cloned()));
        match format!("ds={ds}") {
            spec if claims.committed.contains(&spec) => require_rows(&actual, &[&after])?,
            spec if claims.unknown.contains(&spec) => require_rows(&actual, &[&before, &after])?,
            spec if before != after && !claims.not_committed.contains(&spec) => {
                return Err(format!("the error says nothing of {spec}"));
            }
            _ => require_rows(&actual, &[&before])?,
        }
    }
    Ok(())
}

/// A streaming write that fails leaves what it counted as accepted, and more only if in doubt.
pub fn check_stream(
    before: &[Row],
    after: &[Row],
    actual: &[Row],
    accepted: u64,
    error: &Error,
) -> Result<(), String> {
    let arrived = |row: &&Row| before.contains(row) || actual.contains(row);
    require_rows(
        actual,
        &[&Vec::from_iter(after.iter().filter(arrived).cloned())],
    )?;
    let added = (actual.len() - before.len()) as u64;
    match added == accepted || added > accepted && error.kind() == ErrorKind::CommitOutcomeUnknown {
        true => Ok(()),
        false => Err(format!(
            "wrong rows: {added} arrived, and {accepted} were reported"
        )),
    }
}
