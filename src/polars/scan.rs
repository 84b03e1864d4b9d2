//! A scan as a `LazyFrame`.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Mutex;

use arrow::array::RecordBatch;
use polars::prelude::*;

use super::filter::{column_names, conjuncts};
use super::frames::{FrameQuery, Frames};
use super::interop::batch_to_frame;
use crate::client::Client;
use crate::error::{Error, Result};
use crate::read::{Scan, ScanOptions, Slice};
use crate::runtime::lock;

/// A table as a `LazyFrame`. This reads only metadata; each `collect` opens one read session.
///
/// Polars collects such a frame on its in-memory engine only. For a table that is larger than
/// memory, use [`scan_maxstorage_batches`].
///
/// ```no_run
/// use polars::prelude::*;
/// use polars_maxstorage::{Client, ScanOptions, scan_maxstorage};
///
/// let orders = scan_maxstorage(&Client::from_env()?, "dw.orders", ScanOptions::default())?;
/// let today = orders.filter(col("ds").eq(lit("20270101"))).select([col("amount")]).collect()?;
/// # Ok::<(), polars_maxstorage::Error>(())
/// ```
pub fn scan_maxstorage(client: &Client, table: &str, options: ScanOptions) -> Result<LazyFrame> {
    client
        .table(table)?
        .scan(for_polars(options))
        .wait()?
        .lazy()
}

/// The result of a SQL statement as a `LazyFrame`. The statement runs once, now.
///
/// This is the way to views and external tables. For `odps.*` settings use [`Client::scan_query`].
///
/// ```no_run
/// use polars_maxstorage::{Client, ScanOptions, scan_maxstorage_query};
///
/// let view = scan_maxstorage_query(&Client::from_env()?, "SELECT * FROM a_view", ScanOptions::default())?;
/// # Ok::<(), polars_maxstorage::Error>(())
/// ```
pub fn scan_maxstorage_query(
    client: &Client,
    sql: &str,
    options: ScanOptions,
) -> Result<LazyFrame> {
    client
        .scan_query(sql, &BTreeMap::new(), for_polars(options))
        .wait()?
        .lazy()
}

/// A table as an iterator of frames, in bounded memory and with the same pushdown as a lazy scan.
///
/// ```no_run
/// use polars::prelude::*;
/// use polars_maxstorage::{Client, FrameQuery, ScanOptions, scan_maxstorage_batches};
///
/// let query = FrameQuery { filter: Some(col("amount").gt(lit(100))), ..FrameQuery::default() };
/// for frame in scan_maxstorage_batches(&Client::from_env()?, "dw.orders", ScanOptions::default(), query)? {
///     println!("{} rows", frame?.height());
/// }
/// # Ok::<(), polars_maxstorage::Error>(())
/// ```
pub fn scan_maxstorage_batches(
    client: &Client,
    table: &str,
    options: ScanOptions,
    query: FrameQuery,
) -> Result<Frames> {
    client
        .table(table)?
        .scan(for_polars(options))
        .wait()?
        .into_frames(query)
}

fn for_polars(mut options: ScanOptions) -> ScanOptions {
    let as_bytes = options
        .schema_overrides
        .iter()
        .filter(|(_, dtype)| holds_binary(dtype));
    options
        .binary_columns
        .extend(as_bytes.map(|(name, _)| name.clone()));
    options
}

fn holds_binary(dtype: &DataType) -> bool {
    match dtype.leaf_dtype() {
        DataType::Struct(fields) => fields.iter().any(|field| holds_binary(field.dtype())),
        leaf => leaf.is_binary(),
    }
}

impl Scan {
    /// This scan as a `LazyFrame`.
    pub fn lazy(self) -> Result<LazyFrame> {
        self.lazy_over(None)
    }

    /// This scan as an iterator of frames.
    pub fn into_frames(self, mut query: FrameQuery) -> Result<Frames> {
        for name in query.columns.iter_mut().flatten() {
            *name = self.column_name(name, "columns")?.to_owned();
        }
        let pushed = match &query.filter {
            Some(filter) => self.as_polars_pushes(filter)?,
            None => Vec::new(),
        };
        let is_read = |name: &str| {
            query
                .columns
                .as_ref()
                .is_none_or(|columns| columns.iter().any(|column| column == name))
                || query
                    .filter
                    .iter()
                    .flat_map(column_names)
                    .any(|column| column == name)
        };
        let casts = self
            .casts()?
            .into_iter()
            .filter(|cast| column_names(cast).all(is_read))
            .collect();
        let mut frames = self.frames(query, &pushed)?;
        frames.casts = casts;
        Ok(frames)
    }

