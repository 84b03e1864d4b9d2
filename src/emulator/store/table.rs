//! A table's rows, and the commits that change them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

use super::changes::{Change, History, Operation};
use super::definition::Definition;
use super::keys;
use super::partition::{self, Partition, PartitionKey};
use super::relation::Relation;
use super::upload::{Part, Upload};
use crate::emulator::refusal::{Outcome, Refusal};
use crate::emulator::storage::cache::ReplyCache;

/// Changes that become visible together.
pub(in crate::emulator) struct Commit {
    /// The leading partition levels that all rows share. If it is all of them, the partition is
    /// created even without rows.
    pub scope: PartitionKey,
    /// Whether every partition under `scope` is emptied first, even one that gets no rows.
    pub overwrite: bool,
    pub uploads: Vec<Upload>,
}

/// A streaming write that awaits its background commit.
struct Staged {
    id: u64,
    arrived: Instant,
    delay: Duration,
    commit: Commit,
}

pub(in crate::emulator) struct Table {
    pub definition: Arc<Definition>,
    pub modified: DateTime<Utc>,
    pub history: History,
    /// Replies for the present rows and columns. It is replaced when either changes.
    pub replies: Arc<ReplyCache>,
    partitions: BTreeMap<PartitionKey, Partition>,
    /// Commits whose uploads are decoded when the table is next read.
    deferred: Vec<Commit>,
    staged: VecDeque<Staged>,
    last_staging_id: u64,
}

impl Table {
    pub fn new(definition: Definition) -> Self {
        let created = definition.created;
        let unpartitioned = definition.partition_columns.is_empty();
        Self {
            definition: Arc::new(definition),
            modified: created,
            history: History::new(created),
            replies: Arc::default(),
            partitions: unpartitioned
                .then(|| (PartitionKey::default(), Partition::new(created)))
                .into_iter()
                .collect(),
            deferred: Vec::new(),
            staged: VecDeque::new(),
            last_staging_id: 0,
        }
    }

    pub fn redefine(&mut self, mut definition: Definition) {
        definition.schema_version += 1;
        definition.altered = Utc::now();
        self.definition = Arc::new(definition);
        self.replies = Arc::default();
    }

    /// The partitions as of the last [`settle`](Self::settle).
    pub fn partitions(&self) -> &BTreeMap<PartitionKey, Partition> {
        &self.partitions
    }

    pub fn partition(&self, key: &[String]) -> Outcome<&Partition> {
        self.partitions.get(key).ok_or_else(|| {
            let (name, table) = (self.definition.partition_name(key), &self.definition.name);
            Refusal::new(
                404,
                "NoSuchPartition",
                format!("the partition {name} of {table} does not exist"),
            )
        })
    }

