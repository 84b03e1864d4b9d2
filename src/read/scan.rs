//! A scan: what is known before a query arrives, and how a query is run against it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::batches::Batches;
use super::changes::change_columns;
use super::run::Run;
use super::session::Session;
use super::{ScanOptions, Slice};
use crate::catalog::{PartitionList, Partitions, Table, time_zone};
use crate::client::{Client, TableName};
use crate::error::{Error, Result};
use crate::options::same_name;
use crate::predicate::{Predicate, required_text};
use crate::report::Progress;
use crate::runtime::Call;
use crate::types::column_type::WireUnits;
use crate::types::from_wire::Reading;
use crate::types::{Column, find_name};

/// What a query asks of a scan.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// The columns, in this order; all if `None`. With none, batches carry only a row count.
    pub columns: Option<Vec<String>>,
    /// The rows by position, before any filter. With a slice, the two fields below are ignored.
    pub slice: Option<Slice>,
    /// The filter. It only saves downloads: other rows come too, and the caller must drop them.
    pub predicate: Option<Predicate>,
    /// What the caller has kept of [`Scan::partitions`].
    pub partitions: Option<PartitionList>,
}

/// A table or a statement's result, ready to be read as Arrow batches any number of times.
///
/// ```no_run
/// # use polars_maxstorage::{Client, Query, ScanOptions};
/// let scan = Client::from_env()?.table("dw.orders")?.scan(ScanOptions::default()).wait()?;
/// for batch in scan.read(Query::default())? {
///     println!("{} rows", batch?.num_rows());
/// }
/// # Ok::<(), polars_maxstorage::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Scan {
    pub(super) client: Client,
    pub(super) definition: Arc<ScanDefinition>,
}

/// A [`Scan`] without its client, and so without secrets, for another process of this version.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScanDefinition {
    pub(super) label: String,
    /// Data columns, then those of a change, then partition columns.
    pub(super) columns: Vec<Column>,
    pub(super) partition_levels: usize,
    pub(super) zone: Option<String>,
    /// `IncrementalReadOptions`.
    pub(super) window: Option<serde_json::Value>,
    pub(super) stored_bytes: Option<u64>,
    pub(super) options: ScanOptions,
    pub(super) source: Source,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Source {
    /// Each run opens a session of its own.
    Table(TableName),
    Session(Box<Session>),
    /// It is known that there are no rows.
    Nothing,
}

impl Table {
    /// Prepares a scan. This reads only metadata.
    pub fn scan(&self, options: ScanOptions) -> Call<'_, Scan> {
        self.call(async move {
            options.validate()?;
            self.client.with_connections(options.max_connections)?;
            let project = self.name.project();
            let info = (self.client.discovering(project, self.info_without_keys())).await?;
            info.require_storage(&self.name)?;
            let (mut columns, mut keys) = (info.columns, info.partition_keys);
            match &options.partitions {
                Partitions::Named(specs) => specs
                    .iter()
                    .try_for_each(|spec| spec.bind(&keys).map(drop))?,
                Partitions::Latest if keys.is_empty() => {
                    return Err(Error::argument(
                        "the table has no partitions, so none is the latest",
                    ));
                }
                _ => {}
            }
            let mut source = Source::Table(self.name.clone());
            if let Some(id) = &options.session_id {
                let session = Session::find(&self.client, &self.name, id).await?;
                (columns, keys) = (
                    session.data_columns.clone(),
                    session.partition_columns.clone(),
                );
                source = Source::Session(session.into());
            }
            for added in change_columns()
                .into_iter()
                .filter(|_| options.changes.is_some())
            {
                if (columns.iter().chain(&keys)).any(|own| same_name(&own.name, &added.name)) {
                    return Err(Error::unsupported(format!(
                        "changes come with a column {:?}, and the table has one of that name. \
                         Rename it with ALTER TABLE",
                        added.name
                    )));
                }
                columns.push(added);
            }
            let definition = ScanDefinition {
                label: self.name.to_string(),
                partition_levels: keys.len(),
                columns: [columns, keys].concat(),
                zone: None,
                window: None,
                stored_bytes: info.size,
                options,
                source,
            };
            definition.complete(&self.client, project).await
        })
    }
}

impl ScanDefinition {
    /// Settles what depends on the project or on names that the user typed.
    pub(super) async fn complete(mut self, client: &Client, project: &str) -> Result<Scan> {
        let options = &mut self.options;
        for typed in &mut options.binary_columns {
            let names = self.columns.iter().map(|column| &column.name);
            *typed = self.columns[find_name(names, typed, "schema_overrides")?]
                .name
                .clone();
        }
        if options.time_zone.is_some()
            || self.columns.iter().any(|c| c.column_type.holds_instants())
        {
            let mut zone = time_zone(client, project, options.time_zone.as_deref()).await?;
            self.zone = Some(zone.name().to_owned());
            if options.needs_project_zone() {
                zone = time_zone(client, project, None).await.unwrap_or(zone);
            }
            self.window = options.window(zone)?;
        }
        Ok(self.connect(client))
    }

    /// The scan that reads through `client`.
    pub fn connect(self, client: &Client) -> Scan {
        Scan {
            client: client.clone(),
            definition: Arc::new(self),
        }
    }

    /// The options that the scan was made with. Only those about the transfer may be changed.
    pub fn options_mut(&mut self) -> &mut ScanOptions {
        &mut self.options
    }

    pub(super) fn partition_keys(&self) -> &[Column] {
        &self.columns[self.columns.len() - self.partition_levels..]
    }