    /// Lets Polars coerce and split `filter`, by planning it over a scan that reads nothing.
    fn as_polars_pushes(&self, filter: &Expr) -> Result<Vec<Expr>> {
        let received = Arc::new(Mutex::new(None));
        let dry_run = self.clone().lazy_over(Some(received.clone()))?;
        self.require_row_by_row(filter, &*dry_run.clone().collect_schema()?)?;
        dry_run.filter(filter.clone()).collect()?;
        let received = lock(&received).take();
        Ok(received
            .map(|predicate| conjuncts(&predicate))
            .unwrap_or_default())
    }

    /// Polars moves a filter into a scan only if it can be applied to each batch on its own.
    fn require_row_by_row(&self, filter: &Expr, schema: &Schema) -> Result<()> {
        let source = Source {
            scan: self.clone(),
            empty: DataFrame::empty_with_schema(schema),
            dry_run: None,
        };
        let plan = source.lazy()?.filter(filter.clone()).to_alp_optimized()?;
        let mut steps = std::iter::successors(Some(plan.lp_top), |node| {
            plan.lp_arena.get(*node).inputs().next()
        });
        if steps.any(|node| plan.lp_arena.get(node).name() == "filter") {
            return Err(Error::argument(
                "the filter of a batch scan must decide on each row by itself; use \
                 scan_maxstorage for this one",
            ));
        }
        Ok(())
    }

    fn casts(&self) -> Result<Vec<Expr>> {
        let cast = |(typed, dtype): &(String, DataType)| {
            Ok(col(self.column_name(typed, "schema_overrides")?).strict_cast(dtype.clone()))
        };
        self.options().schema_overrides.iter().map(cast).collect()
    }

    fn lazy_over(self, dry_run: Option<Arc<Mutex<Option<Expr>>>>) -> Result<LazyFrame> {
        let empty = batch_to_frame(&RecordBatch::new_empty(self.schema()))?;
        let casts = self.casts()?;
        let source = Source {
            scan: self,
            empty,
            dry_run,
        };
        let frame = source.lazy()?;
        Ok(if casts.is_empty() {
            frame
        } else {
            frame.with_columns(casts)
        })
    }
}

struct Source {
    scan: Scan,
    empty: DataFrame,
    /// If set, it gets the predicate, and nothing is read.
    dry_run: Option<Arc<Mutex<Option<Expr>>>>,
}

impl Source {
    fn lazy(self) -> Result<LazyFrame> {
        let arguments = ScanArgsAnonymous {
            schema: Some(self.empty.schema().clone()),
            name: "maxstorage",
            ..ScanArgsAnonymous::default()
        };
        let label = PlRefPath::new(self.scan.label());
        let mut frame = LazyFrame::anonymous_scan(Arc::new(self), arguments)?;
        // So that `explain` names the table.
        if let DslPlan::Scan { sources, .. } = &mut frame.logical_plan {
            *sources = ScanSources::Paths([label].into_iter().collect());
        }
        Ok(frame)
    }
}

impl AnonymousScan for Source {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn allows_predicate_pushdown(&self) -> bool {
        true
    }

    fn allows_projection_pushdown(&self) -> bool {
        true
    }

    /// Polars applies none of the three again: first the limit, then the filter, then the columns.
    fn scan(&self, arguments: AnonymousScanArgs) -> PolarsResult<DataFrame> {
        if let Some(received) = &self.dry_run {
            *lock(received) = arguments.predicate;
            return Ok(self.empty.clone());
        }
        let pushed = arguments
            .predicate
            .as_ref()
            .map(conjuncts)
            .unwrap_or_default();
        let query = FrameQuery {
            columns: arguments
                .with_columns
                .map(|names| names.iter().map(ToString::to_string).collect()),
            slice: arguments.n_rows.map(|rows| Slice::head(rows as u64)),
            filter: pushed.iter().cloned().reduce(Expr::and),
        };
        let frames = self.scan.frames(query, &pushed)?;
        let mut whole = frames.empty()?;
        for frame in frames {
            whole.vstack_mut_owned(frame?)?;
        }
        Ok(whole)
    }
}
