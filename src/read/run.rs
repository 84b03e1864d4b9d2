//! One execution of a scan: from a query to its stream of batches.

use std::sync::Arc;

use futures::{StreamExt, stream};

use super::Slice;
use super::batches::BatchStream;
use super::nanoseconds::Probe;
use super::scan::{Query, ScanDefinition, Source};
use super::scope::Scope;
use super::session::Session;
use crate::catalog::{Partitions, Table};
use crate::client::Client;
use crate::error::Result;
use crate::predicate::Condition;
use crate::report::Progress;
use crate::types::Column;

#[derive(Clone)]
pub(super) struct Run {
    pub client: Client,
    pub definition: Arc<ScanDefinition>,
    pub progress: Arc<Progress>,
    pub may_stop_early: bool,
}

impl Run {
    pub async fn read(
        self,
        table: Option<Table>,
        wanted: Vec<Column>,
        mut query: Query,
    ) -> Result<BatchStream> {
        let nothing = || Ok(stream::empty().boxed());
        if query.slice.is_some_and(|slice| slice.most_rows() == 0) {
            return nothing();
        }
        if query.slice.is_some() || self.definition.options.skip_rows > 0 {
            (query.predicate, query.partitions) = (None, None);
        }
        if let Source::Session(session) = &self.definition.source {
            let session = Session::clone(session);
            return self.read_sliced(session, &wanted, query.slice, Condition::Always);
        }
        let Some(table) = table else { return nothing() };
        let Some(mut scope) = self
            .scope(table, query.predicate.as_ref(), query.partitions)
            .await?
        else {
            return nothing();
        };

        let keys = self.definition.partition_keys();
        let only_partition_columns =
            !wanted.is_empty() && wanted.iter().all(|column| keys.contains(column));
        if only_partition_columns && query.slice.is_none() && self.definition.options.skip_rows == 0
        {
            let list = match scope.partitions.take() {
                Some(list) => list,
                None => {
                    scope
                        .table
                        .select_partitions(keys, &Partitions::All, &[])
                        .await?
                }
            };
            scope.partitions = Some(list.clone());
            let session = self.open(&scope, &wanted).await?;
            let repeated = session
                .rows()
                .map(|total| self.repeat_partition_values(&list, total, &wanted));
            return match repeated.transpose()?.flatten() {
                Some(batches) => Ok(batches),
                None => self.read_sliced(session, &wanted, None, Condition::Always),
            };
        }
        let batches = self.read_session(&scope, &wanted, query.slice);
        match Probe::new(&self, &scope, &wanted) {
            Some(probe) => probe.guard(batches, query.slice).await,
            None => batches.await,
        }
    }

    /// Opens a session. The caller sees to it that no timestamp wraps.
    pub(super) async fn read_session(
        &self,
        scope: &Scope,
        wanted: &[Column],
        slice: Option<Slice>,
    ) -> Result<BatchStream> {
        let mut session = self.open(scope, wanted).await?;
        session.times_fit = true;
        self.read_sliced(session, wanted, slice, scope.condition.clone())
    }

    fn read_sliced(
        &self,
        mut session: Session,
        wanted: &[Column],
        slice: Option<Slice>,
        condition: Condition,
    ) -> Result<BatchStream> {
        let skipped = Some(self.definition.options.skip_rows)
            .filter(|rows| *rows > 0)
            .map(|rows| Slice {
                offset: rows as i64,
                length: None,
            });
        let on_rows: Vec<Slice> = skipped
            .into_iter()
            .chain(slice)
            .filter_map(|slice| session.narrow(slice))
            .collect();
        if !(wanted.is_empty() && session.rows().is_some()) {
            self.check_size(&session)?;
        }
        self.progress.expect_rows(session.rows().unwrap_or(0));
        let run = Self {
            may_stop_early: self.may_stop_early
                || on_rows.iter().any(|slice| slice.length.is_some()),
            ..self.clone()
        };
        let batches = session.stream(&run, wanted, condition)?;
        Ok(on_rows
            .into_iter()
            .fold(batches, |batches, slice| slice.apply(batches)))
    }
}
