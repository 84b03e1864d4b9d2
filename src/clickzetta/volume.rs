//! One load's folder in the table's volume.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::job::{Hint, Job};
use super::results::query;
use super::service::Service;
use super::statements;
use super::table::Name;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::lock;

pub(super) struct Volume {
    pub service: Service,
    pub hints: Vec<Hint>,
    pub folder: String,
    /// Ends all work but uploads on the wire, whose files could arrive after their removal.
    pub stop: CancellationToken,
    table: Name,
    next_number: AtomicUsize,
    /// The files that may be in the folder.
    staged: Mutex<BTreeSet<usize>>,
}

impl Volume {
    pub fn new(service: Service, table: Name, hints: Vec<Hint>) -> Self {
        Self {
            service,
            hints,
            folder: format!("maxstorage_{}", uuid::Uuid::new_v4().simple()),
            stop: CancellationToken::new(),
            table,
            next_number: AtomicUsize::new(0),
            staged: Mutex::default(),
        }
    }

    pub fn paths(&self) -> Vec<String> {
        let path = |number: &usize| format!("{}/{}", self.folder, file_name(*number));
        lock(&self.staged).iter().map(path).collect()
    }

    pub async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = self.stop.run_until_cancelled(work).await;
        outcome.unwrap_or_else(|| Err(Error::cancelled()))
    }

    /// A repeat replaces the file. It gets a new URL, since the life of one is not known.
    pub async fn upload(&self, bytes: Bytes) -> Result<()> {
        let number = self.next_number.fetch_add(1, Relaxed);
        let mut retry = self.service.retry();
        loop {
            let url = self.unless_stopped(self.upload_url(number)).await?;
            lock(&self.staged).insert(number);
            match self.service.transfer(&url, Some(bytes.clone())).await {
                Ok(_) => return Ok(()),
                Err(error) => self.unless_stopped(retry.pause(error)).await?,
            }
        }
    }

    async fn upload_url(&self, number: usize) -> Result<String> {
        let sql = statements::put(&self.table, &self.folder, &file_name(number));
        let mut retry = self.service.retry();
        loop {
            let rows = query(&self.service, sql.clone(), &self.hints).await?;
            let cell = rows.first().and_then(|row| row.first());
            let answer = cell.and_then(|json| serde_json::from_str::<Value>(json).ok());
            let answer = answer.unwrap_or_default();
            let error = match (
                answer["status"].as_str(),
                answer["ticket"]["presignedUrls"][0].as_str(),
            ) {
                (Some("SUCCESS"), Some(url)) => return Ok(url.to_owned()),
                (Some("FAILED"), _) => {
                    let reason = self.service.message(&answer, &["error"]);
                    Error::new(ErrorKind::Sql, reason.unwrap_or("PUT failed".into()))
                }
                // `CONTINUE` asks for the statement again without globs, and ours has none.
                _ => Error::protocol("the answer to PUT holds no upload URL"),
            };
            retry.pause(error).await?;
        }
    }

    pub async fn remove_files(&self) -> Result<()> {
        let paths = self.paths();
        if !paths.is_empty() {
            let sql = statements::remove(&self.table, &paths);
            Job::new(sql, &self.hints).run(&self.service).await?;
        }
        Ok(())
    }

    /// Notes that the folder is empty.
    pub fn forget_files(&self) {
        lock(&self.staged).clear();
    }
}

fn file_name(number: usize) -> String {
    format!("part-{number}.parquet")
}
