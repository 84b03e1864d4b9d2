//! Finding the table of a write, and making it from the frame if that was asked for.

use std::collections::HashMap;

use arrow::datatypes::Schema;

use super::mapping::Mapping;
use super::options::SinkOptions;
use super::target::Target;
use crate::catalog::ddl::TableDefinition;
use crate::catalog::{Table, TableInfo};
use crate::error::{Error, ErrorKind, Result};
use crate::options::same_name;
use crate::types::inference::infer;
use crate::types::{Column, ColumnType, find_name};

impl Table {
    /// The target of a write. `frame` is the schema from which a missing table may be made.
    pub(super) async fn target(
        &self,
        frame: Option<&Schema>,
        options: SinkOptions,
        streaming: bool,
    ) -> Result<Target> {
        options.validate()?;
        let table = self.with_connections(options.max_connections)?;
        let found = table.client.discovering(self.name.project(), table.info());
        let info = match (found.await, frame) {
            (Err(error), Some(frame))
                if error.kind() == ErrorKind::NotFound && options.create_if_not_exists =>
            {
                let planned = describe(frame, &options)?;
                // A write that would be refused must not leave a table behind.
                Mapping::new(
                    &Target::new(table.clone(), planned.clone(), options.clone(), streaming)?,
                    frame,
                )?;
                let definition = TableDefinition {
                    columns: &planned.columns,
                    partition_keys: &planned.partition_keys,
                    primary_key: &planned.primary_key,
                    options: &options.table_options,
                };
                table.create_if_not_exists(definition).await?;
                table.info().await?
            }
            (Err(error), _) if error.code() == Some("NoSuchTable") && !streaming => {
                return Err(
                    error.advise("Pass create_if_not_exists to make it from the frame's schema")
                );
            }
            (outcome, _) => outcome?,
        };
        Target::new(table, info, options, streaming)
    }
}

/// The table that fits `frame`.
fn describe(frame: &Schema, options: &SinkOptions) -> Result<TableInfo> {
    let named = options.partition.iter().flat_map(|spec| spec.names());
    let mut names: Vec<String> = frame
        .fields()
        .iter()
        .map(|field| field.name().clone())
        .collect();
    let from_frame = names.len();
    names.extend(
        named
            .clone()
            .filter(|name| find_name(names.iter(), name, "").is_err())
            .cloned()
            .collect::<Vec<_>>(),
    );
    let position = |typed: &String, option| find_name(names.iter(), typed, option);

    let mut stated_types = HashMap::new();
    for (name, text) in &options.table_options.column_types {
        let stated: ColumnType = text.parse()?;
        if stated.contains(&|inner| matches!(inner, ColumnType::Unknown(_))) {
            return Err(Error::argument(format!(
                "{text:?}, in column_types, is not a MaxCompute type"
            )));
        }
        stated_types.insert(position(name, "column_types")?, stated);
    }
    let positions = |typed: Vec<&String>, option| -> Result<Vec<usize>> {
        let mut found = Vec::new();
        for name in typed {
            let at = position(name, option)?;
            if found.contains(&at) {
                return Err(Error::argument(format!("{option} names {name:?} twice")));
            }
            found.push(at);
        }
        Ok(found)
    };
    let key = positions(options.primary_key.iter().collect(), "primary_key")?;
    let levels = match options.partition_by.is_empty() {
        true => positions(named.collect(), "partition")?,
        false => positions(options.partition_by.iter().collect(), "partition_by")?,
    };

    let column = |at: usize| {
        let inferred = || {
            if at < from_frame {
                infer(frame.field(at).data_type())
            } else {
                Some(ColumnType::String)
            }
        };
        let column_type = stated_types
            .get(&at)
            .cloned()
            .or_else(inferred)
            .ok_or_else(|| {
                let message = format!(
                    "MaxCompute has no type for the column {:?} ({}); cast it first",
                    names[at],
                    frame.field(at).data_type()
                );
                Error::new(ErrorKind::SchemaMismatch, message)
            })?;
        Ok(Column {
            nullable: !key.contains(&at),
            ..Column::new(&names[at], column_type)
        })
    };
    let is_marker = |at: usize| {
        options
            .delete_column
            .as_ref()
            .is_some_and(|name| same_name(name, &names[at]))
    };
    let data = (0..from_frame).filter(|at| !levels.contains(at) && !is_marker(*at));
    let columns: Vec<Column> = data.map(column).collect::<Result<_>>()?;
    let partition_keys: Vec<Column> = levels.iter().copied().map(column).collect::<Result<_>>()?;

    let is_text = |t: &ColumnType| {
        matches!(
            t,
            ColumnType::String | ColumnType::Varchar(_) | ColumnType::Char(_)
        )
    };
    if let Some(level) = partition_keys
        .iter()
        .find(|c| !c.column_type.is_integer() && !is_text(&c.column_type))
    {
        return Err(Error::argument(format!(
            "the partition column {:?} would be a {}, and must be text or an integer; cast it first",
            level.name, level.column_type
        )));
    }
    if columns.is_empty() || key.iter().any(|at| levels.contains(at)) {
        return Err(Error::argument(
            "a table needs a column that is not a partition column, and its primary key cannot hold one",
        ));
    }
    Ok(TableInfo {
        kind: "MANAGED_TABLE".into(),
        columns,
        partition_keys,
        primary_key: key.iter().map(|at| names[*at].clone()).collect(),
        transactional: !key.is_empty(),
        buckets: None,
        size: None,
        comment: None,
        lifecycle: None,
    })
}