    /// The rows of these partitions, as of the last [`settle`](Self::settle).
    pub fn snapshot<'a>(
        &self,
        keys: impl IntoIterator<Item = &'a PartitionKey>,
    ) -> Outcome<Relation> {
        let mut relation = Relation::new(
            self.definition.columns.clone(),
            &self.definition.partition_columns,
        );
        for key in keys {
            for chunk in &self.partition(key)?.chunks {
                relation.push(key.clone(), chunk.clone());
            }
        }
        Ok(relation)
    }

    /// The present rows of the partitions whose keys start with `prefix`.
    pub fn snapshot_under(&mut self, prefix: &[String]) -> Outcome<Relation> {
        self.settle()?;
        self.snapshot(
            self.partitions
                .range(partition::range_under(prefix))
                .map(|(key, _)| key),
        )
    }

    pub fn is_settled(&self) -> bool {
        self.deferred.is_empty()
    }

    /// Brings the partitions up to date with every commit.
    pub fn settle(&mut self) -> Outcome<()> {
        self.publish_streamed()?;
        self.apply_deferred()
    }

    pub fn commit(&mut self, commit: Commit) -> Outcome<()> {
        self.publish_streamed()?;
        self.accept(commit)
    }

    /// Commits a streaming write: in order of arrival after `delay`, or at once without one.
    /// Returns the staging id.
    pub fn stage(&mut self, commit: Commit, delay: Option<Duration>) -> Outcome<u64> {
        self.last_staging_id += 1;
        match delay {
            Some(delay) => self.staged.push_back(Staged {
                id: self.last_staging_id,
                arrived: Instant::now(),
                delay,
                commit,
            }),
            None => self.commit(commit)?,
        }
        self.publish_streamed()?;
        Ok(self.last_staging_id)
    }

    pub fn first_uncommitted_staging_id(&mut self) -> Outcome<Option<u64>> {
        self.publish_streamed()?;
        Ok(self.staged.front().map(|staged| staged.id))
    }

    /// Runs the background commits that are due. Nobody can tell that they waited for this call.
    pub fn publish_streamed(&mut self) -> Outcome<()> {
        while let Some(due) = self
            .staged
            .pop_front_if(|staged| staged.arrived.elapsed() >= staged.delay)
        {
            self.accept(due.commit)?;
        }
        Ok(())
    }

    /// Removes the partitions whose keys start with `prefix`, and says whether there were any.
    pub fn drop_partitions(&mut self, prefix: PartitionKey) -> Outcome<bool> {
        self.settle()?;
        let under = self.partitions.range(partition::range_under(&prefix));
        let doomed: Vec<PartitionKey> = under.map(|(key, _)| key.clone()).collect();
        if !doomed.is_empty() {
            self.accept(Commit {
                scope: prefix,
                overwrite: true,
                uploads: Vec::new(),
            })?;
        }
        for key in &doomed {
            self.partitions.remove(key);
        }
        Ok(!doomed.is_empty())
    }

    fn accept(&mut self, commit: Commit) -> Outcome<()> {
        self.replies = Arc::default();
        self.modified = Utc::now();
        let deferred = commit
            .uploads
            .iter()
            .any(|upload| matches!(upload, Upload::Deferred { .. }));
        if commit.overwrite && !self.definition.is_transactional() {
            // No history needs the replaced rows, so they are freed without ever being decoded.
            self.deferred
                .retain(|earlier| !earlier.scope.starts_with(&commit.scope));
            if deferred {
                self.empty_under(&commit.scope);
            }
        }
        self.deferred.push(commit);
        if deferred {
            Ok(())
        } else {
            self.apply_deferred()
        }
    }

    fn apply_deferred(&mut self) -> Outcome<()> {
        // A commit that proves invalid is lost and reported, but does not hold up the others.
        let outcomes: Vec<_> = std::mem::take(&mut self.deferred)
            .into_iter()
            .map(|commit| self.apply(commit))
            .collect();
        outcomes.into_iter().collect()
    }

    fn apply(&mut self, commit: Commit) -> Outcome<()> {
        let mut incoming: BTreeMap<PartitionKey, Vec<Part>> = BTreeMap::new();
        if commit.scope.len() == self.definition.partition_columns.len() {
            incoming.insert(commit.scope.clone(), Vec::new());
        }
        for upload in commit.uploads {
            for part in upload.into_parts()? {
                incoming
                    .entry(part.partition.clone())
                    .or_default()
                    .push(part);
            }
        }
        // All that can fail comes before the first change.
        let mut updates = Vec::new();
        for (key, parts) in incoming {
            let existing = self.partitions.get(&key).filter(|_| !commit.overwrite);
            let existing = existing.map_or(&[][..], |partition| &partition.chunks);
            let merging = self.definition.has_key() && !parts.is_empty();
            let merged = merging
                .then(|| keys::merge(&self.definition, existing, &parts))
                .transpose()?;
            updates.push((key, parts, merged));
        }

        let mut changes = if commit.overwrite {
            self.empty_under(&commit.scope)
        } else {
            Vec::new()
        };
        for (key, parts, merged) in updates {
            let partition = self
                .partitions
                .entry(key.clone())
                .or_insert_with(|| Partition::new(self.modified));
            partition.modified = self.modified;
            let made = match merged {
                Some(merged) => {
                    partition.chunks =
                        Vec::from_iter((merged.rows.len() > 0).then_some(merged.rows));
                    merged.changes
                }
                None => {
                    partition
                        .chunks
                        .extend(parts.iter().map(|part| part.rows.clone()));
                    parts
                        .into_iter()
                        .map(|part| (Operation::Insert, part.rows))
                        .collect()
                }
            };
            changes.extend(made.into_iter().map(|(operation, rows)| Change {
                partition: key.clone(),
                operation,
                rows,
            }));
        }
        if self.definition.is_transactional() {
            self.history.record(self.modified, changes);
        }
        Ok(())
    }

    fn empty_under(&mut self, prefix: &[String]) -> Vec<Change> {
        let mut changes = Vec::new();
        for (key, partition) in self.partitions.range_mut(partition::range_under(prefix)) {
            partition.modified = self.modified;
            let deleted = |rows| Change {
                partition: key.clone(),
                operation: Operation::Delete,
                rows,
            };
            changes.extend(partition.chunks.drain(..).map(deleted));
        }
        changes
    }
}
