//! What the options mean for one table and frame: the columns to send, and their conversion.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::files::{UNITS, file_type, to_file_form};
use super::options::{LoadMode, LoadOptions};
use super::table::{Definition, Name};
use crate::catalog::PartitionSpec;
use crate::error::{Error, ErrorKind, Result};
use crate::options::same_name;
use crate::types::time::parse_zone;
use crate::types::to_wire::Writing;
use crate::types::{Column, ColumnType, find_name};
use crate::write::mapping::{Destination, Mapping, comparable, refusal};
use crate::write::{ExtraColumns, SinkOptions};

/// The columns that a load sends, in the table's order.
pub(super) struct Target {
    pub name: Name,
    pub mode: LoadMode,
    pub columns: Vec<Column>,
    /// Their types as the service spells them.
    pub declared: Vec<String>,
    pub file_schema: SchemaRef,
    /// The columns by which an upsert matches, and those that it sets in a matched row.
    pub keys: Vec<String>,
    pub updated: Vec<String>,
    converted_schema: SchemaRef,
    stamped: Vec<Column>,
    stamps: Vec<String>,
    matching: SinkOptions,
}

impl Target {
    pub fn new(
        name: Name,
        table: &Definition,
        frame: &Schema,
        options: &LoadOptions,
    ) -> Result<Self> {
        let in_frame = |column: &Column| {
            let mut names = frame.fields().iter().map(|field| comparable(field.name()));
            names.any(|name| name == comparable(&column.name))
        };
        let (computed, mut sent): (Vec<_>, Vec<_>) = (table.columns.iter().cloned())
            .partition(|(column, _)| is_among(&table.computed, column));
        if options.extra_columns == ExtraColumns::Raise
            && let Some((column, _)) = computed.iter().find(|(column, _)| in_frame(column))
        {
            let message = format!(
                "the table computes the column {:?} itself; drop it, or pass \
                 extra_columns=\"ignore\"",
                column.name
            );
            return Err(Error::new(ErrorKind::SchemaMismatch, message));
        }

        let names: Vec<String> = sent.iter().map(|(column, _)| column.name.clone()).collect();
        let keys = upsert_keys(table, &names, options)?;
        let updated = match &options.partial_update_columns {
            Some(typed) => find_all(&names, typed, "partial_update_columns")?,
            None => names,
        };
        let required = [&updated[..], &keys, &table.partition_columns].concat();
        sent.retain(|(column, _)| is_among(&required, column) || in_frame(column));
        for (column, _) in &mut sent {
            column.nullable &= !is_among(&keys, column);
        }

        let (converted_fields, file_fields): (Vec<_>, Vec<_>) =
            sent.iter().map(fields).collect::<Result<_>>()?;
        let (columns, declared): (Vec<_>, Vec<_>) = sent.into_iter().unzip();
        let (stamped, stamps) = match &options.partition {
            Some(spec) => stamps(spec, table, &columns)?,
            None => Default::default(),
        };
        Ok(Self {
            name,
            mode: options.mode,
            columns,
            declared,
            file_schema: Arc::new(Schema::new(file_fields)),
            keys,
            updated,
            converted_schema: Arc::new(Schema::new(converted_fields)),
            stamped,
            stamps,
            matching: SinkOptions {
                missing_columns: options.missing_columns,
                extra_columns: options.extra_columns,
                ..SinkOptions::default()
            },
        })
    }

