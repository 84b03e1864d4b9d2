//! A table, and what the service knows about it.

use chrono_tz::Tz;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::client::write_api::scalar_text;
use crate::client::{Client, TableName};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::Call;
use crate::types::Column;
use crate::types::time::parse_zone;

/// The zone of a project that states none.
const SERVICE_ZONE: Tz = Tz::Asia__Shanghai;

/// A table by name. It caches nothing: each call sees the table as it is then.
///
/// ```no_run
/// # use polars_maxstorage::Client;
/// let table = Client::from_env()?.table("dw.orders")?;
/// for column in table.info().wait()?.columns {
///     println!("{} {}", column.name, column.column_type);
/// }
/// # Ok::<(), polars_maxstorage::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Table {
    pub(crate) client: Client,
    pub(crate) name: TableName,
}

/// A table's definition.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TableInfo {
    /// `MANAGED_TABLE`, `VIRTUAL_VIEW`, `EXTERNAL_TABLE` and so on.
    pub kind: String,
    /// The data columns.
    pub columns: Vec<Column>,
    /// The partition columns, outermost first.
    pub partition_keys: Vec<Column>,
    /// The columns of the primary key; none if the table has no key.
    pub primary_key: Vec<String>,
    /// Whether this is a transactional (Delta) table.
    pub transactional: bool,
    /// The number of buckets, if the table has them.
    pub buckets: Option<u32>,
    /// The stored size in bytes, if it is known.
    pub size: Option<u64>,
    /// The table's comment.
    pub comment: Option<String>,
    /// The days after which unchanged data is deleted.
    pub lifecycle: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SchemaDocument {
    columns: Vec<Column>,
    partition_keys: Option<Vec<Column>>,
    size: Option<i64>,
    comment: Option<String>,
    lifecycle: Option<i64>,
    is_virtual_view: Option<bool>,
    is_external: Option<bool>,
    /// JSON, in the extended reply.
    #[serde(rename = "Reserved")]
    reserved: Option<String>,
}

impl Client {
    /// The table `table`, `project.table` or `project.schema.table`. It sends nothing yet.
    pub fn table(&self, name: &str) -> Result<Table> {
        Ok(Table {
            name: TableName::parse(name, self.settings())?,
            client: self.clone(),
        })
    }
}

impl Table {
    /// The table's full name.
    pub fn name(&self) -> &TableName {
        &self.name
    }

    /// Fetches the table's definition.
    pub fn info(&self) -> Call<'_, TableInfo> {
        self.call(async {
            let extended = self.client.get_table::<SchemaDocument>(&self.name, true);
            let (mut info, (_, extended)) = tokio::try_join!(self.info_without_keys(), extended)?;
            let text = extended.reserved.filter(|text| !text.trim().is_empty());
            let reserved: Value =
                serde_json::from_str(text.as_deref().unwrap_or("{}")).map_err(|error| {
                    Error::protocol(format!("the table's properties are malformed: {error}"))
                })?;
            let keys = reserved["PrimaryKey"].as_array().into_iter().flatten();
            info.primary_key = keys.map(scalar_text).collect();
            info.transactional =
                scalar_text(&reserved["Transactional"]).eq_ignore_ascii_case("true");
            info.buckets = scalar_text(&reserved["BucketNum"])
                .parse()
                .ok()
                .filter(|count| *count > 0);
            Ok(info)
        })
    }

    /// The part of the definition that a scan needs, in one request.
    pub(crate) async fn info_without_keys(&self) -> Result<TableInfo> {
        let (kind, schema) = self
            .client
            .get_table::<SchemaDocument>(&self.name, false)
            .await?;
        let kind = match (schema.is_virtual_view, schema.is_external) {
            (Some(true), _) => "VIRTUAL_VIEW".to_owned(),
            (_, Some(true)) => "EXTERNAL_TABLE".to_owned(),
            _ => kind.map_or("MANAGED_TABLE".to_owned(), |kind| kind.to_ascii_uppercase()),
        };
        Ok(TableInfo {
            kind,
            columns: schema.columns,
            partition_keys: schema.partition_keys.unwrap_or_default(),
            primary_key: Vec::new(),
            transactional: false,
            buckets: None,
            size: schema.size.and_then(|size| size.try_into().ok()),
            comment: schema.comment.filter(|comment| !comment.is_empty()),
            lifecycle: schema
                .lifecycle
                .and_then(|days| days.try_into().ok())
                .filter(|days| *days > 0),
        })
    }

    /// A call whose errors name this table.
    pub(crate) fn call<'a, T>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'a,
    ) -> Call<'a, T> {
        let name = self.name.clone();
        Call::new(async move { work.await.map_err(|error| error.with_table(name)) })
    }

    /// This table through a client with a connection limit of its own.
    pub(crate) fn with_connections(&self, limit: Option<usize>) -> Result<Self> {
        Ok(Self {
            client: self.client.with_connections(limit)?,
            name: self.name.clone(),
        })
    }
}

impl TableInfo {
    /// The data columns, then the partition columns.
    pub fn all_columns(&self) -> impl Iterator<Item = &Column> + Clone {
        self.columns.iter().chain(&self.partition_keys)
    }

    /// Refuses what has no storage of its own.
    pub(crate) fn require_storage(&self, name: &TableName) -> Result<()> {
        let what = match self.kind.as_str() {
            "VIRTUAL_VIEW" => "a view",
            "EXTERNAL_TABLE" => "an external table",
            "OBJECT_TABLE" => "an object table",
            _ => return Ok(()),
        };
        Err(Error::unsupported(format!(
            "{name} is {what}, which the Storage API cannot read or write. To read it, use \
             scan_maxstorage_query(\"SELECT * FROM {name}\")"
        )))
    }
}

/// The zone that the user `stated`, or else the project's.
pub(crate) async fn time_zone(client: &Client, project: &str, stated: Option<&str>) -> Result<Tz> {
    if let Some(name) = stated {
        return parse_zone(name);
    }
    let property = client.project_property(project, "odps.sql.timezone").await;
    let zone = property.and_then(|name| match name {
        Some(name) => parse_zone(&name).map_err(|error| error.with_kind(ErrorKind::Configuration)),
        None => Ok(SERVICE_ZONE),
    });
    zone.map_err(|error| {
        (error.during(format_args!("reading the time zone of project {project}")))
            .advise("Pass time_zone to do without it")
    })
}
