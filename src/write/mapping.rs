//! Matching a frame's columns to a table's, and converting its rows.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int8Array, RecordBatch, StringArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema, SchemaRef};

use super::options::{ExtraColumns, MissingColumns, SinkOptions, WriteMode};
use super::target::{OPERATION, Target};
use crate::catalog::partition::canonical;
use crate::catalog::time_zone;
use crate::error::{Error, ErrorKind, Result};
use crate::options::same_name;
use crate::types::fault::Fault;
use crate::types::inference::infer;
use crate::types::to_wire::{Writing, first_null};
use crate::types::{Column, ColumnType, find_name};

const UPSERT: i8 = b'U' as i8;
const DELETE: i8 = b'D' as i8;

/// What a mapping needs to know of a table, whichever service has it.
#[derive(Clone, Copy)]
pub(crate) struct Destination<'a> {
    pub options: &'a SinkOptions,
    /// The columns of a converted batch, and their Arrow form.
    pub columns: &'a [Column],
    pub schema: &'a SchemaRef,
    pub partition_keys: &'a [Column],
    /// The values of the leading partition keys.
    pub named_levels: &'a [String],
    pub primary_key: &'a [String],
}

impl<'a> From<&'a Target> for Destination<'a> {
    fn from(target: &'a Target) -> Self {
        Self {
            options: &target.options,
            columns: &target.columns,
            schema: &target.schema,
            partition_keys: &target.info.partition_keys,
            named_levels: &target.named_levels,
            primary_key: &target.info.primary_key,
        }
    }
}

impl Destination<'_> {
    pub fn is_key(&self, name: &str) -> bool {
        self.primary_key.iter().any(|key| same_name(key, name))
    }
}

/// Where a column of the table gets its values.
enum Source {
    Frame(usize),
    Null,
    Constant(String),
    Operation,
}

pub(crate) struct Mapping {
    frame: Schema,
    /// One for each of the target's columns.
    sources: Vec<Source>,
    /// Frame columns that must agree with `partition`: their position, and the level.
    named_in_frame: Vec<(usize, usize)>,
    delete_column: Option<usize>,
    pub writing: Writing,
}

impl Mapping {
    /// Fails with a list of all differences, if there are any.
    pub fn new<'a>(target: impl Into<Destination<'a>>, frame: &Schema) -> Result<Self> {
        let target = target.into();
        let options = target.options;
        let mut differences = Vec::new();
        let mut unused: HashMap<String, usize> = HashMap::new();
        for (position, field) in frame.fields().iter().enumerate() {
            if let Some(other) = unused.insert(comparable(field.name()), position) {
                let (first, second) = (frame.field(other).name(), field.name());
                differences.push(format!(
                    "{first:?} and {second:?} are one name to the table; rename one"
                ));
            }
        }

        let names = frame.fields().iter().map(|field| field.name());
        let delete_column = options.delete_column.as_ref();
        let delete_column = delete_column
            .map(|name| find_name(names, name, "delete_column"))
            .transpose()?;
        if let Some(field) = delete_column.map(|position| frame.field(position))
            && !matches!(field.data_type(), DataType::Boolean | DataType::Null)
        {
            differences.push(format!(
                "the delete_column {:?} must be Boolean",
                field.name()
            ));
        }

        let keys = target.partition_keys;
        let named = keys.iter().take(target.named_levels.len()).enumerate();
        let named_in_frame =
            named.filter_map(|(level, key)| Some((unused.remove(&comparable(&key.name))?, level)));
        let named_in_frame = named_in_frame.collect();

        let mut source = |column: &Column| {
            let level = keys.iter().position(|key| key == column);
            if let Some(value) = level.and_then(|level| target.named_levels.get(level)) {
                return Source::Constant(value.clone());
            }
            if column.name == OPERATION {
                return Source::Operation;
            }
            let found = unused.remove(&comparable(&column.name));
            differences.extend(match found {
                Some(position) => type_difference(frame.field(position).data_type(), column),
                None => absence(target, column, level.is_some()),
            });
            found.map_or(Source::Null, Source::Frame)
        };
        let sources = target.columns.iter().map(&mut source).collect();

        let mut extra: Vec<usize> = unused
            .into_values()
            .filter(|at| Some(*at) != delete_column)
            .collect();
        extra.sort_unstable();
        if options.extra_columns == ExtraColumns::Raise {
            differences.extend(extra.into_iter().map(|position| {
                let name = frame.field(position).name();
                format!(
                    "the table has no column {name:?}; drop it, or pass extra_columns=\"ignore\""
                )
            }));
        }
        if !differences.is_empty() {
            let message = format!(
                "the frame does not match the table:\n- {}",
                differences.join("\n- ")
            );
            return Err(Error::new(ErrorKind::SchemaMismatch, message));
        }
        Ok(Self {
            frame: frame.clone(),
            sources,
            named_in_frame,
            delete_column,
            writing: Writing::default(),
        })
    }

    /// The first of the destination's `columns` that holds instants and gets naive times.
    pub fn needing_zone<'a>(&self, columns: &'a [Column]) -> Option<&'a Column> {
        let is_naive = |position: usize| {
            let inferred = infer(self.frame.field(position).data_type());
            inferred.is_none_or(|inferred| {
                inferred.contains(&|inner| *inner == ColumnType::TimestampNtz)
            })
        };
        let needs_zone = |(source, column): &(&Source, &Column)| {
            column.column_type.holds_instants()
                && matches!(source, Source::Frame(at) if is_naive(*at))
        };
        Some(self.sources.iter().zip(columns).find(needs_zone)?.1)
    }

    /// Looks up the zone, if the frame has naive times for a column of instants.
    pub(super) async fn with_zone(mut self, target: &Target) -> Result<Self> {
        if self.needing_zone(&target.columns).is_some() {
            let table = &target.table;
            let stated = target.options.time_zone.as_deref();
            self.writing.zone = time_zone(&table.client, table.name.project(), stated).await?;
        }
        Ok(self)
    }

    /// Whether batches of `schema` can go through this mapping.
    pub fn fits(&self, schema: &Schema) -> bool {
        let (own, other) = (self.frame.fields(), schema.fields());
        own.len() == other.len()
            && own
                .iter()
                .zip(other)
                .all(|(own, other)| own.name() == other.name())
    }

    /// `batch` in the table's types. `first_row` is its place in the frame, for errors.
    pub fn convert<'a>(
        &self,
        target: impl Into<Destination<'a>>,
        batch: &RecordBatch,
        first_row: u64,
    ) -> Result<RecordBatch> {
        let target = target.into();
        for (position, level) in &self.named_in_frame {
            let key = &target.partition_keys[*level];
            let agreement =
                require_value(batch.column(*position), key, &target.named_levels[*level]);
            agreement.map_err(|fault| refusal(key, first_row, fault))?;
        }
        let rows = batch.num_rows();
        let marks = self
            .delete_column
            .and_then(|position| batch.column(position).as_boolean_opt());
        let is_delete = |row: usize| {
            target.options.mode == WriteMode::Delete
                || marks.is_some_and(|marks| marks.is_valid(row) && marks.value(row))
        };

        let convert =
            |(source, (column, field)): (&Source, (&Column, &Arc<arrow::datatypes::Field>))| {
                let array: ArrayRef = match source {
                    Source::Frame(position) => {
                        let converted = self
                            .writing
                            .convert(batch.column(*position), &column.column_type);
                        converted.map_err(|fault| refusal(column, first_row, fault))?
                    }
                    Source::Null => new_null_array(field.data_type(), rows),
                    Source::Constant(value) => {
                        cast(&StringArray::new_repeated(value, rows), field.data_type())?
                    }
                    Source::Operation => {
                        let codes =
                            (0..rows).map(|row| if is_delete(row) { DELETE } else { UPSERT });
                        Arc::new(Int8Array::from_iter_values(codes))
                    }
                };
                if !column.nullable && first_null(&array).is_some() {
                    // A deleted row needs only its key.
                    let is_key = target.is_key(&column.name);
                    if let Some(row) =
                        (0..rows).find(|row| array.is_null(*row) && (is_key || !is_delete(*row)))
                    {
                        return Err(refusal(
                            column,
                            first_row,
                            Fault::value(row, "is null, and the column is NOT NULL"),
                        ));
                    }
                }
                Ok(array)
            };
        let columns = self
            .sources
            .iter()
            .zip(target.columns.iter().zip(target.schema.fields()));
        Ok(RecordBatch::try_new(
            target.schema.clone(),
            columns.map(convert).collect::<Result<_>>()?,
        )?)
    }
}