    fn destination(&self) -> Destination<'_> {
        Destination {
            options: &self.matching,
            columns: &self.columns,
            schema: &self.converted_schema,
            partition_keys: &self.stamped,
            named_levels: &self.stamps,
            primary_key: &self.keys,
        }
    }

    pub fn mapping(&self, frame: &Schema, time_zone: Option<&str>) -> Result<Mapping> {
        let mut mapping = Mapping::new(self.destination(), frame)?;
        mapping.writing = Writing {
            // The service's limit is a setting of the table, which the commit applies.
            cell_bytes: i32::MAX as usize,
            units: UNITS,
            full_bigint: true,
            ..Writing::default()
        };
        if let Some(zone) = time_zone {
            mapping.writing.zone = parse_zone(zone)?;
        } else if let Some(column) = mapping.needing_zone(&self.columns) {
            let message = format!(
                "column {:?} holds instants in the table and times without a zone in the frame; \
                 give it a zone with dt.replace_time_zone, or pass time_zone=",
                column.name
            );
            return Err(Error::new(ErrorKind::SchemaMismatch, message));
        }
        Ok(mapping)
    }

    /// `batch` as it stands in a file. `first_row` is its place in the frame, for errors.
    pub fn convert(
        &self,
        mapping: &Mapping,
        batch: &RecordBatch,
        first_row: u64,
    ) -> Result<RecordBatch> {
        let converted = mapping.convert(self.destination(), batch, first_row)?;
        let arrays = converted.columns().iter().zip(self.file_schema.fields());
        let arrays = arrays.zip(&self.columns).map(|((array, field), column)| {
            let in_file = to_file_form(array, field.data_type());
            in_file.map_err(|fault| refusal(column, first_row, fault))
        });
        let arrays = arrays.collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(self.file_schema.clone(), arrays)?)
    }
}

fn is_among(names: &[String], column: &Column) -> bool {
    names.iter().any(|name| same_name(name, &column.name))
}

/// Those of `names` that the user typed for `option`, in the table's order.
fn find_all(names: &[String], typed: &[String], option: &str) -> Result<Vec<String>> {
    let positions = (typed.iter()).map(|name| find_name(names.iter(), name, option));
    let positions: std::collections::BTreeSet<usize> = positions.collect::<Result<_>>()?;
    Ok(positions.into_iter().map(|at| names[at].clone()).collect())
}

fn upsert_keys(table: &Definition, names: &[String], options: &LoadOptions) -> Result<Vec<String>> {
    let remedy = "Name the columns that identify a row in record_keys";
    match &options.record_keys {
        _ if options.mode != LoadMode::Upsert => Ok(Vec::new()),
        Some(typed) => find_all(names, typed, "record_keys"),
        None if table.primary_key.is_empty() => {
            Err(Error::argument("the table has no primary key to upsert by").advise(remedy))
        }
        None => find_all(names, &table.primary_key, "the primary key").map_err(|_| {
            Error::argument("the table computes a column of its primary key itself").advise(remedy)
        }),
    }
}

/// A column's Arrow form after the checked conversion, and in a file.
fn fields((column, declared): &(Column, String)) -> Result<(Field, Field)> {
    let column_type = &column.column_type;
    match column_type.wire_type(UNITS).zip(file_type(column_type)) {
        Some((converted, in_file)) => Ok((
            Field::new(&column.name, converted, true),
            Field::new(&column.name, in_file, column.nullable),
        )),
        None => Err(Error::unsupported(format!(
            "the column {:?}, of type {declared}, cannot be loaded from a file; write this table \
             with SQL",
            column.name
        ))),
    }
}

/// The columns that `spec` names, and their values.
fn stamps(
    spec: &PartitionSpec,
    table: &Definition,
    sent: &[Column],
) -> Result<(Vec<Column>, Vec<String>)> {
    let all = table.columns.iter().map(|(column, _)| column);
    let keys: Vec<Column> = (all.filter(|column| is_among(&table.partition_columns, column)))
        .cloned()
        .collect();
    let named = keys.iter().zip(spec.bind(&keys)?);
    let named = named.filter_map(|(key, value)| Some((key, value?)));
    named
        .map(|(key, value)| {
            let problem = match sent.iter().find(|column| column.name == key.name) {
                Some(column) if spells_value(&value, &column.column_type) => {
                    return Ok((column.clone(), value));
                }
                Some(_) => format!("is no exact {}", key.column_type),
                None => "the table computes itself".to_owned(),
            };
            Err(Error::argument(format!(
                "partition gives {:?} the value {value:.100?}, which {problem}",
                key.name
            )))
        })
        .collect()
}

/// Whether `text` is a value of this type that reads back as the same text.
fn spells_value(text: &str, column_type: &ColumnType) -> bool {
    let round_trip = || {
        let typed = cast(
            &StringArray::from(vec![text]),
            &column_type.wire_type(UNITS)?,
        )
        .ok()?;
        Writing::default().convert(&typed, column_type).ok()?;
        let back = cast(&typed, &DataType::Utf8).ok()?;
        Some(back.as_string::<i32>().iter().eq([Some(text)]))
    };
    !column_type.holds_instants() && round_trip() == Some(true)
}
