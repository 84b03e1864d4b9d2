//! The record of requests, and the count of those in flight.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};

use serde::{Deserialize, Serialize};

use crate::emulator::lock;

const MAX_RECORDS: usize = 100_000;

/// One request, and what has become of it so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RequestRecord {
    /// The Storage API's `Action`, or `GetTunnel`, `GetProject`, `GetTable`, `ListPartitions`,
    /// `SubmitSql`, `GetInstance`, `CancelInstance` or `Unknown`.
    pub action: String,
    /// The query parameters, decoded.
    pub query: BTreeMap<String, String>,
    /// The JSON body, or the text of a SQL submission; otherwise null.
    pub body: serde_json::Value,
    /// The route token that came with the request.
    pub route_token: Option<String>,
    /// `v2`, `v4`, `bearer`, or empty.
    pub signature: String,
    /// The HTTP status, or 0 while there is no reply.
    pub status: u16,
    /// The bytes of the request's body.
    pub bytes_in: u64,
    /// The bytes of the reply's body that have been sent.
    pub bytes_out: u64,
    /// The rows that were read or written.
    pub rows: u64,
    /// The kind of fault that struck, such as `cut_body`.
    pub fault: Option<String>,
}

#[derive(Default)]
pub(in crate::emulator) struct RequestLog(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    records: VecDeque<Arc<Mutex<RequestRecord>>>,
    in_flight: usize,
    peak: usize,
}

impl RequestLog {
    pub(super) fn begin(self: &Arc<Self>, record: RequestRecord) -> InFlight {
        let record = Arc::new(Mutex::new(record));
        let mut entries = lock(&self.0);
        if entries.records.len() == MAX_RECORDS {
            entries.records.pop_front();
        }
        entries.records.push_back(record.clone());
        entries.in_flight += 1;
        entries.peak = entries.peak.max(entries.in_flight);
        InFlight {
            log: self.clone(),
            record,
            concurrency: entries.in_flight,
        }
    }

    pub fn records(&self) -> Vec<RequestRecord> {
        lock(&self.0)
            .records
            .iter()
            .map(|record| lock(record).clone())
            .collect()
    }

    pub fn clear(&self) {
        let mut entries = lock(&self.0);
        entries.records.clear();
        entries.peak = 0;
    }

    pub fn peak_concurrency(&self) -> usize {
        lock(&self.0).peak
    }
}

/// Counts a request as in flight until it is dropped.
pub(super) struct InFlight {
    log: Arc<RequestLog>,
    record: Arc<Mutex<RequestRecord>>,
    /// The requests in flight when this one arrived, itself included.
    pub concurrency: usize,
}

impl InFlight {
    pub fn record(&self) -> MutexGuard<'_, RequestRecord> {
        lock(&self.record)
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        lock(&self.log.0).in_flight -= 1;
    }
}
