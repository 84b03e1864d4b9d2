//! MaxCompute's metadata, SQL and Storage API calls, served from memory on loopback.
//!
//! The emulator is strict, and takes the least convenient reading of the protocol. It can inject
//! faults, add latency and cap the rate of each request.
//!
//! ```
//! use polars_maxstorage::emulator::{Emulator, EmulatorOptions};
//!
//! let emulator = Emulator::start(EmulatorOptions::default())?;
//! emulator.execute("CREATE TABLE orders (id BIGINT) PARTITIONED BY (ds STRING)")?;
//! assert_eq!(emulator.rows("orders")?.num_rows(), 0);
//! # Ok::<(), polars_maxstorage::Error>(())
//! ```

mod cli;
mod faults;
mod http;
mod options;
mod refusal;
mod rest;
mod service;
mod sql;
mod storage;
mod store;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::RecordBatch;

pub use self::cli::run_cli;
pub use self::faults::{Fault, FaultKind};
pub use self::http::auth::Grant;
pub use self::http::log::RequestRecord;
use self::http::server::Server;
pub use self::options::{
    Behaviour, EmulatorOptions, Filtering, ReadCompression, SplitMode, TimestampLayout,
};
use self::service::Service;
use crate::Result;

/// A running emulator. It stops when dropped.
pub struct Emulator {
    server: Server,
    service: Arc<Service>,
    options: EmulatorOptions,
}

impl Emulator {
    /// Starts serving on threads of its own. It may be called inside or outside a Tokio runtime.
    pub fn start(options: EmulatorOptions) -> Result<Self> {
        let service = Arc::new(Service::new(&options));
        let server = Server::start(options.port, service.clone())?;
        Ok(Self {
            server,
            service,
            options,
        })
    }

    /// The URL to give a client as its ODPS endpoint.
    pub fn endpoint(&self) -> String {
        format!("http://{}/api", self.server.address())
    }

    /// The `endpoint`, `project`, `access_key_id` and `access_key_secret` that reach this emulator.
    pub fn storage_options(&self) -> Vec<(String, String)> {
        [
            ("endpoint", self.endpoint()),
            ("project", self.options.project.clone()),
            ("access_key_id", self.options.access_key_id.clone()),
            ("access_key_secret", self.options.access_key_secret.clone()),
        ]
        .map(|(name, value)| (name.to_owned(), value))
        .into()
    }

    /// Runs SQL statements, without a request.
    pub fn execute(&self, sql: &str) -> Result<()> {
        sql::run(&self.service, sql, self.service.default_scope())?;
        Ok(())
    }

    /// Commits rows without a request, and without the limits on values that a write must keep.
    ///
    /// `batch` holds the data columns in table order, and `partition` names every level. A batch
    /// without rows only creates the partition. Bytes given for a `STRING` need not be UTF-8, and
    /// bytes given for a `BLOB` are its content. Rows for a primary-key table are upserted.
    pub fn insert(
        &self,
        table: &str,
        partition: &[(String, String)],
        batch: RecordBatch,
    ) -> Result<()> {
        Ok(self.service.insert(table, partition, &batch)?)
    }

    /// The committed rows: data columns, then partition columns, in their default wire types.
    ///
    /// A column that holds text which is not UTF-8 comes as bytes.
    pub fn rows(&self, table: &str) -> Result<RecordBatch> {
        Ok(self.service.rows(table)?)
    }

    /// Makes `result` the answer to a statement. White space and a final semicolon do not count.
    pub fn register_query(&self, sql: &str, result: RecordBatch) {
        self.service.registered.insert(sql, result);
    }

    /// Replaces the behaviour, for requests that arrive from now on.
    pub fn configure(&self, behaviour: Behaviour) {
        self.service.configure(behaviour);
    }

    /// The behaviour in force.
    pub fn behaviour(&self) -> Behaviour {
        Behaviour::clone(&self.service.behaviour())
    }

    /// Accepts one more identity, or renews one.
    pub fn add_credentials(&self, grant: Grant) {
        self.service.identities.add(grant);
    }

    /// Expires every read and write session. Uncommitted rows are lost.
    pub fn expire_sessions(&self) {
        self.service.sessions.expire(None);
    }

    /// The number of write sessions that are not committed, aborted or expired.
    pub fn open_write_sessions(&self) -> usize {
        self.service.sessions.open_writes()
    }

    /// The latest 100,000 requests, in order of arrival.
    pub fn requests(&self) -> Vec<RequestRecord> {
        self.service.log.records()
    }

    /// Empties the request log, and resets [`peak_concurrency`](Self::peak_concurrency).
    pub fn clear_requests(&self) {
        self.service.log.clear();
    }

    /// The most requests that were in flight at once.
    pub fn peak_concurrency(&self) -> usize {
        self.service.log.peak_concurrency()
    }

    /// Arms a fault. A request suffers at most one: the earliest armed that is due.
    pub fn inject(&self, fault: Fault) {
        self.service.faults.arm(fault);
    }

    /// Disarms every fault.
    pub fn clear_faults(&self) {
        self.service.faults.clear();
    }
}

impl fmt::Debug for Emulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Emulator")
            .field("endpoint", &self.endpoint())
            .finish_non_exhaustive()
    }
}

/// Ignores poisoning, so that one failed request does not take all later ones with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn random_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
