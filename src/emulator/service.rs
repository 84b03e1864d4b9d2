//! The state of the service, and the ways into it.

use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;

use super::faults::Faults;
use super::http::auth::{Grant, Identities};
use super::http::call::{Call, Route};
use super::http::log::RequestLog;
use super::http::reply::Reply;
use super::refusal::{Outcome, Refusal, require};
use super::rest::instances::Instances;
use super::sql::{RegisteredQueries, Scope};
use super::storage::RouteTokens;
use super::storage::sessions::Sessions;
use super::store::blobs::Blobs;
use super::store::catalog::Catalog;
use super::store::cells::{self, WireFormat};
use super::store::chunk::Chunk;
use super::store::table::Commit;
use super::store::upload::{Part, Upload};
use super::{Behaviour, EmulatorOptions, lock, rest, storage};

pub(super) struct Service {
    project: String,
    behaviour: Mutex<Arc<Behaviour>>,
    pub identities: Identities,
    pub faults: Faults,
    pub log: Arc<RequestLog>,
    pub catalog: Catalog,
    pub blobs: Arc<Blobs>,
    pub registered: RegisteredQueries,
    pub instances: Instances,
    pub sessions: Sessions,
    pub route_tokens: RouteTokens,
}

impl Service {
    pub fn new(options: &EmulatorOptions) -> Self {
        let identities = Identities::default();
        identities.add(Grant {
            access_key_id: options.access_key_id.clone(),
            access_key_secret: options.access_key_secret.clone(),
            ..Grant::default()
        });
        Self {
            project: options.project.clone(),
            behaviour: Mutex::new(Arc::new(options.behaviour.clone())),
            identities,
            faults: Faults::default(),
            log: Arc::default(),
            catalog: Catalog::new(&options.project),
            blobs: Arc::default(),
            registered: RegisteredQueries::default(),
            instances: Instances::default(),
            sessions: Sessions::default(),
            route_tokens: RouteTokens::default(),
        }
    }

    pub fn behaviour(&self) -> Arc<Behaviour> {
        lock(&self.behaviour).clone()
    }

    pub fn configure(&self, behaviour: Behaviour) {
        *lock(&self.behaviour) = Arc::new(behaviour);
    }

    /// Where names are looked up when no request says otherwise.
    pub fn default_scope(&self) -> Scope {
        Scope::trusted(&self.project)
    }

    /// Answers an authenticated request. It may take much CPU.
    pub fn handle(self: &Arc<Self>, call: &Call) -> Outcome<Reply> {
        match &call.route {
            Route::Storage { .. } => storage::handle(self, call),
            Route::Rest { project, resource } => rest::handle(self, call, project, resource),
            Route::Tenant => Ok(rest::describe_tenant()),
            Route::Unknown => Err(Refusal::new(404, "NoSuchObject", "no such resource")),
        }
    }

    pub fn insert(
        &self,
        table: &str,
        partition: &[(String, String)],
        batch: &RecordBatch,
    ) -> Outcome<()> {
        let table = self
            .catalog
            .table(&self.default_scope().resolve_text(table)?)?;
        let definition = lock(&table).definition.clone();
        require!(!definition.is_view(), "{} is a view", definition.name);
        let key = definition.partition_key(partition)?;
        let mut parts = Vec::new();
        if batch.num_rows() > 0 {
            let (given, wanted) = (batch.num_columns(), definition.columns.len());
            require!(
                given == wanted,
                "{given} columns were given for {wanted} data columns"
            );
            let stored = batch
                .columns()
                .iter()
                .zip(&definition.columns)
                .map(|(array, column)| {
                    cells::to_stored(array, &column.kind)
                        .and_then(|array| {
                            self.blobs
                                .adopt_contents(&definition.id, &array, &column.kind)
                        })
                        .map_err(|refusal| refusal.in_column(&column.name))
                });
            let rows = Chunk::new(stored.collect::<Outcome<_>>()?);
            parts.push(Part {
                partition: key.clone(),
                rows,
                deletes: None,
            });
        }
        lock(&table).commit(Commit {
            scope: key,
            overwrite: false,
            uploads: vec![Upload::Decoded(parts)],
        })
    }

    pub fn rows(&self, table: &str) -> Outcome<RecordBatch> {
        let table = self
            .catalog
            .table(&self.default_scope().resolve_text(table)?)?;
        let relation = lock(&table).snapshot_under(&[])?;
        let every: Vec<usize> = (0..relation.columns.len()).collect();
        let chunks = relation.scan(0..relation.len(), &every, None)?;
        let rows = Chunk::concat(&chunks, &relation.columns)?;
        WireFormat::default().readable_batch(&rows, &relation.columns)
    }
}
