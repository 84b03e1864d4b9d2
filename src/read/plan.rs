//! One read session, shared out among readers.

use serde::{Deserialize, Serialize};

use super::nanoseconds::Probe;
use super::scan::{Query, Scan, ScanDefinition, Source};
use super::session::{Extent, Session};
use crate::catalog::PartitionList;
use crate::client::Client;
use crate::error::{Error, Result};
use crate::runtime::Call;

/// The connections that the size of [`ScanPlan::split`] is chosen for.
const ASSUMED_CONNECTIONS: usize = 64;

/// An open read session: one snapshot of a table. It holds no secrets, and can be serialized.
///
/// ```no_run
/// # use polars_maxstorage::{Client, Query, ScanOptions};
/// let client = Client::from_env()?;
/// let scan = client.table("dw.orders")?.scan(ScanOptions::default()).wait()?;
/// let plan = scan.plan(Query::default()).wait()?;
/// let second_of_four = plan.shard(1, 4)?.connect(&client).read(Query::default())?;
/// # Ok::<(), polars_maxstorage::Error>(())
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScanPlan(ScanDefinition);

impl Scan {
    /// Opens a session for the columns, partitions and filter of `query`, which has no slice.
    pub fn plan(&self, query: Query) -> Call<'_, ScanPlan> {
        self.call(async move {
            if query.slice.is_some() || self.options().skip_rows > 0 {
                return Err(Error::argument(
                    "a plan covers all rows; slice its shards instead",
                ));
            }
            let run = self.run(false)?;
            let wanted = self.definition.select(query.columns.as_deref())?;
            let mut definition = ScanDefinition::clone(&self.definition);
            if let Some(table) = self.table(&run.client) {
                definition.source = Source::Nothing;
                // A caller whose filter is settled by pruning does not apply it again.
                let pruned = query.partitions.map(PartitionList::pinned);
                if let Some(scope) = run.scope(table, query.predicate.as_ref(), pruned).await? {
                    let mut session = run.open(&scope, &wanted).await?;
                    run.check_size(&session)?;
                    if let Some(probe) = Probe::new(&run, &scope, &wanted) {
                        probe.check(probe.open().await?).await?;
                    }
                    session.times_fit = true;
                    definition.source = Source::Session(session.into());
                }
            }
            // Partition columns stay while rows must be told apart by them.
            let needs_keys =
                matches!(&definition.source, Source::Session(s) if s.kept_partitions.is_some());
            let keys = self.definition.partition_keys();
            definition
                .columns
                .retain(|column| wanted.contains(column) || needs_keys && keys.contains(column));
            definition.partition_levels = keys
                .iter()
                .filter(|key| definition.columns.contains(key))
                .count();
            definition.options.max_scan_bytes = None;
            Ok(ScanPlan(definition))
        })
    }
}

impl ScanPlan {
    fn session(&self) -> Option<&Session> {
        match &self.0.source {
            Source::Session(session) => Some(session),
            _ => None,
        }
    }

    /// The session's id; `None` if it was clear without a session that no row matches.
    pub fn session_id(&self) -> Option<&str> {
        self.session().map(|session| session.id.as_str())
    }

    /// The exact number of rows; `None` if a filter was sent.
    pub fn rows(&self) -> Option<u64> {
        self.session().map_or(Some(0), Session::rows)
    }

    /// The service's estimate of the size in bytes.
    pub fn estimated_bytes(&self) -> Option<u64> {
        let of_session =
            |session: &Session| Some((session.unit_bytes? * session.extent.len() as f64) as u64);
        self.session().map_or(Some(0), of_session)
    }

    /// The whole plan, read through `client`.
    pub fn connect(&self, client: &Client) -> Scan {
        self.0.clone().connect(client)
    }

    /// Part `index` of `count`. The parts are disjoint and complete, and if [`rows`](Self::rows)
    /// is known they differ by at most one row.
    pub fn shard(&self, index: u64, count: u64) -> Result<ScanDefinition> {
        if index >= count {
            return Err(Error::argument(format!(
                "there is no shard {index} of {count}; they count from 0"
            )));
        }
        let bound = |length: u64, index: u64| {
            (u128::from(length) * u128::from(index) / u128::from(count)) as u64
        };
        Ok(self.part(|length| bound(length, index)..bound(length, index + 1)))
    }

    /// The number of splits: the service's own, or ranges of `split_rows` or `split_size`.
    pub fn split_count(&self) -> u64 {
        self.session().map_or(0, |session| {
            session.extent.len().div_ceil(self.split_length())
        })
    }

    /// Split `index` of [`split_count`](Self::split_count).
    pub fn split(&self, index: u64) -> Result<ScanDefinition> {
        if index >= self.split_count() {
            return Err(Error::argument(format!(
                "there is no split {index} of {}",
                self.split_count()
            )));
        }
        let step = self.split_length();
        Ok(self.part(|length| index * step..length.min((index + 1) * step)))
    }

    fn split_length(&self) -> u64 {
        match self
            .session()
            .filter(|session| matches!(session.extent, Extent::Rows(_)))
        {
            Some(session) => session
                .sizing(&self.0.options, &self.0.columns, ASSUMED_CONNECTIONS)
                .piece_rows(),
            None => 1,
        }
    }

    fn part(&self, within: impl Fn(u64) -> std::ops::Range<u64>) -> ScanDefinition {
        let mut definition = self.0.clone();
        if let Source::Session(session) = &mut definition.source {
            let part = within(session.extent.len());
            let range = session.extent.range();
            *range = range.start + part.start..range.start + part.end;
        }
        definition
    }
}