    pub(super) fn data_columns(&self) -> &[Column] {
        let added = if self.options.changes.is_some() {
            change_columns().len()
        } else {
            0
        };
        &self.columns[..self
            .columns
            .len()
            .saturating_sub(self.partition_levels + added)]
    }

    pub(super) fn reading(&self, column: &Column) -> Reading {
        Reading {
            unit: self.options.time_unit.into(),
            zone: self.zone.as_deref().map(Into::into),
            text_as_binary: self.options.binary_columns.contains(&column.name),
            maps_as_lists: self.options.maps_as_lists,
        }
    }

    pub(super) fn schema_of(&self, columns: &[Column]) -> SchemaRef {
        let field = |column: &Column| {
            Field::new(
                &column.name,
                self.reading(column).data_type(&column.column_type),
                true,
            )
        };
        Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()))
    }

    /// The columns called `names`, each of which must be readable.
    pub(super) fn select(&self, names: Option<&[String]>) -> Result<Vec<Column>> {
        let exact: HashMap<&String, &Column> = self.columns.iter().map(|c| (&c.name, c)).collect();
        let find = |name: &String| match exact.get(name) {
            Some(column) => Ok(Column::clone(column)),
            None => Ok(self.columns
                [find_name(self.columns.iter().map(|c| &c.name), name, "columns")?]
            .clone()),
        };
        let columns = match names {
            Some(names) => names.iter().map(find).collect::<Result<_>>()?,
            None => self.columns.clone(),
        };
        match columns
            .iter()
            .find(|c| c.column_type.wire_type(WireUnits::default()).is_none())
        {
            Some(Column {
                name, column_type, ..
            }) => Err(Error::unsupported(format!(
                "column {name:?} has the type {column_type}, which the Storage API has no form \
                 for. Select the other columns, or cast it in SQL and use scan_maxstorage_query"
            ))),
            None => Ok(columns),
        }
    }
}

impl Scan {
    /// The table's name, or the statement's instance.
    pub fn label(&self) -> &str {
        &self.definition.label
    }

    /// The options that the scan was made with.
    pub fn options(&self) -> &ScanOptions {
        &self.definition.options
    }

    /// This scan without its client.
    pub fn definition(&self) -> &ScanDefinition {
        &self.definition
    }

    /// The Arrow schema of all columns, with the partition columns last.
    pub fn schema(&self) -> SchemaRef {
        self.definition.schema_of(&self.definition.columns)
    }

    /// The stored name of the column that a user typed for `option`.
    pub fn column_name(&self, typed: &str, option: &str) -> Result<&str> {
        let columns = &self.definition.columns;
        Ok(&columns[find_name(columns.iter().map(|column| &column.name), typed, option)?].name)
    }

    /// The columns by which partitions can be pruned. None once the rows are fixed or skipped.
    pub fn prunable_columns(&self) -> Vec<&str> {
        let options = self.options();
        let is_open = matches!(self.definition.source, Source::Table(_)) && options.skip_rows == 0;
        let names = self
            .definition
            .partition_keys()
            .iter()
            .map(|key| key.name.as_str());
        names
            .filter(|name| is_open && !options.binary_columns.iter().any(|c| same_name(c, name)))
            .collect()
    }

    /// The scan's partitions, for the caller to prune. Some that `predicate` rules out may be left out.
    pub fn partitions<'a>(&'a self, predicate: &'a Predicate) -> Call<'a, PartitionList> {
        self.call(async move {
            let Some(table) = self.table(&self.client) else {
                return Err(Error::argument(
                    "the rows of this scan are fixed, so it has no partitions to prune",
                ));
            };
            let keys = self.definition.partition_keys();
            let hint: Vec<String> = keys
                .iter()
                .map_while(|key| required_text(predicate, &key.name))
                .collect();
            table
                .select_partitions(keys, &self.options().partitions, &hint)
                .await
        })
    }

    /// Starts to read, in one read session.
    pub fn read(&self, query: Query) -> Result<Batches> {
        let label = self.label().to_owned();
        let wanted = self
            .definition
            .select(query.columns.as_deref())
            .map_err(|e| e.with_table(&label))?;
        let run = self.run(query.predicate.is_some() && query.slice.is_none())?;
        let (schema, progress) = (self.definition.schema_of(&wanted), run.progress.clone());
        let table = self.table(&run.client);
        let batches = stream::once(run.read(table, wanted, query)).try_flatten();
        Ok(Batches::start(
            schema,
            progress,
            batches.map_err(move |e| e.with_table(&label)).boxed(),
        ))
    }

    /// The exact number of rows. It downloads no data where the service states the count.
    pub fn count_rows(&self) -> Call<'_, u64> {
        Call::new(async {
            let mut batches = self.read(Query {
                columns: Some(Vec::new()),
                ..Query::default()
            })?;
            while batches.next_batch().await?.is_some() {}
            Ok(batches.progress().rows())
        })
    }

    pub(super) fn run(&self, may_stop_early: bool) -> Result<Run> {
        Ok(Run {
            client: self
                .client
                .with_connections(self.options().max_connections)?,
            definition: self.definition.clone(),
            progress: Arc::new(Progress::new(self.label())),
            may_stop_early,
        })
    }

    pub(super) fn table(&self, client: &Client) -> Option<Table> {
        let Source::Table(name) = &self.definition.source else {
            return None;
        };
        Some(Table {
            client: client.clone(),
            name: name.clone(),
        })
    }

    pub(super) fn call<'a, T>(
        &'a self,
        work: impl Future<Output = Result<T>> + Send + 'a,
    ) -> Call<'a, T> {
        Call::new(async { work.await.map_err(|error| error.with_table(self.label())) })
    }
}
