//! Running one SQL statement at most once, and knowing afterwards whether it ran.
//!
//! The service recognises a repeat by the job's id. So the id changes only when the service says
//! that the job has failed and must be run again.

use std::sync::Mutex;

use serde_json::{Map, Value, json};

use super::address::Address;
use super::service::Service;
use crate::client::retry::{Polling, Retry};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::lock;

const ALREADY_EXISTS: &str = "CZLH-60007";
const DOES_NOT_EXIST: &str = "CZLH-60005";
const NOT_SUBMITTED: &str = "CZLH-60023";
const QUEUE_IS_FULL: &str = "CZLH-60015";
const STATUS_UNKNOWN: &str = "CZLH-60022";
const RUN_AGAIN: &str = "CZLH-57015";
const TIMED_OUT: &str = "CZLH-60010";
/// The service holds back its answer to a submit this long, in case the job ends meanwhile.
const HELD_SECONDS: u32 = 25;
const RESULT_HINTS: [Hint; 4] = [
    ("cz.sql.adhoc.result.type", "embedded"),
    ("cz.sql.adhoc.default.format", "ARROW"),
    ("cz.sql.job.result.file.presigned.url.enabled", "true"),
    ("cz.sql.job.result.file.presigned.url.ttl", "3600"),
];

pub(super) type Hint = (&'static str, &'static str);

/// What is known of a job's effect.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    NoEffect,
    InDoubt,
    Succeeded,
}

/// Why a job need not be polled any longer.
enum Report {
    /// With the result set.
    Succeeded(Value),
    Absent(Error),
    NotAccepted(Error),
    RunAgain(Error),
    Failed(Error),
}

pub(super) struct Job {
    sql: String,
    hints: Vec<Hint>,
    id: Mutex<String>,
    fate: Mutex<Fate>,
}

impl Job {
    pub fn new(sql: String, hints: &[Hint]) -> Self {
        Self {
            sql,
            hints: hints.to_vec(),
            id: Mutex::new(new_id()),
            fate: Mutex::new(Fate::NoEffect),
        }
    }

    pub fn id(&self) -> String {
        lock(&self.id).clone()
    }

    pub fn fate(&self) -> Fate {
        *lock(&self.fate)
    }

    fn set_fate(&self, fate: Fate) -> Fate {
        std::mem::replace(&mut lock(&self.fate), fate)
    }

    /// Submits the job, waits for its end, and gives its result set.
    pub async fn run(&self, service: &Service) -> Result<Value> {
        let mut retry = service.retry();
        loop {
            let cause = match self.submit(service, &retry).await? {
                Report::Succeeded(result) => return Ok(result),
                Report::Failed(error) => return Err(error),
                Report::RunAgain(error) => {
                    *lock(&self.id) = new_id();
                    error
                }
                Report::Absent(error) | Report::NotAccepted(error) => error,
            };
            retry.pause(cause).await?;
        }
    }

    /// Asks the service to stop the job, and learns whether that came in time.
    pub async fn cancel(&self, service: &Service) -> Result<()> {
        let body = json!({
            "account": {"user_id": 0},
            "job_id": self.reference(&service.address),
            "user_agent": "",
            "force": false,
        });
        let mut retry = service.retry();
        while let Err(error) = service.post("/lh/cancelJob", &body, &retry).await {
            retry.pause(error).await?;
        }
        self.follow(service, false).await.map(drop)
    }

    /// Submits once, and follows whatever may have come of that.
    async fn submit(&self, service: &Service, retry: &Retry) -> Result<Report> {
        let before = self.set_fate(Fate::InDoubt);
        let body = self.submission(&service.address);
        let report = match service.post("/lh/submitJob", &body, retry).await {
            Ok(reply) if reply.body["status"].is_object() => self.report(service, reply.body),
            Ok(reply) => Err(service.refusal(&reply)),
            Err(error) => Err(error),
        };
        let (cause, if_absent) = match report {
            Ok(None) => return self.follow(service, true).await,
            Ok(Some(Report::NotAccepted(error))) => return Ok(self.turned_away(error, before)),
            Err(error) if error.had_no_effect() => return Ok(self.turned_away(error, before)),
            // The submit has failed, which the job itself need not have.
            Ok(Some(Report::Failed(error))) => (error, before),
            // The request may yet arrive.
            Ok(Some(Report::Absent(error))) | Err(error) => (error, Fate::InDoubt),
            Ok(Some(ended)) => return Ok(self.record(ended)),
        };
        match self.follow(service, false).await {
            Ok(Report::Absent(_)) => Ok(self.turned_away(cause, if_absent)),
            Err(_) if !cause.is_transient() => Err(cause),
            outcome => outcome,
        }
    }

    fn turned_away(&self, cause: Error, fate: Fate) -> Report {
        self.set_fate(fate);
        Report::NotAccepted(cause)
    }

    /// Polls until the job has ended, or the service has said twice that it has no such job. One
    /// that `exists` is never taken as absent: it may have run before the service lost sight of it.
    async fn follow(&self, service: &Service, mut exists: bool) -> Result<Report> {
        let mut polling = Polling::new(service.settings.session_timeout);
        let mut retry = service.retry();
        let mut was_absent = false;
        loop {
            match self.poll(service, &retry).await {
                Ok(None) => (exists, retry) = (true, service.retry()),
                Ok(Some(Report::Absent(_))) if !exists && !was_absent => was_absent = true,
                Ok(Some(Report::Absent(error))) if exists => retry.pause(error).await?,
                Ok(Some(report)) => return Ok(self.record(report)),
                Err(error) => retry.pause(error).await?,
            }
            polling.pause(format!("job {}", self.id())).await?;
        }
    }