/// A name without what a CSV header or another letter case adds to it.
pub(crate) fn comparable(name: &str) -> String {
    name.trim_start_matches('\u{feff}').trim().to_lowercase()
}

fn type_difference(given: &DataType, column: &Column) -> Option<String> {
    let objection = Writing::objection(given, &column.column_type)?;
    let remedy = if objection.is_empty() {
        "cast it first"
    } else {
        &objection
    };
    let given = infer(given).map_or_else(|| given.to_string(), |inferred| inferred.to_string());
    Some(format!(
        "column {:?} is {} in the table and {given} in the frame; {remedy}",
        column.name, column.column_type
    ))
}

fn absence(target: Destination<'_>, column: &Column, is_partition: bool) -> Option<String> {
    let remedy = match (target.options.mode, target.options.missing_columns) {
        _ if is_partition => "add it, or give its value with partition=",
        _ if target.is_key(&column.name) => "it is part of the primary key",
        (WriteMode::Delete, _) => return None,
        _ if !column.nullable => "it is NOT NULL",
        (_, MissingColumns::Insert) => return None,
        (_, MissingColumns::Raise) => "add it, or pass missing_columns=\"insert\" for nulls",
    };
    Some(format!(
        "the frame lacks the column {:?} ({}); {remedy}",
        column.name, column.column_type
    ))
}

fn require_value(array: &ArrayRef, key: &Column, value: &str) -> Result<(), Fault> {
    let texts = cast(array, &DataType::Utf8View)?;
    let differs = |text: &Option<&str>| {
        text.is_none_or(|text| text != value && canonical(key, text) != value)
    };
    match texts
        .as_string_view()
        .iter()
        .enumerate()
        .find(|(_, text)| differs(text))
    {
        Some((row, text)) => {
            let shown = text.map_or("null".to_owned(), |text| format!("{text:.100?}"));
            Err(Fault::value(
                row,
                format!("is {shown}, and partition= says {value:?}"),
            ))
        }
        None => Ok(()),
    }
}

/// The error for a column that cannot be written. Rows count from 0, as in Polars.
pub(crate) fn refusal(column: &Column, first_row: u64, fault: Fault) -> Error {
    let what = format!("column {:?} ({})", column.name, column.column_type);
    match fault {
        Fault::Value { row, reason } => {
            let message = format!("{what}, row {}: the value {reason}", first_row + row as u64);
            Error::new(ErrorKind::InvalidValue, message)
        }
        Fault::Type(reason) => Error::new(
            ErrorKind::SchemaMismatch,
            format!("{what} was given another type. {reason}"),
        ),
    }
}
