//! Keeping a timestamp that nanoseconds cannot hold from becoming a wrong date.
//!
//! Tables hold the years 1 to 9999, and the service may wrap such a value silently. So beside a
//! scan in nanoseconds, a second session asks in microseconds for the values that are out of range.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, TimeUnit as ArrowUnit};
use futures::{StreamExt, TryStreamExt, stream};

use super::Slice;
use super::batches::BatchStream;
use super::run::Run;
use super::scan::ScanDefinition;
use super::scope::Scope;
use crate::error::{Error, ErrorKind, Result};
use crate::options::TimeUnit;
use crate::predicate::{Comparison, Condition, Literal, Operand, Predicate};
use crate::report::Progress;
use crate::types::from_wire::unreadable_value;
use crate::types::nested::for_each_leaf;
use crate::types::time::{BEYOND_NANOSECONDS, NANOS_PER_DAY, SERVICE_DAYS, ticks};
use crate::types::{Column, ColumnType};

/// Nearly all blocks are skipped, so the probe's splits can be large.
const PROBE_SPLIT_BYTES: u64 = 256 << 20;
/// A slice up to this long is checked by reading it twice, which is cheaper than a probe of all.
const SHORT_SLICE: u64 = 100_000;
/// How often 64 bits of nanoseconds wrap, from the year 1 to the year 9999.
const WRAPS_OF_CALENDAR: std::ops::RangeInclusive<i128> = -3..=14;

pub(super) fn holds_timestamp(column: &Column) -> bool {
    (column.column_type)
        .contains(&|inner| matches!(inner, ColumnType::Timestamp | ColumnType::TimestampNtz))
}

/// The check that goes with one scan.
pub(super) struct Probe {
    run: Run,
    scope: Scope,
    columns: Vec<Column>,
}

impl Probe {
    /// `None` if no wanted column can overflow.
    pub fn new(run: &Run, scope: &Scope, wanted: &[Column]) -> Option<Self> {
        let columns: Vec<Column> = wanted
            .iter()
            .filter(|c| holds_timestamp(c))
            .cloned()
            .collect();
        if columns.is_empty() || run.definition.options.time_unit != TimeUnit::Nanoseconds {
            return None;
        }
        let mut definition = ScanDefinition::clone(&run.definition);
        definition.options.time_unit = TimeUnit::Microseconds;
        let run = Run {
            client: run.client.clone(),
            progress: Arc::new(Progress::new(&definition.label)),
            definition: Arc::new(definition),
            may_stop_early: false,
        };
        let scope = scope.clone();
        Some(Self {
            run,
            scope,
            columns,
        })
    }

    /// Opens the session for the values that are out of range. Nothing is downloaded yet.
    pub async fn open(&self) -> Result<BatchStream> {
        let outside = self.columns.iter().flat_map(|column| {
            [(Comparison::Lt, i64::MIN), (Comparison::Gt, i64::MAX)].map(|(operator, bound)| {
                Predicate::Compare(
                    Operand::column(&column.name),
                    operator,
                    Literal::Time(bound.into()),
                )
            })
        });
        let mut definition = ScanDefinition::clone(&self.run.definition);
        let options = &mut definition.options;
        let scope = Scope {
            condition: match options.changes {
                None => self.run.condition(&Predicate::Or(outside.collect())),
                Some(_) => Condition::Always,
            },
            ..self.scope.clone()
        };
        (options.raw_filter, options.split_mode, options.split_rows) = (None, None, None);
        options.split_size = (!scope.condition.text().is_empty()).then_some(PROBE_SPLIT_BYTES);
        let run = Run {
            definition: Arc::new(definition),
            ..self.run.clone()
        };
        let mut session = run.open(&scope, &self.columns).await?;
        // Row ranges of that size would be no pieces.
        let run = if session.rows().is_some() {
            &self.run
        } else {
            &run
        };
        session.times_fit = true;
        session.stream(run, &self.columns, Condition::Always)
    }

    /// Reads what [`open`](Self::open) gave, and fails at the first value that is out of range.
    pub async fn check(&self, mut suspects: BatchStream) -> Result<()> {
        while let Some(batch) = suspects.try_next().await? {
            for (array, column) in batch.columns().iter().zip(&self.columns) {
                let fits =
                    |micros: &i64| (i64::MIN.div_euclid(1000)..=i64::MAX / 1000).contains(micros);
                if !timestamps(array, ArrowUnit::Microsecond)?.iter().all(fits) {
                    return Err(unreadable_value(&column.name, BEYOND_NANOSECONDS));
                }
            }
        }
        Ok(())
    }