    async fn poll(&self, service: &Service, retry: &Retry) -> Result<Option<Report>> {
        let request = json!({
            "account": {"user_id": 0},
            "job_id": self.reference(&service.address),
            "offset": 0,
            "user_agent": "",
        });
        let body = json!({"get_result_request": request, "user_agent": ""});
        let reply = service.post("/lh/getJob", &body, retry).await?;
        match reply.is_success() && reply.body["status"].is_object() {
            true => self.report(service, reply.body),
            false => Err(service.refusal(&reply)),
        }
    }

    fn record(&self, report: Report) -> Report {
        self.set_fate(match report {
            Report::Succeeded(_) => Fate::Succeeded,
            Report::Failed(_) | Report::RunAgain(_) => Fate::NoEffect,
            Report::Absent(_) | Report::NotAccepted(_) => Fate::InDoubt,
        });
        report
    }

    /// Reads a reply's status: `None` for a job under way, an error if it settles nothing.
    fn report(&self, service: &Service, mut body: Value) -> Result<Option<Report>> {
        let result = body["resultSet"].take();
        let status = &body["status"];
        let state = status["state"].as_str().unwrap_or_default();
        let code = status["errorCode"].as_str().unwrap_or_default();
        let message = (service.message(status, &["errorMessage", "message"]))
            .or_else(|| {
                Some(format!(
                    "the job is {}",
                    service.message(status, &["state"])?
                ))
            })
            .unwrap_or_else(|| "the job has no state".to_owned());
        // Under this status a `Service` error is worth another try, and may have had an effect.
        let error = |kind| {
            let code = service.message(status, &["errorCode"]);
            Error::new(kind, message.as_str()).with_reply(500, code, Some(self.id()))
        };
        Ok(Some(match (code, state) {
            (ALREADY_EXISTS, _) => return Ok(None),
            ("", "FAILED") if message.contains(ALREADY_EXISTS) => return Ok(None),
            (DOES_NOT_EXIST, _) => Report::Absent(error(ErrorKind::Service)),
            (NOT_SUBMITTED | QUEUE_IS_FULL, _) => Report::NotAccepted(error(ErrorKind::Throttled)),
            (RUN_AGAIN, _) => Report::RunAgain(error(ErrorKind::Service)),
            (STATUS_UNKNOWN, _) => return Err(error(ErrorKind::Service)),
            ("", "SUCCEED") => Report::Succeeded(result),
            ("", "SETUP" | "QUEUEING" | "RESUMING_CLUSTER" | "RUNNING") | (_, "CANCELLING") => {
                return Ok(None);
            }
            (TIMED_OUT, _) | (_, "FAILED" | "CANCELLED") => {
                Report::Failed(error(failure_kind(&message)))
            }
            _ => return Err(error(ErrorKind::Service)),
        }))
    }

    fn reference(&self, address: &Address) -> Value {
        json!({"id": self.id(), "workspace": address.workspace, "instance_id": 100})
    }

    fn submission(&self, address: &Address) -> Value {
        let hints: Map<String, Value> = (RESULT_HINTS.iter().chain(&self.hints))
            .map(|(name, value)| (name.to_string(), Value::from(*value)))
            .collect();
        let settings: Vec<String> = (self.hints.iter())
            .map(|(name, value)| format!("set {name}={value}"))
            .collect();
        let context = json!({
            "host": address.service.authority(),
            "instance": address.instance,
            "user": null,
            "workspace": address.workspace,
            "schema": address.schema,
            "vc": address.virtual_cluster,
            "maxRowSize": 0,
            "priority": "",
            "configs": hints,
        });
        let config = json!({
            "timeout": 0,
            "adhocSizeLimit": "0",
            "adhocRowLimit": "0",
            "hint": hints,
        });
        json!({"jobDesc": {
            "virtualCluster": address.virtual_cluster,
            "type": "SQL_JOB",
            "jobId": self.reference(address),
            "jobName": "SQL_JOB",
            "requestMode": "HYBRID",
            "hybridPollingTimeout": HELD_SECONDS,
            "jobConfig": {},
            "priority": 0,
            "priorityString": "NORMAL",
            "sqlJob": {
                "query": [format!("{}\n;", self.sql)],
                "defaultNamespace": [address.workspace, address.schema],
                "sqlConfig": config,
            },
            "clientContext": {"configStatements": settings, "contextJson": context.to_string()},
        }})
    }
}

fn new_id() -> String {
    let now = chrono::Utc::now().format("%Y%m%d%H%M%S%6f");
    format!("{now}{}", fastrand::u32(10_000..100_000))
}

fn failure_kind(message: &str) -> ErrorKind {
    if message.contains("NoPermission") {
        ErrorKind::PermissionDenied
    } else if message.contains("table or view not found") || message.contains("schema not found") {
        ErrorKind::NotFound
    } else {
        ErrorKind::Sql
    }
}