    /// The scan's batches, of which none is given out before the check has passed.
    pub async fn guard(
        self,
        scan: impl Future<Output = Result<BatchStream>>,
        slice: Option<Slice>,
    ) -> Result<BatchStream> {
        if let Some(slice) = slice.filter(|slice| slice.most_rows() <= SHORT_SLICE) {
            return self.guard_short_slice(scan, slice).await;
        }
        let (mut batches, suspects) = tokio::try_join!(scan, self.open())?;
        let (first, ()) = tokio::try_join!(batches.try_next(), self.check(suspects))?;
        Ok(stream::iter(first.map(Ok)).chain(batches).boxed())
    }

    async fn guard_short_slice(
        self,
        scan: impl Future<Output = Result<BatchStream>>,
        slice: Slice,
    ) -> Result<BatchStream> {
        let again = self
            .run
            .read_session(&self.scope, &self.columns, Some(slice));
        let (batches, again) = tokio::try_join!(scan, again)?;
        let (batches, again): (Vec<_>, Vec<_>) =
            tokio::try_join!(batches.try_collect(), again.try_collect())?;
        let micros = |batches: &[RecordBatch], column: &Column, unit, per_micro: i64| {
            let arrays = batches
                .iter()
                .filter_map(|batch| batch.column_by_name(&column.name));
            let all = arrays
                .map(|array| timestamps(array, unit))
                .collect::<Result<Vec<_>>>()?;
            let mut all: Vec<i64> = all
                .into_iter()
                .flatten()
                .map(|n| n.div_euclid(per_micro))
                .collect();
            all.sort_unstable();
            Ok::<_, Error>(all)
        };
        for column in &self.columns {
            let fine = micros(&batches, column, ArrowUnit::Nanosecond, 1000)?;
            // A difference is a wrapped value, or only another row order in the second session.
            if fine != micros(&again, column, ArrowUnit::Microsecond, 1)? {
                self.check(stream::iter(again).map(Ok).boxed()).await?;
                self.check(self.open().await?).await?;
                break;
            }
        }
        Ok(stream::iter(batches).map(Ok).boxed())
    }
}

/// Every timestamp of `unit` inside `array`.
fn timestamps(array: &ArrayRef, unit: ArrowUnit) -> Result<Vec<i64>> {
    let mut found = Vec::new();
    let mut collect = |leaf: &ArrayRef| {
        if matches!(leaf.data_type(), DataType::Timestamp(sent, _) if *sent == unit) {
            found.extend(ticks(leaf).iter().flatten().flatten());
        }
    };
    for_each_leaf(array, &mut collect).map_err(|fault| Error::local(format!("{fault:?}")))?;
    Ok(found)
}

/// Where no probe is possible: refuses the values that can be told to have wrapped.
pub(super) fn refuse_wrapped(array: &ArrayRef, column: &Column) -> Result<()> {
    if !holds_timestamp(column) {
        return Ok(());
    }
    let values = timestamps(array, ArrowUnit::Nanosecond)?;
    // Among real nanoseconds some look like wrapped microseconds by chance, but hardly all of them.
    let mut finer = values.iter().filter(|value| *value % 1000 != 0).peekable();
    let has_wrapped = finer.peek().is_some() && finer.all(is_wrapped_microsecond);
    if !has_wrapped && !values.iter().any(is_wrapped_end_of_calendar) {
        return Ok(());
    }
    let message = format!(
        "column {:?} seems to hold a year outside 1677 to 2262, which this session's nanoseconds \
         cannot. Cast the column to DATETIME or STRING in SQL, or scan the table with \
         time_unit=\"us\"",
        column.name
    );
    Err(Error::new(ErrorKind::InvalidValue, message))
}

fn is_wrapped_end_of_calendar(value: &i64) -> bool {
    let is_near = |day: &i64| {
        let distance = value.wrapping_sub(day.wrapping_mul(NANOS_PER_DAY));
        (-NANOS_PER_DAY..2 * NANOS_PER_DAY).contains(&distance)
    };
    is_near(SERVICE_DAYS.start()) || is_near(SERVICE_DAYS.end())
}

/// Each wrap of 2^64 nanoseconds leaves its own digits behind a whole microsecond.
fn is_wrapped_microsecond(value: &i64) -> bool {
    let is_whole = |wraps: i128| (i128::from(*value) + (wraps << 64)) % 1000 == 0;
    WRAPS_OF_CALENDAR.into_iter().any(is_whole)
}
